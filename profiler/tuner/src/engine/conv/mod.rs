//! Convolutions: their problems, references and baseline.

mod case;
mod cudnn;
mod reference;
mod workload;

pub use case::{Axis, Case};
