//! Launches `cuda/expression.cu`.

use falchion_generator::__private::Inputs;

use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{Case, Custom, Role};
use crate::engine::gpu::Gpu;
use crate::engine::reference::Reference;
use crate::engine::tensor::{DeviceTensor, View};
use crate::engine::workload::Locate;
use crate::engine::{Error, Result};

/// In the order of the kernel's `Code`.
const WORDS: &str = "number acc c vector negate abs exp ln sqrt tanh relu gelu silu sigmoid + - * / max min";
/// A step is evaluated up to seven times. Far above what that takes at the f64 rate of a small GPU.
const SLOWEST_STEP_SECONDS: f64 = 3e-8;

#[repr(C)]
struct Parameters {
    expected: View,
    allowed: u64,
    inputs: [View; 5],
    steps: u64,
    step_count: u64,
    model: ErrorModel,
}
const _: () = assert!(size_of::<Parameters>() == 520);

/// Enqueues turning the bare accumulators in `target`, which has tolerances, into the epilogue's results.
pub(super) fn finish(
    gpu: &Gpu,
    (case, custom): (&Case, &Custom),
    locate: Locate,
    target: &Reference,
    model: ErrorModel,
) -> Result<()> {
    let scalars = custom.scalar_values();
    let inputs = Inputs { alpha: case.alpha, beta: case.beta, scalars: &scalars, ..Inputs::default() };
    let encode = |(word, number): (&str, f64)| match WORDS.split(' ').position(|known| known == word) {
        Some(code) => Ok([code as u64, number.to_bits()]),
        None => Err(Error::Unsupported(format!("the device's reference has no `{word}`"))),
    };
    let steps = custom.parse()?.postfix(&inputs).into_iter().map(encode).collect::<Result<Vec<_>>>()?;
    let program = gpu.upload(&steps)?;
    let input = |index: usize| match index {
        0 => locate(Role::C).filter(|_| case.reads_c()),
        _ => (index <= custom.vectors.len()).then(|| locate(Role::Custom(index - 1))).flatten(),
    };
    let parameters = Parameters {
        expected: target.expected.view(),
        allowed: target.allowed,
        inputs: std::array::from_fn(|index| input(index).map(DeviceTensor::view).unwrap_or_default()),
        steps: program.region().address,
        step_count: steps.len() as u64,
        model,
    };
    let elements = target.expected.tensor.elements();
    gpu.expect_seconds(elements as f64 * steps.len() as f64 * SLOWEST_STEP_SECONDS);
    gpu.launch_over(c"finish_custom", elements, &parameters)
}
