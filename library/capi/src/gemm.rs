//! The general matrix product.

use std::ffi::{c_char, c_void};
use std::slice;

use falchion::{Dispatcher, Gemm, Layout, Matrix, Operation, Shape, SparseMatrix};

use crate::arguments::{check_pointer, text};
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::Matrices;
use crate::status::{Outcome, falchion_status, invalid};
use crate::vocabulary::*;
use crate::{falchion_choice, falchion_handle, falchion_matrix, falchion_plan};

/// Far more than any epilogue has, so a larger count is a mistake.
const MAX_INPUTS: usize = 64;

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

/// D = scale_d * activation(alpha * scale_a * scale_b * A B + beta * C + bias), for each matrix of a batch.
/// Start it with `falchion_gemm_init`. C is not read when beta is 0, nor A and B when alpha or k is,
/// unless a `custom` epilogue uses them regardless.
#[repr(C)]
pub struct falchion_gemm {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// Rows of A, C and D.
    pub m: usize,
    /// Columns of B, C and D.
    pub n: usize,
    /// Columns of A and rows of B.
    pub k: usize,
    /// How many products there are.
    pub batch_count: usize,
    /// m x k.
    pub a: falchion_matrix,
    /// k x n. Packed weights have their packing as the `dtype`, and any `batch_stride` but zero if they are a batch.
    pub b: falchion_matrix,
    /// m x n, of D's type. It may be a copy of `d`; otherwise nothing may share an element with D.
    pub c: falchion_matrix,
    /// m x n. It is written.
    pub d: falchion_matrix,
    /// Multiplies the product.
    pub alpha: f64,
    /// Multiplies C.
    pub beta: f64,
    /// Of D's type, or f32.
    pub bias: falchion_vector,
    /// A's f32 scale.
    pub scale_a: falchion_vector,
    /// B's f32 scale.
    pub scale_b: falchion_vector,
    /// The result's f32 scale.
    pub scale_d: falchion_vector,
    /// The function to apply, or zero.
    pub activation: falchion_activation,
    /// What to give up for speed.
    pub precision: falchion_precision,
    /// FALCHION_RESIDUAL, FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_SPARSE_A and FALCHION_REORDERED_B, joined with `|`.
    pub flags: u32,
    /// How many `inputs` there are.
    pub input_count: u32,
    /// The name of a spec's own epilogue to use in place of the built-in one, or NULL.
    pub custom: *const c_char,
    /// That epilogue's vectors and scalars.
    pub inputs: *const falchion_input,
    /// What is pinned.
    pub choice: falchion_choice,
}

/// Turns a descriptor's parts into views.
pub(crate) struct Views<'a> {
    gemm: &'a falchion_gemm,
    matrices: Matrices,
}

impl<'a> Views<'a> {
    /// `groups` are those of a stack, each of which has its own B and vectors.
    pub(crate) fn new(gemm: &'a falchion_gemm, purpose: Purpose, groups: Option<usize>) -> Self {
        let has_product = gemm.k > 0 && (gemm.alpha != 0.0 || !gemm.custom.is_null());
        let mut matrices = Matrices::new([gemm.m, gemm.n], gemm.batch_count, has_product, purpose);
        matrices.b_count = groups.unwrap_or(gemm.batch_count);
        Self { gemm, matrices }
    }

