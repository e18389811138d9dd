//! How far honest arithmetic can stray from the exact result.
//!
//! The references record three sizes for each sum: its value, the peak of its running total, and
//! the root of its squared terms (its norm). Errors that all lean one way grow with k and the
//! value; errors of random sign grow with √k. A missing k-tile of s terms moves an element by about
//! √(s/k) of its norm, which these bounds stay below.

use falchion::{Accumulation, DataType};

use super::Case;
use super::reference::Function;
use crate::engine::element::unit_roundoff;
use crate::engine::measure::Accuracy;

/// The most fp8 terms that are summed in the tensor cores between promotions.
const FP8_RUN: f64 = 256.0;
/// The tensor cores keep 13 fraction bits of an fp8 sum.
const FP8_ULP: f64 = 1.0 / 8192.0;
/// Standard deviations of margin on errors of random sign, which are at most about half a unit each.
const MARGIN: f64 = 4.0;

/// The bound on an element's error: `ErrorModel` in `cuda/gemm_reference.cu`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub(in crate::engine) struct ErrorModel {
    pub per_sum: f64,
    pub per_peak: f64,
    pub per_norm: f64,
    pub absolute: f64,
    /// Relative to the terms that the epilogue adds.
    pub epilogue: f64,
    /// Relative to the argument of GELU or SiLU, and to each input and result within a spec's expression.
    pub activation: f64,
    /// The most for a whole expression, relative to its inputs and its value.
    pub expression: f64,
    /// What an activation may be off by however small it is.
    pub underflow: f64,
}

impl ErrorModel {
    pub fn new(case: &Case, accuracy: Accuracy) -> Self {
        let k = case.k as f64;
        // bf16x6 is held to what f32 is.
        let input = if case.a.dtype == DataType::Bf16x6 { DataType::F32 } else { case.a.dtype };
        let single = unit_roundoff(DataType::F32);
        let mut model = Self::default();
        match case.accum {
            DataType::S32 => {}
            // The reference's own roundings count too.
            DataType::F64 => model.add_roundings(2.0 * unit_roundoff(DataType::F64), k),
            DataType::F16 => {
                // An instruction rounds once for at least eight terms.
                model.add_roundings(unit_roundoff(DataType::F16), k / 8.0);
                model.absolute = (k / 8.0 + 1.0) * half::f16::MIN_POSITIVE_SUBNORMAL.to_f64();
            }
            _ if input == DataType::F32 => model.add_roundings(single, k),
            _ => model.add_truncations(2.0 * single, k, 4.0),
        }
        if input.is_fp8() {
            let run = if case.accumulation == Accumulation::Fast { k } else { k.min(FP8_RUN) };
            model.add_truncations(FP8_ULP, run, 32.0);
        }
        if case.scales.is_some() {
            // The product of each block's two scales is rounded.
            model.add_roundings(single, k / 128.0);
        }
        if input == DataType::Tf32 {
            // Each factor loses up to 2^-10 of itself, whether it is rounded or cut.
            model.per_sum += 2_f64.powi(-9);
            model.per_norm += 2_f64.powi(-8);
        }
        if accuracy == Accuracy::Vendor {
            model.add_roundings(unit_roundoff(case.d.dtype), 4.0);
        }

        model.epilogue = 8.0 * if case.accum == DataType::F64 { unit_roundoff(DataType::F64) } else { single };
        // A vendor's library may use the hardware's tanh, which is good to 2^-11 of 1.
        let (fine, coarse) = (4.0 * model.epilogue, 2_f64.powi(-10));
        (model.activation, model.underflow) = match accuracy {
            // Where f32's sigmoid underflows, its argument is above -2^7.
            Accuracy::Strict => (fine, 128.0 * f64::from(f32::MIN_POSITIVE)),
            Accuracy::Vendor => (coarse, f64::INFINITY),
        };
        model.expression = if matches!(input, DataType::F32 | DataType::F64) { model.activation } else { coarse };
        model
    }

    /// The error allowed to a sum with this total, peak of its running total, and sum of squared terms.
    pub fn bound(&self, total: f64, peak: f64, squares: f64) -> f64 {
        self.per_sum * total.abs() + self.per_peak * peak + self.per_norm * squares.sqrt() + self.absolute
    }

    /// The error of `function` of x, plus a residual, where x may be off by `error`.
    ///
    /// GELU and SiLU are no steeper than 1.13. Where their gate t is negative, their slope and their own errors
    /// fall like e^t (1 + 3 |t|), and below zero ReLU has neither.
    pub fn activated(&self, function: Function, x: f64, error: f64, residual: f64) -> f64 {
        let highest = if x.is_infinite() { x } else { x + error };
        let t = function.gate(highest.min(0.0)).max(-1000.0);
        let (slope, error) = match function {
            Function::None => return error,
            Function::Relu => (if highest < 0.0 { 0.0 } else { 1.0 }, error),
            _ => (t.exp() * (1.0 - 3.0 * t), 1.13 * error + self.activation * x.abs()),
        };
        error.min(if slope > 0.0 { slope * error } else { 0.0 } + self.underflow + self.epilogue * residual.abs())
    }

    /// One factor of each term was rounded to nearest, by a relative `unit` at most. Those errors have random signs, and
    /// can never add up to more than that of all the terms' magnitudes.
    pub fn add_rounded_factor(&mut self, unit: f64, terms: u64) {
        self.per_norm += unit * MARGIN.min((terms as f64).sqrt());
    }

    /// The running total is rounded to nearest `steps` times, by a relative `unit` at most.
    fn add_roundings(&mut self, unit: f64, steps: f64) {
        let scatter = MARGIN * unit * (steps.sqrt() + 1.0);
        self.per_sum += unit * steps / 2.0;
        self.per_peak += scatter / 2.0;
        self.per_norm += scatter / 2.0 + MARGIN * unit;
    }

    /// Tensor cores cut each term to the total's last place, and then cut the total itself once
    /// for every `group` terms. The second always leans towards zero.
    fn add_truncations(&mut self, ulp: f64, terms: f64, group: f64) {
        self.add_roundings(ulp, terms);
        self.per_peak += ulp * terms / group;
    }
}
