//! A whole layer's backward pass.

use falchion_core::DataType;
use falchion_core::params::GateRows;

use super::layer::Inputs;
use super::routing::choices;
use super::{Combine, Experts, Sizes};
use crate::error::ensure;
use crate::memory::Memory;
use crate::op::chain::{self, Links, Steps, check_size, check_type, params_of, rows_of};
use crate::problem::Pass;
use crate::{Choice, Gemm, GroupedGemm, Matrix, MatrixMut, Result};

/// The gradients, in the order of their arguments' names.
const NAMES: [&str; 6] = ["of_x", "of_topk_weights", "of_gate_up", "of_down", "of_gate_up_bias", "of_down_bias"];

/// The gradients of a [`Moe`](crate::Moe) whose experts are f16 or bf16. It computes those that it is given room for,
/// each of its own argument's size and type; but that of the router's weights is f32. The bits repeat.
///
/// ```
/// use falchion::{Experts, Handle, Matrix, MatrixMut, Moe, MoeGradient, Result};
///
/// fn step(handle: &Handle, [x, gate_up, down, ids, weights, dy]: [Matrix; 6], room: [MatrixMut; 4]) -> Result<()> {
///     let ([y, mut saved, dx, d_down], experts) = (room, Experts::new(gate_up, down));
///     handle.run(&Moe::new(x.clone(), experts.clone(), ids.clone(), weights.clone(), y).save(saved.reborrow()))?;
///     handle.run(&MoeGradient::new(x, experts, ids, weights, saved.as_matrix(), dy).of_x(dx).of_down(d_down))
/// }
/// ```
#[derive(Debug)]
#[must_use = "a `MoeGradient` does nothing until a `Handle` runs it"]
pub struct MoeGradient<'a> {
    inputs: Inputs<'a>,
    saved: Matrix<'a>,
    dy: Matrix<'a>,
    gradients: [Option<MatrixMut<'a>>; 6],
    choice: Choice,
}

impl<'a> MoeGradient<'a> {
    /// The layer's own inputs, what it [`save`](crate::Moe::save)d, and the gradient of its result.
    pub fn new(
        x: Matrix<'a>,
        experts: Experts<'a>,
        topk_ids: Matrix<'a>,
        topk_weights: Matrix<'a>,
        saved: Matrix<'a>,
        dy: Matrix<'a>,
    ) -> Self {
        let inputs = Inputs { x, experts, ids: topk_ids, weights: topk_weights };
        Self { inputs, saved, dy, gradients: Default::default(), choice: Choice::default() }
    }

    fn with(mut self, index: usize, gradient: MatrixMut<'a>) -> Self {
        self.gradients[index] = Some(gradient);
        self
    }

    /// Gives room for that of the tokens.
    pub fn of_x(self, gradient: MatrixMut<'a>) -> Self {
        self.with(0, gradient)
    }

    /// The same for the router's weights. A choice of no expert gets 0.
    pub fn of_topk_weights(self, gradient: MatrixMut<'a>) -> Self {
        self.with(1, gradient)
    }

    /// The same for the first matrices. An expert with no token gets zeros, here and below.
    pub fn of_gate_up(self, gradient: MatrixMut<'a>) -> Self {
        self.with(2, gradient)
    }

    /// The same for the second.
    pub fn of_down(self, gradient: MatrixMut<'a>) -> Self {
        self.with(3, gradient)
    }

    /// The same for the first biases.
    pub fn of_gate_up_bias(self, gradient: MatrixMut<'a>) -> Self {
        self.with(4, gradient)
    }

    /// The same for the second.
    pub fn of_down_bias(self, gradient: MatrixMut<'a>) -> Self {
        self.with(5, gradient)
    }

    /// Pins the kernel, or other parts of the plan, for the products whose groups are rows.
    pub fn choice(self, choice: Choice) -> Self {
        Self { choice, ..self }
    }

    fn check(&self, Sizes { experts, hidden, width }: Sizes) -> Result<()> {
        let Inputs { x, experts: own, ids, .. } = &self.inputs;
        for (weights, argument) in [(&own.gate_up, "gate_up"), (&own.down, "down")] {
            let is_plain = weights.is_plain();
            ensure!(is_plain, argument, "quantised experts have no backward pass; give their values in {}", x.dtype);
        }
        let (tokens, top_k) = (x.shape.rows, ids.shape.columns);
        check_size(&self.dy, "dy", [1, tokens, hidden])?;
        check_type(&self.dy, "dy", x.dtype)?;
        let of_experts =
            [[2 * width, hidden], [hidden, width], [1, 2 * width], [1, hidden]].map(|[m, n]| [experts, m, n]);
        let sizes = [[1, tokens, hidden], [1, tokens, top_k]].into_iter().chain(of_experts);
        for ((gradient, argument), size) in self.gradients.iter().zip(NAMES).zip(sizes) {
            let Some(gradient) = gradient else { continue };
            gradient.check(argument)?;
            check_size(&gradient.0, argument, size)?;
            check_type(&gradient.0, argument, if argument == NAMES[1] { DataType::F32 } else { x.dtype })?;
        }
        Ok(())
    }
}

