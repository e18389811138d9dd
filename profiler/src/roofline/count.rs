//! A result's point: declared from its problem, or counted while it runs again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use falchion::DataType;
use falchion_roofline::__private::RangeProfiler;
use falchion_roofline::{Arithmetic, Level, Options, Point, Processor, Quantity, Recorder, Source};

use crate::cli::argument::type_named;
use crate::engine::gpu::Gpu;
use crate::engine::measure::Contender;
use crate::engine::{Error, Result};
use crate::report::record::{Provider, Record};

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

/// What the tensor cores do with inputs of this type; for f32, which they cannot take, what the others do.
pub(super) fn on_tensor_cores(input: DataType) -> Arithmetic {
    match input {
        DataType::F16 => Arithmetic::TensorF16,
        DataType::Bf16 => Arithmetic::TensorBf16,
        DataType::Tf32 => Arithmetic::TensorTf32,
        DataType::F64 => Arithmetic::TensorF64,
        _ if input.is_fp8() => Arithmetic::TensorFp8,
        _ if input.is_integer() => Arithmetic::TensorInt8,
        _ => Arithmetic::F32,
    }
}

/// What the ordinary units do in this type. Narrower types are widened to f32.
pub(super) fn without_tensor_cores(dtype: DataType) -> Arithmetic {
    match dtype {
        DataType::F16 => Arithmetic::F16,
        DataType::F64 => Arithmetic::F64,
        _ => Arithmetic::F32,
    }
}

/// A timed row's point by its problem alone: the product's flops, and each operand's bytes once.
pub fn declared(record: &Record) -> Option<Point> {
    let dtype = |name| type_named(record.arguments.get(name).split(':').next()?);
    let (processor, arithmetic) = match (record.provider, dtype("accum")?) {
        (Provider::Host, DataType::F64 | DataType::S32) => (Processor::Cpu, Arithmetic::F64),
        (Provider::Host, _) => (Processor::Cpu, Arithmetic::F32),
        (_, accum) if record.arguments.get("op_class") == "simt" => (Processor::Gpu, without_tensor_cores(accum)),
        _ => (Processor::Gpu, on_tensor_cores(dtype("A")?)),
    };
    let mut point = Point::new(processor, Quantity::new(record.runtime_ms? * 1e-3, Source::Timed));
    point.flops.insert(arithmetic, Quantity::new(record.math_flops? as f64, Source::Declared));
    point.bytes.insert(Level::Dram, Quantity::new(record.moved_bytes? as f64, Source::Declared));
    Some(point)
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
