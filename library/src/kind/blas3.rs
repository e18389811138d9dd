//! Plans rank updates, which compute one triangle of D, and products whose A or B is one triangle.

use falchion_core::params::{self, Partials, SplitKReduction};
use falchion_core::{Family, Kind, Layout};

use super::Planner;
use crate::cost::{Work, pitch_alignment};
use crate::plan::{Arguments, Cover, Fit, Refusal, Repacking, Tiling, Triangle};
use crate::problem::form::{Diagonal, Fill, Mode, Side};
use crate::problem::{Bindings, FULL_ALIGNMENT, Operand, Problem};
use crate::{Device, Kernel, Plan, Split};

impl Mode {
    /// Whether the triangle is the upper one, and whether the special operand is B, as a kernel sees them.
    fn seen(self, swapped: bool) -> (bool, Option<bool>) {
        ((self.fill == Fill::Upper) != swapped, self.side.map(|side| (side == Side::Right) != swapped))
    }

    /// How to fill in the special operand, of which `kernel` reads no more than `side` rows or columns at once.
    fn triangle(self, kernel: &Kernel, upper: bool, side: u32) -> Triangle {
        let reach = side + kernel.instance().tile.k * kernel.instance().cluster.k;
        let (unused, reach) = match (self.kind, self.diagonal) {
            (Kind::Symm, _) => (params::UNUSED_MIRROR, 0),
            (_, Diagonal::NonUnit) => (params::UNUSED_ZEROS, reach),
            (_, Diagonal::Unit) => (params::UNUSED_UNIT, reach),
        };
        Triangle { upper, unused, reach, is_hermitian: self.is_hermitian }
    }

    /// `bindings`, with the one operand of a rank-k update on both sides.
    fn operands(self, plan: &Plan, bindings: &Bindings) -> Bindings {
        let mut bindings = bindings.clone();
        if self.kind == Kind::RankK {
            let a = if plan.fit.swapped { bindings.b } else { bindings.a };
            (bindings.a, bindings.b) = (a, a);
        }
        bindings
    }

    /// The copy of the kernel's A or B that this mode needs, or that `layout` does.
    fn copy(
        self,
        kernel: &Kernel,
        operand: Operand,
        layout: Layout,
        is_b: bool,
        swapped: bool,
    ) -> Result<Option<Repacking>, Refusal> {
        let ((upper, special), dtype) = (self.seen(swapped), kernel.instance().types.a);
        if special == Some(is_b) {
            let (tile, cluster) = (kernel.instance().tile, kernel.instance().cluster);
            let side = if is_b { tile.n * cluster.n } else { tile.m * cluster.m };
            return Repacking::for_type(operand, dtype, layout, Some(self.triangle(kernel, upper, side))).map(Some);
        }
        // Other clusters overwrite an operand that is also D.
        (self.in_place || operand.shape.as_layout(layout).is_none())
            .then(|| Repacking::for_type(operand, dtype, layout, None))
            .transpose()
    }
}

impl Planner for Mode {
    fn fits(&self, kernel: &Kernel, problem: &Problem) -> Result<Vec<Fit>, Refusal> {
        let layouts = kernel.instance().layouts;
        let swapped = problem.d.shape.layout != layouts.d;
        let mut problem = if swapped { problem.swapped() } else { problem.clone() };
        let is_read = problem.k > 0 && !problem.is_empty();
        let mut copies = [None; 2];
        for (is_b, operand, layout) in [(false, &mut problem.a, layouts.a), (true, &mut problem.b, layouts.b)] {
            if !is_read {
                operand.shape.layout = layout;
            } else if let Some(copy) = self.copy(kernel, *operand, layout, is_b, swapped)? {
                (*operand, copies[usize::from(is_b)]) = (copy.target, Some(copy));
            }
        }
        // A kernel has one alpha, and conjugates whichever operand stands on a side, in both products of a rank-2k update.
        let is_conjugated = problem.b.is_conjugated != self.is_hermitian;
        if is_read && self.kind == Kind::Rank2K && (self.has_two_alphas || problem.a.is_conjugated != is_conjugated) {
            let copy = copies[0].map_or_else(|| Repacking::new(problem.a, layouts.a), Ok)?;
            let copy = copy.restated(is_conjugated, self.has_two_alphas);
            (problem.a, copies[0]) = (copy.target, Some(copy));
        }
        // What remains is to align operands for TMA.
        let Fit { problem, repackings: [a, b], .. } = Fit::new(kernel, &problem, false)?;
        let mut repackings = [copies[0].or(a), copies[1].or(b)];
        if self.kind == Kind::RankK {
            // One copy of the caller's A serves as its transpose too.
            repackings[usize::from(!swapped)] = None;
        }
        Ok(vec![Fit { swapped, problem, repackings }])
    }

