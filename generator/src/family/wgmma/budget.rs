//! How an instance spends its registers and its shared memory.

use falchion_core::limbs::Limbs;
use falchion_core::tma::Staging;
use falchion_core::{ArchLimits, DataType, Format, Instance, Scales, Schedule, rules};

use super::{BLOCK_ROWS, Wgmma};
use crate::description::{Copies, OperandSource, Scheduler, Summation, WarpSpecialized};
use crate::family::registers_among;
use crate::parts::transform::held_subtiles;
use crate::parts::weights::strips_registers;

/// Registers that a consumer needs beside its accumulators and one subtile of the epilogue, from ptxas's logs.
const CONSUMER_OVERHEAD: u32 = 40;
/// ptxas keeps addresses in registers from tile to tile, and spills if it has fewer than this to spare.
const SLACK: u32 = 32;
/// Registers that a consumer needs beside its accumulators while it multiplies.
const MAINLOOP_OVERHEAD: u32 = 24;
/// Registers that ptxas demands beside the operands of one instruction, from its error C7602.
const INSTRUCTION_OVERHEAD: u32 = 26;
/// The MMAs of quantised weights that are issued together, while the next ones' are turned into values.
const STEP_INSTRUCTIONS: u32 = 4;
/// The registers that say where such a loop finds a block's strips.
const STRIP_PLACES: u32 = 4;
/// More registers for such a loop in a grouped kernel, from ptxas's logs.
const GROUPS_OVERHEAD: u32 = 40;
/// The registers that hold the scales of a lane's rows and of some columns, and their products.
const SCALE_REGISTERS: u32 = 8;
/// What two blocks of two consumers and a whole producer warpgroup can have, if they share a multiprocessor.
const SHARING: RegisterSplit = RegisterSplit { producer: 40, consumer: 96 };
/// The works that a scheduler can be ahead of its block, and the room for each.
pub const WORK_SLOTS: u32 = 4;
pub const WORK_BYTES: u32 = 64;
/// The items that a cluster's first scheduler can be ahead of the others.
pub const ITEM_SLOTS: u32 = 4;
/// Each slot also has two barriers.
const WORK_QUEUE_BYTES: u32 = (WORK_BYTES + 2 * 8) * WORK_SLOTS;
const ITEM_QUEUE_BYTES: u32 = 3 * 8 * ITEM_SLOTS;

/// The k-blocks in such a step of a consumer that has this many blocks.
pub fn step_k_blocks(blocks: u32) -> u32 {
    (STEP_INSTRUCTIONS / blocks.next_power_of_two()).max(1)
}

/// The registers that each role asks for with `setmaxnreg`.
#[derive(Clone, Copy, Debug)]
pub struct RegisterSplit {
    pub producer: u32,
    pub consumer: u32,
}

/// The warps of a block, and what each holds.
#[derive(Clone, Copy, Debug)]
pub struct Roles {
    /// Warpgroups that multiply.
    pub consumers: u32,
    /// Blocks of 64 rows that each of them holds.
    pub blocks: u32,
    /// The width of an instruction: the tile's, unless promotion leaves too few registers.
    pub instruction_n: u32,
    /// Registers for the accumulators of one block.
    pub block_registers: u32,
    /// Registers that a consumer thread needs.
    pub need: u32,
    /// Those that one instruction needs. ptxas holds that against what a thread has before `setmaxnreg`.
    pub instruction_need: u32,
    /// Whether two warps beside the producer and the scheduler make copies.
    pub has_copiers: bool,
    /// The most registers that a consumer can have, and what that leaves the others.
    pub limits: RegisterSplit,
}

impl Roles {
    pub fn of(&Wgmma { instance, kernel }: &Wgmma) -> Self {
        let Instance { types, tile, warps, .. } = instance;
        let groups = warps.m / 4;
        let consumers = if instance.schedule == Schedule::Pingpong { 2 } else { groups };
        let blocks = tile.m / (BLOCK_ROWS * groups);
        let block_registers = if types.accum == DataType::F16 { tile.n / 4 } else { tile.n / 2 };
        let accumulators = blocks * block_registers;
        let WarpSpecialized { a_source, summation, copies, .. } = kernel.mainloop;
        // Limbs keep a partial sum beside each accumulator. Other promoted sums take turns with one instruction's.
        let (kept, promoted) =
            if rules::has_limbs(instance) { (accumulators, false) } else { (0, summation == Summation::Promoted) };
        // For one instruction, and for a k-tile.
        let (a_operand, a_registers) = match a_source {
            OperandSource::SharedMemory => (0, 0),
            OperandSource::Registers => (4, blocks * tile.k / 2),
            OperandSource::Weights(weights) if summation == Summation::ByWarps => {
                (4, blocks * strips_registers(weights) + tile.n / 2)
            }
            // The values of two steps, and the codes that it is turning.
            OperandSource::Weights(weights) => {
                let more = if kernel.scheduler == Scheduler::Groups { GROUPS_OVERHEAD } else { 0 };
                (4, blocks * (8 * step_k_blocks(blocks) + strips_registers(weights) + STRIP_PLACES) + more)
            }
            OperandSource::Sparse => (1, blocks * tile.k / 32),
        };
        let held = accumulators + kept + a_registers + if copies.scales { SCALE_REGISTERS } else { 0 };
        let in_mainloop = |n: u32| held + if promoted { n / 2 } else { 0 } + MAINLOOP_OVERHEAD;
        let limits = Self::limits(consumers, copies);
        let halve = in_mainloop(tile.n) > limits.consumer && promoted && tile.n.is_multiple_of(16);
        let instruction_n = if halve { tile.n / 2 } else { tile.n };
        let subtiles = (1 + held_subtiles(instance)) * Staging::of(instance).subtile_columns / 2;
        let in_epilogue = accumulators + subtiles + CONSUMER_OVERHEAD;
        let need = in_mainloop(instruction_n).max(in_epilogue);
        let instruction_need = instruction_n * types.accum.bytes() / 8 + a_operand + INSTRUCTION_OVERHEAD;
        let has_copiers = copies != Copies::default();
        Self { consumers, blocks, instruction_n, block_registers, need, instruction_need, has_copiers, limits }
    }

