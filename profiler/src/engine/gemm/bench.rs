//! One case's operands on the device, and what can be done with them.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;

use falchion::{Choice, Plan};

use super::cublaslt::Product;
use super::reference::device::Reference;
use super::reference::host::{Expected, Operands};
use super::tolerance::ErrorModel;
use super::{Case, Operand, Role, Session, Source};
use crate::engine::data::{DataOptions, Distribution, Recipe};
use crate::engine::element::poison;
use crate::engine::gpu::{Gpu, Region, Workspace, get_or_try_init};
use crate::engine::measure::{Accuracy, Contender, Method, Stopwatch, Timing};
use crate::engine::tensor::{DeviceTensor, Tensor};
use crate::engine::verify::{
    Check, Comparison, Spoil, Ticket, Tolerance, Verdict, Verification, Verifier, VerifyOptions,
};
use crate::engine::{Error, Result};

/// Far below any kernel on any GPU, unless it has hung.
const SLOWEST_FLOPS_PER_SECOND: f64 = 1e11;
const SLOWEST_BYTES_PER_SECOND: f64 = 2e9;
/// cuBLASLt's algorithms within this factor of the best at a quick look are timed properly.
const CLOSE_CALL: f64 = 1.06;

/// Who made a reference, and whose errors it allows for; nobody's if it has no tolerances.
type ReferenceKey = (Verifier, Option<Accuracy>);

/// A case with filled operands. References are computed on first use and kept.
pub struct Bench<'s> {
    pub(super) session: &'s Session,
    case: Case,
    data: DataOptions,
    operands: Vec<(Role, Operand, Tensor)>,
    workspace: Workspace,
    copies: usize,
    /// Whether the other copies have been filled; only timing needs them.
    replicated: Cell<bool>,
    references: RefCell<Vec<(ReferenceKey, Rc<Reference>)>>,
    product: OnceCell<Product<'s>>,
    fastest_algorithm: OnceCell<usize>,
}

impl<'s> Bench<'s> {
    pub(super) fn new(session: &'s Session, case: &Case, data: &DataOptions) -> Result<Self> {
        case.check()?;
        let operands = case.operands();
        let sizes: Vec<_> =
            operands.iter().map(|(_, operand, tensor)| operand.offset_bytes() + tensor.span_bytes()).collect();
        let copies = data.copies_for(case.bytes() as u64, session.info().l2_bytes);
        let bench = Self {
            session,
            case: case.clone(),
            data: data.clone(),
            operands,
            workspace: Workspace::new(session.gpu(), &sizes, copies)?,
            copies,
            replicated: Cell::new(false),
            references: RefCell::default(),
            product: OnceCell::new(),
            fastest_algorithm: OnceCell::new(),
        };
        if case.c == Source::InPlace {
            // It is copied over D, padding and all.
            bench.gpu().set_bytes(bench.region(Role::C), poison(case.d.dtype))?;
        }
        bench.inputs().try_for_each(|(role, input)| role.recipe(data, input.tensor.dtype).fill(bench.gpu(), input))?;
        Ok(bench)
    }

    /// The problem.
    pub fn case(&self) -> &Case {
        &self.case
    }

    /// How many copies of the operands timed calls rotate through.
    pub fn copies(&self) -> usize {
        self.copies
    }

    /// The device memory that the operands and references hold.
    pub fn device_bytes(&self) -> u64 {
        let references = self.references.borrow();
        let buffers = references.iter().flat_map(|(_, reference)| &reference.buffers);
        self.workspace.bytes() + buffers.map(|buffer| buffer.region().bytes).sum::<u64>()
    }

    /// An operand in one of the copies, if the case has it.
    pub fn operand(&self, role: Role, copy: usize) -> Option<DeviceTensor> {
        let (index, &(_, operand, tensor)) = self.operands.iter().enumerate().find(|(_, entry)| entry.0 == role)?;
        Some(DeviceTensor { tensor, address: self.workspace.address(index, copy) + operand.offset_bytes() })
    }

    /// Gives one input other values.
    pub fn refill(&mut self, role: Role, distribution: Distribution) -> Result<()> {
        let input = self.operand(role, 0).ok_or_else(|| Error::Invalid(format!("this case has no {role}")))?;
        self.references.get_mut().clear();
        self.replicated.set(false);
        role.recipe(&DataOptions { distribution, ..self.data.clone() }, input.tensor.dtype).fill(self.gpu(), input)
    }

    /// falchion with whatever `choice` pins, and the plan that it will run.
    pub fn falchion(&self, choice: Choice) -> Result<(Contender<'_>, Plan)> {
        let plan = self.session.handle().plan(&self.gemm(choice, 0))?;
        let contender = Contender::new(plan.kernel().name(), move |copy| {
            let outcome = self.session.handle().run(&self.gemm(choice, copy));
            outcome.map_err(|error| self.gpu().blame(error.into()))
        });
        Ok((contender, plan))
    }

