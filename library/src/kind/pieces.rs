//! Runs the plans of a problem's pieces.
//!
//! Pieces of D run one after another in the same workspace. Pieces of the sum are parallel splits that write their
//! partial sums side by side, and one split-K reduction adds them all.

use falchion_core::params::Partials;

use super::with_planner;
use crate::Split;
use crate::plan::{Launch, Needs, PiecePlans, Plan, Scratch};
use crate::problem::Bindings;

fn slices(plan: &Plan) -> u32 {
    if let Split::Parallel(slices) = plan.tiling.split { slices } else { 0 }
}

impl PiecePlans {
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        self.each.iter().map(|piece| &piece.1)
    }

    /// Whether the pieces of a sum all hand in partial sums, of the same tiles.
    pub fn agree(&self) -> bool {
        let layout = |plan: &Plan| (plan.fit.swapped, plan.tiling.tiles, plan.order);
        !self.are_summed || self.plans().all(|plan| slices(plan) > 0 && layout(plan) == layout(&self.each[0].1))
    }

    pub fn needs(&self) -> Needs {
        let most = |bytes: fn(&Plan) -> usize| self.plans().map(bytes).fold(0, usize::max);
        let (first, all_slices) = (&self.each[0].1, self.plans().map(slices).sum::<u32>());
        let partial_bytes = u64::from(first.tiling.tiles) * u64::from(all_slices + 1) * first.slot_bytes();
        let workspace_bytes = match self.are_summed {
            true => (self.repacked_bytes() + partial_bytes) as usize,
            false => most(|plan| plan.scratch.workspace_bytes),
        };
        Needs { workspace_bytes, counter_bytes: most(|plan| plan.scratch.counter_bytes), has_table: false }
    }

    fn repacked_bytes(&self) -> u64 {
        self.plans().map(Plan::repacked_bytes).fold(0, u64::max)
    }

    pub(super) fn launches(&self, bindings: &Bindings, scratch: Scratch) -> Vec<Launch> {
        let bound =
            self.each.iter().map(|(origin, plan)| (plan, origin.bind(bindings, plan.fit.problem.d.element_bytes())));
        if !self.are_summed {
            return bound.flat_map(|(plan, own)| super::launches(plan, own, scratch)).collect();
        }
        let (slots, all_slices) = (scratch.aligned_workspace() + self.repacked_bytes(), self.plans().map(slices).sum());
        let (mut launches, mut done) = (Vec::new(), 0);
        for (plan, own) in bound {
            let own = plan.write_repack(own, &mut scratch.aligned_workspace(), &mut launches);
            let first_slot = slots + u64::from(done) * plan.slot_bytes();
            let partials = Partials { tile_slots: 1 + all_slices - slices(plan), ..plan.partials(first_slot, scratch) };
            done += slices(plan);
            with_planner(&plan.fit.problem.form, plan.kernel, |planner| {
                launches.push(plan.product(planner.arguments(plan, &own, partials)));
                let wrap = |params| planner.reduction_arguments(plan, &own, params);
                launches.extend((done == all_slices).then(|| plan.reduction(&own, slots, all_slices, wrap)));
            });
        }
        launches
    }
}
