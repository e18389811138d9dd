//! Turns a problem into the rows that it will give. This needs no GPU, and is all that a dry run does.

use falchion::{Dispatcher, Kernel, Plan};

use super::Sweep;
use super::select::Entry;
use crate::argument::{Problem, Role, Value};
use crate::cells::Cells;
use crate::cli::settings::Search;
use crate::kind::launch;
use crate::kind::{OperationKind, Provider, Refusal, Work};
use crate::report::record::{Disposition, Record, Status};
use crate::report::shape::LaunchShape;
use crate::worker::protocol::Entrant;

/// One way for one provider to do one piece of work.
#[derive(Clone, Debug)]
pub struct Trial {
    /// What is computed.
    pub work: Work,
    /// By whom.
    pub entrant: Entrant,
    /// Its row, so far not run.
    pub record: Record,
}

/// What a selected kernel gives.
#[derive(Clone, Debug)]
pub enum Item {
    /// The row of the fastest of these. There are several only in a search.
    Run(Vec<Trial>),
    /// A row that says why it cannot run. One that is `not_run` is reported only on request.
    Unable(Box<Record>),
}

/// One problem's kernels.
#[derive(Debug)]
pub struct Agenda {
    /// In manifest order.
    pub items: Vec<Item>,
    /// Work for the other providers, where falchion is not among them.
    pub unbound: Option<Work>,
    /// If nothing can run, the refusal that got furthest.
    pub refusal: Option<Refusal>,
}

/// Plans for one kind and one device.
pub struct Planner<'a> {
    sweep: &'a Sweep,
    kind: OperationKind,
    /// Absent where only the host runs.
    dispatcher: Option<Dispatcher>,
}

impl<'a> Planner<'a> {
    /// A planner for the sweep's device.
    pub fn new(sweep: &'a Sweep, kind: OperationKind) -> Self {
        Self { sweep, kind, dispatcher: sweep.device.as_ref().map(|device| sweep.catalog.dispatcher(device)) }
    }

    /// What `problem` comes to.
    pub fn agenda(&self, problem: &Problem) -> Agenda {
        if !self.sweep.settings.providers.contains(&Provider::Falchion) {
            let work = self.kind.work(problem, None);
            return Agenda { items: Vec::new(), refusal: work.as_ref().err().cloned(), unbound: work.ok() };
        }
        let variants = self.variants(problem);
        let (mut items, mut furthest) = (Vec::new(), Refusal::Kind);
        for (kernel, entry) in &self.sweep.selection.built {
            let work = match entry.work(self.kind, problem) {
                Ok(work) => work,
                Err(refusal) => {
                    furthest = furthest.max(refusal);
                    continue;
                }
            };
            let own_work =
                |variant| if variant == problem { Some(work.clone()) } else { entry.work(self.kind, variant).ok() };
            let trials =
                variants.iter().filter_map(|variant| Some(self.trial(variant, own_work(variant)?, kernel, entry)));
            let (trials, reasons): (Vec<_>, Vec<_>) = trials.partition(Result::is_ok);
            match reasons.into_iter().find_map(Result::err).filter(|_| trials.is_empty()) {
                None => items.push(Item::Run(trials.into_iter().flatten().collect())),
                Some(reason) => {
                    let record = self.kernel_record(problem, &work, entry, None);
                    items.push(Item::Unable(
                        Record { status: Status::NotSupported, note: reason.clone(), ..record }.into(),
                    ));
                    furthest = if matches!(furthest, Refusal::Unable(_)) { furthest } else { Refusal::Unable(reason) };
                }
            }
        }
        let runs = items.iter().any(|item| matches!(item, Item::Run(_)));
        if !runs {
            items.iter_mut().for_each(|item| self.mark_if_too_large(item));
        }
        Agenda { items, unbound: None, refusal: (!runs).then_some(furthest) }
    }

    /// A problem past the planner's limits is also past the GPU's memory, which is the plainer reason.
    fn mark_if_too_large(&self, item: &mut Item) {
        let (Item::Unable(record), Some(gpu)) = (item, self.sweep.gpus.first()) else { return };
        if let Some(bytes) = record.moved_bytes.filter(|&bytes| bytes > gpu.memory_bytes) {
            record.disposition = Disposition::NotSupported;
            record.note = format!(
                "the problem needs {} MiB of memory, but the GPU has {} MiB",
                bytes >> 20,
                gpu.memory_bytes >> 20
            );
        }
    }

