//! Matrix layouts.

use crate::words;

words! {
    /// Which elements of a matrix are adjacent in memory.
    Layout, "layout" {
        /// Each row is contiguous.
        Row = "row",
        /// Each column is contiguous.
        Column = "column",
    }
}

impl Layout {
    /// The layout of the same memory read as the transposed matrix.
    pub const fn transposed(self) -> Self {
        match self {
            Self::Row => Self::Column,
            Self::Column => Self::Row,
        }
    }
}
