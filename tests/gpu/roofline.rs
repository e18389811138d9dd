//! Ceilings, CUPTI's counts and a user's regions. Where the machine keeps its counters to itself,
//! the tests check that this is said, and that declared numbers take their place.

use falchion::DataType::{self, F16, F32, F64};
use falchion::{Choice, Family, Kernel, Split};
use falchion_profiler::engine::Workload;
use falchion_profiler::engine::data::DataOptions;
use falchion_profiler::engine::gemm::Case;
use falchion_profiler::roofline::gpu;
use falchion_roofline::{Arithmetic, Level, Options, Recorder, Region, Source};

use crate::harness::{Result, Rig, Test};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("roofline::every_ceiling_is_found_and_possible", ceilings),
        // One test, since only one process at a time can hold the counters.
        Test::new("roofline::counts_are_the_padded_product", |rig| counts(rig).and_then(|()| counted_regions(rig))),
        Test::new("roofline::declared_regions_list_their_kernels", declared_regions),
    ]
}

fn ceilings(rig: &Rig) -> Result<()> {
    let (info, mut unavailable) = (rig.session.info(), Vec::new());
    rig.doing("measuring the ceilings");
    let machine = gpu::measure(rig.session.gpu(), &mut unavailable)?;
    rig.ensure(unavailable.is_empty(), format_args!("{unavailable:?}"));
    let levels: Vec<_> = machine.bandwidth.iter().map(|ceiling| ceiling.level).collect();
    rig.ensure(levels == [Level::Shared, Level::L1, Level::L2, Level::Dram], format_args!("found {levels:?}"));
    // Other work can only slow a probe, so a rate above the hardware's means that its work is miscounted.
    let gigacycles = f64::from(info.multiprocessors) * f64::from(info.sm_clock_khz) * 1e-6;
    for (arithmetic, per_cycle) in [
        (Arithmetic::F16, 512.0),
        (Arithmetic::F32, 256.0),
        (Arithmetic::F64, 128.0),
        (Arithmetic::TensorBf16, 4096.0),
        (Arithmetic::TensorTf32, 2048.0),
        (Arithmetic::TensorF64, 256.0),
        (Arithmetic::TensorInt8, 8192.0),
    ] {
        let rate = machine.gflop_per_s(arithmetic);
        let is_possible =
            |rate: f64| rate > 0.0 && (info.compute_capability != 90 || rate < 1.02 * per_cycle * gigacycles);
        rig.ensure(rate.is_some_and(is_possible), format_args!("{arithmetic} reaches {rate:?} GFLOP/s"));
    }
    Ok(())
}

/// The first kernel that sums in `accum`, with inputs of the same type, and what it computes with.
fn kernel_of(rig: &Rig, accum: DataType) -> Option<(&'static Kernel, Arithmetic)> {
    let is_meant = |kernel: &&Kernel| [kernel.instance().types.a, kernel.instance().types.accum] == [accum; 2];
    let kernel = falchion::kernels()
        .iter()
        .filter(|kernel| kernel.instance().kind == falchion::Kind::Gemm)
        .filter(is_meant)
        .find(|kernel| rig.runs_here(kernel))?;
    let arithmetic = match (accum, kernel.instance().family) {
        (F32, Family::Simt) => Arithmetic::F32,
        (F32 | F64, _) => Arithmetic::TensorF64,
        _ => Arithmetic::TensorF16,
    };
    Some((kernel, arithmetic))
}

fn recorder(rig: &Rig, options: &Options) -> Result<Recorder> {
    Ok(Recorder::gpu(rig.session.gpu().stream().context(), options)?)
}

