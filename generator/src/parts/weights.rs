//! The parts that read quantised weights.

use falchion_core::params::Source;
use falchion_core::weights::{RECORD_DEPTH, Record, gguf_block};
use falchion_core::{DataType, Family, Instance, Weights, rules};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::render::Part;

fn values(weights: Weights) -> Value {
    let Record { code_bits, group, side_words } = Record::of(weights);
    // What a code is, and how the side data is laid out.
    let (codes, side) = match weights {
        Weights::U4 | Weights::U4G32 | Weights::U8 => ("integer", "short"),
        Weights::U4Wide | Weights::U8Wide => ("integer", "wide"),
        Weights::E4m3 => ("e4m3", "e4m3"),
        Weights::Mxfp4 => ("e2m1", "mxfp4"),
        Weights::Nvfp4 => ("e2m1", "nvfp4"),
        Weights::Q4K | Weights::Q5K => ("integer", "minima"),
        Weights::Q6K => ("integer", "signed"),
        _ => unreachable!("every packing has its parts"),
    };
    let [block_depth, block_bytes] = gguf_block(weights).unwrap_or([RECORD_DEPTH, 0]);
    json!({
        "weights": weights.name(),
        "code_bits": code_bits,
        "group": group,
        "side_words": side_words,
        "codes": codes,
        "side": side,
        "middle_code": if codes == "integer" { 1 << (code_bits - 1) } else { 0 },
        "block_depth": block_depth,
        "block_bytes": block_bytes,
        "sources": Source::ALL.iter().join(", "),
    })
}

/// `Strip`, which is a lane's part of a row of a patch.
fn strip(weights: Weights) -> Vec<Part> {
    vec![Part::fixed("ptx/half.cuh.tera"), Part::new("loader/weights.cuh.tera", values(weights))]
}

/// Whether a kernel's mainloop can put both rows of a gate's pairs in one lane.
pub fn stacks_pairs(instance: &Instance) -> bool {
    let has_gate = instance.epilogue.is_none() && instance.types.d.bytes() == 2;
    instance.weights.is_some()
        && instance.family == Family::Wgmma
        && rules::paired_side(instance) == Some(0)
        && has_gate
}

/// `Strips`, which turns a stage's codes into `instance`'s operand.
pub fn strips(weights: Weights, instance: &Instance) -> Vec<Part> {
    let values = json!({
        "is_bf16": instance.types.a == DataType::Bf16,
        "interleaves": rules::interleaved_side(instance).is_some(),
        "by_warpgroups": instance.family == Family::Wgmma,
    });
    let own = Part::new("mainloop/strips.cuh.tera", values);
    strip(weights).into_iter().chain([own]).collect()
}

/// The registers that it takes, with the scales that it has worked out.
pub fn strips_registers(weights: Weights) -> u32 {
    let Record { code_bits, side_words, .. } = Record::of(weights);
    2 * (code_bits + side_words + 3)
}

/// `Checkpoint` and `Nearest`, which give what is to be packed.
pub fn sources(weights: Weights) -> Vec<Part> {
    let own = ["kernel/checkpoint.cuh.tera", "kernel/nearest.cuh.tera"].map(|name| Part::new(name, values(weights)));
    strip(weights).into_iter().chain(own).collect()
}
