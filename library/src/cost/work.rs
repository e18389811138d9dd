//! What a plan has to do, as its kind states it.

use crate::Plan;
use crate::plan::{Fit, Repacking, Tiling};
use crate::problem::{FULL_ALIGNMENT, Operand};

/// Sizes are in the kernel's terms, and may be averages.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    /// The m, n and k that are multiplied in each matrix of the batch.
    pub size: [f64; 3],
    pub batch_count: f64,
    /// The columns that a block's instructions cover.
    pub width: f64,
    /// All tiles, the k-tiles of each, and the clusters that have some.
    pub tiles: f64,
    pub k_tiles: f64,
    pub clusters: f64,
    /// The tiles and slices of the busiest cluster, and their k-tiles.
    pub busiest_items: f64,
    pub busiest_k_tiles: f64,
    /// Of A and B.
    pub loads: [Load; 2],
    pub c_bytes: f64,
    pub d_bytes: f64,
    pub sink: Sink,
    /// The launches that repack operands or quantise the result, and the bytes that they move.
    pub repacks: (f64, f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// What is read from memory at least once.
    pub bytes: f64,
    /// The clusters that load each tile of it.
    pub readers: f64,
    /// What the distance between its lines is a multiple of, up to a cache line.
    pub alignment: u64,
    /// Whether every line starts on 16 bytes.
    pub is_aligned: bool,
    pub loader: Loader,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loader {
    Matrix,
    /// By copiers, a line at a time, for their own block alone.
    Picked,
    /// TMA's im2col mode. This share of its lines is partly filled with zeros.
    Windows {
        partial: f64,
    },
    /// The tiles that go with those windows, in lines as long as theirs.
    Taps,
    /// By threads that find each piece's place, or each element's if it is not wide. A plain matrix's is easy to find.
    Gather {
        is_wide: bool,
        is_plain: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sink {
    /// The family's own.
    Matrix,
    /// 16-byte stores from shared memory. Each tile also stands for some that are only cleared.
    Vector { repeats: f64 },
    /// Whole sectors from the registers.
    Sectors,
    /// Elements that each find their own place.
    Elements,
}

pub fn pitch_alignment(pitch_bytes: u64) -> u64 {
    1 << (pitch_bytes | 128).trailing_zeros()
}

impl Load {
    pub fn of(operand: Operand, readers: u32) -> Self {
        Self {
            bytes: operand.bytes(),
            readers: readers.into(),
            alignment: pitch_alignment(if operand.shape.lines().1 <= 1 { 0 } else { operand.pitch_bytes() }),
            is_aligned: operand.alignment() == FULL_ALIGNMENT,
            loader: if operand.is_gathered { Loader::Picked } else { Loader::Matrix },
        }
    }
}

impl Work {
    pub fn of_gemm(plan: &Plan) -> Self {
        let (problem, tiling @ Tiling { tiles, k_tiles, .. }) = (&plan.fit.problem, plan.tiling);
        let (busiest_items, busiest_k_tiles) = tiling.busiest();
        Self {
            size: [problem.m, problem.n, problem.k].map(f64::from),
            batch_count: problem.batch_count.into(),
            width: plan.kernel.instance().tile.n.into(),
            tiles: tiles.into(),
            k_tiles: k_tiles.into(),
            clusters: tiling.clusters().max(1).into(),
            busiest_items,
            busiest_k_tiles,
            loads: [Load::of(problem.a, tiling.tiles_n), Load::of(problem.b, tiling.tiles_m)],
            c_bytes: problem.c.map_or(0.0, Operand::bytes),
            d_bytes: problem.d.bytes(),
            sink: Sink::Matrix,
            repacks: Self::repacks([&plan.fit].into_iter(), plan.staged_bytes()),
        }
    }

    pub fn repacks<'a>(fits: impl Iterator<Item = &'a Fit>, staged_bytes: u64) -> (f64, f64) {
        let each = fits.map(|fit| fit.repackings.iter().flatten().map(Repacking::traffic_bytes).sum::<f64>());
        // A pass reads a staged result, and writes half as much.
        let each = each.chain([1.5 * staged_bytes as f64]);
        each.filter(|&bytes| bytes > 0.0).fold((0.0, 0.0), |(launches, all), bytes| (launches + 1.0, all + bytes))
    }
}
