//! Parsers for the values of the general options.

use anyhow::{Context, Result, bail, ensure};
use falchion::Device;

use crate::argument::{real, whole, within};
use crate::engine::data::Distribution;
use crate::engine::gpu::models;
use crate::kind::{self, OperationKind};
use crate::text::{self, look_up};

/// What the command does with the selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Verifies and times.
    Profile,
    /// Lists kernels.
    Enumerate,
    /// Prints each kernel's block, grid and occupancy.
    Launch,
    /// Plans, and runs nothing.
    DryRun,
    /// Launches each kernel once and checks it on the host.
    Trace,
    /// Finds and stores each problem's best kernel.
    Tune,
    /// Measures the ceilings, and holds each kernel against them.
    Roofline,
}

pub(super) const MODES: &[(&str, Mode)] = &[
    ("profile", Mode::Profile),
    ("enumerate", Mode::Enumerate),
    ("launch", Mode::Launch),
    ("dry_run", Mode::DryRun),
    ("dry", Mode::DryRun),
    ("trace", Mode::Trace),
    ("tune", Mode::Tune),
    ("roofline", Mode::Roofline),
];

pub(super) fn mode(word: &str) -> Result<Mode> {
    look_up("mode", word, MODES)
}

pub(crate) fn operation(word: &str) -> Result<OperationKind> {
    const LACKING: &str = "block_scaled_gemm blockScaledGemm blockwise_gemm blockwiseGemm";
    let spellings = kind::ALL.iter().flat_map(|&kind| kind.facts().spellings.iter().map(move |&name| (name, kind)));
    look_up("operation kind", word, &spellings.collect::<Vec<_>>()).or_else(|unknown| {
        ensure!(LACKING.split(' ').any(|name| name.eq_ignore_ascii_case(word)), unknown);
        let kinds: Vec<_> = kind::ALL.iter().map(|kind| kind.name()).collect();
        bail!("falchion has no `{word}` kernels; it has {}", kinds.join(", "))
    })
}

/// A provider as options name it. Not all of them can run or verify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Named {
    Falchion,
    Host,
    Device,
    Cublas,
    Cudnn,
}

pub(super) const PROVIDERS: &[(&str, Named)] = &[
    ("falchion", Named::Falchion),
    ("cutlass", Named::Falchion),
    ("cublas", Named::Cublas),
    ("cublaslt", Named::Cublas),
    ("host", Named::Host),
    ("reference_host", Named::Host),
    ("device", Named::Device),
    ("reference_device", Named::Device),
    ("cudnn", Named::Cudnn),
];

pub(super) fn provider(word: &str) -> Result<Named> {
    look_up("provider", word, PROVIDERS)
}

type Model = fn() -> Device;

pub(super) const GPU_MODELS: &[(&str, Model)] = &[
    ("h100", Device::h100),
    ("h200", Device::h200),
    ("a100", Device::a100),
    ("orin", models::orin),
    ("rtx4090", models::rtx4090),
    ("b200", models::b200),
    ("rtx5090", models::rtx5090),
];

/// The limits of a model of GPU, by its short name.
pub fn gpu_model(word: &str) -> Result<Device> {
    look_up("GPU model", word, GPU_MODELS).map(|model| model())
}

/// When tensors are written to files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum SaveWorkspace {
    Never,
    Incorrect,
    Always,
}

pub(super) const SAVE_WORKSPACE: &[(&str, SaveWorkspace)] =
    &[("never", SaveWorkspace::Never), ("incorrect", SaveWorkspace::Incorrect), ("always", SaveWorkspace::Always)];

pub(super) fn save_workspace(word: &str) -> Result<SaveWorkspace> {
    look_up("value", word, SAVE_WORKSPACE)
}

/// One of several interleaved parts of a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Its first problem, from 1.
    pub first: u64,
    /// The number of parts.
    pub count: u64,
}

impl Shard {
    /// All of a sweep.
    pub const WHOLE: Self = Self { first: 1, count: 1 };
}

pub(super) fn shard(word: &str) -> Result<Shard> {
    let (index, count) = word.split_once('/').context("write the shard and the number of shards, such as 1/4")?;
    let count = within(whole(count)?, 1, u32::MAX.into())?;
    let index = within(whole(index)?, 0, count)?;
    Ok(Shard { first: if index == 0 { count } else { index }, count })
}

