//! A whole layer's forward pass.

use falchion_core::params::GateRows;
use falchion_core::{DataType, Layout, Pairing, Scales};

use super::routing::{Routing, choices};
use super::{Combine, ExpertWeights, Experts, Sizes};
use crate::memory::Memory;
use crate::op::chain::{self, Links, Steps, check_size, check_type, is_wide, rows_of};
use crate::op::epilogue::activation_code;
use crate::problem::Pass;
use crate::{Choice, Gemm, GroupedGemm, Matrix, MatrixMut, Quantise, Result, ScaledMatrix, Shape};

/// Gathering slows a product that waits for its MMAs by a tenth. From this width, and these rows for each expert, a copy
/// of the rows costs less.
const SPREAD_WIDTH: usize = 1536;
const SPREAD_ROWS: usize = 192;

/// What both passes of a layer read.
#[derive(Debug)]
pub(super) struct Inputs<'a> {
    pub x: Matrix<'a>,
    pub experts: Experts<'a>,
    pub ids: Matrix<'a>,
    pub weights: Matrix<'a>,
}

impl Inputs<'_> {
    /// Checks them, and starts the steps with the routing.
    pub fn route(&self) -> Result<(Steps<'_>, Sizes, Routing)> {
        let Shape { rows: tokens, columns: hidden, .. } = self.x.shape;
        rows_of(&self.x, "x")?;
        check_size(&self.x, "x", [1, tokens, hidden])?;
        let (sizes, mut steps) = (self.experts.check(&self.x)?, Steps::default());
        check_size(&self.ids, "topk_ids", [1, tokens, self.ids.shape.columns])?;
        let routing = Routing::add_to(&mut steps, &self.ids, sizes.experts)?;
        Ok((steps, sizes, routing))
    }

    /// The forward pass of the gate, from the rows that were `saved`.
    pub fn gate(&self, routing: &Routing, saved: &Matrix<'_>, gated: &Matrix<'_>) -> Result<GateRows> {
        check_size(saved, "saved", [1, gated.shape.rows, 2 * gated.shape.columns])?;
        check_type(saved, "saved", self.x.dtype)?;
        Ok(GateRows {
            choices: choices(saved, &routing.places, None)?,
            saved: rows_of(saved, "saved")?,
            gated: rows_of(gated, "down")?,
            activation: activation_code(Some(self.experts.activation)),
            is_adjacent: (self.experts.pairing == Pairing::Adjacent).into(),
            is_wide: (is_wide(saved) && is_wide(gated)).into(),
            ..GateRows::default()
        })
    }

    pub fn memories(&self) -> impl Iterator<Item = (&'static str, &Memory<'_>)> {
        let own = [("x", &self.x), ("topk_ids", &self.ids), ("topk_weights", &self.weights)];
        own.into_iter().map(|(name, matrix)| (name, &matrix.memory)).chain(self.experts.memories())
    }
}

/// A mixture-of-experts layer: each token's y is the sum of its chosen [`Experts`]' results, times their weights.
///
/// Nothing returns to the host, so one captured graph follows any routing, and the bits repeat. An id that is negative
/// or past the experts adds nothing and reads nothing. Block-scaled experts quantise their inputs in blocks of 1 x 128.
/// It needs the cargo feature `grouped`, or `block_fp8` or `quantised` for such weights.
///
/// ```
/// use falchion::{Experts, Handle, Matrix, MatrixMut, Moe, Result};
///
/// fn layer(handle: &Handle, [x, gate_up, down, ids, weights]: [Matrix; 5], y: MatrixMut) -> Result<()> {
///     handle.run(&Moe::new(x, Experts::new(gate_up, down), ids, weights, y))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `Moe` does nothing until a `Handle` runs it"]
#[doc(alias("fused_moe", "mixture of experts"))]
pub struct Moe<'a> {
    inputs: Inputs<'a>,
    y: MatrixMut<'a>,
    saved: Option<MatrixMut<'a>>,
    choice: Choice,
}

