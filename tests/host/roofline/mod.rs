//! Ceilings, counters and regions, as far as they need no GPU.

mod ceilings;
mod counters;
mod regions;
