//! What an epilogue declares.

use falchion_core::params::{EPILOGUE_MATRICES, EPILOGUE_SCALARS, EPILOGUE_VECTORS};
use falchion_core::{CustomEpilogue, DataType, Pairing};

use crate::suggest::excerpt;

const NAME_BYTES: usize = 32;

/// The words that built-in epilogues are named with, as in `bias_relu`.
const BUILT_IN_WORDS: &[&str] = &["none", "beta", "bias", "relu", "gelu", "silu", "residual"];

/// The types of matrices and outputs.
pub const TYPES: &[DataType] = {
    use DataType::{Bf16, E4m3, E5m2, F16, F32, F64, S8, U8};
    &[F16, Bf16, F32, F64, E4m3, E5m2, S8, U8]
};

pub(super) fn check(epilogue: &CustomEpilogue) -> Result<(), String> {
    check_spelling(&epilogue.name)?;
    if epilogue.name.split('_').all(|word| BUILT_IN_WORDS.contains(&word)) {
        return Err(format!("`{}` reads as a built-in epilogue; choose another name", epilogue.name));
    }
    check_counts(epilogue)?;
    if let Some(Pairing::Apart(distance)) = epilogue.pairing
        && (distance > 4096 || !distance.is_multiple_of(4))
    {
        return Err(format!("pairs cannot be {distance} columns apart; use 1, or a multiple of 4 up to 4096"));
    }
    // Declaring `c` gives it a type.
    let mut taken = vec!["acc", "alpha", "beta"];
    taken.extend((!epilogue.loads_c()).then_some("c"));
    let vectors = epilogue.vectors.iter().map(|vector| &*vector.name);
    let matrices = epilogue.all_matrices().map(|matrix| &*matrix.name);
    for name in matrices.chain(vectors).chain(epilogue.scalars.iter().map(|name| &**name)) {
        check_spelling(name)?;
        if syn::parse_str::<syn::Ident>(name).is_err() {
            return Err(format!("`{name}` is a Rust keyword; choose another name"));
        }
        if taken.contains(&name) {
            return Err(format!("the name `{name}` is taken by another input; choose another"));
        }
        taken.push(name);
    }
    Ok(())
}

pub(super) fn check_counts(epilogue: &CustomEpilogue) -> Result<(), String> {
    let counts = [
        ("vectors", epilogue.vectors.len(), EPILOGUE_VECTORS),
        ("scalars", epilogue.scalars.len(), EPILOGUE_SCALARS),
        ("matrices and outputs", epilogue.all_matrices().count(), EPILOGUE_MATRICES),
    ];
    counts.into_iter().find(|(_, count, limit)| count > limit).map_or(Ok(()), |(what, count, limit)| {
        Err(format!("the epilogue has {count} {what}, but a kernel takes {limit}; combine some beforehand"))
    })
}

fn check_spelling(name: &str) -> Result<(), String> {
    let well_formed = name.len() <= NAME_BYTES
        && name.starts_with(|char: char| char.is_ascii_lowercase())
        && name.chars().all(|char| char.is_ascii_lowercase() || char.is_ascii_digit() || char == '_');
    well_formed.then_some(()).ok_or_else(|| {
        format!("`{}` is not a name; use up to {NAME_BYTES} of a-z, 0-9 and _, starting with a letter", excerpt(name))
    })
}
