//! Every kernel of the manifest, from one k-tile of one tile up, so that the first failure is the simplest.

use falchion::{Choice, DataType, Instance, Kernel, Kind, Layout, Raster, Split};
use falchion_profiler::engine::Workload;
use falchion_profiler::engine::complex::Imaginary;
use falchion_profiler::engine::data::Distribution;
use falchion_profiler::engine::gemm::{Along, Bias, Case, Operand, Role, Source};

use crate::harness::{Result, Rig, Setup, Test, each_kernel, each_kernel_exactly};

pub const SPLITS: [Split; 5] =
    [Split::Serial(2), Split::Serial(3), Split::Parallel(2), Split::Parallel(5), Split::Stream];

pub fn tests() -> Vec<Test> {
    each_kernel("kernel", &[Kind::Gemm], check_kernel)
}

pub fn sanitizer_tests() -> Vec<Test> {
    let long = each_kernel_exactly(&[Kind::Gemm], |rig, kernel| Subject::new(rig, kernel).many_waves());
    let long = long.into_iter().map(|test| test.suffixed("::long"));
    each_kernel_exactly(&[Kind::Gemm], sanitize).into_iter().chain(long).collect()
}

/// The transposed problem, which the same kernel runs with its operands swapped.
pub fn transposed(case: &Case) -> Case {
    let c = if let Source::Separate(c) = case.c { Source::Separate(c.transposed()) } else { case.c };
    Case {
        m: case.n,
        n: case.m,
        a: case.b.transposed(),
        b: case.a.transposed(),
        c,
        d: case.d.transposed(),
        ..case.clone()
    }
}

/// The case with A and B conjugated as given, if they are complex.
pub fn conjugated(mut case: Case, which: [bool; 2]) -> Case {
    [case.a.is_conjugated, case.b.is_conjugated] = which.map(|wanted| wanted && case.d.dtype.is_complex());
    case
}

/// Scalars that are exact in the epilogue's type, and that keep most 8-bit results from saturating.
pub fn with_scalars(case: Case) -> Case {
    match case.d.dtype {
        DataType::S32 => Case { alpha: -2.0, beta: 3.0, ..case },
        narrow if narrow.bytes() == 1 => Case { alpha: 0.25, beta: -1.5, ..case },
        complex if complex.is_complex() => {
            Case { alpha: 1.25, beta: -0.5, imaginary: Imaginary { alpha: -0.75, beta: 2.0 }, ..case }
        }
        _ => Case { alpha: 1.25, beta: -0.5, ..case },
    }
}

/// The epilogues that a case's types allow, as `--epilogue` spells them.
pub fn epilogues(case: &Case) -> &'static [&'static str] {
    match (&case.epilogue.custom, case.d.dtype) {
        (Some(_), _) | (_, DataType::Cf32 | DataType::Cf64) => &["none"],
        (None, DataType::S32) => &["biascolumn_relu", "biasrow", "relu", "bias_relu_residual"],
        _ => &[
            "biascolumn_relu",
            "biasrow",
            "bias_gelu",
            "silu_residual",
            "bias_gelu_erf",
            "scale_scaled",
            "scalerow_scalecolumn_bias_relu_residual_scaled",
        ],
    }
}

/// Pads each leading dimension and batch stride, and offsets each base, by a number of elements
/// that `elements` derives from the operand's type and the unpadded length.
pub fn padded(case: &Case, mut elements: impl FnMut(DataType, u64) -> u64) -> Case {
    let mut pad = |operand: Operand, rows, columns| {
        let packed = operand.tensor([1, rows, columns]);
        let leading_dimension = packed.line_length() + elements(operand.dtype, packed.line_length());
        let span = leading_dimension * packed.lines();
        let batch_stride = Some(span + elements(operand.dtype, span));
        Operand {
            leading_dimension: Some(leading_dimension),
            batch_stride,
            offset: elements(operand.dtype, 0),
            ..operand
        }
    };
    let (&Case { m, n, k, .. }, columns) = (case, case.output().columns);
    let c = if let Source::Separate(c) = case.c { Source::Separate(pad(c, m, columns)) } else { case.c };
    Case { a: pad(case.a, m, k), b: pad(case.b, k, n), c, d: pad(case.d, m, columns), ..case.clone() }
}

