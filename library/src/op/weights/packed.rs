//! A matrix of quantised weights, as kernels read it.

use std::fmt;

use cudarc::driver::CudaStream;
use falchion_core::params::Source;
use falchion_core::patch::{PATCH_ROWS, Patch};
use falchion_core::weights::RECORD_DEPTH;
use falchion_core::{DataType, Format, Layout, SideData, Weights};

use super::Passes;
use crate::error::ensure;
use crate::memory::Memory;
use crate::op::input::{Input, check_room};
use crate::shape::MAX_EXTENT;
use crate::{Buffer, MatrixMut, Result, Shape};

/// The packing and the sizes of quantised weights, which have a row for each output and a column for each input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedShape {
    pub(crate) weights: Weights,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) batch_count: usize,
    pub(crate) is_reordered: bool,
}

impl PackedShape {
    /// One matrix.
    pub fn new(weights: Weights, rows: usize, columns: usize) -> Self {
        Self { weights, rows, columns, batch_count: 1, is_reordered: false }
    }

    /// Makes it `count` matrices, as a layer's experts are. Their packed bytes follow each other.
    #[must_use]
    pub fn batched(self, count: usize) -> Self {
        Self { batch_count: count, ..self }
    }

    /// Says whether it was packed with [act-order](crate::Checkpoint::g_idx).
    #[must_use]
    pub fn reordered(self, is_reordered: bool) -> Self {
        Self { is_reordered, ..self }
    }

    /// The packing.
    pub fn weights(self) -> Weights {
        self.weights
    }

    /// The outputs, or n.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// The inputs, or k.
    pub fn columns(self) -> usize {
        self.columns
    }

    /// The matrices.
    pub fn batch_count(self) -> usize {
        self.batch_count
    }

    /// Whether it has act-order.
    pub fn is_reordered(self) -> bool {
        self.is_reordered
    }

    /// Its size when packed. Rows are rounded up to 64, and columns to 128.
    pub fn bytes(self) -> usize {
        self.patches_bytes().saturating_add(self.order_bytes())
    }

    pub(super) fn patch(self) -> Patch {
        Patch::of(SideData::Scales(self.weights))
    }

    pub(super) fn patches_bytes(self) -> usize {
        self.patch().matrix_bytes(self.rows, self.columns).saturating_mul(self.batch_count)
    }

    /// The size of what follows the patches: the input that each column stands for, in 32 bits.
    pub(super) fn order_bytes(self) -> usize {
        let records = self.columns.div_ceil(RECORD_DEPTH as usize);
        if self.is_reordered { records.saturating_mul(4 * RECORD_DEPTH as usize) } else { 0 }
    }

    pub(super) fn check(self, argument: &'static str) -> Result<()> {
        let Self { rows, columns, batch_count, is_reordered, .. } = self;
        ensure!(
            rows.max(columns) <= MAX_EXTENT,
            argument,
            "{rows} x {columns} has a side past {MAX_EXTENT}; check its sizes"
        );
        ensure!(
            !is_reordered || batch_count == 1,
            argument,
            "it is a batch of {batch_count} with act-order, but each matrix has an order of its own; pack them apart"
        );
        ensure!(
            rows.div_ceil(PATCH_ROWS as usize).max(1).saturating_mul(batch_count) <= MAX_EXTENT / PATCH_ROWS as usize,
            argument,
            "{batch_count} matrices of {rows} rows are past the limit of {MAX_EXTENT} rows in all; check its sizes"
        );
        Ok(())
    }

    /// Checks that `memory` holds it.
    pub(crate) fn check_room(self, memory: &Memory<'_>, argument: &'static str) -> Result<()> {
        check_room(memory, self.bytes(), [self.rows, self.columns], argument)?;
        self.check(argument)
    }
}

