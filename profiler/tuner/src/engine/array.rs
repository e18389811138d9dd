//! Batches by arrays of addresses. The matrices lie as a strided batch's do, so GEMM's references serve.

use std::fmt;

use falchion::{ArrayGemm, Choice, DataType, Kind, Layout, MatrixArray, Types};
use serde::{Deserialize, Serialize};

use super::gemm::{Case, Epilogue, Role, Source, cublas};
use super::gpu::Gpu;
use super::measure::Accuracy;
use super::reference::{Expected, Operands, Reference};
use super::slot::{Contents, Slot};
use super::tensor::Tensor;
use super::workload::{Baseline, Locate, Verb};
use super::{Bench, Error, Result, Workload};

/// Each operand, and the array of its addresses.
const ARRAYS: [(Role, Role); 3] =
    [(Role::A, Role::Named("ArrayA")), (Role::B, Role::Named("ArrayB")), (Role::D, Role::Named("ArrayD"))];

/// A GEMM whose arrays list its batch from the last matrix to the first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrays(Case);

impl Arrays {
    /// `strided`, with any C in D's place.
    pub fn new(strided: Case) -> Self {
        Self(Case { c: if strided.reads_c() { Source::InPlace } else { Source::Absent }, ..strided })
    }
}

impl fmt::Display for Arrays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "arrays {}", self.0)
    }
}

impl Workload for Arrays {
    fn signature(&self) -> (Kind, Types) {
        (Kind::ArrayGemm, self.0.signature().1)
    }

    fn check(&self) -> Result<()> {
        if self.0.epilogue != Epilogue::default() || self.0.precision() != falchion::Precision::Full {
            return Err(Error::Invalid("array_gemm has only alpha and beta, at full precision".into()));
        }
        self.0.check()
    }

    fn slots(&self) -> Vec<Slot> {
        let bytes = Tensor::packed(DataType::U8, Layout::Row, [1, self.0.batch_count, size_of::<u64>() as u64]);
        self.0.slots().into_iter().chain(ARRAYS.map(|(_, role)| Slot::new(role, bytes, Contents::Prepared))).collect()
    }

    fn flops(&self) -> f64 {
        self.0.flops()
    }

    fn bytes(&self) -> f64 {
        self.0.bytes() + self.0.batch_count as f64 * size_of::<[u64; 3]>() as f64
    }

    fn prepare(&self, bench: &Bench) -> Result<()> {
        self.relocate(bench, 0)
    }

    fn relocate(&self, bench: &Bench, copy: usize) -> Result<()> {
        ARRAYS.into_iter().try_for_each(|roles| {
            let [matrices, array] = <[_; 2]>::from(roles).map(|role| bench.operand(role, copy).expect("it has a slot"));
            let addresses = (0..self.0.batch_count).rev().map(|batch| matrices.element([batch, 0, 0]).address);
            bench.gpu().write(array.address, &Vec::from_iter(addresses))
        })
    }

    #[expect(unsafe_code, reason = "views operands by their addresses")]
    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        let [a, b, d] = [0, 1, 2].map(|index| {
            let [matrices, array] = <[_; 2]>::from(ARRAYS[index]).map(|role| locate(role).expect("it has a slot"));
            let (shape, count) = (matrices.tensor.shape().batched(1, 0), self.0.batch_count as usize);
            let array = MatrixArray::from_raw(array.address, count, matrices.tensor.dtype, shape);
            if [self.0.a, self.0.b, self.0.d][index].is_conjugated { array.conjugated() } else { array }
        });
        let [alpha, beta] = self.0.scalars();
        // SAFETY: the caller's promise, and `relocate` has listed those operands' matrices.
        verb(&unsafe { ArrayGemm::new(a, b, d) }.alpha(alpha).accumulate(beta).choice(choice))
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
        self.0.reference(gpu, locate, accuracy)
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        self.0.host_reference(inputs, accuracy)
    }

    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        Ok(vec![cublas::by_arrays(&self.0, bench.gpu(), ARRAYS.map(|(_, array)| array))?])
    }
}
