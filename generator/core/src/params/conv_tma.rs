//! The parameters of the convolutions that TMA feeds. Arrays of three run from w to d.

use super::{ConvTerms, Divisor, TmaGemm};

/// The most phases that a strided dgrad may have, which is the product of its strides.
pub const TMA_CONV_PHASES: usize = 16;

params! {
    /// Splits a number into digits, lowest first. What is left over is one more digit.
    struct Radix {
        /// The product of the bases up to each, so that no division waits for another.
        spans: [Divisor; 3],
        /// How many values each digit takes.
        bases: [u32; 3],
    }

    /// The taps that reach one set of results. A block is one line's worth of one tap's channels.
    struct TapPhase {
        /// Blocks in all the taps.
        blocks: u32,
        /// The k-tiles that they take; at least one.
        k_tiles: u32,
        /// Splits a block's number into its tap along each axis, and its place among the channels, which in wgrad comes first.
        radix: Radix,
        /// The filter's number for the first tap.
        first_tap: u32,
        /// That tap's im2col offsets.
        first_offsets: [i32; 3],
        /// dgrad: the first pixel of dx in this phase.
        origin: [u32; 3],
    }

    /// How a filter slides over the tensor that TMA gathers from.
    struct Im2colWindow {
        /// Splits the number of a window into its position along each axis, and its image.
        radix: Radix,
        /// The corner of the first window.
        lower: [i32; 3],
        /// From one window to the next.
        steps: [u32; 3],
        /// Channels in a tap.
        channels: u32,
        /// From one tap's offset to the next.
        offset_steps: [i32; 3],
        /// From one tap's number in the filter to the next.
        tap_steps: [i32; 3],
        /// Of the map. In two dimensions, 3 leave out h, which lets taps reach further, and 5 add the groups.
        map_axes: u32,
        /// How many groups there are. They are the batch, within each phase.
        groups: Divisor,
        /// The filters of one.
        group_filters: u32,
    }

    /// Where dgrad's rows lie in dx.
    struct PhaseScatter {
        /// The sides of dx.
        sides: [u32; 3],
        /// From one pixel of a phase to the next.
        strides: [u32; 3],
        /// The phases that are multiplied, as the batch.
        multiplied: u32,
        /// All phases. The rest have no tap, and are only cleared.
        phases: u32,
    }

    /// The start of a tensor, which the blocks prefetch into the L2 before the previous grid has ended.
    struct L2Prefetch {
        /// Address of the tensor.
        address: u64,
        /// How much of it; a multiple of 16.
        bytes: u32,
        /// Each block's share; a multiple of 128.
        block_bytes: u32,
    }

    /// The parameters of a convolution that is fed by TMA.
    struct TmaConv {
        /// The product.
        base: TmaGemm,
        /// Of A and B.
        prefetches: [L2Prefetch; 2],
        /// The windows.
        window: Im2colWindow,
        /// Used by dgrad alone.
        scatter: PhaseScatter,
        /// The same.
        terms: ConvTerms,
        /// Only a strided dgrad has more than one.
        phases: [TapPhase; TMA_CONV_PHASES],
    }
}

impl Radix {
    /// The radix of `bases`, which are at least 1 and whose product is at most 2^31.
    pub fn new(bases: [u32; 3]) -> Self {
        Self { spans: [1, 2, 3].map(|count| Divisor::new(bases[..count].iter().product())), bases }
    }
}
