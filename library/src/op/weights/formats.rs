//! The formats in which checkpoints store quantised weights.

use falchion_core::params::Source;
use falchion_core::weights::{RECORD_DEPTH, Record, gguf_block};
use falchion_core::{DataType, Weights, words};

use super::checkpoint::{Checkpoint, FLOATS, Named, checked};
use crate::error::ensure;
use crate::{Matrix, Result, Shape};

words! {
    /// What a GPTQ checkpoint stores for a zero point.
    GptqVersion, "GPTQ version" {
        /// One less than it. `checkpoint_format` is `gptq`, or absent.
        V1 = "gptq",
        /// Itself.
        V2 = "gptq_v2",
    }
}

words! {
    /// The type of a GGUF tensor.
    #[non_exhaustive]
    #[allow(non_camel_case_types, reason = "GGUF's own names")]
    GgufType, "GGUF type" {
        /// 32 weights in 18 bytes.
        Q4_0 = "q4_0",
        /// 32 in 34.
        Q8_0 = "q8_0",
        /// 256 in 144.
        Q4_K = "q4_k",
        /// 256 in 176.
        Q5_K = "q5_k",
        /// 256 in 210.
        Q6_K = "q6_k",
    }
}

/// What a checkpoint's configuration says of a layer of integer weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Integers {
    /// 4 or 8.
    pub bits: u32,
    /// The layer's inputs, or k.
    pub inputs: usize,
    /// How many of those share a scale: a multiple of 32, or `None` for all. The last group may be short.
    pub group_size: Option<usize>,
}

const WORDS: &[DataType] = &[DataType::S32];
const BYTES: &[DataType] = &[DataType::U8, DataType::S8];
const E4M3: &[DataType] = &[DataType::E4m3];

fn turned((name, tensor): Named<'_>) -> Named<'_> {
    (name, tensor.transposed())
}

impl GgufType {
    fn packing(self) -> Weights {
        match self {
            Self::Q4_0 => Weights::U4G32,
            Self::Q8_0 => Weights::U8Wide,
            Self::Q4_K => Weights::Q4K,
            Self::Q5_K => Weights::Q5K,
            Self::Q6_K => Weights::Q6K,
        }
    }

    /// The weights in a block, and its bytes.
    pub fn block(self) -> [usize; 2] {
        gguf_block(self.packing()).expect("each type has a block").map(|count| count as usize)
    }
}

impl Integers {
    pub(super) fn check(self) -> Result<()> {
        let Self { bits, inputs, group_size } = self;
        ensure!(bits == 4 || bits == 8, "bits", "it is {bits}, but integer weights have 4 or 8");
        let size = group_size.unwrap_or(usize::MAX);
        let is_legal = size > 0 && (size.is_multiple_of(32) || size >= inputs);
        ensure!(is_legal, "group_size", "it is {size}, but a group is a multiple of 32, or all the inputs");
        Ok(())
    }

    fn groups(self) -> usize {
        self.group_size.map_or(1, |size| self.inputs.div_ceil(size))
    }

    /// The 32-bit words that hold `count` codes.
    fn words(self, count: usize) -> usize {
        count.div_ceil(32 / self.bits as usize)
    }

    /// The smallest packing for such groups, with f32 scales or 16-bit ones.
    pub(super) fn packing(self, is_wide: bool) -> Weights {
        let is_coarse = self.groups() <= 1 || self.group_size.is_some_and(|size| size % RECORD_DEPTH as usize == 0);
        match (self.bits, is_wide, is_coarse) {
            (4, true, _) => Weights::U4Wide,
            (4, false, true) => Weights::U4,
            (4, false, false) => Weights::U4G32,
            (_, false, true) => Weights::U8,
            _ => Weights::U8Wide,
        }
    }

    fn checkpoint<'a>(
        self,
        source: Source,
        codes: Named<'a>,
        scales: Named<'a>,
        zeros: Option<Named<'a>>,
    ) -> Result<Checkpoint<'a>> {
        let (weights, size) = (self.packing(scales.1.dtype == DataType::F32), [scales.1.shape.rows, self.inputs]);
        let group_size = self.group_size.unwrap_or(usize::MAX);
        Ok(Checkpoint { group_size, ..Checkpoint::new(weights, size, source, codes, [Some(scales), zeros, None])? })
    }
}

#[expect(clippy::missing_errors_doc, reason = "the type's documentation has them")]
impl<'a> Checkpoint<'a> {
    /// GPTQ's tensors. Add [`g_idx`](Self::g_idx) if the layer has one.
    pub fn gptq(
        layer: Integers,
        version: GptqVersion,
        qweight: Matrix<'a>,
        qzeros: Matrix<'a>,
        scales: Matrix<'a>,
    ) -> Result<Self> {
        layer.check()?;
        let rows = qweight.shape.columns;
        let codes = turned(checked("qweight", qweight, WORDS, [layer.words(layer.inputs), rows])?);
        let scales = turned(checked("scales", scales, FLOATS, [layer.groups(), rows])?);
        let zeros = turned(checked("qzeros", qzeros, WORDS, [layer.groups(), layer.words(rows)])?);
        let mut checkpoint = layer.checkpoint(Source::Words, codes, scales, Some(zeros))?;
        checkpoint.params.zero_bias = (version == GptqVersion::V1).into();
        Ok(checkpoint)
    }

