//! The JSON Schema that editors complete and check specs with.

use falchion_core::params::{EPILOGUE_SCALARS, EPILOGUE_VECTORS};
use falchion_core::{Accumulation, Arch, ConvKind, DataType, Family, Kind, Layout, Scales, Schedule, Weights};
use serde_json::{Value, json};

use super::VERSION;
use super::read::{Depth, LARGEST_NUMBER};
use crate::expression::TYPES;

pub(crate) fn schema() -> Value {
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "falchion kernel spec",
        "type": "object",
        "required": ["kernels"],
        "additionalProperties": false,
        "properties": {
            "version": { "description": "The version of the spec format.", "const": VERSION },
            "anchors": { "description": "Never read: a place for the YAML anchors that entries share." },
            "kernels": {
                "description": "Each entry stands for every combination of its keys' values.",
                "type": "array",
                "items": entry(),
            },
        },
    })
}

fn entry() -> Value {
    let mut keys = json!({
        "operation": described("What the kernel computes.", words(Kind::ALL)),
        "conv_kind": described("Which pass of a convolution.", or("none", words(ConvKind::ALL))),
        "arch": described("What it is compiled for.", words(Arch::ALL)),
        "family": described("The instructions it multiplies with. Default: auto.", or("auto", words(Family::ALL))),
        "types": described("Element types.", types()),
        "weights": described("How a quantised A is packed. Default: none.", or("none", words(Weights::ALL))),
        "scales": described("The least blocks of an fp8 B that share a scale. Default: none.", or("none", words(Scales::ALL))),
        "layouts": described("Which elements are adjacent in memory.", layouts()),
        "tile": described("The part of the product that a block works on, MxNxK.", extent(Depth::Required)),
        "warps": described("The warps that share a tile. Default: auto.", or("auto", extent(Depth::DefaultsToOne))),
        "cluster": described("The blocks in a cluster. Default: 1x1.", extent(Depth::DefaultsToOne)),
        "stages": described("Pipeline depth. The default, auto, fills shared memory.", or("auto", number())),
        "schedule": described("How warps divide tiles. Default: cooperative.", words(Schedule::ALL)),
        "accumulation": described("How precisely fp8 is summed. Default: full.", words(Accumulation::ALL)),
        "epilogue": described("An epilogue in place of the built-in one.", or("none", epilogue())),
    });
    keys["<<"] = json!({ "description": "Merges the keys of an anchored map." });
    let mut entry = map(keys, &[]);
    // An editor that does not resolve merge keys cannot see the keys they bring.
    entry["anyOf"] = json!([{ "required": ["operation", "arch", "types", "layouts", "tile"] }, { "required": ["<<"] }]);
    entry
}

fn types() -> Value {
    let derived = |description| described(description, or("auto", words(DataType::ALL)));
    let keys = json!({
        "a": described("Of A.", words(DataType::ALL)),
        "b": derived("Of B. Default: as A."),
        "d": derived("Of C and D. Default: as A, but bf16 for fp8, s32 for integers and f32 for tf32 and bf16x6."),
        "accum": derived("Of the accumulator. Default: f32, but f64 for f64 and s32 for integers."),
    });
    map(keys, &["a"])
}

fn layouts() -> Value {
    let layout = |description| described(description, words(Layout::ALL));
    map(json!({ "a": layout("Of A."), "b": layout("Of B."), "d": layout("Of D. Default: row.") }), &["a", "b"])
}

fn extent(depth: Depth) -> Value {
    let (pattern, required): (_, &[_]) = match depth {
        Depth::Required => ("^[0-9]+x[0-9]+x[0-9]+$", &["m", "n", "k"]),
        Depth::DefaultsToOne => ("^[0-9]+x[0-9]+(x[0-9]+)?$", &["m", "n"]),
    };
    let side = |description| described(description, number());
    let sides = json!({ "m": side("Along D's rows."), "n": side("Along D's columns."), "k": side("Along the sum.") });
    json!({ "anyOf": [{ "type": "string", "pattern": pattern }, map(sides, required)] })
}

fn epilogue() -> Value {
    let name = json!({ "type": "string", "pattern": "^[a-z][a-z0-9_]*$" });
    let list = |limit: usize| json!({ "type": "array", "items": name, "maxItems": limit });
    let names = |description: &str, limit| json!({ "description": description, "anyOf": [name, list(limit)] });
    let typed = |description: &str| {
        let types = or("d", words(TYPES));
        json!({ "description": description, "type": "object", "propertyNames": name, "additionalProperties": types })
    };
    let keys = json!({
        "name": name,
        "expression": { "description": "Rust syntax over acc, c, alpha, beta and the inputs.", "type": "string" },
        "per_row": names("Vectors with a value for each row of D.", EPILOGUE_VECTORS),
        "per_column": names("Vectors with a value for each column of D.", EPILOGUE_VECTORS),
        "scalars": names("Scalars that each call supplies.", EPILOGUE_SCALARS),
        "matrices": typed("Matrices that it reads, with their types; d is D's. `c` gives C a type of its own."),
        "outputs": typed("What it assigns besides D, with their types; d is D's."),
        "pairs": {
            "description": "The columns that it takes together: neighbours, the two halves, or those this far apart.",
            "anyOf": [{ "enum": ["adjacent", "halves"] }, number()],
        },
    });
    map(keys, &["name", "expression"])
}

/// One `item` or a list of them.
fn described(description: &str, item: Value) -> Value {
    json!({ "description": description, "anyOf": [item, { "type": "array", "minItems": 1, "items": item }] })
}

fn map(keys: Value, required: &[&str]) -> Value {
    json!({ "type": "object", "properties": keys, "required": required, "additionalProperties": false })
}

fn or(word: &str, other: Value) -> Value {
    json!({ "anyOf": [{ "const": word }, other] })
}

fn words(all: &[impl ToString]) -> Value {
    json!({ "enum": all.iter().map(ToString::to_string).collect::<Vec<_>>() })
}

fn number() -> Value {
    json!({ "type": "integer", "minimum": 1, "maximum": LARGEST_NUMBER })
}

#[cfg(test)]
mod tests {
    #[test]
    fn schema_has_the_keys_that_the_reader_has() {
        let mut read: Vec<_> = super::super::entry::KEYS.iter().copied().chain(["<<"]).collect();
        read.sort_unstable();
        assert_eq!(super::entry()["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), read);
    }
}