/// Padding up to the next multiple of 16 bytes, and at least one element.
pub fn to_alignment(dtype: DataType, length: u64) -> u64 {
    (length + 1).next_multiple_of(alignment(dtype)) - length
}

/// Elements in 16 bytes.
pub fn alignment(dtype: DataType) -> u64 {
    (16 / dtype.bytes()).into()
}

/// Offers both cases with each kind of split, and requires that a split repeats its bits.
pub fn check_splits<W: Workload + Clone + 'static>(rig: &Rig, choice: Choice, plain: W, fused: W) -> Result<()> {
    for setup in [plain.clone().into(), fused.into()] {
        SPLITS.iter().try_for_each(|&split| rig.offer(&setup, choice.split(split)).map(drop))?;
    }
    let normal = Setup::normal(plain);
    let run = || rig.offer(&normal, choice.split(Split::Serial(5)));
    rig.ensure_same_bits([run()?, run()?], "the same call gave different bits")
}

/// One kernel under test, and the sizes that matter to it.
struct Subject<'a> {
    rig: &'a Rig,
    instance: &'static Instance,
    choice: Choice,
    tile: [u64; 3],
    /// The tile of a whole cluster.
    block: [u64; 3],
    /// A k that goes twice round the pipeline, and ends within a k-tile.
    long_k: u64,
    /// A size with ragged edges that keeps every operand aligned.
    ragged: [u64; 3],
}

impl<'a> Subject<'a> {
    fn new(rig: &'a Rig, kernel: &'static Kernel) -> Self {
        let instance @ Instance { tile, cluster, stages, .. } = kernel.instance();
        let block = [tile.m * cluster.m, tile.n * cluster.n, tile.k * cluster.k].map(u64::from);
        let long_k = (block[2] * u64::from(2 * stages + 1)).next_multiple_of(16) + 16;
        let ragged = [block[0], 2 * block[1], 2 * block[2]].map(|size| size.next_multiple_of(16) + 16);
        let tile = [tile.m, tile.n, tile.k].map(u64::from);
        Self { rig, instance, choice: Choice::default().kernel(kernel), tile, block, long_k, ragged }
    }

    fn case(&self, size: [u64; 3]) -> Case {
        Case::of_instance(self.instance, size)
    }

    /// A case with C, a bias and an activation, or with the kernel's own epilogue.
    fn fused(&self, case: Case) -> Result<Case> {
        let words = epilogues(&case)[0];
        with_scalars(case).with_epilogue(words)
    }

    /// The kernel must take the case, unsplit.
    fn check(&self, setup: impl Into<Setup>) -> Result<()> {
        self.rig.require(&setup.into(), self.choice.split(Split::None)).map(drop)
    }

    fn edges(&self) -> Result<()> {
        let ([m, n, k], [block_m, block_n, _]) = (self.tile, self.block);
        let sizes = [
            self.tile,
            [m, n, self.long_k],
            self.block,
            self.ragged,
            [m - 1, n - 1, k - 1],
            [m + 1, n + 1, k + 1],
            [2 * block_m - 1, block_n + 1, 3 * k - 1],
            [block_m + 1, 1, k],
            [1, block_n + 1, k],
            [1, 1, 1],
        ];
        sizes.into_iter().try_for_each(|size| self.check(self.case(size)))?;
        self.check(Setup::normal(self.case([block_m, block_n, self.long_k])))
    }

    fn layouts(&self) -> Result<()> {
        let case = self.case(self.ragged);
        self.check(transposed(&case))?;
        for [a, b] in [[true, false], [false, true], [true, true]].into_iter().filter(|_| case.d.dtype.is_complex()) {
            let conjugated = conjugated(case.clone(), [a, b]);
            self.check(transposed(&conjugated))?;
            self.check(conjugated)?;
        }
        // Kernels that read only k-major operands take the other layouts through a repack.
        let odd = self.case(self.ragged.map(|size| size - 3));
        for other in [
            Case { a: case.a.transposed(), ..case.clone() },
            Case { a: odd.a.transposed(), b: odd.b.transposed(), ..odd },
        ] {
            self.rig.offer(&other.into(), self.choice)?;
        }
        Ok(())
    }

