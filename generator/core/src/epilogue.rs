//! A spec's own epilogue, as far as a call has to know it.

use std::borrow::Cow;
use std::fmt;

use crate::{DataType, words};

words! {
    /// The side of D that a vector runs along.
    #[non_exhaustive]
    Axis, "axis" {
        /// One value for each row of D.
        PerRow = "per_row",
        /// One value for each column of D.
        PerColumn = "per_column",
    }
}

words! {
    /// What a reduction makes of its terms. A NaN among them gives NaN.
    #[non_exhaustive]
    Reduction, "reduction" {
        /// Their sum.
        Sum = "sum",
        /// The largest, or minus infinity if there are none.
        Max = "max",
        /// The largest magnitude, or 0.
        AbsMax = "absmax",
        /// The logarithm of the sum of their exponentials, which does not overflow.
        LogSumExp = "logsumexp",
    }
}

/// Which of a product's n columns go together. It displays as in a spec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Pairing {
    /// Columns 2 i and 2 i + 1.
    #[doc(alias = "interleaved")]
    Adjacent,
    /// Columns i and n / 2 + i.
    Halves,
    /// The halves of each run of twice this many columns, such as an attention head. Only a spec's epilogue has these.
    Apart(u32),
}

impl Pairing {
    /// From the first column of a pair to the second, among `n`.
    pub fn distance(self, n: usize) -> usize {
        match self {
            Self::Adjacent => 1,
            Self::Halves => (n / 2).max(1),
            Self::Apart(distance) => distance as usize,
        }
    }

    /// What n must be a multiple of.
    #[doc(hidden)]
    pub fn run(self) -> usize {
        2 * self.distance(0)
    }

    /// The two columns of a pair.
    pub fn columns(self, n: usize, pair: usize) -> [usize; 2] {
        let distance = self.distance(n);
        [0, distance].map(|offset| pair + pair / distance * distance + offset)
    }
}

impl fmt::Display for Pairing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Adjacent => f.write_str("adjacent"),
            Self::Halves => f.write_str("halves"),
            Self::Apart(distance) => distance.fmt(f),
        }
    }
}

impl std::str::FromStr for Pairing {
    type Err = crate::UnknownWord;

    fn from_str(word: &str) -> Result<Self, Self::Err> {
        match &*word.trim().to_ascii_lowercase() {
            "adjacent" | "1" => Ok(Self::Adjacent),
            "halves" => Ok(Self::Halves),
            other => other.parse().ok().filter(|&distance| distance > 0).map(Self::Apart).ok_or_else(|| {
                crate::UnknownWord::new(other, "pairing", &["adjacent", "halves", "a distance such as 64"])
            }),
        }
    }
}

/// A vector that a [`CustomEpilogue`] reads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct VectorInput {
    /// Its name in the expression.
    pub name: Cow<'static, str>,
    /// The side of the caller's D that it runs along.
    pub axis: Axis,
}

impl VectorInput {
    /// See [`Instance::from_fields`](crate::Instance::from_fields).
    #[doc(hidden)]
    pub const fn from_fields(name: Cow<'static, str>, axis: Axis) -> Self {
        Self { name, axis }
    }
}

/// A matrix that a [`CustomEpilogue`] reads or writes besides D.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct EpilogueMatrix {
    /// Its name in the expression.
    pub name: Cow<'static, str>,
    /// `None` is D's type.
    pub dtype: Option<DataType>,
    /// Whether it has one column for each pair of the product's.
    pub is_halved: bool,
    /// If it is a reduction's result, which that is, and what it has a value for; `None` is one for all.
    pub reduction: Option<(Reduction, Option<Axis>)>,
}

impl EpilogueMatrix {
    /// See [`Instance::from_fields`](crate::Instance::from_fields).
    #[doc(hidden)]
    pub const fn from_fields(
        name: Cow<'static, str>,
        dtype: Option<DataType>,
        is_halved: bool,
        reduction: Option<(Reduction, Option<Axis>)>,
    ) -> Self {
        Self { name, dtype, is_halved, reduction }
    }

