//! The parts that take a subtile to D: its addressing, its transform and its sink.

use falchion_core::tma::Staging;
use falchion_core::{DataType, Instance, Layout};
use serde_json::json;

use super::register;
use crate::description::{Addressing, DirectSink, Epilogue, Sink, Terms, Transform};
use crate::expression::Expression;
use crate::render::Part;

/// What the rest of a kernel offers its epilogue. Offsets are into shared memory.
#[derive(Clone, Copy, Default)]
pub struct Room {
    /// The side of a cluster's tile, if the kernel has only one.
    pub tile_side: Option<u32>,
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
    let real = register(instance.types.epilogue_type()).0;
    let mut all = vec![convert(instance), Part::fixed("ptx/piece.cuh.tera")];
    all.extend(addressing(instance, epilogue.addressing, room));
    all.push(Part::new("epilogue/transform/functions.cuh.tera", json!({ "real": real })));
    all.extend([Part::fixed("epilogue/transform/broadcast.cuh.tera"), transform(instance, epilogue.transform)]);
    all.push(Part::fixed("epilogue/sink/basic.cuh.tera"));
    all.extend(sink(instance, epilogue.sink.into(), room));
    all.extend(epilogue.terms.into_iter().flat_map(|terms| mend(instance, terms)));
    all.push(Part::new("epilogue/subtile.cuh.tera", json!({ "mends": epilogue.terms.is_some() })));
    all
}

fn convert(&Instance { types, .. }: &Instance) -> Part {
    let ((real, constraint), d) = (register(types.epilogue_type()), types.d);
    let (word, word_constraint) = if d.bytes() == 8 { ("u64", "l") } else { ("u32", "r") };
    let scalar_from_bits = match types.epilogue_type() {
        DataType::F64 => "__longlong_as_double(bits)",
        DataType::S32 => "int(bits)",
        _ => "__uint_as_float(u32(bits))",
    };
    let values = json!({
        "dtype": d.name(),
        "is_fp8": d.is_fp8(),
        "real": real,
        "constraint": constraint,
        "bits": format!("u{}", 8 * d.bytes()),
        "word": word,
        "word_constraint": word_constraint,
        "pair": format!("u{}", 16 * d.bytes()),
        "scalar_from_bits": scalar_from_bits,
    });
    Part::new("epilogue/convert.cuh.tera", values)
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

fn transform(instance: &Instance, transform: Transform) -> Part {
    match (transform, &instance.epilogue) {
        (Transform::Linear, _) => Part::fixed("epilogue/transform/linear.cuh.tera"),
        (_, None) => {
            let real = register(instance.types.epilogue_type()).0;
            let values = json!({ "real": real, "has_scales": transform == Transform::General });
            Part::new("epilogue/transform/builtin.cuh.tera", values)
        }
        (_, Some(epilogue)) => {
            let expression = Expression::parse(epilogue).expect("an instance's epilogue was checked with its spec");
            let values = json!({
                "expression": expression.to_cuda(),
                "vectors": epilogue.vectors.len(),
                // C++ has no empty arrays.
                "vector_slots": epilogue.vectors.len().max(1),
                "scalar_slots": epilogue.scalars.len().max(1),
            });
            Part::new("epilogue/transform/custom.cuh.tera", values)
        }
    }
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
