//! The parts that turn a subtile of sums into results, and what a fused one reads and writes itself.

use falchion_core::{Axis, CustomEpilogue, DataType, EpilogueMatrix, Instance, Pairing, Reduction, Stores, rules};
use itertools::Itertools;
use serde_json::{Value, json};

use super::register;
use crate::description::{Addressing, Epilogue, Transform};
use crate::expression::Expression;
use crate::render::Part;

/// Where the names that go with `dtype` in memory are.
pub fn namespace(dtype: DataType) -> String {
    format!("as_{dtype}")
}

/// `Bits`, `widen` and `narrow` for `dtype`, in its namespace.
pub fn convert(dtype: DataType) -> Part {
    let compute = if matches!(dtype.real(), DataType::F64 | DataType::S32) { dtype.real() } else { DataType::F32 };
    let (real, constraint) = register(compute);
    let (word, word_constraint) = if dtype.bytes() == 8 { ("u64", "l") } else { ("u32", "r") };
    let scalar_from_bits = match compute {
        DataType::F64 => "__longlong_as_double(bits)",
        DataType::S32 => "int(bits)",
        _ => "__uint_as_float(u32(bits))",
    };
    let values = json!({
        "dtype": dtype.name(),
        "is_fp8": dtype.is_fp8(),
        "part": compute.name(),
        "real": real,
        "constraint": constraint,
        "bits": format!("u{}", 8 * dtype.bytes()),
        "word": word,
        "word_constraint": word_constraint,
        "pair": format!("u{}", 16 * dtype.bytes()),
        "scalar_from_bits": scalar_from_bits,
    });
    let template = if dtype.is_complex() { "epilogue/convert_complex.cuh.tera" } else { "epilogue/convert.cuh.tera" };
    Part::new(template, values).within(namespace(dtype))
}

/// Those for D's type, unqualified, and `element`.
pub fn result_type(d: DataType) -> [Part; 2] {
    [convert(d), Part::new("epilogue/element.cuh.tera", json!({ "namespace": namespace(d) }))]
}

/// The element-wise functions, for a D of this type.
pub fn functions(compute: DataType, d: DataType) -> Part {
    Part::new(
        "epilogue/transform/functions.cuh.tera",
        json!({ "real": register(compute).0, "is_narrow": d.bytes() <= 2 }),
    )
}

/// `BlockScale`, which follows the functions.
pub fn block_scale() -> [Part; 2] {
    [convert(DataType::E4m3), Part::fixed("epilogue/fusion/block_scale.cuh.tera")]
}

/// A reduction's name in CUDA.
pub fn reduction_name(reduction: Reduction) -> String {
    reduction.name().to_uppercase()
}

pub fn tally(compute: DataType) -> Part {
    let largest = if compute == DataType::F64 { f64::MAX } else { f32::MAX.into() };
    let reductions = Reduction::ALL.iter().copied().map(reduction_name).join(", ");
    Part::new("epilogue/fusion/tally.cuh.tera", json!({ "reductions": reductions, "largest": format!("{largest:e}") }))
}

/// The side of a tile along which a kernel has pairs.
pub fn pairs_side(instance: &Instance) -> &'static str {
    if rules::paired_side(instance) == Some(0) { "row" } else { "column" }
}

/// The distance of a kernel's pairs, if they come in runs.
pub fn run_distance(instance: &Instance) -> Option<u32> {
    if let Some(Pairing::Apart(distance)) = rules::pairing(instance) { Some(distance) } else { None }
}

/// `Pairs` and `Places`.
fn places(instance: &Instance) -> [Part; 2] {
    let (side, pairing) = (pairs_side(instance), instance.epilogue.as_ref().map(|epilogue| epilogue.pairing));
    let values = json!({
        "side": side,
        "extent": if side == "row" { "m" } else { "n" },
        "pairing": match pairing {
            None => "chosen",
            Some(Some(Pairing::Halves)) => "halves",
            Some(_) => "runs",
        },
        "distance": run_distance(instance).unwrap_or(1),
        "may_reverse": matches!(pairing, None | Some(Some(Pairing::Halves))),
    });
    [Part::new("epilogue/fusion/pairs.cuh.tera", values), Part::fixed("epilogue/fusion/places.cuh.tera")]
}

/// `store` for `dtype`, and `load` if it is read.
fn moves(dtype: DataType, is_read: bool) -> Part {
    let values = json!({ "dtype": dtype.name(), "bytes": dtype.bytes(), "is_read": is_read });
    Part::new("epilogue/fusion/matrix.cuh.tera", values).within(namespace(dtype))
}

