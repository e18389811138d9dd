//! Quantises a dense matrix.

use std::str::FromStr;

use falchion_core::params::{self, Source};
use falchion_core::weights::Record;
use falchion_core::{UnknownWord, Weights};

use super::checkpoint::{Checkpoint, FLOATS, checked};
use super::{GgufType, Integers};
use crate::error::ensure;
use crate::{Matrix, Result, Shape};

/// A thread finds the range of a group up to this size itself.
const LARGEST_OWN_GROUP: usize = 256;
const RANGE_BYTES: usize = 8;

/// The weights that share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// This many inputs of one output: a multiple of 32. The last group may be short.
    Inputs(usize),
    /// All the inputs of one output.
    Channel,
    /// The whole matrix.
    Tensor,
}

/// What [`Checkpoint::nearest`] makes of dense weights. It also parses from the name of a packing or a GGUF type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quantisation {
    weights: Weights,
    grouping: Option<Grouping>,
    is_symmetric: bool,
}

impl Quantisation {
    /// With the packing's usual groups: 128 for `u4` and `u8`, 32 for the other integers, and channels for `e4m3`.
    /// Integers have zero points.
    pub fn new(weights: Weights) -> Self {
        Self { weights, grouping: None, is_symmetric: false }
    }

    /// Sets the groups of integers, or of `e4m3`. Groups too small for `u4` or `u8` give `u4_g32` or `u8_wide`.
    #[must_use]
    pub fn grouping(self, grouping: Grouping) -> Self {
        Self { grouping: Some(grouping), ..self }
    }

    /// Leaves integers' zero points at the middle code.
    #[must_use]
    pub fn symmetric(self) -> Self {
        Self { is_symmetric: true, ..self }
    }

    /// The packing of a layer with this many inputs, and the weights that a scale is found from.
    fn settled(self, inputs: usize) -> Result<(Weights, Grouping)> {
        let (Self { weights, grouping, .. }, Record { code_bits: bits, group, .. }) = (self, Record::of(self.weights));
        let usual = Grouping::Inputs(group as usize);
        match weights {
            Weights::U4 | Weights::U4G32 | Weights::U4Wide | Weights::U8 | Weights::U8Wide => {
                let grouping = grouping.unwrap_or(usual);
                let group_size = if let Grouping::Inputs(size) = grouping { Some(size) } else { None };
                let layer = Integers { bits, inputs, group_size };
                layer.check()?;
                let is_coarse = matches!(weights, Weights::U4 | Weights::U8);
                Ok((if is_coarse { layer.packing(false) } else { weights }, grouping))
            }
            Weights::E4m3 => {
                let has_groups = matches!(grouping, Some(Grouping::Inputs(size)) if size < inputs);
                ensure!(!has_groups, "group_size", "e4m3 has a scale for each channel or for all; leave it out");
                Ok((weights, grouping.filter(|&it| it == Grouping::Tensor).unwrap_or(Grouping::Channel)))
            }
            _ => {
                ensure!(grouping.is_none_or(|it| it == usual), "group_size", "{weights}'s is {group}; leave it out");
                Ok((weights, if weights == Weights::Nvfp4 { Grouping::Tensor } else { usual }))
            }
        }
    }
}

impl FromStr for Quantisation {
    type Err = UnknownWord;

    fn from_str(name: &str) -> Result<Self, UnknownWord> {
        match name.parse() {
            Ok(GgufType::Q4_0) => Ok(Self::new(Weights::U4G32).symmetric()),
            Ok(GgufType::Q8_0) => Ok(Self::new(Weights::U8Wide).symmetric()),
            _ => name.parse().map(Self::new),
        }
    }
}

impl<'a> Checkpoint<'a> {
    /// Dense f16, bf16 or f32 weights, each of which is to take the nearest value that its group's scale allows.
    ///
    /// # Errors
    /// If `weight` has another type, or the packing cannot have those groups.
    pub fn nearest(weight: Matrix<'a>, quantisation: Quantisation) -> Result<Self> {
        let Shape { rows, columns, batch_count, .. } = weight.shape;
        let (weights, grouping) = quantisation.settled(columns)?;
        let values = checked("weight", weight, FLOATS, [rows, columns])?;
        let mut checkpoint = Self::new(weights, [rows, columns], Source::Dense, values, [None, None, None])?;
        let size = if let Grouping::Inputs(size) = grouping { size } else { columns }.clamp(1, columns.max(1));
        (checkpoint.group_size, checkpoint.params.is_symmetric) = (size, quantisation.is_symmetric.into());
        if grouping == Grouping::Tensor || size > LARGEST_OWN_GROUP {
            let row_stride = if grouping == Grouping::Tensor { 0 } else { columns.div_ceil(size) };
            let batch_stride = rows.saturating_mul(row_stride).max(1);
            checkpoint.range_bytes = batch_stride.saturating_mul(batch_count).saturating_mul(RANGE_BYTES);
            let [row_stride, batch_stride] = [row_stride, batch_stride].map(|stride| stride as u64);
            checkpoint.params.scales = params::Matrix { address: 0, row_stride, column_stride: 1, batch_stride };
        }
        Ok(checkpoint)
    }
}
