//! The cost model: how long a plan takes when calls run back to back.
//!
//! A launch is limited by its busiest multiprocessor, by the power that its MMAs draw, by the L2 and by
//! memory. These overlap, but not perfectly, so they combine as a norm and not as a maximum. Launch,
//! pipeline fill, reduction and repacking add to that. Times are in microseconds.

pub mod fitted;
mod floor;
mod multistage;
mod reduction;
pub mod teams;
mod weights;
mod work;

use falchion_core::limbs::Limbs;
use falchion_core::tma::{OperandBoxes, Staging};
use falchion_core::{Family, Instance, Scales, Schedule, rules};

use crate::plan::Tiling;
use crate::problem::Effort;
use crate::{Device, Plan};
use fitted::Constants;
pub use floor::{Floor, Floors, Pace};
pub use work::{Load, Loader, Sink, Work, pitch_alignment};

/// The GPU that the constants were fitted on. Rates scale from it by multiprocessors and clock.
const FITTED_MULTIPROCESSORS: f64 = 132.0;
const FITTED_CLOCK_MHZ: f64 = 1980.0;

/// Nearly a maximum, with enough slope left to break ties by the smaller limit.
const SHARP_NORM: f64 = 12.0;

/// Single precision is several times as quick. The largest time keeps its own, and one far below it adds nothing.
fn norm<const N: usize>(power: f64, times: [f64; N]) -> f64 {
    let (largest, power) = (times.into_iter().fold(f64::MIN_POSITIVE, f64::max), power as f32);
    let shares = times.into_iter().map(|time| (time / largest) as f32).filter(|&share| share * power > 0.5);
    match shares.map(|share| if share == 1.0 { share } else { share.powf(power) }).sum::<f32>() {
        ..=1.0 => largest,
        sum => largest * f64::from(sum.powf(power.recip())),
    }
}

/// `ceil`, which most x86-64 builds would call a library for.
fn whole_above(value: f64) -> u32 {
    let below = value as u32;
    below.saturating_add((f64::from(below) < value).into())
}

/// Those from 1 to `ratio`.
fn doublings(ratio: f64) -> f64 {
    if ratio > 1.0 { (ratio as f32).log2().into() } else { 0.0 }
}

/// The least time of a k-tile that the pipeline's depth allows.
fn pipeline_us(&Instance { family, cluster, stages, .. }: &Instance, speed: f64, c: &Constants) -> f64 {
    let latency_us = c.load_latency_us * (1.0 + when(cluster.m * cluster.n > 1, c.multicast_latency));
    (latency_us / f64::from(stages)).max(when(family == Family::Wgmma, c.k_tile_us / speed))
}

fn when(condition: bool, value: f64) -> f64 {
    if condition { value } else { 0.0 }
}

/// The time of a plan that has `work` to do, if the constants are `c`.
pub fn predict_us(plan: &Plan, work: &Work, device: &Device, c: &Constants) -> f64 {
    if plan.tiling.tiles == 0 {
        return 0.0;
    }
    let (model, (repacks, repacked_bytes)) = (Model::new(plan, work, device, c), work.repacks);
    let repack_us = repacks * c.repack_us + repacked_bytes * c.repack_slowdown / model.memory_bytes_per_us;
    let (tile, l2_us) = (model.tile_times(), model.l2_us());
    let compute_us = norm(SHARP_NORM, [model.busiest_us(tile) + model.zero_fill_us(), model.power_us()]);
    let limits_us = norm(c.limits_norm, [compute_us, l2_us, model.memory_us(l2_us)]);
    let reduction_us = reduction::across_clusters_us(plan.kernel.instance(), work.width, &plan.tiling, c);
    model.start_and_end_us(tile) + limits_us + reduction_us + repack_us - model.prefetch_us()
}

