//! Compresses a matrix that is 2:4-sparse.

use falchion_core::SideData;
use falchion_core::params::{Compress, Divisor};
use falchion_core::sparse::{PATCH_BYTES, PATCH_THREADS};

use super::State;
use crate::driver::{self, Prepared, lock};
use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::op::input::check_room;
use crate::op::spgemm::{PATCH, check_type};
use crate::plan::{Arguments, Launch, Needs, Scratch};
use crate::{BufferMut, Error, Handle, Matrix, OnStream, Result, Shape, SparseMatrix};

impl Handle {
    /// Compresses `dense`, of any layout, into the first [`SparseMatrix::bytes`] of `target`.
    ///
    /// Of every four columns, counted from the first, a row may have up to two that are not zero. -0 is a
    /// zero, and NaN is not. The call waits for the stream to learn that, so it cannot be captured into a graph.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], which names the first place where `dense` is not 2:4; `target` is then
    /// unchanged. [`Error::Unsupported`] without a sparse kernel for this GPU, or [`Error::Driver`].
    pub fn compress(&self, dense: &Matrix<'_>, target: &mut impl BufferMut<u8>) -> Result<()> {
        self.on(self.stream()).compress(dense, target)
    }

    /// The same into the memory at a device address, which must be a multiple of 16.
    ///
    /// # Errors
    /// As [`compress`](Self::compress).
    ///
    /// # Safety
    /// As [`Workspace::from_raw`](crate::Workspace::from_raw).
    #[expect(unsafe_code)]
    pub unsafe fn compress_raw(&self, dense: &Matrix<'_>, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.on(self.stream()).compress_raw(dense, address, bytes) }
    }
}

impl OnStream<'_> {
    /// [`Handle::compress`] on this stream.
    ///
    /// # Errors
    /// As there.
    pub fn compress(self, dense: &Matrix<'_>, target: &mut impl BufferMut<u8>) -> Result<()> {
        self.compress_into(dense, &Memory::exclusive(self.stream, target))
    }

    /// [`Handle::compress_raw`] on this stream.
    ///
    /// # Errors
    /// As there.
    ///
    /// # Safety
    /// As there.
    #[expect(unsafe_code)]
    pub unsafe fn compress_raw(self, dense: &Matrix<'_>, address: u64, bytes: usize) -> Result<()> {
        self.compress_into(dense, &Memory::raw(address, bytes as u64))
    }

    fn compress_into(self, dense: &Matrix<'_>, target: &Memory<'_>) -> Result<()> {
        let (Shape { rows, columns, batch_count, .. }, stream) = (dense.shape, self.stream);
        check_type(dense.dtype, "dense")?;
        dense.check("dense")?;
        ensure!(batch_count == 1, "dense", "it is a batch of {batch_count}; compress one matrix at a time");
        check_room(target, PATCH.matrix_bytes(rows, columns), [rows, columns], "target")?;
        let mut uses = Uses::new(stream);
        let (source, target) = (uses.admit(&dense.memory, "dense")?, uses.admit(target, "target")?);
        if dense.shape.is_empty() {
            return Ok(());
        }
        let helper = self.handle.dispatcher().helper(SideData::Metadata)?;
        self.bind()?;
        ensure!(!driver::is_capturing(stream)?, "self", "its stream is being captured; compress before that");

        let blocks = (SparseMatrix::bytes(rows, columns) / PATCH_BYTES as usize) as u32;
        let params = Compress {
            dense: dense.operand().params(source),
            rows: rows as u32,
            columns: columns as u32,
            patches_across: Divisor::new(PATCH.grid(rows, columns)[1] as u32),
            ..Compress::default()
        };
        let launch = |patches, fault| {
            Launch::of_helper(helper, blocks, PATCH_THREADS, Arguments::new(Compress { patches, fault, ..params }))
        };
        let State { functions, lanes, .. } = &mut *lock(&self.handle.state);
        let needs = Needs { workspace_bytes: size_of::<u64>(), ..Needs::default() };
        uses.during(|| {
            #[expect(unsafe_code)]
            // SAFETY: both views were checked above for their extents and for this stream, and the fault is in
            // the handle's own workspace.
            lanes.with(stream, needs, |Scratch { workspace: fault, .. }, lane| unsafe {
                driver::set_bytes(stream, fault, u8::MAX, size_of::<u64>())?;
                Prepared::new(launch(0, fault), functions)?.enqueue(stream, lane)?;
                match driver::read_when_done(stream, fault)? {
                    u64::MAX => Prepared::new(launch(target, fault), functions)?.enqueue(stream, lane),
                    place => Err(not_sparse(place, columns as u64)),
                }
            })
        })
    }
}

fn not_sparse(fault: u64, columns: u64) -> Error {
    let (row, first) = (fault >> 32, fault & u64::from(u32::MAX));
    let last = (first + 3).min(columns - 1);
    let reason = format!(
        "it is not 2:4-sparse: row {row} has more than two non-zeros in columns {first} to {last}, counting from 0; \
         prune it first"
    );
    Error::InvalidArgument { argument: "dense", reason }
}
