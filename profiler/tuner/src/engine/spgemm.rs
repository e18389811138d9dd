//! Sparse GEMM. A is pruned where it lies, so GEMM's references and baselines serve, and only falchion reads
//! the compressed copy.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use std::fmt;

use falchion::{Choice, DataType, Gemm, Kind, Layout, SparseMatrix, Types};
use serde::{Deserialize, Serialize};

use super::gemm::{Case, Role};
use super::gpu::Gpu;
use super::measure::Accuracy;
use super::reference::{Expected, Operands, Reference};
use super::slot::{Contents, Slot};
use super::tensor::{DeviceTensor, Tensor};
use super::workload::{Baseline, Locate, Verb};
use super::{Bench, Error, Result, Workload};

const COMPRESSED: Role = Role::Named("CompressedA");

/// A GEMM whose A is 2:4-sparse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sparse(Case);

impl Sparse {
    /// `dense` with its first A pruned, which then serves the whole batch.
    pub fn new(mut dense: Case) -> Self {
        dense.a.batch_stride = (dense.batch_count != 1).then_some(0);
        Self(dense)
    }

    fn sides(&self) -> [usize; 2] {
        [self.0.m, self.0.k].map(|side| side.try_into().unwrap_or(usize::MAX))
    }

    fn compressed_bytes(&self) -> u64 {
        let [m, k] = self.sides();
        SparseMatrix::bytes(m, k) as u64
    }
}

impl fmt::Display for Sparse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "2:4 {}", self.0)
    }
}

impl Workload for Sparse {
    fn signature(&self) -> (Kind, Types) {
        (Kind::SparseGemm, self.0.signature().1)
    }

    fn check(&self) -> Result<()> {
        match self.0.a.dtype {
            DataType::F16 | DataType::Bf16 => self.0.check(),
            other => Err(Error::Invalid(format!("A is {other}, but spgemm takes f16 or bf16"))),
        }
    }

    fn slots(&self) -> Vec<Slot> {
        let bytes = Tensor::packed(DataType::U8, Layout::Row, [1, 1, self.compressed_bytes()]);
        self.0.slots().into_iter().chain([Slot::new(COMPRESSED, bytes, Contents::Prepared)]).collect()
    }

    fn flops(&self) -> f64 {
        self.0.flops()
    }

    fn bytes(&self) -> f64 {
        // Half of A's two-byte values, and half a byte for every four.
        self.0.bytes() - self.0.slots()[0].bytes() * 7.0 / 16.0
    }

    fn is_exact(&self) -> bool {
        self.0.is_exact()
    }

    fn prepare(&self, bench: &Bench) -> Result<()> {
        let [batch, compressed] = [Role::A, COMPRESSED].map(|role| bench.operand(role, 0).expect("it has a slot"));
        if batch.tensor.elements() == 0 {
            return Ok(());
        }
        let dense @ DeviceTensor { tensor, address } = DeviceTensor { tensor: batch.tensor.distinct(), ..batch };
        let prune = [address, tensor.rows, tensor.columns, tensor.offset([0, 1, 0]), tensor.offset([0, 0, 1])];
        bench.gpu().launch_over(c"prune", tensor.elements().div_ceil(4), &prune)?;
        let (handle, bytes) = (bench.session().handle(), self.compressed_bytes() as usize);
        // SAFETY: the two lie apart in the bench's memory, which is used on the handle's stream alone.
        let outcome = unsafe { handle.compress_raw(&dense.matrix(), compressed.address, bytes) };
        outcome.map_err(|error| bench.gpu().blame(error.into()))
    }

    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        let (address, [m, k]) = (|role| locate(role).expect("each operand has a slot").address, self.sides());
        // SAFETY: the caller's promise.
        verb(&unsafe {
            let a = SparseMatrix::from_raw(address(COMPRESSED), self.0.a.dtype, m, k);
            let find = |role, tensor| DeviceTensor { tensor, address: address(role) };
            self.0.gemm_from(|_, b, d| Gemm::sparse(a, b, d), find).choice(choice)
        })
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
        self.0.reference(gpu, locate, accuracy)
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        self.0.host_reference(inputs, accuracy)
    }

    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        self.0.baselines(bench)
    }
}
