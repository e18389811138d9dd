//! The way from tokens to their experts' rows, and back.

use std::ffi::c_void;

use falchion::{Combine, Dispatcher, Operation, Route};

use crate::arguments::Growing;
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::Views;
use crate::status::{Outcome, falchion_status};
use crate::{falchion_handle, falchion_matrix, falchion_plan};

/// Sorts the tokens' choices by expert and then by token, so that each has a row of a stack. One whose id is negative or
/// past the experts gets none. Its arrays are on the device. Start it with `falchion_route_init`.
#[repr(C)]
pub struct falchion_route {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// How many tokens there are.
    pub tokens: usize,
    /// The choices of each.
    pub top_k: usize,
    /// How many experts there are, up to 4,096.
    pub experts: usize,
    /// tokens x top_k of s32.
    pub ids: falchion_matrix,
    /// The same. It gets each choice's row, or -1.
    pub places: falchion_matrix,
    /// Gets the row after each expert's last, for FALCHION_DEVICE_ENDS.
    pub ends: *mut i32,
    /// Gets the token of each of tokens * top_k rows, or -1 past the last expert's, for a stack's `indices`.
    pub indices: *mut i32,
}

impl Growing for falchion_route {}

impl Descriptor for falchion_route {
    const ARGUMENT: &str = "route";

    fn set_defaults(&mut self) {}

    unsafe fn operation(&self, _: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let (&Self { tokens, top_k, experts, .. }, views) = (self, Views(purpose));
        // SAFETY: the caller vouches for the memory.
        unsafe {
            Ok(Route::new(
                views.input(self.ids, [1, tokens, top_k], "ids")?,
                views.output(falchion_matrix::integers(self.ends), [1, 1, experts], "ends")?,
                views.output(
                    falchion_matrix::integers(self.indices),
                    [1, 1, tokens.saturating_mul(top_k)],
                    "indices",
                )?,
                views.output(self.places, [1, tokens, top_k], "places")?,
            ))
        }
    }
}

/// Gives each token the sum of the rows that it chose, times their weights, in f32 and in the order of its choices.
/// Start it with `falchion_combine_init`.
#[repr(C)]
pub struct falchion_combine {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// How many tokens there are.
    pub tokens: usize,
    /// The choices of each.
    pub top_k: usize,
    /// Of `rows`. A place that is not among them adds nothing.
    pub row_count: usize,
    /// Of `rows` and `result`.
    pub columns: usize,
    /// Of f16 or bf16.
    pub rows: falchion_matrix,
    /// tokens x top_k of s32.
    pub places: falchion_matrix,
    /// If it has a type, tokens x top_k of f32 or of the rows' type.
    pub weights: falchion_matrix,
    /// tokens x columns, of the rows' type. It is written.
    pub result: falchion_matrix,
}

impl Growing for falchion_combine {}

impl Descriptor for falchion_combine {
    const ARGUMENT: &str = "combine";

    fn set_defaults(&mut self) {}

    unsafe fn operation(&self, _: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let (&Self { tokens, top_k, row_count, columns, weights, .. }, views) = (self, Views(purpose));
        // SAFETY: the caller vouches for the memory.
        unsafe {
            let sum = Combine::new(
                views.input(self.rows, [1, row_count, columns], "rows")?,
                views.input(self.places, [1, tokens, top_k], "places")?,
                views.output(self.result, [1, tokens, columns], "result")?,
            );
            Ok(if weights.is_given() { sum.weights(views.input(weights, [1, tokens, top_k], "weights")?) } else { sum })
        }
    }
}

/// Sets `size`, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *route`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_route_init(route: *mut falchion_route, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(route, size) }
}

/// Says what workspace `route` needs. Pointers to device memory may be NULL.
///
/// # Safety
/// The structs are valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_route_plan(
    handle: *mut falchion_handle,
    route: *const falchion_route,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, route, plan) }
}

/// Enqueues `route`, as `falchion_gemm_run_on` does.
///
/// # Safety
/// As that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_route_run_on(
    handle: *mut falchion_handle,
    route: *const falchion_route,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, route, stream, (workspace, workspace_bytes)) }
}

/// Sets `size`, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *combine`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_combine_init(combine: *mut falchion_combine, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(combine, size) }
}

/// Enqueues `combine` on any stream of the handle's GPU, where NULL is the legacy default stream. It needs no workspace.
///
/// # Safety
/// As `falchion_gemm_run_on`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_combine_run_on(
    handle: *mut falchion_handle,
    combine: *const falchion_combine,
    stream: *mut c_void,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, combine, Some(stream), None) }
}
