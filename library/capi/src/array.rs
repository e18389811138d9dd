//! Batches whose matrices each have an address of their own.

use std::ffi::c_void;

use falchion::num_complex::Complex64;
use falchion::{ArrayGemm, Dispatcher, MatrixArray, Operation};

use crate::arguments::Growing;
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::Matrices;
use crate::status::{Outcome, falchion_status, invalid};
use crate::vocabulary::*;
use crate::{falchion_choice, falchion_handle, falchion_matrix, falchion_plan};

/// D = alpha * A B + beta * D for each address of three arrays, as `cublasGemmBatchedEx` does it. Start it with
/// `falchion_array_gemm_init`. Each matrix's `data` is an array of `batch_count` pointers in device memory, which is read
/// when the kernel runs, and its `batch_stride` is zero. Each pointer is aligned to the size of an element.
#[repr(C)]
pub struct falchion_array_gemm {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// Rows of A and D.
    pub m: usize,
    /// Columns of B and D.
    pub n: usize,
    /// Columns of A and rows of B.
    pub k: usize,
    /// How many products there are.
    pub batch_count: usize,
    /// m x k.
    pub a: falchion_matrix,
    /// k x n.
    pub b: falchion_matrix,
    /// m x n. They are written, and share no element.
    pub d: falchion_matrix,
    /// Multiplies the product.
    pub alpha: f64,
    /// Multiplies what D holds.
    pub beta: f64,
    /// The imaginary part of alpha, if D is complex.
    pub alpha_imaginary: f64,
    /// That of beta.
    pub beta_imaginary: f64,
    /// FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_CONJUGATE_A and FALCHION_CONJUGATE_B, joined with `|`.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
    /// What is pinned.
    pub choice: falchion_choice,
}

impl Growing for falchion_array_gemm {}

impl Descriptor for falchion_array_gemm {
    const ARGUMENT: &str = "array";

    fn set_defaults(&mut self) {
        self.alpha = 1.0;
    }

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let Self { m, n, k, batch_count, flags, .. } = *self;
        if flags & !(FALCHION_NO_DEPENDENT_LAUNCH | FALCHION_CONJUGATE_A | FALCHION_CONJUGATE_B) != 0
            || self.reserved != 0
        {
            return Err(invalid(
                "flags",
                format_args!("{flags:#x}, or `reserved`, has bits that this product does not take"),
            ));
        }
        let alpha = Complex64::new(self.alpha, self.alpha_imaginary);
        let matrices = Matrices::new([m, n], batch_count, k > 0 && alpha != Complex64::ZERO, purpose);
        let array = |matrix: falchion_matrix, [rows, columns]: [usize; 2], conjugation: u32, argument| {
            if matrix.batch_stride != 0 {
                return Err(invalid(argument, "its array says where each matrix is; leave `batch_stride` at zero"));
            }
            let (dtype, shape) =
                (decode(TYPES, matrix.dtype, "type", argument)?, matrix.shape(rows, columns, argument)?);
            let array = MatrixArray::from_raw(matrices.address(matrix.data, argument)?, batch_count, dtype, shape);
            Ok(if flags & conjugation != 0 { array.conjugated() } else { array })
        };
        let (a, b) =
            (array(self.a, [m, k], FALCHION_CONJUGATE_A, "a")?, array(self.b, [k, n], FALCHION_CONJUGATE_B, "b")?);
        // SAFETY: the caller vouches for the arrays, their matrices and the kernel's name.
        let (product, choice) =
            unsafe { (ArrayGemm::new(a, b, array(self.d, [m, n], 0, "d")?), self.choice.decode(dispatcher)?) };
        let choice = choice.dependent_launch(flags & FALCHION_NO_DEPENDENT_LAUNCH == 0);
        Ok(product.alpha(alpha).accumulate(Complex64::new(self.beta, self.beta_imaginary)).choice(choice))
    }
}

/// Sets `size`, sets `alpha` to 1, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *array`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_array_gemm_init(array: *mut falchion_array_gemm, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(array, size) }
}

/// Says how `array` would run.
///
/// # Safety
/// As `falchion_gemm_plan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_array_gemm_plan(
    handle: *mut falchion_handle,
    array: *const falchion_array_gemm,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, array, plan) }
}

/// Enqueues `array` with the handle's own workspace.
///
/// # Safety
/// As `falchion_gemm_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_array_gemm_run(
    handle: *mut falchion_handle,
    array: *const falchion_array_gemm,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    unsafe { call::run(handle, array, None, None) }
}

/// Enqueues `array` with the caller's workspace.
///
/// # Safety
/// As `falchion_gemm_run_with`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_array_gemm_run_with(
    handle: *mut falchion_handle,
    array: *const falchion_array_gemm,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, array, None, Some((workspace, workspace_bytes))) }
}

/// Enqueues `array` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
/// NULL, the handle provides one that no other stream or graph is using.
///
/// # Safety
/// As `falchion_array_gemm_run_with`. The stream need last only as long as the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_array_gemm_run_on(
    handle: *mut falchion_handle,
    array: *const falchion_array_gemm,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, array, stream, (workspace, workspace_bytes)) }
}
