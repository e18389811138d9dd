//! The boxes that wgmma kernels move by TMA. Templates and tensor maps both take them from here.

use crate::limbs::Limbs;
use crate::{DataType, Format, Instance, Layout, Pairing};

/// The rows of D that one warp holds in an MMA instruction.
pub const WARP_ROWS: u32 = 16;

/// The widest swizzle of 128, 64, 32 or 16 (none) bytes that divides `bytes`.
fn widest_swizzle(bytes: u32) -> u32 {
    1 << bytes.trailing_zeros().min(7)
}

/// How one stage of A or B lies in shared memory: `boxes` side by side along the operand's
/// contiguous axis, each of `lines` swizzled lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandBoxes {
    /// Whether k is the contiguous axis.
    pub k_major: bool,
    /// The length of a line, which is also the swizzle's width.
    pub line_bytes: u32,
    /// The same in elements.
    pub line_elements: u32,
    /// Lines in a box.
    pub lines: u32,
    /// Boxes in a stage.
    pub boxes: u32,
    /// The blocks of a cluster that need this same tile. Each loads a share of the lines for all.
    pub sharers: u32,
}

impl OperandBoxes {
    /// The boxes of A.
    #[inline]
    pub fn a(instance: &Instance) -> Self {
        let Instance { types, layouts, tile, cluster, .. } = instance;
        Self::new(types.a, layouts.a == Layout::Row, [tile.m, tile.k], cluster.n)
    }

    /// The boxes of B.
    #[inline]
    pub fn b(instance: &Instance) -> Self {
        let Instance { types, layouts, tile, cluster, .. } = instance;
        Self::new(types.b, layouts.b == Layout::Column, [tile.n, tile.k], cluster.m)
    }

    fn new(dtype: DataType, k_major: bool, [outer, k]: [u32; 2], sharers: u32) -> Self {
        let Limbs { dtype, count, .. } = Limbs::of(dtype);
        let (contiguous, lines) = if k_major { (count * k, outer) } else { (outer, k) };
        let line_bytes = widest_swizzle(contiguous * dtype.bytes());
        let line_elements = line_bytes / dtype.bytes();
        Self { k_major, line_bytes, line_elements, lines, boxes: contiguous / line_elements, sharers }
    }

    /// The lines of a box that one block loads.
    pub fn lines_per_load(self) -> u32 {
        self.lines / self.sharers
    }

    /// The lines that one instruction loads if it may have to interleave these pairs, whose runs it cannot cross.
    pub fn run_lines(self, pairing: Option<Pairing>) -> u32 {
        let Some(Pairing::Apart(distance)) = pairing else { return self.lines_per_load() };
        let divides = |lines: &u32| [self.lines_per_load(), 2 * distance].iter().all(|all| all.is_multiple_of(*lines));
        (1..=self.lines_per_load()).rfind(divides).unwrap_or(1)
    }

    /// The size of a box.
    pub fn box_bytes(self) -> u32 {
        self.lines * self.line_bytes
    }
}

/// How a warp stages its part of C and D: a subtile of [`WARP_ROWS`] rows at a time, made of boxes
/// side by side along n.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staging {
    /// Columns in a subtile. The last subtile of a tile may be partly unused.
    pub subtile_columns: u32,
    /// Columns in a box. It divides the tile's width, so no box reaches into the next tile.
    pub box_columns: u32,
    /// The length of a box's lines, which is also the swizzle's width.
    pub line_bytes: u32,
    /// The same in elements.
    pub line_elements: u32,
    /// Lines in a box.
    pub lines: u32,
    /// The size of a subtile.
    pub subtile_bytes: u32,
    /// Whether a D that TMA cannot store is still written in whole sectors. That takes rows of 128 bytes.
    pub realigns: bool,
}

impl Staging {
    /// The staging of `instance`.
    #[inline]
    pub fn of(instance: &Instance) -> Self {
        let Instance { types, layouts, tile, warps, .. } = instance;
        let element_bytes = types.d.bytes();
        // A subtile passes through registers, beside accumulators that may leave few of them.
        let accumulators = tile.m * tile.n / (32 * warps.m);
        let has_matrices = instance.epilogue.as_ref().is_some_and(|own| own.all_matrices().next().is_some());
        let few_registers = accumulators > 128 || warps.m > 8 || element_bytes == 4 || has_matrices;
        // A packed A makes a k-tile short, as does fp8, so the room is better spent on another stage.
        let few_stages = !Format::of(instance)[0].is_dense() && accumulators == 128
            || instance.scales.is_some() && accumulators >= 96;
        let widest = if few_registers || few_stages { 32 } else { 64 };
        let subtile_columns = tile.n.next_power_of_two().clamp(16, widest);
        let box_columns = subtile_columns.min(1 << tile.n.trailing_zeros());
        let (line_elements, lines) = match layouts.d {
            Layout::Row => (box_columns, WARP_ROWS),
            Layout::Column => (WARP_ROWS, box_columns),
        };
        let subtile_bytes = WARP_ROWS * subtile_columns * element_bytes;
        let line_bytes = line_elements * element_bytes;
        let realigns = layouts.d == Layout::Row && line_bytes == 128;
        Self { subtile_columns, box_columns, line_bytes, line_elements, lines, subtile_bytes, realigns }
    }
}