impl<'a> Moe<'a> {
    /// `x` and `y` are tokens x hidden, of f16 or bf16. The ids are s32 and their weights f32 or of that type, and both
    /// are tokens x top_k.
    pub fn new(
        x: Matrix<'a>,
        experts: Experts<'a>,
        topk_ids: Matrix<'a>,
        topk_weights: Matrix<'a>,
        y: MatrixMut<'a>,
    ) -> Self {
        let inputs = Inputs { x, experts, ids: topk_ids, weights: topk_weights };
        Self { inputs, y, saved: None, choice: Choice::default() }
    }

    /// Keeps the gates and ups for a [`MoeGradient`](crate::MoeGradient), in the rows that [`Route`](crate::Route) gives.
    /// `saved` is tokens · top_k x 2 width, of x's type.
    pub fn save(self, saved: MatrixMut<'a>) -> Self {
        Self { saved: Some(saved), ..self }
    }

    /// Pins the kernel, or other parts of the plan, for both products.
    pub fn choice(self, choice: Choice) -> Self {
        Self { choice, ..self }
    }
}

/// `a` times each expert's `weights`, plus its bias. If they need it, `a` is first quantised as far as `row_limit` says.
fn product<'a>(
    steps: &mut Steps<'_>,
    (a, row_limit): (Matrix<'a>, u64),
    (weights, bias): (&ExpertWeights<'a>, &Option<Matrix<'a>>),
    d: &Matrix<'a>,
) -> Result<Gemm<'a>> {
    let (b, Shape { rows, columns, .. }) = (weights.b(a.dtype), a.shape);
    let a = if b.scales.is_some() {
        let codes = steps.intermediate(DataType::E4m3, rows, columns);
        let scales = steps.room(DataType::F32, Shape::new(rows, columns.div_ceil(Scales::DEPTH as usize), Layout::Row));
        steps.pass(Quantise::new(a, MatrixMut(codes.clone()), MatrixMut(scales.clone())).pass(["x"; 2], row_limit)?);
        ScaledMatrix::new(codes, scales).into_a()
    } else {
        a.into()
    };
    Ok(bias.iter().cloned().fold(Gemm::of(a, b, MatrixMut(d.clone())), Gemm::bias))
}

impl Links for Moe<'_> {
    fn steps(&self) -> Result<(Steps<'_>, Choice)> {
        let (mut steps, Sizes { hidden, width, experts: count }, routing) = self.inputs.route()?;
        let Inputs { x, experts, weights, .. } = &self.inputs;
        let slots = routing.tokens.shape.rows;
        let [gated, rows] = [width, hidden].map(|columns| steps.intermediate(x.dtype, slots, columns));
        self.saved.iter().try_for_each(|saved| saved.check("saved"))?;
        let saved = self.saved.as_ref().map(|saved| &saved.0);
        let gate = saved.map(|saved| self.inputs.gate(&routing, saved, &gated)).transpose()?;

        let is_spread = experts.gate_up.is_plain() && width >= SPREAD_WIDTH && slots / SPREAD_ROWS >= count;
        if is_spread {
            steps.pass(routing.spread(x, &rows)?);
        }
        let a = if is_spread { rows.clone() } else { x.clone() };
        let first = product(&mut steps, (a, 0), (&experts.gate_up, &experts.biases[0]), saved.unwrap_or(&gated))?;
        let first = if gate.is_some() { first } else { first.gated(experts.activation, experts.pairing) };
        steps.product(match is_spread {
            true => GroupedGemm::stacked(first, routing.groups()),
            false => GroupedGemm::gathered(first, routing.groups(), routing.tokens.clone()),
        });
        gate.into_iter().for_each(|gate| steps.pass(Pass::Gate(gate.into())));
        let second = product(&mut steps, (gated, routing.row_limit()), (&experts.down, &experts.biases[1]), &rows)?;
        steps.product(GroupedGemm::stacked(second, routing.groups()));
        let sum = Combine::new(rows, routing.places, MatrixMut(self.y.0.clone())).weights(weights.clone());
        steps.pass(sum.pass(["topk_weights", "y"])?);
        Ok((steps, self.choice))
    }

    fn memories(&self) -> Vec<(&'static str, &Memory<'_>)> {
        let outputs = [("y", &self.y)].into_iter().chain(self.saved.iter().map(|saved| ("saved", saved)));
        self.inputs.memories().chain(outputs.map(|(name, output)| (name, &output.0.memory))).collect()
    }
}

chain::operation!(Moe);
