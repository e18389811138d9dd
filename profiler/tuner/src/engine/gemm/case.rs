//! A GEMM problem as plain data.

use std::fmt;

use falchion::__private::widest_accum;
use falchion::{Accumulation, DataType, Instance, Layout, Weights};
use serde::{Deserialize, Serialize};

use super::{Along, Custom, Epilogue, Role};
use crate::engine::tensor::Tensor;
use crate::engine::text;

/// How a batch of matrices lies in memory. Distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operand {
    /// The type; tf32 for A and B asks for TF32 arithmetic.
    #[serde(with = "text")]
    pub dtype: DataType,
    /// The layout.
    #[serde(with = "text")]
    pub layout: Layout,
    /// From one row or column to the next; packed by default. Those of an input may overlap.
    pub leading_dimension: Option<u64>,
    /// From one matrix to the next; by default each follows the one before.
    pub batch_stride: Option<u64>,
    /// From an aligned address to the first element.
    pub offset: u64,
}

impl Operand {
    /// The same in the other layout.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// Aligned, with no padding.
    pub const fn packed(dtype: DataType, layout: Layout) -> Self {
        Self { dtype, layout, leading_dimension: None, batch_stride: None, offset: 0 }
    }

    /// The strides that it has at this `[count, rows, columns]`.
    pub fn tensor(self, size: [u64; 3]) -> Tensor {
        let packed = Tensor::packed(self.dtype, self.layout, size);
        let leading_dimension = self.leading_dimension.unwrap_or(packed.leading_dimension);
        let overhang = packed.line_length().saturating_sub(leading_dimension);
        let following = leading_dimension.saturating_mul(packed.lines()).saturating_add(overhang);
        Tensor { leading_dimension, batch_stride: self.batch_stride.unwrap_or(following), ..packed }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.dtype, self.layout)?;
        let offset = Some(self.offset).filter(|&offset| offset > 0);
        [("ld", self.leading_dimension), ("stride", self.batch_stride), ("offset", offset)]
            .into_iter()
            .try_for_each(|(name, value)| value.map_or(Ok(()), |value| write!(f, ",{name}={value}")))
    }
}

/// Where C is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// Nowhere if it is not read; otherwise apart from D and laid out like it.
    Absent,
    /// Apart from D. It is passed even if beta is 0.
    Separate(Operand),
    /// C is D.
    InPlace,
}

/// D (m x n) = epilogue(A (m x k) · B (k x n)), for each matrix of a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Rows of D.
    pub m: u64,
    /// Columns of D.
    pub n: u64,
    /// The length of the sum.
    pub k: u64,
    /// How many products there are.
    pub batch_count: u64,
    /// A.
    pub a: Operand,
    /// B.
    pub b: Operand,
    /// How falchion gets B, if that is quantised.
    #[serde(with = "text::optional", default)]
    pub weights: Option<Weights>,
    /// C, which has D's type.
    pub c: Source,
    /// D.
    pub d: Operand,
    /// The type that products are summed in.
    #[serde(with = "text")]
    pub accum: DataType,
    /// Whether fp8 accumulators may stay in the tensor cores.
    #[serde(with = "text")]
    pub accumulation: Accumulation,
    /// Multiplies the sum.
    pub alpha: f64,
    /// Multiplies C.
    pub beta: f64,
    /// The rest of the formula.
    pub epilogue: Epilogue,
}

impl Case {
    /// One bare product, summed in the widest type that suits A.
    pub fn new([m, n, k]: [u64; 3], a: Operand, b: Operand, d: Operand) -> Self {
        let accum = widest_accum(a.dtype);
        let (c, accumulation, epilogue) = (Source::Absent, Accumulation::Full, Epilogue::default());
        Self {
            m,
            n,
            k,
            batch_count: 1,
            a,
            b,
            weights: None,
            c,
            d,
            accum,
            accumulation,
            alpha: 1.0,
            beta: 0.0,
            epilogue,
        }
    }

    /// What to sum `input` in instead, if no kernel sums it in `accum`.
    pub fn accum_instead(input: DataType, accum: DataType) -> Option<DataType> {
        Some(widest_accum(input)).filter(|&widest| widest != accum && [input, accum] != [DataType::F16; 2])
    }

