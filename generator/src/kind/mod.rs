//! What each kind of operation asks of an instance, and how its kernel differs from a GEMM's.

mod array;
mod blas3;
pub mod conv;
mod grouped;
mod spgemm;

use falchion_core::rules::Refusal;
use falchion_core::{Family, Instance, Kind, Layout, require};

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
    fn check(&self, &Instance { family, weights, layouts, .. }: &Instance) -> Result<(), Refusal> {
        require!(
            weights.is_none() || matches!(family, Family::Wgmma | Family::Mma),
            "weights' family",
            "family",
            "packed weights are multiplied with wgmma or mma, not {family}; leave `family` out"
        );
        require!(
            weights.is_none() || (layouts.a, layouts.b, layouts.d) == (Layout::Row, Layout::Column, Layout::Column),
            "weights' layouts",
            "layouts",
            "packed weights are the kernel's A, and tokens its columns; use a: row, b: column and d: column, which \
             serves the other layouts too"
        );
        Ok(())
    }
}

pub fn of(instance: &Instance) -> &'static dyn Describe {
    match instance.kind {
        Kind::Gemm => &Gemm,
        Kind::ArrayGemm => &array::ArrayGemm,
        Kind::RankK | Kind::Rank2K | Kind::Trmm | Kind::Symm => &blas3::Blas3,
        Kind::GroupedGemm => &grouped::Grouped,
        Kind::GroupedKGemm => &grouped::GroupedK,
        Kind::Conv2d | Kind::Conv3d => &conv::Conv,
        Kind::SparseGemm => &spgemm::SparseGemm,
        _ => unreachable!("every kind is described"),
    }
}
