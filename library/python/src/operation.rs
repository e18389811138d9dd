//! Joins a description with a call's addresses, and runs it.

#![expect(unsafe_code, reason = "PyTorch's memory and streams arrive as addresses")]

use std::sync::atomic::{AtomicU32, Ordering};

use falchion::{
    Blas3, Choice, Conv, ConvKind, Error, Gemm, GroupRows, GroupedGemm, Handle, Matrix, MatrixMut, OnStream,
    PackedMatrix, Result, SparseMatrix, Workspace,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::description::{self, Form, Geometry, Options, Packing, Role, Word};
use crate::error::exception;
use crate::handles;

/// The multiprocessors that a call may use, or 0 for all.
static MAX_SMS: AtomicU32 = AtomicU32::new(0);

/// Returns the earlier cap.
#[pyfunction]
pub fn set_max_sms(count: u32) -> u32 {
    MAX_SMS.swap(count, Ordering::Relaxed)
}

/// An operation that is ready for any addresses.
#[pyclass(frozen, module = "falchion._native")]
pub struct Operation {
    form: Form,
    /// In the order of a call's addresses.
    operands: Vec<(Word<Role>, description::Matrix)>,
    options: Options,
}

#[pymethods]
impl Operation {
    #[new]
    fn new(form: Form, operands: Vec<(Word<Role>, description::Matrix)>, options: Options) -> PyResult<Self> {
        let operation = Self { form, operands, options };
        let ends = matches!(operation.form, Form::Grouped(_)).then_some(Role::Ends);
        let a = (!matches!(operation.form, Form::Dequantise(_))).then_some(Role::A);
        let b = (!matches!(operation.form, Form::RankK(_))).then_some(Role::B);
        let d = operation.position(&Role::Unstored).is_none().then_some(Role::D);
        match [a, b, ends, d].iter().flatten().all(|role| operation.position(role).is_some()) {
            true => Ok(operation),
            false => Err(PyValueError::new_err("the operation lacks one of its operands")),
        }
    }

    /// Enqueues it and returns 0, or else returns the bytes of workspace that it needs.
    #[pyo3(signature = (device, stream, addresses, workspace = 0, workspace_bytes = 0, /))]
    fn run(
        &self,
        py: Python<'_>,
        device: usize,
        stream: usize,
        addresses: Vec<u64>,
        workspace: u64,
        workspace_bytes: usize,
    ) -> PyResult<usize> {
        self.check(&addresses)?;
        let choice = match MAX_SMS.load(Ordering::Relaxed) {
            0 => Choice::default(),
            count => Choice::default().max_sms(count),
        };
        let workspace = (workspace, workspace_bytes);
        // SAFETY: the package gives PyTorch's current stream, and the addresses of tensors that it described and of a
        // workspace that it allocated. PyTorch reuses their memory only after that stream's work.
        let run = || unsafe {
            handles::on_stream(device, stream, |handle, stream| {
                Call { operation: self, addresses: &addresses, choice, handle, stream, workspace }.run()
            })
        };
        py.detach(run).map_err(exception)
    }
}

impl Operation {
    fn position(&self, role: &Role) -> Option<usize> {
        self.operands.iter().position(|operand| operand.0.0 == *role)
    }

    fn check(&self, addresses: &[u64]) -> PyResult<()> {
        if addresses.len() != self.operands.len() {
            return Err(PyValueError::new_err("the operation needs one address for each operand"));
        }
        let mut stored = self.operands.iter().zip(addresses).filter(|(operand, _)| operand.0.0 != Role::Unstored);
        match stored.any(|(operand, &at)| at == 0 && !operand.1.shape().is_empty()) {
            true => Err(PyValueError::new_err("a tensor has elements but no memory; its storage was freed")),
            false => Ok(()),
        }
    }
}

/// Only [`Operation::run`] makes one, whose caller vouches for the addresses.
struct Call<'a> {
    operation: &'a Operation,
    addresses: &'a [u64],
    choice: Choice,
    handle: &'a Handle,
    stream: OnStream<'a>,
    /// Its address and its size.
    workspace: (u64, usize),
}

