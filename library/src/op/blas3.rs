//! BLAS's products with triangular and symmetric matrices.

use falchion_core::Kind;
use num_complex::Complex64;

use super::epilogue::Epilogue;
use super::gemm::check_input;
use super::{Gemm, Operation, sealed};
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::form::{Diagonal, Fill, Form, Mode, Side};
use crate::problem::pieces;
use crate::problem::{Bindings, Problem};
use crate::{Choice, Kernel, Matrix, MatrixMut, Precision, Result, Shape};

/// D = alpha · product + beta · C, where one factor is triangular or symmetric, or the result is symmetric.
///
/// The matrices are all f32 or all f64, with the cargo feature `blas3`, or all cf32 or all cf64, with `complex`.
/// The triangle that is not used is neither read nor written, so it
/// may hold anything. [`Gemm`]'s rules hold otherwise: any size, layout, stride, alignment and batch.
///
/// ```
/// use falchion::{Blas3, Fill, Handle, Matrix, MatrixMut, Result};
///
/// /// Takes A·Aᵀ off the lower triangle of C.
/// fn downdate(handle: &Handle, a: Matrix, c: MatrixMut) -> Result<()> {
///     handle.run(&Blas3::rank_k(Fill::Lower, a, c).alpha(-1.0).accumulate(1.0))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `Blas3` does nothing until a `Handle` runs it"]
pub struct Blas3<'a> {
    mode: Mode,
    /// The product that it lowers to.
    gemm: Gemm<'a>,
}

impl<'a> Blas3<'a> {
    /// The triangle `fill` of D = A·Aᵀ, where A is n x k: BLAS's `syrk`.
    pub fn rank_k(fill: Fill, a: Matrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::rank_2k(fill, a.clone(), a, d).with(|mode| mode.kind = Kind::RankK)
    }

    /// The triangle `fill` of D = A·Bᵀ + B·Aᵀ, where A and B are n x k: BLAS's `syr2k`.
    pub fn rank_2k(fill: Fill, a: Matrix<'a>, b: Matrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::of(Kind::Rank2K, fill, None, Gemm::new(a, b.transposed(), d))
    }

    /// D = A·B or B·A, where A is the triangle `fill` of `a` and its mirror image: BLAS's `symm`.
    pub fn symm(side: Side, fill: Fill, a: Matrix<'a>, b: Matrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::of(Kind::Symm, fill, Some(side), if side == Side::Left { Gemm::new(a, b, d) } else { Gemm::new(b, a, d) })
    }

    /// D = A·B or B·A, where A is the triangle `fill` of `a` with zeros beyond. For Aᵀ, pass `a`
    /// [transposed](Matrix::transposed) with the other fill, and for Aᴴ its [adjoint](Matrix::adjoint).
    pub fn trmm(side: Side, fill: Fill, diagonal: Diagonal, a: Matrix<'a>, b: Matrix<'a>, d: MatrixMut<'a>) -> Self {
        Self::symm(side, fill, a, b, d).with(|mode| (mode.kind, mode.diagonal) = (Kind::Trmm, diagonal))
    }

    /// The same with the result in place of B: BLAS's `trmm`. The workspace holds a copy of B meanwhile.
    pub fn trmm_in_place(side: Side, fill: Fill, diagonal: Diagonal, a: Matrix<'a>, b: MatrixMut<'a>) -> Self {
        Self::trmm(side, fill, diagonal, a, b.0.clone(), b).with(|mode| mode.in_place = true)
    }

    /// Conjugates each transpose, and the mirror image: BLAS's `herk`, `her2k` and `hemm`. Real matrices stay as they are.
    ///
    /// The imaginary parts on a Hermitian matrix's diagonal are ignored, and written as zeros. A rank-k update then needs
    /// real scalars, and a rank-2k update, which is alpha · A·Bᴴ + conj(alpha) · B·Aᴴ + beta · C, a real beta.
    pub fn hermitian(mut self) -> Self {
        if self.gemm.d.0.dtype.is_complex() && !self.mode.is_hermitian {
            self.mode.is_hermitian = true;
            self.gemm.b.is_conjugated ^= self.mode.side.is_none();
        }
        self
    }

