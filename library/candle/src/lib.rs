#![doc = include_str!("../../../docs/candle.md")]

mod layers;
mod matmul;
mod product;
mod weights;

pub use layers::{GatedMlp, Linear, QMatMul};
pub use matmul::matmul;