    /// Its rows and columns, beside a product of m x n.
    pub fn size(&self, m: usize, n: usize) -> (usize, usize) {
        let columns = if self.is_halved { n / 2 } else { n };
        match self.reduction {
            None => (m, columns),
            Some((_, Some(Axis::PerRow))) => (m, 1),
            Some((_, Some(Axis::PerColumn))) => (1, columns),
            Some((_, None)) => (1, 1),
        }
    }
}

words! {
    /// What a [`CustomEpilogue`] stores in D.
    #[non_exhaustive]
    Stores, "result" {
        /// A value for each element of the product.
        All = "all",
        /// One for each pair, so D has n / 2 columns.
        Half = "half",
        /// Nothing: it only has other outputs.
        Nothing = "nothing",
    }
}

/// An epilogue from a spec, which takes the place of the built-in one.
/// It displays as it appears in kernel names: its name and a hash of its definition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct CustomEpilogue {
    /// The name that callers select it by.
    pub name: Cow<'static, str>,
    /// The expression in Rust syntax, with its spacing normalised.
    pub expression: Cow<'static, str>,
    /// The vectors it reads, in the order of the kernel's parameters.
    pub vectors: Cow<'static, [VectorInput]>,
    /// The names of the scalars it reads besides `alpha` and `beta`, in the same order.
    pub scalars: Cow<'static, [Cow<'static, str>]>,
    /// The matrices it reads. C is among them, as `c`, if it has a type of its own or there are pairs.
    pub matrices: Cow<'static, [EpilogueMatrix]>,
    /// What it writes besides D.
    pub outputs: Cow<'static, [EpilogueMatrix]>,
    /// The columns that it takes together.
    pub pairing: Option<Pairing>,
    /// What it writes to D.
    pub stores: Stores,
}

impl CustomEpilogue {
    /// See [`Instance::from_fields`](crate::Instance::from_fields).
    #[doc(hidden)]
    pub const fn from_fields(
        name: Cow<'static, str>,
        expression: Cow<'static, str>,
        vectors: Cow<'static, [VectorInput]>,
        scalars: Cow<'static, [Cow<'static, str>]>,
        matrices: Cow<'static, [EpilogueMatrix]>,
        outputs: Cow<'static, [EpilogueMatrix]>,
        (pairing, stores): (Option<Pairing>, Stores),
    ) -> Self {
        Self { name, expression, vectors, scalars, matrices, outputs, pairing, stores }
    }

    /// One that declares nothing.
    #[doc(hidden)]
    pub fn bare(name: &str, expression: &str) -> Self {
        let (vectors, scalars, matrices, outputs) = Default::default();
        let [name, expression] = [name, expression].map(|text| text.to_owned().into());
        Self { name, expression, vectors, scalars, matrices, outputs, pairing: None, stores: Stores::All }
    }

    /// Its matrices and then its outputs, as the kernel's parameters have them.
    #[doc(hidden)]
    pub fn all_matrices(&self) -> impl Iterator<Item = &EpilogueMatrix> + Clone {
        self.matrices.iter().chain(self.outputs.iter())
    }

    /// Whether it has a reduction.
    #[doc(hidden)]
    pub fn reduces(&self) -> bool {
        self.outputs.iter().any(|output| output.reduction.is_some())
    }

    /// Whether C comes among its matrices.
    #[doc(hidden)]
    pub fn loads_c(&self) -> bool {
        self.matrices.iter().any(|matrix| matrix.name == "c")
    }

    /// Whether D, if there is one, is not for the kernel's sink to store.
    #[doc(hidden)]
    pub fn bypasses_sink(&self) -> bool {
        self.pairing.is_some() || self.stores == Stores::Nothing
    }
}
