//! The memory behind views, and how cudarc learns that a call uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ThreadId;

use cudarc::driver::{
    CudaEvent, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, DriverError, MappedBuffer,
    SyncOnDrop, UnifiedSlice, UnifiedView, UnifiedViewMut,
};

use crate::driver::{is_capturing, per_thread_owner};
use crate::{Error, Result};

mod sealed {
    pub trait Sealed {
        /// Whether its owner waits for its event on the host, and not in a stream.
        const IS_AWAITED_BY_HOST: bool;
    }
}

/// One of cudarc's slices or views, which own or borrow their memory. Any other `DevicePtr` may claim any address,
/// so it needs the unsafe [`Matrix::from_raw`](crate::Matrix::from_raw).
pub trait Buffer<T>: DevicePtr<T> + sealed::Sealed {}

/// A [`Buffer`] that can be written.
pub trait BufferMut<T>: Buffer<T> + DevicePtrMut<T> {}

impl<T, B: Buffer<T> + DevicePtrMut<T>> BufferMut<T> for B {}

macro_rules! buffers {
    ($is_awaited_by_host:literal: $($type:ty),*) => {$(
        impl<T> Buffer<T> for $type {}
        impl<T> sealed::Sealed for $type {
            const IS_AWAITED_BY_HOST: bool = $is_awaited_by_host;
        }
    )*};
}

buffers!(false: CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);
buffers!(true: UnifiedSlice<T>, UnifiedView<'_, T>, UnifiedViewMut<'_, T>);

impl Buffer<u8> for MappedBuffer {}
impl sealed::Sealed for MappedBuffer {
    const IS_AWAITED_BY_HOST: bool = true;
}

/// The event that a buffer's later users wait for. cudarc would record it when a view is dropped, which safe code can
/// skip, so each call does.
struct Tracker<'a> {
    event: &'a CudaEvent,
    stream: &'a CudaStream,
    /// The stream in which the buffer is freed.
    home: Arc<CudaStream>,
    is_awaited_by_host: bool,
    /// Whether a graph uses the buffer. Its replays are then recorded when the last view is dropped.
    is_captured: AtomicBool,
}

impl Tracker<'_> {
    /// Until a context has made a stream, cudarc takes all its work to be in order, and records nothing.
    fn is_needed(&self) -> bool {
        let is_managed = |stream: &CudaStream| stream.context().is_managing_stream_synchronization();
        self.is_awaited_by_host || is_managed(self.stream) || is_managed(&self.home)
    }

    /// cudarc waits for nothing if the buffer is of a second `CudaContext` for the same GPU, with no stream of its own.
    fn catch_up(&self) -> Result<(), DriverError> {
        let is_ordered = self.home.context().is_in_multi_stream_mode() || *self.home == *self.stream;
        if is_ordered { Ok(()) } else { self.stream.join(&self.home) }
    }

    fn record(&self) -> Result<(), DriverError> {
        // All views of a buffer share the event, which has to stay behind those on other streams too.
        self.stream.wait(self.event)?;
        self.event.record(self.stream)?;
        // cudarc looks at events only while a stream that the context made is alive, and the last may go at any time.
        let is_built_in = self.home.cu_stream().is_null() || per_thread_owner(&self.home).is_some();
        if is_built_in && *self.home != *self.stream { self.home.wait(self.event) } else { Ok(()) }
    }
}

impl Drop for Tracker<'_> {
    fn drop(&mut self) {
        if *self.is_captured.get_mut() && is_capturing(self.stream) == Ok(false) {
            self.stream.context().record_err(self.record());
        }
    }
}

#[derive(Clone)]
enum Origin<'a> {
    /// A buffer that `stream` has waited for. The thread tells one per-thread stream from another.
    Buffer {
        stream: &'a CudaStream,
        thread: Option<ThreadId>,
        tracker: Option<Arc<Tracker<'a>>>,
    },
    /// A buffer of another context than the stream's.
    Foreign,
    /// An address that the caller vouches for.
    Raw,
    Placeholder,
}

/// A range of device memory.
#[derive(Clone)]
pub struct Memory<'a> {
    pub address: u64,
    pub bytes: u64,
    origin: Origin<'a>,
}

