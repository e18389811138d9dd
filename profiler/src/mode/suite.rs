//! `--suite` and `--random-shapes`.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use falchion::{Dispatcher, Tuning};
use falchion_tuner::Winners;

use super::{DATA, Job, TIMING, devices, profile};
use crate::argument::Problem;
use crate::cli::flags::ReportFlags;
use crate::cli::words::Mode;
use crate::engine::measure::Timing;
use crate::kind::Provider;
use crate::kind::launch::USE_PDL;
use crate::report::record::{Disposition, Record, Status};
use crate::report::{Destination, spare_measurements};
use crate::suite::{self, Added, Outcome, Row, Suite, SuiteFile, SuiteOptions};
use crate::sweep::Sweep;
use crate::sweep::agenda::Planner;
use crate::sweep::select::Entry;
use crate::text::counted;

const ACCEPTED: &str =
    "exhaustive plan-limit plans-output providers output spec devices use_pdl use-pdl verbose kernel-timeout";
const TUNING: &str = "tuning-file winners-spec";
/// The reports that a suite shares with a sweep.
const REPORTS: &str = "json-output junit-output html-output tags";
const LIMITS: &str = "gpu-model compute-capability sm-count";
/// Of one flag that stands for a column.
const MAX_VALUES: u64 = 100_000;

/// Runs or plans a suite, and prints each row and the means.
pub fn run(job: &Job) -> Result<()> {
    let (flags, console) = (&job.line.flags, job.console);
    let dry = flags.mode == Mode::DryRun;
    ensure!(dry || flags.mode == Mode::Profile, "--suite goes with --mode=profile, dry_run or tune");
    let (suite, mut sweep) =
        read(job, "--suite", &[ACCEPTED, TUNING, REPORTS, DATA, TIMING, if dry { LIMITS } else { "" }])?;
    if let Some(values) = job.line.values(&USE_PDL)? {
        ensure!(values.count() == 1, "--suite takes one value of --use_pdl");
        sweep.settings.dependent_launch = values.get(0).to_string() == "true";
    }
    let providers = sweep.settings.providers.clone();
    ensure!(
        providers.contains(&Provider::Falchion) && !providers.contains(&Provider::Host),
        "a suite runs falchion, alone or beside the vendor's library; give --providers=falchion, or leave it out"
    );
    let device = if dry {
        devices::planned(job)?
    } else {
        sweep.gpus = vec![devices::single(job, "--suite")?];
        devices::limits(job, &sweep.gpus[0])?
    };
    let mut dispatcher = sweep.catalog.dispatcher(&device);
    if let Some(file) = &flags.job.tuning_file {
        follow(job, file, &mut dispatcher)?;
    }
    sweep.device = Some(device);

    // The suite's own file takes the place of the CSV.
    let shared = ReportFlags { output: None, ..flags.report.clone() };
    let tags = sweep.tags.iter().map(|(column, _)| column).chain(["group"]).map(String::from).collect();
    let run = profile::describe(job, &sweep, suite.rows.len() as u64)?;
    let destination = Destination::new(&shared, &suite.kinds, tags, run)?;
    let output = flags.report.output.as_deref().map(suite::results_path);
    job.spare_inputs(destination.paths().chain(output.as_deref()).chain(flags.job.plans_output.as_deref()))?;
    if dry {
        spare_measurements(destination.paths().chain(output.as_deref()).chain(flags.job.plans_output.as_deref()))?;
    }
    let mut report = destination.open(console)?.without_console_csv();
    let options = SuiteOptions {
        output,
        search_limit: if flags.job.exhaustive { flags.job.plan_limit.map_or(usize::MAX, usize::from) } else { 0 },
        plans_output: flags.job.plans_output.clone(),
        with_baseline: providers.iter().any(|provider| provider.is_vendor()),
        method: sweep.settings.method.clone().unwrap_or_default(),
        dependent_launch: sweep.settings.dependent_launch,
    };
    let mut worker = sweep.gpus.first().map(|gpu| sweep.worker(suite.kinds[0], Some(gpu.ordinal)));
    worker.iter_mut().for_each(|worker| worker.follow(&dispatcher));
    let progress = console.progress(suite.rows.len() as u64);
    let summary = suite::run(&suite, &options, &dispatcher, worker, &mut |index, outcome| {
        progress.inc(1);
        records(&sweep, &suite.rows[index], index, outcome).iter().try_for_each(|record| report.push(record))?;
        job.show(outcome)
    })?;
    drop(progress);
    console.line(format_args!("\n{}", summary.to_string().trim()))?;
    report.finish()?;
    ensure!(summary.all_passed(), "some rows of the suite have no kernel or did not pass");
    Ok(())
}

