//! Fills operands, verifies results and times calls. Nothing here prints.
//!
//! A [`Bench`] does all that for any [`Workload`]. Each operation kind has a module that implements one.

pub mod array;
mod bench;
pub mod blas3;
pub mod complex;
pub mod conv;
pub mod count;
pub mod data;
pub mod element;
mod error;
pub mod experts;
pub mod gemm;
pub mod gpu;
pub mod grouped;
pub mod measure;
pub mod reference;
mod session;
pub mod slot;
pub mod spgemm;
pub mod tensor;
pub(crate) mod text;
mod vendor;
pub mod verify;
pub mod workload;

pub use bench::Bench;
pub use error::{During, Error, Result};
pub use session::Session;
pub use workload::Workload;
