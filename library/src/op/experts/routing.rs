//! The way from tokens to their experts' rows, and back.

use falchion_core::params::{self, Choices, Divisor};
use falchion_core::{DataType, Layout};

use crate::error::ensure;
use crate::memory::Memory;
use crate::op::chain::{
    self, Links, Steps, check_count, check_size, check_type, is_wide, length_of, params_of, rows_of,
};
use crate::problem::Pass;
use crate::{Choice, Gemm, GroupRows, GroupedGemm, Matrix, MatrixMut, Result, Shape};

/// Their counts have to fit in shared memory.
const MAX_EXPERTS: usize = 4096;

/// Sorts the tokens' choices by expert, and within an expert by token. Each choice gets a row of a
/// [stack](GroupedGemm::gathered). It needs the cargo feature `grouped`.
///
/// A choice whose id is negative or past the experts gets no row.
///
/// ```
/// use falchion::{Combine, Gemm, GroupRows, GroupedGemm, Handle, Matrix, MatrixMut, Result, Route};
///
/// /// Each token's y is the weighted sum of its x times each chosen matrix of the batch `w`.
/// fn mix(handle: &Handle, [x, w, ids, weights]: [Matrix; 4], room: [MatrixMut; 4], y: MatrixMut) -> Result<()> {
///     let [mut ends, mut tokens, mut places, mut rows] = room;
///     handle.run(&Route::new(ids, ends.reborrow(), tokens.reborrow(), places.reborrow()))?;
///     let groups = GroupRows::DeviceEnds(ends.as_matrix());
///     handle.run(&GroupedGemm::gathered(Gemm::new(x, w, rows.reborrow()), groups, tokens.as_matrix()))?;
///     handle.run(&Combine::new(rows.as_matrix(), places.as_matrix(), y).weights(weights))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `Route` does nothing until a `Handle` runs it"]
#[doc(alias("moe_align_block_size", "permute"))]
pub struct Route<'a> {
    ids: Matrix<'a>,
    ends: MatrixMut<'a>,
    tokens: MatrixMut<'a>,
    places: MatrixMut<'a>,
}

impl<'a> Route<'a> {
    /// All are s32. `ids` is tokens x top_k, and `places`, of that size, gets each choice's row or -1. The vector `ends`
    /// has the length of the experts, up to 4,096, and gets the row after each one's last. The vector `tokens`, of
    /// tokens · top_k, gets each row's token, or -1 past the last expert's.
    pub fn new(ids: Matrix<'a>, ends: MatrixMut<'a>, tokens: MatrixMut<'a>, places: MatrixMut<'a>) -> Self {
        Self { ids, ends, tokens, places }
    }

    /// Adds it to `steps`. `names` are those of the ids, and of what says how many experts there are.
    fn add_to(&self, steps: &mut Steps<'_>, names: [&'static str; 2]) -> Result<()> {
        let Self { ids, ends: MatrixMut(ends), tokens: MatrixMut(tokens), places } = self;
        let Shape { rows, columns: top_k, .. } = ids.shape;
        check_size(ids, names[0], [1, rows, top_k])?;
        check_type(ids, names[0], DataType::S32)?;
        let (slots, experts) = (rows.saturating_mul(top_k), length_of(ends, names[1])?);
        check_count(slots.max(rows).max(top_k), "choices", names[0])?;
        ensure!(
            experts <= MAX_EXPERTS,
            names[1],
            "{experts} experts are past the limit of {MAX_EXPERTS}; share them out"
        );
        let length = length_of(tokens, "tokens")?;
        ensure!(length == slots, "tokens", "it has {length} elements, but there are {slots} choices");
        places.check("places")?;
        check_size(&places.0, "places", [1, rows, top_k])?;
        check_type(&places.0, "places", DataType::S32)?;

        let [blocks, _] = Pass::route_grid(slots as u32, experts as u32);
        let counts = steps.intermediate(DataType::S32, usize::from(blocks > 1), blocks as usize * (experts + 1));
        steps.pass(Pass::Route(params::Route {
            ids: params_of(ids),
            places: params_of(&places.0),
            tokens: tokens.memory.address,
            ends: ends.memory.address,
            counts: counts.memory.address,
            slots: slots as u32,
            top_k: Divisor::new(top_k.max(1) as u32),
            experts: experts as u32,
            ..params::Route::default()
        }));
        Ok(())
    }
}

/// A layer's routing, among its intermediates.
pub(super) struct Routing {
    pub ends: Matrix<'static>,
    /// A column.
    pub tokens: Matrix<'static>,
    pub places: Matrix<'static>,
}

impl Routing {
    pub fn add_to(steps: &mut Steps<'_>, ids: &Matrix<'_>, experts: usize) -> Result<Self> {
        let Shape { rows, columns, .. } = ids.shape;
        let [ends, tokens, places] = [(experts, 1), (rows.saturating_mul(columns), 1), (rows, columns)]
            .map(|(rows, columns)| steps.room(DataType::S32, Shape::new(rows, columns, Layout::Row)));
        let [own_ends, own_tokens, own_places] = [&ends, &tokens, &places].map(|matrix| MatrixMut(matrix.clone()));
        Route::new(ids.clone(), own_ends, own_tokens, own_places).add_to(steps, ["topk_ids", "down"])?;
        Ok(Self { ends, tokens, places })
    }

