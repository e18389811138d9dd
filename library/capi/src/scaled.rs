//! fp8 with a scale for each block.

use std::ffi::c_void;

use falchion::{Dispatcher, Operation, Quantise};

use crate::arguments::Growing;
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::{BLOCK, Views};
use crate::status::{Outcome, falchion_status, invalid};
use crate::{falchion_handle, falchion_matrix};

pub(crate) fn height(rows: usize, argument: &str) -> Outcome<usize> {
    match rows {
        1 | BLOCK => Ok(rows),
        _ => Err(invalid(argument, format_args!("it is {rows}, but a block has 1 or {BLOCK} rows"))),
    }
}

/// The f32 scales of a product's blocks, each of which has 128 of k. The last blocks may be short, so the sizes here are
/// rounded up. A batch, or a stack's B, has scales for each matrix.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct falchion_block_scales {
    /// A's rows x k / 128.
    pub a: falchion_matrix,
    /// n / `b_rows` x k / 128, as a checkpoint's `weight_scale_inv` is.
    pub b: falchion_matrix,
    /// The same for `up`, with which each has half of n.
    pub up: falchion_matrix,
    /// How much of n a block of B has: 128 or 1.
    pub b_rows: usize,
    /// If it has a type, D is e4m3, and this gets a scale for each 128 of its rows' elements. C and a bias are then bf16,
    /// or f16 if A is that.
    pub d: falchion_matrix,
}

impl falchion_block_scales {
    /// Whether A and B have them.
    pub(crate) fn are_given(&self) -> bool {
        self.a.is_given() || self.b.is_given() || self.up.is_given()
    }

    pub(crate) fn b_height(&self) -> Outcome<usize> {
        if self.are_given() { height(self.b_rows, "blocks.b_rows") } else { Ok(1) }
    }
}

/// Turns f16 or bf16 into e4m3, with a scale for each block: its largest magnitude over 448. Start it with
/// `falchion_quantise_init`.
#[repr(C)]
pub struct falchion_quantise {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// Of `values` and `codes`.
    pub rows: usize,
    /// Of both. A block has 128 of them.
    pub columns: usize,
    /// How many matrices each of the three has.
    pub batch_count: usize,
    /// The rows of a block: 1 for activations, or 128.
    pub block_rows: usize,
    /// What is read.
    pub values: falchion_matrix,
    /// It is written.
    pub codes: falchion_matrix,
    /// `rows` / `block_rows` x `columns` / 128 of f32, each rounded up. It is written.
    pub scales: falchion_matrix,
}

impl Growing for falchion_quantise {}

impl Descriptor for falchion_quantise {
    const ARGUMENT: &str = "quantise";

    fn set_defaults(&mut self) {
        (self.batch_count, self.block_rows) = (1, 1);
    }

    unsafe fn operation(&self, _: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let (&Self { rows, columns, batch_count, .. }, views) = (self, Views(purpose));
        let blocks = [batch_count, rows.div_ceil(height(self.block_rows, "block_rows")?), columns.div_ceil(BLOCK)];
        // SAFETY: the caller vouches for the memory.
        unsafe {
            Ok(Quantise::new(
                views.input(self.values, [batch_count, rows, columns], "values")?,
                views.output(self.codes, [batch_count, rows, columns], "codes")?,
                views.output(self.scales, blocks, "scales")?,
            ))
        }
    }
}

/// Sets `size`, sets `batch_count` and `block_rows` to 1, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *quantise`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_quantise_init(quantise: *mut falchion_quantise, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(quantise, size) }
}

/// Enqueues `quantise` on any stream of the handle's GPU, where NULL is the legacy default stream. It needs no workspace.
///
/// # Safety
/// As `falchion_gemm_run_on`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_quantise_run_on(
    handle: *mut falchion_handle,
    quantise: *const falchion_quantise,
    stream: *mut c_void,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, quantise, Some(stream), None) }
}