/// Has `dispatcher` follow a tuning file, with the winners that it lacks compiled from their spec.
fn follow(job: &Job, file: &Path, dispatcher: &mut Dispatcher) -> Result<()> {
    let named = job.line.flags.job.winners_spec.clone();
    if let Some(spec) = named.as_ref().filter(|spec| !spec.exists()) {
        bail!("--winners-spec: there is no file {}", spec.display());
    }
    let spec = named.unwrap_or_else(|| Tuning::spec_beside(file));
    let winners = Winners::load_with_spec(file, &spec, dispatcher).context("--tuning-file")?;
    winners.apply(dispatcher).context("--tuning-file")?;
    let lacking = winners.tuning().entries().iter().filter(|entry| dispatcher.kernel(entry.kernel_name()).is_none());
    if let count @ 1.. = lacking.count() {
        let (problems, spec) = (counted(count, "problem"), spec.display());
        job.console.note(format_args!("built kernels stand in for the winners of {problems}, which {spec} lacks"));
    }
    Ok(())
}

/// The shard's rows of the suite file, and the options. A flag may stand for a column that the file lacks.
pub fn read(job: &Job, purpose: &str, accepted: &[&str]) -> Result<(Suite, Sweep)> {
    let (line, flags) = (job.line, &job.line.flags);
    let mut file = SuiteFile::open(flags.job.suite.as_ref().expect("this job is for --suite"), line.operation())?;
    let (mut absent, mut added) = (file.absent(), Vec::<Added>::new());
    let mut accepted = [accepted, &["suite mode operation function shard"]].concat();
    let selectors: Vec<_> = file.kinds().iter().filter_map(|kind| kind.suite_selector()).collect();
    for (argument, _) in selectors.into_iter().filter(|(argument, _)| !absent.contains(&argument.name)) {
        accepted.push(argument.name);
        if let Some(values) = line.values(argument)? {
            file.select(argument.name, &values.iter().map(|value| value.to_string()).collect::<Vec<_>>())?;
        }
    }
    for argument in file.kinds().iter().flat_map(|kind| kind.columns()) {
        let Some(place) = absent.iter().position(|&name| name == argument.name) else { continue };
        absent.remove(place);
        accepted.push(argument.name);
        accepted.extend(argument.aliases);
        if let Some(values) = line.values(argument)? {
            ensure!(values.count() <= MAX_VALUES, "--{} has more than {MAX_VALUES} values; give fewer", argument.name);
            added.push((argument.name, values.iter().map(|value| value.to_string()).collect()));
        }
    }
    line.allow_only(purpose, &accepted)?;
    let sweep = Sweep::of_kinds(line, Some(file.kinds()), job.backend, job.console)?;
    let mut suite = file.suite(&added)?;
    if let Some(shard) = flags.job.shard {
        suite.rows = suite.rows.into_iter().skip(shard.first as usize - 1).step_by(shard.count as usize).collect();
    }
    Ok((suite, sweep))
}

/// A row of a suite as a sweep's records: the pick's, and the baseline's if that was timed.
fn records(sweep: &Sweep, Row { kind, work, .. }: &Row, index: usize, outcome: &Outcome) -> Vec<Record> {
    let (planner, problem) = (Planner::new(sweep, *kind), Problem::numbered(index as u64 + 1));
    let theirs = planner.baseline(&problem, work, kind.facts().vendor.provider).record;
    let ours = match &outcome.plan {
        Some(plan) => planner.kernel_record(&problem, work, &Entry::of(plan.kernel()), Some(plan)),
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
    // A baseline is timed only if it passed.
    let mut theirs = Record { disposition: Disposition::Passed, error: outcome.baseline_error, ..theirs };
    theirs.verdicts.device = Disposition::Passed;
    let finish = |mut record: Record, runtime_us: Option<f64>| {
        runtime_us.into_iter().for_each(|us| record.set_timing(&Timing::of(vec![us], 1)));
        record.tags.set("group", &outcome.group);
        Record { device: sweep.gpus.first().map(|gpu| gpu.ordinal), ..record }
    };
    [finish(ours, outcome.falchion_us)]
        .into_iter()
        .chain(outcome.baseline_us.map(|us| finish(theirs, Some(us))))
        .collect()
}

/// Prints a suite file of random shapes.
pub fn print_random(job: &Job) -> Result<()> {
    job.line.allow_only("--random-shapes", &["random-shapes seed"])?;
    let flags = &job.line.flags;
    job.console.print(suite::random_shapes(flags.data.seed, flags.job.random_shapes.unwrap_or(0) as usize))
}
