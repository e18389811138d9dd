//! Plans for the direct kernels. A team's shape is a block's lanes along the channels, its strips and its slots.

use falchion_core::ConvKind;
use falchion_core::params::{DirectAxis, DirectConv, Divisor, TeamConv};

use super::teams::Sharing;
use crate::cost::fitted::{Constants, FITTED};
use crate::cost::teams::{self, DirectWork, TileWork};
use crate::plan::{Arguments, Refusal, Team};
use crate::problem::{Geometry, Problem, Side, greatest_common_divisor};
use crate::shape::MAX_EXTENT;
use crate::{Device, Extent, Kernel};

/// Kernels multiply two strides or dilations, and a run's length by that, in 31 bits.
const MAX_STEP: u32 = 1 << 12;
/// Larger groups are faster on any other kernel.
const MAX_GROUP_SOURCES: u32 = 16;
/// A block takes at most this much of each pixel, so that its slots cover enough pixels to share their windows.
const MAX_SLAB_BYTES: u32 = 256;

pub struct Direct(pub Geometry);

/// One axis of a convolution as the kernels take it. dgrad is an fprop of the mirrored filter, over a dy that has zeros
/// between its pixels.
fn axis(side: Side, pass: ConvKind) -> DirectAxis {
    let Side { input, filter, output, stride, padding, .. } = side;
    let dilation = if filter == 1 { 1 } else { side.dilation };
    let gaps = greatest_common_divisor(stride, dilation);
    let (period, step) = (stride / gaps, dilation / gaps);
    let shared = DirectAxis { filter, period: Divisor::new(period), gaps: Divisor::new(gaps), ..DirectAxis::default() };
    if pass != ConvKind::Dgrad {
        return DirectAxis {
            extent: input,
            targets: output,
            stride,
            origin: padding.wrapping_neg(),
            dilation: Divisor::new(dilation),
            ..shared
        };
    }
    let reach = (filter - 1) * dilation;
    let strides = reach.saturating_sub(padding).div_ceil(stride);
    DirectAxis {
        extent: output,
        targets: input,
        stride: 1,
        origin: strides.wrapping_neg(),
        dilation: Divisor::new(step),
        lead: strides * stride + padding - reach,
        inverse: (0..period).find(|inverse| (inverse * step + 1).is_multiple_of(period)).unwrap_or(0),
        ..shared
    }
}

/// The runs and strips of one kernel.
struct Runs {
    axes: [DirectAxis; 3],
    pitch: u32,
    spacing: u32,
    phases: u32,
    /// Of a row.
    runs: u32,
    classes: u32,
    /// The strips of a class.
    chunks: u32,
    items: u64,
}

impl Direct {
    fn runs(&self, tile: Extent) -> Runs {
        let axes @ [w, h, d] = [2, 1, 0].map(|side| axis(self.0.sides[side], self.0.pass));
        let (is_dgrad, period) = (self.0.pass == ConvKind::Dgrad, w.period.value);
        let [pitch, spacing] = match is_dgrad {
            true => [w.dilation.value * period * w.gaps.value, w.dilation.value],
            false => [w.dilation.value / w.gaps.value, w.dilation.value * period],
        };
        let phases = pitch.min(w.targets);
        let runs = w.targets.div_ceil(pitch * tile.m) * phases;
        Runs {
            axes,
            pitch,
            spacing,
            phases,
            runs,
            classes: if is_dgrad { 1 } else { period.min(w.filter) },
            chunks: w.filter.div_ceil(period * tile.k),
            items: [self.0.n, d.targets, h.targets, runs].map(u64::from).iter().product(),
        }
    }

    fn group_sources(&self) -> u32 {
        self.0.sources_and_targets()[0] / self.0.groups
    }

    /// Those of a filter, for each source of its group.
    fn strips(&self, &Runs { axes: [_, h, d], classes, chunks, .. }: &Runs) -> u32 {
        classes * chunks * h.filter * d.filter * self.group_sources()
    }

    fn slabs(&self, kernel: &Kernel, lanes: u32) -> u32 {
        self.0.sources_and_targets()[1].div_ceil(lanes * kernel.instance().tile.n)
    }

    fn work(&self, kernel: &Kernel, runs: &Runs, team: Team, c: &Constants) -> TileWork {
        let (tile, pass, [lanes, _, slots]) = (kernel.instance().tile, self.0.pass, team.shape);
        let [w, h, d] = runs.axes;
        // dgrad's targets each meet one tap in a period.
        let taps = |axis: DirectAxis| axis.filter.div_ceil(if pass == ConvKind::Dgrad { axis.period.value } else { 1 });
        let taps_down = taps(h).min(h.extent);
        let rows = taps_down * taps(d) * self.group_sources();
        let [strips, taps] = match pass {
            ConvKind::Wgrad => [1, tile.k],
            _ => [rows * runs.classes * runs.chunks, rows * taps(w)],
        };
        // Its slots are rows of one run, as far as there are rows. In wgrad each walks down them.
        let height = if pass == ConvKind::Wgrad { h.targets } else { slots.min(h.targets) };
        let sources = f64::from(slots) / f64::from(height)
            * f64::from((height - 1) * h.stride + h.filter)
            * f64::from((tile.m - 1) * w.stride + w.filter)
            * f64::from(d.filter * self.group_sources());
        let weights = if pass == ConvKind::Wgrad { 0 } else { lanes * tile.n * self.0.taps() * self.group_sources() };
        let columns = if pass == ConvKind::Wgrad { 1.0 / f64::from(h.targets) } else { f64::from(strips / taps_down) };
        teams::direct(kernel, DirectWork { lanes, columns, strips, taps, sources, weights }, c)
    }

