//! Choices that were measured to be the best, and the file that keeps them.

mod file;
mod key;
#[cfg(feature = "jit")]
mod spec;
mod text;

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use key::Key;

use crate::error::ensure;
use crate::problem::{Form, Problem, extent};
use crate::{Choice, Device, Error, Kernel, Operation, Raster, Result, Split};

/// The fastest way to run each of some problems on one model of GPU, as `falchion-profiler --mode=tune`
/// measured it. Give it to [`Dispatcher::set_tuning`](crate::Dispatcher::set_tuning).
///
/// It displays as the text of its file, and parses from it, so a file can be embedded with `include_str!`:
///
/// ```
/// let tuning: falchion::Tuning = "
///     falchion tuning 1
///     gpu NVIDIA H200
///     gemm m=16 n=64 k=512 a=bf16:row b=bf16:column d=bf16:row accum=f32 -> kernel=gemm_x split=none time_us=4.2
/// ".parse()?;
/// assert_eq!((tuning.gpu(), tuning.entries()[0].kernel_name()), ("NVIDIA H200", "gemm_x"));
/// # Ok::<(), falchion::Error>(())
/// ```
///
/// An entry is for exact types, layouts, n and k, at any strides that keep the operands as well aligned. It has one m
/// or a range, such as `m=17-32`, and of several that hold a call's m the narrowest serves. One that was measured with
/// no epilogue also serves the built-in epilogues that have no entry of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct Tuning {
    gpu: String,
    /// In the file's order.
    entries: Vec<TuningEntry>,
    positions: HashMap<Key, usize>,
    /// The positions of the entries for ranges, by their keys without m.
    ranges: HashMap<Key, Vec<usize>>,
    /// Those after the last entry.
    comments: Vec<String>,
}

/// One problem's winner in a [`Tuning`]. It displays as its line in the file.
#[derive(Clone, Debug, PartialEq)]
pub struct TuningEntry {
    key: Key,
    winner: Pick,
    /// For a program that lacks the winner's kernel.
    fallback: Option<Pick>,
    /// Those above it in the file.
    comments: Vec<String>,
}

/// A [`Choice`] whose kernel may be absent, and its time.
#[derive(Clone, Debug, PartialEq)]
struct Pick {
    kernel: String,
    split: Option<Split>,
    raster: Option<Raster>,
    band: Option<u32>,
    time_us: Option<f64>,
}

impl TuningEntry {
    /// The name of the winner's kernel, which this build may lack.
    pub fn kernel_name(&self) -> &str {
        &self.winner.kernel
    }

    /// That name, and then the one to fall back on without it, if there is one.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.picks().map(|pick| &*pick.kernel)
    }

    /// What the winner took, in microseconds. A line that a person wrote need not say.
    pub fn time_us(&self) -> Option<f64> {
        self.winner.time_us
    }

    /// The values of m that it covers.
    pub fn m(&self) -> RangeInclusive<usize> {
        let [first, last] = self.key.m();
        first as usize..=last as usize
    }

    fn picks(&self) -> impl Iterator<Item = &Pick> {
        [&self.winner].into_iter().chain(&self.fallback)
    }
}

impl Tuning {
    /// No entries yet, for the model of `device`.
    pub fn new(device: &Device) -> Self {
        Self::for_gpu(&device.name)
    }

    fn for_gpu(name: &str) -> Self {
        let (positions, ranges) = Default::default();
        Self { gpu: tidy(name), entries: Vec::new(), positions, ranges, comments: Vec::new() }
    }

    /// The model that it was measured on.
    pub fn gpu(&self) -> &str {
        &self.gpu
    }

    /// Its entries, oldest first.
    pub fn entries(&self) -> &[TuningEntry] {
        &self.entries
    }

    /// The entry that serves `operation`, if that is valid and has one.
    pub fn get(&self, operation: &impl Operation) -> Option<&TuningEntry> {
        self.find(&operation.problem().ok()?.0)
    }

    /// Notes that `choice` ran `operation` in `time_us`, in place of any entry for the same problem.
    /// [`Plan::choice`](crate::Plan::choice) gives such a choice.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if the operation is invalid, the choice has no kernel, or the time is
    /// negative or not finite.
    pub fn record(&mut self, operation: &impl Operation, choice: Choice, time_us: f64) -> Result<()> {
        let m = operation.problem()?.0.m as usize;
        self.record_range(operation, m..=m, choice, time_us)
    }

    /// The same for every problem that is like `operation` but for an m in this range.
    ///
    /// # Errors
    /// As [`record`](Self::record), or if the range does not hold the operation's own m.
    pub fn record_range(
        &mut self,
        operation: &impl Operation,
        m: RangeInclusive<usize>,
        choice: Choice,
        time_us: f64,
    ) -> Result<()> {
        let (problem, _) = operation.problem()?;
        let is_chain = matches!(problem.form, Form::Chain(_));
        ensure!(
            !is_chain,
            "operation",
            "it is no single product; an expert layer follows the entries of its grouped ones"
        );
        let [first, last] = [*m.start(), *m.end()].map(extent);
        ensure!((first..=last).contains(&problem.m), "m", "{m:?} must hold the operation's own m, {}", problem.m);
        choice.check()?;
        ensure!(time_us.is_finite() && time_us >= 0.0, "time_us", "{time_us} is not a time");
        if let Some(name) = &problem.custom {
            // Any other would make a line that cannot be read back.
            let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            ensure!(is_word, "custom", "no epilogue can be named `{name}`; use its name in the spec");
        }
        let Choice { kernel: Some(kernel), split, raster, band, .. } = choice else {
            return Err(Error::InvalidArgument { argument: "choice", reason: "it must pin a kernel".into() });
        };
        // To the nanosecond, as the file has it.
        let time_us = format!("{time_us:.3}").parse().ok();
        let (key, winner) = (
            Key::of(&problem).with_m([first, last]),
            Pick { kernel: kernel.name().into(), split, raster, band, time_us },
        );
        self.insert(TuningEntry { key, winner, fallback: None, comments: Vec::new() });
        Ok(())
    }

