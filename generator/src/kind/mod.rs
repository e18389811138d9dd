//! What each kind of operation asks of an instance, and how its kernel differs from a GEMM's.

mod blas3;
mod conv;
mod grouped;
mod spgemm;

use falchion_core::rules::Refusal;
use falchion_core::{Family, Instance, Kind, require};

use crate::description::{CpAsyncKernel, TmaKernel};

/// One kind's rules and kernels.
pub trait Describe {
    /// Checks what the kind needs beyond the family's rules, which includes that it has a kernel in that family.
    fn check(&self, _instance: &Instance) -> Result<(), Refusal> {
        Ok(())
    }

    fn tma_kernel(&self, instance: &Instance) -> TmaKernel {
        TmaKernel::gemm(instance)
    }

    fn cp_async_kernel(&self, instance: &Instance) -> CpAsyncKernel {
        CpAsyncKernel::gemm(instance)
    }
}

struct Gemm;

impl Describe for Gemm {
    fn check(&self, &Instance { family, weights, .. }: &Instance) -> Result<(), Refusal> {
        require!(
            weights.is_none() || family == Family::Wgmma,
            "weights' family",
            "family",
            "packed weights are multiplied with wgmma, not {family}; leave `family` and `warps` out"
        );
        Ok(())
    }
}

pub fn of(instance: &Instance) -> &'static dyn Describe {
    match instance.kind {
        Kind::Gemm => &Gemm,
        Kind::RankK | Kind::Rank2K | Kind::Trmm | Kind::Symm => &blas3::Blas3,
        Kind::GroupedGemm => &grouped::Grouped,
        Kind::Conv2d | Kind::Conv3d => &conv::Conv,
        Kind::SparseGemm => &spgemm::SparseGemm,
        _ => unreachable!("every kind is described"),
    }
}
