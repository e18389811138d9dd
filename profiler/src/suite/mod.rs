//! `--suite`: runs a file of problems through the dispatcher, beside cuBLASLt.

mod file;
mod measure;
mod summary;

use std::fs::File;
use std::path::{Path, PathBuf};

use falchion::{Choice, Device, Dispatcher, Kernel};

pub use file::{Row, Suite, random_shapes, read};
pub use summary::{Outcome, Summary};

use crate::engine::data::DataOptions;
use crate::engine::gemm::Session;
use crate::engine::measure::Method;
use crate::engine::{Error, Result};
use crate::report::record::Disposition;
use crate::text::general;

/// What the output has after the input's columns.
const RESULT_COLUMNS: [&str; 6] =
    ["kernel", "disposition", "falchion_us", "cublaslt_us", "speedup", "best_instance_us"];

/// How a suite is run.
#[derive(Clone, Debug)]
pub struct SuiteOptions {
    /// The suite file.
    pub file: PathBuf,
    /// `OUT`, for results in `OUT.suite.csv`.
    pub output: Option<PathBuf>,
    /// Whether every plan of every kernel is tried too.
    pub exhaustive: bool,
    /// The GPU to plan for, if nothing is to run.
    pub dry_run: Option<Device>,
    /// The GPU to run on.
    pub ordinal: usize,
    /// The operands' values.
    pub data: DataOptions,
    /// How calls are timed.
    pub method: Method,
    /// Whether falchion may use dependent launch.
    pub dependent_launch: bool,
    /// Kernels to choose among besides the built ones.
    pub kernels: Vec<&'static Kernel>,
}

/// Runs every row, telling `on_row` the number of rows, each one's index and its outcome. Rows reach
/// the output as they are made. After a kernel faults or hangs, the rest are written as not run.
pub fn run(options: &SuiteOptions, on_row: &mut dyn FnMut(usize, usize, &Outcome)) -> Result<Summary> {
    let suite = read(&options.file)?;
    let choice = Choice::default().dependent_launch(options.dependent_launch);
    let mut session = if options.dry_run.is_some() { None } else { Some(Session::open(options.ordinal)?) };
    let mut dispatcher = match (&session, &options.dry_run) {
        (Some(session), _) => session.handle().dispatcher().clone(),
        (None, device) => Dispatcher::new(device.clone().expect("only a dry run has no session")),
    };
    options.kernels.iter().for_each(|&kernel| dispatcher.add_kernels(std::slice::from_ref(kernel)));
    if let Some(session) = &session {
        *session.handle().dispatcher_mut() = dispatcher.clone();
    }
    let mut output = options.output.as_deref().map(|stem| Output::create(stem, &suite.header)).transpose()?;

    let mut outcomes = Vec::new();
    for (index, row) in suite.rows.iter().enumerate() {
        let mut outcome = Outcome::new(row);
        let planned = row.case.plan(&dispatcher, choice).map_err(Error::from);
        let ran = planned.and_then(|plan| {
            outcome.plan = Some(plan);
            session.as_ref().map_or(Ok(()), |session| measure::row(session, options, choice, &mut outcome))
        });
        if let Err(error) = ran {
            outcome.disposition = disposition_of(&error);
            outcome.notes.push(session.as_ref().map_or(error.to_string(), |session| session.gpu().describe(&error)));
            if error.poisons_context() {
                // Dropping it could wait for the kernel.
                std::mem::forget(session.take());
            }
        }
        output.as_mut().map_or(Ok(()), |output| output.push(&row.cells, &outcome))?;
        on_row(suite.rows.len(), index, &outcome);
        outcomes.push(outcome);
    }
    Ok(Summary { outcomes, output: output.map(|output| output.path) })
}

fn disposition_of(error: &Error) -> Disposition {
    match error {
        Error::Invalid(_) | Error::Library(falchion::Error::InvalidArgument { .. }) => Disposition::InvalidProblem,
        Error::OutOfMemory { .. } | Error::Library(falchion::Error::Unsupported(_)) => Disposition::NotSupported,
        _ => Disposition::Failed,
    }
}

struct Output {
    path: PathBuf,
    writer: csv::Writer<File>,
}

impl Output {
    /// `out`, `out.csv` and `out.suite.csv` all give `out.suite.csv`.
    fn create(stem: &Path, header: &[String]) -> Result<Self> {
        let without = |path: PathBuf, ending: &str| match path.extension() {
            Some(extension) if extension == ending => path.with_extension(""),
            _ => path,
        };
        let path = without(without(stem.into(), "csv"), "suite").with_added_extension("suite.csv");
        let writer = csv::Writer::from_path(&path).map_err(Error::io(&path))?;
        let mut output = Self { path, writer };
        output.write(header, RESULT_COLUMNS.map(String::from)).map(|()| output)
    }

    fn push(&mut self, cells: &[String], outcome: &Outcome) -> Result<()> {
        let figures = [outcome.falchion_us, outcome.cublaslt_us, outcome.speedup(), outcome.best_us()];
        let [ours, theirs, speedup, best] = figures.map(|figure| figure.map(general).unwrap_or_default());
        let kernel = outcome.plan.as_ref().map_or("", |plan| plan.kernel().name());
        self.write(cells, [kernel.into(), outcome.disposition.to_string(), ours, theirs, speedup, best])
    }

    fn write(&mut self, cells: &[String], results: [String; RESULT_COLUMNS.len()]) -> Result<()> {
        self.writer.write_record(cells.iter().chain(&results)).map_err(Error::io(&self.path))?;
        self.writer.flush().map_err(Error::io(&self.path))
    }
}
