//! Reads the facts of a call's tensors, many times faster than their attributes give them.

#![expect(unsafe_code, reason = "DLPack's interface is C")]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyTuple, PyType};
use pyo3::{ffi, intern};

/// DLPack's `kDLComplex`. It does not say whether such a tensor waits to be conjugated.
const COMPLEX: u8 = 5;

/// DLPack's `DLTensor`.
#[repr(C)]
struct Borrowed {
    data: *mut c_void,
    /// Its type and its number.
    device: [i32; 2],
    rank: i32,
    /// Its code, bits and lanes.
    dtype: [u16; 2],
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

type Export = unsafe extern "C" fn(tensor: *mut ffi::PyObject, out: *mut Borrowed) -> c_int;

/// The start of DLPack 1's `DLPackExchangeAPI`.
#[repr(C)]
struct Exchange {
    version: [u32; 2],
    unused: [*const c_void; 4],
    export: Option<Export>,
}

/// Knows PyTorch's tensors among a call's arguments.
#[pyclass(frozen, module = "falchion._native")]
pub struct Tensors {
    tensor: Py<PyType>,
    parameter: Py<PyType>,
    export: Export,
}

#[pymethods]
impl Tensors {
    #[new]
    fn new(tensor: Bound<'_, PyType>, parameter: Py<PyType>) -> PyResult<Self> {
        let capsule = tensor.getattr("__dlpack_c_exchange_api__")?.cast_into::<PyCapsule>()?;
        let exchange = capsule.pointer_checked(Some(c"dlpack_exchange_api"))?.cast::<Exchange>().as_ptr();
        // SAFETY: a capsule of this name points to a table that lasts as long as the process. Every version of that
        // starts with its number, and version 1 goes on as `Exchange` does.
        let export = unsafe { if (*exchange).version[0] == 1 { (*exchange).export } else { None } };
        let export = export.ok_or_else(|| PyImportError::new_err("this PyTorch lacks DLPack 1; upgrade falchion"))?;
        Ok(Self { tensor: tensor.unbind(), parameter, export })
    }

    /// Whether none is of a subclass, or waits to be negated.
    fn are_ordinary(&self, args: &Bound<'_, PyTuple>) -> PyResult<bool> {
        for arg in args.iter_borrowed().filter(|arg| self.is_tensor(arg)) {
            let is_subclass =
                ![&self.tensor, &self.parameter].iter().any(|it| it.as_ptr() == arg.get_type_ptr().cast());
            if is_subclass || arg.call_method0(intern!(args.py(), "is_neg"))?.is_truthy()? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A key that holds all of the arguments but their tensors' addresses, and those addresses. There are none if a
    /// tensor is not a strided one in memory.
    fn survey<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Option<(Bound<'py, PyTuple>, Vec<u64>)>> {
        let py = args.py();
        let (mut key, mut addresses) = (Vec::with_capacity(args.len()), Vec::with_capacity(args.len()));
        let mut facts = Vec::with_capacity(128);
        for arg in args {
            if !self.is_tensor(&arg) {
                key.push(arg);
                continue;
            }
            let mut tensor = MaybeUninit::uninit();
            // SAFETY: it is a tensor, the thread is attached, and the output is valid to write.
            if unsafe { (self.export)(arg.as_ptr(), tensor.as_mut_ptr()) } != 0 {
                drop(PyErr::take(py));
                return Ok(None);
            }
            // SAFETY: the export succeeded.
            let Borrowed { data, device, rank, dtype, shape, strides, byte_offset } = unsafe { tensor.assume_init() };
            facts.clear();
            facts.extend(device.iter().flat_map(|it| it.to_ne_bytes()));
            facts.extend(dtype.iter().flat_map(|it| it.to_ne_bytes()));
            for sizes in [shape, strides].into_iter().filter(|_| rank > 0) {
                // SAFETY: since DLPack 1.2 each has `rank` elements, which last until Python code next runs.
                facts.extend_from_slice(unsafe { slice::from_raw_parts(sizes.cast(), 8 * rank as usize) });
            }
            if dtype[0].to_ne_bytes()[0] == COMPLEX {
                facts.push(arg.call_method0(intern!(py, "is_conj"))?.is_truthy()?.into());
            }
            key.push(PyBytes::new(py, &facts).into_any());
            addresses.push(data.addr() as u64 + byte_offset);
        }
        Ok(Some((PyTuple::new(py, key)?, addresses)))
    }
}

impl Tensors {
    fn is_tensor(&self, arg: &Bound<'_, PyAny>) -> bool {
        // SAFETY: both are alive. Unlike `isinstance`, this does not ask the metaclass.
        unsafe { ffi::PyObject_TypeCheck(arg.as_ptr(), self.tensor.as_ptr().cast()) != 0 }
    }
}
