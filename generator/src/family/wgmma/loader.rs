//! The loaders that fill a stage by TMA, and the copiers that bring the rest.

use falchion_core::limbs::Limbs;
use falchion_core::params::BOX_HEIGHTS;
use falchion_core::patch::{self, PatchBoxes};
use falchion_core::rules;
use falchion_core::tma::OperandBoxes;
use serde_json::json;

use super::Wgmma;
use super::budget::{SmemMap, scale_span};
use crate::description::{Copies, Scheduler, TmaLoader};
use crate::parts::transform::run_distance;
use crate::render::Part;

/// The parts up to `LoaderA` and `LoaderB`, which start at `offsets` in a stage.
pub fn loaders(&Wgmma { instance, kernel }: &Wgmma, offsets: [u32; 2]) -> Vec<Part> {
    let boxes = [OperandBoxes::a(instance), OperandBoxes::b(instance)];
    let mut all = Vec::new();
    for (index, loader) in kernel.mainloop.loaders.into_iter().enumerate() {
        let (boxes, pick) = (boxes[index], |a: &'static str, b: &'static str| [a, b][index]);
        // The distance in the cluster between the blocks that share the tile.
        let rank_stride = [instance.cluster.m, 1][index];
        let sharer_mask: u32 = (0..boxes.sharers).map(|rank| 1 << (rank * rank_stride)).sum();
        let patches = PatchBoxes::of(instance).filter(|_| index == 0);
        let interleaves = rules::interleaved_side(instance) == Some(index);
        let pairing = rules::pairing(instance).filter(|_| interleaves && patches.is_none());
        let values = json!({
            "operand": pick("A", "B"),
            "field": pick("a", "b"),
            "side": pick("row", "column"),
            "extent": pick("m", "n"),
            "reader_side": pick("column", "row"),
            "reader_pitch": pick("CLUSTER_N * TILE_N", "CLUSTER_M * TILE_M"),
            "stage_offset": offsets[index],
            "k_major": boxes.k_major,
            "line_axis": if boxes.k_major { "k" } else { pick("the tile's rows", "the tile's columns") },
            "packed": patches.is_some(),
            "boxes": patches.map_or(boxes.boxes, |_| instance.tile.m / patch::PATCH_ROWS),
            "lines": patches.map_or(boxes.lines, PatchBoxes::lines),
            "lines_per_load": patches.map_or(boxes.lines_per_load(), PatchBoxes::lines_per_load),
            "line_bytes": patches.map_or(boxes.line_bytes, |_| patch::LINE_BYTES),
            "line_elements": boxes.line_elements,
            "limbs": Limbs::of(instance.types.a).count,
            "interleaves": interleaves,
            "distance": run_distance(instance),
            "runs": boxes.lines_per_load() / boxes.run_lines(pairing),
            "multicast": boxes.sharers > 1,
            "sharers": boxes.sharers,
            "share_rank": pick("rank_n()", "rank_m()"),
            "rank_stride": rank_stride,
            "sharer_mask": format!("{sharer_mask:#b}"),
            "phase": if kernel.scheduler == Scheduler::Phases { "work.phase" } else { "0" },
            "is_dgrad": kernel.scheduler == Scheduler::Phases,
            "other": pick("B", "A"),
            "other_field": pick("b", "a"),
            "heights": BOX_HEIGHTS,
            "rank": if let TmaLoader::Im2col { rank } = loader { rank } else { 0 },
        });
        let part = |template| Part::new(template, values.clone());
        let matrix = part("loader/tma.cuh.tera");
        match loader {
            TmaLoader::Matrix => all.push(matrix),
            TmaLoader::Pairs => all.extend([matrix.within("matrix"), part("loader/tma_pairs.cuh.tera")]),
            TmaLoader::Group => {
                all.extend([matrix.within("matrix"), part(pick("loader/group_a.cuh.tera", "loader/group_b.cuh.tera"))]);
            }
            TmaLoader::KGroup => all.extend([matrix.within("matrix"), part("loader/k_group.cuh.tera")]),
            TmaLoader::Im2col { rank } => {
                all.extend([im2col(rank, boxes), part("loader/im2col_window.cuh.tera")]);
                all.extend([matrix.within("matrix"), part("loader/im2col.cuh.tera")]);
            }
            TmaLoader::Filter => all.extend([matrix.within("matrix"), part("loader/filter.cuh.tera")]),
        }
    }
    all
}

/// Its copiers, which follow the loaders.
pub fn copiers(design: &Wgmma, smem: SmemMap) -> Vec<Part> {
    let Copies { scales, lines } = design.kernel.mainloop.copies;
    if !(scales || lines) {
        return Vec::new();
    }
    let of_scales = json!({
        "stage_offset": smem.scales_offset,
        "span": scale_span(design),
        "gathers": lines,
        "product": if design.kernel.scheduler == Scheduler::Groups { "*work.product" } else { "params" },
    });
    let mut all = Vec::from(["ptx/cp_async.cuh.tera", "loader/copier.cuh.tera"].map(Part::fixed));
    all.extend(lines.then(|| Part::new("loader/lines.cuh.tera", json!({ "stage_offset": smem.b_offset }))));
    all.extend(scales.then(|| Part::new("loader/scales.cuh.tera", of_scales)));
    all
}

/// The TMA instructions.
pub fn tma(multicast: bool) -> Part {
    let own = json!({
        "name": "tma_load", "multicast": false,
        "parameter": "", "qualifier": "", "operand": "", "hinted_operand": "", "input": "",
    });
    let shared = json!({
        "name": "tma_multicast", "multicast": true,
        "parameter": ", u16 blocks", "qualifier": ".multicast::cluster",
        "operand": ", %6", "hinted_operand": ", %7", "input": ", \"h\"(blocks)",
    });
    Part::new("ptx/tma.cuh.tera", json!({ "loads": if multicast { vec![own, shared] } else { vec![own] } }))
}

/// The copy that fills `boxes`.
fn im2col(rank: u32, boxes: OperandBoxes) -> Part {
    let list = |item: fn(u32) -> String| (0..rank).map(item).collect::<Vec<_>>().join(", ");
    let values = json!({
        "rank": rank,
        "map_axes": rank + 2,
        "corner": list(|axis| format!("%{}", 5 + 2 * axis)),
        "offsets": list(|axis| format!("%{}", 6 + 2 * axis)),
        "inputs": list(|axis| format!("\"r\"(first.at[{axis}]), \"h\"(tap.offsets[{axis}])")),
        "multicast": boxes.sharers > 1,
        "blocks_operand": 5 + 2 * rank,
    });
    Part::new("ptx/im2col.cuh.tera", values)
}
