//! Times calls as the profiler does: graphs of back-to-back calls on cold operands, in alternating
//! bursts with rests between them.

use std::time::Instant;

use falchion::Device;
use falchion::cudarc::driver::{CudaEvent, CudaGraph, CudaStream, sys};

use crate::{Bench, Operands, Result};

const BURST_US: f64 = 1100.0;
const REST_PER_BURST: f64 = 3.0;
/// Time for the host to enqueue a burst before the GPU reaches it.
const HEAD_START_US: f64 = 150.0;
/// Long enough to time two large products.
const HOLD_US: f64 = 3e6;
/// Far fewer than a stream's queue holds, so no call waits for the GPU.
const HOST_CALLS: usize = 32;

/// Enqueues one product.
pub type Call<'a> = &'a dyn Fn(&mut Operands) -> Result;

/// A graph of back-to-back calls.
pub struct Burst {
    graph: CudaGraph,
    calls: usize,
    expected_us: f64,
}

/// The middle one of some samples.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn elapsed_us((start, end): &(CudaEvent, CudaEvent)) -> Result<f64> {
    Ok(f64::from(start.elapsed_ms(end)?) * 1e3)
}

/// The median time that the host spends in a repeated call.
pub fn host_us(stream: &CudaStream, operands: &mut Operands, call: Call<'_>) -> Result<f64> {
    let mut round = || {
        stream.synchronize()?;
        call(operands)?;
        let start = Instant::now();
        (0..HOST_CALLS).try_for_each(|_| call(operands))?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / HOST_CALLS as f64)
    };
    Ok(median((0..5).map(|_| round()).collect::<Result<_>>()?))
}

impl Bench {
    /// What `enqueue` puts on the stream, as a graph.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result) -> Result<CudaGraph> {
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let enqueued = enqueue();
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0));
        enqueued?;
        let graph = graph?.ok_or("nothing was captured")?;
        graph.upload()?;
        Ok(graph)
    }

    fn burst(&self, rotation: &mut [Operands], call: Call<'_>, turns: usize) -> Result<CudaGraph> {
        self.capture(|| (0..turns).try_for_each(|_| rotation.iter_mut().try_for_each(call)))
    }

    /// Events either side of what `enqueue` puts on the stream, after a rest.
    fn span(&self, rest_us: f64, enqueue: impl FnOnce() -> Result) -> Result<(CudaEvent, CudaEvent)> {
        let event = || self.stream.context().new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
        let (start, end) = (event()?, event()?);
        self.helpers.pause(rest_us)?;
        start.record(&self.stream)?;
        enqueue()?;
        end.record(&self.stream)?;
        Ok((start, end))
    }

    fn replay(&self, graph: &CudaGraph, rest_us: f64) -> Result<(CudaEvent, CudaEvent)> {
        self.span(rest_us, || Ok(graph.launch()?))
    }

    /// The GPU's time for what `enqueue` puts on the stream, which runs once.
    pub fn once_us(&self, enqueue: impl FnOnce() -> Result) -> Result<f64> {
        elapsed_us(&self.span(HEAD_START_US, enqueue)?)
    }

    /// Does `work` while a kernel on another stream holds whole multiprocessors, as NCCL's do. Freeing memory waits for
    /// that kernel, so `work` should drop no graph.
    pub fn beside<T>(&self, multiprocessors: u32, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (context, other) = (self.stream.context(), self.stream.context().new_stream()?);
        let smem_bytes = Device::query(context)?.smem_bytes_per_block;
        context.synchronize()?;
        let start = Instant::now();
        self.helpers.hold(&other, multiprocessors, smem_bytes, HOLD_US)?;
        let outcome = work()?;
        self.stream.synchronize()?;
        let was_held = start.elapsed().as_secs_f64() * 1e6 < HOLD_US;
        other.synchronize()?;
        if was_held { Ok(outcome) } else { Err("the work outlasted the kernel beside it".into()) }
    }

    /// The median time of each call on the GPU, over `rounds` bursts. Each call has run before.
    pub fn gpu_us(&self, rotation: &mut [Operands], calls: &[Call<'_>], rounds: usize) -> Result<Vec<f64>> {
        self.time(&self.bursts(rotation, calls)?, rounds)
    }

    /// A burst of each call, which has run before.
    pub fn bursts(&self, rotation: &mut [Operands], calls: &[Call<'_>]) -> Result<Vec<Burst>> {
        let burst = |&call| {
            let one_turn = self.burst(rotation, call, 1)?;
            let turn_us = elapsed_us(&self.replay(&one_turn, HEAD_START_US)?)?;
            let turns = ((BURST_US / turn_us).ceil() as usize).clamp(1, 100);
            let graph = self.burst(rotation, call, turns)?;
            Ok(Burst { graph, calls: turns * rotation.len(), expected_us: turns as f64 * turn_us })
        };
        calls.iter().map(burst).collect()
    }

    /// The median time of a call in each burst, over `rounds` of them in turn.
    pub fn time(&self, bursts: &[Burst], rounds: usize) -> Result<Vec<f64>> {
        let mut spans: Vec<_> = bursts.iter().map(|_| Vec::new()).collect();
        let mut previous_us = BURST_US;
        for round in 0..rounds {
            for turn in 0..bursts.len() {
                let index = if round % 2 == 0 { turn } else { bursts.len() - 1 - turn };
                spans[index].push(self.replay(&bursts[index].graph, REST_PER_BURST * previous_us)?);
                previous_us = bursts[index].expected_us;
            }
        }
        let call_us = |(burst, spans): (&Burst, Vec<_>)| {
            Ok(median(spans.iter().map(elapsed_us).collect::<Result<_>>()?) / burst.calls as f64)
        };
        bursts.iter().zip(spans).map(call_us).collect()
    }
}
