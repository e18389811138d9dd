//! Tests that need a GPU. Without one they show as ignored.
//!
//! | Name | What it checks |
//! |---|---|
//! | `kernel::NAME` | One kernel at its edges, in every layout, epilogue and split |
//! | `occupancy::NAME` | One kernel's computed occupancy against the driver's |
//! | `case::*` | Problems that have broken other libraries, on every kernel that takes them |
//! | `values::*` | Activations, expression functions and conversions, on every class of value |
//! | `terms::NAME`, `overlap::NAME` | One kernel with infinities and NaNs, and with inputs whose rows overlap |
//! | `limbs::NAME` | One bf16x6 kernel against a plain loop in f32, on values of every size |
//! | `large::*` | Tensors past 2^31 and 2^32 elements |
//! | `streams::*` | One handle on many streams and in many graphs, and views that are leaked |
//! | `sizes::*` | The sizes of CUTLASS's unit tests |
//! | `random::*` | 5,000 seeded problems |
//! | `spgemm::*` | Sparse kernels, 700 seeded problems, and the compressor |
//! | `conv::*` | The same for convolutions: `kernel`, `case`, `sizes` and `random`; `judge` checks the references |
//! | `grouped::*` | Grouped GEMM: each kernel, 500 seeded problems, and graphs |
//! | `along_k::*` | Groups that divide k: each kernel, and 200 seeded problems |
//! | `weights::*` | Quantised weights: each kernel, 500 seeded problems, and every checkpoint format |
//! | `scaled::*` | Block-scaled fp8: each kernel, 500 seeded problems, and quantised results |
//! | `experts::*` | Each grouped kernel's gathers and layers, 500 seeded routings, the parts of a layer, and graphs |
//! | `blas3::*` | Rank updates, trmm and symm: each kernel in every mode, and 500 seeded problems a kind |
//! | `blas_grid::*` | The parameters of the reference BLAS's level-3 testers, in all four types |
//! | `complex::*` | Complex products as limbs, with NaNs and overlapping rows, and against the host and cuBLAS |
//! | `array::*` | Batches by arrays of addresses: each kernel, 500 seeded problems, and a graph |
//! | `spec::*` | Kernels compiled at run time |
//! | `fusion::*` | Each kernel's gates and 1,000 seeded ones; pairs, outputs and reductions in every family; 200 seeded expressions |
//! | `tuner::*` | The tuner in a program's own process, and the kernels that it proposes |
//! | `engine::*` | The profiler's own references and timers |
//! | `reference::*` | Those references on custom epilogues, extreme values, overlapping rows and huge tensors |
//! | `profiler::*` | The profiler command, with kernels that fault and hang |
//! | `roofline::*` | The ceilings, CUPTI's counts, and a user's regions |
//! | `sanitizer::*` | Tiny problems in exact allocations, for `compute-sanitizer` |
//!
//! An argument selects tests by a part of their name. `FALCHION_TEST_KERNELS=PART,PART` also keeps
//! every other kernel out of the tests that walk the manifest, and `FALCHION_TEST_ROUNDS=N` draws N
//! times as many seeded problems. Tests run in worker processes, so a kernel that faults or hangs is
//! named and costs a few seconds.

mod along_k;
mod array;
mod blas3;
mod blas_grid;
mod calls;
mod cases;
#[path = "../checkpoints.rs"]
mod checkpoints;
mod complex;
mod conv;
mod engine;
#[path = "../epilogues.rs"]
mod epilogues;
mod experts;
mod fusion;
mod grouped;
mod harness;
mod kernels;
mod large;
mod limbs;
mod occupancy;
mod profiler;
mod random;
mod references;
mod roofline;
mod scaled;
mod sizes;
mod specs;
mod spgemm;
mod streams;
mod terms;
mod tuner;
mod values;
mod weights;

fn main() -> std::process::ExitCode {
    if let Some(status) = profiler::become_command() {
        return status;
    }
    // Each kernel's own test comes first, so that the others find its PTX in the driver's cache.
    let groups = [
        kernels::tests,
        large::tests,
        occupancy::tests,
        engine::tests,
        references::tests,
        profiler::tests,
        roofline::tests,
        specs::tests,
        fusion::tests,
        tuner::tests,
        calls::tests,
        streams::tests,
        values::tests,
        terms::tests,
        limbs::tests,
        cases::tests,
        sizes::tests,
        random::tests,
        conv::tests,
        grouped::tests,
        along_k::tests,
        scaled::tests,
        experts::tests,
        spgemm::tests,
        weights::tests,
        blas3::tests,
        blas_grid::tests,
        complex::tests,
        array::tests,
        blas3::sanitizer_tests,
    ];
    harness::main(groups.into_iter().flat_map(|group| group()).chain(kernels::sanitizer_tests()).collect())
}
