//! A result's place on the roofline where no counter was read.

use falchion::__private::limbs::Limbs;
use falchion::DataType;

use crate::argument::type_name;
use crate::kind::Provider;
use crate::report::record::Record;
use crate::roofline::{Arithmetic, Level, Point, Processor, Quantity, Source, on_tensor_cores, without_tensor_cores};

/// The problem's own flops and least traffic, over the measured time.
pub fn declared(record: &Record) -> Option<Point> {
    let processor = if record.provider == Provider::Host { Processor::Cpu } else { Processor::Gpu };
    let mut point = Point::new(processor, Quantity::new(record.runtime_ms? / 1e3, Source::Timed));
    let declared = |amount: u64| Quantity::new(amount as f64, Source::Declared);
    let products = if has_limbs(record) { Limbs::of(DataType::Bf16x6).products.into() } else { 1_u64 };
    point
        .flops
        .insert(arithmetic(record)?, declared(products.saturating_mul(record.math_flops.unwrap_or(record.flops))));
    point.bytes.insert(Level::Dram, declared(record.moved_bytes.unwrap_or(record.bytes)));
    Some(point)
}

/// A problem may ask for limbs, and get a plain kernel or the vendor's.
fn has_limbs(record: &Record) -> bool {
    record.provider == Provider::Falchion && record.name.contains("_bf16x6_")
}

/// The units that a result multiplies on. The vendor's library is taken to use tensor cores wherever it may.
fn arithmetic(record: &Record) -> Option<Arithmetic> {
    // Of a convolution's tensors, the one that this pass reads.
    let factor = if record.arguments.get("conv_kind") == "wgrad" { "Activation" } else { "Filter" };
    let cell = ["A", factor].map(|name| record.arguments.get(name)).into_iter().find(|cell| !cell.is_empty())?;
    let name = cell.split(':').next()?;
    let input = DataType::ALL.iter().copied().find(|&dtype| type_name(dtype) == name)?;
    let class = record.arguments.get("op_class");
    Some(match (input, record.provider == Provider::Host || class == "simt") {
        (DataType::F16, true) if record.provider == Provider::Host => Arithmetic::F32,
        (DataType::S8 | DataType::U8, true) if record.provider == Provider::Host => Arithmetic::F64,
        _ if has_limbs(record) => Arithmetic::TensorBf16,
        (_, true) => without_tensor_cores(input),
        // Columns spell tf32 as f32, so only a kernel's name tells it from f32 that is multiplied as f64.
        (DataType::Cf32 | DataType::Cbf16x6, _) if record.provider == Provider::Falchion => Arithmetic::TensorF64,
        (DataType::F32, _) if record.name.contains("_mma_f32_") => Arithmetic::TensorF64,
        (DataType::F32, _) if !class.is_empty() => Arithmetic::TensorTf32,
        _ => on_tensor_cores(input),
    })
}
