//! What can go wrong while preparing, verifying or timing a problem.

use std::path::{Path, PathBuf};

use cudarc::driver::DriverError;

/// The engine's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the engine could not do what it was asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no driver, or no such device.
    #[error("{0}")]
    NoGpu(String),
    /// The provider is missing or cannot take this problem.
    #[error("{0}")]
    Unsupported(String),
    /// A problem, a file or an option makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// The problem is too large for the memory that is free.
    #[error("the problem needs {} MiB more memory, but {} MiB are free", .needed_bytes.div_ceil(1 << 20), .free_bytes >> 20)]
    OutOfMemory {
        /// What was asked for.
        needed_bytes: u64,
        /// What there was.
        free_bytes: u64,
    },
    /// A call to the CUDA driver failed. A kernel's fault shows up in whichever call comes next.
    #[error("{call} failed with {:?}", .source.0)]
    Driver {
        /// What was being done.
        call: &'static str,
        /// The driver's answer.
        source: DriverError,
    },
    /// A call to the vendor's library failed on a problem that it had accepted.
    #[error("{0}")]
    Vendor(String),
    /// The stream did not drain.
    #[error("the GPU was still busy after {seconds:.0} s, so a kernel has hung")]
    Hang {
        /// How long it was given.
        seconds: f64,
    },
    /// falchion refused the problem, or failed to launch it.
    #[error(transparent)]
    Library(#[from] falchion::Error),
    /// A file could not be written.
    #[error("cannot write {}: {cause}", .path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's answer.
        cause: std::io::Error,
    },
}

impl Error {
    /// Whether a kernel faulted or hung. The process can then no longer use the GPU, and should
    /// exit without dropping its session, since that may wait for the kernel.
    pub fn poisons_context(&self) -> bool {
        use cudarc::driver::sys::CUresult::*;
        matches!(
            self,
            Self::Hang { .. }
                | Self::Driver {
                    source: DriverError(
                        CUDA_ERROR_ILLEGAL_ADDRESS
                            | CUDA_ERROR_ILLEGAL_INSTRUCTION
                            | CUDA_ERROR_MISALIGNED_ADDRESS
                            | CUDA_ERROR_INVALID_ADDRESS_SPACE
                            | CUDA_ERROR_INVALID_PC
                            | CUDA_ERROR_HARDWARE_STACK_ERROR
                            | CUDA_ERROR_ASSERT
                            | CUDA_ERROR_LAUNCH_FAILED
                            | CUDA_ERROR_LAUNCH_TIMEOUT
                            | CUDA_ERROR_ECC_UNCORRECTABLE
                            | CUDA_ERROR_CONTAINED
                            | CUDA_ERROR_EXTERNAL_DEVICE
                            | CUDA_ERROR_MPS_CLIENT_TERMINATED
                            | CUDA_ERROR_UNKNOWN
                    ),
                    ..
                }
        )
    }

    /// For `map_err` on a file operation.
    pub fn io<E: Into<std::io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        |cause| Self::Io { path: path.into(), cause: cause.into() }
    }
}

/// Names the driver call behind an error.
pub trait During<T> {
    /// `call` is what was being done.
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for Result<T, DriverError> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|source| Error::Driver { call, source })
    }
}

impl During<()> for cudarc::driver::sys::CUresult {
    fn during(self, call: &'static str) -> Result<()> {
        self.result().during(call)
    }
}
