//! Specs that are compiled while Python runs.

use falchion::{Axis, EpilogueMatrix, Kernel, jit};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::handles;

/// A matrix's name, its type unless that is D's, whether it is halved, and what a reduction has a value for.
type Declared = (String, Option<&'static str>, bool, Option<&'static str>);

fn declared(matrix: &EpilogueMatrix) -> Declared {
    let reduced = matrix.reduction.map(|(_, axis)| axis.map_or("of_all", Axis::name));
    (matrix.name.to_string(), matrix.dtype.map(|dtype| dtype.name()), matrix.is_halved, reduced)
}

/// One kernel's own epilogue, and the types that it serves.
#[derive(IntoPyObject)]
pub struct Epilogue {
    name: String,
    /// The name, with a hash of the definition.
    identity: String,
    per_row: Vec<String>,
    per_column: Vec<String>,
    scalars: Vec<String>,
    matrices: Vec<Declared>,
    outputs: Vec<Declared>,
    /// `all`, `half` or `nothing`.
    stores: &'static str,
    /// Of A, B and D, as they are stored.
    types: (&'static str, &'static str, &'static str),
    precision: &'static str,
}

impl Epilogue {
    fn of(kernel: &Kernel) -> Option<Self> {
        let instance = kernel.instance();
        let (custom, types) = (instance.epilogue.as_ref()?, instance.types);
        let along = |axis| custom.vectors.iter().filter(|it| it.axis == axis).map(|it| it.name.to_string()).collect();
        Some(Self {
            name: custom.name.to_string(),
            identity: custom.to_string(),
            per_row: along(Axis::PerRow),
            per_column: along(Axis::PerColumn),
            scalars: custom.scalars.iter().map(ToString::to_string).collect(),
            matrices: custom.matrices.iter().map(declared).collect(),
            outputs: custom.outputs.iter().map(declared).collect(),
            stores: custom.stores.name(),
            types: [types.a, types.b, types.d].map(|dtype| dtype.storage().name()).into(),
            precision: kernel.precision().name(),
        })
    }
}

#[derive(IntoPyObject)]
pub struct Compiled {
    kernels: Vec<&'static str>,
    dropped: Vec<String>,
    warnings: Vec<String>,
    epilogues: Vec<Epilogue>,
}

/// Compiles a spec's text, and adds its kernels to the choice on every GPU.
#[pyfunction]
pub fn compile_spec(py: Python<'_>, text: &str) -> PyResult<Compiled> {
    let compile = || jit::compile_text(text).inspect(|compiled| handles::add_kernels(compiled.kernels()));
    let compiled = py.detach(compile).map_err(|error| match error {
        jit::Error::Spec(_) => PyValueError::new_err(format!("argument `spec`: {error}")),
        _ => PyRuntimeError::new_err(error.to_string()),
    })?;
    Ok(Compiled {
        kernels: compiled.kernels().iter().map(Kernel::name).collect(),
        dropped: compiled.dropped().iter().map(ToString::to_string).collect(),
        warnings: compiled.warnings().to_vec(),
        epilogues: compiled.kernels().iter().filter_map(Epilogue::of).collect(),
    })
}
