//! Describes the GPUs present, without opening a context.

use std::ffi::CStr;

use cudarc::driver::result::{self, device};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use serde::{Deserialize, Serialize};

use crate::engine::error::During;
use crate::engine::{Error, Result};

/// What a report says about a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuInfo {
    /// The model.
    pub name: String,
    /// Its number among the visible devices.
    pub ordinal: usize,
    /// 10 × major + minor.
    pub compute_capability: u32,
    /// How many SMs it has.
    pub multiprocessors: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u64,
    /// The size of its memory.
    pub memory_bytes: u64,
    /// The newest CUDA that the driver supports, as 1000 × major + 10 × minor.
    pub driver_version: u32,
    /// The SMs' peak clock.
    pub sm_clock_khz: u32,
    /// The memory's peak clock.
    pub memory_clock_khz: u32,
    /// The width of the memory's bus; 0 if it is not known.
    pub memory_bus_bits: u32,
    /// Its place on the bus, as `domain:bus:device.function`.
    pub pci_bus_id: String,
}

/// Every visible GPU; [`Error::NoGpu`] if there is none.
pub fn devices() -> Result<Vec<GpuInfo>> {
    (0..count()?).map(query).collect()
}

fn count() -> Result<usize> {
    // SAFETY: only tries to open the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoGpu("no NVIDIA driver was found (libcuda could not be loaded)".into()));
    }
    match result::init().and_then(|()| device::get_count()) {
        Ok(0) => Err(Error::NoGpu("the NVIDIA driver sees no GPU".into())),
        Ok(count) => Ok(count as usize),
        Err(error) => Err(Error::NoGpu(format!("the NVIDIA driver did not start ({:?})", error.0))),
    }
}

pub(super) fn query(ordinal: usize) -> Result<GpuInfo> {
    let count = count()?;
    if ordinal >= count {
        return Err(Error::NoGpu(format!("there is no GPU {ordinal}; the last one is {}", count - 1)));
    }
    let handle = device::get(ordinal as i32).during("cuDeviceGet")?;
    let attribute = |attribute| {
        // SAFETY: the handle came from the driver.
        unsafe { device::get_attribute(handle, attribute) }.map(|value| value as u32).during("cuDeviceGetAttribute")
    };
    let mut driver_version = 0;
    let mut bus_id = [0_u8; 32];
    // SAFETY: the handle came from the driver, and each output is as large as the call is told.
    let memory_bytes = unsafe {
        sys::cuDriverGetVersion(&raw mut driver_version).during("cuDriverGetVersion")?;
        sys::cuDeviceGetPCIBusId(bus_id.as_mut_ptr().cast(), 31, handle).during("cuDeviceGetPCIBusId")?;
        device::total_mem(handle).during("cuDeviceTotalMem")?
    };
    Ok(GpuInfo {
        name: device::get_name(handle).during("cuDeviceGetName")?,
        ordinal,
        compute_capability: 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        l2_bytes: attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?.into(),
        memory_bytes: memory_bytes as u64,
        driver_version: driver_version as u32,
        sm_clock_khz: attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        memory_clock_khz: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
        memory_bus_bits: attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        pci_bus_id: CStr::from_bytes_until_nul(&bus_id).unwrap_or_default().to_string_lossy().into(),
    })
}
