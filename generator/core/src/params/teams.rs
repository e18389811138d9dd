//! The work of kernels in which a team of blocks shares each tile of pixels, each block with channels of its own.

use super::{ConvTerms, Divisor, Epilogue};

params! {
    /// A convolution whose tiles are dealt to teams. In wgrad, each slice of the tiles gives a partial sum of dw.
    struct TeamConv {
        /// The blocks of a team.
        team: Divisor,
        /// How many tiles there are.
        tiles: u32,
        /// How many slices there are.
        slices: u32,
        /// The tiles divided by the slices.
        slice_tiles: u32,
        /// The remainder of that division.
        extra_tiles: u32,
        /// Fragments of 16 x 8 across dw.
        fragments_across: u32,
        /// Fragments in all of it.
        slot_fragments: u32,
        /// Address of the partial sums.
        partials: u64,
        /// The channels of a group in the tensor that the filter slides over.
        group_sources: u32,
        /// Those in the tensor that has a pixel for each of its places.
        group_targets: Divisor,
        /// All of the former.
        sources: u32,
        /// All of the latter.
        targets: u32,
        /// The operands and the geometry.
        terms: ConvTerms,
        /// The result, as one matrix.
        epilogue: Epilogue,
    }
}
