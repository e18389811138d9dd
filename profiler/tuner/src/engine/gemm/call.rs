//! A case as a call to falchion.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::__private::precision_of;
use falchion::{Choice, Gemm, Matrix, MatrixMut, Precision, ScaledMatrix};

use super::{Case, Operand, Role, Source};
use crate::engine::tensor::{DeviceTensor, Tensor};

impl Operand {
    /// What the operand stands for, given a view of its memory.
    pub(in crate::engine) fn seen(self, matrix: Matrix<'_>) -> Matrix<'_> {
        if self.is_conjugated { matrix.conjugated() } else { matrix }
    }
}

impl Case {
    /// What the case gives up for speed.
    pub fn precision(&self) -> Precision {
        precision_of(self.a.dtype, self.accum, self.accumulation)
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
        let mut forms = self.forms_of_b().iter().map(|&role| find(role, self.tensor_of_form()));
        // SAFETY: the caller's promise.
        let start = |a, b: Matrix<'static>, d| unsafe {
            if let [of_a, of_b] = self.block_scales()[..] {
                let [of_a, of_b] = [of_a, of_b].map(|(role, _, tensor)| find(role, tensor));
                let (a, blocks) = (ScaledMatrix::new(a, of_a.matrix()), self.blocks_of_form());
                let scaled = |codes: Matrix<'static>, index: u64| {
                    ScaledMatrix::new(codes.transposed(), of_b.rows(index * blocks, blocks).matrix())
                };
                let first = Gemm::scaled(a, scaled(forms.next().map_or(b, |form| form.matrix()), 0), d);
                return forms.fold(first, |gemm, up| gemm.scaled_up(scaled(up.matrix(), 1)));
            }
            match (forms.next(), self.weights) {
                (None, _) => Gemm::new(a, b, d),
                (Some(first), None) => forms.fold(Gemm::new(a, first.matrix(), d), |gemm, up| gemm.up(up.matrix())),
                (Some(first), Some(weights)) => {
                    let packed = |form| self.packed_at(weights, form);
                    forms.map(packed).fold(Gemm::packed(a, packed(first), d), Gemm::packed_up)
                }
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
        start: impl FnOnce(Matrix<'static>, Matrix<'static>, MatrixMut<'static>) -> Gemm<'a>,
        find: impl Fn(Role, Tensor) -> DeviceTensor,
    ) -> Gemm<'a> {
        let operands = self.operands();
        let operand = |index: usize| find(operands[index].0, operands[index].2);
        // SAFETY: the caller's promise.
        let (input, output) = unsafe { (|index| operand(index).matrix(), |index| operand(index).matrix_mut()) };
        let d = match operands.iter().position(|(role, ..)| *role == Role::D) {
            Some(index) => output(index),
            None => MatrixMut::placeholder(self.d.dtype, self.output().shape()),
        };

        let [alpha, beta] = self.scalars();
        let mut gemm =
            start(self.a.seen(input(0)), self.b.seen(input(1)), d).complex_alpha(alpha).precision(self.precision());
        for (index, &(role, ..)) in operands.iter().enumerate() {
            gemm = match (role, self.epilogue.definition()) {
                (Role::C, _) if self.c == Source::InPlace => gemm.complex_accumulate(beta),
                (Role::C, _) => gemm.complex_add(beta, input(index)),
                (Role::Bias, _) => gemm.bias(input(index)),
                (Role::ScaleA, _) => gemm.scale_a(input(index)),
                (Role::ScaleB, _) => gemm.scale_b(input(index)),
                (Role::ScaleD, _) => gemm.scale_d(input(index)),
                (Role::Custom(slot), Some(custom)) => gemm.vector(&custom.vectors[slot].name, input(index)),
                (Role::Matrix(slot), Some(custom)) => gemm.matrix(&custom.matrices[slot].name, input(index)),
                (Role::Output(slot), Some(custom)) => gemm.output(&custom.outputs[slot].name, output(index)),
                (Role::Output(_), None) => gemm.quantised(output(index)),
                _ => gemm,
            };
        }
        gemm = match (self.epilogue.activation, self.epilogue.gate) {
            (Some(activation), Some(pairing)) => gemm.gated(activation, pairing),
            (activation, _) => activation.into_iter().fold(gemm, Gemm::activation),
        };
        if self.epilogue.residual {
            gemm = gemm.residual();
        }
        let Some(custom) = &self.epilogue.custom else { return gemm };
        let scalars = custom.definition().scalars.iter().zip(&custom.scalars);
        scalars.fold(gemm.custom(&custom.definition().name), |gemm, (name, &value)| gemm.scalar(name, value))
    }
}
