//! Where the elements of a batch of matrices lie.

use std::io::{BufWriter, Write};
use std::path::Path;

use falchion::num_complex::Complex64;
use falchion::{DataType, Layout, Matrix, MatrixMut, Shape};

use super::{Error, Result, element};

/// A batch of matrices with every stride resolved. Strides are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    /// The elements' type.
    pub dtype: DataType,
    /// Whether a line is a row or a column.
    pub layout: Layout,
    /// Rows of one matrix.
    pub rows: u64,
    /// Columns of one matrix.
    pub columns: u64,
    /// Matrices in the batch.
    pub count: u64,
    /// From one line to the next.
    pub leading_dimension: u64,
    /// From one matrix to the next.
    pub batch_stride: u64,
}

impl Tensor {
    /// A batch with no padding.
    pub fn packed(dtype: DataType, layout: Layout, [count, rows, columns]: [u64; 3]) -> Self {
        let leading_dimension = if layout == Layout::Row { columns } else { rows };
        Self { dtype, layout, rows, columns, count, leading_dimension, batch_stride: rows.saturating_mul(columns) }
    }

    /// The same matrices with no padding, in another type.
    pub fn repacked(self, dtype: DataType) -> Self {
        Self::packed(dtype, self.layout, [self.count, self.rows, self.columns])
    }

    /// The same memory with each part of a complex number as an element of its line.
    pub fn parts(self) -> Self {
        let grown = |count: u64| count.saturating_mul(self.dtype.parts().into());
        let [rows, columns] = match self.layout {
            Layout::Row => [self.rows, grown(self.columns)],
            Layout::Column => [grown(self.rows), self.columns],
        };
        let (leading_dimension, batch_stride) = (grown(self.leading_dimension), grown(self.batch_stride));
        Self { dtype: self.dtype.real(), rows, columns, leading_dimension, batch_stride, ..self }
    }

    /// The batch without the repeats that a batch stride of 0 makes.
    pub fn distinct(self) -> Self {
        Self { count: if self.batch_stride == 0 { self.count.min(1) } else { self.count }, ..self }
    }

    /// Whether its lines share elements.
    pub fn overlaps(self) -> bool {
        self.leading_dimension < self.line_length()
    }

    /// Each element once: without repeated matrices, and with lines that overlap as one long line.
    pub fn stored(self) -> Self {
        if !self.overlaps() || self.elements() == 0 {
            return self.distinct();
        }
        let columns = (self.lines() - 1).saturating_mul(self.leading_dimension).saturating_add(self.line_length());
        Self { layout: Layout::Row, rows: 1, columns, leading_dimension: columns, ..self.distinct() }
    }

    /// Elements in a line.
    pub fn line_length(self) -> u64 {
        if self.layout == Layout::Row { self.columns } else { self.rows }
    }

    /// Lines in a matrix.
    pub fn lines(self) -> u64 {
        if self.layout == Layout::Row { self.rows } else { self.columns }
    }

    /// Elements in the batch, or `u64::MAX` if there are more.
    pub fn elements(self) -> u64 {
        self.count.saturating_mul(self.rows).saturating_mul(self.columns)
    }

    /// Bytes from the first element to the end of the last, or `u64::MAX` if there are more.
    pub fn span_bytes(self) -> u64 {
        if self.elements() == 0 {
            return 0;
        }
        let last_matrix = (self.count - 1).saturating_mul(self.batch_stride);
        let last_line = (self.lines() - 1).saturating_mul(self.leading_dimension);
        let span = last_matrix.saturating_add(last_line).saturating_add(self.line_length());
        span.saturating_mul(self.dtype.bytes().into())
    }

    /// Whether lines nest in matrices or matrices nest in lines, so that no element is shared.
    pub fn is_nested(self) -> bool {
        let covers = |stride: u64, steps: u64, inner_stride: u64| {
            stride >= (steps - 1).saturating_mul(inner_stride).saturating_add(self.line_length())
        };
        self.count == 1
            || self.elements() == 0
            || covers(self.batch_stride, self.lines(), self.leading_dimension)
            || (self.batch_stride >= self.line_length()
                && covers(self.leading_dimension, self.count, self.batch_stride))
    }

