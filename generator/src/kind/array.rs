//! Products of matrices whose addresses the kernel reads from arrays. Nothing can be repacked, so it takes any alignment.

use falchion_core::rules::Refusal;
use falchion_core::{Family, Instance, require};

use super::Describe;
use crate::description::{Addressing, CpAsyncKernel, CpAsyncLoader};

pub struct ArrayGemm;

impl Describe for ArrayGemm {
    fn check(&self, &Instance { family, .. }: &Instance) -> Result<(), Refusal> {
        require!(
            matches!(family, Family::Mma | Family::Simt),
            "array family",
            "family",
            "array_gemm multiplies with mma or simt, whose threads find their own addresses, not with {family}; leave \
             `family` out"
        );
        Ok(())
    }

    fn cp_async_kernel(&self, instance: &Instance) -> CpAsyncKernel {
        let mut kernel = CpAsyncKernel::gemm(instance);
        (kernel.mainloop.loaders, kernel.epilogue.addressing) = ([CpAsyncLoader::Array; 2], Addressing::Array);
        kernel
    }
}
