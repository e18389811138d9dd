//! Batches whose matrices' addresses are in arrays on the device.

use falchion::Layout::Row;
use falchion::cudarc::driver::DevicePtr;
use falchion::{ArrayGemm, Choice, DataType, Handle, Kernel, Kind, MatrixArray, Shape, Split};
use falchion_profiler::engine::array::Arrays;
use falchion_profiler::engine::data::DataOptions;
use falchion_profiler::engine::gemm::{Case, Epilogue, Operand};
use falchion_profiler::engine::verify::{Verdict, Verifier, VerifyOptions};

use crate::calls::driver;
use crate::cases::uniform;
use crate::harness::{Result, Rig, Setup, Test, each_kernel, each_kernel_exactly, random_problems};
use crate::kernels::{SPLITS, conjugated, padded, to_alignment, transposed, with_scalars};
use crate::{random, streams};

const KINDS: &[Kind] = &[Kind::ArrayGemm];

pub fn tests() -> Vec<Test> {
    let random = random_problems("array::random", KINDS, 500, |rng, kernel| {
        Arrays::new(Case { epilogue: Epilogue::default(), ..random::problem(rng, kernel) })
    });
    let others = vec![Test::new("array::a_graph_follows_its_arrays", graph), Test::new("array::cublas", cublas_agrees)];
    [each_kernel("array::kernel", KINDS, edges), random, others, each_kernel_exactly(KINDS, ragged)]
        .into_iter()
        .flatten()
        .collect()
}

fn batch(kernel: &Kernel, batch_count: u64, size: [u64; 3]) -> Case {
    Case { batch_count, ..Case::of_instance(kernel.instance(), size) }
}

fn tile_of(kernel: &Kernel) -> [u64; 3] {
    let tile = kernel.instance().tile;
    [tile.m, tile.n, tile.k].map(u64::from)
}

/// Lines that are aligned in some matrices of a batch only, and in none.
fn ragged(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let ([m, n, k], pinned) = (tile_of(kernel), Choice::default().kernel(kernel));
    let whole = with_scalars(batch(kernel, 9, [m + 16, n + 16, 3 * k + 8]));
    let mut drifting = padded(&whole, to_alignment);
    for operand in [&mut drifting.a, &mut drifting.b, &mut drifting.d] {
        operand.batch_stride = operand.batch_stride.map(|stride| stride + 1);
    }
    let plain = Case { alpha: 1.0, beta: 0.0, imaginary: Default::default(), ..drifting.clone() };
    for case in [whole, drifting, plain, batch(kernel, 3, [m - 1, n + 1, k + 1])] {
        rig.require(&Arrays::new(case.clone()).into(), pinned.split(Split::None).max_sms(1))?;
        SPLITS
            .iter()
            .try_for_each(|&split| rig.offer(&Arrays::new(case.clone()).into(), pinned.split(split)).map(drop))?;
    }
    Ok(())
}

fn edges(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let ([m, n, k], pinned) = (tile_of(kernel), Choice::default().kernel(kernel));
    let long_k = k * u64::from(2 * kernel.instance().stages + 1);
    for size in [[m, n, k], [m, n, long_k], [2 * m + 1, n - 1, long_k - 1], [1, 1, 1], [3, 5, 0], [0, 4, 4]] {
        let case = batch(kernel, 5, size);
        rig.require(&Arrays::new(case.clone()).into(), pinned)?;
        rig.require(&Arrays::new(transposed(&with_scalars(conjugated(case, [true, false])))).into(), pinned)?;
    }
    rig.require(&Arrays::new(batch(kernel, 0, [m, n, k])).into(), pinned)?;
    let many = batch(kernel, (1 << 22) / (m * n), [m, n, k]);
    rig.require(&Setup::normal(Arrays::new(many.clone())), pinned)?;
    rig.require(&Arrays::new(Case { b: Operand { batch_stride: Some(0), ..many.b }, ..many }).into(), pinned)?;
    ragged(rig, kernel)
}

fn cublas_agrees(rig: &Rig) -> Result<()> {
    let options = VerifyOptions { verifiers: vec![Verifier::Host, Verifier::Cublas], ..VerifyOptions::default() };
    for dtype in [DataType::F16, DataType::F32, DataType::F64, DataType::Cf32] {
        let case = with_scalars(Case { batch_count: 3, ..uniform(dtype, [Row; 3], [24, 40, 16]) });
        let case = Arrays::new(conjugated(Case { a: case.a.transposed(), ..case }, [true, false]));
        if rig.plan(&case, Choice::default()).is_ok_and(|plan| rig.announce(&case, &plan)) {
            let bench = rig.session.prepare(&case, &DataOptions::default())?;
            let found = bench.verify(&bench.falchion(Choice::default())?.0, &options)?;
            let is_lacking = |verifier, verdict| (verifier, verdict) == (Verifier::Cublas, Verdict::NotSupported);
            rig.ensure(
                found.checks.iter().all(|it| it.verdict == Verdict::Passed || is_lacking(it.verifier, it.verdict)),
                &found,
            );
        }
    }
    Ok(())
}

/// The arrays are read at each replay, and not when the graph is captured.
#[expect(unsafe_code, reason = "the product takes addresses")]
fn graph(rig: &Rig) -> Result<()> {
    let stream = &rig.session.gpu().stream().context().new_stream().map_err(driver)?;
    let (handle, memory) = (Handle::new(stream)?, stream.clone_htod(&[2.0, 3.0, 5.0, 0.0, 0.0_f64]).map_err(driver)?);
    let first = memory.device_ptr(stream).0;
    let addresses = |elements: [u64; 6]| elements.map(|element| first + 8 * element);
    let mut arrays = stream.clone_htod(&addresses([0, 0, 0, 0, 3, 4])).map_err(driver)?;
    let start = arrays.device_ptr(stream).0;
    let [a, b, d] = [0, 1, 2].map(|i| MatrixArray::from_raw(start + 16 * i, 2, DataType::F64, Shape::new(1, 1, Row)));
    // SAFETY: each address is that of an element of `memory`, and the results are apart from the rest.
    let product = unsafe { ArrayGemm::new(a, b, d) };
    if !handle.plan(&product).is_ok_and(|plan| rig.announce("a graph", &plan)) {
        return Ok(());
    }
    let graph = streams::capture(stream, || Ok(handle.run(&product)?))?;
    for (elements, results) in [([0, 1, 1, 2, 3, 4], [6.0, 15.0]), ([2, 0, 2, 1, 4, 3], [6.0, 25.0])] {
        stream.memcpy_htod(&addresses(elements), &mut arrays).map_err(driver)?;
        graph.launch().map_err(driver)?;
        let found = stream.clone_dtoh(&memory).map_err(driver)?;
        stream.synchronize().map_err(driver)?;
        rig.ensure(found[3..] == results, format_args!("the results are {found:?}"));
    }
    Ok(())
}
