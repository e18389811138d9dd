//! Reads what C passes by pointer.

use std::ffi::{CStr, c_char};
use std::slice;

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

/// Checks the size that a caller gives for a `T`, whose header may be newer than this library.
pub(crate) fn check_size<T>(size: usize, argument: &str) -> Outcome {
    let reason = || format!("its size is given as {size}, but it has {} bytes; use sizeof", size_of::<T>());
    (size_of::<T>()..=MAX_STRUCT_BYTES).contains(&size).then_some(()).ok_or_else(|| invalid(argument, reason()))
}

/// Zeroes a struct, and sets its first field to its size.
///
/// # Safety
/// `pointer` is null, or writable for `size` bytes during `'a`. Zero is a value of every field.
pub(crate) unsafe fn cleared<'a, T>(pointer: *mut T, size: usize, argument: &str) -> Outcome<&'a mut T> {
    check_pointer(pointer, argument)?;
    check_size::<T>(size, argument)?;
    // SAFETY: the caller vouches for `size` bytes, which hold the struct.
    unsafe {
        pointer.cast::<u8>().write_bytes(0, size);
        pointer.cast::<usize>().write(size);
        Ok(&mut *pointer)
    }
}

/// A struct whose first field is its size.
///
/// # Safety
/// `pointer` is null, or readable for that size during `'a`.
pub(crate) unsafe fn sized<'a, T>(pointer: *const T, argument: &str) -> Outcome<&'a T> {
    check_pointer(pointer, argument)?;
    // SAFETY: the size comes first in every version.
    let size = unsafe { pointer.cast::<usize>().read() };
    check_size::<T>(size, argument)?;
    // SAFETY: the caller vouches for `size` bytes, and a `T` is no larger.
    let (known, newer) =
        unsafe { (&*pointer, slice::from_raw_parts(pointer.add(1).cast::<u8>(), size - size_of::<T>())) };
    if newer.iter().any(|&byte| byte != 0) {
        return Err(invalid(argument, "it sets fields that this version of the library lacks; upgrade the library"));
    }
    Ok(known)
}

/// # Safety
/// `pointer` is null, or a C string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(pointer: *const c_char, argument: &str) -> Outcome<&'a str> {
    check_pointer(pointer, argument)?;
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_str().map_err(|_| invalid(argument, "it is not UTF-8"))
}
