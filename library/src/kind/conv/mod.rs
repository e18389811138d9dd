//! Convolutions. Each sort of kernel has a planner of its own.

mod direct;
mod gather;
mod halo;
mod numbering;
mod teams;
mod tma;
mod unfolded;

pub use direct::Direct;
use falchion_core::ConvKind;
use falchion_core::params::{DgradReduction, SplitKReduction};
pub use gather::Gathering;
pub use halo::Halo;
pub use teams::Teams;
pub use tma::Im2col;
pub use unfolded::Unfolded;

use crate::plan::Arguments;
use crate::problem::{Form, Geometry, Operand, Problem};
use crate::{DataType, Family, Instance, Kernel, Kind, Layout, Shape};

/// What `kernel` solves in place of `problem`, if that is a convolution which it takes in other terms.
pub fn restated(kernel: &Kernel, problem: &Problem) -> Option<Problem> {
    let Form::Conv(geometry) = &problem.form else { return None };
    match kernel.instance() {
        Instance { kind: Kind::Gemm, .. } => unfolded::as_product(geometry, problem),
        // The CUDA cores would gain nothing by rounding.
        Instance { family: Family::Direct, .. } if problem.types.a == DataType::Tf32 => Some(problem.as_stored()),
        _ => None,
    }
}

/// Whether `kernel` may run a problem in pieces. A convolution that needs those is too large to unfold.
pub fn takes_pieces(kernel: &Kernel, problem: &Problem) -> bool {
    kernel.instance().kind != Kind::Gemm || !matches!(problem.form, Form::Conv(geometry) if !geometry.is_pointwise())
}

/// A packed row-major matrix in place of `operand`.
fn as_matrix(operand: Operand, rows: u32, columns: u32) -> Operand {
    Operand { shape: Shape::new(rows as usize, columns as usize, Layout::Row).batched(1, 0), ..operand }
}

/// `a` and `b` are the addresses of A and B as the caller gave them.
fn reduction_arguments(geometry: &Geometry, [a, b]: [u64; 2], base: SplitKReduction) -> Arguments {
    match geometry.pass {
        ConvKind::Dgrad => Arguments::new(DgradReduction { base, terms: geometry.terms(a, b) }),
        _ => Arguments::new(base),
    }
}