    fn check(&self, kernel: &Kernel, &Problem { a, b, c, d, .. }: &Problem) -> Result<(), Refusal> {
        let (Geometry { pass, groups, sides, .. }, channels) = (self.0, kernel.instance().tile.n);
        let streamed = if pass == ConvKind::Wgrad { [Some(a), Some(b), None] } else { [Some(a), c, Some(d)] };
        let is_aligned = streamed.into_iter().flatten().all(|it| it.base_alignment >= channels * it.element_bytes());
        if channels > 1 && !(is_aligned && [self.0.c, self.0.k] == [groups; 2] && groups.is_multiple_of(channels)) {
            return Err(Refusal::Limit("it takes only depthwise layers whose channels come in whole, aligned runs"));
        }
        let step = sides.iter().map(|side| side.stride.max(side.dilation)).fold(1, u32::max);
        let is_near = step <= MAX_STEP && u64::from(step * step) * u64::from(self.0.c.max(self.0.k)) < 1 << 30;
        match self.group_sources() <= MAX_GROUP_SOURCES && is_near && self.0.taps() <= 1 << 16 {
            true => Ok(()),
            false => Err(Refusal::Limit("its groups, filters, strides or dilations are too large for a direct kernel")),
        }
    }
}

impl Sharing for Direct {
    fn geometry(&self) -> &Geometry {
        &self.0
    }

    fn team(&self, kernel: &Kernel, problem: &Problem, _: &Device) -> Result<(Team, u32), Refusal> {
        self.check(kernel, problem)?;
        let (tile, threads, is_wgrad) = (kernel.instance().tile, kernel.threads(), self.0.pass == ConvKind::Wgrad);
        let (runs, lane_bytes) = (self.runs(tile), tile.n * problem.a.element_bytes());
        let (strips, vectors) = (if is_wgrad { self.strips(&runs) } else { 1 }, self.slabs(kernel, 1));
        let filter_bytes = if is_wgrad { 0 } else { 4 * tile.n * self.0.taps() * self.group_sources() };
        let team = |lanes: u32| {
            let bands = strips.div_ceil(threads / lanes);
            let block_strips = strips.div_ceil(bands);
            let blocks = self.slabs(kernel, lanes).saturating_mul(bands);
            Team { blocks, shape: [lanes, block_strips, threads / (lanes * block_strips)] }
        };
        let demerit = |team: Team| {
            let clocks = self.work(kernel, &runs, team, &FITTED).clocks(&FITTED);
            (clocks * f64::from(team.blocks) / f64::from(team.shape[2]), team)
        };
        // Narrower slabs are only for filters that would not fit otherwise.
        let fits = |lanes: &u32| u64::from(lanes | 1) * u64::from(filter_bytes) <= kernel.smem_bytes().into();
        let most = (1..=vectors.min(MAX_SLAB_BYTES / lane_bytes).min(32)).rfind(fits).unwrap_or(0);
        let teams = ((most / 4).max(1)..=most)
            .filter(|&lanes| lanes == most || (lanes * lane_bytes).is_multiple_of(32))
            .map(team);
        let best = teams.map(demerit).min_by(|left, right| left.0.total_cmp(&right.0)).map(|best| best.1);
        let team = best.filter(|_| runs.items < MAX_EXTENT as u64);
        let team = team.ok_or(Refusal::Limit("its filters or its rows are too large for a direct kernel"))?;
        let height = if is_wgrad { runs.axes[1].targets } else { 1 };
        Ok((team, (runs.items as u32 / height).div_ceil(team.shape[2]) * height))
    }

    fn tile_work(&self, kernel: &Kernel, team: Team, c: &Constants) -> TileWork {
        self.work(kernel, &self.runs(kernel.instance().tile), team, c)
    }

    fn arguments(&self, kernel: &Kernel, team: Team, base: TeamConv) -> Arguments {
        let Runs { axes: axes @ [w, h, d], pitch, spacing, phases, runs, classes, chunks, items } =
            self.runs(kernel.instance().tile);
        let [lanes, block_strips, slots] = team.shape;
        let rows = if self.0.pass == ConvKind::Wgrad { h.stride } else { h.dilation.value };
        Arguments::new(DirectConv {
            base,
            axes,
            row_steps: [[rows, w.extent, base.sources], [1, w.targets, base.targets]]
                .map(|it| it.map(u64::from).iter().product()),
            lanes: Divisor::new(lanes),
            block_strips: Divisor::new(block_strips),
            slots,
            slabs: Divisor::new(self.slabs(kernel, lanes)),
            items: items as u32,
            item_radix: [h.targets, runs, d.targets].map(Divisor::new),
            phases: Divisor::new(phases),
            pitch,
            spacing,
            classes: Divisor::new(classes),
            strip_radix: [chunks, h.filter, d.filter].map(Divisor::new),
            depth: Divisor::new(self.0.taps() * self.group_sources()),
        })
    }
}
