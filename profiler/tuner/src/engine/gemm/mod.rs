//! GEMM: its problems, references and providers.

mod call;
mod case;
pub(super) mod cublaslt;
mod epilogue;
#[cfg(feature = "host")]
pub mod host;
pub(super) mod reference;
pub(super) mod tolerance;
mod weights;
mod workload;

pub use case::{Case, Operand, Source};
pub use epilogue::{Along, Bias, Custom, Epilogue};

pub use super::slot::Role;
