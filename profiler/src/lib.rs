//! x

#[doc(hidden)]
pub mod table;
