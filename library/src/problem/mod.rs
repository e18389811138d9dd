//! A checked call, in two halves: what planning depends on, and what only a launch needs.

pub mod form;
mod geometry;
mod pass;
pub mod pieces;

use std::{fmt, slice};

use falchion_core::params::{self, EPILOGUE_SCALARS, EPILOGUE_VECTORS};
use falchion_core::{Accumulation, ConvKind, DataType, Format, Kind, Pairing, Scales, SideData, Types, Weights};

use crate::Shape;
use crate::shape::MAX_EXTENT;
pub use form::{Chain, Form, Groups};
pub use geometry::{Geometry, Side, greatest_common_divisor};
pub use pass::{INTERMEDIATE, Pass};
use pieces::Pieces;

/// The alignment that TMA and the widest loads need. No plan depends on more.
pub const FULL_ALIGNMENT: u32 = 16;

/// A matrix without its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// An input that serves the whole batch has a count of 1 and a stride of 0.
    pub shape: Shape,
    pub format: Format,
    /// Of the first element's address, up to [`FULL_ALIGNMENT`].
    pub base_alignment: u32,
    /// Whether it is packed with k in another order, which follows its patches. The other operand is then copied in it.
    pub is_reordered: bool,
    pub scales: Option<Scales>,
    /// Whether indices pick its lines.
    pub is_gathered: bool,
    /// Whether each element stands for its conjugate.
    pub is_conjugated: bool,
}

/// A size of a [`Problem`], cut short to what one launch takes.
pub fn extent(size: usize) -> u32 {
    size.min(MAX_EXTENT) as u32
}

pub fn alignment_of(bytes: u64) -> u32 {
    1 << (bytes | u64::from(FULL_ALIGNMENT)).trailing_zeros()
}

impl Operand {
    pub fn new(mut shape: Shape, format: Format, address: u64) -> Self {
        if shape.batch_count == 1 || shape.batch_stride == 0 {
            shape = shape.batched(1, 0);
        }
        Self {
            shape,
            format,
            base_alignment: alignment_of(address),
            is_reordered: false,
            scales: None,
            is_gathered: false,
            is_conjugated: false,
        }
    }

    /// The size of an element as it is multiplied.
    pub fn element_bytes(self) -> u32 {
        self.format.multiplied.bytes()
    }

    pub fn transposed(self) -> Self {
        Self { shape: self.shape.transposed(), ..self }
    }

    /// A complex row-major matrix as the real one that has its parts.
    pub fn as_parts(self) -> Self {
        let Shape { columns, leading_dimension, batch_stride, .. } = self.shape;
        let [columns, leading_dimension, batch_stride] =
            [columns, leading_dimension, batch_stride].map(|count| count.saturating_mul(2));
        let shape = Shape { columns, leading_dimension, batch_stride, ..self.shape };
        Self { shape, format: Format::dense(self.format.multiplied.real()), ..self }
    }

    pub fn line_bytes(self) -> u64 {
        self.shape.lines().0 as u64 * u64::from(self.element_bytes())
    }

    /// From one line to the next. A lone line has no next, and a packed format no lines, so they get a
    /// pitch that suits every kernel.
    pub fn pitch_bytes(self) -> u64 {
        match self.shape.lines().1 {
            _ if !self.format.is_dense() => 128,
            0 | 1 => self.line_bytes().next_multiple_of(FULL_ALIGNMENT.into()),
            _ => (self.shape.leading_dimension as u64).saturating_mul(self.element_bytes().into()),
        }
    }

    pub fn batch_stride_bytes(self) -> u64 {
        (self.shape.batch_stride as u64).saturating_mul(self.element_bytes().into())
    }

    /// What the address of every line is a multiple of.
    pub fn alignment(self) -> u32 {
        self.base_alignment.min(alignment_of(self.pitch_bytes() | self.batch_stride_bytes()))
    }

    /// The size of its elements.
    pub fn bytes(self) -> f64 {
        let Shape { rows, columns, batch_count, .. } = self.shape;
        rows as f64 * columns as f64 * batch_count as f64 * self.format.bytes_per_element()
    }

    /// The same with those that sparsity leaves out.
    pub fn unpruned_bytes(self) -> f64 {
        Self { format: self.format.unpruned(), ..self }.bytes()
    }

