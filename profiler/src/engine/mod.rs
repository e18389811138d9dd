//! Fills operands, verifies results and times calls. Nothing here prints.
//!
//! [`gemm`] is particular to one operation kind. The other modules serve every kind.

pub mod data;
pub mod element;
mod error;
pub mod gemm;
pub mod gpu;
pub mod measure;
pub mod tensor;
pub(crate) mod text;
mod vendor;
pub mod verify;

pub(crate) use error::During;
pub use error::{Error, Result};
