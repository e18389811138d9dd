//! Random layers in each checkpoint format, written from the formats' definitions. The host and GPU tests share them.

use falchion::DataType::{Bf16, E4m3, F16, F32, S32, U8};
use falchion::half::{bf16, f16};
use falchion::{Checkpoint, DataType, GgufType, GptqVersion, Integers, Layout, Matrix, PackedShape, Shape};
use fastrand::Rng;
use float8::F8E4M3;

/// More than one patch, and no multiple of one.
const ROWS: usize = 72;

pub struct Tensor {
    pub dtype: DataType,
    pub shape: Shape,
    pub bytes: Vec<u8>,
}

type Reader = Box<dyn for<'a> Fn(&[Matrix<'a>]) -> falchion::Result<Checkpoint<'a>>>;

pub struct Layer {
    pub name: String,
    pub tensors: Vec<Tensor>,
    /// Takes a view of each tensor.
    pub read: Reader,
    /// The weights, row after row.
    pub values: Vec<f32>,
}

impl Layer {
    /// The first weight that differs in `bytes`, which hold them as `dtype`.
    pub fn mistake(&self, dtype: DataType, bytes: &[u8]) -> Option<String> {
        assert_eq!(bytes.len(), self.values.len() * dtype.bytes() as usize);
        let found = bytes.chunks(dtype.bytes() as usize).map(|bytes| decode(dtype, bytes));
        let wanted = self.values.iter().map(|&value| decode(dtype, &encode(dtype, value)));
        let (index, (found, wanted)) = found.zip(wanted).enumerate().find(|(_, (found, wanted))| found != wanted)?;
        Some(format!("{} as {dtype}: weight {index} is {found}, not {wanted}", self.name))
    }
}

pub fn encode(dtype: DataType, value: f32) -> Vec<u8> {
    match dtype {
        F16 => f16::from_f32(value).to_le_bytes().into(),
        Bf16 => bf16::from_f32(value).to_le_bytes().into(),
        _ => value.to_le_bytes().into(),
    }
}

pub fn decode(dtype: DataType, bytes: &[u8]) -> f32 {
    match dtype {
        F16 => f16::from_le_bytes([bytes[0], bytes[1]]).into(),
        Bf16 => bf16::from_le_bytes([bytes[0], bytes[1]]).into(),
        _ => f32::from_le_bytes(bytes.try_into().unwrap()),
    }
}

fn table<T>(rows: usize, columns: usize, mut entry: impl FnMut(usize, usize) -> T) -> Vec<T> {
    (0..rows * columns).map(|index| entry(index / columns, index % columns)).collect()
}

fn tensor<B: AsRef<[u8]>>(
    dtype: DataType,
    rows: usize,
    columns: usize,
    entry: impl FnMut(usize, usize) -> B,
) -> Tensor {
    let bytes = table(rows, columns, entry).iter().flat_map(|entry| entry.as_ref().to_vec()).collect();
    Tensor { dtype, shape: Shape::new(rows, columns, Layout::Row), bytes }
}

