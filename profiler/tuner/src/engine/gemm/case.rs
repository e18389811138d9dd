//! A GEMM problem as plain data.

use std::fmt;

use falchion::__private::widest_accum;
use falchion::num_complex::Complex64;
use falchion::{Accumulation, DataType, EpilogueMatrix, Instance, Layout, Pairing, Scales, Stores, Weights};
use serde::{Deserialize, Serialize};

use super::{Along, BlockScales, Custom, Epilogue, Role};
use crate::engine::complex::{Imaginary, spelt};
use crate::engine::tensor::Tensor;
use crate::engine::text;

/// How a batch of matrices lies in memory. Distances are in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operand {
    /// The type; tf32 or bf16x6 for A and B asks for that arithmetic.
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
    /// Whether a complex A or B stands for its conjugate.
    #[serde(default)]
    pub is_conjugated: bool,
}

impl Operand {
    /// The same in the other layout.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { layout: self.layout.transposed(), ..self }
    }

    /// Aligned, with no padding.
    pub const fn packed(dtype: DataType, layout: Layout) -> Self {
        Self { dtype, layout, leading_dimension: None, batch_stride: None, offset: 0, is_conjugated: false }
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
        write!(f, "{}:{}{}", self.dtype, if self.is_conjugated { "conj_" } else { "" }, self.layout)?;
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

/// How falchion gets the halves of B's columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Halves {
    /// As one matrix.
    #[default]
    Together,
    /// As two, of which the first has the lower address.
    GateFirst,
    /// As two, the other way round.
    UpFirst,
}

