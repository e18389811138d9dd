//! A kernel's parts in order, and their numbers.

use falchion_core::params::WIDTH_STEP;
use falchion_core::patch::PatchBoxes;
use falchion_core::tma::{OperandBoxes, Staging};
use falchion_core::{DataType, Extent, Instance, Schedule, limbs, rules};
use itertools::Itertools;
use serde_json::json;

use super::budget::{ITEM_SLOTS, Roles, SmemMap, WORK_BYTES, WORK_SLOTS, scale_span, step_k_blocks};
use super::instruction::{describe, describe_patches, instruction};
use super::{BLOCK_ROWS, Wgmma, loader};
use crate::description::{OperandSource, Summation};
use crate::family::{Design, mma};
use crate::parts::epilogue::{self, Room};
use crate::parts::{self, WarpTile};
use crate::render::Part;

pub fn parts(design @ &Wgmma { instance, kernel }: &Wgmma) -> Vec<Part> {
    let Instance { types, tile, warps, cluster, .. } = *instance;
    let (roles, smem, resources) = (Roles::of(design), SmemMap::of(design), design.resources());
    let multicast = cluster.m * cluster.n > 1;
    let warp_tile = WarpTile {
        blocks: roles.blocks,
        block_pitch: BLOCK_ROWS,
        fragments: tile.n / 8,
        subtile_fragments: Staging::of(instance).subtile_columns / 8,
        warps: warps.m,
    };

    let mut all = parts::prelude(instance.arch, kernel.params);
    all.push(Part::new("ptx/barrier.cuh.tera", json!({ "clustered": cluster.volume() > 1 })));
    all.push(loader::tma(multicast));
    all.extend(parts::scheduler(instance, kernel.scheduler));
    let queue = json!({
        "slots": WORK_SLOTS,
        "slot_bytes": WORK_BYTES,
        "offset": smem.work_queue,
        "readers": 4 * roles.consumers + 1,
    });
    all.push(Part::new("scheduler/queue.cuh.tera", queue));
    let stealing = json!({
        "steals": kernel.scheduler.allows_stealing(),
        "clustered": cluster.volume() > 1,
        "slots": ITEM_SLOTS,
        "offset": smem.item_queue,
    });
    all.push(Part::new("scheduler/stealing.cuh.tera", stealing));
    all.extend(warp_tile.constants(instance));
    all.extend(loader::loaders(design, [0, smem.b_offset]));
    let copies = kernel.mainloop.copies;
    all.extend(loader::copiers(design, smem));
    let pipeline = json!({
        "stages": smem.stages,
        "stage_bytes": smem.stage_bytes,
        "barriers_offset": smem.pipeline_barriers,
        "multicast": multicast,
        "copies": roles.has_copiers,
        "gathers": copies.lines,
        "by_lanes": copies.scales || copies.lines && kernel.mainloop.summation == Summation::ByWarps,
    });
    all.push(Part::new("mainloop/wgmma/pipeline.cuh.tera", pipeline));
    all.extend(mainloop(design, resources.instruction));
    all.push(match instance.schedule {
        Schedule::Pingpong => {
            Part::new("mainloop/wgmma/pingpong.cuh.tera", json!({ "barriers_offset": smem.order_barriers }))
        }
        _ => Part::fixed("mainloop/wgmma/cooperative.cuh.tera"),
    });
    let reduction = json!({
        "adds": cluster.k > 1,
        "inbox_offset": smem.inbox,
        "barriers_offset": smem.inbox_barriers,
        "accumulator_type": types.accum.name(),
        "constraint": parts::register(types.accum).1,
    });
    all.push(Part::new("reduction/cluster.cuh.tera", reduction));
    let room = Room {
        tile_side: Some(tile.m * cluster.m),
        warp_columns: tile.n,
        staging: Staging::of(instance),
        buffers: smem.staging,
        barriers: smem.store_barriers,
        consumers: roles.consumers,
        patches: None,
    };
    all.extend(epilogue::parts(instance, &kernel.epilogue, room));
    all.extend(warp_tile.store_tile(instance, &kernel.epilogue, true));
    all.push(Part::fixed("epilogue/prefetch_vectors.cuh.tera"));
    let prefetch = parts::transform::prefetch(instance);
    let copiers = [(copies.scales, "ScaleCopier"), (copies.lines, "LineCopier")];
    let skeleton = json!({
        "name": instance.to_string(),
        "threads": resources.threads,
        "resident_blocks": resources.resident_blocks,
        "consumers": roles.consumers,
        "registers": roles.split(resources.resident_blocks).map(|split| json!({ "producer": split.producer, "consumer": split.consumer })),
        "loaders": "LoaderA, LoaderB",
        "copiers": copiers.iter().filter_map(|&(is_used, name)| is_used.then_some(name)).join(", "),
        "copies": if copies.scales { "true" } else { "params.gather.indices" },
        "has_strips": instance.weights.is_some(),
        "has_two_scalings": has_two_scalings(design),
        "prefetches_ahead": kernel.mainloop.prefetches_ahead,
        "stacks": parts::weights::stacks_pairs(instance),
        "prefetches_matrices": prefetch.is_some(),
    });
    all.extend(prefetch);
    all.push(Part::new("kernel/tma_gemm.cu.tera", skeleton));
    all
}