    /// cuBLASLt with the fastest of its first heuristics, which the first call finds by timing them.
    pub fn cublaslt(&self) -> Result<Contender<'_>> {
        let fastest = get_or_try_init(&self.fastest_algorithm, || {
            let mut usable = Vec::new();
            for algorithm in 0..self.product()?.algorithms.len() {
                let contender = self.cublaslt_algorithm(algorithm);
                match self.run_once(&contender) {
                    Ok(()) => usable.push((algorithm, contender)),
                    Err(Error::Unsupported(_)) => {}
                    Err(error) => return Err(error),
                }
            }
            let mut close = self.screen(&usable.iter().map(|(_, contender)| contender).collect::<Vec<_>>(), 4)?;
            let refusal = || Error::Unsupported("cuBLASLt refused every algorithm that it had offered".into());
            let best_us = close.first().ok_or_else(refusal)?.1;
            close.retain(|&(_, rough_us)| rough_us <= CLOSE_CALL * best_us);
            if close.len() > 1 {
                let contenders: Vec<_> = close.iter().map(|&(index, _)| &usable[index].1).collect();
                for (entry, timing) in close.iter_mut().zip(self.time(&contenders, &Method::Bursts { rounds: 3 })?) {
                    entry.1 = timing.runtime_us;
                }
                close.sort_by(|a, b| a.1.total_cmp(&b.1));
            }
            Ok(usable[close[0].0].0)
        })?;
        Ok(self.cublaslt_algorithm(*fastest))
    }

    /// Poisons D, runs the contender once and waits.
    pub fn run_once(&self, contender: &Contender) -> Result<()> {
        self.enqueue_once(contender)?;
        self.gpu().finish()
    }

    /// Runs the contender once and compares every element with each verifier's reference.
    pub fn verify(&self, contender: &Contender, options: &VerifyOptions) -> Result<Verification> {
        self.run_once(contender)?;
        options.spoil.map_or(Ok(()), |spoil| self.spoil(spoil))?;
        let mut all = Verification::default();
        for &verifier in &options.verifiers {
            let skipped = |verdict, error: Error| Check::skipped(verifier, verdict, error.to_string());
            match self.compare(verifier, contender.accuracy, options.tolerance).and_then(|t| t.wait(self.gpu())) {
                Ok(one) => all = Verification { checks: [all.checks, one.checks].concat(), ..one },
                Err(error @ Error::Unsupported(_)) => all.checks.push(skipped(Verdict::NotSupported, error)),
                Err(error @ Error::Vendor(_)) => all.checks.push(skipped(Verdict::Failed, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(all)
    }

    /// Enqueues one call and its comparison with the device's reference, without waiting.
    pub fn submit(&self, contender: &Contender, tolerance: Tolerance) -> Result<Ticket> {
        self.enqueue_once(contender)?;
        self.compare(Verifier::Device, contender.accuracy, tolerance)
    }

    /// Times contenders against each other.
    pub fn time(&self, contenders: &[&Contender], method: &Method) -> Result<Vec<Timing>> {
        self.stopwatch()?.time(contenders, method)
    }

    /// The `keep` fastest contenders by a quick look, fastest first: their indices and rough times.
    pub fn screen(&self, contenders: &[&Contender], keep: usize) -> Result<Vec<(usize, f64)>> {
        self.stopwatch()?.screen(contenders, keep)
    }

    /// Writes each operand, and the reference, as text in `<prefix>_<name>.mat`.
    pub fn save_workspace(&self, prefix: &Path) -> Result<()> {
        let reference = self.reference((Verifier::Device, Some(Accuracy::Strict)))?;
        let named = self.inputs().map(|(role, input)| (role.to_string(), input));
        for (name, tensor) in named.chain([("D".into(), self.output()), ("Reference".into(), reference.expected)]) {
            self.gpu().download(tensor)?.save(prefix, &name)?;
        }
        Ok(())
    }

    fn gpu(&self) -> &'s Gpu {
        self.session.gpu()
    }

    fn inputs(&self) -> impl Iterator<Item = (Role, DeviceTensor)> {
        let roles = self.operands.iter().map(|&(role, ..)| role).filter(|&role| role != Role::D);
        roles.filter_map(|role| Some((role, self.operand(role, 0)?)))
    }

    fn output(&self) -> DeviceTensor {
        self.operand(Role::D, 0).expect("every case has a D")
    }

    /// The first copy of an operand that the case has, with its guard bands.
    fn region(&self, role: Role) -> Region {
        self.workspace.region(self.operands.iter().take_while(|entry| entry.0 != role).count())
    }

    fn slowest_call_seconds(&self) -> f64 {
        self.case.flops() / SLOWEST_FLOPS_PER_SECOND + self.case.bytes() / SLOWEST_BYTES_PER_SECOND
    }

    fn reset_output(&self) -> Result<()> {
        match self.case.c {
            Source::InPlace => self.gpu().copy_bytes(self.region(Role::C), self.region(Role::D).address),
            _ => self.gpu().set_bytes(self.region(Role::D), poison(self.case.d.dtype)),
        }
    }

    fn enqueue_once(&self, contender: &Contender) -> Result<()> {
        self.reset_output()?;
        self.gpu().suspect(contender.name.clone());
        self.gpu().expect_seconds(self.slowest_call_seconds());
        contender.enqueue(0)
    }

    fn stopwatch(&self) -> Result<Stopwatch<'s>> {
        if !self.replicated.get() {
            self.reset_output()?;
            self.workspace.replicate(self.gpu())?;
            self.replicated.set(true);
        }
        Ok(Stopwatch { gpu: self.gpu(), copies: self.copies, slowest_call_seconds: self.slowest_call_seconds() })
    }

    fn product(&self) -> Result<&Product<'s>> {
        get_or_try_init(&self.product, || {
            Product::new(self.session.cublaslt()?, &self.case, &|role| self.operand(role, 0))
        })
    }

    fn cublaslt_algorithm(&self, algorithm: usize) -> Contender<'_> {
        let mut contender = Contender::new("cublasLtMatmul", move |copy| {
            let in_place = |role| role == Role::C && self.case.c == Source::InPlace;
            let locate = |role| self.operand(if in_place(role) { Role::D } else { role }, copy);
            self.product()?.enqueue(self.gpu(), algorithm, &locate)
        });
        contender.accuracy = Accuracy::Vendor;
        contender
    }

    fn spoil(&self, spoil: Spoil) -> Result<()> {
        let outputs = self.gpu().download(self.output())?;
        let Some(&value) = outputs.values.last() else { return Ok(()) };
        let last = self.output().element([self.case.batch_count, self.case.m, self.case.n].map(|size| size - 1));
        Recipe::constant(spoil.apply(self.case.d.dtype, value, &outputs)).fill(self.gpu(), last)
    }

    fn compare(&self, verifier: Verifier, accuracy: Accuracy, tolerance: Tolerance) -> Result<Ticket> {
        let reference = self.reference(match verifier {
            Verifier::Cublas => (verifier, None),
            Verifier::Device if tolerance == Tolerance::Exact => (verifier, None),
            _ => (verifier, Some(accuracy)),
        })?;
        let allowed = match (verifier, tolerance) {
            (Verifier::Cublas, Tolerance::Derived) => {
                self.reference((Verifier::Device, Some(Accuracy::Vendor)))?.allowed
            }
            _ => reference.allowed,
        };
        let (got, region, expected) = (self.output(), self.region(Role::D), reference.expected);
        self.gpu().inspector()?.submit(self.gpu(), &Comparison { verifier, got, region, expected, tolerance, allowed })
    }

    fn reference(&self, key: ReferenceKey) -> Result<Rc<Reference>> {
        if let Some((_, reference)) = self.references.borrow().iter().find(|entry| entry.0 == key) {
            return Ok(reference.clone());
        }
        let reference = Rc::new(self.compute_reference(key)?);
        self.references.borrow_mut().push((key, reference.clone()));
        Ok(reference)
    }

    fn compute_reference(&self, (verifier, accuracy): ReferenceKey) -> Result<Reference> {
        let (gpu, case) = (self.gpu(), &self.case);
        let model = ErrorModel::new(case, accuracy.unwrap_or(Accuracy::Strict));
        let locate = |role| self.operand(role, 0);
        let download = |wanted: fn(Role) -> bool| -> Result<Operands> {
            let inputs = self.inputs().filter(|&(role, _)| wanted(role));
            inputs.map(|(role, input)| Ok((role, gpu.download(input)?))).collect()
        };
        match verifier {
            Verifier::Host => Reference::upload(gpu, &Expected::compute(case, &download(|_| true)?, model)?),
            Verifier::Device if case.epilogue.custom.is_some() => {
                let sums = Reference::compute(gpu, &case.bare(), locate, Some(model))?.download(gpu)?;
                let operands = download(|role| !matches!(role, Role::A | Role::B))?;
                Reference::upload(gpu, &sums.finish(case, &operands, model)?)
            }
            Verifier::Device => Reference::compute(gpu, case, locate, accuracy.map(|_| model)),
            Verifier::Cublas => {
                let product = self.product()?;
                let buffer = gpu.allocate(case.d.offset_bytes() + case.output().span_bytes())?;
                let expected =
                    DeviceTensor { address: buffer.region().address + case.d.offset_bytes(), ..self.output() };
                gpu.expect_seconds(self.slowest_call_seconds());
                product.enqueue(gpu, 0, &|role| if role == Role::D { Some(expected) } else { locate(role) })?;
                Ok(Reference { expected, allowed: 0, buffers: vec![buffer] })
            }
        }
    }
}
