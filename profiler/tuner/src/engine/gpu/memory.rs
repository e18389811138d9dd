//! Device memory: buffers, and rotating copies of operands between guard bands.

use cudarc::driver::result::device;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaSlice, DevicePtr, DriverError};

use super::Gpu;
use crate::engine::error::During;
use crate::engine::tensor::{DeviceTensor, HostTensor};
use crate::engine::{Error, Result};

/// Poisoned memory on each side of an operand.
const GUARD_BYTES: u64 = 8 << 10;
/// Of every region, and so of every operand that asks for no offset.
const ALIGNMENT_BYTES: u64 = 512;
/// Freed memory that the driver's pool keeps, so that a sweep rarely maps memory.
pub(super) const RETAINED_BYTES: u64 = 4 << 30;

/// How operands are allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Together, between guard bands.
    Guarded,
    /// Each in an allocation of exactly its size, so that compute-sanitizer sees any access past it.
    Exact,
}

/// A range of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// Its first byte.
    pub address: u64,
    /// Its length.
    pub bytes: u64,
}

/// An allocation, freed in stream order.
pub struct Buffer {
    region: Region,
    _memory: CudaSlice<u8>,
}

impl Buffer {
    /// Where it lies.
    pub fn region(&self) -> Region {
        self.region
    }
}

/// Has the device's pool keep this much freed memory, and gives what it kept before.
pub(super) fn retain_freed_memory(context: &CudaContext, mut bytes: u64) -> Result<u64> {
    let mut before = 0_u64;
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
    if context.has_async_alloc() {
        // SAFETY: the device is the context's, and this attribute is a 64-bit integer.
        unsafe {
            let pool = device::get_mem_pool(context.cu_device()).during("cuDeviceGetMemPool")?;
            sys::cuMemPoolGetAttribute(pool, attribute, (&raw mut before).cast()).during("cuMemPoolGetAttribute")?;
            sys::cuMemPoolSetAttribute(pool, attribute, (&raw mut bytes).cast()).during("cuMemPoolSetAttribute")?;
        }
    }
    Ok(before)
}

impl Gpu {
    /// Sets the device's pool as it was found, so that the next wait frees what it has kept.
    pub fn restore_pool(&self) -> Result<()> {
        retain_freed_memory(self.stream.context(), self.retained_before).map(drop)
    }

    /// Allocates memory with unknown contents.
    pub fn allocate(&self, bytes: u64) -> Result<Buffer> {
        let out_of_memory = || {
            let (free, _) = self.stream.context().mem_get_info().during("cuMemGetInfo")?;
            Err(Error::OutOfMemory { needed_bytes: bytes, free_bytes: free as u64 })
        };
        if bytes > self.info.memory_bytes {
            return out_of_memory();
        }
        // SAFETY: any bits are a valid byte.
        match unsafe { self.stream.alloc::<u8>(bytes.max(1) as usize) } {
            Ok(memory) => {
                let (address, _) = memory.device_ptr(&self.stream);
                Ok(Buffer { region: Region { address, bytes }, _memory: memory })
            }
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => out_of_memory(),
            Err(error) => Err(error).during("cuMemAllocAsync"),
        }
    }

