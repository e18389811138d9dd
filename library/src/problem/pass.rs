//! The launches that pass over rows, before, between and after products.

use falchion_core::params::{Choices, Combine, GateRows, Quantise, ROUTE_THREADS, Route, Rows};

/// What one launch leaves for the next lies in the workspace. Until that is known, it has addresses from this one on,
/// which no memory has.
pub const INTERMEDIATE: u64 = 1 << 62;

/// The counts that fit the shared memory of any block.
const ROUTE_COUNTS: u32 = 12 * 1024;
/// A second launch pays once each warp would have more slots than this.
const ROUTE_WARP_SLOTS: u32 = 128;
/// Each block reads the counts of all.
const ROUTE_BLOCKS: u32 = 64;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Quantise(Quantise),
    Route(Route),
    Combine(Combine),
    Gate(Box<GateRows>),
}

impl Pass {
    /// The blocks that sort these slots, and the warps of each.
    pub fn route_grid(slots: u32, experts: u32) -> [u32; 2] {
        let most_warps = (ROUTE_COUNTS / (experts + 1) - 1).min(ROUTE_THREADS / 32);
        let blocks = slots.div_ceil(most_warps * ROUTE_WARP_SLOTS).clamp(1, ROUTE_BLOCKS);
        [blocks, slots.div_ceil(32 * blocks).max(4).min(most_warps)]
    }

    /// Those that may be intermediate.
    pub(super) fn addresses(&mut self) -> Vec<&mut u64> {
        match self {
            Self::Quantise(Quantise { source, codes, scales, row_limit, .. }) => {
                vec![&mut source.matrix.address, &mut codes.address, &mut scales.address, row_limit]
            }
            Self::Route(Route { places, tokens, ends, counts, .. }) => vec![&mut places.address, tokens, ends, counts],
            Self::Combine(Combine { choices, rows, result, .. }) => {
                vec![&mut choices.places.address, &mut rows.matrix.address, &mut result.matrix.address]
            }
            Self::Gate(gate) => {
                let GateRows { choices, gated, gradient, saved_gradient, factors, .. } = &mut **gate;
                let rows = [gated, gradient, saved_gradient].map(|rows| &mut rows.matrix.address);
                rows.into_iter().chain([&mut choices.places.address, factors]).collect()
            }
        }
    }

    /// What it reads and writes, at most.
    pub fn bytes(&self) -> u64 {
        let slots = |choices: &Choices| u64::from(choices.tokens) * u64::from(choices.top_k.value);
        let line = |rows: &Rows| 2 * u64::from(rows.columns);
        match self {
            Self::Quantise(it) => 3 * 128 * u64::from(it.height) * u64::from(it.blocks),
            Self::Route(it) => 16 * u64::from(it.slots),
            Self::Combine(it) => (slots(&it.choices) + u64::from(it.choices.tokens)).saturating_mul(line(&it.rows)),
            Self::Gate(it) => {
                let lines = [&it.saved, &it.gated, &it.gradient, &it.saved_gradient].map(line);
                slots(&it.choices).saturating_mul(lines.iter().sum())
            }
        }
    }
}
