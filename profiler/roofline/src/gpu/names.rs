//! Hears the name of each kernel as it is launched, through CUPTI's callbacks.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::CudaContext;

use super::cupti::{cupti, text};
use crate::error::Result;

/// `CUPTI_CB_DOMAIN_DRIVER_API`. The runtime's launches pass through the driver too.
const DRIVER_API: u32 = 1;
/// `cuLaunchKernel`, `cuLaunchCooperativeKernel` and `cuLaunchKernelEx`, each also for per-thread streams.
const LAUNCH_CALLS: [u32; 6] = [307, 442, 477, 478, 652, 653];
/// `CUPTI_API_ENTER`.
const ON_ENTRY: u32 = 0;

/// The names so far, during a stretch.
static HEARD: Mutex<Option<Vec<String>>> = Mutex::new(None);

fn heard() -> MutexGuard<'static, Option<Vec<String>>> {
    HEARD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The start of `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    site: u32,
    function: *const c_char,
    parameters: *const c_void,
    result: *mut c_void,
    symbol: *const c_char,
    context: *mut c_void,
}

type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const Call);

unsafe extern "C" fn on_launch(context: *mut c_void, domain: u32, _id: u32, call: *const Call) {
    if domain != DRIVER_API {
        return;
    }
    // SAFETY: in this domain CUPTI passes a `CUpti_CallbackData`, which has a symbol for a launch.
    unsafe {
        if (*call).site == ON_ENTRY
            && (*call).context == context
            && let Some(names) = &mut *heard()
        {
            names.push(text((*call).symbol));
        }
    }
}

/// The process's one subscription to CUPTI's callbacks.
pub struct Listener(*mut c_void);

impl Listener {
    /// Listens to the launches of `context`.
    pub fn new(context: &CudaContext) -> Result<Self> {
        let mut subscriber = null_mut();
        // SAFETY: the types are those of `cupti_callbacks.h`. The context's address is only compared.
        unsafe {
            cupti!(cuptiSubscribe(
                &raw mut subscriber => *mut *mut c_void,
                on_launch => Callback,
                context.cu_ctx().cast() => *mut c_void,
            ))?;
            let listener = Self(subscriber);
            for call in LAUNCH_CALLS {
                cupti!(cuptiEnableCallback(1 => u32, subscriber => *mut c_void, DRIVER_API => u32, call => u32))?;
            }
            Ok(listener)
        }
    }

    /// Begins to keep names.
    pub fn begin(&self) {
        *heard() = Some(Vec::new());
    }

    /// The names since `begin`, in order.
    pub fn end(&self) -> Vec<String> {
        heard().take().unwrap_or_default()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: the handle came from `cuptiSubscribe`, and is not used again.
        let _ = unsafe { cupti!(cuptiUnsubscribe(self.0 => *mut c_void)) };
    }
}