/// Quantised weights on the GPU. [`Handle::pack`](crate::Handle::pack) writes them, and
/// [`Gemm::packed`](crate::Gemm::packed) multiplies by them. Both need the cargo feature `quantised`.
///
/// Its bytes may be copied, and serve every kernel and GPU. Another release may arrange them differently, so store
/// what [`PackedShape::save`] gives. Any other bytes give a wrong product, but nothing outside them is read.
///
/// ```
/// use falchion::cudarc::driver::CudaStream;
/// use falchion::{Checkpoint, Gemm, Handle, Matrix, MatrixMut, PackedMatrix};
/// # type Result = std::result::Result<(), Box<dyn std::error::Error>>;
/// # use std::sync::Arc;
///
/// /// y = x · wᵀ
/// fn layer(handle: &Handle, stream: &Arc<CudaStream>, w: &Checkpoint, x: Matrix, y: MatrixMut) -> Result {
///     let mut bytes = stream.alloc_zeros(w.shape().bytes())?;
///     handle.pack(w, &mut bytes)?;
///     Ok(handle.run(&Gemm::packed(x, PackedMatrix::new(stream, &bytes, w.shape()), y))?)
/// }
/// ```
#[derive(Clone)]
pub struct PackedMatrix<'a> {
    memory: Memory<'a>,
    shape: PackedShape,
}

impl fmt::Debug for PackedMatrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:#x}", self.shape, self.memory.address)
    }
}

impl<'a> PackedMatrix<'a> {
    /// Views the start of `buffer`, into which weights of this shape were packed.
    pub fn new(stream: &'a CudaStream, buffer: &'a impl Buffer<u8>, shape: PackedShape) -> Self {
        Self { memory: Memory::shared(stream, buffer), shape }
    }

    /// Views the memory at a device address, which must be a multiple of 16.
    ///
    /// # Safety
    /// As [`Matrix::from_raw`](crate::Matrix::from_raw), for [`PackedShape::bytes`] bytes.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(address: u64, shape: PackedShape) -> Self {
        Self { memory: Memory::raw(address, u64::MAX), shape }
    }

    /// A view of nothing, to plan with where there is no GPU.
    pub fn placeholder(shape: PackedShape) -> Self {
        Self { memory: Memory::PLACEHOLDER, shape }
    }

    /// Its packing and sizes.
    pub fn shape(&self) -> PackedShape {
        self.shape
    }

    /// A product's B.
    pub(in crate::op) fn transposed_as(self, dtype: DataType) -> Input<'a> {
        let Self { memory, shape: own @ PackedShape { weights, rows, columns, batch_count, is_reordered } } = self;
        // Kernels work the stride out from the sizes. This one only has to be aligned, and not 0.
        let stride = own.patch().matrix_bytes(rows, columns);
        let shape = Shape::new(columns, rows, Layout::Column).batched(batch_count, stride);
        Input {
            is_conjugated: false,
            memory,
            shape,
            format: Format::packed(weights, dtype),
            is_reordered,
            scales: None,
        }
    }

    /// What writes its values to `dense`. `address` admits each view.
    pub(crate) fn passes<'s>(
        &'s self,
        dense: &'s MatrixMut<'_>,
        mut address: impl FnMut(&'s Memory<'_>, &'static str) -> Result<u64>,
    ) -> Result<Passes<'static>> {
        self.shape.check_room(&self.memory, "packed")?;
        dense.check("dense")?;
        let (Shape { rows, columns, batch_count, .. }, dtype) = (dense.0.shape, dense.0.dtype);
        let PackedShape { rows: down, columns: across, batch_count: count, .. } = self.shape;
        let is_float = matches!(dtype, DataType::F16 | DataType::Bf16 | DataType::F32);
        ensure!(is_float, "dense", "it is {dtype}, but it must be f16, bf16 or f32");
        ensure!(
            [batch_count, rows, columns] == [count, down, across],
            "dense",
            "it is {batch_count} of {rows} x {columns}, but the weights are {count} of {down} x {across}"
        );
        let mut passes = Passes::new(self.shape, address(&self.memory, "packed")?, Source::Patches, Some(dtype));
        passes.params.dense = dense.0.operand().params(address(&dense.0.memory, "dense")?);
        Ok(passes)
    }
}
