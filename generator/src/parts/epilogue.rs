//! The parts that take a subtile to D: its addressing, its transform and its sink.

use falchion_core::tma::Staging;
use falchion_core::{Instance, Layout};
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
    all.extend(addressing(instance, epilogue.addressing, room));
    all.extend(transform::parts(instance, epilogue, room.warp_columns));
    all.push(Part::fixed("epilogue/sink/basic.cuh.tera"));
    all.extend(sink(instance, epilogue.sink.into(), room));
    all.extend(epilogue.terms.into_iter().flat_map(|terms| mend(instance, terms)));
    all.push(Part::new("epilogue/subtile.cuh.tera", json!({ "mends": epilogue.terms.is_some() })));
    all
}

fn addressing(instance: &Instance, addressing: Addressing, room: Room) -> impl Iterator<Item = Part> {
    let own = match addressing {
        Addressing::Matrix => None,
        Addressing::Triangle => {
            Some(Part::new("epilogue/addressing/triangle.cuh.tera", json!({ "side": room.tile_side })))
        }
        Addressing::Group => Some(Part::fixed("epilogue/addressing/group.cuh.tera")),
        Addressing::Folds => Some(Part::fixed("epilogue/addressing/folds.cuh.tera")),
        Addressing::Phases => {
            let values =
                json!({ "buffers_offset": room.buffers, "subtile_bytes": Staging::of(instance).subtile_bytes });
            Some(Part::new("epilogue/addressing/phases.cuh.tera", values))
        }
    };
    [Part::new("epilogue/addressing/matrix.cuh.tera", json!({ "is_final": own.is_none() }))].into_iter().chain(own)
}

fn sink(instance: &Instance, sink: Sink, room: Room) -> Vec<Part> {
    if let Sink::Direct(DirectSink { by_sectors }) = sink {
        let values =
            json!({ "through_smem": room.patches.is_some(), "patches_offset": room.patches, "by_sectors": by_sectors });
        return vec![Part::new("epilogue/sink/direct.cuh.tera", values)];
    }
    let (staging, row_major) = (Staging::of(instance), instance.layouts.d == Layout::Row);
    let values = json!({
        "layout": instance.layouts.d.name(),
        "row_major": row_major,
        "corner": if row_major { "column, at.row" } else { "at.row, column" },
        "transpose": if row_major { "" } else { ".trans" },
        "by_matrices": instance.types.d.bytes() == 2,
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

fn mend(instance: &Instance, terms: Terms) -> [Part; 3] {
    let dtype = instance.types.a.storage();
    let input = if dtype.bytes() == 2 { "u16" } else { register(dtype).0 };
    let true_sum = match terms {
        Terms::Trmm([a, b]) => Part::new("epilogue/mend/trmm_terms.cuh.tera", json!({ "a": a, "b": b })),
        Terms::Dgrad => Part::fixed("epilogue/mend/dgrad_terms.cuh.tera"),
    };
    let products = Part::new("epilogue/mend/terms.cuh.tera", json!({ "dtype": dtype.name(), "input": input }));
    [products, true_sum, Part::fixed("epilogue/mend/mend.cuh.tera")]
}
