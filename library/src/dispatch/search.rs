//! Finds a GEMM's fastest plan without making most of the others, since a server meets a new m with every prompt.
//!
//! It is branch and bound: a kernel is looked at only while its floor is below the best time so far. So it finds the
//! very plan that leads a full ranking.

use std::collections::BTreeMap;

use falchion_core::{Family, rules};

use super::planning::Planning;
use crate::cost::{Floor, Floors, Pace};
use crate::kind::{Gemm, Planner};
use crate::plan::{Fit, Plan, Tiling, check_arithmetic};
use crate::problem::{Form, Problem};
use crate::{DataType, Kernel, Kind};

/// GEMM kernels by their arithmetic, and then in classes.
#[derive(Clone, Debug)]
pub struct Index(Vec<Vec<Class>>);

/// Kernels that take any problem in the same way, with their places among the dispatcher's.
type Class = Vec<(usize, Pace)>;

/// A kernel with one fit.
struct Entrant<'a> {
    floor: Floor<'a>,
    /// Of the kernel, and of the fit.
    places: (usize, usize),
}

impl Index {
    pub fn of(kernels: &[&'static Kernel]) -> Self {
        let mut classes = BTreeMap::<_, BTreeMap<_, Class>>::new();
        for (place, &kernel) in kernels.iter().enumerate() {
            let (instance, resources) = (kernel.instance(), kernel.resources);
            if [Kind::Gemm, Kind::SparseGemm].contains(&instance.kind) {
                let arithmetic = (
                    instance.kind,
                    instance.types,
                    instance.weights,
                    instance.scales,
                    instance.accumulation,
                    &instance.epilogue,
                );
                let reads = (
                    resources.operand_alignment_bytes,
                    resources.k_major_only,
                    instance.family == Family::Wgmma,
                    rules::interleaved_side(instance),
                );
                let alike = classes.entry(arithmetic).or_default();
                alike.entry((instance.arch, instance.layouts, reads)).or_default().push((place, Pace::of(kernel)));
            }
        }
        Self(classes.into_values().map(|alike| alike.into_values().collect()).collect())
    }

    /// `None` if the problem is no plain GEMM, its kernel or split is pinned, or it takes a full ranking to settle.
    pub fn fastest(&self, planning: &Planning, problem: &Problem) -> Option<Plan> {
        let has_one_arithmetic = problem.types.a.real() != DataType::Bf16x6;
        let is_free = planning.choice.kernel.is_none() && planning.choice.split.is_none() && has_one_arithmetic;
        if !is_free || problem.form != Form::Gemm || problem.pieces.is_some() || problem.is_empty() || problem.k == 0 {
            return None;
        }
        let (device, first) = (&*planning.device, |class: &Class| class[0].1.kernel);
        let alike = self.0.iter().filter(|classes| check_arithmetic(first(&classes[0]).instance(), problem).is_ok());
        let able = alike.flatten().filter(|class| first(class).instance().arch.runs_on(device.compute_capability));
        let has_own_code = able.clone().any(|class| !planning.is_last_resort(first(class)));

        let (mut drafts, mut entrants) = (Vec::with_capacity(12), Vec::with_capacity(256));
        for class in able.filter(|class| !(has_own_code && planning.is_last_resort(first(class)))) {
            let (kernel, natural) = (first(class), Fit::natural_way(first(class), problem));
            for swapped in [natural, !natural].into_iter().filter(|&swapped| Fit::has_layouts(kernel, problem, swapped))
            {
                let Ok(fit) = Fit::new(kernel, problem, swapped) else { continue };
                let (floors, tiling) = (Floors::new(&fit, device), Gemm.tiling(kernel, &fit, device).ok()?);
                let entrant = |(place, pace)| Entrant { floor: floors.of(pace), places: (place, drafts.len()) };
                entrants.extend(class.iter().map(|(place, pace)| (*place, pace)).map(entrant));
                drafts.push((floors, planning.draft(kernel, fit, tiling)));
            }
        }

        let mut order: Vec<_> = entrants.iter().collect();
        order.sort_unstable_by_key(|entrant| entrant.floor.least_us.max(0.0).to_bits());
        let mut best: Option<Best> = None;
        let may_win = |best: &Option<Best>, floor_us: f64| best.as_ref().is_none_or(|best| floor_us <= best.rank.0);
        for &Entrant { ref floor, places } in order {
            let (kernel, (floors, plan)) = (floor.pace.kernel, &mut drafts[places.1]);
            if !may_win(&best, floor.least_us) {
                break;
            }
            let is_able = Fit::check(kernel, problem, device).is_ok() && device.check_driver(kernel).is_ok();
            let Some(whole) = Gemm.tiling(kernel, &plan.fit, device).ok().filter(|_| is_able) else { continue };
            let splits = may_win(&best, floor.split_us).then(|| planning.splits(whole, kernel));
            for tiling in [whole].into_iter().chain(splits.into_iter().flatten()) {
                if may_win(&best, floors.of_tiling(floor, &tiling)) {
                    (plan.kernel, plan.tiling) = (kernel, tiling);
                    let rank = (planning.predict_us(&Gemm, plan), places);
                    if best.as_ref().is_none_or(|best| rank < best.rank) {
                        best = Some(Best { rank, kernel, tiling });
                    }
                }
            }
        }
        let Best { rank: (predicted_us, (_, fit)), kernel, tiling } = best?;
        Some(planning.complete(&Gemm, Plan { kernel, tiling, predicted_us, ..drafts.swap_remove(fit).1 }))
    }
}

struct Best {
    /// The time, and then what a full ranking breaks ties by.
    rank: (f64, (usize, usize)),
    kernel: &'static Kernel,
    tiling: Tiling,
}
