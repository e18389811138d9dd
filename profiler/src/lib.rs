//! x

#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod table;
