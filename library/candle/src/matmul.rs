//! The product of two tensors.

use candle_core::{CpuStorage, CudaStorage, CustomOp2, Layout, Result, Shape, Tensor, bail};
use falchion::Gemm;

use crate::product::{not_on_a_gpu, readable, run};

/// [`Tensor::broadcast_matmul`], with its gradients.
///
/// # Errors
/// If the sizes, types or devices do not go together, or the driver fails.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (Some((a_batch, &[m, k])), Some((b_batch, &[depth, n]))) =
        (a.dims().split_last_chunk(), b.dims().split_last_chunk())
    else {
        bail!("matmul of {:?} by {:?}: each needs two dimensions or more; use `unsqueeze`", a.dims(), b.dims());
    };
    if k != depth {
        bail!(
            "matmul of {:?} by {:?}: the first has {k} columns, so the second needs as many rows",
            a.dims(),
            b.dims()
        );
    }
    if a_batch != b_batch {
        let batch = Shape::from(a_batch).broadcast_shape_binary_op(&b_batch.into(), "matmul")?;
        return matmul(&a.broadcast_as(batch.clone().extend(&[m, k]))?, &b.broadcast_as(batch.extend(&[k, n]))?);
    }
    readable(a)?.apply_op2(&*readable(b)?, Matmul)
}

/// Of readable tensors with the same batch.
struct Matmul;

impl CustomOp2 for Matmul {
    fn name(&self) -> &'static str {
        "falchion-matmul"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Err(not_on_a_gpu())
    }

    fn cuda_fwd(&self, a: &CudaStorage, of_a: &Layout, b: &CudaStorage, of_b: &Layout) -> Result<(CudaStorage, Shape)> {
        let last = of_a.dims().len() - 1;
        let sizes = [&of_a.dims()[..last], &of_b.dims()[last..]].concat();
        let matrices = [sizes[..last - 1].iter().product(), sizes[last - 1], sizes[last]];
        let result = run(&[(a, of_a), (b, of_b)], matrices, |handle, stream, inputs, d| {
            handle.on(stream).run(&Gemm::new(inputs[0].clone(), inputs[1].clone(), d))
        })?;
        Ok((result, sizes.into()))
    }

    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let of_a = a.track_op().then(|| matmul(gradient, &b.t()?)).transpose()?;
        Ok((of_a, b.track_op().then(|| matmul(&a.t()?, gradient)).transpose()?))
    }
}
