//! candle's tensors as falchion's matrices, and the handles that multiply them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use arrayvec::ArrayVec;
use candle_core::cuda::CudaDType;
use candle_core::{CudaStorage, DType, Error, Layout, Result, Storage, Tensor, bail};
use falchion::Layout::{Column, Row};
use falchion::cudarc::driver::{CudaStream, DeviceRepr};
use falchion::half::{bf16, f16};
use falchion::{Element, Handle, Matrix, MatrixMut, Shape};

/// Something for each input of a product. Decoding is limited by the host's time, which allocations would add to.
type Inputs<T> = ArrayVec<T, 4>;

/// The one of a GPU, which serves all its streams and threads.
pub fn handle(stream: &Arc<CudaStream>) -> Result<&'static Handle> {
    static HANDLES: Mutex<BTreeMap<usize, &Handle>> = Mutex::new(BTreeMap::new());
    let (ordinal, mut handles) = (stream.context().ordinal(), HANDLES.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some(handle) = handles.get(&ordinal) {
        return Ok(handle);
    }
    Ok(handles.entry(ordinal).or_insert(Box::leak(Box::new(Handle::new(stream).map_err(Error::wrap)?))))
}

/// `None` unless its rows or its columns are contiguous, and its matrices are evenly spaced.
fn shape_of(layout: &Layout) -> Option<Shape> {
    let (counts, &[rows, columns]) = layout.dims().split_last_chunk()?;
    let (strides, &[row_stride, column_stride]) = layout.stride().split_last_chunk()?;
    let shape = match (rows, row_stride, columns, column_stride) {
        (_, _, ..=1, _) | (_, _, _, 1) => Shape::new(rows, columns, Row).leading_dimension(row_stride),
        (..=1, ..) | (_, 1, ..) => Shape::new(rows, columns, Column).leading_dimension(column_stride),
        _ => return None,
    };
    let mut batch = counts.iter().zip(strides).rev().filter(|side| *side.0 != 1);
    let (&first, &stride) = batch.next().unwrap_or((&1, &0));
    let count = batch.try_fold(first, |count, side| (*side.1 == count * stride).then_some(count * side.0))?;
    Some(shape.batched(count, stride))
}

/// The tensor, or a copy if falchion cannot read it where it lies.
pub fn readable(tensor: &Tensor) -> Result<Cow<'_, Tensor>> {
    if shape_of(tensor.layout()).is_some() {
        Ok(Cow::Borrowed(tensor))
    } else {
        tensor.force_contiguous().map(Cow::Owned)
    }
}

/// What enqueues a product of some inputs.
pub trait Enqueue: FnOnce(&Handle, &CudaStream, &[Matrix], MatrixMut) -> falchion::Result<()> {}

impl<F: FnOnce(&Handle, &CudaStream, &[Matrix], MatrixMut) -> falchion::Result<()>> Enqueue for F {}

/// A contiguous result of so many matrices, rows and columns, with the type and the device of the first input.
pub fn run(inputs: &[(&CudaStorage, &Layout)], sizes: [usize; 3], enqueue: impl Enqueue) -> Result<CudaStorage> {
    match candle_core::backend::BackendStorage::dtype(inputs[0].0) {
        DType::F16 => run_as::<f16>(inputs, sizes, enqueue),
        DType::BF16 => run_as::<bf16>(inputs, sizes, enqueue),
        DType::F32 => run_as::<f32>(inputs, sizes, enqueue),
        DType::F64 => run_as::<f64>(inputs, sizes, enqueue),
        other => bail!("falchion multiplies f16, bf16, f32 and f64, not {other:?}; use `to_dtype`"),
    }
}

fn run_as<T: Element + CudaDType + DeviceRepr>(
    inputs: &[(&CudaStorage, &Layout)],
    [count, rows, columns]: [usize; 3],
    enqueue: impl Enqueue,
) -> Result<CudaStorage> {
    let (device, stream) = (&inputs[0].0.device, inputs[0].0.device.cuda_stream());
    let mut views = Inputs::new();
    for &(storage, layout) in inputs {
        let Some(shape) = shape_of(layout) else { bail!("a matrix has neither its rows nor its columns together") };
        let slice = storage.as_cuda_slice::<T>()?;
        views.push((slice.slice(layout.start_offset().min(slice.len())..), shape));
    }
    let matrices: Inputs<_> = views.iter().map(|(view, shape)| Matrix::new(&stream, view, *shape)).collect();
    #[expect(unsafe_code)]
    // SAFETY: the product writes every element, and the buffer is dropped unread if that fails.
    let mut result = unsafe { device.alloc::<T>(count * rows * columns) }?;
    let d = MatrixMut::new(&stream, &mut result, Shape::new(rows, columns, Row).batched(count, rows * columns));
    enqueue(handle(&stream)?, &stream, &matrices, d).map_err(Error::wrap)?;
    Ok(T::wrap_cuda_slice(result, device.clone()))
}

/// The same from tensors.
pub fn run_on_tensors<'a>(
    inputs: impl Iterator<Item = &'a Tensor>,
    sizes: [usize; 3],
    enqueue: impl Enqueue,
) -> Result<Storage> {
    let inputs = inputs.map(readable).collect::<Result<Inputs<_>>>()?;
    let locked: Inputs<_> = inputs.iter().map(|tensor| tensor.storage_and_layout()).collect();
    let storages = locked.iter().map(|(storage, layout)| match &**storage {
        Storage::Cuda(storage) => Ok((storage, *layout)),
        _ => Err(not_on_a_gpu()),
    });
    run(&storages.collect::<Result<Inputs<_>>>()?, sizes, enqueue).map(Storage::Cuda)
}

pub fn not_on_a_gpu() -> Error {
    Error::msg("falchion runs only on CUDA devices; move the tensors there with `to_device`")
}
