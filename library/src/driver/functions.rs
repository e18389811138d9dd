//! Loads kernels. Code lasts as long as the process, so no queued launch or graph can outlive it.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;
use std::sync::Mutex;

use cudarc::driver::sys;
use foldhash::HashMap;

use super::capture::OutsideCapture;
use super::{Shared, check, lock};
use crate::device::runs_cubin;
use crate::plan::Launch;
use crate::{Error, Result};

/// The dynamic shared memory that any kernel may have. Below it, the launches of one kernel may differ.
const DEFAULT_SMEM_BYTES: u32 = 48 << 10;

pub type Function = Shared<sys::CUfunc_st>;

/// The functions that one handle has used, by the address of their code.
pub struct Functions {
    compute_capability: u32,
    loaded: HashMap<usize, Function>,
}

impl Functions {
    pub fn new(compute_capability: u32) -> Self {
        Self { compute_capability, loaded: HashMap::default() }
    }

    /// The function for `launch` in the current context, which is the handle's.
    pub fn get(&mut self, launch: &Launch) -> Result<Function> {
        let (binary, entry) = (launch.binary, launch.binary.entry);
        if !launch.arch.runs_on(self.compute_capability) {
            let (major, minor) = (self.compute_capability / 10, self.compute_capability % 10);
            return Err(Error::Unsupported(format!("{entry} cannot run on compute capability {major}.{minor}")));
        }
        let code = if runs_cubin(launch.arch, self.compute_capability) { binary.cubin } else { binary.ptx };
        if let Some(&function) = self.loaded.get(&code.as_ptr().addr()) {
            return Ok(function);
        }
        let damaged = || Error::Unsupported(format!("{entry} has no code; it was built for documentation only"));
        let image = || falchion_core::decompress(code).map_err(|_| damaged());
        // SAFETY: whoever made the kernel vouched that this is NVRTC's code for `entry`.
        let function = unsafe { load(code, image, entry, launch.smem_bytes) }?;
        self.loaded.insert(code.as_ptr().addr(), function);
        Ok(function)
    }
}

/// `entry` in the current context, allowed `smem_bytes`. `image` is asked once for each `code`.
///
/// # Safety
/// `image` gives a cubin or PTX.
pub unsafe fn load(
    code: &'static [u8],
    image: impl FnOnce() -> Result<Vec<u8>>,
    entry: &str,
    smem_bytes: u32,
) -> Result<Function> {
    // A library belongs to no context. The driver loads it into each that asks, and frees that copy with it.
    static KERNELS: Mutex<BTreeMap<usize, Shared<sys::CUkern_st>>> = Mutex::new(BTreeMap::new());
    let (mut kernels, _outside) = (lock(&KERNELS), OutsideCapture::enter()?);
    let mut kernel = kernels.get(&code.as_ptr().addr()).map_or(ptr::null_mut(), |kernel| kernel.0);
    if kernel.is_null() {
        let (mut image, mut library) = (image()?, ptr::null_mut());
        image.push(0);
        let name = CString::new(entry).unwrap_or_default();
        // SAFETY: the caller vouches for the image, which has PTX's closing NUL, and the name is a C string.
        unsafe {
            let (image, none) = (image.as_ptr().cast(), ptr::null_mut::<()>());
            let status =
                sys::cuLibraryLoadData(&mut library, image, none.cast(), none.cast(), 0, none.cast(), none.cast(), 0);
            check("cuLibraryLoadData", status)?;
            check("cuLibraryGetKernel", sys::cuLibraryGetKernel(&mut kernel, library, name.as_ptr()))?;
        }
        kernels.insert(code.as_ptr().addr(), Shared(kernel));
    }
    let (mut function, smem_bytes) = (ptr::null_mut(), smem_bytes.max(DEFAULT_SMEM_BYTES).cast_signed());
    let smem_limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    // SAFETY: no library is ever unloaded, and `function` is valid to write.
    unsafe {
        check("cuKernelGetFunction", sys::cuKernelGetFunction(&mut function, kernel))?;
        check("cuFuncSetAttribute", sys::cuFuncSetAttribute(function, smem_limit, smem_bytes))?;
    }
    Ok(Shared(function))
}
