//! An operand's tile: how it lies in memory and in a stage, and how threads share its copies.

use falchion_core::patch::{PATCH_ROWS, Patch};
use falchion_core::{DataType, Format, Instance, Kind, Layout};

/// The bytes of all of shared memory's banks, and of a line of the L1.
const BANKS_BYTES: u32 = 128;
/// The widest copy.
const PIECE_BYTES: u32 = 16;
/// A tile is thin if it makes no more products than this of each element that it loads.
pub const THIN_SIDE: u32 = 16;
/// A thin tile with a longer side has too many copies to make them 4 bytes each.
const SHORT_SIDE: u32 = 64;

/// How an operand lies in a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrangement {
    /// As in memory, with each line's pieces of this many bytes swapped round to avoid bank conflicts.
    Swizzled(u32),
    /// As in memory, with a piece of padding after each line.
    Padded,
    /// As in memory.
    Plain,
    /// Copied element by element into padded lines along m or n.
    Transposed,
}

/// A's or B's tile.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// `A` or `B`.
    pub name: &'static str,
    /// The side of D that it runs along: `row` or `column`.
    pub side: &'static str,
    pub dtype: DataType,
    /// Whether k is contiguous in memory.
    pub k_major: bool,
    /// Its lines in memory.
    pub lines: u32,
    pub line_elements: u32,
    /// The size of a copy where memory is least aligned.
    pub narrow_bytes: u32,
    /// If it is packed, what memory and a stage hold in place of lines.
    pub patch: Option<Patch>,
}

/// The threads that share a line, and how often the block goes round to copy all lines.
#[derive(Clone, Copy, Debug)]
pub struct Copies {
    pub wide_bytes: u32,
    pub lanes: u32,
    pub passes: u32,
}

/// The largest power of two that divides both numbers.
fn common_power_of_two(x: u32, y: u32) -> u32 {
    1 << (x | y).trailing_zeros()
}

impl Operand {
    pub fn both(instance @ &Instance { kind, types, layouts, tile, .. }: &Instance) -> [Self; 2] {
        // f32 and f64 multiply slowly enough to be fed one element at a time, and a thin tile waits for memory
        // anyway. The rest are better repacked, if they can be.
        let narrow_bytes = match types.a.real() {
            _ if kind == Kind::ArrayGemm => types.a.bytes(),
            DataType::F32 | DataType::F64 => types.a.bytes(),
            DataType::F16 | DataType::Bf16 if tile.m * tile.n > THIN_SIDE * (tile.m + tile.n) => PIECE_BYTES,
            DataType::F16 | DataType::Bf16 if tile.m.max(tile.n) > SHORT_SIDE => 8,
            DataType::F16 | DataType::Bf16 => 4,
            _ => PIECE_BYTES,
        };
        let new = |name, side, dtype, k_major, length| {
            let (lines, line_elements) = if k_major { (length, tile.k) } else { (tile.k, length) };
            Self { name, side, dtype, k_major, lines, line_elements, narrow_bytes, patch: None }
        };
        let patch = Format::of(instance)[0].side_data.map(Patch::of);
        [
            Self { patch, ..new("A", "row", types.a, layouts.a == Layout::Row, tile.m) },
            new("B", "column", types.b, layouts.b == Layout::Column, tile.n),
        ]
    }

    /// From one line to the next in a stage.
    pub fn pitch(self, arrangement: Arrangement) -> u32 {
        match arrangement {
            Arrangement::Swizzled(_) | Arrangement::Plain => self.line_elements * self.dtype.bytes(),
            Arrangement::Padded => self.line_elements * self.dtype.bytes() + PIECE_BYTES,
            Arrangement::Transposed => self.lines * self.dtype.bytes() + PIECE_BYTES,
        }
    }

    /// The bytes of a line within which a swizzle swaps pieces.
    pub fn swizzle_span(self) -> u32 {
        common_power_of_two(self.line_elements * self.dtype.bytes(), BANKS_BYTES)
    }

    pub fn stage_bytes(self, arrangement: Arrangement) -> u32 {
        if let Some(Patch { depth, bytes }) = self.patch {
            return self.lines / PATCH_ROWS * (self.line_elements / depth) * bytes;
        }
        let lines = if arrangement == Arrangement::Transposed { self.line_elements } else { self.lines };
        (lines * self.pitch(arrangement)).next_multiple_of(BANKS_BYTES)
    }

    pub fn copies(self, arrangement: Arrangement, threads: u32) -> Copies {
        let wide_bytes = if arrangement == Arrangement::Transposed { self.dtype.bytes() } else { PIECE_BYTES };
        // Along k each pass costs a pointer, so few lanes share a line: enough for whole sectors, and
        // for a transposing warp to write to all banks. Along m or n each further copy costs a predicate.
        let most_lanes = if self.k_major { 8 } else { threads };
        let lanes = common_power_of_two(self.line_elements * self.dtype.bytes() / wide_bytes, most_lanes);
        Copies { wide_bytes, lanes, passes: self.lines.div_ceil(threads / lanes) }
    }
}
