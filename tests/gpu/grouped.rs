//! Grouped GEMM: each kernel at its edges, random groups, and graphs.

use std::sync::Arc;

use falchion::cudarc::driver::{CudaGraph, CudaStream, sys};
use falchion::half::bf16;
use falchion::{
    Choice, DataType, Gemm, GroupRows, GroupedGemm, Handle, Kernel, Kind, Layout, Matrix, MatrixMut, Shape, Split,
};
use falchion_profiler::engine::gemm::{self, Operand, Source};
use falchion_profiler::engine::grouped::{Case, Given};
use fastrand::Rng;

use crate::calls::{driver, node_kinds};
use crate::cases::linear;
use crate::harness::{Result, Rig, Setup, Test, each_kernel, each_kernel_exactly, pick, random_problems, size};
use crate::kernels::{epilogues, padded, to_alignment, transposed, with_scalars};
use crate::random::vary;

const KINDS: &[Kind] = &[Kind::GroupedGemm];
pub const GIVEN: [Given; 4] = [Given::DeviceCounts, Given::DeviceEnds, Given::Counts, Given::Ends];

pub fn tests() -> Vec<Test> {
    let mut all = each_kernel("grouped::kernel", KINDS, edges);
    all.extend([Test::new("grouped::new_counts", new_counts), Test::new("grouped::captured_list", captured_list)]);
    all.extend(random_problems("grouped::random", KINDS, 500, random_case));
    all.extend(each_kernel_exactly(KINDS, small));
    all
}

/// A product that the kernel reads where it lies, with a row-major D.
fn product(kernel: &Kernel, [m, n, k]: [u64; 3]) -> gemm::Case {
    transposed(&gemm::Case::of_instance(kernel.instance(), [n, m, k]))
}

/// The caller's rows, columns and k that a cluster covers in one k-tile.
fn tile(kernel: &Kernel) -> [u64; 3] {
    let instance = kernel.instance();
    [instance.tile.n, instance.tile.m * instance.cluster.m, instance.tile.k].map(u64::from)
}

fn edges(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let choice = Choice::default().kernel(kernel);
    let check = |case: Case| rig.require(&case.into(), choice).map(drop);
    let [rows, n, k] = tile(kernel);
    let long_k = k * (2 * u64::from(kernel.instance().stages) + 1) + 16;
    let shaped = |n, k| product(kernel, [0, n, k]);

    // Every width of instruction, from both of its ends.
    let widths = (0..rows).step_by(16).flat_map(|width| [width + 1, width + 16]);
    check(Case::stacked(shaped(n, k), widths.collect(), Given::DeviceCounts))?;
    let ragged = vec![0, rows + 1, 1, 0, 0, rows - 1, 3 * rows + 7, rows, 2, 0];
    for (given, n) in GIVEN.into_iter().zip([n + 16, n - 16, 16, 2 * n + 80]) {
        check(Case::stacked(shaped(n, long_k), ragged.clone(), given))?;
        // More groups than the parameters hold, most of them empty, and several tiles for each block.
        let sparse = (0..700).map(|group| if group % 97 < 30 { group % 5 } else { 0 });
        check(Case::stacked(shaped(n, 48), sparse.collect(), given))?;
    }
    check(Case::stacked(shaped(6 * n, 64), vec![20 * rows + 3, 5, 19 * rows], Given::Counts))?;
    for (rows, n, k) in
        [(vec![], n, k), (vec![0, 0], n, k), (vec![3, 4], 0, k), (ragged.clone(), n, 0), (vec![1], 1, 1)]
    {
        check(Case::stacked(with_scalars(shaped(n, k)), rows, Given::DeviceCounts))?;
    }

    let base = shaped(n + 48, k + 32);
    let mut variants = vec![
        gemm::Case { c: Source::InPlace, ..with_scalars(base.clone()) },
        gemm::Case { c: Source::Separate(base.d.transposed()), ..with_scalars(base.clone()) },
        gemm::Case { alpha: 0.0, a: base.a.transposed(), b: base.b.transposed(), ..with_scalars(base.clone()) },
        gemm::Case { a: base.a.transposed(), b: base.b.transposed(), ..base.clone() },
        gemm::Case { d: base.d.transposed(), ..base.clone() },
        gemm::Case { b: Operand { batch_stride: Some(0), ..base.b }, ..base.clone() },
        with_scalars(shaped(n + 3, k + 5)),
    ];
    variants
        .extend(epilogues(&base).iter().map(|words| base.clone().with_epilogue(words)).collect::<Result<Vec<_>>>()?);
    for variant in &variants {
        check(Case::stacked(variant.clone(), ragged.clone(), Given::DeviceEnds))?;
    }
    // A list may mix all of that.
    let sized = |(variant, &m): (&gemm::Case, &u64)| gemm::Case { m, ..variant.clone() };
    let mut list: Vec<_> = variants.iter().cycle().zip(ragged.iter().cycle()).take(70).map(sized).collect();
    list.extend([[rows + 5, 3 * n, long_k], [9, n, 0], [9, 0, k]].map(|size| product(kernel, size)));
    check(Case::Listed(list.clone()))?;

    // Split-K, also where a group has fewer k-tiles than slices.
    for slices in [2, 5] {
        let stacks =
            variants.iter().map(|variant| gemm::Case { k: long_k, ..variant.clone() }).chain([shaped(n - 16, long_k)]);
        let stacks = stacks.map(|product| Case::stacked(product, ragged.clone(), Given::DeviceCounts));
        for case in stacks.chain([Case::Listed(list.clone())]) {
            rig.require(&case.into(), choice.split(Split::Serial(slices)))?;
        }
    }

    // How the groups are given changes no sum's order.
    let [on_device, on_host] = [Given::DeviceCounts, Given::Ends]
        .map(|given| rig.require(&Setup::normal(Case::stacked(shaped(n, long_k), ragged.clone(), given)), choice));
    rig.ensure_same_bits([on_device?, on_host?], "counts on the device give other bits than on the host")
}

