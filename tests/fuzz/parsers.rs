//! What is fuzzed. Where something is accepted and can be written out, it must also read back the same.

use std::fs;
use std::hint::black_box;
use std::path::Path;

use falchion::{Axis, Choice, CustomEpilogue, DataType, Device, Dispatcher, EpilogueMatrix, Gemm, Layout, Pairing};
use falchion::{Matrix, MatrixMut, Shape, Tuning, VectorInput};
use falchion_generator::__private::Expression;
use falchion_generator::Spec;
use falchion_profiler::cli::CommandLine;
use falchion_profiler::console::Console;
use falchion_profiler::suite;
use falchion_profiler::sweep::Sweep;
use falchion_profiler::sweep::agenda::Planner;
use falchion_profiler::worker::backend::Cuda;

/// A few words on what was accepted, or the refusal.
type Outcome = Result<String, String>;

pub struct Parser {
    pub name: &'static str,
    pub read: fn(&Path) -> Outcome,
}

pub const PARSERS: &[Parser] = &[
    Parser { name: "spec", read: spec },
    Parser { name: "expression", read: expression },
    Parser { name: "flags", read: flags },
    Parser { name: "suite", read: suite },
    Parser { name: "tuning", read: tuning },
];

/// One of each fault that a parser must not have, with a part of how it is reported.
pub const FAULTY: &[(Parser, &str)] = &[
    (Parser { name: "panic", read: |_| panic!("on purpose") }, "on purpose"),
    // A release build wraps round in silence.
    #[cfg(debug_assertions)]
    (Parser { name: "overflow", read: |_| Ok((black_box(u8::MAX) + 1).to_string()) }, "with overflow"),
    (Parser { name: "stack", read: recurse }, "overflowed its stack"),
    (Parser { name: "memory", read: |_| Ok(black_box(String::with_capacity(2 << 30))) }, "allocation"),
    (Parser { name: "exit", read: |_| std::process::exit(0) }, "exit status: 0"),
    (Parser { name: "hang", read: hang }, "no answer"),
];

fn hang(_: &Path) -> Outcome {
    loop {
        std::thread::park();
    }
}

fn recurse(path: &Path) -> Outcome {
    black_box(black_box(recurse as fn(&Path) -> Outcome)(path))
}

impl Parser {
    pub fn samples(&self) -> Vec<Vec<u8>> {
        const SAMPLES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/samples.rs"));
        SAMPLES.iter().filter(|(parser, _)| *parser == self.name).map(|(_, sample)| sample.to_vec()).collect()
    }
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into()
}

fn said(error: impl std::fmt::Display) -> String {
    format!("{error:#}")
}

fn spec(path: &Path) -> Outcome {
    let spec = Spec::read(path).map_err(said)?;
    let step = spec.instances().len() / 3 + 1;
    let some: Vec<_> = spec.instances().iter().step_by(step).cloned().collect();
    assert_eq!(Spec::parse("written", &Spec::yaml_for(&some)).unwrap().instances(), some);
    assert!(some.iter().all(|instance| falchion_generator::__private::rendered_bytes(instance) > 0));
    let rules = spec.dropped().iter().take(2).map(|dropped| dropped.rule.to_owned());
    Ok(rules.chain(some.first().map(ToString::to_string)).collect::<Vec<_>>().join(" "))
}

