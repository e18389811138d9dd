//! Convolutions' sizes, arguments and plans.

use falchion::ConvKind::{self, Dgrad, Fprop, Wgrad};
use falchion::{Choice, Conv, ConvShape, DataType, Device, Dispatcher, Error, Kernel, Kind, Matrix, Split, Tuning};
use proptest::prelude::*;
use proptest::sample::select;

use super::planning::{choice, size};
use super::{assert_mentions, column, h100, input, output, row, seeded};

/// One for each pass, which only these tests add.
pub fn kernels() -> &'static [Kernel] {
    falchion::jit::compile_text(include_str!("conv.yaml")).unwrap().kernels()
}

fn dispatcher() -> Dispatcher {
    let mut dispatcher = h100();
    dispatcher.add_kernels(kernels());
    dispatcher
}

fn pinned(pass: ConvKind) -> Choice {
    Choice::default().kernel(kernels().iter().find(|kernel| kernel.instance().conv_kind == Some(pass)).unwrap())
}

pub fn conv<const RANK: usize>(pass: ConvKind, shape: ConvShape<RANK>) -> Conv<'static> {
    let [x, w, y] = shape.matrices().unwrap_or([row(1, 1); 3]);
    match pass {
        Fprop => Conv::fprop(shape, input(x), input(w), output(y)),
        Dgrad => Conv::dgrad(shape, input(y), input(w), output(x)),
        Wgrad => Conv::wgrad(shape, input(y), input(x), output(w)),
    }
}

fn small() -> ConvShape<2> {
    ConvShape::new(2, [9, 11], 6, 4, [3, 3])
}

#[track_caller]
fn refuses(conv: &Conv<'_>, parts: &[&str]) {
    assert_mentions(&dispatcher().plan(conv).unwrap_err(), parts);
}

#[test]
fn the_output_has_a_pixel_wherever_the_filter_fits() {
    for (shape, size) in [
        (small(), [7, 9]),
        (small().padding([1, 2]), [9, 13]),
        (small().far_padding([0, 1]).padding([1, 1]), [8, 11]),
        (small().stride([2, 3]), [4, 3]),
        (small().dilation([4, 2]), [1, 7]),
        (small().dilation([9, 9]).output([20, 1]), [20, 1]),
        (ConvShape::new(1, [512, 512], 1, 1, [1, 40]).padding([0, 20]), [512, 513]),
        (ConvShape::new(1, [0, 5], 1, 1, [3, 3]), [0, 3]),
    ] {
        assert_eq!(shape.output_size(), Ok(size), "{shape:?}");
    }
    let volume = ConvShape::new(2, [4, 5, 6], 6, 8, [1, 2, 3]).groups(2);
    assert_eq!(volume.matrices(), Ok([row(2 * 120, 6), row(8, 6 * 3), row(2 * 64, 8)]));
}

#[test]
fn sizes_that_make_no_convolution_are_named() {
    for (shape, parts) in [
        (small().stride([1, 0]), ["`stride`", "width"]),
        (small().dilation([0, 1]), ["`dilation`", "height"]),
        (small().groups(0), ["`groups`", "divides both"]),
        (small().groups(3), ["`groups`", "6 channels and 4 filters"]),
        (small().dilation([5, 1]), ["spans 11 along the height", "has 9"]),
        (small().padding([usize::MAX, 0]), ["height", "limit"]),
        (small().output([1, 1 << 40]), ["width", "limit"]),
        (ConvShape::new(1 << 30, [64, 64], 1, 1, [1, 1]), ["input", "limit"]),
        (ConvShape::new(0, [1, 1], usize::MAX, 1, [1, 1]), ["input", "limit"]),
    ] {
        assert_mentions(&shape.matrices().unwrap_err(), &parts);
        refuses(&conv(Dgrad, shape), &parts);
    }
}

