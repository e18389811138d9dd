//! Rank updates, and triangular and symmetric products.

use std::ffi::c_void;

use falchion::num_complex::Complex64;
use falchion::{Blas3, Diagonal, Dispatcher, Fill, Kind, Operation, Side};

use crate::arguments::Growing;
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::{Matrices, conjugated_by};
use crate::status::{Outcome, falchion_status, invalid};
use crate::vocabulary::*;
use crate::{falchion_choice, falchion_handle, falchion_matrix, falchion_plan};

/// The product that a `falchion_blas3` computes.
pub type falchion_routine = u32;
/// One triangle of A A^T. A is n x k, and D is n x n.
pub const FALCHION_RANK_K: falchion_routine = 1;
/// One triangle of A B^T + B A^T. A and B are n x k, and D is n x n.
pub const FALCHION_RANK_2K: falchion_routine = 2;
/// A B or B A with a triangular A. B and D are m x n, and B may be a copy of `d`.
pub const FALCHION_TRMM: falchion_routine = 3;
/// A B or B A with a symmetric A. B and D are m x n.
pub const FALCHION_SYMM: falchion_routine = 4;

/// The triangle that is used, whatever the matrix's layout.
pub type falchion_fill = u32;
/// Where the row is at least the column.
pub const FALCHION_LOWER: falchion_fill = 0;
/// Where the column is at least the row.
pub const FALCHION_UPPER: falchion_fill = 1;

/// Where a triangular or symmetric A stands.
pub type falchion_side = u32;
/// A B, with A m x m.
pub const FALCHION_LEFT: falchion_side = 0;
/// B A, with A n x n.
pub const FALCHION_RIGHT: falchion_side = 1;

/// The diagonal of a triangular A.
pub type falchion_diagonal = u32;
/// It is in memory.
pub const FALCHION_NON_UNIT: falchion_diagonal = 0;
/// It is all ones, and is not read.
pub const FALCHION_UNIT: falchion_diagonal = 1;

const ROUTINES: Numbers<Kind> = &[
    (FALCHION_RANK_K, Kind::RankK),
    (FALCHION_RANK_2K, Kind::Rank2K),
    (FALCHION_TRMM, Kind::Trmm),
    (FALCHION_SYMM, Kind::Symm),
];
const FILLS: Numbers<Fill> = &[(FALCHION_LOWER, Fill::Lower), (FALCHION_UPPER, Fill::Upper)];
const SIDES: Numbers<Side> = &[(FALCHION_LEFT, Side::Left), (FALCHION_RIGHT, Side::Right)];
const DIAGONALS: Numbers<Diagonal> = &[(FALCHION_NON_UNIT, Diagonal::NonUnit), (FALCHION_UNIT, Diagonal::Unit)];

/// D = alpha * product + beta * C, for each matrix of a batch, in f32, f64, cf32 or cf64. Start it with
/// `falchion_blas3_init`.
/// The triangle that is not used is neither read nor written. A routine ignores the sizes and matrices that it lacks.
#[repr(C)]
pub struct falchion_blas3 {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// Which product.
    pub routine: falchion_routine,
    /// The triangle of D in a rank update, and otherwise of A.
    pub fill: falchion_fill,
    /// Of trmm and symm.
    pub side: falchion_side,
    /// Of trmm.
    pub diagonal: falchion_diagonal,
    /// Rows of D, except in a rank update.
    pub m: usize,
    /// Columns of D.
    pub n: usize,
    /// The rank of an update.
    pub k: usize,
    /// How many products there are.
    pub batch_count: usize,
    /// For its transpose, give the other layout, and for a triangular one the other fill too.
    pub a: falchion_matrix,
    /// Of A's type.
    pub b: falchion_matrix,
    /// Like D. It may be a copy of `d`.
    pub c: falchion_matrix,
    /// It is written.
    pub d: falchion_matrix,
    /// Multiplies the product.
    pub alpha: f64,
    /// Multiplies C.
    pub beta: f64,
    /// What to give up for speed.
    pub precision: falchion_precision,
    /// FALCHION_NO_DEPENDENT_LAUNCH, FALCHION_CONJUGATE_A, FALCHION_CONJUGATE_B and FALCHION_HERMITIAN, joined with `|`.
    pub flags: u32,
    /// What is pinned.
    pub choice: falchion_choice,
    /// The imaginary part of alpha, if D is complex.
    pub alpha_imaginary: f64,
    /// That of beta.
    pub beta_imaginary: f64,
}

impl Growing for falchion_blas3 {
    const FIRST_BYTES: usize = std::mem::offset_of!(Self, alpha_imaginary);
}

impl Descriptor for falchion_blas3 {
    const ARGUMENT: &str = "blas3";

