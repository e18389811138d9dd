//! Hopper's warpgroup MMA, fed by TMA: persistent and warp-specialised.

mod budget;
mod instruction;
mod loader;
mod lower;
mod rules;

use falchion_core::rules::{Refusal, has_limbs, pairing};
use falchion_core::{Extent, Format, Instance, Resources, Schedule};

use super::Design;
use crate::description::{Scheduler, TmaKernel};
use crate::expression::Expression;
use crate::helper;
use crate::render::{self, Source};
use budget::{Roles, SmemMap};

/// The rows of one instruction, which four warps share.
const BLOCK_ROWS: u32 = 64;
/// The stored bytes of each row of A that one instruction consumes.
const INSTRUCTION_K_BYTES: u32 = 32;

pub struct Wgmma<'a> {
    pub instance: &'a Instance,
    pub kernel: TmaKernel,
}

impl Design for Wgmma<'_> {
    fn default_warps(&self) -> Extent {
        let blocks = self.instance.tile.m / BLOCK_ROWS;
        let consumers = match self.instance.schedule {
            Schedule::Cooperative if blocks.is_multiple_of(2) => 2,
            Schedule::Cooperative if blocks.is_multiple_of(3) => 3,
            _ => 1,
        };
        Extent::new(4 * consumers, 1, 1)
    }

    fn check(&self) -> Result<(), Refusal> {
        rules::check(self)
    }

    fn resources(&self) -> Resources {
        let (roles, smem_bytes, [a, _]) = (Roles::of(self), SmemMap::of(self).total_bytes, Format::of(self.instance));
        let k = INSTRUCTION_K_BYTES / a.multiplied.bytes() * a.elements_per_value();
        Resources {
            threads: roles.threads(),
            smem_bytes,
            resident_blocks: roles.resident_blocks(self.instance, smem_bytes),
            instruction: Extent::new(BLOCK_ROWS, roles.instruction_n, k),
            operand_alignment_bytes: 16,
            k_major_only: a.stored_bits != 16
                || !a.is_dense()
                || has_limbs(self.instance)
                || pairing(self.instance).is_some()
                || self.kernel.scheduler == Scheduler::KGroups,
            needs_c: super::expression_is(self.instance, Expression::needs_c),
            reads_indices: super::expression_is(self.instance, Expression::reads_indices),
        }
    }

    fn sources(&self) -> (Source, Source) {
        let kernel = render::join(self.instance.to_string(), self.instance.arch, &lower::parts(self));
        (kernel, helper::reduction(self.instance, &self.kernel.epilogue))
    }
}
