//! A case's quantised weights. The dense B is drawn and quantised, and then holds what that dequantises to. So GEMM's
//! references and baselines serve, and only falchion reads the packed copy.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::{Checkpoint, DataType, Layout, PackedMatrix, PackedShape, Quantisation, Weights};

use super::{Case, Role};
use crate::engine::slot::{Contents, Slot};
use crate::engine::tensor::{DeviceTensor, Tensor};
use crate::engine::{Bench, Result};

pub(super) const PACKED: Role = Role::Named("PackedB");

impl Case {
    fn packed_shape(&self, weights: Weights, count: u64) -> PackedShape {
        let [n, k, count] = [self.n, self.k, count].map(|size| size.try_into().unwrap_or(usize::MAX));
        PackedShape::new(weights, n, k).batched(count)
    }

    /// It has a line of bytes for each matrix of B.
    pub(super) fn packed_tensor(&self, weights: Weights) -> Tensor {
        let size = [self.batch_count, 1, self.packed_shape(weights, 1).bytes() as u64];
        let tensor = Tensor::packed(DataType::U8, Layout::Row, size);
        Tensor { batch_stride: if self.b.batch_stride == Some(0) { 0 } else { tensor.batch_stride }, ..tensor }
    }

    pub(super) fn packed_slot(&self, weights: Weights) -> Slot {
        Slot::new(PACKED, self.packed_tensor(weights), Contents::Prepared)
    }

    /// # Safety
    /// As [`PackedMatrix::from_raw`].
    pub(super) unsafe fn packed_at(&self, weights: Weights, packed: DeviceTensor) -> PackedMatrix<'static> {
        // SAFETY: the caller's promise.
        unsafe { PackedMatrix::from_raw(packed.address, self.packed_shape(weights, packed.tensor.distinct().count)) }
    }

    /// Writes the packed B if it has one, and gives the dense one its values. `own` gives the bench's role for each.
    pub fn quantise(&self, bench: &Bench, own: impl Fn(Role) -> Role) -> Result<()> {
        let Some(weights) = self.weights else { return Ok(()) };
        let [batch, packed] = [Role::B, PACKED].map(|role| bench.operand(own(role), 0).expect("it has a slot"));
        let dense = DeviceTensor { tensor: batch.tensor.distinct(), ..batch };
        if dense.tensor.elements() == 0 {
            return Ok(());
        }
        let (handle, stream) = (bench.session().handle(), bench.gpu().stream());
        // SAFETY: the two lie apart in the bench's memory, which is used on the handle's stream alone.
        let fill = || unsafe {
            let checkpoint = Checkpoint::nearest(dense.matrix().transposed(), Quantisation::new(weights))?;
            handle.on(stream).pack_raw(&checkpoint, packed.address, checkpoint.shape().bytes())?;
            handle.dequantise(&self.packed_at(weights, packed), dense.matrix_mut().transposed())
        };
        fill().map_err(|error| bench.gpu().blame(error.into()))
    }
}
