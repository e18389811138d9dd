//! What only complex products have. The tests that walk the manifest check their kernels too.

use falchion::DataType::{Cbf16x6, Cf32, Cf64};
use falchion::Layout::{Column, Row};
use falchion::num_complex::{Complex64, c64};
use falchion::{
    Blas3, Choice, Diagonal, Fill, Gemm, Kernel, Kind, Layout, Matrix, MatrixMut, Precision, Shape, Side, complex,
};
use falchion_profiler::engine::data::DataOptions;
use falchion_profiler::engine::gemm::{Case, Operand, Source};
use falchion_profiler::engine::verify::{Check, Verdict, Verifier, VerifyOptions};
use falchion_profiler::engine::{Workload, blas3};
use itertools::iproduct;

use crate::cases::uniform;
use crate::harness::tensor::{Tensor, small_integers};
use crate::harness::{Result, Rig, Setup, Test, selected};
use crate::kernels::{SPLITS, conjugated, padded, with_scalars};

pub fn tests() -> Vec<Test> {
    let limbs = selected(&[Kind::Gemm]).filter(|kernel| kernel.precision() == Precision::Bf16x6);
    let triangular = selected(&[Kind::Trmm]).filter(|kernel| kernel.instance().types.d.is_complex());
    let others = [
        Test::new("complex::numbers_reach_the_gpu", numbers),
        Test::new("complex::overlapping_rows", overlapping_rows),
        Test::new("complex::the_references_agree", references),
    ];
    let limbs = limbs.map(|kernel| Test::of_kernel("complex::limbs", kernel, as_limbs));
    limbs
        .chain(triangular.map(|kernel| Test::of_kernel("complex::terms", kernel, a_nan_stays_in_its_sums)))
        .chain(others)
        .collect()
}

fn numbers(rig: &Rig) -> Result<()> {
    let (stream, shape) = (rig.session.gpu().stream(), Shape::new(2, 2, Row));
    let a = complex::upload(stream, &[c64(1, 2), c64(0, 1), c64(3, 0), c64(1, -1)])?;
    let (mut d, a) = (complex::upload(stream, &[Complex64::ZERO; 4])?, Matrix::new(stream, &a, shape));
    let gemm = Gemm::new(a.clone().adjoint(), a, MatrixMut::new(stream, &mut d, shape)).complex_alpha(Complex64::I);
    if rig.run("i Aᴴ A", &{ gemm })?.is_some() {
        let found = complex::download(stream, &d)?;
        rig.ensure(found == [c64(0, 14), c64(2, 5), c64(-2, 5), c64(0, 3)], format_args!("it is {found:?}"));
    }
    Ok(())
}

fn overlapping_rows(rig: &Rig) -> Result<()> {
    for (dtype, pitch) in iproduct!([Cf32, Cf64], [0, 3]) {
        let mut case = uniform(dtype, [Row, Column, Row], [72, 48, 40]);
        [case.a.leading_dimension, case.b.leading_dimension] = [Some(pitch); 2];
        rig.everywhere(&case.into())?;
    }
    Ok(())
}

fn as_limbs(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let pinned = Choice::default().kernel(kernel);
    for (number, (a, b, d)) in iproduct!(Layout::ALL, Layout::ALL, Layout::ALL).enumerate() {
        let [a, b, d] = [(Cbf16x6, a), (Cbf16x6, b), (Cf32, d)].map(|(dtype, &layout)| Operand::packed(dtype, layout));
        for (size, which) in iproduct!([[272, 144, 96], [133, 75, 301], [1, 1, 1]], 0..4) {
            rig.require(&conjugated(Case::new(size, a, b, d), [which & 1 > 0, which > 1]).into(), pinned)?;
        }
        let case =
            Case { batch_count: 2, alpha: -2.0, beta: 0.5, c: Source::InPlace, ..Case::new([70, 130, 500], a, b, d) };
        rig.require(
            &Setup::normal(padded(&case, |_, length| 1 + length % 2)),
            pinned.split(SPLITS[number % SPLITS.len()]),
        )?;
        rig.require(&Case { k: 0, ..case.clone() }.into(), pinned)?;
        // The plain kernel runs these.
        if rig.choices(&uniform(Cf32, [Row; 3], [1; 3])).len() > 1 {
            rig.require(&with_scalars(case.clone()).into(), Choice::default())?;
            rig.require(&Case { c: Source::Separate(d.transposed()), ..case }.into(), Choice::default())?;
        }
    }
    Ok(())
}