impl<'a> Call<'a> {
    fn run(&self) -> Result<usize> {
        let (a, b, d) = (|| self.input(&Role::A), || self.input(&Role::B), || self.result());
        match &self.operation.form {
            &Form::Dense(packing) => self.enqueue(&self.product(packing).choice(self.choice)),
            &Form::Dequantise(packing) => self.stream.dequantise(&self.packed(&Role::B, packing), d()).map(|()| 0),
            Form::Sparse => self.enqueue(&self.gemm(Gemm::sparse(self.sparse(), b(), d())).choice(self.choice)),
            &Form::Grouped(packing) => {
                let rows = GroupRows::DeviceEnds(self.input(&Role::Ends));
                self.enqueue(&GroupedGemm::stacked(self.product(packing), rows).choice(self.choice))
            }
            Form::Conv2d(geometry) => self.enqueue(&self.conv(geometry)),
            Form::Conv3d(geometry) => self.enqueue(&self.conv(geometry)),
            Form::RankK(it) => self.enqueue(&self.blas3(Blas3::rank_k(it.fill.0, a(), d()))),
            Form::Rank2K(it) => self.enqueue(&self.blas3(Blas3::rank_2k(it.fill.0, a(), b(), d()))),
            Form::Symm(it) => self.enqueue(&self.blas3(Blas3::symm(it.side.0, it.fill.0, a(), b(), d()))),
            Form::Trmm(it) => {
                self.enqueue(&self.blas3(Blas3::trmm(it.side.0, it.fill.0, it.diagonal.0, a(), b(), d())))
            }
        }
    }

    fn enqueue(&self, operation: &impl falchion::Operation) -> Result<usize> {
        // SAFETY: see the type.
        let mut workspace = unsafe { Workspace::from_raw(self.workspace.0, self.workspace.1) };
        match self.stream.run_with(operation, &mut workspace) {
            // Nothing was launched, so this must not be 0 even if the plan has just been forgotten.
            Err(Error::InvalidArgument { argument: "workspace", .. }) => {
                Ok(self.handle.plan(operation)?.workspace_bytes().max(1))
            }
            outcome => outcome.map(|()| 0),
        }
    }

    fn operand(&self, role: &Role) -> (u64, description::Matrix) {
        let position = self.operation.position(role).expect("`Operation::new` checked that its form has it");
        (self.addresses[position], self.operation.operands[position].1)
    }

