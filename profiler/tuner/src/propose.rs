//! Proposes kernels that are not built. It varies the best ones, lets the generator's rules say what is legal and the
//! cost model what is promising, and so knows nothing of any family. Nothing here compiles or needs a GPU.

use std::collections::HashMap;

use falchion::{Choice, Dispatcher, Extent, Instance, Kernel, Layouts, Plan, Schedule, Types, jit};

use crate::engine::Workload;

const HEIGHTS: [u32; 4] = [64, 128, 192, 256];
const MAX_WIDTH: u32 = 256;
/// The widths of a broad search are multiples of this. Half of it is tried next to a leader.
const WIDTH_STEP: u32 = 16;
/// Those that shipped kernels have, and so the GPU tests cover.
const CLUSTERS: [[u32; 3]; 10] =
    [[1, 1, 1], [2, 1, 1], [1, 2, 1], [1, 1, 2], [1, 1, 3], [2, 2, 1], [4, 1, 1], [1, 4, 1], [1, 1, 4], [2, 1, 2]];
/// A kernel is proposed if the cost model gives it at most this multiple of the time to beat.
const HOPE: f64 = 1.12;

/// A kernel with no code, and its best plan's time by the cost model.
type Rated = (&'static Kernel, f64);
/// The sketches that differ only in their tile's width.
type Class = Vec<&'static Kernel>;

/// Keeps what problems have in common.
#[derive(Default)]
pub struct Proposer {
    /// By what their instances share.
    grids: HashMap<Instance, Vec<Class>>,
}

impl Proposer {
    /// Sketches of other shapes than `seed`'s kernel, either way round, the most promising first.
    ///
    /// The cost model errs alike for kernels that are alike, so each height, cluster and schedule gives only one:
    /// that whose width fills the waves best.
    pub fn explore(&mut self, workload: &dyn Workload, dispatcher: &Dispatcher, seed: &Plan) -> Vec<&'static Kernel> {
        let mut found = Vec::new();
        for way in [seed.kernel().instance().clone(), mirrored(seed.kernel().instance())] {
            let mut shared = way.clone();
            (shared.tile.m, shared.tile.n, shared.stages) = (0, 0, 0);
            (shared.warps, shared.cluster, shared.schedule) = (Extent::ONE, Extent::ONE, Schedule::Cooperative);
            let classes = self.grids.entry(shared).or_insert_with(|| grid(&way));
            found.extend(classes.iter().filter_map(|class| rated(workload, dispatcher, class).first().copied()));
        }
        hopeful(found, seed)
    }

    /// Sketches that differ from `leader`'s kernel in one respect, the most promising first. Each respect gives
    /// its best before any gives its second best.
    pub fn refine(
        workload: &dyn Workload,
        dispatcher: &Dispatcher,
        leader: &Plan,
        is_new: impl Fn(&Kernel) -> bool,
    ) -> Vec<&'static Kernel> {
        let rate = |mut class: Class| {
            class.retain(|sketch| is_new(sketch));
            rated(workload, dispatcher, &class)
        };
        let respects: Vec<_> = neighbours(leader.kernel().instance()).into_iter().map(rate).collect();
        let ranked = |rank| hopeful(respects.iter().filter_map(|it: &Vec<_>| it.get(rank).copied()).collect(), leader);
        [0, 1].into_iter().flat_map(ranked).collect()
    }
}

/// The instance that does the same work with its operands swapped.
fn mirrored(instance: &Instance) -> Instance {
    let (Instance { types, layouts, tile, cluster, .. }, mut mirror) = (instance, instance.clone());
    mirror.types = Types { a: types.b, b: types.a, ..*types };
    mirror.layouts = Layouts { a: layouts.b.transposed(), b: layouts.a.transposed(), d: layouts.d.transposed() };
    (mirror.tile.m, mirror.tile.n, mirror.cluster.m, mirror.cluster.n) = (tile.n, tile.m, cluster.n, cluster.m);
    mirror
}

/// `like` after `change`, with as many stages as fit, and its family's warps or else its own.
fn varied(like: &Instance, change: impl FnOnce(&mut Instance)) -> Option<&'static Kernel> {
    let mut instance = like.clone();
    change(&mut instance);
    jit::sketch(&instance, None, None).or_else(|| jit::sketch(&instance, Some(like.warps), None))
}

