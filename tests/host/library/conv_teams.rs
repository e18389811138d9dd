//! Plans of the direct and halo kernels.

use falchion::ConvKind::{self, Fprop, Wgrad};
use falchion::{Choice, ConvShape, Dispatcher, Error, Family, Kernel, Split};
use proptest::prelude::*;
use proptest::sample::select;

use super::conv::{conv, shapes};
use super::planning::{choice, size};
use super::{assert_mentions, h100, seeded};

fn kernels() -> &'static [Kernel] {
    falchion::jit::compile_text(include_str!("conv_teams.yaml")).unwrap().kernels()
}

fn dispatcher() -> Dispatcher {
    let mut dispatcher = h100();
    dispatcher.add_kernels(super::conv::kernels());
    dispatcher.add_kernels(kernels());
    dispatcher
}

/// That with the widest tile.
fn pinned(family: Family, pass: ConvKind) -> Choice {
    let own = kernels().iter().filter(|it| (it.instance().family, it.instance().conv_kind) == (family, Some(pass)));
    Choice::default().kernel(own.max_by_key(|kernel| kernel.instance().tile.n).unwrap())
}

fn layer(channels: usize, groups: usize) -> ConvShape<2> {
    ConvShape::new(32, [56, 56], channels, channels, [3, 3]).padding([1, 1]).groups(groups)
}

#[test]
fn small_groups_get_them_and_fill_the_gpu() {
    for (&pass, groups) in ConvKind::ALL.iter().flat_map(|pass| [(pass, 128), (pass, 32)]) {
        let plan = dispatcher().plan(&conv(pass, layer(128, groups))).unwrap();
        assert!(matches!(plan.kernel().instance().family, Family::Direct | Family::Halo), "{plan}");
        assert!(plan.grid() > 120 && (plan.workspace_bytes() > 0) == (pass == Wgrad), "{plan}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let (direct, halo) = (pinned(Family::Direct, Fprop), pinned(Family::Halo, Fprop));
    for (pass, shape, choice, cause) in [
        (Fprop, layer(64, 32), direct, "only depthwise"),
        (Fprop, layer(64, 64).stride([1, 5000]), direct, "strides or dilations are too large"),
        (Fprop, layer(12, 3), halo, "16 bytes"),
        (Fprop, layer(512, 1), halo, "too large for a halo kernel"),
        (Fprop, layer(8, 1).dilation([80, 80]).padding([80, 80]), halo, "shared memory"),
        (Fprop, layer(256, 32), halo.max_sms(4), "raise max_sms"),
        (Wgrad, layer(64, 8), pinned(Family::Halo, Wgrad).split(Split::Serial(2)), "use a parallel split"),
    ] {
        assert_mentions(&dispatcher().plan(&conv(pass, shape).choice(choice)).unwrap_err(), &[cause]);
    }
}

#[test]
fn planning_never_panics_and_a_plan_can_be_pinned() {
    let (dispatcher, kernels) = (dispatcher(), Vec::from_iter(kernels()));
    let shapes = shapes(|| prop_oneof![9 => 1..9_usize, 6 => Just(8), 2 => 9..300_usize, 1 => size()].boxed());
    proptest!(seeded(4000), |(kernel in select(kernels), shape in shapes, choice in choice((0..40_u32).boxed()))| {
        let problem = |choice| conv(kernel.instance().conv_kind.unwrap(), shape).choice(choice);
        match dispatcher.plan(&problem(choice.kernel(kernel))) {
            Ok(plan) => {
                prop_assert!(plan.predicted_us().is_finite() && plan.predicted_us() >= 0.0, "{plan}");
                let again = dispatcher.plan(&problem(plan.choice())).unwrap();
                prop_assert_eq!((again.grid(), again.workspace_bytes()), (plan.grid(), plan.workspace_bytes()));
            }
            Err(error) => prop_assert!(matches!(error, Error::InvalidArgument { .. } | Error::Unsupported(_)), "{error}"),
        }
    });
}
