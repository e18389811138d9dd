//! Which units of a GPU multiply a type.

use falchion::DataType;
use falchion_roofline::Arithmetic;

/// What the tensor cores do with inputs of this type; for f32, which they cannot take, what the others do.
pub fn on_tensor_cores(input: DataType) -> Arithmetic {
    match input {
        DataType::F16 => Arithmetic::TensorF16,
        DataType::Bf16 => Arithmetic::TensorBf16,
        DataType::Tf32 => Arithmetic::TensorTf32,
        DataType::F64 | DataType::Cf64 => Arithmetic::TensorF64,
        _ if input.is_fp8() => Arithmetic::TensorFp8,
        _ if input.is_integer() => Arithmetic::TensorInt8,
        _ => Arithmetic::F32,
    }
}

/// What the ordinary units do in this type. Narrower types are widened to f32.
pub fn without_tensor_cores(dtype: DataType) -> Arithmetic {
    match dtype.real() {
        DataType::F16 => Arithmetic::F16,
        DataType::F64 => Arithmetic::F64,
        _ => Arithmetic::F32,
    }
}