/// The kernel multiplies B's last row by the zeros above the diagonal too.
fn a_nan_stays_in_its_sums(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    const SIDE: usize = 90;
    let (dtype, stream, shape) = (kernel.instance().types.d, rig.session.gpu().stream(), Shape::new(SIDE, SIDE, Row));
    let [a, mut b] = [1, 2].map(|seed| small_integers(dtype, seed, 2 * SIDE * SIDE));
    b[2 * SIDE * (SIDE - 1)..].fill(f64::NAN);
    let at = |parts: &[f64], row: usize, column: usize| {
        c64(parts[2 * (row * SIDE + column)], parts[2 * (row * SIDE + column) + 1])
    };
    let sum = |(i, j)| (0..=i).map(|l| at(&a, i, l).conj() * at(&b, l, j)).sum::<Complex64>();
    let exact = Vec::from_iter(iproduct!(0..SIDE, 0..SIDE).map(sum).flat_map(|it| [it.re, it.im]));

    let (a, mut b) = (Tensor::new(rig, dtype.real(), &a)?, Tensor::new(rig, dtype.real(), &b)?);
    let (a_view, b_view) =
        (Matrix::from_bytes(stream, &a.bytes, dtype, shape), MatrixMut::from_bytes(stream, &mut b.bytes, dtype, shape));
    let trmm = Blas3::trmm_in_place(Side::Left, Fill::Lower, Diagonal::NonUnit, a_view.conjugated(), b_view);
    rig.run("a last row of NaNs", &trmm.choice(Choice::default().kernel(kernel)))?;
    b.ensure(rig, &exact)
}

/// Every verifier that takes the case passes it, and cuBLAS takes it if it `must`, unless that is not installed.
fn verify(rig: &Rig, case: &(impl Workload + Clone + 'static), must: bool) -> Result<()> {
    if !rig.plan(case, Choice::default()).is_ok_and(|plan| rig.announce(case, &plan)) {
        return Ok(());
    }
    let bench = rig.session.prepare(case, &DataOptions { copies: Some(1), ..DataOptions::default() })?;
    let options = VerifyOptions {
        verifiers: vec![Verifier::Host, Verifier::Device, Verifier::Cublas],
        ..VerifyOptions::default()
    };
    let found = bench.verify(&bench.falchion(Choice::default())?.0, &options)?;
    let is_declined =
        |check: &Check| check.note.as_ref().is_some_and(|note| note.contains("has no") || note.contains("only"));
    rig.ensure(
        found.verdict() == Verdict::Passed && !(must && found.checks.iter().any(is_declined)),
        format_args!("{:?}", found.checks),
    );
    Ok(())
}

fn references(rig: &Rig) -> Result<()> {
    for (dtype, &a, &d, is_conjugated) in iproduct!([Cf32, Cf64], Layout::ALL, Layout::ALL, [false, true]) {
        let gemm = conjugated(with_scalars(uniform(dtype, [a, Column, d], [24, 40, 33])), [is_conjugated, false]);
        verify(rig, &Case { c: Source::InPlace, ..gemm }, !is_conjugated || a != d)?;
        for (kind, is_hermitian) in iproduct!([Kind::RankK, Kind::Rank2K, Kind::Trmm, Kind::Symm], [false, true]) {
            let mut case = blas3::Case { is_hermitian, ..blas3::Case::new(kind, dtype, [37, 20]) };
            (case.a.layout, case.b.layout, case.d.layout) = (a, if case.is_update() { a } else { d }, d);
            (case.a.is_conjugated, case.b.is_conjugated) = (is_conjugated, is_conjugated && kind == Kind::Rank2K);
            case.imaginary.alpha = if is_hermitian && kind == Kind::RankK { 0.0 } else { 0.5 };
            if kind != Kind::Trmm {
                (case.beta, case.c) = (2.0, Source::InPlace);
            }
            if kind != Kind::Trmm || !is_hermitian {
                verify(rig, &case, a == d && !is_conjugated)?;
            }
        }
    }
    Ok(())
}
