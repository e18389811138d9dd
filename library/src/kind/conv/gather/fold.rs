//! dgrad as a forward convolution of dy, with the stride folded into the columns.
//!
//! A row of the product is a block of dx's pixels, one stride wide, and a column is a channel of one pixel
//! in it. All of a block's pixels read the same small window of dy, each through taps of its own, so the
//! zeros between strides are never multiplied. Where channels are too few to fill a tile, blocks are
//! made several strides wide, which reads dy that much less often.

use falchion_core::Extent;
use falchion_core::params::{Divisor, Folds, Gather};

use crate::kind::conv::numbering::{Run, Tensor};
use crate::plan::Refusal;
use crate::problem::{Geometry, Side, greatest_common_divisor};
use crate::shape::MAX_EXTENT;

/// The widths that a block may have, in strides.
const WIDTHS: [u32; 7] = [1, 2, 3, 4, 5, 8, 16];
/// About as many tiles as a GPU works on at once.
const BLOCKS: u64 = 128;
/// What adding up a split takes, in k-tiles.
const SPLIT_K_TILES: u64 = 5;
/// Kernels add a few coordinates of up to this size.
const MAX_REACH: i64 = 1 << 28;

/// One axis. Block `i`, phase `a` and gap `e` are the pixel `blocks(i) + phases(a) + e` of dx. If `e` is 0,
/// the window's place `u` joins that to the pixel `corners(i) + window(u)` of dy, by the tap `a + taps(u)`.
/// No filter reaches the other gaps, which exist where the stride and the dilation share a factor.
#[derive(Clone, Copy, Debug)]
struct Axis {
    blocks: Run,
    phases: Run,
    gaps: Run,
    corners: Run,
    window: Run,
    taps: Run,
    filter: u32,
}

impl Axis {
    /// `None` if blocks cannot be `width` strides wide.
    fn new(side: &Side, width: u32) -> Option<Self> {
        let Side { input, filter, padding, .. } = *side;
        // What lies between the only one and a second does not matter.
        let stride = if side.output == 1 { side.stride.min(input) } else { side.stride };
        let dilation = if filter == 1 { 1 } else { side.dilation };
        let gaps = greatest_common_divisor(stride, dilation);
        let period = stride / gaps;
        let (phases, places) = (period.checked_mul(width)?, filter.div_ceil(period) + width - 1);

        let [input, padding, stride, dilation, width] = [input, padding, stride, dilation, width].map(i64::from);
        let block_reach = i64::from(phases - 1) * dilation + i64::from(gaps);
        // The last block that leaves out no pixel before it.
        let first = width + (padding - block_reach).div_euclid(stride);
        let (origin, step) = (first * stride - padding, width * stride);
        let blocks = ((input - origin + step - 1) / step) as u32;
        (block_reach < MAX_REACH && (width == 1 || dilation == 1)).then(|| Self {
            blocks: Run::new(blocks, step, origin),
            phases: Run::new(phases, dilation, 0),
            gaps: Run::new(gaps, 1, 0),
            corners: Run::new(blocks, width, first),
            window: Run::new(places, -dilation / i64::from(gaps), width - 1),
            taps: Run::new(places, period, (1 - width) * stride),
            filter,
        })
    }
}

#[derive(Clone, Debug)]
pub struct Folding {
    geometry: Geometry,
    /// The innermost first.
    axes: Vec<Axis>,
    /// The product's m, n and k.
    pub sizes: [u32; 3],
}

impl Folding {
    /// The blocks that leave the least work in tiles of this size. No tensor is empty.
    pub fn new(geometry: &Geometry, tile: Extent) -> Result<Self, Refusal> {
        let with = |width, height| Self::with(geometry, [width, height, 1]);
        let narrowest = with(1, 1).ok_or(Refusal::Limit(
            "a stride and the dilated filter reach over 2^28 pixels together; use a shorter stride",
        ))?;
        let room = tile.n / narrowest.sizes[1];
        let shapes = WIDTHS.into_iter().flat_map(|height| WIDTHS.map(|width| (width, height)));
        let wider = shapes.filter(|(width, height)| width * height <= room).filter_map(|(w, h)| with(w, h));
        // Wide blocks make few long tiles, which leave multiprocessors idle unless they pay for a split.
        let work = |&Self { sizes: [m, _, k], .. }: &Self| {
            let (tiles, k_tiles) = (u64::from(m.div_ceil(tile.m)), u64::from(k.div_ceil(tile.k)));
            (tiles.max(BLOCKS) * k_tiles).min(tiles.max(BLOCKS / 8) * k_tiles + BLOCKS * SPLIT_K_TILES)
        };
        Ok(wider.min_by_key(work).unwrap_or(narrowest))
    }

    /// With blocks of these widths in strides, the innermost first, if that is possible.
    pub fn with(geometry: &Geometry, widths: [u32; 3]) -> Option<Self> {
        let axes = geometry.own_sides().iter().rev().zip(widths).map(|(side, width)| Axis::new(side, width));
        let axes = axes.collect::<Option<Vec<_>>>()?;
        let size = |first: u32, count: fn(&Axis) -> u32| {
            axes.iter().map(count).try_fold(first, u32::checked_mul).filter(|&size| size as usize <= MAX_EXTENT)
        };
        let sizes = [
            size(geometry.n, |axis| axis.blocks.count)?,
            size(geometry.c / geometry.groups, |axis| axis.phases.count * axis.gaps.count)?,
            size(geometry.k / geometry.groups, |axis| axis.window.count)?,
        ];
        Some(Self { geometry: *geometry, axes, sizes })
    }

    /// Whether each block is one pixel, so that the product is dx as it lies.
    pub fn is_flat(&self) -> bool {
        self.sizes[1] == self.geometry.c / self.geometry.groups
    }

    fn runs(&self, run: fn(&Axis) -> Run) -> impl Iterator<Item = Run> {
        self.axes.iter().map(run)
    }

    /// dy and the filters as A and B.
    pub fn operands(&self) -> [Gather; 2] {
        let Geometry { n, c, k, groups, flipped, .. } = self.geometry;
        let dy = Tensor::new(&self.geometry, |side| side.output, k);
        let side = dy.pixels(self.runs(|axis| axis.corners), n);
        let depth = dy.channels(k / groups, 1, self.runs(|axis| axis.window));
        let a = Gather { side, depth, extents: dy.extents(), wide: 0 };

        let w = Tensor::new(&self.geometry, |side| side.filter, c / groups);
        let sign = if flipped { -1 } else { 1 };
        let phases =
            self.axes.iter().map(|axis| Run::new(axis.phases.count, sign, u32::from(flipped) * (axis.filter - 1)));
        let taps = self.runs(|axis| axis.taps).map(|taps| Run::new(taps.count, sign * taps.step, sign * taps.origin));
        let (side, depth) = (w.channels(c / groups, 1, phases), w.channels(k / groups, w.elements, taps));
        [a, Gather { side, depth, extents: w.extents(), wide: 0 }]
    }

    /// dx as D, with no bias.
    pub fn result(&self) -> Folds {
        let Geometry { n, c, groups, .. } = self.geometry;
        let dx = Tensor::new(&self.geometry, |side| side.input, c);
        let phases = dx.channels(c / groups, 1, self.runs(|axis| axis.phases));
        Folds {
            blocks: dx.pixels(self.runs(|axis| axis.blocks), n),
            phases,
            reached: Divisor::new(phases.count),
            gaps: dx.pixels(self.runs(|axis| axis.gaps), 1),
            extents: dx.extents(),
        }
    }
}
