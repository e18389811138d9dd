//! The general matrix product.

use std::ffi::{c_char, c_void};
use std::mem::offset_of;

use falchion::num_complex::Complex64;
use falchion::{Dispatcher, Gemm, Operation, Pairing, ScaledMatrix, SparseMatrix};

use crate::arguments::Growing;
use crate::call::{self, Descriptor, Purpose};
use crate::custom::Named;
use crate::matrices::{BLOCK, Matrices, Stack, conjugated_by};
use crate::status::{Outcome, falchion_status, invalid};
use crate::vocabulary::*;
use crate::{
    falchion_block_scales, falchion_choice, falchion_handle, falchion_input, falchion_matrix, falchion_named_matrices,
    falchion_plan, falchion_vector,
};

const FLAGS: u32 = FALCHION_RESIDUAL
    | FALCHION_NO_DEPENDENT_LAUNCH
    | FALCHION_SPARSE_A
    | FALCHION_REORDERED_B
    | FALCHION_GATED
    | FALCHION_INTERLEAVED
    | FALCHION_CONJUGATE_A
    | FALCHION_CONJUGATE_B;

/// D = scale_d * activation(alpha * scale_a * scale_b * A B + beta * C + bias), for each matrix of a batch.
/// Start it with `falchion_gemm_init`. C is not read when beta is 0, nor A and B when alpha or k is,
/// unless a `custom` epilogue uses them regardless.
#[repr(C)]
pub struct falchion_gemm {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// Rows of A, C and D.
    pub m: usize,
    /// Columns of B, and unless FALCHION_GATED halves them, of C and D.
    pub n: usize,
    /// Columns of A and rows of B.
    pub k: usize,
    /// How many products there are.
    pub batch_count: usize,
    /// m x k.
    pub a: falchion_matrix,
    /// k x n. Packed weights have their packing as the `dtype`, and any `batch_stride` but zero if they are a batch.
    pub b: falchion_matrix,
    /// m x n, of D's type or its spec's. It may be a copy of `d`; otherwise nothing may share an element with D.
    pub c: falchion_matrix,
    /// m x n. It is written. Its data may be NULL if a `custom` epilogue has only other outputs.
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
    /// FALCHION_RESIDUAL, FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_SPARSE_A, FALCHION_REORDERED_B, FALCHION_GATED,
    /// FALCHION_INTERLEAVED, FALCHION_CONJUGATE_A and FALCHION_CONJUGATE_B, joined with `|`.
    pub flags: u32,
    /// How many `inputs` there are.
    pub input_count: u32,
    /// The name of a spec's own epilogue to use in place of the built-in one, or NULL.
    pub custom: *const c_char,
    /// That epilogue's vectors and scalars.
    pub inputs: *const falchion_input,
    /// What is pinned.
    pub choice: falchion_choice,
    /// If it has a type, the second half of B's columns, and `b` is the first. Each is k x n / 2.
    pub up: falchion_matrix,
    /// The `custom` epilogue's matrices and outputs.
    pub named: falchion_named_matrices,
    /// Block scales, if A and B are fp8 that has them.
    pub blocks: falchion_block_scales,
    /// The imaginary part of alpha, if D is complex.
    pub alpha_imaginary: f64,
    /// That of beta.
    pub beta_imaginary: f64,
}

impl Growing for falchion_gemm {
    const FIRST_BYTES: usize = offset_of!(Self, up);
}