    fn tiling(&self, kernel: &Kernel, fit: &Fit, device: &Device) -> Result<Tiling, Refusal> {
        let all = Tiling::new(kernel, &fit.problem, device)?;
        if self.kind == Kind::Rank2K && all.k_tiles >= 1 << 30 {
            return Err(Refusal::Limit("the update has 2^31 k-tiles or more; split k"));
        }
        Ok(match (self.kind, self.seen(fit.swapped)) {
            (Kind::Symm, _) => all,
            (_, (upper, Some(is_b))) => Tiling { cover: Cover::Wedge { upper, is_b }, ..all },
            (kind, (upper, None)) => Tiling {
                cover: Cover::Triangle { upper },
                tiles: (all.tiles + all.tiles_m * fit.problem.batch_count) / 2,
                k_tiles: if kind == Kind::Rank2K { 2 * all.k_tiles } else { all.k_tiles },
                ..all
            },
        })
    }

    fn check_split(&self, _: &Kernel, tiling: Tiling) -> Result<(), Refusal> {
        let splits = self.kind != Kind::Trmm || tiling.split == Split::None;
        splits.then_some(()).ok_or(Refusal::Limit("this operation does not split k; use no split"))
    }

    fn work(&self, plan: &Plan) -> Work {
        let (mut work, problem, tiling) = (Work::of_gemm(plan), &plan.fit.problem, plan.tiling);
        match tiling.cover {
            _ if !plan.multiplies() => {}
            Cover::All => {}
            Cover::Triangle { .. } => {
                // Lines that end inside 16 bytes keep `cp.async` to single elements, so aligning them gains nothing.
                let is_cp_async = plan.kernel.instance().family != Family::Wgmma;
                if is_cp_async && !problem.a.line_bytes().is_multiple_of(FULL_ALIGNMENT.into()) {
                    work.loads.iter_mut().for_each(|load| {
                        (load.alignment, load.is_aligned) = (pitch_alignment(problem.a.line_bytes()), false)
                    });
                }
                let (across, pairs) =
                    (f64::from(tiling.tiles_n / 2 + 1), if self.kind == Kind::Rank2K { 2.0 } else { 1.0 });
                let covered = (across * f64::from(tiling.tile.n) / work.size[1]).min(1.0);
                work.size = [work.size[0], covered * work.size[1], pairs * work.size[2]];
                (work.c_bytes, work.d_bytes) = (covered * work.c_bytes, covered * work.d_bytes);
                work.loads[0].readers = across;
                work.loads[0].bytes *= pairs;
                // B is A again, and so is in the L2 already.
                work.loads[1].bytes = 0.0;
            }
            Cover::Wedge { is_b, .. } => {
                work.k_tiles = tiling.busiest_wedge_k_tiles(is_b).div_ceil(tiling.waves().into()) as f64;
                work.busiest_k_tiles = work.busiest_items * work.k_tiles;
                work.size[2] = work.k_tiles * f64::from(tiling.tile.k);
                work.loads[usize::from(is_b)].bytes /= 2.0;
            }
        }
        work
    }

    fn arguments(&self, plan: &Plan, bindings: &Bindings, partials: Partials) -> Arguments {
        plan.gemm_arguments(&self.operands(plan, bindings), partials)
    }

    fn reduction_arguments(&self, plan: &Plan, bindings: &Bindings, params: SplitKReduction) -> Arguments {
        plan.gemm_reduction_arguments(&self.operands(plan, bindings), params)
    }
}