    /// Elements from the first to the one at `[batch, row, column]`.
    pub fn offset(self, [batch, row, column]: [u64; 3]) -> u64 {
        let (line, along) = if self.layout == Layout::Row { (row, column) } else { (column, row) };
        batch * self.batch_stride + line * self.leading_dimension + along
    }

    /// The library's form.
    pub fn shape(self) -> Shape {
        // A size that saturates is past the library's limits, and it will say so.
        let size = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
        Shape::new(size(self.rows), size(self.columns), self.layout)
            .leading_dimension(size(self.leading_dimension))
            .batched(size(self.count), size(self.batch_stride))
    }

    /// Every `[batch, row, column]`, line by line.
    pub fn positions(self) -> impl Iterator<Item = [u64; 3]> {
        (0..self.elements()).map(move |index| {
            let (line, along) = (index / self.line_length(), index % self.line_length());
            let (batch, line) = (line / self.lines(), line % self.lines());
            if self.layout == Layout::Row { [batch, line, along] } else { [batch, along, line] }
        })
    }
}

/// Some of the elements of each matrix: `Part` in `cuda/elements.cu`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u64)]
pub enum Part {
    /// All.
    #[default]
    Whole,
    /// Those whose row is at least their column.
    Lower,
    /// Those whose row is at most their column.
    Upper,
    /// The lower part without the diagonal.
    StrictlyLower,
    /// The upper part without the diagonal.
    StrictlyUpper,
}

/// A tensor's values in host memory.
#[derive(Clone, Debug, PartialEq)]
pub struct HostTensor {
    /// Packed, but for a batch stride of 0. Its type is the one that the values were stored as, or their parts.
    pub tensor: Tensor,
    /// The values in storage order.
    pub values: Vec<f64>,
}

impl HostTensor {
    /// Makes each distinct element of `tensor` from its index in storage order and its position.
    pub fn from_fn(tensor: Tensor, mut value: impl FnMut(u64, [u64; 3]) -> f64) -> Self {
        let values = tensor.distinct().positions().zip(0..).map(|(position, index)| value(index, position)).collect();
        let packed = tensor.repacked(tensor.dtype);
        let batch_stride = if tensor.batch_stride == 0 { 0 } else { packed.batch_stride };
        Self { tensor: Tensor { batch_stride, ..packed }, values }
    }

    /// Reads the values out of a copy of the tensor's memory.
    pub fn decode(tensor: Tensor, bytes: &[u8]) -> Self {
        let tensor = tensor.parts();
        let width = tensor.dtype.bytes() as usize;
        Self::from_fn(tensor, |_, at| element::decode(tensor.dtype, &bytes[tensor.offset(at) as usize * width..]))
    }

    /// The value at `[batch, row, column]`.
    pub fn at(&self, position: [u64; 3]) -> f64 {
        self.values[self.tensor.offset(position) as usize]
    }

    /// The complex number there, if these are the parts of such.
    pub fn number(&self, [batch, row, column]: [u64; 3]) -> Complex64 {
        let first = if self.tensor.layout == Layout::Row { [batch, row, 2 * column] } else { [batch, 2 * row, column] };
        let parts = &self.values[self.tensor.offset(first) as usize..];
        Complex64::new(parts[0], parts[1])
    }

    /// The same where it is repeated over the matrices, rows and columns that it lacks.
    pub fn broadcast(&self, [batch, row, column]: [u64; 3]) -> f64 {
        let Tensor { count, rows, columns, .. } = self.tensor;
        self.at([batch.min(count - 1), row.min(rows - 1), column.min(columns - 1)])
    }