    fn limits(consumers: u32, copies: Copies) -> RegisterSplit {
        let (producer, consumer) = match consumers {
            1 => (255, 255),
            2 if copies.scales && copies.lines => (56, 224),
            2 => (40, 232),
            _ => (32, 160),
        };
        RegisterSplit { producer, consumer }
    }

    /// Whether the consumers need more than a warp each for the producer and the scheduler would leave them. Those are
    /// then part of a whole warpgroup, since only that can give its registers away.
    fn is_hungry(self) -> bool {
        self.consumers > 1 && self.need + SLACK > registers_among(4 * self.consumers + 2)
    }

    fn sharing(self) -> Option<RegisterSplit> {
        (self.has_copiers && self.consumers == 2).then_some(SHARING)
    }

    /// `None` if every warp keeps what it starts with.
    pub fn split(self, resident_blocks: u32) -> Option<RegisterSplit> {
        if resident_blocks > 1 { self.sharing() } else { self.is_hungry().then_some(self.limits) }
    }

    pub fn threads(self) -> u32 {
        128 * self.consumers + if self.is_hungry() || self.has_copiers { 128 } else { 64 }
    }

    /// Two where they fit, so that the next launch's block can set up beside this one.
    pub fn resident_blocks(self, instance: &Instance, smem_bytes: u32) -> u32 {
        let fits = ArchLimits::of(instance.arch).blocks_by_smem(smem_bytes) >= 2;
        let limit = self.sharing().map_or(registers_among(2 * self.threads() / 32), |split| split.consumer);
        if fits && self.need + SLACK <= limit { 2 } else { 1 }
    }
}

/// The columns of a tile that always lie in one block of B, if its blocks are squares.
pub fn scale_span(design: &Wgmma) -> Option<u32> {
    let width = Roles::of(design).instruction_n;
    (design.instance.scales == Some(Scales::Squares)).then(|| 1 << (width | Scales::Squares.height()).trailing_zeros())
}

/// Offsets into shared memory. The stages start at 0.
#[derive(Clone, Copy, Debug)]
pub struct SmemMap {
    pub stages: u32,
    pub stage_bytes: u32,
    /// Within a stage, which starts with A.
    pub b_offset: u32,
    pub scales_offset: u32,
    /// Two subtiles for each consumer warp.
    pub staging: u32,
    /// The accumulators that the other blocks along the cluster's k send.
    pub inbox: u32,
    pub work_queue: u32,
    pub pipeline_barriers: u32,
    pub store_barriers: u32,
    pub inbox_barriers: u32,
    pub order_barriers: u32,
    pub item_queue: u32,
    pub total_bytes: u32,
}

impl SmemMap {
    /// Whether an instance fits does not depend on the queues, since names hold the most stages that do. Where only
    /// they are too much, they take the last stage's place.
    pub fn of(design @ &Wgmma { instance, .. }: &Wgmma) -> Self {
        let (all, limit) =
            (Self::with_stages(design, instance.stages), ArchLimits::of(instance.arch).smem_bytes_per_block);
        let is_tight = (limit + 1..=limit + WORK_QUEUE_BYTES + ITEM_QUEUE_BYTES).contains(&all.total_bytes);
        if is_tight && all.stages > 2 { Self::with_stages(design, all.stages - 1) } else { all }
    }

    fn with_stages(design @ &Wgmma { instance, .. }: &Wgmma, stages: u32) -> Self {
        let Instance { tile, warps, cluster, .. } = instance;
        let (consumer_warps, [a, b]) = (4 * Roles::of(design).consumers, Format::of(instance));
        // The widest swizzle repeats every 1024 bytes, and boxes must start where it does.
        let depth = tile.k * Limbs::of(instance.types.a).count;
        let b_offset = a.tile_bytes(tile.m * depth).next_multiple_of(1024);
        let scales_offset = b_offset + b.tile_bytes(tile.n * depth);
        let run_scales =
            instance.scales.map_or(0, |_| tile.m + scale_span(design).map_or(tile.n, |span| 2 * tile.n / span));
        let stage_bytes = (scales_offset + 4 * run_scales * tile.k / Scales::DEPTH).next_multiple_of(1024);
        let warp_bytes = 4 * tile.m * tile.n / warps.m;
        let mut end = stages * stage_bytes;
        let mut take = |bytes: u32| {
            end += bytes;
            end - bytes
        };
        Self {
            stages,
            stage_bytes,
            b_offset,
            scales_offset,
            staging: take(consumer_warps * 2 * Staging::of(instance).subtile_bytes),
            inbox: take(warps.m.div_ceil(cluster.k) * (cluster.k - 1) * warp_bytes),
            work_queue: take(WORK_QUEUE_BYTES),
            pipeline_barriers: take(2 * 8 * stages),
            store_barriers: take(2 * 8 * consumer_warps),
            inbox_barriers: take(8 * consumer_warps),
            order_barriers: take(2 * 8),
            item_queue: take(ITEM_QUEUE_BYTES),
            total_bytes: take(0),
        }
    }
}