    /// Enqueues setting every byte of a region of a live buffer.
    pub fn set_bytes(&self, Region { address, bytes }: Region, byte: u8) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        self.bind()?;
        // SAFETY: regions are cut from buffers, which are freed in the order of this stream.
        unsafe { sys::cuMemsetD8Async(address, byte, bytes as usize, self.stream.cu_stream()) }
            .during("cuMemsetD8Async")
    }

    /// Enqueues a copy of one region of a live buffer over another that is as long.
    pub(crate) fn copy_bytes(&self, source: Region, target: u64) -> Result<()> {
        if source.bytes == 0 {
            return Ok(());
        }
        self.bind()?;
        // SAFETY: as for `set_bytes`.
        unsafe { sys::cuMemcpyDtoDAsync_v2(target, source.address, source.bytes as usize, self.stream.cu_stream()) }
            .during("cuMemcpyDtoDAsync")
    }

    /// Copies numbers into a new buffer.
    pub(crate) fn upload<T: Copy>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.allocate(size_of_val(values) as u64)?;
        self.write(buffer.region.address, values).map(|()| buffer)
    }

    /// Copies numbers to a place in a live buffer that has room for them, and waits.
    pub(crate) fn write<T: Copy>(&self, address: u64, values: &[T]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        self.bind()?;
        let (bytes, stream) = (size_of_val(values), self.stream.cu_stream());
        // SAFETY: the values outlive the wait below.
        unsafe { sys::cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), bytes, stream) }
            .during("cuMemcpyHtoDAsync")?;
        self.finish()
    }

    /// Waits for the stream, and reads a tensor that lies in a live buffer.
    pub(crate) fn download(&self, DeviceTensor { tensor, address }: DeviceTensor) -> Result<HostTensor> {
        // First, because a copy to pageable memory would wait for a hung kernel for ever.
        self.finish()?;
        let mut bytes = vec![0_u8; tensor.span_bytes() as usize];
        if !bytes.is_empty() {
            // SAFETY: the vector is as long as the tensor's span, and outlives the wait below.
            unsafe {
                sys::cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), address, bytes.len(), self.stream.cu_stream())
            }
            .during("cuMemcpyDtoHAsync")?;
            self.finish()?;
        }
        Ok(HostTensor::decode(tensor, &bytes))
    }
}

/// Copies of a problem's operands. Whatever is not an element is NaN, or all ones in an integer.
pub struct Workspace {
    /// Each holds `copies` equal parts.
    buffers: Vec<Buffer>,
    /// For each operand, its first copy with the guard bands, and the distance to the next.
    operands: Vec<(Region, u64)>,
    guard_bytes: u64,
    copies: u64,
}

impl Workspace {
    /// Allocates room for operands of these sizes, and poisons the first copy.
    pub fn new(gpu: &Gpu, operand_bytes: &[u64], copies: usize) -> Result<Self> {
        let placement = gpu.placement.get();
        let (guard_bytes, sharing) = match placement {
            Placement::Guarded => (GUARD_BYTES, operand_bytes.len()),
            Placement::Exact => (0, 1),
        };
        let copies = copies as u64;
        let room = |bytes: u64| match placement {
            Placement::Exact if copies == 1 => bytes,
            _ => bytes.saturating_add(2 * guard_bytes).checked_next_multiple_of(ALIGNMENT_BYTES).unwrap_or(u64::MAX),
        };
        let mut workspace = Self { buffers: Vec::new(), operands: Vec::new(), guard_bytes, copies };
        for group in operand_bytes.chunks(sharing.max(1)) {
            let stride = group.iter().map(|&bytes| room(bytes)).fold(0, u64::saturating_add);
            let buffer = gpu.allocate(stride.saturating_mul(copies))?;
            let mut address = buffer.region.address;
            gpu.set_bytes(Region { address, bytes: stride }, 0xff)?;
            for &bytes in group {
                workspace.operands.push((Region { address, bytes: bytes + 2 * guard_bytes }, stride));
                address += room(bytes);
            }
            workspace.buffers.push(buffer);
        }
        Ok(workspace)
    }

    /// The first copy of an operand, with its guard bands.
    pub fn region(&self, operand: usize) -> Region {
        self.operands[operand].0
    }

    /// Where an operand's room begins in a copy. Copies are counted round and round.
    pub fn address(&self, operand: usize, copy: usize) -> u64 {
        let (region, stride) = self.operands[operand];
        region.address + self.guard_bytes + copy as u64 % self.copies * stride
    }

    /// How much device memory it holds.
    pub fn bytes(&self) -> u64 {
        self.buffers.iter().map(|buffer| buffer.region.bytes).sum()
    }

    /// Enqueues making every copy equal to the first.
    pub fn replicate(&self, gpu: &Gpu) -> Result<()> {
        for Region { address, bytes } in self.buffers.iter().map(Buffer::region) {
            let mut done = bytes / self.copies;
            while done < bytes {
                gpu.copy_bytes(Region { address, bytes: done.min(bytes - done) }, address + done)?;
                done *= 2;
            }
        }
        Ok(())
    }
}
