//! The right answer in f64. The device gathers each sum's terms, and the host scatters each term to its sum.

use falchion::{ConvKind, ConvMode, DataType, Layout};

use super::{Axis, Case};
use crate::engine::Result;
use crate::engine::gemm::reference::device::{self, GemmReference};
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{self, Role};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Expected, Operands, Reference};
use crate::engine::tensor::{DeviceTensor, Tensor};
use crate::engine::workload::Locate;

/// A filter's gradient has few sums and long ones, which would leave most of the GPU idle.
const SLICE_TERMS: u64 = 512;
/// The most channels in a group that a dgrad is computed for without tiles.
const NARROW_CHANNELS: u64 = 4;
/// In place of an input pixel.
const PADDING: u64 = u64::MAX;

/// `Reference` in `cuda/conv_reference.cu`.
#[repr(C)]
struct Parameters {
    product: GemmReference,
    pass: u64,
    flipped: u64,
    channels: [u64; 2],
    groups: u64,
    taps: u64,
    axes: [[u64; 6]; 3],
}
const _: () = assert!(size_of::<Parameters>() == 944);

fn error_model(case: &Case, accuracy: Accuracy) -> ErrorModel {
    let mut model = ErrorModel::new(&case.product(), accuracy);
    if accuracy == Accuracy::Vendor {
        // Winograd's and Fourier's transforms magnify the roundings of the types that they are stored in.
        model.per_norm += 2_f64.powi(if case.input == DataType::F32 { -14 } else { -5 });
    }
    model
}

/// Enqueues each output's reference.
pub(super) fn on_device(gpu: &Gpu, case: &Case, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
    let (whole, model) = (case.product(), error_model(case, accuracy.unwrap_or(Accuracy::Strict)));
    let targets = device::allocate(gpu, &whole, &whole.outputs(), accuracy)?;
    if whole.output().elements() > 0 {
        let built_in = |whole: &_, target: &_| convolve(gpu, (case, whole), locate, target, model);
        device::compute_with(gpu, (&whole, 0), locate, &targets, model, built_in)?;
    }
    Ok(targets)
}

/// Enqueues `cuda/conv_reference.cu`, with the built-in formula of `whole`.
fn convolve(
    gpu: &Gpu,
    (case, whole): (&Case, &gemm::Case),
    locate: Locate,
    reference: &Reference,
    model: ErrorModel,
) -> Result<()> {
    // Each group has a run of a filter gradient's rows, or of any other result's columns.
    let (count, is_stacked) = (case.groups, case.pass == ConvKind::Wgrad);
    let by_group = |DeviceTensor { tensor, address }| {
        let (rows, columns) = (tensor.rows / count, tensor.columns / count);
        let tensor = match is_stacked {
            true => Tensor { count, rows, batch_stride: rows * tensor.columns, ..tensor },
            false => Tensor { count, columns, batch_stride: columns, ..tensor },
        };
        DeviceTensor { tensor, address }
    };
    let target = Reference { expected: by_group(reference.expected), buffers: Vec::new(), ..*reference };
    let Tensor { rows: m, columns: n, .. } = target.expected.tensor;
    let group = gemm::Case { m, n, batch_count: count, ..whole.clone() };
    let locate = |role| locate(role).map(|it| if matches!(role, Role::A | Role::B) { it } else { by_group(it) });

    let product = GemmReference::new(&group, &locate, &target, model)?;
    let terms = if whole.alpha == 0.0 { 0 } else { group.k };
    let mut axes = case.axes.iter().rev().copied();
    let axes = [(); 3].map(|()| axes.next().unwrap_or(Axis::new(1, 1, 0, 1)));
    let parameters = |product| Parameters {
        product,
        pass: ConvKind::ALL.iter().take_while(|&&pass| pass != case.pass).count() as u64,
        flipped: (case.mode == ConvMode::Conv).into(),
        channels: case.group_channels(),
        groups: count,
        taps: if terms == 0 { 0 } else { case.volume(|axis| axis.filter) },
        axes: axes.map(|axis| [axis.input, axis.filter, axis.output(), axis.stride, axis.padding[0], axis.dilation]),
    };
    if case.pass == ConvKind::Dgrad && n <= NARROW_CHANNELS {
        gpu.expect_seconds((count * m * n) as f64 * terms as f64 * 1e-9);
        gpu.launch_over(c"conv_narrow_dgrad", count * m * n, &parameters(product))
    } else {
        product.launch(gpu, c"conv_reference", count, SLICE_TERMS, parameters)
    }
}

/// Every `[input pixel, tap, output pixel]` that meet within one image. Padding is real zeros, but has no gradient.
fn meetings(case: &Case) -> Vec<[u64; 3]> {
    case.axes.iter().fold(vec![[0; 3]], |outer, &axis| {
        let along: Vec<_> = Tensor::packed(case.input, Layout::Row, [1, axis.output(), axis.filter])
            .positions()
            .filter_map(|[_, output, tap]| {
                let step = if case.mode == ConvMode::Conv { axis.filter - 1 - tap } else { tap };
                let input = (output * axis.stride + step * axis.dilation).checked_sub(axis.padding[0]);
                let input = input.filter(|&input| input < axis.input);
                Some([input.or((case.pass != ConvKind::Dgrad).then_some(PADDING))?, tap, output])
            })
            .collect();
        let sizes = [axis.input, axis.filter, axis.output()];
        let join = |outer: [u64; 3], inner: &[u64; 3]| {
            std::array::from_fn(|i| outer[i].saturating_mul(sizes[i]).saturating_add(inner[i]))
        };
        outer.into_iter().flat_map(|outer| along.iter().map(move |inner| join(outer, inner))).collect()
    })
}

/// The definition, term by term.
pub(super) fn on_host(case: &Case, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
    let (product, model) = (case.product(), error_model(case, accuracy));
    let (left, right) = (&inputs[&Role::A].values, &inputs[&Role::B].values);
    let [channels, filters] = case.group_channels();
    let sizes: [fn(Axis) -> u64; 3] = [|axis| axis.input, |axis| axis.filter, Axis::output];
    let [pixels, taps, outputs] = sizes.map(|size| case.volume(size));
    // Each sum's total, its peak and its squared terms.
    let mut sums = vec![[0.0_f64; 3]; product.output().elements() as usize];
    let meetings = if case.alpha == 0.0 && case.epilogue.custom.is_none() { Vec::new() } else { meetings(case) };
    for (image, &[pixel, tap, output]) in (0..case.n).flat_map(|image| meetings.iter().map(move |it| (image, it))) {
        for filter in 0..case.k {
            let x = (pixel != PADDING).then(|| (image * pixels + pixel) * case.c + filter / filters * channels);
            let (w, y) = ((filter * taps + tap) * channels, (image * outputs + output) * case.k + filter);
            for channel in 0..channels {
                let indices = case.arrange([x.map(|x| x + channel), Some(w + channel), Some(y)]);
                let [a, b, d] = indices.map(|index| index.map(|index| index as usize));
                let (d, term) =
                    (d.expect("padding is only read"), a.map_or(0.0, |a| left[a]) * b.map_or(0.0, |b| right[b]));
                let [total, peak, squares] = sums[d];
                sums[d] = [total + term, peak.max((total + term).abs()), squares + term * term];
            }
        }
    }
    let bare = Expected::from_fn(product.output(), |[_, row, column]| {
        let [total, peak, squares] = sums[(row * product.n + column) as usize];
        (total, model.bound(total, peak, squares))
    });
    bare.finish((&product, 0), inputs, model)
}
