//! Which convolutions the kernels that TMA feeds take, and how they cut them up.

use std::sync::LazyLock;

use falchion::ConvKind::{self, Dgrad, Fprop, Wgrad};
use falchion::{Activation, Choice, Conv, ConvShape, Kernel, Split};
use proptest::prelude::*;
use proptest::sample::select;

use super::conv::conv;
use super::{assert_mentions, h100, seeded};

/// For each pass, a kernel with tiles of 64 x 32 whose k-tiles are two blocks of 32 channels.
static KERNELS: LazyLock<&[Kernel]> =
    LazyLock::new(|| falchion::jit::compile_text(include_str!("conv_tma.yaml")).unwrap().kernels());

fn pinned(pass: ConvKind) -> Choice {
    Choice::default().kernel(KERNELS.iter().find(|kernel| kernel.instance().conv_kind == Some(pass)).unwrap())
}

fn layer(c: usize, k: usize, filter: usize) -> ConvShape<2> {
    ConvShape::new(1, [16, 16], c, k, [filter; 2])
}

#[test]
fn what_tma_cannot_gather_is_refused_with_the_reason() {
    for (pass, shape, reason) in [
        (Fprop, layer(64, 64, 3).groups(16), "each group's channels"),
        (Fprop, layer(3, 64, 3), "16 bytes"),
        (Wgrad, layer(64, 12, 3), "16 bytes"),
        (Fprop, layer(64, 64, 3).stride([1, 9]), "stride"),
        (Wgrad, layer(64, 64, 3).padding([129, 0]), "padding"),
        (Dgrad, layer(64, 64, 3).stride([4, 5]), "at most 16"),
    ] {
        assert_mentions(&h100().plan(&conv(pass, shape).choice(pinned(pass))).unwrap_err(), &[reason]);
    }
    let split = conv(Dgrad, layer(64, 64, 3).stride([2, 2])).choice(pinned(Dgrad).split(Split::Serial(2)));
    assert_mentions(&h100().plan(&split).unwrap_err(), &["use no split"]);
}

#[test]
fn no_k_tile_is_spent_on_the_zeros_of_a_stride_or_of_a_short_line() {
    let cuts = |pass, conv: Conv<'_>, tiles: &str| {
        let plan = h100().plan(&conv.choice(pinned(pass).split(Split::None))).unwrap().to_string();
        assert!(plan.contains(tiles), "{plan}");
    };
    // Four phases of 64 pixels, of which the deepest has 2 x 2 taps.
    cuts(Dgrad, conv(Dgrad, layer(32, 64, 3).stride([2, 2])), ": 4 tiles of 4 k-tiles");
    // Three phases have no tap, and are multiplied only for an epilogue's sake.
    let sampled = || conv(Dgrad, layer(32, 64, 1).stride([2, 2]));
    cuts(Dgrad, sampled(), ": 1 tile of 1 k-tile ");
    cuts(Dgrad, sampled().activation(Activation::Gelu), ": 4 tiles of 1 k-tile ");
    // Without padding, a row of 4 taps of 8 channels is one block.
    cuts(Fprop, conv(Fprop, layer(8, 32, 4)), ": 3 tiles of 2 k-tiles");
    cuts(Fprop, conv(Fprop, layer(8, 32, 4).padding([0, 1])), ": 4 tiles of 8 k-tiles");
}

#[test]
fn every_plan_has_a_time() {
    let (dispatcher, choices) = (h100(), [Fprop, Dgrad, Wgrad].map(|pass| (pass, pinned(pass))));
    let pair = |most: usize| proptest::array::uniform2(1..=most);
    let sizes = (0..40_usize, 1..20_usize, 1..20_usize, [pair(90), pair(7), pair(3), pair(9), pair(3)]);
    proptest!(seeded(500), |((pass, choice) in select(choices.to_vec()), (n, c, k, sides) in sizes)| {
        let [input, filter, stride, padding, dilation] = sides;
        let shape = ConvShape::new(n, input, 8 * c, 8 * k, filter).stride(stride).padding(padding).dilation(dilation);
        prop_assume!(shape.matrices().is_ok());
        let candidates = dispatcher.candidates(&conv(pass, shape).choice(choice)).unwrap();
        prop_assert_eq!(candidates[0].refusal(), None);
        for plan in candidates[0].plans() {
            prop_assert!((0.0..1e6).contains(&plan.predicted_us()), "{plan}");
        }
    });
}
