//! How failures reach C.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use falchion::Error;

/// What a call returns. After any but FALCHION_OK, `falchion_last_error` says more. Later versions may add some.
pub type falchion_status = u32;
/// The call succeeded.
pub const FALCHION_OK: falchion_status = 0;
/// An argument is wrong. Nothing was launched.
pub const FALCHION_INVALID_ARGUMENT: falchion_status = 1;
/// The problem is valid, but no kernel in this build, or not the pinned one, can run it here.
pub const FALCHION_UNSUPPORTED: falchion_status = 2;
/// There is no usable NVIDIA driver, or no such GPU.
pub const FALCHION_NO_GPU: falchion_status = 3;
/// The CUDA driver reported a failure.
pub const FALCHION_DRIVER_ERROR: falchion_status = 4;
/// A tuning file cannot be read, or does not suit this GPU or this build.
pub const FALCHION_TUNING_ERROR: falchion_status = 5;
/// A spec cannot be read or compiled.
pub const FALCHION_SPEC_ERROR: falchion_status = 6;
/// A fault in falchion itself.
pub const FALCHION_INTERNAL_ERROR: falchion_status = 7;

pub(crate) struct Failure {
    pub status: falchion_status,
    pub message: String,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

pub(crate) fn invalid(argument: impl Display, reason: impl Display) -> Failure {
    Failure { status: FALCHION_INVALID_ARGUMENT, message: format!("argument `{argument}`: {reason}") }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::InvalidArgument { .. } => FALCHION_INVALID_ARGUMENT,
            Error::Unsupported(_) => FALCHION_UNSUPPORTED,
            Error::NoGpu(_) => FALCHION_NO_GPU,
            Error::Driver { .. } => FALCHION_DRIVER_ERROR,
            Error::Tuning(_) => FALCHION_TUNING_ERROR,
            _ => FALCHION_INTERNAL_ERROR,
        };
        Self { status, message: error.to_string() }
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an entry point, and keeps its failure or its panic for `falchion_last_error`.
pub(crate) fn report(body: impl FnOnce() -> Outcome) -> falchion_status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
        Err(Failure { status: FALCHION_INTERNAL_ERROR, message: format!("falchion panicked: {}", text.unwrap_or("")) })
    });
    let Err(Failure { status, message }) = outcome else { return FALCHION_OK };
    let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
    // A thread that is ending has nowhere to keep it.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    status
}

/// Why this thread's latest failed call failed, as UTF-8; never NULL. It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn falchion_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
