//! Packs quantised weights, and saves and loads them.

#![expect(unsafe_code, reason = "PyTorch's memory and streams arrive as addresses")]

use std::slice;

use falchion::{Checkpoint, Grouping, Integers, Matrix, PackedShape, Quantisation};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::description::{self, Packing};
use crate::error::exception;
use crate::handles;

/// The fields of a [`Packing`].
type Facts = (&'static str, usize, usize, usize, bool);

fn facts(shape: PackedShape) -> Facts {
    (shape.weights().name(), shape.rows(), shape.columns(), shape.batch_count(), shape.is_reordered())
}

/// A checkpoint, as `falchion/_description.py` writes it.
#[derive(FromPyObject)]
pub struct Recipe {
    /// The constructor of [`Checkpoint`].
    format: String,
    /// Its arguments, with their addresses.
    tensors: Vec<(description::Matrix, u64)>,
    /// A packing, a GPTQ version or a GGUF type.
    word: String,
    bits: u32,
    inputs: usize,
    /// -1 for a channel, -2 for the whole tensor, and 0 for the usual.
    group_size: i64,
    is_symmetric: bool,
    g_idx: Option<Vec<i32>>,
}

impl Recipe {
    fn word<T: std::str::FromStr<Err = falchion::UnknownWord>>(&self, argument: &str) -> PyResult<T> {
        self.word.parse().map_err(|error| PyValueError::new_err(format!("argument `{argument}`: {error}")))
    }

    fn quantisation(&self) -> PyResult<Quantisation> {
        let usual: Quantisation = self.word("weights")?;
        let grouped = match self.group_size {
            0 => usual,
            -1 => usual.grouping(Grouping::Channel),
            ..0 => usual.grouping(Grouping::Tensor),
            size => usual.grouping(Grouping::Inputs(size as usize)),
        };
        Ok(if self.is_symmetric { grouped.symmetric() } else { grouped })
    }

    fn checkpoint(&self) -> PyResult<Checkpoint<'static>> {
        // SAFETY: the package vouches for the tensors, if this is packed.
        let view = |(matrix, at): &(description::Matrix, u64)| unsafe {
            Matrix::from_raw(*at, matrix.dtype.0, matrix.shape())
        };
        let optional = |index: usize| self.tensors.get(index).map(view);
        let tensor = |index| optional(index).ok_or_else(|| PyValueError::new_err("the checkpoint lacks a tensor"));
        let layer = Integers { bits: self.bits, inputs: self.inputs, group_size: self.group_size.try_into().ok() };
        let first = tensor(0)?;
        let checkpoint = match &*self.format {
            "nearest" => Checkpoint::nearest(first, self.quantisation()?),
            "gptq" => Checkpoint::gptq(layer, self.word("checkpoint_format")?, first, tensor(1)?, tensor(2)?),
            "awq" => Checkpoint::awq(layer, first, tensor(1)?, tensor(2)?),
            "compressed_tensors" => Checkpoint::compressed_tensors(layer, first, tensor(1)?, optional(2)),
            "e4m3" => Checkpoint::e4m3(first, tensor(1)?),
            "mxfp4" => Checkpoint::mxfp4(first, tensor(1)?),
            "nvfp4" => Checkpoint::nvfp4(first, tensor(1)?, tensor(2)?),
            "compressed_nvfp4" => Checkpoint::compressed_nvfp4(first, tensor(1)?, tensor(2)?),
            "gguf" => Checkpoint::gguf(self.word("kind")?, first),
            other => return Err(PyValueError::new_err(format!("unknown format `{other}`"))),
        };
        self.g_idx.iter().try_fold(checkpoint.map_err(exception)?, |it, g_idx| it.g_idx(g_idx).map_err(exception))
    }
}

/// Says what `recipe` is once packed. Given a device, a stream and the address of [`packed_bytes`], it packs it there.
#[pyfunction]
#[pyo3(signature = (recipe, target = None))]
pub fn pack(py: Python<'_>, recipe: Recipe, target: Option<(usize, usize, u64)>) -> PyResult<Facts> {
    py.detach(move || {
        let checkpoint = recipe.checkpoint()?;
        if let Some((device, stream, address)) = target {
            // SAFETY: as in `Operation::run`.
            let packed = unsafe {
                handles::on_stream(device, stream, |_, on| {
                    on.pack_raw(&checkpoint, address, checkpoint.shape().bytes())
                })
            };
            packed.map_err(exception)?;
        }
        Ok(facts(checkpoint.shape()))
    })
}

/// The size of packed weights.
#[pyfunction]
pub fn packed_bytes(packing: Packing) -> usize {
    packing.shape().bytes()
}

/// # Safety
/// The host has `count` bytes at `address` during `'a`.
unsafe fn on_host<'a>(address: usize, count: usize) -> &'a [u8] {
    // SAFETY: the caller vouches for them.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(std::ptr::with_exposed_provenance(address), count) } }
}

/// The saved form of the packed bytes in a CPU tensor.
#[pyfunction]
pub fn save_packed(py: Python<'_>, packing: Packing, address: usize, count: usize) -> PyResult<Bound<'_, PyByteArray>> {
    // SAFETY: the package keeps the tensor during the call.
    let saved = py.detach(|| packing.shape().save(unsafe { on_host(address, count) })).map_err(exception)?;
    Ok(PyByteArray::new(py, &saved))
}

/// The reverse.
#[pyfunction]
pub fn load_packed(py: Python<'_>, address: usize, count: usize) -> PyResult<(Facts, Bound<'_, PyByteArray>)> {
    // SAFETY: the package keeps the tensor during the call.
    let (shape, packed) = py.detach(|| PackedShape::load(unsafe { on_host(address, count) })).map_err(exception)?;
    Ok((facts(shape), PyByteArray::new(py, &packed)))
}