    pub fn groups(&self) -> GroupRows<'static> {
        GroupRows::DeviceEnds(self.ends.clone())
    }

    /// Copies each token's row of `source` to those of its choices.
    pub fn spread(&self, source: &Matrix<'_>, rows: &Matrix<'_>) -> Result<Pass> {
        let params = combine(rows, &self.places, None, (source, "topk_ids"))?;
        Ok(Pass::Combine(params::Combine { spreads: 1, ..params }))
    }

    /// The address of the number of rows that have an expert, or 0 if there are no experts.
    pub fn row_limit(&self) -> u64 {
        self.ends.shape.rows.checked_sub(1).map_or(0, |last| self.ends.memory.address + 4 * last as u64)
    }
}

/// Adds the empty product whose kernel brings these passes.
fn add_anchor(steps: &mut Steps<'_>) {
    let empty = steps.intermediate(DataType::Bf16, 0, 0);
    steps
        .product(GroupedGemm::stacked(Gemm::new(empty.clone(), empty.clone(), MatrixMut(empty)), GroupRows::Ends(&[])));
}

impl Links for Route<'_> {
    fn steps(&self) -> Result<(Steps<'_>, Choice)> {
        let mut steps = Steps::default();
        self.add_to(&mut steps, ["ids", "ends"])?;
        add_anchor(&mut steps);
        Ok((steps, Choice::default()))
    }

    fn memories(&self) -> Vec<(&'static str, &Memory<'_>)> {
        let all = [("ids", &self.ids), ("ends", &self.ends.0), ("tokens", &self.tokens.0), ("places", &self.places.0)];
        all.map(|(name, matrix)| (name, &matrix.memory)).into()
    }
}

/// Gives each token the sum of the rows that it chose, times their weights. They are added in f32 in the order of its
/// choices, so the bits repeat. It needs the cargo feature `grouped`. [`Route`] has an example.
#[derive(Debug)]
#[must_use = "a `Combine` does nothing until a `Handle` runs it"]
#[doc(alias("moe_sum", "unpermute"))]
pub struct Combine<'a> {
    rows: Matrix<'a>,
    places: Matrix<'a>,
    weights: Option<Matrix<'a>>,
    result: MatrixMut<'a>,
}

impl<'a> Combine<'a> {
    /// `places` is tokens x top_k of s32. One that is not among `rows` adds nothing, whatever its weight. `rows` and
    /// `result` are both f16 or both bf16.
    pub fn new(rows: Matrix<'a>, places: Matrix<'a>, result: MatrixMut<'a>) -> Self {
        Self { rows, places, weights: None, result }
    }

    /// Gives each choice a weight, of f32 or of the rows' type.
    pub fn weights(self, weights: Matrix<'a>) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// `names` are those of the weights and the result.
    pub(super) fn pass(&self, names: [&'static str; 2]) -> Result<Pass> {
        let weights = self.weights.as_ref().map(|weights| (weights, names[0]));
        self.result.check(names[1])?;
        combine(&self.rows, &self.places, weights, (&self.result.0, names[1])).map(Pass::Combine)
    }
}

/// A matrix, with its argument's name.
type Named<'a> = (&'a Matrix<'a>, &'static str);

fn combine(
    rows: &Matrix<'_>,
    places: &Matrix<'_>,
    weights: Option<Named<'_>>,
    (result, argument): Named<'_>,
) -> Result<params::Combine> {
    let (terms, tokens) = (rows_of(rows, "rows")?, places.shape.rows);
    check_size(rows, "rows", [1, rows.shape.rows, rows.shape.columns])?;
    check_size(result, argument, [1, tokens, rows.shape.columns])?;
    check_type(result, argument, rows.dtype)?;
    check_count(tokens.saturating_mul(rows.shape.columns.div_ceil(8)), "runs of eight elements", argument)?;
    Ok(params::Combine {
        choices: choices(rows, places, weights)?,
        rows: terms,
        result: rows_of(result, argument)?,
        across: Divisor::new(terms.columns.div_ceil(8).max(1)),
        is_wide: (is_wide(rows) && is_wide(result)).into(),
        ..params::Combine::default()
    })
}

/// The `places` among `rows`, and any weights with their argument's name.
pub(super) fn choices(rows: &Matrix<'_>, places: &Matrix<'_>, weights: Option<Named<'_>>) -> Result<Choices> {
    let Shape { rows: tokens, columns: top_k, .. } = places.shape;
    check_size(places, "places", [1, tokens, top_k])?;
    check_type(places, "places", DataType::S32)?;
    check_count(tokens.max(top_k), "tokens or choices", "places")?;
    if let Some((weights, argument)) = weights {
        check_size(weights, argument, [1, tokens, top_k])?;
        let (own, dtype) = (weights.dtype, rows.dtype);
        ensure!([DataType::F32, dtype].contains(&own), argument, "it is {own}, but it must be f32 or {dtype}");
    }
    Ok(Choices {
        places: params_of(places),
        weights: weights.map(|(weights, _)| params_of(weights)).unwrap_or_default(),
        tokens: tokens as u32,
        top_k: Divisor { value: top_k as u32, ..Divisor::new(top_k.max(1) as u32) },
        rows: rows.shape.rows as u32,
        is_f32: weights.is_some_and(|(weights, _)| weights.dtype == DataType::F32).into(),
    })
}

impl Links for Combine<'_> {
    fn steps(&self) -> Result<(Steps<'_>, Choice)> {
        let mut steps = Steps::default();
        steps.pass(self.pass(["weights", "result"])?);
        add_anchor(&mut steps);
        Ok((steps, Choice::default()))
    }

    fn memories(&self) -> Vec<(&'static str, &Memory<'_>)> {
        let all = [("rows", &self.rows), ("places", &self.places), ("result", &self.result.0)].into_iter();
        all.chain(self.weights.iter().map(|weights| ("weights", weights)))
            .map(|(name, it)| (name, &it.memory))
            .collect()
    }
}

chain::operation!(Route, Combine);
