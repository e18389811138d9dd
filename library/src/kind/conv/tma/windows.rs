//! A convolution as TMA's im2col mode sees it: windows that step over a tensor, and taps at offsets from their corners.
//!
//! fprop and wgrad slide the filter over x. dgrad slides it backwards over dy, once for each phase: the pixels of dx
//! whose coordinates leave the same remainders by the strides, and which therefore meet the same taps.

use std::array;
use std::cmp::Reverse;

use falchion_core::ConvKind;
use falchion_core::params::{Divisor, Im2colWindow, PhaseScatter, Radix, TMA_CONV_PHASES, TapPhase};

use crate::plan::Refusal;
use crate::problem::{Geometry, Side};

/// The longest step of a tensor map.
const MAX_STRIDE: u32 = 8;

/// The taps along one axis that reach one phase.
#[derive(Clone, Copy, Default)]
struct Run {
    taps: u32,
    /// Where the first lies in the tensor, for the first window.
    position: i64,
    /// Its index in the filter.
    index: u32,
}

/// One axis of the windows.
#[derive(Clone, Copy)]
struct Axis {
    /// Of the tensor.
    extent: u32,
    windows: u32,
    step: u32,
    /// Within a run, from one tap's position to the next, and from one index to the next.
    position_step: i32,
    index_step: i32,
    phases: u32,
    runs: [Run; TMA_CONV_PHASES],
}

impl Axis {
    fn forward(side: Side, flipped: bool) -> Self {
        let Side { input, filter, output, stride, padding, dilation } = side;
        // Taps come in the filter's order, because they are wgrad's columns.
        let (first, position_step) = if flipped { (filter - 1, -(dilation as i32)) } else { (0, dilation as i32) };
        let position = i64::from(first) * i64::from(dilation) - i64::from(padding);
        let runs = [Run { taps: filter, position, index: 0 }; TMA_CONV_PHASES];
        let step = if output > 1 { stride } else { 1 };
        Self { extent: input, windows: output, step, position_step, index_step: 1, phases: 1, runs }
    }

    fn backward(side: Side, flipped: bool) -> Self {
        let Side { input, filter, output, stride, padding, dilation } = side;
        let period = (1..stride).find(|taps| (taps * (dilation % stride)).is_multiple_of(stride)).unwrap_or(stride);
        let run = |phase: usize| {
            let distance = |tap: u32| phase as i64 + i64::from(padding) - i64::from(tap) * i64::from(dilation);
            let last = (filter.saturating_sub(period)..filter).find(|&tap| distance(tap) % i64::from(stride) == 0);
            last.map_or(Run::default(), |tap| Run {
                taps: tap / period + 1,
                position: distance(tap) / i64::from(stride),
                index: if flipped { filter - 1 - tap } else { tap },
            })
        };
        Self {
            extent: output,
            windows: input.div_ceil(stride),
            step: 1,
            position_step: (dilation / (stride / period)) as i32,
            index_step: if flipped { period as i32 } else { -(period as i32) },
            phases: stride,
            runs: array::from_fn(run),
        }
    }

    /// The lower and upper corners of the box in which windows' corners lie, if TMA's fields of `bits` hold them.
    fn corners(&self, bits: u32) -> Option<[i32; 2]> {
        let runs = self.runs[..self.phases as usize].iter().filter(|run| run.taps > 0);
        let ends = runs
            .flat_map(|run| [0, run.taps - 1].map(|tap| run.position + i64::from(tap) * i64::from(self.position_step)));
        let (lower, farthest) = (ends.clone().min()?, ends.max()?);
        let upper = lower + i64::from(self.windows - 1) * i64::from(self.step) + 1 - i64::from(self.extent);
        let signed = -(1 << (bits - 1))..1 << (bits - 1);
        let fits = signed.contains(&lower) && signed.contains(&upper) && farthest - lower < 1 << bits;
        (fits && self.step <= MAX_STRIDE).then_some([lower as i32, upper as i32])
    }
}

/// The windows of a convolution that is not empty. Arrays run from w to d.
pub struct Windows {
    pub window: Im2colWindow,
    pub scatter: PhaseScatter,
    /// Deepest first.
    pub phases: [TapPhase; TMA_CONV_PHASES],
    /// The sides of the tensor, as its map has them.
    pub extents: [u32; 3],
    pub upper: [i32; 3],
    /// Windows in all images.
    pub count: u32,
    /// Taps in the filter.
    pub taps: u32,
}

