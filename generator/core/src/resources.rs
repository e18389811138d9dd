//! What an instance needs at launch.

use crate::Extent;

/// Derived once by the instance's family, then read by its template, the planner and the cost model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Resources {
    /// Threads in a block.
    pub threads: u32,
    /// Dynamic shared memory of a block.
    pub smem_bytes: u32,
    /// The blocks per multiprocessor in the kernel's launch bounds.
    pub resident_blocks: u32,
    /// The shape of one multiply instruction.
    pub instruction: Extent,
    /// What the address, leading dimension and batch stride of A and B must be multiples of.
    /// The planner repacks an operand that falls short.
    pub operand_alignment_bytes: u32,
    /// Whether the planner serves the other layouts with this kernel too, by transposing them. It does
    /// where the family can read these types only with k contiguous, and where operands cannot swap.
    pub k_major_only: bool,
    /// Whether its epilogue reads C even when beta is 0.
    pub needs_c: bool,
    /// Whether its epilogue reads a row's or a column's index.
    pub reads_indices: bool,
}
