//! Device memory of any element type, for tests that choose every value and work out every result themselves.

use std::fmt::Display;
use std::sync::Arc;

use falchion::cudarc::driver::{CudaSlice, CudaStream, DevicePtr};
use falchion::half::{bf16, f16};
use falchion::{DataType, Kernel, Matrix, MatrixMut, Operation, Shape};
use falchion_profiler::engine::element;
use float8::{F8E4M3, F8E5M2};

use super::{Result, Rig};
use crate::calls::driver;

/// The value of an element's bits.
pub fn decode(dtype: DataType, bits: u64) -> f64 {
    element::decode(dtype, &bits.to_le_bytes())
}

/// The bits of a value that the type has.
pub fn encode(dtype: DataType, value: f64) -> u64 {
    match dtype.storage() {
        DataType::F16 => f16::from_f64(value).to_bits().into(),
        DataType::Bf16 => bf16::from_f64(value).to_bits().into(),
        DataType::F32 => (value as f32).to_bits().into(),
        DataType::F64 => value.to_bits(),
        // `from_f64` saturates.
        DataType::E5m2 if value.is_infinite() => encode(DataType::F16, value) >> 8,
        DataType::E4m3 if value.is_infinite() => 0x7f,
        DataType::E5m2 => F8E5M2::from_f64(value).to_bits().into(),
        DataType::E4m3 => F8E4M3::from_f64(value).to_bits().into(),
        _ => value as i64 as u64,
    }
}

/// Whether `found` is what rounding to `dtype` makes of some value within `slack` of `exact`.
pub fn rounds_from(dtype: DataType, found: f64, exact: f64, slack: f64) -> bool {
    // The bits after the point, the least exponent of a normal number, and the range.
    let (digits, least, lowest, highest) = match dtype {
        DataType::F16 => (10, -14, -65504.0, 65504.0),
        DataType::Bf16 => (7, -126, bf16::MIN.to_f64(), bf16::MAX.to_f64()),
        DataType::Tf32 => (10, -126, -2047.0 * 2_f64.powi(117), 2047.0 * 2_f64.powi(117)),
        DataType::F32 => (23, -126, f32::MIN.into(), f32::MAX.into()),
        DataType::E4m3 => (3, -6, -448.0, 448.0),
        DataType::E5m2 => (2, -14, -57344.0, 57344.0),
        DataType::S8 => (7, 7, -128.0, 127.0),
        DataType::U8 => (8, 8, 0.0, 255.0),
        _ => return found == exact || (found - exact).abs() <= slack || found.is_nan() && exact.is_nan(),
    };
    if exact.is_nan() {
        return if dtype.is_integer() { found == 0.0 } else { found.is_nan() };
    }
    let round = |value: f64| {
        let step = 2_f64.powi(((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).clamp(least, 200) - digits);
        let rounded = (value / step).round_ties_even() * step;
        let overflows = dtype.bytes() > 1 && rounded.abs() > highest;
        if overflows { rounded * f64::INFINITY } else { rounded.clamp(lowest, highest) }
    };
    let slack = if exact.is_finite() { slack } else { 0.0 };
    (round(exact - slack)..=round(exact + slack)).contains(&found)
}

pub struct Tensor<'a> {
    stream: &'a Arc<CudaStream>,
    dtype: DataType,
    pub bytes: CudaSlice<u8>,
}

impl<'a> Tensor<'a> {
    pub fn of_bits(rig: &'a Rig, dtype: DataType, bits: impl IntoIterator<Item = u64>) -> Result<Self> {
        let bytes = bits.into_iter().flat_map(|bits| bits.to_le_bytes().into_iter().take(dtype.bytes() as usize));
        let stream = rig.session.gpu().stream();
        Ok(Self { stream, dtype, bytes: stream.clone_htod(&bytes.collect::<Vec<_>>()).map_err(driver)? })
    }

    pub fn new(rig: &'a Rig, dtype: DataType, values: &[f64]) -> Result<Self> {
        Self::of_bits(rig, dtype, values.iter().map(|&value| encode(dtype, value)))
    }

    /// `period` over and over, up to `length` elements.
    pub fn periodic(rig: &'a Rig, dtype: DataType, period: &[f64], length: usize) -> Result<Self> {
        let Self { stream, bytes: first, .. } = Self::new(rig, dtype, &period[..period.len().min(length)])?;
        let (mut bytes, mut done) = (stream.alloc_zeros(length * dtype.bytes() as usize).map_err(driver)?, first.len());
        stream.memcpy_dtod(&first, &mut bytes).map_err(driver)?;
        while done < bytes.len() {
            let (filled, mut rest) = bytes.split_at_mut(done);
            stream.memcpy_dtod(&filled.slice(..done.min(rest.len())), &mut rest).map_err(driver)?;
            done *= 2;
        }
        Ok(Self { stream, dtype, bytes })
    }

    /// An output, holding a value that no test expects.
    pub fn blank(rig: &'a Rig, dtype: DataType, length: usize) -> Result<Self> {
        Self::periodic(rig, dtype, &[112.0; 1024], length)
    }

    pub fn address(&self) -> u64 {
        self.bytes.device_ptr(self.stream).0
    }

    pub fn view(&self, shape: Shape) -> Matrix<'_> {
        Matrix::from_bytes(self.stream, &self.bytes, self.dtype, shape)
    }

    pub fn view_mut(&mut self, shape: Shape) -> MatrixMut<'_> {
        MatrixMut::from_bytes(self.stream, &mut self.bytes, self.dtype, shape)
    }

    pub fn read(&self, elements: std::ops::Range<usize>) -> Result<Vec<f64>> {
        let size = self.dtype.bytes() as usize;
        let bytes =
            self.stream.clone_dtoh(&self.bytes.slice(elements.start * size..elements.end * size)).map_err(driver)?;
        self.stream.synchronize().map_err(driver)?;
        let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Ok(bytes.chunks(size).map(|element| decode(self.dtype, bits(element))).collect())
    }

    /// Checks that its first elements are `exact`, rounded.
    pub fn ensure(&self, rig: &Rig, exact: &[f64]) -> Result<()> {
        let found = self.read(0..exact.len())?;
        let mut wrong = (0..exact.len()).filter(|&i| !rounds_from(self.dtype, found[i], exact[i], 0.0));
        let first = wrong.next().map(|i| format!("element {i} is {}, not {}", found[i], exact[i]));
        rig.ensure(
            first.is_none(),
            format_args!("{}, and {} more are wrong", first.unwrap_or_default(), wrong.count()),
        );
        Ok(())
    }
}

/// Seeded values of which most are 0, so that sums are exact in any type.
pub fn small_integers(dtype: DataType, seed: u64, length: usize) -> Vec<f64> {
    let (mut rng, negative) = (fastrand::Rng::with_seed(seed), if dtype == DataType::U8 { 2.0 } else { -1.0 });
    (0..length).map(|_| [0.0, 0.0, 1.0, negative][rng.usize(..4)]).collect()
}

impl Rig {
    /// Runs `operation`, unless it is unsupported or its kernel is to be left alone, and gives that kernel.
    pub fn run(&self, description: impl Display, operation: &impl Operation) -> Result<Option<&'static Kernel>> {
        let handle = self.session.handle();
        match handle.plan(operation) {
            Err(falchion::Error::Unsupported(_)) => Ok(None),
            Ok(plan) if !self.announce(&description, &plan) => Ok(None),
            plan => Ok(handle.run(operation).and(plan).map(|plan| Some(plan.kernel()))?),
        }
    }
}
