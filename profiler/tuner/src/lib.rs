//! Finds the fastest way to run your problems on your GPU, making new kernels where those win.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//! use std::time::Duration;
//!
//! use falchion::DataType::Bf16;
//! use falchion::Layout::{Column, Row};
//! use falchion_tuner::{Problem, Tuner};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut handle = falchion::Handle::new(&falchion::context(0)?.default_stream())?;
//! let layer = |m| Problem::gemm([m, 6144, 4096], (Bf16, Row), (Bf16, Column), (Bf16, Row));
//!
//! let mut tuner = Tuner::new(handle.dispatcher()).budget(Duration::from_secs(60));
//! tuner.run(0, &[layer(3000), layer(1).m_range(1..=256)], |progress| {
//!     progress.outcome().into_iter().for_each(|outcome| println!("{outcome}"));
//!     ControlFlow::Continue(())
//! })?;
//! tuner.winners().apply(handle.dispatcher_mut())?;
//! tuner.winners().add_to_files("app.tuning")?;
//! # Ok(()) }
//! ```
//!
//! A later run calls [`Winners::load`]. `falchion-profiler --mode=tune` is this tuner, measuring in another process.
//!
//! The kernels to start from are those of `falchion`'s cargo features. Making new ones needs NVRTC.

#[doc(hidden)]
pub mod arena;
#[doc(hidden)]
pub mod contest;
#[doc(hidden)]
pub mod engine;
mod error;
mod foundry;
mod local;
mod problem;
mod progress;
mod propose;
mod round;
mod tuner;
mod winners;

pub use error::Error;
pub use problem::Problem;
pub use progress::{Outcome, Progress};
pub use tuner::Tuner;
pub use winners::Winners;

/// For falchion's own profiler and tests. Anything here may change.
#[doc(hidden)]
pub mod __private {
    pub use crate::problem::{Sample, Task, pieces};
    pub use crate::propose::Proposer;
    pub use crate::round::Venue;
}
