//! All that the program needs of falchion.
#![forbid(unsafe_code)]

use falchion::cudarc::driver::{CudaSlice, CudaStream};
use falchion::half::bf16;
use falchion::{Gemm, Handle, Layout, Matrix, MatrixMut, Result, Shape};

/// y = x · wᵀ + beta · y, for activations x [m, k] and weights w [n, k].
pub fn linear(
    handle: &Handle,
    stream: &CudaStream,
    [m, n, k]: [usize; 3],
    [x, w]: [&CudaSlice<bf16>; 2],
    beta: f64,
    y: &mut CudaSlice<bf16>,
) -> Result<()> {
    let x = Matrix::new(stream, x, Shape::new(m, k, Layout::Row));
    let w = Matrix::new(stream, w, Shape::new(n, k, Layout::Row));
    let y = MatrixMut::new(stream, y, Shape::new(m, n, Layout::Row));
    handle.run(&Gemm::new(x, w.transposed(), y).accumulate(beta))
}
