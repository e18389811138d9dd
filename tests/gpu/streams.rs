//! One handle on many streams and in many graphs, and buffers that cudarc tracks.
#![expect(unsafe_code, reason = "managed memory has no safe interface in cudarc")]

use std::sync::Arc;

use falchion::Layout::{Column, Row};
use falchion::cudarc::driver::{CudaGraph, CudaSlice, CudaStream, sys};
use falchion::half::bf16;
use falchion::{Choice, Gemm, Handle, Kind, Matrix, MatrixMut, Shape, Split, Workspace};
use falchion_profiler::engine::gemm::Case;

use crate::calls::driver;
use crate::harness::{Result, Rig, Setup, Test, selected};

const SIDE: usize = 512;
/// Odd, so that both operands are repacked into the workspace.
const K: usize = 1023;
const CALLS: usize = 50;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("streams::graphs_overlap", graphs_overlap),
        Test::new("streams::branches_of_a_graph_overlap", branches_overlap),
        Test::new("streams::threads_share_a_handle", threads_share_a_handle),
        Test::new("streams::a_busy_gpu", a_busy_gpu),
        Test::new("streams::a_forgotten_view", a_forgotten_view),
        Test::new("streams::the_last_stream_goes", the_last_stream_goes),
        Test::new("streams::two_contexts_of_one_gpu", two_contexts),
        Test::new("streams::managed_memory", managed_memory),
    ]
}

/// Products of constant matrices, each into a D of its own.
struct Job {
    value: f32,
    a: CudaSlice<bf16>,
    b: CudaSlice<bf16>,
    d: CudaSlice<f32>,
    workspace: Option<CudaSlice<u8>>,
}

impl Job {
    fn new(stream: &Arc<CudaStream>, value: usize, workspace_bytes: Option<usize>) -> Result<Self> {
        let constant = |value| stream.clone_htod(&vec![bf16::from_f32(value); SIDE * K]).map_err(driver);
        let (value, d) = (value as f32, stream.alloc_zeros(CALLS * SIDE * SIDE).map_err(driver)?);
        let workspace = workspace_bytes.map(|bytes| stream.alloc_zeros(bytes)).transpose().map_err(driver)?;
        let job = Self { value, a: constant(value)?, b: constant(1.0)?, d, workspace };
        stream.synchronize().map_err(driver).map(|()| job)
    }

    fn enqueue(&mut self, handle: &Handle, stream: &CudaStream) -> falchion::Result<()> {
        (0..CALLS).try_for_each(|call| {
            let mut d = self.d.slice_mut(call * SIDE * SIDE..);
            let a = Matrix::new(stream, &self.a, Shape::new(SIDE, K, Row));
            let b = Matrix::new(stream, &self.b, Shape::new(K, SIDE, Column));
            let gemm = Gemm::new(a, b, MatrixMut::new(stream, &mut d, Shape::new(SIDE, SIDE, Row)));
            let gemm = gemm.choice(Choice::default().split(Split::Serial(2)));
            match &mut self.workspace {
                Some(workspace) => handle.on(stream).run_with(&gemm, &mut Workspace::new(stream, workspace)),
                None => handle.on(stream).run(&gemm),
            }
        })
    }

    /// Checks D once `stream` has run.
    fn ensure(&self, rig: &Rig, stream: &Arc<CudaStream>) -> Result<()> {
        let found = stream.clone_dtoh(&self.d).map_err(driver)?;
        stream.synchronize().map_err(driver)?;
        let wrong = found.iter().filter(|&&element| element != self.value * K as f32).count();
        rig.ensure(wrong == 0, format_args!("{wrong} of {} elements are wrong", found.len()));
        Ok(())
    }
}

pub fn capture(stream: &Arc<CudaStream>, enqueue: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).map_err(driver)?;
    let enqueued = enqueue();
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0)).map_err(driver);
    Ok(enqueued.and(graph)?.expect("a capture that ends well gives a graph"))
}

fn new_stream(rig: &Rig) -> Result<Arc<CudaStream>> {
    rig.session.gpu().stream().context().new_stream().map_err(driver)
}