    pub fn params(self, address: u64) -> params::Matrix {
        let pitch = (self.pitch_bytes() / u64::from(self.element_bytes())) as usize;
        let (row_stride, column_stride) = self.shape.leading_dimension(pitch).strides();
        let [row_stride, column_stride, batch_stride] =
            [row_stride, column_stride, self.shape.batch_stride].map(|stride| stride as u64);
        params::Matrix { address, row_stride, column_stride, batch_stride }
    }
}

/// The second half of a B that comes as two matrices. B itself then has the columns of both, and the first one's strides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Up {
    pub operand: Operand,
    /// Whether a tensor map's stride can span the gap between them.
    pub is_near: bool,
}

/// A result that is stored as fp8 with block scales. The problem's own D is then room for its 16-bit values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantised {
    /// Whether its rows start and end on 16 bytes.
    pub is_aligned: bool,
    /// The size of that room.
    pub staged_bytes: u64,
}

/// How much an epilogue does for each element, as far as cost is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effort {
    /// The sum is only converted.
    Plain,
    /// A few multiplications and additions.
    Light,
    /// Special functions.
    Heavy,
}

/// The types of Dᵀ = Bᵀ · Aᵀ.
pub fn swapped_types(types: Types) -> Types {
    Types { a: types.b, b: types.a, ..types }
}

/// Everything that a plan depends on. It holds no address and no scalar's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub form: Form,
    pub m: u32,
    pub n: u32,
    /// Zero also when alpha is, since A and B are then not read.
    pub k: u32,
    pub batch_count: u32,
    pub types: Types,
    pub accumulation: Accumulation,
    pub a: Operand,
    pub b: Operand,
    pub up: Option<Up>,
    /// The pairs of the built-in gate. D then has half of the product's columns, as it may with a spec's epilogue.
    pub gate: Option<Pairing>,
    /// `None` if C is not read.
    pub c: Option<Operand>,
    /// Whether beta is 0, so that C is read only by a custom epilogue that needs it regardless.
    pub is_c_optional: bool,
    pub d: Operand,
    pub quantised: Option<Quantised>,
    pub effort: Effort,
    /// The name of a spec's own epilogue.
    pub custom: Option<String>,
    /// What is planned in its place, if it is too long for one launch. Its own sizes are then cut short.
    pub pieces: Option<Pieces>,
}

impl Problem {
    pub fn kind(&self) -> Kind {
        match &self.form {
            Form::Gemm if self.a.format.side_data == Some(SideData::Metadata) => Kind::SparseGemm,
            Form::Gemm => Kind::Gemm,
            Form::Array => Kind::ArrayGemm,
            Form::Blas3(mode) => mode.kind,
            Form::Grouped(_) => Kind::GroupedGemm,
            Form::KGroups(_) => Kind::GroupedKGemm,
            Form::Chain(chain) => chain.products[0].kind(),
            Form::Conv(geometry) => geometry.kind(),
        }
    }

    /// The packing of whichever operand is quantised.
    pub fn weights(&self) -> Option<Weights> {
        self.a.format.weights().or(self.b.format.weights())
    }

    /// The larger of its operands' blocks, if they have scales.
    pub fn scales(&self) -> Option<Scales> {
        self.a.scales.max(self.b.scales)
    }

    pub fn conv_kind(&self) -> Option<ConvKind> {
        if let Form::Conv(geometry) = self.form { Some(geometry.pass) } else { None }
    }