    fn input(&self, role: &Role) -> Matrix<'a> {
        let (address, matrix) = self.operand(role);
        // SAFETY: see the type.
        unsafe { Matrix::from_raw(address, matrix.dtype.0, matrix.shape()) }
    }

    fn optional(&self, role: &Role) -> Option<Matrix<'a>> {
        self.operation.position(role).map(|_| self.input(role))
    }

    fn sparse(&self) -> SparseMatrix<'a> {
        let (address, matrix) = self.operand(&Role::A);
        // SAFETY: see the type.
        unsafe { SparseMatrix::from_raw(address, matrix.dtype.0, matrix.shape().rows(), matrix.shape().columns()) }
    }

    fn packed(&self, role: &Role, packing: Packing) -> PackedMatrix<'a> {
        // SAFETY: see the type.
        unsafe { PackedMatrix::from_raw(self.operand(role).0, packing.shape()) }
    }

    fn product(&self, packing: Option<Packing>) -> Gemm<'a> {
        let (a, d, up) = (self.input(&Role::A), self.result(), self.optional(&Role::Up).into_iter());
        self.gemm(match packing {
            Some(packing) => {
                let up = up.map(|_| self.packed(&Role::Up, packing));
                up.fold(Gemm::packed(a, self.packed(&Role::B, packing), d), Gemm::packed_up)
            }
            None => up.fold(Gemm::new(a, self.input(&Role::B), d), Gemm::up),
        })
    }

    fn output(&self, role: &Role) -> MatrixMut<'a> {
        let (address, matrix) = self.operand(role);
        // SAFETY: see the type.
        unsafe { MatrixMut::from_raw(address, matrix.dtype.0, matrix.shape()) }
    }

    fn result(&self) -> MatrixMut<'a> {
        match self.operation.position(&Role::Unstored).map(|position| self.operation.operands[position].1) {
            Some(matrix) => MatrixMut::placeholder(matrix.dtype.0, matrix.shape()),
            None => self.output(&Role::D),
        }
    }

    fn gemm(&self, mut gemm: Gemm<'a>) -> Gemm<'a> {
        let Operation { operands, options, .. } = self.operation;
        for (Word(role), _) in operands {
            gemm = match role {
                Role::A | Role::B | Role::Up | Role::D | Role::Unstored | Role::Ends => continue,
                Role::C => gemm.add(options.beta, self.input(role)),
                Role::Bias => gemm.bias(self.input(role)),
                Role::ScaleA => gemm.scale_a(self.input(role)),
                Role::ScaleB => gemm.scale_b(self.input(role)),
                Role::ScaleD => gemm.scale_d(self.input(role)),
                Role::Vector(name) => gemm.vector(name, self.input(role)),
                Role::Matrix(name) => gemm.matrix(name, self.input(role)),
                Role::Output(name) => gemm.output(name, self.output(role)),
            };
        }
        gemm = options.scalars.iter().fold(gemm, |gemm, (name, value)| gemm.scalar(name, *value));
        gemm = options.custom.as_deref().into_iter().fold(gemm, Gemm::custom);
        gemm = match (options.activation, options.gate) {
            (Some(Word(activation)), Some(Word(pairing))) => gemm.gated(activation, pairing),
            (Some(Word(activation)), None) => gemm.activation(activation),
            (None, _) => gemm,
        };
        if options.is_residual {
            gemm = gemm.residual();
        }
        gemm.alpha(options.alpha).precision(options.precision.0)
    }

    fn conv<const RANK: usize>(&self, geometry: &Geometry<RANK>) -> Conv<'a> {
        let Operation { operands, options, .. } = self.operation;
        let pass = match geometry.conv_kind.0 {
            ConvKind::Fprop => Conv::fprop,
            ConvKind::Dgrad => Conv::dgrad,
            ConvKind::Wgrad => Conv::wgrad,
        };
        let mut conv = pass(geometry.shape(), self.input(&Role::A), self.input(&Role::B), self.result());
        for (Word(role), _) in operands {
            conv = match role {
                Role::C => conv.add(options.beta, self.input(role)),
                Role::Bias => conv.bias(self.input(role)),
                Role::Vector(name) => conv.vector(name, self.input(role)),
                Role::Matrix(name) => conv.matrix(name, self.input(role)),
                Role::Output(name) => conv.output(name, self.output(role)),
                _ => continue,
            };
        }
        conv = options.scalars.iter().fold(conv, |conv, (name, value)| conv.scalar(name, *value));
        conv = options.custom.as_deref().into_iter().fold(conv, Conv::custom);
        conv.alpha(options.alpha).precision(options.precision.0).choice(self.choice)
    }

    fn blas3(&self, product: Blas3<'a>) -> Blas3<'a> {
        let Options { alpha, beta, precision, .. } = self.operation.options;
        let product = product.alpha(alpha).precision(precision.0).choice(self.choice);
        self.optional(&Role::C).into_iter().fold(product, |product, c| product.add(beta, c))
    }
}

/// The size of a compressed matrix.
#[pyfunction]
pub fn sparse_bytes(rows: usize, columns: usize) -> usize {
    SparseMatrix::bytes(rows, columns)
}

/// Compresses the matrix at `source` into [`sparse_bytes`] at `target`.
#[pyfunction]
pub fn compress(
    py: Python<'_>,
    device: usize,
    stream: usize,
    dense: description::Matrix,
    source: u64,
    target: u64,
) -> PyResult<()> {
    let shape = dense.shape();
    // SAFETY: as in `Operation::run`.
    let compress = || unsafe {
        handles::on_stream(device, stream, |_, stream| {
            let dense = Matrix::from_raw(source, dense.dtype.0, shape);
            stream.compress_raw(&dense, target, sparse_bytes(shape.rows(), shape.columns()))
        })
    };
    py.detach(compress).map_err(exception)
}
