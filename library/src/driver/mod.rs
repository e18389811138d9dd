//! Every call into the CUDA driver. Plans arrive here as finished numbers.

#![expect(unsafe_code, reason = "the driver's interface is C")]

mod launch;
mod owned;
mod tensor_map;

use std::sync::Arc;

use cudarc::driver::{CudaContext, sys};

pub(crate) use launch::launch;
pub(crate) use owned::Owned;

use crate::{Error, Result};

/// Opens the primary context of a GPU. Unlike `CudaContext::new`, it does not panic without a driver.
///
/// # Errors
/// [`Error::NoGpu`].
pub fn context(ordinal: usize) -> Result<Arc<CudaContext>> {
    // SAFETY: this only tries to load the driver's library, as any later call would.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoGpu("the NVIDIA driver's library (libcuda) was not found; install the driver".into()));
    }
    CudaContext::new(ordinal).map_err(|error| Error::NoGpu(format!("GPU {ordinal} cannot be opened: {error}")))
}

fn check(call: &'static str, status: sys::CUresult) -> Result<()> {
    status.result().map_err(Error::driver(call))
}
