//! The forms of B that only falchion reads: quantised, as two matrices, or both. They are made from the dense B, which
//! then holds what they dequantise to. So GEMM's references and baselines serve.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::{Checkpoint, DataType, Layout, PackedMatrix, PackedShape, Quantisation, Weights};

use super::{Case, Halves, Role};
use crate::engine::slot::{Contents, Slot};
use crate::engine::tensor::{DeviceTensor, Tensor};
use crate::engine::{Bench, Result};

const PACKED: Role = Role::Named("PackedB");
const GATE: Role = Role::Named("Gate");
const UP: Role = Role::Named("Up");

impl Case {
    /// The operands that take B's place, in the order of its columns.
    pub(in crate::engine) fn forms_of_b(&self) -> &'static [Role] {
        match (self.halves, self.weights) {
            (Halves::Together, None) => &[],
            (Halves::Together, Some(_)) => &[PACKED],
            _ => &[GATE, UP],
        }
    }

    fn columns_of_form(&self) -> u64 {
        if self.halves == Halves::Together { self.n } else { self.n / 2 }
    }

    fn packed_shape(&self, weights: Weights, count: u64) -> PackedShape {
        let [n, k, count] = [self.columns_of_form(), self.k, count].map(|size| size.try_into().unwrap_or(usize::MAX));
        PackedShape::new(weights, n, k).batched(count)
    }

    /// A packed one has a line of bytes for each matrix of B.
    pub(super) fn tensor_of_form(&self) -> Tensor {
        let Some(weights) = self.weights else { return self.b.tensor([self.batch_count, self.k, self.n / 2]) };
        let size = [self.batch_count, 1, self.packed_shape(weights, 1).bytes() as u64];
        let tensor = Tensor::packed(DataType::U8, Layout::Row, size);
        Tensor { batch_stride: if self.b.batch_stride == Some(0) { 0 } else { tensor.batch_stride }, ..tensor }
    }

    /// In the order of their addresses.
    pub(super) fn slots_of_forms(&self) -> impl Iterator<Item = Slot> {
        let offset = if self.weights.is_some() { 0 } else { self.b.offset };
        let roles = if self.halves == Halves::UpFirst { &[UP, GATE] } else { self.forms_of_b() };
        roles.iter().map(move |&role| Slot { offset, ..Slot::new(role, self.tensor_of_form(), Contents::Prepared) })
    }

    /// # Safety
    /// As [`PackedMatrix::from_raw`].
    pub(in crate::engine) unsafe fn packed_at(&self, weights: Weights, packed: DeviceTensor) -> PackedMatrix<'static> {
        let count = if self.b.batch_stride == Some(0) { packed.tensor.distinct().count } else { packed.tensor.count };
        // SAFETY: the caller's promise.
        unsafe { PackedMatrix::from_raw(packed.address, self.packed_shape(weights, count)) }
    }

    /// Writes those operands. `own` gives the bench's role for each.
    pub fn prepare_b(&self, bench: &Bench, own: impl Fn(Role) -> Role) -> Result<()> {
        let columns = self.columns_of_form();
        for (&role, index) in self.forms_of_b().iter().zip(0..) {
            let [whole, form] = [Role::B, role].map(|role| bench.operand(own(role), 0).expect("it has a slot"));
            let tensor = Tensor { columns, ..whole.tensor.distinct() };
            let dense = DeviceTensor { tensor, ..whole.element([0, 0, index * columns]) };
            match self.weights {
                _ if tensor.elements() == 0 => {}
                None => bench.gpu().launch_over(c"copy", tensor.elements(), &[dense.view(), form.view()])?,
                Some(weights) => self.quantise(bench, weights, dense, form)?,
            }
        }
        Ok(())
    }

    fn quantise(&self, bench: &Bench, weights: Weights, dense: DeviceTensor, packed: DeviceTensor) -> Result<()> {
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
