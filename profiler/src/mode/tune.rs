//! `--mode=tune`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use falchion::__private::path::with_added_extension;
use falchion::{Dispatcher, Kernel, Tuning};
use falchion_tuner::{Tuner, Winners};

use super::{DATA, Job, NAMES, TIMING, devices, suite};
use crate::argument::{Argument, Role};
use crate::report::is_same_file;
use crate::sweep::Sweep;
use crate::sweep::agenda::{Item, Planner};
use crate::tune::{self, Cases, Files};

const ACCEPTED: &str = "mode operation function spec devices output tuning-file winners-spec new-kernels time-budget \
    m-range verbose kernel-timeout";

/// Tunes the problems of the sweep, or of `--suite`, among the selected kernels and those that the tuner makes.
pub fn run(job: &Job) -> Result<()> {
    let flags = &job.line.flags;
    let accepted = [ACCEPTED, NAMES, DATA, TIMING];
    let (suite, mut sweep) = if flags.job.suite.is_some() {
        suite::read(job, "tuning a suite", &accepted).map(|(suite, sweep)| (Some(suite), sweep))?
    } else {
        // The search decides how kernels are launched.
        let arguments = job.line.kinds().into_iter().flat_map(|kind| kind.columns());
        let arguments = arguments.filter(|argument| argument.role != Role::Launch).flat_map(Argument::spellings);
        job.line.allow_only("--mode=tune", &arguments.chain(accepted).collect::<Vec<_>>())?;
        (None, Sweep::new(job.line, job.backend, job.console)?)
    };
    let has_both = !flags.job.m_range.is_empty() && suite.is_none() && job.line.given().any(|flag| flag == "m");
    ensure!(!has_both, "--m-range takes the place of --m; list single sizes in it too, as in --m-range=1-256,4096");
    sweep.check_selection()?;
    let gpu = devices::single(job, "--mode=tune")?;
    let device = devices::limits(job, &gpu)?;
    let mut dispatcher = sweep.catalog.dispatcher(&device);
    sweep.device = Some(device);
    let (cases, mut kernels) = match suite {
        Some(suite) => {
            (suite.rows.into_iter().map(|row| (row.kind, row.work)).collect(), sweep.selection.named().collect())
        }
        None => candidates(&sweep)?,
    };
    let (tasks, files) = (tune::tasks(&cases, &flags.job.m_range)?, files(job));
    ensure!(
        !flags.select.spec.iter().any(|spec| is_same_file(spec, &files.spec)),
        "this would overwrite {}, which is among the specs; name another file with --winners-spec",
        files.spec.display()
    );
    // With nothing in it, so that a file that cannot be added to is refused before any work.
    Tuning::new(dispatcher.device()).add_to_files(&files.tuning, &files.spec, &kernels)?;
    let usual = if selects_kernels(job) { 0 } else { Tuner::NEW_KERNELS };
    let new_kernels = flags.job.new_kernels.map_or(usual, |count| count as usize);
    if new_kernels > 0 {
        kernels.extend(resume(job, &files, &mut dispatcher));
    }
    let tuner = Tuner::new(&dispatcher)
        .among(kernels.clone(), sweep.settings.method.clone().unwrap_or_default())
        .new_kernels(new_kernels)
        .budget(flags.job.time_budget.map_or(Duration::MAX, Duration::from_secs_f64));
    let worker = sweep.worker(sweep.spaces[0].0, Some(gpu.ordinal));
    let summary = tune::run(tuner, &tasks, &cases, worker, (&files, &kernels), job.console, &|it| job.show(it))?;
    job.console.line(format_args!("\n{summary}"))?;
    ensure!(summary.all_passed, "some problems were not tuned, or a kernel faulted or gave a wrong result");
    Ok(())
}

fn files(job: &Job) -> Files {
    let flags = &job.line.flags;
    let of_output = flags.report.output.as_ref().map(|output| with_added_extension(output, "tuning"));
    let tuning = flags.job.tuning_file.clone().or(of_output).unwrap_or("falchion.tuning".into());
    let spec = flags.job.winners_spec.clone().unwrap_or_else(|| Tuning::spec_beside(&tuning));
    Files { tuning, spec }
}

/// Whether the command line says which kernels may win.
fn selects_kernels(job: &Job) -> bool {
    let arguments = job.line.kinds().into_iter().flat_map(|kind| kind.columns());
    let shapes = arguments.filter(|argument| argument.role == Role::Kernel).flat_map(Argument::spellings);
    let selecting: Vec<_> = shapes.chain(NAMES.split(' ')).chain(["spec"]).collect();
    job.line.given().any(|flag| selecting.contains(&flag))
}

/// Lets an earlier run's winners defend their entries, and gives the kernels that were compiled for that.
fn resume(job: &Job, files: &Files, dispatcher: &mut Dispatcher) -> Vec<&'static Kernel> {
    let earlier = Winners::load_with_spec(&files.tuning, &files.spec, dispatcher);
    let kernels = earlier.and_then(|earlier| earlier.apply(dispatcher).map(|()| earlier.kernels().to_vec()));
    let note = |error: &_| job.console.note(format_args!("the earlier winners take no part: {error}"));
    kernels.inspect_err(note).unwrap_or_default()
}

/// The sweep's distinct pieces of work, and the kernels that can do any of them.
fn candidates(sweep: &Sweep) -> Result<(Cases, Vec<&'static Kernel>)> {
    let (mut cases, mut kernels) = (Vec::new(), Vec::new());
    let mut seen = HashSet::new();
    for &(kind, ref space) in &sweep.spaces {
        let planner = Planner::new(sweep, kind);
        for problem in space.problems() {
            let agenda = planner.agenda(&problem);
            if let Some(refusal) = &agenda.refusal {
                bail!("problem {}: {}", problem.index, sweep.explain(kind, &problem, refusal));
            }
            for trial in
                agenda.items.iter().filter_map(|item| if let Item::Run(trials) = item { trials.first() } else { None })
            {
                if seen.insert(format!("{} {}", kind.name(), trial.work.case)) {
                    cases.push((kind, trial.work.clone()));
                }
                if seen.insert(trial.record.name.clone()) {
                    kernels.extend(sweep.selection.named().find(|kernel| kernel.name() == trial.record.name));
                }
            }
        }
    }
    Ok((cases, kernels))
}
