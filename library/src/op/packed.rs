//! A matrix of quantised weights, as kernels read it.

use cudarc::driver::CudaStream;
use falchion_core::params::{PackWeights, Source};
use falchion_core::patch::Patch;
use falchion_core::weights::{RECORD_DEPTH, Record};
use falchion_core::{DataType, Format, Layout, SideData, Weights};

use super::input::{Input, check_room};
use crate::memory::Memory;
use crate::{Buffer, Result, Shape};

/// Quantised weights, with a row for each output and a column for each input. [`Handle::pack`](crate::Handle::pack)
/// writes them, and [`Gemm::packed`](crate::Gemm::packed) multiplies by them. Both need the cargo feature `quantised`.
///
/// Its bytes may be copied, and serve every kernel. They are not a storage format: another release may arrange them
/// differently. Any other bytes give a wrong product, but nothing outside them is read.
///
/// ```
/// use falchion::cudarc::driver::CudaStream;
/// use falchion::{Checkpoint, Gemm, Handle, Matrix, MatrixMut, PackedMatrix};
/// # type Result = std::result::Result<(), Box<dyn std::error::Error>>;
/// # use std::sync::Arc;
///
/// /// y = x · wᵀ
/// fn layer(handle: &Handle, stream: &Arc<CudaStream>, w: &Checkpoint, x: Matrix, y: MatrixMut) -> Result {
///     let [rows, columns] = w.size();
///     let mut bytes = stream.alloc_zeros(PackedMatrix::bytes(w.weights(), rows, columns))?;
///     handle.pack(w, &mut bytes)?;
///     let w = PackedMatrix::new(stream, &bytes, w.weights(), rows, columns);
///     Ok(handle.run(&Gemm::packed(x, w, y))?)
/// }
/// ```
#[derive(Clone)]
pub struct PackedMatrix<'a> {
    pub(crate) memory: Memory<'a>,
    pub(crate) weights: Weights,
    pub(crate) size: [usize; 2],
}

impl std::fmt::Debug for PackedMatrix<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?} at {:#x}", self.weights, self.size, self.memory.address)
    }
}

pub fn patch(weights: Weights) -> Patch {
    Patch::of(SideData::Scales(weights))
}

/// The size of one row's records.
pub fn row_bytes(weights: Weights, columns: usize) -> usize {
    columns.div_ceil(RECORD_DEPTH as usize).saturating_mul(Record::of(weights).bytes() as usize)
}

/// What every launch of the packing kernel starts from. `dtype` is that of the scales, or of the values.
pub fn params([rows, columns]: [usize; 2], source: Source, dtype: Option<DataType>) -> PackWeights {
    PackWeights {
        rows: rows as u32,
        columns: columns as u32,
        source: source as u32,
        element_bytes: dtype.map_or(0, DataType::bytes),
        is_bf16: (dtype == Some(DataType::Bf16)).into(),
        ..PackWeights::default()
    }
}

impl<'a> PackedMatrix<'a> {
    /// The size of a packed matrix. Its rows are rounded up to 64, and its columns to 128.
    pub fn bytes(weights: Weights, rows: usize, columns: usize) -> usize {
        patch(weights).matrix_bytes(rows, columns)
    }

    /// The size of its records, which [`Handle::unpack`](crate::Handle::unpack) writes.
    pub fn record_bytes(weights: Weights, rows: usize, columns: usize) -> usize {
        row_bytes(weights, columns).saturating_mul(rows)
    }

    /// Views the start of `buffer`, into which a matrix of this size was packed.
    pub fn new(
        stream: &'a CudaStream,
        buffer: &'a impl Buffer<u8>,
        weights: Weights,
        rows: usize,
        columns: usize,
    ) -> Self {
        Self { memory: Memory::shared(stream, buffer), weights, size: [rows, columns] }
    }

    /// Views the memory at a device address, which must be a multiple of 16.
    ///
    /// # Safety
    /// As [`Matrix::from_raw`](crate::Matrix::from_raw), for [`bytes`](Self::bytes) bytes.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(address: u64, weights: Weights, rows: usize, columns: usize) -> Self {
        Self { memory: Memory::raw(address, u64::MAX), weights, size: [rows, columns] }
    }

    /// A view of nothing, to plan with where there is no GPU.
    pub fn placeholder(weights: Weights, rows: usize, columns: usize) -> Self {
        Self { memory: Memory::PLACEHOLDER, weights, size: [rows, columns] }
    }

    pub(crate) fn check(&self, argument: &'static str) -> Result<()> {
        check_room(&self.memory, patch(self.weights), self.size, argument)
    }

    /// A product's B.
    pub(super) fn transposed_as(self, dtype: DataType) -> Input<'a> {
        let Self { memory, weights, size: [rows, columns] } = self;
        Input { memory, shape: Shape::new(columns, rows, Layout::Column), format: Format::packed(weights, dtype) }
    }
}
