//! Operations that are several launches: products, and passes over the rows between them.

use falchion_core::params::{self, Rows};
use falchion_core::{DataType, Layout};

use super::sealed::Lower;
use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::problem::{Bindings, Chain, Form, INTERMEDIATE, Pass, Problem};
use crate::shape::MAX_EXTENT;
use crate::{Choice, Kernel, Matrix, Result, Shape};

/// Intermediates, and their longer rows, start on a multiple of this.
const LINE_BYTES: usize = 128;
const MATRIX_BYTES: u64 = 256;

/// An operation's launches in their order, and the room for what they leave for each other.
#[derive(Default)]
pub struct Steps<'a> {
    products: Vec<Box<dyn Lower + 'a>>,
    pub passes: Vec<(usize, Pass)>,
    pub intermediate_bytes: u64,
}

impl<'a> Steps<'a> {
    pub fn product(&mut self, product: impl Lower + 'a) {
        self.products.push(Box::new(product));
    }

    pub fn pass(&mut self, pass: Pass) {
        self.passes.push((self.products.len(), pass));
    }

    /// Room for a row-major matrix, whose rows are aligned.
    pub fn intermediate(&mut self, dtype: DataType, rows: usize, columns: usize) -> Matrix<'static> {
        self.intermediates(dtype, [1, rows, columns])
    }

    /// The same for a batch. Sizes that are far too large saturate, and the checks of whatever uses it refuse them.
    pub fn intermediates(&mut self, dtype: DataType, [count, rows, columns]: [usize; 3]) -> Matrix<'static> {
        let line = LINE_BYTES / dtype.bytes() as usize;
        let pitch = columns.checked_next_multiple_of(if columns < line { line / 8 } else { line }).unwrap_or(columns);
        let shape = Shape::new(rows, columns, Layout::Row).leading_dimension(pitch);
        self.room(dtype, shape.batched(count, rows.saturating_mul(pitch)))
    }

    /// Room for a matrix of any shape.
    pub fn room(&mut self, dtype: DataType, shape: Shape) -> Matrix<'static> {
        let bytes = shape.span().saturating_mul(dtype.bytes().into()).min(1 << 50) as u64;
        let memory = Memory::raw(INTERMEDIATE + self.intermediate_bytes, u64::MAX);
        self.intermediate_bytes += bytes.next_multiple_of(MATRIX_BYTES);
        Matrix::over(memory, dtype, shape)
    }
}

/// An operation that is a chain.
pub trait Links {
    /// Checks every argument.
    fn steps(&self) -> Result<(Steps<'_>, Choice)>;

    /// All the memory that it was given, with each argument's name.
    fn memories(&self) -> Vec<(&'static str, &Memory<'_>)>;

    fn chain_problem(&self) -> Result<(Problem, Choice)> {
        let (Steps { products, passes, intermediate_bytes }, choice) = self.steps()?;
        let products = products.iter().map(|product| Ok(product.problem()?.0)).collect::<Result<Vec<_>>>()?;
        let passes = (passes.len() as u32, passes.iter().map(|(_, pass)| pass.bytes()).fold(0, u64::saturating_add));
        let first = products[0].clone();
        Ok((Problem { form: Form::Chain(Chain { products, passes, intermediate_bytes }.into()), ..first }, choice))
    }

    /// Its products have the built-in epilogue, so their bindings are the same for any `kernel` that has it too.
    fn bind_chain<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        self.memories().into_iter().try_for_each(|(argument, memory)| uses.admit(memory, argument).map(drop))?;
        let (Steps { products, passes, .. }, _) = self.steps()?;
        let each = products.iter().zip(problem.products());
        let groups = each.map(|(product, own)| product.bind(own, kernel, &mut uses.apart())).collect::<Result<_>>()?;
        Ok(Bindings { groups, passes, ..Bindings::default() })
    }
}

/// Makes an [`Operation`](crate::Operation) of each of these [`Links`].
macro_rules! operation {
    ($($name:ident),*) => {$(
        impl $crate::Operation for $name<'_> {}

        impl $crate::op::sealed::Lower for $name<'_> {
            fn problem(&self) -> Result<($crate::problem::Problem, Choice)> {
                self.chain_problem()
            }

            fn bind<'s>(
                &'s self,
                problem: &$crate::problem::Problem,
                kernel: &$crate::Kernel,
                uses: &mut $crate::memory::Uses<'s>,
            ) -> Result<$crate::problem::Bindings> {
                self.bind_chain(problem, kernel, uses)
            }
        }
    )*};
}

pub(super) use operation;

pub fn params_of(matrix: &Matrix<'_>) -> params::Matrix {
    matrix.operand().params(matrix.memory.address)
}

/// Whether every eight elements of a row are whole, adjacent and aligned.
pub fn is_wide(matrix: &Matrix<'_>) -> bool {
    let operand = matrix.operand();
    let has_rows = matrix.shape.layout == Layout::Row && matrix.shape.columns.is_multiple_of(8);
    has_rows && operand.alignment() >= 8 * operand.element_bytes()
}

/// Checks a matrix that a pass reads or writes eight at a time.
pub fn rows_of(matrix: &Matrix<'_>, argument: &'static str) -> Result<Rows> {
    matrix.check(argument)?;
    let (dtype, Shape { rows, columns, .. }) = (matrix.dtype, matrix.shape);
    ensure!(matches!(dtype, DataType::F16 | DataType::Bf16), argument, "it is {dtype}, but it must be f16 or bf16");
    check_count(rows.max(columns), "rows or columns", argument)?;
    Ok(Rows { matrix: params_of(matrix), columns: columns as u32, is_bf16: (dtype == DataType::Bf16).into() })
}

/// Passes number their work in 31 bits.
pub fn check_count(count: usize, what: &str, argument: &'static str) -> Result<()> {
    ensure!(count <= MAX_EXTENT, argument, "it has {count} {what}, past the limit of {MAX_EXTENT}; make several calls");
    Ok(())
}

pub fn check_size(matrix: &Matrix<'_>, argument: &'static str, [count, m, n]: [usize; 3]) -> Result<()> {
    matrix.check(argument)?;
    check_shape(matrix.shape, argument, [count, m, n])
}

pub fn check_shape(shape: Shape, argument: &'static str, [count, m, n]: [usize; 3]) -> Result<()> {
    let Shape { rows, columns, batch_count, .. } = shape;
    ensure!((rows, columns) == (m, n), argument, "it is {rows} x {columns}, but the other matrices make it {m} x {n}");
    ensure!(batch_count == count, argument, "it is a batch of {batch_count}, but it must be one of {count}");
    Ok(())
}

pub fn check_type(matrix: &Matrix<'_>, argument: &'static str, dtype: DataType) -> Result<()> {
    ensure!(matrix.dtype == dtype, argument, "it is {}, but it must be {dtype}", matrix.dtype);
    Ok(())
}

/// The length of a vector of s32.
pub fn length_of(vector: &Matrix<'_>, argument: &'static str) -> Result<usize> {
    vector.check(argument)?;
    check_type(vector, argument, DataType::S32)?;
    let Shape { rows, columns, batch_count, .. } = vector.shape;
    ensure!(
        rows.min(columns) <= 1 && batch_count == 1 && vector.shape.span() == (rows * columns) as u128,
        argument,
        "it must be one vector of adjacent elements, such as 1 x n and row-major"
    );
    Ok(rows * columns)
}
