//! Every call into the CUDA driver. Plans arrive here as finished numbers.

#![expect(unsafe_code, reason = "the driver's interface is C")]

mod capture;
mod functions;
mod lane;
mod lanes;
mod launch;
mod memory;
mod query;
mod tensor_map;
mod transfer;

use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use cudarc::driver::{CudaContext, CudaStream, DriverError, sys};

pub(crate) use capture::is_capturing;
pub(crate) use functions::Functions;
pub(crate) use lanes::Lanes;
pub(crate) use launch::Prepared;
pub(crate) use transfer::{read_when_done, set_bytes, write_and_wait};

use crate::device::CudaVersion;
use crate::{Error, Result};

/// The first version with tensor maps. cudarc panics on a function that the driver lacks, so none
/// newer than this is called.
const OLDEST_DRIVER: u32 = 12_000;
const LIBRARY_NAMES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

/// Opens the primary context of a GPU. Unlike `CudaContext::new`, it does not panic without a driver.
///
/// # Errors
/// [`Error::NoGpu`].
pub fn context(ordinal: usize) -> Result<Arc<CudaContext>> {
    // cudarc's own probe does not exist when another crate makes it link the driver.
    // SAFETY: this only loads the driver's library, as the next call would.
    let library = LIBRARY_NAMES.iter().find_map(|&name| unsafe { libloading::Library::new(name) }.ok());
    if library.is_none() {
        return Err(Error::NoGpu("the NVIDIA driver's library (libcuda) was not found; install the driver".into()));
    }
    CudaContext::new(ordinal).map_err(|error| Error::NoGpu(format!("GPU {ordinal} cannot be opened: {error}")))
}

/// The driver's CUDA version, as 1000 × major + 10 × minor.
pub(crate) fn version() -> Result<u32> {
    let mut version = 0;
    // SAFETY: `version` is valid to write.
    check("cuDriverGetVersion", unsafe { sys::cuDriverGetVersion(&mut version) })?;
    Ok(version.unsigned_abs())
}

pub(crate) fn check_version() -> Result<()> {
    match [version()?, OLDEST_DRIVER].map(CudaVersion) {
        [present, oldest] if present.0 < oldest.0 => Err(Error::NoGpu(format!(
            "the NVIDIA driver is for CUDA {present}, but falchion needs {oldest} or later; upgrade the driver"
        ))),
        _ => Ok(()),
    }
}

/// Makes `context` current. cudarc keeps the failure of a wait or a drop until now.
pub(crate) fn bind(context: &CudaContext) -> Result<()> {
    match context.check_err() {
        Ok(()) => context.bind_to_thread().map_err(Error::driver("cuCtxSetCurrent")),
        Err(DriverError(sys::CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION)) => Err(Error::InvalidArgument {
            argument: "stream",
            reason: "cudarc's event tracking broke its capture; make views before the capture begins and drop them \
                     after it ends, or disable event tracking before allocating the buffers"
                .into(),
        }),
        Err(source) => Err(Error::Driver { call: "an earlier cudarc operation on this context", source }),
    }
}

fn check(call: &'static str, status: sys::CUresult) -> Result<()> {
    status.result().map_err(Error::driver(call))
}

/// The thread whose stream this is, if it is CUDA's per-thread stream, which is another one on each.
pub(crate) fn per_thread_owner(stream: &CudaStream) -> Option<ThreadId> {
    const CU_STREAM_PER_THREAD: usize = 2;
    (stream.cu_stream().addr() == CU_STREAM_PER_THREAD).then(|| thread::current().id())
}

/// Locks what no panic leaves half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does a destructor's work in `context`, and leaves the thread's own context and every capture as they were.
/// Failures are ignored: a context that has faulted refuses everything, and takes it all along when it goes.
fn clean_up<T>(context: &CudaContext, work: impl FnOnce() -> T) {
    // SAFETY: the context is alive.
    if unsafe { sys::cuCtxPushCurrent_v2(context.cu_ctx()) }.result().is_ok() {
        let _outside = capture::OutsideCapture::enter();
        work();
        // SAFETY: this is the context that was pushed, and the output is valid to write.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

/// A driver handle that any thread may use.
pub struct Shared<T>(*mut T);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<T> {}

// SAFETY: the driver's kernels, functions and events belong to no thread.
unsafe impl<T> Send for Shared<T> {}
