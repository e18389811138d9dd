//! What planning knows about a GPU.

use std::borrow::Cow;
use std::fmt;

use falchion_core::{Arch, DataType};

use crate::Kernel;

/// A GPU's limits. Planning is a pure function of these, so it needs no GPU; change a field to plan
/// for another model, or for part of this one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The model, as the driver names it.
    pub name: String,
    /// 10 × major + minor.
    pub compute_capability: u32,
    /// The multiprocessors to spread work over.
    pub multiprocessors: u32,
    /// The clusters of three to eight blocks that it holds at once, with a block on each multiprocessor. A cluster
    /// stays within one group of multiprocessors, and the groups differ from card to card.
    pub clusters: [u32; 6],
    /// The threads that one multiprocessor can hold.
    pub threads_per_sm: u32,
    /// The blocks that one multiprocessor can hold.
    pub blocks_per_sm: u32,
    /// The 32-bit registers of one multiprocessor.
    pub registers_per_sm: u32,
    /// Shared memory that one block may opt in to.
    pub smem_bytes_per_block: u32,
    /// Shared memory of one multiprocessor.
    pub smem_bytes_per_sm: u32,
    /// The size of the L2 cache.
    pub l2_bytes: u64,
    /// The size of the memory.
    pub memory_bytes: u64,
    /// The multiprocessors' top clock.
    pub clock_mhz: u32,
    /// The memory's bandwidth on paper, in 10^9 bytes a second.
    pub memory_gb_per_s: u32,
    /// The driver's CUDA version as 1000 × major + 10 × minor, or `None` for one that loads any code.
    pub driver_version: Option<u32>,
    /// What `multiprocessors` was before anyone lowered it.
    pub(crate) all_multiprocessors: u32,
}

impl Device {
    /// An H100 SXM with 80 GB.
    pub fn h100() -> Self {
        Self {
            name: "NVIDIA H100 80GB HBM3".into(),
            compute_capability: 90,
            multiprocessors: 132,
            all_multiprocessors: 132,
            clusters: [39, 30, 22, 17, 15, 15],
            threads_per_sm: 2048,
            blocks_per_sm: 32,
            registers_per_sm: 1 << 16,
            smem_bytes_per_block: 227 << 10,
            smem_bytes_per_sm: 228 << 10,
            l2_bytes: 50 << 20,
            memory_bytes: 80 << 30,
            clock_mhz: 1980,
            memory_gb_per_s: 3352,
            driver_version: None,
        }
    }

    /// An H200 SXM.
    pub fn h200() -> Self {
        Self {
            name: "NVIDIA H200".into(),
            l2_bytes: 60 << 20,
            memory_bytes: 141 << 30,
            memory_gb_per_s: 4814,
            ..Self::h100()
        }
    }

    /// An A100 SXM with 80 GB.
    pub fn a100() -> Self {
        Self {
            name: "NVIDIA A100-SXM4-80GB".into(),
            compute_capability: 80,
            multiprocessors: 108,
            all_multiprocessors: 108,
            clusters: [0; 6],
            threads_per_sm: 2048,
            blocks_per_sm: 32,
            registers_per_sm: 1 << 16,
            smem_bytes_per_block: 163 << 10,
            smem_bytes_per_sm: 164 << 10,
            l2_bytes: 40 << 20,
            memory_bytes: 80 << 30,
            clock_mhz: 1410,
            memory_gb_per_s: 2039,
            driver_version: None,
        }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.multiprocessors == self.all_multiprocessors
    }

