//! What a test runs problems with. Checks are queued, and judged when the GPU gets to them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use falchion::{Choice, Kernel, Kind, Plan};
use falchion_profiler::engine::data::{DataOptions, Distribution};
use falchion_profiler::engine::gpu::Placement;
use falchion_profiler::engine::slot::Role;
use falchion_profiler::engine::verify::{Ticket, Tolerance};
use falchion_profiler::engine::{Bench, Session, Workload};

use super::ledger::{Attempt, Ledger};
use super::{Result, all_selected, selected};

/// Operands and references are kept for the next kernel, until they take this much memory.
const KEPT_BYTES: u64 = 1 << 30;

/// A problem and its data.
#[derive(Clone, Debug)]
pub struct Setup {
    pub case: Rc<dyn Workload>,
    distribution: Distribution,
    overrides: Vec<(Role, Distribution)>,
}

impl<W: Workload + 'static> From<W> for Setup {
    /// Small integers, so that most results can be compared exactly.
    fn from(case: W) -> Self {
        Self { case: Rc::new(case), distribution: Distribution::SmallIntegers, overrides: Vec::new() }
    }
}

impl Setup {
    /// Full mantissas, which show lost precision and the order of additions.
    pub fn normal(case: impl Workload + 'static) -> Self {
        Self { distribution: Distribution::Normal, ..case.into() }
    }

    /// Gives one operand other values, which must keep the arithmetic exact.
    pub fn with(mut self, role: Role, distribution: Distribution) -> Self {
        self.overrides.push((role, distribution));
        self
    }

    fn tolerance(&self) -> Tolerance {
        let is_exact = self.distribution == Distribution::SmallIntegers && self.case.is_exact();
        if is_exact { Tolerance::Exact } else { Tolerance::Derived }
    }
}

pub struct Rig {
    pub session: &'static Session,
    ledger: &'static Mutex<Ledger>,
    benches: RefCell<HashMap<String, Rc<Bench<'static>>>>,
    shunned: Vec<String>,
}

impl Rig {
    pub(super) fn new(session: &'static Session, ledger: &'static Mutex<Ledger>) -> Self {
        Self { session, ledger, benches: RefCell::default(), shunned: Vec::new() }
    }

    pub(super) fn start(&mut self, shunned: Vec<String>, patience: Duration) {
        self.shunned = shunned;
        self.session.gpu().set_patience(patience);
        *self.ledger() = Ledger::new(Some(patience));
    }

    pub(super) fn ledger(&self) -> MutexGuard<'static, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the operands that were kept.
    pub fn forget_operands(&self) {
        self.benches.borrow_mut().clear();
    }

    /// Makes each operand end where its allocation does.
    pub fn place_exactly(&self) {
        self.forget_operands();
        self.session.gpu().set_placement(Placement::Exact);
    }

    /// Says what comes next, for the report of a failure.
    pub fn doing(&self, description: impl Display) {
        self.ledger().begin(Attempt { kernel: None, description: description.to_string() });
    }

    /// Counts a check of what is being done.
    pub fn ensure(&self, holds: bool, complaint: impl Display) {
        self.ledger().record((!holds).then(|| complaint.to_string()));
    }

    /// What would run, or why nothing can.
    pub fn plan(&self, case: &dyn Workload, choice: Choice) -> falchion::Result<Plan> {
        case.plan(self.session.handle().dispatcher(), choice)
    }

    /// Says that this plan runs next; false if its kernel is to be left alone.
    pub fn announce(&self, case: &(impl Display + ?Sized), plan: &Plan) -> bool {
        let kernel = plan.kernel();
        let is_left_out = falchion::kernels().contains(kernel) && all_selected().all(|other| other != kernel);
        let runs = !is_left_out && !self.shunned.iter().any(|name| name == kernel.name());
        if runs {
            self.ledger().begin(Attempt { kernel: Some(kernel.name()), description: format!("{case}\n    {plan}") });
        }
        runs
    }

    /// Queues a check, if the problem is accepted.
    pub fn offer(&self, setup: &Setup, choice: Choice) -> Result<Option<Ticket>> {
        match self.plan(&*setup.case, choice) {
            Err(falchion::Error::Unsupported(_)) => Ok(None),
            plan => self.submit(setup, choice, plan),
        }
    }