/// The time of this many passes over rows, which move these bytes.
pub fn passes_us((count, bytes): (u32, u64), device: &Device) -> f64 {
    let (c, bytes_per_us) = (fitted::FITTED, f64::from(device.memory_gb_per_s.max(1)) * 1e3);
    f64::from(count) * c.repack_us + bytes as f64 * c.repack_slowdown / bytes_per_us
}

/// What the busiest multiprocessor spends on a tile.
#[derive(Clone, Copy)]
struct TileTimes {
    /// On loading one k-tile, and on storing the tile.
    load_us: f64,
    store_us: f64,
    /// From its last MMA until the next tile can start.
    end_us: f64,
}

/// Some work on one kernel and GPU.
struct Model<'a> {
    c: &'a Constants,
    plan: &'a Plan,
    work: &'a Work,
    instance: &'a Instance,
    tiling: Tiling,
    is_wgmma: bool,
    /// The block's tile as far as it is multiplied, and the cluster.
    tile: [f64; 3],
    cluster: [f64; 3],
    /// The rows that are multiplied. A warpgroup with none inside D sits out.
    multiplied_rows: f64,
    /// The size of all of an element's limbs, and how often each of those is multiplied.
    element_bytes: f64,
    limb_uses: f64,
    /// The share of A's bytes that are stored.
    density: f64,
    /// The blocks on the busiest multiprocessor.
    crowd: f64,
    /// The same in effect: a launch that starts beside the last one fills some multiprocessors and skips others.
    loaders: f64,
    /// What one row of A and one column of B cost a cluster to load in a k-tile, in bytes of a well aligned operand.
    line_cost: [f64; 2],
    /// The share of the multiprocessors that have no block.
    idle: f64,
    /// The share of all multiprocessors' time in which those that have a block wait for the busiest.
    waiting: f64,
    /// This GPU's clock, and its clock times its multiprocessors, over those of the fitted one.
    speed: f64,
    throughput: f64,
    memory_bytes_per_us: f64,
    l2_bytes: f64,
    /// The rate of its arithmetic in a clock, likewise.
    arithmetic: f64,
}

impl<'a> Model<'a> {
    fn new(plan: &'a Plan, work: &'a Work, device: &Device, c: &'a Constants) -> Self {
        let instance @ &Instance { tile, cluster, types, .. } = plan.kernel.instance();
        let is_wgmma = instance.family == Family::Wgmma;
        let multiprocessors = f64::from(device.multiprocessors.max(1));
        let blocks = work.clusters * f64::from(cluster.volume());
        let limbs = Limbs::of(types.a);
        let element_bytes = f64::from(limbs.bytes());
        let line_cost = |load: Load, boxes: fn(&Instance) -> OperandBoxes, receivers: u32| {
            let narrow = when(is_wgmma && boxes(instance).line_bytes < 128, c.narrow_load);
            let split = when(load.alignment < 128, c.split_line_load) + when(load.alignment < 32, c.split_sector_load);
            let cost = match load.loader {
                Loader::Matrix => 1.0 + narrow + split,
                Loader::Picked => c.picked_load * f64::from(receivers),
                Loader::Windows { partial } => {
                    let short = when(boxes(instance).line_bytes <= 32, c.short_window);
                    c.window_load * (1.0 + c.window_edges * (narrow + split) + short + c.partial_line * partial)
                }
                Loader::Taps => 1.0 + c.window_edges * (narrow + split),
                Loader::Gather { .. } => 1.0,
            };
            f64::from(tile.k) * element_bytes * cost * (1.0 + c.multicast_load * f64::from(receivers - 1))
        };
        let density = plan.fit.problem.a.format.bytes_per_element() / f64::from(limbs.dtype.bytes());
        let speed = f64::from(device.clock_mhz.max(1)) / FITTED_CLOCK_MHZ;
        let crowd = f64::from(whole_above(blocks / f64::from(device.multiprocessors_for_clusters(cluster.volume()))));
        let (idle, room) =
            ((1.0 - blocks / multiprocessors).max(0.0), f64::from(plan.kernel.resources.resident_blocks));
        let mean_k_tiles = work.tiles * work.k_tiles * f64::from(cluster.volume()) / multiprocessors;
        let group = f64::from(if is_wgmma { 4 * tile.m / instance.warps.m } else { tile.m });
        Self {
            c,
            plan,
            work,
            instance,
            tiling: plan.tiling,
            is_wgmma,
            tile: [tile.m.into(), work.width, tile.k.into()],
            cluster: [cluster.m, cluster.n, cluster.k].map(f64::from),
            multiplied_rows: f64::from(whole_above(work.size[0] / group)) * group,
            element_bytes,
            limb_uses: f64::from(limbs.products / limbs.count),
            density,
            crowd,
            loaders: crowd + when(is_wgmma, c.doubling_up * (1.0 - idle) * doublings(room / crowd)),
            line_cost: [
                density * line_cost(work.loads[0], OperandBoxes::a, cluster.n),
                line_cost(work.loads[1], OperandBoxes::b, cluster.m),
            ],
            idle,
            waiting: (1.0 - idle - mean_k_tiles / (crowd * work.busiest_k_tiles.max(1.0))).max(0.0),
            speed,
            throughput: speed * multiprocessors / FITTED_MULTIPROCESSORS,
            memory_bytes_per_us: f64::from(device.memory_gb_per_s.max(1)) * 1e3,
            l2_bytes: device.l2_bytes as f64,
            arithmetic: device.arithmetic_share(rules::multiplied_as(instance)),
        }
    }

