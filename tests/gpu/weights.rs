//! Quantised weights: every kernel, random problems, and every checkpoint format over cudarc's own buffers.

use falchion::cudarc::driver::DevicePtr;
use falchion::half::bf16;
use falchion::{
    Choice, DataType, Gemm, GroupRows, GroupedGemm, Instance, Kernel, Kind, Layout, Matrix, MatrixMut, PackedMatrix,
    Shape, Split,
};
use falchion_profiler::engine::gemm::{Case, Operand};
use falchion_profiler::engine::grouped::{self, Given};
use fastrand::Rng;

use crate::calls::driver;
use crate::checkpoints::{Layer, dense_shape, layers};
use crate::harness::{Result, Rig, Setup, Test, all_selected, pick, random_plan, sanitized, seeded, size};
use crate::kernels::{check_options, epilogues, with_scalars};

fn kernels(kind: Kind) -> Vec<&'static Kernel> {
    all_selected().filter(|kernel| kernel.instance().weights.is_some() && kernel.instance().kind == kind).collect()
}

pub fn tests() -> Vec<Test> {
    let [single, grouped] = [Kind::Gemm, Kind::GroupedGemm].map(kernels);
    if single.is_empty() {
        return Vec::new();
    }
    let formats = |name| Test::new(name, |rig| layers().iter().try_for_each(|layer| check_layer(rig, layer)));
    let mut all = Vec::from(["weights::every_checkpoint_format", "sanitizer::checkpoints"].map(formats));
    all.extend(single.iter().map(|kernel| Test::of_kernel("weights::kernel", kernel, check_kernel)));
    all.extend(grouped.iter().map(|kernel| Test::of_kernel("weights::kernel", kernel, check_grouped)));
    all.extend(seeded("weights::random", 5, check_random));
    all.extend(sanitized(&single, sanitize).into_iter().chain(sanitized(&grouped, sanitize_grouped)));
    all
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
    check(with_scalars(Case { d: ragged.d.transposed(), ..ragged.clone() }), Split::None)?;
    check(Case { batch_count: 2, b: Operand { batch_stride: Some(0), ..ragged.b }, ..ragged.clone() }, Split::None)?;
    check_options(&ragged, check)?;
    let [first, second] = [(); 2].map(|()| rig.require(&Setup::normal(ragged.clone()), pinned.split(Split::Serial(3))));
    rig.ensure_same_bits([first?, second?], "a repeat gives other bits")?;
    // Several tiles for every block.
    [Split::None, Split::Stream].into_iter().try_for_each(|split| check(case([17 * m, 17 * n + 8, 9 * k]), split))
}

fn check_grouped(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (instance, pinned) = (kernel.instance(), Choice::default().kernel(kernel));
    let check = |case: grouped::Case, split| rig.require(&Setup::normal(case), pinned.split(split)).map(drop);
    let (product, [m, n, k]) = (|size| Case::of_instance(instance, size), block(instance));
    let long = product([0, 2 * n + 24, k * u64::from(instance.stages + 2) + 24]);
    let widths = (0..m).step_by(16).flat_map(|width| [width + 1, width + 16]);
    check(grouped::Case::stacked(product([0, n, k]), widths.collect(), Given::DeviceCounts), Split::None)?;
    let variants = [
        with_scalars(long.clone()).with_epilogue("bias_silu")?,
        Case { a: long.a.transposed(), d: long.d.transposed(), ..product([0, n - 3, k + 5]) },
        Case { b: Operand { batch_stride: Some(0), ..long.b }, ..long.clone() },
        with_scalars(product([0, n, 0])),
    ];
    for (variant, split) in variants.iter().flat_map(|it| [(it, Split::None), (it, Split::Serial(2))]) {
        check(grouped::Case::stacked(variant.clone(), vec![0, m + 1, 1, 0, 3 * m + 7, 2], Given::DeviceEnds), split)?;
    }
    let listed = variants.into_iter().zip([m + 1, 3, 2 * m, 9]).map(|(variant, m)| Case { m, ..variant });
    check(grouped::Case::Listed(listed.collect()), Split::None)
}

fn sanitize_grouped(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = block(kernel.instance());
    let product = with_scalars(Case::of_instance(kernel.instance(), [0, n + 8, k + 8]));
    let case = grouped::Case::stacked(product, vec![3, 0, m + 9], Given::DeviceCounts);
    rig.require(&Setup::normal(case), Choice::default().kernel(kernel)).map(drop)
}

fn sanitize(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [m, n, k] = block(kernel.instance());
    let sizes = [[m + 1, n + 8, k * u64::from(kernel.instance().stages + 1) + 8], [1, n - 1, 1]];
    let setups = sizes.map(|size| Setup::normal(with_scalars(Case::of_instance(kernel.instance(), size))));
    setups.iter().try_for_each(|setup| rig.require(setup, Choice::default().kernel(kernel)).map(drop))
}

