//! What each family of kernels accepts, what a described kernel needs, and which templates it is made of.

mod mma;
mod multistage;
mod simt;
pub mod wgmma;
mod wmma;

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
