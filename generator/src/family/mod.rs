//! What each family of kernels accepts, what a described kernel needs, and which templates it is made of.

mod direct;
mod halo;
mod mma;
mod multistage;
mod simt;
mod teams;
pub mod wgmma;
mod wmma;

use std::ops::RangeInclusive;

use falchion_core::rules::Refusal;
use falchion_core::{Extent, Family, Instance, Resources};

use crate::expression::Expression;
use crate::kind;
use crate::render::Source;
use multistage::{Multiply, Multistage};

/// An instance with its kind's description, in the hands of its family.
pub trait Design {
    /// The warps for a spec that names none.
    fn default_warps(&self) -> Extent;
    /// The stages that it can have. `auto` takes the most that fit.
    fn stages(&self) -> RangeInclusive<u32> {
        2..=32
    }
    /// Checks everything but shared memory's size. The methods below may assume that this passed.
    fn check(&self) -> Result<(), Refusal>;
    /// What a launch needs.
    fn resources(&self) -> Resources;
    /// The kernel, and its split-K reduction.
    fn sources(&self) -> (Source, Source);
}

pub fn design(instance: &Instance) -> Box<dyn Design + '_> {
    let kind = kind::of(instance);
    let multiply: &dyn Multiply = match instance.family {
        Family::Wgmma => return Box::new(wgmma::Wgmma { instance, kernel: kind.tma_kernel(instance) }),
        Family::Direct => return Box::new(direct::Direct(instance)),
        Family::Halo => return Box::new(halo::Halo(instance)),
        Family::Mma => &mma::Mma,
        Family::Wmma => &wmma::Wmma,
        Family::Simt => &simt::Simt,
        _ => unreachable!("every family has a design"),
    };
    Box::new(Multistage { instance, kernel: kind.cp_async_kernel(instance), multiply })
}

/// The registers a thread may have when `warps` warps share a multiprocessor's four register files.
fn registers_among(warps: u32) -> u32 {
    (512 / warps.div_ceil(4) / 8 * 8).min(255)
}

/// Whether `instance` has an expression of which this is true.
fn expression_is(instance: &Instance, test: fn(&Expression) -> bool) -> bool {
    instance.epilogue.iter().flat_map(Expression::parse).any(|expression| test(&expression))
}
