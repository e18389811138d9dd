//! What a kernel that multiplies zeros of its own making needs, to work out a sum without them.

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

    /// The parameters of a trmm that is fed by TMA.
    struct TmaTrmm {
        /// The product.
        base: TmaGemm,
        /// What A's maps describe.
        a_matrix: Matrix,
        /// What B's maps describe.
        b_matrix: Matrix,
    }
}
