//! Fused multiply-add on the CUDA cores: true f32.

use falchion_core::{DataType, Extent, Instance};

use super::pointer::{Arrangement, Multiply, Operand, warp_tile};
use super::{Refusal, require};
use crate::render::Part;

pub struct Simt;

impl Multiply for Simt {
    const WARP_GRAIN: (u32, u32) = (32, 16);
    const SCRATCH_ROWS: Option<u32> = Some(32);
    /// Each burst takes a few issue slots from the FFMAs.
    const MAX_LOAD_PARTS: u32 = 1;

    fn check(instance: &Instance) -> Result<(), Refusal> {
        let a = instance.types.a;
        require!(a == DataType::F32, "simt types", "types", "simt multiplies f32 only, not {a}; leave `family` out");
        Ok(())
    }

    /// One FFMA in each of 8 x 4 lanes.
    fn instruction(_: &Instance) -> Extent {
        Extent::new(8, 4, 1)
    }

    fn arrangement(operand: Operand) -> Arrangement {
        if operand.k_major { Arrangement::Transposed } else { Arrangement::Plain }
    }

    fn slice_registers(instance: &Instance) -> u32 {
        let warp = warp_tile(instance);
        warp.m / 8 + warp.n / 4
    }

    fn parts(_: &Instance) -> Vec<Part> {
        vec![Part::fixed("mainloop/simt.cuh.tera")]
    }
}
