//! Times contenders against each other.
//!
//! By default each runs as a CUDA graph of back-to-back calls over rotating operands, in bursts
//! of about a millisecond. Contenders take turns, in an order that reverses each round, and each
//! burst follows a rest three times as long. The rests are kernels, so that the host runs ahead
//! and no launch latency falls between a burst's events.

use std::time::{Duration, Instant};

use cudarc::driver::{CudaEvent, CudaGraph, sys};
use serde::{Deserialize, Serialize};

use super::error::During;
use super::gpu::Gpu;
use super::{Error, Result};

/// A graph of more calls costs more to build than to time.
pub(crate) const MAX_BURST_CALLS: usize = 1000;
pub(crate) const BURST_US: f64 = 1100.0;
/// Long enough to rank contenders within a few percent.
const SHORT_BURST_US: f64 = 250.0;
const REST_PER_BURST: f64 = 3.0;
/// Time for the host to enqueue a call or a graph before the GPU reaches it.
const HEAD_START_US: f64 = 150.0;
/// What a lone call costs beyond the same call in a burst, at most.
const LONE_CALL_OVERHEAD_US: f64 = 8.0;
/// Calls that would earn a longer rest reach the power limit on their own.
const LONGEST_LONE_REST_US: f64 = 30_000.0;
/// The slices in which a sustained load is timed.
const SUSTAINED_SLICE_US: f64 = 10_000.0;

/// How calls are timed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Method {
    /// The median of short bursts with rests between them.
    Bursts {
        /// Bursts for each contender.
        rounds: u32,
    },
    /// The mean of one span of launches.
    Iterations {
        /// Untimed launches before it.
        warmup: u32,
        /// Timed launches, or 0 for as many as fill `duration_ms`.
        iterations: u32,
        /// How long the span is to be.
        duration_ms: f64,
        /// The fewest launches that a duration may give.
        min_iterations: u32,
        /// The pause before the warm-up.
        sleep_ms: f64,
        /// Whether launches run as a graph.
        graphs: bool,
    },
    /// The median over the second half of a load with no rests, by when the clocks have settled.
    Sustained {
        /// How long each contender runs.
        seconds: f64,
    },
}

impl Default for Method {
    fn default() -> Self {
        Self::Bursts { rounds: 7 }
    }
}

/// The time of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The median of the samples, each of which is a mean over back-to-back calls.
    pub runtime_us: f64,
    /// The fastest sample.
    pub min_us: f64,
    /// The slowest sample.
    pub max_us: f64,
    /// The interquartile range over the median; 0 with one sample.
    pub spread: f64,
    /// How many samples there were.
    pub samples: u32,
    /// How many calls they held in all.
    pub calls: u64,
}

impl Timing {
    /// Summarises at least one sample of `calls_each` calls.
    pub fn of(mut samples_us: Vec<f64>, calls_each: usize) -> Self {
        samples_us.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let rank = share * (samples_us.len() - 1) as f64;
            let (below, above) = (samples_us[rank.floor() as usize], samples_us[rank.ceil() as usize]);
            below + (above - below) * rank.fract()
        };
        let runtime_us = quantile(0.5);
        Self {
            runtime_us,
            min_us: quantile(0.0),
            max_us: quantile(1.0),
            spread: if runtime_us > 0.0 { (quantile(0.75) - quantile(0.25)) / runtime_us } else { 0.0 },
            samples: samples_us.len() as u32,
            calls: (samples_us.len() * calls_each) as u64,
        }
    }
}

/// A contender's rough time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Glance {
    /// Which contender it is.
    pub index: usize,
    /// The time of a call.
    pub runtime_us: f64,
    /// Whether that is of a single call, which takes a few microseconds more than one in a burst.
    pub is_lone: bool,
}

/// Whose rules of accuracy a contender follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accuracy {
    /// falchion's: partial sums stay in the accumulator's type.
    Strict,
    /// A vendor library's, which may round partial sums to the output's type.
    Vendor,
}

/// One way of solving a problem.
pub struct Contender<'a> {
    /// What reports call it.
    pub name: String,
    /// What it is verified against.
    pub accuracy: Accuracy,
    enqueue: Box<dyn Fn(usize) -> Result<()> + 'a>,
}

