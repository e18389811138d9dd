//! Many matrix products of different sizes, in one launch.

use super::chain::length_of;
use super::gemm::Source;
use super::{Gemm, Operation, sealed};
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::Form;
use crate::problem::Groups;
use crate::problem::{Bindings, Problem};
use crate::shape::MAX_EXTENT;
use crate::{Choice, Error, Kernel, Matrix, Result};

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
            Self::DeviceCounts(vector) | Self::DeviceEnds(vector) => (length_of(vector, "rows")?, 0),
        };
        ensure!(end <= m as u128, "rows", "the groups have {end} rows, but the stack has {m}; give a taller stack");
        check_count(groups, "rows").map(|()| groups)
    }

    fn groups(&self) -> Groups {
        match self {
            Self::Counts(_) | Self::Ends(_) => Groups::HostEnds,
            Self::DeviceCounts(_) => Groups::DeviceCounts,
            Self::DeviceEnds(_) => Groups::DeviceEnds,
        }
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
enum Products<'a> {
    Listed(Vec<Gemm<'a>>),
    /// With the indices that pick A's rows, if any do.
    Stacked(Gemm<'a>, GroupRows<'a>, Option<Matrix<'a>>),
    AlongK(Gemm<'a>, GroupRows<'a>),
}

/// A [`Gemm`] for each of up to 65,536 groups, all in one launch. A group may be empty.
///
/// The inputs are f16, bf16 or fp8, at any size, stride and alignment, and every epilogue is allowed.
/// It needs the cargo feature `grouped`, or `quantised` for [packed](Gemm::packed) weights, or `block_fp8` for
/// [block scales](Gemm::scaled).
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
        Self { products: Products::Stacked(product, rows, None), choice: Choice::default() }
    }

    /// The same where the stack's rows of A are picked from a matrix of any height, by a vector of s32 that the kernel
    /// reads when it runs. An index outside A gives a row of zeros. Block scales follow A's rows, and all else the stack's.
    pub fn gathered(mut product: Gemm<'a>, rows: GroupRows<'a>, indices: Matrix<'a>) -> Self {
        product.is_gathered = true;
        Self { products: Products::Stacked(product, rows, Some(indices)), choice: Choice::default() }
    }

    /// Groups that divide k, as the gradient of each expert's weights does: each multiplies its `rows` of B by the same
    /// columns of A.
    ///
    /// A and B are single matrices of f16 or bf16. C and D are batches with a matrix for each group, and the product of
    /// an empty one is zero.
    #[doc(alias("k_grouped", "wgrad"))]
    pub fn along_k(product: Gemm<'a>, rows: GroupRows<'a>) -> Self {
        Self { products: Products::AlongK(product, rows), choice: Choice::default() }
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
    lower_batch(product, groups)
}

fn lower_batch(product: &Gemm<'_>, groups: usize) -> Result<Problem> {
    let (problem, choice) = product.problem_of_batch(groups)?;
    let sizes = [product.d.0.shape.rows.max(product.a.shape.rows), problem.b.shape.columns, product.a.shape.columns];
    ensure!(
        sizes.iter().all(|&size| size <= MAX_EXTENT),
        "a",
        "m, n and k are {sizes:?}, but groups are counted in s32, up to {MAX_EXTENT}; run so long a product as a `Gemm`"
    );
    ensure!(problem.a.format.is_dense(), "a", "it is sparse, but a group's must be dense; run that product alone");
    ensure!(choice == Choice::default(), "choice", "the product has its own; give it to the `GroupedGemm`");
    Ok(problem)
}

fn lower_stack(product: &Gemm<'_>, rows: &GroupRows<'_>, indices: Option<&Matrix<'_>>) -> Result<Problem> {
    let m = product.d.0.shape.rows;
    let problem = lower(product, rows.check(m)?)?;
    if let Some(indices) = indices {
        let (length, pitch) = (length_of(indices, "indices")?, problem.a.pitch_bytes());
        ensure!(length == m, "indices", "it has {length} elements, but the stack has {m} rows");
        ensure!(
            pitch < 1 << 31,
            "a",
            "its lines lie {pitch} bytes apart, but those that are gathered must be under 2 GiB"
        );
    }
    Ok(Problem { form: Form::Grouped(rows.groups()), ..problem })
}

fn lower_along_k(product: &Gemm<'_>, rows: &GroupRows<'_>) -> Result<Problem> {
    let (groups, count) = (rows.check(product.a.shape.columns)?, product.d.0.shape.batch_count);
    ensure!(count == groups, "d", "its batch has {count} matrices for {groups} group(s); give one for each");
    for (argument, count) in [("a", product.a.shape.batch_count), ("b", product.b.shape.batch_count)] {
        ensure!(count == 1, argument, "it is a batch of {count}, but it must be one matrix");
    }
    let problem = lower_batch(product, groups)?;
    let is_plain = problem.gate.is_none() && problem.up.is_none() && problem.quantised.is_none();
    ensure!(is_plain, "product", "groups that divide k have no built-in gate and no quantised result; leave those out");
    Ok(Problem { form: Form::KGroups(rows.groups()), ..problem })
}

fn lower_list(products: &[Gemm<'_>]) -> Result<Problem> {
    check_count(products.len(), "products")?;
    let lowered = products.iter().enumerate().map(|(group, product)| lower(product, 1).map_err(in_group(group)));
    let problems = lowered.collect::<Result<Vec<_>>>()?;
    ensure!(!problems.is_empty(), "products", "there are none, so they have no types to plan with; skip the call");
    let first = problems[0].clone();
    for (group, other) in problems.iter().enumerate() {
        ensure!(
            (other.types, other.weights(), other.scales().is_some(), other.accumulation, &other.custom)
                == (first.types, first.weights(), first.scales().is_some(), first.accumulation, &first.custom),
            "products",
            "group {group} has {other}, but group 0 has {first}; make one call for each set of types"
        );
        ensure!(
            other.quantised.is_none(),
            "quantised",
            "in group {group}, only a stack has one; run a `Quantise` after a list"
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
            Products::Stacked(product, rows, indices) => lower_stack(product, rows, indices.as_ref())?,
            Products::AlongK(product, rows) => lower_along_k(product, rows)?,
        };
        Ok((problem, self.choice))
    }

    fn bind<'s>(&'s self, problem: &Problem, kernel: &Kernel, uses: &mut Uses<'s>) -> Result<Bindings> {
        match &self.products {
            Products::Stacked(product, rows, _) | Products::AlongK(product, rows) => {
                let mut bindings = Bindings { others: rows.bind(uses)?, ..product.bind(problem, kernel, uses)? };
                if let Products::Stacked(.., Some(indices)) = &self.products {
                    bindings.stack.indices = uses.admit(&indices.memory, "indices")?;
                }
                Ok(bindings)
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