/// D (m x n) = epilogue(A (m x k) · B (k x n)), for each matrix of a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// Rows of D.
    pub m: u64,
    /// Columns of B. D has half as many if the epilogue makes one value of each pair.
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
    /// The block scales of A and B, which are then fp8.
    #[serde(default)]
    pub scales: Option<BlockScales>,
    /// Whether B comes in two.
    #[serde(default)]
    pub halves: Halves,
    /// C, which has D's type unless a spec's epilogue gives it another.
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
    /// The rest of those two, if D is complex.
    #[serde(default)]
    pub imaginary: Imaginary,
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
            scales: None,
            halves: Halves::Together,
            c,
            d,
            accum,
            accumulation,
            alpha: 1.0,
            beta: 0.0,
            imaginary: Imaginary::default(),
            epilogue,
        }
    }

    /// What to sum `input` in instead, if no kernel sums it in `accum`.
    pub fn accum_instead(input: DataType, accum: DataType) -> Option<DataType> {
        Some(widest_accum(input)).filter(|&widest| widest != accum && [input, accum] != [DataType::F16; 2])
    }

    /// A product in a kernel's own types and layouts. Quantised weights are a caller's B, so their kernel swaps, as
    /// does one that pairs its rows.
    pub fn of_instance(instance: &Instance, size: [u64; 3]) -> Self {
        let Instance { types, weights, layouts, accumulation, .. } = *instance;
        let [a, b, d] = [(types.a, layouts.a), (types.b, layouts.b), (types.d, layouts.d)];
        let [a, b, d] = [a, b, d].map(|(dtype, layout)| Operand::packed(dtype, layout));
        let epilogue = Epilogue { custom: Custom::of_instance(instance), ..Epilogue::default() };
        let scales = instance.scales.map(Into::into);
        let case = Self { accum: types.accum, weights, scales, accumulation, epilogue, ..Self::new(size, a, b, d) };
        if weights.is_some() || case.pairing().is_some() && d.layout == Layout::Column {
            case.with_operands_swapped()
        } else {
            case
        }
    }

    /// The same sizes in the types and layouts of Dᵀ = Bᵀ Aᵀ.
    #[must_use]
    pub fn with_operands_swapped(self) -> Self {
        Self { a: self.b.transposed(), b: self.a.transposed(), d: self.d.transposed(), ..self }
    }

    /// The columns that its epilogue takes together.
    pub fn pairing(&self) -> Option<Pairing> {
        self.epilogue.gate.or(self.epilogue.definition().and_then(|custom| custom.pairing))
    }

    /// Every operand that the case has.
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
            Source::Absent => self.reads_c().then_some(Operand { dtype: self.c_type(), ..self.d }),
            Source::InPlace => Some(self.d),
        };
        let scales =
            [(Role::ScaleA, epilogue.scale_a), (Role::ScaleB, epilogue.scale_b), (Role::ScaleD, epilogue.scale_d)];
        let columns = self.output().columns;
        let stored = if epilogue.is_quantised { Operand { dtype: DataType::E4m3, ..self.d } } else { self.d };
        let of_result = Operand::packed(DataType::F32, self.d.layout);
        let mut all: Vec<_> = [matrix(Role::A, self.a, m, k), matrix(Role::B, self.b, k, n)]
            .into_iter()
            .chain((epilogue.stores() != Stores::Nothing).then(|| matrix(Role::D, stored, m, columns)))
            .chain(
                epilogue
                    .is_quantised
                    .then(|| matrix(Role::Output(0), of_result, m, columns.div_ceil(Scales::DEPTH.into()))),
            )
            .chain(self.block_scales())
            .chain(c.map(|c| matrix(Role::C, c, m, columns)))
            .chain(epilogue.bias.map(|bias| vector(Role::Bias, bias.dtype, bias.along)))
            .chain(scales.into_iter().filter_map(|(role, along)| Some(vector(role, DataType::F32, along?))))
            .collect();
        let Some(custom) = &epilogue.custom else { return all };
        let declared = |role, own: &EpilogueMatrix| {
            let operand =
                Operand { offset: custom.offset, ..Operand::packed(own.dtype.unwrap_or(self.d.dtype), self.d.layout) };
            let (rows, columns) = own.size(m as usize, n as usize);
            matrix(role, if custom.is_transposed { operand.transposed() } else { operand }, rows as u64, columns as u64)
        };
        let own = custom.definition();
        all.extend(
            own.vectors.iter().zip(0..).map(|(it, index)| vector(Role::Custom(index), DataType::F32, it.axis.into())),
        );
        let matrices = own.matrices.iter().zip(0..).filter(|(it, _)| it.name != "c");
        all.extend(matrices.map(|(it, index)| declared(Role::Matrix(index), it)));
        all.extend(own.outputs.iter().zip(0..).map(|(it, index)| declared(Role::Output(index), it)));
        all
    }

    /// Alpha and beta.
    pub fn scalars(&self) -> [Complex64; 2] {
        self.imaginary.scalars(self.alpha, self.beta)
    }

    /// Whether the result depends on C.
    pub fn reads_c(&self) -> bool {
        self.scalars()[1] != Complex64::ZERO
            || self.epilogue.custom.as_ref().is_some_and(|custom| custom.expression().needs_c())
    }

    /// The type that C must have.
    pub fn c_type(&self) -> DataType {
        let mut matrices = self.epilogue.definition().into_iter().flat_map(|custom| custom.matrices.iter());
        matrices.find(|matrix| matrix.name == "c").and_then(|c| c.dtype).unwrap_or(self.d.dtype)
    }

    /// The shape of D.
    pub fn output(&self) -> Tensor {
        self.d.tensor([self.batch_count, self.m, self.n / if self.epilogue.stores() == Stores::Half { 2 } else { 1 }])
    }

    /// That of each operand that a call writes.
    pub fn outputs(&self) -> Vec<Tensor> {
        self.operands().into_iter().filter(|(role, ..)| role.is_output()).map(|(.., tensor)| tensor).collect()
    }

    /// That of its sums, laid out like D.
    pub(in crate::engine) fn product(&self) -> Tensor {
        Tensor::packed(DataType::F64, self.d.layout, [self.batch_count, self.m, self.n])
    }

    /// The same case with bare accumulators for its result.
    pub(super) fn bare(&self) -> Self {
        Self { alpha: 1.0, beta: 0.0, epilogue: Epilogue::default(), ..self.clone() }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, batch_count, a, b, d, accum, accumulation, epilogue, .. } = self;
        let [alpha, beta] = self.scalars();
        let parts = [
            (*batch_count != 1).then(|| format!("batch={batch_count}")),
            Some(format!("A={a} B={b} D={d}")),
            self.weights.map(|weights| format!("weights={weights}")),
            self.scales.map(|own| format!("scales={}{}", own.b, if own.are_transposed { ",transposed" } else { "" })),
            match self.c {
                Source::Absent => None,
                Source::Separate(c) => Some(format!("C={c}")),
                Source::InPlace => Some("C=D".into()),
            },
            (*accum == DataType::F16).then(|| format!("accum={accum}")),
            (*accumulation != Accumulation::Full).then(|| accumulation.to_string()),
            (alpha != Complex64::ONE).then(|| format!("alpha={}", spelt(alpha))),
            (beta != Complex64::ZERO).then(|| format!("beta={}", spelt(beta))),
            epilogue.scale_a.map(|along| format!("scale_a={along:?}")),
            epilogue.scale_b.map(|along| format!("scale_b={along:?}")),
            epilogue.bias.map(|bias| format!("bias={}:{:?}", bias.dtype, bias.along)),
            epilogue.activation.map(|activation| activation.to_string()),
            epilogue.gate.map(|pairing| format!("gate={pairing}")),
            (self.halves != Halves::Together).then(|| format!("{:?}", self.halves)),
            epilogue.residual.then(|| "residual".into()),
            epilogue.scale_d.map(|along| format!("scale_d={along:?}")),
            epilogue.is_quantised.then(|| "quantised".into()),
            epilogue.definition().map(|custom| custom.name.to_string()),
        ];
        write!(f, "{m}x{n}x{k}")?;
        parts.iter().flatten().try_for_each(|part| write!(f, " {part}"))
    }
}