/// The handle is made inside the first capture, meets the second stream inside the second, and goes before any replay.
fn graphs_overlap(rig: &Rig) -> Result<()> {
    for workspace_bytes in [None, Some(32 << 20)] {
        rig.doing(format_args!("two graphs, with workspaces of {workspace_bytes:?}"));
        let (streams, mut handle) = ([new_stream(rig)?, new_stream(rig)?], None);
        let mut jobs = [Job::new(&streams[0], 1, workspace_bytes)?, Job::new(&streams[1], 2, workspace_bytes)?];
        let first =
            capture(&streams[0], || Ok(jobs[0].enqueue(handle.insert(Handle::new(&streams[0])?), &streams[0])?))?;
        let second = capture(&streams[1], || Ok(jobs[1].enqueue(&handle.take().expect("it was made"), &streams[1])?))?;
        (0..20).try_for_each(|_| first.launch().and(second.launch()).map_err(driver))?;
        jobs.iter().zip(&streams).try_for_each(|(job, stream)| job.ensure(rig, stream))?;
    }
    Ok(())
}

/// Each branch's stream is destroyed before the next is made, which may get its address.
fn branches_overlap(rig: &Rig) -> Result<()> {
    rig.doing("a graph with four branches");
    let stream = new_stream(rig)?;
    let (handle, mut jobs) =
        (Handle::new(&stream)?, (1..=4).map(|value| Job::new(&stream, value, None)).collect::<Result<Vec<_>>>()?);
    let graph = capture(&stream, || {
        let start = stream.record_event(None).map_err(driver)?;
        jobs.iter_mut().try_for_each(|job| {
            let branch = new_stream(rig)?;
            branch.wait(&start).map_err(driver)?;
            job.enqueue(&handle, &branch)?;
            stream.join(&branch).map_err(driver)
        })
    })?;
    (0..20).try_for_each(|_| graph.launch().map_err(driver))?;
    jobs.iter().try_for_each(|job| job.ensure(rig, &stream))
}

fn threads_share_a_handle(rig: &Rig) -> Result<()> {
    let home = rig.session.gpu().stream();
    let (context, handle) = (home.context(), Handle::new(&home.context().per_thread_stream())?);
    for is_per_thread in [true, false] {
        rig.doing(format_args!("six threads, on the per-thread stream: {is_per_thread}"));
        let mut jobs = (1..=6).map(|value| Job::new(home, value, None)).collect::<Result<Vec<_>>>()?;
        let work = |job: &mut Job| {
            let stream = if is_per_thread { context.per_thread_stream() } else { context.new_stream().unwrap() };
            (0..10).for_each(|_| job.enqueue(&handle, &stream).unwrap());
            stream.synchronize().unwrap();
        };
        std::thread::scope(|scope| jobs.iter_mut().for_each(|job| drop(scope.spawn(|| work(job)))));
        jobs.iter().try_for_each(|job| job.ensure(rig, home))?;
    }
    Ok(())
}

/// Clusters that find no room start late, and have their items stolen.
fn a_busy_gpu(rig: &Rig) -> Result<()> {
    let (other, side) = (new_stream(rig)?, 8192);
    let (holder, square) = (Handle::new(&other)?, Shape::new(side, side, Row));
    let a = other.alloc_zeros::<bf16>(side * side).map_err(driver)?;
    let mut d = other.alloc_zeros::<bf16>(side * side).map_err(driver)?;
    for (index, kernel) in selected(&[Kind::Gemm]).filter(|kernel| rig.runs_here(kernel)).step_by(23).enumerate() {
        let setup = Setup::normal(Case::of_instance(kernel.instance(), [4000, 4000, 2048]));
        let choice = Choice::default().kernel(kernel).split([Split::None, Split::Stream][index % 2]);
        let alone = rig.offer(&setup, choice)?;
        rig.settle()?;
        let operand = Matrix::new(&other, &a, square);
        let long = Gemm::new(operand.clone(), operand.transposed(), MatrixMut::new(&other, &mut d, square));
        holder.run(&long.choice(Choice::default().max_sms([3, 16, 50][index % 3])))?;
        for _ in 0..2 {
            rig.ensure_same_bits([alone.clone(), rig.offer(&setup, choice)?], "a busy GPU gave other bits")?;
        }
        other.synchronize().map_err(driver)?;
    }
    Ok(())
}

/// Long enough for the host to overtake it.
const LONG: usize = 1 << 22;

/// Enqueues a sum of `LONG` ones on one block, and leaks every view.
fn leak(handle: &Handle, stream: &CudaStream, ones: &CudaSlice<f32>, d: MatrixMut) -> falchion::Result<()> {
    let line = Matrix::new(stream, ones, Shape::new(1, LONG, Row));
    let gemm = Gemm::new(line.clone(), line.transposed(), d).choice(Choice::default().split(Split::None));
    handle.run(&gemm).map(|()| std::mem::forget(gemm))
}

