//! Sparse GEMM: every kernel, random problems, and the compressor over cudarc's own buffers.

use falchion::Layout::{Column, Row};
use falchion::cudarc::driver::CudaSlice;
use falchion::half::f16;
use falchion::{Choice, DataType, Gemm, Instance, Kernel, Kind, Matrix, MatrixMut, Shape, SparseMatrix, Split};
use falchion_profiler::engine::data::Distribution;
use falchion_profiler::engine::gemm::{Case, Role};
use falchion_profiler::engine::spgemm::Sparse;

use crate::calls::driver;
use crate::harness::{Result, Rig, Setup, Test, each_kernel, each_kernel_exactly, random_problems, selected};
use crate::kernels::{check_options, with_scalars};
use crate::random::problem;

const KINDS: &[Kind] = &[Kind::SparseGemm];
/// The size of the matrices that are made by hand. Neither side is a multiple of four.
const ROWS: usize = 131;
const COLUMNS: usize = 203;

pub fn tests() -> Vec<Test> {
    let by_hand = [
        Test::new("spgemm::every_pattern_comes_back", every_pattern_comes_back),
        Test::new("spgemm::the_first_fault_is_named", the_first_fault_is_named),
        Test::new("sanitizer::spgemm_damaged_bytes", damaged_bytes),
    ];
    // Half of GEMM's problems have the other layout of D, which only the dispatcher's pick then takes.
    let random = random_problems("spgemm::random", KINDS, 700, |rng, kernel| Sparse::new(problem(rng, kernel)));
    let walks = [each_kernel("spgemm::kernel", KINDS, check_kernel), random, each_kernel_exactly(KINDS, sanitize)];
    by_hand.into_iter().chain(walks.into_iter().flatten()).collect()
}

/// The tile of a whole cluster.
fn block(Instance { tile, cluster, .. }: &Instance) -> [u64; 3] {
    [tile.m * cluster.m, tile.n * cluster.n, tile.k * cluster.k].map(u64::from)
}

fn check_kernel(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (instance, pinned) = (kernel.instance(), Choice::default().kernel(kernel));
    let check = |case, split| rig.require(&Sparse::new(case).into(), pinned.split(split)).map(drop);
    let (case, [m, n, k]) = (|size| Case::of_instance(instance, size), block(instance));
    // Twice round the pipeline. The k-tiles are written in pairs, so both an odd and an even count matter.
    let long_k = k * u64::from(2 * instance.stages + 1);
    let edges =
        [[m - 1, n - 1, k - 1], [m + 1, n + 1, k + 1], [65, 1, 3 * k - 63], [1, n + 1, 3], [1, 1, 1], [m, n, 0]];
    for size in [[m, n, k], [m, n, 2 * k], [m, n, long_k], [m, n, long_k + 8]].into_iter().chain(edges) {
        check(case(size), Split::None)?;
    }
    rig.require(&Setup::normal(Sparse::new(case([m, n, long_k]))), pinned)?;

    let ragged = case([m + 72, 2 * n + 8, long_k + 24]);
    check(Case { a: ragged.a.transposed(), b: ragged.b.transposed(), ..ragged.clone() }, Split::None)?;
    check_options(&ragged, check)?;

    // An infinity times the zeros past the end of k would be NaN, if stale values of A were there.
    let infinite =
        Setup::from(Sparse::new(case([m, n, long_k + 4]))).with(Role::A, Distribution::constant(f64::INFINITY));
    rig.require(&infinite.with(Role::B, Distribution::constant(1.0)), pinned)?;
    // Several tiles for every block.
    [Split::None, Split::Stream].into_iter().try_for_each(|split| check(case([17 * m, 17 * n + 8, 9 * k]), split))
}

fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = block(kernel.instance());
    let sizes = [[m + 1, n + 8, k * u64::from(kernel.instance().stages + 1) + 8], [1, n - 1, 1]];
    let setups = sizes.map(|size| Sparse::new(with_scalars(Case::of_instance(kernel.instance(), size))).into());
    setups.iter().try_for_each(|setup| rig.require(setup, Choice::default().kernel(kernel)).map(drop))
}

/// The selected kernels for f16 that this GPU can run.
fn f16_kernels(rig: &Rig) -> Vec<&'static Kernel> {
    selected(KINDS).filter(|kernel| kernel.instance().types.a == DataType::F16 && rig.runs_here(kernel)).collect()
}

/// A row-major matrix in which each of the 11 legal patterns of non-zeros occurs, among both kinds of zero.
fn patterned() -> Vec<f16> {
    let patterns: Vec<u32> = (0..16_u32).filter(|pattern| pattern.count_ones() <= 2).collect();
    let element = |index: usize| {
        let (row, column) = (index / COLUMNS, index % COLUMNS);
        match patterns[(3 * row + column / 4) % patterns.len()] >> (column % 4) & 1 {
            1 => f16::from_f32((1 + column + 256 * (row % 7)) as f32),
            _ if index.is_multiple_of(3) => f16::NEG_ZERO,
            _ => f16::ZERO,
        }
    };
    (0..ROWS * COLUMNS).map(element).collect()
}

