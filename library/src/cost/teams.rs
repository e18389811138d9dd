//! The time of the direct and halo kernels, from what a block does for each tile.

use falchion_core::ConvKind;
use falchion_core::halo::WarpShare;

use super::fitted::Constants;
use super::{FITTED_CLOCK_MHZ, FITTED_MULTIPROCESSORS, norm, when};
use crate::plan::{Tiling, reduction_run};
use crate::{Device, Instance, Kernel, Plan};

/// In clocks of a multiprocessor, but for the bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct TileWork {
    /// Of the schedulers, of the L1 with its shared memory, and of the tensor cores.
    busy: [f64; 3],
    /// From its start to its end, if it had the multiprocessor to itself.
    latency: f64,
    /// From the L2.
    loaded_bytes: f64,
    /// Before a block's first tile and after its last.
    setup: f64,
}

impl TileWork {
    /// The least that it adds to its multiprocessor's time.
    pub fn clocks(self, c: &Constants) -> f64 {
        let [issue, l1, tensor] = self.busy;
        norm(c.team_norm, [issue, l1, tensor, self.loaded_bytes / c.team_load_bytes_per_clock])
    }
}

/// What a thread of a direct kernel does for an item.
pub struct DirectWork {
    pub lanes: u32,
    /// The strips that it starts on, and those of all their rows.
    pub columns: f64,
    pub strips: u32,
    /// In all those strips.
    pub taps: u32,
    /// The pixels that its whole block reads, and the weights.
    pub sources: f64,
    pub weights: u32,
}

pub fn direct(kernel: &Kernel, work: DirectWork, c: &Constants) -> TileWork {
    let Instance { conv_kind, tile, types, stages, .. } = *kernel.instance();
    let [run, channels, strip, warps] = [tile.m, tile.n, tile.k, kernel.threads() / 32].map(f64::from);
    let [lanes, strips, taps, weights] = [work.lanes, work.strips, work.taps, work.weights].map(f64::from);
    let is_wgrad = conv_kind == Some(ConvKind::Wgrad);
    // Its places of the windows, and its run of the targets.
    let accesses = strips * (run + strip - 1.0) + run;
    let widened = when(types.a.bytes() == 2, channels * (strips * (run - 1.0) + taps + run));
    let item = c.direct_item_issues + when(conv_kind == Some(ConvKind::Dgrad), c.direct_dgrad_issues);
    let issues = run * channels * taps
        + c.widening_issues * widened
        + c.direct_access_issues * accesses
        + c.direct_strip_issues * strips
        + c.direct_column_issues * work.columns
        + when(!is_wgrad, item);
    // A slab starts on a multiple of its size, and so may straddle lines and sectors.
    let slab_bytes = work.lanes * tile.n * types.a.bytes();
    let spanned =
        |unit: u32| 1.0 + f64::from(slab_bytes - (1 << (slab_bytes | unit).trailing_zeros())) / f64::from(unit);
    let lines = 32.0 / lanes * spanned(128);
    let staging = when(!is_wgrad, c.direct_weight_clocks * weights / (32.0 * warps));
    let row_clocks = if stages == 1 { c.direct_strip_wait_clocks } else { c.direct_prefetched_wait_clocks };
    let waits =
        when(!is_wgrad, c.direct_wait_clocks) + c.direct_column_wait_clocks * work.columns + row_clocks * strips;
    TileWork {
        busy: [c.direct_issue_clocks * warps * issues, c.direct_line_clocks * warps * lines * accesses, 0.0],
        latency: waits + c.direct_issue_wait * issues,
        loaded_bytes: work.sources * 32.0 * spanned(32),
        setup: if is_wgrad { c.direct_hand_in_clocks } else { c.direct_setup_clocks + staging },
    }
}

/// What a block of a halo kernel does for a tile.
pub struct HaloWork {
    pub pixels: u32,
    /// Of the sources: in all, and in a pixel.
    pub pieces: u32,
    pub pixel_pieces: u32,
    /// Its pairs of units.
    pub steps: u32,
    pub phases: u32,
    pub filter_pieces: u32,
    pub has_narrow_filters: bool,
}

