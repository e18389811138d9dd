//! Prints the parameter structs of `falchion_core::params` as CUDA.

use falchion_core::params::{CONSTANTS, StructLayout};
use serde_json::{Value, json};

use super::Part;

/// Adds `layout` after the structs that it contains.
fn collect(layout: &'static StructLayout, found: &mut Vec<&'static StructLayout>) {
    if layout.fields.is_empty() || found.iter().any(|known| known.name == layout.name) {
        return;
    }
    for field in layout.fields {
        collect(field.element, found);
    }
    found.push(layout);
}

fn describe(layout: &StructLayout) -> Value {
    let fields = layout.fields.iter().map(|field| {
        let length = field.length.map(|length| format!("[{length}]")).unwrap_or_default();
        let declaration = format!("{} {}{length}", field.element.name, field.name);
        json!({ "name": field.name, "declaration": declaration, "doc": field.doc.concat(), "offset": field.offset })
    });
    json!({ "name": layout.name, "size": layout.size, "align": layout.align, "fields": fields.collect::<Value>() })
}

/// The shared constants, `root`, and every struct inside it.
pub fn part(root: &'static StructLayout) -> Part {
    let mut layouts = Vec::new();
    collect(root, &mut layouts);
    let structs: Value = layouts.into_iter().map(describe).collect();
    let constants: Value = CONSTANTS.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect();
    Part::new("ptx/params.cuh.tera", json!({ "constants": constants, "structs": structs }))
}
