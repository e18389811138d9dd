//! The library's enums as numbers. The numbers never change.

use falchion::{Activation, DataType, Layout, Precision, Raster, Weights};

use crate::status::{Outcome, invalid};

/// An element type. Zero marks an operand or a vector as absent.
pub type falchion_type = u32;
/// IEEE half precision.
pub const FALCHION_F16: falchion_type = 1;
/// bfloat16.
pub const FALCHION_BF16: falchion_type = 2;
/// IEEE single precision. With FALCHION_PRECISION_TF32 it is multiplied as tf32.
pub const FALCHION_F32: falchion_type = 3;
/// IEEE double precision.
pub const FALCHION_F64: falchion_type = 4;
/// 8-bit float with 4 exponent bits and no infinity.
pub const FALCHION_E4M3: falchion_type = 5;
/// 8-bit float with 5 exponent bits.
pub const FALCHION_E5M2: falchion_type = 6;
/// Signed 8-bit integer.
pub const FALCHION_S8: falchion_type = 7;
/// Unsigned 8-bit integer.
pub const FALCHION_U8: falchion_type = 8;
/// Signed 32-bit integer.
pub const FALCHION_S32: falchion_type = 9;
/// A real part and an imaginary one in single precision, as `cuComplex`.
pub const FALCHION_CF32: falchion_type = 10;
/// The same in double precision, as `cuDoubleComplex`.
pub const FALCHION_CF64: falchion_type = 11;

/// How quantised weights are packed. As the `dtype` of a product's B, it makes that such weights.
pub type falchion_packing = u32;
/// `u4`.
pub const FALCHION_PACKED_U4: falchion_packing = 256;
/// `u4_g32`.
pub const FALCHION_PACKED_U4_G32: falchion_packing = 257;
/// `u4_wide`.
pub const FALCHION_PACKED_U4_WIDE: falchion_packing = 258;
/// `u8`.
pub const FALCHION_PACKED_U8: falchion_packing = 259;
/// `u8_wide`.
pub const FALCHION_PACKED_U8_WIDE: falchion_packing = 260;
/// `e4m3`.
pub const FALCHION_PACKED_E4M3: falchion_packing = 261;
/// `mxfp4`.
pub const FALCHION_PACKED_MXFP4: falchion_packing = 262;
/// `nvfp4`.
pub const FALCHION_PACKED_NVFP4: falchion_packing = 263;
/// `q4_k`.
pub const FALCHION_PACKED_Q4_K: falchion_packing = 264;
/// `q5_k`.
pub const FALCHION_PACKED_Q5_K: falchion_packing = 265;
/// `q6_k`.
pub const FALCHION_PACKED_Q6_K: falchion_packing = 266;

/// Which elements of a matrix are adjacent.
pub type falchion_layout = u32;
/// Each row is contiguous.
pub const FALCHION_ROW_MAJOR: falchion_layout = 0;
/// Each column is contiguous.
pub const FALCHION_COLUMN_MAJOR: falchion_layout = 1;

/// What a vector has a value for.
pub type falchion_axis = u32;
/// One value for all of D.
pub const FALCHION_PER_MATRIX: falchion_axis = 0;
/// One for each of D's m rows.
pub const FALCHION_PER_ROW: falchion_axis = 1;
/// One for each of D's n columns.
pub const FALCHION_PER_COLUMN: falchion_axis = 2;

/// The function that an epilogue applies. Zero is none.
pub type falchion_activation = u32;
/// max(x, 0).
pub const FALCHION_RELU: falchion_activation = 1;
/// GELU in its tanh form.
pub const FALCHION_GELU: falchion_activation = 2;
/// x / (1 + exp(-x)).
pub const FALCHION_SILU: falchion_activation = 3;
/// GELU in its exact form.
pub const FALCHION_GELU_ERF: falchion_activation = 4;

/// Precision to give up for speed. Each applies to the types that it names.
pub type falchion_precision = u32;
/// Inputs are used whole, and summed in f32, f64 or s32.
pub const FALCHION_PRECISION_FULL: falchion_precision = 0;
/// f32 inputs are rounded to 10 bits of mantissa.
pub const FALCHION_PRECISION_TF32: falchion_precision = 1;
/// f16 products are summed in f16.
pub const FALCHION_PRECISION_F16_ACCUMULATION: falchion_precision = 2;
/// fp8 products are summed with about 14 bits.
pub const FALCHION_PRECISION_FAST_FP8_ACCUMULATION: falchion_precision = 3;
/// f32 GEMM and BLAS-3 products and cf32 GEMMs run on tensor cores with no loss, as six products of bf16, where that is
/// faster.
pub const FALCHION_PRECISION_BF16X6: falchion_precision = 4;

/// How the sum along k is shared out. Zero lets the dispatcher choose.
pub type falchion_split = u32;
/// It is not.
pub const FALCHION_SPLIT_NONE: falchion_split = 1;
/// In slices, which the last to finish adds.
pub const FALCHION_SPLIT_SERIAL: falchion_split = 2;
/// In slices, which a second kernel adds.
pub const FALCHION_SPLIT_PARALLEL: falchion_split = 3;
/// Stream-K.
pub const FALCHION_SPLIT_STREAM: falchion_split = 4;

/// The direction in which a band of tiles is walked. Zero lets the dispatcher choose.
pub type falchion_raster = u32;
/// Down D.
pub const FALCHION_RASTER_ALONG_M: falchion_raster = 1;
/// Across D.
pub const FALCHION_RASTER_ALONG_N: falchion_raster = 2;

