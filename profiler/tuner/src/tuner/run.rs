//! One run: which task the GPU visits next, and with which plans.
//!
//! Tasks wait in a queue. Those near its head have their kernels ordered, and the head is visited once its own are
//! ready, and then goes to the back. Rather than wait, the GPU takes a task that it has not seen yet.

use std::collections::{HashSet, VecDeque};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use falchion::{Choice, Kernel, Plan, Split};

use super::Tuner;
use crate::arena::{Cause, Trouble};
use crate::foundry::Foundry;
use crate::problem::Task;
use crate::propose::{Proposer, plans_of};
use crate::round::{Round, Standing, Venue};
use crate::{Error, Outcome, Progress, Winners, contest, engine};

/// The kernels that are proposed for one visit, and how many of those are variations of its leaders.
const KERNELS_A_ROUND: usize = 8;
const REFINEMENTS: [usize; 2] = [4, 1];
/// The plans that a visit tries for each of those, and of the other kernels that are built in and that are not.
const PLANS_A_KERNEL: usize = 2;
const OTHER_PLANS: usize = 10;
/// The tasks whose kernels are compiled ahead of their visits.
const LOOKAHEAD: usize = 16;
/// How long the caller goes without news while kernels compile.
const PATIENCE: Duration = Duration::from_millis(200);

