//! The parameters of the halo convolutions. Arrays of three hold the width, the height and the images.

use super::{Divisor, TeamConv};

/// The most units in a filter. A unit is eight source channels of one tap.
pub const HALO_UNITS: usize = 256;
/// The most phases that a strided dgrad may have, which is the product of its strides.
pub const HALO_PHASES: usize = 16;
/// The piece of a unit that only makes their number even.
pub const HALO_NO_PIECE: u32 = 255;

params! {
    /// The pixels of a tensor that a tile reads, and how they lie in shared memory. A piece is 16 bytes of a pixel.
    struct Region {
        /// Address of the tensor.
        address: u64,
        /// Its sizes.
        extents: [u32; 3],
        /// Its channels.
        channels: u32,
        /// From one tile's corner to the next.
        steps: [u32; 3],
        /// The first tile's corner.
        origin: [u32; 3],
        /// The pieces of a pixel, the width and the height.
        radix: [Divisor; 3],
        /// The images.
        images: u32,
        /// The rows that are filled, with zeros beyond the last image.
        rows: u32,
        /// The pieces of a row.
        row_pieces: u32,
        /// The threads along one.
        lanes: Divisor,
        /// The rows that a block's threads then cover.
        rows_at_once: u32,
        /// A row's pixels are sorted by their remainder of this, so that those of neighbouring windows are neighbours.
        stride: Divisor,
        /// Bytes from one pixel to the next.
        column_pitch: u32,
        /// What each stride adds to that, which is negative.
        stride_pitch: u32,
        /// Bytes from one row to the next.
        row_pitch: u32,
    }

    /// The targets that meet the same taps.
    struct HaloPhase {
        /// Its first pair of units.
        first_step: u32,
        /// The pair after its last.
        end_step: u32,
        /// Its first target.
        origin: [u32; 2],
    }

    /// The parameters of a halo convolution. Offsets are in bytes of shared memory.
    struct HaloConv {
        /// The tiles.
        base: TeamConv,
        /// Each unit's place in a window, in pieces; its tap, times 2^16; and its piece of a bundle, times 2^24.
        units: [u32; HALO_UNITS],
        /// The windows of a tile.
        source: Region,
        /// The tile itself, which only wgrad loads. In dgrad its coordinates count strides.
        target: Region,
        /// The tiles across an image, and down it.
        tile_radix: [Divisor; 2],
        /// The pixels of a tile.
        pixels: u32,
        /// From one pixel's window to the next.
        window_steps: [u32; 3],
        /// From one target of a phase to the next.
        strides: [u32; 2],
        /// The runs of channels that a team's blocks share out.
        slabs: Divisor,
        /// Where the filters start.
        filter_offset: u32,
        /// Where the stages start.
        stage_offset: u32,
        /// From one to the next.
        stage_bytes: u32,
        /// wgrad: where dy lies in a stage.
        target_offset: u32,
        /// Where the table of the units' offsets does, or in wgrad that of a stage's windows.
        table_offset: u32,
        /// The pairs of units in all phases.
        steps: u32,
        /// How many phases there are.
        phase_count: u32,
        /// Only a strided dgrad has more than one.
        phases: [HaloPhase; HALO_PHASES],
    }
}
