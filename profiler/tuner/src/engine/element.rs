//! Elements of any type as `f64`, on the host. `cuda/elements.cu` does the same on the device. An element of a complex
//! type is one of a number's parts.

use falchion::DataType;
use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

/// The largest relative error of storing a value as `dtype`; 0 for integers.
pub fn unit_roundoff(dtype: DataType) -> f64 {
    match dtype.storage().real() {
        DataType::F16 => f16::EPSILON.to_f64() / 2.0,
        DataType::Bf16 => bf16::EPSILON.to_f64() / 2.0,
        DataType::F32 => f64::from(f32::EPSILON) / 2.0,
        DataType::E4m3 => 1.0 / 16.0,
        DataType::E5m2 => 1.0 / 8.0,
        _ if dtype.is_integer() => 0.0,
        _ => f64::EPSILON / 2.0,
    }
}

/// The least value above zero of a 16-bit float.
pub fn least_positive(dtype: DataType) -> f64 {
    if dtype == DataType::F16 { f16::MIN_POSITIVE_SUBNORMAL.to_f64() } else { bf16::MIN_POSITIVE_SUBNORMAL.to_f64() }
}

/// The value that `x` is stored as: the nearest, with ties to even. 8-bit types and integers saturate.
pub fn round_to(dtype: DataType, x: f64) -> f64 {
    // `half` can round an f64 twice, by way of f32.
    let narrow = |fraction_bits: i32, min_exponent: i32, largest: f64| {
        let exponent = ((x.to_bits() >> 52) & 0x7ff) as i32 - 1023;
        let quantum = f64::from_bits(((exponent.max(min_exponent) - fraction_bits + 1023) as u64) << 52);
        let rounded = (x / quantum).round_ties_even() * quantum;
        if rounded.abs() > largest { f64::INFINITY.copysign(x) } else { rounded }
    };
    match dtype.storage().real() {
        DataType::F16 => narrow(10, -14, f16::MAX.to_f64()),
        DataType::Bf16 => narrow(7, -126, bf16::MAX.to_f64()),
        DataType::F32 => (x as f32).into(),
        DataType::E4m3 => F8E4M3::from_f64(x).to_f64(),
        DataType::E5m2 => F8E5M2::from_f64(x).to_f64(),
        DataType::S8 => (x.round_ties_even() as i8).into(),
        DataType::U8 => (x.round_ties_even() as u8).into(),
        DataType::S32 => (x.round_ties_even() as i32).into(),
        _ => x,
    }
}

/// The value of the element that `bytes` begins with.
pub fn decode(dtype: DataType, bytes: &[u8]) -> f64 {
    let mut word = [0; 8];
    let width = dtype.real().bytes() as usize;
    word[..width].copy_from_slice(&bytes[..width]);
    let bits = u64::from_le_bytes(word);
    match dtype.storage().real() {
        DataType::F16 => f16::from_bits(bits as u16).to_f64(),
        DataType::Bf16 => bf16::from_bits(bits as u16).to_f64(),
        DataType::F32 => f32::from_bits(bits as u32).into(),
        DataType::E4m3 => F8E4M3::from_bits(bits as u8).to_f64(),
        DataType::E5m2 => F8E5M2::from_bits(bits as u8).to_f64(),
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
