//! What a problem is besides its product's sizes and operands.

use std::sync::Arc;

use falchion_core::{Kind, words};

use super::{Geometry, Problem};

/// It stays in the caller's terms when a plan swaps the operands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Gemm,
    /// Its addresses are those of arrays, which have its matrices'. Its batch strides only count their bytes.
    Array,
    Blas3(Mode),
    Grouped(Groups),
    /// The batch is groups that divide k. They are never listed.
    KGroups(Groups),
    Conv(Geometry),
    /// The rest of its problem is the first product's.
    Chain(Arc<Chain>),
}

/// Products that run one after another, with passes between them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Chain {
    /// At least one. Their kernels bring the passes, so one that has only those has an empty product.
    pub products: Vec<Problem>,
    /// How many passes there are, and the bytes that they move.
    pub passes: (u32, u64),
    /// The size of all that its launches leave for each other.
    pub intermediate_bytes: u64,
}

impl Form {
    /// What tells it from others of its kind in a tuning file: one word in lower case, without `=` or `#`.
    pub fn tuning_word(&self) -> Option<String> {
        match self {
            Self::Gemm | Self::Array | Self::KGroups(_) => None,
            Self::Chain(_) => Some("chain".into()),
            // Neither fill nor diagonal changes the work.
            Self::Blas3(mode) => {
                mode.side.map(|side| format!("{side}{}", if mode.in_place { "_in_place" } else { "" }))
            }
            Self::Grouped(groups) => Some(if groups.is_listed() { "listed" } else { "stacked" }.into()),
            // The sizes of the product say the rest.
            Self::Conv(geometry) => {
                let sides = geometry.own_sides().iter().map(|side| {
                    let super::Side { input, filter, output, stride, padding, dilation } = side;
                    format!("_i{input}f{filter}o{output}s{stride}p{padding}d{dilation}")
                });
                Some(format!("{}{}", geometry.pass, sides.collect::<String>()))
            }
        }
    }
}

words! {
    /// The triangle of a square view that is used, with its diagonal. Transposing the view turns one into the other.
    Fill, "fill" {
        /// Where the row is at least the column.
        Lower = "lower",
        /// Where the column is at least the row.
        Upper = "upper",
    }
}

words! {
    /// Where the triangular or symmetric A stands in a product.
    Side, "side" {
        /// A · B.
        Left = "left",
        /// B · A.
        Right = "right",
    }
}

words! {
    /// The diagonal of a triangular matrix.
    Diagonal, "diagonal" {
        /// It is in memory.
        NonUnit = "nonunit",
        /// It is all ones, and is not read.
        Unit = "unit",
    }
}

/// What tells a BLAS-3 operation from the product that it lowers to. In that product the special
/// operand is A if it stands on the left, and otherwise B.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode {
    pub kind: Kind,
    pub fill: Fill,
    /// `None` for a rank update.
    pub side: Option<Side>,
    pub diagonal: Diagonal,
    /// Whether the general operand is D itself.
    pub in_place: bool,
    /// Whether the mirror image of its triangle is conjugated. Never if it is real.
    pub is_hermitian: bool,
    /// Whether the two products of a rank-2k update have different factors: alpha, and its conjugate.
    pub has_two_alphas: bool,
}

/// Where the groups' sizes come from. `Bindings::others` has a stack's ends, or their address on the device.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Groups {
    /// Their problem has the sum of their rows, the largest n and k, and the first one's operands.
    Listed(Arc<[Problem]>),
    HostEnds,
    DeviceCounts,
    DeviceEnds,
}

impl Groups {
    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed(_))
    }
}
