//! The parts that read quantised weights.

use falchion_core::Weights;
use falchion_core::params::Source;
use falchion_core::weights::{RECORD_DEPTH, Record, gguf_block};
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

/// `Strip`, which is a lane's part of a patch.
pub fn strip(weights: Weights) -> [Part; 2] {
    [Part::fixed("ptx/half.cuh.tera"), Part::new("loader/weights.cuh.tera", values(weights))]
}

/// `Checkpoint`, which reads what is to be packed.
pub fn checkpoint(weights: Weights) -> Part {
    Part::new("kernel/checkpoint.cuh.tera", values(weights))
}
