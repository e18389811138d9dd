//! The parameters of products whose operands have block scales.

use super::{Divisor, Matrix, TmaGemm};

params! {
    /// Where a kernel finds one operand's scales. Its lines come in pairs, which are neighbours unless a gate says otherwise.
    struct ScaleLoads {
        /// Those of each pair's first line, and of its second. Their rows are blocks, and their columns run along k.
        halves: [Matrix; 2],
        /// The pairs in each run of firsts, which a run of seconds follows.
        pair_run: Divisor,
        /// The lines from a pair's first to its second, or 0 if those are in two matrices.
        pair_gap: u32,
        /// The logarithm of the lines in a block.
        height_log2: u32,
        /// The blocks along k.
        runs: u32,
    }

    /// A product that may have block scales.
    struct ScaledGemm {
        /// The product.
        base: TmaGemm,
        /// Of A and B.
        scales: [ScaleLoads; 2],
    }
}