pub(super) fn tag(word: &str) -> Result<(String, String)> {
    let (column, value) = word.split_once(':').unwrap_or((word, ""));
    ensure!(!column.trim().is_empty(), "a tag is column:value");
    ensure!(!word.contains(char::is_control), "a tag cannot hold a line break or another control character");
    Ok((column.trim().into(), value.trim().into()))
}

pub(super) fn count(word: &str) -> Result<u32> {
    Ok(within(whole(word)?, 0, u32::MAX.into())? as u32)
}

/// A negative seed wraps round, as it does in C.
pub(super) fn seed(word: &str) -> Result<u64> {
    Ok(whole(word)? as u64)
}

pub(super) fn not_negative(word: &str) -> Result<f64> {
    let number = real(word)?;
    ensure!(number >= 0.0, "it cannot be negative");
    Ok(number)
}

pub(super) fn duration(word: &str) -> Result<f64> {
    let number = not_negative(word)?;
    ensure!(number <= 1e8, "the most is 100000000");
    Ok(number)
}

pub(super) fn positive_duration(word: &str) -> Result<f64> {
    let number = duration(word)?;
    ensure!(number > 0.0, "it must be above 0");
    Ok(number)
}

pub(super) fn m_range(word: &str) -> Result<std::ops::RangeInclusive<usize>> {
    let (first, last) = word.split_once(['-', ':']).unwrap_or((word, word));
    match [first, last].map(|end| end.trim().parse()) {
        [Ok(first @ 1..), Ok(last)] if first <= last => Ok(first..=last),
        _ => bail!("write the first m and the last, rising from 1 or more, such as 1-256"),
    }
}

pub(super) fn distribution(word: &str) -> Result<Distribution> {
    let mut items = word.split(',').map(str::trim);
    let name = items.next().unwrap_or(word);
    let defaults = [
        ("normal", Distribution::Normal),
        ("integers", Distribution::SmallIntegers),
        ("uniform", Distribution::Uniform { min: -4.0, max: 4.0, scale: 0 }),
        ("gaussian", Distribution::Gaussian { mean: 0.0, stddev: 4.0, scale: 0, nonzero: [1.0; 3] }),
        ("sequential", Distribution::Sequential { start: 0.0, delta: 4.0 }),
        ("identity", Distribution::Identity),
    ];
    let mut distribution = look_up("distribution", name, &defaults)?;
    // Only random values are rounded, but every distribution accepts a scale.
    let mut unused_scale = 0;
    let (mut parameters, scale): (Vec<(&str, &mut f64)>, _) = match &mut distribution {
        Distribution::Uniform { min, max, scale } => (vec![("min", min), ("max", max)], scale),
        Distribution::Gaussian { mean, stddev, scale, nonzero: [a, b, c] } => {
            (vec![("mean", mean), ("stddev", stddev), ("pnzA", a), ("pnzB", b), ("pnzC", c)], scale)
        }
        Distribution::Sequential { start, delta } => (vec![("start", start), ("delta", delta)], &mut unused_scale),
        _ => (Vec::new(), &mut unused_scale),
    };
    let known: Vec<_> = parameters.iter().map(|(key, _)| *key).chain(["scale", "integer"]).collect();
    for item in items {
        let (key, value) = item.split_once(':').unwrap_or((item, ""));
        match parameters.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(key)) {
            Some((_, parameter)) => **parameter = real(value)?,
            None if key == "pnz" && known.contains(&"pnzA") => {
                let share = real(value)?;
                parameters.iter_mut().filter(|(key, _)| key.starts_with("pnz")).for_each(|(_, it)| **it = share);
            }
            None if key == "integer" => *scale = 0,
            None if key == "scale" => *scale = whole(value)?.clamp(-1, 60) as i32,
            None => bail!(text::unknown(&format!("parameter of {name}"), key, &known)),
        }
    }
    match distribution {
        Distribution::Uniform { min, max, .. } => ensure!(min <= max, "min is above max"),
        Distribution::Gaussian { stddev, nonzero, .. } => {
            ensure!(stddev >= 0.0, "stddev cannot be negative");
            ensure!(nonzero.iter().all(|share| (0.0..=1.0).contains(share)), "pnz is a share, from 0 to 1");
        }
        _ => {}
    }
    Ok(distribution)
}
