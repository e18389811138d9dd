//! Counts a call's operations and traffic while it runs again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use falchion_roofline::__private::RangeProfiler;
use falchion_roofline::{Arithmetic, Options, Point, Recorder};

use crate::engine::gpu::Gpu;
use crate::engine::measure::Contender;
use crate::engine::{Error, Result};

/// Counting patches a kernel's instructions, which can slow it a hundredfold.
const COUNTING_SECONDS: f64 = 60.0;
/// More than any one call launches.
const MAX_LAUNCHES: u32 = 16;
/// Long enough for every perf event to have several turns on the hardware.
const HOST_COUNTING: Duration = Duration::from_millis(100);

impl From<falchion_roofline::Error> for Error {
    fn from(error: falchion_roofline::Error) -> Self {
        Self::Unsupported(error.to_string())
    }
}

/// CUPTI's schedules on one GPU, each made when it is first needed.
#[derive(Default)]
pub struct GpuCounters(RefCell<BTreeMap<Arithmetic, RangeProfiler>>);

impl GpuCounters {
    /// Counts one call's operations of `arithmetic` and its traffic. The L2 starts empty, as when it is timed.
    pub fn count(&self, gpu: &Gpu, contender: &Contender, arithmetic: Arithmetic) -> Result<Point> {
        let mut profilers = self.0.borrow_mut();
        let profiler = match profilers.entry(arithmetic) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                // cuBLASLt multiplies f64 with tensor cores or without.
                let other = (arithmetic == Arithmetic::TensorF64).then_some(Arithmetic::F64);
                let options = Options::new().precisions(other.into_iter().chain([arithmetic]));
                place.insert(RangeProfiler::new(gpu.stream().context(), &options.max_launches(MAX_LAUNCHES))?)
            }
        };
        let call = || {
            gpu.expect_seconds(COUNTING_SECONDS);
            contender.enqueue(0).and_then(|()| gpu.finish())
        };
        profiler.count(|| gpu.evict_l2().and_then(|()| gpu.finish()), call)
    }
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
    point.flops.values_mut().chain(point.bytes.values_mut()).for_each(|total| total.value /= calls);
    Ok(point)
}
