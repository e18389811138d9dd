//! bf16x6 is as close to the exact result as a plain loop in f32, on values of every size.

use falchion::DataType::F32;
use falchion::Layout::{Column, Row};
use falchion::{Blas3, Choice, Fill, Gemm, Kernel, Kind, Precision, Shape, Split};
use fastrand::Rng;

use crate::harness::tensor::Tensor;
use crate::harness::{Result, Rig, Test, selected};

type Draw = fn(&mut Rng) -> f64;

const SIDE: usize = 136;
const K: usize = 1000;

fn normal(rng: &mut Rng) -> f64 {
    (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
}

fn wide(rng: &mut Rng) -> f64 {
    normal(rng) * 10_f64.powi(rng.i32(-30..=30))
}

/// Of A and of B.
const DRAWS: [(&str, [Draw; 2]); 8] = [
    ("normal", [normal; 2]),
    ("positive", [Rng::f64; 2]),
    ("60 powers of ten", [wide, normal]),
    ("30 powers of ten in each", [|rng| wide(rng).abs().sqrt() / 1e5; 2]),
    ("subnormal inputs", [|rng| 1e-41 * normal(rng), |rng| 1e20 * normal(rng)]),
    ("subnormal results", [|rng| 1e-21 * normal(rng); 2]),
    ("the largest inputs", [|rng| f64::from(f32::MAX) * (1.0 - rng.f64() / 200.0), |rng| 1e-4 * normal(rng)]),
    ("large results", [|rng| 1e17 * normal(rng); 2]),
];

pub fn tests() -> Vec<Test> {
    let kernels = selected(&[Kind::Gemm, Kind::Rank2K]).filter(|kernel| kernel.precision() == Precision::Bf16x6);
    kernels.map(|kernel| Test::of_kernel("limbs", kernel, errs_no_more_than_f32)).collect()
}

fn errs_no_more_than_f32(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (is_update, choice) = (kernel.instance().kind == Kind::Rank2K, Choice::default().kernel(kernel));
    let mut rng = Rng::with_seed(1);
    for ((name, draws), split) in DRAWS.into_iter().flat_map(|it| [(it, Split::None), (it, Split::Parallel(3))]) {
        let choice = choice.split(split);
        let [a, b] = draws.map(|draw| Vec::from_iter((0..SIDE * K).map(|_| f64::from(draw(&mut rng) as f32))));
        let (a_memory, b_memory) = (Tensor::new(rig, F32, &a)?, Tensor::new(rig, F32, &b)?);
        let (mut d, lines) = (Tensor::blank(rig, F32, SIDE * SIDE)?, Shape::new(SIDE, K, Row));
        let (a_view, d_view) = (a_memory.view(lines), d.view_mut(Shape::new(SIDE, SIDE, Row)));
        let ran = if is_update {
            let update = Blas3::rank_2k(Fill::Lower, a_view, b_memory.view(lines), d_view);
            rig.run(name, &update.precision(Precision::Bf16x6).choice(choice))?
        } else {
            let gemm = Gemm::new(a_view, b_memory.view(Shape::new(K, SIDE, Column)), d_view);
            rig.run(name, &gemm.precision(Precision::Bf16x6).choice(choice))?
        };
        rig.ensure(ran.is_some(), "it was refused");

        let found = d.read(0..SIDE * SIDE)?;
        let (mut squares, mut worst) = ([0.0; 2], [0.0; 2]);
        for (i, j) in (0..SIDE).flat_map(|i| (0..=i).map(move |j| (i, j))) {
            let pairs = [(i, j), (j, i)].into_iter().take(1 + usize::from(is_update));
            let terms = pairs.flat_map(|(i, j)| a[i * K..][..K].iter().zip(&b[j * K..][..K]));
            let exact: f64 = terms.clone().map(|(a, b)| a * b).sum();
            let plain = terms.fold(0.0, |sum, (&a, &b)| (a as f32).mul_add(b as f32, sum));
            for (which, value) in [found[i * SIDE + j], plain.into()].into_iter().enumerate() {
                squares[which] += (value - exact).powi(2);
                worst[which] = f64::max(worst[which], (value - exact).abs());
            }
        }
        let [rms, worst] = [(squares[0] / squares[1]).sqrt(), worst[0] / worst[1]];
        rig.ensure(rms <= 1.0 && worst <= 1.0, format_args!("its RMS and worst errors are {rms} and {worst} of f32's"));
    }
    Ok(())
}
