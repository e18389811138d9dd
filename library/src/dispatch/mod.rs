//! Chooses a plan for a problem. It is a pure function of the problem, the kernels and the device's limits.

mod missing;
mod planning;
mod search;

use std::sync::Arc;

use falchion_core::{Arch, Format, Helper, SideData};
use missing::Obstacle;
use planning::Planning;
use search::Index;

use crate::cost::fitted::Constants;
use crate::manifest::Binary;
use crate::plan::{Plan, Refusal};
use crate::problem::{Chain, Form, Problem, swapped_types};
use crate::{Choice, DataType, Device, Error, Instance, Kernel, Operation, Result, Tuning, kind};

/// The time of `plan` if the cost model's constants were `constants`.
pub fn predict_us_with(plan: &Plan, device: &Device, constants: &Constants) -> f64 {
    let own_us = |plan: &Plan| {
        kind::with_planner(&plan.fit.problem.form, plan.kernel, |planner| planner.predict_us(plan, device, constants))
    };
    plan.pieces().map(own_us).sum()
}

/// Ranks the ways to run an operation on one model of GPU. It needs no GPU itself.
///
/// ```
/// use falchion::{DataType, Device, Dispatcher, Gemm, Layout, Matrix, MatrixMut, Shape};
///
/// let shape = Shape::new(4096, 4096, Layout::Row);
/// let a = Matrix::placeholder(DataType::Bf16, shape);
/// let gemm = Gemm::new(a.clone(), a.transposed(), MatrixMut::placeholder(DataType::Bf16, shape));
/// match Dispatcher::new(Device::h100()).plan(&gemm) {
///     Ok(plan) => println!("{plan}"),
///     Err(error) => println!("{error}"),
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Dispatcher {
    device: Device,
    kernels: Vec<&'static Kernel>,
    index: Index,
    tuning: Option<Tuning>,
}

/// One kernel's answer to a problem.
#[derive(Clone, Debug)]
pub struct Candidate {
    kernel: &'static Kernel,
    plans: Result<Vec<Plan>, Obstacle>,
}

impl Candidate {
    /// The kernel.
    pub fn kernel(&self) -> &'static Kernel {
        self.kernel
    }

    /// Its plans, fastest first by the cost model. There are none if it was refused.
    pub fn plans(&self) -> &[Plan] {
        self.plans.as_deref().unwrap_or_default()
    }

    /// Why it cannot run the problem.
    pub fn refusal(&self) -> Option<String> {
        self.plans.as_ref().err().map(Obstacle::to_string)
    }

    fn best_us(&self) -> f64 {
        self.plans().first().map_or(f64::INFINITY, Plan::predicted_us)
    }
}

impl Dispatcher {
    /// Chooses among the kernels of this build.
    pub fn new(device: Device) -> Self {
        let kernels: Vec<_> = crate::kernels().iter().collect();
        Self { device, index: Index::of(&kernels), kernels, tuning: None }
    }

    /// The limits that it plans for.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Adds the kernels of a user's own spec to the choice.
    ///
    /// A call names a custom epilogue, so for one operation and set of types a name has one meaning: the latest.
    /// Kernels with an earlier definition of it leave the choice.
    pub fn add_kernels(&mut self, kernels: &'static [Kernel]) {
        for kernel in kernels {
            self.kernels.retain(|earlier| !redefines_epilogue(kernel.instance(), earlier.instance()));
            if !self.kernels.contains(&kernel) {
                self.kernels.push(kernel);
            }
        }
        self.index = Index::of(&self.kernels);
    }

    /// Follows `tuning`, in place of any earlier one, for the problems that it has. A caller's own
    /// [`Choice`] comes first, and the cost model decides where an entry's kernel cannot run the call.
    ///
    /// # Errors
    /// [`Error::Tuning`] if it was measured on another model of GPU, or names a kernel that is neither
    /// built in nor [added](Self::add_kernels). Nothing then changes.
    pub fn set_tuning(&mut self, tuning: Tuning) -> Result<()> {
        tuning.check(&self.device, |name| self.kernel(name))?;
        self.tuning = Some(tuning);
        Ok(())
    }

    /// The tuning that it follows.
    pub fn tuning(&self) -> Option<&Tuning> {
        self.tuning.as_ref()
    }

