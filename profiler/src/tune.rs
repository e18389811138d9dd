//! Runs the tuner on a worker process, and keeps its files up to date.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use falchion::{Kernel, Kind, Tuning};
use falchion_generator::Spec;
use falchion_tuner::__private::{Sample, Task, Venue};
use falchion_tuner::arena::{Arena, Trouble};
use falchion_tuner::{Outcome, Progress, Tuner, Winners};

use crate::argument::Element;
use crate::console::Console;
use crate::engine::gemm::Case;
use crate::kind::{OperationKind, Work, gemm};
use crate::text::counted;
use crate::worker::Worker;

/// Of the progress bar.
const STEPS: u64 = 1000;

/// The problems, as the command line gives them.
pub type Cases = Vec<(OperationKind, Work)>;

/// What a run writes.
pub struct Files {
    /// The tuning file, which is made or added to.
    pub tuning: PathBuf,
    /// The spec of the kernels that it names.
    pub spec: PathBuf,
}

/// What came of a run.
pub struct Summary {
    /// Whether every problem that was reached has a winner, and no plan faulted or gave a wrong result.
    pub all_passed: bool,
    sentences: Vec<String>,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sentences.join("\n"))
    }
}

/// A task for each case, or for each piece of `m_ranges` and each case that differs in more than m.
pub fn tasks(cases: &Cases, m_ranges: &[RangeInclusive<usize>]) -> Result<Vec<Task>> {
    let (mut tasks, mut seen) = (Vec::new(), HashSet::new());
    for (origin, (kind, work)) in cases.iter().enumerate() {
        if m_ranges.is_empty() {
            tasks.push(Task::exact(origin, kind.workload(&work.case)));
            continue;
        }
        ensure!(kind.kind() == Kind::Gemm, "--m-range applies to gemm, not {}; add --operation=gemm", kind.name());
        for range in m_ranges {
            let pieces =
                Task::covering(origin, &gemm::case(&work.case), range).map_err(|why| anyhow!("--m-range: {why}"))?;
            tasks.extend(pieces.into_iter().filter(|task| seen.insert(task.to_string())));
        }
    }
    Ok(tasks)
}

struct OnWorker<'a> {
    worker: Worker,
    cases: &'a Cases,
}

impl Venue for OnWorker<'_> {
    fn open<'a>(&'a mut self, task: &Task, sample: &Sample) -> Result<Box<dyn Arena + 'a>, Trouble> {
        let (kind, work) = &self.cases[task.origin];
        let resized = |m| {
            let case = Case { m, ..gemm::case(&work.case) };
            gemm::describe(&case, Element::Of(case.d.dtype), "")
        };
        Ok(self.worker.arena(*kind, sample.m.map_or_else(|| work.clone(), resized)))
    }

    fn vendor(&self, task: &Task) -> Option<&'static str> {
        Some(self.cases[task.origin].0.facts().vendor.name)
    }
}

/// Tunes `tasks`, which come from `cases`, and has each outcome shown. The files, whose spec may need any of
/// `known`, are brought up to date with every winner, so an interrupt loses nothing.
pub fn run(
    mut tuner: Tuner,
    tasks: &[Task],
    cases: &Cases,
    worker: Worker,
    (files, known): (&Files, &[&'static Kernel]),
    console: &Console,
    show: &dyn Fn(&Outcome) -> Result<()>,
) -> Result<Summary> {
    let (bar, mut all_passed, mut compiled) = (console.progress(STEPS), true, 0);
    let mut hear = |progress: Progress, winners: &Winners| {
        compiled = progress.compiled_count();
        bar.set_position((progress.fraction() * STEPS as f64) as u64);
        bar.set_message(format!("{} tuned, {}", winners.tuning().entries().len(), counted(compiled, "new kernel")));
        progress.remark().into_iter().for_each(|remark| console.note(remark));
        let Some(outcome) = progress.outcome() else { return Ok(()) };
        all_passed &= outcome.troubles().is_empty();
        if outcome.winner().is_some() {
            winners.tuning().add_to_files(&files.tuning, &files.spec, &[known, winners.kernels()].concat())?;
        }
        show(outcome)
    };
    let mut heard = Ok(());
    let tuned = tuner.run_in(&mut OnWorker { worker, cases }, tasks, &mut |progress, winners| {
        heard = hear(progress, winners);
        if heard.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let tuned = heard.and(tuned.map_err(Into::into))?;
    let made = if compiled > 0 { format!(", with {} to try", counted(compiled, "new kernel")) } else { String::new() };
    let mut sentences = vec![format!("Tuned {tuned} of {}{made}", counted(tasks.len(), "problem"))];
    sentences.extend(describe(files)?);
    Ok(Summary { all_passed, sentences })
}

/// What the files hold.
fn describe(Files { tuning, spec }: &Files) -> Result<Vec<String>> {
    let all = Tuning::load(tuning)?;
    let mut sentences = vec![format!("'{}' now holds {}", tuning.display(), counted(all.entries().len(), "problem"))];
    if all.entries().is_empty() || !spec.exists() {
        return Ok(sentences);
    }
    let mut names: BTreeSet<_> = all.entries().iter().map(|entry| entry.kernel_name()).collect();
    let count = Spec::read(spec)?.instances().iter().filter(|instance| names.remove(&*instance.to_string())).count();
    sentences.push(format!("'{}' is a spec of {}", spec.display(), counted(count, "kernel")));
    sentences.extend(names.iter().map(|name| format!("It lacks {name}, which is neither built nor in --spec")));
    if let count @ 1.. = all.entries().iter().filter(|entry| entry.kernel_names().count() > 1).count() {
        let problems = counted(count, "problem");
        sentences.push(format!("New kernels won {problems}; a program that does not add that spec runs built ones"));
    }
    Ok(sentences)
}
