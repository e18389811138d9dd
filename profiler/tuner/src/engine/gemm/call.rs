//! A case as a call to falchion.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::{Accumulation, Choice, DataType, Gemm, Matrix, MatrixMut, Precision};

use super::weights::PACKED;
use super::{Case, Role, Source};
use crate::engine::tensor::{DeviceTensor, Tensor};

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

    /// The call. `address` is asked for each operand of the case.
    ///
    /// # Safety
    /// If the call is run, each address is that of the operand, as [`falchion::Matrix::from_raw`] requires.
    pub unsafe fn gemm(&self, choice: Choice, address: impl Fn(Role) -> u64) -> Gemm<'_> {
        // SAFETY: the caller's promise.
        unsafe { self.gemm_on(|role, tensor| DeviceTensor { tensor, address: address(role) }) }.choice(choice)
    }

    /// The same on operands that `find` gives, which may have other shapes than the case's own.
    ///
    /// # Safety
    /// As [`Self::gemm`].
    pub unsafe fn gemm_on(&self, find: impl Fn(Role, Tensor) -> DeviceTensor) -> Gemm<'_> {
        let start = |a, b, d| match self.weights {
            None => Gemm::new(a, b, d),
            Some(weights) => {
                let packed = find(PACKED, self.packed_tensor(weights));
                // SAFETY: the caller's promise.
                Gemm::packed(a, unsafe { self.packed_at(weights, packed) }, d)
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.gemm_from(start, &find) }
    }

    /// The same, where `start` makes the bare product of A and B into D.
    ///
    /// # Safety
    /// As [`Self::gemm`].
    pub unsafe fn gemm_from<'a>(
        &'a self,
        start: impl FnOnce(Matrix<'a>, Matrix<'a>, MatrixMut<'a>) -> Gemm<'a>,
        find: impl Fn(Role, Tensor) -> DeviceTensor,
    ) -> Gemm<'a> {
        let operands = self.operands();
        let operand = |index: usize| find(operands[index].0, operands[index].2);
        // SAFETY: the caller's promise.
        let (input, output) = unsafe { (|index| operand(index).matrix(), operand(2).matrix_mut()) };

        let mut gemm = start(input(0), input(1), output).alpha(self.alpha).precision(self.precision());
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