    /// The rows and columns of a block's tile that lie in D.
    fn inside(&self) -> [f64; 2] {
        [0, 1].map(|axis| self.tile[axis].min(self.work.size[axis]))
    }

    fn multicasts(&self) -> bool {
        self.cluster[0] * self.cluster[1] > 1.0
    }

    /// How often a tile's rows and columns are each read, relative to a tile of 64 x 64.
    fn rereads(&self, cluster: [f64; 3]) -> f64 {
        64.0 / (self.tile[0] * cluster[0]) + 64.0 / (self.tile[1] * cluster[1])
    }

    /// One k-tile's loads into the busiest multiprocessor.
    fn load_us(&self) -> f64 {
        let [rows, columns] = self.inside();
        let bytes = rows * self.line_cost[0] / self.cluster[1] + columns * self.line_cost[1] / self.cluster[0];
        self.loaders * bytes / (self.c.sm_load_bytes_per_us * self.speed)
    }

    /// One k-tile's traffic in the busiest multiprocessor's shared memory: whole tiles arrive, zeros included, and each
    /// instruction reads its 64 rows of A and all of B.
    fn smem_us(&self) -> f64 {
        let (c, [m, n, k]) = (self.c, self.tile);
        let read = when(self.is_wgmma, self.multiplied_rows.min(m) * (self.density + n / 64.0));
        let bytes = (self.density * m + n + c.operand_reads * self.limb_uses * read) * k * self.element_bytes;
        self.loaders * bytes / (c.smem_bytes_per_us * self.speed)
    }