    /// Multiplies the product.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { gemm: self.gemm.alpha(alpha), ..self }
    }

    /// Adds beta · C. C has D's type and size, and any layout.
    pub fn add(self, beta: f64, c: Matrix<'a>) -> Self {
        Self { gemm: self.gemm.add(beta, c), ..self }
    }

    /// Adds beta times what D holds already, as BLAS does.
    pub fn accumulate(self, beta: f64) -> Self {
        Self { gemm: self.gemm.accumulate(beta), ..self }
    }

    /// [`Self::alpha`] with an imaginary part, which needs a complex D.
    pub fn complex_alpha(self, alpha: Complex64) -> Self {
        Self { gemm: self.gemm.complex_alpha(alpha), ..self }
    }

    /// [`Self::add`], likewise.
    pub fn complex_add(self, beta: Complex64, c: Matrix<'a>) -> Self {
        Self { gemm: self.gemm.complex_add(beta, c), ..self }
    }

    /// [`Self::accumulate`], likewise.
    pub fn complex_accumulate(self, beta: Complex64) -> Self {
        Self { gemm: self.gemm.complex_accumulate(beta), ..self }
    }

    /// Gives up some precision for speed. [`Precision::Tf32`] and [`Precision::Bf16x6`] apply to f32.
    pub fn precision(self, precision: Precision) -> Self {
        Self { gemm: self.gemm.precision(precision), ..self }
    }

    /// Pins the kernel, or other parts of the plan.
    pub fn choice(self, choice: Choice) -> Self {
        Self { gemm: self.gemm.choice(choice), ..self }
    }

    fn of(kind: Kind, fill: Fill, side: Option<Side>, gemm: Gemm<'a>) -> Self {
        let (in_place, is_hermitian, has_two_alphas) = Default::default();
        Self {
            mode: Mode { kind, fill, side, diagonal: Diagonal::NonUnit, in_place, is_hermitian, has_two_alphas },
            gemm,
        }
    }

    fn check_hermitian(&self) -> Result<()> {
        let (kind, Epilogue { alpha, beta, .. }) = (self.mode.kind, &self.gemm.epilogue);
        ensure!(kind != Kind::Trmm, "hermitian", "a triangular matrix has no mirror image; for Aᴴ, pass its `adjoint`");
        for (name, value, may_be_complex) in [("alpha", alpha, kind != Kind::RankK), ("beta", beta, kind == Kind::Symm)]
        {
            ensure!(may_be_complex || value.im == 0.0, name, "it is {value}, but a Hermitian {kind}'s must be real");
        }
        Ok(())
    }

    fn with(mut self, change: impl FnOnce(&mut Mode)) -> Self {
        change(&mut self.mode);
        self
    }

    /// The caller's A and B.
    fn inputs(&self) -> [Matrix<'a>; 2] {
        let (first, second) = (self.gemm.a.matrix(), self.gemm.b.matrix());
        match self.mode.side {
            None => [first, second.transposed()],
            Some(Side::Left) => [first, second],
            Some(Side::Right) => [second, first],
        }
    }
}

impl Operation for Blas3<'_> {}

impl sealed::Lower for Blas3<'_> {
    /// Checks in the caller's terms all that the product would word in its own.
    fn problem(&self) -> Result<(Problem, Choice)> {
        let ([a, b], d) = (self.inputs(), &self.gemm.d.0);
        let output = if self.mode.in_place { "b" } else { "d" };
        self.gemm.d.check(output)?;
        let Shape { rows: m, columns: n, .. } = d.shape;
        ensure!(self.mode.side.is_some() || m == n, "d", "it is {m} x {n}, but a rank update's result is square");
        let sizes = match self.mode.side {
            None => [(n, a.shape.columns); 2],
            Some(Side::Left) => [(m, m), (m, n)],
            Some(Side::Right) => [(n, n), (m, n)],
        };
        for ((input, name), size) in [(a, "a"), (b, "b")].into_iter().zip(sizes) {
            check_input(&input, name, size, d.shape)?;
            ensure!(
                input.dtype == d.dtype,
                name,
                "it is {}, but it must have {output}'s type, {}",
                input.dtype,
                d.dtype
            );
        }
        let Mode { kind, is_hermitian, .. } = self.mode;
        is_hermitian.then(|| self.check_hermitian()).transpose()?;
        let has_two_alphas = is_hermitian && kind == Kind::Rank2K && self.gemm.epilogue.alpha.im != 0.0;
        let (problem, choice) = self.gemm.problem_of_batch(d.shape.batch_count)?;
        let problem = if d.dtype.is_complex() { problem.as_stored() } else { problem };
        Ok((pieces::cut(Problem { form: Form::Blas3(Mode { has_two_alphas, ..self.mode }), ..problem })?, choice))
    }

    fn bind<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        let names = if self.mode.side == Some(Side::Right) { ["b", "a"] } else { ["a", "b"] };
        uses.admit(&self.gemm.a.memory, names[0])?;
        uses.admit(&self.gemm.b.memory, names[1])?;
        self.gemm.bind(problem, kernel, uses)
    }
}
