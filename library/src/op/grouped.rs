//! Many matrix products of different sizes, in one launch.

use falchion_core::DataType;

use super::gemm::Source;
use super::{Gemm, Operation, sealed};
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::Form;
use crate::problem::Groups;
use crate::problem::{Bindings, Problem};
use crate::shape::MAX_EXTENT;
use crate::{Choice, Error, Kernel, Matrix, Result, Shape};

/// How the rows of a stack are divided among its groups, which follow each other from the first row on.
/// Rows past the last group are left as they are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum GroupRows<'a> {
    /// How many rows each group has.
    Counts(&'a [usize]),
    /// The row after each group's last.
    Ends(&'a [usize]),
    /// Counts in a vector of s32, which the kernel reads when it runs. A negative one is taken as 0, and
    /// the groups are cut off at the end of the stack.
    DeviceCounts(Matrix<'a>),
    /// Ends in a vector of s32, which the kernel reads when it runs. Each is taken as at least the one
    /// before it, and at most the end of the stack.
    DeviceEnds(Matrix<'a>),
}

impl GroupRows<'_> {
    /// Checks them against a stack of `m` rows, and says how many groups there are.
    fn check(&self, m: usize) -> Result<usize> {
        let (groups, end) = match self {
            Self::Counts(counts) => (counts.len(), counts.iter().map(|&count| count as u128).sum()),
            Self::Ends(ends) => {
                let falling = ends.windows(2).position(|pair| pair[1] < pair[0]);
                ensure!(
                    falling.is_none(),
                    "rows",
                    "group {} ends after the next one does; give rising ends, or counts",
                    falling.unwrap_or_default()
                );
                (ends.len(), ends.last().map_or(0, |&end| end as u128))
            }
            Self::DeviceCounts(vector) | Self::DeviceEnds(vector) => {
                vector.check("rows")?;
                let Shape { rows, columns, batch_count, .. } = vector.shape;
                ensure!(vector.dtype == DataType::S32, "rows", "it is {}, but it must be s32", vector.dtype);
                ensure!(
                    rows.min(columns) <= 1 && batch_count == 1 && vector.shape.span() == (rows * columns) as u128,
                    "rows",
                    "it must be one vector of adjacent elements, such as 1 x groups and row-major"
                );
                (rows * columns, 0)
            }
        };
        ensure!(end <= m as u128, "rows", "the groups have {end} rows, but a and d have {m}; give a taller stack");
        Ok(groups)
    }

    /// The address of a vector on the device, or each group's end.
    fn bind<'s>(&'s self, uses: &mut Uses<'s>) -> Result<Vec<u64>> {
        let add = |end: &mut u64, &count: &usize| {
            *end += count as u64;
            Some(*end)
        };
        Ok(match self {
            Self::Counts(counts) => counts.iter().scan(0, add).collect(),
            Self::Ends(ends) => ends.iter().map(|&end| end as u64).collect(),
            Self::DeviceCounts(vector) | Self::DeviceEnds(vector) => vec![uses.admit(&vector.memory, "rows")?],
        })
    }
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "it lives for one call, and a box would cost that call an allocation")]
enum Products<'a> {
    Listed(Vec<Gemm<'a>>),
    Stacked(Gemm<'a>, GroupRows<'a>),
}

/// A [`Gemm`] for each of up to 65,536 groups, all in one launch. A group may be empty.
///
/// The inputs are f16, bf16 or fp8, at any size, stride and alignment, and every epilogue is allowed.
/// It needs the cargo feature `grouped`, or `quantised` for [packed](Gemm::packed) weights.
///
/// ```
/// use falchion::{Gemm, GroupRows, GroupedGemm, Handle, Matrix, MatrixMut, Result};
///
/// /// Multiplies each expert's rows of `x` by its matrix of the batch `w`.
/// fn experts(handle: &Handle, [x, w, counts]: [Matrix; 3], y: MatrixMut) -> Result<()> {
///     handle.run(&GroupedGemm::stacked(Gemm::new(x, w, y), GroupRows::DeviceCounts(counts)))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `GroupedGemm` does nothing until a `Handle` runs it"]
pub struct GroupedGemm<'a> {
    products: Products<'a>,
    choice: Choice,
}

const MAX_GROUPS: usize = 1 << 16;

impl<'a> GroupedGemm<'a> {
    /// One or more independent products. They have the same types and precision, and none is a batch.
    #[doc(alias("GroupProblemShape", "cublasGemmGroupedBatchedEx"))]
    pub fn listed(products: impl IntoIterator<Item = Gemm<'a>>) -> Self {
        Self { products: Products::Listed(products.into_iter().collect()), choice: Choice::default() }
    }

