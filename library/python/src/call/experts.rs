//! The calls of a layer of experts, and of its parts.

use falchion::{Activation, Combine, ExpertWeights, Experts, Moe, MoeGradient, Pairing, Route};

use super::Call;
use crate::description::{Packing, Role, Word};

impl<'a> Call<'a> {
    pub(super) fn route(&self) -> Route<'a> {
        let [ends, tokens, places] = [Role::Ends, Role::Indices, Role::Places].map(|role| self.output(&role));
        Route::new(self.input(&Role::Ids), ends, tokens, places)
    }

    pub(super) fn combine(&self) -> Combine<'a> {
        let sum = Combine::new(self.input(&Role::A), self.input(&Role::Places), self.result());
        self.optional(&Role::Weights).into_iter().fold(sum, Combine::weights)
    }

    fn weights(&self, role: &Role, packing: Option<Packing>) -> ExpertWeights<'a> {
        let matrix = self.input(role).transposed();
        match (packing, self.scaled(role, matrix.clone())) {
            (Some(packing), _) => self.packed(role, packing).into(),
            (None, Some(scaled)) => scaled.into(),
            (None, None) => matrix.into(),
        }
    }

    fn experts(&self, [first, second]: [Option<Packing>; 2]) -> Experts<'a> {
        let options = &self.operation.options;
        let activation = options.activation.map_or(Activation::Silu, |Word(activation)| activation);
        let experts = Experts::new(self.weights(&Role::B, first), self.weights(&Role::Down, second))
            .gated(activation, options.gate.map_or(Pairing::Halves, |Word(pairing)| pairing));
        let experts = self.optional(&Role::Bias).into_iter().fold(experts, Experts::gate_up_bias);
        self.optional(&Role::DownBias).into_iter().fold(experts, Experts::down_bias)
    }

    pub(super) fn moe(&self, packings: [Option<Packing>; 2]) -> Moe<'a> {
        let [x, ids, weights] = [Role::A, Role::Ids, Role::Weights].map(|role| self.input(&role));
        let layer = Moe::new(x, self.experts(packings), ids, weights, self.result()).choice(self.choice);
        self.operation.position(&Role::Saved).map(|_| self.output(&Role::Saved)).into_iter().fold(layer, Moe::save)
    }

    pub(super) fn moe_gradient(&self, packings: [Option<Packing>; 2]) -> MoeGradient<'a> {
        let [x, ids, weights, saved, dy] =
            [Role::A, Role::Ids, Role::Weights, Role::Saved, Role::Dy].map(|role| self.input(&role));
        let mut gradient = MoeGradient::new(x, self.experts(packings), ids, weights, saved, dy).choice(self.choice);
        for (Word(role), _) in &self.operation.operands {
            let Role::Output(name) = role else { continue };
            gradient = match name.as_str() {
                "x" => gradient.of_x(self.output(role)),
                "topk_weights" => gradient.of_topk_weights(self.output(role)),
                "gate_up" => gradient.of_gate_up(self.output(role)),
                "down" => gradient.of_down(self.output(role)),
                "gate_up_bias" => gradient.of_gate_up_bias(self.output(role)),
                "down_bias" => gradient.of_down_bias(self.output(role)),
                _ => continue,
            };
        }
        gradient
    }
}
