//! falchion's C interface. `include/falchion.h` is generated from this crate, comments and all.
//!
//! Enumerations are plain integers, since C may pass any value. Structs that can grow start with their
//! size, and a field that is added later means "as before" when it is zero.

#![expect(unsafe_code, reason = "the interface is C")]
#![expect(non_camel_case_types, reason = "these are the header's names")]

mod arguments;
mod array;
mod blas3;
mod call;
mod checkpoint;
mod conv;
mod custom;
mod experts;
mod gemm;
mod grouped;
mod handle;
mod matrices;
mod packed;
mod plan;
mod routing;
mod scaled;
mod spgemm;
mod status;
mod vocabulary;

use std::ffi::c_char;

pub use array::*;
pub use blas3::*;
pub use checkpoint::*;
pub use conv::*;
pub use custom::*;
pub use experts::*;
pub use gemm::*;
pub use grouped::*;
pub use handle::*;
pub use matrices::*;
pub use packed::*;
pub use plan::*;
pub use routing::*;
pub use scaled::*;
pub use spgemm::*;
pub use status::*;
pub use vocabulary::*;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn falchion_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The name of a built-in kernel, counting from 0, or NULL past the last. It needs no GPU.
#[unsafe(no_mangle)]
pub extern "C" fn falchion_kernel_name(index: usize) -> *const c_char {
    falchion::kernels().get(index).map_or(std::ptr::null(), plan::name_of)
}
