//! The operations that a handle runs: one type for each kind, and the options that kinds share.

mod blas3;
pub(crate) mod checkpoint;
mod conv;
mod epilogue;
mod gemm;
mod grouped;
pub(crate) mod input;
pub(crate) mod packed;
pub(crate) mod spgemm;

use falchion_core::words;

pub use blas3::Blas3;
pub use checkpoint::{Checkpoint, GgufType, GptqVersion, Integers};
pub use conv::{Conv, ConvMode, ConvShape};
pub use gemm::Gemm;
pub use grouped::{GroupRows, GroupedGemm};
pub use packed::PackedMatrix;
pub use spgemm::SparseMatrix;

pub(crate) mod sealed {

    use crate::memory::Uses;
    use crate::problem::{Bindings, Problem};
    use crate::{Choice, Kernel, Result};

    pub trait Lower {
        /// Checks every argument, and leaves out what a plan does not depend on.
        fn problem(&self) -> Result<(Problem, Choice)>;

        /// Admits the memory to `uses`, and gathers what `kernel` needs at launch.
        /// `problem` is this operation's own.
        fn bind<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings>;
    }
}

/// What can be planned and run: a [`Gemm`], a [`GroupedGemm`], a [`Conv`] or a [`Blas3`]. Only falchion implements it.
pub trait Operation: sealed::Lower {}

words! {
    /// The function that an epilogue applies.
    #[non_exhaustive]
    Activation, "activation" {
        /// max(x, 0). NaN stays NaN.
        Relu = "relu",
        /// x · (1 + tanh(√(2/π) · (x + 0.044715 x³))) / 2.
        Gelu = "gelu",
        /// x / (1 + e⁻ˣ).
        Silu = "silu",
    }
}
