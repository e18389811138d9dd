//! Packs quantised weights, and turns them back.

use falchion_core::SideData;
use falchion_core::weights::PACK_THREADS;

use super::State;
use crate::driver::{self, Prepared, lock};
use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::op::weights::Passes;
use crate::plan::{Arguments, Launch, Needs};
use crate::{BufferMut, Checkpoint, Handle, MatrixMut, OnStream, PackedMatrix, PackedShape, Result};

impl Handle {
    /// Packs a checkpoint's weights into the first [`PackedShape::bytes`] of `target`, with no change of value.
    ///
    /// With [act-order](Checkpoint::g_idx), the call waits for the stream, so it cannot be captured into a graph.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument), [`Error::Unsupported`](crate::Error::Unsupported)
    /// without a kernel of that packing for this GPU, or [`Error::Driver`](crate::Error::Driver).
    pub fn pack(&self, checkpoint: &Checkpoint<'_>, target: &mut impl BufferMut<u8>) -> Result<()> {
        self.on(self.stream()).pack(checkpoint, target)
    }

    /// Writes the weights' values to `dense`. In f16 or bf16, they are those that a product of that type multiplies.
    ///
    /// # Errors
    /// As [`pack`](Self::pack).
    pub fn dequantise(&self, packed: &PackedMatrix<'_>, dense: MatrixMut<'_>) -> Result<()> {
        self.on(self.stream()).dequantise(packed, dense)
    }
}

impl OnStream<'_> {
    /// [`Handle::pack`] on this stream.
    ///
    /// # Errors
    /// As there.
    pub fn pack(self, checkpoint: &Checkpoint<'_>, target: &mut impl BufferMut<u8>) -> Result<()> {
        self.pack_into(checkpoint, &Memory::exclusive(self.stream, target))
    }

    /// The same into the memory at a device address, which must be a multiple of 16.
    ///
    /// # Errors
    /// As there.
    ///
    /// # Safety
    /// As [`Workspace::from_raw`](crate::Workspace::from_raw).
    #[expect(unsafe_code)]
    pub unsafe fn pack_raw(self, checkpoint: &Checkpoint<'_>, address: u64, bytes: usize) -> Result<()> {
        self.pack_into(checkpoint, &Memory::raw(address, bytes as u64))
    }

    fn pack_into(self, checkpoint: &Checkpoint<'_>, target: &Memory<'_>) -> Result<()> {
        checkpoint.shape().check_room(target, "target")?;
        let mut uses = Uses::new(self.stream);
        let patches = uses.admit(target, "target")?;
        let passes = checkpoint.passes(patches, |tensor, name| uses.admit(&tensor.memory, name))?;
        self.launch_packer(checkpoint.shape(), &passes, uses)
    }

    /// [`Handle::dequantise`] on this stream.
    ///
    /// # Errors
    /// As there.
    pub fn dequantise(self, packed: &PackedMatrix<'_>, dense: MatrixMut<'_>) -> Result<()> {
        let mut uses = Uses::new(self.stream);
        let passes = packed.passes(&dense, |memory, name| uses.admit(memory, name))?;
        self.launch_packer(packed.shape(), &passes, uses)
    }

    fn launch_packer(self, shape: PackedShape, passes: &Passes<'_>, uses: Uses<'_>) -> Result<()> {
        let (Self { handle, stream }, &Passes { order, range_bytes, .. }) = (self, passes);
        let helper = handle.dispatcher().helper(SideData::Scales(shape.weights()))?;
        if passes.blocks == 0 {
            return Ok(());
        }
        self.bind()?;
        let may_wait = order.is_empty() || !driver::is_capturing(stream)?;
        ensure!(may_wait, "self", "its stream is being captured; pack weights with act-order before that");
        let State { functions, lanes, .. } = &mut *lock(&handle.state);
        uses.during(|| {
            #[expect(unsafe_code)]
            // SAFETY: `passes` checked the views for their extents, and they were admitted for this stream. The ranges
            // are in the handle's own workspace.
            lanes.with(stream, Needs { workspace_bytes: range_bytes, ..Needs::default() }, |scratch, lane| unsafe {
                if !order.is_empty() {
                    driver::write_and_wait(stream, passes.params.order, order)?;
                }
                if range_bytes > 0 {
                    driver::set_bytes(stream, scratch.workspace, 0, range_bytes)?;
                }
                passes.each(scratch.workspace).try_for_each(|params| {
                    let launch = Launch::of_helper(helper, passes.blocks, PACK_THREADS, Arguments::new(params));
                    Prepared::new(launch, functions)?.enqueue(stream, lane)
                })
            })
        })
    }
}
