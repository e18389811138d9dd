//! Holds several plans for one problem against each other, and outlasts those that fault.

use std::fmt;

use falchion::__private::runs_cubin;
use falchion::{Choice, Dispatcher, Kernel, Plan, Raster};

use crate::arena::{Arena, Cause, Entrant, Trouble};
use crate::engine::measure::{Glance, Method};
use crate::engine::verify::{Verdict, Verification};
use crate::engine::{Error, Workload};

/// The bands that are tried, in both directions, with the fastest kernel and split.
const BANDS: [u32; 5] = [1, 2, 4, 8, 16];

type Result<T> = std::result::Result<T, Trouble>;

/// What a search found.
#[derive(Default)]
pub struct Search {
    /// The fastest at a quick look, fastest first. They have not been verified.
    pub finalists: Vec<Plan>,
    /// Every plan of the first pass, fastest first.
    pub glances: Vec<(Plan, Glance)>,
}

/// A plan that was left out, and why.
pub struct Mishap {
    /// The plan.
    pub plan: Plan,
    what: String,
}

impl fmt::Display for Mishap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.plan, self.what)
    }
}

/// One problem, and the arena that holds its operands.
pub struct Contest<'a> {
    /// Each plan that faulted or hung.
    pub faults: Vec<Mishap>,
    /// Each that gave a wrong result.
    pub wrong: Vec<Mishap>,
    arena: Box<dyn Arena + 'a>,
    dispatcher: &'a Dispatcher,
    workload: &'a dyn Workload,
}

/// Every plan of every admitted kernel that `choice` leaves open.
///
/// Built-in kernels that the driver must first compile from PTX are a last resort, as they are in dispatch.
pub fn field(
    workload: &dyn Workload,
    dispatcher: &Dispatcher,
    choice: Choice,
    admits: impl Fn(&Kernel) -> bool,
) -> Result<Vec<Plan>> {
    let candidates = workload.candidates(dispatcher, choice).map_err(Error::from)?;
    let admitted = candidates.iter().filter(|candidate| admits(candidate.kernel()));
    let mut plans: Vec<_> = admitted.flat_map(|candidate| candidate.plans()).cloned().collect();
    let is_ready = |plan: &Plan| runs_cubin(plan.kernel().instance().arch, dispatcher.device().compute_capability);
    if plans.iter().any(is_ready) {
        plans.retain(|plan| is_ready(plan) || !falchion::kernels().contains(plan.kernel()));
    }
    Ok(plans)
}

impl<'a> Contest<'a> {
    /// `dispatcher` has the arena's device.
    pub fn new(arena: Box<dyn Arena + 'a>, dispatcher: &'a Dispatcher, workload: &'a dyn Workload) -> Self {
        Self { faults: Vec::new(), wrong: Vec::new(), arena, dispatcher, workload }
    }

    /// What the dispatcher does with whatever `choice` leaves open.
    pub fn plan(&self, choice: Choice) -> Result<Plan> {
        Ok(self.workload.plan(self.dispatcher, choice).map_err(Error::from)?)
    }

    /// Runs `entrant` once, and compares its result with the device's reference.
    pub fn verify(&mut self, entrant: &Entrant) -> Result<Verification> {
        self.arena.verify(entrant)
    }

    /// Has the vendor's fastest algorithm found, and gives its name.
    pub fn find_baseline(&mut self) -> Result<String> {
        self.arena.name(&Entrant::Vendor)
    }

    /// Surveys the plans of every kernel, then the leader's tile orders, and keeps the `keep` fastest.
    /// Of more than `limit` plans, it takes those that the cost model likes best. Whatever `choice` pins stays pinned.
    pub fn search(&mut self, choice: Choice, limit: usize, keep: usize) -> Result<Search> {
        let mut plans = field(self.workload, self.dispatcher, choice, |_| true)?;
        if plans.len() > limit {
            plans.sort_by(|a, b| a.predicted_us().total_cmp(&b.predicted_us()));
        }
        let plans = plans.iter().take(limit).map(|plan| self.plan(plan.choice())).collect::<Result<_>>()?;
        let glances = self.survey(plans, keep)?;
        let mut finalists: Vec<_> = glances.iter().take(keep).map(|(plan, _)| plan.clone()).collect();
        if choice.raster.is_none() && choice.band.is_none() {
            finalists = self.reorder(finalists, keep)?;
        }
        Ok(Search { finalists, glances })
    }

