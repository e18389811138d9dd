//! The cost model.

use falchion_core::{DataType, Family};

use crate::{Device, Plan, Split};

pub fn predict_us(plan: &Plan, device: &Device) -> f64 {
    let (instance, tiling, problem) = (plan.kernel.instance(), plan.tiling, &plan.fit.problem);
    let bandwidth = f64::from(device.memory_gb_per_s.max(1)) * 900.0;
    let macs_per_clock = match (instance.family, instance.types.a) {
        (_, DataType::F32 | DataType::F64) => 128.0,
        (Family::Wgmma, a) => 4096.0 / f64::from(a.bytes()),
        (_, a) => 2048.0 / f64::from(a.bytes()),
    };
    let tile = instance.tile;
    let step_bytes = f64::from((tile.m + tile.n) * tile.k * instance.types.a.bytes());
    let step_us = (f64::from(tile.volume()) / macs_per_clock).max(step_bytes / 45.0) / 1700.0;
    let blocks = tiling.workers() * instance.cluster.volume();
    let crowding = f64::from(blocks.div_ceil(device.multiprocessors.max(1)));
    let steps = f64::from(tiling.k_steps) * f64::from(tiling.tiles - tiling.shared_tiles).max(0.0);
    let whole = (steps / f64::from(tiling.k_steps.max(1)) / f64::from(tiling.workers().max(1))).ceil()
        * f64::from(tiling.k_steps);
    let shared = f64::from(tiling.shared_tiles) * f64::from(tiling.k_steps) / f64::from(tiling.shares.max(1))
        * f64::from(tiling.shares.div_ceil(tiling.workers().max(1)));
    let memory_us = (problem.a.bytes() + problem.b.bytes() + problem.d.bytes()) / bandwidth;
    let repack_us: f64 =
        plan.fit.repackings.iter().flatten().map(|copy| 2.0 + 2.0 * copy.source.bytes() / bandwidth).sum();
    let split_us = if tiling.split == Split::None { 0.0 } else { 2.5 + plan.partial_bytes() as f64 / bandwidth };
    2.0 + ((whole + shared) * step_us * crowding).max(memory_us) + repack_us + split_us
}
