//! How an instance spends its registers and its shared memory.

use falchion_core::patch::PATCH_ROWS;
use falchion_core::{ArchLimits, Instance, Layout, rules};

use super::{Multistage, Operand, warp_tile};
use crate::description::{Addressing, CpAsyncLoader};
use crate::family::registers_among;
use crate::parts;

/// Registers that a thread needs beside its accumulators, k-blocks and pointers while it multiplies, from ptxas's logs.
const MAINLOOP_OVERHEAD: u32 = 20;
/// Registers that it needs beside its accumulators, pointers and subtiles in the epilogue.
const EPILOGUE_OVERHEAD: u32 = 36;
/// More blocks than this on a multiprocessor hide no more latency, unless they have only a warp or two.
const MAX_RESIDENT_BLOCKS: u32 = 4;
/// Such blocks each have one small tile in flight, so they are as many as leave a thread 96 registers.
const MAX_LONE_WARPS: u32 = 20;
/// From one row of a warp's scratch to the next: 16 accumulators, padded so that four rows cover all banks.
pub const SCRATCH_PITCH: u32 = 96;

/// The copies of a subtile that a thread holds in the epilogue.
fn subtiles(instance: &Instance) -> u32 {
    2 + parts::transform::held_subtiles(instance)
}

/// What a thread holds.
#[derive(Clone, Copy, Debug)]
pub struct Registers {
    /// Those that live through the epilogue.
    kept: u32,
    /// For one fragment of accumulators.
    fragment: u32,
    /// The fewest with which it does not spill.
    pub need: u32,
    /// More that it should have before another block joins it.
    wanted: u32,
}

impl Registers {
    pub fn of(&Multistage { instance, kernel, multiply }: &Multistage) -> Self {
        let (warp, threads) = (warp_tile(instance), 32 * instance.warps.volume());
        let fragment = parts::accumulator_type(instance).bytes();
        let pointers = Operand::both(instance).map(|operand| match operand.k_major {
            true if operand.patch.is_some() => 2 * operand.lines / PATCH_ROWS,
            true => 2 * operand.copies(multiply.arrangement(operand), threads).passes,
            false => 4,
        });
        // A gathered piece keeps coordinates beside its offset, as folded results do. The numbers are from ptxas's logs.
        let per_axis = if kernel.epilogue.addressing == Addressing::Folds { 15 } else { 8 };
        let more = kernel.mainloop.loaders.map(|loader| match loader {
            CpAsyncLoader::Matrix => 0,
            CpAsyncLoader::Pairs | CpAsyncLoader::Array => 4,
            CpAsyncLoader::Gather(gather) => per_axis * (gather.rank - 1),
        });
        let kept = warp.m / 16 * (warp.n / 8) * fragment + pointers.iter().chain(&more).sum::<u32>();
        let in_mainloop =
            2 * multiply.k_block_registers(instance) + multiply.further_registers(instance) + MAINLOOP_OVERHEAD;
        // From ptxas's logs: a tall warp tile that both widens and interleaves its operands takes far more.
        let is_widened = rules::multiplied_as(instance) != instance.types.a && instance.layouts.a == Layout::Row;
        let is_crowded = is_widened && rules::interleaved_side(instance).is_some() && (warp.m, warp.n) == (32, 16);
        let wanted = if kernel.mainloop.prefetches_c { 8 } else { 0 } + if is_crowded { 32 } else { 0 };
        Self {
            kept,
            fragment,
            wanted,
            need: kept + in_mainloop.max(2 * subtiles(instance) * fragment + EPILOGUE_OVERHEAD),
        }
    }

    pub fn resident_blocks(self, instance: &Instance, smem_bytes: u32) -> u32 {
        let warps = instance.warps.volume();
        let useful = if warps <= 2 { MAX_LONE_WARPS / warps } else { MAX_RESIDENT_BLOCKS };
        let most = ArchLimits::of(instance.arch).blocks_by_smem(smem_bytes).min(useful);
        let fits = |blocks: &u32| self.need + self.wanted <= registers_among(blocks * warps);
        (1..=most).take_while(fits).last().unwrap_or(1)
    }

    /// The fragments that pass through the epilogue at once. Each subtile waits for its own loads, so
    /// they are as large as the registers and a quick compile allow. Convolutions spend both on their loaders.
    pub fn subtile_fragments(self, &Multistage { instance, kernel, .. }: &Multistage, resident_blocks: u32) -> u32 {
        let limit = registers_among(resident_blocks * instance.warps.volume());
        let gathers = kernel.mainloop.loaders.iter().any(|loader| matches!(loader, CpAsyncLoader::Gather(_)));
        let roomy = !gathers && self.kept + 4 * subtiles(instance) * self.fragment + EPILOGUE_OVERHEAD <= limit;
        let most = if roomy && self.fragment == 4 { 4 } else { 2 };
        1 << ((warp_tile(instance).n / 8) | most).trailing_zeros()
    }
}

/// Shared memory. The stages start at 0, and whatever passes between warps after a tile lies over them.
#[derive(Clone, Copy, Debug)]
pub struct SmemMap {
    /// Of A and B in a stage.
    pub offsets: [u32; 2],
    pub stage_bytes: u32,
    /// The accumulators that the warps along k send.
    pub sent_bytes: u32,
    pub total_bytes: u32,
}

impl SmemMap {
    pub fn of(&Multistage { instance, multiply, .. }: &Multistage) -> Self {
        let Instance { tile, warps, stages, .. } = *instance;
        let [a, b] = Operand::both(instance).map(|operand| operand.stage_bytes(multiply.arrangement(operand)));
        let scratch_bytes = warps.volume() * multiply.limits().scratch_rows.unwrap_or(0) * SCRATCH_PITCH;
        let sent_bytes = (warps.k - 1) * tile.m * tile.n * parts::accumulator_type(instance).bytes();
        let total_bytes = (stages * (a + b)).max(scratch_bytes).max(sent_bytes);
        Self { offsets: [0, a], stage_bytes: a + b, sent_bytes, total_bytes }
    }
}