    /// A list's products or a chain's, or else itself.
    pub fn products(&self) -> &[Self] {
        match &self.form {
            Form::Grouped(Groups::Listed(products)) => products,
            Form::Chain(chain) => &chain.products,
            _ => slice::from_ref(self),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.m == 0 || self.n == 0 || self.batch_count == 0
    }

    /// The same with A and B multiplied as they are stored.
    pub fn as_stored(&self) -> Self {
        Self { types: Types { a: self.types.a.storage(), b: self.types.b.storage(), ..self.types }, ..self.clone() }
    }

    /// The same work as Dᵀ = Bᵀ · Aᵀ.
    pub fn swapped(&self) -> Self {
        Self {
            m: self.n,
            n: self.m,
            types: swapped_types(self.types),
            a: self.b.transposed(),
            b: self.a.transposed(),
            up: self.up.map(|up| Up { operand: up.operand.transposed(), ..up }),
            c: self.c.map(Operand::transposed),
            d: self.d.transposed(),
            custom: self.custom.clone(),
            form: self.form.clone(),
            pieces: None,
            ..*self
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Types { a, b, accum, d } = self.types;
        let [a_layout, b_layout, d_layout] = [self.a, self.b, self.d].map(|operand| operand.shape.layout);
        if self.kind() != Kind::Gemm {
            write!(f, "{} with ", self.kind())?;
        }
        write!(f, "A {a}:{a_layout}, B {b}:{b_layout} and D {d}:{d_layout}, summed in {accum}")?;
        self.weights().iter().try_for_each(|weights| write!(f, ", with {weights} weights"))?;
        self.scales().iter().try_for_each(|scales| write!(f, ", with scales for blocks of {scales}"))?;
        self.gate.iter().try_for_each(|_| f.write_str(", gated"))?;
        self.quantised.iter().try_for_each(|_| f.write_str(", stored as block-scaled fp8"))?;
        if self.accumulation == Accumulation::Fast {
            f.write_str(" with fast accumulation")?;
        }
        self.custom.iter().try_for_each(|name| write!(f, ", with the epilogue `{name}`"))
    }
}

/// A real number, or a part of a complex one, as an epilogue that computes in `dtype` takes it.
pub fn scalar_bits(dtype: DataType, value: f64) -> u64 {
    match dtype.real() {
        DataType::F64 => value.to_bits(),
        DataType::S32 => (value as i32).cast_unsigned().into(),
        _ => (value as f32).to_bits().into(),
    }
}

/// The addresses and values of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bindings {
    pub a: u64,
    pub b: u64,
    pub up: u64,
    pub c: u64,
    pub d: u64,
    /// The block scales of A and of B, each for a first half and a second.
    pub scales: [[params::Matrix; 2]; 2],
    pub stack: Stack,
    /// The bits of the epilogue's type, like the other scalars.
    pub alpha: u64,
    pub beta: u64,
    /// Those of a spec's epilogue, or the imaginary parts of alpha and beta.
    pub scalars: [u64; EPILOGUE_SCALARS],
    pub vectors: [params::Vector; EPILOGUE_VECTORS],
    /// A spec's epilogue's matrices and outputs.
    pub matrices: Vec<params::Matrix>,
    /// What each matrix of the batch adds to the index of a row, and of a column.
    pub index_steps: [u32; 2],
    /// An `ACTIVATION_` constant.
    pub activation: u32,
    pub residual: bool,
    /// The addresses that only this kind has, in an order of its own.
    pub others: Vec<u64>,
    /// Those of each product in a list or a chain.
    pub groups: Vec<Bindings>,
    /// What else is launched, each after this many products.
    pub passes: Vec<(usize, Pass)>,
}

/// The addresses that only a stack of groups may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Of the row of A that each of its own is.
    pub indices: u64,
    /// Of room for the end of each group.
    pub found_ends: u64,
}

impl Bindings {
    /// The bindings of [`Problem::swapped`].
    pub fn swapped(mut self) -> Self {
        for vector in &mut self.vectors {
            vector.along = match vector.along {
                params::ALONG_ROWS => params::ALONG_COLUMNS,
                params::ALONG_COLUMNS => params::ALONG_ROWS,
                other => other,
            };
        }
        for matrix in &mut self.matrices {
            (matrix.row_stride, matrix.column_stride) = (matrix.column_stride, matrix.row_stride);
        }
        self.index_steps.reverse();
        self.scales.reverse();
        Self { a: self.b, b: self.a, ..self }
    }

    /// Puts what lies between the call's launches at `base`.
    pub fn place_intermediates(&mut self, base: u64) {
        let Self { a, b, d, scales, stack, others, groups, passes, .. } = self;
        let own = [a, b, d, &mut stack.indices, &mut stack.found_ends].into_iter().chain(others);
        let scales = scales.as_flattened_mut().iter_mut().map(|matrix| &mut matrix.address);
        let all = own.chain(scales).chain(passes.iter_mut().flat_map(|(_, pass)| pass.addresses()));
        all.filter(|address| **address >= INTERMEDIATE).for_each(|address| *address = *address - INTERMEDIATE + base);
        groups.iter_mut().for_each(|group| group.place_intermediates(base));
    }

    /// Makes the batch the blocks of one matrix, each this many rows and columns on from the one before.
    pub fn in_blocks(mut self, steps: [u32; 2]) -> Self {
        let [down, across] = steps.map(u64::from);
        for vector in &mut self.vectors {
            vector.batch_stride = match vector.along {
                params::ALONG_ROWS => down,
                params::ALONG_COLUMNS => across,
                _ => 0,
            };
        }
        for matrix in &mut self.matrices {
            matrix.batch_stride = down * matrix.row_stride + across * matrix.column_stride;
        }
        Self { index_steps: steps, ..self }
    }
}
