//! Plans of complex products, and of batches by arrays of addresses.

use std::sync::LazyLock;

use falchion::DataType::{Cf32, F32};
use falchion::num_complex::Complex64;
use falchion::{
    Activation, ArrayGemm, Blas3, Choice, Conv, ConvShape, Diagonal, Dispatcher, Fill, Gemm, Matrix, MatrixArray,
    MatrixMut, Operation, Precision, Shape, Side, Split, jit,
};

use super::{assert_mentions, column, h100, row};

const I: Complex64 = Complex64::I;

static DISPATCHER: LazyLock<Dispatcher> = LazyLock::new(|| {
    let mut dispatcher = h100();
    dispatcher.add_kernels(jit::compile_text(include_str!("complex.yaml")).unwrap().kernels());
    dispatcher
});

fn input(shape: Shape) -> Matrix<'static> {
    Matrix::placeholder(Cf32, shape)
}

fn output(shape: Shape) -> MatrixMut<'static> {
    MatrixMut::placeholder(Cf32, shape)
}

fn cube(side: usize) -> Gemm<'static> {
    Gemm::new(input(row(side, side)), input(row(side, side)).adjoint(), output(row(side, side)))
}

fn plan(operation: &impl Operation) -> String {
    DISPATCHER.plan(operation).unwrap().to_string()
}

#[track_caller]
fn refuses(operation: &impl Operation, parts: &[&str]) {
    assert_mentions(&DISPATCHER.plan(operation).unwrap_err(), parts);
}

#[test]
fn a_conjugate_takes_no_copy() {
    let plan = DISPATCHER.plan(&cube(100).complex_alpha(I).choice(Choice::default().split(Split::None))).unwrap();
    assert_eq!((plan.kernel().instance().types.a, plan.workspace_bytes()), (Cf32, 0));
}

#[test]
fn split_precision_runs_on_a_real_kernel_where_it_can() {
    let split = |side| cube(side).precision(Precision::Bf16x6).choice(Choice::default().split(Split::None));
    let found = DISPATCHER.plan(&split(4096).alpha(2.0).accumulate(1.0)).unwrap();
    // A's parts, and B's twice over, each as three limbs.
    let limb_bytes = 4096 * 4096 * (2 + 4) * 6;
    assert!((limb_bytes..limb_bytes + 4096).contains(&found.workspace_bytes()), "{found}");
    for plain in [split(32), split(4096).complex_alpha(I), split(4096).add(1.0, input(column(4096, 4096)))] {
        assert!(plan(&plain).starts_with("cgemm"), "{}", plan(&plain));
    }
}

#[test]
fn a_rank_2k_update_copies_an_operand_only_for_a_second_alpha_or_a_lone_conjugate() {
    let update = |b: Matrix<'static>| Blas3::rank_2k(Fill::Lower, input(row(64, 40)), b, output(row(64, 64)));
    let b = || input(row(64, 40));
    assert!(plan(&update(b()).hermitian().complex_alpha(I)).contains("A scaled"));
    assert!(plan(&update(b().conjugated()).hermitian()).contains("A conjugated"));
    for direct in [update(b()).hermitian().hermitian().alpha(2.0), update(b()).complex_alpha(I)] {
        assert!(!plan(&direct).contains("A "), "{}", plan(&direct));
    }
}

#[test]
fn what_complex_products_lack_is_refused_by_name() {
    let (a, d) = (|| input(row(8, 8)), || output(row(8, 8)));
    refuses(&cube(8).activation(Activation::Relu), &["`activation`", "only alpha and beta"]);
    refuses(&cube(8).bias(input(row(1, 8))), &["`bias`", "as c"]);
    refuses(&cube(8).add(1.0, a().conjugated()), &["`c`", "only a and b"]);
    refuses(&Blas3::rank_k(Fill::Lower, a(), d()).hermitian().complex_alpha(I), &["`alpha`", "must be real"]);
    refuses(&Blas3::rank_2k(Fill::Lower, a(), a(), d()).hermitian().complex_accumulate(I), &["`beta`", "must be real"]);
    refuses(&Blas3::trmm(Side::Left, Fill::Lower, Diagonal::Unit, a(), a(), d()).hermitian(), &["`adjoint`"]);
    // As a plain product, it would find a complex kernel.
    let pointwise = ConvShape::new(1, [2, 4], 8, 8, [1, 1]);
    refuses(&Conv::fprop(pointwise, a().conjugated(), a(), d()), &["`x`", "convolutions are real"]);
    refuses(&super::gemm(8, 8, 8).complex_alpha(I), &["`alpha`", "bf16"]);
}

#[test]
#[expect(unsafe_code, reason = "the product takes addresses")]
fn arrays_are_checked_and_never_copied() {
    let array = |count, shape| MatrixArray::placeholder(count, Cf32, shape);
    // SAFETY: it is only planned.
    let product = |a| unsafe { ArrayGemm::new(a, array(70, column(3, 5)), array(70, row(7, 5))) };
    let found = DISPATCHER.plan(&product(array(70, row(7, 3))).alpha(I).accumulate(1.0)).unwrap();
    assert_eq!((found.kernel().instance().kind, found.workspace_bytes()), (falchion::Kind::ArrayGemm, 0));
    // Tiles of a large matrix, whose spans would add up to terabytes.
    let tiles = || array(100_000, row(32, 32).leading_dimension(500_000));
    // SAFETY: it is only planned.
    assert!(plan(&unsafe { ArrayGemm::new(tiles(), tiles().transposed(), tiles()) }).contains("100000 tiles"));
    refuses(&product(array(69, row(7, 3))), &["`a`", "69 addresses", "70"]);
    refuses(&product(array(70, row(7, 3).batched(2, 21))), &["`a`", "one matrix"]);
    refuses(&product(array(70, row(7, 4))), &["`b`", "4 x 5"]);
    refuses(&product(MatrixArray::from_raw(4, 70, Cf32, row(7, 3))), &["`a`", "multiple of 8"]);
    refuses(&product(MatrixArray::placeholder(70, F32, row(7, 3))), &["no kernel can"]);
}
