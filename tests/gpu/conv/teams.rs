//! The direct and halo kernels, which take depthwise layers and small groups.

use falchion::{Choice, ConvKind, Family, Kernel, Split};
use falchion_profiler::engine::conv::{Axis, Case};
use fastrand::Rng;

use super::kernels::{SAME, epilogues, windows};
use super::{KINDS, case_for, fused, random};
use crate::harness::{Result, Rig, Setup, Test, pick, seeded, selected};

/// Each family runs this many problems for each seed and pass.
const PROBLEMS_PER_SEED: usize = 100;
const SEEDS: u64 = 5;

pub fn tests() -> Vec<Test> {
    let designs =
        [Family::Direct, Family::Halo].into_iter().flat_map(|it| ConvKind::ALL.iter().map(move |&pass| (it, pass)));
    let tests = |(family, pass)| {
        seeded(&format!("conv::random::{family}_{pass}"), SEEDS, move |rig, seed| run_random(rig, family, pass, seed))
    };
    designs.flat_map(tests).collect()
}

/// A layer that `kernel` must take, whose channels end within a block's.
fn own_layer(kernel: &Kernel, images: u64, axes: [Axis; 3]) -> Case {
    let (groups, width) = match kernel.instance().family {
        Family::Direct => (88, 1),
        _ => (5, kernel.instance().tile.k.min(24).into()),
    };
    Case { groups, ..case_for(kernel, [images, groups * width, groups * width], axes) }
}

/// Everything that one kernel is held to.
pub fn check(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let choice = Choice::default().kernel(kernel);
    let offer = |case: Case| rig.offer(&case.into(), choice).map(drop);
    let point = Axis::new(1, 1, 0, 1);
    for axes in [[point; 3], [point, point, Axis::new(37, 3, 1, 1)], SAME, SAME.map(|axis| Axis { stride: 2, ..axis })]
    {
        rig.require(&own_layer(kernel, 3, axes).into(), choice)?;
    }
    rig.require(&Setup::normal(own_layer(kernel, 2, SAME)), choice)?;
    for filter in [5, 7, 9] {
        offer(own_layer(
            kernel,
            2,
            [point, Axis::new(6, filter, filter / 2, 1), Axis::new(19, filter, filter / 2, 1)],
        ))?;
    }
    windows().try_for_each(|(axes, mode)| offer(Case { mode, ..own_layer(kernel, 2, axes) }))?;
    for (groups, c, k) in [(1, 1, 1), (7, 1, 1), (8, 1, 3), (16, 2, 1), (24, 3, 5), (40, 4, 4), (3, 16, 8), (1, 40, 72)]
    {
        let case = Case { groups, ..case_for(kernel, [2, groups * c, groups * k], SAME) };
        offer(case.clone())?;
        offer(fused(case)?)?;
    }
    epilogues(rig, choice, |axes| own_layer(kernel, 3, axes))?;

    // Every block goes round several times.
    let large = own_layer(kernel, 150, [point, Axis::new(29, 3, 1, 1), Axis::new(31, 3, 1, 1)]);
    rig.require(&fused(large.clone())?.into(), choice.dependent_launch(false))?;
    rig.offer(&large.clone().into(), choice.max_sms(20))?;
    for slices in [1, 7, 1000] {
        rig.offer(&large.clone().into(), choice.split(Split::Parallel(slices)))?;
    }
    let run = || rig.offer(&Setup::normal(own_layer(kernel, 9, SAME)), choice);
    rig.ensure_same_bits([run()?, run()?], "the same call gave different bits")
}

/// Windows that hang over every edge of every tensor.
pub fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (choice, small) =
        (Choice::default().kernel(kernel), [Axis::new(2, 2, 1, 1), Axis::new(3, 2, 1, 1), Axis::new(5, 3, 2, 1)]);
    for axes in [small, small.map(|axis| Axis { stride: 2, ..axis })] {
        rig.require(&own_layer(kernel, 2, axes).into(), choice)?;
        rig.offer(&fused(Case { groups: 8, ..case_for(kernel, [2, 24, 40], axes) })?.into(), choice)?;
    }
    // One team takes several tiles in turn.
    let long = own_layer(kernel, 3, [SAME[0], Axis::new(20, 3, 1, 1), Axis::new(20, 3, 1, 1)]);
    rig.offer(&long.into(), choice.max_sms(6)).map(drop)
}

/// Only the problems that a kernel of the family takes are counted.
fn run_random(rig: &Rig, family: Family, pass: ConvKind, seed: u64) -> Result<()> {
    let is_own = |kernel: &&Kernel| (kernel.instance().family, kernel.instance().conv_kind) == (family, Some(pass));
    let kernels: Vec<_> = selected(KINDS).filter(is_own).filter(|kernel| rig.runs_here(kernel)).collect();
    let (rng, mut left) = (&mut Rng::with_seed(seed), PROBLEMS_PER_SEED);
    for _ in 0..20 * PROBLEMS_PER_SEED {
        let Some(&kernel) = rng.choice(&kernels).filter(|_| left > 0) else { return Ok(()) };
        let (groups, widths) = match (family, rng.u8(..3)) {
            (_, 0) => (8 * rng.u64(1..=20), [1; 2]),
            (Family::Direct, _) => (rng.u64(1..=70), [pick(rng, [1, 1, 2, 3]), pick(rng, [1, 2, 3, 4])]),
            (_, 1) => (8 * rng.u64(1..=3), [rng.u64(1..=9), rng.u64(1..=9)]),
            _ => (rng.u64(1..=4), [8 * rng.u64(1..=4), 8 * rng.u64(1..=5)]),
        };
        let case = random::layer(rng, kernel, groups, widths.map(|width| groups * width));
        let setup = if rng.u8(..4) == 0 { Setup::normal(case) } else { case.into() };
        left -= usize::from(rig.offer(&setup, Choice::default().kernel(kernel))?.is_some());
    }
    rig.ensure(false, "the family refuses nearly every problem");
    Ok(())
}
