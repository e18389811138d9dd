//! Turns a descriptor's matrices into views.

use std::ffi::c_void;

use falchion::{Layout, Matrix, MatrixMut, PackedMatrix, PackedShape, Scales, Shape};

use crate::call::Purpose;
use crate::status::{Outcome, invalid};
use crate::vocabulary::*;

/// A block's length along k.
pub(crate) const BLOCK: usize = Scales::DEPTH as usize;

/// As a `leading_dimension`: a distance of 0, so that all rows, or all columns, of an input are the same memory.
pub const FALCHION_REPEATED: usize = 0x4000_0000_0000_0000;

/// A matrix, or a batch of them, in device memory. Distances are in elements.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct falchion_matrix {
    /// The first element, aligned to its own size.
    pub data: *const c_void,
    /// The type of the elements.
    pub dtype: falchion_type,
    /// Which elements are adjacent.
    pub layout: falchion_layout,
    /// Between rows if it is row-major, or else between columns. Zero means packed. An input's may overlap.
    pub leading_dimension: usize,
    /// Between the matrices of a batch. With zero, one input serves the whole batch.
    pub batch_stride: usize,
}

/// Adjacent values in device memory that are broadcast over D. It is absent if it is all zero.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct falchion_vector {
    /// The first value.
    pub data: *const c_void,
    /// The type of the values.
    pub dtype: falchion_type,
    /// What there is a value for.
    pub axis: falchion_axis,
    /// Elements between the vectors of a batch. With zero, one serves the whole batch.
    pub batch_stride: usize,
}

impl falchion_matrix {
    /// Adjacent `int32_t`.
    pub(crate) fn integers(data: *const i32) -> Self {
        Self {
            data: data.cast(),
            dtype: FALCHION_S32,
            layout: FALCHION_ROW_MAJOR,
            leading_dimension: 0,
            batch_stride: 0,
        }
    }

    pub(crate) fn is_given(self) -> bool {
        self.dtype != 0 || !self.data.is_null()
    }

    /// The shape of one matrix of the batch.
    pub(crate) fn shape(self, rows: usize, columns: usize, argument: &str) -> Outcome<Shape> {
        let packed = Shape::new(rows, columns, decode(LAYOUTS, self.layout, "layout", argument)?);
        Ok(match self.leading_dimension {
            0 => packed,
            FALCHION_REPEATED => packed.leading_dimension(0),
            elements => packed.leading_dimension(elements),
        })
    }
}

/// How the groups of a product change its matrices.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stack {
    /// Each has its own B and vectors.
    pub groups: Option<usize>,
    /// Whether they divide k, and so have their own C and D instead.
    pub is_along_k: bool,
    /// Those of an A that is gathered from.
    pub a_rows: Option<usize>,
}

/// What the matrices of one operation have in common.
pub(crate) struct Matrices {
    size: [usize; 2],
    batch_count: usize,
    pub stack: Stack,
    /// Whether the epilogue is a spec's, which may store nothing there.
    pub may_lack_d: bool,
    purpose: Purpose,
    /// Whether A and B are read, if anything is.
    has_product: bool,
}

impl Matrices {
    /// For a product of this size.
    pub(crate) fn new(size: [usize; 2], batch_count: usize, has_product: bool, purpose: Purpose) -> Self {
        Self { size, batch_count, stack: Stack::default(), may_lack_d: false, purpose, has_product }
    }

    /// The matrices of a B.
    pub(crate) fn b_count(&self) -> usize {
        self.stack.groups.unwrap_or(self.batch_count)
    }