/// In `flags`: beta * C is added after the activation instead of before it.
pub const FALCHION_RESIDUAL: u32 = 1;
/// In `flags`: no kernel starts before the one ahead of it in the stream has finished.
pub const FALCHION_NO_DEPENDENT_LAUNCH: u32 = 2;
/// In `flags`: A is what `falchion_compress` wrote. It serves the whole batch, and only its data and type count.
pub const FALCHION_SPARSE_A: u32 = 4;
/// In `flags`: B is packed weights that have `is_reordered` set.
pub const FALCHION_REORDERED_B: u32 = 8;
/// In `flags`: D has n / 2 columns. Each is the activation of a column in the product's first half, times that in its
/// second. With a `custom` epilogue, it only says that this makes one value of each of its pairs.
pub const FALCHION_GATED: u32 = 16;
/// In `flags`, with FALCHION_GATED: the two halves of the built-in gate take turns, column by column.
pub const FALCHION_INTERLEAVED: u32 = 32;
/// In `flags`: each element of a complex A is conjugated. For its conjugate transpose, give the other layout too.
pub const FALCHION_CONJUGATE_A: u32 = 64;
/// In `flags`: the same for B.
pub const FALCHION_CONJUGATE_B: u32 = 128;
/// In a `falchion_blas3`'s `flags`: each transpose, and the mirror image, is conjugated. That gives herk, her2k and hemm.
pub const FALCHION_HERMITIAN: u32 = 256;

pub(crate) type Numbers<T> = &'static [(u32, T)];

pub(crate) const TYPES: Numbers<DataType> = &[
    (FALCHION_F16, DataType::F16),
    (FALCHION_BF16, DataType::Bf16),
    (FALCHION_F32, DataType::F32),
    (FALCHION_F64, DataType::F64),
    (FALCHION_E4M3, DataType::E4m3),
    (FALCHION_E5M2, DataType::E5m2),
    (FALCHION_S8, DataType::S8),
    (FALCHION_U8, DataType::U8),
    (FALCHION_S32, DataType::S32),
    (FALCHION_CF32, DataType::Cf32),
    (FALCHION_CF64, DataType::Cf64),
];
pub(crate) const PACKINGS: Numbers<Weights> = &[
    (FALCHION_PACKED_U4, Weights::U4),
    (FALCHION_PACKED_U4_G32, Weights::U4G32),
    (FALCHION_PACKED_U4_WIDE, Weights::U4Wide),
    (FALCHION_PACKED_U8, Weights::U8),
    (FALCHION_PACKED_U8_WIDE, Weights::U8Wide),
    (FALCHION_PACKED_E4M3, Weights::E4m3),
    (FALCHION_PACKED_MXFP4, Weights::Mxfp4),
    (FALCHION_PACKED_NVFP4, Weights::Nvfp4),
    (FALCHION_PACKED_Q4_K, Weights::Q4K),
    (FALCHION_PACKED_Q5_K, Weights::Q5K),
    (FALCHION_PACKED_Q6_K, Weights::Q6K),
];
pub(crate) const LAYOUTS: Numbers<Layout> =
    &[(FALCHION_ROW_MAJOR, Layout::Row), (FALCHION_COLUMN_MAJOR, Layout::Column)];
pub(crate) const ACTIVATIONS: Numbers<Activation> = &[
    (FALCHION_RELU, Activation::Relu),
    (FALCHION_GELU, Activation::Gelu),
    (FALCHION_SILU, Activation::Silu),
    (FALCHION_GELU_ERF, Activation::GeluErf),
];
pub(crate) const PRECISIONS: Numbers<Precision> = &[
    (FALCHION_PRECISION_FULL, Precision::Full),
    (FALCHION_PRECISION_TF32, Precision::Tf32),
    (FALCHION_PRECISION_F16_ACCUMULATION, Precision::F16Accumulation),
    (FALCHION_PRECISION_FAST_FP8_ACCUMULATION, Precision::FastFp8Accumulation),
    (FALCHION_PRECISION_BF16X6, Precision::Bf16x6),
];
pub(crate) const RASTERS: Numbers<Raster> =
    &[(FALCHION_RASTER_ALONG_M, Raster::AlongM), (FALCHION_RASTER_ALONG_N, Raster::AlongN)];

/// The value of `number`, if it has one.
pub(crate) fn lookup<T: Copy>(numbers: &[(u32, T)], number: u32) -> Option<T> {
    numbers.iter().find(|(known, _)| *known == number).map(|&(_, value)| value)
}

/// The value of `number`, which `argument` gave as a `falchion_<kind>`.
pub(crate) fn decode<T: Copy>(numbers: &[(u32, T)], number: u32, kind: &str, argument: &str) -> Outcome<T> {
    lookup(numbers, number).ok_or_else(|| {
        invalid(argument, format_args!("{number} is no falchion_{kind}; use a constant from falchion.h"))
    })
}

#[test]
fn every_variant_has_a_number() {
    let counts = [TYPES.len(), LAYOUTS.len(), ACTIVATIONS.len(), PRECISIONS.len(), RASTERS.len()];
    // tf32, bf16x6 and cbf16x6 are precisions here, and not types.
    let variants =
        [DataType::ALL.len() - 3, Layout::ALL.len(), Activation::ALL.len(), Precision::ALL.len(), Raster::ALL.len()];
    assert_eq!(counts, variants);
    assert_eq!(PACKINGS.len(), Weights::ALL.len());
}
