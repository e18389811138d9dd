//! Comparison on the device. Its reports land in host memory, so many can be queued with no wait
//! between them, and those that finished can be read even after a later kernel has faulted.
#![expect(unsafe_code, reason = "shares host memory with a kernel")]

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::{CudaContext, sys};

use super::{Check, Mismatch, SAMPLES, Tolerance, Verification, Verifier};
use crate::engine::Result;
use crate::engine::element::poison;
use crate::engine::error::During;
use crate::engine::gpu::{Buffer, Gpu, Program, Region};
use crate::engine::tensor::{DeviceTensor, View};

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
    tally: u64,
    report: u64,
    sequence: u64,
}
const _: () = assert!(size_of::<Compare>() == 232);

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
    pub verifier: Verifier,
    pub got: DeviceTensor,
    /// The memory around it, which was filled with its type's poison.
    pub region: Region,
    /// Has the layout of `got`.
    pub expected: DeviceTensor,
    pub tolerance: Tolerance,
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

    /// Enqueues a comparison.
    pub fn submit(&self, gpu: &Gpu, comparison: &Comparison) -> Result<Ticket> {
        let &Comparison { verifier, got, region, expected, tolerance, allowed } = comparison;
        let sequence = self.issued.get() + 1;
        self.issued.set(sequence);
        let (epsilon, floor) = match tolerance.for_output(got.tensor.dtype) {
            Tolerance::Relative { epsilon, floor } => (epsilon, floor),
            _ => (0.0, 0.0),
        };
        // cuBLASLt's result has errors of its own, and was rounded to the output's type.
        let inexact = verifier == Verifier::Cublas && tolerance == Tolerance::Derived;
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
            tally: self.tally.region().address,
            report: self.mailbox_address + sequence % REPORTS * size_of::<Report>() as u64,
            sequence,
        };
        gpu.launch_over(Program::Compare, got.tensor.elements(), &compare)?;
        gpu.launch_over(Program::ScanGuards, region.bytes.div_ceil(16), &compare)?;
        gpu.launch(Program::Publish, 1, 32, &compare)?;
        Ok(Ticket { mailbox: self.mailbox.clone(), sequence, verifier, output_offset: got.address - region.address })
    }
}

/// A comparison that has been enqueued. Any thread may read it, until a few thousand more have run.
#[derive(Clone)]
pub struct Ticket {
    mailbox: Arc<Mailbox>,
    sequence: u64,
    verifier: Verifier,
    /// From the start of the guard band to the first element.
    output_offset: u64,
}

impl Ticket {
    /// The findings, once the GPU has got that far. It makes no call to the driver.
    pub fn read(&self) -> Option<Verification> {
        // SAFETY: the slot lies in the ring, any bits are a valid report, and the kernel writes the
        // sequence number last, after a fence.
        let Report { tally, samples, sample, .. } = unsafe {
            let slot = self.mailbox.reports.add((self.sequence % REPORTS) as usize);
            if AtomicU64::from_ptr(&raw mut (*slot).sequence).load(Ordering::Acquire) != self.sequence {
                return None;
            }
            slot.read_volatile()
        };
        let mismatches = sample.into_iter().take(samples as usize).collect();
        let bounds = [tally.inverted_lowest.map(|inverted| !inverted), tally.highest];
        let squares = [tally.error_squares, tally.reference_squares];
        Some(Verification {
            checks: vec![Check::new(self.verifier, tally.wrong, mismatches, bounds, squares)],
            stray_writes: tally.stray,
            first_stray_byte: (tally.stray > 0).then(|| !tally.inverted_first_stray as i64 - self.output_offset as i64),
            fingerprint: tally.fingerprint,
        })
    }

    /// Waits for the stream, and gives the findings.
    pub fn wait(&self, gpu: &Gpu) -> Result<Verification> {
        gpu.finish()?;
        self.read().ok_or_else(|| crate::engine::Error::Invalid("a comparison's report was read too late".into()))
    }
}
