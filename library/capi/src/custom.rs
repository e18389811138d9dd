//! What a call gives a spec's own epilogue.

use std::ffi::c_char;
use std::slice;

use falchion::{Matrix, MatrixMut};

use crate::arguments::{check_pointer, text};
use crate::matrices::Matrices;
use crate::status::{Outcome, invalid};
use crate::{falchion_matrix, falchion_vector};

/// Far more than any epilogue has, so a larger count is a mistake.
const MAX_INPUTS: usize = 64;

/// A value for one of the names in a spec's own epilogue.
#[repr(C)]
pub struct falchion_input {
    /// The name.
    pub name: *const c_char,
    /// Its vector, if it has one.
    pub vector: falchion_vector,
    /// Otherwise its scalar.
    pub scalar: f64,
}

/// One of the matrices or outputs of a spec's own epilogue. A reduction's result is m x 1, 1 x n or 1 x 1.
#[repr(C)]
pub struct falchion_named_matrix {
    /// The name.
    pub name: *const c_char,
    /// Where it is. In a stack, a reduction over rows has a `batch_stride` from one group's result to the next.
    pub matrix: falchion_matrix,
    /// Its rows.
    pub rows: usize,
    /// Its columns.
    pub columns: usize,
}

/// The arrays of matrices and of outputs of a spec's own epilogue.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct falchion_named_matrices {
    /// Those that it reads.
    pub matrices: *const falchion_named_matrix,
    /// Those that it writes.
    pub outputs: *const falchion_named_matrix,
    /// How many `matrices` there are.
    pub matrix_count: u32,
    /// How many `outputs` there are.
    pub output_count: u32,
}

/// What a name stands for.
pub(crate) enum Named<'a> {
    Epilogue,
    Vector(Matrix<'a>),
    Scalar(f64),
    Matrix(Matrix<'a>),
    Output(MatrixMut<'a>),
}

/// # Safety
/// `first` is null, or has `count` elements during `'a`.
unsafe fn array<'a, T>(first: *const T, count: u32, [argument, counter]: [&str; 2]) -> Outcome<&'a [T]> {
    match count as usize {
        0 => Ok(&[]),
        count @ ..=MAX_INPUTS => {
            check_pointer(first, argument)?;
            // SAFETY: the caller vouches for it.
            Ok(unsafe { slice::from_raw_parts(first, count) })
        }
        count => Err(invalid(counter, format_args!("{count} is past the limit of {MAX_INPUTS}"))),
    }
}

impl Matrices {
    /// The epilogue's own name, if there is one, and those of its arguments.
    ///
    /// # Safety
    /// The strings and arrays are valid during `'a`. If the result is run, so is its device memory.
    pub(crate) unsafe fn named<'a>(
        &self,
        custom: *const c_char,
        (inputs, input_count): (*const falchion_input, u32),
        named: falchion_named_matrices,
    ) -> Outcome<Vec<(&'a str, Named<'a>)>> {
        let mut all = Vec::new();
        // SAFETY: the caller vouches for every pointer that is followed here.
        unsafe {
            if !custom.is_null() {
                all.push((text(custom, "custom")?, Named::Epilogue));
            }
            for input in array(inputs, input_count, ["inputs", "input_count"])? {
                let vector = self.vector(input.vector, "inputs")?;
                all.push((text(input.name, "inputs")?, vector.map_or(Named::Scalar(input.scalar), Named::Vector)));
            }
            for it in array(named.matrices, named.matrix_count, ["matrices", "matrix_count"])? {
                let matrix = self.input(it.matrix, [it.rows, it.columns], "matrices")?;
                all.push((text(it.name, "matrices")?, Named::Matrix(matrix)));
            }
            for it in array(named.outputs, named.output_count, ["outputs", "output_count"])? {
                let output = self.output(it.matrix, [it.rows, it.columns], "outputs")?;
                all.push((text(it.name, "outputs")?, Named::Output(output)));
            }
        }
        Ok(all)
    }
}
