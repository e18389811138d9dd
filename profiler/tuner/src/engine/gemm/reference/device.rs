//! Launches `cuda/gemm_reference.cu`.

use std::ffi::CStr;

use falchion::DataType;

use super::Function;
use super::program::Program;
use crate::engine::Result;
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{Case, Role};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::Reference;
use crate::engine::tensor::{DeviceTensor, Tensor, View};
use crate::engine::workload::Locate;

/// `TILE` and `BLOCK_THREADS` of the kernel.
const TILE: u64 = 64;
const THREADS: u32 = 256;
/// Of a `Sum` there.
const SUM_BYTES: u64 = 32;
/// A block takes a tenth of a second over this many terms.
pub const LONG_SLICE: u64 = 1 << 20;
/// Well below the f64 rate of a consumer GPU.
const SLOWEST_FLOPS_PER_SECOND: f64 = 2e10;

/// The kernel's parameter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct GemmReference {
    /// A, B, C, A's scale, B's scale, the bias and D's scale.
    inputs: [View; 7],
    expected: View,
    allowed: u64,
    size: [u64; 3],
    alpha: f64,
    beta: f64,
    activation: Function,
    gate_distance: u64,
    residual: u64,
    sum_wraps: u64,
    epilogue_wraps: u64,
    model: ErrorModel,
    slices: u64,
    slice_length: u64,
    parts: u64,
}
const _: () = assert!(size_of::<GemmReference>() == 752);

impl GemmReference {
    /// The case's formula on the operands that `locate` finds, into `target`.
    pub fn new(case: &Case, locate: Locate, target: &Reference, model: ErrorModel) -> Result<Self> {
        let roles = [Role::A, Role::B, Role::C, Role::ScaleA, Role::ScaleB, Role::Bias, Role::ScaleD];
        let is_read = |role| role != Role::ScaleD || case.epilogue.scale_d.is_some();
        Ok(Self {
            inputs: roles
                .map(|role| locate(role).filter(|_| is_read(role)).map(DeviceTensor::view).unwrap_or_default()),
            expected: target.expected.view(),
            allowed: target.allowed,
            size: [case.m, case.n, if case.alpha == 0.0 { 0 } else { case.k }],
            alpha: case.alpha,
            beta: case.beta,
            activation: Function::of(case.epilogue.activation)?,
            gate_distance: case.epilogue.gate.map_or(0, |pairing| pairing.distance(case.n as usize) as u64),
            residual: case.epilogue.residual.into(),
            sum_wraps: (case.accum == DataType::S32).into(),
            epilogue_wraps: (case.d.dtype == DataType::S32).into(),
            model,
            slices: 1,
            slice_length: case.k,
            parts: 0,
        })
    }

    /// Enqueues a kernel that walks the tiles of `count` such products, and whose parameter `wrap` makes. Where
    /// the tiles are too few to fill the GPU, sums are cut into multiples of `slice` terms, which its k-tile divides.
    pub fn launch<P>(
        mut self,
        gpu: &Gpu,
        kernel: &CStr,
        count: u64,
        slice: u64,
        wrap: impl Fn(Self) -> P,
    ) -> Result<()> {
        let [m, n, k] = self.size;
        let tiles = count * m.div_ceil(TILE) * n.div_ceil(TILE);
        if tiles == 0 {
            return Ok(());
        }
        let wanted = 4 * u64::from(gpu.info().multiprocessors) / tiles;
        self.slice_length = k.div_ceil(wanted.max(1)).max(1).next_multiple_of(slice);
        self.slices = k.div_ceil(self.slice_length).max(1);
        let parts = (self.slices > 1).then(|| gpu.allocate(self.slices * count * m * n * SUM_BYTES)).transpose()?;
        self.parts = parts.as_ref().map_or(0, |parts| parts.region().address);
        let padded_flops = 2.0 * tiles as f64 * (TILE * TILE) as f64 * (k + self.slices * TILE) as f64;
        gpu.expect_seconds(padded_flops / SLOWEST_FLOPS_PER_SECOND);
        gpu.launch(kernel, (self.slices * tiles).min(1 << 16) as u32, THREADS, &wrap(self))?;
        gpu.launch_over(c"join_slices", if self.slices > 1 { count * m * n } else { 0 }, &self)
    }
}

/// Room for the reference of each of the case's `outputs`. An expression always has tolerances.
pub fn allocate(gpu: &Gpu, case: &Case, outputs: &[Tensor], accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
    let with_tolerances = accuracy.is_some() || case.epilogue.has_expression();
    outputs.iter().map(|&output| Reference::allocate(gpu, output, with_tolerances)).collect()
}

/// Enqueues a GEMM's formula, into such room or a part of it. `first_row` is the index of its first.
pub fn compute(
    gpu: &Gpu,
    (case, first_row): (&Case, u64),
    locate: Locate,
    targets: &[Reference],
    accuracy: Option<Accuracy>,
) -> Result<()> {
    compute_within(gpu, (case, first_row), locate, targets, ErrorModel::new(case, accuracy.unwrap_or(Accuracy::Strict)))
}

/// The same with these errors allowed.
pub fn compute_within(
    gpu: &Gpu,
    (case, first_row): (&Case, u64),
    locate: Locate,
    targets: &[Reference],
    model: ErrorModel,
) -> Result<()> {
    if case.epilogue.is_quantised {
        let result = [Reference::allocate(gpu, case.output(), true)?];
        compute_within(gpu, (&case.unquantised(), first_row), locate, &result, model)?;
        return case.quantise_on_device(gpu, &result[0], targets);
    }
    let values = case.values_on_device(gpu, locate)?;
    let locate = &|role| values.iter().find(|own| own.0 == role).map(|own| own.1).or_else(|| locate(role));
    compute_with(gpu, (case, first_row), locate, targets, model, |case, target| {
        let product = GemmReference::new(case, locate, target, model)?;
        product.launch(gpu, c"gemm_reference", case.batch_count, LONG_SLICE, |product| product)
    })
}

/// The same for any product, whose sums and built-in formula `built_in` enqueues.
pub fn compute_with(
    gpu: &Gpu,
    (case, first_row): (&Case, u64),
    locate: Locate,
    targets: &[Reference],
    model: ErrorModel,
    built_in: impl Fn(&Case, &Reference) -> Result<()>,
) -> Result<()> {
    let Some(program) = Program::of(case) else { return built_in(case, &targets[0]) };
    let sums = Reference::allocate(gpu, case.product(), true)?;
    built_in(&program.before, &sums)?;
    program.on_device(gpu, locate, (&sums, first_row), targets, model)
}
