//! Plans for the convolutions on wgmma, whose windows TMA gathers.

#[cfg(test)]
mod tests;
mod windows;

use falchion_core::params::{L2Prefetch, Partials, SplitKReduction, TmaConv};
use falchion_core::tma::OperandBoxes;
use falchion_core::{ConvKind, DataType, Instance, Layout};

use crate::cost::{Loader, Sink, Work, pitch_alignment};
use crate::kind::Planner;
use crate::plan::{Arguments, Boxes, Fit, MapRequest, Refusal, Repacking, Tiling};
use crate::problem::{Bindings, Effort, FULL_ALIGNMENT, Geometry, Operand, Problem};
use crate::{Kernel, Plan, Shape, Split};
use windows::Windows;

/// The most of each tensor that is prefetched into the L2. On an H100 that takes a tenth off the shortest
/// convolutions, and more would delay the longer ones.
const PREFETCH_BYTES: u32 = 1 << 20;

/// The operand that is windows. A wgrad whose D is column-major has its operands swapped.
fn gathered_side(instance: &Instance) -> usize {
    usize::from(instance.conv_kind == Some(ConvKind::Wgrad) && instance.layouts.d == Layout::Row)
}

/// The boxes that hold windows.
fn gathered_boxes(instance: &Instance) -> OperandBoxes {
    [OperandBoxes::a, OperandBoxes::b][gathered_side(instance)](instance)
}

/// Whether a gradient's kernel reads B along k, which takes a transposed copy.
fn transposes_b(instance: &Instance) -> bool {
    instance.conv_kind != Some(ConvKind::Fprop) && instance.layouts.b == Layout::Column
}

/// A map for whole boxes, and one for the lines that `all_lines` leaves over.
fn with_edge(boxes: OperandBoxes, all_lines: u32, map: impl Fn(u32) -> MapRequest) -> [Option<MapRequest>; 2] {
    let left_over = if boxes.k_major { all_lines % boxes.lines_per_load() } else { 0 };
    [Some(map(boxes.lines_per_load())), (left_over > 0).then(|| map(left_over))]
}

fn l2_prefetch(plan: &Plan, address: u64, tensor: Operand) -> L2Prefetch {
    let bytes = if plan.dependent_launch { (tensor.bytes() as u32).min(PREFETCH_BYTES) } else { 0 };
    L2Prefetch { address, bytes, block_bytes: bytes.div_ceil(plan.grid()).next_multiple_of(128) }
}

pub struct Im2col(pub Geometry);

impl Im2col {
    fn windows(&self, instance: &Instance) -> Result<Windows, Refusal> {
        let boxes = gathered_boxes(instance);
        Windows::new(&self.0, boxes.line_elements, boxes.boxes * instance.cluster.k)
    }

    fn windows_of(&self, plan: &Plan) -> Windows {
        self.windows(plan.kernel.instance()).expect("a plan's windows were checked when it was made")
    }

    fn check_operands(&self, &Problem { a, b, c: source, d, .. }: &Problem) -> Result<(), Refusal> {
        let Geometry { pass, c, k, groups, .. } = self.0;
        let [c, k] = [c / groups, k / groups];
        let is_aligned = |operand: Operand, channels: u32| {
            operand.base_alignment == FULL_ALIGNMENT
                && channels.is_multiple_of(FULL_ALIGNMENT / operand.element_bytes())
        };
        let reads = is_aligned(a, if pass == ConvKind::Fprop { c } else { k }) && is_aligned(b, c);
        let writes = pass != ConvKind::Dgrad || is_aligned(d, c) && source.is_none_or(|source| is_aligned(source, c));
        match reads && writes {
            true => Ok(()),
            false => {
                Err(Refusal::Limit("a wgmma convolution needs each group's channels of a pixel to start on 16 bytes"))
            }
        }
    }

    /// The filter as a matrix of k x `channels` for each tap.
    fn by_tap(&self, filter: Operand, channels: u32, taps: u32) -> Operand {
        let [k, channels, taps] = [self.0.k, channels, taps].map(|size| size as usize);
        let shape = Shape::new(k, channels, Layout::Row).leading_dimension(taps * channels).batched(taps, channels);
        Operand { shape, ..filter }
    }

