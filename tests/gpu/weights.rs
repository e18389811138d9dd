//! Quantised weights: every kernel, random problems, and every checkpoint format over cudarc's own buffers.

use falchion::cudarc::driver::DevicePtr;
use falchion::{Checkpoint, Choice, DataType, Instance, Kernel, Layout, Matrix, MatrixMut, PackedMatrix, Shape, Split};
use falchion_profiler::engine::gemm::Case;
use fastrand::Rng;

use crate::calls::driver;
use crate::checkpoints::{Layer, layers};
use crate::harness::{Result, Rig, Setup, Test, all_selected, pick, random_plan, sanitized, size};
use crate::kernels::{check_options, with_scalars};

fn kernels() -> Vec<&'static Kernel> {
    all_selected().filter(|kernel| kernel.instance().weights.is_some()).collect()
}

pub fn tests() -> Vec<Test> {
    if kernels().is_empty() {
        return Vec::new();
    }
    let formats = Test::new("weights::every_checkpoint_format", |rig| {
        layers().iter().try_for_each(|layer| check_layer(rig, layer))
    });
    let each = kernels().into_iter().map(|kernel| Test::of_kernel("weights::kernel", kernel, check_kernel));
    let random =
        (0..5).map(|seed| Test::new(format!("weights::random::seed_{seed:02}"), move |rig| check_random(rig, seed)));
    [formats].into_iter().chain(each).chain(random).chain(sanitized(&kernels(), sanitize)).collect()
}

/// The tile of a whole cluster, as the caller sees it.
fn block(Instance { tile, cluster, .. }: &Instance) -> [u64; 3] {
    [tile.n * cluster.n, tile.m * cluster.m, tile.k * cluster.k].map(u64::from)
}

fn check_kernel(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (instance, pinned) = (kernel.instance(), Choice::default().kernel(kernel));
    let check = |case: Case, split| rig.require(&Setup::normal(case), pinned.split(split)).map(drop);
    let (case, [m, n, k]) = (|size| Case::of_instance(instance, size), block(instance));
    let long_k = k * u64::from(2 * instance.stages + 1);
    for size in
        [[m, n, k], [m, n, 2 * k], [m, n, long_k], [m - 1, n - 1, k - 1], [m + 1, n + 1, k + 1], [1, 1, 1], [m, n, 0]]
    {
        check(case(size), Split::None)?;
    }
    let ragged = case([m + 3, 2 * n + 8, long_k + 24]);
    check(Case { a: ragged.a.transposed(), ..ragged.clone() }, Split::None)?;
    check_options(&ragged, check)?;
    // Several tiles for every block.
    [Split::None, Split::Stream].into_iter().try_for_each(|split| check(case([17 * m, 17 * n + 8, 9 * k]), split))
}

fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = block(kernel.instance());
    let sizes = [[m + 1, n + 8, k * u64::from(kernel.instance().stages + 1) + 8], [1, n - 1, 1]];
    let setups = sizes.map(|size| Setup::normal(with_scalars(Case::of_instance(kernel.instance(), size))));
    setups.iter().try_for_each(|setup| rig.require(setup, Choice::default().kernel(kernel)).map(drop))
}

fn check_random(rig: &Rig, seed: u64) -> Result<()> {
    let (rng, mut kernels) = (&mut Rng::with_seed(seed), kernels());
    kernels.retain(|kernel| rig.runs_here(kernel));
    for _ in 0..100 {
        let Some(&kernel) = rng.choice(&kernels) else { break };
        let mut case = Case::of_instance(kernel.instance(), [300, 1024, 2048].map(|limit| size(rng, limit)));
        (case.a, case.d) = (pick(rng, [case.a, case.a.transposed()]), pick(rng, [case.d, case.d, case.d.transposed()]));
        let setup = Setup::normal(if rng.bool() { with_scalars(case) } else { case });
        rig.offer(&setup, random_plan(rng, Choice::default().kernel(kernel)))?;
        rig.require(&setup, Choice::default())?;
    }
    Ok(())
}

/// Packs the layer, takes it to records and back, and reads its values.
#[expect(unsafe_code, reason = "views bytes as other types")]
fn check_layer(rig: &Rig, layer: &Layer) -> Result<()> {
    let (stream, handle) = (rig.session.gpu().stream(), rig.session.handle());
    let buffers = layer
        .tensors
        .iter()
        .map(|tensor| stream.clone_htod(&tensor.bytes).map_err(driver))
        .collect::<Result<Vec<_>>>()?;
    // SAFETY: each buffer holds its tensor, and is used on one stream.
    let views = layer
        .tensors
        .iter()
        .zip(&buffers)
        .map(|(it, buffer)| unsafe { Matrix::from_raw(buffer.device_ptr(stream).0, it.dtype, it.shape) });
    let checkpoint = (layer.read)(&views.collect::<Vec<_>>())?;
    let (weights, [rows, columns]) = (checkpoint.weights(), checkpoint.size());
    if !kernels().iter().any(|kernel| kernel.instance().weights == Some(weights) && rig.runs_here(kernel)) {
        return Ok(());
    }
    rig.doing(&layer.name);
    let zeros = |bytes| stream.alloc_zeros::<u8>(bytes).map_err(driver);
    let (mut first, mut records) = (
        zeros(PackedMatrix::bytes(weights, rows, columns))?,
        zeros(PackedMatrix::record_bytes(weights, rows, columns))?,
    );
    let mut second = zeros(first.len())?;
    handle.pack(&checkpoint, &mut first)?;
    handle.unpack(&PackedMatrix::new(stream, &first, weights, rows, columns), &mut records)?;
    let records = Matrix::new(stream, &records, Shape::new(rows, records.len() / rows, Layout::Row));
    handle.pack(&Checkpoint::records(weights, columns, records)?, &mut second)?;
    for dtype in [DataType::F32, DataType::F16, DataType::Bf16] {
        let values = zeros(rows * columns * dtype.bytes() as usize)?;
        // SAFETY: as above.
        let dense =
            unsafe { MatrixMut::from_raw(values.device_ptr(stream).0, dtype, Shape::new(rows, columns, Layout::Row)) };
        handle.dequantise(&PackedMatrix::new(stream, &second, weights, rows, columns), dense)?;
        let mistake = layer.mistake(dtype, &stream.clone_dtoh(&values).map_err(driver)?);
        rig.ensure(mistake.is_none(), mistake.unwrap_or_default());
    }
    Ok(())
}
