//! Launches the kernels of `helpers.ptx`.
#![expect(unsafe_code, reason = "launches kernels")]

use std::ptr;
use std::sync::Arc;

use falchion::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DevicePtrMut, result, sys};
use falchion::half::bf16;

use crate::Result;

const THREADS: u32 = 256;

/// The module stays loaded until the program ends.
pub struct Helpers {
    stream: Arc<CudaStream>,
    pause: sys::CUfunction,
    compare: sys::CUfunction,
}

/// # Safety
/// The arguments are the kernel's, and any addresses among them are valid.
unsafe fn launch(
    stream: &CudaStream,
    kernel: sys::CUfunction,
    [blocks, threads, smem_bytes]: [u32; 3],
    arguments: &mut [u64],
) -> Result {
    let mut pointers: Vec<_> = arguments.iter_mut().map(|argument| ptr::from_mut(argument).cast()).collect();
    // SAFETY: the caller vouches for the arguments.
    Ok(unsafe {
        result::launch_kernel(kernel, (blocks, 1, 1), (threads, 1, 1), smem_bytes, stream.cu_stream(), &mut pointers)
    }?)
}

impl Helpers {
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self> {
        stream.context().bind_to_thread()?;
        // SAFETY: the image is PTX with a closing NUL, and the module is never unloaded.
        unsafe {
            let module = result::module::load_data(concat!(include_str!("helpers.ptx"), "\0").as_ptr().cast())?;
            let [pause, compare] = [c"pause", c"compare"].map(|name| result::module::get_function(module, name.into()));
            Ok(Self { stream: stream.clone(), pause: pause?, compare: compare? })
        }
    }

    pub fn pause(&self, microseconds: f64) -> Result {
        // SAFETY: the kernel takes one number.
        unsafe { launch(&self.stream, self.pause, [1, 1, 0], &mut [(microseconds * 1e3) as u64]) }
    }

    /// Pauses `stream` on `blocks` that each take `smem_bytes`.
    pub fn hold(&self, stream: &CudaStream, blocks: u32, smem_bytes: u32, microseconds: f64) -> Result {
        let most = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the kernel is loaded, and takes one number.
        unsafe {
            result::function::set_function_attribute(self.pause, most, smem_bytes.try_into()?)?;
            launch(stream, self.pause, [blocks, 1, smem_bytes], &mut [(microseconds * 1e3) as u64])
        }
    }

    pub fn compare(&self, left: &CudaSlice<bf16>, right: &CudaSlice<bf16>, differs: &mut CudaSlice<u32>) -> Result {
        assert!(left.len() == right.len() && differs.len() == 1);
        let (count, stream) = (left.len() as u64, &self.stream);
        let (left, right, flag) = (left.device_ptr(stream), right.device_ptr(stream), differs.device_ptr_mut(stream));
        let blocks = u32::try_from(count.div_ceil(THREADS.into()))?;
        // SAFETY: both arrays have `count` elements, and the flag has one.
        unsafe { launch(stream, self.compare, [blocks, THREADS, 0], &mut [left.0, right.0, count, flag.0]) }
    }
}