#[test]
fn bad_tensors_are_named() {
    let [x, w, y] = small().matrices().unwrap();
    refuses(&Conv::fprop(small(), input(y), input(w), output(y)), &["`x`", "126 x 4", "198 x 6"]);
    refuses(&Conv::dgrad(small(), input(y), input(column(4, 54)), output(x)), &["`w`", "packed row-major"]);
    refuses(&Conv::wgrad(small(), input(y), input(x), output(w.leading_dimension(64))), &["`dw`", "packed"]);
    refuses(&conv(Fprop, small()).add(1.0, input(x)), &["`source`", "126 x 4"]);
    refuses(&conv(Fprop, small()).add(1.0, Matrix::placeholder(DataType::F32, y)), &["`source`", "y's type"]);
    refuses(&conv(Dgrad, small()).bias(input(row(1, 4))), &["`bias`", "1 x 6"]);
    refuses(&conv(Fprop, small()).bias(Matrix::placeholder(DataType::F16, row(1, 4))), &["`bias`", "f16"]);
    refuses(&conv(Wgrad, small()).bias(input(row(1, 54))), &["`bias`", "leave it out"]);
}

#[test]
fn empty_tensors_are_no_error() {
    let said =
        |pass, shape: ConvShape<2>| dispatcher().plan(&conv(pass, shape).choice(pinned(pass))).unwrap().to_string();
    let (no_images, no_filters) = (ConvShape::new(0, [9, 9], 6, 4, [3, 3]), ConvShape::new(2, [9, 9], 6, 0, [3, 3]));
    for (pass, shape) in [(Fprop, no_images), (Dgrad, no_images), (Fprop, no_filters), (Wgrad, no_filters)] {
        assert!(said(pass, shape).ends_with("nothing to do"), "{pass} {shape:?}");
    }
    for (pass, shape) in [(Wgrad, no_images), (Dgrad, no_filters), (Dgrad, small().output([0, 1]))] {
        assert!(said(pass, shape).ends_with("the epilogue alone"), "{pass} {shape:?}");
    }
}

#[test]
fn a_kernel_serves_its_own_pass_and_rank_alone() {
    refuses(&conv(Dgrad, small()).choice(pinned(Fprop)), &["cannot run", "fprop"]);
    refuses(&conv(Fprop, ConvShape::new(1, [4; 3], 8, 8, [3; 3])).choice(pinned(Fprop)), &["cannot run conv3d"]);
}

#[test]
fn a_gemm_kernel_runs_a_convolution_that_is_a_product_or_whose_windows_are_few() {
    let on_gemm = |conv: Conv<'_>| {
        let candidates = h100().candidates(&conv).unwrap();
        let found = candidates.iter().find(|found| found.kernel().instance().kind == Kind::Gemm);
        found.and_then(|found| found.plans().first()).map(|plan| plan.to_string().contains("windows unfolded"))
    };
    let pointwise = ConvShape::new(8, [14, 14], 256, 512, [1, 1]).groups(2);
    let patches = |side| ConvShape::new(8, [side, side], 3, 64, [16, 16]).stride([16, 16]);
    for &pass in ConvKind::ALL {
        let (is_dgrad, unfolds) = (pass == Dgrad, |shape| on_gemm(conv(pass, shape)));
        assert_eq!(
            [pointwise, patches(16), patches(224)].map(unfolds),
            [Some(false), Some(false), Some(true)],
            "{pass}"
        );
        // dgrad would leave the last pixels unwritten.
        assert_eq!(unfolds(patches(230)), (!is_dgrad).then_some(true), "{pass}");
        for other in [pointwise.stride([2, 1]), pointwise.output([13, 14]), patches(224).stride([1, 1])] {
            assert_eq!(unfolds(other), None, "{pass} {other:?}");
        }
    }
    assert_eq!(on_gemm(conv(Dgrad, patches(224)).bias(input(row(1, 3)))), None);
}