fn clusters() -> impl Iterator<Item = Extent> {
    CLUSTERS.into_iter().map(|[m, n, k]| Extent::new(m, n, k))
}

fn grid(like: &Instance) -> Vec<Class> {
    let mut classes = Vec::new();
    for height in HEIGHTS {
        for (cluster, &schedule) in clusters().flat_map(|cluster| Schedule::ALL.iter().map(move |it| (cluster, it))) {
            let sketch = |width| {
                varied(like, |it| (it.tile.m, it.tile.n, it.cluster, it.schedule) = (height, width, cluster, schedule))
            };
            classes.push((1..=MAX_WIDTH / WIDTH_STEP).filter_map(|steps| sketch(steps * WIDTH_STEP)).collect());
        }
    }
    classes
}

/// For each respect in which a kernel can differ from `like`, those that do.
fn neighbours(like: &Instance) -> Vec<Class> {
    let Instance { tile, warps, stages, .. } = *like;
    let around = |side: u32, step: u32| [side / 2, side * 2, side.saturating_sub(step), side + step];
    let widths = around(tile.n, WIDTH_STEP).into_iter().chain(around(tile.n, WIDTH_STEP / 2).into_iter().skip(2));
    let grids = [[1, 2], [2, 1]].into_iter().flat_map(|[up, down]| {
        [Extent { m: warps.m * up / down, ..warps }, Extent { n: warps.n * up / down, ..warps }]
    });
    // Half as many let the next launch set up beside this one.
    let fewer_stages = [stages / 2, stages - 1, stages + 1].into_iter().chain([4]);
    vec![
        widths.filter_map(|width| varied(like, |it| it.tile.n = width)).collect(),
        around(tile.m, HEIGHTS[0]).into_iter().filter_map(|height| varied(like, |it| it.tile.m = height)).collect(),
        [tile.k / 2, tile.k * 2].into_iter().filter_map(|depth| varied(like, |it| it.tile.k = depth)).collect(),
        clusters().filter_map(|cluster| varied(like, |it| it.cluster = cluster)).collect(),
        Schedule::ALL.iter().filter_map(|&schedule| varied(like, |it| it.schedule = schedule)).collect(),
        fewer_stages.filter_map(|stages| jit::sketch(like, Some(warps), Some(stages))).collect(),
        grids.filter_map(|warps| jit::sketch(like, Some(warps), Some(stages))).collect(),
        varied(&mirrored(like), |_| {}).into_iter().collect(),
    ]
}

/// The plans of one kernel, fastest first by the cost model. `dispatcher` need not have it.
pub fn plans_of(workload: &dyn Workload, dispatcher: &Dispatcher, kernel: &'static Kernel) -> Vec<Plan> {
    let candidates = workload.candidates(dispatcher, Choice::default().kernel(kernel)).unwrap_or_default();
    candidates.iter().flat_map(|candidate| candidate.plans()).cloned().collect()
}

/// Those of `sketches` that can run the problem, fastest first.
fn rated(workload: &dyn Workload, dispatcher: &Dispatcher, sketches: &[&'static Kernel]) -> Vec<Rated> {
    // With one tile for each block, there are no turns to take.
    let has_point = |plan: &Plan| plan.kernel().instance().schedule != Schedule::Pingpong || plan.waves() > 1.0;
    let rate =
        |&sketch| Some((sketch, plans_of(workload, dispatcher, sketch).into_iter().find(has_point)?.predicted_us()));
    let mut all: Vec<_> = sketches.iter().filter_map(rate).collect();
    all.sort_by(|a, b| a.1.total_cmp(&b.1));
    all
}

/// Those that might beat `plan`, fastest first.
fn hopeful(mut all: Vec<Rated>, plan: &Plan) -> Vec<&'static Kernel> {
    all.retain(|&(_, predicted_us)| predicted_us <= HOPE * plan.predicted_us());
    all.sort_by(|a, b| a.1.total_cmp(&b.1));
    all.into_iter().map(|(sketch, _)| sketch).collect()
}
