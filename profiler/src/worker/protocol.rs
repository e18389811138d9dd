//! What a job and its worker process say to each other, as one line of JSON each way.

use std::path::PathBuf;

use falchion::Device;
pub use falchion_tuner::arena::{Cause, Entrant, Trouble};
use serde::{Deserialize, Serialize};

use crate::cli::flags::Flags;
use crate::cli::settings::Settings;
use crate::engine::data::DataOptions;
use crate::engine::measure::Method;
use crate::engine::verify::VerifyOptions;
use crate::roofline::Arithmetic;

/// The only argument of a worker process.
pub const WORKER_FLAG: &str = "--internal-worker";
/// Begins a reply. A kernel's `printf` and cuBLASLt's log share the worker's standard output.
pub const REPLY: &str = "\u{1e}reply ";

/// Limits that options put in place of the device's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    compute_capability: Option<u32>,
    multiprocessors: Option<u32>,
}

impl Overrides {
    /// What `--compute-capability` and `--sm-count` say.
    pub fn new(flags: &Flags) -> Self {
        let multiprocessors = flags.device.sm_count.filter(|&count| count > 0);
        Self { compute_capability: flags.device.compute_capability, multiprocessors }
    }

    /// `device` with these limits.
    pub fn apply(self, mut device: Device) -> Device {
        device.compute_capability = self.compute_capability.unwrap_or(device.compute_capability);
        device.multiprocessors = self.multiprocessors.unwrap_or(device.multiprocessors);
        device
    }
}

/// What stays the same for all of a worker's life.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// Its GPU, if it has one.
    pub ordinal: Option<usize>,
    /// Limits to plan with.
    pub overrides: Overrides,
    /// The user's specs. The sweep has compiled them, so the worker finds them in the cache.
    pub specs: Vec<PathBuf>,
    /// What fills the operands.
    pub data: DataOptions,
}

impl Setup {
    /// For a worker that has no GPU yet.
    pub fn new(flags: &Flags, settings: &Settings) -> Self {
        Self {
            ordinal: None,
            overrides: Overrides::new(flags),
            specs: flags.select.spec.clone(),
            data: settings.data.clone(),
        }
    }
}

/// One call on a [`Bench`](super::backend::Bench), which says what each does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "documented on the trait")]
pub enum Step {
    /// Only makes the operands.
    Prepare,
    /// A spec that the job has compiled, and the text of a tuning.
    Learn(Option<String>, Option<String>),
    Launch(Option<VerifyOptions>),
    Time(Method),
    Survey(usize),
    Name,
    Count(Arithmetic),
    Save(PathBuf),
}

/// A step, with everything that a new worker would need to take it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    /// The worker's device and data.
    pub setup: Setup,
    /// The operation kind.
    pub kind: String,
    /// The kind's description of the work.
    pub case: serde_json::Value,
    /// At least one. The host is never among others.
    pub entrants: Vec<Entrant>,
    /// What to do.
    pub step: Step,
}