    /// One k-tile's multiplication on the busiest multiprocessor.
    fn multiply_us(&self) -> f64 {
        if !self.is_wgmma {
            return self.multistage_multiply_us();
        }
        let (c, [m, n, k]) = (self.c, self.tile);
        // An instruction takes n / 2 clocks, or as long as reading its operands from shared memory.
        let instruction_k = f64::from(self.plan.kernel.instruction().k);
        let limbs = Limbs::of(self.instance.types.a);
        let read = 64.0 + n * instruction_k * f64::from(limbs.dtype.bytes()) / 32.0;
        let clocks = self.multiplied_rows.min(m) / 64.0 * (n / 2.0 / self.arithmetic).max(read / 4.0);
        let slowdown = match (rules::promotes(self.instance), rules::transposes_in_registers(self.instance)) {
            (true, _) if self.instance.scales == Some(Scales::Lines) => c.column_scale_slowdown,
            (true, _) if self.instance.scales.is_some() => c.block_scale_slowdown,
            (true, _) if limbs.count > 1 && self.instance.warps.m <= 8 => c.compensation_slowdown,
            (true, _) => c.promotion_slowdown,
            (_, true) => c.gathering_slowdown,
            _ if self.instance.warps.m > 8 => c.third_consumer_slowdown,
            _ => 1.0,
        };
        // The runs of columns that share a scale.
        let spans = n / f64::from(1 << (self.plan.kernel.instruction().n | Scales::DEPTH).trailing_zeros());
        let scaling = when(self.instance.scales.is_some(), c.scaling_wait_clocks + c.span_clocks * spans) * m / 128.0;
        let clocks =
            self.instance.weights.map_or(clocks * slowdown + scaling, |weights| self.quantised_clocks(weights));
        let clocks = norm(c.sm_norm, [self.crowd * clocks, c.wgmma_latency_clocks]);
        f64::from(limbs.products) * k / instruction_k * clocks / (c.wgmma_clocks_per_us * self.speed)
    }

    /// What a byte of D costs to store, in bytes of whole aligned lines.
    fn store_cost(&self) -> f64 {
        let halvings = if self.is_wgmma { (128 / Staging::of(self.instance).line_bytes.min(128)).ilog2() } else { 0 };
        let (c, alignment) = (self.c, Load::of(self.plan.fit.problem.d, 1).alignment);
        let split = when(alignment < 128, c.split_line_store) + when(alignment < 32, c.split_sector_store);
        1.0 + split + f64::from(halvings) * c.narrow_store
    }

    /// One block's part of a tile of D leaving its multiprocessor.
    fn store_us(&self) -> f64 {
        let [rows, columns] = self.inside();
        let bytes = rows * columns * f64::from(self.instance.types.d.bytes()) / self.cluster[2];
        let repeats = if let Sink::Vector { repeats } = self.work.sink { repeats * self.c.vector_store } else { 1.0 };
        repeats * bytes * self.store_cost() / (self.c.sm_store_bytes_per_us * self.speed)
    }

    /// The instructions of one tile's epilogue.
    fn epilogue_us(&self) -> f64 {
        let c = self.c;
        let thousands = self.tile[0] * self.tile[1] / 1024.0;
        if !self.is_wgmma {
            return self.multistage_epilogue_us(thousands);
        }
        let (effort, types, reads_c) =
            (self.plan.fit.problem.effort, self.plan.fit.problem.types, self.plan.fit.problem.c.is_some());
        let converts = effort != Effort::Plain && types.accum != types.epilogue_type();
        let effort = match effort {
            _ if self.plan.quantises() => c.quantising_epilogue,
            // Only half of its sums are activated.
            Effort::Heavy if self.plan.fit.problem.gate.is_some() => c.heavy_epilogue / 2.0,
            Effort::Heavy => c.heavy_epilogue + when(reads_c, c.reading_c),
            _ if reads_c => c.reading_c,
            Effort::Light => c.light_epilogue,
            Effort::Plain => 0.0,
        };
        let sink = match self.work.sink {
            _ if self.plan.bypasses_sink() => 0.0,
            Sink::Vector { .. } => c.vector_subtile,
            _ => when(!self.plan.stores_by_tma(), c.storing_without_tma),
        };
        let extra = effort + when(converts, c.converting_accumulators) + sink;
        let subtiles = 64.0 / f64::from(Staging::of(self.instance).subtile_columns);
        let thousand_us = c.subtile_us * (1.0 + extra) + when(reads_c, c.c_subtile_us * subtiles);
        c.tile_us + thousand_us * thousands / f64::from(self.instance.warps.m)
    }