    /// The map that gathers `channels` of `pixels` windows at once from the tensor at `address`.
    fn map(&self, windows: &Windows, address: u64, dtype: DataType, [channels, pixels]: [u32; 2]) -> MapRequest {
        let (Geometry { pass, rank, n, c, k, groups, .. }, window) = (self.0, windows.window);
        let (is_dgrad, element_bytes) = (pass == ConvKind::Dgrad, u64::from(dtype.bytes()));
        let pixel_bytes = u64::from(if is_dgrad { k } else { c }) * element_bytes;
        let length = window.channels * if pass == ConvKind::Wgrad { groups } else { 1 };
        let (mut extents, mut strides, mut steps) = ([length.into(); 5], [pixel_bytes; 4], [1; 5]);
        for (axis, side) in self.0.own_sides().iter().rev().enumerate() {
            extents[axis + 1] = windows.extents[axis].into();
            strides[axis + 1] = strides[axis] * u64::from(if is_dgrad { side.output } else { side.input });
            steps[axis + 1] = windows.window.steps[axis];
        }
        extents[(rank + 1).min(window.map_axes - 1) as usize] = n.into();
        if window.map_axes > rank + 2 {
            (extents[4], strides[3]) = (groups.into(), u64::from(window.channels) * element_bytes);
        }
        let boxes = Boxes::Im2col { channels, pixels, lower: windows.window.lower, upper: windows.upper };
        MapRequest { address, dtype, rank: window.map_axes, extents, strides, steps, boxes }
    }
}

impl Planner for Im2col {
    /// The product that the kernel works through, in which each tap is a whole number of blocks.
    fn fits(&self, kernel: &Kernel, problem: &Problem) -> Result<Vec<Fit>, Refusal> {
        let mut problem = problem.clone();
        if problem.k > 0 && !problem.is_empty() {
            self.check_operands(&problem)?;
            let Windows { window, scatter, phases, count, taps, .. } = self.windows(kernel.instance())?;
            let block_channels = gathered_boxes(kernel.instance()).line_elements;
            if self.0.pass != ConvKind::Wgrad {
                (problem.m, problem.k) = (count, phases[0].blocks * block_channels);
                // A phase without taps is the epilogue of zero, which only a plain one leaves at zero.
                problem.batch_count *=
                    if problem.effort == Effort::Plain { scatter.multiplied } else { scatter.phases };
            } else if !window.channels.is_multiple_of(block_channels) {
                if self.0.groups > 1 {
                    return Err(Refusal::Limit(
                        "a wgmma wgrad needs groups whose channels are whole blocks of its tile",
                    ));
                }
                (problem.n, problem.batch_count) = (window.channels, taps);
                let by_tap = |filter| self.by_tap(filter, window.channels, taps);
                (problem.c, problem.d) = (problem.c.map(by_tap), by_tap(problem.d));
            }
        }
        let (swapped, mut copy) = (kernel.instance().layouts.d == Layout::Column, None);
        if swapped {
            problem = problem.swapped();
        }
        if problem.k > 0 && !problem.is_empty() && transposes_b(kernel.instance()) {
            let filters = super::as_matrix(problem.b, self.0.k, self.0.taps() * (self.0.c / self.0.groups));
            let repacking = Repacking::new(if swapped { problem.b } else { filters }, Layout::Column)?;
            (problem.b, copy) = (repacking.target, Some(repacking));
        }
        Ok(vec![Fit { swapped, problem, repackings: [None, copy] }])
    }

    fn check_split(&self, _: &Kernel, Tiling { split, .. }: Tiling) -> Result<(), Refusal> {
        let has_phases = self.0.pass == ConvKind::Dgrad && self.0.sides.iter().any(|side| side.stride > 1);
        match has_phases && split != Split::None {
            true => Err(Refusal::Limit("a strided wgmma dgrad splits k only within a cluster; use no split")),
            false => Ok(()),
        }
    }

    fn work(&self, plan: &Plan) -> Work {
        let (mut work, problem) = (Work::of_gemm(plan), &plan.fit.problem);
        if !plan.multiplies() {
            return work;
        }
        let (Geometry { pass, c, k, groups, .. }, windows) = (self.0, self.windows_of(plan));
        let ([c, k], phases) = ([c / groups, k / groups], problem.batch_count / groups);
        // Lines start afresh at each pixel, and at each tap of a filter.
        let channels = match (pass, transposes_b(plan.kernel.instance())) {
            (ConvKind::Fprop, _) => [c, c],
            (_, false) => [k, c],
            (ConvKind::Dgrad, true) => [k, k],
            _ => [c, 0],
        };
        for (load, channels) in work.loads.iter_mut().zip(channels) {
            (load.loader, load.alignment) =
                (Loader::Taps, pitch_alignment(u64::from(channels) * u64::from(problem.a.element_bytes())));
        }
        let (x, boxes) =
            (&mut work.loads[gathered_side(plan.kernel.instance())], gathered_boxes(plan.kernel.instance()));
        let (length, line) = (windows.window.channels, boxes.line_elements);
        x.loader =
            Loader::Windows { partial: f64::from(!length.is_multiple_of(line)) / f64::from(length.div_ceil(line)) };
        if pass != ConvKind::Dgrad {
            // A stride longer than the filter skips pixels.
            let windowed = f64::from(self.0.taps()) * f64::from(self.0.output_pixels());
            x.bytes *= (windowed / f64::from(self.0.input_pixels())).min(1.0);
            return work;
        }
        // The deepest phases come first, and each tile stands for as many pixels of dx as are only cleared.
        let multiplied = windows.phases.iter().take(phases as usize);
        let mean = f64::from(multiplied.map(|phase| phase.k_tiles).sum::<u32>()) / f64::from(phases);
        work.busiest_k_tiles -= (work.busiest_items - 1.0) * (work.k_tiles - mean);
        work.size[2] *= mean / work.k_tiles;
        work.k_tiles = mean;
        Work { sink: Sink::Vector { repeats: f64::from(windows.scatter.phases) / f64::from(phases) }, ..work }
    }

