//! The compressed form of a matrix that is 2:4-sparse.

use cudarc::driver::CudaStream;
use falchion_core::patch::Patch;
use falchion_core::{DataType, Format, Layout, SideData};

use super::input::Input;
use crate::error::ensure;
use crate::memory::Memory;
use crate::{Buffer, Result, Shape};

pub const PATCH: Patch = Patch::of(SideData::Metadata);

/// A compressed matrix of f16 or bf16, with at most two non-zeros in every four columns of a row.
/// [`Handle::compress`](crate::Handle::compress) writes one, and [`Gemm::sparse`](crate::Gemm::sparse)
/// multiplies by it. Both need the cargo feature `spgemm`.
///
/// Its bytes may be copied, and serve every kernel. They are not a storage format: another release may
/// arrange them differently. Any other bytes give a wrong product, but nothing outside them is read.
///
/// ```
/// use falchion::cudarc::driver::CudaStream;
/// use falchion::{DataType, Gemm, Handle, Matrix, MatrixMut, SparseMatrix};
/// # type Result = std::result::Result<(), Box<dyn std::error::Error>>;
/// # use std::sync::Arc;
///
/// /// D = A·B, for a pruned A of 4096 x 4096 in bf16.
/// fn multiply(handle: &Handle, stream: &Arc<CudaStream>, a: Matrix, b: Matrix, d: MatrixMut) -> Result {
///     let mut bytes = stream.alloc_zeros(SparseMatrix::bytes(4096, 4096))?;
///     handle.compress(&a, &mut bytes)?;
///     let a = SparseMatrix::new(stream, &bytes, DataType::Bf16, 4096, 4096);
///     Ok(handle.run(&Gemm::sparse(a, b, d))?)
/// }
/// ```
#[derive(Clone, Debug)]
pub struct SparseMatrix<'a>(pub(super) Input<'a>);

impl<'a> SparseMatrix<'a> {
    /// The size of a compressed matrix: 9/16 of the dense one, with each side rounded up to 64.
    pub fn bytes(rows: usize, columns: usize) -> usize {
        PATCH.matrix_bytes(rows, columns)
    }

    /// Views the start of `buffer`, into which a matrix of this type and size was compressed.
    pub fn new(
        stream: &'a CudaStream,
        buffer: &'a impl Buffer<u8>,
        dtype: DataType,
        rows: usize,
        columns: usize,
    ) -> Self {
        Self::over(Memory::shared(stream, buffer), dtype, rows, columns)
    }

    /// Views the memory at a device address, which must be a multiple of 16.
    ///
    /// # Safety
    /// As [`Matrix::from_raw`](crate::Matrix::from_raw), for [`bytes`](Self::bytes) bytes.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(address: u64, dtype: DataType, rows: usize, columns: usize) -> Self {
        Self::over(Memory::raw(address, u64::MAX), dtype, rows, columns)
    }

    /// A view of nothing, to plan with where there is no GPU.
    pub fn placeholder(dtype: DataType, rows: usize, columns: usize) -> Self {
        Self::over(Memory::PLACEHOLDER, dtype, rows, columns)
    }

    fn over(memory: Memory<'a>, dtype: DataType, rows: usize, columns: usize) -> Self {
        Self(Input {
            memory,
            shape: Shape::new(rows, columns, Layout::Row),
            format: Format::sparse(dtype),
            is_reordered: false,
            is_conjugated: false,
            scales: None,
        })
    }
}

pub fn check_type(dtype: DataType, argument: &'static str) -> Result<()> {
    ensure!(matches!(dtype, DataType::F16 | DataType::Bf16), argument, "it is {dtype}, but 2:4 takes f16 or bf16");
    Ok(())
}
