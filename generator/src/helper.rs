//! The small kernels that run before and after a product. Instances whose helpers have the same name share them.

use std::sync::OnceLock;

use falchion_core::params::{
    Combine, Compress, DgradReduction, FOLD_THREADS, FOLD_TYPES, Fold, GateRows, LimbsReduction, PASS_THREADS,
    PackWeights, Param, Quantise, REDUCTION_IN_FLIGHT, REDUCTION_TEAM, ROUTE_THREADS, Repack, Route, SplitKReduction,
    UNFOLDING_UNITS,
};
use falchion_core::weights::PACK_THREADS;
use falchion_core::{Arch, DataType, Format, Helper, Instance, Kind, Reduction, SideData, rules, sparse};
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
    // Its results are a matrix, a triangle of one, or the matrices of an array.
    let (addressing, suffix, transform) = match product.addressing {
        Addressing::Triangle => (Addressing::Triangle, "_triangle", Transform::General),
        Addressing::Array => (Addressing::Array, "_array", Transform::Linear),
        _ => (Addressing::Matrix, "", Transform::General),
    };
    let is_triangle = addressing == Addressing::Triangle;
    entry += suffix;
    let sink = DirectSink { by_sectors: false };
    let (params, terms) = match product.terms {
        Some(Terms::Dgrad) => {
            entry += &format!("_dgrad_{}", instance.types.a.storage());
            (DgradReduction::LAYOUT, product.terms)
        }
        // trmm never splits k.
        _ if rules::has_limbs(instance) && instance.kind != Kind::Trmm => {
            entry += &format!("_{}_limbs", instance.kind);
            (LimbsReduction::LAYOUT, product.terms)
        }
        _ => (SplitKReduction::LAYOUT, None),
    };
    let mut all = parts::prelude(arch, params);
    all.extend(terms.filter(|_| rules::has_limbs(instance)).map(|_| parts::limbs()));
    all.extend(parts::complex(dtype));
    all.extend((addressing == Addressing::Array).then(|| Part::fixed("loader/array.cuh.tera")));
    all.push(parts::raster(if is_triangle { Scheduler::Triangle } else { Scheduler::Rectangle }));
    all.extend([parts::work(Scheduler::Rectangle), parts::fragment(instance, 1)]);
    let own = Epilogue { transform, addressing, sink, terms };
    all.extend(epilogue::parts(instance, &own, Room { warp_columns: 8, ..Room::default() }));
    let in_flight = REDUCTION_IN_FLIGHT * 4 / dtype.bytes();
    let values = json!({ "name": entry, "in_flight": in_flight, "most_threads": 32 * REDUCTION_TEAM });
    all.push(Part::new("kernel/split_k_reduction.cu.tera", values));
    render::join(entry, arch, &all)
}

/// One of those that only some instances have.
pub fn optional(instance @ &Instance { kind, arch, types, .. }: &Instance, helper: Helper) -> Option<Source> {
    let has_halves = matches!(types.d, DataType::F16 | DataType::Bf16) && instance.epilogue.is_none();
    let serves_experts = kind == Kind::GroupedGemm && has_halves;
    match helper {
        Helper::Pack => packer(instance),
        Helper::Fold => fold(instance),
        Helper::Quantise => {
            (matches!(kind, Kind::Gemm | Kind::GroupedGemm) && arch == Arch::Sm90a && has_halves).then(|| pass(helper))
        }
        Helper::Route | Helper::Combine | Helper::Gate => serves_experts.then(|| pass(helper)),
    }
}

/// Those that pass over rows between products. They are the same for every instance, and are rendered once.
fn pass(helper: Helper) -> Source {
    static SOURCES: [OnceLock<Source>; Helper::COUNT] = [const { OnceLock::new() }; Helper::COUNT];
    let (params, template) = match helper {
        Helper::Quantise => (Quantise::LAYOUT, "pass/quantise.cu.tera"),
        Helper::Route => (Route::LAYOUT, "pass/route.cu.tera"),
        Helper::Combine => (Combine::LAYOUT, "pass/combine.cu.tera"),
        _ => (GateRows::LAYOUT, "pass/gate.cu.tera"),
    };
    let render = || {
        let (arch, entry) = (Arch::Sm90a, format!("{helper}_sm{}", Arch::Sm90a.compute_capability()));
        let mut all = parts::prelude(arch, params);
        all.extend(transform::result_type(DataType::Bf16));
        if helper == Helper::Route {
            all.push(Part::fixed("ptx/scan.cuh.tera"));
        } else {
            all.extend([transform::convert(DataType::F16), Part::fixed("ptx/piece.cuh.tera")]);
            all.push(transform::functions(DataType::F32, DataType::Bf16));
            all.push(Part::new("pass/octet.cuh.tera", json!({ "has_choices": helper != Helper::Quantise })));
        }
        all.extend((helper == Helper::Quantise).then(transform::block_scale).into_iter().flatten());
        let threads = if helper == Helper::Route { ROUTE_THREADS } else { PASS_THREADS };
        all.push(Part::new(template, json!({ "name": entry, "threads": threads })));
        render::join(entry, arch, &all)
    };
    SOURCES[helper as usize].get_or_init(render).clone()
}

/// Ends the reductions of `instance`'s epilogue, if it has any.
fn fold(instance: &Instance) -> Option<Source> {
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

/// Aligns, transposes, conjugates and unfolds operands, and writes their limbs.
pub fn repack(arch: Arch) -> Source {
    let entry = format!("repack_sm{}", arch.compute_capability());
    let mut all = parts::prelude(arch, Repack::LAYOUT);
    all.extend(parts::complex(DataType::Cf32));
    all.extend(["ptx/piece.cuh.tera", "kernel/repack_elements.cuh.tera"].map(Part::fixed));
    all.extend([parts::limbs(), Part::fixed("kernel/repack_limbs.cuh.tera")]);
    all.push(Part::new("loader/spot.cuh.tera", json!({ "rank": 3, "has_plain_operand": false })));
    all.push(Part::new("kernel/unfold.cuh.tera", json!({ "patch_units": UNFOLDING_UNITS })));
    all.push(Part::new("kernel/repack.cu.tera", json!({ "name": entry })));
    render::join(entry, arch, &all)
}

/// Puts a plain matrix into the format of `instance`'s A, if that is another.
fn packer(instance: &Instance) -> Option<Source> {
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
