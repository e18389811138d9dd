//! What a call gives a spec's own epilogue, by name.

use falchion_core::params::{self, EPILOGUE_SCALARS};
use falchion_core::{Axis, CustomEpilogue, DataType, EpilogueMatrix, Pairing, Stores};

use super::epilogue::bind_vector;
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::{Bindings, Problem};
use crate::shape::MAX_EXTENT;
use crate::{Error, Matrix, MatrixMut, Result, Shape};

#[derive(Debug, Default)]
pub struct Named<'a> {
    pub vectors: Vec<(&'a str, Matrix<'a>)>,
    pub scalars: Vec<(&'a str, f64)>,
    pub matrices: Vec<(&'a str, Matrix<'a>)>,
    pub outputs: Vec<(&'a str, MatrixMut<'a>)>,
}

/// What the named arguments of a call go with.
pub struct Product<'s> {
    /// That of D, but with all the product's columns.
    pub shape: Shape,
    /// Its matrices, or a stack's groups.
    pub batch_count: usize,
    pub dtype: DataType,
    /// C, if it is read.
    pub c: Option<&'s Matrix<'s>>,
}

impl Named<'_> {
    pub fn is_empty(&self) -> bool {
        self.vectors.is_empty() && self.scalars.is_empty() && self.matrices.is_empty() && self.outputs.is_empty()
    }

    pub fn scalars(&self, custom: &CustomEpilogue) -> Result<[f64; EPILOGUE_SCALARS]> {
        let given = in_order(&self.scalars, custom.scalars.iter().map(|name| &**name), "scalar", custom)?;
        Ok(std::array::from_fn(|slot| given.get(slot).map_or(0.0, |&&value| value)))
    }

    /// Checks the vectors, matrices and outputs against `custom`, and puts them in `bindings`.
    pub fn bind<'s>(
        &'s self,
        custom: &CustomEpilogue,
        product: &Product<'s>,
        bindings: &mut Bindings,
        uses: &mut Uses<'s>,
    ) -> Result<()> {
        let vectors = in_order(&self.vectors, custom.vectors.iter().map(|input| &*input.name), "vector", custom)?;
        for ((input, vector), bound) in custom.vectors.iter().zip(vectors).zip(&mut bindings.vectors) {
            *bound = bind_vector(vector, "vector", uses)?;
            let crosswise = if input.axis == Axis::PerRow { params::ALONG_COLUMNS } else { params::ALONG_ROWS };
            ensure!(bound.along != crosswise, "vector", "`{}` is {} in its spec; transpose it", input.name, input.axis);
        }

        let names = custom.matrices.iter().map(|input| &*input.name).filter(|&name| name != "c");
        let mut given = in_order(&self.matrices, names, "matrix", custom)?.into_iter();
        for input in custom.matrices.iter() {
            let (matrix, argument) = if input.name == "c" { (product.c, "c") } else { (given.next(), "matrix") };
            bindings.matrices.push(match matrix {
                Some(matrix) => {
                    matrix.check(argument)?;
                    matrix.shape.check_batch(product.shape, argument)?;
                    product.bind(input, matrix, argument, uses)?
                }
                None => params::Matrix::default(),
            });
        }

        let given = in_order(&self.outputs, custom.outputs.iter().map(|output| &*output.name), "output", custom)?;
        for (output, matrix) in custom.outputs.iter().zip(given) {
            matrix.check("output")?;
            let follows_rows = matches!(output.reduction, None | Some((_, Some(Axis::PerRow))));
            let wanted = if follows_rows { product.shape.batch_count } else { product.batch_count };
            let own = matrix.0.shape.batch_count;
            ensure!(
                own == wanted,
                "output",
                "`{}` is a batch of {own}, but it must have {wanted} matrices",
                output.name
            );
            bindings.matrices.push(product.bind(output, &matrix.0, "output", uses)?);
        }
        Ok(())
    }
}

impl Product<'_> {
    fn bind<'s>(
        &self,
        declared: &EpilogueMatrix,
        matrix: &'s Matrix<'_>,
        argument: &'static str,
        uses: &mut Uses<'s>,
    ) -> Result<params::Matrix> {
        let (name, Shape { rows, columns, .. }) = (&declared.name, matrix.shape);
        let (size, dtype) = (declared.size(self.shape.rows, self.shape.columns), declared.dtype.unwrap_or(self.dtype));
        ensure!(
            (rows, columns) == size,
            argument,
            "`{name}` is {rows} x {columns}, but it must be {} x {}",
            size.0,
            size.1
        );
        ensure!(matrix.dtype == dtype, argument, "`{name}` is {}, but its spec makes it {dtype}", matrix.dtype);
        Ok(matrix.operand().params(uses.admit(&matrix.memory, argument)?))
    }
}

/// How many indices, from 0, f32 tells apart.
const EXACT_INDICES: usize = 1 << f32::MANTISSA_DIGITS;

/// Checks a call's sizes against `custom`. `d` is its D's shape, and `n` the product's columns.
pub fn check_sizes(custom: &CustomEpilogue, problem: &Problem, d: Shape, n: usize, has_indices: bool) -> Result<()> {
    let name = &custom.name;
    let wanted = if custom.stores == Stores::Half { n / 2 } else { n };
    let run = custom.pairing.map_or(1, Pairing::run);
    ensure!(n.is_multiple_of(run), "b", "it has {n} columns, but the pairs of `{name}` need a multiple of {run}");
    ensure!(d.columns == wanted, "d", "it has {} columns, but `{name}` makes {wanted} of the product's {n}", d.columns);
    ensure!(
        problem.up.is_none() || custom.pairing == Some(Pairing::Halves),
        "up",
        "the epilogue `{name}` does not pair the product's halves; give all of B as one matrix"
    );
    ensure!(
        !has_indices || problem.types.epilogue_type() == DataType::F64 || d.rows.max(n) <= EXACT_INDICES,
        "d",
        "`{name}` reads `row` or `column`, which f32 holds exactly for up to {EXACT_INDICES} of each; make several calls"
    );
    let is_plain = custom.pairing.is_none() && custom.all_matrices().next().is_none() && !has_indices;
    ensure!(
        problem.pieces.is_none() || is_plain,
        "custom",
        "`{name}` has pairs, matrices, outputs or indices, which allow sizes up to {MAX_EXTENT}; make several calls"
    );
    Ok(())
}

/// The values for `names`, of which the last given counts.
fn in_order<'v, 'n, T>(
    given: &'v [(&str, T)],
    names: impl Iterator<Item = &'n str> + Clone,
    argument: &'static str,
    custom: &CustomEpilogue,
) -> Result<Vec<&'v T>> {
    for (name, _) in given {
        ensure!(
            names.clone().any(|known| known == *name),
            argument,
            "the epilogue `{}` has no {argument} `{name}`; it has [{}]",
            custom.name,
            names.collect::<Vec<_>>().join(", ")
        );
    }
    let find = |name| match given.iter().rfind(|(candidate, _)| *candidate == name) {
        Some((_, value)) => Ok(value),
        None => {
            Err(Error::InvalidArgument { argument, reason: format!("the epilogue `{}` needs `{name}`", custom.name) })
        }
    };
    names.map(find).collect()
}
