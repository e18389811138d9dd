//! GEMM: its problems, references and providers.

mod bench;
mod call;
mod case;
mod cublaslt;
mod epilogue;
pub mod host;
mod reference;
mod search;
mod session;
mod tolerance;

pub use bench::Bench;
pub use case::{Case, Operand, Role, Source};
pub use epilogue::{Along, Bias, Custom, Epilogue};
pub use search::Finalist;
pub use session::Session;
