//! The general matrix product.

use falchion_core::{DataType, Layout, Pairing, Stores, params};
use num_complex::Complex64;

use super::chain::{Steps, params_of};
use super::custom::{self, Product};
use super::epilogue::Epilogue;
use super::input::Input;
use super::{Activation, Operation, PackedMatrix, Quantise, ScaledMatrix, SparseMatrix, sealed};
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::Form;
use crate::problem::{Bindings, FULL_ALIGNMENT, Operand, Problem, Quantised, Up, extent, pieces};
use crate::view::MAX_SPAN_BYTES;
use crate::{Choice, Kernel, Matrix, MatrixMut, Precision, Result, Shape};

#[derive(Debug)]
pub(super) enum Source<'a> {
    Nothing,
    Separate(Matrix<'a>),
    Output,
}

/// D = scale_d · activation(alpha · scale_a · scale_b · A·B + beta · C + bias), for each matrix of a batch.
///
/// A is m x k, B is k x n, and C and D are m x n, at any size, stride and alignment. BLAS's rules
/// hold: C is not read when beta is 0, nor A and B when alpha or k is 0, and an empty D is no error.
///
/// Bias and scales are views of m x 1 (a value for each row), 1 x n (for each column) or 1 x 1.
/// The epilogue computes in f32, except that an f64 or s32 result is computed in its own type; s32
/// wraps on overflow. Results round to nearest, and 8-bit ones saturate. A complex product has only alpha and beta.
///
/// ```
/// use falchion::{Activation, Gemm, Handle, Matrix, MatrixMut, Result};
///
/// /// y += gelu(x · wᵀ + bias)
/// fn layer(handle: &Handle, [x, w, bias]: [Matrix; 3], y: MatrixMut) -> Result<()> {
///     let product = Gemm::new(x, w.transposed(), y).bias(bias).activation(Activation::Gelu);
///     handle.run(&product.accumulate(1.0).residual())
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `Gemm` does nothing until a `Handle` runs it"]
pub struct Gemm<'a> {
    pub(super) a: Input<'a>,
    pub(super) b: Input<'a>,
    up: Option<Input<'a>>,
    pub(super) c: Source<'a>,
    pub(super) d: MatrixMut<'a>,
    /// Room for D's block scales.
    pub(super) d_scales: Option<MatrixMut<'a>>,
    /// Whether a list picks A's rows, so that it has any number of them.
    pub(super) is_gathered: bool,
    pub(super) epilogue: Epilogue<'a>,
    pub(super) precision: Precision,
    pub(super) choice: Choice,
}

impl<'a> Gemm<'a> {
    /// D = A·B.
    pub fn new(a: Matrix<'a>, b: Matrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::of(a.into(), b.into(), d)
    }

    pub(super) fn of(a: Input<'a>, b: Input<'a>, d: MatrixMut<'a>) -> Self {
        let (up, d_scales, is_gathered, epilogue, choice) = Default::default();
        Self { a, b, up, c: Source::Nothing, d, d_scales, is_gathered, epilogue, precision: Precision::Full, choice }
    }

    /// D = A·B on the sparse tensor cores. A serves the whole batch.
    pub fn sparse(a: SparseMatrix<'a>, b: Matrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::of(a.0, b.into(), d)
    }

    /// D = A·Wᵀ, where W is n x k and quantised. Each weight is rounded to A's type, f16 or bf16.
    pub fn packed(a: Matrix<'a>, weights: PackedMatrix<'a>, d: MatrixMut<'a>) -> Self {
        let b = weights.transposed_as(a.dtype);
        Self::of(a.into(), b, d)
    }

    /// D = A·Wᵀ, where W is n x k and both are fp8 with block scales. It needs the cargo feature `block_fp8`.
    pub fn scaled(a: ScaledMatrix<'a>, weights: ScaledMatrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::of(a.into_a(), weights.into_b(), d)
    }

    /// Multiplies the product.
    pub fn alpha(self, alpha: f64) -> Self {
        self.complex_alpha(alpha.into())
    }

