//! What a case does to its accumulators, and the words that `--epilogue` and suite files spell it with.

use falchion::{Activation, Axis, CustomEpilogue, DataType, Layout, VectorInput};
use falchion_generator::__private::Expression;
use serde::{Deserialize, Serialize};

use super::Case;
use crate::engine::{Error, Result, text};

const WORDS: &str = "beta, bias, biasrow, biascolumn, relu, gelu, silu, residual, scale, scalerow, scalecolumn, scaled";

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

/// A vector that is added before the activation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bias {
    /// Its shape.
    pub along: Along,
    /// D's type or f32.
    #[serde(with = "text")]
    pub dtype: DataType,
}

/// A spec's own epilogue, with values for its scalars. Its vectors are f32.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Custom {
    /// The name that selects it.
    pub name: String,
    /// The expression.
    pub expression: String,
    /// The vectors that it reads.
    pub vectors: Vec<(String, Along)>,
    /// The scalars that it reads besides alpha and beta.
    pub scalars: Vec<(String, f64)>,
    /// Whether it reads C whatever beta is.
    pub needs_c: bool,
}

impl From<&CustomEpilogue> for Custom {
    /// Gives the scalars distinct values near 1.
    fn from(epilogue: &CustomEpilogue) -> Self {
        let along = |axis| if axis == Axis::PerRow { Along::Rows } else { Along::Columns };
        Self {
            name: epilogue.name.to_string(),
            expression: epilogue.expression.to_string(),
            vectors: epilogue.vectors.iter().map(|vector| (vector.name.to_string(), along(vector.axis))).collect(),
            scalars: epilogue.scalars.iter().map(ToString::to_string).zip([0.75, 1.25, 0.5, 1.5]).collect(),
            needs_c: Expression::parse(epilogue).is_ok_and(|expression| expression.needs_c()),
        }
    }
}

impl Custom {
    pub(super) fn scalar_values(&self) -> Vec<f64> {
        self.scalars.iter().map(|&(_, value)| value).collect()
    }

    pub(super) fn parse(&self) -> Result<Expression> {
        let vector = |(name, along): &(String, Along)| {
            let axis = if *along == Along::Rows { Axis::PerRow } else { Axis::PerColumn };
            VectorInput::from_fields(name.clone().into(), axis)
        };
        let definition = CustomEpilogue::from_fields(
            self.name.clone().into(),
            self.expression.clone().into(),
            self.vectors.iter().map(vector).collect(),
            self.scalars.iter().map(|(name, _)| name.clone().into()).collect(),
        );
        Expression::parse(&definition).map_err(|error| Error::Invalid(error.to_string()))
    }
}

/// D = scale_d · activation(alpha · scale_a · scale_b · A·B + beta · C + bias). Scales are f32.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Epilogue {
    /// The bias.
    pub bias: Option<Bias>,
    /// The activation.
    #[serde(with = "text::optional")]
    pub activation: Option<Activation>,
    /// Whether beta · C is added after the activation instead.
    pub residual: bool,
    /// A's scale: one value, or one for each row.
    pub scale_a: Option<Along>,
    /// B's scale: one value, or one for each column.
    pub scale_b: Option<Along>,
    /// The result's scale.
    pub scale_d: Option<Along>,
    /// Takes the place of the whole formula.
    pub custom: Option<Custom>,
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
    /// | `scale` | one scale for A and one for B |
    /// | `scalerow`, `scalecolumn` | a scale for each row of A, or for each column of B |
    /// | `scaled` | one scale for D |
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
