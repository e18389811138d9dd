//! Plans: everything about how a problem will run, as plain data. Nothing here touches a GPU.

mod arguments;
mod fit;
mod fold;
mod inputs;
mod launches;
mod loads;
mod maps;
mod repack;
mod scales;
mod tiling;

use std::fmt;
use std::sync::Arc;

use falchion_core::params::{Partials, Schedule};

pub(crate) use arguments::{Arguments, Boxes, Entries, MapRequest, Struct, Table};
pub(crate) use fit::{Fit, Refusal, check_arithmetic};
pub(crate) use inputs::{adapt, pairing};
pub(crate) use launches::{Launch, Scratch, reduction_run};
pub(crate) use loads::PREFETCH_BYTES;
pub(crate) use repack::{Repacking, Triangle};
pub(crate) use tiling::{COUNTERS, Cover, Order, Team, Tiling};

use crate::problem::pieces::Origin;
use crate::problem::{Chain, Form};
use crate::{Choice, Family, Kernel, Kind, Raster, Split};

/// The workspace's first byte is rounded up to this, and the plan asks for that much more.
const WORKSPACE_ALIGNMENT: u64 = 256;

/// A shorter launch gains too little from stealing to pay for the counters that it needs.
const STEALING_US: f64 = 40.0;

/// The scratch memory that a call needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub workspace_bytes: usize,
    /// Of zeros, which it leaves as zeros.
    pub counter_bytes: usize,
    pub has_table: bool,
}

/// The plan of each piece of a problem.
#[derive(Debug)]
pub struct PiecePlans {
    pub each: Vec<(Origin, Plan)>,
    pub are_summed: bool,
}

/// The plan of each product of a chain.
#[derive(Debug)]
pub struct ChainPlans {
    pub each: Vec<Plan>,
    pub chain: Arc<Chain>,
}

/// How one kernel will run one problem. It displays as a line that says so.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) kernel: &'static Kernel,
    pub(crate) fit: Fit,
    pub(crate) tiling: Tiling,
    pub(crate) order: Order,
    pub(crate) dependent_launch: bool,
    pub(crate) max_sms: Option<u32>,
    /// Such a D cannot wait in the L2 for whoever reads it next, so it only pushes the operands out.
    pub(crate) d_exceeds_l2: bool,
    pub(crate) predicted_us: f64,
    /// Its workspace is counted from an aligned address.
    pub(crate) scratch: Needs,
    /// If the problem is cut into pieces, the plan of each. The rest of this one is then the first's.
    pub(crate) pieces: Option<Arc<PiecePlans>>,
    /// Likewise if it is a chain.
    pub(crate) chain: Option<Arc<ChainPlans>>,
}

