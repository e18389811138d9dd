//! A case as the engine sees it.

use std::rc::Rc;

use falchion::{Activation, Choice, DataType, Kind, Pairing, Types};

use super::cublaslt::Product;
use super::tolerance::ErrorModel;
use super::{Case, Epilogue, Role, Source, cublas, reference};
use crate::engine::complex::{Formula, Imaginary};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Expected, Operands, Reference};
use crate::engine::slot::{Contents, Slot};
use crate::engine::workload::{Baseline, Locate, Verb};
use crate::engine::{Bench, Error, Result, Workload};

/// Sums of this many small integers stay far below 2048, past which f16 skips whole numbers.
const LONGEST_EXACT_F16_SUM: u64 = 3000;

impl Workload for Case {
    fn signature(&self) -> (Kind, Types) {
        (Kind::Gemm, Types { a: self.a.dtype, b: self.b.dtype, accum: self.accum, d: self.d.dtype })
    }

    fn check(&self) -> Result<()> {
        let refuse = |why: String| Err(Error::Invalid(why));
        if !(self.alpha.is_finite() && self.beta.is_finite()) {
            return refuse(format!("alpha is {} and beta is {}; both must be finite", self.alpha, self.beta));
        }
        if self.d.dtype.is_complex() && self.epilogue != Epilogue::default() {
            return refuse("a complex product has only alpha and beta; leave the epilogue out".into());
        }
        if !self.d.dtype.is_complex() && self.imaginary != Imaginary::default() {
            return refuse(format!("alpha or beta is complex, but D is {}; use cf32 or cf64", self.d.dtype));
        }
        if [self.a, self.b].iter().any(|operand| operand.dtype.is_complex() != self.d.dtype.is_complex()) {
            return refuse("A, B and D must be all complex or all real".into());
        }
        if matches!(self.c, Source::Separate(c) if c.dtype != self.c_type()) {
            return refuse(format!("C must have D's type or its spec's, which is {}", self.c_type()));
        }
        let run = self.pairing().map_or(1, Pairing::run);
        if !self.n.is_multiple_of(run as u64) {
            return refuse(format!("n is {}, but the epilogue's pairs need a multiple of {run}", self.n));
        }
        let is_half = matches!(self.a.dtype, DataType::F16 | DataType::Bf16) && self.b.dtype == self.a.dtype;
        if self.weights.is_some() && !is_half {
            return refuse(format!(
                "A is {} and B is {}, but quantised weights take both as f16 or bf16",
                self.a.dtype, self.b.dtype
            ));
        }
        if self.scales.is_some() && !(self.a.dtype.is_fp8() && self.b.dtype.is_fp8()) {
            return refuse(format!("A is {} and B is {}, but block scales go with fp8", self.a.dtype, self.b.dtype));
        }
        let staged = if self.a.dtype == DataType::F16 { DataType::F16 } else { DataType::Bf16 };
        if self.epilogue.is_quantised && (self.d.dtype != staged || self.c == Source::InPlace) {
            return refuse(format!(
                "a quantised result is rounded to {staged} first; give that as D's type, and C apart"
            ));
        }
        self.slots().iter().try_for_each(Slot::check)
    }

    fn slots(&self) -> Vec<Slot> {
        let contents = |role: Role| match (role, self.c) {
            (Role::D, Source::InPlace) => Contents::InPlace(Role::C),
            _ if role.is_output() => Contents::Output,
            _ => Contents::Drawn,
        };
        let operands = self.operands().into_iter();
        operands
            .map(|(role, operand, tensor)| Slot { offset: operand.offset, ..Slot::new(role, tensor, contents(role)) })
            .chain(self.slots_of_forms())
            .collect()
    }

    fn flops(&self) -> f64 {
        let per_term = 2.0 * f64::from(self.a.dtype.parts().pow(2));
        [self.m, self.n, self.k, self.batch_count].iter().fold(per_term, |product, &size| product * size as f64)
    }

    fn bytes(&self) -> f64 {
        let is_read = |role| (role != Role::C || self.reads_c()) && (role != Role::B || self.forms_of_b().is_empty());
        self.slots().iter().filter(|slot| is_read(slot.role)).map(Slot::bytes).sum()
    }

    fn is_exact(&self) -> bool {
        matches!(self.epilogue.activation, None | Some(Activation::Relu))
            && !self.epilogue.has_expression()
            && self.weights.is_none()
            && (self.accum != DataType::F16 || self.k <= LONGEST_EXACT_F16_SUM)
    }

    fn prepare(&self, bench: &Bench) -> Result<()> {
        self.prepare_b(bench, |role| role)
    }

    #[expect(unsafe_code, reason = "views operands by their addresses")]
    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        // SAFETY: the caller's promise.
        verb(&unsafe { self.gemm(choice, |role| locate(role).expect("each operand has a slot").address) })
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
        if self.d.dtype.is_complex() {
            return Ok(vec![Formula::of(self, accuracy).on_gpu(gpu, locate, self.output(), accuracy.is_some())?]);
        }
        let targets = reference::device::allocate(gpu, self, &self.outputs(), accuracy)?;
        reference::device::compute(gpu, (self, 0), locate, &targets, accuracy).map(|()| targets)
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        if self.d.dtype.is_complex() {
            return Ok(vec![Formula::of(self, Some(accuracy)).on_host(inputs, self.output())]);
        }
        Expected::compute((self, 0), inputs, ErrorModel::new(self, accuracy))
    }

    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        let product = Rc::new(Product::new(bench.session().cublaslt()?, self, &|role| bench.operand(role, 0))?);
        let in_place = self.c == Source::InPlace;
        let baseline = |algorithm| {
            let product = product.clone();
            Baseline::new("cublasLtMatmul", move |bench, copy| {
                let locate = |role| bench.operand(if in_place && role == Role::C { Role::D } else { role }, copy);
                product.enqueue(bench.gpu(), algorithm, &locate)
            })
        };
        let strided = self.d.dtype.is_complex().then(|| cublas::by_strides(self, bench.gpu()).ok());
        Ok((0..product.algorithms.len()).map(baseline).chain(strided.flatten()).collect())
    }
}
