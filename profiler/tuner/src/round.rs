//! One visit of the GPU to a task: new plans challenge its best so far.

use falchion::{Choice, Dispatcher, Kernel, Plan};

use crate::arena::{Arena, Cause, Entrant, Trouble};
use crate::contest::{Contest, Mishap};
use crate::engine::Error;
use crate::engine::measure::Method;
use crate::problem::{Sample, Task};

/// The challengers that are verified and timed in full, and the tile orders of their leader that are.
const FINALISTS: usize = 3;
const ORDERS: usize = 2;
/// At a quick look, a finalist takes at most this multiple of the fastest plan's time.
const CLOSE_CALL: f64 = 1.04;
/// A kernel that is not built in, or one that takes the place of an earlier winner, must be faster by this factor.
const MARGIN: f64 = 1.004;

/// Where problems are measured.
pub trait Venue {
    /// Makes the operands of one of a task's samples.
    fn open<'a>(&'a mut self, task: &Task, sample: &Sample) -> Result<Box<dyn Arena + 'a>, Trouble>;

    /// The name of the vendor's library, if that is to be timed beside a task's first winner.
    fn vendor(&self, _task: &Task) -> Option<&'static str> {
        None
    }
}

/// A choice that passed on every sample.
#[derive(Clone, Debug)]
pub struct Timed {
    /// It has no kernel if it is the cost model's own.
    pub choice: Choice,
    /// On the first sample.
    pub plan: Plan,
    pub time_us: f64,
    /// The logarithm of its geometric mean time over the samples, with any handicap.
    score: f64,
}

/// What the rounds so far have found.
#[derive(Debug, Default)]
pub struct Standing {
    pub winner: Option<Timed>,
    /// The best of the built-in kernels, for a program that lacks the winner's.
    pub fallback: Option<Timed>,
    /// The last round's fastest plan of another kernel than the winner's.
    pub runner_up: Option<Plan>,
    /// The kernels whose tile orders have been tried.
    reordered: Vec<&'static Kernel>,
}

/// One task's round.
pub struct Round<'a> {
    pub task: &'a Task,
    pub venue: &'a mut dyn Venue,
    /// It follows no tuning.
    pub dispatcher: &'a Dispatcher,
    pub method: &'a Method,
    pub standing: &'a mut Standing,
    /// The plans that faulted or gave wrong results.
    pub mishaps: Vec<Mishap>,
    /// What a new winner was timed beside: the vendor's library, or the winner before it.
    pub rival: Option<(&'static str, f64)>,
}

fn is_built(plan: &Plan) -> bool {
    falchion::kernels().contains(plan.kernel())
}

impl Round<'_> {
    /// Surveys `plans`, and times the fastest beside the winner so far and the `seeded`, which need not qualify.
    /// It says whether there is a new winner.
    pub fn hold(&mut self, plans: Vec<Plan>, seeded: &[Choice]) -> Result<bool, Trouble> {
        let (task, method, earlier) = (self.task, self.method, self.standing.winner.as_ref().map(|it| it.choice));
        let mut field = self.on(&task.samples[0], |round, contest| {
            let mut choices = round.qualify(contest, plans)?;
            if choices.is_empty() && seeded.is_empty() {
                return Ok(Vec::new());
            }
            choices.extend(seeded.iter().chain(&earlier));
            let vendor = round.vendor.filter(|_| earlier.is_none());
            let vendor = match vendor.map(|name| contest.find_baseline().map(|_| name)).transpose() {
                Err(stop @ Trouble { cause: Cause::Stop, .. }) => return Err(stop),
                found => found.unwrap_or_default(),
            };
            let (field, vendor_us) = race(contest, &choices, vendor.map(|_| Entrant::Vendor), method)?;
            *round.rival = vendor.zip(vendor_us);
            Ok(field)
        })?;
        for sample in task.samples.iter().skip(1).filter(|_| !field.is_empty()).collect::<Vec<_>>() {
            let choices: Vec<_> = field.iter().map(|timed| timed.choice).collect();
            let (others, _) = self.on(sample, |_, contest| race(contest, &choices, None, method))?;
            field.retain_mut(|timed| {
                others.iter().find(|it| it.choice == timed.choice).map(|other| timed.score += other.score).is_some()
            });
        }
        if field.is_empty() && earlier.is_none() {
            return Err(Error::Unsupported("none of the selected kernels solves this problem".into()).into());
        }
        Ok(self.judge(field, earlier))
    }

    fn judge(&mut self, mut field: Vec<Timed>, earlier: Option<Choice>) -> bool {
        for timed in &mut field {
            let is_handicapped = earlier.map_or(!is_built(&timed.plan), |earlier| timed.choice != earlier);
            timed.score = timed.score / self.task.samples.len() as f64 + if is_handicapped { MARGIN.ln() } else { 0.0 };
        }
        field.sort_by(|a, b| a.score.total_cmp(&b.score));
        let Some(best) = field.first() else { return false };
        let standing = &mut *self.standing;
        standing.runner_up = field.iter().map(|it| &it.plan).find(|it| it.kernel() != best.plan.kernel()).cloned();
        let built = field.iter().find(|timed| timed.choice.kernel.is_some() && is_built(&timed.plan));
        // A later round need not have the best built-in plan, so only its winner is known to be better.
        if let Some(built) = built.filter(|built| standing.fallback.is_none() || built.choice == best.choice) {
            standing.fallback = Some(built.clone());
        }
        if Some(best.choice) == earlier {
            return false;
        }
        if let Some(beaten) = field.iter().find(|timed| Some(timed.choice) == earlier) {
            self.rival = Some(("the best so far", beaten.time_us));
        }
        standing.winner = Some(best.clone());
        true
    }

    /// Takes `step` with the operands of `sample`.
    fn on<T>(
        &mut self,
        sample: &Sample,
        step: impl FnOnce(&mut Heat, &mut Contest) -> Result<T, Trouble>,
    ) -> Result<T, Trouble> {
        let (vendor, is_range) = (self.venue.vendor(self.task), self.task.m_range.is_some());
        let mut contest = Contest::new(self.venue.open(self.task, sample)?, self.dispatcher, &*sample.workload);
        let outcome =
            step(&mut Heat { standing: self.standing, rival: &mut self.rival, vendor, is_range }, &mut contest);
        self.mishaps.extend(contest.wrong.into_iter().chain(contest.faults));
        outcome
    }
}