    fn tile_times(&self) -> TileTimes {
        let end_us = self.epilogue_us() + reduction::within_cluster_us(self.instance, self.work.width, self.c);
        TileTimes { load_us: self.load_us(), store_us: self.store_us(), end_us }
    }

    /// The busiest multiprocessor, up to its last MMA.
    fn busiest_us(&self, tile: TileTimes) -> f64 {
        let (c, pipeline_us) = (self.c, pipeline_us(self.instance, self.speed, self.c));
        let inside_us = norm(SHARP_NORM, [self.multiply_us(), self.smem_us()]);
        let mainloop_us = self.work.busiest_k_tiles * norm(c.sm_norm, [inside_us, tile.load_us, pipeline_us]);
        let (items, tile_end_us) = (self.work.busiest_items, tile.end_us);
        let total_us = if self.instance.schedule == Schedule::Pingpong {
            // Epilogues hide behind the other consumer's mainloop, unless they are longer.
            norm(c.sm_norm, [mainloop_us, (items - 1.0) * (tile_end_us + mainloop_us / items) / 2.0])
        } else {
            mainloop_us + (items - 1.0) * tile_end_us
        };
        let issue_us = when(!self.is_wgmma, self.multistage_issue_us());
        norm(c.sm_norm, [total_us, self.crowd * items * tile.store_us, issue_us])
    }

    /// The rows of A and the columns of B that all clusters load in one k-tile of every tile.
    fn lines_loaded(&self) -> [f64; 2] {
        [0, 1].map(|axis| self.work.batch_count * self.work.size[axis] * self.work.loads[axis].readers)
    }

    /// TMA filling the last k-tile with zeros, which slows down with every block that does it.
    fn zero_fill_us(&self) -> f64 {
        let missing = (self.work.k_tiles * f64::from(self.tiling.tile.k) - self.work.size[2]) * self.element_bytes;
        let boxes = [OperandBoxes::a, OperandBoxes::b];
        let side_us = |(lines, boxes): (f64, fn(&Instance) -> OperandBoxes)| {
            lines * if boxes(self.instance).k_major { self.c.zero_fill_us } else { self.c.zero_line_us }
        };
        match self.is_wgmma && missing > 0.0 {
            true => (missing / 128.0 + 0.5) * self.lines_loaded().into_iter().zip(boxes).map(side_us).sum::<f64>(),
            false => 0.0,
        }
    }

    /// With every tensor core busy the clock falls, and further the more bytes each product moves.
    fn power_us(&self) -> f64 {
        let c = self.c;
        let columns = self.work.loads[0].readers * self.tile[1] * self.cluster[1];
        let work = self.work.batch_count * self.multiplied_rows * columns * self.work.size[2] * self.element_bytes;
        let traffic = 1.0 + c.smem_power * self.rereads([1.0; 3]) + c.l2_power * self.rereads(self.cluster);
        let share = self.instance.weights.map_or(self.density, |weights| self.quantised_power(weights));
        when(self.is_wgmma, self.limb_uses * share * work * traffic / (c.peak_flops_per_us * self.throughput))
    }

    /// The L2 merges requests for the same line, if neighbours make them at about the same time.
    fn l2_us(&self) -> f64 {
        let (c, Tiling { tiles, split_tiles, .. }, [rows, columns]) = (self.c, self.tiling, self.lines_loaded());
        let [a, b] = self.work.loads.map(|load| match load.loader {
            Loader::Windows { .. } => c.window_l2,
            _ => 1.0 + when(load.alignment < 128, c.split_line_l2),
        });
        let k_tile_bytes = rows * self.line_cost[0] * a + columns * self.line_cost[1] * b;
        let sliced = if self.cluster[2] > 1.0 { 1.0 } else { f64::from(split_tiles) / f64::from(tiles) };
        let unmerged = 1.0
            + when(self.multicasts(), c.multicast_l2)
            + c.sliced_l2 * sliced
            + c.drifting_l2 * (1.0 - self.work.busiest_items.recip());
        self.work.k_tiles * self.cluster[2] * k_tile_bytes * unmerged / (c.l2_bytes_per_us * self.throughput)
    }

