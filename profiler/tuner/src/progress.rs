//! What a caller hears while tuning runs.

use std::fmt;

use falchion::Plan;

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub(crate) fraction: f64,
    pub(crate) compiled_count: usize,
    pub(crate) outcome: Option<&'a Outcome>,
    pub(crate) remark: Option<&'a str>,
}

impl Progress<'_> {
    /// The share of the work that is done, or of the budget that is spent if that is more: from 0 to 1.
    pub fn fraction(&self) -> f64 {
        self.fraction
    }

    /// The new kernels that are ready so far.
    pub fn compiled_count(&self) -> usize {
        self.compiled_count
    }

    /// What has just been found, if anything.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome
    }

    /// Something that a person should be told, such as that there is no NVRTC.
    pub fn remark(&self) -> Option<&str> {
        self.remark
    }
}

/// News of one problem, or of one piece of its range of m: its first winner, a better one, or trouble.
/// It displays as a few lines.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub(crate) problem: usize,
    pub(crate) summary: String,
    pub(crate) winner: Option<(Plan, f64)>,
    /// What the winner was timed beside, and the time of that.
    pub(crate) rival: Option<(&'static str, f64)>,
    /// Whether the cost model's choice for each m beat any one plan for the range.
    pub(crate) is_left_open: bool,
    pub(crate) troubles: Vec<String>,
}

impl Outcome {
    /// The problem's place among those given.
    pub fn problem(&self) -> usize {
        self.problem
    }

    /// The plan that was recorded just now, and its time in microseconds.
    pub fn winner(&self) -> Option<(&Plan, f64)> {
        self.winner.as_ref().map(|(plan, time_us)| (plan, *time_us))
    }

    /// Why there is no winner, and which plans faulted or gave wrong results.
    pub fn troubles(&self) -> &[String] {
        &self.troubles
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        if let Some((plan, us)) = &self.winner {
            write!(f, ": {us:.2} us")?;
            self.rival.iter().try_for_each(|(name, rival_us)| write!(f, ", {:.3}x {name}", rival_us / us))?;
            write!(f, "\n  {plan}")?;
        } else if self.is_left_open {
            f.write_str(": no one plan beats the cost model's choice for each m")?;
        }
        self.troubles.iter().try_for_each(|trouble| write!(f, "\n  {trouble}"))
    }
}
