//! A layer's weights, dense or packed, and their product with its inputs.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{D, DType, Device, Error, Result, Tensor, bail};
use falchion::cudarc::driver::{CudaSlice, CudaStream};
use falchion::{Activation, Checkpoint, Gemm, GgufType, Layout, Matrix, PackedMatrix, PackedShape, Pairing, Shape};

use crate::matmul;
use crate::product::{handle, not_on_a_gpu, run_on_tensors};

#[derive(Debug)]
pub struct Packed {
    bytes: CudaSlice<u8>,
    shape: PackedShape,
    device: Device,
}

impl Packed {
    fn view<'a>(&'a self, stream: &'a CudaStream) -> PackedMatrix<'a> {
        PackedMatrix::new(stream, &self.bytes, self.shape)
    }
}

/// With a row for each output.
#[derive(Clone, Debug)]
pub enum Weights {
    Dense(Tensor),
    Packed(Arc<Packed>),
}

impl Weights {
    pub fn of_gguf(tensor: &QTensor) -> Result<Self> {
        let (device, (rows, columns)) = (tensor.device(), tensor.shape().dims2()?);
        let gpu = device.as_cuda_device().map_err(|_| not_on_a_gpu())?;
        let kind = match tensor.dtype() {
            GgmlDType::Q4_0 => GgufType::Q4_0,
            GgmlDType::Q8_0 => GgufType::Q8_0,
            GgmlDType::Q4K => GgufType::Q4_K,
            GgmlDType::Q5K => GgufType::Q5_K,
            GgmlDType::Q6K => GgufType::Q6_K,
            GgmlDType::F32 | GgmlDType::F16 | GgmlDType::BF16 => {
                bail!(
                    "its type {:?} is not quantised; give what `dequantize` makes of it to a `Linear`",
                    tensor.dtype()
                )
            }
            other => bail!(
                "falchion packs Q4_0, Q8_0, Q4K, Q5K and Q6K, not {other:?}; keep candle's `QMatMul` for this one"
            ),
        };
        let (stream, blocks, [depth, block_bytes]) =
            (gpu.cuda_stream(), gpu.clone_htod(&*tensor.data()?)?, kind.block());
        let blocks = Matrix::new(&stream, &blocks, Shape::new(rows, columns / depth * block_bytes, Layout::Row));
        let checkpoint = Checkpoint::gguf(kind, blocks).map_err(Error::wrap)?;
        let (shape, mut bytes) = (checkpoint.shape(), gpu.alloc_zeros(checkpoint.shape().bytes())?);
        handle(&stream)?.on(&stream).pack(&checkpoint, &mut bytes).map_err(Error::wrap)?;
        // Other threads have streams of their own, which would not wait for it.
        device.synchronize()?;
        Ok(Self::Packed(Arc::new(Packed { bytes, shape, device: device.clone() })))
    }

    /// Its outputs and its inputs.
    pub fn size(&self) -> Result<(usize, usize)> {
        match self {
            Self::Dense(weight) => weight.dims2(),
            Self::Packed(packed) => Ok((packed.shape.rows(), packed.shape.columns())),
        }
    }

    fn device(&self) -> &Device {
        match self {
            Self::Dense(weight) => weight.device(),
            Self::Packed(packed) => &packed.device,
        }
    }

    fn dense(&self) -> Option<&Tensor> {
        if let Self::Dense(weight) = self { Some(weight) } else { None }
    }
}

/// x · weightsᵀ + bias.
#[derive(Clone, Debug)]
pub struct Projection {
    pub weights: Weights,
    pub bias: Option<Tensor>,
}

