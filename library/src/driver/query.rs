//! Asks the driver for a GPU's limits.

use cudarc::driver::CudaContext;
use cudarc::driver::sys::CUdevice_attribute as Attribute;
use falchion_core::Arch;

use super::launch::resident_clusters;
use crate::{Device, Error, Result};

impl Device {
    /// The GPU of `context`.
    ///
    /// # Errors
    /// [`Error::Driver`] if the driver does not answer, or [`Error::NoGpu`] if it is older than CUDA 12.
    pub fn query(context: &CudaContext) -> Result<Self> {
        let get = |attribute| {
            context.attribute(attribute).map(i32::unsigned_abs).map_err(Error::driver("cuDeviceGetAttribute"))
        };
        let memory_khz = u64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?);
        let bus_bytes = u64::from(get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?) / 8;
        let compute_capability = 10 * get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let smem_bytes_per_block = get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        super::check_version()?;
        super::bind(context)?;
        // Part of a GPU may be too small for a size, which the driver then refuses.
        let clusters = |blocks| match Arch::Sm90a.runs_on(compute_capability) {
            true => resident_clusters(blocks, smem_bytes_per_block).unwrap_or(0),
            false => 0,
        };
        let multiprocessors = get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            name: context.name().map_err(Error::driver("cuDeviceGetName"))?,
            compute_capability,
            clusters: [3, 4, 5, 6, 7, 8].map(clusters),
            multiprocessors,
            all_multiprocessors: multiprocessors,
            threads_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            blocks_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            registers_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            smem_bytes_per_block,
            smem_bytes_per_sm: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            l2_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
            memory_bytes: context.total_mem().map_err(Error::driver("cuDeviceTotalMem"))? as u64,
            clock_mhz: get(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? / 1000,
            // Two transfers a clock.
            memory_gb_per_s: (2 * memory_khz * bus_bytes / 1_000_000) as u32,
            driver_version: Some(super::version()?),
        })
    }
}