/// What a round keeps at hand while an arena is open.
struct Heat<'a> {
    standing: &'a mut Standing,
    rival: &'a mut Option<(&'static str, f64)>,
    vendor: Option<&'static str>,
    is_range: bool,
}

impl Heat<'_> {
    /// Those of `plans` that may beat the winner so far, and the best built-in one if there is no fallback yet.
    fn qualify(&mut self, contest: &mut Contest, mut plans: Vec<Plan>) -> Result<Vec<Choice>, Trouble> {
        let earlier = self.standing.winner.as_ref().map(|winner| winner.plan.clone());
        plans.extend(earlier.clone());
        let glances = contest.survey(plans, FINALISTS)?;
        let Some((leader, fastest)) = glances.first() else { return Ok(Vec::new()) };
        let is_new = |plan: &&Plan| earlier.as_ref().is_none_or(|earlier| earlier.choice() != plan.choice());
        // The first round keeps the slower too, in case the faster are wrong.
        let limit_us = if earlier.is_some() { CLOSE_CALL * fastest.runtime_us } else { f64::INFINITY };
        let close = glances.iter().take_while(|(_, glance)| glance.runtime_us <= limit_us);
        let mut finalists: Vec<_> = close.map(|(plan, _)| plan).filter(is_new).take(FINALISTS).cloned().collect();
        if self.standing.fallback.is_none() {
            finalists.extend(glances.iter().map(|(plan, _)| plan).filter(is_new).find(|plan| is_built(plan)).cloned());
        }
        if self.is_range {
            // The best order of tiles changes with m, so the library goes on choosing it.
            let open = |plan: &Plan| {
                let mut choice = plan.choice();
                (choice.raster, choice.band) = (None, None);
                choice
            };
            return Ok(finalists.iter().map(open).collect());
        }
        if !self.standing.reordered.contains(&leader.kernel()) {
            self.standing.reordered.push(leader.kernel());
            finalists.extend(contest.reorder(vec![leader.clone()], ORDERS)?);
        }
        Ok(finalists.iter().map(Plan::choice).collect())
    }
}

/// Verifies `choices`, and times those that pass in turns with each other and `vendor`. Choices that come to the same
/// plan share a time.
fn race(
    contest: &mut Contest,
    choices: &[Choice],
    vendor: Option<Entrant>,
    method: &Method,
) -> Result<(Vec<Timed>, Option<f64>), Trouble> {
    let planned: Vec<_> = choices.iter().filter_map(|&choice| Some((choice, contest.plan(choice).ok()?))).collect();
    let mut plans: Vec<Plan> = Vec::new();
    for (_, plan) in &planned {
        plans.extend(plans.iter().all(|seen| seen.choice() != plan.choice()).then(|| plan.clone()));
    }
    let mut plans = contest.sound(plans)?;
    let times_us = contest.time(&[], &mut plans, vendor.as_slice(), method)?;
    let timed = |(choice, plan): (Choice, Plan)| {
        let time_us = times_us[plans.iter().position(|passed| passed.choice() == plan.choice())?];
        Some(Timed { choice, plan, time_us, score: time_us.ln() })
    };
    Ok((planned.into_iter().filter_map(timed).collect(), times_us.get(plans.len()).copied()))
}
