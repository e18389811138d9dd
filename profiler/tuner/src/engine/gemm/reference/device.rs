//! Launches `cuda/gemm_reference.cu`.

use std::ffi::CStr;

use falchion::DataType;

use super::{Function, expression};
use crate::engine::Result;
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{Case, Role};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::Reference;
use crate::engine::tensor::{DeviceTensor, View};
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
    residual: u64,
    sum_wraps: u64,
    epilogue_wraps: u64,
    model: ErrorModel,
    slices: u64,
    slice_length: u64,
    parts: u64,
}
const _: () = assert!(size_of::<GemmReference>() == 744);

impl GemmReference {
    /// The case's formula on the operands that `locate` finds, into `target`.
    pub fn new(case: &Case, locate: Locate, target: &Reference, model: ErrorModel) -> Result<Self> {
        let roles = [Role::A, Role::B, Role::C, Role::ScaleA, Role::ScaleB, Role::Bias, Role::ScaleD];
        Ok(Self {
            inputs: roles.map(|role| locate(role).map(DeviceTensor::view).unwrap_or_default()),
            expected: target.expected.view(),
            allowed: target.allowed,
            size: [case.m, case.n, if case.alpha == 0.0 { 0 } else { case.k }],
            alpha: case.alpha,
            beta: case.beta,
            activation: Function::of(case.epilogue.activation)?,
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

/// Room for the case's reference. A spec's own epilogue starts from sums in f64, so it always has tolerances.
pub fn allocate(gpu: &Gpu, case: &Case, accuracy: Option<Accuracy>) -> Result<Reference> {
    Reference::allocate(gpu, case.output(), accuracy.is_some() || case.epilogue.custom.is_some())
}

/// Enqueues the case's formula, into such room or a part of it.
pub fn compute(gpu: &Gpu, case: &Case, locate: Locate, target: &Reference, accuracy: Option<Accuracy>) -> Result<()> {
    let model = ErrorModel::new(case, accuracy.unwrap_or(Accuracy::Strict));
    let custom = case.epilogue.custom.as_ref();
    let product = GemmReference::new(&custom.map_or(case.clone(), |_| case.bare()), locate, target, model)?;
    product.launch(gpu, c"gemm_reference", case.batch_count, LONG_SLICE, |product| product)?;
    custom.map_or(Ok(()), |custom| expression::finish(gpu, (case, custom), locate, target, model))
}
