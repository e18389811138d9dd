//! A case as the engine sees it.

use falchion::__private::precision_of;
use falchion::{Accumulation, Blas3, Choice, DataType, Diagonal, Fill, Kind, Types};

use super::{Case, cublas};
use crate::engine::gemm::{Operand, Role, Source};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Expected, Operands, Reference};
use crate::engine::slot::{Contents, Slot};
use crate::engine::tensor::Part;
use crate::engine::workload::{Baseline, Locate, Verb};
use crate::engine::{Bench, Error, Result, Workload};

impl Case {
    /// The elements of the triangle that are in memory.
    pub(super) fn stored(&self) -> Part {
        match (self.fill, self.kind == Kind::Trmm && self.diagonal == Diagonal::Unit) {
            (Fill::Lower, false) => Part::Lower,
            (Fill::Upper, false) => Part::Upper,
            (Fill::Lower, true) => Part::StrictlyLower,
            (Fill::Upper, true) => Part::StrictlyUpper,
        }
    }
}

impl Workload for Case {
    fn signature(&self) -> (Kind, Types) {
        let (a, d) = (self.a.dtype, self.d.dtype);
        (self.kind, Types { a, b: a, accum: d, d })
    }

    fn check(&self) -> Result<()> {
        let (a, d) = (self.a.dtype, self.d.dtype);
        if !matches!(a.storage().real(), DataType::F32 | DataType::F64) || self.b.dtype != a || d != a.storage() {
            return Err(Error::Invalid(format!(
                "{} takes f32, tf32 or bf16x6 into f32, or f64, cf32 or cf64 throughout, not {a} into {d}",
                self.kind
            )));
        }
        self.slots().iter().try_for_each(Slot::check)
    }

    fn slots(&self) -> Vec<Slot> {
        let (general, triangle) = ((self.size, Part::Whole), ([self.order(); 2], self.stored()));
        let (of_a, of_d) = if self.is_update() { (general, triangle) } else { (triangle, general) };
        let slot = |role, operand: Operand, ([rows, columns], part): ([u64; 2], Part), contents| Slot {
            offset: operand.offset,
            part,
            ..Slot::new(role, operand.tensor([self.batch_count, rows, columns]), contents)
        };
        let (b, c, d) = match self.c {
            _ if self.overwrites_b() => (self.d, None, Contents::InPlace(Role::B)),
            Source::InPlace => (self.b, Some(self.d), Contents::InPlace(Role::C)),
            Source::Separate(c) => (self.b, Some(c), Contents::Output),
            Source::Absent => (self.b, self.reads_c().then_some(self.d), Contents::Output),
        };
        let slots = [
            Some(slot(Role::A, self.a, of_a, Contents::Drawn)),
            (self.kind != Kind::RankK).then(|| slot(Role::B, b, general, Contents::Drawn)),
            c.map(|c| slot(Role::C, c, of_d, Contents::Drawn)),
            Some(slot(Role::D, self.d, of_d, d)),
        ];
        slots.into_iter().flatten().collect()
    }

    fn flops(&self) -> f64 {
        let (order, [rows, columns]) = (self.order() as f64, self.size.map(|size| size as f64));
        let terms = match self.kind {
            Kind::Symm => 2.0 * order,
            Kind::Rank2K => 2.0 * (order + 1.0),
            _ => order + 1.0,
        };
        self.batch_count as f64 * rows * columns * terms * f64::from(self.d.dtype.parts().pow(2))
    }

    fn bytes(&self) -> f64 {
        let share = |slot: &Slot| if slot.part == Part::Whole { 1.0 } else { 0.5 + 0.5 / self.order().max(1) as f64 };
        let touched = self.slots().into_iter().filter(|slot| slot.role != Role::C || self.reads_c());
        touched.map(|slot| slot.bytes() * share(&slot)).sum()
    }

    #[expect(unsafe_code, reason = "views operands by their addresses")]
    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        let (Self { side, fill, diagonal, .. }, [alpha, beta]) = (self.clone(), self.scalars());
        let precision = precision_of(self.a.dtype, self.d.dtype, Accumulation::Full);
        let operand = |role| locate(role).expect("each operand has a slot");
        // SAFETY: the caller's promise.
        let (input, d) = (|role| unsafe { operand(role).matrix() }, unsafe { operand(Role::D).matrix_mut() });
        let (a, b) = (self.a.seen(input(Role::A)), || self.b.seen(input(Role::B)));
        let operation = match self.kind {
            Kind::RankK => Blas3::rank_k(fill, a, d),
            Kind::Rank2K => Blas3::rank_2k(fill, a, b(), d),
            Kind::Symm => Blas3::symm(side, fill, a, b(), d),
            _ if self.overwrites_b() => Blas3::trmm_in_place(side, fill, diagonal, a, d),
            _ => Blas3::trmm(side, fill, diagonal, a, b(), d),
        };
        let operation = match locate(Role::C) {
            Some(_) if self.c == Source::InPlace => operation.complex_accumulate(beta),
            Some(_) => operation.complex_add(beta, input(Role::C)),
            None => operation,
        };
        let operation = if self.is_hermitian { operation.hermitian() } else { operation };
        verb(&operation.complex_alpha(alpha).precision(precision).choice(choice))
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
        Ok(vec![self.reference_on_gpu(gpu, locate, accuracy)?])
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        match self.formula(Some(accuracy)) {
            Some(formula) => Ok(vec![formula.on_host(inputs, self.written_out().output())]),
            None => self.written_out().host_reference(&self.write_out(inputs), accuracy),
        }
    }

    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        Ok(vec![cublas::baseline(self, bench.gpu())?])
    }
}
