//! Counts a call's operations and traffic while it runs again.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use falchion_roofline::__private::RangeProfiler;
use falchion_roofline::{Arithmetic, Options, Point, Quantity, Recorder, Source};

use crate::engine::measure::{BURST_US, Contender};
use crate::engine::{Bench, Error, Result};

/// Counting patches a kernel's instructions, which can slow it a hundredfold.
const COUNTING_SECONDS: f64 = 60.0;
/// By then the first call, which has none before it, weighs little.
const MAX_CALLS: usize = 32;
/// Time for the host to enqueue one call while CUPTI counts.
const ENQUEUE_US: f64 = 40.0;
/// Long enough for every perf event to have several turns on the hardware.
const HOST_COUNTING: Duration = Duration::from_millis(100);

impl From<falchion_roofline::Error> for Error {
    fn from(error: falchion_roofline::Error) -> Self {
        Self::Unsupported(error.to_string())
    }
}

/// Whether counting `arithmetic` on a GPU leaves a kernel as it is, so that the counted burst has a time of its own.
pub fn keeps_pace(arithmetic: Arithmetic) -> bool {
    use Arithmetic::{TensorBf16, TensorF16, TensorFp8, TensorInt8, TensorTf32};
    matches!(arithmetic, TensorF16 | TensorBf16 | TensorTf32 | TensorFp8 | TensorInt8)
}

/// One GPU's counters, as they were last set up.
#[derive(Default)]
pub struct GpuCounters(RefCell<Option<(Arithmetic, RangeProfiler)>>);

impl GpuCounters {
    /// Counts a call's operations of `arithmetic` and its traffic, as the mean of a burst like a timed one.
    /// A lone call would not do: the L2 answers blocks that are in step all at once, and they fall in step
    /// differently behind another call. The time is that of the slower pass.
    pub fn count(&self, bench: &Bench, contender: &Contender, arithmetic: Arithmetic) -> Result<Point> {
        let gpu = bench.gpu();
        let call_us = bench.screen(&[contender], 1)?[0].1;
        let calls = ((BURST_US / call_us).ceil() as usize).clamp(2, MAX_CALLS);
        let kept = self.0.take().filter(|(counted, _)| *counted == arithmetic);
        let mut profiler = match kept {
            Some((_, profiler)) => profiler,
            None => {
                // cuBLASLt multiplies f64 with tensor cores or without.
                let other = (arithmetic == Arithmetic::TensorF64).then_some(Arithmetic::F64);
                let options = Options::new().precisions(other.into_iter().chain([arithmetic]));
                RangeProfiler::new(gpu.stream().context(), &options.max_launches(1))?
            }
        };
        let (stopwatch, mut slowest_us) = (bench.stopwatch()?, 0.0);
        let burst = || {
            gpu.expect_seconds(COUNTING_SECONDS);
            gpu.rest(ENQUEUE_US * calls as f64)?;
            stopwatch.direct_us(contender, calls).map(|call_us| slowest_us = call_us.max(slowest_us))
        };
        let point = profiler.count(|| gpu.evict_l2().and_then(|()| gpu.finish()), burst)?;
        self.0.replace(Some((arithmetic, profiler)));
        let mut point = mean(point, calls as f64);
        point.seconds = Quantity::new(slowest_us / 1e6, Source::Timed);
        Ok(point)
    }

    /// Lets others count.
    pub fn release(&self) {
        self.0.take();
    }
}

fn mean(mut point: Point, calls: f64) -> Point {
    point.flops.values_mut().chain(point.bytes.values_mut()).for_each(|total| total.value /= calls);
    point
}

/// Counts the mean of some calls on the CPU, whose operations are all of `arithmetic`.
pub fn count_on_host(call: &mut dyn FnMut(), arithmetic: Arithmetic) -> Result<Point> {
    let mut recorder = Recorder::cpu(&Options::new().precisions([arithmetic]))?;
    if let Some(missing) = recorder.unavailable().first() {
        return Err(Error::Unsupported(missing.why.clone()));
    }
    let (start, mut calls) = (Instant::now(), 0.0);
    recorder.start("calls")?;
    while calls == 0.0 || start.elapsed() < HOST_COUNTING {
        call();
        calls += 1.0;
    }
    recorder.stop("calls")?;
    let mut point = recorder.regions().remove(0).point;
    point.flops = point.flops.into_values().map(|flops| (arithmetic, flops)).collect();
    Ok(mean(point, calls))
}