    /// The part of it that a [`Choice::max_sms`](crate::Choice::max_sms) leaves. Blocks that could share a
    /// multiprocessor would spread over all that are free, so it has room for one on each.
    pub(crate) fn within(&self, max_sms: Option<u32>) -> Cow<'_, Self> {
        match max_sms.filter(|&most| most < self.multiprocessors) {
            Some(multiprocessors) => Cow::Owned(Self { multiprocessors, blocks_per_sm: 1, ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    /// Whether the driver can load `kernel`.
    pub(crate) fn check_driver(&self, kernel: &Kernel) -> Result<(), OldDriver> {
        let (arch, built) = (kernel.instance().arch, kernel.nvrtc_version());
        self.driver_version.map_or(Ok(()), |present| OldDriver::check(arch, built, self.compute_capability, present))
    }

    /// The blocks of `kernel` that one multiprocessor holds.
    pub(crate) fn resident_blocks(&self, kernel: &Kernel) -> u32 {
        let fitting = self.occupancy(kernel.threads(), kernel.registers(), kernel.smem_bytes()).blocks;
        kernel.resources.resident_blocks.min(fitting).max(1)
    }

    /// The clusters, or lone blocks, of `kernel` that the GPU holds at once.
    pub(crate) fn resident_clusters(&self, kernel: &Kernel) -> u32 {
        let blocks = kernel.instance().cluster.volume();
        (self.multiprocessors_for_clusters(blocks) * self.resident_blocks(kernel) / blocks).max(1)
    }

    /// The multiprocessors that clusters of `blocks` can fill.
    pub(crate) fn multiprocessors_for_clusters(&self, blocks: u32) -> u32 {
        let held = blocks.checked_sub(3).map_or(u32::MAX, |index| self.clusters[index as usize].saturating_mul(blocks));
        self.multiprocessors.min(held).clamp(1, 4096)
    }

    /// The products of `dtype` that a multiprocessor makes in a clock on paper, over an H100's. The driver does not
    /// say, so these are from NVIDIA's datasheets. The H20 and the H800 are H100s with units turned off.
    pub(crate) fn arithmetic_share(&self, dtype: DataType) -> f64 {
        let is_model = |model| self.name.contains(model) && self.name.split([' ', '-']).any(|word| word == model);
        match (dtype, self.compute_capability) {
            (DataType::F32, 80) => 0.5,
            (DataType::F32, _) => 1.0,
            (DataType::F64, 90) if !is_model("H20") && !is_model("H800") => 1.0,
            (DataType::F64, 80 | 100) => 0.5,
            (DataType::F64, _) => 1.0 / 64.0,
            (_, 90) if !is_model("H20") => 1.0,
            (_, 80 | 87 | 100..120) => 0.5,
            _ => 0.25,
        }
    }
}

/// Machine code runs within one major version of the architecture, but "binary compatibility is supported only for the
/// desktop. It is not supported for Tegra" (CUDA Programming Guide, Binary Compatibility), which is 8.7 and 8.8.
pub fn runs_cubin(arch: Arch, compute_capability: u32) -> bool {
    arch.compute_capability() / 10 == compute_capability / 10 && !matches!(compute_capability, 87 | 88)
}

/// A version in CUDA's own encoding. It displays as major.minor.
pub(crate) struct CudaVersion(pub u32);

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

/// Why the driver cannot load a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OldDriver {
    built: u32,
    needed: u32,
    present: u32,
    from_ptx: bool,
}

impl OldDriver {
    /// A driver loads machine code from any NVRTC of its own major version or an older one, but PTX only
    /// from one that is no newer than itself.
    fn check(arch: Arch, built: u32, compute_capability: u32, present: u32) -> Result<(), Self> {
        let from_ptx = !runs_cubin(arch, compute_capability);
        let needed = if from_ptx { built } else { built - built % 1000 };
        if present >= needed { Ok(()) } else { Err(Self { built, needed, present, from_ptx }) }
    }
}

impl fmt::Display for OldDriver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [built, needed, present] = [self.built, self.needed, self.present].map(CudaVersion);
        let code = if self.from_ptx { "PTX" } else { "machine code" };
        write!(
            f,
            "its {code} is from NVRTC {built} and needs a driver for CUDA {needed} or later, while this one is for \
             CUDA {present}; upgrade the driver, or build again with an older NVRTC named in FALCHION_NVRTC"
        )
    }
}

#[cfg(test)]
mod tests {
    use falchion_core::Arch;

    use super::OldDriver;

    #[test]
    fn only_ptx_needs_a_driver_of_its_minor_version() {
        let refusal = |arch, capability, present| {
            OldDriver::check(arch, 12_080, capability, present).err().map(|refusal| refusal.to_string())
        };
        assert_eq!(refusal(Arch::Sm90a, 90, 12_020), None);
        assert_eq!(refusal(Arch::Sm80, 89, 12_020), None);
        assert!(refusal(Arch::Sm80, 87, 12_020).unwrap().contains("PTX"));
        assert_eq!(refusal(Arch::Sm80, 90, 12_080), None);
        assert_eq!(refusal(Arch::Sm80, 120, 13_000), None);
        let message = refusal(Arch::Sm80, 90, 12_020).unwrap();
        assert!(message.contains("PTX is from NVRTC 12.8") && message.contains("for CUDA 12.2"), "{message}");
    }
}
