//! The right answer in f64, with the error that each element is allowed.

pub(in crate::engine) mod device;
mod device_expression;
mod host;
mod host_expression;
mod program;

use falchion::Activation;

use crate::engine::{Error, Result};

/// A factor whose term is no part of the sum: `GAP` in `cuda/gemm_reference.cu`.
pub(in crate::engine) const GAP: f64 = f64::from_bits(0x7ff8_0000_0000_0a55);

/// An activation as the references know it: `Activation` in `cuda/gemm_reference.cu`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(in crate::engine) enum Function {
    None,
    Relu,
    Gelu,
    Silu,
    GeluErf,
}

impl Function {
    fn of(activation: Option<Activation>) -> Result<Self> {
        match activation {
            None => Ok(Self::None),
            Some(Activation::Relu) => Ok(Self::Relu),
            Some(Activation::Gelu) => Ok(Self::Gelu),
            Some(Activation::Silu) => Ok(Self::Silu),
            Some(Activation::GeluErf) => Ok(Self::GeluErf),
            Some(other) => Err(Error::Unsupported(format!("there is no reference for the activation {other}"))),
        }
    }

    /// GELU and SiLU are x · sigmoid(gate): (1 + tanh u) / 2 is sigmoid(2u), in which nothing cancels.
    /// Exact GELU's step falls at least as fast as such a one.
    pub fn gate(self, x: f64) -> f64 {
        match self {
            Self::Gelu => (8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3)),
            Self::GeluErf => -0.5 * x * x,
            _ => x,
        }
    }

    /// Each keeps a NaN, and is 0 or -0 at minus infinity.
    fn apply(self, x: f64) -> f64 {
        let small = (-self.gate(x).abs()).exp();
        match self {
            Self::None => x,
            Self::Relu if x < 0.0 => 0.0,
            Self::Relu => x,
            Self::GeluErf => x.max(f64::MIN) * libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0,
            _ if x < 0.0 => x.max(f64::MIN) * small / (1.0 + small),
            _ => x / (1.0 + small),
        }
    }
}
