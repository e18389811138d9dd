//! The layers that stand in for candle's.

use candle_core::quantized::QTensor;
use candle_core::{Module, Result, Tensor};
use candle_nn::Activation;

use crate::weights::{Projection, Weights};

/// [`candle_nn::Linear`], with its bias added inside the product.
#[derive(Clone, Debug)]
pub struct Linear(candle_nn::Linear);

impl Linear {
    /// `weight` has a row for each output.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Self {
        Self(candle_nn::Linear::new(weight, bias))
    }

    /// As it was given.
    pub fn weight(&self) -> &Tensor {
        self.0.weight()
    }

    /// As it was given.
    pub fn bias(&self) -> Option<&Tensor> {
        self.0.bias()
    }

    fn projection(&self) -> Projection {
        Projection { weights: Weights::Dense(self.weight().clone()), bias: self.bias().cloned() }
    }
}

impl From<candle_nn::Linear> for Linear {
    fn from(layer: candle_nn::Linear) -> Self {
        Self(layer)
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.projection().forward(x)
    }
}

/// [`candle_core::quantized::QMatMul`], for inputs of f16, bf16 or f32. Those of f32 are rounded to bf16.
#[derive(Clone, Debug)]
pub struct QMatMul(Projection);

impl QMatMul {
    /// Packs a matrix of a GGUF file, which changes none of its values. It keeps nothing of `tensor`.
    ///
    /// # Errors
    /// If `tensor` is not a matrix on a GPU, or has a type that falchion does not pack.
    pub fn from_qtensor(tensor: impl std::borrow::Borrow<QTensor>) -> Result<Self> {
        Ok(Self(Projection { weights: Weights::of_gguf(tensor.borrow())?, bias: None }))
    }
}

impl Module for QMatMul {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

/// down(activation(gate(x)) · up(x)), in two products unless a gradient needs what lies between.
#[derive(Clone, Debug)]
pub struct GatedMlp {
    gate: Projection,
    up: Projection,
    down: Projection,
    activation: Activation,
}

impl GatedMlp {
    /// SiLU, ReLU and both GELUs are fused. Any other activation runs on candle.
    pub fn new(gate: &Linear, up: &Linear, down: &Linear, activation: Activation) -> Self {
        Self { gate: gate.projection(), up: up.projection(), down: down.projection(), activation }
    }

    /// The same with a GGUF file's matrices.
    pub fn quantized(gate: &QMatMul, up: &QMatMul, down: &QMatMul, activation: Activation) -> Self {
        Self { gate: gate.0.clone(), up: up.0.clone(), down: down.0.clone(), activation }
    }

    fn fused(&self, x: &Tensor) -> Result<Option<Tensor>> {
        let activation = match self.activation {
            Activation::Silu | Activation::Swish => falchion::Activation::Silu,
            Activation::Gelu => falchion::Activation::GeluErf,
            Activation::NewGelu | Activation::GeluPytorchTanh => falchion::Activation::Gelu,
            Activation::Relu => falchion::Activation::Relu,
            _ => return Ok(None),
        };
        self.gate.gated(&self.up, activation, x)
    }
}

impl Module for GatedMlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let apart = || self.gate.forward(x)?.apply(&self.activation)? * self.up.forward(x)?;
        self.down.forward(&self.fused(x)?.map_or_else(apart, Ok)?)
    }
}
