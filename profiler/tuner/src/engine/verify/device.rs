//! Comparison on the device. Its reports land in host memory, so many can be queued with no wait
//! between them, and those that finished can be read even after a later kernel has faulted.
#![expect(unsafe_code, reason = "shares host memory with a kernel")]

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::{CudaContext, sys};

use super::{Check, Mismatch, SAMPLES, Tolerance, Verification, Verifier};
use crate::engine::element::poison;
use crate::engine::error::During;
use crate::engine::gpu::{Buffer, Gpu, Region};
use crate::engine::tensor::{DeviceTensor, Part, View};
use crate::engine::{Error, Result};

/// How many later comparisons a report outlives.
const REPORTS: u64 = 4096;

// The twins of the structs in `cuda/compare.cu`.

#[derive(Clone, Copy)]
#[repr(C)]
struct Tally {
    wrong: u64,
    inverted_first_wrong: u64,
    inverted_lowest: [u64; 3],
    highest: [u64; 3],
    stray: u64,
    inverted_first_stray: u64,
    fingerprint: u64,
    error_squares: f64,
    reference_squares: f64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Report {
    sequence: u64,
    tally: Tally,
    samples: u64,
    sample: [Mismatch; SAMPLES],
}
const _: () = assert!(size_of::<Report>() == 312);

#[repr(C)]
struct Compare {
    got: View,
    expected: View,
    allowed: u64,
    allowed_factor: f64,
    expected_rounding: f64,
    epsilon: f64,
    floor: f64,
    region: u64,
    region_bytes: u64,
    poison: u64,
    part: Part,
    tally: u64,
    report: u64,
    sequence: u64,
}
const _: () = assert!(size_of::<Compare>() == 240);

/// A ring of reports in page-locked host memory.
struct Mailbox {
    context: Arc<CudaContext>,
    reports: *mut Report,
}

// SAFETY: the host only reads the memory, and only after the report's sequence number says it is whole.
unsafe impl Send for Mailbox {}
// SAFETY: as above.
unsafe impl Sync for Mailbox {}

impl Drop for Mailbox {
    fn drop(&mut self) {
        if self.context.synchronize().is_ok() {
            // SAFETY: no kernel is running and no ticket is left.
            unsafe { sys::cuMemFreeHost(self.reports.cast()) };
        }
    }
}

/// An output and what it is held against.
pub(crate) struct Comparison {
    pub got: DeviceTensor,
    /// The elements that are compared. The others must still be poison.
    pub part: Part,
    /// The memory around it, which was filled with its type's poison.
    pub region: Region,
    /// Has the layout of `got`.
    pub expected: DeviceTensor,
    /// The address of each element's derived tolerance, as packed f64s, or 0.
    pub allowed: u64,
}

/// Runs comparisons on one stream.
pub(crate) struct Inspector {
    tally: Buffer,
    mailbox: Arc<Mailbox>,
    mailbox_address: u64,
    issued: Cell<u64>,
}

impl Inspector {
    pub fn new(gpu: &Gpu) -> Result<Self> {
        let tally = gpu.allocate(size_of::<Tally>() as u64)?;
        gpu.set_bytes(tally.region(), 0)?;
        let (mut host, mut mailbox_address) = (std::ptr::null_mut(), 0);
        let bytes = REPORTS as usize * size_of::<Report>();
        // SAFETY: `allocate` made the context current, and the memory is zeroed within its size.
        unsafe {
            sys::cuMemHostAlloc(&raw mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP).during("cuMemHostAlloc")?;
            host.cast::<u8>().write_bytes(0, bytes);
            sys::cuMemHostGetDevicePointer_v2(&raw mut mailbox_address, host, 0).during("cuMemHostGetDevicePointer")?;
        }
        let mailbox = Arc::new(Mailbox { context: gpu.stream().context().clone(), reports: host.cast() });
        Ok(Self { tally, mailbox, mailbox_address, issued: Cell::new(0) })
    }

    /// Enqueues the comparison of each output of a call.
    pub fn submit(&self, gpu: &Gpu, verifier: Verifier, tolerance: Tolerance, all: &[Comparison]) -> Result<Ticket> {
        if all.len() as u64 > REPORTS {
            return Err(Error::Unsupported(format!("{} outputs cannot be compared; the most is {REPORTS}", all.len())));
        }
        let entries = all.iter().map(|comparison| self.enqueue(gpu, verifier, tolerance, comparison));
        Ok(Ticket { mailbox: self.mailbox.clone(), verifier, entries: entries.collect::<Result<_>>()? })
    }

