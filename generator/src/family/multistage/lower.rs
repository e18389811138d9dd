//! An instance's parts and their numbers.

use std::ops::Range;

use falchion_core::patch::Patch;
use falchion_core::{Instance, Layout, rules};
use itertools::Itertools;
use serde_json::{Value, json};

use super::budget::{Registers, SCRATCH_PITCH, SmemMap};
use super::operand::THIN_SIDE;
use super::{Arrangement, Multistage, Operand, warp_tile};
use crate::description::{CpAsyncLoader, Gather, Numbering};
use crate::family::Design;
use crate::parts::epilogue::{self, Room};
use crate::parts::transform::run_distance;
use crate::parts::{self, WarpTile};
use crate::render::Part;

/// More threads along a gathered line would each find more lines' places, for no better use of memory.
const MAX_GATHER_LANES: u32 = 8;
/// The most pieces whose single elements a thread gathers at once.
const MAX_GATHER_BATCH: u32 = 4;

pub fn parts(design @ &Multistage { instance, kernel, multiply }: &Multistage) -> Vec<Part> {
    let (resources, loaders) = (design.resources(), kernel.mainloop.loaders);
    let (warps, warp, smem) = (instance.warps, warp_tile(instance), SmemMap::of(design));
    let accumulators = WarpTile {
        blocks: warp.m / 16,
        block_pitch: 16,
        fragments: warp.n / 8,
        subtile_fragments: Registers::of(design).subtile_fragments(design, resources.resident_blocks),
        warps: warps.m * warps.n,
    };

    let mut all = parts::prelude(instance.arch, kernel.params);
    all.push(Part::fixed("ptx/cp_async.cuh.tera"));
    all.extend((resources.operand_alignment_bytes == 2).then(|| Part::fixed("ptx/copy_half.cuh.tera")));
    all.extend(parts::complex(instance.types.a));
    all.extend(parts::scheduler(instance, kernel.scheduler));
    all.extend(accumulators.constants(instance));
    let division = json!({ "warps": parts::extent(warps), "k_block_depth": resources.instruction.k });
    all.push(Part::new("mainloop/multistage/warps.cuh.tera", division));
    if let [CpAsyncLoader::Gather(a), CpAsyncLoader::Gather(b)] = loaders {
        let has_plain_operand = [a.side, b.side].contains(&Numbering::Plain);
        all.push(Part::new("loader/spot.cuh.tera", json!({ "rank": a.rank, "has_plain_operand": has_plain_operand })));
    }
    for (index, operand) in Operand::both(instance).into_iter().enumerate() {
        let arrangement = multiply.arrangement(operand);
        if let Some(Patch { depth, bytes }) = operand.patch {
            let (interleaves, distance) = (rules::interleaved_side(instance).is_some(), run_distance(instance));
            let values =
                json!({ "patch_depth": depth, "patch_bytes": bytes, "interleaves": interleaves, "distance": distance });
            all.push(Part::new("loader/cp_async_patches.cuh.tera", values));
        } else {
            all.push(stage(operand, arrangement, smem.offsets[index]));
            all.push(loader(instance, loaders[index], operand, arrangement));
        }
    }
    if let Some(rows) = multiply.limits().scratch_rows {
        all.push(Part::new("mainloop/multistage/scratch.cuh.tera", json!({ "rows": rows, "pitch": SCRATCH_PITCH })));
    }
    all.extend(multiply.parts(instance));
    // With two stages, a k-tile waits for its own copies. The last k-block has the barrier.
    let spread = if instance.stages > 2 { warp.k / resources.instruction.k - 1 } else { 1 };
    let pipeline = json!({
        "stages": instance.stages,
        "stage_bytes": smem.stage_bytes,
        "load_parts": spread.clamp(1, multiply.limits().load_bursts),
        "loads_tail": !matches!(loaders[0], CpAsyncLoader::Gather(_)),
        "keeps_stages": warps.k == 1 && multiply.limits().scratch_rows.is_none(),
        "loaders": "LoaderA, LoaderB",
        "by_arrays": loaders[0] == CpAsyncLoader::Array,
    });
    let pipeline = Part::new("mainloop/multistage/pipeline.cuh.tera", pipeline);
    match loaders[0] {
        CpAsyncLoader::Pairs => all.extend([pipeline.within("single"), Part::fixed("loader/cp_async_pairs.cuh.tera")]),
        CpAsyncLoader::Array => {
            all.push(pipeline.within("single"));
            all.extend(["loader/array.cuh.tera", "loader/cp_async_array.cuh.tera"].map(Part::fixed));
        }
        _ => all.push(pipeline),
    }
    all.push(Part::new("reduction/warps.cuh.tera", json!({ "adds": warps.k > 1 })));
    // The last stage stays empty until the barrier that starts the next tile's loop.
    let patches_bytes = accumulators.warps * 16 * 8 * accumulators.subtile_fragments * instance.types.d.bytes();
    let patched = instance.layouts.d == Layout::Row && patches_bytes <= smem.stage_bytes;
    let patches = patched.then_some((instance.stages - 1) * smem.stage_bytes);
    let room = Room { tile_side: Some(instance.tile.m), warp_columns: warp.n, patches, ..Room::default() };
    all.extend(epilogue::parts(instance, &kernel.epilogue, room));
    all.extend(accumulators.store_tile(instance, &kernel.epilogue, false));
    all.push(Part::new("epilogue/prefetch_c.cuh.tera", json!({ "prefetches": kernel.mainloop.prefetches_c })));
    let skeleton = json!({
        "name": instance.to_string(),
        "resident_blocks": resources.resident_blocks,
        "is_complex": instance.types.a.is_complex(),
    });
    all.push(Part::new("kernel/cp_async_gemm.cu.tera", skeleton));
    all
}

