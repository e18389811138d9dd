//! Packed weights: their values, and the form in which they are stored.

use std::ffi::c_void;
use std::{ptr, slice};

use falchion::{PackedMatrix, PackedShape};

use crate::arguments::check_pointer;
use crate::call::Purpose;
use crate::handle::on_stream;
use crate::matrices::Matrices;
use crate::status::{Outcome, falchion_status, invalid, report};
use crate::vocabulary::{PACKINGS, decode, falchion_packing};
use crate::{falchion_handle, falchion_matrix};

/// What packed weights are. Their bytes may be copied, but another release may arrange them differently.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct falchion_packed {
    /// The outputs, or n.
    pub rows: usize,
    /// The inputs, or k.
    pub columns: usize,
    /// The matrices, which follow each other.
    pub batch_count: usize,
    /// The size of all.
    pub bytes: usize,
    /// The size of what `falchion_packed_save` writes.
    pub saved_bytes: usize,
    /// A product's `b.dtype`.
    pub packing: falchion_packing,
    /// 1 if they have act-order, so that a product needs FALCHION_REORDERED_B.
    pub is_reordered: u32,
}

impl falchion_packed {
    /// # Safety
    /// `target` is null or writable.
    pub(crate) unsafe fn write(target: *mut Self, shape: PackedShape) -> Outcome {
        check_pointer(target, "packed")?;
        let packed = Self {
            rows: shape.rows(),
            columns: shape.columns(),
            batch_count: shape.batch_count(),
            bytes: shape.bytes(),
            saved_bytes: shape.saved_bytes(),
            packing: PACKINGS.iter().find(|known| known.1 == shape.weights()).expect("each has a number").0,
            is_reordered: shape.is_reordered().into(),
        };
        // SAFETY: the caller vouches for it.
        unsafe { target.write(packed) };
        Ok(())
    }

    /// # Safety
    /// `given` is null or readable.
    unsafe fn shape(given: *const Self) -> Outcome<PackedShape> {
        check_pointer(given, "packed")?;
        // SAFETY: the caller vouches for it.
        let Self { rows, columns, batch_count, packing, is_reordered, .. } = unsafe { *given };
        let shape = PackedShape::new(decode(PACKINGS, packing, "packing", "packed")?, rows, columns);
        Ok(shape.batched(batch_count).reordered(is_reordered != 0))
    }
}

/// # Safety
/// `data` is null, or readable for `count` bytes during `'a`.
unsafe fn bytes<'a>(data: *const c_void, count: usize, argument: &str) -> Outcome<&'a [u8]> {
    if count == 0 {
        return Ok(&[]);
    }
    check_pointer(data, argument)?;
    isize::try_from(count).map_err(|_| invalid(argument, format_args!("no memory holds {count} bytes")))?;
    // SAFETY: the caller vouches for it.
    Ok(unsafe { slice::from_raw_parts(data.cast(), count) })
}

/// # Safety
/// `target` is null, or writable for `room` bytes.
unsafe fn deliver(result: &[u8], target: *mut c_void, room: usize) -> Outcome {
    let (need, room) = (result.len(), if target.is_null() { 0 } else { room });
    if need > room {
        return Err(invalid("target", format_args!("it holds {room} bytes, but the result has {need}")));
    }
    if need > 0 {
        // SAFETY: the caller vouches for the target, and `result` is new.
        unsafe { ptr::copy_nonoverlapping(result.as_ptr(), target.cast(), need) };
    }
    Ok(())
}

/// Enqueues writing the values of the weights at `data` to `dense`, of f16, bf16 or f32 and `rows` x `columns`. In 16
/// bits they are those that a product multiplies. A NULL stream is the legacy default one.
///
/// # Safety
/// The device memory must hold what is described, and the two must not overlap, until the work has run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_dequantise(
    handle: *mut falchion_handle,
    packed: *const falchion_packed,
    data: *const c_void,
    dense: *const falchion_matrix,
    stream: *mut c_void,
) -> falchion_status {
    // SAFETY: the caller vouches for every pointer and address.
    report(|| unsafe {
        let shape = falchion_packed::shape(packed)?;
        check_pointer(dense, "dense")?;
        let size = [shape.rows(), shape.columns()];
        let matrices = Matrices::new(size, shape.batch_count(), true, Purpose::Run);
        let packed = PackedMatrix::from_raw(matrices.address(data, "data")?, shape);
        let dense = matrices.output(*dense, size, "dense")?;
        falchion_handle::with(handle, |handle| {
            on_stream(handle, Some(stream), |handle| Ok(handle.dequantise(&packed, dense)?))
        })
    })
}

/// Turns a host copy of packed weights into `saved_bytes` bytes at `target`, which every later release loads. It
/// needs no GPU.
///
/// # Safety
/// `data` has the weights' `bytes`, and `target` has `target_bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_packed_save(
    packed: *const falchion_packed,
    data: *const c_void,
    target: *mut c_void,
    target_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for every pointer.
    report(|| unsafe {
        let shape = falchion_packed::shape(packed)?;
        deliver(&shape.save(bytes(data, shape.bytes(), "data")?)?, target, target_bytes)
    })
}

/// Sets `packed` to what saved weights are. Unless `target` is NULL, it also writes their packed bytes there, on the
/// host. It needs no GPU.
///
/// # Safety
/// `saved` has `saved_bytes`, and `target` has `target_bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn falchion_packed_load(
    saved: *const c_void,
    saved_bytes: usize,
    packed: *mut falchion_packed,
    target: *mut c_void,
    target_bytes: usize,
) -> falchion_status {
    // SAFETY: the caller vouches for every pointer.
    report(|| unsafe {
        let saved = bytes(saved, saved_bytes, "saved")?;
        falchion_packed::write(packed, PackedShape::of_saved(saved)?)?;
        if target.is_null() { Ok(()) } else { deliver(&PackedShape::load(saved)?.1, target, target_bytes) }
    })
}
