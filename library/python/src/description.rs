//! An operation without its addresses, as `falchion/_description.py` writes it.

use std::fmt::Display;
use std::str::FromStr;

use falchion::num_complex::Complex64;
use falchion::{
    Activation, ConvKind, ConvShape, DataType, Diagonal, Fill, Kind, Layout, PackedShape, Pairing, Precision, Shape,
    Side, Weights,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A string that names a variant.
#[derive(Clone, Copy)]
pub struct Word<T>(pub T);

impl<T: FromStr<Err: Display>> FromPyObject<'_, '_> for Word<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        object.extract::<&str>()?.parse().map(Self).map_err(|error| PyValueError::new_err(format!("{error}")))
    }
}

/// What a matrix is to its operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    A,
    B,
    /// The second half of B.
    Up,
    C,
    D,
    /// In place of a D that is not stored. It has no address.
    Unstored,
    Bias,
    ScaleA,
    ScaleB,
    ScaleD,
    /// The row after each group's last.
    Ends,
    /// Each row of a stack's row of A.
    Indices,
    /// The block scales of another.
    Blocks(Box<Role>),
    /// These are a layer of experts', whose A is its tokens and whose B is its first matrices.
    Down,
    DownBias,
    Ids,
    Places,
    Weights,
    Saved,
    Dy,
    /// These three are a spec's own epilogue's. An output may also be the gradient of what it names.
    Vector(String),
    Matrix(String),
    Output(String),
}

impl Role {
    pub fn blocks(&self) -> Self {
        Self::Blocks(Box::new(self.clone()))
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        Ok(match word {
            "a" => Self::A,
            "b" => Self::B,
            "up" => Self::Up,
            "unstored" => Self::Unstored,
            "c" => Self::C,
            "d" => Self::D,
            "bias" => Self::Bias,
            "scale_a" => Self::ScaleA,
            "scale_b" => Self::ScaleB,
            "scale_d" => Self::ScaleD,
            "ends" => Self::Ends,
            "indices" => Self::Indices,
            "down" => Self::Down,
            "down_bias" => Self::DownBias,
            "ids" => Self::Ids,
            "places" => Self::Places,
            "weights" => Self::Weights,
            "saved" => Self::Saved,
            "dy" => Self::Dy,
            _ => match word.split_once(':') {
                Some(("blocks", role)) => Self::Blocks(Box::new(role.parse()?)),
                Some(("vector", name)) => Self::Vector(name.into()),
                Some(("matrix", name)) => Self::Matrix(name.into()),
                Some(("output", name)) => Self::Output(name.into()),
                _ => return Err(format!("unknown role `{word}`")),
            },
        })
    }
}

#[derive(Clone, Copy, FromPyObject)]
pub struct Matrix {
    pub dtype: Word<DataType>,
    pub rows: usize,
    pub columns: usize,
    pub layout: Word<Layout>,
    leading_dimension: usize,
    pub batch_count: usize,
    batch_stride: usize,
    pub is_conjugated: bool,
}

impl Matrix {
    pub fn shape(self) -> Shape {
        Shape::new(self.rows, self.columns, self.layout.0)
            .leading_dimension(self.leading_dimension)
            .batched(self.batch_count, self.batch_stride)
    }
}

#[derive(Clone, Copy, FromPyObject)]
pub struct Packing {
    pub weights: Word<Weights>,
    rows: usize,
    columns: usize,
    batch_count: usize,
    is_reordered: bool,
}

impl Packing {
    pub fn shape(self) -> PackedShape {
        PackedShape::new(self.weights.0, self.rows, self.columns).batched(self.batch_count).reordered(self.is_reordered)
    }
}

#[derive(FromPyObject)]
pub struct Geometry<const RANK: usize> {
    pub conv_kind: Word<ConvKind>,
    images: usize,
    channels: usize,
    filters: usize,
    input: [usize; RANK],
    filter: [usize; RANK],
    stride: [usize; RANK],
    padding: [usize; RANK],
    output: [usize; RANK],
    dilation: [usize; RANK],
    groups: usize,
}

impl<const RANK: usize> Geometry<RANK> {
    pub fn shape(&self) -> ConvShape<RANK> {
        ConvShape::new(self.images, self.input, self.channels, self.filters, self.filter)
            .stride(self.stride)
            .padding(self.padding)
            .output(self.output)
            .dilation(self.dilation)
            .groups(self.groups)
    }
}

#[derive(FromPyObject)]
pub struct Triangle {
    pub side: Word<Side>,
    pub fill: Word<Fill>,
    pub diagonal: Word<Diagonal>,
    pub is_hermitian: bool,
}

/// The kind of operation, with what only that kind has.
pub enum Form {
    /// These two say what B is, if it is packed.
    Dense(Option<Packing>),
    Grouped(Option<Packing>),
    AlongK,
    /// Each address is that of an array, which has one for each matrix of the batch.
    Array,
    Sparse,
    /// D and its blocks get A.
    Quantise,
    Route,
    Combine,
    /// These two say what each of the experts' matrices is, if it is packed.
    Moe([Option<Packing>; 2]),
    MoeGradient([Option<Packing>; 2]),
    /// D gets the values of B.
    Dequantise(Packing),
    Conv2d(Geometry<2>),
    Conv3d(Geometry<3>),
    RankK(Triangle),
    Rank2K(Triangle),
    Trmm(Triangle),
    Symm(Triangle),
}

impl FromPyObject<'_, '_> for Form {
    type Error = PyErr;

    fn extract(description: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let details = description.getattr("details")?;
        let kind = description.getattr("kind")?;
        match kind.extract()? {
            "dequantise" => return Ok(Self::Dequantise(details.extract()?)),
            "quantise" => return Ok(Self::Quantise),
            "route" => return Ok(Self::Route),
            "combine" => return Ok(Self::Combine),
            "moe" => return Ok(Self::Moe(details.extract()?)),
            "moe_gradient" => return Ok(Self::MoeGradient(details.extract()?)),
            _ => {}
        }
        Ok(match kind.extract::<Word<Kind>>()?.0 {
            Kind::Gemm => Self::Dense(details.extract()?),
            Kind::SparseGemm => Self::Sparse,
            Kind::GroupedGemm => Self::Grouped(details.extract()?),
            Kind::GroupedKGemm => Self::AlongK,
            Kind::ArrayGemm => Self::Array,
            Kind::Conv2d => Self::Conv2d(details.extract()?),
            Kind::Conv3d => Self::Conv3d(details.extract()?),
            Kind::RankK => Self::RankK(details.extract()?),
            Kind::Rank2K => Self::Rank2K(details.extract()?),
            Kind::Trmm => Self::Trmm(details.extract()?),
            Kind::Symm => Self::Symm(details.extract()?),
            kind => return Err(PyValueError::new_err(format!("{kind} has no Python form"))),
        })
    }
}

#[derive(FromPyObject)]
pub struct Options {
    pub precision: Word<Precision>,
    pub alpha: Complex64,
    pub beta: Complex64,
    pub is_residual: bool,
    pub activation: Option<Word<Activation>>,
    pub gate: Option<Word<Pairing>>,
    pub custom: Option<String>,
    pub scalars: Vec<(String, f64)>,
}

/// All of an operation.
pub struct Description {
    pub form: Form,
    /// In the order of a call's addresses.
    pub operands: Vec<(Word<Role>, Matrix)>,
    pub options: Options,
}

impl Description {
    pub fn position(&self, role: &Role) -> Option<usize> {
        self.operands.iter().position(|operand| operand.0.0 == *role)
    }
}
