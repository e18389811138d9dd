//! Seeded random convolutions.

use falchion::{Activation, ConvKind, ConvMode, DataType, Kernel, Kind};
use falchion_profiler::engine::conv::{Axis, Case};
use falchion_profiler::engine::gemm::{Along, Bias};
use fastrand::Rng;

use super::case_for;
use crate::harness::pick;

pub fn problem(rng: &mut Rng, kernel: &Kernel) -> Case {
    let groups = pick(rng, [1, 1, 1, 1, 2, 3, 8]);
    // Half have channels that every kernel takes.
    let quantum = pick(rng, [1, 1, 2, 8, 8, 64]);
    let mut channels = || {
        let most = pick(rng, [4, 40, 200 / groups]);
        groups * rng.u64(1..=most).next_multiple_of(quantum)
    };
    let [c, k] = [channels(), channels()];
    layer(rng, kernel, groups, [c, k])
}

/// One with these channels and filters.
pub fn layer(rng: &mut Rng, kernel: &Kernel, groups: u64, [c, k]: [u64; 2]) -> Case {
    let (is_flat, is_strided) = (kernel.instance().kind == Kind::Conv2d, rng.bool());
    let axes = [(); 3].map(|()| axis(rng, if is_flat { [40, 7] } else { [12, 4] }, is_strided));
    let mut case = Case { groups, ..case_for(kernel, [rng.u64(1..=5), c, k], axes) };
    case.mode = pick(rng, [ConvMode::Cross, ConvMode::Conv]);
    if rng.bool() {
        case.alpha = pick(rng, [1.0, 1.0, 1.25, -1.0, 0.0]);
        case.beta = pick(rng, [0.0, 1.0, -0.5]);
        case.in_place = rng.bool();
    }
    if rng.u8(..3) == 0 {
        let bias = Bias { along: Along::Columns, dtype: pick(rng, [case.output, DataType::F32]) };
        case.epilogue.bias = (case.pass != ConvKind::Wgrad && rng.bool()).then_some(bias);
        case.epilogue.activation = pick(rng, [None, Some(Activation::Relu), Some(Activation::Gelu)]);
        case.epilogue.residual = rng.bool();
    }
    if rng.u8(..6) == 0 {
        case.offsets = [(); 3].map(|()| pick(rng, [0, 1, 2, 8]));
    }
    case
}

fn axis(rng: &mut Rng, [longest_input, longest_filter]: [u64; 2], is_strided: bool) -> Axis {
    let (any, dilation) = (rng.u64(1..=longest_filter), pick(rng, [1, 1, 1, 2, 3]));
    let filter = pick(rng, [1, 3, any]);
    let span = (filter - 1) * dilation + 1;
    let any = [rng.u64(..=span), rng.u64(..=span)];
    let padding = pick(rng, [[0; 2], [span / 2; 2], [span / 2; 2], any]);
    let input = rng.u64(1..=longest_input).max(span.saturating_sub(padding[0] + padding[1]));
    let stride = if is_strided { pick(rng, [1, 2, 2, 3, 5]) } else { 1 };
    let axis = Axis { input, filter, padding, stride, dilation, forced: None };
    Axis { forced: (rng.u8(..12) == 0).then(|| rng.u64(1..=axis.output() + 2)), ..axis }
}
