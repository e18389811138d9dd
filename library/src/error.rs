//! What a call can fail with.

use cudarc::driver::DriverError;

/// The result of a call into falchion.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call did nothing. Unless it is [`Error::Driver`], nothing was launched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument is wrong, whichever kernel might run.
    #[error("argument `{argument}`: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The argument's name, such as `a` or `workspace`.
        argument: &'static str,
        /// What is wrong with it, and the way out.
        reason: String,
    },
    /// The problem is valid, but the pinned kernel, or every kernel in this build, cannot run it here.
    #[error("{0}")]
    Unsupported(String),
    /// A tuning file cannot be read or written, or does not suit this GPU or this build.
    #[error("{0}")]
    Tuning(String),
    /// There is no usable NVIDIA driver or no such GPU.
    #[error("{0}")]
    NoGpu(String),
    /// The CUDA driver reported a failure.
    #[error("{call} failed: {source}")]
    #[non_exhaustive]
    Driver {
        /// What was being done.
        call: &'static str,
        /// The driver's error.
        source: DriverError,
    },
}

impl Error {
    pub(crate) fn driver(call: &'static str) -> impl FnOnce(DriverError) -> Self {
        move |source| Self::Driver { call, source }
    }
}

/// Returns [`Error::InvalidArgument`] from the enclosing function unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $argument:expr, $($reason:tt)*) => {
        if $condition {
        } else {
            return Err($crate::Error::InvalidArgument { argument: $argument, reason: format!($($reason)*) });
        }
    };
}

pub(crate) use ensure;
