//! The vocabulary that falchion's generator and library share.
//!
//! This crate is an implementation detail. Only the types that `falchion` and `falchion-generator`
//! re-export are a promise, and only under those paths. What is hidden here may change in any release.

mod arch;
mod binary;
mod dtype;
mod epilogue;
mod extent;
mod format;
#[doc(hidden)]
pub mod halo;
mod instance;
mod layout;
#[doc(hidden)]
pub mod limbs;
mod name;
#[doc(hidden)]
pub mod params;
#[doc(hidden)]
pub mod patch;
#[doc(hidden)]
pub mod path;
mod resources;
#[doc(hidden)]
pub mod rules;
#[doc(hidden)]
pub mod sparse;
#[doc(hidden)]
pub mod tma;
#[doc(hidden)]
pub mod weights;
mod word;

pub use arch::Arch;
#[doc(hidden)]
pub use arch::ArchLimits;
#[doc(hidden)]
pub use binary::{Binary, Code, Helper, compress, decompress};
pub use dtype::DataType;
pub use epilogue::{Axis, CustomEpilogue, EpilogueMatrix, Pairing, Reduction, Stores, VectorInput};
pub use extent::Extent;
#[doc(hidden)]
pub use format::{Format, SideData};
pub use instance::{Accumulation, ConvKind, Family, Instance, Kind, Layouts, Scales, Schedule, Types};
pub use layout::Layout;
#[doc(hidden)]
pub use resources::Resources;
pub use weights::Weights;
pub use word::UnknownWord;

/// The release. Kernels read parameters as this release lays them out, so no other may launch them.
#[doc(hidden)]
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
