//! Compilation targets and their limits.

use crate::words;

words! {
    /// The GPU architecture that a kernel is compiled for.
    #[non_exhaustive]
    Arch, "architecture" {
        /// Ampere. The cubin runs on compute capability 8.x, and the PTX on anything newer.
        Sm80 = "sm_80",
        /// Ada, which adds fp8. The cubin runs on compute capability 8.9, and the PTX on anything newer.
        Sm89 = "sm_89",
        /// Hopper with its own instructions. Runs on compute capability 9.0 alone.
        Sm90a = "sm_90a",
    }
}

impl Arch {
    /// The compute capability, as 10 × major + minor.
    pub const fn compute_capability(self) -> u32 {
        match self {
            Self::Sm80 => 80,
            Self::Sm89 => 89,
            Self::Sm90a => 90,
        }
    }

    /// Whether a GPU of this compute capability can run the kernel, from its cubin or its PTX.
    pub const fn runs_on(self, compute_capability: u32) -> bool {
        match self {
            Self::Sm80 | Self::Sm89 => compute_capability >= self.compute_capability(),
            Self::Sm90a => compute_capability == 90,
        }
    }
}

/// What one block may use on the largest GPU of an architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArchLimits {
    /// Shared memory of one block, after opting in.
    pub smem_bytes_per_block: u32,
    /// Shared memory of one multiprocessor.
    pub smem_bytes_per_sm: u32,
    /// Blocks in a cluster.
    pub cluster_blocks: u32,
}

impl ArchLimits {
    /// Shared memory that the system takes for each resident block.
    pub const RESERVED_SMEM_BYTES: u32 = 1024;

    /// The limits of `arch`.
    pub const fn of(arch: Arch) -> Self {
        match arch {
            Arch::Sm80 => Self { smem_bytes_per_block: 163 << 10, smem_bytes_per_sm: 164 << 10, cluster_blocks: 1 },
            Arch::Sm89 => Self { smem_bytes_per_block: 99 << 10, smem_bytes_per_sm: 100 << 10, cluster_blocks: 1 },
            Arch::Sm90a => Self { smem_bytes_per_block: 227 << 10, smem_bytes_per_sm: 228 << 10, cluster_blocks: 8 },
        }
    }

    /// How many blocks of `smem_bytes` fit in one multiprocessor's shared memory.
    pub const fn blocks_by_smem(self, smem_bytes: u32) -> u32 {
        self.smem_bytes_per_sm / (smem_bytes + Self::RESERVED_SMEM_BYTES)
    }
}
