//! How many blocks a multiprocessor holds, worked out with no GPU.

use std::fmt;

use falchion_core::ArchLimits;

use super::{MAX_BLOCK, WARP};
use crate::Device;

/// The register file is cut into this many parts, and a warp lives in one of them.
const REGISTER_PARTITIONS: u32 = 4;
/// A warp gets its registers in multiples of this.
const REGISTER_UNIT: u32 = 256;
const MAX_REGISTERS: u32 = 255;

/// What keeps a multiprocessor from holding another block. It displays as a word or two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limiter {
    /// The threads that it can hold.
    Threads,
    /// The blocks that it can hold, however small.
    Blocks,
    /// Its shared memory.
    SharedMemory,
    /// Its registers.
    Registers,
}

impl fmt::Display for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Threads => "threads",
            Self::Blocks => "blocks",
            Self::SharedMemory => "shared memory",
            Self::Registers => "registers",
        })
    }
}

/// What one multiprocessor can hold of a kernel.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Occupancy {
    /// The blocks that fit; 0 if the kernel cannot launch.
    pub blocks: u32,
    /// Their warps.
    pub warps: u32,
    /// Their share of the warps that a multiprocessor can hold, from 0 to 1.
    pub fraction: f64,
    /// What stops the next block. Of several, the first in [`Limiter`]'s order.
    pub limiter: Limiter,
}

impl Device {
    /// The occupancy of blocks of `threads`, with `registers` a thread and `smem_bytes` of static and
    /// dynamic shared memory a block. Clusters, named barriers and carve-out preferences are not counted.
    ///
    /// ```
    /// let occupancy = falchion::Device::h100().occupancy(96, 41, 0);
    /// assert_eq!((occupancy.blocks, occupancy.limiter), (13, falchion::Limiter::Registers));
    /// ```
    pub fn occupancy(&self, threads: u32, registers: u32, smem_bytes: u32) -> Occupancy {
        let (block_warps, sm_warps) = (threads.div_ceil(WARP), self.threads_per_sm / WARP);
        let by_threads = if (1..=MAX_BLOCK).contains(&threads) { sm_warps / block_warps } else { 0 };
        let limits = [
            (by_threads, Limiter::Threads),
            (self.blocks_per_sm, Limiter::Blocks),
            (self.blocks_by_smem(smem_bytes), Limiter::SharedMemory),
            (self.warps_by_registers(registers) / block_warps.max(1), Limiter::Registers),
        ];
        let (blocks, limiter) = limits.into_iter().min_by_key(|&(blocks, _)| blocks).expect("there are four");
        let warps = blocks * block_warps;
        Occupancy { blocks, warps, fraction: f64::from(warps) / f64::from(sm_warps.max(1)), limiter }
    }

    pub(super) fn warps_by_registers(&self, registers: u32) -> u32 {
        match registers {
            0 => u32::MAX,
            1..=MAX_REGISTERS => {
                let warp_registers = (registers * WARP).next_multiple_of(REGISTER_UNIT);
                self.registers_per_sm / REGISTER_PARTITIONS / warp_registers * REGISTER_PARTITIONS
            }
            _ => 0,
        }
    }

    fn blocks_by_smem(&self, smem_bytes: u32) -> u32 {
        if smem_bytes > self.smem_bytes_per_block {
            return 0;
        }
        let (reserved, unit) =
            if self.compute_capability >= 80 { (ArchLimits::RESERVED_SMEM_BYTES, 128) } else { (0, 256) };
        let units = smem_bytes.saturating_add(reserved).div_ceil(unit);
        (self.smem_bytes_per_sm / unit).checked_div(units).unwrap_or(u32::MAX)
    }
}