pub type Observer<'a> = &'a mut dyn FnMut(Progress<'_>, &Winners) -> ControlFlow<()>;

/// A task in the queue.
struct Entry<'t> {
    task: &'t Task,
    standing: Standing,
    is_visited: bool,
    /// How many kernels may still be proposed.
    allowance: usize,
    /// The sketches that its next round waits for, once they have been ordered.
    awaited: Option<Vec<&'static Kernel>>,
    /// The broad search's sketches that have not had their turn, the most promising first.
    reserve: Option<VecDeque<&'static Kernel>>,
    proposed: HashSet<&'static Kernel>,
    tried: HashSet<(&'static Kernel, Option<Split>)>,
}

pub struct Run<'a, 'o> {
    tuner: &'a mut Tuner,
    venue: &'a mut dyn Venue,
    observe: Observer<'o>,
    start: Instant,
    is_cancelled: bool,
    proposer: Proposer,
    /// Absent if no kernels are made.
    foundry: Option<Foundry>,
    /// The rounds that are over or will not be needed, and all of them.
    rounds: [usize; 2],
}

fn rounds_for(kernels: usize) -> usize {
    kernels.div_ceil(KERNELS_A_ROUND)
}

/// The `count` of `plans` that the cost model likes best.
fn likeliest(mut plans: Vec<Plan>, count: usize) -> Vec<Plan> {
    plans.sort_by(|a, b| a.predicted_us().total_cmp(&b.predicted_us()));
    plans.truncate(count);
    plans
}

impl<'a, 'o> Run<'a, 'o> {
    pub fn new(tuner: &'a mut Tuner, venue: &'a mut dyn Venue, observe: Observer<'o>) -> Self {
        let (start, proposer) = (Instant::now(), Proposer::default());
        Self { tuner, venue, observe, start, is_cancelled: false, proposer, foundry: None, rounds: [0, 1] }
    }

    /// Gives how many of `tasks` have a winner.
    pub fn all(mut self, tasks: &[Task]) -> Result<usize, Error> {
        if self.tuner.new_kernels > 0 {
            match Foundry::open() {
                Ok(foundry) => self.foundry = Some(foundry),
                Err(why) => self.remark(&format!("no kernels can be made, so this tunes among the built ones: {why}")),
            }
        }
        let allowance = self.foundry.as_ref().map_or(0, |_| self.tuner.new_kernels);
        self.rounds[1] = tasks.len().saturating_mul(rounds_for(allowance).max(1));
        let entry = |task| Entry {
            task,
            standing: Standing::default(),
            is_visited: false,
            allowance,
            awaited: None,
            reserve: None,
            proposed: HashSet::new(),
            tried: HashSet::new(),
        };
        // What an earlier run did not reach comes first.
        let (again, fresh): (Vec<_>, Vec<_>) = tasks.iter().partition(|task| self.is_tuned(task));
        let (mut queue, mut finished): (VecDeque<_>, _) = (fresh.into_iter().chain(again).map(entry).collect(), 0);
        while !queue.is_empty() && !self.is_cancelled {
            if self.start.elapsed() >= self.tuner.budget {
                let unseen = queue.iter().filter(|entry| !entry.is_visited).count();
                self.remark(&format!(
                    "the time budget is spent, with {unseen} of {} problems not reached",
                    tasks.len()
                ));
                break;
            }
            queue.iter_mut().take(LOOKAHEAD).filter(|entry| entry.awaited.is_none()).for_each(|it| self.propose(it));
            self.collect(Duration::ZERO);
            let mut awaited = queue[0].awaited.iter().flatten();
            if self.foundry.as_ref().is_none_or(|foundry| awaited.all(|sketch| foundry.is_done(sketch))) {
                let mut head = queue.pop_front().expect("the queue is not empty");
                let sketches = head.awaited.take().unwrap_or_default();
                self.rounds[0] += 1;
                self.visit(&mut head, &sketches)?;
                if head.allowance > 0 && head.standing.winner.is_some() {
                    queue.push_back(head);
                } else {
                    self.rounds[0] = self.rounds[0].saturating_add(rounds_for(head.allowance));
                    finished += usize::from(head.standing.winner.is_some());
                }
            } else if let Some(unseen) = queue.iter_mut().rev().find(|entry| !entry.is_visited) {
                self.visit(unseen, &[])?;
            } else {
                self.collect(PATIENCE);
                self.tell(None, None);
            }
        }
        Ok(finished + queue.iter().filter(|entry| entry.standing.winner.is_some()).count())
    }

    /// Whether the caller's tuning has an entry for `task`.
    fn is_tuned(&self, task: &Task) -> bool {
        let mut is_tuned = false;
        let inspected = task.workload().inspect(Choice::default(), &mut |operation| {
            is_tuned = self.tuner.given.tuning().is_some_and(|tuning| operation.is_in(tuning));
            Ok(())
        });
        inspected.is_ok() && is_tuned
    }

    fn collect(&mut self, patience: Duration) {
        let failures = self.foundry.as_mut().map(|foundry| foundry.collect(patience));
        failures.iter().flatten().for_each(|failure| self.remark(failure));
    }

    fn remark(&mut self, remark: &str) {
        self.tell(None, Some(remark));
    }

    fn tell(&mut self, outcome: Option<&Outcome>, remark: Option<&str>) {
        let spent = self.start.elapsed().as_secs_f64() / self.tuner.budget.as_secs_f64();
        let fraction = (self.rounds[0] as f64 / self.rounds[1] as f64).max(spent).min(1.0);
        let compiled_count = self.foundry.as_ref().map_or(0, |foundry| foundry.stock.len());
        let progress = Progress { fraction, compiled_count, outcome, remark };
        self.is_cancelled = self.is_cancelled || (self.observe)(progress, &self.tuner.winners).is_break();
    }

    /// The plans of the dispatcher's kernels that may win.
    fn field(&self, task: &Task) -> Result<Vec<Plan>, Trouble> {
        contest::field(task.workload(), &self.tuner.dispatcher, Choice::default(), |it| self.tuner.admits(it))
    }

    /// Orders the kernels of an entry's next round.
    fn propose(&mut self, entry: &mut Entry) {
        let count = entry.allowance.min(KERNELS_A_ROUND);
        entry.allowance -= count;
        let mut sketches = Vec::new();
        if count > 0 {
            let (workload, dispatcher) = (entry.task.workload(), &self.tuner.dispatcher);
            let seed = entry.reserve.is_none().then(|| likeliest(self.field(entry.task).unwrap_or_default(), 1));
            let reserve = entry.reserve.get_or_insert_default();
            reserve.extend(seed.iter().flatten().flat_map(|seed| self.proposer.explore(workload, dispatcher, seed)));

            let is_new =
                |sketch: &Kernel| !entry.proposed.contains(sketch) && dispatcher.kernel(sketch.name()).is_none();
            let Standing { winner, runner_up, .. } = &entry.standing;
            let leaders = winner.iter().map(|winner| &winner.plan).chain(runner_up);
            let refined = leaders.zip(REFINEMENTS).map(|(leader, share)| {
                let mut sketches = Proposer::refine(workload, dispatcher, leader, is_new);
                let rest = sketches.split_off(share.min(sketches.len()));
                (sketches, rest)
            });
            let (first, rest): (Vec<_>, Vec<_>) = refined.unzip();
            let offered =
                first.concat().into_iter().chain(std::iter::from_fn(|| reserve.pop_front())).chain(rest.concat());
            let mut seen = HashSet::new();
            sketches.extend(offered.filter(|&sketch| is_new(sketch) && seen.insert(sketch)).take(count));
        }
        if sketches.is_empty() && entry.is_visited {
            self.rounds[0] = self.rounds[0].saturating_add(rounds_for(std::mem::take(&mut entry.allowance)));
        }
        entry.proposed.extend(&sketches);
        self.foundry.iter_mut().for_each(|foundry| sketches.iter().for_each(|sketch| foundry.order(sketch)));
        entry.awaited = Some(sketches);
    }

    /// The plans that an entry has not tried and should: some of the kernels that were made for it, and the likeliest
    /// of the others. If none are made, all that there are.
    fn challengers(&self, entry: &mut Entry, sketches: &[&'static Kernel]) -> Result<Vec<Plan>, Trouble> {
        let (workload, dispatcher) = (entry.task.workload(), &self.tuner.dispatcher);
        // If no kernel at all takes the problem, this says which feature to enable.
        workload.plan(dispatcher, Choice::default()).map_err(engine::Error::from)?;
        let mut plans = self.field(entry.task)?;
        let identity = |plan: &Plan| (plan.kernel(), plan.choice().split);
        if let Some(foundry) = &self.foundry {
            let untried = |mut plans: Vec<Plan>, count| {
                plans.retain(|plan| !entry.tried.contains(&identity(plan)));
                likeliest(plans, count)
            };
            let (own, others): (Vec<_>, Vec<_>) = foundry.stock.iter().partition(|kernel| sketches.contains(kernel));
            let of = |kernel| plans_of(workload, dispatcher, kernel);
            plans = untried(plans, OTHER_PLANS);
            plans.extend(untried(others.into_iter().flat_map(of).collect(), OTHER_PLANS));
            plans.extend(own.into_iter().flat_map(|kernel| untried(of(kernel), PLANS_A_KERNEL)));
        }
        entry.tried.extend(plans.iter().map(identity));
        Ok(plans)
    }

    /// What runs `task` today, and so must be beaten: the caller's tuning, and for a range the cost model.
    fn defenders(&self, task: &Task) -> Vec<Choice> {
        let Ok(plan) = task.workload().plan(&self.tuner.given, Choice::default()) else { return Vec::new() };
        let mut choice = plan.choice();
        if task.m_range.is_some() {
            (choice.raster, choice.band) = (None, None);
        }
        let all = [choice].into_iter().chain(task.m_range.as_ref().map(|_| Choice::default()));
        all.filter(|_| self.tuner.admits(plan.kernel())).collect()
    }

    fn visit(&mut self, entry: &mut Entry, sketches: &[&'static Kernel]) -> Result<(), Error> {
        let (task, plans) = (entry.task, self.challengers(entry, sketches));
        let defenders = if entry.is_visited { Vec::new() } else { self.defenders(task) };
        entry.is_visited = true;
        let (Tuner { dispatcher, method, .. }, standing) = (&*self.tuner, &mut entry.standing);
        let mut round =
            Round { task, venue: self.venue, dispatcher, method, standing, mishaps: Vec::new(), rival: None };
        let held = plans.and_then(|plans| round.hold(plans, &defenders));
        let Round { mishaps, rival, .. } = round;
        for foundry in self.foundry.iter_mut() {
            foundry.stock.retain(|&kernel| mishaps.iter().all(|mishap| mishap.plan.kernel() != kernel));
        }
        let mut troubles: Vec<_> = mishaps.iter().map(ToString::to_string).collect();
        let is_better = match held {
            Err(Trouble { cause: Cause::Stop, message }) => return Err(Error::Gpu(message)),
            held => held.map_err(|trouble| troubles.push(trouble.message)).unwrap_or(false),
        };
        if is_better {
            self.tuner.record(task, &entry.standing)?;
        }
        let best = entry.standing.winner.as_ref().filter(|_| is_better);
        let winner = best.filter(|best| best.choice.kernel.is_some()).map(|best| (best.plan.clone(), best.time_us));
        let is_left_open = is_better && winner.is_none();
        let outcome =
            Outcome { problem: task.origin, summary: task.to_string(), winner, rival, is_left_open, troubles };
        self.tell(Some(&outcome).filter(|outcome| is_better || !outcome.troubles.is_empty()), None);
        Ok(())
    }
}
