//! Planning with quantised weights, and reading checkpoints' sizes.

use falchion::DataType::{F16, S32, U8};
use falchion::{Checkpoint, Choice, Gemm, GgufType, GptqVersion, Integers, Kernel, Matrix, PackedMatrix, Weights};
use proptest::prelude::*;

use super::{assert_mentions, bf16_kernel, column, gemm, h100, input, output, row, seeded};

fn kernels() -> &'static [Kernel] {
    falchion::jit::compile_text(include_str!("weights.yaml")).unwrap().kernels()
}

fn linear(weights: Weights, [m, n, k]: [usize; 3]) -> Gemm<'static> {
    Gemm::packed(input(row(m, k)), PackedMatrix::placeholder(weights, n, k), output(row(m, n)))
}

#[test]
fn four_bit_weights_take_four_bits_and_a_quarter() {
    assert_eq!(PackedMatrix::bytes(Weights::U4, 4096, 8192), 4096 * 8192 * 17 / 32);
    assert_eq!(PackedMatrix::bytes(Weights::Q6K, 1, 129), PackedMatrix::bytes(Weights::Q6K, 64, 256));
    assert_eq!(PackedMatrix::bytes(Weights::U8, usize::MAX, usize::MAX), usize::MAX);
}

#[test]
fn a_kernel_takes_only_its_own_packing() {
    let refusal = |gemm: Gemm<'_>, kernel| h100().plan(&gemm.choice(Choice::default().kernel(kernel))).unwrap_err();
    assert_mentions(&refusal(gemm(64, 64, 128), &kernels()[0]), &["u4"]);
    assert_mentions(&refusal(linear(Weights::Q4K, [64, 64, 256]), &kernels()[0]), &["u4"]);
    assert_mentions(&refusal(linear(Weights::U4, [64, 64, 128]), bf16_kernel()), &["no packed weights"]);
}

#[test]
fn the_error_for_a_missing_packing_names_the_feature() {
    if falchion::kernels().iter().all(|kernel| kernel.instance().weights.is_none()) {
        assert_mentions(
            &h100().plan(&linear(Weights::Q5K, [1, 64, 256])).unwrap_err(),
            &["q5_k weights", "feature `quantised`"],
        );
    } else {
        assert_eq!(
            h100().plan(&linear(Weights::Q5K, [1, 64, 256])).unwrap().kernel().instance().weights,
            Some(Weights::Q5K)
        );
    }
}

#[test]
fn a_tensor_that_does_not_fit_is_named() {
    let tensor = |dtype, rows, columns| Matrix::placeholder(dtype, row(rows, columns));
    let layer = Integers { bits: 4, inputs: 256, group_size: Some(128) };
    let gptq = |layer, scales| Checkpoint::gptq(layer, GptqVersion::V1, tensor(S32, 32, 64), tensor(S32, 2, 8), scales);
    assert_eq!(gptq(layer, tensor(F16, 2, 64)).unwrap().size(), [64, 256]);
    assert_mentions(&gptq(layer, tensor(F16, 64, 2)).unwrap_err(), &["`scales`", "64 x 2", "2 x 64"]);
    assert_mentions(&gptq(layer, tensor(U8, 2, 64)).unwrap_err(), &["`scales`", "u8", "f16"]);
    assert_mentions(&gptq(Integers { bits: 3, ..layer }, tensor(F16, 2, 64)).unwrap_err(), &["`bits`", "4 or 8"]);
    for size in [0, 48] {
        let error = gptq(Integers { group_size: Some(size), ..layer }, tensor(F16, 2, 64)).unwrap_err();
        assert_mentions(&error, &["`group_size`", "multiple of 32"]);
    }
    assert_mentions(&Checkpoint::gguf(GgufType::Q4_K, tensor(U8, 8, 145)).unwrap_err(), &["`blocks`", "145", "144"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_size_and_layout_is_planned(m in 0..300_usize, n in 0..9000_usize, k in 0..9000_usize, turns in 0..4_usize) {
        let mut dispatcher = h100();
        dispatcher.add_kernels(kernels());
        let (a, d) = ([row, column][turns % 2](m, k), [row, column][turns / 2](m, n));
        let plan = dispatcher.plan(&Gemm::packed(input(a), PackedMatrix::placeholder(Weights::U4, n, k), output(d)));
        prop_assert_eq!(plan.unwrap().kernel().instance().weights, Some(Weights::U4));
    }
}
