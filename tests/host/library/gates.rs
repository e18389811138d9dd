//! Planning gates.

use falchion::Activation::Silu;
use falchion::Pairing::{self, Adjacent, Halves};
use falchion::{Choice, DataType, Gemm, Matrix, Split, Tuning};
use proptest::prelude::*;

use super::{assert_mentions, bf16_kernel, column, gemm, h100, input, output, row, seeded};

fn gated([m, n, k]: [usize; 3], pairing: Pairing) -> Gemm<'static> {
    Gemm::new(input(row(m, k)), input(column(k, n)), output(row(m, n / 2))).gated(Silu, pairing)
}

fn apart([m, n, k]: [usize; 3]) -> Gemm<'static> {
    let half = || input(column(k, n / 2));
    Gemm::new(input(row(m, k)), half(), output(row(m, n / 2))).up(half()).gated(Silu, Halves)
}

#[test]
fn a_linear_layers_weights_are_read_where_they_lie() {
    for size in [1, 16, 300, 5000].map(|m| [m, 11000, 2560]) {
        for product in [gated(size, Adjacent), gated(size, Halves), apart(size)] {
            let plan = h100().plan(&product.choice(Choice::default().split(Split::None))).unwrap();
            assert!(plan.workspace_bytes() < 4096, "{plan}");
        }
    }
}

#[test]
fn column_major_inputs_are_copied_for_a_kernel_that_has_a_gate() {
    let (m, n, k) = (304, 1024, 512);
    for b in [row(k, n), column(k, n)] {
        let product = Gemm::new(input(column(m, k)), input(b), output(row(m, n / 2))).gated(Silu, Adjacent);
        let plan = h100().plan(&product).unwrap();
        assert!(plan.workspace_bytes() >= 2 * m * k, "{plan}");
        let mut transposing =
            falchion::kernels().iter().filter(|it| it.name().starts_with("gemm_") && it.name().ends_with("_ntt"));
        let without = transposing.find(|it| it.instance().types == plan.kernel().instance().types).unwrap();
        let pinned = product.choice(Choice::default().kernel(without));
        assert_mentions(&h100().plan(&pinned).unwrap_err(), &["no gate", "row-major"]);
    }
}

#[test]
fn mistakes_are_named() {
    let (size, scale) = ([8, 64, 32], || Matrix::placeholder(DataType::F32, row(1, 64)));
    for (product, parts) in [
        (gemm(8, 64, 32).gated(Silu, Halves), ["`b`", "32 x 128"]),
        (gated(size, Pairing::Apart(4)), ["`gated`", "a spec's epilogue"]),
        (gated(size, Halves).accumulate(1.0), ["`c`", "adds no C"]),
        (gated(size, Halves).bias(input(row(1, 32))), ["`bias`", "1 x 64"]),
        (gated(size, Halves).scale_d(scale()), ["`scale_d`", "scale_b"]),
        (apart(size).gated(Silu, Adjacent), ["`up`", "Pairing::Halves"]),
        (apart(size).up(input(column(32, 16))), ["`up`", "32 x 32"]),
    ] {
        assert_mentions(&h100().plan(&product).unwrap_err(), &parts);
    }
}

#[test]
fn a_gate_has_a_tuning_entry_of_its_own() {
    let (mut tuning, size) = (Tuning::new(&falchion::Device::h100()), [512; 3]);
    tuning.record(&gated(size, Halves), Choice::default().kernel(bf16_kernel()), 9.0).unwrap();
    let read: Tuning = tuning.to_string().parse().unwrap();
    assert!(read.get(&gated(size, Halves)).is_some() && read.get(&gemm(512, 512, 512)).is_none());
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn the_search_skips_no_faster_kernel(m in 1..3000_usize, pairs in 1..9000_usize, k in 1..5000_usize) {
        for product in [gated([m, 2 * pairs, k], Adjacent), apart([m, 2 * pairs, k.next_multiple_of(8)])] {
            let candidates = h100().candidates(&product).unwrap();
            let best = candidates.iter().flat_map(|it| it.plans()).map(|plan| plan.predicted_us()).fold(f64::MAX, f64::min);
            prop_assert!(h100().plan(&product).unwrap().predicted_us() <= best * (1.0 + 1e-9));
        }
    }
}