impl Projection {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self.weights.dense() {
            Some(weight) if self.needs_gradient(x) => {
                let y = matmul(&self.rows(x)?, &weight.t()?)?.reshape(self.sizes(x)?)?;
                self.bias.as_ref().map_or(Ok(y.clone()), |bias| y.broadcast_add(bias))
            }
            _ => self.fused(x, self.bias.clone(), None),
        }
    }

    /// activation(self(x)) · up(x) as one product, if it can be that.
    pub fn gated(&self, up: &Self, activation: Activation, x: &Tensor) -> Result<Option<Tensor>> {
        let are_alike = match (&self.weights, &up.weights) {
            (Weights::Dense(gate), Weights::Dense(up)) => gate.dims() == up.dims(),
            (Weights::Packed(gate), Weights::Packed(up)) => gate.shape == up.shape,
            _ => false,
        };
        let bias = match (&self.bias, &up.bias) {
            _ if !are_alike || self.needs_gradient(x) || up.needs_gradient(x) => return Ok(None),
            (Some(gate), Some(up)) => Some(Tensor::cat(&[gate, up], D::Minus1)?),
            (None, None) => None,
            _ => return Ok(None),
        };
        self.fused(x, bias, Some((&up.weights, activation))).map(Some)
    }

    /// As in candle, none passes through packed weights.
    fn needs_gradient(&self, x: &Tensor) -> bool {
        self.weights.dense().is_some_and(|weight| [x, weight].into_iter().chain(&self.bias).any(Tensor::track_op))
    }

    /// `x` as one matrix.
    fn rows(&self, x: &Tensor) -> Result<Tensor> {
        let (_, inputs) = self.weights.size()?;
        match x.dims().split_last() {
            Some((&last, [_])) if last == inputs => Ok(x.clone()),
            Some((&last, others)) if last == inputs => x.reshape((others.iter().product::<usize>(), inputs)),
            _ => bail!("the input is {:?}, but the layer's last dimension is {inputs}", x.dims()),
        }
    }

    /// Those of the result.
    fn sizes(&self, x: &Tensor) -> Result<Vec<usize>> {
        Ok([&x.dims()[..x.rank() - 1], &[self.weights.size()?.0]].concat())
    }

    fn fused(&self, x: &Tensor, bias: Option<Tensor>, gate: Option<(&Weights, Activation)>) -> Result<Tensor> {
        let (rows, up) = (self.rows(x)?, gate.map(|gate| gate.0));
        let bias = bias.map(|bias| bias.flatten_all()?.contiguous()?.unsqueeze(0)).transpose()?;
        let devices = [&self.weights].into_iter().chain(up).map(Weights::device).chain(bias.iter().map(Tensor::device));
        if let Some(other) = devices.into_iter().find(|it| !it.same_device(x.device())) {
            bail!("the input is on {:?} and the layer on {other:?}; move one with `to_device`", x.device());
        }
        let narrows = self.weights.dense().is_none() && x.dtype() == DType::F32;
        let rows = if narrows { rows.to_dtype(DType::BF16)? } else { rows };

        let inputs = [Some(&rows), self.weights.dense(), up.and_then(Weights::dense), bias.as_ref()];
        let size = [1, rows.dim(0)?, self.weights.size()?.0];
        let y = run_on_tensors(inputs.into_iter().flatten(), size, |handle, stream, inputs, d| {
            let mut inputs = inputs.iter().cloned();
            let mut next = || inputs.next().expect("they are taken as they were listed");
            let mut gemm = match &self.weights {
                Weights::Dense(_) => Gemm::new(next(), next().transposed(), d),
                Weights::Packed(packed) => Gemm::packed(next(), packed.view(stream), d),
            };
            gemm = match gate {
                Some((Weights::Dense(_), it)) => gemm.up(next().transposed()).gated(it, Pairing::Halves),
                Some((Weights::Packed(up), it)) => gemm.packed_up(up.view(stream)).gated(it, Pairing::Halves),
                None => gemm,
            };
            handle.on(stream).run(&if bias.is_some() { gemm.bias(next()) } else { gemm })
        })?;
        Tensor::from((y, self.sizes(x)?)).to_dtype(x.dtype())
    }
}
