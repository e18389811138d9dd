//! An operand in a packed format is a grid of *patches*, which follow each other along k and then down the rows.
//! TMA copies each to shared memory as it is.

use crate::weights::{RECORD_DEPTH, Record};
use crate::{Format, Instance, SideData, sparse};

/// The rows of a patch.
pub const PATCH_ROWS: u32 = 64;
/// TMA moves patches as lines of this many bytes, which is too wide for it to swizzle.
pub const LINE_BYTES: u32 = 256;

/// The size of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patch {
    /// Its columns.
    pub depth: u32,
    /// A multiple of [`LINE_BYTES`].
    pub bytes: u32,
}

impl Patch {
    /// That of any format with this side data.
    pub const fn of(side_data: SideData) -> Self {
        match side_data {
            SideData::Metadata => Self { depth: sparse::PATCH_SIDE, bytes: sparse::PATCH_BYTES },
            SideData::Scales(weights) => Self { depth: RECORD_DEPTH, bytes: PATCH_ROWS * Record::of(weights).bytes() },
        }
    }

    /// The lines in it.
    pub const fn lines(self) -> u32 {
        self.bytes / LINE_BYTES
    }

    /// The patches down a matrix of this size, and across it.
    pub fn grid(self, rows: usize, columns: usize) -> [usize; 2] {
        [rows.div_ceil(PATCH_ROWS as usize), columns.div_ceil(self.depth as usize)]
    }

    /// The size of such a matrix.
    pub fn matrix_bytes(self, rows: usize, columns: usize) -> usize {
        self.grid(rows, columns).into_iter().fold(self.bytes as usize, usize::saturating_mul)
    }
}

/// How one stage of A lies in shared memory: a box of adjacent patches for each 64 rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatchBoxes {
    /// The size of each.
    pub patch: Patch,
    /// Patches in a box.
    pub patches: u32,
    /// The blocks of a cluster that need this same tile. Each loads a share of the lines for all.
    pub sharers: u32,
}

impl PatchBoxes {
    /// The boxes of `instance`, if its A is packed.
    pub fn of(instance @ Instance { tile, cluster, .. }: &Instance) -> Option<Self> {
        let patch = Patch::of(Format::of(instance)[0].side_data?);
        Some(Self { patch, patches: tile.k / patch.depth, sharers: cluster.n })
    }

    /// Lines in a box.
    pub fn lines(self) -> u32 {
        self.patches * self.patch.lines()
    }

    /// The lines of a box that one block loads.
    pub fn lines_per_load(self) -> u32 {
        self.lines() / self.sharers
    }

    /// The size of a box.
    pub fn box_bytes(self) -> u32 {
        self.patches * self.patch.bytes
    }
}
