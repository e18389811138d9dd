//! Borrowed device memory: matrices and workspace.

use std::fmt;
use std::ops::Range;

use cudarc::driver::CudaStream;
use falchion_core::{DataType, Format, Layout};
use num_complex::{Complex32, Complex64};

use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::problem::Operand;
use crate::{Buffer, BufferMut, Result, Shape};

/// Tensor maps hold strides below this many bytes, and no GPU has that much memory.
pub(crate) const MAX_SPAN_BYTES: u128 = 1 << 40;

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is a [`DataType`]. For 8-bit floats, see [`Matrix::from_bytes`].
pub trait Element: sealed::Sealed {
    /// Which it is.
    const DATA_TYPE: DataType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$dtype;
        }
    )*};
}

elements!(Complex32 => Cf32, Complex64 => Cf64);
elements!(half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64, i8 => S8, u8 => U8, i32 => S32);

/// A matrix, or a batch of them, that an operation reads.
///
/// A view belongs to the stream that it was made for, and takes part in cudarc's tracking of buffers
/// across streams. It may be used for any number of calls.
#[derive(Clone)]
pub struct Matrix<'a> {
    pub(crate) memory: Memory<'a>,
    pub(crate) dtype: DataType,
    pub(crate) shape: Shape,
    /// Never if it is real.
    pub(crate) is_conjugated: bool,
}

impl<'a> Matrix<'a> {
    pub(crate) fn over(memory: Memory<'a>, dtype: DataType, shape: Shape) -> Self {
        Self { memory, dtype: dtype.storage(), shape, is_conjugated: false }
    }

    /// Views the start of `buffer`.
    pub fn new<T: Element>(stream: &'a CudaStream, buffer: &'a impl Buffer<T>, shape: Shape) -> Self {
        Self::from_bytes(stream, buffer, T::DATA_TYPE, shape)
    }

    /// Views the bytes of `buffer` as `dtype`, whatever its own element type.
    pub fn from_bytes<T>(stream: &'a CudaStream, buffer: &'a impl Buffer<T>, dtype: DataType, shape: Shape) -> Self {
        Self::over(Memory::shared(stream, buffer), dtype, shape)
    }

    /// Views the memory at a device address.
    ///
    /// # Safety
    /// Every address from the shape's first element to its last must be readable in the handle's
    /// context, and no element may change, until the work that uses the view has finished.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(address: u64, dtype: DataType, shape: Shape) -> Self {
        Self::over(Memory::raw(address, u64::MAX), dtype, shape)
    }

    /// A fully aligned view of nothing, to plan with where there is no GPU.
    pub fn placeholder(dtype: DataType, shape: Shape) -> Self {
        Self::over(Memory::PLACEHOLDER, dtype, shape)
    }

    /// The same memory as the transposed matrix.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { shape: self.shape.transposed(), ..self }
    }

    /// The same memory with each element conjugated, for a product's A or B. A real matrix stays as it is.
    #[must_use]
    pub fn conjugated(self) -> Self {
        Self { is_conjugated: self.dtype.is_complex() && !self.is_conjugated, ..self }
    }

    /// The conjugate transpose.
    #[must_use]
    pub fn adjoint(self) -> Self {
        self.transposed().conjugated()
    }

    /// The given rows and columns of each matrix.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if a range reaches outside the matrix, or the
    /// matrix outside its buffer.
    pub fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        self.check("self")?;
        for (argument, range, limit) in [("rows", &rows, self.shape.rows), ("columns", &columns, self.shape.columns)] {
            ensure!(range.start <= range.end && range.end <= limit, argument, "{range:?} is not within 0..{limit}");
        }
        let mut block = self.clone();
        block.shape = Shape { rows: rows.len(), columns: columns.len(), ..self.shape };
        if !block.shape.is_empty() {
            // The corner is an element of `self`, whose span was just checked.
            let (row_stride, column_stride) = self.shape.strides();
            let skipped =
                (rows.start * row_stride + columns.start * column_stride) as u64 * u64::from(self.dtype.bytes());
            block.memory.address += skipped;
            block.memory.bytes -= skipped;
        }
        Ok(block)
    }

    pub(crate) fn operand(&self) -> Operand {
        let plain = Operand::new(self.shape, Format::dense(self.dtype), self.memory.address);
        Operand { is_conjugated: self.is_conjugated, ..plain }
    }

    /// Checks that every element lies in the buffer. A safe launch rests on this.
    pub(crate) fn check(&self, argument: &'static str) -> Result<()> {
        self.shape.check(argument)?;
        let Memory { address, bytes, .. } = self.memory;
        let (dtype, span) = (self.dtype, self.shape.span());
        let element_bytes = u64::from(dtype.bytes());
        let need = span.saturating_mul(element_bytes.into());
        ensure!(
            need < MAX_SPAN_BYTES && address.checked_add(need as u64).is_some(),
            argument,
            "it spans {need} bytes, past the limit of {MAX_SPAN_BYTES}; check its sizes and strides"
        );
        ensure!(
            need <= bytes.into(),
            argument,
            "its shape spans {span} elements, but its buffer holds {}; pass a longer buffer",
            bytes / element_bytes
        );
        ensure!(
            address.is_multiple_of(element_bytes) || span == 0,
            argument,
            "its address {address:#x} is not a multiple of the {element_bytes} bytes of {dtype}"
        );
        Ok(())
    }
}