impl falchion_gemm {
    /// A · B into D.
    ///
    /// # Safety
    /// As for [`Self::product`].
    unsafe fn bare<'a>(&self, matrices: &Matrices, columns: usize) -> Outcome<Gemm<'a>> {
        let Self { m, n, k, a, b, up, flags, blocks, .. } = *self;
        let (has_up, is_sparse) = (up.is_given(), flags & FALCHION_SPARSE_A != 0);
        let n = if has_up { n / 2 } else { n };
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let d = matrices.output(self.d, [m, columns], "d")?;
            let (rows, height) = (matrices.stack.a_rows.unwrap_or(m), blocks.b_height()?);
            let scaled_b = |b, scales, argument| -> Outcome<_> {
                let codes = matrices.input(b, [k, n], argument)?.transposed();
                Ok(ScaledMatrix::new(codes, matrices.scales(scales, [matrices.b_count(), n, k], height, "blocks")?))
            };
            let mut product = match matrices.packed(b, [n, k], flags, "b")? {
                None if is_sparse && !blocks.are_given() => {
                    let (address, dtype) = (matrices.address(a.data, "a")?, decode(TYPES, a.dtype, "type", "a")?);
                    Gemm::sparse(SparseMatrix::from_raw(address, dtype, m, k), matrices.input(b, [k, n], "b")?, d)
                }
                weights => {
                    let a = matrices.input(a, [rows, k], "a")?;
                    match weights {
                        None if !blocks.are_given() => {
                            let b = conjugated_by(flags, FALCHION_CONJUGATE_B, matrices.input(b, [k, n], "b")?);
                            Gemm::new(conjugated_by(flags, FALCHION_CONJUGATE_A, a), b, d)
                        }
                        None if !is_sparse => {
                            let scales = matrices.scales(blocks.a, [self.batch_count, rows, k], 1, "blocks")?;
                            Gemm::scaled(ScaledMatrix::new(a, scales), scaled_b(b, blocks.b, "b")?, d)
                        }
                        Some(weights) if !blocks.are_given() => Gemm::packed(a, weights, d),
                        _ => return Err(invalid("blocks", "packed and sparse matrices have none; leave them out")),
                    }
                }
            };
            if blocks.d.is_given() {
                product = product.quantised(matrices.output(blocks.d, [m, columns.div_ceil(BLOCK)], "blocks")?);
            }
            Ok(match has_up.then(|| matrices.packed(up, [n, k], flags, "up")).transpose()? {
                None => product,
                Some(Some(weights)) => product.packed_up(weights),
                Some(None) if blocks.are_given() => product.scaled_up(scaled_b(up, blocks.up, "up")?),
                Some(None) => product.up(matrices.input(up, [k, n], "up")?),
            })
        }
    }

    /// # Safety
    /// The descriptor's strings and arrays are valid during `'a`. If the result is run, so is its device memory.
    pub(crate) unsafe fn product<'a>(
        &self,
        dispatcher: &Dispatcher,
        purpose: Purpose,
        stack: Stack,
    ) -> Outcome<Gemm<'a>> {
        let Self { m, n, c, d, flags, .. } = *self;
        let (alpha, beta) =
            (Complex64::new(self.alpha, self.alpha_imaginary), Complex64::new(self.beta, self.beta_imaginary));
        let (has, is_custom) = (|flag| flags & flag != 0, !self.custom.is_null());
        if has(!FLAGS) {
            return Err(invalid("flags", format_args!("{flags:#x} has unknown bits; use constants from falchion.h")));
        }
        if has(FALCHION_INTERLEAVED) && (is_custom || !has(FALCHION_GATED)) {
            return Err(invalid("flags", "FALCHION_INTERLEAVED goes with FALCHION_GATED and the built-in epilogue"));
        }
        if (has(FALCHION_GATED) || self.up.dtype != 0) && n % 2 != 0 {
            return Err(invalid("n", format_args!("it is {n}, but it counts both halves, so it must be even")));
        }
        let columns = if has(FALCHION_GATED) { n / 2 } else { n };
        let mut matrices =
            Matrices::new([m, n], self.batch_count, self.k > 0 && (alpha != Complex64::ZERO || is_custom), purpose);
        (matrices.stack, matrices.may_lack_d) = (stack, self.named.output_count > 0);
        // SAFETY: the caller vouches for every pointer that is followed here.
        unsafe {
            let mut gemm = (self.bare(&matrices, columns)?)
                .complex_alpha(alpha)
                .precision(decode(PRECISIONS, self.precision, "precision", "precision")?)
                .choice(self.choice.decode(dispatcher)?.dependent_launch(!has(FALCHION_NO_DEPENDENT_LAUNCH)));
            if beta != Complex64::ZERO || is_custom && !c.data.is_null() {
                gemm = match matrices.source(c, d, [m, columns])? {
                    Some(c) => gemm.complex_add(beta, c),
                    None => gemm.complex_accumulate(beta),
                };
            }
            if has(FALCHION_RESIDUAL) {
                gemm = gemm.residual();
            }
            let activation = || decode(ACTIVATIONS, self.activation, "activation", "activation");
            if has(FALCHION_GATED) && !is_custom {
                gemm = gemm
                    .gated(activation()?, if has(FALCHION_INTERLEAVED) { Pairing::Adjacent } else { Pairing::Halves });
            } else if self.activation != 0 {
                gemm = gemm.activation(activation()?);
            }
            for (vector, argument, attach) in [
                (self.bias, "bias", Gemm::bias as fn(_, _) -> _),
                (self.scale_a, "scale_a", Gemm::scale_a),
                (self.scale_b, "scale_b", Gemm::scale_b),
                (self.scale_d, "scale_d", Gemm::scale_d),
            ] {
                gemm = matrices.vector(vector, argument)?.into_iter().fold(gemm, attach);
            }
            let named = matrices.named(self.custom, (self.inputs, self.input_count), self.named)?;
            Ok(named.into_iter().fold(gemm, |gemm, (name, named)| match named {
                Named::Epilogue => gemm.custom(name),
                Named::Vector(vector) => gemm.vector(name, vector),
                Named::Scalar(value) => gemm.scalar(name, value),
                Named::Matrix(matrix) => gemm.matrix(name, matrix),
                Named::Output(output) => gemm.output(name, output),
            }))
        }
    }
}

impl Descriptor for falchion_gemm {
    const ARGUMENT: &str = "gemm";

    fn set_defaults(&mut self) {
        (self.alpha, self.batch_count) = (1.0, 1);
    }

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        // SAFETY: the caller vouches for it.
        unsafe { self.product(dispatcher, purpose, Stack::default()) }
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