    /// Writes `<prefix>_<name>.mat`: comma-separated rows, with a blank line between matrices.
    pub fn save(&self, prefix: &Path, name: &str) -> Result<()> {
        let mut path = prefix.as_os_str().to_owned();
        path.push(format!("_{name}.mat"));
        let path = Path::new(&path);
        let write = || {
            let mut file = BufWriter::new(std::fs::File::create(path)?);
            let by_row = Tensor { layout: Layout::Row, ..self.tensor };
            for position @ [batch, row, column] in by_row.positions() {
                let before = if batch > 0 && row == 0 && column == 0 { "\n" } else { "" };
                let after = if column + 1 == by_row.columns { "\n" } else { ", " };
                write!(file, "{before}{}{after}", self.at(position))?;
            }
            file.flush()
        };
        write().map_err(Error::io(path))
    }
}

/// A tensor in device memory, as the profiler's kernels see it: `View` in `cuda/elements.cu`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct View {
    address: u64,
    type_code: u64,
    element_bytes: u64,
    row_major: u64,
    line_length: u64,
    lines: u64,
    count: u64,
    line_stride: u64,
    batch_stride: u64,
}
const _: () = assert!(size_of::<View>() == 72);

/// A tensor and the device address of its first element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceTensor {
    /// The shape.
    pub tensor: Tensor,
    /// The address.
    pub address: u64,
}

impl DeviceTensor {
    /// The one element at `[batch, row, column]`.
    pub fn element(self, position: [u64; 3]) -> Self {
        let Tensor { dtype, layout, .. } = self.tensor;
        let address = self.address + self.tensor.offset(position) * u64::from(dtype.bytes());
        Self { tensor: Tensor::packed(dtype, layout, [1; 3]), address }
    }

    /// The same memory as the transposed matrices.
    #[must_use]
    pub fn transposed(self) -> Self {
        let Tensor { layout, rows, columns, .. } = self.tensor;
        Self { tensor: Tensor { layout: layout.transposed(), rows: columns, columns: rows, ..self.tensor }, ..self }
    }

    /// This many rows of each matrix, from `first` on.
    #[must_use]
    pub fn rows(self, first: u64, rows: u64) -> Self {
        Self { tensor: Tensor { rows, ..self.tensor }, ..self.element([0, first, 0]) }
    }

    /// The library's view of an input.
    ///
    /// # Safety
    /// As for [`Matrix::from_raw`], if a call on it is run.
    #[expect(unsafe_code, reason = "views memory by its address")]
    pub unsafe fn matrix<'a>(self) -> Matrix<'a> {
        // SAFETY: the caller's promise.
        unsafe { Matrix::from_raw(self.address, self.tensor.dtype, self.tensor.shape()) }
    }

    /// The library's view of an output.
    ///
    /// # Safety
    /// As for [`MatrixMut::from_raw`], if a call on it is run.
    #[expect(unsafe_code, reason = "views memory by its address")]
    pub unsafe fn matrix_mut<'a>(self) -> MatrixMut<'a> {
        // SAFETY: the caller's promise.
        unsafe { MatrixMut::from_raw(self.address, self.tensor.dtype, self.tensor.shape()) }
    }

    pub(crate) fn view(self) -> View {
        use DataType::*;
        let Self { tensor, address } = self;
        // The order of `Type` in `cuda/elements.cu`.
        let code = [F16, Bf16, F32, F64, E4m3, E5m2, S8, U8, S32, Cf32, Cf64]
            .iter()
            .position(|&t| t == tensor.dtype.storage());
        let tensor = tensor.parts();
        View {
            address,
            type_code: code.expect("the profiler's kernels know every storage type") as u64,
            element_bytes: tensor.dtype.bytes().into(),
            row_major: (tensor.layout == Layout::Row).into(),
            line_length: tensor.line_length(),
            lines: tensor.lines(),
            count: tensor.count,
            line_stride: tensor.leading_dimension,
            batch_stride: tensor.batch_stride,
        }
    }
}
