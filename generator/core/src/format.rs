//! Operand formats: what is stored, what is multiplied, and the side data that joins the two.

use crate::limbs::Limbs;
use crate::weights::{RECORD_DEPTH, Record};
use crate::{DataType, Instance, Kind, Weights};

/// Data that is stored beside an operand's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SideData {
    /// Which two of every four elements along k are stored. See [`sparse`](crate::sparse).
    Metadata,
    /// What turns the codes of quantised weights into values. See [`weights`](crate::weights).
    Scales(Weights),
}

/// How an operand lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    /// The size of a stored value.
    pub stored_bits: u32,
    /// The type that instructions take its elements as.
    pub multiplied: DataType,
    /// What is needed to get from the one to the other.
    pub side_data: Option<SideData>,
}

impl Format {
    /// A plain matrix.
    pub const fn dense(dtype: DataType) -> Self {
        Self { stored_bits: 8 * dtype.bytes(), multiplied: dtype, side_data: None }
    }

    /// A compressed 2:4-sparse matrix.
    pub const fn sparse(dtype: DataType) -> Self {
        Self { side_data: Some(SideData::Metadata), ..Self::dense(dtype) }
    }

    /// Quantised weights, which are multiplied as `dtype`.
    pub const fn packed(weights: Weights, dtype: DataType) -> Self {
        Self {
            stored_bits: Record::of(weights).code_bits,
            multiplied: dtype,
            side_data: Some(SideData::Scales(weights)),
        }
    }

    /// Of `instance`'s A and B, or of their limbs.
    #[inline]
    pub fn of(&Instance { kind, types, weights, .. }: &Instance) -> [Self; 2] {
        let [a, b] = [types.a, types.b].map(|dtype| Limbs::of(dtype).dtype);
        let a = match weights {
            Some(weights) => Self::packed(weights, a),
            None if kind == Kind::SparseGemm => Self::sparse(a),
            None => Self::dense(a),
        };
        [a, Self::dense(b)]
    }

    /// Its packing, if it is quantised.
    #[inline]
    pub fn weights(self) -> Option<Weights> {
        if let Some(SideData::Scales(weights)) = self.side_data { Some(weights) } else { None }
    }

    /// Whether it is a plain matrix, which can be repacked, transposed or swapped with the other operand.
    #[inline]
    pub fn is_dense(self) -> bool {
        self == Self::dense(self.multiplied)
    }

    /// The same with no elements left out.
    pub fn unpruned(self) -> Self {
        Self { side_data: self.side_data.filter(|&side_data| side_data != SideData::Metadata), ..self }
    }

    /// The elements that each stored value stands for.
    pub fn elements_per_value(self) -> u32 {
        match self.side_data {
            None | Some(SideData::Scales(_)) => 1,
            Some(SideData::Metadata) => 2,
        }
    }

    /// What an element takes in memory, with its part of the side data.
    #[inline]
    pub fn bytes_per_element(self) -> f64 {
        let side_bits = match self.side_data {
            None => 0.0,
            Some(SideData::Metadata) => 1.0,
            Some(SideData::Scales(weights)) => f64::from(32 * Record::of(weights).side_words) / f64::from(RECORD_DEPTH),
        };
        (f64::from(self.stored_bits) / f64::from(self.elements_per_value()) + side_bits) / 8.0
    }

    /// The size of a tile of `elements`.
    pub fn tile_bytes(self, elements: u32) -> u32 {
        (f64::from(elements) * self.bytes_per_element()).ceil() as u32
    }
}
