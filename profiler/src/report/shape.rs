//! The `launch` key of a result.

use falchion::{Device, Plan};
use serde::{Deserialize, Serialize};

/// How a kernel was launched on its problem.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaunchShape {
    /// Blocks in the grid.
    pub grid: u32,
    /// Threads in a block.
    pub block: u32,
    /// Registers of a thread.
    pub registers: u32,
    /// Shared memory of a block.
    pub smem_bytes: u32,
    /// The blocks that a multiprocessor runs at once in a full wave.
    pub blocks_per_sm: u32,
    /// The share of a multiprocessor's warps that the kernel can fill.
    pub occupancy: f64,
    /// What keeps that from being higher.
    pub limited_by: String,
    /// The rounds in which the GPU gets through the work.
    pub waves: u32,
    /// The share of the last round that has work.
    pub last_wave_fill: f64,
}

impl LaunchShape {
    /// What `plan` launches on `device`, unless it multiplies nothing.
    pub fn of(plan: &Plan, device: &Device) -> Option<Self> {
        let format = plan.kernel().launch_format(device).ok().filter(|_| plan.grid() > 0)?;
        let waves = plan.waves().ceil();
        Some(Self {
            grid: plan.grid(),
            block: format.block,
            registers: format.registers,
            smem_bytes: format.smem_bytes,
            blocks_per_sm: format.grid.div_ceil(device.multiprocessors.max(1)),
            occupancy: format.occupancy.fraction,
            limited_by: format.occupancy.limiter.to_string(),
            waves: waves as u32,
            last_wave_fill: plan.waves() - (waves - 1.0),
        })
    }
}
