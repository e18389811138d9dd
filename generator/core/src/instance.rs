//! One kernel's compile-time parameters.

use crate::words;
use crate::{Arch, CustomEpilogue, DataType, Extent, Layout, Weights};

words! {
    /// What a kernel computes.
    #[non_exhaustive]
    Kind, "operation" {
        /// D = epilogue(A · B).
        Gemm = "gemm",
        /// The same with an A that has at most two non-zeros in every four along k.
        SparseGemm = "spgemm",
        /// A convolution over height and width, or one of its gradients.
        Conv2d = "conv2d",
        /// A convolution over depth, height and width, or one of its gradients.
        Conv3d = "conv3d",
        /// One triangle of A · Aᵀ.
        RankK = "rank_k",
        /// One triangle of A · Bᵀ + B · Aᵀ.
        Rank2K = "rank_2k",
        /// A product with a triangular matrix.
        Trmm = "trmm",
        /// A product with a symmetric matrix, of which one triangle is stored.
        Symm = "symm",
        /// Products of different sizes in one launch.
        GroupedGemm = "grouped_gemm",
        /// A product for each part of one k, such as the gradient of each expert's weights.
        GroupedKGemm = "grouped_k_gemm",
        /// A batch of products whose matrices each have an address of their own, in arrays on the device.
        ArrayGemm = "array_gemm",
    }
}

words! {
    /// The tensor that a convolution kernel computes from the other two.
    ConvKind, "convolution kind" {
        /// The output.
        Fprop = "fprop",
        /// The gradient of the input.
        Dgrad = "dgrad",
        /// The gradient of the filter.
        Wgrad = "wgrad",
    }
}

words! {
    /// The instructions that a kernel multiplies with, and how they are fed.
    #[doc(alias("OpcodeClass", "op_class"))]
    #[non_exhaustive]
    Family, "family" {
        /// Hopper's warpgroup MMA, fed by TMA.
        Wgmma = "wgmma",
        /// `mma.sync` on tensor cores, fed by `cp.async`.
        Mma = "mma",
        /// The `wmma` instructions.
        Wmma = "wmma",
        /// Fused multiply-add on CUDA cores.
        Simt = "simt",
        /// The same for depthwise convolutions, with each thread's window in its registers.
        Direct = "direct",
        /// `mma.sync` for convolutions with few channels in a group, on a region of the image in shared memory.
        Halo = "halo",
    }
}

words! {
    /// How a block's warps divide its tiles.
    #[non_exhaustive]
    Schedule, "schedule" {
        /// All warps share each tile.
        Cooperative = "cooperative",
        /// Two warpgroups take turns, so that one's epilogue hides behind the other's MMAs.
        Pingpong = "pingpong",
    }
}

words! {
    /// How precisely products are summed.
    #[non_exhaustive]
    Accumulation, "accumulation" {
        /// In the accumulator's type. fp8 products are promoted into it once per stage.
        Full = "full",
        /// fp8 only: the whole sum stays in the tensor cores, which keep about 14 bits.
        Fast = "fast",
    }
}

words! {
    /// The blocks of fp8 that share a scale: their rows by their length along k.
    #[non_exhaustive]
    Scales, "block of scales" {
        /// 128 of one row of A, or of one column of B.
        Lines = "1x128",
        /// 128 of each of 128 of those.
        Squares = "128x128",
    }
}

impl Scales {
    /// The length of a block along k.
    pub const DEPTH: u32 = 128;

    /// The rows of A, or the columns of B, in a block.
    pub const fn height(self) -> u32 {
        match self {
            Self::Lines => 1,
            Self::Squares => 128,
        }
    }
}

/// The element types of a product. C has D's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Types {
    /// Of A.
    pub a: DataType,
    /// Of B.
    pub b: DataType,
    /// Of the accumulator.
    pub accum: DataType,
    /// Of C and D.
    pub d: DataType,
}

impl Types {
    /// The type that the epilogue computes in: D's if that is `f64`, `s32` or complex, otherwise `f32`.
    #[doc(hidden)]
    pub const fn epilogue_type(self) -> DataType {
        match self.d {
            DataType::F64 | DataType::S32 | DataType::Cf32 | DataType::Cf64 => self.d,
            _ => DataType::F32,
        }
    }
}

/// The layouts of a product's matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Layouts {
    /// Of A (m x k).
    pub a: Layout,
    /// Of B (k x n).
    pub b: Layout,
    /// Of D (m x n).
    pub d: Layout,
}

/// Everything that is fixed when a kernel is compiled. It displays as the kernel's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Instance {
    /// What it computes.
    pub kind: Kind,
    /// Which pass, if that is a convolution.
    pub conv_kind: Option<ConvKind>,
    /// What it is compiled for.
    pub arch: Arch,
    /// What it multiplies with.
    pub family: Family,
    /// Its element types.
    pub types: Types,
    /// The packing of A, if that is quantised. It is then multiplied as `types.a`.
    pub weights: Option<Weights>,
    /// If its operands have block scales, the least blocks that it takes in B. It takes any in A.
    pub scales: Option<Scales>,
    /// The layouts that it reads and writes directly.
    pub layouts: Layouts,
    /// The part of the product that a block works on at once.
    pub tile: Extent,
    /// The warps that share one tile.
    pub warps: Extent,
    /// The blocks in a cluster. Those along m and n share operands; those along k split the sum.
    pub cluster: Extent,
    /// The tiles of A and B that shared memory holds.
    pub stages: u32,
    /// How warps divide tiles.
    pub schedule: Schedule,
    /// How precisely products are summed.
    pub accumulation: Accumulation,
    /// The spec's own epilogue, if it gave one.
    pub epilogue: Option<CustomEpilogue>,
}

impl Instance {
    /// For the generator and its registration code; the arguments are the fields in order.
    #[doc(hidden)]
    #[expect(clippy::too_many_arguments, reason = "stands in for a struct literal in other crates")]
    pub const fn from_fields(
        kind: Kind,
        conv_kind: Option<ConvKind>,
        arch: Arch,
        family: Family,
        types: Types,
        weights: Option<Weights>,
        scales: Option<Scales>,
        layouts: Layouts,
        tile: Extent,
        warps: Extent,
        cluster: Extent,
        stages: u32,
        schedule: Schedule,
        accumulation: Accumulation,
        epilogue: Option<CustomEpilogue>,
    ) -> Self {
        Self {
            kind,
            conv_kind,
            arch,
            family,
            types,
            weights,
            scales,
            layouts,
            tile,
            warps,
            cluster,
            stages,
            schedule,
            accumulation,
            epilogue,
        }
    }
}
