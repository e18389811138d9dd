//! Copies of `num-complex`'s numbers to and from the GPU, which cudarc cannot make itself.
//!
//! ```no_run
//! use falchion::num_complex::{Complex64, c64};
//! use falchion::{Gemm, Handle, Layout, Matrix, MatrixMut, Shape, complex};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (stream, shape) = (falchion::context(0)?.default_stream(), Shape::new(2, 2, Layout::Row));
//! let a = complex::upload(&stream, &[c64(1, 2), c64(0, 1), c64(3, 0), c64(1, -1)])?;
//! let mut d = complex::upload(&stream, &[Complex64::ZERO; 4])?;
//!
//! // D = i · Aᴴ·A
//! let a = Matrix::new(&stream, &a, shape);
//! let gemm = Gemm::new(a.clone().adjoint(), a, MatrixMut::new(&stream, &mut d, shape));
//! Handle::new(&stream)?.run(&gemm.complex_alpha(Complex64::I))?;
//! assert_eq!(complex::download(&stream, &d)?[0], c64(0, 14));
//! # Ok(()) }
//! ```
#![expect(unsafe_code, reason = "sees a complex number as its two parts")]

use std::slice;
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DeviceRepr};
use num_complex::Complex;

use crate::{Element, Error, Result};

/// A new buffer with these values.
///
/// # Errors
/// [`Error::Driver`].
pub fn upload<T: DeviceRepr>(stream: &Arc<CudaStream>, values: &[Complex<T>]) -> Result<CudaSlice<Complex<T>>>
where
    Complex<T>: Element,
{
    // SAFETY: a `Complex<T>` is laid out as a `[T; 2]`. The new buffer has as many, and is written before it is returned.
    unsafe {
        let address = stream.alloc::<[T; 2]>(values.len()).map_err(Error::driver("cuMemAllocAsync"))?.leak();
        let mut buffer = stream.upgrade_device_ptr(address, values.len());
        let pairs = slice::from_raw_parts(values.as_ptr().cast::<[T; 2]>(), values.len());
        let mut target = buffer.transmute_mut(values.len()).expect("both types have one size");
        stream.memcpy_htod(pairs, &mut target).map_err(Error::driver("cuMemcpyHtoDAsync"))?;
        stream.synchronize().map_err(Error::driver("cuStreamSynchronize"))?;
        Ok(buffer)
    }
}

/// The values of `buffer`, once the stream's work has finished.
///
/// # Errors
/// [`Error::Driver`].
pub fn download<T: DeviceRepr>(stream: &Arc<CudaStream>, buffer: &CudaSlice<Complex<T>>) -> Result<Vec<Complex<T>>>
where
    Complex<T>: Element,
{
    // SAFETY: a `Complex<T>` is laid out as a `[T; 2]`.
    let source = unsafe { buffer.transmute::<[T; 2]>(buffer.len()) }.expect("both types have one size");
    let pairs = stream.clone_dtoh(&source).map_err(Error::driver("cuMemcpyDtoHAsync"))?;
    stream.synchronize().map_err(Error::driver("cuStreamSynchronize"))?;
    Ok(pairs.into_iter().map(|[re, im]| Complex { re, im }).collect())
}
