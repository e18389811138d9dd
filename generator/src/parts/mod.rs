//! The parts that every family shares: basic types, parameters, the scheduler and the epilogue.

pub mod epilogue;
mod structs;
pub mod transform;
mod warp_tile;
pub mod weights;

use falchion_core::limbs;
use falchion_core::params::{COMPLEX_CONSTANTS, StructLayout, WIDTH_STEP};
use falchion_core::{Arch, DataType, Extent, Instance};
use serde_json::{Value, json};

use crate::description::Scheduler;
use crate::render::Part;
pub use warp_tile::{WarpTile, fragment};

/// The CUDA type of a register that holds `dtype`, and its letter in inline PTX.
pub fn register(dtype: DataType) -> (&'static str, &'static str) {
    match dtype {
        DataType::F32 => ("float", "f"),
        DataType::F64 => ("double", "d"),
        DataType::Cf32 => ("Complex<float>", "f"),
        DataType::Cf64 => ("Complex<double>", "d"),
        DataType::S32 => ("int", "r"),
        _ => ("u32", "r"),
    }
}

/// The type of the accumulators that leave the mainloop. f16 accumulators are widened, which is exact.
pub fn accumulator_type(instance: &Instance) -> DataType {
    match instance.types.accum {
        DataType::F16 => DataType::F32,
        other => other,
    }
}

pub fn extent(Extent { m, n, k }: Extent) -> Value {
    json!({ "m": m, "n": n, "k": k })
}

/// Basic types, and the struct that the kernel receives.
pub fn prelude(arch: Arch, params: &'static StructLayout) -> Vec<Part> {
    vec![Part::new("ptx/base.cuh.tera", json!({ "dependent_launch": arch >= Arch::Sm90a })), structs::params(params)]
}

/// `Complex`, if `dtype` is.
pub fn complex(dtype: DataType) -> Option<Part> {
    let values = json!({ "constants": structs::constants(COMPLEX_CONSTANTS) });
    dtype.is_complex().then(|| Part::new("ptx/complex.cuh.tera", values))
}

/// `locate`, which places a numbered tile.
pub fn raster(scheduler: Scheduler) -> Part {
    Part::fixed(if scheduler == Scheduler::Triangle {
        "scheduler/triangle.cuh.tera"
    } else {
        "scheduler/raster.cuh.tera"
    })
}

pub fn work(scheduler: Scheduler) -> Part {
    Part::new(
        "scheduler/work.cuh.tera",
        json!({ "divides_k": scheduler == Scheduler::KGroups, "has_phases": scheduler == Scheduler::Phases }),
    )
}

/// `Scheduler`, `Work`, and the tile and cluster constants.
pub fn scheduler(instance: &Instance, scheduler: Scheduler) -> Vec<Part> {
    let sizes = json!({ "tile": extent(instance.tile), "cluster": extent(instance.cluster) });
    let (work, persistent) = (work(scheduler), Part::fixed("scheduler/persistent.cuh.tera"));
    let scan = Part::fixed("ptx/scan.cuh.tera");
    let (cluster, raster) = (Part::new("scheduler/cluster.cuh.tera", sizes), raster(scheduler));
    match scheduler {
        Scheduler::Rectangle | Scheduler::Triangle => vec![cluster, work, raster, persistent],
        Scheduler::LongestFirst => {
            vec![cluster, work, raster, persistent.within("even"), Part::fixed("scheduler/longest_first.cuh.tera")]
        }
        Scheduler::Phases => {
            vec![cluster, work, raster, persistent.within("even"), Part::fixed("scheduler/phases.cuh.tera")]
        }
        Scheduler::KGroups => {
            vec![cluster, work, raster, persistent.within("even"), scan, Part::fixed("scheduler/k_groups.cuh.tera")]
        }
        Scheduler::Groups => {
            let reduces = instance.epilogue.as_ref().is_some_and(|own| own.reduces());
            vec![
                cluster,
                work.within("tile"),
                scan,
                Part::new("scheduler/groups.cuh.tera", json!({ "width_step": WIDTH_STEP, "reduces": reduces })),
            ]
        }
    }
}

/// The constants of a 2:4-sparse matrix's patches.
pub fn sparse() -> Part {
    use falchion_core::sparse::{FIRST_TWO, PATCH_BYTES, ROW_BYTES, VALUE_BYTES};
    let values = json!({
        "patch_bytes": PATCH_BYTES,
        "value_bytes": VALUE_BYTES,
        "row_bytes": ROW_BYTES,
        "first_two": format!("{FIRST_TWO:#x}"),
    });
    Part::new("loader/sparse.cuh.tera", values)
}

/// How an f32 becomes limbs and back, and where those lie.
pub fn limbs() -> Part {
    Part::new("ptx/limbs.cuh.tera", json!({ "run": limbs::RUN, "shift": limbs::SHIFT }))
}
