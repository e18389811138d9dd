//! Plans in which a GEMM's kernel runs a convolution, on a matrix that has a row for each window of x.
//!
//! x is such a matrix already if a window is one pixel or one image. Otherwise a pass unfolds it into the workspace, or in
//! dgrad folds the product back, which takes windows that cover each pixel once.

use falchion_core::ConvKind;
use falchion_core::params::{Divisor, REPACK_THREADS, Repack, UNFOLDING_UNITS, Unfolding};

use super::{as_matrix, numbering};
use crate::Plan;
use crate::cost::Work;
use crate::kind::{Gemm, Planner};
use crate::plan::{Arguments, Launch, Needs, Scratch};
use crate::problem::{Bindings, Effort, FULL_ALIGNMENT, Form, Geometry, Operand, Problem, Side, alignment_of};

/// The copy is at most this many times as large as x and y together, and has at most this many bytes.
const MAX_GROWTH: u64 = 2;
const MAX_BYTES: u64 = 1 << 30;
/// Longer rows start on a cache line, as those of a repacked operand do.
const LONG_ROW_BYTES: u64 = 512;

pub struct Unfolded(pub Geometry);

fn is_one_window(geometry: &Geometry) -> bool {
    let is_whole = |side: &Side| (side.output, side.padding, side.filter) == (1, 0, side.input);
    !geometry.flipped && geometry.sides.iter().all(|side| is_whole(side) && (side.dilation == 1 || side.filter == 1))
}

fn covers_once(&Side { input, filter, output, stride, padding, dilation }: &Side) -> bool {
    (dilation == 1 || filter == 1) && (stride == filter || output == 1) && output * filter >= input + padding
}

/// `problem` as a product, if it can be one. Its form stays a convolution's if that takes a copy.
pub fn as_product(geometry: &Geometry, problem: &Problem) -> Option<Problem> {
    if geometry.is_pointwise() {
        return Some(Problem { form: Form::Gemm, ..problem.clone() });
    }
    if geometry.groups > 1 || problem.k == 0 || problem.is_empty() || problem.pieces.is_some() {
        return None;
    }
    let (windows, length) = (geometry.output_pixels(), geometry.taps() * geometry.c);
    let (unfolded, lies_so) = (Unfolded(*geometry), is_one_window(geometry));
    let matrix = |x: Operand| {
        let (own, pitch) = (as_matrix(x, windows, length), unfolded.pitch(x) / u64::from(x.element_bytes()));
        let copy = Operand { shape: own.shape.leading_dimension(pitch as usize), base_alignment: FULL_ALIGNMENT, ..x };
        let tensors = (u64::from(geometry.input_pixels()) * u64::from(geometry.c)
            + u64::from(windows) * u64::from(geometry.k))
            * u64::from(x.element_bytes());
        let is_small = unfolded.bytes(x) <= MAX_BYTES.min(tensors.saturating_mul(MAX_GROWTH));
        if lies_so {
            Some(own)
        } else {
            (is_small && geometry.has_short_offsets() && x.element_bytes() > 1).then_some(copy)
        }
    };
    let mut product = Problem { form: if lies_so { Form::Gemm } else { problem.form.clone() }, ..problem.clone() };
    match geometry.pass {
        ConvKind::Fprop => product.a = matrix(problem.a)?,
        ConvKind::Wgrad => product.b = matrix(problem.b)?,
        // The product's columns are not dx's channels.
        _ if problem.effort != Effort::Plain || problem.c.is_some() || problem.custom.is_some() => return None,
        _ if !geometry.sides.iter().all(covers_once) => return None,
        _ => {
            (product.m, product.n, product.k) = (windows, length, geometry.k);
            (product.b, product.d) = (as_matrix(problem.b, geometry.k, length), matrix(problem.d)?);
        }
    }
    Some(product)
}

