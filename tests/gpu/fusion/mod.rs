//! Gates, and the epilogues of specs: pairs, more matrices and outputs, and reductions.

mod walk;

use std::rc::Rc;

use falchion::{Activation, Choice, DataType, Instance, Kernel, Kind, Layout, Pairing, Split, jit};
use falchion_profiler::engine::Bench;
use falchion_profiler::engine::conv::{self, Axis};
use falchion_profiler::engine::data::DataOptions;
use falchion_profiler::engine::gemm::{Case, Custom, Halves};
use falchion_profiler::engine::verify::{Spoil, Tolerance, Verdict, Verifier, VerifyOptions};
use fastrand::Rng;

use self::walk::Subject;
use crate::epilogues::{CONV_DESIGNS, DESIGNS, ELEMENT_WISE, WRITTEN, random, spec};
use crate::harness::{Result, Rig, Setup, Test, all_selected, pick, random_plan, sanitized, seeded, size};

const SEEDS: u64 = 20;
const EXPRESSIONS_PER_SEED: u64 = 10;

pub fn tests() -> Vec<Test> {
    let gated = kernels_with_gates();
    let mut all: Vec<_> = gated.iter().map(|kernel| Test::of_kernel("fusion::gate", kernel, gate)).collect();
    all.extend(sanitized(&gated, small_gates).into_iter().map(|test| test.suffixed("::gate")));
    all.extend(seeded("fusion::random_gates", 10, random_gates));
    for &(name, design) in DESIGNS {
        all.push(Test::new(format!("fusion::written::{name}"), move |rig| written(rig, design)));
        all.push(Test::new(format!("sanitizer::fusion::{name}"), move |rig| small_written(rig, design)));
    }
    let conv = |&(name, design)| Test::new(format!("fusion::conv::{name}"), move |rig| convolution(rig, design));
    all.extend(CONV_DESIGNS.iter().map(conv));
    all.extend(seeded("fusion::expressions", SEEDS, drawn));
    all.push(Test::new("fusion::indices_are_exact_or_refused", far_indices));
    all.push(Test::new("fusion::both_references_judge_alike", references));
    all
}

fn kernels_with_gates() -> Vec<&'static Kernel> {
    let gates = |kernel: &&Kernel| {
        let Instance { kind, types, layouts, .. } = kernel.instance();
        matches!(kind, Kind::Gemm | Kind::GroupedGemm)
            && [layouts.a, layouts.b.transposed()][usize::from(layouts.d == Layout::Column)] == Layout::Row
            && types.d != DataType::S32
            && !types.d.is_complex()
            && types.a != DataType::Bf16x6
    };
    all_selected().filter(gates).collect()
}

/// The kernels of `spec` that this GPU runs.
fn compile(rig: &Rig, spec: &str) -> Vec<&'static Kernel> {
    rig.doing(format_args!("compiling {spec}"));
    let compiled = jit::compile_text(spec).inspect_err(|error| rig.ensure(false, error));
    let kernels = compiled.map(|compiled| compiled.kernels()).unwrap_or_default();
    // They bring the kernels that pack and compress their operands.
    rig.session.handle().dispatcher_mut().add_kernels(kernels);
    kernels.iter().filter(|kernel| rig.runs_here(kernel)).collect()
}

fn gated(case: Case, activation: Activation, pairing: Pairing, halves: Halves) -> Case {
    let mut case = Case { halves, ..case };
    (case.epilogue.activation, case.epilogue.gate) = (Some(activation), Some(pairing));
    case
}

const ARRANGEMENTS: [(Activation, Pairing, Halves); 4] = [
    (Activation::Silu, Pairing::Adjacent, Halves::Together),
    (Activation::Gelu, Pairing::Halves, Halves::Together),
    (Activation::Silu, Pairing::Halves, Halves::GateFirst),
    (Activation::Silu, Pairing::Halves, Halves::UpFirst),
];

