//! The parameters of the convolution kernels that gather their operands themselves.

use super::*;

params! {
    /// How the rows or the columns of an implicit matrix count through a tensor. An index is a number
    /// of three or four digits, the lowest first. Arithmetic wraps, so anything here may be negative.
    struct Numbering {
        /// How many indices there are.
        count: u32,
        /// The radix of each digit but the highest.
        radices: [Divisor; 3],
        /// Elements for each unit of each digit.
        strides: [u32; 4],
        /// Elements before index 0.
        offset: u32,
        /// How far a unit of its digit moves along each spatial axis, the innermost first.
        steps: [u32; 3],
        /// The coordinates of index 0.
        origin: [u32; 3],
    }

    /// An implicit matrix. An element's offset and coordinates are its row's plus its column's.
    struct Gather {
        /// The indices along m or n.
        side: Numbering,
        /// The indices along k.
        depth: Numbering,
        /// Elements at or past these coordinates are zero.
        extents: [u32; 3],
        /// 1 if every 16 bytes along a line are adjacent and aligned in memory.
        wide: u32,
    }

    /// Where an implicit D lies. A row is a block of pixels, and a column is a channel of one of them.
    struct Folds {
        /// The rows.
        blocks: Numbering,
        /// The first columns: those of the pixels that a filter can reach.
        phases: Numbering,
        /// How many those are.
        reached: Divisor,
        /// What moves each further run of that many columns to the pixels between.
        gaps: Numbering,
        /// Elements at or past these coordinates do not exist.
        extents: [u32; 3],
    }

    /// The parameters of a convolution kernel that computes its own addresses.
    struct GatherConv {
        /// The product, whose operands give only each group's address.
        base: CpAsyncGemm,
        /// A.
        a_gather: Gather,
        /// B.
        b_gather: Gather,
        /// C and D, in dgrad.
        folds: Folds,
        /// Used by dgrad alone.
        terms: ConvTerms,
    }
}
