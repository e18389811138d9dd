//! The tuner's settings, and what it has found.

mod run;

use std::ops::ControlFlow;
use std::time::Duration;

use falchion::{Choice, Dispatcher, Kernel, Tuning};

use crate::engine::measure::Method;
use crate::local::Local;
use crate::problem::Task;
use crate::round::{Standing, Timed, Venue};
use crate::{Error, Problem, Progress, Winners};

/// Verifies and times a dispatcher's kernels on some problems, and new ones that it proposes and compiles.
///
/// It visits every problem once before it comes back to any with more kernels, so a run that is cut short has
/// spent its time where the most was to gain. [`winners`](Self::winners) keeps what every run has found, however
/// that ended.
#[derive(Clone, Debug)]
pub struct Tuner {
    /// The caller's, whose tuned plans defend their places.
    given: Dispatcher,
    /// The same with no tuning.
    dispatcher: Dispatcher,
    /// The kernels that may win, if not all of the dispatcher's.
    selected: Option<Vec<&'static Kernel>>,
    budget: Duration,
    new_kernels: usize,
    method: Method,
    winners: Winners,
}

impl Tuner {
    /// How many kernels are proposed for a problem, unless [`new_kernels`](Self::new_kernels) says otherwise.
    pub const NEW_KERNELS: usize = 24;

    /// Starts from the kernels of `dispatcher`. If that follows a tuning, its plans take part, and the problems
    /// that it lacks come first.
    pub fn new(dispatcher: &Dispatcher) -> Self {
        let (mut untuned, empty) = (dispatcher.clone(), Tuning::new(dispatcher.device()));
        untuned.set_tuning(empty.clone()).expect("it is for this GPU, and names no kernel");
        Self {
            given: dispatcher.clone(),
            dispatcher: untuned,
            selected: None,
            budget: Duration::MAX,
            new_kernels: Self::NEW_KERNELS,
            method: Method::default(),
            winners: Winners { tuning: empty, kernels: Vec::new() },
        }
    }

    /// Starts nothing once a run has taken this long. It finishes the problem and the kernels that it has begun.
    /// By default there is no limit.
    #[must_use]
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget, ..self }
    }

    /// The most kernels to propose for each problem. With 0, or with no NVRTC, it tries every plan of the kernels
    /// that it has.
    #[must_use]
    pub fn new_kernels(self, count: usize) -> Self {
        Self { new_kernels: count, ..self }
    }

    /// For the profiler: of the dispatcher's kernels it tries only these, and it times finalists by `method`.
    #[doc(hidden)]
    #[must_use]
    pub fn among(self, kernels: Vec<&'static Kernel>, method: Method) -> Self {
        Self { selected: Some(kernels), method, ..self }
    }

    /// Tunes `problems` on the GPU of this number, in a stream and memory of its own on the primary context. Other work
    /// on that GPU spoils the times.
    ///
    /// `on_progress` is called after each problem's visit, and several times a second while the GPU waits for kernels.
    /// It ends the run by breaking. A problem that no kernel or no memory suffices for is reported to it, and passed over.
    ///
    /// # Errors
    /// [`Error::Invalid`] before anything is measured, or [`Error::Gpu`]. After a kernel's fault the process cannot
    /// use the GPU again, but the winners can still be saved.
    pub fn run(
        &mut self,
        ordinal: usize,
        problems: &[Problem],
        mut on_progress: impl FnMut(Progress<'_>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let tasks = problems.iter().enumerate().map(|(origin, problem)| problem.tasks(origin));
        let tasks = tasks.collect::<Result<Vec<_>, _>>()?.concat();
        let mut local = Local::open(ordinal, &self.dispatcher)?;
        let outcome = self.run_in(&mut local, &tasks, &mut |progress, _| on_progress(progress));
        local.close();
        outcome.map(drop)
    }

    /// For the profiler: the same anywhere. `observe` is also shown the winners, and it returns how many tasks
    /// were tuned.
    #[doc(hidden)]
    pub fn run_in(&mut self, venue: &mut dyn Venue, tasks: &[Task], observe: run::Observer) -> Result<usize, Error> {
        run::Run::new(self, venue, observe).all(tasks)
    }

    /// What it has found so far.
    pub fn winners(&self) -> &Winners {
        &self.winners
    }

    fn admits(&self, kernel: &Kernel) -> bool {
        self.selected.as_ref().is_none_or(|selected| selected.contains(&kernel))
    }

    /// Makes or replaces the entry of `task`, unless its winner is the cost model.
    fn record(&mut self, task: &Task, standing: &Standing) -> Result<(), Error> {
        let entry = |timed: &Option<Timed>| {
            let mut tuning = Tuning::new(self.dispatcher.device());
            if let Some(Timed { choice, time_us, .. }) = timed.as_ref().filter(|timed| timed.choice.kernel.is_some()) {
                let m = &task.m_range;
                task.workload()
                    .inspect(Choice::default(), &mut |it| it.record(&mut tuning, m.clone(), *choice, *time_us))?;
            }
            Ok::<_, Error>(tuning)
        };
        let (mut winner, fallback) = (entry(&standing.winner)?, entry(&standing.fallback)?);
        let Winners { tuning, kernels } = &mut self.winners;
        let kernel = standing.winner.as_ref().and_then(|winner| winner.choice.kernel);
        if let Some(kernel) = kernel.filter(|kernel| !falchion::kernels().contains(kernel)) {
            winner.fall_back_on(&fallback);
            kernels.extend(Some(kernel).filter(|kernel| !kernels.contains(kernel)));
        }
        tuning.add(&winner)?;
        kernels.retain(|kernel| tuning.entries().iter().any(|entry| entry.kernel_name() == kernel.name()));
        Ok(())
    }
}
