//! The parameters of grouped GEMM. Kernels compute Dᵀ, so a group's rows are columns to them.

use super::{ScaledGemm, TensorMap, TmaGemm};

/// A tile's instructions are a multiple of this many columns wide.
pub const WIDTH_STEP: u32 = 16;
/// The heights of box in which stacked operands are loaded.
pub const BOX_HEIGHTS: usize = 8;
/// The groups that a warp reads at once.
pub const WINDOW_GROUPS: usize = 32;
/// The windows that fit among the parameters. More would slow every launch.
pub const INLINE_WINDOWS: usize = 8;

params! {
    /// Where some stacked groups end.
    struct Window {
        /// The column after each group's last.
        ends: [u32; WINDOW_GROUPS],
    }

    /// The lines of a stacked B, if a list picks them.
    struct PickedLines {
        /// Address of an int for each column of the stack, or 0 if it has its own line.
        indices: u64,
        /// Address of the first line, a multiple of 16.
        source: u64,
        /// From one line to the next, likewise.
        pitch_bytes: u32,
        /// How many there are. Any other index gives zeros.
        lines: u32,
        /// The elements in each.
        depth: u32,
    }

    /// The parameters of a grouped GEMM. Stacked groups share the base. Listed ones each have their own,
    /// and the base only has the most rows of any.
    struct GroupedGemm {
        /// The stack as one product.
        base: ScaledGemm,
        /// The maps of a stacked B, for one to eight eighths of the lines that a block loads.
        b_boxes: [TensorMap; BOX_HEIGHTS],
        /// Which lines those are.
        gather: PickedLines,
        /// Address of a ScaledGemm or an int for each group, or 0 if they are in `windows`.
        table: u64,
        /// Address of an int for each stacked group, which gets the column where it ends, or 0.
        found_ends: u64,
        /// How many groups there are.
        groups: u32,
        /// 1 if the table holds a ScaledGemm for each group.
        is_listed: u32,
        /// 1 if the ints count each group's columns, 0 if they say where it ends.
        has_counts: u32,
        /// The tiles across a band.
        band: u32,
        /// 1 if a band's height runs along n, 0 if along m.
        transposed: u32,
        /// The ends of a few groups.
        windows: [Window; INLINE_WINDOWS],
    }

    /// The parameters of a GEMM whose batch is groups that divide k.
    struct GroupedKGemm {
        /// The batch.
        base: TmaGemm,
        /// Address of an int for each group.
        table: u64,
        /// The length of all the sums together.
        k: u32,
        /// 1 if the ints are each group's length, 0 if they say where it ends.
        has_counts: u32,
    }
}
