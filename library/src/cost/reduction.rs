//! The time that adding partial sums takes, in tiles that are `width` wide.

use falchion_core::{Family, Instance, rules};

use super::fitted::Constants;
use super::when;
use crate::Split;
use crate::plan::{Tiling, reduction_run};

/// The size of a block's accumulators.
fn tile_kib(Instance { tile, types, .. }: &Instance, width: f64) -> f64 {
    f64::from(tile.m * types.a.bytes().max(4)) * width / 1024.0
}

/// Of each tile, through distributed shared memory.
pub fn within_cluster_us(instance: &Instance, width: f64, c: &Constants) -> f64 {
    let (parts, pair_us) = (
        f64::from(instance.cluster.k),
        c.cluster_reduction_us + c.cluster_reduction_us_per_kib * tile_kib(instance, width),
    );
    when(parts > 1.0, pair_us * (1.0 + c.cluster_reduction_block * (parts - 2.0)))
}

/// Of a launch, through the workspace.
pub fn across_clusters_us(instance: &Instance, width: f64, tiling: &Tiling, c: &Constants) -> f64 {
    let (&Tiling { slices, split_tiles, split, .. }, &Instance { family, warps, cluster, .. }) = (tiling, instance);
    let (tile_kib, parts) = (tile_kib(instance, width), f64::from(slices) / f64::from(split_tiles.max(1)));
    let all_kib = f64::from(slices) * f64::from(cluster.m * cluster.n) * tile_kib;
    let extra_us = when(rules::multiplies_by_warps(instance), c.quantised_split_us);
    match split {
        Split::None => 0.0,
        Split::Parallel(slices) => {
            c.reduction_us
                + c.reduction_us_per_slice * f64::from(reduction_run(slices))
                + c.reduction_us_per_kib * all_kib
                + extra_us
        }
        Split::Serial(_) | Split::Stream => {
            let gathered_kib =
                tile_kib * (1.0 + when(family != Family::Wgmma, c.lone_gatherer / f64::from(warps.m * warps.n)));
            let tile_us = c.hand_in_us + parts * (c.gather_us_per_part + c.gather_us_per_kib * gathered_kib);
            let straddles = !slices.is_multiple_of(split_tiles);
            tile_us * (1.0 + when(straddles, c.straddling)) + c.partials_us_per_kib * all_kib + extra_us
        }
    }
}
