//! What a case does to its accumulators, and the words that `--epilogue` and suite files spell it with.

use falchion::{Activation, Axis, CustomEpilogue, DataType, Layout, Pairing, Stores};
use serde::{Deserialize, Serialize};

use super::{Case, Custom, Halves};
use crate::engine::{Error, Result, text};

const WORDS: &str = "beta, bias, biasrow, biascolumn, relu, gelu, silu, swiglu, geglu, erf, interleaved, apart, \
                     residual, scale, scalerow, scalecolumn, scaled, quantised";

/// The shape of a vector that is broadcast over D.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Along {
    /// One value.
    Whole,
    /// One value for each row: m x 1.
    Rows,
    /// One value for each column: 1 x n.
    Columns,
}

impl From<Axis> for Along {
    fn from(axis: Axis) -> Self {
        if axis == Axis::PerRow { Self::Rows } else { Self::Columns }
    }
}

/// A vector that is added before the activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bias {
    /// Its shape.
    pub along: Along,
    /// D's type or f32.
    #[serde(with = "text")]
    pub dtype: DataType,
}

/// D = scale_d · activation(alpha · scale_a · scale_b · A·B + beta · C + bias). Scales are f32.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epilogue {
    /// The bias.
    pub bias: Option<Bias>,
    /// The activation.
    #[serde(with = "text::optional")]
    pub activation: Option<Activation>,
    /// The pairs of columns, if the first of each is activated and multiplied by the second.
    #[serde(with = "text::optional", default)]
    pub gate: Option<Pairing>,
    /// Whether beta · C is added after the activation instead.
    pub residual: bool,
    /// A's scale: one value, or one for each row.
    pub scale_a: Option<Along>,
    /// B's scale: one value, or one for each column.
    pub scale_b: Option<Along>,
    /// The result's scale.
    pub scale_d: Option<Along>,
    /// Whether the result, once it is rounded to D's type, is stored as e4m3 with block scales.
    #[serde(default)]
    pub is_quantised: bool,
    /// Takes the place of the whole formula.
    pub custom: Option<Custom>,
}

impl Epilogue {
    /// The spec's own epilogue.
    pub fn definition(&self) -> Option<&CustomEpilogue> {
        self.custom.as_ref().map(Custom::definition)
    }

    /// Whether it is a spec's, a gate or quantised, which no vendor's library has.
    pub fn has_expression(&self) -> bool {
        self.custom.is_some() || self.gate.is_some() || self.is_quantised
    }

    /// What D gets.
    pub fn stores(&self) -> Stores {
        self.definition().map_or(if self.gate.is_some() { Stores::Half } else { Stores::All }, |custom| custom.stores)
    }
}

impl Case {
    /// Adds the epilogue that `words` spells: `none`, or any of these joined by `_`.
    ///
    /// | Word | Meaning |
    /// |---|---|
    /// | `beta` | C is added, with beta 1 unless the case has another |
    /// | `residual` | the same, after the activation |
    /// | `bias` | a bias of D's type along D's contiguous side |
    /// | `biasrow`, `biascolumn` | a bias for each row, or for each column |
    /// | `relu`, `gelu`, `silu` | the activation |
    /// | `swiglu`, `geglu` | SiLU or GELU of the first half of the columns, times the second half |
    /// | `erf` | after `gelu` or `geglu`: the exact GELU |
    /// | `interleaved`, `apart` | after a gate: its halves take turns, or are two matrices |
    /// | `scale` | one scale for A and one for B |
    /// | `scalerow`, `scalecolumn` | a scale for each row of A, or for each column of B |
    /// | `scaled` | one scale for D |
    /// | `quantised` | D is then stored as e4m3, with a scale for each 128 of a row |
    pub fn with_epilogue(mut self, words: &str) -> Result<Self> {
        let refuse = |why: String| Err(Error::Invalid(format!("epilogue `{}`: {why}", words.trim())));
        let contiguous = if self.d.layout == Layout::Row { Along::Columns } else { Along::Rows };
        let bias = |along| Some(Bias { along, dtype: self.d.dtype });
        let epilogue = &mut self.epilogue;
        for word in words.trim().to_ascii_lowercase().split('_') {
            match word {
                "" | "none" => {}
                "beta" | "residual" => {
                    epilogue.residual |= word == "residual";
                    self.beta = if self.beta == 0.0 { 1.0 } else { self.beta };
                }
                "bias" | "biasrow" | "biascolumn" if epilogue.bias.is_some() => return refuse("give one bias".into()),
                "bias" => epilogue.bias = bias(contiguous),
                "biasrow" => epilogue.bias = bias(Along::Rows),
                "biascolumn" => epilogue.bias = bias(Along::Columns),
                "scale" => {
                    epilogue.scale_a.get_or_insert(Along::Whole);
                    epilogue.scale_b.get_or_insert(Along::Whole);
                }
                "scalerow" => epilogue.scale_a = Some(Along::Rows),
                "scalecolumn" => epilogue.scale_b = Some(Along::Columns),
                "scaled" => epilogue.scale_d = Some(Along::Whole),
                "quantised" | "quantized" => epilogue.is_quantised = true,
                "swiglu" | "geglu" if epilogue.activation.is_some() => return refuse("give one activation".into()),
                "swiglu" | "geglu" => {
                    epilogue.activation = Some(if word == "swiglu" { Activation::Silu } else { Activation::Gelu });
                    epilogue.gate = Some(Pairing::Halves);
                }
                "erf" if epilogue.activation == Some(Activation::Gelu) => {
                    epilogue.activation = Some(Activation::GeluErf)
                }
                "erf" => return refuse("`erf` follows gelu or geglu".into()),
                "interleaved" | "apart"
                    if epilogue.gate != Some(Pairing::Halves) || self.halves != Halves::Together =>
                {
                    return refuse("one of `interleaved` and `apart` may follow swiglu or geglu".into());
                }
                "interleaved" => epilogue.gate = Some(Pairing::Adjacent),
                "apart" => self.halves = Halves::GateFirst,
                _ => match word.parse() {
                    Ok(_) if epilogue.activation.is_some() => return refuse("give one activation".into()),
                    Ok(activation) => epilogue.activation = Some(activation),
                    Err(_) => {
                        return refuse(format!("unknown word `{word}`; use none, or join with `_` any of {WORDS}"));
                    }
                },
            }
        }
        Ok(self)
    }
}
