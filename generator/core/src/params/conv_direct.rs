//! The parameters of the direct convolutions. Arrays of three run from w to d.

use super::{Divisor, TeamConv};

/// The floats of shared memory that a block has for each thread: its filters, or in wgrad the threads' sums.
pub const DIRECT_THREAD_FLOATS: u32 = 32;

params! {
    /// Where a target's taps lie along one axis of the source. dgrad counts them from the filter's far end.
    struct DirectAxis {
        /// The size of the source.
        extent: u32,
        /// That of the target.
        targets: u32,
        /// That of the filter.
        filter: u32,
        /// From one target's first source to the next's; 1 in dgrad.
        stride: u32,
        /// The first source of target 0.
        origin: u32,
        /// From one source to the next: of neighbouring taps, or in dgrad of those a period apart.
        dilation: Divisor,
        /// The stride over `gaps`. Taps this far apart read the same sources, for different targets.
        period: Divisor,
        /// The greatest common divisor of the stride and the dilation.
        gaps: Divisor,
        /// dgrad: what makes a target's position, counted from `origin`, positive.
        lead: u32,
        /// dgrad: minus the inverse of `dilation`, modulo the period.
        inverse: u32,
    }

    /// The parameters of a direct convolution. An item is a run of targets along w, and a strip a few of a row's taps.
    struct DirectConv {
        /// The tiles, each of which has an item for each slot.
        base: TeamConv,
        /// The innermost first.
        axes: [DirectAxis; 3],
        /// Elements from one row that a strip reads to the next: of the source, and in wgrad of dy.
        row_steps: [u64; 2],
        /// The threads along the channels.
        lanes: Divisor,
        /// wgrad: the strips that a block has. Otherwise 1.
        block_strips: Divisor,
        /// The items that a block takes at once.
        slots: u32,
        /// The runs of channels that a team's blocks share out.
        slabs: Divisor,
        /// How many items there are.
        items: u32,
        /// The radix of an item's number: its row, its run, and its plane.
        item_radix: [Divisor; 3],
        /// The runs that interleave.
        phases: Divisor,
        /// From one target of a run to the next.
        pitch: u32,
        /// From one source of a strip's window to the next.
        spacing: u32,
        /// The first taps of a row, from which all its others follow in periods.
        classes: Divisor,
        /// wgrad: the rest of the radix of a strip's number: its place in its class, its row, and its plane.
        strip_radix: [Divisor; 3],
        /// The taps of a filter, times the sources of a group.
        depth: Divisor,
    }
}
