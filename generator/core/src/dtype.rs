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
    }
}

impl DataType {
    /// The size of one element in memory.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::E4m3 | Self::E5m2 | Self::S8 | Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::Tf32 | Self::F32 | Self::S32 | Self::Bf16x6 => 4,
            Self::F64 => 8,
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

    /// The type as it lies in memory: `f32` for `tf32` and `bf16x6`, otherwise itself.
    pub const fn storage(self) -> Self {
        match self {
            Self::Tf32 | Self::Bf16x6 => Self::F32,
            other => other,
        }
    }
}
