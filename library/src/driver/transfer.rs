//! Small transfers between the host and a helper kernel.

use cudarc::driver::{CudaStream, sys};

use super::check;
use crate::Result;

/// Enqueues setting `count` bytes to `value`.
///
/// # Safety
/// The stream's context is current, and they are writable until that has run.
pub unsafe fn set_bytes(stream: &CudaStream, address: u64, value: u8, count: usize) -> Result<()> {
    // SAFETY: the caller vouches for the bytes.
    check("cuMemsetD8Async", unsafe { sys::cuMemsetD8Async(address, value, count, stream.cu_stream()) })
}

/// Copies `words` to the device after everything in the stream, and waits for that.
///
/// # Safety
/// The stream's context is current, and as many words are writable at `address`.
pub unsafe fn write_and_wait(stream: &CudaStream, address: u64, words: &[u32]) -> Result<()> {
    let stream = stream.cu_stream();
    // SAFETY: the caller vouches for the target, and `words` outlives the copy, which is waited for.
    unsafe {
        let source = words.as_ptr().cast();
        check("cuMemcpyHtoDAsync", sys::cuMemcpyHtoDAsync_v2(address, source, size_of_val(words), stream))?;
        check("cuStreamSynchronize", sys::cuStreamSynchronize(stream))
    }
}

/// A word once everything in the stream has run.
///
/// # Safety
/// The stream's context is current, and the word is readable.
pub unsafe fn read_when_done(stream: &CudaStream, address: u64) -> Result<u64> {
    let (mut word, stream) = (0_u64, stream.cu_stream());
    // SAFETY: the caller vouches for the source, and `word` outlives the copy, which is waited for.
    unsafe {
        let target = (&raw mut word).cast();
        check("cuMemcpyDtoHAsync", sys::cuMemcpyDtoHAsync_v2(target, address, size_of::<u64>(), stream))?;
        check("cuStreamSynchronize", sys::cuStreamSynchronize(stream))?;
    }
    Ok(word)
}
