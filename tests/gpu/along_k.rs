//! Groups that divide k: each kernel at its edges, and random groups.

use falchion::{Choice, DataType, Gemm, GroupRows, GroupedGemm, Kernel, Kind, Layout, Shape};
use falchion_profiler::engine::gemm::{self, Source};
use falchion_profiler::engine::grouped::{Case, Given};
use fastrand::Rng;

use crate::grouped::GIVEN;
use crate::harness::tensor::Tensor;
use crate::harness::{Result, Rig, Test, each_kernel, each_kernel_exactly, pick, random_problems, size};
use crate::kernels::{epilogues, padded, to_alignment, transposed, with_scalars};

const KINDS: &[Kind] = &[Kind::GroupedKGemm];

pub fn tests() -> Vec<Test> {
    let mut all = each_kernel("along_k::kernel", KINDS, edges);
    all.push(Test::new("along_k::bad_numbers_and_neighbours", bad_numbers_and_neighbours));
    all.extend(random_problems("along_k::random", KINDS, 200, random_case));
    all.extend(each_kernel_exactly(KINDS, small));
    all
}

fn product(kernel: &Kernel, m: u64, n: u64) -> gemm::Case {
    gemm::Case::of_instance(kernel.instance(), [m, n, 0])
}

fn tile(kernel: &Kernel) -> [u64; 3] {
    let (tile, cluster) = (kernel.instance().tile, kernel.instance().cluster);
    [tile.m * cluster.m, tile.n * cluster.n, tile.k].map(u64::from)
}

fn edges(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let check = |product, depths, given| {
        rig.require(&Case::along_k(product, depths, given).into(), Choice::default().kernel(kernel))
    };
    let [m, n, k] = tile(kernel);
    let ragged = vec![0, k + 1, 1, 0, k - 1, k * u64::from(2 * kernel.instance().stages + 1) + 7, k, 2, 0];
    for (given, [m, n]) in GIVEN.into_iter().zip([[m, n], [m + 8, n - 8], [1, 2 * n + 8], [m - 3, n + 5]]) {
        check(product(kernel, m, n), ragged.clone(), given)?;
        check(
            product(kernel, 16, 24),
            (0..700).map(|group| if group % 97 < 30 { group % 5 } else { 0 }).collect(),
            given,
        )?;
    }
    // Many tiles for each block, which differ enough in depth for some to be stolen.
    check(
        product(kernel, 4 * m, 3 * n),
        (0..90).map(|group| 7 + group % 11 * group % 7 * 50).collect(),
        Given::DeviceEnds,
    )?;
    for depths in [vec![], vec![0, 0]] {
        check(with_scalars(product(kernel, m, n)), depths, Given::DeviceCounts)?;
    }
    let base = product(kernel, m + 16, n + 24);
    let mut variants = vec![
        gemm::Case { c: Source::InPlace, ..with_scalars(base.clone()) },
        gemm::Case { a: base.a.transposed(), b: base.b.transposed(), ..base.clone() },
        gemm::Case { d: base.d.transposed(), ..base.clone() },
    ];
    variants
        .extend(epilogues(&base).iter().map(|words| base.clone().with_epilogue(words)).collect::<Result<Vec<_>>>()?);
    variants.into_iter().try_for_each(|variant| check(variant, ragged.clone(), Given::DeviceEnds).map(drop))
}

fn small(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = tile(kernel);
    let cases = [product(kernel, m + 8, n + 8), with_scalars(product(kernel, 19, 21))]
        .map(|product| Case::along_k(product, vec![3, 0, k + 9, 1], Given::DeviceCounts));
    cases.into_iter().try_for_each(|case| rig.require(&case.into(), Choice::default().kernel(kernel)).map(drop))
}

fn random_case(rng: &mut Rng, kernel: &'static Kernel) -> Case {
    let (count, deepest) = pick(rng, [(3, 900), (8, 300), (70, 32)]);
    let depths = (0..rng.usize(1..=count)).map(|_| if rng.u8(..5) == 0 { 0 } else { size(rng, deepest) }).collect();
    let own = product(kernel, size(rng, 400), size(rng, 400));
    let Case::AlongK { whole, depths, given } = Case::along_k(own, depths, pick(rng, GIVEN)) else { unreachable!() };
    let whole = if rng.bool() { transposed(&whole) } else { whole };
    let whole = if rng.bool() { with_scalars(whole) } else { whole };
    Case::along_k(if rng.bool() { padded(&whole, to_alignment) } else { whole }, depths, given)
}

/// A NaN in one group's lines, or past the last, reaches no other group. Bad numbers stay within k.
fn bad_numbers_and_neighbours(rig: &Rig) -> Result<()> {
    const K: usize = 100;
    let lines: Vec<_> = (0..K * 8).map(|at| if [20, 99].contains(&(at / 8)) { f64::NAN } else { 1.0 }).collect();
    let operand = Tensor::new(rig, DataType::Bf16, &lines)?;
    let trials = [
        (true, [20.0, 1.0, -5.0, 70.0], [20.0, f64::NAN, 0.0, 70.0]),
        (true, [3.0, 2e9, 2e9, 1.0], [3.0, f64::NAN, 0.0, 0.0]),
        (false, [-1.0, 21.0, 5.0, 99.0], [0.0, f64::NAN, 0.0, 78.0]),
        (false, [7.0, 20.0, 1e9, 3.0], [7.0, 13.0, f64::NAN, 0.0]),
    ];
    for (are_counts, numbers, sums) in trials {
        let (numbers, mut d) =
            (Tensor::new(rig, DataType::S32, &numbers)?, Tensor::blank(rig, DataType::Bf16, 4 * 64)?);
        let (vector, b) = (numbers.view(Shape::new(1, 4, Layout::Row)), operand.view(Shape::new(K, 8, Layout::Row)));
        let product = Gemm::new(b.clone().transposed(), b, d.view_mut(Shape::new(8, 8, Layout::Row).batched(4, 64)));
        let rows = if are_counts { GroupRows::DeviceCounts(vector) } else { GroupRows::DeviceEnds(vector) };
        if rig.run(format_args!("sums of {sums:?}"), &GroupedGemm::along_k(product, rows))?.is_some() {
            d.ensure(rig, &sums.map(|sum| [sum; 64]).concat())?;
        }
    }
    Ok(())
}
