//! Measures labelled regions of a program for falchion's roofline chart.

mod point;
mod region;

pub use point::{Arithmetic, Level, Point, Processor, Quantity, Source};
pub use region::{Laps, Region, Unavailable};
