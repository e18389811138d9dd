//! How quantised weights are packed. Checkpoints whose values fit one packing share its kernels.
//!
//! A row is cut into *records* of [`RECORD_DEPTH`] weights. Each is a code for every weight, and words of side data,
//! which `docs/weights.md` lists. Kernels read *patches* of 64 rows' records, arranged as
//! `templates/loader/weights.cuh.tera` says.

use crate::words;

/// The weights in a record.
pub const RECORD_DEPTH: u32 = 128;

words! {
    /// How a matrix of quantised weights is packed.
    #[non_exhaustive]
    Weights, "packing" {
        /// 4-bit integers, with a 16-bit scale and a zero point for each 128 or more.
        U4 = "u4",
        /// The same for each 32 or 64. GGUF's Q4_0 is one.
        U4G32 = "u4_g32",
        /// 4-bit integers with f32 scales, for each 32 or more.
        U4Wide = "u4_wide",
        /// 8-bit integers, with a 16-bit scale and a zero point for each 128 or more.
        U8 = "u8",
        /// The same with f32 scales, for each 32 or more. GGUF's Q8_0 is one.
        U8Wide = "u8_wide",
        /// 8-bit floats, with a scale for each row or one for all.
        E4m3 = "e4m3",
        /// 4-bit floats, with a power of two for each 32.
        Mxfp4 = "mxfp4",
        /// 4-bit floats, with an 8-bit scale for each 16, and one for all.
        Nvfp4 = "nvfp4",
        /// GGUF's Q4_K.
        Q4K = "q4_k",
        /// GGUF's Q5_K.
        Q5K = "q5_k",
        /// GGUF's Q6_K.
        Q6K = "q6_k",
    }
}

/// The sizes of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// Of each weight.
    pub code_bits: u32,
    /// The weights that share a scale.
    pub group: u32,
    /// The words after the codes.
    pub side_words: u32,
}

impl Record {
    /// That of `weights`.
    pub const fn of(weights: Weights) -> Self {
        let (code_bits, group, side_words) = match weights {
            Weights::U4 => (4, 128, 1),
            Weights::U4G32 => (4, 32, 4),
            Weights::U4Wide => (4, 32, 5),
            Weights::U8 => (8, 128, 1),
            Weights::U8Wide => (8, 32, 5),
            Weights::E4m3 => (8, 128, 1),
            Weights::Mxfp4 => (4, 32, 1),
            Weights::Nvfp4 => (4, 16, 3),
            Weights::Q4K => (4, 32, 3),
            Weights::Q5K => (5, 32, 3),
            Weights::Q6K => (6, 16, 3),
        };
        Self { code_bits, group, side_words }
    }

    /// Its size.
    pub const fn bytes(self) -> u32 {
        RECORD_DEPTH * self.code_bits / 8 + 4 * self.side_words
    }
}

/// The threads that pack a patch.
pub const PACK_THREADS: u32 = 256;

/// The weights and the bytes in a block of the GGUF type that is packed as `weights`, if one is.
pub const fn gguf_block(weights: Weights) -> Option<[u32; 2]> {
    match weights {
        Weights::U4G32 => Some([32, 18]),
        Weights::U8Wide => Some([32, 34]),
        Weights::Q4K => Some([256, 144]),
        Weights::Q5K => Some([256, 176]),
        Weights::Q6K => Some([256, 210]),
        _ => None,
    }
}
