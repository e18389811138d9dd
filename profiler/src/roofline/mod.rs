//! A machine's ceilings, and how close work comes to them.

mod machine;

pub use falchion_roofline::{Arithmetic, Laps, Level, Point, Processor, Quantity, Region, Source, Unavailable};
pub use machine::{BandwidthCeiling, Bound, ComputeCeiling, Limit, Machine, Roofline, Sample, WorkingSetSweep};
