//! Times that the model's predictions for a GEMM cannot be below, at a small part of their cost.
//!
//! Each term is one of the model's, less whatever takes long to work out and could only add to it.

use falchion_core::{Family, Instance, Schedule};

use super::fitted::{Constants, FITTED};
use super::{FITTED_CLOCK_MHZ, FITTED_MULTIPROCESSORS, Work, multistage, pipeline_us, reduction, when};
use crate::plan::{Fit, Tiling};
use crate::problem::Operand;
use crate::{Device, Kernel};

const C: Constants = FITTED;
/// Up to 8 readers or blocks, just under the logarithm of each count.
const DOUBLINGS: [f64; 9] = [0.0, 0.0, 1.0, 1.584, 2.0, 2.321, 2.584, 2.807, 3.0];

/// What a kernel's floors share, whatever the problem. Times are at the fitted clock.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    pub kernel: &'static Kernel,
    /// One k-tile's share of a multiprocessor, if every warpgroup has rows.
    k_tile_us: f64,
    /// The power that one of a tile's rows draws for each column and each step along k.
    row_us: f64,
    /// Between two tiles, and at the start and end of a launch.
    tile_end_us: f64,
    launch_us: f64,
    pipeline_us: f64,
    /// The size of its accumulators, and the least that the last arrival takes to add a tile's slices.
    tile_kib: f64,
    gathering_us: f64,
}

impl Pace {
    pub fn of(kernel: &'static Kernel) -> Self {
        let instance @ &Instance { family, types, tile, cluster, warps, schedule, .. } = kernel.instance();
        let ([m, n, k], bytes) = ([tile.m, tile.n, tile.k].map(f64::from), f64::from(types.a.bytes()));
        let (k_tile_us, row_us, epilogue_us) = if family == Family::Wgmma {
            let density = falchion_core::Format::of(instance)[0].bytes_per_element() / bytes;
            let smem_bytes = (density * m + n + C.operand_reads * m * (density + n / 64.0)) * k * bytes;
            let clocks = m / 64.0 * k / f64::from(kernel.instruction().k) * n / 2.0;
            let rereads = |m: f64, n: f64| 64.0 / m + 64.0 / n;
            let traffic = 1.0
                + C.smem_power * rereads(m, n)
                + C.l2_power * rereads(m * f64::from(cluster.m), n * f64::from(cluster.n));
            (
                super::norm(super::SHARP_NORM, [smem_bytes / C.smem_bytes_per_us, clocks / C.wgmma_clocks_per_us]),
                density * bytes * traffic / C.peak_flops_per_us,
                C.tile_us + C.subtile_us * m * n / 1024.0 / f64::from(warps.m),
            )
        } else {
            (
                multistage::least_clocks(instance, &C) / FITTED_CLOCK_MHZ,
                0.0,
                C.direct_tile_us + C.direct_store_us * m * n / 1024.0,
            )
        };
        let end_us = epilogue_us + reduction::within_cluster_us(instance, n, &C);
        let tile_kib = m * n / 256.0;
        let part_us = C.gather_us_per_part + C.gather_us_per_kib * tile_kib;
        Self {
            kernel,
            k_tile_us: 0.9999 * k_tile_us,
            row_us,
            tile_end_us: when(schedule == Schedule::Cooperative, end_us),
            launch_us: C.launch_us + when(cluster.volume() > 1, C.cluster_us) + end_us,
            pipeline_us: pipeline_us(instance, f64::INFINITY, &C),
            tile_kib,
            gathering_us: (C.hand_in_us + 2.0 * part_us).min((C.hand_in_us + part_us) * (1.0 + C.straddling)),
        }
    }
}

/// What the floors of one problem share, whatever the kernel.
pub struct Floors {
    size: [u32; 3],
    batch_count: f64,
    multiprocessors: f64,
    /// Whether those are an even number, and not too many to be counted.
    is_paired: bool,
    speed: f64,
    /// The repack, less the most that a prefetch could save.
    start_us: f64,
    /// Memory's time for reading A and B once, and for C and D.
    read_us: [f64; 2],
    written_us: f64,
    d_bytes: f64,
}

/// The floors of one kernel on one problem.
#[derive(Clone, Copy)]
pub struct Floor<'a> {
    pub pace: &'a Pace,
    /// That of any plan, and of any that splits k.
    pub least_us: f64,
    pub split_us: f64,
    fixed_us: f64,
    k_tile_us: f64,
    power_us: f64,
    memory_us: f64,
}

impl Floors {
    pub fn new(fit: &Fit, device: &Device) -> Self {
        let (problem, bytes_per_us) = (&fit.problem, f64::from(device.memory_gb_per_s.max(1)) * 1e3);
        let (repacks, repacked_bytes) = Work::repacks([fit].into_iter(), 0);
        let time_us = |bytes| bytes / (bytes_per_us * C.memory_efficiency);
        let read_us = [problem.a, problem.b].map(|operand| time_us(operand.bytes()));
        let prefetched_us =
            (C.prefetch_gain * (problem.a.unpruned_bytes() + problem.b.unpruned_bytes()) / bytes_per_us).min(
                C.prefetch_gain * 2.0 * f64::from(device.multiprocessors) * crate::plan::PREFETCH_BYTES / bytes_per_us,
            );
        Self {
            size: [problem.m, problem.n, problem.k],
            batch_count: problem.batch_count.into(),
            multiprocessors: device.multiprocessors.max(1).into(),
            is_paired: device.multiprocessors.is_multiple_of(2)
                && device.multiprocessors_for_clusters(2) == device.multiprocessors,
            speed: f64::from(device.clock_mhz.max(1)) / FITTED_CLOCK_MHZ,
            start_us: repacks * C.repack_us + repacked_bytes * C.repack_slowdown / bytes_per_us - prefetched_us,
            read_us,
            written_us: time_us(problem.d.bytes() * C.write_cost + problem.c.map_or(0.0, Operand::bytes)),
            d_bytes: problem.types.d.bytes().into(),
        }
    }