impl Unfolded {
    /// From one row of the copy to the next, in bytes. `x` gives the size of an element.
    fn pitch(&self, x: Operand) -> u64 {
        let row_bytes = u64::from(self.0.taps() * self.0.c) * u64::from(x.element_bytes());
        row_bytes.next_multiple_of(if row_bytes < LONG_ROW_BYTES { FULL_ALIGNMENT.into() } else { 128 })
    }

    fn bytes(&self, x: Operand) -> u64 {
        self.pitch(x).saturating_mul(self.0.output_pixels().into())
    }

    fn matrix(&self, plan: &Plan) -> Operand {
        if self.0.pass == ConvKind::Dgrad { plan.fit.problem.d } else { plan.fit.problem.a }
    }

    /// The workspace that the copy takes.
    fn room(&self, plan: &Plan) -> u64 {
        self.bytes(self.matrix(plan)).next_multiple_of(256)
    }

    /// The most bytes that are adjacent and aligned in x wherever they are in a window.
    fn unit_bytes(&self, element_bytes: u32, address: u64) -> u32 {
        let (Geometry { c, flipped, sides: [.., w], .. }, bytes) = (self.0, u64::from(element_bytes));
        let is_one_run = !flipped && w.dilation == 1;
        let pixels = if is_one_run { w.filter | w.stride | w.input | w.padding } else { 1 };
        alignment_of(address | (u64::from(c) * bytes) << pixels.trailing_zeros())
    }

    /// The pass between x, or dx, and the matrix.
    fn pass(&self, plan: &Plan, tensor: u64, matrix: u64) -> Launch {
        let (element_bytes, pitch) = (self.matrix(plan).element_bytes(), self.pitch(self.matrix(plan)));
        let (unit_bytes, windows) =
            (self.unit_bytes(element_bytes, tensor), numbering::windows(&Geometry { rank: 3, ..self.0 }, false));
        let units = windows.depth.count / (unit_bytes / element_bytes);
        let width = units.next_power_of_two().min(32);
        let (across, down) = (units.div_ceil(width), windows.side.count.div_ceil(UNFOLDING_UNITS / width));
        let unfolding = Unfolding {
            tensor,
            matrix,
            pitch,
            windows,
            element_bytes,
            unit_bytes,
            width_log2: width.ilog2(),
            patches_across: Divisor::new(across),
            folds: (self.0.pass == ConvKind::Dgrad).into(),
        };
        let arguments = Arguments::new(Repack { unfolding, ..Repack::default() });
        plan.launch(plan.kernel.repack, across * down, REPACK_THREADS, arguments)
    }
}

impl Planner for Unfolded {
    fn work(&self, plan: &Plan) -> Work {
        let (work, matrix) = (Work::of_gemm(plan), self.matrix(plan));
        // Single elements take about three times as long.
        let passes = if self.unit_bytes(matrix.element_bytes(), 0) < 4 { 6.0 } else { 2.0 };
        Work { repacks: (work.repacks.0 + 1.0, work.repacks.1 + passes * self.bytes(matrix) as f64), ..work }
    }

    fn needs(&self, plan: &Plan) -> Needs {
        let needs = Gemm.needs(plan);
        Needs { workspace_bytes: needs.workspace_bytes.saturating_add(self.room(plan) as usize), ..needs }
    }

    fn launches(&self, plan: &Plan, mut bindings: Bindings, scratch: Scratch) -> Vec<Launch> {
        let matrix = scratch.aligned_workspace();
        let tensor = match self.0.pass {
            ConvKind::Fprop => &mut bindings.a,
            ConvKind::Wgrad => &mut bindings.b,
            _ => &mut bindings.d,
        };
        let pass = self.pass(plan, std::mem::replace(tensor, matrix), matrix);
        let mut all = Gemm.launches(plan, bindings, Scratch { workspace: matrix + self.room(plan), ..scratch });
        all.insert(if self.0.pass == ConvKind::Dgrad { all.len() } else { 0 }, pass);
        all
    }
}
