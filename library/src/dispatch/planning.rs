//! The plans of one kernel.

use std::borrow::Cow;

use super::missing::Obstacle;
use crate::cost::fitted::FITTED;
use crate::device::runs_cubin;
use crate::kind::{self, Planner, conv};
use crate::plan::{Fit, Needs, Order, PiecePlans, Plan, Refusal, Tiling};
use crate::problem::pieces::Pieces;
use crate::problem::{Form, Problem};
use crate::{Choice, DataType, Device, Kernel, Kind, Raster, Split, Types};

/// What `kernel` solves in place of `problem`, if it takes that in other terms.
fn restated(kernel: &Kernel, problem: &Problem) -> Option<Problem> {
    match (problem.types.a, kernel.instance().types) {
        // Limbs lose nothing, so a plain kernel may stand in.
        (own, Types { a, .. }) if own.real() == DataType::Bf16x6 && a == own.storage() => Some(problem.as_stored()),
        // Its fit then takes each element's parts.
        (DataType::Cbf16x6, types @ Types { a: DataType::Bf16x6, d: DataType::F32, .. }) => {
            let is_complex = (problem.types.b, problem.types.d) == (DataType::Cbf16x6, DataType::Cf32);
            is_complex.then(|| Problem { types, ..problem.clone() })
        }
        _ => conv::restated(kernel, problem),
    }
}

/// What the caller pinned, and as much of the GPU as that leaves.
#[derive(Clone)]
pub struct Planning<'a> {
    pub device: Cow<'a, Device>,
    pub choice: Choice,
}

impl<'a> Planning<'a> {
    pub fn new(device: &'a Device, choice: Choice) -> Self {
        Self { device: device.within(choice.max_sms), choice }
    }

    /// Code that the driver must first compile from PTX stalls its first call for a second.
    pub fn is_last_resort(&self, kernel: &Kernel) -> bool {
        !runs_cubin(kernel.instance().arch, self.device.compute_capability)
    }

    /// At least one plan, fastest first.
    pub fn plans(&self, kernel: &'static Kernel, problem: &Problem) -> Result<Vec<Plan>, Obstacle> {
        if let Some(pieces) = problem.pieces.as_ref().filter(|_| conv::takes_pieces(kernel, problem)) {
            return self.plan_of_pieces(kernel, pieces).map(|plan| vec![plan]);
        }
        let restated = restated(kernel, problem);
        let problem = restated.as_ref().unwrap_or(problem);
        match restated {
            Some(ref product @ Problem { form: Form::Conv(_), .. }) if kernel.instance().kind == Kind::Gemm => {
                Fit::check(kernel, &Problem { form: Form::Gemm, ..product.clone() }, &self.device)
            }
            _ => Fit::check(kernel, problem, &self.device),
        }?;
        let mut plans = kind::with_planner(&problem.form, kernel, |planner| self.plans_by(planner, kernel, problem))?;
        self.device.check_driver(kernel).map_err(Obstacle::Driver)?;
        plans.sort_by(|left, right| left.predicted_us.total_cmp(&right.predicted_us));
        // A choice does not say which way round the operands go, so only the better way of each stays.
        let mut splits = Vec::new();
        plans.retain(|plan| {
            let is_new = !splits.contains(&plan.tiling.split);
            splits.push(plan.tiling.split);
            is_new
        });
        Ok(plans)
    }

    /// One for each way round and each split, in no order.
    fn plans_by(
        &self,
        planner: &dyn Planner,
        kernel: &'static Kernel,
        problem: &Problem,
    ) -> Result<Vec<Plan>, Refusal> {
        let mut plans = Vec::new();
        for fit in planner.fits(kernel, problem)? {
            let whole = planner.tiling(kernel, &fit, &self.device)?;
            let first = whole.split(self.choice.split.unwrap_or(Split::None), kernel, &self.device)?;
            planner.check_split(kernel, first)?;
            let others = self.choice.split.is_none().then(|| self.splits(whole, kernel)).into_iter().flatten();
            let others = others.filter(|&tiling| planner.check_split(kernel, tiling).is_ok());
            for tiling in [first].into_iter().chain(others) {
                let mut plan = self.draft(kernel, fit.clone(), tiling);
                plan.predicted_us = self.predict_us(planner, &plan);
                plans.push(self.complete(planner, plan));
            }
        }
        Ok(plans)
    }