    fn strides(&self) -> Result<()> {
        let odd = Case { batch_count: 3, ..self.case(self.ragged.map(|size| size - 3)) };
        let with_c = with_scalars(Case { c: Source::Separate(odd.d), ..odd.clone() });
        self.check(padded(&odd, to_alignment))?;
        self.check(padded(&with_c, to_alignment))?;
        self.check(padded(&with_c, |_, length| 1 + length % 2))?;
        // Lines that start and end on two elements, which a thin tile reads where they lie.
        self.check(self.case(self.ragged.map(|size| size - 2)))?;
        self.check(transposed(&padded(&with_c, |dtype, length| to_alignment(dtype, length) + 2)))?;

        let batch = Case { batch_count: 3, ..self.case(self.ragged) };
        let repeated = |operand| Operand { batch_stride: Some(0), ..operand };
        self.check(Case { a: repeated(batch.a), ..batch.clone() })?;
        self.check(with_scalars(Case {
            b: repeated(batch.b),
            c: Source::Separate(repeated(batch.d)),
            ..batch.clone()
        }))?;
        // The matrices lie side by side within each line, as attention heads do.
        let line = batch.output().line_length();
        self.check(Case {
            d: Operand { leading_dimension: Some(3 * line), batch_stride: Some(line), ..batch.d },
            ..batch
        })
    }

    fn scalars(&self) -> Result<()> {
        let case = with_scalars(self.case(self.ragged));
        self.check(case.clone())?;
        self.check(Case { c: Source::InPlace, ..case.clone() })?;
        let crosswise = case.d.transposed();
        self.check(Case { c: Source::Separate(crosswise), ..case.clone() })?;
        self.check(Case { k: 0, ..case.clone() })?;
        if case.epilogue.custom.is_some() {
            return self.check(Setup::normal(case));
        }
        let unread_c = Case { beta: 0.0, imaginary: Imaginary::default(), c: Source::Separate(case.d), ..case };
        self.check(Setup::from(unread_c).with(Role::C, Distribution::constant(f64::NAN)))
    }

    fn epilogues(&self) -> Result<()> {
        let (aligned, odd) = (self.case(self.ragged), self.case(self.ragged.map(|size| size - 3)));
        for (index, words) in epilogues(&aligned).iter().enumerate() {
            self.check(aligned.clone().with_epilogue(words)?)?;
            let other = if index % 2 == 0 { odd.clone() } else { aligned.clone() };
            self.check(with_scalars(transposed(&other)).with_epilogue(words)?)?;
        }
        if aligned.d.dtype != DataType::S32 && epilogues(&aligned) != ["none"] {
            let mut case = odd;
            case.epilogue.bias = Some(Bias { along: Along::Columns, dtype: DataType::F32 });
            self.check(case)?;
        }
        Ok(())
    }

    fn splits(&self) -> Result<()> {
        let [m, n, _] = self.ragged;
        let plain = self.case([m, n, self.long_k]);
        let fused = self.fused(Case { batch_count: 2, c: Source::InPlace, ..transposed(&plain) })?;
        check_splits(self.rig, self.choice, plain, fused)
    }

    /// Over three tiles for each SM, so that both halves of a ping-pong block go round again.
    fn many_tiles(&self) -> Result<()> {
        let [m, n, k] = self.tile;
        let side = (3.2 * f64::from(self.rig.session.info().multiprocessors)).sqrt().ceil() as u64;
        let plain = self.case([(side * m).next_multiple_of(16) - 16, (side * n).next_multiple_of(16) + 16, 3 * k]);
        for setup in [plain.clone().into(), self.fused(plain)?.into()] {
            self.rig.require(&setup, self.choice.split(Split::None).raster(Raster::AlongM).band(3))?;
            self.rig.offer(&setup, self.choice.split(Split::Stream).raster(Raster::AlongN).dependent_launch(false))?;
        }
        // One k-tile to a tile, so that the epilogue has nothing to hide behind.
        self.check(Case { batch_count: side * side, ..self.case([m, n, k]) })
    }

