//! Mixture-of-experts layers, and their parts.

mod gradient;
mod layer;
mod routing;

use falchion_core::{DataType, Pairing};

use super::Activation;
use super::chain::{check_shape, check_size};
use super::input::Input;
use crate::error::ensure;
use crate::memory::Memory;
use crate::{Matrix, PackedMatrix, Result, ScaledMatrix, Shape};
pub use gradient::MoeGradient;
pub use layer::Moe;
pub use routing::{Combine, Route};

/// A batch with a matrix for each expert, which has a row for each output as a checkpoint's does. It is made from a
/// [`Matrix`] of the tokens' type, a [`ScaledMatrix`] of e4m3 or a [`PackedMatrix`].
#[derive(Clone, Debug)]
pub struct ExpertWeights<'a>(Input<'a>);

impl<'a> From<Matrix<'a>> for ExpertWeights<'a> {
    fn from(weights: Matrix<'a>) -> Self {
        Self(weights.transposed().into())
    }
}

impl<'a> From<ScaledMatrix<'a>> for ExpertWeights<'a> {
    fn from(weights: ScaledMatrix<'a>) -> Self {
        Self(weights.into_b())
    }
}

impl<'a> From<PackedMatrix<'a>> for ExpertWeights<'a> {
    fn from(weights: PackedMatrix<'a>) -> Self {
        Self(weights.transposed_as(DataType::Bf16))
    }
}

impl<'a> ExpertWeights<'a> {
    fn is_plain(&self) -> bool {
        self.0.format.is_dense() && self.0.scales.is_none()
    }

    /// The B of a product whose A, before any quantising, has this type.
    fn b(&self, dtype: DataType) -> Input<'a> {
        let mut b = self.0.clone();
        if !b.format.is_dense() {
            b.format.multiplied = dtype;
        }
        b
    }

    fn check(&self, dtype: DataType, argument: &'static str, size: [usize; 3]) -> Result<()> {
        let own = self.b(dtype).operand(argument)?.format.multiplied;
        let wanted = if self.0.scales.is_some() { DataType::E4m3 } else { dtype };
        ensure!(
            own == wanted,
            argument,
            "it is {own}, but it must have x's type, {dtype}, or be e4m3 with block scales"
        );
        check_shape(self.0.shape.transposed(), argument, size)
    }
}

/// The parameters of a layer's experts. Each computes `down · (activation(gate · x + bias) ⊙ (up · x + bias)) + bias`.
#[derive(Clone, Debug)]
pub struct Experts<'a> {
    gate_up: ExpertWeights<'a>,
    down: ExpertWeights<'a>,
    biases: [Option<Matrix<'a>>; 2],
    activation: Activation,
    pairing: Pairing,
}

/// A layer's sizes.
#[derive(Clone, Copy)]
struct Sizes {
    experts: usize,
    hidden: usize,
    width: usize,
}

const BIASES: [&str; 2] = ["gate_up_bias", "down_bias"];

impl<'a> Experts<'a> {
    /// Up to 4,096 experts with SwiGLU. Each has a `gate_up` of 2 width x hidden, whose gates come first, and a `down`
    /// of hidden x width.
    pub fn new(gate_up: impl Into<ExpertWeights<'a>>, down: impl Into<ExpertWeights<'a>>) -> Self {
        let (gate_up, down) = (gate_up.into(), down.into());
        Self { gate_up, down, biases: [None, None], activation: Activation::Silu, pairing: Pairing::Halves }
    }

    /// Gives the gate another activation, or other pairs of `gate_up`'s rows, as [`Gemm::gated`](crate::Gemm::gated) does.
    #[must_use]
    pub fn gated(self, activation: Activation, pairing: Pairing) -> Self {
        Self { activation, pairing, ..self }
    }

    /// Adds a batch of 1 x 2 width, in the order of `gate_up`'s rows and of the tokens' type.
    #[must_use]
    pub fn gate_up_bias(mut self, bias: Matrix<'a>) -> Self {
        self.biases[0] = Some(bias);
        self
    }

    /// Adds a batch of 1 x hidden, likewise.
    #[must_use]
    pub fn down_bias(mut self, bias: Matrix<'a>) -> Self {
        self.biases[1] = Some(bias);
        self
    }

    /// Checks them against the tokens.
    fn check(&self, x: &Matrix<'_>) -> Result<Sizes> {
        let (Shape { rows: width, batch_count: experts, .. }, hidden) = (self.down.0.shape, x.shape.columns);
        self.down.check(x.dtype, "down", [experts, hidden, width])?;
        self.gate_up.check(x.dtype, "gate_up", [experts, 2 * width, hidden])?;
        ensure!(
            matches!(self.pairing, Pairing::Adjacent | Pairing::Halves),
            "gated",
            "an expert's gate pairs adjacent rows or the halves"
        );
        for ((bias, argument), length) in self.biases.iter().zip(BIASES).zip([2 * width, hidden]) {
            let Some(bias) = bias else { continue };
            check_size(bias, argument, [experts, 1, length])?;
            super::chain::check_type(bias, argument, x.dtype)?;
            ensure!(
                bias.shape.strides().1 == 1 || length <= 1,
                argument,
                "its elements must be adjacent; make it row-major"
            );
        }
        Ok(Sizes { experts, hidden, width })
    }

    fn memories(&self) -> impl Iterator<Item = (&'static str, &Memory<'_>)> {
        let weights = [("gate_up", &self.gate_up), ("down", &self.down)];
        let weights = weights.into_iter().flat_map(|(name, own)| own.0.memories().map(move |memory| (name, memory)));
        weights
            .chain(BIASES.into_iter().zip(&self.biases).filter_map(|(name, bias)| Some((name, &bias.as_ref()?.memory))))
    }
}
