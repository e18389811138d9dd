//! GEMM: its problems, references and providers.

mod call;
mod case;
pub(super) mod cublas;
pub(super) mod cublaslt;
mod custom;
mod epilogue;
#[cfg(feature = "host")]
pub mod host;
pub(super) mod reference;
mod scales;
pub(super) mod tolerance;
mod weights;
mod workload;

pub use case::{Case, Halves, Operand, Source};
pub use custom::Custom;
pub use epilogue::{Along, Bias, Epilogue};
pub use scales::BlockScales;

pub use super::slot::Role;
