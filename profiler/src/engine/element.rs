//! Elements of any type as `f64`, on the host. `cuda/elements.cu` does the same on the device.

use falchion::DataType;
use half::{bf16, f16};

/// What rounding needs to know about a float type.
struct Format {
    fraction_bits: i32,
    min_exponent: i32,
    largest: f64,
}

fn format(dtype: DataType) -> Option<Format> {
    let (fraction_bits, min_exponent, largest) = match dtype.storage() {
        DataType::F16 => (10, -14, f16::MAX.to_f64()),
        DataType::Bf16 => (7, -126, bf16::MAX.to_f64()),
        DataType::F32 => (23, -126, f32::MAX.into()),
        DataType::E4m3 => (3, -6, 448.0),
        DataType::E5m2 => (2, -14, 57344.0),
        _ => return None,
    };
    Some(Format { fraction_bits, min_exponent, largest })
}

/// The largest relative error of storing a value as `dtype`; 0 for integers.
pub fn unit_roundoff(dtype: DataType) -> f64 {
    match format(dtype) {
        Some(format) => 2_f64.powi(-format.fraction_bits - 1),
        None if dtype.is_integer() => 0.0,
        None => f64::EPSILON / 2.0,
    }
}

/// The value that `x` is stored as: the nearest, with ties to even. 8-bit types and integers saturate.
pub fn round_to(dtype: DataType, x: f64) -> f64 {
    let Some(Format { fraction_bits, min_exponent, largest }) = format(dtype) else {
        return match dtype {
            DataType::S8 => (x.round_ties_even() as i8).into(),
            DataType::U8 => (x.round_ties_even() as u8).into(),
            DataType::S32 => (x.round_ties_even() as i32).into(),
            _ => x,
        };
    };
    let exponent = ((x.to_bits() >> 52) & 0x7ff) as i32 - 1023;
    let quantum = f64::from_bits(((exponent.max(min_exponent) - fraction_bits + 1023) as u64) << 52);
    let rounded = (x / quantum).round_ties_even() * quantum;
    if rounded.abs() > largest { if dtype.is_fp8() { largest } else { f64::INFINITY }.copysign(x) } else { rounded }
}

/// The value of the element that `bytes` begins with.
pub fn decode(dtype: DataType, bytes: &[u8]) -> f64 {
    let mut word = [0; 8];
    let width = dtype.bytes() as usize;
    word[..width].copy_from_slice(&bytes[..width]);
    let bits = u64::from_le_bytes(word);
    let half = |bits: u64| f16::from_bits(bits as u16).to_f64();
    match dtype.storage() {
        DataType::F16 => half(bits),
        DataType::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        DataType::F32 => f32::from_bits(bits as u32).into(),
        DataType::E4m3 if bits & 0x7f == 0x7f => f64::NAN,
        DataType::E4m3 => 256.0 * half((bits & 0x80) << 8 | (bits & 0x7f) << 7),
        DataType::E5m2 => half(bits << 8),
        DataType::S8 => (bits as i8).into(),
        DataType::U8 => (bits as u8).into(),
        DataType::S32 => (bits as i32).into(),
        _ => f64::from_bits(bits),
    }
}

/// The byte that fills an output before a call. It makes every float NaN, and an integer unlikely.
pub fn poison(dtype: DataType) -> u8 {
    if dtype.is_integer() { 0xa5 } else { 0xff }
}
