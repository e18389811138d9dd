//! Turns YAML kernel specs into CUDA source, PTX, cubins and Rust registration code.
//!
//! [`Build`] compiles a project's own specs from its build script. [`Spec`] reads a spec without
//! compiling it, and writes one for chosen instances.
//!
//! Compiling needs NVRTC, but no CUDA toolkit and no GPU. It is taken from `FALCHION_NVRTC` or an
//! installed CUDA; failing those, the `fetch-nvrtc` feature gets it with pip. Compiled kernels are
//! kept in the user's cache folder, or in `FALCHION_CACHE`.

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
mod build;
mod cache;
mod ceiling;
#[cfg(feature = "cli")]
mod cli;
mod compile;
mod description;
mod emit;
mod error;
mod expression;
mod family;
mod helper;
mod kernel_set;
mod kind;
mod nvrtc;
mod output;
mod parallel;
mod parts;
mod ptxas;
mod register;
mod render;
mod resolve;
mod spec;
mod suggest;
#[cfg(test)]
mod tests;

pub use build::Build;
pub use error::{Error, Mistake};
pub use falchion_core::{
    Accumulation, Arch, Axis, ConvKind, CustomEpilogue, DataType, EpilogueMatrix, Extent, Family, Instance, Kind,
    Layout, Layouts, Pairing, Reduction, Scales, Schedule, Stores, Types, UnknownWord, VectorInput, Weights,
};
pub use spec::{Dropped, Spec};
