//! Convolutions and their gradients.

mod pieces;
mod shape;

use falchion_core::params::VECTOR_BIAS;
use falchion_core::{Axis, ConvKind, Format, Layout, Stores};
pub use shape::{ConvMode, ConvShape};

use super::gemm::Source;
use super::{Activation, Gemm, Operation, sealed};
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::Form;
use crate::problem::Geometry;
use crate::problem::pieces::{Origin, Pieces};
use crate::problem::{Bindings, Operand, Problem};
use crate::{Choice, Kernel, Matrix, MatrixMut, Precision, Result, Shape};

/// result = activation(alpha · convolution + beta · source + bias), in two or three dimensions.
///
/// The tensors are packed with their channels innermost, at any alignment, and are viewed as the
/// matrices that [`ConvShape::matrices`] gives. As in a [`Gemm`], the source is not read when beta is 0,
/// nor the inputs when alpha is, and an empty tensor is no error. It needs the cargo feature `conv2d` or `conv3d`.
///
/// ```
/// use falchion::{Activation, Conv, ConvShape, Handle, Matrix, MatrixMut, Precision, Result};
///
/// /// 64 filters of 3 x 3 over 8 images of 56 x 56 x 32.
/// fn layer(handle: &Handle, x: Matrix, w: Matrix, y: MatrixMut) -> Result<()> {
///     let shape = ConvShape::new(8, [56, 56], 32, 64, [3, 3]).padding([1, 1]);
///     handle.run(&Conv::fprop(shape, x, w, y).activation(Activation::Relu))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `Conv` does nothing until a `Handle` runs it"]
pub struct Conv<'a> {
    geometry: Result<Geometry<usize>>,
    /// Holds the tensors and the options. Its sizes need not agree as a product's do.
    product: Gemm<'a>,
}

impl<'a> Conv<'a> {
    /// The forward pass: the output `y` from the input `x` and the filters `w`.
    pub fn fprop<const RANK: usize>(shape: ConvShape<RANK>, x: Matrix<'a>, w: Matrix<'a>, y: MatrixMut<'a>) -> Self {
        Self { geometry: shape.geometry(ConvKind::Fprop), product: Gemm::new(x, w, y) }
    }

    /// The input's gradient `dx` from the output's, `dy`. It is also the transposed convolution of `dy`.
    pub fn dgrad<const RANK: usize>(shape: ConvShape<RANK>, dy: Matrix<'a>, w: Matrix<'a>, dx: MatrixMut<'a>) -> Self {
        Self { geometry: shape.geometry(ConvKind::Dgrad), product: Gemm::new(dy, w, dx) }
    }

    /// The filters' gradient `dw` from the output's, `dy`.
    pub fn wgrad<const RANK: usize>(shape: ConvShape<RANK>, dy: Matrix<'a>, x: Matrix<'a>, dw: MatrixMut<'a>) -> Self {
        Self { geometry: shape.geometry(ConvKind::Wgrad), product: Gemm::new(dy, x, dw) }
    }