    /// # Safety
    /// As for [`Self::gemm`].
    unsafe fn vector(&self, vector: falchion_vector, argument: &str) -> Outcome<Option<Matrix<'a>>> {
        if vector.dtype == 0 && vector.data.is_null() {
            return Ok(None);
        }
        let falchion_gemm { m, n, .. } = *self.gemm;
        let sizes = [(FALCHION_PER_MATRIX, (1, 1)), (FALCHION_PER_ROW, (m, 1)), (FALCHION_PER_COLUMN, (1, n))];
        let (rows, columns) = decode(&sizes, vector.axis, "axis", argument)?;
        let shape = Shape::new(rows, columns, Layout::Row).batched(self.matrices.b_count, vector.batch_stride);
        let dtype = decode(TYPES, vector.dtype, "type", argument)?;
        // SAFETY: the caller vouches for the memory.
        Ok(Some(unsafe { Matrix::from_raw(self.matrices.address(vector.data, argument)?, dtype, shape) }))
    }

    /// # Safety
    /// The descriptor's strings and array are valid. If the result is run, so is its device memory.
    pub unsafe fn gemm(&self, dispatcher: &Dispatcher) -> Outcome<Gemm<'a>> {
        let given @ &falchion_gemm { m, n, k, a, b, c, d, beta, flags, .. } = self.gemm;
        if flags & !(FALCHION_RESIDUAL | FALCHION_NO_DEPENDENT_LAUNCH | FALCHION_SPARSE_A | FALCHION_REORDERED_B) != 0 {
            return Err(invalid("flags", format_args!("{flags:#x} has unknown bits; use constants from falchion.h")));
        }
        let matrices = &self.matrices;
        // SAFETY: the caller vouches for every pointer that is followed here.
        unsafe {
            let output = matrices.output(d, [m, n])?;
            let product = if let Some(weights) = matrices.packed(b, [n, k], flags)? {
                Gemm::packed(matrices.input(a, [m, k], "a")?, weights, output)
            } else if flags & FALCHION_SPARSE_A == 0 {
                Gemm::new(matrices.input(a, [m, k], "a")?, matrices.input(b, [k, n], "b")?, output)
            } else {
                let a =
                    SparseMatrix::from_raw(matrices.address(a.data, "a")?, decode(TYPES, a.dtype, "type", "a")?, m, k);
                Gemm::sparse(a, matrices.input(b, [k, n], "b")?, output)
            };
            let mut gemm = product
                .alpha(given.alpha)
                .precision(decode(PRECISIONS, given.precision, "precision", "precision")?)
                .choice(given.choice.decode(dispatcher)?.dependent_launch(flags & FALCHION_NO_DEPENDENT_LAUNCH == 0));
            if beta != 0.0 || !given.custom.is_null() && !c.data.is_null() {
                gemm = match matrices.source(c, d, [m, n])? {
                    Some(c) => gemm.add(beta, c),
                    None => gemm.accumulate(beta),
                };
            }
            if flags & FALCHION_RESIDUAL != 0 {
                gemm = gemm.residual();
            }
            if given.activation != 0 {
                gemm = gemm.activation(decode(ACTIVATIONS, given.activation, "activation", "activation")?);
            }
            for (vector, argument, attach) in [
                (given.bias, "bias", Gemm::bias as fn(_, _) -> _),
                (given.scale_a, "scale_a", Gemm::scale_a),
                (given.scale_b, "scale_b", Gemm::scale_b),
                (given.scale_d, "scale_d", Gemm::scale_d),
            ] {
                gemm = self.vector(vector, argument)?.into_iter().fold(gemm, attach);
            }
            self.with_custom(gemm)
        }
    }

    /// # Safety
    /// As for [`Self::gemm`].
    unsafe fn with_custom(&self, mut gemm: Gemm<'a>) -> Outcome<Gemm<'a>> {
        let (falchion_gemm { custom, inputs, .. }, count) = (self.gemm, self.gemm.input_count as usize);
        if count > MAX_INPUTS {
            return Err(invalid("input_count", format_args!("{count} is past the limit of {MAX_INPUTS}")));
        }
        // SAFETY: the caller vouches for every pointer that is followed here.
        unsafe {
            if !custom.is_null() {
                gemm = gemm.custom(text(*custom, "custom")?);
            }
            if count == 0 {
                return Ok(gemm);
            }
            check_pointer(*inputs, "inputs")?;
            for input in slice::from_raw_parts(*inputs, count) {
                let name = text(input.name, "inputs")?;
                gemm = match self.vector(input.vector, "inputs")? {
                    Some(vector) => gemm.vector(name, vector),
                    None => gemm.scalar(name, input.scalar),
                };
            }
        }
        Ok(gemm)
    }
}

impl Descriptor for falchion_gemm {
    const ARGUMENT: &str = "gemm";

    fn set_defaults(&mut self) {
        (self.alpha, self.batch_count) = (1.0, 1);
    }

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        // SAFETY: the caller vouches for it.
        unsafe { Views::new(self, purpose, None).gemm(dispatcher) }
    }
}

/// Sets `size`, sets `alpha` and `batch_count` to 1, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *gemm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_gemm_init(gemm: *mut falchion_gemm, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(gemm, size) }
}

/// Says how `gemm` would run. Its data pointers may be NULL, which counts as fully aligned.
///
/// # Safety
/// The structs, and the strings and the array that `gemm` points to, are valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_gemm_plan(
    handle: *mut falchion_handle,
    gemm: *const falchion_gemm,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three, and `plan` has as many bytes as it says.
    unsafe { call::plan(handle, gemm, plan) }
}

/// Enqueues `gemm` on the handle's stream, with the handle's own workspace. It may be captured into a graph.
///
/// # Safety
/// As `falchion_gemm_plan`. The device memory must hold what is described, until the work has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_gemm_run(
    handle: *mut falchion_handle,
    gemm: *const falchion_gemm,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    unsafe { call::run(handle, gemm, None, None) }
}

/// Enqueues `gemm` with the caller's workspace, of at least the plan's `workspace_bytes`. That needs no
/// alignment and no initial value.
///
/// # Safety
/// As `falchion_gemm_run`. Nothing else may use the workspace until the work has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_gemm_run_with(
    handle: *mut falchion_handle,
    gemm: *const falchion_gemm,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, gemm, None, Some((workspace, workspace_bytes))) }
}

/// Enqueues `gemm` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
/// NULL, the handle provides one that no other stream or graph is using.
///
/// # Safety
/// As `falchion_gemm_run_with`. The stream need last only as long as the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_gemm_run_on(
    handle: *mut falchion_handle,
    gemm: *const falchion_gemm,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, gemm, stream, (workspace, workspace_bytes)) }
}
