//! The process's one handle for each GPU. Its locks are taken only by threads that are detached from Python.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use falchion::{Handle, Kernel, OnStream, Result};

struct Handles {
    by_device: BTreeMap<usize, Handle>,
    /// The kernels of the specs that were compiled, which a later handle gets too.
    added: Vec<&'static [Kernel]>,
}

static HANDLES: RwLock<Handles> = RwLock::new(Handles { by_device: BTreeMap::new(), added: Vec::new() });

fn write() -> RwLockWriteGuard<'static, Handles> {
    HANDLES.write().unwrap_or_else(PoisonError::into_inner)
}

/// Does `work` with the handle of `device`, whose context may become current.
pub fn with<T>(device: usize, work: impl FnOnce(&Handle) -> Result<T>) -> Result<T> {
    loop {
        if let Some(handle) = HANDLES.read().unwrap_or_else(PoisonError::into_inner).by_device.get(&device) {
            return work(handle);
        }
        change(device, |_| Ok(()))?;
    }
}

/// The same, while no other thread uses any handle.
pub fn change<T>(device: usize, work: impl FnOnce(&mut Handle) -> Result<T>) -> Result<T> {
    let Handles { by_device, added } = &mut *write();
    if let Some(handle) = by_device.get_mut(&device) {
        return work(handle);
    }
    let mut handle = Handle::new(&falchion::context(device)?.default_stream())?;
    added.iter().for_each(|kernels| handle.dispatcher_mut().add_kernels(kernels));
    work(by_device.entry(device).or_insert(handle))
}

/// Does `work` on one of PyTorch's streams.
///
/// # Safety
/// `stream` is a live stream of the device's primary context.
#[expect(unsafe_code)]
pub unsafe fn on_stream<T>(
    device: usize,
    stream: usize,
    work: impl FnOnce(&Handle, OnStream<'_>) -> Result<T>,
) -> Result<T> {
    with(device, |handle| {
        // SAFETY: the caller vouches for it.
        let stream = unsafe { handle.stream().context().wrap_borrowed_stream(ptr::without_provenance_mut(stream)) };
        work(handle, handle.on(&stream))
    })
}

/// Adds kernels to the choice on every GPU.
pub fn add_kernels(kernels: &'static [Kernel]) {
    let Handles { by_device, added } = &mut *write();
    by_device.values_mut().for_each(|handle| handle.dispatcher_mut().add_kernels(kernels));
    added.retain(|earlier| !ptr::eq(*earlier, kernels));
    added.push(kernels);
}
