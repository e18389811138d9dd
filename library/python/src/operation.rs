//! Joins a description with a call's addresses, and runs it.

#![expect(unsafe_code, reason = "PyTorch's memory and streams arrive as addresses")]

use std::sync::atomic::{AtomicU32, Ordering};

use falchion::{Choice, Matrix, SparseMatrix};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::call::Call;
use crate::description::{self, Description, Form, Options, Role, Word};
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
pub struct Operation(Description);

#[pymethods]
impl Operation {
    #[new]
    fn new(form: Form, operands: Vec<(Word<Role>, description::Matrix)>, options: Options) -> Self {
        Self(Description { form, operands, options })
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
                Call { operation: &self.0, addresses: &addresses, choice, handle, stream, workspace }.run()
            })
        };
        py.detach(run).map_err(exception)
    }
}

impl Operation {
    fn check(&self, addresses: &[u64]) -> PyResult<()> {
        if addresses.len() != self.0.operands.len() {
            return Err(PyValueError::new_err("the operation needs one address for each operand"));
        }
        let mut stored = self.0.operands.iter().zip(addresses).filter(|(operand, _)| operand.0.0 != Role::Unstored);
        match stored.any(|(operand, &at)| at == 0 && !operand.1.shape().is_empty()) {
            true => Err(PyValueError::new_err("a tensor has elements but no memory; its storage was freed")),
            false => Ok(()),
        }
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
