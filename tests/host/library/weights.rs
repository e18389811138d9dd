//! Planning with quantised weights, and reading checkpoints' sizes.

use falchion::DataType::{F16, S32, U8};
use falchion::{
    Checkpoint, Choice, Gemm, GgufType, GptqVersion, GroupRows, GroupedGemm, Grouping, Integers, Kernel, Matrix,
    PackedMatrix, PackedShape, Quantisation, Weights,
};
use proptest::prelude::*;

use super::{assert_mentions, bf16_kernel, column, gemm, h100, input, output, row, seeded};

fn kernels() -> &'static [Kernel] {
    falchion::jit::compile_text(include_str!("weights.yaml")).unwrap().kernels()
}

fn linear(weights: Weights, [m, n, k]: [usize; 3]) -> Gemm<'static> {
    Gemm::packed(input(row(m, k)), PackedMatrix::placeholder(PackedShape::new(weights, n, k)), output(row(m, n)))
}

#[test]
fn four_bit_weights_take_four_bits_and_a_quarter() {
    assert_eq!(PackedShape::new(Weights::U4, 4096, 8192).bytes(), 4096 * 8192 * 17 / 32);
    assert_eq!(PackedShape::new(Weights::Q6K, 1, 129).bytes(), PackedShape::new(Weights::Q6K, 64, 256).bytes());
    assert_eq!(PackedShape::new(Weights::U8, usize::MAX, usize::MAX).bytes(), usize::MAX);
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
    assert_eq!(gptq(layer, tensor(F16, 2, 64)).unwrap().shape(), PackedShape::new(Weights::U4, 64, 256));
    assert_mentions(&gptq(layer, tensor(F16, 64, 2)).unwrap_err(), &["`scales`", "64 x 2", "2 x 64"]);
    assert_mentions(&gptq(layer, tensor(U8, 2, 64)).unwrap_err(), &["`scales`", "u8", "f16"]);
    assert_mentions(&gptq(Integers { bits: 3, ..layer }, tensor(F16, 2, 64)).unwrap_err(), &["`bits`", "4 or 8"]);
    for size in [0, 48] {
        let error = gptq(Integers { group_size: Some(size), ..layer }, tensor(F16, 2, 64)).unwrap_err();
        assert_mentions(&error, &["`group_size`", "multiple of 32"]);
    }
    assert_mentions(&Checkpoint::gguf(GgufType::Q4_K, tensor(U8, 8, 145)).unwrap_err(), &["`blocks`", "145", "144"]);
}

#[test]
fn a_g_idx_that_does_not_fit_is_named() {
    let tensor = |dtype, rows, columns| Matrix::placeholder(dtype, row(rows, columns));
    let layer = Integers { bits: 4, inputs: 64, group_size: Some(32) };
    let gptq =
        Checkpoint::gptq(layer, GptqVersion::V2, tensor(S32, 8, 8), tensor(S32, 2, 1), tensor(F16, 2, 8)).unwrap();
    let with = |group: fn(i32) -> i32| gptq.clone().g_idx(&(0..64).map(group).collect::<Vec<_>>());
    assert!(!with(|input| input / 32).unwrap().shape().is_reordered());
    assert!(with(|input| input % 2).unwrap().shape().is_reordered());
    assert_mentions(&with(|input| input % 3).unwrap_err(), &["`g_idx`", "entry 2 is 2", "0 to 1"]);
    assert_mentions(&with(|input| -input).unwrap_err(), &["`g_idx`", "entry 1 is -1"]);
    assert_mentions(&with(|input| input / 40).unwrap_err(), &["`g_idx`", "group 0 has 40", "32"]);
    assert_mentions(&gptq.g_idx(&[0; 63]).unwrap_err(), &["`g_idx`", "63", "64"]);
}

#[test]
fn groups_choose_the_packing() {
    let packing = |weights, size| {
        let quantisation = Quantisation::new(weights).grouping(Grouping::Inputs(size));
        Checkpoint::nearest(input(row(8, 512)), quantisation).map(|checkpoint| checkpoint.shape().weights())
    };
    let asked = [(Weights::U4, 256), (Weights::U4, 64), (Weights::U8, 128), (Weights::U8, 32), (Weights::Mxfp4, 32)];
    let found = asked.map(|(weights, size)| packing(weights, size).unwrap());
    assert_eq!(found, [Weights::U4, Weights::U4G32, Weights::U8, Weights::U8Wide, Weights::Mxfp4]);
    for (weights, size, words) in
        [(Weights::U4, 16, "multiple of 32"), (Weights::E4m3, 128, "channel"), (Weights::Nvfp4, 32, "16")]
    {
        assert_mentions(&packing(weights, size).unwrap_err(), &["`group_size`", words]);
    }
}

#[test]
fn damaged_saved_weights_are_refused() {
    let shape = PackedShape::new(Weights::Q5K, 3, 256);
    let saved = shape.save(&vec![0; shape.bytes()]).unwrap();
    let changed = |at: usize, byte| {
        let mut own = saved.clone();
        own[at] = byte;
        PackedShape::load(&own).unwrap_err()
    };
    assert_mentions(&changed(0, b'g'), &["`saved`", "does not start"]);
    assert_mentions(&changed(16, 2), &["version 2", "upgrade"]);
    assert_mentions(&changed(25, b'2'), &["q2_k", "upgrade"]);
    assert_mentions(&changed(55, 0xff), &["its header makes it"]);
    assert_mentions(&PackedShape::load(&saved[..saved.len() - 1]).unwrap_err(), &["its header makes it"]);
    let reordered = shape.reordered(true);
    assert_mentions(
        &PackedShape::load(&reordered.save(&vec![0; reordered.bytes()]).unwrap()).unwrap_err(),
        &["each input once"],
    );
    assert_mentions(&shape.save(&[0; 9]).unwrap_err(), &["`packed`", "9 bytes"]);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_size_and_layout_is_planned(m in 0..300_usize, n in 0..9000_usize, k in 0..9000_usize, turns in 0..8_usize) {
        let mut dispatcher = h100();
        dispatcher.add_kernels(kernels());
        let (a, d) = ([row, column][turns % 2](m, k), [row, column][turns / 2 % 2](m, n));
        let product = |shape| Gemm::packed(input(a), PackedMatrix::placeholder(shape), output(d));
        let (shape, is_reordered) = (PackedShape::new(Weights::U4, n, k), turns >= 4);
        let plan = dispatcher.plan(&product(shape.reordered(is_reordered))).unwrap();
        prop_assert_eq!(plan.kernel().instance().weights, Some(Weights::U4));
        prop_assert_eq!(plan.to_string().contains("A reordered"), is_reordered && m * n * k > 0);
        let counts = [m / 2, 0, m / 3];
        let plan = dispatcher.plan(&GroupedGemm::stacked(product(shape.batched(3)), GroupRows::Counts(&counts)));
        prop_assert_eq!(plan.unwrap().kernel().instance().weights, Some(Weights::U4));
    }
}
