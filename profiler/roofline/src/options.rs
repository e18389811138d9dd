//! What a recorder counts.

use crate::Arithmetic;

/// What a [`Recorder`](crate::Recorder) counts. The default is every precision, and traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Options {
    pub(crate) precisions: Vec<Arithmetic>,
    pub(crate) counters: Vec<String>,
    pub(crate) hardware: bool,
    pub(crate) max_launches: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { precisions: Arithmetic::ALL.into(), counters: Vec::new(), hardware: true, max_launches: 256 }
    }
}

impl Options {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts only these precisions. Fewer need fewer replays of a kernel, or less scaling on a CPU.
    pub fn precisions(self, precisions: impl IntoIterator<Item = Arithmetic>) -> Self {
        Self { precisions: precisions.into_iter().collect(), ..self }
    }

    /// Adds a counter to [`Point::counters`](crate::Point::counters).
    ///
    /// On a GPU it is a CUPTI metric that can be summed over kernels, such as `smsp__inst_executed.sum`.
    /// On the CPU it is `cycles`, `instructions`, `cache-references`, `cache-misses`, `branches`,
    /// `branch-misses`, `task-clock`, `page-faults`, or a raw event such as `r81d0`.
    pub fn counter(mut self, name: &str) -> Self {
        let name = name.trim().to_lowercase();
        if !self.counters.contains(&name) {
            self.counters.push(name);
        }
        self
    }

    /// Uses only declared operations and traffic. Kernels are then not replayed, and run at full speed.
    pub fn declared_only(self) -> Self {
        Self { hardware: false, ..self }
    }

    /// The most kernels that can be counted between one start or stop and the next. The default is 256.
    pub fn max_launches(self, count: u32) -> Self {
        Self { max_launches: count.max(1), ..self }
    }
}