    /// The key of every row that `problem` can give, whichever providers run.
    pub fn keys(&self, problem: &Problem) -> Vec<u64> {
        let Agenda { items, unbound, .. } = self.agenda(problem);
        let baselines =
            |work: &Work| self.baselines().map(|provider| self.baseline(problem, work, provider).record.key());
        let of_item = |item: &Item| match item {
            Item::Run(trials) => {
                trials.iter().flat_map(|trial| baselines(&trial.work).into_iter().chain([trial.record.key()])).collect()
            }
            Item::Unable(record) => vec![record.key()],
        };
        items.iter().flat_map(of_item).chain(unbound.iter().flat_map(baselines)).collect()
    }

    /// What the dispatcher would do with `work`, given every kernel.
    pub fn pick(&self, problem: &Problem, work: &Work) -> Result<Plan, String> {
        let launch = launch::pinned(problem, self.sweep.settings.dependent_launch)?;
        self.plan(work, launch.choice())
    }

    fn plan(&self, work: &Work, choice: falchion::Choice) -> Result<Plan, String> {
        let dispatcher = self.dispatcher.as_ref().ok_or("there is no GPU to plan for")?;
        self.kind.workload(&work.case).plan(dispatcher, choice).map_err(|error| error.to_string())
    }

    fn variants(&self, problem: &Problem) -> Vec<Problem> {
        let sizes = match self.sweep.settings.search {
            Search::None => return vec![problem.clone()],
            Search::TileOrder => vec![problem.clone()],
            Search::TileOrderAndSize => self.kind.search_sizes(problem),
        };
        let orders = [1, 2, 4, 8].into_iter().flat_map(|band| [(band, "along_n"), (band, "along_m")]);
        let variant = |size: &Problem, (band, order): (u64, &str)| {
            size.clone().with("swizzle_size", Value::Integer(band)).with("raster_order", Value::Word(order.into()))
        };
        sizes.iter().flat_map(|size| orders.clone().map(move |order| variant(size, order))).collect()
    }

    fn trial(&self, problem: &Problem, work: Work, kernel: &'static Kernel, entry: &Entry) -> Result<Trial, String> {
        let mut launch = launch::pinned(problem, self.sweep.settings.dependent_launch)?;
        let mut plan = self.plan(&work, launch.choice().kernel(kernel))?;
        if let Some(unsliced) = launch::repeatable(launch, problem, &plan) {
            (launch, plan) = (unsliced, self.plan(&work, unsliced.choice().kernel(kernel))?);
        }
        let record = self.kernel_record(problem, &work, entry, Some(&plan));
        Ok(Trial { work, entrant: Entrant::Kernel { name: record.name.clone(), launch }, record })
    }

    /// A kernel's row, not run.
    pub fn kernel_record(&self, problem: &Problem, work: &Work, entry: &Entry, plan: Option<&Plan>) -> Record {
        let mut cells = launch::describe(plan, self.sweep.settings.dependent_launch);
        for argument in self.kind.columns() {
            match (argument.role, problem.get(argument.name)) {
                (Role::Launch | Role::Inert { .. }, Some(given)) => cells.set(argument.name, given),
                (Role::Inert { default }, None) => cells.set(argument.name, default),
                _ => {}
            }
        }
        entry.cells.iter().for_each(|(name, value)| cells.set(name, value));
        let launch = plan.zip(self.sweep.device.as_ref()).and_then(|(plan, device)| LaunchShape::of(plan, device));
        Record {
            launch: launch.map(Box::new),
            ..self.record(problem, work, Provider::Falchion, &entry.names.own, cells)
        }
    }

    /// The other providers: the kind's vendor, and the host.
    pub fn baselines(&self) -> [Provider; 2] {
        [self.kind.facts().vendor.provider, Provider::Host]
    }

    /// Another provider's turn at `work`.
    pub fn baseline(&self, problem: &Problem, work: &Work, provider: Provider) -> Trial {
        let [vendors, hosts] = self.kind.facts().routines;
        let (entrant, routine) =
            if provider == Provider::Host { (Entrant::Host, hosts) } else { (Entrant::Vendor, vendors) };
        Trial { work: work.clone(), entrant, record: self.record(problem, work, provider, routine, Cells::default()) }
    }

    fn record(&self, problem: &Problem, work: &Work, provider: Provider, name: &str, mut cells: Cells) -> Record {
        work.arguments.iter().for_each(|(name, value)| cells.set(name, value));
        let in_order = self.kind.columns().map(|argument| (argument.name, cells.get(argument.name)));
        Record {
            problem: problem.index,
            provider,
            kind: self.kind.name().into(),
            name: name.into(),
            tags: self.sweep.tags.clone(),
            arguments: in_order.filter(|(_, value)| !value.is_empty()).collect(),
            bytes: work.bytes,
            flops: work.flops,
            moved_bytes: Some(work.moved_bytes),
            math_flops: Some(work.math_flops),
            ..Record::default()
        }
    }
}