fn compress(rig: &Rig, dense: &[f16], target: &mut CudaSlice<u8>) -> Result<falchion::Result<()>> {
    let stream = rig.session.gpu().stream();
    let dense = stream.clone_htod(dense).map_err(driver)?;
    Ok(rig.session.handle().compress(&Matrix::new(stream, &dense, Shape::new(ROWS, COLUMNS, Row)), target))
}

fn upload(rig: &Rig, byte: impl FnMut(usize) -> u8) -> Result<CudaSlice<u8>> {
    let bytes: Vec<u8> = (0..SparseMatrix::bytes(ROWS, COLUMNS)).map(byte).collect();
    rig.session.gpu().stream().clone_htod(&bytes).map_err(driver)
}

/// The row-major product of a compressed matrix and the identity.
fn expand(rig: &Rig, kernel: &'static Kernel, compressed: &CudaSlice<u8>) -> Result<Vec<f16>> {
    rig.doing(format_args!("{} on the identity", kernel.name()));
    let (stream, layout) = (rig.session.gpu().stream(), kernel.instance().layouts.d);
    let identity: Vec<_> =
        (0..COLUMNS * COLUMNS).map(|index| f16::from(u8::from(index % (COLUMNS + 1) == 0))).collect();
    let identity = stream.clone_htod(&identity).map_err(driver)?;
    let mut d = stream.clone_htod(&vec![f16::NAN; ROWS * COLUMNS]).map_err(driver)?;
    rig.session.handle().run(
        &Gemm::sparse(
            SparseMatrix::new(stream, compressed, DataType::F16, ROWS, COLUMNS),
            Matrix::new(stream, &identity, Shape::new(COLUMNS, COLUMNS, Row)),
            MatrixMut::new(stream, &mut d, Shape::new(ROWS, COLUMNS, layout)),
        )
        .choice(Choice::default().kernel(kernel)),
    )?;
    let d = stream.clone_dtoh(&d).map_err(driver)?;
    let place = |index| if layout == Column { index % COLUMNS * ROWS + index / COLUMNS } else { index };
    Ok((0..d.len()).map(|index| d[place(index)]).collect())
}

/// Each value tells its column, so a wrong row shows where the metadata sent it.
fn ensure_equal(rig: &Rig, got: &[f16], expected: &[f16]) {
    let mut rows = got.chunks(COLUMNS).zip(expected.chunks(COLUMNS)).enumerate();
    let wrong = rows.find(|(_, (got, expected))| got != expected);
    rig.ensure(wrong.is_none(), format_args!("the first wrong row, what it holds and what it should: {wrong:?}"));
}

fn every_pattern_comes_back(rig: &Rig) -> Result<()> {
    let dense = patterned();
    for kernel in f16_kernels(rig) {
        let mut compressed = upload(rig, |_| 0xff)?;
        compress(rig, &dense, &mut compressed)??;
        ensure_equal(rig, &expand(rig, kernel, &compressed)?, &dense);
    }
    Ok(())
}

fn the_first_fault_is_named(rig: &Rig) -> Result<()> {
    if f16_kernels(rig).is_empty() {
        return Ok(());
    }
    let (mut dense, mut target) = (patterned(), upload(rig, |_| 7)?);
    // Each fault lies before those that are there already.
    for (row, first, last, value) in [
        (ROWS - 1, 200, 202, f16::ONE),
        (70, 132, 135, f16::NAN),
        (70, 4, 7, f16::MIN_POSITIVE_SUBNORMAL),
        (69, 196, 199, f16::NEG_INFINITY),
        (0, 0, 3, f16::ONE),
    ] {
        dense[row * COLUMNS + last - 2..][..3].fill(value);
        let place = format!("row {row} has more than two non-zeros in columns {first} to {last}");
        rig.doing(&place);
        let outcome = compress(rig, &dense, &mut target)?.map_err(|error| error.to_string());
        rig.ensure(outcome.as_ref().is_err_and(|error| error.contains(&place)), format_args!("got {outcome:?}"));
    }
    let after = rig.session.gpu().stream().clone_dtoh(&target).map_err(driver)?;
    rig.ensure(after.iter().all(|&byte| byte == 7), "a refused matrix changed the target");
    Ok(())
}

/// Any bytes run to the end, and leave the kernel fit for the next call.
fn damaged_bytes(rig: &Rig) -> Result<()> {
    let (dense, mut rng) = (patterned(), fastrand::Rng::with_seed(24));
    for kernel in f16_kernels(rig) {
        let mut compressed = upload(rig, |_| rng.u8(..))?;
        expand(rig, kernel, &compressed)?;
        compress(rig, &dense, &mut compressed)??;
        ensure_equal(rig, &expand(rig, kernel, &compressed)?, &dense);
    }
    Ok(())
}