impl<'a> Contender<'a> {
    /// `enqueue(i)` puts one call on the stream, on copy i of the operands.
    pub fn new(name: impl Into<String>, enqueue: impl Fn(usize) -> Result<()> + 'a) -> Self {
        Self { name: name.into(), accuracy: Accuracy::Strict, enqueue: Box::new(enqueue) }
    }

    /// Enqueues one call on this copy of the operands.
    pub fn enqueue(&self, copy: usize) -> Result<()> {
        (self.enqueue)(copy)
    }
}

/// Times contenders on one problem.
pub struct Stopwatch<'a> {
    /// Where they run.
    pub gpu: &'a Gpu,
    /// How many copies of the operands there are.
    pub copies: usize,
    /// The longest that a call could take without having hung.
    pub slowest_call_seconds: f64,
}

/// Back-to-back calls, ready to replay.
struct Burst {
    graph: Option<CudaGraph>,
    calls: usize,
    expected_us: f64,
}

impl Burst {
    fn launch(&self) -> Result<()> {
        self.graph.as_ref().map_or(Ok(()), CudaGraph::launch).during("cuGraphLaunch")
    }
}

/// Two events with calls between them.
struct Span {
    start: CudaEvent,
    end: CudaEvent,
    calls: usize,
}

impl Span {
    fn call_us(&self) -> Result<f64> {
        Ok(f64::from(self.start.elapsed_ms(&self.end).during("cuEventElapsedTime")?) * 1e3 / self.calls as f64)
    }
}