    /// AWQ's tensors, in its GEMM version.
    pub fn awq(layer: Integers, qweight: Matrix<'a>, qzeros: Matrix<'a>, scales: Matrix<'a>) -> Result<Self> {
        ensure!(layer.bits == 4, "bits", "it is {}, but AWQ's weights have 4", layer.bits);
        layer.check()?;
        let rows = scales.shape.columns;
        let codes = turned(checked("qweight", qweight, WORDS, [layer.inputs, layer.words(rows)])?);
        let scales = turned(checked("scales", scales, FLOATS, [layer.groups(), rows])?);
        let zeros = turned(checked("qzeros", qzeros, WORDS, [layer.groups(), layer.words(rows)])?);
        layer.checkpoint(Source::Awq, codes, scales, Some(zeros))
    }

    /// The tensors of compressed-tensors' `pack-quantized`. Symmetric weights have no zero points.
    pub fn compressed_tensors(
        layer: Integers,
        weight_packed: Matrix<'a>,
        weight_scale: Matrix<'a>,
        weight_zero_point: Option<Matrix<'a>>,
    ) -> Result<Self> {
        layer.check()?;
        let rows = weight_packed.shape.rows;
        let codes = checked("weight_packed", weight_packed, WORDS, [rows, layer.words(layer.inputs)])?;
        let scales = checked("weight_scale", weight_scale, FLOATS, [rows, layer.groups()])?;
        let zeros = weight_zero_point
            .map(|zeros| checked("weight_zero_point", zeros, WORDS, [layer.words(rows), layer.groups()]));
        layer.checkpoint(Source::Words, codes, scales, zeros.transpose()?)
    }

    /// e4m3 weights, with a column of scales or a single one.
    pub fn e4m3(weight: Matrix<'a>, weight_scale: Matrix<'a>) -> Result<Self> {
        let size = [weight.shape.rows, weight.shape.columns];
        let count = if weight_scale.shape.rows == 1 { 1 } else { size[0] };
        let codes = checked("weight", weight, E4M3, size)?;
        let scales = checked("weight_scale", weight_scale, FLOATS, [count, 1])?;
        Self::new(Weights::E4m3, size, Source::Bytes, codes, [Some(scales), None, None])
    }

    /// MXFP4: two weights in each byte of `blocks`, and an e8m0 byte in `scales` for each 32.
    pub fn mxfp4(blocks: Matrix<'a>, scales: Matrix<'a>) -> Result<Self> {
        Self::e2m1(Weights::Mxfp4, ("blocks", blocks), ("scales", scales), None)
    }

    /// NVFP4 as ModelOpt has it: two weights in each byte, an e4m3 scale for each 16, and an f32 that multiplies all.
    pub fn nvfp4(weight: Matrix<'a>, weight_scale: Matrix<'a>, weight_scale_2: Matrix<'a>) -> Result<Self> {
        let factor = Some(("weight_scale_2", weight_scale_2));
        Self::e2m1(Weights::Nvfp4, ("weight", weight), ("weight_scale", weight_scale), factor)
    }

    /// NVFP4 as compressed-tensors has it, where `weight` is `weight_packed` and the f32 divides.
    pub fn compressed_nvfp4(
        weight: Matrix<'a>,
        weight_scale: Matrix<'a>,
        weight_global_scale: Matrix<'a>,
    ) -> Result<Self> {
        let (codes, factor) = (("weight", weight), Some(("weight_global_scale", weight_global_scale)));
        let mut checkpoint = Self::e2m1(Weights::Nvfp4, codes, ("weight_scale", weight_scale), factor)?;
        checkpoint.params.divides = 1;
        Ok(checkpoint)
    }

    fn e2m1(weights: Weights, codes: Named<'a>, scales: Named<'a>, factor: Option<Named<'a>>) -> Result<Self> {
        let Shape { rows, columns: bytes, .. } = codes.1.shape;
        let groups = bytes.div_ceil(Record::of(weights).group as usize / 2);
        let codes = checked(codes.0, codes.1, BYTES, [rows, bytes])?;
        let scales = checked(scales.0, scales.1, if factor.is_some() { E4M3 } else { BYTES }, [rows, groups])?;
        let factor = factor.map(|(name, factor)| checked(name, factor, &[DataType::F32], [1, 1])).transpose()?;
        Self::new(weights, [rows, bytes.saturating_mul(2)], Source::Bytes, codes, [Some(scales), None, factor])
    }

    /// A GGUF tensor, with a row of bytes for each output.
    pub fn gguf(kind: GgufType, blocks: Matrix<'a>) -> Result<Self> {
        let (weights, [depth, block]) = (kind.packing(), kind.block());
        let Shape { rows, columns: bytes, .. } = blocks.shape;
        ensure!(bytes.is_multiple_of(block), "blocks", "its rows have {bytes} bytes, but {kind}'s blocks have {block}");
        let codes = checked("blocks", blocks, BYTES, [rows, bytes])?;
        Self::new(weights, [rows, (bytes / block).saturating_mul(depth)], Source::Gguf, codes, [None, None, None])
    }
}
