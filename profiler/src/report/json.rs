//! The JSON format: one document that describes the run, with one result a line.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use falchion_roofline::__private::{FORMAT, VERSION};
use serde::{Deserialize, Serialize};

use super::record::{Cells, Record};
use crate::engine::gpu::GpuInfo;
use crate::roofline::Roofline;

/// What follows the last result.
pub const TAIL: &str = "\n]}\n";

/// How and where results were made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The profiler's version.
    pub falchion: String,
    /// The words of the command.
    pub command_line: Vec<String>,
    /// The GPUs that it used, with their driver and clocks.
    pub devices: Vec<GpuInfo>,
    /// The resolved options.
    pub options: Cells,
    /// The ceilings and regions of `--mode=roofline`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roofline: Option<Roofline>,
    /// The runs whose files were merged into this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub merged: Vec<Run>,
}

impl Run {
    /// A run of this profiler, so far with no devices or options.
    pub fn new(command_line: &[String]) -> Self {
        Self { falchion: env!("CARGO_PKG_VERSION").into(), command_line: command_line.into(), ..Self::default() }
    }
}

#[derive(Serialize, Deserialize)]
struct Document {
    format: String,
    version: u32,
    #[serde(flatten)]
    run: Run,
    results: Vec<Record>,
}

/// What precedes the first result.
pub fn head(run: &Run) -> String {
    let empty = Document { format: FORMAT.into(), version: VERSION, run: run.clone(), results: Vec::new() };
    let text = serde_json::to_string_pretty(&empty).expect("the document is plain data");
    text.strip_suffix("]\n}").expect("the results come last").into()
}

/// One result, after `earlier` others.
pub fn row(record: &Record, earlier: u64) -> String {
    let comma = if earlier == 0 { "" } else { "," };
    format!("{comma}\n{}", serde_json::to_string(record).expect("a record is plain data"))
}

/// The run and the records of a document.
pub fn parse(text: &str, path: &Path) -> Result<(Run, Vec<Record>)> {
    #[derive(Deserialize)]
    struct Label {
        format: String,
        version: u32,
    }
    let damaged = || format!("{} is not a whole result file of falchion-profiler", path.display());
    let Label { format, version } = serde_json::from_str(text).with_context(damaged)?;
    ensure!(format == FORMAT, damaged());
    ensure!(
        version <= VERSION,
        "{} has format version {version}, and this profiler reads up to {VERSION}; use a newer one",
        path.display()
    );
    let Document { run, results, .. } = serde_json::from_str(text).with_context(damaged)?;
    Ok((run, results))
}

/// `text` without its last result or tail, if that was cut short, and closed again.
pub fn mended(text: &str) -> String {
    let is_result = |line: &&str| line.starts_with("{\"") && serde_json::from_str::<Record>(line).is_ok();
    match text.split_once("\"results\": [") {
        Some((head, rest)) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() => {
            let results: Vec<_> = rest.lines().map(|line| line.trim_end_matches(',')).filter(is_result).collect();
            format!("{head}\"results\": [{}{TAIL}", results.join(","))
        }
        _ => text.into(),
    }
}
