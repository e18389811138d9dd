//! The operations that a handle runs: one type for each kind, and the options that kinds share.

mod array;
mod blas3;
mod chain;
mod conv;
mod custom;
mod epilogue;
mod experts;
mod gemm;
mod grouped;
pub(crate) mod input;
mod scaled;
pub(crate) mod spgemm;
pub(crate) mod weights;

use falchion_core::words;

pub use array::{ArrayGemm, MatrixArray};
pub use blas3::Blas3;
pub use conv::{Conv, ConvMode, ConvShape};
pub use experts::{Combine, ExpertWeights, Experts, Moe, MoeGradient, Route};
pub use gemm::Gemm;
pub use grouped::{GroupRows, GroupedGemm};
pub use scaled::{Quantise, ScaledMatrix};
pub use spgemm::SparseMatrix;
pub use weights::{Checkpoint, GgufType, GptqVersion, Grouping, Integers, PackedMatrix, PackedShape, Quantisation};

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

/// What can be planned and run: a [`Gemm`], an [`ArrayGemm`], a [`GroupedGemm`], a [`Conv`], a [`Blas3`], a [`Quantise`],
/// or a [`Moe`], its [gradient](MoeGradient) or one of its parts. Only falchion implements it.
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
        /// x · (1 + erf(x / √2)) / 2: exact GELU, which is PyTorch's default.
        GeluErf = "gelu_erf",
    }
}
