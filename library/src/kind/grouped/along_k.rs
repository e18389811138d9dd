//! Groups that divide k. To the planner they are a batch, whose matrices of D differ in their depth.

use falchion_core::params::{GroupedKGemm, Partials};

use super::table::Tabled;
use crate::cost::Work;
use crate::kind::{Gemm, Planner};
use crate::plan::{Arguments, Needs, Refusal, Tiling};
use crate::problem::{Bindings, Groups};
use crate::{Kernel, Plan, Split};

pub struct AlongK<'a>(pub &'a Groups);

impl AlongK<'_> {
    /// The size of the table, if the host has it.
    fn table_bytes(&self, plan: &Plan) -> usize {
        usize::from(*self.0 == Groups::HostEnds) * plan.fit.problem.batch_count as usize * size_of::<u32>()
    }
}

impl Planner for AlongK<'_> {
    fn check_split(&self, _: &Kernel, tiling: Tiling) -> Result<(), Refusal> {
        match tiling.split {
            Split::None => Ok(()),
            _ => Err(Refusal::Limit("groups that divide k cannot be split further; leave the split unset")),
        }
    }

    /// That of groups which are all equally deep, with a last k-tile that is half full.
    fn work(&self, plan: &Plan) -> Work {
        let work = Work::of_gemm(plan);
        let ([m, n, k], depth) = (work.size, f64::from(plan.tiling.tile.k));
        let k_tiles = (k / work.batch_count / depth + 0.5).max(1.0);
        Work { size: [m, n, k_tiles * depth], k_tiles, busiest_k_tiles: work.busiest_items * k_tiles, ..work }
    }

    /// The table follows all else.
    fn needs(&self, plan: &Plan) -> Needs {
        let (needs, table_bytes) = (Gemm.needs(plan), self.table_bytes(plan));
        Needs {
            workspace_bytes: needs.workspace_bytes.saturating_add(table_bytes),
            has_table: table_bytes > 0,
            ..needs
        }
    }

    fn arguments(&self, plan: &Plan, bindings: &Bindings, partials: Partials) -> Arguments {
        let (k, depth) = (plan.fit.problem.k, plan.tiling.tile.k);
        let mut requests = plan.maps(bindings);
        for input in requests[..4].iter_mut().flatten() {
            input.extents = [input.extents[0], depth.into(), k.into(), 0, 0];
            input.strides[1] = input.strides[0];
        }
        let (table, ends) = match self.0 {
            // No tile is split, so its partial sums would start at the end of the rest.
            Groups::HostEnds => (partials.slots, bindings.others.iter().map(|&end| end as u32).collect()),
            _ => (bindings.others[0], Vec::new()),
        };
        let has_counts = (*self.0 == Groups::DeviceCounts).into();
        let params = GroupedKGemm { base: plan.tma_gemm(bindings, partials), table, k, has_counts };
        Arguments::of(Tabled { params, products: Vec::new(), ends }, requests)
    }
}