impl Links for MoeGradient<'_> {
    fn steps(&self) -> Result<(Steps<'_>, Choice)> {
        let (mut steps, sizes @ Sizes { hidden, width, .. }, routing) = self.inputs.route()?;
        self.check(sizes)?;
        let (Inputs { x, experts, ids, weights }, slots) = (&self.inputs, routing.tokens.shape.rows);
        let [of_x, of_weights, of_gate_up, of_down, of_gate_up_bias, of_down_bias] =
            self.gradients.each_ref().map(|gradient| gradient.as_ref().map(|it| MatrixMut(it.0.clone())));
        // `rows` has dy for each slot, then x, and then the terms of x's gradient.
        let [rows, of_gated, gated, of_saved, factors] =
            [hidden, width, width, 2 * width, 8].map(|columns| steps.intermediate(x.dtype, slots, columns));
        let by_rows = |a: &Matrix<'static>, weights, d: &Matrix<'static>| {
            let b = Matrix::transposed(weights);
            GroupedGemm::stacked(Gemm::new(a.clone(), b, MatrixMut(d.clone())), routing.groups())
        };
        let along_k = |a: Matrix<'static>, b: &Matrix<'static>, d| {
            GroupedGemm::along_k(Gemm::new(a.transposed(), b.clone(), d), routing.groups())
        };

        steps.pass(routing.spread(&self.dy, &rows)?);
        steps.product(by_rows(&rows, experts.down.0.matrix(), &of_gated));
        let forward = self.inputs.gate(&routing, &self.saved, &gated)?;
        let bias = experts.biases[1].as_ref().filter(|_| of_weights.is_some());
        let has_factors = of_gate_up_bias.is_some() || of_down_bias.is_some();
        let gate = GateRows {
            choices: choices(&self.saved, &routing.places, Some((weights, "topk_weights")))?,
            gradient: rows_of(&of_gated, "down")?,
            saved_gradient: rows_of(&of_saved, "gate_up")?,
            weight_gradient: of_weights.map(|gradient| params_of(&gradient.0)).unwrap_or_default(),
            bias: bias.map(|bias| rows_of(bias, "down_bias")).transpose()?.unwrap_or_default(),
            result_gradient: rows_of(&self.dy, "dy")?,
            ids: params_of(ids),
            factors: if has_factors { factors.memory.address } else { 0 },
            ..forward
        };
        steps.pass(Pass::Gate(gate.into()));

        // A bias's gradient is that of a matrix with one more input: 1 for the first, and the weight for the second.
        let [ones, slot_weights] = [factors.block(0..slots, 0..1)?, factors.block(0..slots, 1..2)?];
        let terms =
            [(of_down, rows.clone(), &gated), (of_down_bias, slot_weights, &rows), (of_gate_up_bias, ones, &of_saved)];
        terms.into_iter().filter_map(|(d, a, b)| Some(along_k(a, b, d?))).for_each(|product| steps.product(product));
        if let Some(gradient) = of_gate_up {
            steps.pass(routing.spread(x, &rows)?);
            steps.product(along_k(of_saved.clone(), &rows, gradient));
        }
        if let Some(gradient) = of_x {
            steps.product(by_rows(&of_saved, experts.gate_up.0.matrix(), &rows));
            steps.pass(Combine::new(rows.clone(), routing.places.clone(), gradient).pass([NAMES[0]; 2])?);
        }
        Ok((steps, self.choice))
    }

    fn memories(&self) -> Vec<(&'static str, &Memory<'_>)> {
        let gradients = NAMES.into_iter().zip(&self.gradients).filter_map(|(name, it)| Some((name, &it.as_ref()?.0)));
        let own = [("saved", &self.saved), ("dy", &self.dy)].into_iter().chain(gradients);
        self.inputs.memories().chain(own.map(|(name, matrix)| (name, &matrix.memory))).collect()
    }
}

chain::operation!(MoeGradient);
