//! `--suite`: runs a file of problems through the dispatcher, beside the vendor's library.

mod file;
mod measure;
mod output;
mod summary;

use std::path::PathBuf;

use anyhow::{Result, bail};
use falchion::{Choice, Dispatcher};
use falchion_tuner::contest::Contest;

pub use file::{Added, Row, Suite, SuiteFile, random_shapes, read};
use output::Output;
pub use output::results_path;
pub use summary::{Outcome, Summary};

use crate::engine::Error;
use crate::engine::measure::Method;
use crate::report::record::Disposition;
use crate::worker::Worker;
use crate::worker::protocol::{Cause, Trouble};

/// How a suite is run.
#[derive(Clone, Debug, Default)]
pub struct SuiteOptions {
    /// Where the results are written.
    pub output: Option<PathBuf>,
    /// How many plans are tried besides the pick, the best predicted first.
    pub search_limit: usize,
    /// Where the time of each of those is written.
    pub plans_output: Option<PathBuf>,
    /// Whether the vendor's library runs too.
    pub with_baseline: bool,
    /// How calls are timed.
    pub method: Method,
    /// Whether falchion may use dependent launch.
    pub dependent_launch: bool,
}

/// Runs every row on `worker`, or with none only plans it, and tells `on_row` its index and outcome.
/// Rows reach the output as they are made.
pub fn run(
    suite: &Suite,
    options: &SuiteOptions,
    dispatcher: &Dispatcher,
    mut worker: Option<Worker>,
    on_row: &mut dyn FnMut(usize, &Outcome) -> Result<()>,
) -> Result<Summary> {
    let choice = Choice::default().dependent_launch(options.dependent_launch);
    let mut output = options.output.as_deref().map(|path| Output::of_results(path, suite)).transpose()?;
    let mut plans = options.plans_output.as_deref().map(|path| Output::of_plans(path, suite)).transpose()?;

    let mut outcomes = Vec::new();
    for (index, row) in suite.rows.iter().enumerate() {
        let mut outcome = Outcome::new(row);
        let workload = row.kind.workload(&row.work.case);
        let planned = workload.plan(dispatcher, choice);
        let ran = planned.map_err(|error| Error::from(error).into()).and_then(|pick| {
            outcome.plan = Some(pick.clone());
            let Some(worker) = &mut worker else { return Ok(()) };
            let mut contest = Contest::new(worker.arena(row.kind, row.work.clone()), dispatcher, &*workload);
            let measured = measure::row(&mut contest, options, choice, pick, &mut outcome);
            contest.wrong.into_iter().for_each(|why| outcome.incorrect(why.to_string()));
            contest.faults.into_iter().for_each(|why| outcome.troubled(Disposition::Failed, why.to_string()));
            measured
        });
        if let Err(Trouble { cause, message }) = ran {
            match cause {
                Cause::Unable => outcome.troubled(Disposition::NotSupported, message),
                Cause::Invalid => outcome.troubled(Disposition::InvalidProblem, message),
                Cause::Fault => outcome.troubled(Disposition::Failed, message),
                Cause::Stop => bail!(message),
            }
        }
        output.as_mut().map_or(Ok(()), |output| output.push_result(&row.cells, &outcome))?;
        for (plan, glance) in std::mem::take(&mut outcome.glances) {
            plans.as_mut().map_or(Ok(()), |plans| plans.push_plan(&row.cells, &plan, &glance))?;
        }
        on_row(index, &outcome)?;
        outcomes.push(outcome);
    }
    Ok(Summary { outcomes, output: output.map(|output| output.path) })
}