impl Plan {
    /// The kernel.
    pub fn kernel(&self) -> &'static Kernel {
        self.kernel
    }

    /// The choice that pins this plan, with nothing left unset.
    pub fn choice(&self) -> Choice {
        let raster = if self.order.transposed == self.fit.swapped { Raster::AlongN } else { Raster::AlongM };
        Choice { max_sms: self.max_sms, ..Choice::default() }
            .kernel(self.kernel)
            .split(self.tiling.split)
            .raster(raster)
            .band(self.order.height)
            .dependent_launch(self.dependent_launch)
    }

    /// The scratch memory that a run needs, for repacked operands, partial sums and what one launch leaves for the next.
    pub fn workspace_bytes(&self) -> usize {
        match self.scratch.workspace_bytes {
            0 => 0,
            bytes => bytes.saturating_add(WORKSPACE_ALIGNMENT as usize),
        }
    }

    /// The plans that run: those of its pieces or its chain, or itself.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = &Self> {
        let pieces = self.pieces.iter().flat_map(|pieces| pieces.each.iter().map(|piece| &piece.1));
        let links = self.chain.iter().flat_map(|chain| &chain.each);
        pieces.chain(links).chain((self.pieces.is_none() && self.chain.is_none()).then_some(self))
    }

    pub(crate) fn needs(&self) -> Needs {
        Needs { workspace_bytes: self.workspace_bytes(), ..self.scratch }
    }

    /// The cost model's estimate of the run's time on the GPU, in microseconds.
    pub fn predicted_us(&self) -> f64 {
        self.predicted_us
    }

    /// The blocks that multiply. Each takes one piece of work after another.
    pub fn grid(&self) -> u32 {
        self.resident_blocks() * self.rounds()
    }

    /// Those that run at once.
    pub(crate) fn resident_blocks(&self) -> u32 {
        let blocks = self.tiling.team.blocks * self.kernel.instance().cluster.volume();
        if self.multiplies() { self.tiling.clusters() * blocks } else { 0 }
    }

    /// Whether clusters that have ended their own items take those of others.
    pub(crate) fn steals(&self) -> bool {
        let has_even_items = self.kernel.instance().kind != Kind::GroupedGemm && !self.tiling.cover.is_wedge();
        let is_long = self.tiling.waves() > 1 && self.multiplies() && self.predicted_us >= STEALING_US;
        self.kernel.instance().family == Family::Wgmma && has_even_items && is_long
    }

    /// The pieces of work (tiles, or slices of them) over as many as the GPU takes at once. At 2.25, two
    /// waves are full and a third is a quarter full.
    pub fn waves(&self) -> f64 {
        if self.multiplies() { f64::from(self.tiling.items()) / f64::from(self.tiling.capacity) } else { 0.0 }
    }

    /// For falchion's own tests: the clusters, and the schedule that they receive.
    #[doc(hidden)]
    pub fn schedule(&self) -> Option<(u32, Schedule)> {
        self.multiplies().then(|| (self.tiling.clusters() * self.rounds(), self.schedule_params()))
    }

    pub(crate) fn schedule_params(&self) -> Schedule {
        Schedule { steals: self.steals().into(), ..self.tiling.params(self.order) }
    }

    /// Whether a GEMM's kernel runs a convolution, on a copy of its windows.
    fn unfolds(&self) -> bool {
        self.kernel.instance().kind == Kind::Gemm && matches!(self.fit.problem.form, Form::Conv(_))
    }

    pub(crate) fn multiplies(&self) -> bool {
        self.tiling.tiles > 0 && self.tiling.k_tiles > 0
    }

    pub(crate) fn repacked_bytes(&self) -> u64 {
        self.fit.repackings.iter().flatten().map(|repacking| repacking.bytes).sum()
    }

    pub(crate) fn partial_bytes(&self) -> u64 {
        self.tiling.slots() * self.slot_bytes()
    }

    /// The zeroed counters that a run needs: for arrivals at split tiles, and then for claims on items.
    pub(crate) fn counter_bytes(&self) -> usize {
        self.arrival_bytes() + if self.steals() { 4 * (self.tiling.clusters() as usize + 1) } else { 0 }
    }

    fn arrival_bytes(&self) -> usize {
        if matches!(self.tiling.split, Split::Parallel(_)) { 0 } else { 4 * self.tiling.counters(self.kernel) as usize }
    }

    /// Where its clusters meet, with partial sums at `slots`.
    pub(crate) fn partials(&self, slots: u64, scratch: Scratch) -> Partials {
        let counters = if self.arrival_bytes() > 0 { scratch.counters } else { 0 };
        Partials { slots, counters, claims: scratch.counters + self.arrival_bytes() as u64, tile_slots: 1 }
    }

    /// The size of a tile's partial sums. f16 ones are widened.
    pub(crate) fn slot_bytes(&self) -> u64 {
        let Tiling { tile, .. } = self.tiling;
        u64::from(tile.m) * u64::from(tile.n) * u64::from(self.fit.problem.types.accum.bytes().max(4))
    }
}

fn counted((count, noun): (u32, &str)) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(plans) = &self.chain {
            let ((passes, _), bytes) = (plans.chain.passes, self.workspace_bytes());
            write!(
                f,
                "{passes} pass(es) over rows, {bytes} bytes of workspace, about {:.1} us in all",
                self.predicted_us
            )?;
            return plans.each.iter().filter(|plan| plan.tiling.tiles > 0).try_for_each(|plan| write!(f, "; {plan}"));
        }
        let Tiling { tiles, k_tiles, split_tiles, slices, split, .. } = self.tiling;
        write!(f, "{}: ", self.kernel.name())?;
        if self.pieces.is_some() {
            write!(f, "{}, the first with ", counted((self.pieces().count() as u32, "piece")))?;
        }
        if !self.multiplies() {
            return f.write_str(if tiles == 0 { "nothing to do" } else { "the epilogue alone" });
        }
        if self.fit.swapped {
            f.write_str("operands swapped, ")?;
        }
        if self.unfolds() {
            f.write_str("windows unfolded, ")?;
        }
        let names = if self.fit.swapped { ["B", "A"] } else { ["A", "B"] };
        for (name, repacking) in names.iter().zip(&self.fit.repackings) {
            if let Some(repacking) = repacking {
                write!(f, "{name} {}, ", repacking.deed())?;
            }
        }
        if self.staged_bytes() > 0 {
            f.write_str("D quantised afterwards, ")?;
        }
        let blocks = match self.kernel.instance().cluster.volume() {
            1 => counted((self.grid(), "block")),
            size => format!("{} of {size} blocks", counted((self.tiling.clusters(), "cluster"))),
        };
        let [tiles, k_tiles, waves] =
            [(tiles, "tile"), (k_tiles, "k-tile"), (self.tiling.waves(), "wave")].map(counted);
        write!(f, "{tiles} of {k_tiles} on {blocks} in {waves}, split {split}")?;
        if split == Split::Stream {
            write!(f, " ({} in {slices} slices)", counted((split_tiles, "tile")))?;
        }
        if let Choice { raster: Some(raster), band: Some(band), .. } = self.choice() {
            write!(f, ", {raster} in bands of {band}")?;
        }
        write!(f, ", {} bytes of workspace, about {:.1} us", self.workspace_bytes(), self.predicted_us)
    }
}