    /// The `keep` fastest, at a quick look, of `plans` and the first one's other tile orders.
    pub fn reorder(&mut self, mut plans: Vec<Plan>, keep: usize) -> Result<Vec<Plan>> {
        let Some(leader) = plans.first().map(Plan::choice) else { return Ok(plans) };
        for (&raster, band) in Raster::ALL.iter().flat_map(|raster| BANDS.map(|band| (raster, band))) {
            // A band that is higher than the problem comes back as one that was seen already.
            match self.plan(leader.raster(raster).band(band)) {
                Ok(plan) if plans.iter().all(|seen| seen.choice() != plan.choice()) => plans.push(plan),
                Ok(_) | Err(Trouble { cause: Cause::Unable, .. }) => {}
                Err(trouble) => return Err(trouble),
            }
        }
        Ok(self.survey(plans, keep)?.into_iter().take(keep).map(|(plan, _)| plan).collect())
    }

    /// Those of `plans` that pass verification.
    pub fn sound(&mut self, plans: impl IntoIterator<Item = Plan>) -> Result<Vec<Plan>> {
        let mut sound = Vec::new();
        for plan in plans {
            self.arena.admit(plan.kernel());
            match self.verify(&Entrant::of(&plan)) {
                Ok(found) if found.verdict() == Verdict::Passed => sound.push(plan),
                Ok(found) => self.wrong.push(Mishap { plan, what: found.to_string() }),
                Err(Trouble { cause: Cause::Fault, message }) => self.faults.push(Mishap { plan, what: message }),
                Err(trouble) => return Err(trouble),
            }
        }
        Ok(sound)
    }

    /// Times `before`, `plans` and `after` in alternation, and gives their microseconds in that order.
    /// Plans that fault are taken out.
    pub fn time(
        &mut self,
        before: &[Entrant],
        plans: &mut Vec<Plan>,
        after: &[Entrant],
        method: &Method,
    ) -> Result<Vec<f64>> {
        let timings = self.outlast(before, plans, after, |arena, all| arena.time(all, method))?;
        Ok(timings.iter().map(|timing| timing.runtime_us).collect())
    }

    /// A quick look at each of `plans` that does not fault, fastest first.
    pub fn survey(&mut self, mut plans: Vec<Plan>, keep: usize) -> Result<Vec<(Plan, Glance)>> {
        let glances = self.outlast(&[], &mut plans, &[], |arena, all| arena.survey(all, keep))?;
        Ok(glances.into_iter().map(|glance| (plans[glance.index].clone(), glance)).collect())
    }

    /// Takes a step with everyone. If that faults, it tries each plan alone, drops the kernels that are to
    /// blame, and takes the step again.
    fn outlast<T>(
        &mut self,
        before: &[Entrant],
        plans: &mut Vec<Plan>,
        after: &[Entrant],
        step: impl Fn(&mut dyn Arena, Vec<Entrant>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        plans.iter().for_each(|plan| self.arena.admit(plan.kernel()));
        loop {
            let all = [before, &plans.iter().map(Entrant::of).collect::<Vec<_>>(), after].concat();
            let fault = match if all.is_empty() { Ok(Vec::new()) } else { step(&mut *self.arena, all) } {
                Err(fault @ Trouble { cause: Cause::Fault, .. }) => fault,
                outcome => return outcome,
            };
            let mut culprits = Vec::new();
            for plan in plans.iter() {
                if culprits.contains(&plan.kernel()) {
                    continue;
                }
                match step(&mut *self.arena, vec![Entrant::of(plan)]) {
                    Err(Trouble { cause: Cause::Fault, message }) => {
                        self.faults.push(Mishap { plan: plan.clone(), what: message });
                        culprits.push(plan.kernel());
                    }
                    outcome => drop(outcome?),
                }
            }
            if culprits.is_empty() {
                return Err(fault);
            }
            plans.retain(|plan| !culprits.contains(&plan.kernel()));
        }
    }
}
