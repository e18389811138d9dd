//! Measures labelled regions of a program, on the CPU or a GPU, for falchion's roofline chart.
//!
//! A [`Recorder`] times each region and counts its operations and traffic: with perf events on the
//! CPU, and with CUPTI on a GPU. Where there are no counters it uses what the program declares.
//! Every number carries its [`Source`].
//!
//! ```
//! use falchion_roofline::{Arithmetic, Level, Options, Recorder};
//!
//! let (x, mut y) = (vec![1.0_f32; 1000], vec![2.0_f32; 1000]);
//! let mut recorder = Recorder::cpu(&Options::new())?;
//! for _ in 0..3 {
//!     recorder.start("axpy")?;
//!     y.iter_mut().zip(&x).for_each(|(y, x)| *y += 0.5 * x);
//!     recorder.declare_flops(Arithmetic::F32, 2 * 1000);
//!     recorder.declare_bytes(Level::Dram, 12 * 1000);
//!     recorder.stop("axpy")?;
//! }
//! assert_eq!(recorder.regions()[0].laps.count, 3);
//! # Ok::<(), falchion_roofline::Error>(())
//! ```
//!
//! [`Recorder::save`] writes a file that `falchion-profiler --mode=roofline --regions=FILE` puts
//! under the machine's ceilings.

mod cpu;
mod error;
#[cfg(feature = "gpu")]
mod gpu;
mod meter;
mod options;
mod point;
mod recorder;
mod region;

#[cfg(feature = "gpu")]
pub use cudarc;
pub use error::Error;
pub use options::Options;
pub use point::{Arithmetic, Level, Point, Processor, Quantity, Source};
pub use recorder::Recorder;
pub use region::{Laps, Region, Unavailable};

/// For falchion's own crates, which pin this one's exact version. Anything here may change.
#[doc(hidden)]
pub mod __private {
    pub use crate::cpu::{Event, Model, Reading, Term, name as cpu_name, tally};
    #[cfg(feature = "gpu")]
    pub use crate::gpu::{Metrics, RangeProfiler};
    pub use crate::point::Target;
    pub use crate::recorder::{FORMAT, VERSION};
}