    fn enqueue(&self, gpu: &Gpu, verifier: Verifier, tolerance: Tolerance, comparison: &Comparison) -> Result<Entry> {
        let &Comparison { got, part, region, expected, allowed } = comparison;
        let sequence = self.issued.get() + 1;
        self.issued.set(sequence);
        let (epsilon, floor) = match tolerance.for_output(got.tensor.dtype) {
            Tolerance::Relative { epsilon, floor } => (epsilon, floor),
            _ => (0.0, 0.0),
        };
        // A vendor's result has errors of its own, and was rounded to the output's type.
        let inexact = verifier.is_vendor() && tolerance == Tolerance::Derived;
        let compare = Compare {
            got: got.view(),
            expected: expected.view(),
            allowed: if tolerance == Tolerance::Derived { allowed } else { 0 },
            allowed_factor: if inexact { 2.0 } else { 1.0 },
            expected_rounding: if inexact {
                2.0 * crate::engine::element::unit_roundoff(got.tensor.dtype)
            } else {
                0.0
            },
            epsilon,
            floor,
            region: region.address,
            region_bytes: region.bytes,
            poison: poison(got.tensor.dtype).into(),
            part,
            tally: self.tally.region().address,
            report: self.mailbox_address + sequence % REPORTS * size_of::<Report>() as u64,
            sequence,
        };
        gpu.launch_over(c"compare", got.tensor.elements(), &compare)?;
        gpu.launch_over(c"scan_guards", region.bytes.div_ceil(16), &compare)?;
        gpu.launch(c"publish", 1, 32, &compare)?;
        Ok(Entry { sequence, output_offset: got.address - region.address, matrices: got.tensor.count })
    }
}

/// One output's place in the ring.
#[derive(Clone, Copy)]
struct Entry {
    sequence: u64,
    /// From the start of the guard band to the first element.
    output_offset: u64,
    matrices: u64,
}

/// A call's comparisons, enqueued. Any thread may read them, until a few thousand more have run.
#[derive(Clone)]
pub struct Ticket {
    mailbox: Arc<Mailbox>,
    verifier: Verifier,
    entries: Vec<Entry>,
}

impl Ticket {
    /// The findings, once the GPU has got that far. It makes no call to the driver. Matrices are
    /// numbered on from one output to the next.
    pub fn read(&self) -> Option<Verification> {
        let mut found = Verification::default();
        let (mut wrong, mut mismatches, mut first_batch) = (0, Vec::new(), 0);
        let (mut bounds, mut squares) = ([[u64::MAX; 3], [0; 3]], [0.0; 2]);
        for entry in &self.entries {
            let Report { tally, samples, sample, .. } = self.report(entry.sequence)?;
            let samples = sample.into_iter().take(samples as usize).take(SAMPLES - mismatches.len());
            mismatches.extend(samples.map(|sample| Mismatch { batch: first_batch + sample.batch, ..sample }));
            for (axis, base) in [first_batch, 0, 0].into_iter().enumerate().filter(|_| tally.wrong > 0) {
                bounds[0][axis] = bounds[0][axis].min(base + !tally.inverted_lowest[axis]);
                bounds[1][axis] = bounds[1][axis].max(base + tally.highest[axis]);
            }
            wrong += tally.wrong;
            squares = [squares[0] + tally.error_squares, squares[1] + tally.reference_squares];
            let first_stray = || !tally.inverted_first_stray as i64 - entry.output_offset as i64;
            found.first_stray_byte = found.first_stray_byte.or((tally.stray > 0).then(first_stray));
            found.stray_writes += tally.stray;
            found.fingerprint = found.fingerprint.rotate_left(1) ^ tally.fingerprint;
            first_batch += entry.matrices;
        }
        Some(Verification { checks: vec![Check::new(self.verifier, wrong, mismatches, bounds, squares)], ..found })
    }

    fn report(&self, sequence: u64) -> Option<Report> {
        // SAFETY: the slot lies in the ring, any bits are a valid report, and the kernel writes the
        // sequence number last, after a fence.
        unsafe {
            let slot = self.mailbox.reports.add((sequence % REPORTS) as usize);
            let is_whole = AtomicU64::from_ptr(&raw mut (*slot).sequence).load(Ordering::Acquire) == sequence;
            is_whole.then(|| slot.read_volatile())
        }
    }

    /// Waits for the stream, and gives the findings.
    pub fn wait(&self, gpu: &Gpu) -> Result<Verification> {
        gpu.finish()?;
        self.read().ok_or_else(|| Error::Invalid("a comparison's report was read too late".into()))
    }
}