    /// Adds beta · C. C has any layout, and D's type unless a spec's epilogue gives it another.
    pub fn add(self, beta: f64, c: Matrix<'a>) -> Self {
        self.complex_add(beta.into(), c)
    }

    /// Adds beta times what D holds already.
    pub fn accumulate(self, beta: f64) -> Self {
        self.complex_accumulate(beta.into())
    }

    /// [`Self::alpha`] with an imaginary part, which needs a complex D.
    pub fn complex_alpha(mut self, alpha: Complex64) -> Self {
        self.epilogue.alpha = alpha;
        self
    }

    /// [`Self::add`], likewise.
    pub fn complex_add(mut self, beta: Complex64, c: Matrix<'a>) -> Self {
        (self.epilogue.beta, self.c) = (beta, Source::Separate(c));
        self
    }

    /// [`Self::accumulate`], likewise.
    pub fn complex_accumulate(mut self, beta: Complex64) -> Self {
        (self.epilogue.beta, self.c) = (beta, Source::Output);
        self
    }

    /// Adds beta · C after the activation instead of before it.
    pub fn residual(mut self) -> Self {
        self.epilogue.residual = true;
        self
    }

    /// Applies a function.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.epilogue.activation = Some(activation);
        self
    }

    /// Makes D, which is m x n/2, the activation of each pair's first column times its second: SwiGLU with
    /// [`Activation::Silu`], and GeGLU with a GELU. Alpha, the scales of A and B and the bias come first, in B's order.
    ///
    /// ```
    /// use falchion::{Activation, Gemm, Handle, Matrix, MatrixMut, Pairing, Result};
    ///
    /// /// y = silu(x · gateᵀ) ⊙ (x · upᵀ)
    /// fn swiglu(handle: &Handle, [x, gate, up]: [Matrix; 3], y: MatrixMut) -> Result<()> {
    ///     let product = Gemm::new(x, gate.transposed(), y).up(up.transposed());
    ///     handle.run(&product.gated(Activation::Silu, Pairing::Halves))
    /// }
    /// ```
    #[doc(alias("swiglu", "geglu", "glu"))]
    pub fn gated(mut self, activation: Activation, pairing: Pairing) -> Self {
        self.epilogue.gate = Some(pairing);
        self.activation(activation)
    }

    /// Gives the second of B's [halves](Pairing::Halves) as a matrix of its own. B is then the first.
    pub fn up(self, up: Matrix<'a>) -> Self {
        Self { up: Some(up.into()), ..self }
    }

    /// The same for [packed](Self::packed) weights. Neither may have act-order.
    pub fn packed_up(self, up: PackedMatrix<'a>) -> Self {
        Self { up: Some(up.transposed_as(self.a.format.multiplied)), ..self }
    }

    /// The same for weights with [block scales](Self::scaled), whose blocks are like the first half's.
    pub fn scaled_up(self, up: ScaledMatrix<'a>) -> Self {
        Self { up: Some(up.into_b()), ..self }
    }

    /// Stores D, which is e4m3, with a scale for each 128 of a row, so that it can be the next product's A.
    ///
    /// The result is first rounded to bf16, or to f16 if A is that, and a C or a bias has that type too. The rest is as
    /// [`Quantise`] does it.
    pub fn quantised(self, scales: MatrixMut<'a>) -> Self {
        Self { d_scales: Some(scales), ..self }
    }

    fn slot(mut self, slot: u32, vector: Matrix<'a>) -> Self {
        self.epilogue.vectors[slot as usize] = Some(vector);
        self
    }

    /// Adds a vector of D's type or of f32.
    pub fn bias(self, bias: Matrix<'a>) -> Self {
        self.slot(params::VECTOR_BIAS, bias)
    }

    /// Multiplies the product by A's f32 scale: one value, or one for each row.
    pub fn scale_a(self, scale: Matrix<'a>) -> Self {
        self.slot(params::VECTOR_SCALE_A, scale)
    }

    /// Multiplies the product by B's f32 scale: one value, or one for each column.
    pub fn scale_b(self, scale: Matrix<'a>) -> Self {
        self.slot(params::VECTOR_SCALE_B, scale)
    }

    /// Multiplies the result by an f32 scale, just before it is rounded.
    pub fn scale_d(self, scale: Matrix<'a>) -> Self {
        self.slot(params::VECTOR_SCALE_D, scale)
    }

    /// Uses the epilogue of this name from a spec, in place of the built-in one.
    pub fn custom(mut self, name: &'a str) -> Self {
        self.epilogue.custom = Some(name);
        self
    }

    /// Gives a [`custom`](Self::custom) epilogue one of its vectors, of D's type or of f32.
    pub fn vector(mut self, name: &'a str, vector: Matrix<'a>) -> Self {
        self.epilogue.named.vectors.push((name, vector));
        self
    }

    /// Gives a [`custom`](Self::custom) epilogue one of its scalars.
    pub fn scalar(mut self, name: &'a str, value: f64) -> Self {
        self.epilogue.named.scalars.push((name, value));
        self
    }

    /// Gives a [`custom`](Self::custom) epilogue one of its matrices, in any layout.
    pub fn matrix(mut self, name: &'a str, matrix: Matrix<'a>) -> Self {
        self.epilogue.named.matrices.push((name, matrix));
        self
    }

    /// Gives a [`custom`](Self::custom) epilogue room for one of its outputs. A reduction's is m x 1, 1 x n or 1 x 1.
    /// If the epilogue stores nothing else, D may be a [placeholder](MatrixMut::placeholder) of m x n.
    pub fn output(mut self, name: &'a str, output: MatrixMut<'a>) -> Self {
        self.epilogue.named.outputs.push((name, output));
        self
    }

    /// Gives up some precision for speed.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Pins the kernel, or other parts of the plan.
    pub fn choice(self, choice: Choice) -> Self {
        Self { choice, ..self }
    }

    /// The product's columns: D's, or twice those. Whether a spec's epilogue halves them shows once it has a kernel.
    fn columns(&self) -> usize {
        let (own, of_b) =
            (self.d.0.shape.columns, self.b.shape.columns.saturating_mul(1 + usize::from(self.up.is_some())));
        let is_halved =
            self.epilogue.gate.is_some() || self.epilogue.custom.is_some() && own == of_b / 2 && of_b % 2 == 0;
        own.saturating_mul(1 + usize::from(is_halved))
    }

    /// B with all the product's columns, and its second half if that is a matrix of its own.
    fn weights(&self, (k, n): (usize, usize), d: Shape) -> Result<(Operand, Option<Up>)> {
        let b = self.b.operand("b")?;
        let Some(up) = &self.up else { return check_size(self.b.shape, "b", (k, n), d).map(|()| (b, None)) };
        let has_halves = self.epilogue.gate == Some(Pairing::Halves) || self.epilogue.custom.is_some() && n % 2 == 0;
        ensure!(has_halves, "up", "it is the second of two halves; pair those, with `gated` and `Pairing::Halves`");
        let operand = up.operand("up")?;
        check_size(self.b.shape, "b", (k, n / 2), d)?;
        check_size(up.shape, "up", (k, n / 2), d)?;
        ensure!(
            (operand.format, operand.scales, operand.shape.batch_count) == (b.format, b.scales, b.shape.batch_count),
            "up",
            "it differs from b in its type, its packing, its blocks or its batch; make them alike"
        );
        ensure!(
            !b.is_reordered && !operand.is_reordered,
            "up",
            "two matrices with act-order may each have their own; pack them as one matrix, or multiply them apart"
        );
        let is_near = u128::from(self.b.memory.address.abs_diff(up.memory.address)) < MAX_SPAN_BYTES;
        Ok((Operand { shape: Shape { columns: n, ..b.shape }, ..b }, Some(Up { operand, is_near })))
    }

    /// If D is quantised, the room for its 16-bit values, and the pass that quantises those. A stack has `groups`.
    fn staging(&self, groups: Option<usize>) -> Result<Option<(Matrix<'static>, Steps<'static>, u64)>> {
        let (Some(MatrixMut(scales)), MatrixMut(d)) = (&self.d_scales, &self.d) else { return Ok(None) };
        ensure!(
            self.epilogue.custom.is_none(),
            "quantised",
            "it follows the built-in epilogue; run a `Quantise` after a spec's"
        );
        ensure!(!matches!(self.c, Source::Output), "c", "a quantised d cannot be added to; give its values with `add`");
        let (Shape { rows, columns, batch_count, .. }, mut steps) = (d.shape, Steps::default());
        let dtype = if self.a.format.multiplied == DataType::F16 { DataType::F16 } else { DataType::Bf16 };
        let staged = steps.intermediates(dtype, [batch_count, rows, columns]);
        let ends = groups.map_or(0, |groups| steps.intermediate(DataType::S32, 1, groups).memory.address);
        let row_limit = groups.map_or(0, |groups| ends + 4 * groups.saturating_sub(1) as u64);
        let quantise = Quantise::new(staged.clone(), MatrixMut(d.clone()), MatrixMut(scales.clone()));
        steps.pass(quantise.pass(["d", "quantised"], row_limit)?);
        ensure!(scales.shape.rows == rows, "quantised", "a product's result has scales for each of its {rows} rows");
        Ok(Some((staged, steps, ends)))
    }

    /// The problem, with inputs and vectors that serve `batch_count` products. It is not yet cut into pieces.
    pub(super) fn problem_of_batch(&self, batch_count: usize) -> Result<(Problem, Choice)> {
        let staging = self.staging(Some(batch_count))?;
        let stored = staging.as_ref().map_or(&self.d.0, |(staged, ..)| staged);
        let mut d = stored.clone();
        d.shape = Shape { batch_count, columns: self.columns(), ..d.shape };
        let (Shape { rows: m, columns: n, .. }, k) = (d.shape, self.a.shape.columns);
        let a = Operand { is_gathered: self.is_gathered, ..self.a.operand("a")? };
        check_size(self.a.shape, "a", (if self.is_gathered { self.a.shape.rows } else { m }, k), d.shape)?;
        let (b, up) = self.weights((k, n), d.shape)?;
        if let Source::Separate(c) = &self.c {
            check_input(c, "c", (m, self.d.0.shape.columns), d.shape)?;
            ensure!(!c.is_conjugated, "c", "only a and b can be conjugated; give its values as they are");
            self.epilogue.custom.map_or_else(|| check_c_type(c, d.dtype), |_| Ok(()))?;
        }
        self.d.check("d")?;
        self.epilogue.check(&d)?;
        let gate = self.epilogue.gate;
        ensure!(
            gate.is_none() || a.format.is_dense(),
            "gated",
            "a sparse product has no built-in gate; use a dense one"
        );

        // Limbs are multiplied by a real kernel, whose scalars are real too.
        let has_real_scalars = self.epilogue.alpha.im == 0.0 && self.epilogue.beta.im == 0.0;
        let precision = if has_real_scalars { self.precision } else { Precision::Full };
        let (types, accumulation) = precision.arithmetic(a.format.multiplied, b.format.multiplied, d.dtype);
        let problem = Problem {
            form: Form::Gemm,
            m: extent(m),
            n: extent(n),
            k: if self.epilogue.ignores_product() || self.is_gathered && a.shape.rows == 0 { 0 } else { extent(k) },
            batch_count: extent(batch_count),
            types,
            accumulation,
            a,
            b,
            up,
            gate,
            c: self.source(self.epilogue.custom.is_some()).map(Matrix::operand),
            is_c_optional: self.epilogue.custom.is_some() && !self.epilogue.has_beta(),
            d: stored.operand(),
            quantised: staging.as_ref().map(|(_, steps, _)| {
                let own = self.d.0.operand();
                let is_aligned =
                    own.alignment() == FULL_ALIGNMENT && own.line_bytes().is_multiple_of(FULL_ALIGNMENT.into());
                Quantised {
                    is_aligned: is_aligned && own.shape.layout == Layout::Row,
                    staged_bytes: steps.intermediate_bytes,
                }
            }),
            effort: self.epilogue.effort(),
            custom: self.epilogue.custom.map(str::to_owned),
            pieces: None,
        };
        Ok((problem, self.choice))
    }

    /// C, if it is read: because of beta, or because the epilogue `needs_c`.
    pub(super) fn source(&self, needs_c: bool) -> Option<&Matrix<'a>> {
        match &self.c {
            Source::Separate(c) => Some(c),
            Source::Output => Some(&self.d.0),
            Source::Nothing => None,
        }
        .filter(|_| needs_c || self.epilogue.has_beta())
    }
}

