//! Element types.

use crate::words;

words! {
    /// The type of a matrix's elements, or of an accumulator.
    #[non_exhaustive]
    DataType, "type" {
        /// IEEE half precision.
        F16 = "f16",
        /// bfloat16.
        Bf16 = "bf16",
        /// Stored as `f32`, multiplied with a 10-bit mantissa.
        Tf32 = "tf32",
        /// IEEE single precision.
        F32 = "f32",
        /// IEEE double precision.
        F64 = "f64",
        /// 8-bit float with 4 exponent bits and no infinity.
        E4m3 = "e4m3",
        /// 8-bit float with 5 exponent bits.
        E5m2 = "e5m2",
        /// Signed 8-bit integer.
        S8 = "s8",
        /// Unsigned 8-bit integer.
        U8 = "u8",
        /// Signed 32-bit integer.
        S32 = "s32",
        /// Stored as `f32`, and multiplied with no loss as six products of its three bf16 limbs.
        Bf16x6 = "bf16x6",
        /// A complex number: an `f32` real part, then an `f32` imaginary part.
        Cf32 = "cf32",
        /// The same in `f64`.
        Cf64 = "cf64",
        /// Stored as `cf32`, and multiplied as a real product of its parts by a `bf16x6` kernel.
        Cbf16x6 = "cbf16x6",
    }
}

impl DataType {
    /// The size of one element in memory.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 | Self::S8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::Tf32 | Self::F32 | Self::S32 | Self::Bf16x6 => 4,
            Self::F64 | Self::Cf32 | Self::Cbf16x6 => 8,
            Self::Cf64 => 16,
        }
    }

    /// Whether this is an integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::S8 | Self::U8 | Self::S32)
    }

    /// Whether this is an 8-bit float.
    pub const fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::Cf32 | Self::Cf64 | Self::Cbf16x6)
    }

    /// The type of a complex number's parts, or else itself.
    pub const fn real(self) -> Self {
        match self {
            Self::Cf32 => Self::F32,
            Self::Cf64 => Self::F64,
            Self::Cbf16x6 => Self::Bf16x6,
            other => other,
        }
    }

    /// The real numbers in one element: two if it is complex.
    pub const fn parts(self) -> u32 {
        if self.is_complex() { 2 } else { 1 }
    }

    /// The type as it lies in memory: `f32` for `tf32` and `bf16x6`, `cf32` for `cbf16x6`, otherwise itself.
    pub const fn storage(self) -> Self {
        match self {
            Self::Tf32 | Self::Bf16x6 => Self::F32,
            Self::Cbf16x6 => Self::Cf32,
            other => other,
        }
    }
}
