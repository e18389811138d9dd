//! Quantised weights as checkpoints store them.

use falchion_core::params::{PackWeights, Source};
use falchion_core::weights::{RECORD_DEPTH, Record, gguf_block};
use falchion_core::{DataType, Weights, words};

use super::packed::row_bytes;
use crate::error::ensure;
use crate::shape::MAX_EXTENT;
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

/// The tensors of one layer's weights, each a view of the shape that the checkpoint gives it.
///
/// Every constructor's error is [`Error::InvalidArgument`](crate::Error::InvalidArgument), and names the tensor
/// whose type or size does not fit the others.
#[derive(Clone, Debug)]
pub struct Checkpoint<'a> {
    weights: Weights,
    size: [usize; 2],
    source: Source,
    /// The codes, the scales and the zero points with their names, each turned to have the outputs down its rows.
    tensors: [Option<(&'static str, Matrix<'a>)>; 3],
    group_size: usize,
    zero_bias: u32,
    factor: f32,
}

type Named<'a> = (&'static str, Matrix<'a>);

const WORDS: &[DataType] = &[DataType::S32];
const BYTES: &[DataType] = &[DataType::U8, DataType::S8];
const E4M3: &[DataType] = &[DataType::E4m3];
const FLOATS: &[DataType] = &[DataType::F16, DataType::Bf16, DataType::F32];

fn checked<'a>(name: &'static str, tensor: Matrix<'a>, types: &[DataType], size: [usize; 2]) -> Result<Named<'a>> {
    tensor.check(name)?;
    let (Shape { rows, columns, batch_count, .. }, dtype) = (tensor.shape, tensor.dtype);
    let names: Vec<_> = types.iter().map(|dtype| dtype.name()).collect();
    ensure!(types.contains(&dtype), name, "it is {dtype}, but it must be {}", names.join(" or "));
    ensure!(batch_count == 1, name, "it is a batch of {batch_count}; pack one matrix at a time");
    let [down, across] = size;
    ensure!(
        [rows, columns] == size,
        name,
        "it is {rows} x {columns}, but the other arguments make it {down} x {across}"
    );
    Ok((name, tensor))
}

fn turned((name, tensor): Named<'_>) -> Named<'_> {
    (name, tensor.transposed())
}

impl Integers {
    fn check(self) -> Result<()> {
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

    fn checkpoint<'a>(
        self,
        source: Source,
        codes: Named<'a>,
        scales: Named<'a>,
        zeros: Option<Named<'a>>,
    ) -> Checkpoint<'a> {
        let group_size = self.group_size.unwrap_or(usize::MAX);
        let is_coarse = self.groups() <= 1 || group_size.is_multiple_of(RECORD_DEPTH as usize);
        let weights = match (self.bits, scales.1.dtype) {
            (4, DataType::F32) => Weights::U4Wide,
            (4, _) if is_coarse => Weights::U4,
            (4, _) => Weights::U4G32,
            (_, DataType::F32) => Weights::U8Wide,
            _ => Weights::U8,
        };
        let size = [scales.1.shape.rows, self.inputs];
        Checkpoint { group_size, ..Checkpoint::new(weights, size, source, [Some(codes), Some(scales), zeros]) }
    }
}

#[expect(clippy::missing_errors_doc, reason = "the type's documentation has them")]
impl<'a> Checkpoint<'a> {
    fn new(weights: Weights, size: [usize; 2], source: Source, tensors: [Option<Named<'a>>; 3]) -> Self {
        Self { weights, size, source, tensors, group_size: usize::MAX, zero_bias: 0, factor: 1.0 }
    }

    /// GPTQ's tensors, of a layer whose groups are in order.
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
        let zeros = turned(checked("qzeros", qzeros, WORDS, [layer.groups(), layer.words(rows)])?);
        let scales = turned(checked("scales", scales, FLOATS, [layer.groups(), rows])?);
        let zero_bias = (version == GptqVersion::V1).into();
        Ok(Self { zero_bias, ..layer.checkpoint(Source::Words, codes, scales, Some(zeros)) })
    }

    /// AWQ's tensors, in its GEMM version.
    pub fn awq(layer: Integers, qweight: Matrix<'a>, qzeros: Matrix<'a>, scales: Matrix<'a>) -> Result<Self> {
        ensure!(layer.bits == 4, "bits", "it is {}, but AWQ's weights have 4", layer.bits);
        layer.check()?;
        let rows = scales.shape.columns;
        let codes = turned(checked("qweight", qweight, WORDS, [layer.inputs, layer.words(rows)])?);
        let zeros = turned(checked("qzeros", qzeros, WORDS, [layer.groups(), layer.words(rows)])?);
        let scales = turned(checked("scales", scales, FLOATS, [layer.groups(), rows])?);
        Ok(layer.checkpoint(Source::Awq, codes, scales, Some(zeros)))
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
        Ok(layer.checkpoint(Source::Words, codes, scales, zeros.transpose()?))
    }

