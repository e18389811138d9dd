//! The parameters of the kernel that packs and unpacks quantised weights. Their products take a GEMM's.

use super::Matrix;
use crate::words;

words! {
    /// Where that kernel finds a weight's code and its side data.
    Source, "source" {
        /// In `codes`, as bytes along each row; in `scales`; and in `zeros`.
        Bytes = "BYTES",
        /// The same with `codes` as 32-bit words.
        Words = "WORDS",
        /// The same with each word holding one column of eight rows, in AWQ's order.
        Awq = "AWQ",
        /// In `codes`, as GGUF's blocks.
        Gguf = "GGUF",
        /// Nowhere: they are chosen for the values in `dense`.
        Dense = "DENSE",
        /// The same, but the result is only the range of each group's values, in `scales`.
        Ranges = "RANGES",
        /// In `patches`. The result is then `dense`.
        Patches = "PATCHES",
        /// In the patches at `halves`, whose rows are interleaved.
        Halves = "HALVES",
    }
}

params! {
    /// The parameters of the kernel that packs and unpacks quantised weights. A row is one output channel.
    struct PackWeights {
        /// Its columns are bytes or words.
        codes: Matrix,
        /// Its columns are groups.
        scales: Matrix,
        /// Words that each hold several rows' zero points of a group. Without them, those are the middle code.
        zeros: Matrix,
        /// The f32 that scales a whole matrix.
        factor: Matrix,
        /// The weights' values.
        dense: Matrix,
        /// Address of the packed matrix.
        patches: u64,
        /// Address of the 32-bit input that each of its columns stands for, or 0.
        order: u64,
        /// Addresses of the packed matrices that have the first row of each pair, and the second.
        halves: [u64; 2],
        /// The rows from the first to the second if those are one matrix, otherwise 0.
        pair_distance: u32,
        /// Of the weights.
        rows: u32,
        /// Of the weights.
        columns: u32,
        /// The place of a `Source` among all.
        source: u32,
        /// The columns that share a scale.
        group_size: u32,
        /// What is added to each stored zero point.
        zero_bias: u32,
        /// 1 if `factor` divides.
        divides: u32,
        /// 1 if the zero points that are chosen are all the middle code.
        is_symmetric: u32,
        /// The size of an element of `scales`, or of `dense`.
        element_bytes: u32,
        /// 1 if that is a bf16.
        is_bf16: u32,
    }
}
