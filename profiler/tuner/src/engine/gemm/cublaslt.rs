//! A case in cuBLASLt's terms, with the same arithmetic as falchion's.
//!
//! cuBLASLt is column-major, so a row-major D is computed as its transpose, Bᵀ·Aᵀ.

use cudarc::cublaslt::sys::cublasComputeType_t::{self, *};
use cudarc::cublaslt::sys::cublasLtEpilogue_t::{self, *};
use cudarc::cublaslt::sys::cublasLtMatmulAlgo_t;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::{self, *};
use cudarc::cublaslt::sys::cudaDataType_t::{self, *};
use falchion::{Accumulation, Activation, DataType, Layout, Scales};

use super::{Along, Case, Role};
use crate::engine::gpu::Gpu;
use crate::engine::tensor::DeviceTensor;
use crate::engine::vendor::cublas::{operation, scalar_bits};
use crate::engine::vendor::cublaslt::{CublasLt, Matmul, Matrices};
use crate::engine::workload::Locate;
use crate::engine::{Error, Result};

/// `CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F`, which came with CUDA 12.9.
const SCALE_PER_ROW_OR_COLUMN: i32 = 3;
/// `CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F` and `_BLK128x128_32F`, likewise.
const SCALE_PER_LINE_BLOCK: i32 = 4;
const SCALE_PER_SQUARE_BLOCK: i32 = 5;

/// A product that cuBLASLt has accepted.
pub(in crate::engine) struct Product<'a> {
    matmul: Matmul<'a>,
    /// What the library calls A and B.
    factors: [Role; 2],
    /// The attributes that hold addresses, and whose.
    vectors: Vec<(cublasLtMatmulDescAttributes_t, Role)>,
    scalars: [u128; 2],
    /// In the heuristic's order; at least one.
    pub algorithms: Vec<cublasLtMatmulAlgo_t>,
}

fn lacks<T>(what: &str) -> Result<T> {
    Err(Error::Unsupported(format!("cuBLASLt has no {what}")))
}

impl<'a> Product<'a> {
    pub fn new(library: &'a CublasLt, case: &Case, locate: Locate) -> Result<Self> {
        if case.output().elements() == 0 || case.k == 0 {
            return lacks("work to do on an empty product");
        }
        let fused = fused(case)?;
        let swapped = case.d.layout == Layout::Row;
        let factors = if swapped { [Role::B, Role::A] } else { [Role::A, Role::B] };
        let [a, b, mut c, d] = matrices(factors, locate);
        if c.tensor.layout != d.tensor.layout {
            return lacks("way to read a C whose layout is not D's");
        }
        if case.d.dtype.is_fp8() {
            if case.beta != 0.0 {
                return lacks("way to read an 8-bit float C");
            }
            c.tensor.dtype = DataType::Bf16;
        }
        let (compute, scale, scalars) = arithmetic(case)?;
        let matmul = library.matmul(compute, scale, [describe(a)?, describe(b)?, describe(c)?, describe(d)?])?;
        for (attribute, role) in [CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB].into_iter().zip(factors) {
            let operand = if role == Role::A { case.a } else { case.b };
            matmul.set(attribute, operation(operand.layout != case.d.layout, operand.is_conjugated)?)?;
        }
        matmul.set(CUBLASLT_MATMUL_DESC_EPILOGUE, fused)?;
        if case.accumulation == Accumulation::Fast {
            matmul.set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1_i8)?;
        }

        let mut vectors = Vec::new();
        if let Some(bias) = case.epilogue.bias {
            vectors.push((CUBLASLT_MATMUL_DESC_BIAS_POINTER, Role::Bias));
            if case.a.dtype.is_fp8() {
                matmul.set(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, data_type(bias.dtype)?)?;
            }
        }
        match (case.epilogue.scale_a, case.epilogue.scale_b) {
            (None, None) => {}
            (Some(Along::Whole), Some(Along::Whole)) if case.a.dtype.is_fp8() => {}
            (Some(Along::Rows), Some(Along::Columns)) if case.a.dtype.is_fp8() => {
                matmul.set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, SCALE_PER_ROW_OR_COLUMN)?;
                matmul.set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, SCALE_PER_ROW_OR_COLUMN)?;
            }
            _ => return lacks("scales but for fp8, alike on both sides"),
        }
        let mut pointers = [CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER];
        let mut modes = [CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE];
        if swapped {
            pointers.reverse();
            modes.reverse();
        }
        if let Some(scales) = case.scales {
            let is_packed = locate(Role::BlockScalesA).is_some_and(|own| own.tensor.leading_dimension == case.m);
            if scales.are_transposed || !is_packed || case.batch_count > 1 || case.epilogue.scale_a.is_some() {
                return lacks("block scales in this layout, in a batch or beside other scales");
            }
            matmul.set(modes[0], SCALE_PER_LINE_BLOCK)?;
            matmul
                .set(modes[1], if scales.b == Scales::Lines { SCALE_PER_LINE_BLOCK } else { SCALE_PER_SQUARE_BLOCK })?;
            vectors.extend(pointers.into_iter().zip([Role::BlockScalesA, Role::BlockScalesB]));
        } else if case.epilogue.scale_a.is_some() {
            vectors.extend(pointers.into_iter().zip([Role::ScaleA, Role::ScaleB]));
        }

        let mut product = Self { matmul, factors, vectors, scalars, algorithms: Vec::new() };
        product.point_at_vectors(locate)?;
        product.algorithms = product.matmul.algorithms()?;
        Ok(product)
    }

    /// Enqueues one of the algorithms, on operands aligned like those it was made with.
    pub fn enqueue(&self, gpu: &Gpu, algorithm: usize, locate: Locate) -> Result<()> {
        self.point_at_vectors(locate)?;
        let addresses = matrices(self.factors, locate).map(|matrix| matrix.address);
        self.matmul.enqueue(gpu, &self.algorithms[algorithm], self.scalars, addresses)
    }

    fn point_at_vectors(&self, locate: Locate) -> Result<()> {
        let address = |role| locate(role).map_or(0, |vector| vector.address);
        self.vectors.iter().try_for_each(|&(attribute, role)| self.matmul.set(attribute, address(role)))
    }
}