impl Stopwatch<'_> {
    /// One timing for each contender.
    pub fn time(&self, contenders: &[&Contender], method: &Method) -> Result<Vec<Timing>> {
        let lone = self.lone_calls(contenders)?;
        let entries = contenders.iter().copied().zip(lone);
        match *method {
            Method::Bursts { rounds } => {
                // A short call's lone time is mostly overhead, and would make its bursts too short.
                let refine = |(contender, lone_us): (_, f64)| match lone_us < 10.0 * LONE_CALL_OVERHEAD_US {
                    true => Ok((contender, self.bursts(&[(contender, lone_us)], SHORT_BURST_US, 1)?[0].runtime_us)),
                    false => Ok((contender, lone_us)),
                };
                let entries = entries.map(refine).collect::<Result<Vec<_>>>()?;
                let timings = self.bursts(&entries, BURST_US, rounds.max(1))?;
                // Where the host stalled during a lone call, the bursts were too short to hide their own launch.
                let found = entries.iter().zip(&timings).map(|(entry, timing)| (entry.0, timing.runtime_us));
                let found: Vec<_> = found.collect();
                let were_short = entries.iter().zip(&found).any(|(expected, found)| expected.1 > 4.0 * found.1);
                if were_short { self.bursts(&found, BURST_US, rounds.max(1)) } else { Ok(timings) }
            }
            Method::Iterations { warmup, iterations, duration_ms, min_iterations, sleep_ms, graphs } => entries
                .map(|entry @ (contender, _)| {
                    let iterations = match iterations {
                        0 => iterations_within(duration_ms, self.iterations(entry, 0, 5)?.runtime_us, min_iterations),
                        given => given as usize,
                    };
                    sleep(sleep_ms)?;
                    match graphs {
                        true => self.iterations_as_graphs(contender, entry.1, warmup as usize, iterations),
                        false => self.iterations(entry, warmup as usize, iterations),
                    }
                })
                .collect(),
            Method::Sustained { seconds } => entries.map(|entry| self.sustained(entry, seconds)).collect(),
        }
    }

    /// A quick look at every contender, fastest first. Those near the best, and at least `keep`, run in bursts.
    pub fn survey(&self, contenders: &[&Contender], keep: usize) -> Result<Vec<Glance>> {
        let lone = self.lone_calls(contenders)?.into_iter().enumerate();
        let mut ranked: Vec<_> = lone.map(|(index, runtime_us)| Glance { index, runtime_us, is_lone: true }).collect();
        let by_time = |a: &Glance, b: &Glance| a.runtime_us.total_cmp(&b.runtime_us);
        ranked.sort_by(by_time);
        let cutoff_us = ranked.first().map_or(0.0, |best| 1.25 * best.runtime_us + LONE_CALL_OVERHEAD_US);
        let close = ranked.partition_point(|glance| glance.runtime_us <= cutoff_us).max(keep).min(ranked.len());

        let close = &mut ranked[..close];
        let entries: Vec<_> = close.iter().map(|glance| (contenders[glance.index], glance.runtime_us)).collect();
        let rounds = if cutoff_us < SHORT_BURST_US { 2 } else { 1 };
        for (glance, timing) in close.iter_mut().zip(self.bursts(&entries, SHORT_BURST_US, rounds)?) {
            (glance.runtime_us, glance.is_lone) = (timing.min_us, false);
        }
        close.sort_by(by_time);
        Ok(ranked)
    }

    /// Runs each contender once, to load its code and size its workspace, and then times one call.
    fn lone_calls(&self, contenders: &[&Contender]) -> Result<Vec<f64>> {
        let mut previous_us: f64 = 0.0;
        let lone_call = |contender: &&Contender| {
            self.gpu.suspect(contender.name.clone());
            self.gpu.expect_seconds(2.0 * self.slowest_call_seconds);
            contender.enqueue(0)?;
            // Two calls count as a burst. Without their rest, many contenders would reach the power limit.
            self.gpu.rest((REST_PER_BURST * 2.0 * previous_us).clamp(HEAD_START_US, LONGEST_LONE_REST_US))?;
            let span = self.span(1, || contender.enqueue(1 % self.copies))?;
            self.gpu.finish()?;
            previous_us = span.call_us()?.max(1.0);
            Ok(previous_us)
        };
        let times_us = contenders.iter().map(lone_call).collect::<Result<_>>()?;
        self.gpu.suspect(match contenders {
            [only] => only.name.clone(),
            _ => format!("{} contenders in turns", contenders.len()),
        });
        Ok(times_us)
    }

    /// Times contenders, each given with its rough time, in turns.
    fn bursts(&self, entries: &[(&Contender, f64)], burst_us: f64, rounds: u32) -> Result<Vec<Timing>> {
        let burst = |&(contender, call_us)| self.burst(contender, call_us, self.calls_for(burst_us, call_us));
        let bursts = entries.iter().map(burst).collect::<Result<Vec<_>>>()?;
        let mut spans: Vec<Vec<Span>> = bursts.iter().map(|_| Vec::new()).collect();
        let mut previous_us = None;
        for round in 0..rounds {
            for turn in 0..bursts.len() {
                let index = if round % 2 == 0 { turn } else { bursts.len() - 1 - turn };
                let burst = &bursts[index];
                if burst.calls < self.copies {
                    // The burst cannot get round all copies, so its own would still be in the L2.
                    self.gpu.evict_l2()?;
                }
                let rest_us = REST_PER_BURST * previous_us.replace(burst.expected_us).unwrap_or(burst.expected_us);
                self.gpu.rest(rest_us.max(HEAD_START_US))?;
                spans[index].push(self.replay(burst)?);
            }
        }
        self.gpu.finish()?;
        spans.iter().map(|spans| summarise(spans)).collect()
    }

    /// At least two calls, and whole turns of the copies, so that no burst starts where one ended.
    fn calls_for(&self, burst_us: f64, call_us: f64) -> usize {
        let calls = ((burst_us / call_us).ceil() as usize).clamp(2, MAX_BURST_CALLS);
        if calls < self.copies { calls } else { calls.next_multiple_of(self.copies) }
    }

    fn iterations(&self, (contender, call_us): (&Contender, f64), warmup: usize, count: usize) -> Result<Timing> {
        self.expect_us(call_us * (warmup + count) as f64);
        self.enqueue_calls(contender, 0, warmup)?;
        let span = self.span(count, || self.enqueue_calls(contender, warmup, count))?;
        self.gpu.finish()?;
        summarise(&[span])
    }

    fn iterations_as_graphs(&self, contender: &Contender, call_us: f64, warmup: usize, count: usize) -> Result<Timing> {
        let timed = self.burst(contender, call_us, count)?;
        // The warm-up ends on the last copy, so that the timed calls start on a cold one.
        let first = warmup.next_multiple_of(self.copies) - warmup;
        let graph = self.gpu.capture(|| self.enqueue_calls(contender, first, warmup))?;
        let warmup = Burst { graph, calls: warmup, expected_us: call_us * warmup as f64 };
        self.expect_us(warmup.expected_us);
        self.gpu.rest(HEAD_START_US)?;
        warmup.launch()?;
        let span = self.replay(&timed)?;
        self.gpu.finish()?;
        summarise(&[span])
    }

    fn sustained(&self, (contender, call_us): (&Contender, f64), seconds: f64) -> Result<Timing> {
        let calls = self.calls_for(SUSTAINED_SLICE_US, call_us).next_multiple_of(self.copies);
        let burst = self.burst(contender, call_us, calls)?;
        let start = Instant::now();
        let mut samples_us = Vec::new();
        while samples_us.len() < 8 || start.elapsed().as_secs_f64() < seconds {
            let spans = (0..4).map(|_| self.replay(&burst)).collect::<Result<Vec<_>>>()?;
            self.gpu.finish()?;
            for span in spans {
                samples_us.push(span.call_us()?);
            }
        }
        Ok(Timing::of(samples_us.split_off(samples_us.len() / 2), calls))
    }

    fn enqueue_calls(&self, contender: &Contender, first: usize, calls: usize) -> Result<()> {
        (first..first + calls).try_for_each(|call| contender.enqueue(call % self.copies))
    }

    fn burst(&self, contender: &Contender, call_us: f64, calls: usize) -> Result<Burst> {
        let graph = self.gpu.capture(|| self.enqueue_calls(contender, 0, calls))?;
        Ok(Burst { graph, calls, expected_us: call_us * calls as f64 })
    }

    fn replay(&self, burst: &Burst) -> Result<Span> {
        self.expect_us(burst.expected_us);
        self.span(burst.calls, || burst.launch())
    }

    fn expect_us(&self, microseconds: f64) {
        self.gpu.expect_seconds(3e-6 * microseconds);
    }

    /// Enqueues `calls` calls with no graph, waits for them, and gives the mean time of one.
    pub(crate) fn direct_us(&self, contender: &Contender, calls: usize) -> Result<f64> {
        let span = self.span(calls, || (0..calls).try_for_each(|call| contender.enqueue(call % self.copies)))?;
        self.gpu.finish()?;
        span.call_us()
    }

    fn span(&self, calls: usize, enqueue: impl FnOnce() -> Result<()>) -> Result<Span> {
        let stream = self.gpu.stream();
        let event = || stream.context().new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT)).during("cuEventCreate");
        let (start, end) = (event()?, event()?);
        start.record(stream).during("cuEventRecord")?;
        enqueue()?;
        end.record(stream).during("cuEventRecord")?;
        Ok(Span { start, end, calls })
    }
}