impl<'a> Memory<'a> {
    pub const PLACEHOLDER: Self = Self { address: 0, bytes: u64::MAX, origin: Origin::Placeholder };
    const FOREIGN: Self = Self { address: 0, bytes: u64::MAX, origin: Origin::Foreign };

    pub fn raw(address: u64, bytes: u64) -> Self {
        Self { address, bytes, origin: Origin::Raw }
    }

    pub fn shared<T, B: Buffer<T>>(stream: &'a CudaStream, buffer: &'a B) -> Self {
        Self::of::<T, B>(stream, buffer.stream().clone(), buffer.num_bytes(), || buffer.device_ptr(stream))
    }

    pub fn exclusive<T, B: BufferMut<T>>(stream: &'a CudaStream, buffer: &'a mut B) -> Self {
        Self::of::<T, B>(stream, buffer.stream().clone(), buffer.num_bytes(), || buffer.device_ptr_mut(stream))
    }

    fn of<T, B: Buffer<T>>(
        stream: &'a CudaStream,
        home: Arc<CudaStream>,
        bytes: usize,
        borrow: impl FnOnce() -> (u64, SyncOnDrop<'a>),
    ) -> Self {
        if home.context() != stream.context() {
            return Self::FOREIGN;
        }
        let (address, mut guard) = borrow();
        let event = if let SyncOnDrop::Record(target) = &mut guard { target.take() } else { None };
        let (is_awaited_by_host, is_captured) = (B::IS_AWAITED_BY_HOST, false.into());
        let tracker =
            event.map(|(event, stream)| Arc::new(Tracker { event, stream, home, is_awaited_by_host, is_captured }));
        Self {
            address,
            bytes: bytes as u64,
            origin: Origin::Buffer { stream, thread: per_thread_owner(stream), tracker },
        }
    }
}

/// The memory that one call uses.
pub struct Uses<'a> {
    stream: &'a CudaStream,
    trackers: Vec<&'a Tracker<'a>>,
}

impl<'a> Uses<'a> {
    pub fn new(stream: &'a CudaStream) -> Self {
        Self { stream, trackers: Vec::new() }
    }

    /// The same for views that are made for one step of the call, out of those that this admits.
    pub fn apart(&self) -> Self {
        Self::new(self.stream)
    }

    /// The address of `memory`, if the call may use it.
    pub fn admit(&mut self, memory: &'a Memory<'a>, argument: &'static str) -> Result<u64> {
        let refuse = |reason: &str| Err(Error::InvalidArgument { argument, reason: reason.into() });
        match &memory.origin {
            Origin::Buffer { stream, thread, .. } if *stream != self.stream || *thread != per_thread_owner(stream) => {
                refuse("it was made for another stream; make it for the call's, or name its own with `Handle::on`")
            }
            Origin::Foreign => refuse("its buffer belongs to another GPU or context; copy it to the stream's"),
            Origin::Placeholder => refuse("a placeholder has no memory; plan with it, but run with a buffer"),
            Origin::Buffer { tracker, .. } => {
                self.trackers.extend(tracker.as_deref().filter(|tracker| tracker.is_needed()));
                Ok(memory.address)
            }
            Origin::Raw => Ok(memory.address),
        }
    }

    /// Runs `enqueue`, and keeps whoever uses or frees the memory next from overtaking what it enqueued.
    pub fn during(mut self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.trackers.is_empty() {
            return enqueue();
        }
        if is_capturing(self.stream)? {
            self.trackers.iter().for_each(|tracker| tracker.is_captured.store(true, Ordering::Relaxed));
            return enqueue();
        }
        // The views of a list's products are often parts of the same few buffers.
        self.trackers.sort_unstable_by_key(|tracker| tracker.event.cu_event());
        self.trackers.dedup_by_key(|tracker| tracker.event.cu_event());
        self.trackers.iter().try_for_each(|tracker| tracker.catch_up()).map_err(Error::driver("cuStreamWaitEvent"))?;
        let outcome = enqueue();
        let recorded = self.trackers.iter().try_for_each(|tracker| tracker.record());
        outcome.and(recorded.map_err(Error::driver("cuEventRecord")))
    }
}
