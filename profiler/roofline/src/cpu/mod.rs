//! Times the CPU, and counts with perf events where the system allows.

mod events;
#[cfg_attr(not(target_os = "linux"), path = "no_perf.rs")]
mod perf;

use std::time::Instant;

pub use events::{Event, Model, Term};
use perf::Counter;

use crate::error::{Error, Result};
use crate::meter::{Meter, Stretch};
use crate::point::Target;
use crate::{Options, Point, Processor, Source, Unavailable};

/// What one event counted in one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// While it had a hardware counter.
    pub count: u64,
    /// How long the thread ran.
    pub enabled_ns: u64,
    /// For how much of that the event had a counter. Events take turns when there are too few.
    pub running_ns: u64,
}

/// Adds to `point` what `term` counted between two readings, scaled up to the whole time.
pub fn tally(point: &mut Point, term: &Term, before: Reading, after: Reading) {
    let change = |field: fn(Reading) -> u64| field(after).saturating_sub(field(before)) as f64;
    let (count, enabled, running) = (change(|at| at.count), change(|at| at.enabled_ns), change(|at| at.running_ns));
    match running < enabled {
        true => point.count(&term.target, term.weight * count * enabled / running.max(1.0), Source::PerfScaled),
        false => point.count(&term.target, term.weight * count, Source::Perf),
    }
}

/// The CPU's model as it calls itself, or else its architecture.
pub fn name() -> String {
    #[cfg(target_arch = "x86_64")]
    if let Some(brand) = raw_cpuid::CpuId::new().get_processor_brand_string() {
        return brand.as_str().trim().into();
    }
    format!("{} CPU", std::env::consts::ARCH)
}

struct Tap {
    term: Term,
    counter: Counter,
    before: Reading,
}

struct CpuMeter {
    taps: Vec<Tap>,
    began: Instant,
}

/// Opens what it can of `options`, and notes the rest in `unavailable`.
pub fn meter(options: &Options, unavailable: &mut Vec<Unavailable>) -> Result<Box<dyn Meter>> {
    let mut groups = Vec::new();
    if options.hardware {
        let terms = Model::of_this_cpu().and_then(|model| model.terms(&options.precisions));
        groups.push((
            Unavailable::counters(Processor::Cpu, "").what,
            terms.ok_or_else(|| format!("the events of {} are not known", name())),
        ));
    }
    for name in &options.counters {
        let term = Term { target: Target::Counter(name.clone()), event: Event::named(name)?, weight: 1.0 };
        groups.push((format!("counter `{name}`"), Ok(vec![term])));
    }
    let mut taps = Vec::new();
    for (what, terms) in groups {
        match terms.and_then(|terms| open(&terms)) {
            Ok(opened) => taps.extend(opened),
            Err(why) => unavailable.push(Unavailable::new(what, why)),
        }
    }
    Ok(Box::new(CpuMeter { taps, began: Instant::now() }))
}

/// All of `terms` or none, since part of a sum would pass for the whole.
fn open(terms: &[Term]) -> Result<Vec<Tap>, String> {
    let mut taps = Vec::new();
    for term in terms {
        let tap = |counter| Tap { term: term.clone(), counter, before: Reading::default() };
        taps.extend(Counter::on_every_thread(term.event)?.into_iter().map(tap));
    }
    Ok(taps)
}

impl Tap {
    fn read(&mut self) -> Result<Reading> {
        self.counter.read().map_err(|error| Error::Refused(format!("cannot read a perf event: {error}")))
    }
}

impl Meter for CpuMeter {
    fn begin(&mut self) -> Result<()> {
        for tap in &mut self.taps {
            tap.before = tap.read()?;
        }
        self.began = Instant::now();
        Ok(())
    }

    fn end(&mut self) -> Result<Stretch> {
        let seconds = self.began.elapsed().as_secs_f64();
        let mut total = Point::default();
        for tap in &mut self.taps {
            let after = tap.read()?;
            tally(&mut total, &tap.term, tap.before, after);
        }
        total.count(&Target::Seconds, seconds, Source::Timed);
        Ok(Stretch { total, launches: Vec::new() })
    }
}
