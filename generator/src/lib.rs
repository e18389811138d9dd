//! Turns YAML kernel specs into CUDA source, PTX, cubins and Rust registration code.

mod expression;
mod family;
mod render;
mod suggest;

pub use expression::{Expression, ExpressionError, Inputs};