/// The library's A, B, C and D. D stands in for a C that is not read.
fn matrices([first, second]: [Role; 2], locate: Locate) -> [DeviceTensor; 4] {
    [first, second, Role::C, Role::D].map(|role| locate(role).or_else(|| locate(Role::D)).expect("every case has a D"))
}

/// A line of either layout is a column to cuBLASLt.
fn describe(DeviceTensor { tensor, address }: DeviceTensor) -> Result<Matrices> {
    let [Ok(count), Ok(_), Ok(_)] = [tensor.count, tensor.rows, tensor.columns].map(i32::try_from) else {
        return lacks("batches or sides of 2^31");
    };
    let step_bytes = if count > 1 { tensor.batch_stride * u64::from(tensor.dtype.bytes()) } else { 0 };
    Ok(Matrices {
        dtype: data_type(tensor.dtype)?,
        rows: tensor.line_length(),
        columns: tensor.lines(),
        leading_dimension: tensor.leading_dimension as i64,
        count,
        batch_stride: tensor.batch_stride as i64,
        alignment_bytes: 1 << (address | step_bytes | 256).trailing_zeros(),
    })
}

pub(in crate::engine) fn data_type(dtype: DataType) -> Result<cudaDataType_t> {
    Ok(match dtype.storage() {
        DataType::F16 => CUDA_R_16F,
        DataType::Bf16 => CUDA_R_16BF,
        DataType::F32 => CUDA_R_32F,
        DataType::F64 => CUDA_R_64F,
        DataType::Cf32 => CUDA_C_32F,
        DataType::Cf64 => CUDA_C_64F,
        DataType::E4m3 => CUDA_R_8F_E4M3,
        DataType::E5m2 => CUDA_R_8F_E5M2,
        DataType::S8 => CUDA_R_8I,
        DataType::S32 => CUDA_R_32I,
        other => return lacks(&format!("product in {other}")),
    })
}

/// The compute type, the scale type, and the bits of alpha and beta in the latter.
pub(super) fn arithmetic(case: &Case) -> Result<(cublasComputeType_t, cudaDataType_t, [u128; 2])> {
    let (compute, scale) = match case.accum.real() {
        DataType::F16 => (CUBLAS_COMPUTE_16F, DataType::F16),
        DataType::F32 if case.a.dtype == DataType::Tf32 => (CUBLAS_COMPUTE_32F_FAST_TF32, DataType::F32),
        DataType::F32 => (CUBLAS_COMPUTE_32F, case.accum),
        DataType::F64 => (CUBLAS_COMPUTE_64F, case.accum),
        DataType::S32 if case.d.dtype == DataType::S32 => (CUBLAS_COMPUTE_32I, DataType::S32),
        DataType::S32 => (CUBLAS_COMPUTE_32I, DataType::F32),
        other => return lacks(&format!("accumulators in {other}")),
    };
    let bits = case.scalars().map(|scalar| match scale {
        DataType::F16 => half::f16::from_f64(scalar.re).to_bits().into(),
        DataType::S32 => (scalar.re as i32 as u32).into(),
        _ => scalar_bits(scale, scalar),
    });
    Ok((compute, data_type(scale)?, bits))
}

fn fused(case: &Case) -> Result<cublasLtEpilogue_t> {
    let epilogue = &case.epilogue;
    let contiguous = if case.d.layout == Layout::Row { Along::Columns } else { Along::Rows };
    if epilogue.bias.is_some_and(|bias| bias.along != contiguous || bias.dtype != case.d.dtype) {
        return lacks("bias but of D's type along D's contiguous side");
    }
    if epilogue.has_expression() || epilogue.scale_d.is_some() || (epilogue.residual && epilogue.activation.is_some()) {
        return lacks("such epilogue");
    }
    match (epilogue.bias, epilogue.activation) {
        (None, None) => Ok(CUBLASLT_EPILOGUE_DEFAULT),
        _ if case.accum == DataType::S32 => lacks("epilogue for integers"),
        (Some(_), None) => Ok(CUBLASLT_EPILOGUE_BIAS),
        (None, Some(Activation::Relu)) => Ok(CUBLASLT_EPILOGUE_RELU),
        (Some(_), Some(Activation::Relu)) => Ok(CUBLASLT_EPILOGUE_RELU_BIAS),
        (None, Some(Activation::Gelu)) => Ok(CUBLASLT_EPILOGUE_GELU),
        (Some(_), Some(Activation::Gelu)) => Ok(CUBLASLT_EPILOGUE_GELU_BIAS),
        (_, Some(other)) => lacks(&format!("{other} epilogue")),
    }
}
