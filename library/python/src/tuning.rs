//! The tuner and its files, for the process's handles.

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use falchion::{Dispatcher, Precision, Scales, Weights};
use falchion_tuner::{Error, Problem, Progress, Tuner, Winners};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::description::{Matrix, Word};
use crate::error::exception;
use crate::handles;

/// A GEMM to tune, as `falchion/_tuning.py` writes it.
#[derive(FromPyObject)]
pub struct Product {
    a: Matrix,
    b: Matrix,
    d: Matrix,
    precision: Word<Precision>,
    /// The first and the last m, in place of its own.
    rows: Option<(usize, usize)>,
    weights: Option<Word<Weights>>,
    /// Its epilogue's words. A gate's D has half the columns.
    epilogue: Option<String>,
    scales: Option<Word<Scales>>,
}

impl Product {
    fn problem(&self) -> Problem {
        let is_gated = self.epilogue.as_ref().is_some_and(|words| words.contains("glu"));
        let sizes = [self.d.rows, self.d.columns * (1 + usize::from(is_gated)), self.a.columns];
        let [a, b, d] = [self.a, self.b, self.d].map(|matrix| (matrix.dtype.0, matrix.layout.0));
        let problem = Problem::gemm(sizes, a, b, d).batch_count(self.d.batch_count).precision(self.precision.0);
        let problem = self.weights.into_iter().fold(problem, |problem, Word(weights)| problem.weights(weights));
        let problem = self.scales.into_iter().fold(problem, |problem, Word(blocks)| problem.scales(blocks));
        let problem = self.epilogue.as_deref().into_iter().fold(problem, Problem::epilogue);
        self.rows.into_iter().fold(problem, |problem, (first, last)| problem.m_range(first..=last))
    }
}

fn tuner_exception(error: Error) -> PyErr {
    match error {
        Error::Library(error) => exception(error),
        Error::Invalid(reason) => PyValueError::new_err(reason),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

fn dispatcher(device: usize) -> Result<Dispatcher, Error> {
    Ok(handles::with(device, |handle| Ok(handle.dispatcher().clone()))?)
}

fn apply(winners: &Winners, device: usize) -> Result<(), Error> {
    handles::change(device, |handle| Ok(winners.apply(handle.dispatcher_mut())))?
}

/// Tunes `products`, and follows and saves the winners however that ends. `report` gets each piece of news, and
/// whether it is trouble.
#[pyfunction]
pub fn tune(
    py: Python<'_>,
    device: usize,
    products: Vec<Product>,
    path: Option<PathBuf>,
    seconds: f64,
    new_kernels: Option<usize>,
    report: Py<PyAny>,
) -> PyResult<()> {
    let mut interruption = Ok(());
    let on_progress = |progress: Progress<'_>| {
        let outcome = progress.outcome().map(|outcome| (outcome.to_string(), !outcome.troubles().is_empty()));
        let news = outcome.into_iter().chain(progress.remark().map(|remark| (remark.into(), true)));
        if interruption.is_ok() {
            interruption = Python::attach(|py| {
                news.into_iter().try_for_each(|news| report.call1(py, news).map(drop))?;
                py.check_signals()
            });
        }
        if interruption.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    let run = || {
        let mut tuner = Tuner::new(&dispatcher(device)?)
            .budget(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
            .new_kernels(new_kernels.unwrap_or(Tuner::NEW_KERNELS));
        let save = |tuner: &Tuner| path.iter().try_for_each(|path| tuner.winners().add_to_files(path).map(drop));
        // A file that cannot take the winners is found before the time is spent.
        save(&tuner)?;
        let outcome = tuner.run(device, &products.iter().map(Product::problem).collect::<Vec<_>>(), on_progress);
        let (saved, applied) = (save(&tuner), apply(tuner.winners(), device));
        outcome.and(saved).and(applied)
    };
    py.detach(run).map_err(tuner_exception).and(interruption)
}

/// Follows a tuning file's entries, beside those that were followed before.
#[pyfunction]
pub fn load_tuning(py: Python<'_>, device: usize, path: PathBuf) -> PyResult<()> {
    py.detach(|| apply(&Winners::load(path, &dispatcher(device)?)?, device)).map_err(tuner_exception)
}