fn counts(rig: &Rig) -> Result<()> {
    const SIZES: [u64; 3] = [1000, 1000, 2048];
    rig.doing("looking for counters");
    let has_counters = recorder(rig, &Options::new().precisions([]))?.unavailable().is_empty();
    for (kernel, arithmetic) in [F16, F32, F64].into_iter().filter_map(|accum| kernel_of(rig, accum)) {
        let (instance, case) = (kernel.instance(), Case::of_instance(kernel.instance(), SIZES));
        let bench = rig.session.prepare(&case, &DataOptions { copies: Some(1), ..DataOptions::default() })?;
        let (contender, plan) = bench.falchion(Choice::default().kernel(kernel).split(Split::None))?;
        rig.announce(&case, &plan);
        bench.run_once(&contender)?;
        // The second count finds the counters set up, and must not hold the first.
        let count = || rig.session.counters().count(&bench, &contender, arithmetic);
        let counted = count().and_then(|_| count());
        rig.session.counters().release();
        if !has_counters {
            rig.ensure(counted.is_err(), "there are no counters, and yet there are counts");
            continue;
        }
        let (tile, cluster) = (instance.tile, instance.cluster);
        let grains = [tile.m * cluster.m, tile.n * cluster.n, tile.k];
        let padded = SIZES.iter().zip(grains).map(|(size, grain)| size.next_multiple_of(grain.into()) as f64);
        let (expected, point) = (2.0 * padded.product::<f64>(), counted?);
        let is_right = (point.total_flops() / expected - 1.0).abs() < 0.01 && point.bytes.len() == 4;
        rig.ensure(is_right, format_args!("expected {expected} flops and four levels, found {point:?}"));
    }
    Ok(())
}

/// `outer`, which launches an sgemm itself and in each of two laps of `inner`, and one launch's flops.
fn record(rig: &Rig, recorder: &mut Recorder) -> Result<(Region, f64)> {
    let (kernel, _) = kernel_of(rig, F32).expect("the default build has sgemm");
    let tile = kernel.instance().tile;
    let case = Case::of_instance(kernel.instance(), [2 * tile.m, 2 * tile.n, 1024].map(u64::from));
    let bench = rig.session.prepare(&case, &DataOptions { copies: Some(1), ..DataOptions::default() })?;
    let (contender, plan) = bench.falchion(Choice::default().kernel(kernel).split(Split::None))?;
    rig.announce(&case, &plan);
    bench.run_once(&contender)?;
    let launch = |recorder: &mut Recorder| {
        recorder.declare_flops(Arithmetic::F32, case.flops() as u64);
        contender.enqueue(0)
    };
    recorder.start("outer")?;
    launch(recorder)?;
    for _ in 0..2 {
        recorder.start("inner")?;
        launch(recorder)?;
        recorder.stop("inner")?;
    }
    recorder.stop("outer")?;

    let outer = recorder.regions().remove(0);
    if recorder.unavailable().iter().all(|missing| missing.what != "list of kernels") {
        let listed = |region: &Region, launches| {
            let kernels = region.kernels.iter().map(|entry| (&*entry.label, entry.laps.count));
            kernels.eq([(kernel.name(), launches)]) && region.kernels[0].laps.min_seconds > 0.0
        };
        rig.ensure(listed(&outer, 1) && listed(&outer.children[0], 2), format_args!("wrong kernels in {outer:?}"));
    }
    Ok((outer, case.flops()))
}

fn ensure_flops(rig: &Rig, region: &Region, expected: f64, source: Source) {
    let flops = region.point.flops.get(&Arithmetic::F32);
    let is_right = flops.is_some_and(|flops| flops.source == source && (flops.value / expected - 1.0).abs() < 0.01);
    rig.ensure(is_right, format_args!("expected {expected} {source} flops, found {:?}", region.point));
}

fn counted_regions(rig: &Rig) -> Result<()> {
    const BLOCKS: &str = "sm__ctas_launched.sum";
    let mut recorder = recorder(rig, &Options::new().precisions([Arithmetic::F32, Arithmetic::F64]).counter(BLOCKS))?;
    let (outer, flops) = record(rig, &mut recorder)?;
    let has_counters = recorder.unavailable().is_empty();
    let source = if has_counters { Source::Cupti } else { Source::Declared };
    ensure_flops(rig, &outer, 3.0 * flops, source);
    ensure_flops(rig, &outer.children[0], flops, source);
    let blocks = outer.children[0].point.counters.get(BLOCKS).map(|blocks| blocks.value);
    rig.ensure(blocks == has_counters.then_some(4.0), format_args!("{blocks:?} blocks were counted"));
    Ok(())
}

fn declared_regions(rig: &Rig) -> Result<()> {
    let mut first = recorder(rig, &Options::new().declared_only())?;
    let (outer, flops) = record(rig, &mut first)?;
    ensure_flops(rig, &outer, 3.0 * flops, Source::Declared);
    rig.ensure(recorder(rig, &Options::new()).is_err(), "a second recorder was allowed");
    Ok(())
}
