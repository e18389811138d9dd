//! How a halo kernel divides its tile and its shared memory. Its templates and its planner both take that from here.

use crate::tma::{Staging, WARP_ROWS};
use crate::{ConvKind, Instance};

/// The channels in a fragment, and in 16 bytes of a pixel.
pub const PIECE_CHANNELS: u32 = 8;

/// What one warp multiplies. Channels are the targets', which are the filters in wgrad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WarpShare {
    /// Blocks of 16 pixels, or in wgrad pairs of units.
    pub blocks: u32,
    /// Fragments of channels.
    pub fragments: u32,
    /// Those of a bundle, which all read the same sources.
    pub bundle_fragments: u32,
    /// The channels of the whole block.
    pub slab_channels: u32,
}

impl WarpShare {
    /// That of `instance`.
    pub fn of(&Instance { conv_kind, tile, warps, .. }: &Instance) -> Self {
        let [rows, columns] = [tile.m / warps.m, tile.n / warps.n];
        let (others, channels, slab_channels) =
            if conv_kind == Some(ConvKind::Wgrad) { (columns, rows, tile.m) } else { (rows, columns, tile.n) };
        let [fragments, bundle_fragments] = [channels, tile.k].map(|channels| channels / PIECE_CHANNELS);
        Self { blocks: others / WARP_ROWS, fragments, bundle_fragments, slab_channels }
    }
}

/// How a warp stages its results.
pub fn staging(instance: &Instance) -> Staging {
    let columns = (PIECE_CHANNELS * WarpShare::of(instance).fragments).next_power_of_two().clamp(16, 32);
    let line_bytes = columns * instance.types.d.bytes();
    Staging {
        subtile_columns: columns,
        box_columns: columns,
        line_bytes,
        line_elements: columns,
        lines: WARP_ROWS,
        subtile_bytes: WARP_ROWS * line_bytes,
        realigns: false,
    }
}

/// The shared memory that the epilogue takes, from its start: a subtile and a table for each warp.
pub fn epilogue_bytes(instance: &Instance) -> u32 {
    let buffers = if instance.conv_kind == Some(ConvKind::Wgrad) { 0 } else { 2 * instance.warps.volume() };
    buffers * staging(instance).subtile_bytes
}