fn small(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let [rows, n, k] = tile(kernel);
    let (plain, odd) = (product(kernel, [5, n + 16, k + 16]), with_scalars(product(kernel, [rows + 1, 19, 21])));
    let fused = plain.clone().with_epilogue(epilogues(&plain).last().expect("there is one"))?;
    let stacks =
        [&plain, &fused, &odd].map(|it| Case::stacked(it.clone(), vec![3, 0, rows + 9, 1], Given::DeviceCounts));
    for case in stacks.into_iter().chain([Case::Listed(vec![plain, fused, odd])]) {
        for split in [Split::None, Split::Serial(2)] {
            rig.require(&case.clone().into(), Choice::default().kernel(kernel).split(split))?;
        }
    }
    Ok(())
}

fn random_case(rng: &mut Rng, kernel: &'static Kernel) -> Case {
    let (count, most_rows) = pick(rng, [(3, 900), (8, 300), (8, 40), (70, 32)]);
    let count = rng.usize(1..=count);
    let rows = |rng: &mut Rng| if rng.u8(..5) == 0 { 0 } else { size(rng, most_rows) };
    let draw = |rng: &mut Rng, m| {
        let mut case = product(kernel, [m, size(rng, 400), size(rng, 600)]);
        for operand in [&mut case.a, &mut case.b, &mut case.d] {
            operand.layout = if rng.u8(..5) == 0 { operand.layout.transposed() } else { operand.layout };
        }
        if rng.u8(..3) == 0 { padded(&case, to_alignment) } else { vary(rng, case) }
    };
    let rows: Vec<_> = (0..count).map(|_| rows(rng)).collect();
    if count <= 8 && rng.bool() {
        return Case::Listed(rows.into_iter().map(|m| draw(rng, m)).collect());
    }
    Case::stacked(draw(rng, rows.iter().sum()), rows, pick(rng, GIVEN))
}

const GROUPS: usize = 40;
const ROWS: usize = 600;
const N: usize = 136;
const K: usize = 72;
const UNTOUCHED: f32 = -1000.0;

fn a_at(row: usize, depth: usize) -> f32 {
    ((row * 7 + depth * 3) % 5) as f32 - 2.0
}

fn b_at(group: usize, column: usize, depth: usize) -> f32 {
    ((group * group + column * 5 + depth * (group + 1)) % 3) as f32 - 1.0
}

fn operands() -> [Vec<bf16>; 2] {
    let a = (0..ROWS * K).map(|i| a_at(i / K, i % K));
    let b = (0..GROUPS * N * K).map(|i| b_at(i / (N * K), i / K % N, i % K));
    [a.map(bf16::from_f32).collect(), b.map(bf16::from_f32).collect()]
}

/// Checks a stack in which each group ends before the given row, and nothing after the last was written.
fn ensure_stack(rig: &Rig, d: &[bf16], ends: &[usize]) {
    let sum = |group, row, column| (0..K).map(|depth| a_at(row, depth) * b_at(group, column, depth)).sum::<f32>();
    // B's columns repeat after three.
    let of_row = |row| {
        let group = ends.iter().position(|&end| row < end);
        [0, 1, 2].map(|column| group.map_or(UNTOUCHED, |group| sum(group, row, column)))
    };
    let rows: Vec<_> = (0..d.len() / N).map(of_row).collect();
    let expected = |index: usize| rows[index / N][index % N % 3];
    let wrong = (0..d.len()).find(|&index| d[index].to_f32() != expected(index));
    let complaint = wrong.map(|at| format!("row {} column {} is {}, not {}", at / N, at % N, d[at], expected(at)));
    rig.ensure(complaint.is_none(), format_args!("with ends {ends:?}, {}", complaint.unwrap_or_default()));
}

/// A graph of what `enqueue` does, which must be one kernel.
fn capture(rig: &Rig, stream: &Arc<CudaStream>, enqueue: impl FnOnce() -> falchion::Result<()>) -> Result<CudaGraph> {
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).map_err(driver)?;
    let enqueued = enqueue();
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0)).map_err(driver);
    enqueued?;
    let graph = graph?.expect("a capture that ends well gives a graph");
    let kinds = node_kinds(&graph).map_err(driver)?;
    rig.ensure(kinds == [sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL], format_args!("the nodes are {kinds:?}"));
    Ok(graph)
}