    /// Makes the winners of `others` the fallbacks of its own entries for the same problems. A program that lacks
    /// the kernel of such an entry follows the fallback.
    pub fn fall_back_on(&mut self, others: &Self) {
        for other in &others.entries {
            if let Some(&position) = self.positions.get(&other.key) {
                let entry = &mut self.entries[position];
                entry.fallback = Some(other.winner.clone()).filter(|pick| pick.kernel != entry.winner.kernel);
            }
        }
    }

    /// Takes the entries of `other`, in place of any for the same problems.
    ///
    /// # Errors
    /// [`Error::Tuning`] if they are for another model of GPU. Nothing then changes.
    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.add_as("the tuning", other)
    }

    /// `name` is what an error calls it.
    fn add_as(&mut self, name: impl std::fmt::Display, other: &Self) -> Result<()> {
        if !self.is_for(&other.gpu) {
            let (theirs, ours) = (&self.gpu, &other.gpu);
            let why = format!("{name} was measured on `{theirs}`, but this GPU is `{ours}`");
            return Err(Error::Tuning(format!("{why}; keep a file for each GPU model")));
        }
        other.entries.iter().for_each(|entry| self.insert(entry.clone()));
        Ok(())
    }

    /// Drops the entries that `keep` refuses, such as those whose kernel this build lacks.
    pub fn retain(&mut self, keep: impl FnMut(&TuningEntry) -> bool) {
        (self.positions, self.ranges) = Default::default();
        std::mem::take(&mut self.entries).into_iter().filter(keep).for_each(|entry| self.insert(entry));
    }

    fn insert(&mut self, entry: TuningEntry) {
        let position = *self.positions.entry(entry.key.clone()).or_insert(self.entries.len());
        match self.entries.get_mut(position) {
            Some(old) => *old = TuningEntry { comments: std::mem::take(&mut old.comments), ..entry },
            None => {
                if entry.key.is_range() {
                    self.ranges.entry(entry.key.without_m()).or_default().push(position);
                }
                self.entries.push(entry);
            }
        }
    }

    fn find(&self, problem: &Problem) -> Option<&TuningEntry> {
        let key = Key::of(problem);
        self.narrowest(&key).or_else(|| self.narrowest(&key.without_built_in_epilogue()))
    }

    /// Of the entries that hold `key`, which has one m. Of equals, the last in the file.
    fn narrowest(&self, key: &Key) -> Option<&TuningEntry> {
        self.positions.get(key).map(|&position| &self.entries[position]).or_else(|| {
            let ranges = self.ranges.get(&key.without_m())?.iter().rev().map(|&position| &self.entries[position]);
            let holding = ranges.filter(|entry| entry.m().contains(&(key.m()[0] as usize)));
            holding.min_by_key(|entry| entry.m().end() - entry.m().start())
        })
    }

    fn is_for(&self, gpu: &str) -> bool {
        self.gpu.eq_ignore_ascii_case(&tidy(gpu))
    }

    /// Checks that `dispatcher` has this GPU, and a kernel for every entry.
    pub(crate) fn check(&self, device: &Device, find: impl Fn(&str) -> Option<&'static Kernel>) -> Result<()> {
        let present = &device.name;
        if !self.is_for(present) {
            return Err(Error::Tuning(format!(
                "the tuning was measured on `{}`, but this GPU is `{present}`; tune again on it, or run without tuning",
                self.gpu
            )));
        }
        let named: BTreeSet<Vec<_>> = self.entries.iter().map(|entry| entry.kernel_names().collect()).collect();
        let unserved = named.iter().filter(|names| names.iter().all(|name| find(name).is_none()));
        let missing: BTreeSet<_> = unserved.map(|names| names[0]).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let offers: HashMap<_, _> = crate::offers().map(|(feature, offer)| (offer.to_string(), feature)).collect();
        let advise = |name: &&str| match offers.get(*name) {
            Some(feature) => format!("{name} (enable falchion's cargo feature `{feature}`)"),
            None => format!("{name} (build its spec, and call `add_kernels` first)"),
        };
        let mut listed: Vec<_> = missing.iter().take(8).map(advise).collect();
        listed.extend((missing.len() > listed.len()).then(|| format!("and {} more", missing.len() - listed.len())));
        Err(Error::Tuning(format!("the tuning names kernels that this build lacks: {}", listed.join(", "))))
    }

    /// The caller's `pins`, with what they leave unset taken from the entry for `problem`.
    pub(crate) fn complete(
        &self,
        problem: &Problem,
        pins: Choice,
        find: impl Fn(&str) -> Option<&'static Kernel>,
    ) -> Option<Choice> {
        let (entry, kernel) = self.find(problem)?.picks().find_map(|pick| Some((pick, find(&pick.kernel)?)))?;
        // What suited one kernel says nothing about another.
        pins.kernel.is_none_or(|pinned| pinned == kernel).then(|| Choice {
            kernel: Some(kernel),
            split: pins.split.or(entry.split),
            raster: pins.raster.or(entry.raster),
            band: pins.band.or(entry.band),
            ..pins
        })
    }
}

/// A name on one line, with single spaces.
fn tidy(name: &str) -> String {
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}
