//! Kernel names. A name is a C identifier, depends on its instance alone, and never changes.
//!
//! An option at its default adds nothing. The layouts come last, so that a whole name selects one
//! kernel of its operation even as an unanchored pattern.

use std::fmt;

use crate::{Accumulation, CustomEpilogue, DataType, Extent, Family, Instance, Kind, Layout, Schedule};

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, arch, family, types, layouts, tile, warps, cluster, stages, .. } = self;
        let prefix = match (family, types.accum) {
            (Family::Wmma, _) => "wmma_",
            (_, DataType::F64) => "d",
            (_, DataType::Cf32) => "c",
            (_, DataType::Cf64) => "z",
            (_, DataType::F16) => "h",
            (_, DataType::S32) => "i",
            _ if types.a == DataType::F32 => "s",
            _ => "",
        };
        write!(f, "{}{kind}", if *kind == Kind::Gemm { prefix } else { "" })?;
        if let Some(conv_kind) = self.conv_kind {
            write!(f, "_{conv_kind}")?;
        }
        write!(f, "_sm{}_{family}", arch.compute_capability())?;
        write!(f, "_{}_{}_{}_{}_{tile}_w{}", types.a, types.b, types.accum, types.d, Brief(*warps))?;
        if *cluster != Extent::ONE {
            write!(f, "_c{}", Brief(*cluster))?;
        }
        write!(f, "_s{stages}")?;
        if self.schedule != Schedule::Cooperative {
            write!(f, "_{}", self.schedule)?;
        }
        if self.accumulation != Accumulation::Full {
            write!(f, "_{}", self.accumulation)?;
        }
        if let Some(weights) = self.weights {
            write!(f, "_{weights}")?;
        }
        if let Some(scales) = self.scales {
            write!(f, "_b{scales}")?;
        }
        if let Some(epilogue) = &self.epilogue {
            write!(f, "_{epilogue}")?;
        }
        write!(f, "_{}{}{}", letter(layouts.a), letter(layouts.b), letter(layouts.d))
    }
}

impl fmt::Display for CustomEpilogue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{:08x}", self.name, fingerprint(self))
    }
}

/// An extent without its k when that is 1.
struct Brief(Extent);

impl fmt::Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Extent { m, n, k: 1 } => write!(f, "{m}x{n}"),
            whole => write!(f, "{whole}"),
        }
    }
}

/// BLAS's letters: column-major is "not transposed".
fn letter(layout: Layout) -> char {
    match layout {
        Layout::Row => 't',
        Layout::Column => 'n',
    }
}

/// FNV-1a over everything that defines an epilogue. That includes its name, or `fast_tanh` would read as
/// fast accumulation with the same epilogue named `tanh`.
fn fingerprint(epilogue: &CustomEpilogue) -> u32 {
    let pairing = epilogue.pairing.map(|pairing| pairing.to_string());
    let vectors = epilogue.vectors.iter().flat_map(|vector| [&*vector.name, vector.axis.name()]);
    let scalars = epilogue.scalars.iter().flat_map(|name| [&**name, "scalar"]);
    let matrices = epilogue.all_matrices().flat_map(|matrix| [&*matrix.name, matrix.dtype.map_or("d", DataType::name)]);
    let inputs = vectors.chain(scalars).chain(matrices).chain(pairing.as_deref());
    let words = [&*epilogue.name, &*epilogue.expression].into_iter().chain(inputs);
    let bytes = words.flat_map(|word| word.bytes().chain([0]));
    bytes.fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
