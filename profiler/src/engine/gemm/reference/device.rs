//! Launches `cuda/gemm_reference.cu`.

use falchion::DataType;

use super::Function;
use super::host::Expected;
use crate::engine::Result;
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{Case, Role};
use crate::engine::gpu::{Buffer, Gpu, Program};
use crate::engine::tensor::{DeviceTensor, View};

/// `TILE` and `BLOCK_THREADS` of the kernel.
const TILE: u64 = 64;
const THREADS: u32 = 256;
/// Well below the f64 rate of a consumer GPU.
const SLOWEST_FLOPS_PER_SECOND: f64 = 2e10;

#[repr(C)]
struct GemmReference {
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
}
const _: () = assert!(size_of::<GemmReference>() == 704);

/// Expected values in device memory.
pub(in crate::engine::gemm) struct Reference {
    pub expected: DeviceTensor,
    /// The address of each element's tolerance, or 0 if none was asked for.
    pub allowed: u64,
    pub buffers: Vec<Buffer>,
}

impl Reference {
    /// Enqueues the built-in formula. With no model, values are rounded to D's type to save memory.
    pub fn compute(
        gpu: &Gpu,
        case: &Case,
        input: impl Fn(Role) -> Option<DeviceTensor>,
        model: Option<ErrorModel>,
    ) -> Result<Self> {
        let tensor = case.output().repacked(if model.is_some() { DataType::F64 } else { case.d.dtype });
        let mut buffers = vec![gpu.allocate(tensor.span_bytes())?];
        if model.is_some() {
            buffers.push(gpu.allocate(tensor.span_bytes())?);
        }
        let expected = DeviceTensor { tensor, address: buffers[0].region().address };
        let allowed = buffers.get(1).map_or(0, |buffer| buffer.region().address);

        let roles = [Role::A, Role::B, Role::C, Role::ScaleA, Role::ScaleB, Role::Bias, Role::ScaleD];
        let parameters = GemmReference {
            inputs: roles.map(|role| input(role).map(DeviceTensor::view).unwrap_or_default()),
            expected: expected.view(),
            allowed,
            size: [case.m, case.n, if case.alpha == 0.0 { 0 } else { case.k }],
            alpha: case.alpha,
            beta: case.beta,
            activation: Function::of(case.epilogue.activation)?,
            residual: case.epilogue.residual.into(),
            sum_wraps: (case.accum == DataType::S32).into(),
            epilogue_wraps: (case.d.dtype == DataType::S32).into(),
            model: model.unwrap_or_default(),
        };
        if tensor.elements() > 0 {
            let tiles = case.batch_count * case.m.div_ceil(TILE) * case.n.div_ceil(TILE);
            let padded_flops = 2.0 * tiles as f64 * (TILE * TILE) as f64 * (case.k + TILE) as f64;
            gpu.expect_seconds(padded_flops / SLOWEST_FLOPS_PER_SECOND);
            gpu.launch(Program::GemmReference, tiles.min(1 << 16) as u32, THREADS, &parameters)?;
        }
        Ok(Self { expected, allowed, buffers })
    }

    /// Puts the host's values where the comparison can read them.
    pub fn upload(gpu: &Gpu, Expected { values, allowed }: &Expected) -> Result<Self> {
        let buffers = vec![gpu.upload(&values.values)?, gpu.upload(allowed)?];
        let expected = DeviceTensor { tensor: values.tensor, address: buffers[0].region().address };
        Ok(Self { expected, allowed: buffers[1].region().address, buffers })
    }

    /// Fetches a reference that was computed with a model.
    pub fn download(&self, gpu: &Gpu) -> Result<Expected> {
        let allowed = gpu.download(DeviceTensor { address: self.allowed, ..self.expected })?.values;
        Ok(Expected { values: gpu.download(self.expected)?, allowed })
    }
}
