//! What a worker has enqueued and what came of it. The watchdog reads it while a test writes it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use falchion_profiler::engine::verify::{Ticket, Verdict};

use super::Reply;

/// A test shows this many of its failures.
const SHOWN_FAILURES: usize = 3;
/// The host gets this many times the GPU's patience, since it may be compiling.
const HOST_PATIENCE: u32 = 6;

/// One call, as a failure names it.
#[derive(Clone, Default)]
pub struct Attempt {
    pub kernel: Option<&'static str>,
    /// The problem, and the plan with its kernel.
    pub description: String,
}

pub struct Ledger {
    /// What the host is doing.
    current: Attempt,
    /// Checks that the GPU has not finished, oldest first.
    queue: VecDeque<(Attempt, Ticket)>,
    /// When the oldest of them, or else the host, last moved on.
    progress: Instant,
    /// `None` between tests.
    patience: Option<Duration>,
    checks: usize,
    failures: Vec<(Option<&'static str>, String)>,
}

impl Ledger {
    pub fn new(patience: Option<Duration>) -> Self {
        let (current, queue, failures) = Default::default();
        Self { current, queue, progress: Instant::now(), patience, checks: 0, failures }
    }

    pub fn begin(&mut self, attempt: Attempt) {
        self.collect();
        self.current = attempt;
        if self.queue.is_empty() {
            self.progress = Instant::now();
        }
    }

    /// The current attempt is on the GPU's queue.
    pub fn enqueued(&mut self, ticket: Ticket) {
        if self.queue.is_empty() {
            self.progress = Instant::now();
        }
        self.queue.push_back((self.current.clone(), ticket));
    }

    /// Counts a check of the current attempt, which failed if there is a complaint.
    pub fn record(&mut self, complaint: Option<String>) {
        self.judge(&self.current.clone(), complaint);
    }

    fn judge(&mut self, attempt: &Attempt, complaint: Option<String>) {
        self.checks += 1;
        let entry = |complaint| (attempt.kernel, format!("{}\n    {complaint}", attempt.description));
        self.failures.extend(complaint.map(entry));
    }

    /// Takes in the checks that have finished.
    pub fn collect(&mut self) {
        while let Some(verification) = self.queue.front().and_then(|(_, ticket)| ticket.read()) {
            let (attempt, _) = self.queue.pop_front().expect("its ticket was just read");
            self.judge(&attempt, (verification.verdict() != Verdict::Passed).then(|| verification.to_string()));
            self.progress = Instant::now();
        }
    }

    /// How long nothing has moved, if that is too long.
    pub fn stall(&mut self) -> Option<Duration> {
        self.collect();
        let limit = self.patience? * if self.queue.is_empty() { HOST_PATIENCE } else { 1 };
        Some(self.progress.elapsed()).filter(|&stalled| stalled > limit)
    }

    /// Blames the first call that did not finish.
    pub fn loss(&mut self, cause: &str) -> Reply {
        self.collect();
        let Attempt { kernel, description } = self.queue.front().map_or(&self.current, |(attempt, _)| attempt);
        let earlier = self.failures.first().map_or(String::new(), |(_, text)| format!("\nbefore that: {text}"));
        let message = format!("{description}\n    {cause}, after {} checks{earlier}", self.checks);
        Reply::Lost { kernel: kernel.map(str::to_owned), message }
    }

    /// Ends the test. Of many failures it shows different kernels' first, then one kernel's later ones.
    pub fn close(&mut self) -> Reply {
        self.collect();
        let Self { checks, failures, .. } = std::mem::replace(self, Self::new(None));
        if failures.is_empty() {
            return if checks > 0 { Reply::Passed } else { Reply::Skipped("no selected kernel takes it".into()) };
        }
        let mut kernels = Vec::new();
        let (firsts, repeats): (Vec<_>, Vec<_>) = failures.iter().partition(|(kernel, _)| {
            let is_first = !kernels.contains(kernel);
            kernels.extend(is_first.then_some(*kernel));
            is_first
        });
        let shown: Vec<_> = firsts.iter().chain(&repeats).take(SHOWN_FAILURES).map(|(_, text)| &**text).collect();
        let on = if kernels.len() > 1 { format!(" on {} kernels", kernels.len()) } else { String::new() };
        Reply::Failed(format!("{} of {checks} checks failed{on}: {}", failures.len(), shown.join("\n")))
    }
}
