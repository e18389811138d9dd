//! fp8 with a scale for each block, and the operation that makes it.

use falchion_core::params::{self, Divisor};
use falchion_core::{DataType, Scales};

use super::chain::{self, Links, Steps, is_wide, params_of, rows_of};
use super::input::Input;
use crate::error::ensure;
use crate::memory::Memory;
use crate::problem::Pass;
use crate::{Choice, Gemm, Matrix, MatrixMut, Result, Shape};

/// A matrix of fp8 whose rows run along k, or a batch of them, with an f32 that multiplies each block.
///
/// A block is 128 of one row, or 128 x 128; the size of `scales` says which. The last blocks may be short. Both views
/// have any layout, so a checkpoint's `weight` and `weight_scale_inv` serve as they are.
///
/// ```
/// use falchion::{Gemm, Handle, Matrix, MatrixMut, Result, ScaledMatrix};
///
/// /// y = x · wᵀ, where x_scales is m x ⌈k/128⌉ and w_scales is ⌈n/128⌉ x ⌈k/128⌉.
/// fn layer(handle: &Handle, [x, x_scales, w, w_scales]: [Matrix; 4], y: MatrixMut) -> Result<()> {
///     handle.run(&Gemm::scaled(ScaledMatrix::new(x, x_scales), ScaledMatrix::new(w, w_scales), y))
/// }
/// ```
#[derive(Clone, Debug)]
#[doc(alias("block_fp8", "blockwise", "weight_scale_inv"))]
pub struct ScaledMatrix<'a> {
    pub(super) codes: Matrix<'a>,
    pub(super) scales: Matrix<'a>,
}

impl<'a> ScaledMatrix<'a> {
    /// `codes` with their `scales`.
    pub fn new(codes: Matrix<'a>, scales: Matrix<'a>) -> Self {
        Self { codes, scales }
    }

    pub(super) fn into_a(self) -> Input<'a> {
        Input { scales: Some(self.scales), ..self.codes.into() }
    }

    pub(super) fn into_b(self) -> Input<'a> {
        Self { codes: self.codes.transposed(), ..self }.into_a()
    }
}

/// The blocks that `scales` stand for, in a matrix of this shape and type.
pub(super) fn blocks(codes: Shape, dtype: DataType, scales: &Matrix<'_>, argument: &'static str) -> Result<Scales> {
    scales.check(argument)?;
    ensure!(dtype.is_fp8(), argument, "it is {dtype}, but block scales go with fp8");
    ensure!(scales.dtype == DataType::F32, argument, "its scales are {}, but they must be f32", scales.dtype);
    let (Shape { rows, columns, batch_count, .. }, own) = (codes, scales.shape);
    ensure!(
        own.batch_count == batch_count,
        argument,
        "it is a batch of {batch_count}, but its scales are one of {}; give them for each matrix",
        own.batch_count
    );
    let size = |blocks: Scales| (rows.div_ceil(blocks.height() as usize), columns.div_ceil(Scales::DEPTH as usize));
    let found = Scales::ALL.iter().rfind(|&&blocks| size(blocks) == (own.rows, own.columns));
    let [(_, across), (down, _)] = [Scales::Lines, Scales::Squares].map(size);
    ensure!(
        found.is_some(),
        argument,
        "its scales are {} x {}, but {rows} x {columns} needs {rows} x {across}, or {down} x {across} for square blocks",
        own.rows,
        own.columns
    );
    Ok(found.copied().unwrap_or(Scales::Lines))
}

/// Turns f16 or bf16 into e4m3 with block scales, for a [`ScaledMatrix`]. It needs the cargo feature `block_fp8`.
///
/// A block's scale is its largest magnitude over 448, and its codes are its values times the reciprocal of that, rounded
/// to nearest. An infinity or a NaN makes its whole block NaN.
///
/// ```
/// use falchion::{Handle, Matrix, MatrixMut, Quantise, Result};
///
/// /// x and codes are m x k, and scales is m x ⌈k/128⌉.
/// fn activations(handle: &Handle, x: Matrix, [codes, scales]: [MatrixMut; 2]) -> Result<()> {
///     handle.run(&Quantise::new(x, codes, scales))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `Quantise` does nothing until a `Handle` runs it"]
#[doc(alias = "quantize")]
pub struct Quantise<'a> {
    values: Matrix<'a>,
    codes: MatrixMut<'a>,
    scales: MatrixMut<'a>,
}

impl<'a> Quantise<'a> {
    /// All three may be batches, and have any layout. The size of `scales` says which blocks are wanted.
    pub fn new(values: Matrix<'a>, codes: MatrixMut<'a>, scales: MatrixMut<'a>) -> Self {
        Self { values, codes, scales }
    }

    /// `names` are those of the codes and the scales. Rows past the number at `row_limit` are left out, if that is not 0.
    pub(super) fn pass(&self, names: [&'static str; 2], row_limit: u64) -> Result<Pass> {
        let Self { values, codes: MatrixMut(codes), scales: MatrixMut(scales) } = self;
        let (source, Shape { rows, columns, batch_count, .. }) = (rows_of(values, "values")?, values.shape);
        self.codes.check(names[0])?;
        self.scales.check(names[1])?;
        ensure!(codes.dtype == DataType::E4m3, names[0], "it is {}, but block scales are made for e4m3", codes.dtype);
        chain::check_size(codes, names[0], [batch_count, rows, columns])?;
        let height = blocks(codes.shape, codes.dtype, scales, names[1])?.height();
        let (down, across) = (scales.shape.rows, scales.shape.columns);
        let count = [down, across, batch_count].into_iter().fold(1, usize::saturating_mul);
        chain::check_count(count, "blocks", names[1])?;
        Ok(Pass::Quantise(params::Quantise {
            source,
            codes: params_of(codes),
            scales: params_of(scales),
            row_limit,
            rows: rows as u32,
            height,
            across: Divisor::new(across.max(1) as u32),
            down: Divisor::new(down.max(1) as u32),
            blocks: count as u32,
            is_wide: (is_wide(values) && is_wide(codes)).into(),
        }))
    }
}

impl Links for Quantise<'_> {
    fn steps(&self) -> Result<(Steps<'_>, Choice)> {
        let mut steps = Steps::default();
        steps.pass(self.pass(["codes", "scales"], 0)?);
        let mut empty = |dtype| steps.intermediate(dtype, 0, 0);
        let (operand, d) = (ScaledMatrix::new(empty(DataType::E4m3), empty(DataType::F32)), empty(DataType::Bf16));
        steps.product(Gemm::scaled(operand.clone(), operand, MatrixMut(d)));
        Ok((steps, Choice::default()))
    }

    fn memories(&self) -> Vec<(&'static str, &Memory<'_>)> {
        vec![("values", &self.values.memory), ("codes", &self.codes.0.memory), ("scales", &self.scales.0.memory)]
    }
}

chain::operation!(Quantise);
