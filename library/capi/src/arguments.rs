//! Reads what C passes by pointer.

use std::ffi::{CStr, c_char};
use std::{mem, ptr, slice};

use crate::status::{Outcome, invalid};

/// No struct will grow to this, so a larger size is a field that was never set.
const MAX_STRUCT_BYTES: usize = 4096;

pub(crate) fn check_pointer<T>(pointer: *const T, argument: &str) -> Outcome {
    match pointer {
        _ if pointer.is_null() => Err(invalid(argument, "it is NULL")),
        _ if !pointer.is_aligned() => Err(invalid(argument, "it is misaligned")),
        _ => Ok(()),
    }
}

/// A struct whose first field is its size. Zero is a value of every field.
pub(crate) trait Growing: Sized {
    /// Its size in the header that first had it.
    const FIRST_BYTES: usize = size_of::<Self>();
}

/// Checks the size that a caller gives for a `T`, whose header may be older or newer than this library.
pub(crate) fn check_size<T: Growing>(size: usize, argument: &str) -> Outcome {
    let reason = || format!("its size is given as {size}, but it has {} bytes; use sizeof", size_of::<T>());
    let is_known = size == T::FIRST_BYTES || (size_of::<T>()..=MAX_STRUCT_BYTES).contains(&size);
    is_known.then_some(()).ok_or_else(|| invalid(argument, reason()))
}

/// Zeroes a struct, but for its size and what `fill` sets.
///
/// # Safety
/// `pointer` is null, or writable for `size` bytes.
pub(crate) unsafe fn clear<T: Growing>(
    pointer: *mut T,
    size: usize,
    argument: &str,
    fill: impl FnOnce(&mut T),
) -> Outcome {
    check_pointer(pointer, argument)?;
    check_size::<T>(size, argument)?;
    // SAFETY: the caller vouches for `size` bytes.
    unsafe {
        let mut own = mem::zeroed();
        fill(&mut own);
        pointer.cast::<u8>().write_bytes(0, size);
        pointer.cast::<u8>().copy_from(ptr::from_ref(&own).cast(), size.min(size_of::<T>()));
        pointer.cast::<usize>().write(size);
    }
    Ok(())
}

/// A copy of the caller's struct, with zeros in the fields that its header lacks.
///
/// # Safety
/// `pointer` is null, or readable for the size in its first field.
pub(crate) unsafe fn sized<T: Growing>(pointer: *const T, argument: &str) -> Outcome<T> {
    check_pointer(pointer, argument)?;
    // SAFETY: the size comes first in every version.
    let size = unsafe { pointer.cast::<usize>().read() };
    check_size::<T>(size, argument)?;
    // SAFETY: the caller vouches for `size` bytes, and no more than a `T` are copied.
    unsafe {
        let (known, newer) = slice::from_raw_parts(pointer.cast::<u8>(), size).split_at(size.min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(invalid(
                argument,
                "it sets fields that this version of the library lacks; upgrade the library",
            ));
        }
        let mut own: T = mem::zeroed();
        ptr::from_mut(&mut own).cast::<u8>().copy_from(known.as_ptr(), known.len());
        Ok(own)
    }
}

/// # Safety
/// `pointer` is null, or a C string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(pointer: *const c_char, argument: &str) -> Outcome<&'a str> {
    check_pointer(pointer, argument)?;
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| invalid(argument, "it is not UTF-8"))
}
