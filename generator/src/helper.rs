//! The small kernels that run before and after a product. Instances whose helpers have the same name share them.

use falchion_core::params::{
    Compress, DgradReduction, FOLD_THREADS, FOLD_TYPES, Fold, PackWeights, Param, REDUCTION_IN_FLIGHT, REDUCTION_TEAM,
    Repack, SplitKReduction,
};
use falchion_core::weights::PACK_THREADS;
use falchion_core::{Arch, Format, Instance, Reduction, SideData, rules, sparse};
use serde_json::json;

use crate::description::{Addressing, DirectSink, Epilogue, Scheduler, Terms, Transform};
use crate::parts::epilogue::{self, Room};
use crate::parts::{self, transform};
use crate::render::{self, Part, Source};

/// Adds the partial sums of a parallel split-K, and applies the epilogue that the product would have.
pub fn reduction<S>(instance: &Instance, product: &Epilogue<S>) -> Source {
    let (arch, dtype) = (instance.arch, parts::accumulator_type(instance));
    let mut entry = format!("split_k_reduction_sm{}_{dtype}_{}", arch.compute_capability(), instance.types.d);
    if let Some(epilogue) = &instance.epilogue {
        entry += &format!("_{epilogue}");
    }
    if rules::paired_side(instance).is_some() {
        entry += &format!("_paired_{}s", transform::pairs_side(instance));
    }
    // Its results are a matrix, or a triangle of one. trmm never splits k.
    let is_triangle = product.addressing == Addressing::Triangle;
    let addressing = if is_triangle { Addressing::Triangle } else { Addressing::Matrix };
    let (sink, terms) = (DirectSink { by_sectors: false }, product.terms.filter(|&terms| terms == Terms::Dgrad));
    if is_triangle {
        entry += "_triangle";
    } else if terms.is_some() {
        entry += &format!("_dgrad_{}", instance.types.a.storage());
    }
    let mut all = parts::prelude(arch, if terms.is_some() { DgradReduction::LAYOUT } else { SplitKReduction::LAYOUT });
    all.push(parts::raster(if is_triangle { Scheduler::Triangle } else { Scheduler::Rectangle }));
    all.extend([Part::fixed("scheduler/work.cuh.tera"), parts::fragment(instance, 1)]);
    let own = Epilogue { transform: Transform::General, addressing, sink, terms };
    all.extend(epilogue::parts(instance, &own, Room { warp_columns: 8, ..Room::default() }));
    let in_flight = REDUCTION_IN_FLIGHT * 4 / dtype.bytes();
    let values = json!({ "name": entry, "in_flight": in_flight, "most_threads": 32 * REDUCTION_TEAM });
    all.push(Part::new("kernel/split_k_reduction.cu.tera", values));
    render::join(entry, arch, &all)
}

/// Ends the reductions of `instance`'s epilogue, if it has any.
pub fn fold(instance: &Instance) -> Option<Source> {
    instance.epilogue.as_ref().filter(|own| own.reduces())?;
    let (arch, compute) = (instance.arch, instance.types.epilogue_type());
    let entry = format!("fold_sm{}_{compute}", arch.compute_capability());
    let mut all = parts::prelude(arch, Fold::LAYOUT);
    all.extend(transform::result_type(compute));
    all.extend(FOLD_TYPES.into_iter().filter(|&dtype| dtype != compute).map(transform::convert));
    all.extend([transform::functions(compute, compute), transform::tally(compute)]);
    let reductions: Vec<_> = Reduction::ALL.iter().copied().map(transform::reduction_name).collect();
    let targets = FOLD_TYPES.map(transform::namespace);
    let values = json!({ "name": entry, "threads": FOLD_THREADS, "reductions": reductions, "targets": targets });
    all.push(Part::new("kernel/fold.cu.tera", values));
    Some(render::join(entry, arch, &all))
}

/// Aligns and transposes operands.
pub fn repack(arch: Arch) -> Source {
    let entry = format!("repack_sm{}", arch.compute_capability());
    let mut all = parts::prelude(arch, Repack::LAYOUT);
    all.extend(["ptx/piece.cuh.tera", "kernel/repack_elements.cuh.tera"].map(Part::fixed));
    all.push(Part::new("kernel/repack.cu.tera", json!({ "name": entry })));
    render::join(entry, arch, &all)
}

/// Puts a plain matrix into the format of `instance`'s A, if that is another.
pub fn packer(instance: &Instance) -> Option<Source> {
    let arch = instance.arch.compute_capability();
    let (entry, params, mut parts, kernel, threads) = match Format::of(instance)[0].side_data? {
        SideData::Metadata => {
            let parts = vec![parts::sparse()];
            (format!("compress_sm{arch}"), Compress::LAYOUT, parts, "kernel/compress.cu.tera", sparse::PATCH_THREADS)
        }
        SideData::Scales(weights) => {
            let parts = parts::weights::sources(weights);
            (format!("pack_sm{arch}_{weights}"), PackWeights::LAYOUT, parts, "kernel/pack.cu.tera", PACK_THREADS)
        }
    };
    parts.splice(..0, parts::prelude(instance.arch, params));
    parts.push(Part::new(kernel, json!({ "name": entry, "threads": threads })));
    Some(render::join(entry, instance.arch, &parts))
}