    /// Queues a check. A refusal is a failure.
    pub fn require(&self, setup: &Setup, choice: Choice) -> Result<Option<Ticket>> {
        self.submit(setup, choice, self.plan(&*setup.case, choice))
    }

    /// Queues checks of the dispatcher's pick and of every kernel that takes the problem.
    pub fn everywhere(&self, setup: &Setup) -> Result<()> {
        let is_own = |choice: &Choice| choice.kernel.is_none_or(|it| it.instance().kind == setup.case.signature().0);
        let mut own = self.choices(&*setup.case).into_iter().filter(is_own);
        own.try_for_each(|choice| self.require(setup, choice).map(drop))
    }

    /// The dispatcher's free choice and each kernel that takes the case; none if no kernel has its types.
    pub fn choices(&self, case: &dyn Workload) -> Vec<Choice> {
        let has_types = |kernel: &Kernel| {
            (kernel.instance().kind, kernel.instance().types) == case.signature() && self.runs_here(kernel)
        };
        let pinned = selected(Kind::ALL).map(|kernel| Choice::default().kernel(kernel));
        let free = falchion::kernels().iter().any(has_types).then(Choice::default);
        free.into_iter().chain(pinned.filter(|&choice| self.plan(case, choice).is_ok())).collect()
    }

    /// Whether this GPU can run the kernel at all.
    pub fn runs_here(&self, kernel: &Kernel) -> bool {
        let handle = self.session.handle();
        let device = handle.dispatcher().device();
        kernel.instance().arch.runs_on(device.compute_capability) && kernel.smem_bytes() <= device.smem_bytes_per_block
    }

    /// Waits until every queued check has been judged. The watchdog ends a wait that would not.
    pub fn settle(&self) -> Result<()> {
        while !self.session.gpu().is_idle()? {
            std::thread::sleep(Duration::from_micros(200));
        }
        self.ledger().collect();
        Ok(())
    }

    /// Checks that two calls gave the same bits, if both ran.
    pub fn ensure_same_bits(&self, tickets: [Option<Ticket>; 2], complaint: &str) -> Result<()> {
        if let [Some(first), Some(second)] = tickets {
            self.settle()?;
            let [first, second] = [first, second].map(|ticket| ticket.read().map(|found| found.fingerprint));
            self.ensure(first.is_some() && first == second, complaint);
        }
        Ok(())
    }

    fn submit(&self, setup: &Setup, choice: Choice, plan: falchion::Result<Plan>) -> Result<Option<Ticket>> {
        let outcome = match plan {
            Ok(plan) if !self.announce(&*setup.case, &plan) => return Ok(None),
            Ok(_) => self.bench(setup).and_then(|bench| bench.submit(&bench.falchion(choice)?.0, setup.tolerance())),
            Err(refusal) => {
                self.ledger()
                    .begin(Attempt { kernel: choice.kernel.map(Kernel::name), description: setup.case.to_string() });
                Err(refusal.into())
            }
        };
        match outcome {
            Ok(ticket) => {
                self.ledger().enqueued(ticket.clone());
                Ok(Some(ticket))
            }
            Err(error) if error.poisons_context() => Err(error),
            Err(error) => {
                self.ensure(false, error);
                Ok(None)
            }
        }
    }

    fn bench(&self, setup: &Setup) -> Result<Rc<Bench<'static>>> {
        let key = format!("{setup:?}");
        let mut benches = self.benches.borrow_mut();
        if let Some(bench) = benches.get(&key) {
            return Ok(bench.clone());
        }
        if benches.len() > 500 || benches.values().map(|bench| bench.device_bytes()).sum::<u64>() > KEPT_BYTES {
            benches.clear();
        }
        let data = DataOptions { distribution: setup.distribution, copies: Some(1), ..DataOptions::default() };
        let mut bench = Bench::new(self.session, setup.case.clone(), &data)?;
        setup.overrides.iter().try_for_each(|&(role, distribution)| bench.refill(role, distribution))?;
        Ok(benches.entry(key).or_insert(Rc::new(bench)).clone())
    }
}