/// Whether its mainloop has a copy for a gate's scales. Narrow tiles gain nothing by one, and ptxas serialises theirs.
fn has_two_scalings(design: &Wgmma) -> bool {
    scale_span(design).is_some() && Roles::of(design).instruction_n > 64
}

/// From the instruction, whose shape is `widest` or narrower, to `multiply`.
fn mainloop(design @ &Wgmma { instance, kernel }: &Wgmma, widest: Extent) -> Vec<Part> {
    let (Instance { types, tile, .. }, Extent { n, k, .. }) = (instance, widest);
    // A tile that is multiplied in halves keeps its width.
    let narrows = kernel.mainloop.narrows && n == tile.n;
    let (a_source, summation, b_offset) =
        (kernel.mainloop.a_source, kernel.mainloop.summation, SmemMap::of(design).b_offset);
    let widths = (if narrows { WIDTH_STEP } else { n }..=n).rev().step_by(WIDTH_STEP as usize);
    let mut all: Vec<_> = match summation {
        Summation::ByWarps => vec![mma::instruction(instance)],
        _ => widths.map(|n| instruction(design, Extent { n, ..widest }, widest)).collect(),
    };

    let shared = Part::fixed("mainloop/wgmma/a_shared.cuh.tera");
    let (a, operand_a) = match a_source {
        OperandSource::SharedMemory => {
            (Some(describe("a", OperandBoxes::a(instance), 0, [BLOCK_ROWS, k])), vec![shared])
        }
        OperandSource::Registers => (None, vec![Part::fixed("mainloop/wgmma/a_registers.cuh.tera")]),
        OperandSource::Sparse => {
            let sparse = Part::fixed("mainloop/wgmma/a_sparse.cuh.tera");
            (PatchBoxes::of(instance).map(describe_patches), vec![parts::sparse(), shared.within("values"), sparse])
        }
        OperandSource::Weights(weights) => {
            let values = json!({ "step_k_blocks": step_k_blocks(Roles::of(design).blocks) });
            let own = (summation != Summation::ByWarps).then(|| Part::new("mainloop/wgmma/a_weights.cuh.tera", values));
            (None, parts::weights::strips(weights, instance).into_iter().chain(own).collect())
        }
    };
    let b = describe("b", OperandBoxes::b(instance), b_offset, [n, k]);
    let accumulators = json!({
        "operands": a.into_iter().chain([b]).collect::<Vec<_>>(),
        "k_blocks": tile.k / k,
        "registers": Roles::of(design).block_registers,
        "packed": types.accum == DataType::F16,
        "has_strips": instance.weights.is_some(),
        "has_two_scalings": has_two_scalings(design),
    });
    all.push(Part::new("mainloop/wgmma/accumulators.cuh.tera", accumulators));
    all.extend(operand_a);

    let has_limbs = rules::has_limbs(instance);
    if has_limbs {
        let [a, b] = [0, 1].map(|side| limbs::PRODUCTS.map(|product| product[side]).iter().join(", "));
        let products = json!({ "count": limbs::PRODUCTS.len(), "a": a, "b": b });
        all.extend([parts::limbs(), Part::new("mainloop/wgmma/limb_products.cuh.tera", products)]);
    }
    if summation == Summation::Promoted {
        let is_scaled = instance.scales.is_some();
        let values =
            json!({ "is_scaled": is_scaled, "has_limbs": has_limbs, "has_two_scalings": has_two_scalings(design) });
        all.push(Part::new("mainloop/wgmma/factors.cuh.tera", values));
    }
    let multiply = match summation {
        Summation::Direct => Part::fixed("mainloop/wgmma/accumulate.cuh.tera"),
        Summation::Promoted => Part::new(
            "mainloop/wgmma/promote.cuh.tera",
            json!({ "pieces": tile.n / n, "gathers": kernel.mainloop.copies.lines, "has_limbs": has_limbs }),
        ),
        Summation::ByWarps => Part::new("mainloop/wgmma/by_warps.cuh.tera", json!({ "b_offset": b_offset })),
    };
    // `mma.sync` is eight columns wide.
    let step = if summation == Summation::ByWarps { 8 } else { WIDTH_STEP };
    match narrows {
        true => all.extend([
            multiply.within("one_width"),
            Part::new("mainloop/wgmma/widths.cuh.tera", json!({ "step": step })),
        ]),
        false => all.push(multiply),
    }
    all
}
