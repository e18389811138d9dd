//! Generated GEMM kernels for NVIDIA GPUs, behind one typed call.
//!
//! ```no_run
//! use falchion::half::bf16;
//! use falchion::{Gemm, Handle, Layout, Matrix, MatrixMut, Shape};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let stream = falchion::context(0)?.default_stream();
//! let handle = Handle::new(&stream)?;
//! let (m, n, k) = (16, 4096, 4096);
//! let (x, w) = (stream.alloc_zeros::<bf16>(m * k)?, stream.alloc_zeros::<bf16>(n * k)?);
//! let mut y = stream.alloc_zeros::<bf16>(m * n)?;
//!
//! handle.run(&Gemm::new(
//!     Matrix::new(&stream, &x, Shape::new(m, k, Layout::Row)),
//!     Matrix::new(&stream, &w, Shape::new(k, n, Layout::Column)),
//!     MatrixMut::new(&stream, &mut y, Shape::new(m, n, Layout::Row)),
//! ))?;
//! # Ok(()) }
//! ```
//!
//! A [`Handle`] runs an [`Operation`] on views of your buffers. Its [`Dispatcher`] chooses a [`Plan`], unless
//! a [`Choice`] or a [`Tuning`] does.
//!
//! Cargo features choose which kernels are built. A call that needs one that is missing fails with
//! the name of the feature to enable.
//!
//! | Operation | Features |
//! |---|---|
//! | [`Gemm`] | `bf16`, `f16`, `sgemm`, `dgemm`, `hgemm`, `igemm` and `wmma` by default; `tf32`, `fp8`, `extra`, `sm80` |
//! | [`Gemm::sparse`] | `spgemm` |
//! | [`Gemm::packed`] | `quantised` |
//! | [`Gemm::scaled`], [`Quantise`] | `block_fp8` |
//! | [`GroupedGemm`], [`Moe`] and its parts | `grouped` |
//! | [`Conv`] | `conv2d`, `conv3d` |
//! | [`Blas3`] | `blas3` |
//! | [`Gemm`] and [`Blas3`] of complex types | `complex` |
//! | [`ArrayGemm`] | `array` |
//!
//! `full` builds them all, and `jit` compiles specs at run time. Building needs NVRTC, which `fetch-nvrtc` gets
//! with pip; running needs only the driver.

// Registration code names this crate the same way here and in a user's crate.
extern crate self as falchion;

mod choice;
pub mod complex;
mod cost;
mod device;
mod dispatch;
mod driver;
mod error;
mod handle;
#[cfg(feature = "jit")]
pub mod jit;
mod kind;
mod launch;
mod manifest;
mod memory;
mod op;
mod plan;
mod precision;
mod problem;
mod shape;
mod tuning;
mod view;

pub use choice::{Choice, Raster, Split};
pub use device::Device;
pub use dispatch::{Candidate, Dispatcher};
pub use driver::context;
pub use error::{Error, Result};
pub use falchion_core::{
    Accumulation, Arch, Axis, ConvKind, CustomEpilogue, DataType, EpilogueMatrix, Extent, Family, Instance, Kind,
    Layout, Layouts, Pairing, Reduction, Scales, Schedule, Stores, Types, UnknownWord, VectorInput, Weights,
};
pub use handle::{Handle, OnStream};
pub use launch::{LaunchBounds, LaunchFormat, Limiter, Occupancy};
pub use manifest::{Kernel, kernels, offers};
pub use memory::{Buffer, BufferMut};
pub use op::{
    Activation, ArrayGemm, Blas3, Checkpoint, Combine, Conv, ConvMode, ConvShape, ExpertWeights, Experts, Gemm,
    GgufType, GptqVersion, GroupRows, GroupedGemm, Grouping, Integers, MatrixArray, Moe, MoeGradient, Operation,
    PackedMatrix, PackedShape, Quantisation, Quantise, Route, ScaledMatrix, SparseMatrix,
};
pub use plan::Plan;
pub use precision::Precision;
pub use problem::form::{Diagonal, Fill, Side};
pub use shape::Shape;
pub use tuning::{Tuning, TuningEntry};
pub use view::{Element, Matrix, MatrixMut, Workspace};
pub use {cudarc, half, num_complex};

/// For generated code, and falchion's own profiler and tests. Anything here may change.
#[doc(hidden)]
pub mod __private {
    pub use std::borrow::Cow;

    pub use falchion_core::*;

    pub use crate::__generated_kernel as generated_kernel;
    pub use crate::cost::fitted::{Constants, FITTED};
    pub use crate::device::runs_cubin;
    pub use crate::dispatch::predict_us_with;
    pub use crate::manifest::{Binary, Kernel, Offer};
    pub use crate::op::weights::Passes;
    pub use crate::precision::{precision_of, widest_accum};
}