fn check_c_type(c: &Matrix<'_>, d: DataType) -> Result<()> {
    ensure!(c.dtype == d, "c", "it is {}, but it must have d's type, {d}", c.dtype);
    Ok(())
}

pub(super) fn check_input(input: &Matrix<'_>, argument: &'static str, size: (usize, usize), d: Shape) -> Result<()> {
    input.check(argument)?;
    check_size(input.shape, argument, size, d)
}

fn check_size(input: Shape, argument: &'static str, size: (usize, usize), d: Shape) -> Result<()> {
    let Shape { rows, columns, .. } = input;
    ensure!(
        (rows, columns) == size,
        argument,
        "it is {rows} x {columns}, but the other matrices make it {} x {}",
        size.0,
        size.1
    );
    input.check_batch(d, argument)
}

impl Operation for Gemm<'_> {}

impl sealed::Lower for Gemm<'_> {
    fn problem(&self) -> Result<(Problem, Choice)> {
        let (problem, choice) = self.problem_of_batch(self.d.0.shape.batch_count)?;
        Ok((pieces::cut(problem)?, choice))
    }

    fn bind<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        let (needs_c, custom) = (kernel.resources.needs_c, kernel.instance().epilogue.as_ref());
        let source = self.source(needs_c);
        ensure!(
            source.is_some() || !needs_c,
            "c",
            "the epilogue `{}` reads it; give it with `add`, or with `accumulate` if it is d",
            self.epilogue.custom.unwrap_or_default()
        );
        let MatrixMut(d) = &self.d;
        let stores_d = custom.is_none_or(|custom| custom.stores != Stores::Nothing);
        let mut bindings = Bindings {
            a: uses.admit(&self.a.memory, "a")?,
            b: uses.admit(&self.b.memory, "b")?,
            up: self.up.as_ref().map_or(Ok(0), |up| uses.admit(&up.memory, "up"))?,
            d: if stores_d { uses.admit(&d.memory, "d")? } else { 0 },
            c: source.map_or(Ok(0), |c| uses.admit(&c.memory, "c"))?,
            ..self.epilogue.bind(problem.types, problem.k, custom, uses)?
        };
        if problem.scales().is_some() {
            let (a, b) = (self.a.bind_scales("a", uses)?, self.b.bind_scales("b", uses)?);
            bindings.scales = [[a; 2], [b, self.up.as_ref().map_or(Ok(b), |up| up.bind_scales("up", uses))?]];
        }
        let groups = matches!(problem.form, Form::Grouped(_)).then_some(problem.batch_count as usize);
        if let Some(((staged, steps, ends), MatrixMut(scales))) = self.staging(groups)?.zip(self.d_scales.as_ref()) {
            uses.admit(&scales.memory, "quantised")?;
            (bindings.d, bindings.stack.found_ends) = (staged.memory.address, ends);
            bindings.matrices = [d, scales].map(params_of).into();
            bindings.passes = if problem.is_empty() { Vec::new() } else { steps.passes };
        }
        if let Some(custom) = custom {
            // A convolution's B is its filters, whose columns are not D's.
            let shape =
                if problem.conv_kind().is_some() { d.shape } else { Shape { columns: self.columns(), ..d.shape } };
            custom::check_sizes(custom, problem, d.shape, shape.columns, kernel.resources.reads_indices)?;
            source.filter(|_| !custom.loads_c()).map_or(Ok(()), |c| check_c_type(c, d.dtype))?;
            let batch_count = groups.unwrap_or(shape.batch_count);
            let product = Product { shape, batch_count, dtype: d.dtype, c: source };
            self.epilogue.named.bind(custom, &product, &mut bindings, uses)?;
        }
        Ok(bindings)
    }
}