    /// The taps of a filter's gradient may have become its batch. dgrad mends its sums from the caller's own filters.
    fn rebind(&self, plan: &Plan, bindings: Bindings) -> Bindings {
        let Problem { m, n, batch_count, .. } = plan.fit.problem;
        if self.0.pass == ConvKind::Wgrad && self.0.groups == 1 && batch_count > 1 {
            bindings.in_blocks([0, if plan.fit.swapped { m } else { n }])
        } else {
            Bindings { up: bindings.b, ..bindings }
        }
    }

    fn reduction_arguments(&self, _: &Plan, bindings: &Bindings, params: SplitKReduction) -> Arguments {
        super::reduction_arguments(&self.0, [bindings.a, bindings.up], params)
    }

    fn arguments(&self, plan: &Plan, bindings: &Bindings, partials: Partials) -> Arguments {
        let (instance, problem) = (plan.kernel.instance(), &plan.fit.problem);
        let windows = self.windows_of(plan);
        let (a, b, types) = (OperandBoxes::a(instance), OperandBoxes::b(instance), problem.types);
        let gather = |address, dtype, boxes: OperandBoxes| {
            with_edge(boxes, problem.m, |lines| self.map(&windows, address, dtype, [boxes.line_elements, lines]))
        };
        let filter = |channels, lines| {
            let taps = self.by_tap(problem.b, channels, windows.taps);
            MapRequest::matrix(bindings.b, taps, types.b, [b.line_elements, lines])
        };

        let (mut base, mut maps) = (plan.tma_gemm(bindings, partials), plan.maps(bindings));
        // Prefetches carry no cache hint, so the loads that follow them carry none either.
        base.a.evict_first = 0;
        match self.0.pass {
            ConvKind::Fprop => {
                maps[..2].copy_from_slice(&gather(bindings.a, types.a, a));
                maps[2..4].copy_from_slice(&with_edge(b, problem.n, |lines| filter(windows.window.channels, lines)));
            }
            ConvKind::Dgrad if transposes_b(instance) => {
                // The copy has a line for each tap and channel.
                let (Shape { rows: k, leading_dimension: pitch, .. }, c) = (problem.b.shape, problem.n as usize);
                let shape = Shape::new(c, k, Layout::Row).leading_dimension(pitch);
                let taps = Operand { shape: shape.batched(windows.taps as usize, c * pitch), ..problem.b };
                let map = |lines| MapRequest::matrix(bindings.b, taps, types.b, [b.line_elements, lines]);
                maps = [gather(bindings.a, types.a, a), with_edge(b, problem.n, map)].concat();
            }
            ConvKind::Dgrad => {
                maps = gather(bindings.a, types.a, a).into();
                maps.push(Some(filter(problem.n, a.line_elements / b.sharers)));
            }
            ConvKind::Wgrad if plan.fit.swapped => maps[..2].copy_from_slice(&gather(bindings.a, types.a, a)),
            ConvKind::Wgrad => maps[2..4].copy_from_slice(&gather(bindings.b, types.b, b)),
        }
        let Windows { window, mut scatter, phases, .. } = windows;
        scatter.multiplied = problem.batch_count / self.0.groups;
        let prefetches = [l2_prefetch(plan, bindings.a, problem.a), l2_prefetch(plan, bindings.b, problem.b)];
        let terms = self.0.terms(bindings.a, bindings.up);
        Arguments::with_maps(
            TmaConv { base, prefetches, window, scatter, terms, phases },
            |params| params.base.maps(),
            maps,
        )
    }
}
