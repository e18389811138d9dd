//! The terms of a halo kernel's sums: which taps reach each phase of the targets, and which sources each bundle reads.

use falchion_core::ConvKind;
use falchion_core::halo::{PIECE_CHANNELS, WarpShare};
use falchion_core::params::{HALO_NO_PIECE, HALO_PHASES, HALO_UNITS};

use crate::plan::Refusal;
use crate::problem::{Geometry, Side};

/// One axis. Target `phase + i * phases` has its window at `origin + i * step` of the source.
#[derive(Clone, Debug)]
pub struct Axis {
    pub sources: u32,
    pub targets: u32,
    pub step: u32,
    pub origin: i64,
    /// The sources under a window.
    pub span: u32,
    /// For each phase, its taps' numbers in the filter and their places in the window.
    pub phases: Vec<Vec<[u32; 2]>>,
}

impl Axis {
    fn new(Side { input, filter, output, stride, padding, dilation }: Side, pass: ConvKind, flipped: bool) -> Self {
        let is_dgrad = pass == ConvKind::Dgrad;
        let position = |phase: u32, tap: u32| {
            let (ahead, stride) = (i64::from(tap * dilation) - i64::from(padding), i64::from(stride));
            let back = i64::from(phase) - ahead;
            if is_dgrad { (back % stride == 0).then_some(back / stride) } else { Some(ahead) }
        };
        let taps = |phase| (0..filter).filter_map(move |tap| Some((tap, position(phase, tap)?)));
        let phases = 0..if is_dgrad { stride } else { 1 };
        let positions = phases.clone().flat_map(taps).map(|(_, position)| position);
        let (origin, last) = (positions.clone().min().unwrap_or(0), positions.max().unwrap_or(0));
        let place =
            |(tap, position): (u32, i64)| [if flipped { filter - 1 - tap } else { tap }, (position - origin) as u32];
        let [sources, targets, step] = if is_dgrad { [output, input, 1] } else { [input, output, stride] };
        let phases = phases.map(|phase| taps(phase).map(place).collect()).collect();
        Self { sources, targets, step, origin, span: (last - origin) as u32 + 1, phases }
    }

    pub fn windows(&self) -> u32 {
        self.targets.div_ceil(self.phases.len() as u32)
    }

    /// The sources under this many windows.
    pub fn reach(&self, windows: u32) -> u64 {
        u64::from(windows - 1) * u64::from(self.step) + u64::from(self.span)
    }
}

/// A unit: its tap in the filter, that tap's place in a window, and its piece of a bundle's sources.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unit {
    pub tap: u32,
    pub at: [u32; 2],
    pub piece: u32,
}

#[derive(Clone, Debug)]
pub struct Units {
    /// Along w and h.
    pub axes: [Axis; 2],
    /// The pieces of a pixel that a bundle reads, and those that a slab does.
    pub bundle_pieces: u32,
    pub slab_pieces: u32,
    /// The pairs of units in all phases.
    pub steps: u32,
    row_taps: u32,
}

impl Units {
    pub fn new(geometry: &Geometry, share: WarpShare) -> Result<Self, Refusal> {
        let (&Geometry { pass, groups, flipped, sides: [_, h, w], .. }, [sources, targets]) =
            (geometry, geometry.sources_and_targets());
        let too_large = Refusal::Limit("its filters or its strides are too large for a halo kernel");
        let phases = if pass == ConvKind::Dgrad { h.stride.saturating_mul(w.stride) } else { 1 };
        let least_units = geometry.taps().saturating_mul((sources / groups).div_ceil(PIECE_CHANNELS));
        if phases as usize > HALO_PHASES || least_units as usize > HALO_UNITS || targets > 1 << 16 {
            return Err(too_large);
        }

        // The pieces of these targets' groups. Their pattern repeats.
        let (bundle, [group_sources, group_targets]) =
            (PIECE_CHANNELS * share.bundle_fragments, [sources, targets].map(|all| all / groups));
        let first_piece = |target: u32| target / group_targets * group_sources / PIECE_CHANNELS;
        let end_piece = |end: u32| (end.min(targets).div_ceil(group_targets) * group_sources).div_ceil(PIECE_CHANNELS);
        let starts = |size: u32| (0..targets).step_by(size as usize).take((PIECE_CHANNELS * group_targets) as usize);
        let bundle_pieces =
            starts(bundle).map(|first| end_piece(first + bundle) - first_piece(first)).fold(0, u32::max);
        let last_bundle = |first: u32| ((first + share.slab_channels).min(targets) - 1) / bundle * bundle;
        let spreads = starts(share.slab_channels).map(|first| first_piece(last_bundle(first)) - first_piece(first));
        let slab_pieces = spreads.fold(0, u32::max) + bundle_pieces;

        let axes @ [across, down] = &[w, h].map(|side| Axis::new(side, pass, flipped));
        let taps = down.phases.iter().flat_map(|rows| across.phases.iter().map(|columns| rows.len() * columns.len()));
        let steps = taps.map(|taps| (taps as u32 * bundle_pieces).div_ceil(2)).sum::<u32>();
        let units = Self { axes: axes.clone(), bundle_pieces, slab_pieces, steps, row_taps: w.filter };
        (2 * steps as usize <= HALO_UNITS && bundle_pieces < HALO_NO_PIECE).then_some(units).ok_or(too_large)
    }

    pub fn phase_count(&self) -> u32 {
        (self.axes[0].phases.len() * self.axes[1].phases.len()) as u32
    }

    /// A phase's first target, and its units.
    pub fn phase(&self, number: u32) -> ([u32; 2], impl Iterator<Item = Unit>) {
        let [across, down] = &self.axes;
        let origin = [number % across.phases.len() as u32, number / across.phases.len() as u32];
        let (columns, rows) = (&across.phases[origin[0] as usize], &down.phases[origin[1] as usize]);
        let taps = rows.iter().flat_map(move |&[row, y]| columns.iter().map(move |&[column, x]| (row, column, [x, y])));
        let units = taps.flat_map(move |(row, column, at)| {
            (0..self.bundle_pieces).map(move |piece| Unit { tap: row * self.row_taps + column, at, piece })
        });
        (origin, units)
    }
}
