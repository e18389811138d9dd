//! cuBLAS's own batches: by arrays of addresses, and by strides, for the complex kernels that cuBLASLt may not offer.
#![expect(unsafe_code, reason = "calls cuBLAS")]

use std::ffi::c_int as Int;

use cudarc::cublaslt::sys::{cublasComputeType_t as Compute, cudaDataType_t as Type};
use falchion::Layout;

use super::cublaslt::{arithmetic, data_type};
use super::{Case, Role, Source};
use crate::engine::gpu::Gpu;
use crate::engine::vendor::Status;
use crate::engine::vendor::cublas::{Context, Cublas, Math, Scalar, int, operation, refuse};
use crate::engine::workload::Baseline;
use crate::engine::{Error, Result};

/// `CUBLAS_GEMM_DEFAULT`.
const ANY_ALGORITHM: Int = -1;

/// A signature, in which a matrix is an address, a type and a leading dimension, and then any stride.
macro_rules! routine {
    ($($stride:ty)?) => {
        unsafe extern "C" fn(
            Context, Int, Int, Int, Int, Int, Scalar, u64, Type, Int, $($stride,)? u64, Type, Int, $($stride,)?
            Scalar, u64, Type, Int, $($stride,)? Int, Compute, Int,
        ) -> Status
    };
}

/// A case in cuBLAS's terms. It is column-major, so a row-major D is computed as its transpose, Bᵀ·Aᵀ.
#[derive(Clone, Copy)]
struct Product {
    /// The places of its A, B and C among the case's A, B and D.
    order: [usize; 3],
    operations: [Int; 2],
    /// m, n, k and the batch.
    sizes: [Int; 4],
    /// The type, leading dimension and stride of each.
    matrices: [(Type, Int, i64); 3],
    compute: Compute,
    scalars: [u128; 2],
}

impl Product {
    fn new(case: &Case) -> Result<Self> {
        if case.reads_c() && case.c != Source::InPlace {
            return refuse("adds C only in place");
        }
        let (order, [m, n]) =
            if case.d.layout == Layout::Row { ([1, 0, 2], [case.n, case.m]) } else { ([0, 1, 2], [case.m, case.n]) };
        let operands = case.operands();
        let [a, b] = [0, 1].map(|side| {
            let operand = operands[order[side]].1;
            operation(operand.layout != case.d.layout, operand.is_conjugated)
        });
        let [of_a, of_b, of_d] = order.map(|index| {
            let tensor = operands[index].2;
            Ok::<_, Error>((
                data_type(tensor.dtype)?,
                int(tensor.leading_dimension.max(1))?,
                tensor.batch_stride as i64,
            ))
        });
        let (compute, _, scalars) = arithmetic(case)?;
        let sizes = [int(m)?, int(n)?, int(case.k)?, int(case.batch_count)?];
        Ok(Self { order, operations: [a?, b?], sizes, matrices: [of_a?, of_b?, of_d?], compute, scalars })
    }

    /// A baseline that calls `enqueue` with the addresses of its A, B and C. `roles` are the case's A, B and D.
    fn baseline<'s>(
        self,
        name: &'static str,
        (gpu, roles): (&Gpu, [Role; 3]),
        enqueue: impl Fn(&Cublas, &Gpu, &Self, [u64; 3]) -> Result<()> + 's,
    ) -> Result<Baseline<'s>> {
        let cublas = Cublas::new(gpu, Math::Default)?;
        Ok(Baseline::new(name, move |bench, copy| {
            let address = |index: usize| bench.operand(roles[index], copy).expect("each operand has a slot").address;
            enqueue(&cublas, bench.gpu(), &self, self.order.map(address))
        }))
    }
}

pub(in crate::engine) fn by_strides<'s>(case: &Case, gpu: &Gpu) -> Result<Baseline<'s>> {
    const NAME: &str = "cublasGemmStridedBatchedEx";
    Product::new(case)?.baseline(NAME, (gpu, [Role::A, Role::B, Role::D]), |cublas, gpu, it, [a, b, c]| {
        let Product { operations: [op_a, op_b], sizes: [m, n, k, count], matrices: [x, y, z], .. } = *it;
        let [alpha, beta] = &it.scalars;
        // SAFETY: the signature is that of `cublas_api.h`, the scalars are read before it returns, and the operands are
        // the bench's.
        unsafe {
            cublas.enqueue(gpu, NAME, |gemm: routine!(i64), handle| {
                let (compute, any) = (it.compute, ANY_ALGORITHM);
                gemm(
                    handle, op_a, op_b, m, n, k, alpha, a, x.0, x.1, x.2, b, y.0, y.1, y.2, beta, c, z.0, z.1, z.2,
                    count, compute, any,
                )
            })
        }
    })
}

/// `arrays` list the matrices of A, B and D.
pub(in crate::engine) fn by_arrays<'s>(case: &Case, gpu: &Gpu, arrays: [Role; 3]) -> Result<Baseline<'s>> {
    const NAME: &str = "cublasGemmBatchedEx";
    let is_aligned = case.operands().iter().all(|(_, operand, tensor)| (operand.offset | tensor.batch_stride) % 8 == 0);
    if case.a.dtype.bytes() == 2 && !is_aligned {
        return refuse("may fault on 16-bit matrices that do not start on 16 bytes");
    }
    Product::new(case)?.baseline(NAME, (gpu, arrays), |cublas, gpu, it, [a, b, c]| {
        let Product { operations: [op_a, op_b], sizes: [m, n, k, count], matrices: [x, y, z], .. } = *it;
        let [alpha, beta] = &it.scalars;
        // SAFETY: as in `by_strides`.
        unsafe {
            cublas.enqueue(gpu, NAME, |gemm: routine!(), handle| {
                let (compute, any) = (it.compute, ANY_ALGORITHM);
                gemm(
                    handle, op_a, op_b, m, n, k, alpha, a, x.0, x.1, b, y.0, y.1, beta, c, z.0, z.1, count, compute,
                    any,
                )
            })
        }
    })
}
