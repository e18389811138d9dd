//! A GPU as the profiler uses it: one stream, the profiler's own kernels, and waits that end.
#![expect(unsafe_code, reason = "calls the CUDA driver")]

mod info;
mod memory;
pub mod models;
mod programs;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaGraph, CudaStream};
use once_cell::unsync::OnceCell;

pub use info::{GpuInfo, devices};
pub use memory::{Buffer, Placement, Region, Workspace};
pub use programs::{Function, Images, Module};

use super::error::During;
use super::verify::Inspector;
use super::{Error, Result};

/// One stream of one GPU. Threads each open their own.
pub struct Gpu {
    info: GpuInfo,
    stream: Arc<CudaStream>,
    programs: Module,
    /// The freed memory that the device's pool kept before this was opened.
    retained_before: u64,
    inspector: OnceCell<Inspector>,
    /// Zeros that are read to empty the L2.
    ballast: OnceCell<Buffer>,
    placement: Cell<Placement>,
    patience: Cell<Duration>,
    /// The longest that the work enqueued since the last wait could honestly take.
    expected_seconds: Cell<f64>,
    /// The contenders that were started last.
    suspects: RefCell<String>,
}

impl Gpu {
    /// Opens a stream on the device's primary context.
    pub fn open(ordinal: usize) -> Result<Self> {
        let info = info::query(ordinal)?;
        let context = falchion::context(ordinal).map_err(|error| Error::NoGpu(error.to_string()))?;
        // SAFETY: each buffer is used on the one stream that allocated it. The events would break
        // graph capture.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream().during("cuStreamCreate")?;
        Ok(Self {
            programs: Module::load(&context, info.compute_capability, programs::ENGINE)?,
            retained_before: memory::retain_freed_memory(&context, memory::RETAINED_BYTES)?,
            info,
            stream,
            inspector: OnceCell::new(),
            ballast: OnceCell::new(),
            placement: Cell::new(Placement::Guarded),
            patience: Cell::new(Duration::from_secs(10)),
            expected_seconds: Cell::new(0.0),
            suspects: RefCell::default(),
        })
    }

    /// What the device is.
    pub fn info(&self) -> &GpuInfo {
        &self.info
    }

    /// The stream that all work goes to.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Sets how operands are allocated from now on.
    pub fn set_placement(&self, placement: Placement) {
        self.placement.set(placement);
    }

    /// Sets how long a wait may outlast the work's expected time before it counts as a hang.
    pub fn set_patience(&self, patience: Duration) {
        self.patience.set(patience);
    }

    /// Lets the next wait take this much longer.
    pub fn expect_seconds(&self, seconds: f64) {
        self.expected_seconds.set(self.expected_seconds.get() + seconds);
    }

    /// Waits for the stream, but not for ever.
    pub fn finish(&self) -> Result<()> {
        let seconds = self.patience.get().as_secs_f64() + self.expected_seconds.take();
        let start = Instant::now();
        while !self.is_idle()? {
            match start.elapsed() {
                waited if waited.as_secs_f64() > seconds => return Err(Error::Hang { seconds }),
                waited if waited > Duration::from_millis(2) => std::thread::sleep(Duration::from_micros(100)),
                _ => std::thread::yield_now(),
            }
        }
        Ok(())
    }

    /// Whether the stream has drained; an error if a kernel has faulted.
    pub fn is_idle(&self) -> Result<bool> {
        self.bind()?;
        // SAFETY: the stream lives as long as `self`.
        match unsafe { sys::cuStreamQuery(self.stream.cu_stream()) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            answer => answer.during("a kernel").map(|()| true),
        }
    }

    /// Replaces a library's error by the fault of an earlier kernel, if that is what caused it.
    pub fn blame(&self, error: Error) -> Error {
        self.is_idle().err().filter(Error::poisons_context).unwrap_or(error)
    }

    /// Notes who runs next, for [`Self::describe`].
    pub(crate) fn suspect(&self, names: String) {
        self.suspects.replace(names);
    }

    /// An error's text; for a fault or a hang, with what was running.
    pub fn describe(&self, error: &Error) -> String {
        match self.suspects.borrow() {
            names if error.poisons_context() && !names.is_empty() => format!("{error}, while running {names}"),
            _ => error.to_string(),
        }
    }

    /// Records what `enqueue` puts on the stream as a graph that is ready to launch; none if that is nothing.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Option<CudaGraph>> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        self.stream.begin_capture(mode).during("cuStreamBeginCapture")?;
        let enqueued = enqueue();
        let graph = self.stream.end_capture(sys::CUgraphInstantiate_flags(0)).during("cuStreamEndCapture");
        let graph = enqueued.and(graph)?;
        graph.as_ref().map(CudaGraph::upload).transpose().during("cuGraphUpload")?;
        Ok(graph)
    }

    /// Enqueues a pause, during which the GPU all but idles.
    pub fn rest(&self, microseconds: f64) -> Result<()> {
        self.expect_seconds(microseconds * 1e-6);
        self.launch(c"rest", 1, 1, &((microseconds * 1e3) as u64))
    }

    /// Enqueues reads that push everything else out of the L2.
    pub fn evict_l2(&self) -> Result<()> {
        let ballast = self.ballast.get_or_try_init(|| {
            let ballast = self.allocate(3 * self.info.l2_bytes)?;
            self.set_bytes(ballast.region(), 0).map(|()| ballast)
        })?;
        let Region { address, bytes } = ballast.region();
        self.launch_over(c"evict", bytes / 16, &[address, bytes / 16])
    }

    pub(crate) fn inspector(&self) -> Result<&Inspector> {
        self.inspector.get_or_try_init(|| Inspector::new(self))
    }

    fn bind(&self) -> Result<()> {
        self.stream.context().bind_to_thread().during("an earlier call to the driver")
    }
}
