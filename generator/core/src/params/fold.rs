//! The parameters of the kernel that ends an epilogue's reduction.

use super::Matrix;
use crate::DataType;

/// The threads in a block of that kernel.
pub const FOLD_THREADS: u32 = 256;
/// The types that it can write.
pub const FOLD_TYPES: [DataType; 4] = [DataType::F16, DataType::Bf16, DataType::F32, DataType::F64];

params! {
    /// The parameters of the kernel that folds a reduction's parts. In its matrices, a row is a part and a column a result.
    struct Fold {
        /// What the product's warps wrote.
        parts: Matrix,
        /// It gets a row for each chunk.
        target: Matrix,
        /// The rows of `parts`.
        rows: u64,
        /// Address of the column at which each group of a stack ends, or 0.
        ends: u64,
        /// The results in each matrix.
        columns: u32,
        /// How many matrices there are.
        batch_count: u32,
        /// The runs of rows that are folded apart.
        chunks: u32,
        /// The columns that a block takes: a power of two up to 32.
        width: u32,
        /// The place of the `Reduction` among all.
        reduction: u32,
        /// The place of the target's type in FOLD_TYPES.
        target_type: u32,
        /// How many groups `ends` has.
        groups: u32,
        /// If each matrix is a group, the rows that each of its tiles wrote. With 0, the results are the stack's columns.
        tile_rows: u32,
        /// The columns of those tiles.
        tile_columns: u32,
    }
}