    /// Slices that reach over two tiles are each at a different place along k, so clusters that would have
    /// read the same bytes together read them apart, and from memory unless the L2 still has them.
    fn reread_bytes(&self) -> f64 {
        let Tiling { tiles, split_tiles, slices, .. } = self.tiling;
        if slices.is_multiple_of(split_tiles) {
            return 0.0;
        }
        let shared = f64::from(split_tiles) / f64::from(tiles);
        let [a, b] = self.work.loads.map(|Load { bytes, readers, .. }| {
            (bytes - self.c.l2_share_held * self.l2_bytes).max(0.0) * (readers - 1.0)
        });
        self.c.reread_cost * shared * (a + b)
    }

    /// The extra cost of reading an operand's lines a k-tile at a time.
    fn short_runs(&self, side: usize) -> f64 {
        match self.is_wgmma {
            true => self.c.short_runs * 128.0 / (self.tile[2] * self.cluster[2] * self.element_bytes),
            false => self.multistage_short_runs(side),
        }
    }

    fn memory_us(&self, l2_us: f64) -> f64 {
        let (c, Work { loads, c_bytes, d_bytes, size, .. }) = (self.c, *self.work);
        // The blocks of a cluster keep step, so each waits for the slowest of the `parts` that they load.
        let waits = c.idle_readers * self.idle + c.uneven_readers * self.waiting;
        let read = |side: usize, parts: f64| {
            let Load { bytes, readers, .. } = loads[side];
            let shared = c.many_readers * doublings(readers.min(8.0)) * (1.0 + c.in_step * doublings(parts));
            bytes * (1.0 + shared) * (1.0 + self.short_runs(side) + waits)
        };
        let [rows, columns, slices] = self.cluster;
        let reads = when(size[2] > 0.0, read(0, rows * slices) + read(1, columns * slices));
        let bytes = reads + self.reread_bytes() + d_bytes * c.write_cost * self.store_cost() + c_bytes;
        let alone_us = bytes / (self.memory_bytes_per_us * c.memory_efficiency);
        alone_us + c.l2_interference * l2_us.min(alone_us)
    }

    /// What is saved by reading while the previous launch ends.
    fn prefetch_us(&self) -> f64 {
        let bytes = self.plan.prefetch_bytes() * f64::from(self.plan.resident_blocks());
        (self.c.prefetch_gain * bytes / self.memory_bytes_per_us).min(self.c.launch_us)
    }

    /// The L2 answers the requests for one line in turn, which counts when many clusters start on the same tile.
    fn queueing_us(&self) -> f64 {
        let [a, b] = self.work.loads.map(|load| {
            let at_once = load.readers.min(f64::from(2 * self.tiling.capacity));
            at_once * (1.0 + when(load.alignment < 128, self.c.split_line_queue))
        });
        when(self.is_wgmma, self.c.queued_us * a.max(b))
    }

    fn start_and_end_us(&self, tile: TileTimes) -> f64 {
        let c = self.c;
        // The next launch sets up early only if its blocks fit beside these.
        let fills_sm = self.plan.kernel.resources.resident_blocks == 1 || self.crowd > 1.0;
        let launch_us = c.launch_us + when(fills_sm, c.late_setup_us) + when(self.crowd > 1.0, c.crowded_us);
        let blocks_us = c.block_us * f64::from(self.plan.resident_blocks())
            + when(self.instance.cluster.volume() > 1, c.cluster_us)
            + when(self.instance.schedule == Schedule::Pingpong, c.pingpong_us);
        let end_us = tile.end_us + when(self.plan.fit.problem.effort != Effort::Plain, c.vector_us);
        let first_us = self.queueing_us() + c.first_load * tile.load_us;
        launch_us + blocks_us + first_us + end_us + c.last_store * tile.store_us
    }
}