/// Whether the dispatcher has a kernel for the graphs' problem that may be run.
fn announce(rig: &Rig) -> bool {
    let case = Case::stacked(linear(DataType::Bf16, [0, N as u64, K as u64]), vec![15; GROUPS], Given::Counts);
    rig.plan(&case, Choice::default()).is_ok_and(|plan| rig.announce(&case, &plan))
}

/// One graph follows whatever the device's numbers are at each replay, and bad ones stay within the stack.
fn new_counts(rig: &Rig) -> Result<()> {
    if !announce(rig) {
        return Ok(());
    }
    let stream = &rig.session.gpu().stream().context().new_stream().map_err(driver)?;
    let [a, b] = operands().map(|values| stream.clone_htod(&values).map_err(driver));
    let (a, b) = (a?, b?);
    // The rows past the stack are its guard band.
    let blank = vec![bf16::from_f32(UNTOUCHED); 2 * ROWS * N];
    let (mut d, mut numbers) =
        (stream.clone_htod(&blank).map_err(driver)?, stream.alloc_zeros::<i32>(GROUPS).map_err(driver)?);
    let rng = &mut Rng::with_seed(1);
    for are_counts in [true, false] {
        let vector = Matrix::new(stream, &numbers, Shape::new(1, GROUPS, Layout::Row));
        let layer = GroupedGemm::stacked(
            Gemm::new(
                Matrix::new(stream, &a, Shape::new(ROWS, K, Layout::Row)),
                Matrix::new(stream, &b, Shape::new(K, N, Layout::Column).batched(GROUPS, N * K)),
                MatrixMut::new(stream, &mut d, Shape::new(ROWS, N, Layout::Row)),
            ),
            if are_counts { GroupRows::DeviceCounts(vector) } else { GroupRows::DeviceEnds(vector) },
        );
        let handle = Handle::new(stream)?;
        let graph = capture(rig, stream, || handle.run(&layer))?;
        drop((layer, handle));

        let mut trials = [0..1, 0..3, 0..25, 0..90, -50..50, -9..700]
            .map(|range| [(); GROUPS].map(|()| rng.i32(range.clone())))
            .to_vec();
        trials.extend([[i32::MAX; GROUPS], [i32::MIN; GROUPS], std::array::from_fn(|group| 14 * group as i32)]);
        for trial in trials {
            stream.memcpy_htod(&trial, &mut numbers).map_err(driver)?;
            stream.memcpy_htod(&blank, &mut d).map_err(driver)?;
            graph.launch().map_err(driver)?;
            let mut end = 0;
            let ends = trial.map(|number| {
                let number = number.max(0) as usize;
                end = if are_counts { end + number } else { end.max(number) }.min(ROWS);
                end
            });
            ensure_stack(rig, &stream.clone_dtoh(&d).map_err(driver)?, &ends);
        }
    }
    Ok(())
}

/// A list's graph outlives the call, the handle, and other calls that use the same workspace.
fn captured_list(rig: &Rig) -> Result<()> {
    if !announce(rig) {
        return Ok(());
    }
    let stream = &rig.session.gpu().stream().context().new_stream().map_err(driver)?;
    let [a, b] = operands().map(|values| stream.clone_htod(&values).map_err(driver));
    let (a, b, handle) = (a?, b?, Handle::new(stream)?);
    let weights: Vec<_> = (0..GROUPS).map(|group| b.slice(group * N * K..)).collect();
    let blank = vec![bf16::from_f32(UNTOUCHED); ROWS * N];
    let mut d = stream.clone_htod(&blank).map_err(driver)?;
    let (captured, direct) = ([300, 300, 301, 580], [10, 200, 420, 600]);

    let mut graphs = Vec::new();
    for ends in [captured, direct] {
        let all_rows = Matrix::new(stream, &a, Shape::new(ROWS, K, Layout::Row));
        let (mut rest, mut start, mut products) =
            (MatrixMut::new(stream, &mut d, Shape::new(ROWS, N, Layout::Row)), 0, Vec::new());
        for (end, weights) in ends.into_iter().zip(&weights) {
            let own;
            (own, rest) = rest.split_at_row(end - start)?;
            let weights = Matrix::new(stream, weights, Shape::new(K, N, Layout::Column));
            products.push(Gemm::new(all_rows.block(start..end, 0..K)?, weights, own));
            start = end;
        }
        let list = GroupedGemm::listed(products);
        if ends == captured { graphs.push(capture(rig, stream, || handle.run(&list))?) } else { handle.run(&list)? }
    }
    ensure_stack(rig, &stream.clone_dtoh(&d).map_err(driver)?, &direct);
    drop(handle);
    stream.memcpy_htod(&blank, &mut d).map_err(driver)?;
    graphs[0].launch().map_err(driver)?;
    ensure_stack(rig, &stream.clone_dtoh(&d).map_err(driver)?, &captured);
    Ok(())
}
