//! Packs quantised weights, and turns them back.

use falchion_core::params::{PackWeights, Source};
use falchion_core::weights::PACK_THREADS;
use falchion_core::{DataType, SideData, Weights};

use super::State;
use crate::driver::{Prepared, lock};
use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::op::input::check_room;
use crate::op::packed::{params, patch};
use crate::plan::{Arguments, Launch, Needs};
use crate::{BufferMut, Checkpoint, Error, Handle, MatrixMut, OnStream, PackedMatrix, Result, Shape};

impl Handle {
    /// Packs a checkpoint's weights into the first [`PackedMatrix::bytes`] of `target`, with no change of value.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], [`Error::Unsupported`] without a kernel of that packing for this GPU, or
    /// [`Error::Driver`].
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

    /// Writes the weights' records, row after row, into the first [`PackedMatrix::record_bytes`] of `target`. No kernel
    /// owns that layout, and [`Checkpoint::records`] reads it.
    ///
    /// # Errors
    /// As [`pack`](Self::pack).
    pub fn unpack(&self, packed: &PackedMatrix<'_>, target: &mut impl BufferMut<u8>) -> Result<()> {
        self.on(self.stream()).unpack(packed, target)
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
        check_room(target, patch(checkpoint.weights()), checkpoint.size(), "target")?;
        let mut uses = Uses::new(self.stream);
        let params = checkpoint.params(|tensor, name| uses.admit(&tensor.memory, name))?;
        let patches = uses.admit(target, "target")?;
        self.launch_packer(checkpoint.weights(), PackWeights { patches, ..params }, uses)
    }

    /// [`Handle::dequantise`] on this stream.
    ///
    /// # Errors
    /// As there.
    pub fn dequantise(self, packed: &PackedMatrix<'_>, dense: MatrixMut<'_>) -> Result<()> {
        packed.check("packed")?;
        dense.check("dense")?;
        let (Shape { rows, columns, batch_count, .. }, dtype, [down, across]) =
            (dense.0.shape, dense.0.dtype, packed.size);
        let is_float = matches!(dtype, DataType::F16 | DataType::Bf16 | DataType::F32);
        ensure!(is_float, "dense", "it is {dtype}, but it must be f16, bf16 or f32");
        ensure!(batch_count == 1, "dense", "it is a batch of {batch_count}; give one matrix");
        ensure!(
            [rows, columns] == packed.size,
            "dense",
            "it is {rows} x {columns}, but the weights are {down} x {across}"
        );
        let mut uses = Uses::new(self.stream);
        let params = PackWeights {
            patches: uses.admit(&packed.memory, "packed")?,
            dense: dense.0.operand().params(uses.admit(&dense.0.memory, "dense")?),
            ..params(packed.size, Source::Patches, Some(dtype))
        };
        self.launch_packer(packed.weights, params, uses)
    }

    /// [`Handle::unpack`] on this stream.
    ///
    /// # Errors
    /// As there.
    pub fn unpack(self, packed: &PackedMatrix<'_>, target: &mut impl BufferMut<u8>) -> Result<()> {
        packed.check("packed")?;
        let (target, [rows, columns]) = (Memory::exclusive(self.stream, target), packed.size);
        let (Memory { address, bytes, .. }, need) =
            (&target, PackedMatrix::record_bytes(packed.weights, rows, columns) as u64);
        ensure!(need <= *bytes, "target", "the records take {need} bytes, but it holds {bytes}; pass a longer buffer");
        ensure!(address.is_multiple_of(4), "target", "its address {address:#x} is not a multiple of 4");
        let mut uses = Uses::new(self.stream);
        let (patches, records) = (uses.admit(&packed.memory, "packed")?, uses.admit(&target, "target")?);
        self.launch_packer(
            packed.weights,
            PackWeights { patches, records, ..params(packed.size, Source::Patches, None) },
            uses,
        )
    }

    /// The callers have checked every view against the sizes in `params`.
    fn launch_packer(self, weights: Weights, params: PackWeights, uses: Uses<'_>) -> Result<()> {
        let dispatcher = self.handle.dispatcher();
        let (kernel, binary) = dispatcher.helper(SideData::Scales(weights))?;
        let (arch, present) = (kernel.instance().arch, dispatcher.device().compute_capability);
        if !arch.runs_on(present) {
            return Err(Error::Unsupported(format!(
                "packed weights need {arch}, but the GPU is sm_{present}; use dense ones"
            )));
        }
        let [down, across] = patch(weights).grid(params.rows as usize, params.columns as usize);
        if down == 0 || across == 0 {
            return Ok(());
        }
        self.bind()?;
        let launch = Launch {
            binary,
            arch,
            blocks: (down * across) as u32,
            cluster_blocks: 1,
            threads: PACK_THREADS,
            smem_bytes: 0,
            dependent: false,
            arguments: Arguments::new(params),
        };
        let State { functions, lanes, .. } = &mut *lock(&self.handle.state);
        uses.during(|| {
            #[expect(unsafe_code)]
            // SAFETY: the views were checked for their extents, and admitted for this stream.
            lanes.with(self.stream, Needs::default(), |_, lane| unsafe {
                Prepared::new(launch, functions)?.enqueue(self.stream, lane)
            })
        })
    }
}
