//! Measures the CPU's ceilings, with nothing but a clock.

pub mod caches;
pub mod simd;

use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{panic, thread};

use falchion_roofline::{Level, Processor, Quantity, Source, Unavailable};

use self::caches::Cache;
use self::simd::{Block, Simd};
use super::{Arithmetic, ComputeCeiling, Machine, Sample, WorkingSetSweep};

/// Far longer than it takes threads to wake, and short enough for some trials to go undisturbed.
const TRIAL: Duration = Duration::from_millis(2);
const COMPUTE_TRIALS: usize = 32;
const READ_TRIALS: usize = 4;
/// What one thread reads, at least.
const SMALLEST_BYTES: u64 = 8 << 10;
/// Bounds on the working set that stands for DRAM, which is four times all the caches.
const DRAM_BYTES: (u64, u64) = (128 << 20, 4 << 30);

/// The ceilings on all threads, and then on one. What cannot be measured is added to `unavailable`.
pub fn measure(unavailable: &mut Vec<Unavailable>) -> Vec<Machine> {
    let Some(simd) = Simd::available().into_iter().next() else {
        unavailable.push(Unavailable::new("CPU ceilings", "they are measured only on x86-64 and AArch64"));
        return Vec::new();
    };
    let caches = caches::read("/sys/devices/system/cpu".as_ref());
    if caches.is_empty() {
        unavailable.push(Unavailable::new("CPU cache ceilings", "the system does not list its caches' sizes"));
    }
    let all = thread::available_parallelism().map_or(1, usize::from);
    let cached: u64 = caches.iter().map(|cache| cache.most_bytes(all)).sum();
    let dram_bytes = (4 * cached).clamp(DRAM_BYTES.0, DRAM_BYTES.1).next_power_of_two();
    let mut memory = Vec::new();
    match memory.try_reserve_exact(dram_bytes as usize / size_of::<Block>()) {
        // Writing gives each page memory of its own.
        Ok(()) => memory.resize(dram_bytes as usize / size_of::<Block>(), Block::ONES),
        Err(_) => unavailable.push(Unavailable::new("CPU bandwidth", format!("{} MiB are not free", dram_bytes >> 20))),
    }
    let mut machine = |threads: usize| {
        let mut machine = Machine {
            processor: Processor::Cpu,
            name: falchion_roofline::__private::cpu_name(),
            threads: Some(threads as u32),
            compute: compute(simd, threads),
            ..Machine::default()
        };
        if !memory.is_empty() {
            add_bandwidth(sweep(simd, &memory, threads), &caches, &mut machine, unavailable);
        }
        machine
    };
    [all, 1][..all.min(2)].iter().map(|&threads| machine(threads)).collect()
}

fn compute(simd: Simd, threads: usize) -> Vec<ComputeCeiling> {
    const PRECISIONS: [Arithmetic; 2] = [Arithmetic::F32, Arithmetic::F64];
    let work = |_thread, job: usize| simd.multiply_add(PRECISIONS[job], 1 << 15).flops;
    let rates = best_rates(threads, PRECISIONS.len(), COMPUTE_TRIALS, &work);
    let ceiling = |(arithmetic, rate)| ComputeCeiling {
        arithmetic,
        instruction: format!("{simd} multiply-add"),
        gflop_per_s: Quantity::new(rate, Source::Timed),
        clock_mhz: None,
    };
    PRECISIONS.into_iter().zip(rates).map(ceiling).collect()
}

/// Each thread reads a part of `memory` of its own, in sizes that double.
fn sweep(simd: Simd, memory: &[Block], threads: usize) -> WorkingSetSweep {
    let part = memory.len() / threads;
    let doubling = std::iter::successors(Some(SMALLEST_BYTES as usize / size_of::<Block>()), |size| Some(2 * size));
    let sample = |blocks: usize| {
        let bytes = blocks * size_of::<Block>();
        // The clock is read only once in a few mebibytes.
        let passes = (4_usize << 20).div_ceil(bytes);
        let work = |thread: usize, _job| {
            simd.read(&memory[thread * part..][..blocks], passes);
            (passes * bytes) as u64
        };
        Sample { working_set_bytes: (threads * bytes) as u64, gb_per_s: best_rates(threads, 1, READ_TRIALS, &work)[0] }
    };
    let samples = doubling.take_while(|&blocks| blocks < part).chain([part]).map(sample).collect();
    WorkingSetSweep { instruction: format!("{simd} loads"), samples }
}

/// A level's ceiling is the best of the sizes that fit in it and are twice too large for the one before.
fn add_bandwidth(sweep: WorkingSetSweep, caches: &[Cache], machine: &mut Machine, unavailable: &mut Vec<Unavailable>) {
    let (threads, mut smallest) = (machine.threads.unwrap_or(1) as usize, 0);
    for cache in caches {
        match sweep.ceiling(cache.level, smallest..=cache.least_bytes(threads)) {
            Some(ceiling) => machine.bandwidth.push(ceiling),
            None => unavailable.push(Unavailable::new(
                format_args!("{} ceiling of {machine}", cache.level),
                "it is hardly larger than the level before it",
            )),
        }
        smallest = 2 * cache.most_bytes(threads);
    }
    let largest = sweep.samples.last().map_or(0, |sample| sample.working_set_bytes);
    machine.bandwidth.extend(sweep.ceiling(Level::Dram, largest..=largest));
    machine.sweeps.push(sweep);
}

/// For each of `jobs`, the work a nanosecond of its best trial. Jobs take turns, and in a trial every
/// thread repeats `work(thread, job)`, which returns how much it did.
fn best_rates(threads: usize, jobs: usize, trials: usize, work: &(dyn Fn(usize, usize) -> u64 + Sync)) -> Vec<f64> {
    // A strict alternation can fall in step with the scheduler of a busy machine, and starve one job.
    let job_of = |turn: usize| turn.count_ones() as usize % jobs;
    let barrier = &Barrier::new(threads);
    let trial = |thread, job| {
        barrier.wait();
        let (start, mut done) = (Instant::now(), 0);
        while start.elapsed() < TRIAL || done == 0 {
            done += work(thread, job);
        }
        (start, Instant::now(), done)
    };
    // Threads that wake each other end up on one core, and trials are too short for the scheduler to part them.
    // With cores to spare, it knows better which of them are free.
    let cores = core_affinity::get_core_ids().filter(|cores| cores.len() == threads);
    let log = &|thread: usize| {
        if let Some(cores) = &cores {
            core_affinity::set_for_current(cores[thread]);
        }
        (0..jobs * trials).map(|turn| trial(thread, job_of(turn))).collect()
    };
    let logs: Vec<Vec<_>> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|thread| scope.spawn(move || log(thread))).collect();
        running.into_iter().map(|log| log.join().unwrap_or_else(|panic| panic::resume_unwind(panic))).collect()
    });
    // From the first start to the last end, so that threads which take turns on one core count once.
    let rate = |turn: usize| {
        let all = logs.iter().map(|log| log[turn]).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 + b.2));
        all.map_or(0.0, |(start, end, done)| done as f64 / (end - start).as_nanos() as f64)
    };
    (0..jobs).map(|job| (0..jobs * trials).filter(|&turn| job_of(turn) == job).map(rate).fold(0.0, f64::max)).collect()
}