fn summarise(spans: &[Span]) -> Result<Timing> {
    Ok(Timing::of(spans.iter().map(Span::call_us).collect::<Result<_>>()?, spans[0].calls))
}

/// How many calls of `call_us` fill a duration.
pub fn iterations_within(duration_ms: f64, call_us: f64, min_iterations: u32) -> usize {
    ((duration_ms * 1e3 / call_us).ceil().min(1e6) as usize).max(min_iterations as usize).max(1)
}

fn sleep(milliseconds: f64) -> Result<()> {
    let pause = Duration::try_from_secs_f64(milliseconds * 1e-3);
    pause.map(std::thread::sleep).map_err(|_| Error::Invalid(format!("cannot pause for {milliseconds} ms")))
}

/// Times a call that runs on the CPU and returns when it is done. It has no rests and no rotation.
pub fn time_on_host(method: &Method, mut call: impl FnMut()) -> Result<Timing> {
    let mut mean_us = |calls: usize| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_secs_f64() * 1e6 / calls as f64
    };
    let first_us = mean_us(1);
    let calls = |span_us: f64| iterations_within(span_us * 1e-3, first_us, 1);
    Ok(match *method {
        Method::Bursts { rounds } => {
            Timing::of((0..rounds.max(1)).map(|_| mean_us(calls(BURST_US))).collect(), calls(BURST_US))
        }
        Method::Iterations { warmup, iterations, duration_ms, min_iterations, sleep_ms, .. } => {
            let count = match iterations {
                0 => iterations_within(duration_ms, mean_us(5), min_iterations),
                given => given as usize,
            };
            sleep(sleep_ms)?;
            mean_us(warmup as usize);
            Timing::of(vec![mean_us(count)], count)
        }
        Method::Sustained { seconds } => {
            let count = calls(seconds * 1e6 / 2.0);
            mean_us(count);
            Timing::of(vec![mean_us(count)], count)
        }
    })
}
