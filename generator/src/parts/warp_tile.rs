//! The accumulators that a warp holds, and the loop that takes them through the epilogue.

use falchion_core::{Instance, Layout, rules};
use serde_json::{Value, json};

use super::transform::pairs_side;
use super::weights::stacks_pairs;
use super::{accumulator_type, register};
use crate::description::{Addressing, Epilogue};
use crate::render::Part;

/// `Fragment`, and subtiles of `subtile_fragments`, which is at most 8.
pub fn fragment(instance: &Instance, subtile_fragments: u32) -> Part {
    let dtype = accumulator_type(instance).real();
    let ((name, constraint), length) = (register(dtype), 16 / dtype.bytes() as usize);
    let operands: Vec<_> = (0..length).map(|i| format!("%{i}")).collect();
    let constraints = ["x", "y", "z", "w"].map(|axis| format!("\"={constraint}\"(part.{axis})"));
    let values = json!({
        "accumulator": register(accumulator_type(instance)).0,
        "subtile_fragments": subtile_fragments,
        "vector": format!("{name}{length}"),
        "vector_ptx": format!("v{length}.{dtype}"),
        "vector_length": length,
        "load_operands": operands.join(", "),
        "load_constraints": constraints[..length].join(", "),
    });
    Part::new("epilogue/fragment.cuh.tera", values)
}

/// The accumulators that one warp holds.
#[derive(Clone, Copy, Debug)]
pub struct WarpTile {
    /// Blocks of 16 rows.
    pub blocks: u32,
    /// Rows from the start of one block to the next.
    pub block_pitch: u32,
    /// Fragments of 8 columns in a block.
    pub fragments: u32,
    /// Fragments that pass through the epilogue at once.
    pub subtile_fragments: u32,
    /// Warps that store a tile.
    pub warps: u32,
}

impl WarpTile {
    /// Its constants, which the mainloop needs.
    pub fn constants(self, instance: &Instance) -> [Part; 2] {
        let Self { blocks, block_pitch, fragments, warps, subtile_fragments } = self;
        let values = json!({ "blocks": blocks, "block_pitch": block_pitch, "fragments": fragments, "warps": warps });
        [fragment(instance, subtile_fragments), Part::new("epilogue/warp_tile.cuh.tera", values)]
    }

    /// `store_tile`. If `may_unroll`, common transforms get code of their own where the tile is large enough to gain.
    pub fn store_tile<S>(self, instance: &Instance, epilogue: &Epilogue<S>, may_unroll: bool) -> Vec<Part> {
        let count = self.blocks * self.fragments.div_ceil(self.subtile_fragments);
        let opening = |index| match (index == 0, index + 1 == count) {
            (true, true) => "{".to_owned(),
            (true, false) => "if (subtile == 0) {".to_owned(),
            (false, false) => format!("}} else if (subtile <= {index}) {{"),
            (false, true) => "} else {".to_owned(),
        };
        let subtiles: Value = (0..count).map(|index| json!({ "index": index, "opening": opening(index) })).collect();
        let splits = epilogue.addressing != Addressing::Region;
        let mut all = Vec::from_iter(splits.then(|| Part::fixed("reduction/workspace.cuh.tera")));
        all.push(Part::new("epilogue/subtiles.cuh.tera", json!({ "subtiles": subtiles })));
        // That code works in the accumulators' registers.
        let real = instance.types.epilogue_type();
        let gains = self.blocks * self.fragments > self.subtile_fragments;
        let can_unroll = may_unroll && instance.types.accum == real && instance.epilogue.is_none();
        // The others already have a second way to store a tile, and a third would take too long to compile.
        let light = can_unroll
            && gains
            && matches!(epilogue.addressing, Addressing::Matrix | Addressing::Phases | Addressing::Region);
        let (is_crowded, is_layer) = (self.warps >= 12 || instance.scales.is_some(), rules::suits_layers(instance));
        let values = json!({ "real": register(real).0, "is_crowded": is_crowded, "is_layer": is_layer });
        all.extend(light.then(|| Part::new("epilogue/transform/light.cuh.tera", values)));
        // Pairs of rows are those of a few tokens, whose short launch would show the general loop's cold code.
        let pays = rules::paired_side(instance).is_some_and(|side| gains || side == 0);
        // Three warpgroups' widest tiles have registers for it only in a linear layer's layouts.
        let is_linear = (instance.layouts.a, instance.layouts.b) == (Layout::Row, Layout::Column);
        let fits = self.warps < 12 || self.fragments < 24 || is_linear;
        let gate = can_unroll && pays && fits && instance.types.d.bytes() == 2;
        if stacks_pairs(instance) {
            all.push(Part::fixed("epilogue/fusion/stacked_gate.cuh.tera"));
        } else if gate {
            let values = json!({ "side": pairs_side(instance), "may_reverse": instance.weights.is_none() });
            all.push(Part::new("epilogue/fusion/gate.cuh.tera", values));
        }
        let values = json!({ "light": light, "gate": gate, "mends": epilogue.terms.is_some(), "splits": splits });
        all.push(Part::new("epilogue/tile.cuh.tera", values));
        all
    }
}
