//! The multistage kernel of `mma`, `wmma` and `simt`, in which every thread both copies by `cp.async` and multiplies.
//! Those families differ only in how they [`Multiply`].

mod budget;
mod lower;
mod operand;
mod rules;

use falchion_core::rules::{Refusal, pairing};
use falchion_core::{Extent, Instance, Resources};
use itertools::iproduct;

use super::Design;
use crate::description::CpAsyncKernel;
use crate::expression::Expression;
use crate::render::{self, Part, Source};
use crate::{helper, parts};
use budget::{Registers, SmemMap};
pub use lower::multiply_instruction;
pub use operand::{Arrangement, Operand};

pub struct Limits {
    /// What a warp's rows and columns are multiples of.
    pub warp_grain: (u32, u32),
    /// The rows of accumulators that a warp rearranges through shared memory at once, if it has to.
    pub scratch_rows: Option<u32>,
    /// The most bursts that a k-tile's copies are spread into.
    pub load_bursts: u32,
}

/// One way to multiply the k-blocks of a stage.
pub trait Multiply {
    fn limits(&self) -> Limits;
    /// Checks the types and layouts. The other methods may assume that this passed.
    fn check(&self, instance: &Instance) -> Result<(), Refusal>;
    /// The shape of one instruction. Its k is the depth of a k-block.
    fn instruction(&self, instance: &Instance) -> Extent;
    /// How `operand` has to lie in shared memory.
    fn arrangement(&self, operand: Operand) -> Arrangement;
    /// The registers that hold one k-block of A and B.
    fn k_block_registers(&self, instance: &Instance) -> u32;
    /// The registers that it needs beyond those and the instance's own accumulators.
    fn further_registers(&self, _instance: &Instance) -> u32 {
        0
    }
    /// The parts up to and including `Multiplier`.
    fn parts(&self, instance: &Instance) -> Vec<Part>;
}

/// The part of a stage that one warp multiplies.
pub fn warp_tile(Instance { tile, warps, .. }: &Instance) -> Extent {
    Extent::new(tile.m / warps.m, tile.n / warps.n, tile.k / warps.k)
}

pub struct Multistage<'a> {
    pub instance: &'a Instance,
    pub kernel: CpAsyncKernel,
    pub multiply: &'a dyn Multiply,
}

impl Design for Multistage<'_> {
    /// A warp for each of a multiprocessor's four schedulers if the tile allows, with the largest and
    /// squarest parts whose accumulators take half the registers at most.
    fn default_warps(&self) -> Extent {
        let (tile, grain) = (self.instance.tile, self.multiply.limits().warp_grain);
        let bytes = parts::accumulator_type(self.instance).bytes();
        let all = iproduct!(1..=16, 1..=16).map(|(m, n)| Extent::new(m, n, 1)).filter(|warps| warps.volume() <= 16);
        // Operands are read 16 columns at a time where a warp has them.
        let across = if tile.n.is_multiple_of(16) { grain.1.max(16) } else { grain.1 };
        let even =
            all.filter(|warps| tile.m.is_multiple_of(warps.m * grain.0) && tile.n.is_multiple_of(warps.n * across));
        let demerit = |warps: &Extent| {
            let (rows, columns, count) = (tile.m / warps.m, tile.n / warps.n, warps.volume());
            ((rows * columns * bytes / 128).max(128), count % 4 != 0, count.abs_diff(4), rows + columns)
        };
        even.min_by_key(demerit).unwrap_or(Extent::ONE)
    }

    fn check(&self) -> Result<(), Refusal> {
        self.multiply.check(self.instance)?;
        rules::check(self)
    }

    fn resources(&self) -> Resources {
        let (instance, smem_bytes) = (self.instance, SmemMap::of(self).total_bytes);
        Resources {
            threads: 32 * instance.warps.volume(),
            smem_bytes,
            resident_blocks: Registers::of(self).resident_blocks(instance, smem_bytes),
            instruction: self.multiply.instruction(instance),
            operand_alignment_bytes: Operand::both(instance)[0].narrow_bytes,
            k_major_only: instance.types.a.bytes() == 1 || instance.weights.is_some() || pairing(instance).is_some(),
            needs_c: super::expression_is(instance, Expression::needs_c),
            reads_indices: super::expression_is(instance, Expression::reads_indices),
        }
    }

    fn sources(&self) -> (Source, Source) {
        let kernel = render::join(self.instance.to_string(), self.instance.arch, &lower::parts(self));
        (kernel, helper::reduction(self.instance, &self.kernel.epilogue))
    }
}
