//! The wgmma instruction, and the descriptors of its operands in shared memory.

use falchion_core::patch::PatchBoxes;
use falchion_core::sparse;
use falchion_core::tma::OperandBoxes;
use falchion_core::{DataType, Extent, Format};
use serde_json::{Value, json};

use super::{INSTRUCTION_K_BYTES, Wgmma};
use crate::description::OperandSource;
use crate::parts;
use crate::render::{Part, wrapped};

pub fn instruction(&Wgmma { instance, kernel }: &Wgmma, shape: Extent, widest: Extent) -> Part {
    let (types, a, b) = (instance.types, OperandBoxes::a(instance), OperandBoxes::b(instance));
    let [a_type, b_type] = Format::of(instance).map(|format| format.multiplied);
    let registers = shape.n * types.accum.bytes() / 8;
    let (register_type, constraint) = parts::register(types.accum);
    let a_in_registers = matches!(kernel.mainloop.a_source, OperandSource::Registers | OperandSource::Weights(_));
    let sparse = kernel.mainloop.a_source == OperandSource::Sparse;
    // The signs of A and B, then whether each that is in shared memory is transposed, where the types have those.
    let immediates = match a_type {
        DataType::S8 | DataType::U8 => String::new(),
        DataType::F16 | DataType::Bf16 if a_in_registers => format!(", 1, 1, {}", u8::from(!b.k_major)),
        DataType::F16 | DataType::Bf16 => format!(", 1, 1, {}, {}", u8::from(!a.k_major), u8::from(!b.k_major)),
        _ => ", 1, 1".to_owned(),
    };
    let b_operand = registers + if a_in_registers { 4 } else { 1 };
    let a_operands: Vec<_> = (registers..b_operand).map(|i| format!("%{i}")).collect();
    let values = json!({
        "instruction": format!("m{}n{}k{}.{}.{a_type}.{b_type}", shape.m, shape.n, shape.k, types.accum),
        "register_type": register_type,
        "constraint": constraint,
        "registers": registers,
        "placeholders": wrapped((0..registers).map(|i| format!("%{i}")), 16),
        "constraints": wrapped((0..registers).map(|i| format!("\"+{constraint}\"(d[{i}])")), 8),
        "a_in_registers": a_in_registers,
        "a_operand": if a_in_registers { format!("{{ {} }}", a_operands.join(", ")) } else { a_operands.concat() },
        "b_operand": b_operand,
        "accumulate_operand": b_operand + 1,
        "sparse": sparse.then(|| json!({ "metadata_operand": b_operand + 2, "selector_operand": b_operand + 3 })),
        "immediates": immediates,
        "is_narrower": shape != widest,
    });
    Part::new("ptx/wgmma.cuh.tera", values)
}

/// The descriptors of an operand at `offset` in its stage. One instruction reads `block` of its rows or columns,
/// and `k` of each.
pub fn describe(name: &str, boxes: OperandBoxes, offset: u32, [block, k]: [u32; 2]) -> Value {
    let OperandBoxes { line_bytes, line_elements, .. } = boxes;
    // The leading offset steps to the next box, and is ignored when k-major.
    let (tile_k, block_bytes, leading_offset) = match boxes.k_major {
        true => (boxes.boxes * line_elements, block * line_bytes, 16),
        false => (boxes.lines, block / line_elements * boxes.box_bytes(), boxes.box_bytes()),
    };
    let k_offsets = (0..tile_k).step_by(k as usize).map(|k| match boxes.k_major {
        true => k / line_elements * boxes.box_bytes() + k % line_elements * line_bytes / line_elements,
        false => k * line_bytes,
    });
    descriptors(name, line_bytes, [offset, leading_offset, block_bytes], k_offsets)
}

/// The descriptors of a sparse A's values, of which each patch is a k-major box.
pub fn describe_patches(boxes: PatchBoxes) -> Value {
    let patches = (0..boxes.patches).map(|patch| patch * sparse::PATCH_BYTES);
    let k_offsets = patches.flat_map(|start| [start, start + INSTRUCTION_K_BYTES]);
    descriptors("a", sparse::ROW_BYTES, [0, 16, boxes.box_bytes()], k_offsets)
}

/// Offsets are in bytes: to the operand, to its next box and its next block, and to each instruction along k.
fn descriptors(name: &str, line_bytes: u32, offsets: [u32; 3], k_offsets: impl Iterator<Item = u32>) -> Value {
    let [start, leading_offset, block_offset] = offsets.map(|bytes| bytes / 16);
    let (swizzle, eight_lines) = (8 - line_bytes.ilog2(), 8 * line_bytes / 16);
    json!({
        "name": name,
        "high_word": format!("{:#x}", (swizzle << 30) | eight_lines),
        "low_word": format!("{:#x}", (leading_offset << 16) | start),
        "block_offset": block_offset,
        "k_offsets": k_offsets.map(|bytes| (bytes / 16).to_string()).collect::<Vec<_>>().join(", "),
    })
}
