//! Gives each call a lane that no launch which CUDA may overlap with it has.
//!
//! The handle's own stream has one, and its order alone keeps calls apart. Every other stream takes one that is idle.
//! A capture has its own, one for each of its streams, which go with its graph. In both cases each call also waits
//! for the lane's last, by an event. That costs nothing where they share a stream, and keeps them apart where a stream
//! was destroyed and another got its address.

use std::ffi::c_void;
use std::ptr;
use std::sync::{Arc, Mutex, Weak};
use std::thread::ThreadId;

use cudarc::driver::{CudaStream, sys};

use super::lane::Lane;
use super::memory::{Event, InUse, free_retired, retire};
use super::{capture, check, clean_up, lock, per_thread_owner};
use crate::Result;
use crate::plan::{COUNTERS, Needs, Scratch};

#[derive(Clone, Copy, PartialEq, Eq)]
struct StreamKey(usize, Option<ThreadId>);

impl StreamKey {
    fn of(stream: &CudaStream) -> Self {
        Self(stream.cu_stream().addr(), per_thread_owner(stream))
    }
}

/// The lanes of one capture. The graph gives them up only after its last replay.
type GraphLanes = Mutex<Vec<(StreamKey, Event, Lane)>>;

/// One handle's lanes. Its methods need the context to be current.
pub struct Lanes {
    stream: Arc<CudaStream>,
    own: Lane,
    others: Vec<InUse<(StreamKey, Lane)>>,
    /// By the capture's number.
    captures: Vec<(u64, Weak<GraphLanes>)>,
}

impl Lanes {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let own = Lane::with_counters(stream, COUNTERS as usize * size_of::<u32>())?;
        Ok(Self { stream: stream.clone(), own, others: Vec::new(), captures: Vec::new() })
    }

    /// Has `enqueue` put work on `stream`, with scratch memory that meets `needs`.
    pub fn with<T>(
        &mut self,
        stream: &CudaStream,
        needs: Needs,
        enqueue: impl FnOnce(Scratch, &mut Lane) -> Result<T>,
    ) -> Result<T> {
        let run = |lane: &mut Lane, make_room: &mut dyn FnMut()| enqueue(lane.scratch(needs, stream, make_room)?, lane);
        if needs == Needs::default() {
            return run(&mut Lane::default(), &mut || {});
        }
        let key = StreamKey::of(stream);
        let in_turn = |event: &Event, work: Box<dyn FnOnce() -> Result<T> + '_>| {
            event.precede(stream)?;
            let outcome = work();
            event.record(stream).and(outcome)
        };
        if let Some((capture, graph)) = capture::active(stream)? {
            let lanes = self.of_capture(capture, graph)?;
            let mut lanes = lock(&lanes);
            let position = lanes.iter().position(|lane| lane.0 == key).unwrap_or(lanes.len());
            if position == lanes.len() {
                lanes.push((key, Event::new(stream.context())?, Lane::for_capture()));
            }
            let (_, event, lane) = &mut lanes[position];
            return in_turn(event, Box::new(|| run(lane, &mut || self.others.clear())));
        }
        // The per-thread stream is another one on each thread, and none outlasts its thread.
        if key == StreamKey(self.stream.cu_stream().addr(), None) {
            return run(&mut self.own, &mut || self.others.clear());
        }
        let others = &mut self.others;
        let found = others.iter().position(|lane| lane.value.0 == key);
        let mut lane = match found.or_else(|| others.iter().position(|lane| lane.until.is_passed())) {
            Some(position) => others.swap_remove(position),
            None => InUse { until: Event::new(stream.context())?, value: (key, Lane::default()) },
        };
        lane.value.0 = key;
        let outcome = in_turn(&lane.until, Box::new(|| run(&mut lane.value.1, &mut || others.clear())));
        others.push(lane);
        outcome
    }

    /// The lanes of a capture, which its graph owns.
    fn of_capture(&mut self, capture: u64, graph: sys::CUgraph) -> Result<Arc<GraphLanes>> {
        if let Some(lanes) = self.captures.iter().rfind(|known| known.0 == capture).and_then(|known| known.1.upgrade())
        {
            return Ok(lanes);
        }
        let (lanes, mut object) = (Arc::<GraphLanes>::default(), ptr::null_mut());
        let share = Arc::into_raw(lanes.clone()).cast_mut().cast();
        let no_sync = sys::CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
        // SAFETY: `release` receives `share` once, when the graph and all its executables are gone.
        // The graph is the one being captured, so it is alive, and it takes over the only reference.
        unsafe {
            check("cuUserObjectCreate", sys::cuUserObjectCreate(&mut object, share, Some(release), 1, no_sync))?;
            let move_reference = sys::CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
            check("cuGraphRetainUserObject", sys::cuGraphRetainUserObject(graph, object, 1, move_reference))?;
        }
        self.captures.retain(|known| known.1.strong_count() > 0);
        self.captures.push((capture, Arc::downgrade(&lanes)));
        Ok(lanes)
    }
}

/// Gives up a graph's lanes. The driver's own thread may not call the driver, so another does the freeing.
unsafe extern "C" fn release(share: *mut c_void) {
    // SAFETY: `of_capture` made this with `Arc::into_raw`, for this one call.
    retire(unsafe { Arc::from_raw(share.cast::<GraphLanes>()) });
}

impl Drop for Lanes {
    /// Waits for the handle's stream, unless that is being captured, which a wait would break. Work from before the
    /// capture is then waited for by freeing: "Managing memory allocations using cudaMalloc and cudaFree causes the
    /// GPU to synchronize across all executing CUDA streams" (CUDA Programming Guide, Stream-Ordered Memory Allocator).
    fn drop(&mut self) {
        clean_up(self.stream.context(), || {
            // SAFETY: the stream is alive.
            (capture::is_capturing(&self.stream) == Ok(false))
                .then(|| unsafe { sys::cuStreamSynchronize(self.stream.cu_stream()) })
        });
        free_retired();
    }
}
