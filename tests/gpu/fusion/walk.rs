//! The sizes and options that one kernel's epilogue is checked at, whatever its kind.

use falchion::{Choice, Instance, Kernel, Kind, Layout, Scales, Split};
use falchion_profiler::engine::gemm::{Case, Operand};
use falchion_profiler::engine::grouped::{self, Given};
use falchion_profiler::engine::spgemm::Sparse;

use crate::harness::{Result, Rig, Setup};
use crate::kernels::{SPLITS, padded, to_alignment};

/// Sizes are the caller's, whose D is row-major.
pub struct Subject<'a> {
    rig: &'a Rig,
    instance: &'static Instance,
    pinned: Choice,
    /// What n is rounded up to.
    run: u64,
    /// The tile of a whole cluster.
    block: [u64; 3],
}

impl<'a> Subject<'a> {
    pub fn new(rig: &'a Rig, kernel: &'static Kernel, run: u64) -> Self {
        let instance @ Instance { tile, cluster, layouts, .. } = kernel.instance();
        let [m, n, k] = [tile.m * cluster.m, tile.n * cluster.n, tile.k * cluster.k].map(u64::from);
        let block = if layouts.d == Layout::Row { [m, n, k] } else { [n, m, k] };
        // Its tiles cannot straddle the blocks of a second half.
        let run = if instance.scales == Some(Scales::Squares) { run.max(128) } else { run };
        Self { rig, instance, pinned: Choice::default().kernel(kernel), run, block }
    }

    pub fn case(&self, [m, n, k]: [u64; 3]) -> Case {
        let case = Case::of_instance(self.instance, [m, n.next_multiple_of(self.run), k]);
        if case.d.layout == Layout::Row { case } else { case.with_operands_swapped() }
    }

    /// Past whole tiles, aligned, and long enough to split.
    pub fn ragged(&self) -> [u64; 3] {
        let [m, n, k] = self.block;
        [m + 8, 2 * n + 32, 5 * k + 16].map(|size| size.next_multiple_of(16))
    }

    /// The case as the kernel's kind has it.
    pub fn setup(&self, case: &Case) -> Setup {
        let m = case.m;
        match self.instance.kind {
            Kind::GroupedGemm if case.batch_count > 1 => {
                let listed = [m, 1, 0, m / 2].map(|m| Case { m, batch_count: 1, ..case.clone() });
                Setup::normal(grouped::Case::Listed(listed.into()))
            }
            Kind::GroupedGemm => {
                Setup::normal(grouped::Case::stacked(case.clone(), vec![m / 3, 0, m, 1], Given::DeviceCounts))
            }
            Kind::SparseGemm => Setup::normal(Sparse::new(case.clone())),
            _ => Setup::normal(case.clone()),
        }
    }

    /// The kernel must take it.
    pub fn check(&self, case: &Case, split: Split) -> Result<()> {
        self.rig.require(&self.setup(case), self.pinned.split(split)).map(drop)
    }

    pub fn sizes(&self, case: impl Fn([u64; 3]) -> Case) -> Result<()> {
        let [m, n, k] = self.block;
        let sizes = [
            [m, 2 * n, k],
            self.ragged(),
            [m + 1, n + 2, k + 1],
            [m - 1, 3 * n - 2, k],
            [1; 3],
            [3, n, 0],
            [0, n, k],
            [3, 0, k],
        ];
        sizes.into_iter().try_for_each(|size| self.check(&case(size), Split::None))?;
        // Several tiles for each block.
        let few = self.pinned.max_sms(2 * self.instance.cluster.volume());
        self.rig.require(&self.setup(&case([3 * m, 4 * n, k])), few.split(Split::None)).map(drop)
    }

    /// Batches, strides, layouts and splits, each of which must repeat its bits.
    pub fn options(&self, case: &Case) -> Result<()> {
        let batch = Case { batch_count: 3, ..case.clone() };
        self.check(&batch, Split::None)?;
        self.check(&padded(&batch, to_alignment), Split::None)?;
        self.check(&padded(&batch, |_, length| 1 + length % 2), Split::None)?;
        self.check(&Case { b: Operand { batch_stride: Some(0), ..batch.b }, ..batch }, Split::None)?;
        let others = [
            Case { d: case.d.transposed(), ..case.clone() },
            Case { b: case.b.transposed(), ..case.clone() },
            case.clone().with_operands_swapped(),
        ];
        others.iter().try_for_each(|other| self.rig.offer(&self.setup(other), self.pinned).map(drop))?;
        let setup = self.setup(case);
        [Split::None].into_iter().chain(SPLITS).try_for_each(|split| {
            let run = || self.rig.offer(&setup, self.pinned.split(split));
            self.rig.ensure_same_bits([run()?, run()?], "the same call gave different bits")
        })
    }

    /// For a sanitizer.
    pub fn small(&self, case: impl Fn([u64; 3]) -> Case) -> Result<()> {
        let [m, n, k] = self.block;
        self.check(&case([m - 1, n + 2, k + 1]), Split::None)?;
        let aligned = self.setup(&case([m + 3, n + 32, 2 * k]));
        [Split::None, Split::Parallel(2)]
            .into_iter()
            .try_for_each(|split| self.rig.offer(&aligned, self.pinned.split(split)).map(drop))
    }
}
