//! `mma.sync` on the tensor cores: Ampere's instructions, fp8 from Ada on, and f64 on Hopper, which also multiply f32
//! and complex types.

use falchion_core::rules::Refusal;
use falchion_core::{Arch, DataType, Extent, Instance, Layout, Types, require, rules};
use serde_json::json;

use super::multistage::{Arrangement, Limits, Multiply, Operand, multiply_instruction, warp_tile};
use crate::parts;
use crate::render::Part;

pub struct Mma;

/// The most terms that the tensor cores sum in fp8's narrow accumulators, unless accumulation is fast.
const FP8_RUN: u32 = 256;

/// The depth of a k-block, and the registers along k that hold it.
fn k_block(instance: &Instance) -> (u32, u32) {
    let warp = warp_tile(instance);
    match instance.types.a {
        // The deeper form passes the accumulators through the tensor cores half as often, but doubles the k-blocks' registers.
        DataType::F64 if instance.arch == Arch::Sm90a && warp.m + warp.n <= 64 && warp.k.is_multiple_of(16) => (8, 2),
        DataType::F64 | DataType::Cf32 | DataType::Cf64 => (4, 1),
        other => (32 / other.bytes(), 2),
    }
}

/// Whether each k-tile is summed apart. Besides fp8, that is for a matrix by a vector in f64, which has so few
/// accumulators that each would otherwise gather the roundings of a very long sum.
fn promotes(instance @ &Instance { types, tile, .. }: &Instance) -> bool {
    let warp = warp_tile(instance);
    rules::promotes(instance) || types.a == DataType::F64 && tile.n <= 16 && tile.k >= 32 && warp.m * warp.n <= 512
}

/// ldmatrix moves 16-byte rows, and can transpose 16-bit elements only.
fn by_matrices(operand: Operand) -> bool {
    operand.dtype.bytes() == 2 || operand.k_major && operand.dtype.bytes() <= 4
}

impl Multiply for Mma {
    fn limits(&self) -> Limits {
        Limits { warp_grain: (16, 8), scratch_rows: None, load_bursts: 8 }
    }

    fn check(&self, instance @ &Instance { arch, types, layouts, tile, .. }: &Instance) -> Result<(), Refusal> {
        let a = types.a;
        require!(
            a != DataType::F32 || arch == Arch::Sm90a,
            "mma types",
            "types",
            "mma has no f32 form on {arch}; use `family: simt` for true f32, or a: tf32 for a 10-bit mantissa"
        );
        require!(
            !a.is_fp8() || arch >= Arch::Sm89,
            "mma types",
            "types",
            "mma has no {a} form on {arch}; use `arch: sm_89`, or `arch: sm_90a` and `family: wgmma`"
        );
        require!(
            instance.scales.is_none(),
            "mma scales",
            "scales",
            "mma has no block scales; use `arch: sm_90a` and `family: wgmma`"
        );
        require!(
            !rules::promotes(instance) || tile.k <= FP8_RUN,
            "mma depth",
            "tile",
            "mma sums a whole k-tile of {a} in narrow accumulators, and tile {tile} is too deep for that; use a depth of \
             {FP8_RUN} or less"
        );
        require!(
            a.bytes() > 1 || (layouts.a, layouts.b) == (Layout::Row, Layout::Column),
            "mma layouts",
            "layouts",
            "mma reads {a} only with k contiguous; use a: row and b: column, which serves the other layouts too, by \
             transposing them first"
        );
        Ok(())
    }

    fn instruction(&self, instance: &Instance) -> Extent {
        let rows = if rules::multiplied_as(instance) == DataType::F64 && instance.arch < Arch::Sm90a { 8 } else { 16 };
        Extent::new(rows, 8, k_block(instance).0)
    }

    /// ldmatrix reads 16 bytes from each of 8 lines at once, and plain loads 32 from each of 4, or along k 64 from each of 2.
    fn arrangement(&self, operand: Operand) -> Arrangement {
        let is_long = operand.k_major && operand.dtype.bytes() == 16;
        Arrangement::Swizzled(if by_matrices(operand) { 16 } else { 32 << u32::from(is_long) })
    }

