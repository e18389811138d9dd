//! candle's tensors as falchion's matrices, and the handles that multiply them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::cuda::CudaDType;
use candle_core::{CudaDevice, CudaStorage, DType, Error, Layout, Result, Storage, Tensor, bail};
use falchion::Layout::{Column, Row};
use falchion::cudarc::driver::{CudaStream, DeviceRepr};
use falchion::half::{bf16, f16};
use falchion::{Element, Handle, Matrix, MatrixMut, Shape};

/// The one of a GPU, which serves all its streams and threads.
pub fn handle(device: &CudaDevice) -> Result<Arc<Handle>> {
    static HANDLES: Mutex<BTreeMap<usize, Arc<Handle>>> = Mutex::new(BTreeMap::new());
    let (stream, mut handles) = (device.cuda_stream(), HANDLES.lock().unwrap_or_else(PoisonError::into_inner));
    let ordinal = stream.context().ordinal();
    if let Some(handle) = handles.get(&ordinal) {
        return Ok(handle.clone());
    }
    Ok(handles.entry(ordinal).or_insert(Arc::new(Handle::new(&stream).map_err(Error::wrap)?)).clone())
}

/// `None` unless its rows or its columns are contiguous, and its matrices are evenly spaced.
fn shape_of(layout: &Layout) -> Option<Shape> {
    let sides: Vec<_> = layout.dims().iter().copied().zip(layout.stride().iter().copied()).collect();
    let (batch, &[(rows, row_stride), (columns, column_stride)]) = sides.split_last_chunk()?;
    let shape = match (rows, row_stride, columns, column_stride) {
        (_, _, ..=1, _) | (_, _, _, 1) => Shape::new(rows, columns, Row).leading_dimension(row_stride),
        (..=1, ..) | (_, 1, ..) => Shape::new(rows, columns, Column).leading_dimension(column_stride),
        _ => return None,
    };
    let mut batch = batch.iter().rev().filter(|side| side.0 != 1);
    let &(first, stride) = batch.next().unwrap_or(&(1, 0));
    let count = batch.try_fold(first, |count, side| (side.1 == count * stride).then_some(count * side.0))?;
    Some(shape.batched(count, stride))
}

/// The tensor, or a copy if falchion cannot read it where it lies.
pub fn readable(tensor: Tensor) -> Result<Tensor> {
    if shape_of(tensor.layout()).is_some() { Ok(tensor) } else { tensor.force_contiguous() }
}

/// What enqueues a product of some inputs.
pub trait Enqueue: FnOnce(&Handle, &CudaStream, &[Matrix], MatrixMut) -> falchion::Result<()> {}

impl<F: FnOnce(&Handle, &CudaStream, &[Matrix], MatrixMut) -> falchion::Result<()>> Enqueue for F {}

/// A result of these sizes, with the type and the device of the first input.
pub fn run(inputs: &[(&CudaStorage, &Layout)], sizes: &[usize], enqueue: impl Enqueue) -> Result<CudaStorage> {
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
    sizes: &[usize],
    enqueue: impl Enqueue,
) -> Result<CudaStorage> {
    let (device, whole) = (&inputs[0].0.device, Layout::contiguous(sizes));
    let (stream, handle) = (device.cuda_stream(), handle(device)?);
    let shape =
        |layout| shape_of(layout).ok_or_else(|| Error::msg("a matrix has neither its rows nor its columns together"));
    let views = inputs.iter().map(|&(storage, layout)| {
        let slice = storage.as_cuda_slice::<T>()?;
        Ok((slice.slice(layout.start_offset().min(slice.len())..), shape(layout)?))
    });
    let views = views.collect::<Result<Vec<_>>>()?;
    let matrices: Vec<_> = views.iter().map(|(view, shape)| Matrix::new(&stream, view, *shape)).collect();
    #[expect(unsafe_code)]
    // SAFETY: the product writes every element, and the buffer is dropped unread if that fails.
    let mut result = unsafe { device.alloc::<T>(whole.shape().elem_count()) }?;
    enqueue(&handle, &stream, &matrices, MatrixMut::new(&stream, &mut result, shape(&whole)?)).map_err(Error::wrap)?;
    Ok(T::wrap_cuda_slice(result, device.clone()))
}

/// The same from tensors, with no gradient.
pub fn run_on_tensors(inputs: &[&Tensor], sizes: &[usize], enqueue: impl Enqueue) -> Result<Tensor> {
    let inputs = inputs.iter().map(|&tensor| readable(tensor.clone())).collect::<Result<Vec<_>>>()?;
    let locked: Vec<_> = inputs.iter().map(Tensor::storage_and_layout).collect();
    let storages = locked.iter().map(|(storage, layout)| match &**storage {
        Storage::Cuda(storage) => Ok((storage, *layout)),
        _ => Err(not_on_a_gpu()),
    });
    Ok((Storage::Cuda(run(&storages.collect::<Result<Vec<_>>>()?, sizes, enqueue)?), sizes).into())
}

pub fn not_on_a_gpu() -> Error {
    Error::msg("falchion runs only on CUDA devices; move the tensors there with `to_device`")
}
