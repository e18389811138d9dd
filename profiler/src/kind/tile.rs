//! The arguments that describe a kernel. Every kind has them, and each is an equality filter.

use falchion::{Arch, Extent, Family, Instance, Kind};

use super::{Refusal, require};
use crate::argument::{Argument, Problem, Role, Syntax, Value, type_name};

const OP_CLASSES: &[(&str, &str)] = &[
    ("simt", "simt"),
    ("tensorop", "tensorop"),
    ("wmmatensorop", "wmmatensorop"),
    ("wmma", "wmmatensorop"),
    ("sptensorop", "sptensorop"),
];

const fn size(name: &'static str, aliases: &'static [&'static str], help: &'static str) -> Argument {
    Argument::new(name, Syntax::Integer(0, u32::MAX as u64), Role::Kernel, help).alias(aliases)
}

const fn inert(name: &'static str, aliases: &'static [&'static str], default: &'static str) -> Argument {
    Argument::new(name, Syntax::Integer(0, u32::MAX as u64), Role::Inert { default }, "").alias(aliases)
}

/// In column order.
pub const ARGUMENTS: &[Argument] = &[
    Argument::new(
        "op_class",
        Syntax::Word(OP_CLASSES),
        Role::Kernel,
        "Only kernels on simt, tensorop, wmmatensorop or sptensorop",
    )
    .alias(&["opcode-class"]),
    Argument::new("accum", Syntax::Type, Role::Problem, "Only kernels with this accumulator")
        .alias(&["accumulator-type"]),
    size("cta_m", &["threadblock-shape::m", "cta-tile::m"], "Only kernels with this tile along m"),
    size("cta_n", &["threadblock-shape::n", "cta-tile::n"], "The same along n"),
    size("cta_k", &["threadblock-shape::k", "cta-tile::k"], "The same along k"),
    size("cluster_m", &["cluster-shape::m"], "Only kernels with this many blocks in a cluster along m"),
    size("cluster_n", &["cluster-shape::n"], "The same along n"),
    size("cluster_k", &["cluster-shape::k"], "The same along k"),
    inert("cluster_m_fallback", &["cluster-shape-fallback::m"], "1"),
    inert("cluster_n_fallback", &["cluster-shape-fallback::n"], "1"),
    inert("cluster_k_fallback", &["cluster-shape-fallback::k"], "1"),
    size("stages", &["threadblock-stages"], "Only kernels with this many stages"),
    size("warps_m", &["warp-count::m"], "Only kernels with this many warps on a tile along m"),
    size("warps_n", &["warp-count::n"], "The same along n"),
    size("warps_k", &["warp-count::k"], "The same along k"),
    size("inst_m", &["instruction-shape::m"], "Only kernels with this instruction shape along m"),
    size("inst_n", &["instruction-shape::n"], "The same along n"),
    size("inst_k", &["instruction-shape::k"], "The same along k"),
    inert("min_cc", &["minimum-compute-capability"], ""),
    inert("max_cc", &["maximum-compute-capability"], ""),
];

/// Whether CUTLASS makes kernels that have `value` for `name`, if that is one of the sizes of a kernel's shape.
pub fn is_cutlass_shape(name: &str, value: &Value) -> bool {
    let &Value::Integer(size) = value else { return false };
    match name.split('_').next() {
        Some("cta") => (4..=1024).contains(&size) && (size.is_power_of_two() || (size % 8 == 0 && size <= 256)),
        Some("inst") => size <= 256 && (size.is_power_of_two() || size % 8 == 0),
        // A cluster of 0 is one that is set at run time, and 0 stages are as many as fit.
        Some("cluster" | "warps") => size == 0 || (size <= 16 && size.is_power_of_two()),
        Some("stages") => size <= 16,
        _ => false,
    }
}

/// A kernel's cells. The shape of its instruction is known only if it was built.
pub fn describe(instance: &Instance, instruction: Option<Extent>) -> Vec<(&'static str, Value)> {
    let op_class = match instance.family {
        _ if instance.kind == Kind::SparseGemm => "sptensorop",
        Family::Simt | Family::Direct => "simt",
        Family::Wmma => "wmmatensorop",
        _ => "tensorop",
    };
    let min_cc = instance.arch.compute_capability();
    let max_cc = if instance.arch < Arch::Sm90a { 1024 } else { min_cc };
    let extents = [
        (["cta_m", "cta_n", "cta_k"], Some(instance.tile)),
        (["cluster_m", "cluster_n", "cluster_k"], Some(instance.cluster)),
        (["warps_m", "warps_n", "warps_k"], Some(instance.warps)),
        (["inst_m", "inst_n", "inst_k"], instruction),
    ];
    let sides = extents
        .into_iter()
        .filter_map(|(names, extent)| extent.map(|Extent { m, n, k }| names.into_iter().zip([m, n, k])));
    let numbers = sides.flatten().chain([("stages", instance.stages), ("min_cc", min_cc), ("max_cc", max_cc)]);
    let words = [("op_class", op_class), ("accum", type_name(instance.types.accum))];
    let words = words.into_iter().map(|(name, word)| (name, Value::Word(word.into())));
    words.chain(numbers.map(|(name, number)| (name, Value::Integer(number.into())))).collect()
}

/// Refuses a kernel whose `cells` differ from what `problem` asks for.
pub fn filter(problem: &Problem, cells: &[(&'static str, Value)]) -> Result<(), Refusal> {
    let mut filters = cells.iter().filter(|(name, _)| !name.ends_with("_cc")).enumerate();
    filters
        .try_for_each(|(place, (name, value))| require(problem, name, value).map_err(|flag| Refusal::Tile(place, flag)))
}