fn line_axis(operand: Operand, k_major: bool) -> String {
    if k_major { "k".to_owned() } else { format!("the tile's {}s", operand.side) }
}

fn stage(operand: Operand, arrangement: Arrangement, offset: u32) -> Part {
    let k_major = operand.k_major && arrangement != Arrangement::Transposed;
    let grain = if let Arrangement::Swizzled(grain) = arrangement { Some(grain) } else { None };
    let values = json!({
        "operand": operand.name,
        "side": operand.side,
        "line_axis": line_axis(operand, k_major),
        "k_major": k_major,
        "offset": offset,
        "pitch": operand.pitch(arrangement),
        "element_bytes": operand.dtype.bytes(),
        "swizzled": grain.is_some(),
        "grain": grain,
        "span": operand.swizzle_span(),
    });
    Part::new("loader/stage.cuh.tera", values)
}

fn loader(
    instance @ &Instance { tile, warps, .. }: &Instance,
    loader: CpAsyncLoader,
    operand: Operand,
    arrangement: Arrangement,
) -> Part {
    let threads = 32 * warps.volume();
    let (copies, element_bytes) = (operand.copies(arrangement, threads), operand.dtype.bytes());
    let (is_a, holds_operand) = (operand.name == "A", matches!(loader, CpAsyncLoader::Pairs | CpAsyncLoader::Array));
    let mut values = json!({
        "operand": operand.name,
        "field": operand.name.to_lowercase(),
        "source": if holds_operand { "operand" } else if is_a { "params.a" } else { "params.b" },
        "holds_operand": holds_operand,
        "by_arrays": loader == CpAsyncLoader::Array,
        "side": operand.side,
        "extent": if is_a { "m" } else { "n" },
        "line_stride": if is_a == operand.k_major { "row_stride" } else { "column_stride" },
        "line_axis": line_axis(operand, operand.k_major),
        "k_major": operand.k_major,
        "lines": operand.lines,
        "is_thin": operand.lines <= THIN_SIDE,
        "line_elements": operand.line_elements,
        "element_bytes": element_bytes,
        "wide_elements": copies.wide_bytes / element_bytes,
        "narrow_elements": operand.narrow_bytes / element_bytes,
        "lanes": copies.lanes,
        "interleaves": rules::interleaved_side(instance) == Some(usize::from(!is_a)),
        "distance": run_distance(instance),
        // A's passes come early and B's late, which evens out the parts.
        "rounding": if is_a { "parts - 1 + " } else { "" },
    });
    let CpAsyncLoader::Gather(Gather { rank, side, depth, is_often_unaligned }) = loader else {
        return Part::new("loader/cp_async.cuh.tera", values);
    };
    let lanes = copies.lanes.min(MAX_GATHER_LANES);
    let passes = operand.lines.div_ceil(threads / lanes);
    let has_room = tile.m * tile.n / (warps.m * warps.n) <= 64 * 32;
    let most = if is_often_unaligned && has_room { MAX_GATHER_BATCH } else { 1 };
    let spot = |numbering, plain| match numbering {
        Numbering::Plain => plain,
        Numbering::Pixel => "pixel_spot",
        Numbering::Channel => "channel_spot",
    };
    values["batch"] = json!((1..=most).rfind(|&batch| passes.is_multiple_of(batch)));
    values["lanes"] = json!(lanes);
    values["axes"] = json!(if side == Numbering::Plain { 1 } else { rank });
    values["side_spot"] = json!(spot(side, "plain_side_spot"));
    values["depth_spot"] = json!(spot(depth, "plain_depth_spot"));
    values["part"] = json!(if is_a { "0" } else { "parts - 1" });
    Part::new("loader/gather.cuh.tera", values)
}

/// The inline PTX of the instruction `name`, which adds a product to the accumulators. Those, A and B
/// are each a range of an array, with its constraint.
pub fn multiply_instruction(name: &str, [d, a, b]: [(&str, Range<u32>, &str); 3]) -> Value {
    let mut numbers = 0..;
    let [d_list, a_list, b_list] = [&d, &a, &b]
        .map(|(_, range, _)| numbers.by_ref().take(range.len()).map(|number| format!("%{number}")).join(", "));
    let [d, a, b] = [("+", d), ("", a), ("", b)].map(|(access, (array, range, constraint))| {
        range.map(|i| format!("\"{access}{constraint}\"({array}[{i}])")).join(", ")
    });
    json!({
        "name": name,
        "operands": format!("{{ {d_list} }}, {{ {a_list} }}, {{ {b_list} }}, {{ {d_list} }}"),
        "outputs": d,
        "inputs": format!("{a}, {b}"),
    })
}
