//! What every operation's functions do with its descriptor.

use std::ffi::c_void;

use falchion::{Dispatcher, Handle, Operation, Workspace};

use crate::arguments::{Growing, check_pointer, check_size, clear, sized};
use crate::handle::on_stream;
use crate::status::{Outcome, falchion_status, report};
use crate::{falchion_handle, falchion_plan};

/// Whether the operation will touch memory. A plan needs no addresses, though it heeds their alignment.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Plan,
    Run,
}

impl Growing for falchion_plan {}

/// A struct that describes an operation.
pub(crate) trait Descriptor: Growing {
    /// Its name as an argument.
    const ARGUMENT: &str;

    /// Sets the fields whose default is not zero.
    fn set_defaults(&mut self);

    /// # Safety
    /// Its strings and arrays are valid. If the result is run, so is its device memory.
    unsafe fn operation(&self, dispatcher: &Dispatcher, purpose: Purpose) -> Outcome<impl Operation + use<'_, Self>>;
}

/// # Safety
/// `given` is null, or writable for `size` bytes.
pub(crate) unsafe fn init<D: Descriptor>(given: *mut D, size: usize) -> falchion_status {
    // SAFETY: the caller vouches for it.
    report(|| unsafe { clear(given, size, D::ARGUMENT, D::set_defaults) })
}

/// # Safety
/// Each pointer is null or valid, and a struct has as many bytes as it says.
unsafe fn with<D: Descriptor>(
    handle: *mut falchion_handle,
    given: *const D,
    work: impl FnOnce(&Handle, &D) -> Outcome,
) -> falchion_status {
    // SAFETY: the caller vouches for both.
    report(|| unsafe {
        let given = sized(given, D::ARGUMENT)?;
        falchion_handle::with(handle, |handle| work(handle, &given))
    })
}

/// # Safety
/// As [`with`] and [`Descriptor::operation`].
pub(crate) unsafe fn plan<D: Descriptor>(
    handle: *mut falchion_handle,
    given: *const D,
    plan: *mut falchion_plan,
) -> falchion_status {
    // SAFETY: the caller vouches for all three.
    unsafe {
        with(handle, given, |handle, given| {
            let operation = given.operation(handle.dispatcher(), Purpose::Plan)?;
            check_pointer(plan, "plan")?;
            let size = plan.cast::<usize>().read();
            check_size::<falchion_plan>(size, "plan")?;
            let found = falchion_plan::of(&handle.plan(&operation)?, size);
            plan.cast::<u8>().write_bytes(0, size);
            plan.write(found);
            Ok(())
        })
    }
}

/// Runs on `stream`, or else on the handle's own, and likewise with the caller's workspace and its size.
///
/// # Safety
/// As [`with`] and [`Descriptor::operation`]. The stream is alive, and nothing else may use the workspace until
/// the work has run.
pub(crate) unsafe fn run<D: Descriptor>(
    handle: *mut falchion_handle,
    given: *const D,
    stream: Option<*mut c_void>,
    workspace: Option<(*mut c_void, usize)>,
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe {
        with(handle, given, |handle, given| {
            let operation = given.operation(handle.dispatcher(), Purpose::Run)?;
            on_stream(handle, stream, |handle| {
                let Some((address, bytes)) = workspace else { return Ok(handle.run(&operation)?) };
                let bytes = if address.is_null() { 0 } else { bytes };
                Ok(handle.run_with(&operation, &mut Workspace::from_raw(address.addr() as u64, bytes))?)
            })
        })
    }
}

/// The same on `stream`, with the handle's own workspace if the caller's is null.
///
/// # Safety
/// As [`run`].
pub(crate) unsafe fn run_on<D: Descriptor>(
    handle: *mut falchion_handle,
    given: *const D,
    stream: *mut c_void,
    workspace: (*mut c_void, usize),
) -> falchion_status {
    // SAFETY: the caller vouches for all of it.
    unsafe { run(handle, given, Some(stream), (!workspace.0.is_null()).then_some(workspace)) }
}
