//! The terms of a multistage kernel.

use falchion_core::{DataType, Family, Instance, Layout, rules};

use super::fitted::Constants;
use super::{FITTED_CLOCK_MHZ, Loader, Model, Sink, when};
use crate::Split;

/// The clocks of an H100's multiprocessor for one k-tile, with nothing in the way.
pub fn least_clocks(&Instance { family, types, tile, .. }: &Instance, c: &Constants) -> f64 {
    let (bytes, [m, n, k]) = (f64::from(types.a.bytes()), [tile.m, tile.n, tile.k].map(f64::from));
    // Products a clock on paper.
    let products = match (family, types.a.real()) {
        (Family::Simt, _) => 128.0 / c.ffma_slowdown,
        (Family::Wmma, _) => 4096.0 / bytes / c.wmma_slowdown,
        (_, DataType::F32 | DataType::F64) => 128.0 / c.dmma_slowdown,
        _ => 4096.0 / bytes / c.mma_slowdown,
    };
    // A complex product is four real ones, on twice the numbers.
    let parts = f64::from(types.a.parts());
    k * parts * (parts * m * n + c.fragment_loads * 64.0 * (m + n)) / products
}

impl Model<'_> {
    /// One k-tile's multiplication on the busiest multiprocessor.
    pub(super) fn multistage_multiply_us(&self) -> f64 {
        let (c, &Instance { family, types, warps, .. }, [m, n, k]) = (self.c, self.instance, self.tile);
        let busy_warps = f64::from(warps.volume()) * self.crowd;
        let unaligned = self.work.loads.map(|load| when(!load.is_aligned, c.element_copies));
        let slowdown = 1.0 + when(busy_warps < 8.0, c.few_warps) + unaligned[0] + unaligned[1];
        // Each warp converts all that it reads, beside the tensor cores.
        let widened = when(
            family == Family::Mma && types.a.real() == DataType::F32,
            f64::from(types.a.parts()) * k * (m * f64::from(warps.n) + n * f64::from(warps.m)),
        );
        let clocks = (least_clocks(self.instance, c) / self.arithmetic * slowdown).hypot(widened * c.widening_clocks);
        // A warp has only its own scheduler's quarter of the multiprocessor.
        let multiply_us = self.crowd * clocks * (4.0 / busy_warps).max(1.0) / (FITTED_CLOCK_MHZ * self.speed);
        let [a, b] = [0, 1].map(|side| self.gather_us(side));
        multiply_us.hypot(a.0 + b.0) + a.1 + b.1 + c.block_barrier_us
    }

    /// One k-tile's gathering of an operand: its instructions on the busiest multiprocessor, and a block's waits.
    fn gather_us(&self, side: usize) -> (f64, f64) {
        let (c, Loader::Gather { is_wide, is_plain }) = (self.c, self.work.loads[side].loader) else {
            return (0.0, 0.0);
        };
        let clocks = match (is_wide, is_plain) {
            (true, _) => c.gather_piece_clocks * self.element_bytes / 16.0,
            (false, true) => c.plain_element_clocks,
            (false, false) => c.gather_element_clocks,
        };
        let issue_us = (self.crowd + c.idle_blocks) * self.tile[side] * self.tile[2] / 32.0 * clocks / FITTED_CLOCK_MHZ;
        (issue_us / self.speed, c.gather_wait_us + when(!is_wide && self.element_bytes == 2.0, c.register_wait_us))
    }

    /// The extra cost in memory of a tile that has only a short part of each of an operand's lines.
    pub(super) fn multistage_short_runs(&self, side: usize) -> f64 {
        let (problem, layouts) = (&self.plan.fit.problem, self.instance.layouts);
        let is_k_major = [layouts.a == Layout::Row, layouts.b == Layout::Column][side];
        let run_bytes = self.tile[if is_k_major { 2 } else { side }] * self.element_bytes;
        let is_part = run_bytes < [problem.a, problem.b][side].line_bytes() as f64;
        when(
            is_part && self.work.loads[side].loader == Loader::Matrix,
            self.c.short_lines * (128.0 / run_bytes).powi(2),
        )
    }

    /// The instructions of the busiest multiprocessor that multiply nothing. With small tiles they are most.
    pub(super) fn multistage_issue_us(&self) -> f64 {
        let (c, warps) = (self.c, f64::from(self.instance.warps.volume()));
        let copies = [0, 1].map(|side| {
            let bytes = if self.work.loads[side].is_aligned { 16.0 } else { self.element_bytes.max(4.0) };
            self.tile[side] * self.tile[2] * self.element_bytes / (32.0 * bytes)
        });
        let k_tile_clocks = c.copy_clocks * (copies[0] + copies[1]) + c.warp_k_tile_clocks * warps;
        let is_ragged = self.work.size[0] < self.tile[0] || self.work.size[1] < self.tile[1];
        let tile_clocks = warps * (c.warp_tile_clocks + when(is_ragged, c.ragged_tile_clocks));
        let clocks = self.work.busiest_k_tiles * k_tile_clocks + self.work.busiest_items * tile_clocks;
        self.crowd * clocks / (FITTED_CLOCK_MHZ * self.speed)
    }

    /// The epilogue of a tile with `thousands` of accumulators.
    pub(super) fn multistage_epilogue_us(&self, thousands: f64) -> f64 {
        let (c, &Instance { tile, warps, .. }) = (self.c, self.instance);
        let is_ragged = !self.plan.fit.problem.n.is_multiple_of(tile.n / warps.n);
        let (issue_us, wait_us) = match self.work.sink {
            Sink::Elements => (c.element_store_us, c.element_wait_us),
            Sink::Sectors => (c.sector_store_us, when(is_ragged, c.ragged_wait_us)),
            _ => {
                let c_us =
                    when(self.plan.fit.problem.c.is_some() && !rules::prefetches_c(self.instance), c.direct_c_us);
                return c.direct_tile_us
                    + (c.direct_store_us + c_us) * thousands
                    + when(warps.k > 1, c.warp_reduction_us);
            }
        };
        let is_stored = !matches!(self.tiling.split, Split::Parallel(_));
        let waits_us = when(is_stored, wait_us / f64::from(warps.m * warps.n));
        c.gather_tile_us + thousands * ((self.crowd + c.idle_blocks) * issue_us + waits_us)
    }
}
