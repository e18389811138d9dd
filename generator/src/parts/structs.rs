//! Prints the parameter structs of `falchion_core::params` as CUDA.

use falchion_core::params::{CONSTANTS, Divisor, Param, StructLayout};
use serde_json::{Value, json};

use crate::render::Part;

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
    let base = layout.fields.first().filter(|field| field.name == "base").map(|field| field.element.name);
    let fields = layout.fields.iter().skip(base.iter().len()).map(|field| {
        let length = field.length.map(|length| format!("[{length}]")).unwrap_or_default();
        let declaration = format!("{} {}{length}", field.element.name, field.name);
        json!({ "name": field.name, "declaration": declaration, "doc": field.doc.concat(), "offset": field.offset })
    });
    let fields: Value = fields.collect();
    json!({ "name": layout.name, "base": base, "size": layout.size, "align": layout.align, "fields": fields })
}

pub fn constants(list: &[(&str, u32)]) -> Value {
    list.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

/// The shared constants, `root`, and every struct inside it.
pub fn params(root: &'static StructLayout) -> Part {
    let mut layouts = Vec::new();
    collect(root, &mut layouts);
    let has_divisor = layouts.iter().any(|layout| layout.name == Divisor::LAYOUT.name);
    let structs: Value = layouts.into_iter().map(describe).collect();
    let constants = constants(CONSTANTS);
    let values = json!({ "constants": constants, "structs": structs, "root": root.name, "has_divisor": has_divisor });
    Part::new("ptx/params.cuh.tera", values)
}