#[test]
fn wgrad_shares_its_long_sum_among_the_multiprocessors() {
    let first_layer = ConvShape::new(16, [224, 224], 3, 32, [3, 3]);
    let plan = dispatcher().plan(&conv(Wgrad, first_layer).choice(pinned(Wgrad))).unwrap();
    assert!(plan.grid() >= 132 && plan.workspace_bytes() < 8 << 20, "{plan}");
}

#[test]
fn a_folded_dgrad_splits_serially() {
    let split = |split| {
        conv(Dgrad, ConvShape::new(1, [9, 9], 32, 64, [3, 3]).stride([2, 2])).choice(pinned(Dgrad).split(split))
    };
    refuses(&split(Split::Parallel(2)), &["parallel split", "serial"]);
    assert_eq!(dispatcher().plan(&split(Split::Serial(2))).unwrap().choice().split, Some(Split::Serial(2)));
}

#[test]
fn tuning_tells_apart_geometries_whose_products_are_alike() {
    let (wide, tall) = (small().padding([0, 1]).output([7, 9]), small().padding([1, 0]).output([7, 9]));
    let mut tuning = Tuning::new(&Device::h100());
    tuning.record(&conv(Fprop, wide), pinned(Fprop).split(Split::Serial(2)), 1.0).unwrap();
    let tuning: Tuning = tuning.to_string().parse().unwrap();
    assert!(tuning.get(&conv(Fprop, tall)).is_none());
    let mut dispatcher = dispatcher();
    dispatcher.set_tuning(tuning).unwrap();
    assert_eq!(dispatcher.plan(&conv(Fprop, wide)).unwrap().choice().split, Some(Split::Serial(2)));
}

pub fn shapes(size: fn() -> BoxedStrategy<usize>) -> impl Strategy<Value = ConvShape<2>> {
    let pair = || proptest::array::uniform2(size());
    ((size(), size(), size(), 1..4_usize), [pair(), pair(), pair(), pair(), pair()], proptest::option::of(pair()))
        .prop_map(|((n, c, k, groups), [input, filter, stride, padding, dilation], output)| {
            let shape = ConvShape::new(n, input, c.saturating_mul(groups), k.saturating_mul(groups), filter);
            let shape = shape.groups(groups).stride(stride).padding(padding).dilation(dilation);
            output.map_or(shape, |size| shape.output(size))
        })
}

#[test]
fn planning_never_panics_and_a_plan_can_be_pinned() {
    let dispatcher = dispatcher();
    let shapes = shapes(|| prop_oneof![8 => 1..9_usize, 1 => size()].boxed());
    proptest!(seeded(2000), |(pass in select(ConvKind::ALL), shape in shapes, choice in choice((0..40_u32).boxed()))| {
        match dispatcher.plan(&conv(pass, shape).choice(choice)) {
            Ok(plan) => {
                prop_assert!(plan.predicted_us().is_finite() && plan.predicted_us() >= 0.0, "{plan}");
                let again = dispatcher.plan(&conv(pass, shape).choice(plan.choice())).unwrap();
                prop_assert_eq!((again.schedule(), again.workspace_bytes()), (plan.schedule(), plan.workspace_bytes()));
            }
            Err(error) => prop_assert!(matches!(error, Error::InvalidArgument { .. } | Error::Unsupported(_)), "{error}"),
        }
    });
}

#[test]
fn a_gathering_kernel_takes_every_geometry() {
    let choices = [Fprop, Dgrad, Wgrad].map(|pass| (pass, pinned(pass)));
    let dispatcher = dispatcher();
    proptest!(seeded(1000), |((pass, choice) in select(choices.to_vec()), shape in shapes(|| (0..20_usize).boxed()))| {
        let plan = dispatcher.plan(&conv(pass, shape).choice(choice));
        prop_assert_eq!(plan.is_ok(), shape.matrices().is_ok(), "{:?}", plan);
    });
}
