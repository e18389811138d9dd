//! The parts that take a subtile to D: its addressing, its transform and its sink.

use falchion_core::tma::Staging;
use falchion_core::{Arch, Family, Instance, Layout, rules};
use serde_json::json;

use super::{register, transform};
use crate::description::{Addressing, DirectSink, Epilogue, Sink, Terms};
use crate::render::Part;

/// What the rest of a kernel offers its epilogue. Offsets are into shared memory.
#[derive(Clone, Copy, Default)]
pub struct Room {
    /// The side of a cluster's tile, if the kernel has only one.
    pub tile_side: Option<u32>,
    /// The columns of a warp's share of a tile.
    pub warp_columns: u32,
    /// Two staging buffers for each warp, and a barrier for each of those.
    pub staging: Staging,
    pub buffers: u32,
    pub barriers: u32,
    /// The warpgroups that store.
    pub consumers: u32,
    /// A row-major subtile of up to 32 columns for each warp, which is free only while it stores.
    pub patches: Option<u32>,
}

/// Everything up to `store_subtile`.
pub fn parts<S: Into<Sink> + Copy>(instance: &Instance, epilogue: &Epilogue<S>, room: Room) -> Vec<Part> {
    let mut all = Vec::from(transform::result_type(instance.types.d));
    all.push(Part::fixed("ptx/piece.cuh.tera"));
    all.extend(addressing(epilogue.addressing, room));
    all.extend(transform::parts(instance, epilogue, room.warp_columns));
    all.push(Part::fixed("epilogue/sink/basic.cuh.tera"));
    all.extend(sink(instance, epilogue.sink.into(), room));
    if let Some(terms) = epilogue.terms {
        all.extend(true_sum(instance, terms));
        all.push(Part::fixed("epilogue/mend/mend.cuh.tera"));
    }
    all.push(Part::new("epilogue/subtile.cuh.tera", json!({ "mends": epilogue.terms.is_some() })));
    all
}

pub fn addressing(addressing: Addressing, room: Room) -> Vec<Part> {
    let values = json!({
        "is_final": addressing == Addressing::Matrix,
        "by_arrays": addressing == Addressing::Array,
        "side": room.tile_side,
        "buffers_offset": room.buffers,
        "subtile_bytes": room.staging.subtile_bytes,
    });
    let own: &[_] = match addressing {
        Addressing::Matrix => &[],
        Addressing::Triangle => &["epilogue/addressing/triangle.cuh.tera"],
        Addressing::Array => &["epilogue/addressing/array.cuh.tera"],
        Addressing::Group => &["epilogue/addressing/group.cuh.tera"],
        Addressing::Folds => &["epilogue/addressing/folds.cuh.tera"],
        Addressing::Phases => &["epilogue/addressing/table.cuh.tera", "epilogue/addressing/phases.cuh.tera"],
        Addressing::Region => &["epilogue/addressing/table.cuh.tera", "epilogue/addressing/region.cuh.tera"],
    };
    ["epilogue/addressing/matrix.cuh.tera"].iter().chain(own).map(|name| Part::new(name, values.clone())).collect()
}

fn sink(instance: &Instance, sink: Sink, room: Room) -> Vec<Part> {
    if let Sink::Direct(DirectSink { by_sectors }) = sink {
        let values = json!({
            "through_smem": room.patches.is_some(),
            "patches_offset": room.patches,
            "joins_pairs": by_sectors && instance.types.d.bytes() == 2,
            "splits_pairs": by_sectors && instance.types.d.bytes() > 2,
        });
        return vec![Part::new("epilogue/sink/direct.cuh.tera", values)];
    }
    let (staging, row_major) = (room.staging, instance.layouts.d == Layout::Row);
    let values = json!({
        "layout": instance.layouts.d.name(),
        "row_major": row_major,
        "corner": if row_major { "column, at.row" } else { "at.row, column" },
        "transpose": if row_major { "" } else { ".trans" },
        "by_matrices": instance.types.d.bytes() == 2 && instance.arch >= Arch::Sm90a,
        "has_maps": instance.family == Family::Wgmma,
        "box_columns": staging.box_columns,
        "line_bytes": staging.line_bytes,
        "subtile_bytes": staging.subtile_bytes,
        "realigns": staging.realigns,
        "buffers_offset": room.buffers,
        "barriers_offset": room.barriers,
        "consumers": room.consumers,
    });
    let own: &[_] = match sink {
        Sink::Tma if staging.realigns => &["epilogue/sink/realign.cuh.tera", "epilogue/sink/tma.cuh.tera"],
        Sink::Tma => &["epilogue/sink/tma.cuh.tera"],
        _ => &["epilogue/sink/vector.cuh.tera"],
    };
    ["epilogue/sink/staging.cuh.tera"].iter().chain(own).map(|template| Part::new(template, values.clone())).collect()
}

/// `true_sum`, which works out one element from its terms.
pub fn true_sum(instance: &Instance, terms: Terms) -> [Part; 2] {
    let (dtype, has_limbs) = (instance.types.a.storage(), rules::has_limbs(instance));
    let input = if dtype.bytes() == 2 { "u16" } else { register(dtype).0 };
    let is_complex = dtype.is_complex();
    let true_sum = match terms {
        Terms::Matrices(holder) => {
            let kind = instance.kind.name();
            let values = json!({ "holder": holder, "kind": kind, "has_limbs": has_limbs, "is_complex": is_complex });
            Part::new("epilogue/mend/matrix_terms.cuh.tera", values)
        }
        _ => Part::new("epilogue/mend/conv_terms.cuh.tera", json!({ "is_dgrad": terms == Terms::Dgrad })),
    };
    let products = match has_limbs {
        true => Part::fixed("epilogue/mend/limb_terms.cuh.tera"),
        false => {
            let values = json!({ "dtype": dtype.name(), "input": input, "is_complex": is_complex });
            Part::new("epilogue/mend/terms.cuh.tera", values)
        }
    };
    [products, true_sum]
}
