//! A lane: the scratch memory of launches that run one after another.

use std::collections::VecDeque;
use std::sync::Arc;

use cudarc::driver::{CudaStream, sys};

use super::check;
use super::memory::{Allocation, Event, InUse, free_retired, retire};
use crate::Result;
use crate::plan::{Needs, Scratch, Table};

/// The least workspace of a stream. It holds the partial sums of any split that fills an H100 once.
const STREAM_WORKSPACE_BYTES: usize = 32 << 20;
const LEAST_COUNTER_BYTES: usize = 16 << 10;

/// Its methods take the stream of the call, whose context is current. Whoever drops it has first waited for
/// the work that uses it.
#[derive(Default)]
pub struct Lane {
    workspace: Option<Allocation>,
    counters: Option<Allocation>,
    /// In a capture, whatever else its launches use. Otherwise `None`.
    kept: Option<Vec<Allocation>>,
    /// The tables that copies may still be reading, oldest first.
    copying: VecDeque<InUse<Table>>,
}

impl Lane {
    pub fn for_capture() -> Self {
        Self { kept: Some(Vec::new()), ..Self::default() }
    }

    /// One with counters that any stream may use at once.
    pub fn with_counters(stream: &CudaStream, bytes: usize) -> Result<Self> {
        Ok(Self { counters: Some(Allocation::filled(stream.context(), bytes, Allocation::clear)?), ..Self::default() })
    }

    /// Grows to meet `needs`. If the GPU is full, `make_room` may free something.
    pub fn scratch(&mut self, needs: Needs, stream: &CudaStream, make_room: impl FnOnce()) -> Result<Scratch> {
        let (context, bytes) =
            (stream.context(), |held: &Option<Allocation>| held.as_ref().map_or(0, |held| held.bytes));
        if needs.counter_bytes > bytes(&self.counters) {
            let bytes = needs.counter_bytes.next_power_of_two().max(LEAST_COUNTER_BYTES);
            self.give_up(|lane| &mut lane.counters, stream)?;
            self.counters = Some(match self.kept {
                Some(_) => Allocation::filled(context, bytes, Allocation::clear)?,
                None => Allocation::new(context, bytes).and_then(|new| new.clear(stream.cu_stream()).map(|()| new))?,
            });
        }
        let (need, had) = (needs.workspace_bytes, bytes(&self.workspace));
        if need > had {
            // A graph keeps what it outgrows, and doubling keeps all of that smaller than the newest.
            let roomy = if self.kept.is_some() { 2 * had } else { (had + had / 4).max(STREAM_WORKSPACE_BYTES) };
            self.give_up(|lane| &mut lane.workspace, stream)?;
            self.workspace = Some(Allocation::new(context, need.max(roomy)).or_else(|_| {
                make_room();
                free_retired();
                Allocation::new(context, need)
            })?);
        }
        let address = |held: &Option<Allocation>| held.as_ref().map_or(0, |held| held.address);
        Ok(Scratch { workspace: address(&self.workspace), counters: address(&self.counters) })
    }

    /// Frees an allocation once the launches so far have run.
    fn give_up(&mut self, which: fn(&mut Self) -> &mut Option<Allocation>, stream: &CudaStream) -> Result<()> {
        if self.kept.is_some() {
            let outgrown = which(self).take();
            self.kept.get_or_insert_default().extend(outgrown);
        } else if which(self).is_some() {
            let until = Event::new(stream.context())?;
            until.record(stream)?;
            retire(InUse { until, value: which(self).take() });
        }
        Ok(())
    }

    /// The address at which the stream's next launch finds `table`.
    ///
    /// Its place is in the workspace, which other calls reuse, so it is copied for each launch. A graph would
    /// read the host's memory again at each replay, so it gets a copy of its own, which is made at once and kept.
    ///
    /// # Safety
    /// The table's place must be writable.
    pub unsafe fn upload(&mut self, table: &Table, stream: &CudaStream) -> Result<u64> {
        let (start, bytes) = table.entries.range();
        let copy = |target, on| {
            // SAFETY: both ends have that many bytes, and the source is kept until the copy has run: the driver
            // promises only that it "might" read pageable memory before returning (API synchronization behavior).
            check("cuMemcpyHtoDAsync", unsafe { sys::cuMemcpyHtoDAsync_v2(target, start, bytes, on) })
        };
        if let Some(kept) = &mut self.kept {
            let own = Allocation::filled(stream.context(), bytes, |own, on| copy(own.address, on))?;
            let address = own.address;
            kept.push(own);
            return Ok(address);
        }
        if !self.copying.back().is_some_and(|last| Arc::ptr_eq(&last.value.entries, &table.entries)) {
            while self.copying.front().is_some_and(|first| first.until.is_passed()) {
                self.copying.pop_front();
            }
            self.copying.push_back(InUse { until: Event::new(stream.context())?, value: table.clone() });
        }
        copy(table.place, stream.cu_stream())?;
        self.copying.back().map_or(Ok(()), |last| last.until.record(stream)).map(|()| table.place)
    }
}