    /// e4m3 weights, with a column of scales or a single one.
    pub fn e4m3(weight: Matrix<'a>, weight_scale: Matrix<'a>) -> Result<Self> {
        let size = [weight.shape.rows, weight.shape.columns];
        let scales = if weight_scale.shape.rows == 1 { 1 } else { size[0] };
        let tensors =
            [checked("weight", weight, E4M3, size)?, checked("weight_scale", weight_scale, FLOATS, [scales, 1])?];
        let [codes, scales] = tensors.map(Some);
        Ok(Self::new(Weights::E4m3, size, Source::Bytes, [codes, scales, None]))
    }

    /// MXFP4: two weights in each byte of `blocks`, and an e8m0 byte in `scales` for each 32.
    pub fn mxfp4(blocks: Matrix<'a>, scales: Matrix<'a>) -> Result<Self> {
        Self::e2m1(Weights::Mxfp4, ("blocks", blocks), ("scales", scales), BYTES)
    }

    /// NVFP4: two weights in each byte, and an e4m3 scale for each 16. `factor` multiplies all: it is ModelOpt's
    /// `weight_scale_2`, or the reciprocal of compressed-tensors' `weight_global_scale`.
    pub fn nvfp4(weight: Matrix<'a>, weight_scale: Matrix<'a>, factor: f32) -> Result<Self> {
        Ok(Self { factor, ..Self::e2m1(Weights::Nvfp4, ("weight", weight), ("weight_scale", weight_scale), E4M3)? })
    }

    fn e2m1(weights: Weights, codes: Named<'a>, scales: Named<'a>, scale_types: &[DataType]) -> Result<Self> {
        let Shape { rows, columns: bytes, .. } = codes.1.shape;
        let groups = bytes.div_ceil(Record::of(weights).group as usize / 2);
        let codes = checked(codes.0, codes.1, BYTES, [rows, bytes])?;
        let scales = checked(scales.0, scales.1, scale_types, [rows, groups])?;
        Ok(Self::new(weights, [rows, bytes.saturating_mul(2)], Source::Bytes, [Some(codes), Some(scales), None]))
    }

    /// A GGUF tensor, with a row of bytes for each output.
    pub fn gguf(kind: GgufType, blocks: Matrix<'a>) -> Result<Self> {
        let weights = match kind {
            GgufType::Q4_0 => Weights::U4G32,
            GgufType::Q8_0 => Weights::U8,
            GgufType::Q4_K => Weights::Q4K,
            GgufType::Q5_K => Weights::Q5K,
            GgufType::Q6_K => Weights::Q6K,
        };
        let [depth, block] = gguf_block(weights).expect("each type has a block").map(|count| count as usize);
        let Shape { rows, columns: bytes, .. } = blocks.shape;
        ensure!(bytes.is_multiple_of(block), "blocks", "its rows have {bytes} bytes, but {kind}'s blocks have {block}");
        let codes = checked("blocks", blocks, BYTES, [rows, bytes])?;
        Ok(Self::new(weights, [rows, (bytes / block).saturating_mul(depth)], Source::Gguf, [Some(codes), None, None]))
    }

    /// What [`Handle::unpack`](crate::Handle::unpack) wrote, with a row of bytes for each output.
    pub fn records(weights: Weights, inputs: usize, records: Matrix<'a>) -> Result<Self> {
        let rows = records.shape.rows;
        let codes = checked("records", records, BYTES, [rows, row_bytes(weights, inputs)])?;
        Ok(Self::new(weights, [rows, inputs], Source::Records, [Some(codes), None, None]))
    }

    /// The packing that holds its values.
    pub fn weights(&self) -> Weights {
        self.weights
    }

    /// Its outputs and its inputs, which are the packed matrix's rows and columns.
    pub fn size(&self) -> [usize; 2] {
        self.size
    }

    /// All but the target. `address` admits each tensor.
    pub(crate) fn params<'s>(
        &'s self,
        mut address: impl FnMut(&'s Matrix<'a>, &'static str) -> Result<u64>,
    ) -> Result<PackWeights> {
        let mut params = PackWeights {
            group_size: self.group_size.min(MAX_EXTENT) as u32,
            zero_bias: self.zero_bias,
            factor: self.factor.to_bits(),
            ..super::packed::params(self.size, self.source, self.tensors[1].as_ref().map(|scales| scales.1.dtype))
        };
        for (tensor, field) in self.tensors.iter().zip([&mut params.codes, &mut params.scales, &mut params.zeros]) {
            let Some((name, tensor)) = tensor else { continue };
            *field = tensor.operand().params(address(tensor, name)?);
            // A lone row serves all.
            field.row_stride *= u64::from(tensor.shape.rows > 1);
        }
        Ok(params)
    }
}

/// For falchion's own tests, which run the packing kernel on the host: its parameters, but for the target.
pub fn pack_params(checkpoint: &Checkpoint<'_>) -> Result<PackWeights> {
    checkpoint.params(|tensor, _| Ok(tensor.memory.address))
}