    pub fn of<'a>(&self, pace: &'a Pace) -> Floor<'a> {
        let (&Instance { family, types, tile, cluster, warps, .. }, [m, n, k]) = (pace.kernel.instance(), self.size);
        let [down, across] = [m.div_ceil(tile.m * cluster.m), n.div_ceil(tile.n * cluster.n)];
        let blocks =
            f64::from(down) * f64::from(across) * self.batch_count * f64::from(cluster.m * cluster.n * cluster.k);
        // A warpgroup with no rows inside D sits out.
        let group = if family == Family::Wgmma { 4 * tile.m / warps.m } else { tile.m };
        let rows = f64::from(m.div_ceil(group)) * f64::from(group);
        let k_tile_us = pace.k_tile_us * (rows / f64::from(tile.m)).min(1.0) / self.speed;

        let shared = |readers: u32, parts: u32| {
            1.0 + C.many_readers * DOUBLINGS[readers.min(8) as usize] * (1.0 + C.in_step * DOUBLINGS[parts as usize])
        };
        let reads_us = self.read_us[0] * shared(across, cluster.m * cluster.k)
            + self.read_us[1] * shared(down, cluster.n * cluster.k);
        let short_runs =
            when(family == Family::Wgmma, C.short_runs * 128.0 / f64::from(tile.k * cluster.k * types.a.bytes()));
        let products = self.batch_count * rows * f64::from(across) * f64::from(cluster.n * tile.n) * f64::from(k);
        let stored = f64::from(tile.m.min(m) * tile.n.min(n)) * self.d_bytes / f64::from(cluster.k);
        let mut floor = Floor {
            pace,
            least_us: 0.0,
            split_us: 0.0,
            fixed_us: self.start_us + pace.launch_us + C.last_store * stored / (C.sm_store_bytes_per_us * self.speed),
            k_tile_us,
            power_us: products * pace.row_us * FITTED_MULTIPROCESSORS / (self.multiprocessors * self.speed),
            memory_us: reads_us * (1.0 + short_runs) + self.written_us,
        };
        let (mean_tiles, k_tiles) = (blocks / self.multiprocessors, f64::from(k.div_ceil(tile.k * cluster.k)));
        let most_tiles = f64::from(super::whole_above(mean_tiles));
        let waves = f64::from(super::whole_above(mean_tiles / f64::from(pace.kernel.resources.resident_blocks)));
        let chain_us = waves * k_tiles * pace.pipeline_us.max(when(family == Family::Wgmma, C.k_tile_us / self.speed));
        let whole_us =
            floor.total_us((most_tiles * k_tiles * k_tile_us).max(chain_us) + (waves - 1.0) * pace.tile_end_us);
        // A split hands in the last wave's tiles at least. That wave is known here if its clusters have every SM.
        let is_even = family == Family::Wgmma && cluster.volume() <= 2 && self.is_paired;
        let last_wave = when(is_even, blocks - (most_tiles - 1.0) * self.multiprocessors);
        let serial_us = pace.gathering_us + C.partials_us_per_kib * pace.tile_kib * last_wave / f64::from(cluster.k);
        let parallel_us = C.reduction_us + C.reduction_us_per_kib * pace.tile_kib * 2.0 * blocks / f64::from(cluster.k);
        floor.split_us = floor.total_us(mean_tiles * k_tiles * k_tile_us + (waves - 1.0) * pace.tile_end_us)
            + serial_us.min(parallel_us);
        floor.least_us = whole_us.min(floor.split_us);
        floor
    }

    /// A tighter floor, of one plan.
    pub fn of_tiling(&self, floor: &Floor, tiling: &Tiling) -> f64 {
        let (instance, (items, k_tiles)) = (floor.pace.kernel.instance(), tiling.busiest());
        let blocks = f64::from(tiling.clusters() * instance.cluster.volume());
        let crowd = f64::from(super::whole_above(blocks / self.multiprocessors));
        let k_tile_us = (crowd * floor.k_tile_us).max(pipeline_us(instance, self.speed, &C));
        let adding_us = reduction::across_clusters_us(instance, instance.tile.n.into(), tiling, &C);
        floor.total_us(k_tiles * k_tile_us + (items - 1.0) * floor.pace.tile_end_us) + adding_us + C.block_us * blocks
    }
}

impl Floor<'_> {
    /// With a norm of the limits that is at most the model's.
    fn total_us(&self, busiest_us: f64) -> f64 {
        const { assert!(C.limits_norm <= 8.0) };
        let limits = [busiest_us.max(self.power_us), self.memory_us];
        self.fixed_us
            + 0.999
                * match C.limits_norm <= 4.0 {
                    true => (limits[0].powi(4) + limits[1].powi(4)).sqrt().sqrt(),
                    false => (limits[0].powi(8) + limits[1].powi(8)).sqrt().sqrt().sqrt(),
                }
    }
}
