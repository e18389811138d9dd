//! Many matrix products in one launch.

use std::ffi::c_void;
use std::mem::offset_of;
use std::slice;

use falchion::{DataType, Dispatcher, GroupRows, GroupedGemm, Layout, Matrix, Operation, Shape};

use crate::arguments::{Growing, check_pointer, sized};
use crate::call::{self, Descriptor, Purpose};
use crate::matrices::{Stack, Views};
use crate::status::{Outcome, falchion_status, invalid};
use crate::{
    FALCHION_NO_DEPENDENT_LAUNCH, falchion_choice, falchion_gemm, falchion_handle, falchion_matrix, falchion_plan,
};

/// How a grouped product's groups are given.
pub type falchion_grouping = u32;
/// `products` has a product for each group.
pub const FALCHION_LISTED: falchion_grouping = 0;
/// They are stacked, and `rows` is a host array of `size_t` with how many rows each has.
pub const FALCHION_COUNTS: falchion_grouping = 1;
/// They are stacked, and `rows` is a host array of `size_t` with the row after each one's last.
pub const FALCHION_ENDS: falchion_grouping = 2;
/// As FALCHION_COUNTS, in `int32_t` that the kernel reads on the device and keeps within the stack.
pub const FALCHION_DEVICE_COUNTS: falchion_grouping = 3;
/// As FALCHION_ENDS, in `int32_t` that the kernel reads on the device and keeps within the stack.
pub const FALCHION_DEVICE_ENDS: falchion_grouping = 4;

/// Among a grouped product's flags: the groups divide k, and `rows` counts B's. A and B are single matrices, and the
/// `batch_stride` of C and D leads from one group's to the next.
pub const FALCHION_ALONG_K: u32 = 64;

/// The library's limit, which is checked here before any array is read.
const MAX_GROUPS: usize = 1 << 16;

/// A `falchion_gemm` for each group, in f16, bf16 or fp8. Start it with `falchion_grouped_gemm_init`.
#[repr(C)]
pub struct falchion_grouped_gemm {
    /// The size of this struct as the caller was compiled.
    pub size: usize,
    /// How many groups there are, up to 65,536.
    pub group_count: usize,
    /// An array of listed products, or the one of a stack. Each has a `batch_count` of 1 and pins nothing. A stack's
    /// m counts all its rows, and the `batch_stride` of B and of a vector leads from one group's to the next.
    pub products: *const falchion_gemm,
    /// A number for each group of a stack. Rows past the last group are left as they are.
    pub rows: *const c_void,
    /// How the groups are given.
    pub grouping: falchion_grouping,
    /// FALCHION_NO_DEPENDENT_LAUNCH and FALCHION_ALONG_K, joined with `|`.
    pub flags: u32,
    /// What is pinned.
    pub choice: falchion_choice,
    /// The row of A for each of a stack's m rows, on the device. One that is outside A gives zeros.
    pub indices: *const i32,
    /// The rows of the A that `indices` picks from. Rows are gathered if either is set.
    pub a_rows: usize,
}

impl falchion_grouped_gemm {
    /// # Safety
    /// As [`Descriptor::operation`].
    unsafe fn rows(&self, purpose: Purpose) -> Outcome<Option<GroupRows<'_>>> {
        let Self { group_count, rows, .. } = *self;
        let on_host = || -> Outcome<&[usize]> {
            if group_count == 0 {
                return Ok(&[]);
            }
            check_pointer(rows.cast::<usize>(), "rows")?;
            // SAFETY: the caller vouches for the array.
            Ok(unsafe { slice::from_raw_parts(rows.cast(), group_count) })
        };
        let on_device = || {
            if rows.is_null() && group_count > 0 && purpose == Purpose::Run {
                return Err(invalid("rows", "it is NULL"));
            }
            // SAFETY: the caller vouches for the memory.
            Ok(unsafe { Matrix::from_raw(rows.addr() as u64, DataType::S32, Shape::new(1, group_count, Layout::Row)) })
        };
        Ok(Some(match self.grouping {
            FALCHION_LISTED if rows.is_null() => return Ok(None),
            FALCHION_LISTED => return Err(invalid("grouping", "`rows` is set, so say what it holds")),
            FALCHION_COUNTS => GroupRows::Counts(on_host()?),
            FALCHION_ENDS => GroupRows::Ends(on_host()?),
            FALCHION_DEVICE_COUNTS => GroupRows::DeviceCounts(on_device()?),
            FALCHION_DEVICE_ENDS => GroupRows::DeviceEnds(on_device()?),
            other => {
                return Err(invalid("grouping", format_args!("{other} is unknown; use a constant from falchion.h")));
            }
        }))
    }
}

