//! How a call trades precision for speed.

use falchion_core::{Accumulation, DataType, Types, words};

words! {
    /// Precision to give up for speed. Each applies to the types that it names, and leaves others alone.
    #[non_exhaustive]
    Precision, "precision" {
        /// None: inputs are used whole, and summed in at least f32, f64 or s32.
        Full = "full",
        /// f32 inputs are rounded to 10 bits of mantissa and multiplied on tensor cores.
        Tf32 = "tf32",
        /// f16 products are summed in f16.
        F16Accumulation = "f16_accumulation",
        /// fp8 products are summed with about 14 bits, and never promoted to f32.
        FastFp8Accumulation = "fast_fp8_accumulation",
        /// None either: a large GEMM or BLAS-3 product of f32, or a GEMM of cf32, runs on tensor cores, as six products of
        /// bf16. It takes a workspace of 1.5 times its inputs, or up to 3 if they are complex. Where the plain kernel is faster, that runs.
        Bf16x6 = "bf16x6",
    }
}

/// The type in which products of `input` are summed at full precision.
pub fn widest_accum(input: DataType) -> DataType {
    match input {
        _ if input == DataType::F64 || input.is_complex() => input.storage(),
        _ if input.is_integer() => DataType::S32,
        _ => DataType::F32,
    }
}

/// The precision that asks for this arithmetic.
pub fn precision_of(input: DataType, accum: DataType, accumulation: Accumulation) -> Precision {
    match (input, accum, accumulation) {
        (DataType::Tf32, ..) => Precision::Tf32,
        (DataType::Bf16x6 | DataType::Cbf16x6, ..) => Precision::Bf16x6,
        (_, DataType::F16, _) => Precision::F16Accumulation,
        (.., Accumulation::Fast) => Precision::FastFp8Accumulation,
        _ => Precision::Full,
    }
}

impl Precision {
    /// The arithmetic for matrices that are stored as these types.
    pub(crate) fn arithmetic(self, a: DataType, b: DataType, d: DataType) -> (Types, Accumulation) {
        let input = |dtype| match (dtype, self) {
            (DataType::F32, Self::Tf32) => DataType::Tf32,
            (DataType::F32, Self::Bf16x6) => DataType::Bf16x6,
            (DataType::Cf32, Self::Bf16x6) => DataType::Cbf16x6,
            _ => dtype,
        };
        let accum = if (a, self) == (DataType::F16, Self::F16Accumulation) { DataType::F16 } else { widest_accum(a) };
        let fast = a.is_fp8() && self == Self::FastFp8Accumulation;
        (Types { a: input(a), b: input(b), accum, d }, if fast { Accumulation::Fast } else { Accumulation::Full })
    }
}
