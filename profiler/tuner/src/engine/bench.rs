//! One problem's operands on the device, and what can be done with them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use cudarc::driver::CudaGraph;
use falchion::{Choice, Plan};
use once_cell::unsync::OnceCell;

use super::data::{DataOptions, Distribution, Recipe};
use super::element::poison;
use super::gpu::{Gpu, Region, Workspace};
use super::measure::{Accuracy, Contender, Glance, Method, Stopwatch, Timing};
use super::reference::Reference;
use super::slot::{Contents, Role, Slot};
use super::tensor::DeviceTensor;
use super::verify::{Check, Comparison, Spoil, Ticket, Tolerance, Verdict, Verification, Verifier, VerifyOptions};
use super::workload::{Baseline, Verb};
use super::{During, Error, Result, Session, Workload};

/// Far below any kernel on any GPU, unless it has hung.
const SLOWEST_FLOPS_PER_SECOND: f64 = 1e11;
const SLOWEST_BYTES_PER_SECOND: f64 = 2e9;
/// Baselines within this factor of the best at a quick look are timed properly.
const CLOSE_CALL: f64 = 1.06;

/// Who made a reference, and whose errors it allows for; nobody's if it has no tolerances.
type ReferenceKey = (Verifier, Option<Accuracy>);
/// One for each output.
type References = Rc<Vec<Reference>>;

/// A workload with filled operands. References and baselines are made on first use and kept.
pub struct Bench<'s> {
    session: &'s Session,
    workload: Rc<dyn Workload>,
    data: DataOptions,
    slots: Vec<Slot>,
    places: BTreeMap<Role, usize>,
    workspace: Workspace,
    copies: usize,
    /// Whether the other copies have been filled; only timing needs them.
    replicated: Cell<bool>,
    references: RefCell<Vec<(ReferenceKey, References)>>,
    baselines: OnceCell<Vec<Baseline<'s>>>,
    fastest_baseline: OnceCell<usize>,
}

impl<'s> Bench<'s> {
    /// Allocates and fills a workload's operands.
    pub fn new(session: &'s Session, workload: Rc<dyn Workload>, data: &DataOptions) -> Result<Self> {
        workload.check()?;
        let slots = workload.slots();
        slots.iter().try_for_each(Slot::check)?;
        let sizes: Vec<_> = slots.iter().map(Slot::room_bytes).collect();
        let copies = data.copies_for(workload.bytes() as u64, session.info().l2_bytes);
        let bench = Self {
            session,
            workload,
            data: data.clone(),
            places: slots.iter().map(|slot| slot.role).zip(0..).collect(),
            slots,
            workspace: Workspace::new(session.gpu(), &sizes, copies)?,
            copies,
            replicated: Cell::new(false),
            references: RefCell::default(),
            baselines: OnceCell::new(),
            fastest_baseline: OnceCell::new(),
        };
        for slot in &bench.slots {
            if let Contents::InPlace(source) = slot.contents {
                // It is copied over the output, padding and all.
                bench.gpu().set_bytes(bench.region(source), poison(slot.tensor.dtype))?;
            }
        }
        let mut drawn = bench.slots.iter().filter(|slot| slot.contents == Contents::Drawn);
        drawn.try_for_each(|slot| bench.draw(slot, data))?;
        bench.workload.prepare(&bench)?;
        Ok(bench)
    }

    /// The problem.
    pub fn workload(&self) -> &dyn Workload {
        &*self.workload
    }

