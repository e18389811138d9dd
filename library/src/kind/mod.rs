//! How each kind of operation is planned. Every kind is a GEMM to the planner, but for what its form overrides.

mod blas3;
pub mod chain;
pub mod conv;
mod grouped;
pub mod pieces;

use falchion_core::params::{Partials, SplitKReduction};
use falchion_core::{Family, Kind};

use crate::cost::fitted::Constants;
use crate::cost::{self, Work};
use crate::plan::{Arguments, Fit, Launch, Needs, Order, Refusal, Scratch, Tiling};
use crate::problem::{Bindings, Form, Problem};
use crate::{Device, Kernel, Plan, Split};

/// Calls `visit` with the planner of a form on a kernel of its kind.
pub fn with_planner<T>(form: &Form, kernel: &Kernel, visit: impl FnOnce(&dyn Planner) -> T) -> T {
    match form {
        Form::Gemm | Form::Array => visit(&Gemm),
        Form::Blas3(mode) => visit(mode),
        Form::Grouped(groups) => visit(groups),
        Form::KGroups(groups) => visit(&grouped::AlongK(groups)),
        Form::Chain(_) => unreachable!("a chain's products are planned one by one"),
        &Form::Conv(geometry) => match kernel.instance().family {
            _ if kernel.instance().kind == Kind::Gemm => visit(&conv::Unfolded(geometry)),
            Family::Wgmma => visit(&conv::Im2col(geometry)),
            Family::Direct => visit(&conv::Teams(conv::Direct(geometry))),
            Family::Halo => visit(&conv::Teams(conv::Halo(geometry))),
            _ => visit(&conv::Gathering(geometry)),
        },
    }
}

/// The launches of a call, in their order. `bindings` are in the caller's terms.
pub fn launches(plan: &Plan, mut bindings: Bindings, scratch: Scratch) -> Vec<Launch> {
    let intermediate_bytes = plan.chain.as_ref().map_or(plan.staged_bytes(), |plans| plans.chain.intermediate_bytes);
    bindings.place_intermediates(scratch.aligned_workspace());
    let scratch = Scratch { workspace: scratch.aligned_workspace() + intermediate_bytes, ..scratch };
    match (&plan.pieces, &plan.chain) {
        (Some(pieces), _) => pieces.launches(&bindings, scratch),
        (_, Some(chain)) => chain.launches(bindings, scratch),
        _ => {
            let passes = std::mem::take(&mut bindings.passes).into_iter().filter(|_| !plan.quantises());
            let own = with_planner(&plan.fit.problem.form, plan.kernel, |it| it.launches(plan, bindings, scratch));
            own.into_iter().chain(passes.flat_map(|(_, pass)| chain::launches(plan, pass))).collect()
        }
    }
}

/// The steps of planning that a kind can take over.
pub trait Planner {
    /// The ways in which a kernel of the right kind and arithmetic can take `problem`. There is at least one.
    fn fits(&self, kernel: &Kernel, problem: &Problem) -> Result<Vec<Fit>, Refusal> {
        Fit::both_ways(kernel, problem)
    }

    /// The work in whole tiles.
    fn tiling(&self, kernel: &Kernel, fit: &Fit, device: &Device) -> Result<Tiling, Refusal> {
        Tiling::new(kernel, &fit.problem, device)
    }

    /// The order of tiles, with what the caller pinned.
    fn order(&self, tiling: Tiling, transposed: Option<bool>, height: Option<u32>) -> Order {
        tiling.order(transposed, height)
    }

    /// Why `kernel` cannot split k in this way.
    fn check_split(&self, _kernel: &Kernel, _tiling: Tiling) -> Result<(), Refusal> {
        Ok(())
    }

    /// Its bytes, flops and k-tiles, for the cost model.
    fn work(&self, plan: &Plan) -> Work {
        Work::of_gemm(plan)
    }

    /// Its time, if the cost model's constants are `c`.
    fn predict_us(&self, plan: &Plan, device: &Device, c: &Constants) -> f64 {
        cost::predict_us(plan, &self.work(plan), device, c)
    }

    /// Its workspace, from an aligned address, and its counters.
    fn needs(&self, plan: &Plan) -> Needs {
        let workspace_bytes = (plan.repacked_bytes() + plan.partial_bytes()).saturating_add(plan.fold_bytes()) as usize;
        Needs { workspace_bytes, counter_bytes: plan.counter_bytes(), has_table: false }
    }

    /// The bindings of a call, where its fit has rearranged the result.
    fn rebind(&self, _plan: &Plan, bindings: Bindings) -> Bindings {
        bindings
    }

    /// The repack, the product, the split-K reduction and the folds, as far as the plan has them.
    fn launches(&self, plan: &Plan, bindings: Bindings, scratch: Scratch) -> Vec<Launch> {
        let (mut launches, mut free) = (Vec::new(), scratch.aligned_workspace());
        let mut bindings = plan.write_repack(self.rebind(plan, bindings), &mut free, &mut launches);
        let folds = plan.fold_launches(&mut bindings, &mut free);
        if plan.tiling.tiles == 0 {
            return folds;
        }
        let slices = match plan.tiling.split {
            Split::Parallel(slices) => Some(slices),
            _ => (!plan.multiplies()).then_some(0),
        };
        if plan.multiplies() {
            launches.push(plan.product(self.arguments(plan, &bindings, plan.partials(free, scratch))));
        }
        let wrap = |params| self.reduction_arguments(plan, &bindings, params);
        launches.extend(slices.map(|slices| plan.reduction(&bindings, free, slices, wrap)));
        launches.extend(folds);
        launches
    }

    /// What the kernel that multiplies receives. `bindings` are in its terms, after swapping and repacking.
    fn arguments(&self, plan: &Plan, bindings: &Bindings, partials: Partials) -> Arguments {
        plan.gemm_arguments(bindings, partials)
    }

    /// What the split-K reduction receives, given a GEMM's.
    fn reduction_arguments(&self, plan: &Plan, bindings: &Bindings, params: SplitKReduction) -> Arguments {
        plan.gemm_reduction_arguments(bindings, params)
    }
}

pub struct Gemm;

impl Planner for Gemm {}
