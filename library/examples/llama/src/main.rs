//! The four products of a Llama-3-8B layer on falchion, checked and timed beside cuBLASLt.
//!
//! `layer.rs` is what an application would write. The rest is the comparison.
//!
//! ```console
//! $ cargo run --release -p example-llama
//! ```

mod cublaslt;
mod layer;
mod serving;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::Instant;

use example_bench::{Bench, Call, Checklist, Operands, Reference, Result, host_us};
use falchion::Handle;
use falchion::cudarc::driver::CudaStream;
use falchion::half::bf16;

use cublaslt::{CublasLt, Matmul};

struct Projection {
    name: &'static str,
    n: usize,
    k: usize,
    /// 1 where the residual is added in place.
    beta: f64,
}

const LAYER: [Projection; 4] = [
    Projection { name: "qkv", n: 6144, k: 4096, beta: 0.0 },
    Projection { name: "output", n: 4096, k: 4096, beta: 1.0 },
    Projection { name: "gate, up", n: 28672, k: 4096, beta: 0.0 },
    Projection { name: "down", n: 4096, k: 14336, beta: 1.0 },
];
const TOKENS: [usize; 6] = [1, 16, 64, 128, 512, 3000];
/// The elements of each product that are computed in f64.
const SAMPLES: usize = 16384;
const REPEATS: usize = 100;
const STEPS: usize = 10_000;

struct Program {
    stream: Arc<CudaStream>,
    handle: Handle,
}

impl Program {
    fn run(&self, beta: f64, Operands { sizes, x, w, y }: &mut Operands) -> Result {
        Ok(layer::linear(&self.handle, &self.stream, *sizes, [x, w], beta, y)?)
    }

    fn step(&self, operands: &mut [Operands]) -> Result {
        LAYER.iter().zip(operands).try_for_each(|(projection, operands)| self.run(projection.beta, operands))
    }
}

/// One product's figures. Each pair is falchion's, then cuBLASLt's.
struct Row {
    gpu_us: [f64; 2],
    host_us: [f64; 2],
    /// cuBLASLt's host time when each call makes descriptors and asks the heuristic, as cudarc's `matmul` does.
    unprepared_us: f64,
    error: [f64; 2],
    /// Whether the two agree on every element, sampled or not.
    agrees: bool,
    repeats: bool,
}

fn main() -> ExitCode {
    Checklist::run(|list| {
        check_source(list);
        let program = start(example_bench::stream()?, list)?;
        let bench = Bench::new(&program.stream)?;
        check_decoding(&program, &bench, list)?;
        let loaded = std::fs::read_to_string("/proc/self/maps")?;
        let alone = !loaded.contains("libcublas") && !loaded.contains("libnvrtc");
        list.check(alone, "all of that ran with neither cuBLAS nor NVRTC loaded");

        let peer = CublasLt::open(&program.stream)?;
        println!("\n    m product     GPU us cuBLASLt  ratio  host us cuBLASLt  RMS error  cuBLASLt");
        let mut rows = Vec::new();
        for m in TOKENS {
            for projection in &LAYER {
                rows.push(measure(&program, &peer, &bench, m, projection)?);
            }
        }
        println!();
        check_rows(&rows, list);
        serving::new_prompts(&program, &bench, list)?;
        serving::busy_gpu(&program, &peer, &bench, list)
    })
}

fn check_source(list: &mut Checklist) {
    let source = include_str!("layer.rs");
    // One more line makes the handle, and one names the dependency.
    let lines = source.lines().count() + 2;
    list.check(
        lines <= 30 && source.contains("#![forbid(unsafe_code)]") && !source.contains("Choice"),
        format!("one dependency and {lines} lines (at most 30), with no tile named and no `unsafe`"),
    );
}

/// Makes the handle and the first call, before anything else has warmed the driver.
fn start(stream: Arc<CudaStream>, list: &Checklist) -> Result<Program> {
    let sizes @ [m, n, k] = [16, LAYER[0].n, LAYER[0].k];
    let (x, w, y) = (stream.alloc_zeros(m * k)?, stream.alloc_zeros(n * k)?, stream.alloc_zeros(m * n)?);
    let mut operands = Operands { sizes, x, w, y };
    stream.synchronize()?;

    let start = Instant::now();
    let program = Program { handle: Handle::new(&stream)?, stream };
    let handle_ms = start.elapsed().as_secs_f64() * 1e3;
    program.run(0.0, &mut operands)?;
    program.stream.synchronize()?;
    let all_ms = start.elapsed().as_secs_f64() * 1e3;
    let gpu = &program.handle.dispatcher().device().name;
    list.report(format!("the first result on {gpu} took {all_ms:.2} ms, {handle_ms:.2} of them to make the handle"));
    Ok(program)
}

fn same_bits(left: &[bf16], right: &[bf16]) -> bool {
    left.iter().map(|value| value.to_bits()).eq(right.iter().map(|value| value.to_bits()))
}

fn check_decoding(program: &Program, bench: &Bench, list: &mut Checklist) -> Result {
    let operands = LAYER.iter().map(|projection| bench.operands([1, projection.n, projection.k]));
    let mut operands = operands.collect::<Result<Vec<_>>>()?;
    // Captured before these problems have ever run.
    let graph = bench.capture(|| program.step(&mut operands))?;
    let mut direct = Vec::new();
    for (projection, operands) in LAYER.iter().zip(&mut operands) {
        direct.push(bench.repeat(operands, 1, &|operands| program.run(projection.beta, operands))?.0);
    }
    graph.launch()?;
    let replayed = operands.iter().map(|operands| bench.download(&operands.y)).collect::<Result<Vec<_>>>()?;
    let same = direct.iter().zip(&replayed).all(|(direct, replayed)| same_bits(direct, replayed));
    list.check(same, "the m=1 layer replays as one graph, with the bits of direct calls");

    let free_bytes = || program.stream.synchronize().and_then(|()| program.stream.context().mem_get_info());
    let (before, _) = free_bytes()?;
    (0..STEPS).try_for_each(|_| program.step(&mut operands))?;
    let (after, _) = free_bytes()?;
    list.check(after >= before, format!("device memory is flat over {STEPS} steps: {before} bytes free, then {after}"));
    Ok(())
}