    /// The stream's libraries.
    pub fn session(&self) -> &'s Session {
        self.session
    }

    /// The stream.
    pub fn gpu(&self) -> &'s Gpu {
        self.session.gpu()
    }

    /// How the operands were drawn.
    pub fn data(&self) -> &DataOptions {
        &self.data
    }

    /// How many copies of the operands timed calls rotate through.
    pub fn copies(&self) -> usize {
        self.copies
    }

    /// The device memory that the operands and references hold.
    pub fn device_bytes(&self) -> u64 {
        let references = self.references.borrow();
        let buffers = references.iter().flat_map(|(_, all)| all.iter()).flat_map(|reference| &reference.buffers);
        self.workspace.bytes() + buffers.map(|buffer| buffer.region().bytes).sum::<u64>()
    }

    /// An operand in one of the copies, if the workload has it.
    pub fn operand(&self, role: Role, copy: usize) -> Option<DeviceTensor> {
        self.places.get(&role).map(|&index| self.slots[index].at(self.workspace.address(index, copy)))
    }

    /// Gives one input other values.
    pub fn refill(&mut self, role: Role, distribution: Distribution) -> Result<()> {
        let index = self.places.get(&role).ok_or_else(|| Error::Invalid(format!("this case has no {role}")))?;
        self.references.get_mut().clear();
        self.replicated.set(false);
        self.draw(&self.slots[*index], &DataOptions { distribution, ..self.data.clone() })?;
        self.workload.prepare(self)
    }

    /// falchion with whatever `choice` pins, and the plan that it will run.
    pub fn falchion(&self, choice: Choice) -> Result<(Contender<'_>, Plan)> {
        let mut plan = None;
        self.call(choice, 0, &mut |call| call.plan_on(&self.session.handle()).map(|found| plan = Some(found)))?;
        let plan = plan.expect("a call that succeeds has used its verb");
        let contender = Contender::new(plan.kernel().name(), move |copy| {
            let outcome = self.call(choice, copy, &mut |call| call.run(&self.session.handle()));
            outcome.map_err(|error| self.gpu().blame(error.into()))
        });
        Ok((contender, plan))
    }

    /// The fastest of the vendor's ways, which the first call finds by timing them.
    pub fn baseline(&self) -> Result<Contender<'_>> {
        let fastest = self.fastest_baseline.get_or_try_init(|| {
            let usable = self.usable_baselines(usize::MAX)?;
            let mut close = self.screen(&usable.iter().map(|(_, contender)| contender).collect::<Vec<_>>(), 4)?;
            let best_us = close[0].1;
            close.retain(|&(_, rough_us)| rough_us <= CLOSE_CALL * best_us);
            if close.len() > 1 {
                let contenders: Vec<_> = close.iter().map(|&(index, _)| &usable[index].1).collect();
                for (entry, timing) in close.iter_mut().zip(self.time(&contenders, &Method::Bursts { rounds: 3 })?) {
                    entry.1 = timing.runtime_us;
                }
                close.sort_by(|a, b| a.1.total_cmp(&b.1));
            }
            Ok::<_, Error>(usable[close[0].0].0)
        })?;
        Ok(self.contender(&self.baselines()?[*fastest]))
    }

    /// Resets the outputs, runs the contender once and waits.
    pub fn run_once(&self, contender: &Contender) -> Result<()> {
        self.enqueue_once(contender)?;
        self.gpu().finish()
    }

    /// The same through a graph, for a contender that has run before and so has loaded its code.
    fn replay_once(&self, contender: &Contender) -> Result<()> {
        let graph = self.gpu().capture(|| contender.enqueue(0))?;
        let launch = |_copy| graph.as_ref().map_or(Ok(()), CudaGraph::launch).during("cuGraphLaunch");
        self.run_once(&Contender::new(&contender.name, launch))
    }

    /// Runs the contender once and compares every element with each verifier's reference.
    ///
    /// A baseline runs as a graph, as it does when it is timed: a library that reads host memory during a call
    /// may replay something else.
    pub fn verify(&self, contender: &Contender, options: &VerifyOptions) -> Result<Verification> {
        // First, because the vendor's reference is made in the outputs' own memory.
        let yardstick = |&verifier| self.yardstick(verifier, contender.accuracy, options.tolerance);
        let yardsticks: Vec<_> = options.verifiers.iter().map(yardstick).collect();
        match contender.accuracy {
            Accuracy::Strict => self.run_once(contender)?,
            Accuracy::Vendor => self.replay_once(contender)?,
        }
        options.spoil.map_or(Ok(()), |spoil| self.spoil(spoil))?;
        let mut all = Verification::default();
        for (&verifier, yardstick) in options.verifiers.iter().zip(yardsticks) {
            let skipped = |verdict, error: Error| Check::skipped(verifier, verdict, error.to_string());
            let ticket = yardstick.and_then(|yardstick| self.compare(verifier, options.tolerance, &yardstick));
            match ticket.and_then(|ticket| ticket.wait(self.gpu())) {
                Ok(one) => all = Verification { checks: [all.checks, one.checks].concat(), ..one },
                Err(error @ Error::Unsupported(_)) => all.checks.push(skipped(Verdict::NotSupported, error)),
                Err(error @ Error::OutOfMemory { .. }) if verifier.is_vendor() => {
                    all.checks.push(skipped(Verdict::NotSupported, error));
                }
                Err(error @ Error::Vendor(_)) => all.checks.push(skipped(Verdict::Failed, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(all)
    }

    /// Enqueues one call and its comparison with the device's reference, without waiting.
    pub fn submit(&self, contender: &Contender, tolerance: Tolerance) -> Result<Ticket> {
        self.enqueue_once(contender)?;
        self.compare(Verifier::Device, tolerance, &self.yardstick(Verifier::Device, contender.accuracy, tolerance)?)
    }

    /// Times contenders against each other.
    pub fn time(&self, contenders: &[&Contender], method: &Method) -> Result<Vec<Timing>> {
        self.stopwatch()?.time(contenders, method)
    }

    /// A quick look at every contender, fastest first. At least `keep` of them run in bursts.
    pub fn survey(&self, contenders: &[&Contender], keep: usize) -> Result<Vec<Glance>> {
        self.stopwatch()?.survey(contenders, keep)
    }

    /// The `keep` fastest contenders by a quick look, fastest first: their indices and rough times.
    pub fn screen(&self, contenders: &[&Contender], keep: usize) -> Result<Vec<(usize, f64)>> {
        let glances = self.survey(contenders, keep)?;
        Ok(glances.iter().take(keep).map(|glance| (glance.index, glance.runtime_us)).collect())
    }

    /// Writes each operand, and each output's reference, as text in `<prefix>_<name>.mat`.
    pub fn save_workspace(&self, prefix: &Path) -> Result<()> {
        let references = self.references((Verifier::Device, Some(Accuracy::Strict)))?;
        let operands = self.slots.iter().map(|slot| (slot.role.to_string(), self.first(slot)));
        let references = references.iter().enumerate().map(|(index, reference)| match references.len() {
            1 => ("Reference".into(), reference.expected),
            _ => (format!("Reference{index}"), reference.expected),
        });
        operands.chain(references).try_for_each(|(name, tensor)| self.gpu().download(tensor)?.save(prefix, &name))
    }

    pub(crate) fn stopwatch(&self) -> Result<Stopwatch<'s>> {
        if !self.replicated.get() {
            self.reset_outputs()?;
            self.workspace.replicate(self.gpu())?;
            (1..self.copies).try_for_each(|copy| self.workload.relocate(self, copy))?;
            self.replicated.set(true);
        }
        Ok(Stopwatch { gpu: self.gpu(), copies: self.copies, slowest_call_seconds: self.slowest_call_seconds() })
    }

    #[expect(unsafe_code, reason = "views operands by their addresses")]
    fn call(&self, choice: Choice, copy: usize, verb: Verb) -> falchion::Result<()> {
        // SAFETY: the operands lie apart in the bench's memory, which is used on the handle's stream
        // alone and freed in its order.
        unsafe { self.workload.call(choice, &|role| self.operand(role, copy), verb) }
    }

    fn outputs(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.is_output())
    }

    fn first(&self, slot: &Slot) -> DeviceTensor {
        slot.at(self.workspace.address(self.places[&slot.role], 0))
    }

    /// The first copy of an operand, with its guard bands.
    fn region(&self, role: Role) -> Region {
        self.workspace.region(self.places[&role])
    }

    fn draw(&self, slot: &Slot, data: &DataOptions) -> Result<()> {
        slot.role.recipe(data, slot.tensor.dtype).fill(self.gpu(), self.first(slot), slot.part)
    }

    fn slowest_call_seconds(&self) -> f64 {
        self.workload.flops() / SLOWEST_FLOPS_PER_SECOND + self.workload.bytes() / SLOWEST_BYTES_PER_SECOND
    }

    fn reset_outputs(&self) -> Result<()> {
        self.outputs().try_for_each(|slot| match slot.contents {
            Contents::InPlace(source) => self.gpu().copy_bytes(self.region(source), self.region(slot.role).address),
            _ => self.gpu().set_bytes(self.region(slot.role), poison(slot.tensor.dtype)),
        })
    }

    fn enqueue_once(&self, contender: &Contender) -> Result<()> {
        self.reset_outputs()?;
        self.gpu().suspect(contender.name.clone());
        self.gpu().expect_seconds(self.slowest_call_seconds());
        contender.enqueue(0)
    }

    fn baselines(&self) -> Result<&Vec<Baseline<'s>>> {
        if self.slots.iter().any(|slot| slot.tensor.overlaps()) {
            return Err(Error::Unsupported("the vendor's library takes no rows or columns that overlap".into()));
        }
        // A baseline's lack of memory is no reason to give up on falchion's kernels.
        self.baselines.get_or_try_init(|| self.workload.baselines(self)).map_err(|error| match error {
            Error::OutOfMemory { .. } => Error::Unsupported(format!("for the vendor's workspace, {error}")),
            other => other,
        })
    }

    fn contender<'b>(&'b self, baseline: &'b Baseline) -> Contender<'b> {
        let mut contender = Contender::new(&baseline.name, move |copy| (baseline.enqueue)(self, copy));
        contender.accuracy = Accuracy::Vendor;
        contender
    }

    /// Runs baselines until `wanted` of them have run, and gives those with their indices; at least one.
    pub fn usable_baselines(&self, wanted: usize) -> Result<Vec<(usize, Contender<'_>)>> {
        let (mut usable, mut refusal) = (Vec::new(), None);
        for (index, baseline) in self.baselines()?.iter().enumerate() {
            let contender = self.contender(baseline);
            match self.run_once(&contender) {
                Ok(()) => usable.push((index, contender)),
                Err(error @ (Error::Unsupported(_) | Error::Vendor(_))) => refusal = refusal.or(Some(error)),
                Err(error) => return Err(error),
            }
            if usable.len() == wanted {
                break;
            }
        }
        let none = || Error::Unsupported("the vendor's library has no algorithm for this problem".into());
        if usable.is_empty() { Err(refusal.unwrap_or_else(none)) } else { Ok(usable) }
    }

    fn spoil(&self, spoil: Spoil) -> Result<()> {
        let Some(slot) = self.outputs().filter(|slot| slot.tensor.elements() > 0).last() else { return Ok(()) };
        let (output, tensor) = (self.first(slot), slot.tensor);
        let outputs = self.gpu().download(output)?;
        let position = [tensor.count, tensor.rows, tensor.columns].map(|size| size - 1);
        let spoiled = Recipe::constant(spoil.apply(tensor.dtype, outputs.at(position), &outputs));
        spoiled.fill(self.gpu(), output.element(position), Default::default())
    }

    /// The references that hold the expected values, and those that hold the tolerances.
    fn yardstick(&self, verifier: Verifier, accuracy: Accuracy, tolerance: Tolerance) -> Result<[References; 2]> {
        let is_bare = verifier.is_vendor() || (verifier, tolerance) == (Verifier::Device, Tolerance::Exact);
        let values = self.references((verifier, (!is_bare).then_some(accuracy)))?;
        let tolerances = match verifier.is_vendor() && tolerance == Tolerance::Derived {
            true => self.references((Verifier::Device, Some(Accuracy::Vendor)))?,
            false => values.clone(),
        };
        Ok([values, tolerances])
    }

    fn compare(&self, verifier: Verifier, tolerance: Tolerance, [values, bounds]: &[References; 2]) -> Result<Ticket> {
        let comparisons = self.outputs().zip(values.iter().zip(bounds.iter())).map(|(slot, (values, bounds))| {
            let (got, region) = (self.first(slot), self.region(slot.role));
            Comparison { got, part: slot.part, region, expected: values.expected, allowed: bounds.allowed }
        });
        self.gpu().inspector()?.submit(self.gpu(), verifier, tolerance, &comparisons.collect::<Vec<_>>())
    }

    fn references(&self, key: ReferenceKey) -> Result<References> {
        if let Some((_, references)) = self.references.borrow().iter().find(|entry| entry.0 == key) {
            return Ok(references.clone());
        }
        let references = Rc::new(self.compute_references(key)?);
        assert_eq!(references.len(), self.outputs().count(), "a workload has one reference for each output");
        self.references.borrow_mut().push((key, references.clone()));
        Ok(references)
    }

    fn compute_references(&self, (verifier, accuracy): ReferenceKey) -> Result<Vec<Reference>> {
        let gpu = self.gpu();
        match verifier {
            Verifier::Host => {
                let inputs = self.slots.iter().filter(|slot| !slot.is_output());
                let inputs = inputs.map(|slot| Ok((slot.role, gpu.download(self.first(slot))?)));
                let accuracy = accuracy.unwrap_or(Accuracy::Strict);
                let all = self.workload.host_reference(&inputs.collect::<Result<_>>()?, accuracy)?;
                all.iter().map(|expected| Reference::upload(gpu, expected)).collect()
            }
            Verifier::Device => self.workload.reference(gpu, &|role| self.operand(role, 0), accuracy),
            Verifier::Cublas | Verifier::Cudnn => {
                self.usable_baselines(1)?;
                let keep = |slot: &Slot| {
                    let (DeviceTensor { tensor, address }, bytes) = (self.first(slot), slot.tensor.span_bytes());
                    let buffer = gpu.allocate(bytes)?;
                    let expected = DeviceTensor { tensor, address: buffer.region().address };
                    gpu.copy_bytes(Region { address, bytes }, expected.address)?;
                    Ok(Reference { expected, allowed: 0, buffers: vec![buffer] })
                };
                self.outputs().map(keep).collect()
            }
        }
    }
}