    /// Multiplies the convolution.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { product: self.product.alpha(alpha), ..self }
    }

    /// Adds beta times a tensor of the result's type and shape.
    pub fn add(self, beta: f64, source: Matrix<'a>) -> Self {
        Self { product: self.product.add(beta, source), ..self }
    }

    /// Adds beta times what the result holds already.
    pub fn accumulate(self, beta: f64) -> Self {
        Self { product: self.product.accumulate(beta), ..self }
    }

    /// Adds beta · source after the activation instead of before it.
    pub fn residual(self) -> Self {
        Self { product: self.product.residual(), ..self }
    }

    /// Adds a value to each channel of the result: one row, of the result's type or of f32. wgrad takes none.
    pub fn bias(self, bias: Matrix<'a>) -> Self {
        Self { product: self.product.bias(bias), ..self }
    }

    /// Applies a function.
    pub fn activation(self, activation: Activation) -> Self {
        Self { product: self.product.activation(activation), ..self }
    }

    /// Gives up some precision for speed.
    pub fn precision(self, precision: Precision) -> Self {
        Self { product: self.product.precision(precision), ..self }
    }

    /// Pins the kernel, or other parts of the plan.
    pub fn choice(self, choice: Choice) -> Self {
        Self { product: self.product.choice(choice), ..self }
    }

    /// Uses the epilogue of this name from a spec. Its rows and columns are those of the result as a matrix.
    pub fn custom(self, name: &'a str) -> Self {
        Self { product: self.product.custom(name), ..self }
    }

    /// As [`Gemm::vector`].
    pub fn vector(self, name: &'a str, vector: Matrix<'a>) -> Self {
        Self { product: self.product.vector(name, vector), ..self }
    }

    /// As [`Gemm::scalar`].
    pub fn scalar(self, name: &'a str, value: f64) -> Self {
        Self { product: self.product.scalar(name, value), ..self }
    }

    /// As [`Gemm::matrix`], but laid out like the result.
    pub fn matrix(self, name: &'a str, matrix: Matrix<'a>) -> Self {
        Self { product: self.product.matrix(name, matrix), ..self }
    }

    /// As [`Gemm::output`], but laid out like the result.
    pub fn output(self, name: &'a str, output: MatrixMut<'a>) -> Self {
        Self { product: self.product.output(name, output), ..self }
    }

    fn check(&self, geometry: &Geometry<usize>) -> Result<()> {
        let Gemm { a, b, c, d: MatrixMut(d), epilogue, .. } = &self.product;
        let shapes = as_operands(geometry.pass, shape::matrices(geometry));
        let names = names(geometry.pass);
        for ((tensor, shape), name) in [&a.matrix(), &b.matrix(), d].into_iter().zip(shapes).zip(names) {
            check_tensor(tensor, shape, name)?;
        }
        if let Source::Separate(source) = c {
            check_tensor(source, shapes[2], "source")?;
            let (own, wanted) = (source.dtype, d.dtype);
            let may_differ = epilogue.custom.is_some();
            ensure!(
                own == wanted || may_differ,
                "source",
                "it is {own}, but it must have {}'s type, {wanted}",
                names[2]
            );
        }
        epilogue.named.matrices.iter().try_for_each(|(_, matrix)| check_tensor(matrix, shapes[2], "matrix"))?;
        epilogue.named.outputs.iter().try_for_each(|(_, output)| check_tensor(&output.0, shapes[2], "output"))?;
        if let Some(bias) = &epilogue.vectors[VECTOR_BIAS as usize] {
            ensure!(geometry.pass != ConvKind::Wgrad, "bias", "a filter's gradient has none; leave it out");
            let (Shape { rows, columns, .. }, channels) = (bias.shape, d.shape.columns);
            ensure!(
                (rows, columns) == (1, channels),
                "bias",
                "it is {rows} x {columns}, but it must be 1 x {channels}: a value for each channel of {}",
                names[2]
            );
        }
        epilogue.check(d)
    }

    /// The problem of a piece, or of the whole.
    fn lower(&self, (geometry, [x, y]): pieces::Piece) -> (Origin, Problem) {
        let Gemm { a, b, d: MatrixMut(d), epilogue, precision, .. } = &self.product;
        let (a, b) = (&a.matrix(), &b.matrix());
        let ([m, n, k], [a_shape, b_shape, d_shape]) = lower(&geometry);
        let skipped =
            as_operands(geometry.pass, [x as u64 * u64::from(geometry.c), 0, y as u64 * u64::from(geometry.k)]);
        let [a_offset, b_offset, d_offset] = [0, 1, 2].map(|i| skipped[i] * u64::from([a, b, d][i].dtype.bytes()));
        let operand = |tensor: &Matrix<'_>, shape, offset: u64| {
            Operand::new(shape, Format::dense(tensor.dtype), tensor.memory.address + offset)
        };
        let precision = if *precision == Precision::Bf16x6 { Precision::Full } else { *precision };
        let (types, accumulation) = precision.arithmetic(a.dtype, b.dtype, d.dtype);
        let is_zero = epilogue.ignores_product() || a_shape.is_empty() || b_shape.is_empty();
        let problem = Problem {
            form: Form::Conv(geometry),
            m,
            n,
            k: if is_zero { 0 } else { k },
            batch_count: geometry.groups,
            types,
            accumulation,
            a: operand(a, a_shape, a_offset),
            b: operand(b, b_shape, b_offset),
            up: None,
            gate: None,
            quantised: None,
            c: self.product.source(epilogue.custom.is_some()).map(|source| operand(source, d_shape, d_offset)),
            is_c_optional: epilogue.custom.is_some() && !epilogue.has_beta(),
            d: operand(d, d_shape, d_offset),
            effort: epilogue.effort(),
            custom: epilogue.custom.map(str::to_owned),
            pieces: None,
        };
        // A bias has a value for each channel, so every piece has all of it.
        (Origin { offsets: [a_offset, b_offset, d_offset, d_offset], corner: [0; 3] }, problem)
    }
}

/// Puts something of x, w and y in the order of A, B and D.
fn as_operands<T>(pass: ConvKind, [x, w, y]: [T; 3]) -> [T; 3] {
    match pass {
        ConvKind::Fprop => [x, w, y],
        ConvKind::Dgrad => [y, w, x],
        ConvKind::Wgrad => [y, x, w],
    }
}

/// The tensors that act as A, B and D.
fn names(pass: ConvKind) -> [&'static str; 3] {
    match pass {
        ConvKind::Fprop => ["x", "w", "y"],
        ConvKind::Dgrad => ["dy", "w", "dx"],
        ConvKind::Wgrad => ["dy", "x", "dw"],
    }
}

