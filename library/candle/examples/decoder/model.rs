//! One decoding step of a model with Llama-3-8B's sizes, on whichever layers it is given.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::ops::{rms_norm, softmax_last_dim};
use candle_nn::rotary_emb::rope;

pub const WIDTH: usize = 4096;
pub const HIDDEN: usize = 14336;
pub const VOCABULARY: usize = 128_256;
pub const KV_WIDTH: usize = KV_HEADS * HEAD;
const HEAD: usize = 128;
const KV_HEADS: usize = 8;
/// The tokens in the cache, the last of which is the step's.
const CONTEXT: usize = 256;

pub type Layer = Box<dyn Module>;
pub type Matmul = fn(&Tensor, &Tensor) -> Result<Tensor>;

pub struct Block {
    /// For queries, keys, values and the output.
    pub attention: [Layer; 4],
    pub mlp: Layer,
}

pub struct Model {
    pub blocks: Vec<Block>,
    pub head: Layer,
    pub matmul: Matmul,
}

/// What a step reads besides the weights.
pub struct State {
    embedded: Tensor,
    /// Each block's keys and values.
    caches: Vec<[Tensor; 2]>,
    cosines: Tensor,
    sines: Tensor,
    gains: Tensor,
}

pub fn normal(sizes: &[usize], deviation: f32, device: &Device) -> Result<Tensor> {
    Tensor::randn(0.0, deviation, sizes, device)?.to_dtype(DType::BF16)
}

impl State {
    pub fn random(batch: usize, blocks: usize, device: &Device) -> Result<Self> {
        let cache = || normal(&[batch, KV_HEADS, CONTEXT, HEAD], 1.0, device);
        let angles = normal(&[1, HEAD / 2], 1.0, device)?;
        Ok(Self {
            embedded: normal(&[batch, WIDTH], 1.0, device)?,
            caches: (0..blocks).map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?,
            cosines: angles.cos()?,
            sines: angles.sin()?,
            gains: Tensor::ones(WIDTH, DType::BF16, device)?,
        })
    }

    fn norm(&self, x: &Tensor) -> Result<Tensor> {
        rms_norm(x, &self.gains, 1e-5)
    }
}

impl Model {
    /// The logits of each sequence's next token.
    pub fn step(&self, state: &State) -> Result<Tensor> {
        let mut x = state.embedded.clone();
        for (block, cache) in self.blocks.iter().zip(&state.caches) {
            x = (&x + self.attend(block, &state.norm(&x)?, cache, state)?)?;
            x = (&x + block.mlp.forward(&state.norm(&x)?)?)?;
        }
        self.head.forward(&state.norm(&x)?)
    }

    fn attend(&self, block: &Block, x: &Tensor, [keys, values]: &[Tensor; 2], state: &State) -> Result<Tensor> {
        let (batch, [query, key, value, output]) = (x.dim(0)?, &block.attention);
        let heads = |layer: &Layer| layer.forward(x)?.reshape((batch, (), 1, HEAD));
        let turned = |layer| rope(&heads(layer)?, &state.cosines, &state.sines);
        keys.slice_set(&turned(key)?, 2, CONTEXT - 1)?;
        values.slice_set(&heads(value)?, 2, CONTEXT - 1)?;
        // The queries that share a head's keys are the rows of one product.
        let scores = (self.matmul)(&turned(query)?.reshape((batch, KV_HEADS, (), HEAD))?, &keys.t()?)?;
        let weights = softmax_last_dim(&(scores / (HEAD as f64).sqrt())?)?;
        output.forward(&(self.matmul)(&weights, values)?.reshape((batch, WIDTH))?)
    }
}
