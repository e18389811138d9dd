//! Planning with block scales, and layers of experts.

use falchion::DataType::{Bf16, E4m3, F16, F32, S32};
use falchion::{
    Activation, Choice, DataType, Dispatcher, Experts, Gemm, GroupRows, GroupedGemm, Matrix, MatrixMut, Moe, Pairing,
    Quantise, ScaledMatrix, Scales, Shape,
};

use super::{assert_mentions, column, h100, input, output, row};

fn dispatcher() -> Dispatcher {
    let mut dispatcher = h100();
    dispatcher.add_kernels(falchion::jit::compile_text(include_str!("experts.yaml")).unwrap().kernels());
    dispatcher
}

fn scaled(rows: usize, k: usize, height: usize) -> ScaledMatrix<'static> {
    let scales = column(rows.div_ceil(height), k.div_ceil(128));
    ScaledMatrix::new(Matrix::placeholder(E4m3, row(rows, k)), Matrix::placeholder(F32, scales))
}

fn batch(count: usize, rows: usize, columns: usize) -> Shape {
    row(rows, columns).batched(count, rows * columns)
}

fn layer([tokens, hidden, width, experts]: [usize; 4], ids: DataType, down: Shape) -> Moe<'static> {
    let [ids, weights] = [ids, F32].map(|dtype| Matrix::placeholder(dtype, row(tokens, 2)));
    let experts = Experts::new(input(batch(experts, 2 * width, hidden)), input(down));
    Moe::new(input(row(tokens, hidden)), experts, ids, weights, output(row(tokens, hidden)))
}

#[test]
fn the_size_of_the_scales_says_what_the_blocks_are() {
    let dispatcher = dispatcher();
    let plan = |height| {
        dispatcher.plan(&Gemm::scaled(scaled(4096, 1000, 1), scaled(4000, 1000, height), output(row(4096, 4000))))
    };
    assert_eq!(plan(128).unwrap().kernel().instance().scales, Some(Scales::Squares));
    assert_eq!(plan(1).unwrap().kernel().instance().scales, Some(Scales::Lines));
    assert_mentions(&plan(64).unwrap_err(), &["63 x 8", "4000 x 8", "32 x 8"]);
}

#[test]
fn square_blocks_cannot_straddle_a_gates_halves() {
    let dispatcher = dispatcher();
    let kernel = dispatcher
        .plan(&Gemm::scaled(scaled(4096, 512, 1), scaled(4096, 512, 128), output(row(4096, 4096))))
        .unwrap()
        .kernel();
    let gated = || {
        Gemm::scaled(scaled(512, 512, 1), scaled(400, 512, 128), output(row(512, 200)))
            .gated(Activation::Silu, Pairing::Halves)
    };
    assert_mentions(&dispatcher.plan(&gated().choice(Choice::default().kernel(kernel))).unwrap_err(), &["straddle"]);
    assert_eq!(dispatcher.plan(&gated()).unwrap().kernel().instance().scales, Some(Scales::Lines));
}

#[test]
fn a_wide_tile_quantises_with_no_workspace() {
    let scales = |columns| MatrixMut::placeholder(F32, row(4096, columns));
    let product = |scales| {
        Gemm::scaled(scaled(4096, 512, 1), scaled(4096, 512, 128), MatrixMut::placeholder(E4m3, row(4096, 4096)))
            .quantised(scales)
    };
    assert_eq!(dispatcher().plan(&product(scales(32))).unwrap().workspace_bytes(), 0);
    assert_mentions(&dispatcher().plan(&product(scales(31))).unwrap_err(), &["4096 x 31", "4096 x 32"]);
}

#[test]
fn quantising_names_what_does_not_fit() {
    let plan = |values, codes| {
        let [codes, scales] =
            [(codes, 300), (F32, 3)].map(|(dtype, columns)| MatrixMut::placeholder(dtype, row(7, columns)));
        dispatcher().plan(&Quantise::new(Matrix::placeholder(values, row(7, 300)), codes, scales))
    };
    assert_eq!(plan(F16, E4m3).unwrap().workspace_bytes(), 0);
    assert_mentions(&plan(F32, E4m3).unwrap_err(), &["`values`", "f16 or bf16"]);
    assert_mentions(&plan(Bf16, F16).unwrap_err(), &["`codes`", "e4m3"]);
}

#[test]
fn a_layers_workspace_is_its_rows() {
    let bytes = dispatcher().plan(&layer([4096, 1024, 512, 8], S32, batch(8, 1024, 512))).unwrap().workspace_bytes();
    let rows = 2 * 4096 * 2 * (1024 + 512);
    assert!((rows..rows + rows / 100).contains(&bytes), "{bytes}");
}

#[test]
fn a_layer_names_what_does_not_fit() {
    let refusal = |sizes, ids, down| dispatcher().plan(&layer(sizes, ids, down)).unwrap_err();
    assert_mentions(&refusal([9, 64, 32, 4], F32, batch(4, 64, 32)), &["`topk_ids`", "s32"]);
    assert_mentions(&refusal([9, 64, 32, 4], S32, batch(4, 32, 64)), &["`down`", "32 x 64"]);
    assert_mentions(&refusal([9, 64, 32, 4], S32, batch(3, 64, 32)), &["`gate_up`", "batch of 4"]);
    assert_mentions(&refusal([9, 64, 32, 5000], S32, batch(5000, 64, 32)), &["5000 experts", "4096"]);
    assert_mentions(&refusal([1 << 31, 64, 32, 4], S32, batch(4, 64, 32)), &["`x`", "several calls"]);
}

#[test]
fn indices_and_depths_must_fit_their_stack() {
    let rows = || GroupRows::Counts(&[5, 4]);
    let product = Gemm::new(input(row(3, 64)), input(batch(2, 64, 64)), output(row(9, 64)));
    let gathered = GroupedGemm::gathered(product, rows(), Matrix::placeholder(S32, row(1, 8)));
    assert_mentions(&dispatcher().plan(&gathered).unwrap_err(), &["`indices`", "8 elements", "9 rows"]);
    let along_k = |count| {
        GroupedGemm::along_k(Gemm::new(input(column(64, 9)), input(row(9, 64)), output(batch(count, 64, 64))), rows())
    };
    assert_eq!(dispatcher().plan(&along_k(2)).unwrap().kernel().instance().kind, falchion::Kind::GroupedKGemm);
    assert_mentions(&dispatcher().plan(&along_k(3)).unwrap_err(), &["`d`", "3 matrices for 2"]);
}
