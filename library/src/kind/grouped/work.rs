//! The work that a grouped GEMM is expected to be, since its plan does not know how the rows are divided.

use falchion_core::params::WIDTH_STEP;
use falchion_core::rules;

use crate::Plan;
use crate::cost::{Sink, Work};
use crate::plan::Fit;
use crate::problem::{Operand, Problem};

/// The groups of a product that are not empty, and their tiles along its columns. A stack's sizes are taken to be
/// distributed geometrically, about as a router's are.
fn groups_and_tiles(problem: &Problem, tile_n: f64) -> (f64, f64) {
    let (columns, count) = (f64::from(problem.n), f64::from(problem.batch_count));
    let longer = columns / (columns + count);
    match problem.batch_count {
        1 => (1.0, (columns / tile_n).ceil()),
        _ => (count * longer, count * longer / (1.0 - longer.powf(tile_n))),
    }
}

/// That of a batch of average groups.
pub fn expected(plan: &Plan, parts: &[Fit]) -> Work {
    let (mut work, tile, step) = (Work::of_gemm(plan), plan.tiling.tile, f64::from(WIDTH_STEP));
    let [mut groups, mut across, mut rows, mut columns, mut tiles, mut k_tiles] = [0.0; 6];
    let [a, b] = &mut work.loads;
    (a.bytes, b.bytes, work.c_bytes, work.d_bytes) = (0.0, 0.0, 0.0, 0.0);
    for Fit { problem, .. } in parts {
        let (own_groups, own_across) = groups_and_tiles(problem, tile.n.into());
        let own_tiles = own_across * f64::from(problem.m.div_ceil(tile.m));
        (groups, across, tiles) = (groups + own_groups, across + own_across, tiles + own_tiles);
        (rows, columns) = (rows + own_across * f64::from(problem.m), columns + f64::from(problem.n));
        k_tiles += own_tiles * f64::from(problem.k.div_ceil(tile.k).max(1));
        a.bytes += own_groups * problem.a.bytes() / problem.a.shape.batch_count as f64;
        b.bytes += problem.b.bytes();
        work.c_bytes += problem.c.map_or(0.0, Operand::bytes);
        work.d_bytes += problem.d.bytes();
    }
    (a.readers, b.readers, k_tiles) = (across / groups, tiles / across, k_tiles / tiles);

    let slices = f64::from(plan.tiling.split.slices());
    let narrowest = if rules::narrows(plan.kernel.instance()) { step } else { tile.n.into() };
    // The last wave is half empty on average.
    let busiest_items = (tiles * slices / work.clusters + 0.5).max(1.0);
    Work {
        size: [rows / across, columns / groups, k_tiles * f64::from(tile.k)],
        batch_count: groups,
        width: (columns / across + step / 2.0).clamp(narrowest, tile.n.into()),
        tiles,
        k_tiles,
        clusters: work.clusters.min(tiles * slices),
        busiest_items,
        busiest_k_tiles: (busiest_items * k_tiles).max(work.k_tiles) / slices,
        sink: Sink::Vector { repeats: 1.0 },
        repacks: Work::repacks(parts.iter(), plan.staged_bytes()),
        ..work
    }
}
