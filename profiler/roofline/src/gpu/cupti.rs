//! Loads CUPTI and calls it. cudarc's bindings look only for the CUPTI of the CUDA that they were
//! built for, and panic at a missing function.

use std::ffi::{CStr, OsString, c_char, c_void};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, ptr};

use libloading::Library;

use crate::error::{Error, Result};

/// Names a folder to look in before the loader's path.
const VARIABLE: &str = "FALCHION_CUPTI";
const NAMES: [&str; 3] = ["libcupti.so.13", "libcupti.so.12", "libcupti.so"];
/// CUPTI opens these by bare name, which finds them beside it only if they are loaded already.
const COMPANIONS: [&str; 2] = ["libnvperf_host.so", "libnvperf_target.so"];

/// A `CUptiResult`.
pub type Status = u32;

static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| {
    let toolkit = PathBuf::from(env::var_os("CUDA_HOME").unwrap_or(OsString::from("/usr/local/cuda")));
    let usual = [PathBuf::new(), toolkit.join("lib64"), toolkit.join("extras/CUPTI/lib64")];
    env::var_os(VARIABLE).map(PathBuf::from).into_iter().chain(usual).find_map(|folder| {
        // SAFETY: these are NVIDIA's libraries, whose initialisers ask nothing of the caller.
        let open = |name: &&str| unsafe { Library::new(folder.join(name)) }.ok();
        let library = NAMES.iter().find_map(open)?;
        COMPANIONS.iter().filter_map(open).for_each(std::mem::forget);
        Some(library)
    })
});

/// CUPTI's function `name`.
///
/// # Safety
/// `F` is its type.
pub unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    let library = LIBRARY.as_ref().ok_or_else(|| {
        let cure = format!("install the CUDA toolkit or nvidia-cuda-cupti from PyPI, and set {VARIABLE} to its folder");
        Error::Refused(format!("libcupti was not found; {cure}"))
    })?;
    // SAFETY: the caller vouches for the type, and the library is never closed.
    let symbol = unsafe { library.get::<F>(name) };
    symbol.map(|symbol| *symbol).map_err(|_| Error::Refused(format!("CUPTI has no {name}; use CUDA 12.6 or later")))
}

/// Calls the named function with arguments of the stated types. It has to be in an `unsafe` block.
macro_rules! cupti {
    ($name:ident($($argument:expr => $type:ty),* $(,)?)) => {{
        use $crate::gpu::cupti::{Status, check, function};
        function::<unsafe extern "C" fn($($type),*) -> Status>(stringify!($name))
            .and_then(|function| check(stringify!($name), function($($argument),*)))
    }};
}
pub(super) use cupti;

/// What every parameter block of the profiling API looks like.
#[repr(C)]
pub struct Params<T> {
    size: usize,
    private: *mut c_void,
    fields: T,
}

impl<T> Params<T> {
    /// `bytes` is where the last of `fields` ends. CUPTI tells versions apart by it, so it has no padding.
    pub fn new(bytes: usize, fields: T) -> Self {
        Self { size: size_of::<Params<()>>() + bytes, private: ptr::null_mut(), fields }
    }

    /// The fields, with CUPTI's answers in them.
    pub fn into_fields(self) -> T {
        self.fields
    }
}

/// Calls a function that takes a parameter block. The fields after the block's header are listed
/// in order, and are returned as the call left them. It has to be in an `unsafe` block.
macro_rules! with_params {
    ($name:ident { $($field:ident: $type:ty = $value:expr),* $(,)? }) => {{
        #[repr(C)]
        struct Fields {
            $($field: $type),*
        }
        let bytes = 0_usize$(.max(std::mem::offset_of!(Fields, $field) + size_of::<$type>()))*;
        let mut params = $crate::gpu::cupti::Params::new(bytes, Fields { $($field: $value),* });
        $crate::gpu::cupti::cupti!($name(&raw mut params => *mut $crate::gpu::cupti::Params<Fields>))
            .map(|()| params.into_fields())
    }};
}
pub(super) use with_params;

/// Turns what the function `name` returned into an error that says what to do.
pub fn check(name: &str, status: Status) -> Result<()> {
    let cause = match status {
        0 => return Ok(()),
        15 => "; CUPTI could not start, as when libnvperf_host.so is neither beside it nor on the loader's path",
        26 | 39 => "; another profiler or a debugger holds the counters",
        33 | 40 => "; this virtual GPU does not allow profiling",
        35 => {
            "; the driver keeps counters for administrators: run with CAP_SYS_ADMIN or CAP_PERFMON, or load the \
             driver with NVreg_RestrictProfilingToAdminUsers=0"
        }
        41 => "; confidential computing does not allow profiling",
        43 => "; this MIG instance does not allow profiling",
        45 => "; WSL does not allow profiling here",
        _ => "",
    };
    let mut word = ptr::null();
    // SAFETY: the type is that of `cupti_result.h`, and the text that it gives is static.
    let word = unsafe {
        function::<unsafe extern "C" fn(Status, *mut *const c_char) -> Status>("cuptiGetResultString")?(
            status,
            &raw mut word,
        );
        text(word)
    };
    Err(Error::Refused(format!("{name} failed with {word} ({status}){cause}")))
}

/// A copy of a C string, or nothing for a null pointer.
///
/// # Safety
/// `pointer` is null or ends with a NUL.
pub unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    if pointer.is_null() { String::new() } else { unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into() }
}
