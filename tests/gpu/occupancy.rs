//! Computed occupancy against the driver's.

#![expect(unsafe_code, reason = "the driver's interface is C")]

use std::ffi::CString;

use falchion::cudarc::driver::result::{function, module, occupancy};
use falchion::cudarc::driver::sys::CUfunction_attribute::*;
use falchion::cudarc::driver::{DriverError, PushKernelArg};
use falchion::cudarc::nvrtc::Ptx;
use falchion::{Kernel, Kind, LaunchBounds};

use falchion_generator::__private::compile_cuda;

use crate::harness::{Rig, Test, each_kernel};

/// Dynamic shared memory to try besides a kernel's own: none, and each side of where two blocks fit an H100.
const OTHER_SMEM_BYTES: [u32; 4] = [0, 32_768, 115_712, 115_713];

pub fn tests() -> Vec<Test> {
    let built = each_kernel("occupancy", Kind::ALL, |rig, kernel| {
        rig.doing(kernel.name());
        compare(rig, kernel).unwrap_or_else(|(call, error)| rig.ensure(false, format_args!("{call}: {error}")));
        Ok(())
    });
    let own = Test::new("occupancy::a_users_own_kernel", |rig| {
        own_kernel(rig).unwrap_or_else(|error| rig.ensure(false, error));
        Ok(())
    });
    built.into_iter().chain([own]).collect()
}

/// Every thread of the grid adds 1 by way of both kinds of shared memory.
const OWN_KERNEL: &str = r#"
extern "C" __global__ void __launch_bounds__(384, 2) count(unsigned* threads) {
  __shared__ unsigned fixed[1024];
  extern __shared__ unsigned dynamic[];
  fixed[threadIdx.x] = dynamic[threadIdx.x] = 1;
  __syncthreads();
  const unsigned other = blockDim.x - 1 - threadIdx.x;
  atomicAdd(threads, fixed[other] * dynamic[other]);
}"#;

fn own_kernel(rig: &Rig) -> Result<(), Box<dyn std::error::Error>> {
    const DYNAMIC_BYTES: u32 = 40_000;
    let (stream, device) = (rig.session.gpu().stream(), rig.session.handle().dispatcher().device().clone());
    let code = compile_cuda("own", &format!("sm_{}", device.compute_capability), OWN_KERNEL)?;
    let function = stream.context().load_module(Ptx::from_binary(code.cubin))?.load_function("count")?;
    let bounds = LaunchBounds::of_function(&function, 2)?.dynamic_smem_bytes(DYNAMIC_BYTES);
    for (parts, block) in [(1, 384), (5, 64)] {
        let format = bounds.subdivision(parts).format(&device)?;
        let found = (format.block, format.grid, format.block_limit, format.registers, format.smem_bytes);
        let registers = function.num_regs()?.unsigned_abs();
        let expected = (block, 2 * parts * device.multiprocessors, 384, registers, 4096 + DYNAMIC_BYTES);
        rig.ensure(found == expected, format_args!("expected {expected:?}, found {format:?}"));
        let drivers = function.occupancy_max_active_blocks_per_multiprocessor(block, DYNAMIC_BYTES as usize, None)?;
        rig.ensure(drivers == format.occupancy.blocks, format_args!("the driver has {drivers}, against {format:?}"));

        let mut threads = stream.alloc_zeros::<u32>(1)?;
        // SAFETY: the kernel takes the address of one counter, and its shared memory has a word for each thread.
        unsafe { stream.launch_builder(&function).arg(&mut threads).launch(format.config()) }?;
        let counted = stream.clone_dtoh(&threads)?;
        rig.session.gpu().finish()?;
        rig.ensure(counted == [format.grid * block], format_args!("{counted:?} threads ran, against {format:?}"));
    }
    Ok(())
}

fn compare(rig: &Rig, kernel: &Kernel) -> Result<(), (&'static str, DriverError)> {
    let during = |call| move |error| (call, error);
    let device = rig.session.handle().dispatcher().device().clone();
    let format = kernel.launch_format(&device).expect("it runs here");
    let from_cubin = kernel.instance().arch.compute_capability() / 10 == device.compute_capability / 10;
    let code = if from_cubin { kernel.binary().cubin } else { kernel.binary().ptx };
    let mut image = falchion::__private::decompress(code).expect("the kernel was compiled");
    image.push(0);
    rig.session.gpu().stream().context().bind_to_thread().map_err(during("cuCtxSetCurrent"))?;

    // SAFETY: the image is a cubin, or PTX with its closing NUL. The function is only asked about, and only
    // while its module is loaded.
    unsafe {
        let loaded = module::load_data(image.as_ptr().cast()).map_err(during("cuModuleLoadData"))?;
        let name = CString::new(kernel.name()).expect("a name has no NUL");
        let entry = module::get_function(loaded, name).map_err(during("cuModuleGetFunction"))?;
        let read = |attribute| {
            function::get_function_attribute(entry, attribute)
                .map(i32::unsigned_abs)
                .map_err(during("cuFuncGetAttribute"))
        };
        let registers = read(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
        let limits = (read(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?, read(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?);
        rig.ensure(limits == (format.block_limit, 0), format_args!("block limit and static shared memory: {limits:?}"));
        let most_smem = device.smem_bytes_per_block - limits.1;
        function::set_function_attribute(
            entry,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            most_smem.cast_signed(),
        )
        .map_err(during("cuFuncSetAttribute"))?;
        let drivers = |threads: u32, smem_bytes: u32| {
            occupancy::max_active_block_per_multiprocessor(entry, threads.cast_signed(), smem_bytes as usize)
                .map(i32::unsigned_abs)
                .map_err(during("cuOccupancyMaxActiveBlocksPerMultiprocessor"))
        };

        let found = drivers(format.block, format.smem_bytes)?;
        let complaint = format!("the driver has {found} blocks and {registers} registers, against {format:?}");
        // The driver allots registers anew when it compiles PTX, but keeps to the launch bounds.
        rig.ensure(!from_cubin || (found, registers) == (format.occupancy.blocks, format.registers), &complaint);
        rig.ensure(format.grid <= found * device.multiprocessors, &complaint);

        for smem_bytes in OTHER_SMEM_BYTES.into_iter().chain([format.smem_bytes]).filter(|&bytes| bytes <= most_smem) {
            for threads in (32..=format.block).step_by(32) {
                let (found, computed) =
                    (drivers(threads, smem_bytes)?, device.occupancy(threads, registers, smem_bytes));
                let case = format!("{threads} threads, {registers} registers, {smem_bytes} bytes");
                rig.ensure(
                    found == computed.blocks,
                    format_args!("{case}: the driver has {found}, against {computed:?}"),
                );
            }
        }
        module::unload(loaded).map_err(during("cuModuleUnload"))
    }
}
