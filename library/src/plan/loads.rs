//! How the operands are read: whether they stream, what should leave the L2 first, and what is prefetched into it.

use falchion_core::Family;
use falchion_core::params::OperandLoads;

use super::Plan;
use crate::problem::{Form, Operand};

/// What a block prefetches: about what memory delivers between two launches. On an H100, 32 to 64 KiB is best.
pub const PREFETCH_BYTES: f64 = 56.0 * 1024.0;
/// Less where turning quantised weights has to catch up too. On an H200, about 20 KiB is best.
const QUANTISED_PREFETCH_BYTES: f64 = 24.0 * 1024.0;
/// The bytes of products that an H100's tensor cores take in while its memory delivers one.
const BALANCE: f64 = 300.0;
/// Prefetching ahead pays on sums of this many k-tiles, where so few clusters share an operand that it comes from memory.
const LONG_K_TILES: u32 = 128;
const FEW_READERS: u32 = 3;
const AHEAD_K_TILES: u32 = 4;

impl Plan {
    /// The clusters that load each tile of A, and of B.
    fn readers(&self) -> [u32; 2] {
        [self.tiling.tiles_n, self.tiling.tiles_m]
    }

    fn is_read_once(&self) -> [bool; 2] {
        let problem = &self.fit.problem;
        [0, 1].map(|side| {
            self.readers()[side] == 1 && [problem.a, problem.b][side].shape.batch_count == problem.batch_count as usize
        })
    }

    /// How many times as many blocks are launched as run at once.
    pub(crate) fn rounds(&self) -> u32 {
        let problem = &self.fit.problem;
        let streams = matches!(problem.form, Form::Gemm | Form::Array) && self.is_read_once().contains(&true);
        let bytes = problem.a.bytes() + problem.b.bytes() + problem.d.bytes();
        self.tiling.rounds(self.kernel, if streams { bytes } else { 0.0 })
    }

    /// What each block draws into the L2 before the previous grid has ended. That gains only while memory is the
    /// limit, since the multiplication has to catch up afterwards; otherwise it delays the first k-tile.
    pub(crate) fn prefetch_bytes(&self) -> f64 {
        let (problem, instance) = (&self.fit.problem, self.kernel.instance());
        let bytes = [problem.a, problem.b].map(Operand::unpruned_bytes);
        let streams = self.is_read_once()[usize::from(bytes[1] > bytes[0])];
        let is_direct = problem.form == Form::Gemm && self.fit.repackings.iter().all(Option::is_none);
        if !(streams && is_direct && self.dependent_launch && self.multiplies() && instance.family == Family::Wgmma) {
            return 0.0;
        }
        let read = bytes[0] + bytes[1];
        let sides = [problem.m.max(64), problem.n.max(instance.tile.n), problem.k, problem.batch_count];
        let products = sides.map(f64::from).iter().product::<f64>() * f64::from(problem.a.element_bytes());
        let slack = 1.0 - products / (BALANCE * (read + problem.d.bytes()));
        let most = if instance.weights.is_some() { QUANTISED_PREFETCH_BYTES } else { PREFETCH_BYTES };
        (slack.max(0.0) * most).min(read / f64::from(self.grid()))
    }

    /// How far beyond its pipeline a kernel that can do so prefetches.
    pub(crate) fn ahead_k_tiles(&self) -> u32 {
        let streams = self.readers().into_iter().any(|readers| readers <= FEW_READERS);
        if streams && self.tiling.k_tiles >= LONG_K_TILES { AHEAD_K_TILES } else { 0 }
    }

    /// Of A and B. One that is read once and dwarfs D should not push anything else out of the L2.
    pub(crate) fn operand_loads(&self) -> [OperandLoads; 2] {
        let (problem, instance, prefetch_bytes) = (&self.fit.problem, self.kernel.instance(), self.prefetch_bytes());
        let own_lines = [instance.tile.m / instance.cluster.n, instance.tile.n / instance.cluster.m];
        [0, 1].map(|side| {
            let (operand, readers) = ([problem.a, problem.b][side], self.readers()[side]);
            let k_tile_bytes = operand.format.unpruned().tile_bytes(own_lines[side] * instance.tile.k);
            OperandLoads {
                batch_step: self.batch_step(side),
                evict_first: (self.is_read_once()[side] && operand.unpruned_bytes() >= 4.0 * problem.d.bytes()).into(),
                prefetch_k_tiles: ((prefetch_bytes / f64::from(k_tile_bytes)).round() as u32).saturating_mul(readers),
                readers,
            }
        })
    }
}