/// Everything from the functions to `Transform`. A warp's share of a tile has `warp_columns`.
pub fn parts<S>(instance: &Instance, epilogue: &Epilogue<S>, warp_columns: u32) -> Vec<Part> {
    let (types, has_pairs) = (instance.types, rules::paired_side(instance).is_some());
    let only = Part::fixed("epilogue/transform/only.cuh.tera");
    if types.d.is_complex() {
        let values = json!({ "has_diagonal": epilogue.addressing == Addressing::Triangle });
        return vec![Part::new("epilogue/transform/complex.cuh.tera", values), only];
    }
    let mut all = vec![functions(types.epilogue_type(), types.d)];
    if has_pairs || instance.epilogue.is_some() {
        all.extend(places(instance));
    }
    all.push(Part::new("epilogue/transform/broadcast.cuh.tera", json!({ "has_pairs": has_pairs })));
    match (epilogue.transform, &instance.epilogue) {
        (Transform::Linear, _) => all.extend([Part::fixed("epilogue/transform/linear.cuh.tera"), only]),
        (_, Some(own)) => {
            all.extend(custom(instance, own, epilogue.addressing, warp_columns).into_iter().chain([only]))
        }
        (transform, None) => {
            all.extend(has_pairs.then(|| moves(types.d, false)));
            let values = json!({ "has_scales": transform != Transform::Unscaled, "gates": has_pairs });
            let built_in = Part::new("epilogue/transform/builtin.cuh.tera", values);
            if transform == Transform::Quantising {
                let values = json!({ "gates": rules::quantises(instance, 2) });
                all.extend(block_scale().into_iter().chain([built_in.within("built_in")]));
                all.push(Part::new("epilogue/transform/quantising.cuh.tera", values));
            } else {
                all.push(built_in);
            }
        }
    }
    all
}

fn spread(own: &CustomEpilogue, is_halved: bool) -> &'static str {
    match own.pairing {
        _ if is_halved => "HALVED",
        None | Some(Pairing::Adjacent) => "ALIKE",
        _ => "APART",
    }
}

/// An epilogue's matrices or its outputs, the first of which has this slot among the parameters.
fn describe(instance: &Instance, own: &CustomEpilogue, matrices: &[EpilogueMatrix], first_slot: usize) -> Value {
    let one = |(index, matrix): (usize, &EpilogueMatrix)| {
        json!({
            "index": index,
            "slot": first_slot + index,
            "namespace": namespace(matrix.dtype.unwrap_or(instance.types.d)),
            "spread": spread(own, matrix.is_halved),
            "reduction": matrix.reduction.map(|(reduction, _)| reduction_name(reduction)),
            "along": match matrix.reduction.and_then(|(_, axis)| axis) {
                Some(Axis::PerRow) => "ALONG_ROWS",
                Some(_) => "ALONG_COLUMNS",
                None => "ALONG_NOTHING",
            },
        })
    };
    matrices.iter().enumerate().map(one).collect()
}

fn custom(instance: &Instance, own: &CustomEpilogue, addressing: Addressing, warp_columns: u32) -> Vec<Part> {
    let d = instance.types.d;
    let dtype = |matrix: &EpilogueMatrix| matrix.dtype.unwrap_or(d);
    let mut all = Vec::new();
    for stored in own.all_matrices().filter(|matrix| matrix.reduction.is_none()).map(dtype).chain([d]).unique() {
        all.extend((stored != d).then(|| convert(stored)));
        all.push(moves(stored, own.matrices.iter().map(dtype).contains(&stored)));
    }
    all.push(Part::new("epilogue/fusion/indices.cuh.tera", json!({ "has_pairs": own.pairing.is_some() })));
    if own.reduces() {
        let part = match addressing {
            Addressing::Group => "addressing.work.part".to_owned(),
            _ => format!("at.column / {warp_columns}"),
        };
        all.push(tally(instance.types.epilogue_type()));
        all.push(Part::new("epilogue/fusion/reducer.cuh.tera", json!({ "part": part })));
    }

    // A row of such a product is not one of D.
    let scatters = matches!(addressing, Addressing::Phases | Addressing::Folds | Addressing::Region);
    let vectors = own.vectors.iter().enumerate();
    let vectors =
        vectors.map(|(index, it)| json!({ "index": index, "by_elements": scatters && it.axis == Axis::PerRow }));
    let expression = Expression::parse(own).expect("an instance's epilogue was checked with its spec");
    let stores_pairs = own.pairing.is_some() && own.stores != Stores::Nothing;
    let values = json!({
        "statements": expression.to_cuda(),
        "vectors": vectors.collect::<Value>(),
        "matrices": describe(instance, own, &own.matrices, 0),
        "outputs": describe(instance, own, &own.outputs, own.matrices.len()),
        "sources_c": own.pairing.is_none() && !own.loads_c(),
        "bypasses_sink": own.bypasses_sink(),
        "d_spread": stores_pairs.then(|| spread(own, own.stores == Stores::Half)),
    });
    all.push(Part::new("epilogue/transform/custom.cuh.tera", values));
    all
}

/// `prefetch_matrices`, if the epilogue reads any that have the tile's own order.
pub fn prefetch(instance: &Instance) -> Option<Part> {
    let own = instance.epilogue.as_ref().filter(|own| own.pairing.is_none() && !own.matrices.is_empty())?;
    Some(Part::new(
        "epilogue/prefetch_matrices.cuh.tera",
        json!({ "matrices": describe(instance, own, &own.matrices, 0) }),
    ))
}

/// The subtiles that a transform holds in registers beside its sums. ptxas takes any further ones in turns.
pub fn held_subtiles(instance: &Instance) -> u32 {
    instance.epilogue.as_ref().map_or(0, |own| own.all_matrices().count().min(2) as u32)
}