fn gate(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let subject = Subject::new(rig, kernel, 2);
    for (index, (activation, pairing, halves)) in ARRANGEMENTS.into_iter().enumerate() {
        let bare = |size| gated(subject.case(size), activation, pairing, halves);
        subject.sizes(bare)?;
        let words = ["bias_scalerow_scalecolumn_scaled", "biasrow_scale", "bias", "bias_scalecolumn"][index];
        let mut fused = Case { alpha: 0.125, ..subject.case(subject.ragged()).with_epilogue(words)? };
        fused = gated(fused, [Activation::GeluErf, Activation::Relu][index % 2], pairing, halves);
        subject.options(&if index % 3 == 0 { bare(subject.ragged()) } else { fused.clone() })?;
        subject.check(&fused, Split::None)?;
    }
    Ok(())
}

fn random_gates(rig: &Rig, seed: u64) -> Result<()> {
    let (rng, mut kernels) = (&mut Rng::with_seed(seed), kernels_with_gates());
    kernels.retain(|kernel| rig.runs_here(kernel));
    for _ in 0..100 {
        let Some(&kernel) = rng.choice(&kernels) else { break };
        let (subject, (activation, pairing, halves)) = (Subject::new(rig, kernel, 2), pick(rng, ARRANGEMENTS));
        let mut case = subject.case([300, 700, 700].map(|limit| size(rng, limit)));
        // No kernel with a gate reads such inputs where they lie.
        if kernel.instance().kind == Kind::Gemm && case.scales.is_none() && rng.u8(..4) == 0 {
            case.a = case.a.transposed();
        }
        let case =
            case.with_epilogue(pick(rng, ["none", "bias", "biasrow_scale", "bias_scalerow_scalecolumn_scaled"]))?;
        let setup = subject.setup(&gated(Case { alpha: 0.125, ..case }, activation, pairing, halves));
        rig.offer(&setup, random_plan(rng, Choice::default().kernel(kernel)))?;
        rig.require(&setup, Choice::default())?;
    }
    Ok(())
}

fn small_gates(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let subject = Subject::new(rig, kernel, 2);
    ARRANGEMENTS.into_iter().try_for_each(|(activation, pairing, halves)| {
        subject.small(|size| gated(subject.case(size), activation, pairing, halves))
    })
}

fn subject<'a>(rig: &'a Rig, kernel: &'static Kernel) -> Subject<'a> {
    let pairing = kernel.instance().epilogue.as_ref().and_then(|epilogue| epilogue.pairing);
    Subject::new(rig, kernel, pairing.map_or(1, |pairing| 2 * pairing.distance(2) as u64))
}

fn written(rig: &Rig, design: &str) -> Result<()> {
    for kernel in compile(rig, &spec(design, WRITTEN)) {
        let subject = subject(rig, kernel);
        let case = |size| Case { alpha: 0.25, beta: -0.5, ..subject.case(size) };
        subject.sizes(case)?;
        subject.options(&case(subject.ragged()))?;
        let mut other = Case { beta: 0.0, ..case(subject.ragged()) };
        for (is_transposed, offset) in [(true, 0), (false, 1)] {
            other.epilogue.custom = other.epilogue.custom.map(|custom| custom.laid_out(is_transposed, offset));
            subject.check(&other, Split::None)?;
        }
        if other.pairing() == Some(Pairing::Halves) && kernel.instance().kind != Kind::SparseGemm {
            subject.sizes(|size| Case { halves: Halves::GateFirst, ..case(size) })?;
            subject.sizes(|size| Case { halves: Halves::UpFirst, ..case(size) })?;
        }
    }
    Ok(())
}

fn small_written(rig: &Rig, design: &str) -> Result<()> {
    rig.place_exactly();
    for kernel in compile(rig, &spec(design, WRITTEN)) {
        let subject = subject(rig, kernel);
        subject.small(|size| Case { beta: 0.5, ..subject.case(size) })?;
    }
    rig.forget_operands();
    Ok(())
}