    /// The kernel of this name, in any letter case.
    pub fn kernel(&self, name: &str) -> Option<&'static Kernel> {
        let exact = self.kernels.iter().find(|kernel| kernel.name() == name);
        exact.or_else(|| self.kernels.iter().find(|kernel| kernel.name().eq_ignore_ascii_case(name))).copied()
    }

    /// The plan that a [`Handle`](crate::Handle) would run.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], or [`Error::Unsupported`] with the cargo feature to enable or the
    /// pinned kernel's reason.
    pub fn plan(&self, operation: &impl Operation) -> Result<Plan> {
        let (problem, choice) = operation.problem()?;
        self.choose(&problem, choice)
    }

    /// Every kernel, or the pinned one, with its plans or its refusal. The cost model's best comes first, and
    /// kernels for an older architecture follow this GPU's own. Tuning plays no part.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`].
    pub fn candidates(&self, operation: &impl Operation) -> Result<Vec<Candidate>> {
        let (problem, choice) = operation.problem()?;
        self.rank(&problem, choice)
    }

    /// The helper that packs an operand with this side data on this GPU, and the architecture that it is for.
    pub(crate) fn helper(&self, side_data: SideData) -> Result<(Arch, &'static Binary)> {
        let readers = self.kernels.iter().filter(|it| Format::of(it.instance())[0].side_data == Some(side_data));
        let helpers: Vec<_> =
            readers.filter_map(|kernel| Some((kernel.instance().arch, kernel.helper(Helper::Pack)?))).collect();
        let present = self.device.compute_capability;
        let able = helpers.iter().copied().filter(|(arch, _)| arch.runs_on(present));
        able.max_by_key(|&(arch, _)| arch).ok_or_else(|| {
            let (name, feature) = match side_data {
                SideData::Metadata => ("spgemm", "spgemm"),
                SideData::Scales(weights) => (weights.name(), "quantised"),
            };
            Error::Unsupported(match helpers.iter().map(|&(arch, _)| arch).min() {
                Some(arch) => format!("this build's {name} kernels need {arch}, but the GPU is sm_{present}"),
                None => format!("this build has no {name} kernel; enable falchion's cargo feature `{feature}`"),
            })
        })
    }

    pub(crate) fn choose(&self, problem: &Problem, choice: Choice) -> Result<Plan> {
        choice.check()?;
        if let Form::Chain(chain) = &problem.form {
            return self.choose_for_chain(chain, choice);
        }
        // A tuning was measured on the whole GPU.
        let tuning =
            self.tuning.as_ref().filter(|_| choice.max_sms.is_none_or(|most| most >= self.device.multiprocessors));
        let tuned = tuning.and_then(|tuning| tuning.complete(problem, choice, |name| self.kernel(name)));
        tuned.and_then(|tuned| self.best(problem, tuned).ok()).map_or_else(|| self.best(problem, choice), Ok)
    }

    /// Each product has its own plan. What is pinned holds for the first, and for the others that have its arithmetic.
    fn choose_for_chain(&self, chain: &Arc<Chain>, choice: Choice) -> Result<Plan> {
        let free = Choice { kernel: None, split: None, raster: None, band: None, ..choice };
        let arithmetic = |product: &Problem| (product.kind(), product.types, product.weights());
        let own = |product: &Problem| {
            self.choose(product, if arithmetic(product) == arithmetic(&chain.products[0]) { choice } else { free })
        };
        Ok(kind::chain::plan(chain, chain.products.iter().map(own).collect::<Result<_>>()?, &self.device))
    }

    fn best(&self, problem: &Problem, choice: Choice) -> Result<Plan> {
        if let Some(plan) = self.index.fastest(&Planning::new(&self.device, choice), problem) {
            return Ok(plan);
        }
        let ranked = self.rank(problem, choice)?;
        match (ranked.first().map(|best| &best.plans), choice.kernel) {
            (Some(Ok(plans)), _) => Ok(plans[0].clone()),
            (Some(Err(refusal)), Some(kernel)) => {
                Err(Error::Unsupported(format!("{} cannot run {problem}: {refusal}", kernel.name())))
            }
            _ if problem.types.a.real() == DataType::Bf16x6 => self.best(&problem.as_stored(), choice),
            _ => Err(Error::Unsupported(missing::explain(problem, &ranked, &self.device))),
        }
    }

    fn rank(&self, problem: &Problem, choice: Choice) -> Result<Vec<Candidate>> {
        choice.check()?;
        let planning = Planning::new(&self.device, choice);
        let kernels = if choice.kernel.is_some() { choice.kernel.as_slice() } else { &self.kernels };
        let plans = |kernel| {
            let Form::Chain(chain) = &problem.form else { return planning.plans(kernel, problem) };
            planning.plans(kernel, &chain.products[0])?;
            let refusal = Refusal::Limit("it cannot run a later product of the same call; leave the kernel unset");
            Ok(vec![self.choose_for_chain(chain, choice.kernel(kernel)).map_err(|_| refusal)?])
        };
        let candidates = kernels.iter().map(|&kernel| Candidate { kernel, plans: plans(kernel) });
        let mut candidates: Vec<_> = candidates.collect();
        let tier = |candidate: &Candidate| (candidate.plans.is_err(), planning.is_last_resort(candidate.kernel));
        candidates.sort_by(|left, right| tier(left).cmp(&tier(right)).then(left.best_us().total_cmp(&right.best_us())));
        Ok(candidates)
    }
}

/// Whether one call could run on either instance, and get another function from each.
fn redefines_epilogue(later: &Instance, earlier: &Instance) -> bool {
    let Some((new, old)) = later.epilogue.as_ref().zip(earlier.epilogue.as_ref()) else { return false };
    let has_types = [later.types, swapped_types(later.types)].contains(&earlier.types);
    let operands = |instance: &Instance| (instance.kind, instance.weights, instance.scales.is_some());
    new.name == old.name && new != old && operands(later) == operands(earlier) && has_types
}
