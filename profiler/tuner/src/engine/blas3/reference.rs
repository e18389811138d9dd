//! The references write each kind out as a GEMM, element by element. `cuda/blas3_reference.cu` is the GPU's.

use falchion::{Kind, Side};

use super::Case;
use crate::engine::Result;
use crate::engine::complex::{Formula, Routine};
use crate::engine::gemm::reference::GAP;
use crate::engine::gemm::reference::device::{GemmReference, LONG_SLICE};
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{self, Role};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Operands, Reference};
use crate::engine::tensor::{HostTensor, Part, Tensor};
use crate::engine::workload::Locate;

/// What A is: `Structure` in the kernel.
#[repr(u64)]
enum Structure {
    General,
    Triangular,
    Symmetric,
}

/// The kernel's parameter.
#[repr(C)]
struct Parameters {
    gemm: GemmReference,
    structure: Structure,
    stored: Part,
    is_left: u64,
}

impl Case {
    /// The GEMM with the same result. That of a rank-2k update is [A B] · [B A]ᵀ.
    pub(super) fn written_out(&self) -> gemm::Case {
        let [rows, columns] = self.size;
        let size = match self.kind {
            Kind::RankK => [rows, rows, columns],
            Kind::Rank2K => [rows, rows, 2 * columns],
            _ => [rows, columns, self.order()],
        };
        let Self { batch_count, alpha, beta, imaginary, .. } = *self;
        gemm::Case { batch_count, alpha, beta, imaginary, ..gemm::Case::new(size, self.a, self.b, self.d) }
    }

    /// What is computed, if it is complex.
    pub(super) fn formula(&self, accuracy: Option<Accuracy>) -> Option<Formula> {
        let gemm = self.d.dtype.is_complex().then(|| Formula::of(&self.written_out(), accuracy))?;
        let (routine, k, conjugates) = match self.kind {
            Kind::RankK => (Routine::RankK, gemm.k, [gemm.conjugates[0]; 2]),
            Kind::Rank2K => (Routine::Rank2K, gemm.k / 2, gemm.conjugates),
            Kind::Trmm => (Routine::Trmm, gemm.k, gemm.conjugates),
            _ => (Routine::Symm, gemm.k, gemm.conjugates),
        };
        let (stored, is_left) = (self.stored(), (self.side == Side::Left).into());
        Some(Formula { routine, stored, is_left, is_hermitian: self.is_hermitian.into(), conjugates, k, ..gemm })
    }

    /// The operands of [`Self::written_out`].
    pub(super) fn write_out(&self, inputs: &Operands) -> Operands {
        let (a, b) = (&inputs[&Role::A], inputs.get(&Role::B).unwrap_or(&inputs[&Role::A]));
        let beside = |left: &HostTensor, right: &HostTensor, [batch, row, column]: [u64; 3]| {
            column
                .checked_sub(self.size[1])
                .map_or_else(|| left.at([batch, row, column]), |rest| right.at([batch, row, rest]))
        };
        let whole_a = |[batch, row, column]: [u64; 3]| match (self.stored(), row.cmp(&column)) {
            (Part::StrictlyLower | Part::StrictlyUpper, order) if order.is_eq() => 1.0,
            (Part::Lower | Part::StrictlyLower, order) if order.is_ge() => a.at([batch, row, column]),
            (Part::Upper | Part::StrictlyUpper, order) if order.is_le() => a.at([batch, row, column]),
            _ if self.kind == Kind::Symm => a.at([batch, column, row]),
            _ => GAP,
        };
        let element = |role, position @ [batch, row, column]: [u64; 3]| match (self.is_update(), role, self.side) {
            (true, Role::A, _) => beside(a, b, position),
            (true, ..) => beside(b, a, [batch, column, row]),
            (_, Role::A, Side::Left) | (_, Role::B, Side::Right) => whole_a(position),
            _ => b.at(position),
        };
        let gemm::Case { m, n, k, .. } = self.written_out();
        let factor = |role, rows, columns| {
            let tensor = Tensor::packed(self.a.dtype, self.a.layout, [self.batch_count, rows, columns]);
            (role, HostTensor::from_fn(tensor, |_, position| element(role, position)))
        };
        let c = inputs.get(&Role::C).map(|c| (Role::C, c.clone()));
        [factor(Role::A, m, k), factor(Role::B, k, n)].into_iter().chain(c).collect()
    }

    pub(super) fn reference_on_gpu(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Reference> {
        let gemm = self.written_out();
        if let Some(formula) = self.formula(accuracy) {
            return formula.on_gpu(gpu, locate, gemm.output(), accuracy.is_some());
        }
        let model = ErrorModel::new(&gemm, accuracy.unwrap_or(Accuracy::Strict));
        let reference = Reference::allocate(gpu, gemm.output(), accuracy.is_some())?;
        let locate = |role| locate(if (self.kind, role) == (Kind::RankK, Role::B) { Role::A } else { role });
        let product = GemmReference::new(&gemm, &locate, &reference, model)?;
        let parameters = |gemm| Parameters {
            gemm,
            structure: match self.kind {
                Kind::Trmm => Structure::Triangular,
                Kind::Symm => Structure::Symmetric,
                _ => Structure::General,
            },
            stored: self.stored(),
            is_left: (self.side == Side::Left).into(),
        };
        product.launch(gpu, c"blas3_reference", self.batch_count, LONG_SLICE, parameters)?;
        Ok(reference)
    }
}
