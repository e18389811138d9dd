//! `--suite` and `--random-shapes`.

use anyhow::{Result, ensure};

use super::{DATA, Job, TIMING, devices, profile};
use crate::cli::argument::{Element, Value};
use crate::cli::flags::ReportFlags;
use crate::cli::words::Mode;
use crate::engine::measure::Timing;
use crate::kind::{OperationKind, gemm};
use crate::report::Destination;
use crate::report::record::{Disposition, Provider, Record, Status};
use crate::suite::{self, Outcome, Suite, SuiteOptions};
use crate::sweep::Sweep;
use crate::sweep::agenda::Planner;
use crate::sweep::select::Entry;
use crate::sweep::space::Problem;

const ACCEPTED: &str = "suite exhaustive mode operation function output spec devices use_pdl use-pdl verbose";
/// The reports that a suite shares with a sweep.
const REPORTS: &str = "json-output junit-output html-output tags";
const LIMITS: &str = "gpu-model compute-capability sm-count";

/// Runs or plans a suite, and prints each row and the means.
pub fn run(job: &Job) -> Result<()> {
    let (flags, console) = (&job.line.flags, job.console);
    let dry = flags.mode == Mode::DryRun;
    ensure!(dry || flags.mode == Mode::Profile, "--suite goes with --mode=profile, dry_run or tune");
    job.line.allow_only("--suite", &[ACCEPTED, REPORTS, DATA, TIMING, if dry { LIMITS } else { "" }])?;
    let mut sweep = Sweep::new(job.line, job.backend, console)?;
    let (kind, space) = sweep.spaces[0].clone();
    ensure!(space.count() == 1, "--suite takes one value of --use_pdl");
    if let Some(Value::Word(word)) = space.get(1).as_ref().and_then(|problem| problem.get("use_pdl")) {
        sweep.settings.dependent_launch = word == "true";
    }
    let file = flags.job.suite.clone().expect("this job is for --suite");
    let suite = suite::read(&file)?;
    if dry {
        sweep.device = Some(devices::planned(job)?);
    } else {
        sweep.gpus = vec![devices::single(job, "--suite")?];
        sweep.device = Some(devices::limits(job, &sweep.gpus[0])?);
    }

    // The suite's own file takes the place of the CSV.
    let shared = ReportFlags { output: None, ..flags.report.clone() };
    let tags = sweep.tags.iter().map(|(column, _)| column).chain(["group"]).map(String::from).collect();
    let run = profile::describe(job, &sweep, suite.rows.len() as u64)?;
    let mut report = Destination::new(&shared, &[kind], tags, run)?.open(console)?.without_console_csv();
    let options = SuiteOptions {
        file,
        output: flags.report.output.clone(),
        exhaustive: flags.job.exhaustive,
        dry_run: sweep.device.clone().filter(|_| dry),
        ordinal: sweep.gpus.first().map_or(0, |gpu| gpu.ordinal),
        data: sweep.settings.data.clone(),
        method: sweep.settings.method.clone().unwrap_or_default(),
        dependent_launch: sweep.settings.dependent_launch,
        kernels: sweep.catalog.specs.iter().copied().flatten().collect(),
    };
    let progress = console.progress(suite.rows.len() as u64);
    let mut reported = Ok(());
    let summary = suite::run(&options, &mut |_, index, outcome| {
        progress.inc(1);
        if reported.is_ok() {
            let records = records(&sweep, kind, &suite, index, outcome);
            reported = records.iter().try_for_each(|record| report.push(record)).and_then(|()| job.show(outcome));
        }
    })?;
    drop(progress);
    reported?;
    console.line(format_args!("\n{}", summary.to_string().trim()))?;
    report.finish()?;
    ensure!(summary.all_passed(), "some rows of the suite have no kernel or did not pass");
    Ok(())
}

/// A row of a suite as a sweep's records: the pick's, and cuBLASLt's if that was timed.
fn records(sweep: &Sweep, kind: OperationKind, suite: &Suite, index: usize, outcome: &Outcome) -> Vec<Record> {
    let cells = suite.header.iter().zip(suite.rows.get(index).into_iter().flat_map(|row| &row.cells));
    let epilogue =
        cells.filter(|&(column, cell)| column == "epilogue" && !cell.is_empty()).map(|(_, cell)| cell.as_str()).next();
    let work = gemm::describe(&outcome.case, Element::Of(outcome.case.d.dtype), epilogue.unwrap_or("none"));
    let (planner, problem) = (Planner::new(sweep, kind), Problem::numbered(index as u64 + 1));
    let theirs = planner.peer(&problem, &work, Provider::Cublas).record;
    let ours = match &outcome.plan {
        Some(plan) => planner.kernel_record(&problem, &work, &Entry::of(plan.kernel()), Some(plan)),
        None => Record { provider: Provider::Falchion, name: String::new(), ..theirs.clone() },
    };
    let status = match outcome.disposition {
        Disposition::Failed => Status::Internal,
        Disposition::InvalidProblem => Status::InvalidProblem,
        Disposition::NotSupported => Status::NotSupported,
        _ => Status::Success,
    };
    let (disposition, note) = (outcome.disposition, outcome.notes.join("; "));
    let mut ours =
        Record { status, disposition, note, error: outcome.falchion_error, speedup: outcome.speedup(), ..ours };
    ours.verdicts.device = if disposition.ran() { disposition } else { Disposition::NotRun };
    // A suite judges falchion alone.
    let theirs = Record { disposition: Disposition::NotVerified, error: outcome.cublaslt_error, ..theirs };
    let finish = |mut record: Record, runtime_us: Option<f64>| {
        runtime_us.into_iter().for_each(|us| record.set_timing(&Timing::of(vec![us], 1)));
        record.tags.set("group", &outcome.group);
        Record { device: sweep.gpus.first().map(|gpu| gpu.ordinal), ..record }
    };
    [finish(ours, outcome.falchion_us)]
        .into_iter()
        .chain(outcome.cublaslt_us.map(|us| finish(theirs, Some(us))))
        .collect()
}

/// Prints a suite file of random shapes.
pub fn print_random(job: &Job) -> Result<()> {
    job.line.allow_only("--random-shapes", &["random-shapes seed"])?;
    let flags = &job.line.flags;
    job.console.print(suite::random_shapes(flags.data.seed, flags.job.random_shapes.unwrap_or(0) as usize))
}