fn drawn(rig: &Rig, seed: u64) -> Result<()> {
    for index in seed * EXPRESSIONS_PER_SEED..(seed + 1) * EXPRESSIONS_PER_SEED {
        let rng = &mut Rng::with_seed(index);
        for kernel in compile(rig, &spec(DESIGNS[index as usize % DESIGNS.len()].1, &[&random(index)])) {
            let (subject, pinned) = (subject(rig, kernel), Choice::default().kernel(kernel));
            for _ in 0..3 {
                let setup = subject.setup(&subject.case([400, 400, 200].map(|limit| size(rng, limit))));
                if rig.offer(&setup, random_plan(rng, pinned))?.is_none() {
                    rig.require(&setup, pinned)?;
                }
            }
        }
    }
    Ok(())
}

fn convolution(rig: &Rig, design: &str) -> Result<()> {
    for kernel in compile(rig, &spec(design, &[ELEMENT_WISE])) {
        let (instance, pinned) = (kernel.instance(), Choice::default().kernel(kernel));
        // The last filter has twice as many elements as there are filters, as a gate's B has columns.
        for (stride, groups, filters) in [(1, 1, 256), (2, 1, 256), (1, 2, 256), (1, 1, 9 * 128 / 2)] {
            let axes = [Axis::new(3, 2, 1, 1), Axis::new(13, 3, 1, stride), Axis::new(11, 3, 1, stride)];
            let (axes, pass) =
                (&axes[usize::from(instance.kind == Kind::Conv2d)..], instance.conv_kind.expect("it has one"));
            let mut case = conv::Case {
                groups,
                alpha: 0.25,
                beta: 2.0,
                ..conv::Case::new(pass, instance.types.a, [3, 128, filters], axes)
            };
            case.epilogue.custom = Custom::of_instance(instance);
            let setup = Setup::normal(case);
            if groups == 1 {
                rig.require(&setup, pinned)?;
            }
            [Split::None, Split::Serial(2), Split::Parallel(3)]
                .iter()
                .try_for_each(|&split| rig.offer(&setup, pinned.split(split)).map(drop))?;
        }
    }
    Ok(())
}

fn far_indices(rig: &Rig) -> Result<()> {
    let spec = "kernels: [{operation: gemm, arch: sm_80, types: {a: bf16}, layouts: {a: row, b: column}, tile: 128x16x32, \
                stages: 3, epilogue: {name: last_row, expression: 'acc + (row - 16777215)'}}]";
    for kernel in compile(rig, spec) {
        let (case, pinned) = (|m| Case::of_instance(kernel.instance(), [m, 1, 1]), Choice::default().kernel(kernel));
        rig.require(&Setup::normal(case(1 << 24)), pinned)?;
        let bench = Bench::new(
            rig.session,
            Rc::new(case((1 << 24) + 2)),
            &DataOptions { copies: Some(1), ..DataOptions::default() },
        )?;
        let outcome = bench.falchion(pinned).and_then(|(call, _)| bench.submit(&call, Tolerance::Derived));
        rig.ensure(outcome.is_err_and(|error| error.to_string().contains("`row` or `column`")), "it was not refused");
    }
    Ok(())
}

/// Each passes the kernel, and fails it once a value of its last output is spoilt.
fn references(rig: &Rig) -> Result<()> {
    let designs = DESIGNS.iter().filter(|(name, _)| ["transposed", "grouped", "simt"].contains(name));
    for kernel in designs.flat_map(|(_, design)| compile(rig, &spec(design, WRITTEN))) {
        let subject = subject(rig, kernel);
        let Setup { case, .. } = subject.setup(&Case { beta: 0.5, ..subject.case([37, 100, 40]) });
        let bench = falchion_profiler::engine::Bench::new(
            rig.session,
            case,
            &DataOptions { copies: Some(1), ..DataOptions::default() },
        )?;
        let (ours, plan) = bench.falchion(Choice::default().kernel(kernel))?;
        for (spoil, wanted) in [(None, Verdict::Passed), (Some(Spoil::Error), Verdict::Incorrect)] {
            if rig.announce(bench.workload(), &plan) {
                let options =
                    VerifyOptions { verifiers: vec![Verifier::Device, Verifier::Host], spoil, ..Default::default() };
                let found = bench.verify(&ours, &options)?;
                rig.ensure(
                    found.checks.iter().all(|check| check.verdict == wanted),
                    format_args!("{wanted:?} was expected: {found}"),
                );
            }
        }
    }
    Ok(())
}