pub fn halo(kernel: &Kernel, work: HaloWork, c: &Constants) -> TileWork {
    let WarpShare { blocks, fragments, bundle_fragments, slab_channels } = WarpShare::of(kernel.instance());
    let (is_wgrad, threads) = (kernel.instance().conv_kind == Some(ConvKind::Wgrad), f64::from(kernel.threads()));
    let (warps, steps) = match is_wgrad {
        true => (work.steps.div_ceil(blocks), work.pixels.div_ceil(16)),
        false => (work.pixels.div_ceil(16 * blocks), work.steps),
    };
    let [warps, steps, mmas, a_loads, b_loads] = [
        warps * slab_channels / (8 * fragments),
        steps,
        blocks * fragments,
        blocks * fragments / bundle_fragments,
        fragments.div_ceil(2),
    ]
    .map(f64::from);
    let pieces = f64::from(work.pieces + if is_wgrad { work.pixels * slab_channels / 8 } else { 0 });
    let stored = when(!is_wgrad, f64::from(work.phases) * mmas);
    let warp_issues = steps * (mmas + 2.0 * a_loads + b_loads + c.halo_step_issues)
        + c.halo_store_issues * stored
        + c.halo_tile_issues * f64::from(work.phases);
    let copy_issues = c.halo_copy_issues * pieces / 32.0;
    let reads = 4.0 * steps * (a_loads + b_loads);
    let filter_clocks = c.halo_filter_clocks * (1.0 + when(work.has_narrow_filters, c.halo_narrow_filter));
    TileWork {
        busy: [
            c.halo_issue_clocks * (warps * warp_issues + copy_issues),
            c.halo_read_clocks * warps * reads + c.halo_store_clocks * warps * stored + c.halo_copy_clocks * pieces,
            c.halo_mma_clocks * warps * steps * mmas,
        ],
        latency: c.halo_wait_clocks
            + c.halo_step_wait_clocks * steps
            + c.halo_issue_wait * (warp_issues + 32.0 * copy_issues / threads),
        loaded_bytes: 16.0 * pieces * (1.0 + c.halo_short_pixels / f64::from(work.pixel_pieces)),
        setup: c.halo_setup_clocks
            + filter_clocks * f64::from(work.filter_pieces) / threads
            + when(is_wgrad, c.halo_hand_in_clocks * mmas),
    }
}

pub fn predict_us(plan: &Plan, tile: TileWork, device: &Device, c: &Constants) -> f64 {
    let (problem, tiling @ Tiling { team, slices, .. }) = (&plan.fit.problem, plan.tiling);
    let (multiprocessors, clocks_per_us) = (device.multiprocessors.max(1), f64::from(device.clock_mhz.max(1)));
    let (blocks, rounds) = (plan.resident_blocks(), tiling.busiest().1);
    let crowd = f64::from(blocks.div_ceil(multiprocessors));
    let turns = (crowd / f64::from(device.resident_blocks(plan.kernel))).ceil();
    let own_tiles = (crowd * f64::from(tiling.tiles * tiling.k_tiles) / f64::from(tiling.clusters().max(1))).ceil();
    let busiest_us = norm(c.team_norm, [own_tiles * tile.clocks(c), rounds * turns * tile.latency]) / clocks_per_us;

    let throughput = clocks_per_us / FITTED_CLOCK_MHZ * f64::from(multiprocessors) / FITTED_MULTIPROCESSORS;
    let tiles = f64::from(tiling.tiles) * f64::from(tiling.k_tiles) * f64::from(team.blocks);
    let l2_us = tiles * tile.loaded_bytes / (c.team_l2_bytes_per_us * throughput);
    let read = when(plan.multiplies(), problem.a.bytes() + problem.b.bytes()) + problem.c.map_or(0.0, |c| c.bytes());
    let bytes_per_us = f64::from(device.memory_gb_per_s.max(1)) * 1e3 * c.team_memory_efficiency;
    let memory_us = (read + c.write_cost * problem.d.bytes()) / bytes_per_us;

    let partial_kib = plan.partial_bytes() as f64 / 1024.0;
    let reduction_us = c.reduction_us
        + c.team_reduction_us_per_slice * f64::from(reduction_run(slices))
        + c.team_reduction_us_per_kib * partial_kib;
    let ends_us = c.launch_us + turns * tile.setup / clocks_per_us + when(slices > 0, reduction_us);
    when(tiling.tiles > 0, ends_us + norm(c.limits_norm, [busiest_us, l2_us, memory_us]))
}