    fn set_defaults(&mut self) {
        (self.alpha, self.batch_count) = (1.0, 1);
    }

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let Self { m, n, k, b, c, d, flags, .. } = *self;
        let (alpha, beta) =
            (Complex64::new(self.alpha, self.alpha_imaginary), Complex64::new(self.beta, self.beta_imaginary));
        if flags & !(FALCHION_NO_DEPENDENT_LAUNCH | FALCHION_CONJUGATE_A | FALCHION_CONJUGATE_B | FALCHION_HERMITIAN)
            != 0
        {
            return Err(invalid("flags", format_args!("{flags:#x} has bits that these routines do not take")));
        }
        let kind = decode(ROUTINES, self.routine, "routine", "routine")?;
        let (fill, side) = (decode(FILLS, self.fill, "fill", "fill")?, decode(SIDES, self.side, "side", "side")?);
        let diagonal = decode(DIAGONALS, self.diagonal, "diagonal", "diagonal")?;
        let (a_size, size) = match (kind, side) {
            (Kind::RankK | Kind::Rank2K, _) => ([n, k], [n, n]),
            (_, Side::Left) => ([m, m], [m, n]),
            (_, Side::Right) => ([n, n], [m, n]),
        };
        let matrices = Matrices::new(size, self.batch_count, a_size[1] > 0 && alpha != Complex64::ZERO, purpose);
        // SAFETY: the caller vouches for the memory and the kernel's name.
        unsafe {
            let (a, output) = (matrices.input(self.a, a_size, "a")?, matrices.output(d, size, "d")?);
            let (a, of_b) =
                (conjugated_by(flags, FALCHION_CONJUGATE_A, a), |b| conjugated_by(flags, FALCHION_CONJUGATE_B, b));
            let mut operation = match kind {
                Kind::RankK => Blas3::rank_k(fill, a, output),
                Kind::Rank2K => Blas3::rank_2k(fill, a, of_b(matrices.input(b, a_size, "b")?), output),
                _ => match (kind, matrices.unless_output(b, d, size, "b")?.map(of_b)) {
                    (_, None) if flags & FALCHION_CONJUGATE_B != 0 => {
                        return Err(invalid(
                            "flags",
                            "a B that is also D cannot be conjugated; give `d` memory of its own",
                        ));
                    }
                    (Kind::Trmm, Some(b)) => Blas3::trmm(side, fill, diagonal, a, b, output),
                    (Kind::Trmm, None) => Blas3::trmm_in_place(side, fill, diagonal, a, output),
                    (_, Some(b)) => Blas3::symm(side, fill, a, b, output),
                    (_, None) => return Err(invalid("b", "only trmm works in place; give `d` memory of its own")),
                },
            };
            if flags & FALCHION_HERMITIAN != 0 {
                operation = operation.hermitian();
            }
            if beta != Complex64::ZERO {
                operation = match matrices.source(c, d, size)? {
                    Some(c) => operation.complex_add(beta, c),
                    None => operation.complex_accumulate(beta),
                };
            }
            let choice = self.choice.decode(dispatcher)?.dependent_launch(flags & FALCHION_NO_DEPENDENT_LAUNCH == 0);
            let precision = decode(PRECISIONS, self.precision, "precision", "precision")?;
            Ok(operation.complex_alpha(alpha).precision(precision).choice(choice))
        }
    }
}

/// Sets `size`, sets `alpha` and `batch_count` to 1, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *blas3`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_blas3_init(blas3: *mut falchion_blas3, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(blas3, size) }
}

/// Says how `blas3` would run. A trmm counts as in place only if `b.data` and `d.data` are equal and not NULL.
///
/// # Safety
/// As `falchion_gemm_plan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_blas3_plan(
    handle: *mut falchion_handle,
    blas3: *const falchion_blas3,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, blas3, plan) }
}

/// Enqueues `blas3` with the handle's own workspace.
///
/// # Safety
/// As `falchion_gemm_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_blas3_run(
    handle: *mut falchion_handle,
    blas3: *const falchion_blas3,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    unsafe { call::run(handle, blas3, None, None) }
}

/// Enqueues `blas3` with the caller's workspace.
///
/// # Safety
/// As `falchion_gemm_run_with`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_blas3_run_with(
    handle: *mut falchion_handle,
    blas3: *const falchion_blas3,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, blas3, None, Some((workspace, workspace_bytes))) }
}

/// Enqueues `blas3` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
/// NULL, the handle provides one that no other stream or graph is using.
///
/// # Safety
/// As `falchion_blas3_run_with`. The stream need last only as long as the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_blas3_run_on(
    handle: *mut falchion_handle,
    blas3: *const falchion_blas3,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, blas3, stream, (workspace, workspace_bytes)) }
}