    /// A plan with as much as the cost model needs.
    pub fn draft(&self, kernel: &'static Kernel, fit: Fit, tiling: Tiling) -> Plan {
        Plan {
            kernel,
            d_exceeds_l2: fit.problem.d.bytes() > self.device.l2_bytes as f64,
            fit,
            tiling,
            order: Order { transposed: false, height: 1 },
            dependent_launch: self.choice.dependent_launch,
            max_sms: self.choice.max_sms,
            predicted_us: 0.0,
            scratch: Needs::default(),
            pieces: None,
            chain: None,
        }
    }

    pub fn predict_us(&self, planner: &dyn Planner, draft: &Plan) -> f64 {
        planner.predict_us(draft, &self.device, &FITTED)
    }

    /// Gives a draft that has its time the rest.
    pub fn complete(&self, planner: &dyn Planner, mut plan: Plan) -> Plan {
        let transposed = self.choice.raster.map(|raster| (raster == Raster::AlongM) != plan.fit.swapped);
        plan.order = planner.order(plan.tiling, transposed, self.choice.band);
        plan.scratch = planner.needs(&plan);
        plan.scratch.workspace_bytes = plan.scratch.workspace_bytes.saturating_add(plan.staged_bytes() as usize);
        plan
    }

    /// The splits that could fill the GPU better than `whole` tiles do.
    pub fn splits(&self, whole: Tiling, kernel: &Kernel) -> impl Iterator<Item = Tiling> {
        let fill = |clusters: u32| clusters / whole.tiles.max(1);
        let (enough, most) = (fill(whole.enough_clusters(kernel, &self.device)), fill(whole.capacity));
        let even = [enough / 2, enough].into_iter().chain((most > enough).then_some(most)).flat_map(|slices| {
            [
                (2..=8).contains(&slices).then_some(Split::Serial(slices)),
                (slices >= 2).then_some(Split::Parallel(slices)),
            ]
        });
        let tilings = [Split::Stream].into_iter().chain(even.flatten());
        // Stream-K that cuts every tile alike is a serial split under another name.
        let is_serial =
            move |tiling: &Tiling| tiling.split_tiles == tiling.tiles && tiling.slices == enough * tiling.tiles;
        tilings
            .filter_map(move |split| whole.split(split, kernel, &self.device).ok())
            .filter(move |tiling| tiling.split != Split::None && (tiling.split != Split::Stream || !is_serial(tiling)))
    }

    /// Every piece follows the best plan of the first.
    fn plan_of_pieces(&self, kernel: &'static Kernel, pieces: &Pieces) -> Result<Plan, Obstacle> {
        let best = |problem, choice| {
            Self { choice, ..self.clone() }.plans(kernel, problem).map(|mut plans| plans.swap_remove(0))
        };
        let mut choice = self.choice;
        if pieces.are_summed && choice.split.is_none() {
            let Tiling { capacity, tiles, .. } = best(&pieces.each[0].1, choice)?.tiling;
            choice.split = Some(Split::Parallel((capacity / tiles.max(1)).max(2)));
        }
        let first = best(&pieces.each[0].1, choice)?;
        let each = pieces.each.iter().map(|(origin, problem)| Ok((*origin, best(problem, first.choice())?)));
        let plans = PiecePlans { each: each.collect::<Result<_, Obstacle>>()?, are_summed: pieces.are_summed };
        if !plans.agree() {
            return Err(Refusal::Limit("so long a sum is added up by a parallel split; leave the split unset").into());
        }
        let predicted_us = plans.plans().map(Plan::predicted_us).sum();
        Ok(Plan { predicted_us, scratch: plans.needs(), pieces: Some(plans.into()), ..first })
    }
}