impl Growing for falchion_grouped_gemm {
    const FIRST_BYTES: usize = offset_of!(Self, indices);
}

impl Descriptor for falchion_grouped_gemm {
    const ARGUMENT: &str = "grouped";

    fn set_defaults(&mut self) {}

    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_>> {
        let Self { group_count, products, flags, .. } = *self;
        if group_count > MAX_GROUPS {
            return Err(invalid("group_count", format_args!("{group_count} is past the limit of {MAX_GROUPS}")));
        }
        if flags & !(FALCHION_NO_DEPENDENT_LAUNCH | FALCHION_ALONG_K) != 0 {
            return Err(invalid("flags", format_args!("{flags:#x} has bits that a grouped product does not take")));
        }
        let (is_along_k, is_gathered) = (flags & FALCHION_ALONG_K != 0, !self.indices.is_null() || self.a_rows > 0);
        let stack = Stack { groups: Some(group_count), is_along_k, a_rows: is_gathered.then_some(self.a_rows) };
        // SAFETY: the caller vouches for every pointer that is followed here. Each product is as long as it says.
        unsafe {
            let mut next = products;
            let mut product = |stack| {
                let gemm = sized(next, "products")?;
                next = next.wrapping_byte_add(gemm.size);
                gemm.product(dispatcher, purpose, stack)
            };
            let grouped = match (self.rows(purpose)?, is_along_k, is_gathered) {
                (Some(rows), false, false) => GroupedGemm::stacked(product(stack)?, rows),
                (Some(rows), true, false) => GroupedGemm::along_k(product(stack)?, rows),
                (Some(rows), false, true) => {
                    let (indices, size) =
                        (falchion_matrix::integers(self.indices), [1, 1, sized(products, "products")?.m]);
                    GroupedGemm::gathered(product(stack)?, rows, Views(purpose).input(indices, size, "indices")?)
                }
                (None, false, false) => {
                    let listed = (0..group_count).map(|_| product(Stack::default()));
                    GroupedGemm::listed(listed.collect::<Outcome<Vec<_>>>()?)
                }
                (None, true, _) => {
                    return Err(invalid("grouping", "FALCHION_ALONG_K needs `rows`; say what that holds"));
                }
                (.., true) => {
                    return Err(invalid("indices", "only a stack of rows is gathered; leave it and `a_rows` out"));
                }
            };
            let is_dependent = flags & FALCHION_NO_DEPENDENT_LAUNCH == 0;
            Ok(grouped.choice(self.choice.decode(dispatcher)?.dependent_launch(is_dependent)))
        }
    }
}

/// Sets `size`, and zeroes the rest.
///
/// # Safety
/// `size` is `sizeof *grouped`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_grouped_gemm_init(
    grouped: *mut falchion_grouped_gemm,
    size: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for it.
    unsafe { call::init(grouped, size) }
}

/// Says how `grouped` would run. Pointers to device memory may be NULL, which counts as fully aligned.
///
/// # Safety
/// The structs, and what they point to on the host, are valid during the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_grouped_gemm_plan(
    handle: *mut falchion_handle,
    grouped: *const falchion_grouped_gemm,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe { call::plan(handle, grouped, plan) }
}

/// Enqueues `grouped`, as `falchion_gemm_run` does. A graph that captures it needs none of the host's arrays.
///
/// # Safety
/// As `falchion_grouped_gemm_plan`. The device memory must hold what is described, until the work has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_grouped_gemm_run(
    handle: *mut falchion_handle,
    grouped: *const falchion_grouped_gemm,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    unsafe { call::run(handle, grouped, None, None) }
}

/// Enqueues `grouped` with the caller's workspace, as `falchion_gemm_run_with` does.
///
/// # Safety
/// As `falchion_grouped_gemm_run`. Nothing else may use the workspace until the work has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_grouped_gemm_run_with(
    handle: *mut falchion_handle,
    grouped: *const falchion_grouped_gemm,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run(handle, grouped, None, Some((workspace, workspace_bytes))) }
}

/// Enqueues `grouped` on any stream of the handle's GPU, where NULL is the legacy default stream. If `workspace` is
/// NULL, the handle provides one that no other stream or graph is using.
///
/// # Safety
/// As `falchion_grouped_gemm_run_with`. The stream need last only as long as the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_grouped_gemm_run_on(
    handle: *mut falchion_handle,
    grouped: *const falchion_grouped_gemm,
    stream: *mut c_void,
    workspace: *mut c_void,
    workspace_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { call::run_on(handle, grouped, stream, (workspace, workspace_bytes)) }
}