fn fastest(peer: &CublasLt, bench: &Bench, beta: f64, rotation: &mut [Operands]) -> Result<Matmul> {
    let mut algorithms = peer.algorithms(rotation[0].sizes, 8)?;
    algorithms.retain(|algorithm| peer.run(algorithm, beta, &mut rotation[0]).is_ok());
    let runs: Vec<_> = algorithms.iter().map(|each| move |set: &mut Operands| peer.run(each, beta, set)).collect();
    let calls: Vec<_> = runs.iter().map(|run| run as Call<'_>).collect();
    let timed = algorithms.iter().zip(bench.gpu_us(rotation, &calls, 3)?);
    Ok(*timed.min_by(|left, right| left.1.total_cmp(&right.1)).ok_or("cuBLASLt has no algorithm")?.0)
}

fn measure(program: &Program, peer: &CublasLt, bench: &Bench, m: usize, projection: &Projection) -> Result<Row> {
    let Projection { name, n, k, beta } = *projection;
    let mut rotation = bench.rotation([m, n, k])?;
    let algorithm = fastest(peer, bench, beta, &mut rotation)?;
    let calls: [Call<'_>; 2] = [&|set| program.run(beta, set), &|set| peer.run(&algorithm, beta, set)];

    let mut fresh = bench.operands([m, n, k])?;
    let reference = Reference::new(bench, &fresh, beta, SAMPLES)?;
    let (ours, repeats) = bench.repeat(&mut fresh, REPEATS, calls[0])?;
    let (theirs, _) = bench.repeat(&mut fresh, 1, calls[1])?;
    // A few last places of the largest values, which are some 6 times the RMS.
    let allowed = reference.rms() as f32 / 8.0;
    let agrees = ours.iter().zip(&theirs).all(|(ours, theirs)| (ours.to_f32() - theirs.to_f32()).abs() <= allowed);

    let times_us = bench.gpu_us(&mut rotation, &calls, 9)?;
    let unprepared =
        |set: &mut Operands| peer.algorithms(set.sizes, 1)?.iter().try_for_each(|a| peer.run(a, beta, set));
    let row = Row {
        gpu_us: [times_us[0], times_us[1]],
        host_us: [host_us(&program.stream, &mut fresh, calls[0])?, host_us(&program.stream, &mut fresh, calls[1])?],
        unprepared_us: host_us(&program.stream, &mut fresh, &unprepared)?,
        error: [reference.error(&ours), reference.error(&theirs)],
        agrees,
        repeats,
    };
    let Row { gpu_us, host_us, error, .. } = row;
    print!("{m:5} {name:9} {:8.1} {:8.1} {:6.3}", gpu_us[0], gpu_us[1], gpu_us[0] / gpu_us[1]);
    println!(" {:8.2} {:8.2} {:10.3e} {:9.3e}", host_us[0], host_us[1], error[0], error[1]);
    Ok(row)
}

/// The largest value, or NaN if any is.
fn worst(values: impl Iterator<Item = f64>) -> f64 {
    values.map(f64::abs).max_by(f64::total_cmp).unwrap_or(f64::NAN)
}

fn check_rows(rows: &[Row], list: &mut Checklist) {
    let worst_ratio = |pair: fn(&Row) -> [f64; 2]| worst(rows.iter().map(pair).map(|[ours, theirs]| ours / theirs));
    let error = worst_ratio(|row| row.error);
    list.check(
        error <= 1.1,
        format!("RMS error against f64 at {SAMPLES} places: {error:.3} of cuBLASLt's (at most 1.1)"),
    );
    list.check(rows.iter().all(|row| row.agrees), "every element agrees with cuBLASLt's");
    list.check(rows.iter().all(|row| row.repeats), format!("{REPEATS} repeats give the same bits"));
    for (m, rows) in TOKENS.iter().zip(rows.chunks(LAYER.len())) {
        let [ours, theirs] = [0, 1].map(|side| rows.iter().map(|row| row.gpu_us[side]).sum::<f64>());
        let (layer, call) = (ours / theirs, worst(rows.iter().map(|row| row.gpu_us[0] / row.gpu_us[1])));
        list.report(format!("m={m}: the layer takes {layer:.3} of cuBLASLt's time, and its worst call {call:.3}"));
    }
    let (host_us, prepared) = (worst(rows.iter().map(|row| row.host_us[0])), worst_ratio(|row| row.host_us));
    let unprepared = worst_ratio(|row| [row.host_us[0], row.unprepared_us]);
    list.report(format!("a repeated call takes at most {host_us:.2} us of host time"));
    list.report(format!("that is {prepared:.2} of a prepared cublasLtMatmul's"));
    list.report(format!("and {unprepared:.2} of a call that also asks the heuristic, as cudarc's does"));
}

#[test]
fn only_results_decide_the_exit_status() {
    let status = |agrees| {
        let (slow, error) = ([100.0, 1.0], [1e-3; 2]);
        let row = Row { gpu_us: slow, host_us: slow, unprepared_us: 1.0, error, agrees, repeats: true };
        Checklist::run(|list| {
            check_rows(&[row], list);
            Ok(())
        })
    };
    assert_eq!([status(true), status(false)], [ExitCode::SUCCESS, ExitCode::FAILURE]);
}