fn a_forgotten_view(rig: &Rig) -> Result<()> {
    rig.doing("reading on another stream what a forgotten view was given");
    // The rig's own context tracks nothing.
    let context = falchion::context(rig.session.gpu().stream().context().ordinal())?;
    let [ours, theirs] = [context.new_stream().map_err(driver)?, context.new_stream().map_err(driver)?];
    let (ones, mut d) =
        (ours.clone_htod(&vec![1_f32; LONG]).map_err(driver)?, ours.alloc_zeros::<f32>(1).map_err(driver)?);
    let handle = Handle::new(&ours)?;
    leak(&handle, &ours, &ones, MatrixMut::new(&ours, &mut d, Shape::new(1, 1, Row)))?;
    let found = theirs.clone_dtoh(&d).map_err(driver)?;
    rig.ensure(found == [LONG as f32], format_args!("the other stream read {found:?}"));
    Ok(())
}

fn the_last_stream_goes(rig: &Rig) -> Result<()> {
    rig.doing("reading on the default stream what a stream that has been dropped wrote");
    let context = falchion::context(rig.session.gpu().stream().context().ordinal())?;
    let home = context.default_stream();
    let (ones, mut d) = (home.clone_htod(&vec![1_f32; LONG]).map_err(driver)?, home.alloc_zeros(1).map_err(driver)?);
    let (handle, side) = (Handle::new(&home)?, context.new_stream().map_err(driver)?);
    let line = Matrix::new(&side, &ones, Shape::new(1, LONG, Row));
    let gemm = Gemm::new(line.clone(), line.transposed(), MatrixMut::new(&side, &mut d, Shape::new(1, 1, Row)));
    handle.on(&side).run(&gemm.choice(Choice::default().split(Split::None)))?;
    drop(side);
    let found: Vec<f32> = home.clone_dtoh(&d).map_err(driver)?;
    rig.ensure(found == [LONG as f32], format_args!("the default stream read {found:?}"));
    Ok(())
}

fn two_contexts(rig: &Rig) -> Result<()> {
    rig.doing("squaring, on a stream of one context, what the default stream of another wrote");
    let (context, one) = (|| falchion::context(rig.session.gpu().stream().context().ordinal()), Shape::new(1, 1, Row));
    let (first, second) = (context()?.default_stream(), context()?.new_stream().map_err(driver)?);
    let (ones, mut sum) =
        (first.clone_htod(&vec![1_f32; LONG]).map_err(driver)?, first.alloc_zeros::<f32>(1).map_err(driver)?);
    let (handle, mut square) = (Handle::new(&first)?, second.alloc_zeros::<f32>(1).map_err(driver)?);
    let mut square_of = |x: &CudaSlice<f32>| {
        let x = Matrix::new(&second, x, one);
        handle.on(&second).run(&Gemm::new(x.clone(), x, MatrixMut::new(&second, &mut square, one)))
    };
    // Loading its kernel would wait for the sum.
    square_of(&sum)?;
    leak(&handle, &first, &ones, MatrixMut::new(&first, &mut sum, one))?;
    square_of(&sum)?;
    let found = second.clone_dtoh(&square).map_err(driver)?;
    rig.ensure(found == [(LONG as f32).powi(2)], format_args!("the square is {found:?}"));
    Ok(())
}

fn managed_memory(rig: &Rig) -> Result<()> {
    rig.doing("reading managed memory on the host, in a context with one stream");
    let context = falchion::context(rig.session.gpu().stream().context().ordinal())?;
    let stream = context.default_stream();
    // SAFETY: it is written before it is read.
    let mut d = unsafe { context.alloc_unified::<f32>(1, true) }.map_err(driver)?;
    d.as_mut_slice().map_err(driver)?.fill(0.0);
    let (ones, handle) = (stream.clone_htod(&vec![1_f32; LONG]).map_err(driver)?, Handle::new(&stream)?);
    leak(&handle, &stream, &ones, MatrixMut::new(&stream, &mut d, Shape::new(1, 1, Row)))?;
    let found = d.as_slice().map_err(driver)?[0];
    rig.ensure(found == LONG as f32, format_args!("the host read {found}"));
    Ok(())
}