    /// The scales of a batch of this size, whose blocks have `height` rows.
    ///
    /// # Safety
    /// As [`Self::input`].
    pub(crate) unsafe fn scales<'a>(
        &self,
        scales: falchion_matrix,
        [count, rows, columns]: [usize; 3],
        height: usize,
        argument: &str,
    ) -> Outcome<Matrix<'a>> {
        let size = [rows.div_ceil(height), columns.div_ceil(BLOCK)];
        let has_elements = self.has_product && !self.size.contains(&0);
        // SAFETY: the caller vouches for the memory.
        unsafe {
            Self::new(size, count, true, if has_elements { self.purpose } else { Purpose::Plan })
                .input(scales, size, argument)
        }
    }

    pub(crate) fn address(&self, data: *const c_void, argument: &str) -> Outcome<u64> {
        let is_run = self.purpose == Purpose::Run && self.batch_count > 0 && !self.size.contains(&0);
        if data.is_null() && is_run && (self.has_product || !matches!(argument, "a" | "b" | "up")) {
            return Err(invalid(argument, "its data is NULL"));
        }
        Ok(data.addr() as u64)
    }

    fn shape(&self, matrix: falchion_matrix, [rows, columns]: [usize; 2], argument: &str) -> Outcome<Shape> {
        let is_each_groups = match self.stack.is_along_k {
            true => matches!(argument, "c" | "d"),
            false => matches!(argument, "b" | "up") || argument == "outputs" && matrix.batch_stride != 0,
        };
        let count = if is_each_groups { self.b_count() } else { self.batch_count };
        Ok(matrix.shape(rows, columns, argument)?.batched(count, matrix.batch_stride))
    }

    /// # Safety
    /// If the result is run, its device memory is valid.
    pub(crate) unsafe fn input<'a>(
        &self,
        matrix: falchion_matrix,
        size: [usize; 2],
        argument: &str,
    ) -> Outcome<Matrix<'a>> {
        let (dtype, shape) = (decode(TYPES, matrix.dtype, "type", argument)?, self.shape(matrix, size, argument)?);
        // SAFETY: the caller vouches for the memory.
        Ok(unsafe { Matrix::from_raw(self.address(matrix.data, argument)?, dtype, shape) })
    }

    /// B or its second half, if it is packed weights of this size.
    ///
    /// # Safety
    /// As [`Self::input`].
    pub(crate) unsafe fn packed<'a>(
        &self,
        b: falchion_matrix,
        [rows, columns]: [usize; 2],
        flags: u32,
        argument: &str,
    ) -> Outcome<Option<PackedMatrix<'a>>> {
        let is_reordered = flags & FALCHION_REORDERED_B != 0;
        let Some(weights) = lookup(PACKINGS, b.dtype) else {
            return if is_reordered { Err(invalid("flags", "only a packed B can be reordered")) } else { Ok(None) };
        };
        if flags & FALCHION_SPARSE_A != 0 {
            return Err(invalid("flags", "packed weights multiply a dense A; leave FALCHION_SPARSE_A out"));
        }
        let shape =
            PackedShape::new(weights, rows, columns).batched(if b.batch_stride == 0 { 1 } else { self.b_count() });
        // SAFETY: the caller vouches for the memory.
        Ok(Some(unsafe { PackedMatrix::from_raw(self.address(b.data, argument)?, shape.reordered(is_reordered)) }))
    }

    /// Nothing if it is absent.
    ///
    /// # Safety
    /// As [`Self::input`].
    pub(crate) unsafe fn vector<'a>(&self, vector: falchion_vector, argument: &str) -> Outcome<Option<Matrix<'a>>> {
        if vector.dtype == 0 && vector.data.is_null() {
            return Ok(None);
        }
        let [m, n] = self.size;
        let sizes = [(FALCHION_PER_MATRIX, (1, 1)), (FALCHION_PER_ROW, (m, 1)), (FALCHION_PER_COLUMN, (1, n))];
        let (rows, columns) = decode(&sizes, vector.axis, "axis", argument)?;
        let shape = Shape::new(rows, columns, Layout::Row).batched(self.b_count(), vector.batch_stride);
        let dtype = decode(TYPES, vector.dtype, "type", argument)?;
        // SAFETY: the caller vouches for the memory.
        Ok(Some(unsafe { Matrix::from_raw(self.address(vector.data, argument)?, dtype, shape) }))
    }

    /// # Safety
    /// As [`Self::input`].
    pub(crate) unsafe fn output<'a>(
        &self,
        matrix: falchion_matrix,
        size: [usize; 2],
        argument: &str,
    ) -> Outcome<MatrixMut<'a>> {
        let (dtype, shape) = (decode(TYPES, matrix.dtype, "type", argument)?, self.shape(matrix, size, argument)?);
        if argument == "d" && matrix.data.is_null() && self.may_lack_d {
            return Ok(MatrixMut::placeholder(dtype, shape));
        }
        // A reduction over no terms is still written.
        if matrix.data.is_null() && self.purpose == Purpose::Run && !shape.is_empty() {
            return Err(invalid(argument, "its data is NULL"));
        }
        // SAFETY: the caller vouches for the memory.
        Ok(unsafe { MatrixMut::from_raw(matrix.data.addr() as u64, dtype, shape) })
    }

    /// An input of D's size, or `None` if it is D itself.
    ///
    /// # Safety
    /// As [`Self::input`].
    pub(crate) unsafe fn unless_output<'a>(
        &self,
        matrix: falchion_matrix,
        d: falchion_matrix,
        size: [usize; 2],
        argument: &str,
    ) -> Outcome<Option<Matrix<'a>>> {
        if matrix.data != d.data || matrix.data.is_null() {
            // SAFETY: the caller vouches for the memory.
            return unsafe { self.input(matrix, size, argument) }.map(Some);
        }
        if matrix.dtype == d.dtype && self.shape(matrix, size, argument)? == self.shape(d, size, "d")? {
            return Ok(None);
        }
        Err(invalid(argument, "it has d's address but not its type or strides; make it a copy of `d`"))
    }

    /// The C that a beta other than 0 needs, or `None` if it is D itself.
    ///
    /// # Safety
    /// As [`Self::input`].
    pub(crate) unsafe fn source<'a>(
        &self,
        c: falchion_matrix,
        d: falchion_matrix,
        size: [usize; 2],
    ) -> Outcome<Option<Matrix<'a>>> {
        if c.dtype == 0 {
            return Err(invalid("c", "beta is not 0, so set it; it may be `d`"));
        }
        // SAFETY: the caller vouches for the memory.
        unsafe { self.unless_output(c, d, size, "c") }
    }
}

/// Matrices that each have their own size, and need data if they have elements.
#[derive(Clone, Copy)]
pub(crate) struct Views(pub Purpose);

impl Views {
    pub(crate) fn of(self, [count, rows, columns]: [usize; 3]) -> Matrices {
        Matrices::new([rows, columns], count, true, self.0)
    }

    /// `size` is the batch's, then the rows and the columns.
    ///
    /// # Safety
    /// As [`Matrices::input`].
    pub(crate) unsafe fn input<'a>(
        self,
        matrix: falchion_matrix,
        size: [usize; 3],
        argument: &str,
    ) -> Outcome<Matrix<'a>> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.of(size).input(matrix, [size[1], size[2]], argument) }
    }

    /// # Safety
    /// As [`Matrices::input`].
    pub(crate) unsafe fn output<'a>(
        self,
        matrix: falchion_matrix,
        size: [usize; 3],
        argument: &str,
    ) -> Outcome<MatrixMut<'a>> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.of(size).output(matrix, [size[1], size[2]], argument) }
    }
}

/// `matrix`, or its conjugate if `flags` has `flag`.
pub(crate) fn conjugated_by(flags: u32, flag: u32, matrix: Matrix<'_>) -> Matrix<'_> {
    if flags & flag != 0 { matrix.conjugated() } else { matrix }
}