impl Windows {
    /// For a kernel that takes `block_channels` channels of a tap at once, and `k_tile_blocks` such blocks in a k-tile.
    pub fn new(geometry: &Geometry, block_channels: u32, k_tile_blocks: u32) -> Result<Self, Refusal> {
        let Geometry { pass, rank, n, c, k, groups, flipped, .. } = *geometry;
        let (is_dgrad, [d, h, w]) = (pass == ConvKind::Dgrad, geometry.sides);
        let (mut sides, mut channels) = ([w, h, d], if is_dgrad { k } else { c } / groups);
        // A row of taps that lies inside x is one run of memory. Where a tap's channels would leave lines partly
        // empty, the map takes that run as the channels of one wide pixel, which overlaps its neighbours.
        let is_one_run = !is_dgrad && !flipped && groups == 1 && w.dilation == 1 && w.padding == 0;
        if is_one_run && !c.is_multiple_of(block_channels) && (w.output - 1) * w.stride + w.filter <= w.input {
            sides[0] = Side { input: w.input - w.filter + 1, filter: 1, ..w };
            channels *= w.filter;
        }
        let strides = sides.iter().fold(1_u32, |product, side| product.saturating_mul(side.stride));
        if is_dgrad && strides as usize > TMA_CONV_PHASES {
            return Err(Refusal::Limit("a wgmma dgrad takes strides whose product is at most 16"));
        }
        let axes = sides.map(|side| (if is_dgrad { Axis::backward } else { Axis::forward })(side, flipped));
        let corners = |bits| {
            let [across, down, deep] = axes.map(|axis| axis.corners(bits));
            Some([across?, down?, deep?])
        };
        // A map's spatial axes share 16 bits. wgrad's needs no groups, since what it reads past one is never stored.
        let has_one_row = rank == 2 && (h.input, h.filter, h.output, h.padding) == (1, 1, 1, 0);
        let choices = match groups > 1 && pass != ConvKind::Wgrad {
            true => [(rank == 2).then_some(3), None],
            false => [Some(rank), has_one_row.then_some(1)],
        };
        let found = choices.into_iter().flatten().find_map(|axes| Some((axes, corners(16 / axes)?)));
        let Some((spatial_axes, [across, down, deep])) = found else {
            return Err(Refusal::Limit(
                "the groups, the stride, the padding or the filter's reach are more than TMA can gather",
            ));
        };
        let [lower, upper] = [0, 1].map(|corner| [across[corner], down[corner], deep[corner]]);

        let tap_pitches = [1, sides[0].filter, sides[0].filter * sides[1].filter];
        let count: u32 = axes.iter().map(|axis| axis.phases).product();
        let mut phases = [TapPhase::default(); TMA_CONV_PHASES];
        for (number, phase) in (0..count).zip(&mut phases) {
            let (row, column) = (number / axes[0].phases, number % axes[0].phases);
            let origin = [column, row % axes[1].phases, row / axes[1].phases];
            let runs: [Run; 3] = array::from_fn(|i| axes[i].runs[origin[i] as usize]);
            let tap_blocks = channels.div_ceil(block_channels);
            let taps = runs.map(|run| run.taps.max(1));
            let blocks = runs.iter().map(|run| run.taps).product::<u32>() * tap_blocks;
            let offset = |i: usize| if blocks > 0 { runs[i].position as i32 - lower[i] } else { 0 };
            *phase = TapPhase {
                blocks,
                k_tiles: blocks.div_ceil(k_tile_blocks).max(1),
                radix: Radix::new(if pass == ConvKind::Wgrad { [tap_blocks, taps[0], taps[1]] } else { taps }),
                first_tap: (0..3).map(|i| runs[i].index * tap_pitches[i]).sum(),
                first_offsets: array::from_fn(offset),
                origin,
            };
        }
        phases[..count as usize].sort_by_key(|phase| Reverse(phase.blocks));
        Ok(Self {
            window: Im2colWindow {
                radix: Radix::new(axes.map(|axis| axis.windows)),
                lower,
                steps: axes.map(|axis| axis.step),
                channels,
                offset_steps: axes.map(|axis| axis.position_step),
                tap_steps: array::from_fn(|i| axes[i].index_step * tap_pitches[i] as i32),
                map_axes: spatial_axes + 2,
                groups: Divisor::new(groups),
                group_filters: k / groups,
            },
            scatter: PhaseScatter {
                sides: sides.map(|side| side.input),
                strides: axes.map(|axis| axis.phases),
                multiplied: phases.iter().filter(|phase| phase.blocks > 0).count() as u32,
                phases: count,
            },
            phases,
            extents: axes.map(|axis| axis.extent),
            upper,
            count: n * axes.iter().map(|axis| axis.windows).product::<u32>(),
            taps: tap_pitches[2] * sides[2].filter,
        })
    }
}