    /// Groups that share n and k, as the experts of a layer do: each multiplies its `rows` of A by its own B.
    ///
    /// A, C and D are single matrices with the groups' rows stacked. B is a batch with a matrix for each group.
    /// A bias or a scale is a batch like B, or one vector for all; one of m x 1 follows the stack's rows. So do a spec's
    /// matrices and outputs, but a reduction over rows is a batch with a result for each group.
    #[doc(alias("moe", "grouped_mm", "m_grouped_contiguous"))]
    pub fn stacked(product: Gemm<'a>, rows: GroupRows<'a>) -> Self {
        Self { products: Products::Stacked(product, rows), choice: Choice::default() }
    }

    /// Pins the kernel, or other parts of the plan.
    pub fn choice(self, choice: Choice) -> Self {
        Self { choice, ..self }
    }
}

fn check_count(groups: usize, argument: &'static str) -> Result<()> {
    ensure!(groups <= MAX_GROUPS, argument, "{groups} groups are past the limit of {MAX_GROUPS}; make several calls");
    Ok(())
}

fn in_group(group: usize) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::InvalidArgument { argument, reason } => {
            Error::InvalidArgument { argument, reason: format!("in group {group}, {reason}") }
        }
        other => other,
    }
}

/// The problem of a product whose B and vectors may be batches of `groups`.
fn lower(product: &Gemm<'_>, groups: usize) -> Result<Problem> {
    let c = if let Source::Separate(c) = &product.c { Some(("c", c)) } else { None };
    for (argument, matrix) in [("a", &product.a.matrix()), ("d", &product.d.0)].into_iter().chain(c) {
        let count = matrix.shape.batch_count;
        ensure!(count == 1, argument, "it is a batch of {count}, but it must be one matrix");
    }
    let count = product.b.shape.batch_count;
    ensure!(
        count == groups || count == 1,
        "b",
        "its batch has {count} matrices for {groups} group(s); give one for each"
    );
    let (problem, choice) = product.problem_of_batch(groups)?;
    let sizes = [product.d.0.shape.rows, problem.b.shape.columns, product.a.shape.columns];
    ensure!(
        sizes.iter().all(|&size| size <= MAX_EXTENT),
        "a",
        "m, n and k are {sizes:?}, but groups are counted in s32, up to {MAX_EXTENT}; run so long a product as a `Gemm`"
    );
    ensure!(problem.a.format.is_dense(), "a", "it is sparse, but a group's must be dense; run that product alone");
    ensure!(choice == Choice::default(), "choice", "the product has its own; give it to the `GroupedGemm`");
    Ok(problem)
}

fn lower_list(products: &[Gemm<'_>]) -> Result<Problem> {
    check_count(products.len(), "products")?;
    let lowered = products.iter().enumerate().map(|(group, product)| lower(product, 1).map_err(in_group(group)));
    let problems = lowered.collect::<Result<Vec<_>>>()?;
    ensure!(!problems.is_empty(), "products", "there are none, so they have no types to plan with; skip the call");
    let first = problems[0].clone();
    for (group, other) in problems.iter().enumerate() {
        ensure!(
            (other.types, other.weights(), other.accumulation, &other.custom)
                == (first.types, first.weights(), first.accumulation, &first.custom),
            "products",
            "group {group} has {other}, but group 0 has {first}; make one call for each set of types"
        );
    }
    let largest = |size: fn(&Problem) -> u32| problems.iter().map(size).max().unwrap_or(0);
    Ok(Problem {
        m: problems.iter().fold(0, |rows, problem| problem.m.saturating_add(rows)),
        n: largest(|problem| problem.n),
        k: largest(|problem| problem.k),
        batch_count: problems.len() as u32,
        form: Form::Grouped(Groups::Listed(problems.into())),
        ..first
    })
}

impl Operation for GroupedGemm<'_> {}

impl sealed::Lower for GroupedGemm<'_> {
    fn problem(&self) -> Result<(Problem, Choice)> {
        let problem = match &self.products {
            Products::Listed(products) => lower_list(products)?,
            Products::Stacked(product, rows) => {
                let count = rows.check(product.d.0.shape.rows)?;
                check_count(count, "rows")?;
                let groups = match rows {
                    GroupRows::Counts(_) | GroupRows::Ends(_) => Groups::HostEnds,
                    GroupRows::DeviceCounts(_) => Groups::DeviceCounts,
                    GroupRows::DeviceEnds(_) => Groups::DeviceEnds,
                };
                Problem { form: Form::Grouped(groups), ..lower(product, count)? }
            }
        };
        Ok((problem, self.choice))
    }

    fn bind<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        match &self.products {
            Products::Stacked(product, rows) => {
                Ok(Bindings { others: rows.bind(uses)?, ..product.bind(problem, kernel, uses)? })
            }
            Products::Listed(products) => {
                let each = products.iter().zip(problem.products()).enumerate();
                let groups =
                    each.map(|(group, (product, own))| product.bind(own, kernel, uses).map_err(in_group(group)));
                Ok(Bindings { groups: groups.collect::<Result<_>>()?, ..Bindings::default() })
            }
        }
    }
}
