//! What the engine asks of an operation kind: its operands, its call, its references and its baselines.
#![expect(unsafe_code, reason = "a call views operands by their addresses")]

use std::fmt;
use std::ops::RangeInclusive;

use falchion::{Candidate, Choice, Dispatcher, Handle, Kind, Operation, Plan, Tuning, Types};

use super::gpu::Gpu;
use super::measure::Accuracy;
use super::reference::{Expected, Operands, Reference};
use super::slot::{Role, Slot};
use super::tensor::DeviceTensor;
use super::{Bench, Result};

/// Finds an operand of one copy by its role.
pub type Locate<'a> = &'a dyn Fn(Role) -> Option<DeviceTensor>;

/// What is done with a workload's operation.
pub type Verb<'a> = &'a mut dyn FnMut(&dyn Call) -> falchion::Result<()>;

/// One problem of any kind, as plain data. It displays as one line.
pub trait Workload: fmt::Debug + fmt::Display {
    /// The kind and the types of the kernels that can take it.
    fn signature(&self) -> (Kind, Types);

    /// Refuses a problem whose operands could not exist. A sweep plans before it asks, so sizes must saturate.
    fn check(&self) -> Result<()>;

    /// Every operand.
    fn slots(&self) -> Vec<Slot>;

    /// Two operations for each term of each sum.
    fn flops(&self) -> f64;

    /// What a call must read and write.
    fn bytes(&self) -> f64;

    /// Whether small integers give a result that is exact until it is stored.
    fn is_exact(&self) -> bool {
        true
    }

    /// Finishes the first copy of the inputs, each time that any has been drawn.
    fn prepare(&self, _bench: &Bench) -> Result<()> {
        Ok(())
    }

    /// Mends the addresses that a copy of the inputs holds, once it has been made from the first.
    fn relocate(&self, _bench: &Bench, _copy: usize) -> Result<()> {
        Ok(())
    }

    /// Gives `verb` falchion's operation on the operands that `locate` finds.
    ///
    /// # Safety
    /// If `verb` runs the operation, the operands lie apart in live memory of its stream.
    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()>;

    /// Enqueues each output's reference, in the order of the slots. With no accuracy it needs no tolerances.
    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>>;

    /// The same in plain loops.
    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>>;

    /// The vendor's ways of solving it, the likeliest first. The bench times them, and keeps the fastest.
    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>>;

    /// Lends the operation on addresses that only have the operands' alignments, for planning.
    fn inspect(&self, choice: Choice, verb: Inspection) -> falchion::Result<()> {
        let operands: std::collections::BTreeMap<_, _> =
            self.slots().into_iter().map(|slot| (slot.role, slot.at(0))).collect();
        // SAFETY: the verb is given no way to run the operation.
        unsafe { self.call(choice, &|role| operands.get(&role).copied(), &mut |call| verb(call)) }
    }

    /// What the dispatcher would do. It needs no GPU.
    fn plan(&self, dispatcher: &Dispatcher, choice: Choice) -> falchion::Result<Plan> {
        let mut plan = None;
        self.inspect(choice, &mut |operation| operation.plan(dispatcher).map(|found| plan = Some(found)))?;
        Ok(plan.expect("a call that succeeds has used its verb"))
    }

    /// What each kernel makes of it.
    fn candidates(&self, dispatcher: &Dispatcher, choice: Choice) -> falchion::Result<Vec<Candidate>> {
        let mut all = Vec::new();
        self.inspect(choice, &mut |operation| operation.candidates(dispatcher).map(|found| all = found))?;
        Ok(all)
    }
}

/// A range of m.
pub type Rows = RangeInclusive<usize>;

/// What is done with an operation that has no memory.
pub type Inspection<'a> = &'a mut dyn FnMut(&dyn Plannable) -> falchion::Result<()>;

/// Any of the library's operations, as far as it goes without a GPU.
pub trait Plannable {
    /// [`Dispatcher::plan`].
    fn plan(&self, dispatcher: &Dispatcher) -> falchion::Result<Plan>;
    /// [`Dispatcher::candidates`].
    fn candidates(&self, dispatcher: &Dispatcher) -> falchion::Result<Vec<Candidate>>;
    /// Whether [`Tuning::get`] finds an entry.
    fn is_in(&self, tuning: &Tuning) -> bool;
    /// [`Tuning::record`], or with a range [`Tuning::record_range`].
    fn record(&self, tuning: &mut Tuning, m: Option<Rows>, choice: Choice, time_us: f64) -> falchion::Result<()>;
}

/// Any of the library's operations.
pub trait Call: Plannable {
    /// [`Handle::plan`].
    fn plan_on(&self, handle: &Handle) -> falchion::Result<Plan>;
    /// [`Handle::run`].
    fn run(&self, handle: &Handle) -> falchion::Result<()>;
}

impl<T: Operation> Plannable for T {
    fn plan(&self, dispatcher: &Dispatcher) -> falchion::Result<Plan> {
        dispatcher.plan(self)
    }

    fn candidates(&self, dispatcher: &Dispatcher) -> falchion::Result<Vec<Candidate>> {
        dispatcher.candidates(self)
    }

    fn is_in(&self, tuning: &Tuning) -> bool {
        tuning.get(self).is_some()
    }

    fn record(&self, tuning: &mut Tuning, m: Option<Rows>, choice: Choice, time_us: f64) -> falchion::Result<()> {
        match m {
            Some(m) => tuning.record_range(self, m, choice, time_us),
            None => tuning.record(self, choice, time_us),
        }
    }
}

impl<T: Operation> Call for T {
    fn plan_on(&self, handle: &Handle) -> falchion::Result<Plan> {
        handle.plan(self)
    }

    fn run(&self, handle: &Handle) -> falchion::Result<()> {
        handle.run(self)
    }
}

type Enqueue<'s> = dyn Fn(&Bench, usize) -> Result<()> + 's;

/// One of the vendor's ways of solving a problem.
pub struct Baseline<'s> {
    pub(super) name: String,
    pub(super) enqueue: Box<Enqueue<'s>>,
}

impl<'s> Baseline<'s> {
    /// `enqueue(bench, i)` puts one call on the stream, on copy i of the operands. It runs once before it
    /// is captured in a graph, and drops out if it then answers [`Error::Unsupported`](super::Error).
    pub fn new(name: impl Into<String>, enqueue: impl Fn(&Bench, usize) -> Result<()> + 's) -> Self {
        Self { name: name.into(), enqueue: Box::new(enqueue) }
    }
}
