//! Sizes along the three axes of a product.

use std::fmt;

/// A size along m, n and k: of a tile or an instruction in elements, of a block in warps, or of a
/// cluster in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Extent {
    /// Along the rows of A and D.
    pub m: u32,
    /// Along the columns of B and D.
    pub n: u32,
    /// Along the summed axis.
    pub k: u32,
}

impl Extent {
    /// 1x1x1.
    pub const ONE: Self = Self::new(1, 1, 1);

    /// The extent m x n x k.
    pub const fn new(m: u32, n: u32, k: u32) -> Self {
        Self { m, n, k }
    }

    /// m · n · k, or `u32::MAX` if that is larger.
    #[inline]
    pub const fn volume(self) -> u32 {
        self.m.saturating_mul(self.n).saturating_mul(self.k)
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.m, self.n, self.k)
    }
}