fn check_random(rig: &Rig, seed: u64) -> Result<()> {
    let (rng, mut kernels) = (&mut Rng::with_seed(seed), kernels(Kind::Gemm));
    kernels.retain(|kernel| rig.runs_here(kernel));
    for _ in 0..100 {
        let Some(&kernel) = rng.choice(&kernels) else { break };
        let mut case = Case::of_instance(kernel.instance(), [300, 1024, 2048].map(|limit| size(rng, limit)));
        (case.a, case.d) = (pick(rng, [case.a, case.a.transposed()]), pick(rng, [case.d, case.d, case.d.transposed()]));
        case = if rng.bool() { with_scalars(case) } else { case };
        let words = rng.choice(epilogues(&case)).filter(|_| rng.bool()).unwrap_or(&"none");
        let setup = Setup::normal(case.with_epilogue(words)?);
        rig.offer(&setup, random_plan(rng, Choice::default().kernel(kernel)))?;
        rig.require(&setup, Choice::default())?;
    }
    Ok(())
}

/// Packs the layer and reads its values back, directly and through products.
#[expect(unsafe_code, reason = "views bytes as other types")]
fn check_layer(rig: &Rig, layer: &Layer) -> Result<()> {
    let stream = rig.session.gpu().stream();
    let buffers = layer.tensors.iter().map(|tensor| stream.clone_htod(&tensor.bytes).map_err(driver));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let addresses = layer.tensors.iter().zip(buffers.iter().map(|buffer| buffer.device_ptr(stream).0));
    // SAFETY: each buffer holds its tensor, and is used on one stream.
    let views = addresses.map(|(it, address)| unsafe { Matrix::from_raw(address, it.dtype, it.shape) });
    let checkpoint = (layer.read)(&views.collect::<Vec<_>>())?;
    let shape = checkpoint.shape();
    let serves =
        |it: &&Kernel| it.instance().weights == Some(shape.weights()) && it.instance().types.a == DataType::Bf16;
    let able = |kind| kernels(kind).into_iter().filter(serves).filter(|kernel| rig.runs_here(kernel));
    let able: Vec<_> = able(Kind::Gemm).chain(able(Kind::GroupedGemm)).collect();
    if able.is_empty() {
        return Ok(());
    }
    rig.doing(&layer.name);
    let mut bytes = stream.alloc_zeros::<u8>(shape.bytes()).map_err(driver)?;
    rig.session.handle().pack(&checkpoint, &mut bytes)?;
    let packed = PackedMatrix::new(stream, &bytes, shape);
    for dtype in [DataType::F32, DataType::F16, DataType::Bf16] {
        let values = stream.alloc_zeros::<u8>(layer.values.len() * dtype.bytes() as usize).map_err(driver)?;
        // SAFETY: as above.
        let dense = unsafe { MatrixMut::from_raw(values.device_ptr(stream).0, dtype, dense_shape(shape)) };
        rig.session.handle().dequantise(&packed, dense)?;
        let mistake = layer.mistake(dtype, &stream.clone_dtoh(&values).map_err(driver)?);
        rig.ensure(mistake.is_none(), mistake.unwrap_or_default());
    }
    let is_finite = layer.values.iter().all(|&value| bf16::from_f32(value).is_finite());
    able.into_iter().filter(|_| is_finite).try_for_each(|kernel| check_product(rig, layer, &packed, kernel))
}

/// Each token picks out one input, so the product is some columns of the last matrix, exactly.
fn check_product(rig: &Rig, layer: &Layer, packed: &PackedMatrix<'_>, kernel: &'static Kernel) -> Result<()> {
    const M: usize = 37;
    let (stream, shape) = (rig.session.gpu().stream(), packed.shape());
    let (n, k, count) = (shape.rows(), shape.columns(), shape.batch_count());
    let picked = |token: usize| k - 1 - token * 227 % k;
    let weights = &layer.values[(count - 1) * n * k..];
    let wanted: Vec<_> = (0..M * n).map(|at| bf16::from_f32(weights[at % n * k + picked(at / n)])).collect();
    for layout in [Layout::Row, Layout::Column] {
        let mut x = vec![bf16::ZERO; M * k];
        for token in 0..M {
            x[if layout == Layout::Row { token * k + picked(token) } else { picked(token) * M + token }] = bf16::ONE;
        }
        let x = stream.clone_htod(&x).map_err(driver)?;
        let mut y = stream.alloc_zeros::<bf16>(count * M * n).map_err(driver)?;
        let is_grouped = kernel.instance().kind == Kind::GroupedGemm;
        let products = if is_grouped { 1 } else { count };
        let d = MatrixMut::new(stream, &mut y, Shape::new(M, n, Layout::Row).batched(products, M * n));
        let product = Gemm::packed(Matrix::new(stream, &x, Shape::new(M, k, layout)), packed.clone(), d);
        let (pinned, counts) = (Choice::default().kernel(kernel), &[0, 0, M][3 - count..]);
        match is_grouped {
            true => rig.session.handle().run(&GroupedGemm::stacked(product, GroupRows::Counts(counts)).choice(pinned)),
            false => rig.session.handle().run(&product.choice(pinned)),
        }?;
        let is_right = stream.clone_dtoh(&y).map_err(driver)?[(products - 1) * M * n..][..M * n] == wanted;
        rig.ensure(is_right, format_args!("{} multiplies other weights, with {layout}-major tokens", kernel.name()));
    }
    Ok(())
}