fn check_tensor(tensor: &Matrix<'_>, wanted: Shape, argument: &'static str) -> Result<()> {
    let (Shape { rows, columns, .. }, dtype) = (tensor.shape, tensor.dtype);
    ensure!(!dtype.is_complex(), argument, "it is {dtype}, but convolutions are real; convolve its parts apart");
    ensure!(
        (rows, columns) == (wanted.rows, wanted.columns),
        argument,
        "it is {rows} x {columns}, but the convolution makes it {} x {}; use `ConvShape::matrices`",
        wanted.rows,
        wanted.columns
    );
    let is_packed = tensor.shape.batch_count == 1 && tensor.shape.batched(1, 0) == wanted;
    ensure!(is_packed, argument, "it must be one packed row-major matrix; use `ConvShape::matrices`");
    tensor.check(argument)
}

/// The sizes of each group's product, and its A, B and D as they lie in memory. The groups are its batch.
fn lower(geometry: &Geometry) -> ([u32; 3], [Shape; 3]) {
    let Geometry { groups, .. } = *geometry;
    let (c, k, taps) = (geometry.c / groups, geometry.k / groups, geometry.taps());
    let (inputs, outputs) = (geometry.input_pixels(), geometry.output_pixels());
    let matrix = |rows: u32, columns: u32| Shape::new(rows as usize, columns as usize, Layout::Row);
    let side_by_side = |rows, columns: u32| {
        matrix(rows, columns).leading_dimension((columns * groups) as usize).batched(groups as usize, columns as usize)
    };
    let stacked = |rows, columns| matrix(rows, columns).batched(groups as usize, rows as usize * columns as usize);
    let (x, w, y) = (side_by_side(inputs, c), stacked(k, taps * c), side_by_side(outputs, k));
    match geometry.pass {
        ConvKind::Fprop => ([outputs, k, taps * c], [x, w.transposed(), y]),
        ConvKind::Dgrad => ([inputs, c, taps * k], [y, stacked(k * taps, c), x]),
        ConvKind::Wgrad => ([k, taps * c, outputs], [y.transposed(), x, w]),
    }
}

impl Operation for Conv<'_> {}

impl sealed::Lower for Conv<'_> {
    fn problem(&self) -> Result<(Problem, Choice)> {
        let geometry = self.geometry.clone()?;
        self.check(&geometry)?;
        let mut pieces = Vec::new();
        // Every piece has all the filters, so cutting does nothing for their offsets.
        let is_short = |piece: &Geometry| piece.has_short_offsets() || !Geometry { n: 0, ..*piece }.has_short_offsets();
        pieces::cut(geometry, [0; 2], is_short, &mut pieces)?;
        let mut each: Vec<_> = pieces.into_iter().map(|piece| self.lower(piece)).collect();
        // The whole has the form of a piece that multiplies, if any does.
        let mut whole = each.iter().find(|piece| piece.1.k > 0).unwrap_or(&each[0]).1.clone();
        let are_summed = geometry.pass == ConvKind::Wgrad;
        if each.len() > 1 && !(are_summed && whole.k == 0) {
            each.retain(|piece| !are_summed || piece.1.k > 0);
            whole.pieces = Some(Pieces { each: each.into(), are_summed });
        }
        Ok((whole, self.product.choice))
    }

    fn bind<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        let (Gemm { a, b, d: MatrixMut(d), .. }, geometry) = (&self.product, self.geometry.clone()?);
        let custom = kernel.instance().epilogue.as_ref();
        if let Some(custom) = custom {
            // A pointwise convolution may have been given a GEMM's kernel.
            let (name, has_rows) = (&custom.name, custom.vectors.iter().any(|vector| vector.axis == Axis::PerRow));
            ensure!(
                custom.pairing.is_none() && !custom.reduces(),
                "custom",
                "`{name}` has pairs or reductions, which a convolution cannot; run it as a `Gemm`"
            );
            ensure!(
                problem.pieces.is_none() || !has_rows,
                "custom",
                "`{name}` has a value for each pixel, and this convolution is too large for that; make several calls"
            );
        }
        let stored = custom.is_none_or(|custom| custom.stores != Stores::Nothing).then_some(&d.memory);
        let tensors = [&a.memory, &b.memory].into_iter().chain(stored).zip(names(geometry.pass));
        for (memory, name) in tensors.chain(self.product.source(false).map(|source| (&source.memory, "source"))) {
            uses.admit(memory, name)?;
        }
        // Each group has its own run of the channels, or of a filter's rows.
        let steps = match geometry.pass {
            _ if geometry.groups == 1 => [0, 0],
            ConvKind::Wgrad => [problem.m, 0],
            _ => [0, problem.n],
        };
        Ok(self.product.bind(problem, kernel, uses)?.in_blocks(steps))
    }
}
