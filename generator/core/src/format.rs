//! Operand formats: what is stored, what is multiplied, and the side data that joins the two.

use crate::{DataType, Instance, Kind};

/// Data that is stored beside an operand's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SideData {
    /// Which two of every four elements along k are stored. See [`sparse`](crate::sparse).
    Metadata,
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

    /// Of `instance`'s A and B.
    #[inline]
    pub fn of(&Instance { kind, types, .. }: &Instance) -> [Self; 2] {
        [if kind == Kind::SparseGemm { Self::sparse(types.a) } else { Self::dense(types.a) }, Self::dense(types.b)]
    }

    /// Whether it is a plain matrix, which can be repacked, transposed or swapped with the other operand.
    #[inline]
    pub fn is_dense(self) -> bool {
        self == Self::dense(self.multiplied)
    }

    /// The elements that each stored value stands for.
    pub fn elements_per_value(self) -> u32 {
        match self.side_data {
            None => 1,
            Some(SideData::Metadata) => 2,
        }
    }

    /// What an element takes in memory, with its part of the side data.
    #[inline]
    pub fn bytes_per_element(self) -> f64 {
        let side_bits = match self.side_data {
            None => 0.0,
            Some(SideData::Metadata) => 1.0,
        };
        (f64::from(self.stored_bits) / f64::from(self.elements_per_value()) + side_bits) / 8.0
    }

    /// The size of a tile of `elements`.
    pub fn tile_bytes(self, elements: u32) -> u32 {
        (f64::from(elements) * self.bytes_per_element()).ceil() as u32
    }
}