fn expression(path: &Path) -> Outcome {
    let text = text(path).to_ascii_lowercase();
    // What a sample mentions decides what is declared.
    let (has_pairs, has_output) = (text.contains("acc.0"), text.contains("out"));
    let mut epilogue = CustomEpilogue::bare("fuzzed", &text);
    epilogue.vectors.to_mut().push(VectorInput::from_fields("gain".into(), Axis::PerRow));
    epilogue.scalars.to_mut().push("limit".into());
    epilogue.matrices.to_mut().push(EpilogueMatrix::from_fields("other".into(), None, false, None));
    epilogue.outputs.to_mut().extend(has_output.then(|| EpilogueMatrix::from_fields("out".into(), None, false, None)));
    epilogue.pairing = has_pairs.then_some(Pairing::Halves);
    let values = |expression: Expression| -> Vec<_> {
        let all = expression.estimate(
            |input| [format!("{input:?}").bytes().map(f64::from).sum::<f64>().sin(), 1e-6],
            |x| 1e-7 * x.abs(),
        );
        expression.results().flat_map(|(_, steps)| steps).map(|&step| format!("{:?}", all[step][0])).collect()
    };
    let first = values(Expression::parse(&epilogue).map_err(said)?);
    let yaml = format!(
        "kernels: [{{operation: gemm, arch: sm_90a, types: {{a: bf16}}, layouts: {{a: row, b: column}}, tile: 64x64x64,
           epilogue: {{name: fuzzed, per_row: [gain], scalars: [limit], matrices: {{other: d}}, {}{}expression: {text:?}}}}}]",
        if has_output { "outputs: {out: d}, " } else { "" },
        if has_pairs { "pairs: halves, " } else { "" },
    );
    let instance = Spec::parse("spec", &yaml).map_err(said)?.instances()[0].clone();
    assert_eq!(values(Expression::parse(instance.epilogue.as_ref().unwrap()).unwrap()), first, "in {instance:?}");
    assert!(falchion_generator::__private::rendered_bytes(&instance) > 0);
    Ok(format!("{} values", first.len()))
}

/// One word a line. Nothing is run, and with no slashes no file outside the worker's folder can be named.
fn flags(path: &Path) -> Outcome {
    let words = text(path);
    let words = words.lines().filter(|word| word.starts_with("--shard=") || !word.contains('/'));
    let line = CommandLine::parse(["falchion-profiler"].into_iter().chain(words)).map_err(said)?;
    let mut sweep = Sweep::new(&line, &Cuda::default(), &Console::default()).map_err(said)?;
    sweep.device = Some(Device::h100());
    // A kind makes sense of some of its arguments only when it plans.
    for (kind, space) in sweep.spaces.iter().filter(|(_, space)| space.count() > 0) {
        Planner::new(&sweep, *kind).agenda(&space.get(space.count()).unwrap());
    }
    Ok(line.given().last().unwrap_or_default().into())
}

fn suite(path: &Path) -> Outcome {
    let suite = suite::read(path).map_err(said)?;
    // Planning is slow, and the corpus has files of one or two rows.
    let dispatcher = Dispatcher::new(Device::h100());
    let row = suite.rows.last().expect("an empty suite is refused");
    let planned = row.kind.workload(&row.work.case).plan(&dispatcher, Choice::default());
    Ok(planned.map_or_else(said, |_| suite.header.join(" ")))
}

/// Whatever an entry pins, the problem of the sample `built.tuning` still gets a plan.
fn tuning(path: &Path) -> Outcome {
    let mut tuning = Tuning::load(path).map_err(said)?;
    assert_eq!(tuning.to_string().parse::<Tuning>().unwrap(), tuning);
    let last = tuning.entries().last().map(ToString::to_string).unwrap_or_default();

    let mut dispatcher = Dispatcher::new(Device::h200());
    tuning.retain(|entry| dispatcher.kernel(entry.kernel_name()).is_some());
    let gemm = Gemm::new(
        Matrix::placeholder(DataType::Bf16, Shape::new(16, 4096, Layout::Row)),
        Matrix::placeholder(DataType::Bf16, Shape::new(4096, 6144, Layout::Column)),
        MatrixMut::placeholder(DataType::Bf16, Shape::new(16, 6144, Layout::Row)),
    );
    let applies = tuning.get(&gemm).is_some();
    if dispatcher.set_tuning(tuning).is_ok() && applies {
        return Ok(dispatcher.plan(&gemm).unwrap().to_string());
    }
    Ok(last)
}