    /// A product in a kernel's own types and layouts. Quantised weights are a caller's B, so their kernel swaps.
    pub fn of_instance(instance: &Instance, size: [u64; 3]) -> Self {
        let Instance { types, weights, layouts, accumulation, .. } = *instance;
        let [a, b, d] = [(types.a, layouts.a), (types.b, layouts.b), (types.d, layouts.d)];
        let [a, b, d] = [a, b, d].map(|(dtype, layout)| Operand::packed(dtype, layout));
        let epilogue = Epilogue { custom: instance.epilogue.as_ref().map(Custom::from), ..Epilogue::default() };
        let case = Self { accum: types.accum, weights, accumulation, epilogue, ..Self::new(size, a, b, d) };
        if weights.is_some() { case.with_operands_swapped() } else { case }
    }

    /// The same sizes in the types and layouts of Dᵀ = Bᵀ Aᵀ.
    #[must_use]
    pub fn with_operands_swapped(self) -> Self {
        Self { a: self.b.transposed(), b: self.a.transposed(), d: self.d.transposed(), ..self }
    }

    /// Every operand that the case has, starting with A, B and D.
    pub fn operands(&self) -> Vec<(Role, Operand, Tensor)> {
        let Self { m, n, k, batch_count, ref epilogue, .. } = *self;
        let matrix =
            |role, operand: Operand, rows, columns| (role, operand, operand.tensor([batch_count, rows, columns]));
        let vector = |role, dtype, along| {
            let operand = Operand::packed(dtype, if along == Along::Rows { Layout::Column } else { Layout::Row });
            let size = [1, if along == Along::Rows { m } else { 1 }, if along == Along::Columns { n } else { 1 }];
            (role, operand, operand.tensor(size))
        };
        let c = match self.c {
            Source::Separate(c) => Some(c),
            Source::Absent if !self.reads_c() => None,
            Source::Absent | Source::InPlace => Some(self.d),
        };
        let scales =
            [(Role::ScaleA, epilogue.scale_a), (Role::ScaleB, epilogue.scale_b), (Role::ScaleD, epilogue.scale_d)];
        let custom = epilogue.custom.iter().flat_map(|custom| custom.vectors.iter().enumerate());
        [matrix(Role::A, self.a, m, k), matrix(Role::B, self.b, k, n), matrix(Role::D, self.d, m, n)]
            .into_iter()
            .chain(c.map(|c| matrix(Role::C, c, m, n)))
            .chain(epilogue.bias.map(|bias| vector(Role::Bias, bias.dtype, bias.along)))
            .chain(scales.into_iter().filter_map(|(role, along)| Some(vector(role, DataType::F32, along?))))
            .chain(custom.map(|(index, &(_, along))| vector(Role::Custom(index), DataType::F32, along)))
            .collect()
    }

    /// Whether the result depends on C.
    pub fn reads_c(&self) -> bool {
        self.beta != 0.0 || self.epilogue.custom.as_ref().is_some_and(|custom| custom.needs_c)
    }

    /// The shape of D.
    pub fn output(&self) -> Tensor {
        self.d.tensor([self.batch_count, self.m, self.n])
    }

    /// The same case with bare accumulators for its result.
    pub(super) fn bare(&self) -> Self {
        Self { alpha: 1.0, beta: 0.0, epilogue: Epilogue::default(), ..self.clone() }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, batch_count, a, b, d, accum, accumulation, alpha, beta, epilogue, .. } = self;
        let parts = [
            (*batch_count != 1).then(|| format!("batch={batch_count}")),
            Some(format!("A={a} B={b} D={d}")),
            self.weights.map(|weights| format!("weights={weights}")),
            match self.c {
                Source::Absent => None,
                Source::Separate(c) => Some(format!("C={c}")),
                Source::InPlace => Some("C=D".into()),
            },
            (*accum == DataType::F16).then(|| format!("accum={accum}")),
            (*accumulation != Accumulation::Full).then(|| accumulation.to_string()),
            (*alpha != 1.0).then(|| format!("alpha={alpha}")),
            (*beta != 0.0).then(|| format!("beta={beta}")),
            epilogue.scale_a.map(|along| format!("scale_a={along:?}")),
            epilogue.scale_b.map(|along| format!("scale_b={along:?}")),
            epilogue.bias.map(|bias| format!("bias={}:{:?}", bias.dtype, bias.along)),
            epilogue.activation.map(|activation| activation.to_string()),
            epilogue.residual.then(|| "residual".into()),
            epilogue.scale_d.map(|along| format!("scale_d={along:?}")),
            epilogue.custom.as_ref().map(|custom| custom.name.clone()),
        ];
        write!(f, "{m}x{n}x{k}")?;
        parts.iter().flatten().try_for_each(|part| write!(f, " {part}"))
    }
}
