//! What lasts from one problem to the next.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use falchion::Handle;
use once_cell::unsync::OnceCell;

use super::{Bench, Workload};
use crate::engine::count::GpuCounters;
use crate::engine::data::DataOptions;
use crate::engine::gpu::{Gpu, GpuInfo};
use crate::engine::vendor::cublaslt::CublasLt;
use crate::engine::vendor::cudnn;
use crate::engine::{Error, Result};

/// A stream with falchion and the vendor's libraries on it. Threads each open their own.
pub struct Session {
    handle: RefCell<Handle>,
    cublaslt: OnceCell<CublasLt>,
    cudnn: OnceCell<cudnn::Handle>,
    counters: GpuCounters,
    gpu: Gpu,
}

impl Session {
    /// Opens the GPU of this number. A vendor's library is loaded when it is first needed.
    pub fn open(ordinal: usize) -> Result<Self> {
        let gpu = Gpu::open(ordinal)?;
        Ok(Self {
            handle: RefCell::new(Handle::new(gpu.stream())?),
            cublaslt: OnceCell::new(),
            cudnn: OnceCell::new(),
            counters: GpuCounters::default(),
            gpu,
        })
    }

    /// What the device is.
    pub fn info(&self) -> &GpuInfo {
        self.gpu.info()
    }

    /// The stream and its services.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// The hardware's counters.
    pub fn counters(&self) -> &GpuCounters {
        &self.counters
    }

    /// falchion's handle. Let go of it before running a contender.
    pub fn handle(&self) -> RefMut<'_, Handle> {
        self.handle.borrow_mut()
    }

    /// Whether cuBLASLt is installed.
    pub fn has_cublaslt(&self) -> bool {
        !matches!(self.cublaslt(), Err(Error::Unsupported(_)))
    }

    /// Allocates and fills a case's operands.
    pub fn prepare(&self, case: &(impl Workload + Clone + 'static), data: &DataOptions) -> Result<Bench<'_>> {
        Bench::new(self, Rc::new(case.clone()), data)
    }

    pub(super) fn cudnn(&self) -> Result<&cudnn::Handle> {
        self.cudnn.get_or_try_init(|| cudnn::Handle::new(&self.gpu))
    }

    pub(super) fn cublaslt(&self) -> Result<&CublasLt> {
        self.cublaslt.get_or_try_init(|| CublasLt::new(&self.gpu))
    }
}
