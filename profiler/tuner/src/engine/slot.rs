//! A problem's operands: the part that each plays, its shape and what it holds.

use std::fmt;

use falchion::DataType;

use super::data::{DataOptions, Recipe, scramble};
use super::tensor::{DeviceTensor, Part, Tensor};
use super::{Error, Result};

/// Far more than any memory, and little enough that sums of spans cannot overflow.
const MAX_OPERAND_BYTES: u64 = 1 << 56;

/// The part that an operand plays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// The source. For a call in place, what D holds before it.
    C,
    /// The result.
    D,
    /// The bias.
    Bias,
    /// A's scale.
    ScaleA,
    /// B's scale.
    ScaleB,
    /// The result's scale.
    ScaleD,
    /// A's block scales.
    BlockScalesA,
    /// B's.
    BlockScalesB,
    /// A vector of a custom epilogue.
    Custom(usize),
    /// One of its matrices.
    Matrix(usize),
    /// One of its outputs, or the block scales of a quantised D.
    Output(usize),
    /// An operand that only one kind has.
    Named(&'static str),
    /// One of many such.
    Nth(&'static str, usize),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Custom(index) => write!(f, "Vector{index}"),
            Self::Matrix(index) => write!(f, "Matrix{index}"),
            Self::Output(index) => write!(f, "Output{index}"),
            Self::Named(name) => f.write_str(name),
            Self::Nth(name, index) => write!(f, "{name}{index}"),
            other => fmt::Debug::fmt(other, f),
        }
    }
}

impl Role {
    /// The same part in one of a list's products.
    pub fn nth(self, index: usize) -> Self {
        let name = match self {
            Self::A => "A",
            Self::B => "B",
            Self::C => "C",
            Self::D => "D",
            Self::Bias => "Bias",
            Self::ScaleA => "ScaleA",
            Self::ScaleB => "ScaleB",
            Self::ScaleD => "ScaleD",
            Self::BlockScalesA => "BlockScalesA",
            Self::BlockScalesB => "BlockScalesB",
            Self::Custom(slot) => ["VectorA", "VectorB", "VectorC", "VectorD"][slot],
            Self::Matrix(slot) => ["MatrixA", "MatrixB", "MatrixC", "MatrixD", "MatrixE", "MatrixF"][slot],
            Self::Output(slot) => ["OutputA", "OutputB", "OutputC", "OutputD", "OutputE", "OutputF"][slot],
            Self::Named(name) | Self::Nth(name, _) => name,
        };
        Self::Nth(name, index)
    }

    /// Whether a product's operand in this role is written.
    pub fn is_output(self) -> bool {
        matches!(self, Self::D | Self::Output(_))
    }

    /// The values of an input in this role.
    pub fn recipe(self, data: &DataOptions, dtype: DataType) -> Recipe {
        let number = |name: &str| name.bytes().fold(0, |hash, byte| scramble(hash ^ u64::from(byte))) as usize / 2;
        match self {
            Self::A => data.recipe(0, dtype),
            Self::B => data.recipe(1, dtype),
            Self::C | Self::D => data.recipe(2, dtype),
            Self::Bias => data.recipe(3, dtype),
            Self::ScaleA => data.scale_recipe(4),
            Self::ScaleB => data.scale_recipe(5),
            Self::ScaleD => data.scale_recipe(6),
            Self::BlockScalesA => data.scale_recipe(17),
            Self::BlockScalesB => data.scale_recipe(18),
            Self::Custom(index) => data.recipe(7 + index, dtype),
            Self::Matrix(index) | Self::Output(index) => data.recipe(11 + index, dtype),
            Self::Named(name) => data.recipe(number(name), dtype),
            Self::Nth(name, index) => data.recipe(number(name) + index, dtype),
        }
    }
}

/// What an operand holds when a call starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// An input, drawn by its role.
    Drawn,
    /// An input that [`Workload::prepare`](super::Workload::prepare) writes.
    Prepared,
    /// An output, which is poisoned.
    Output,
    /// An output that starts as a copy of this input, which has the same tensor, offset and part.
    InPlace(Role),
}

/// One operand. It lies between guard bands, and its padding is poisoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot {
    /// What it is found by.
    pub role: Role,
    /// Its shape.
    pub tensor: Tensor,
    /// From an aligned address to the first element, in elements.
    pub offset: u64,
    /// The elements that count. The others are poisoned, and in an output must keep those bits.
    pub part: Part,
    /// What it holds.
    pub contents: Contents,
}

impl Slot {
    /// An aligned operand, all of whose elements count.
    pub fn new(role: Role, tensor: Tensor, contents: Contents) -> Self {
        Self { role, tensor, offset: 0, part: Part::Whole, contents }
    }

    /// Whether the call writes it.
    pub fn is_output(&self) -> bool {
        matches!(self.contents, Contents::Output | Contents::InPlace(_))
    }

    /// Refuses an operand that could not exist.
    pub fn check(&self) -> Result<()> {
        let Self { role, tensor, .. } = *self;
        let Tensor { count, rows, columns, leading_dimension, batch_stride, .. } = tensor;
        let needed = tensor.line_length();
        Err(Error::Invalid(if self.is_output() && tensor.overlaps() {
            format!("{role} has leading dimension {leading_dimension}, but needs at least {needed}")
        } else if self.room_bytes().max(tensor.elements()) > MAX_OPERAND_BYTES {
            format!("{role} ({count} of {rows}x{columns}) is larger than any memory")
        } else if self.is_output() && !tensor.is_nested() {
            format!("{role}'s matrices overlap at batch stride {batch_stride}; use a longer one")
        } else {
            return Ok(());
        }))
    }

    /// The bytes of its distinct elements.
    pub fn bytes(&self) -> f64 {
        self.tensor.stored().elements() as f64 * f64::from(self.tensor.dtype.bytes())
    }

    /// From the aligned address to the end of the last element.
    pub(super) fn room_bytes(&self) -> u64 {
        self.at(0).address.saturating_add(self.tensor.span_bytes())
    }

    /// The operand, if its room begins at this address.
    pub(super) fn at(&self, address: u64) -> DeviceTensor {
        let offset_bytes = self.offset.saturating_mul(self.tensor.dtype.bytes().into());
        DeviceTensor { tensor: self.tensor, address: address.saturating_add(offset_bytes) }
    }
}
