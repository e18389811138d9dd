//! The files that a suite writes: its own rows with their results, or with the time of every plan.

use std::fs::File;
use std::path::{Path, PathBuf};

use falchion::__private::path::with_added_extension;
use falchion::Plan;

use super::{Outcome, Suite};
use crate::engine::measure::Glance;
use crate::engine::{Error, Result};
use crate::kind::{self, Vendor};
use crate::table::as_text;
use crate::text::general;

pub(super) const PLAN_COLUMNS: [&str; 9] =
    ["kernel", "split", "raster", "band", "grid", "waves", "predicted_us", "measured_us", "timing"];

/// What the results have after the input's columns.
fn result_columns(vendor: Vendor) -> [String; 6] {
    let baseline = format!("{}_us", vendor.name.to_lowercase());
    ["kernel", "disposition", "falchion_us", &baseline, "speedup", "best_instance_us"].map(String::from)
}

/// Whether an earlier run added this column.
pub(super) fn is_result(column: &str) -> bool {
    kind::ALL.iter().flat_map(|kind| result_columns(kind.facts().vendor)).any(|name| name.eq_ignore_ascii_case(column))
}

/// The file that `--output` stands for: `out`, `out.csv` and `out.suite.csv` all give `out.suite.csv`.
pub fn results_path(stem: &Path) -> PathBuf {
    let without = |path: PathBuf, ending: &str| match path.extension() {
        Some(extension) if extension == ending => path.with_extension(""),
        _ => path,
    };
    with_added_extension(&without(without(stem.into(), "csv"), "suite"), "suite.csv")
}

/// A file that is flushed after each row.
pub(super) struct Output {
    pub path: PathBuf,
    writer: csv::Writer<File>,
}

impl Output {
    pub fn of_results(path: &Path, suite: &Suite) -> Result<Self> {
        Self::create(path.into(), &suite.header, &result_columns(suite.kinds[0].facts().vendor))
    }

    pub fn of_plans(path: &Path, suite: &Suite) -> Result<Self> {
        Self::create(path.into(), &suite.header, &PLAN_COLUMNS.map(String::from))
    }

    pub fn push_result(&mut self, cells: &[String], outcome: &Outcome) -> Result<()> {
        let figures = [outcome.falchion_us, outcome.baseline_us, outcome.speedup(), outcome.best_us()];
        let [ours, theirs, speedup, best] = figures.map(|figure| figure.map(general).unwrap_or_default());
        let kernel = outcome.plan.as_ref().map_or("", |plan| plan.kernel().name());
        self.write(cells, &[kernel.into(), outcome.disposition.to_string(), ours, theirs, speedup, best])
    }

    pub fn push_plan(&mut self, cells: &[String], plan: &Plan, glance: &Glance) -> Result<()> {
        let choice = plan.choice();
        let pinned = [choice.split.map(|it| it.to_string()), choice.raster.map(|it| it.to_string())];
        let [split, raster] = pinned.map(Option::unwrap_or_default);
        let [band, grid] = [choice.band.unwrap_or(1), plan.grid()].map(|count| count.to_string());
        let [waves, predicted, measured] = [plan.waves(), plan.predicted_us(), glance.runtime_us].map(general);
        let timing = if glance.is_lone { "lone" } else { "burst" }.into();
        self.write(cells, &[plan.kernel().name().into(), split, raster, band, grid, waves, predicted, measured, timing])
    }

    fn create(path: PathBuf, header: &[String], more: &[String]) -> Result<Self> {
        let writer = csv::Writer::from_path(&path).map_err(Error::io(&path))?;
        let mut output = Self { path, writer };
        output.write(header, more).map(|()| output)
    }

    fn write(&mut self, cells: &[String], more: &[String]) -> Result<()> {
        self.writer.write_record(cells.iter().chain(more).map(|cell| as_text(cell))).map_err(Error::io(&self.path))?;
        self.writer.flush().map_err(Error::io(&self.path))
    }
}
