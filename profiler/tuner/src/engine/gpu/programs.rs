//! Loads and launches the profiler's own kernels, which `build.rs` compiles from `cuda/`.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::{CudaContext, sys};
use falchion::__private::{decompress, runs_cubin};
use falchion::Arch;

use super::Gpu;
use crate::engine::{During, Error, Result};

/// One source's machine code for Ampere and for Hopper, and its PTX, all compressed.
pub type Images = [&'static [u8]; 3];

pub(super) const ENGINE: Images = [
    include_bytes!(concat!(env!("OUT_DIR"), "/engine.sm_80.cubin")),
    include_bytes!(concat!(env!("OUT_DIR"), "/engine.sm_90.cubin")),
    include_bytes!(concat!(env!("OUT_DIR"), "/engine.sm_80.ptx")),
];

/// `BLOCK_THREADS` in `cuda/elements.cu`.
const BLOCK_THREADS: u32 = 256;

/// Code that is loaded on a GPU.
pub struct Module {
    context: Arc<CudaContext>,
    module: sys::CUmodule,
}

/// A kernel of a [`Module`].
#[derive(Clone, Copy)]
pub struct Function<'m>(sys::CUfunction, PhantomData<&'m Module>);

impl Module {
    /// Loads whichever of the images that `build.rs` made suits the GPU.
    pub fn load(context: &Arc<CudaContext>, compute_capability: u32, [sm_80, sm_90, ptx]: Images) -> Result<Self> {
        let image = match compute_capability {
            ..80 => {
                let version = format!("{}.{}", compute_capability / 10, compute_capability % 10);
                return Err(Error::NoGpu(format!("its compute capability is {version}, and falchion needs 8.0")));
            }
            _ if runs_cubin(Arch::Sm80, compute_capability) => sm_80,
            _ if runs_cubin(Arch::Sm90a, compute_capability) => sm_90,
            _ => ptx,
        };
        let mut image = decompress(image).map_err(|_| Error::NoGpu("this build is for documentation only".into()))?;
        // The driver looks for a NUL at the end of PTX.
        image.push(0);
        context.bind_to_thread().during("cuCtxSetCurrent")?;
        let mut module = null_mut();
        // SAFETY: the image is NVRTC's output.
        match unsafe { sys::cuModuleLoadData(&raw mut module, image.as_ptr().cast()) } {
            sys::CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Err(Error::NoGpu(
                "the driver is too old for the profiler's PTX; upgrade it, or build again with an older NVRTC named \
                 in FALCHION_NVRTC"
                    .into(),
            )),
            answer => {
                answer.during("loading the profiler's kernels").map(|()| Self { context: context.clone(), module })
            }
        }
    }

    /// One of its kernels, for as long as it is loaded.
    pub fn function(&self, name: &CStr) -> Result<Function<'_>> {
        let mut function = null_mut();
        // SAFETY: the module is loaded, and the name ends with a NUL.
        unsafe { sys::cuModuleGetFunction(&raw mut function, self.module, name.as_ptr()) }
            .during("cuModuleGetFunction")?;
        Ok(Function(function, PhantomData))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if self.context.synchronize().is_ok() {
            // SAFETY: no kernel of the module is running, and none can be launched after this.
            unsafe { sys::cuModuleUnload(self.module) };
        }
    }
}

impl Gpu {
    /// Enqueues a kernel whose threads share `items` between them; nothing if there are none.
    pub(crate) fn launch_over<P>(&self, kernel: &CStr, items: u64, parameter: &P) -> Result<()> {
        if items == 0 {
            return Ok(());
        }
        // Even a small GPU walks a billion elements in a second.
        self.expect_seconds(items as f64 * 1e-9);
        let blocks = items.div_ceil(BLOCK_THREADS.into()).min(8 * u64::from(self.info.multiprocessors));
        self.launch(kernel, blocks as u32, BLOCK_THREADS, parameter)
    }

    /// Enqueues a kernel. `P` is the twin of its parameter, and every address in it is live memory
    /// of this GPU.
    pub(crate) fn launch<P>(&self, kernel: &CStr, blocks: u32, threads: u32, parameter: &P) -> Result<()> {
        self.bind()?;
        self.launch_function(self.programs.function(kernel)?, blocks, threads, parameter)
    }

    /// The same for a kernel of another [`Module`], which outlives it.
    pub fn launch_function<P>(
        &self,
        Function(function, _): Function,
        blocks: u32,
        threads: u32,
        parameter: &P,
    ) -> Result<()> {
        self.bind()?;
        let mut parameters = [std::ptr::from_ref(parameter).cast_mut().cast()];
        let stream = self.stream.cu_stream();
        // SAFETY: the driver copies the parameter before it returns; assertions on both sides tie its size.
        unsafe {
            sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, stream, parameters.as_mut_ptr(), null_mut())
        }
        .during("launching one of the profiler's kernels")
    }
}
