//! A case as a call to falchion.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::{Accumulation, Choice, DataType, Dispatcher, Gemm, Matrix, MatrixMut, Plan, Precision, Shape};

use super::{Bench, Case, Role, Source};
use crate::engine::tensor::Tensor;

fn shape(tensor: Tensor) -> Shape {
    // A size that saturates is past the library's limits, and it will say so.
    let size = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
    Shape::new(size(tensor.rows), size(tensor.columns), tensor.layout)
        .leading_dimension(size(tensor.leading_dimension))
        .batched(size(tensor.count), size(tensor.batch_stride))
}

impl Case {
    /// What the case gives up for speed.
    pub fn precision(&self) -> Precision {
        match (self.a.dtype, self.accum, self.accumulation) {
            (DataType::Tf32, ..) => Precision::Tf32,
            (_, DataType::F16, _) => Precision::F16Accumulation,
            (.., Accumulation::Fast) => Precision::FastFp8Accumulation,
            _ => Precision::Full,
        }
    }

    /// What the dispatcher would do. It needs no GPU.
    pub fn plan(&self, dispatcher: &Dispatcher, choice: Choice) -> falchion::Result<Plan> {
        // SAFETY: the call is only planned. Its addresses just have the operands' alignments.
        dispatcher.plan(&unsafe { self.gemm(choice, |_, offset_bytes| Some(offset_bytes)) })
    }

    /// Lends the call with aligned placeholders for operands, which can be planned but not run.
    pub fn with_placeholders<R>(&self, choice: Choice, inspect: impl FnOnce(&Gemm) -> R) -> falchion::Result<R> {
        // SAFETY: no address is given.
        Ok(inspect(&unsafe { self.gemm(choice, |_, _| None) }))
    }

    /// The call. `address` is told each operand's role and offset, and answers `None` for a placeholder.
    ///
    /// # Safety
    /// If the call is run, each address is that of the operand, as [`Matrix::from_raw`] requires.
    pub unsafe fn gemm(&self, choice: Choice, address: impl Fn(Role, u64) -> Option<u64>) -> Gemm<'_> {
        let operands = self.operands();
        let parts = |index: usize| {
            let (role, operand, tensor) = operands[index];
            (address(role, operand.offset_bytes()), tensor.dtype, shape(tensor))
        };
        let input = |index| match parts(index) {
            // SAFETY: the caller's promise.
            (Some(address), dtype, shape) => unsafe { Matrix::from_raw(address, dtype, shape) },
            (None, dtype, shape) => Matrix::placeholder(dtype, shape),
        };
        let output = match parts(2) {
            // SAFETY: the caller's promise.
            (Some(address), dtype, shape) => unsafe { MatrixMut::from_raw(address, dtype, shape) },
            (None, dtype, shape) => MatrixMut::placeholder(dtype, shape),
        };

        let mut gemm =
            Gemm::new(input(0), input(1), output).alpha(self.alpha).precision(self.precision()).choice(choice);
        let custom = self.epilogue.custom.as_ref();
        for (index, &(role, ..)) in operands.iter().enumerate() {
            gemm = match (role, custom) {
                (Role::C, _) if self.c == Source::InPlace => gemm.accumulate(self.beta),
                (Role::C, _) => gemm.add(self.beta, input(index)),
                (Role::Bias, _) => gemm.bias(input(index)),
                (Role::ScaleA, _) => gemm.scale_a(input(index)),
                (Role::ScaleB, _) => gemm.scale_b(input(index)),
                (Role::ScaleD, _) => gemm.scale_d(input(index)),
                (Role::Custom(slot), Some(custom)) => gemm.vector(&custom.vectors[slot].0, input(index)),
                _ => gemm,
            };
        }
        if let Some(activation) = self.epilogue.activation {
            gemm = gemm.activation(activation);
        }
        if self.epilogue.residual {
            gemm = gemm.residual();
        }
        let Some(custom) = custom else { return gemm };
        custom.scalars.iter().fold(gemm.custom(&custom.name), |gemm, (name, value)| gemm.scalar(name, *value))
    }
}

impl Bench<'_> {
    /// The call on one copy of the operands.
    pub(super) fn gemm(&self, choice: Choice, copy: usize) -> Gemm<'_> {
        // SAFETY: the operands lie apart in the bench's memory, which is used on the handle's stream
        // alone and freed in its order.
        unsafe { self.case().gemm(choice, |role, _| Some(self.operand(role, copy)?.address)) }
    }
}
