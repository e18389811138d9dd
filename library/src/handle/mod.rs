//! Runs operations on streams.

mod compress;
mod pack;
mod remembered;

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::CudaStream;

use crate::driver::{self, Functions, Lanes, lock};
use crate::error::ensure;
use crate::memory::Uses;
use crate::op::sealed::Lower;
use crate::plan::{Needs, Scratch};
use crate::{Device, Dispatcher, Operation, Plan, Result, Workspace};
use remembered::{Launches, Plans};

struct State {
    plans: Plans,
    launches: Launches,
    functions: Functions,
    lanes: Lanes,
}

/// Runs operations on one GPU: on the stream that it was made with, or [on any other](Self::on). Make one, and keep it.
///
/// A call only enqueues work, and may be captured into a CUDA graph even if its problem, its stream or the handle is
/// new. The handle remembers plans, loads each kernel on first use, and grows its workspace as needed. Calls and graphs
/// that CUDA may overlap share none of that memory, and a graph owns its share. The operands' buffers must outlive a
/// graph that uses them. Dropping a handle waits for its stream, and frees the rest.
pub struct Handle {
    stream: Arc<CudaStream>,
    dispatcher: Dispatcher,
    state: Mutex<State>,
}

impl Handle {
    /// A handle that chooses among this build's kernels.
    ///
    /// # Errors
    /// [`Error::Driver`](crate::Error::Driver), or [`Error::NoGpu`](crate::Error::NoGpu) if the driver is older than
    /// CUDA 12.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let device = Device::query(stream.context())?;
        let (functions, lanes) = (Functions::new(device.compute_capability), Lanes::new(stream)?);
        let state = Mutex::new(State { plans: Plans::default(), launches: Launches::default(), functions, lanes });
        Ok(Self { stream: stream.clone(), dispatcher: Dispatcher::new(device), state })
    }

    /// What chooses its plans.
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    /// The same, to add kernels or tuning to, or to replace. The handle forgets its plans.
    pub fn dispatcher_mut(&mut self) -> &mut Dispatcher {
        self.state.get_mut().unwrap_or_else(PoisonError::into_inner).plans.forget();
        &mut self.dispatcher
    }

    /// The plan that [`run`](Self::run) follows.
    ///
    /// # Errors
    /// As [`Dispatcher::plan`].
    pub fn plan(&self, operation: &impl Operation) -> Result<Plan> {
        let key = operation.problem()?;
        Ok(lock(&self.state).plans.get(&key, &self.dispatcher)?.plan.clone())
    }

    /// The stream that it was made with.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// The same handle, for calls on another stream of its context.
    pub fn on<'a>(&'a self, stream: &'a CudaStream) -> OnStream<'a> {
        OnStream { handle: self, stream }
    }

    /// Enqueues `operation` on the handle's own stream.
    ///
    /// # Errors
    /// As [`Dispatcher::plan`], and [`Error::Driver`](crate::Error::Driver). A kernel's own failure shows
    /// when the stream is next synchronised.
    pub fn run(&self, operation: &impl Operation) -> Result<()> {
        self.on(&self.stream).run(operation)
    }

    /// The same with the caller's workspace, of at least [`Plan::workspace_bytes`].
    ///
    /// # Errors
    /// As [`run`](Self::run), or if the workspace is too small.
    pub fn run_with(&self, operation: &impl Operation, workspace: &mut Workspace<'_>) -> Result<()> {
        self.on(&self.stream).run_with(operation, workspace)
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("device", self.dispatcher.device()).finish_non_exhaustive()
    }
}

/// A [`Handle`], and the stream that a call goes to. The call's views must have been made for that stream.
///
/// ```
/// use falchion::cudarc::driver::CudaStream;
/// use falchion::{Gemm, Handle, Result};
///
/// /// Lets two products overlap.
/// fn both(handle: &Handle, streams: [&CudaStream; 2], products: [Gemm; 2]) -> Result<()> {
///     handle.on(streams[0]).run(&products[0])?;
///     handle.on(streams[1]).run(&products[1])
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct OnStream<'a> {
    handle: &'a Handle,
    stream: &'a CudaStream,
}

impl OnStream<'_> {
    /// Enqueues `operation`.
    ///
    /// # Errors
    /// As [`Handle::run`], or if the stream is of another context.
    pub fn run(self, operation: &impl Operation) -> Result<()> {
        self.enqueue(operation, None)
    }

    /// The same with the caller's workspace.
    ///
    /// # Errors
    /// As [`run`](Self::run), or if the workspace is too small.
    pub fn run_with(self, operation: &impl Operation, workspace: &mut Workspace<'_>) -> Result<()> {
        self.enqueue(operation, Some(workspace))
    }

    /// Makes the handle's context current.
    fn bind(self) -> Result<()> {
        let context = self.stream.context();
        ensure!(
            context == self.handle.stream.context(),
            "stream",
            "it belongs to another GPU or context than the handle; make a handle for each"
        );
        driver::bind(context)
    }

    fn enqueue(self, operation: &dyn Lower, workspace: Option<&Workspace<'_>>) -> Result<()> {
        let (Self { handle, stream }, key) = (self, operation.problem()?);
        // The lock also keeps another thread's launches from coming between those of one plan.
        let State { plans, launches, functions, lanes } = &mut *lock(&handle.state);
        let remembered = plans.get(&key, &handle.dispatcher)?;
        let (needs, mut uses) = (remembered.plan.needs(), Uses::new(stream));
        let bindings = operation.bind(&key.0, remembered.plan.kernel, &mut uses)?;
        let given = workspace.map(|given| given.address(needs.workspace_bytes, &mut uses)).transpose()?;
        let needs = if given.is_some() { Needs { workspace_bytes: 0, ..needs } } else { needs };

        self.bind()?;
        uses.during(|| {
            lanes.with(stream, needs, |own, lane| {
                let scratch = Scratch { workspace: given.unwrap_or(own.workspace), ..own };
                #[expect(unsafe_code)]
                // SAFETY: `problem` checked that each view's elements lie in its buffer and that D's are distinct,
                // the plan was made from those same shapes, and `uses` keeps the buffers until the work has run.
                // Whoever launches a graph vouches for its buffers, as with any of cudarc's work. The scratch memory
                // meets the plan's needs, and the stream is of the handle's context.
                let enqueue = |launch: &mut driver::Prepared| unsafe { launch.enqueue(stream, lane) };
                launches.get(remembered, bindings, scratch, functions)?.iter_mut().try_for_each(enqueue)
            })
        })
    }
}
