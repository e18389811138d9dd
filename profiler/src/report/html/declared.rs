//! A result's place on the roofline where no counter was read.

use falchion::DataType;

use crate::cli::argument::type_name;
use crate::report::record::{Provider, Record};
use crate::roofline::{Arithmetic, Level, Point, Processor, Quantity, Source};

/// The problem's own flops and least traffic, over the measured time.
pub fn point(record: &Record) -> Option<Point> {
    let processor = if record.provider == Provider::Host { Processor::Cpu } else { Processor::Gpu };
    let mut point = Point::new(processor, Quantity::new(record.runtime_ms? / 1e3, Source::Timed));
    let declared = |amount: u64| Quantity::new(amount as f64, Source::Declared);
    point.flops.insert(arithmetic(record)?, declared(record.math_flops.unwrap_or(record.flops)));
    point.bytes.insert(Level::Dram, declared(record.moved_bytes.unwrap_or(record.bytes)));
    Some(point)
}

/// The units that a result multiplies on. The vendor's library is taken to use tensor cores wherever it may.
fn arithmetic(record: &Record) -> Option<Arithmetic> {
    let name = record.arguments.get("A").split(':').next()?;
    let input = DataType::ALL.iter().copied().find(|&dtype| type_name(dtype) == name)?;
    let class = record.arguments.get("op_class");
    Some(match (input, record.provider == Provider::Host || class == "simt") {
        (DataType::F64, true) => Arithmetic::F64,
        (DataType::F16, true) if record.provider != Provider::Host => Arithmetic::F16,
        (_, true) => Arithmetic::F32,
        (DataType::F32, _) if class.is_empty() => Arithmetic::F32,
        (DataType::F32 | DataType::Tf32, _) => Arithmetic::TensorTf32,
        (DataType::F64, _) => Arithmetic::TensorF64,
        (DataType::F16, _) => Arithmetic::TensorF16,
        (DataType::Bf16, _) => Arithmetic::TensorBf16,
        _ if input.is_fp8() => Arithmetic::TensorFp8,
        _ => Arithmetic::TensorInt8,
    })
}