    fn k_block_registers(&self, instance: &Instance) -> u32 {
        let warp = warp_tile(instance);
        (warp.m + warp.n) * k_block(instance).0 * instance.types.a.bytes() / 128
    }

    fn further_registers(&self, instance: &Instance) -> u32 {
        let warp = warp_tile(instance);
        match instance.types.a {
            // The upper halves of the accumulators, and one row of blocks' factors.
            DataType::F32 => warp.m * warp.n / 32 + (16 + warp.n) / 2,
            DataType::Cf32 => warp.m * warp.n / 16 + (16 + warp.n) / 2,
            // The instructions take each part of A twice.
            DataType::Cf64 => 8,
            _ if promotes(instance) => warp.m * warp.n * instance.types.accum.bytes() / 128,
            _ => instance.weights.map_or(0, |weights| warp.m / 16 * parts::weights::strips_registers(weights)),
        }
    }

    fn parts(&self, instance: &Instance) -> Vec<Part> {
        let [a, b] = Operand::both(instance);
        let packed = instance.types.accum == DataType::F16;
        let dtype = instance.types.a;
        let mut all = vec![if dtype.is_complex() { complex_instruction(instance) } else { instruction(instance) }];
        if let Some(weights) = instance.weights {
            all.extend(parts::weights::strips(weights, instance));
            all.push(Part::fixed("mainloop/multistage/mma_weights.cuh.tera"));
        } else {
            all.extend([reader(a, "i % 2", "i / 2"), Part::fixed("mainloop/multistage/mma_dense.cuh.tera")]);
        }
        let values = json!({ "packed": packed, "promotes": promotes(instance), "is_complex": dtype.is_complex() });
        all.push(reader(b, "i / K_BLOCK_PARTS", "i % K_BLOCK_PARTS"));
        all.push(Part::new("mainloop/multistage/mma.cuh.tera", values));
        all
    }
}

/// The same as [`instruction`] for complex types.
fn complex_instruction(&Instance { arch, types, .. }: &Instance) -> Part {
    let values = json!({ "real": parts::register(types.a.real()).0, "has_16_rows": arch >= Arch::Sm90a });
    Part::new("ptx/complex_mma.cuh.tera", values)
}

/// `mma`, and the types of its registers.
pub fn instruction(instance: &Instance) -> Part {
    let (stored, shape, k_block_parts) = (instance.types.a, Mma.instruction(instance), k_block(instance).1);
    let f64 = DataType::F64;
    let types = if rules::multiplied_as(instance) == f64 {
        Types { a: f64, b: f64, accum: f64, d: f64 }
    } else {
        instance.types
    };
    let (factor_type, operand) = parts::register(types.a);
    let (register_type, register) = parts::register(types.accum);
    let registers = types.accum.bytes().min(4);
    let name =
        format!("m{}n8k{}.row.col.{accum}.{}.{}.{accum}", shape.m, shape.k, types.a, types.b, accum = types.accum);
    // An instruction of 8 rows takes each half of the fragment in turn.
    let count = 16 / shape.m;
    let instructions = (0..count).map(|i| {
        let share = |all: u32| i * all / count..(i + 1) * all / count;
        let d = ("d", share(registers), register);
        multiply_instruction(&name, [d, ("a", share(2 * k_block_parts), operand), ("b", 0..k_block_parts, operand)])
    });
    let values = json!({
        "operand_type": if stored == f64 { "double" } else { "u32" },
        "factor_type": factor_type,
        "register_type": register_type,
        "k_block_parts": k_block_parts,
        "registers": registers,
        "instructions": instructions.collect::<Vec<_>>(),
        "dtype": stored.name(),
    });
    Part::new("ptx/mma.cuh.tera", values)
}

/// `half` and `part` say which 8 rows or columns, and which part of the k-block's depth, register `i` holds.
fn reader(operand: Operand, half: &str, part: &str) -> Part {
    let values = json!({
        "operand": operand.name,
        "field": operand.name.to_lowercase(),
        "side": operand.side,
        "k_major": operand.k_major,
        "by_matrices": by_matrices(operand),
        "transpose": if operand.k_major { "" } else { ".trans" },
        "half": half,
        "part": part,
    });
    Part::new("mainloop/multistage/mma_operand.cuh.tera", values)
}