    /// An unsplit plan on only three clusters, and a k that leaves one stage empty.
    fn capped(&self) -> (Choice, u64) {
        let choice = self.choice.max_sms(3 * self.instance.cluster.volume()).split(Split::None);
        (choice, self.block[2] * u64::from(self.instance.stages - 1))
    }

    /// It lasts long enough for clusters to claim their items.
    fn many_waves(&self) -> Result<()> {
        let ([m, n, _], (capped, k)) = (self.block, self.capped());
        let batch = |batch_count| Case { batch_count, ..self.case([2 * m, n, k]) };
        let is_long = |case: &Case| self.rig.plan(case, capped).is_ok_and(|plan| plan.predicted_us() > 60.0);
        let long = (0..16).map(|doublings| batch(5 << doublings)).find(is_long).unwrap_or_else(|| batch(5));
        self.rig.require(&long.clone().into(), capped)?;
        self.rig.offer(&long.into(), capped.split(Split::Stream)).map(drop)
    }

    /// Each cluster takes two or three tiles with the same A or B, which a multistage kernel keeps in its stages.
    fn shared_operands(&self) -> Result<()> {
        let ([m, n, _], (capped, k)) = (self.block, self.capped());
        let shared = |operand| Operand { batch_stride: Some(0), ..operand };
        let short = Case { batch_count: 7, k: k - 1, ..self.case([m, n, self.block[2]]) };
        self.rig.require(&Case { a: shared(short.a), ..short.clone() }.into(), capped)?;
        self.rig.require(&Case { b: shared(short.b), k, ..short }.into(), capped).map(drop)
    }
}

/// Everything that one kernel is held to.
pub fn check_kernel(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let subject = Subject::new(rig, kernel);
    subject.edges()?;
    subject.layouts()?;
    subject.strides()?;
    subject.scalars()?;
    subject.epilogues()?;
    subject.many_tiles()?;
    subject.many_waves()?;
    subject.shared_operands()?;
    subject.splits()
}

fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let subject = Subject::new(rig, kernel);
    let [m, n, k] = subject.block;
    let pipeline_k = k * u64::from(subject.instance.stages + 1);
    let aligned = subject.case([m, n, pipeline_k].map(|size| size.next_multiple_of(16) + 16));
    subject.check(aligned.clone())?;
    for split in [Split::Serial(2), Split::Parallel(2)] {
        rig.offer(&subject.fused(aligned.clone())?.into(), subject.choice.split(split))?;
    }
    subject.shared_operands()?;
    // Every operand ends where its allocation does, off any alignment; with and without a repack.
    let odd = subject.fused(Case { batch_count: 2, ..subject.case([m - 1, n + 1, k + 1]) })?;
    subject.check(odd.clone())?;
    subject.check(padded(&odd, to_alignment))?;
    let across = |operand| Operand { layout: Layout::Row, ..operand };
    rig.offer(&Case { a: across(odd.a), b: across(odd.b), ..odd }.into(), subject.choice).map(drop)
}

/// Checks a case as a padded batch, with each epilogue, and with each split, in place too.
pub fn check_options(ragged: &Case, check: impl Fn(Case, Split) -> Result<()>) -> Result<()> {
    check(padded(&with_scalars(Case { batch_count: 3, ..ragged.clone() }), |_, length| 1 + length % 2), Split::None)?;
    for words in epilogues(ragged) {
        check(with_scalars(ragged.clone()).with_epilogue(words)?, Split::None)?;
    }
    let in_place = with_scalars(Case { c: Source::InPlace, ..ragged.clone() });
    SPLITS.into_iter().try_for_each(|split| check(ragged.clone(), split).and(check(in_place.clone(), split)))
}
