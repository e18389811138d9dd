//! What a kernel that multiplies zeros or limbs of its own making needs, to work out a sum from its true terms.

use super::{Matrix, SplitKReduction, TmaGemm};

params! {
    /// One spatial axis of a convolution.
    struct ConvAxis {
        /// The size of x.
        input: u32,
        /// The size of a filter.
        filter: u32,
        /// The size of y.
        output: u32,
        /// From one output to the next.
        stride: u32,
        /// The zeros before x.
        padding: u32,
        /// From one tap to the next.
        dilation: u32,
    }

    /// A convolution as it is defined.
    struct ConvTerms {
        /// Address of A: x in fprop, and otherwise dy.
        a: u64,
        /// Address of B: x in wgrad, and otherwise the filters.
        b: u64,
        /// The innermost first.
        axes: [ConvAxis; 3],
        /// Taps in a filter.
        taps: u32,
        /// Channels in a group.
        c: u32,
        /// Filters in a group.
        k: u32,
        /// How many groups there are.
        groups: u32,
        /// 1 if the filters are mirrored.
        flipped: u32,
    }

    /// The parameters of dgrad's split-K reduction kernel.
    struct DgradReduction {
        /// The sums.
        base: SplitKReduction,
        /// What they are sums of.
        terms: ConvTerms,
    }

    /// A product as its kernel reads it.
    struct MatrixTerms {
        /// A, or its copy.
        a: Matrix,
        /// B, or its copy.
        b: Matrix,
        /// The length of the sum.
        k: u64,
    }

    /// The parameters of such a product that is fed by TMA.
    struct TmaTerms {
        /// The product.
        base: TmaGemm,
        /// What its maps describe.
        terms: MatrixTerms,
    }

    /// The parameters of the split-K reduction kernel of limbs.
    struct LimbsReduction {
        /// The sums.
        base: SplitKReduction,
        /// What they are sums of.
        terms: MatrixTerms,
    }
}