/// Of either sign, from below f16's normal numbers to 4.
fn scale(rng: &mut Rng, dtype: DataType) -> f32 {
    decode(dtype, &encode(dtype, (rng.f32() - 0.25) * 2_f32.powi(rng.i32(-18..3))))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tool {
    Gptq(GptqVersion),
    Awq,
    Asymmetric,
    Symmetric,
}

fn integers(rng: &mut Rng, tool: Tool, layer: Integers, dtype: DataType, has_act_order: bool) -> Layer {
    let Integers { bits, inputs, group_size } = layer;
    let (group, each) = (group_size.unwrap_or(inputs), 32 / bits as usize);
    let (groups, is_v1) = (inputs.div_ceil(group), u32::from(tool == Tool::Gptq(GptqVersion::V1)));
    let codes = table(ROWS, inputs, |_, _| rng.u32(..1 << bits));
    let zeros =
        table(ROWS, groups, |_, _| if tool == Tool::Symmetric { 1 << (bits - 1) } else { rng.u32(is_v1..1 << bits) });
    let scales = table(ROWS, groups, |_, _| scale(rng, dtype));
    let word = |index: usize, code: &dyn Fn(usize) -> u32| {
        let place = |slot: usize| if tool == Tool::Awq { [0, 2, 4, 6, 1, 3, 5, 7][slot] } else { slot };
        (0..each).map(|slot| code(index * each + place(slot)) << (slot as u32 * bits)).sum::<u32>().to_le_bytes()
    };
    let along = |row, index| word(index, &|column| codes[row * inputs + column]);
    let zero_word = |group, index| word(index, &|row| zeros[row * groups + group] - is_v1);
    let stored_scale = |row: usize, group: usize| encode(dtype, scales[row * groups + group]);
    let (qzeros, turned_scales) = (
        tensor(S32, groups, ROWS / each, zero_word),
        tensor(dtype, groups, ROWS, |group, row| stored_scale(row, group)),
    );
    let tensors = match tool {
        Tool::Gptq(_) => vec![tensor(S32, inputs / each, ROWS, |index, row| along(row, index)), qzeros, turned_scales],
        Tool::Awq => vec![
            tensor(S32, inputs, ROWS / each, |column, index| word(index, &|row| codes[row * inputs + column])),
            qzeros,
            turned_scales,
        ],
        _ => vec![
            tensor(S32, ROWS, inputs / each, along),
            tensor(dtype, ROWS, groups, stored_scale),
            tensor(S32, ROWS / each, groups, |index, group| zero_word(group, index)),
        ],
    };
    let mut g_idx = table(1, inputs, |_, column| (column / group) as i32);
    if has_act_order {
        rng.shuffle(&mut g_idx);
    }
    let values = table(ROWS, inputs, |row, column| {
        let side = row * groups + g_idx[column] as usize;
        (codes[row * inputs + column] as f32 - zeros[side] as f32) * scales[side]
    });
    let read: Reader = Box::new(move |views| {
        let [first, second, third] = [0, 1, 2].map(|index| views[index].clone());
        match tool {
            Tool::Gptq(version) => Checkpoint::gptq(layer, version, first, second, third),
            Tool::Awq => Checkpoint::awq(layer, first, second, third),
            _ => Checkpoint::compressed_tensors(layer, first, second, (tool == Tool::Asymmetric).then_some(third)),
        }?
        .g_idx(&g_idx)
    });
    Layer { name: format!("{tool:?} {layer:?} with {dtype} scales, act-order {has_act_order}"), tensors, read, values }
}

fn e4m3(code: u8) -> f32 {
    F8E4M3::from_bits(code).to_f32()
}

fn finite_e4m3(rng: &mut Rng) -> u8 {
    rng.u8(..0x7f) | rng.u8(..2) << 7
}

fn eight_bit_floats(rng: &mut Rng, scale_count: usize) -> Layer {
    let columns = 203;
    let (codes, scales) =
        (table(ROWS, columns, |_, _| finite_e4m3(rng)), table(scale_count, 1, |_, _| scale(rng, F32)));
    Layer {
        name: format!("e4m3 with {scale_count} scales"),
        tensors: vec![
            tensor(E4m3, ROWS, columns, |row, column| [codes[row * columns + column]]),
            tensor(F32, scale_count, 1, |row, _| scales[row].to_le_bytes()),
        ],
        read: Box::new(|views| Checkpoint::e4m3(views[0].clone(), views[1].clone())),
        values: table(ROWS, columns, |row, column| e4m3(codes[row * columns + column]) * scales[row % scale_count]),
    }
}

/// MXFP4, or with a factor NVFP4.
fn four_bit_floats(rng: &mut Rng, factor: Option<f32>, divides: bool) -> Layer {
    let (columns, group) = (288, if factor.is_some() { 16 } else { 32 });
    let groups = columns / group;
    let codes = table(ROWS, columns, |_, _| rng.u8(..16));
    let scales = table(ROWS, groups, |_, _| if factor.is_some() { finite_e4m3(rng) } else { rng.u8(..255) });
    let value = |row: usize, column: usize| {
        let (code, scale) = (usize::from(codes[row * columns + column]), scales[row * groups + column / group]);
        let scale = factor.map_or(2_f64.powi(i32::from(scale) - 127) as f32, |factor| e4m3(scale) * factor);
        [1.0, -1.0][code / 8] * [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8] * scale
    };
    Layer {
        name: format!("e2m1 in groups of {group}"),
        tensors: vec![
            tensor(U8, ROWS, columns / 2, |row, byte| {
                [codes[row * columns + 2 * byte] | codes[row * columns + 2 * byte + 1] << 4]
            }),
            tensor(if factor.is_some() { E4m3 } else { U8 }, ROWS, groups, |row, group| [scales[row * groups + group]]),
            tensor(F32, 1, 1, |_, _| factor.map_or(0.0, |it| if divides { it.recip() } else { it }).to_le_bytes()),
        ],
        read: Box::new(move |views| match factor {
            Some(_) if divides => Checkpoint::compressed_nvfp4(views[0].clone(), views[1].clone(), views[2].clone()),
            Some(_) => Checkpoint::nvfp4(views[0].clone(), views[1].clone(), views[2].clone()),
            None => Checkpoint::mxfp4(views[0].clone(), views[1].clone()),
        }),
        values: table(ROWS, columns, value),
    }
}

/// The bytes of one GGUF block, and its weights.
fn gguf_block(rng: &mut Rng, kind: GgufType) -> (Vec<u8>, Vec<f32>) {
    let (d, dmin) = (scale(rng, F16), scale(rng, F16));
    let mut draw = |count, bits: u32| table(count, 1, |_, _| rng.u8(..) >> (8 - bits));
    let bytes = |count, byte: &dyn Fn(usize) -> u8| (0..count).map(byte).collect::<Vec<_>>();
    match kind {
        GgufType::Q4_0 => {
            let q = draw(32, 4);
            (
                [encode(F16, d), bytes(16, &|i| q[i] | q[i + 16] << 4)].concat(),
                q.iter().map(|&q| d * (f32::from(q) - 8.0)).collect(),
            )
        }
        GgufType::Q8_0 => {
            let q = draw(32, 8);
            ([&encode(F16, d)[..], &q].concat(), q.iter().map(|&q| d * f32::from(q as i8)).collect())
        }
        GgufType::Q6_K => {
            let (q, scales) = (draw(256, 6), draw(16, 8));
            let low = bytes(128, &|i| q[i / 64 * 128 + i % 64] & 15 | q[i / 64 * 128 + i % 64 + 64] << 4);
            let high = bytes(64, &|i| (0..4).map(|run| q[i / 32 * 128 + 32 * run + i % 32] >> 4 << (2 * run)).sum());
            let values =
                table(16, 16, |group, i| d * f32::from(scales[group] as i8) * (f32::from(q[16 * group + i]) - 32.0));
            ([low, high, scales, encode(F16, d)].concat(), values)
        }
        _ => {
            let has_fifth = kind == GgufType::Q5_K;
            let (q, scales, minima) = (draw(256, 4 + u32::from(has_fifth)), draw(8, 6), draw(8, 6));
            let sixes = |of: &[u8]| bytes(4, &|i| of[i] | of[i + 4] >> 4 << 6);
            let nibbles = bytes(4, &|i| scales[i + 4] & 15 | minima[i + 4] << 4);
            let high = bytes(if has_fifth { 32 } else { 0 }, &|i| (0..8).map(|run| q[32 * run + i] >> 4 << run).sum());
            let low = bytes(128, &|i| q[i / 32 * 64 + i % 32] & 15 | q[i / 32 * 64 + i % 32 + 32] << 4);
            let values = table(8, 32, |run, i| {
                d * f32::from(scales[run]) * f32::from(q[32 * run + i]) - dmin * f32::from(minima[run])
            });
            ([encode(F16, d), encode(F16, dmin), sixes(&scales), sixes(&minima), nibbles, high, low].concat(), values)
        }
    }
}

fn gguf(rng: &mut Rng, kind: GgufType) -> Layer {
    let (blocks, values): (Vec<_>, Vec<_>) = table(ROWS, 5, |_, _| gguf_block(rng, kind)).into_iter().unzip();
    let bytes = blocks.concat();
    Layer {
        name: kind.to_string(),
        tensors: vec![Tensor { dtype: U8, shape: Shape::new(ROWS, bytes.len() / ROWS, Layout::Row), bytes }],
        read: Box::new(move |views| Checkpoint::gguf(kind, views[0].clone())),
        values: values.concat(),
    }
}

/// Like layers as one batch.
fn experts([mut all, others @ ..]: [Layer; 3]) -> Layer {
    for other in others {
        all.tensors.iter_mut().zip(other.tensors).for_each(|(tensor, own)| tensor.bytes.extend(own.bytes));
        all.values.extend(other.values);
    }
    for Tensor { shape, .. } in &mut all.tensors {
        *shape = shape.batched(3, shape.rows() * shape.columns());
    }
    Layer { name: format!("three of {}", all.name), ..all }
}

/// The shape of weights' values, row after row.
pub fn dense_shape(packed: PackedShape) -> Shape {
    let (rows, columns) = (packed.rows(), packed.columns());
    Shape::new(rows, columns, Layout::Row).batched(packed.batch_count(), rows * columns)
}

/// Every format, width, group size and type of scale.
pub fn layers() -> Vec<Layer> {
    let (rng, mut layers) = (&mut Rng::with_seed(0), Vec::new());
    for tool in [Tool::Gptq(GptqVersion::V1), Tool::Gptq(GptqVersion::V2), Tool::Awq, Tool::Asymmetric, Tool::Symmetric]
    {
        for bits in [4, 8].into_iter().filter(|&bits| bits == 4 || tool != Tool::Awq) {
            for group_size in [Some(32), Some(64), Some(128), None] {
                layers.extend(
                    [F16, Bf16, F32].map(|dtype| {
                        integers(rng, tool, Integers { bits, inputs: 168, group_size }, dtype, dtype == F16)
                    }),
                );
            }
        }
    }
    layers.push(integers(rng, Tool::Awq, Integers { bits: 4, inputs: 600, group_size: Some(128) }, F16, false));
    // Longer than the run that a block reorders at once.
    let long = Integers { bits: 4, inputs: 8320, group_size: Some(128) };
    layers.push(integers(rng, Tool::Gptq(GptqVersion::V1), long, F16, true));
    layers.extend([ROWS, 1].map(|count| eight_bit_floats(rng, count)));
    let factors = [(None, false), (Some(0.013), false), (Some(1.0 / 77.0), true)];
    layers.extend(factors.map(|(factor, divides)| four_bit_floats(rng, factor, divides)));
    layers.extend(GgufType::ALL.iter().map(|&kind| gguf(rng, kind)));
    let layer = Integers { bits: 4, inputs: 168, group_size: Some(64) };
    layers.push(experts([(); 3].map(|()| integers(rng, Tool::Asymmetric, layer, Bf16, false))));
    layers.push(experts([0.5, 0.013, 3.0].map(|factor| four_bit_floats(rng, Some(factor), false))));
    layers.push(experts([(); 3].map(|()| gguf(rng, GgufType::Q6_K))));
    layers
}
