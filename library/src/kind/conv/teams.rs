//! What the plans of direct and halo kernels share. A tile is some pixels, and a team of blocks shares out its channels.
//!
//! D is one matrix, whatever the groups. In wgrad, all of it is one tile of the plan, whose k-tiles are the tiles of pixels.

use falchion_core::params::{Divisor, Partials, TeamConv};
use falchion_core::{ConvKind, Extent};

use super::as_matrix;
use crate::cost::fitted::Constants;
use crate::cost::teams::{self, TileWork};
use crate::kind::Planner;
use crate::plan::{Arguments, Fit, Refusal, Team, Tiling};
use crate::problem::{Bindings, Geometry, Problem};
use crate::{Device, Kernel, Plan, Split};

/// The tile in which the split-K reduction kernel applies the epilogue to an empty sum.
const EMPTY_TILE: Extent = Extent::new(64, 64, 1);
/// The split-K reduction kernel takes a dw of up to this many elements as one tile.
const MAX_FILTER_ELEMENTS: u64 = 1 << 26;
const MAX_TEAM: u32 = 1 << 16;

/// How one of those families takes a convolution that is not empty.
pub trait Sharing {
    fn geometry(&self) -> &Geometry;
    /// A team for it, and how many tiles it then has.
    fn team(&self, kernel: &Kernel, problem: &Problem, device: &Device) -> Result<(Team, u32), Refusal>;
    fn tile_work(&self, kernel: &Kernel, team: Team, c: &Constants) -> TileWork;
    fn arguments(&self, kernel: &Kernel, team: Team, base: TeamConv) -> Arguments;
}

pub struct Teams<S>(pub S);

impl<S: Sharing> Teams<S> {
    fn is_wgrad(&self) -> bool {
        self.0.geometry().pass == ConvKind::Wgrad
    }
}

impl<S: Sharing> Planner for Teams<S> {
    fn fits(&self, _: &Kernel, problem: &Problem) -> Result<Vec<Fit>, Refusal> {
        let Problem { m, n, batch_count: groups, c, d, .. } = *problem;
        let [m, n] = if self.is_wgrad() { [m * groups, n] } else { [m, n * groups] };
        let (c, d) = (c.map(|c| as_matrix(c, m, n)), as_matrix(d, m, n));
        let problem = Problem { m, n, batch_count: 1, c, d, ..problem.clone() };
        Ok(vec![Fit { swapped: false, problem, repackings: [None; 2] }])
    }

    fn tiling(&self, kernel: &Kernel, Fit { problem, .. }: &Fit, device: &Device) -> Result<Tiling, Refusal> {
        if problem.k == 0 || problem.is_empty() {
            return Tiling::with_tile(EMPTY_TILE, kernel, problem, device);
        }
        let (team, tiles) = self.0.team(kernel, problem, device)?;
        let tile = Extent::new(problem.m.next_multiple_of(16), problem.n.next_multiple_of(8), 1);
        let whole = Tiling::with_tile(tile, kernel, problem, device)?;
        if team.blocks > MAX_TEAM || self.is_wgrad() && u64::from(tile.m) * u64::from(tile.n) > MAX_FILTER_ELEMENTS {
            return Err(Refusal::Limit("the layer has too many channels for this family"));
        }
        if team.blocks > whole.capacity && !device.is_whole() {
            return Err(Refusal::Limit("its channels need more multiprocessors than it may use; raise max_sms"));
        }
        // The grid is as large as the GPU, however long the launch.
        let shared = Tiling { team, capacity: (whole.capacity / team.blocks).max(1), has_whole_gpu: false, ..whole };
        Ok(match self.is_wgrad() {
            true => Tiling { k_tiles: tiles, split_tiles: 1, slices: 1, split: Split::Parallel(1), ..shared },
            false => Tiling { tiles, k_tiles: 1, ..shared },
        })
    }

    fn check_split(&self, _: &Kernel, tiling: Tiling) -> Result<(), Refusal> {
        match tiling.split {
            Split::None | Split::Parallel(_) => Ok(()),
            _ => Err(Refusal::Limit("a second kernel adds its slices; use a parallel split")),
        }
    }

    fn predict_us(&self, plan: &Plan, device: &Device, c: &Constants) -> f64 {
        let tile = plan.multiplies().then(|| self.0.tile_work(plan.kernel, plan.tiling.team, c));
        teams::predict_us(plan, tile.unwrap_or_default(), device, c)
    }

    fn arguments(&self, plan: &Plan, bindings: &Bindings, partials: Partials) -> Arguments {
        let (geometry, Tiling { tile, tiles, k_tiles, slices, team, .. }) = (self.0.geometry(), plan.tiling);
        let ([sources, targets], tiles, slices) = (geometry.sources_and_targets(), tiles * k_tiles, slices.max(1));
        let base = TeamConv {
            team: Divisor::new(team.blocks),
            tiles,
            slices,
            slice_tiles: tiles / slices,
            extra_tiles: tiles % slices,
            fragments_across: tile.n / 8,
            slot_fragments: if self.is_wgrad() { tile.m / 16 * (tile.n / 8) } else { 0 },
            partials: partials.slots,
            group_sources: sources / geometry.groups,
            group_targets: Divisor::new(targets / geometry.groups),
            sources,
            targets,
            terms: geometry.terms(bindings.a, bindings.b),
            epilogue: plan.epilogue(bindings),
        };
        self.0.arguments(plan.kernel, team, base)
    }
}
