//! Runs the plans of a chain's products, and the passes between them. The workspace has the intermediates, and then room
//! that the products use in turn.

use std::sync::Arc;

use falchion_core::Helper;
use falchion_core::params::{PASS_THREADS, Route};

use crate::plan::{Arguments, ChainPlans, Launch, Needs, Plan, Scratch};
use crate::problem::{Bindings, Chain, Pass};
use crate::{Device, cost};

/// The plan of `chain`, from those of its products.
pub fn plan(chain: &Arc<Chain>, each: Vec<Plan>, device: &Device) -> Plan {
    let most = |bytes: fn(&Needs) -> usize| each.iter().map(|plan| bytes(&plan.scratch)).fold(0, usize::max);
    let scratch = Needs {
        workspace_bytes: most(|needs| needs.workspace_bytes).saturating_add(chain.intermediate_bytes as usize),
        counter_bytes: most(|needs| needs.counter_bytes),
        has_table: false,
    };
    let predicted_us = each.iter().map(Plan::predicted_us).sum::<f64>() + cost::passes_us(chain.passes, device);
    let first = each[0].clone();
    Plan { predicted_us, scratch, chain: Some(ChainPlans { each, chain: chain.clone() }.into()), ..first }
}

impl ChainPlans {
    pub(super) fn launches(&self, Bindings { groups, passes, .. }: Bindings, scratch: Scratch) -> Vec<Launch> {
        let (mut all, mut passes) = (Vec::new(), passes.into_iter().peekable());
        let mut products = self.each.iter().zip(groups);
        for done in 0..=self.each.len() {
            while let Some((_, pass)) = passes.next_if(|&(after, _)| after == done) {
                all.extend(launches(&self.each[0], pass));
            }
            all.extend(products.next().into_iter().flat_map(|(plan, own)| super::launches(plan, own, scratch)));
        }
        all
    }
}

/// Those of a pass, which `plan`'s kernel brings.
pub(super) fn launches(plan: &Plan, pass: Pass) -> Vec<Launch> {
    let launch = |helper, blocks: u64, threads, arguments| {
        let binary = plan.kernel.helper(helper).expect("a kernel with these types has that helper");
        plan.launch(binary, blocks as u32, threads, arguments)
    };
    let spread = |helper, threads: u64, arguments| {
        let blocks = threads.div_ceil(PASS_THREADS.into());
        Vec::from_iter((blocks > 0).then(|| launch(helper, blocks, PASS_THREADS, arguments)))
    };
    match pass {
        Pass::Quantise(params) => {
            let team = if params.height > 1 { PASS_THREADS } else { 16 };
            spread(Helper::Quantise, u64::from(params.blocks) * u64::from(team), Arguments::new(params))
        }
        Pass::Combine(params) => {
            let threads = u64::from(params.choices.tokens) * u64::from(params.result.columns.div_ceil(8));
            spread(Helper::Combine, threads, Arguments::new(params))
        }
        Pass::Gate(params) => {
            let slots = u64::from(params.choices.tokens) * u64::from(params.choices.top_k.value);
            spread(Helper::Gate, 32 * slots, Arguments::new(*params))
        }
        Pass::Route(params) => {
            let [blocks, warps] = Pass::route_grid(params.slots, params.experts);
            let warp_slots = params.slots.div_ceil(blocks * warps).next_multiple_of(32);
            let one = |is_counting| Launch {
                smem_bytes: 4 * (1 + warps) * (params.experts + 1),
                ..launch(
                    Helper::Route,
                    blocks.into(),
                    32 * warps,
                    Arguments::new(Route { warp_slots, is_counting, ..params }),
                )
            };
            (0..=u32::from(blocks > 1)).rev().map(one).collect()
        }
    }
}
