//! Tests that walk the manifest, for any operation kind.

use std::collections::BTreeMap;

use falchion::{Choice, Instance, Kernel, Kind, Raster, Split};
use falchion_profiler::engine::Workload;
use fastrand::Rng;

use super::{Result, Rig, Setup, Test, kernels_by_kin, selected};

/// Random problems in one test. Tests run side by side, and a fault costs only its own.
const PROBLEMS_PER_SEED: usize = 100;

type Check = fn(&Rig, &'static Kernel) -> Result<()>;

/// A test named `group::KERNEL` for each selected kernel of these kinds.
pub fn each_kernel(group: &str, kinds: &[Kind], check: Check) -> Vec<Test> {
    selected(kinds).map(|kernel| Test::of_kernel(group, kernel, check)).collect()
}

/// Tests for `compute-sanitizer`, in which each operand ends where its allocation does. `sanitizer::every` has
/// each kernel, and `sanitizer::family` one of each design, for the slower tools.
pub fn each_kernel_exactly(kinds: &[Kind], check: Check) -> Vec<Test> {
    sanitized(&selected(kinds).collect::<Vec<_>>(), check)
}

/// The same for these kernels.
pub fn sanitized(kernels: &[&'static Kernel], check: Check) -> Vec<Test> {
    let mut designs = BTreeMap::new();
    for &kernel in kernels {
        let Instance { kind, conv_kind, family, types, cluster, schedule, .. } = kernel.instance();
        let shape = (types.a.bytes(), schedule, cluster.m * cluster.n > 1, cluster.k > 1);
        designs.entry((kind, conv_kind, family, shape)).or_insert(kernel);
    }
    let exactly = move |rig: &Rig, kernel| {
        rig.place_exactly();
        check(rig, kernel).map(|()| rig.forget_operands())
    };
    let every = kernels.iter().map(|&kernel| Test::of_kernel("sanitizer::every", kernel, exactly));
    every.chain(designs.into_values().map(|kernel| Test::of_kernel("sanitizer::family", kernel, exactly))).collect()
}

/// Tests named `group::seed_NN`: `seeds` of them, or `FALCHION_TEST_ROUNDS` times as many.
pub fn seeded(group: &str, seeds: u64, check: impl Fn(&Rig, u64) -> Result<()> + Copy + 'static) -> Vec<Test> {
    let rounds = std::env::var("FALCHION_TEST_ROUNDS")
        .map_or(1, |rounds| rounds.parse().expect("FALCHION_TEST_ROUNDS is a whole number"));
    (0..rounds * seeds).map(|seed| Test::new(format!("{group}::seed_{seed:02}"), move |rig| check(rig, seed))).collect()
}

/// [`seeded`] tests with `count` problems a round. Each is drawn for a random kernel, runs on it with a random plan
/// unless it refuses, and must run on the dispatcher's pick.
pub fn random_problems<W: Workload + 'static>(
    group: &str,
    kinds: &'static [Kind],
    count: usize,
    draw: fn(&mut Rng, &'static Kernel) -> W,
) -> Vec<Test> {
    let seeds = count.div_ceil(PROBLEMS_PER_SEED) as u64;
    seeded(group, seeds, move |rig, seed| run_random(rig, kinds, seed, PROBLEMS_PER_SEED, draw, Rig::offer))
}

/// One seed's problems. Where a kernel refuses its random plan, `fallback` runs it with the library's own.
pub fn run_random<W: Workload + 'static, T>(
    rig: &Rig,
    kinds: &[Kind],
    seed: u64,
    problems: usize,
    draw: fn(&mut Rng, &'static Kernel) -> W,
    fallback: fn(&Rig, &Setup, Choice) -> Result<T>,
) -> Result<()> {
    // Drawing the kin first gives the families with few kernels their share.
    let mut groups: Vec<_> = kernels_by_kin(kinds).into_values().collect();
    groups.iter_mut().for_each(|kernels| kernels.retain(|kernel| rig.runs_here(kernel)));
    groups.retain(|kernels| !kernels.is_empty());
    let rng = &mut Rng::with_seed(seed);
    for _ in 0..problems {
        let Some(&kernel) = rng.choice(&groups).and_then(|kernels| rng.choice(kernels)) else { break };
        let case = draw(rng, kernel);
        let setup = if rng.u8(..4) == 0 { Setup::normal(case) } else { case.into() };
        let pinned = Choice::default().kernel(kernel);
        if rig.offer(&setup, random_plan(rng, pinned))?.is_none() {
            fallback(rig, &setup, pinned)?;
        }
        rig.require(&setup, Choice::default())?;
    }
    Ok(())
}

/// One of the options.
pub fn pick<T: Copy, const N: usize>(rng: &mut Rng, options: [T; N]) -> T {
    options[rng.usize(..N)]
}

/// Up to `limit`, which is at least 32: tiny, aligned, next to a power of two, or anything; now and then zero.
pub fn size(rng: &mut Rng, limit: u64) -> u64 {
    match rng.u8(..100) {
        0 => 0,
        1..20 => rng.u64(1..=17),
        20..55 => rng.u64(1..=limit).next_multiple_of(16),
        55..70 => (1 << rng.u32(5..=limit.ilog2())) + rng.u64(..3) - 1,
        _ => rng.u64(1..=limit),
    }
}

/// A split, an order of tiles and a way to launch.
pub fn random_plan(rng: &mut Rng, pinned: Choice) -> Choice {
    let slices = rng.u32(2..10);
    pinned
        .split(pick(rng, [Split::None, Split::Serial(slices), Split::Parallel(slices), Split::Stream]))
        .raster(pick(rng, [Raster::AlongM, Raster::AlongN]))
        .band(rng.u32(1..10))
        .dependent_launch(rng.u8(..4) > 0)
}