impl fmt::Debug for Matrix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} at {:#x}", self.dtype, self.shape, self.memory.address)
    }
}

/// A matrix, or a batch of them, that an operation writes. See [`Matrix`].
#[derive(Debug)]
pub struct MatrixMut<'a>(pub(crate) Matrix<'a>);

impl<'a> MatrixMut<'a> {
    /// Views the start of `buffer`.
    pub fn new<T: Element>(stream: &'a CudaStream, buffer: &'a mut impl BufferMut<T>, shape: Shape) -> Self {
        Self::from_bytes(stream, buffer, T::DATA_TYPE, shape)
    }

    /// Views the bytes of `buffer` as `dtype`. Its own type is one that any bits are a value of.
    pub fn from_bytes<T: Element>(
        stream: &'a CudaStream,
        buffer: &'a mut impl BufferMut<T>,
        dtype: DataType,
        shape: Shape,
    ) -> Self {
        Self(Matrix::over(Memory::exclusive(stream, buffer), dtype, shape))
    }

    /// Views the memory at a device address.
    ///
    /// # Safety
    /// The shape's elements must be writable in the handle's context, and nothing else may use them
    /// until the work that uses the view has finished.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(address: u64, dtype: DataType, shape: Shape) -> Self {
        Self(Matrix::over(Memory::raw(address, u64::MAX), dtype, shape))
    }

    /// A fully aligned view of nothing, to plan with where there is no GPU.
    pub fn placeholder(dtype: DataType, shape: Shape) -> Self {
        Self(Matrix::placeholder(dtype, shape))
    }

    /// The same memory as the transposed matrix.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self(self.0.transposed())
    }

    /// Lends the view to one operation, and keeps it for later.
    pub fn reborrow(&mut self) -> MatrixMut<'_> {
        MatrixMut(self.0.clone())
    }

    /// Lends the view as an input.
    pub fn as_matrix(&self) -> Matrix<'_> {
        self.0.clone()
    }

    /// The given rows and columns of each matrix.
    ///
    /// # Errors
    /// As [`Matrix::block`].
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        self.0.block(rows, columns).map(Self)
    }

    /// The rows before `row`, and the rest. The two share no element, so one operation may read one
    /// and write the other.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if `row` is past the end, or the view is not a
    /// valid output.
    pub fn split_at_row(self, row: usize) -> Result<(Self, Self)> {
        self.split(row, Layout::Row)
    }

    /// The columns before `column`, and the rest. See [`Self::split_at_row`].
    ///
    /// # Errors
    /// As [`Self::split_at_row`].
    pub fn split_at_column(self, column: usize) -> Result<(Self, Self)> {
        let (left, right) = self.transposed().split(column, Layout::Column)?;
        Ok((left.transposed(), right.transposed()))
    }

    fn split(self, at: usize, side: Layout) -> Result<(Self, Self)> {
        self.check("self")?;
        let Shape { rows, columns, .. } = self.0.shape;
        ensure!(at <= rows, side.name(), "{at} is past the matrix's {rows} {side}s");
        Ok((Self(self.0.block(0..at, 0..columns)?), Self(self.0.block(at..rows, 0..columns)?)))
    }

    pub(crate) fn check(&self, argument: &'static str) -> Result<()> {
        self.0.check(argument)?;
        self.0.shape.check_distinct(argument)
    }
}

/// The caller's own scratch memory, for [`Handle::run_with`](crate::Handle::run_with). It needs no
/// alignment and no initial value.
pub struct Workspace<'a>(pub(crate) Memory<'a>);

impl<'a> Workspace<'a> {
    /// All of `buffer`.
    pub fn new(stream: &'a CudaStream, buffer: &'a mut impl BufferMut<u8>) -> Self {
        Self(Memory::exclusive(stream, buffer))
    }

    /// The memory at a device address.
    ///
    /// # Safety
    /// It must be writable in the handle's context, and nothing else may use it until the work that
    /// uses it has finished.
    #[expect(unsafe_code)]
    pub unsafe fn from_raw(address: u64, bytes: usize) -> Self {
        Self(Memory::raw(address, bytes as u64))
    }

    /// Where it starts, if the call may use `need` bytes of it.
    pub(crate) fn address<'s>(&'s self, need: usize, uses: &mut Uses<'s>) -> Result<u64> {
        let (address, bytes) = (uses.admit(&self.0, "workspace")?, self.0.bytes);
        ensure!(bytes >= need as u64, "workspace", "it has {bytes} bytes, but the plan needs {need}");
        Ok(address)
    }
}

impl fmt::Debug for Workspace<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {:#x}", self.0.bytes, self.0.address)
    }
}
