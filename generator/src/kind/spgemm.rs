//! Sparse GEMM, whose kernel is the GEMM that follows from its A's format.

use falchion_core::rules::Refusal;
use falchion_core::{Family, Instance, require};

use super::Describe;

pub struct SparseGemm;

impl Describe for SparseGemm {
    fn check(&self, instance: &Instance) -> Result<(), Refusal> {
        let family = instance.family;
        require!(
            family == Family::Wgmma,
            "sparse family",
            "family",
            "spgemm multiplies with wgmma, not {family}; use `arch: sm_90a`, and leave `family` and `warps` out"
        );
        Ok(())
    }
}
