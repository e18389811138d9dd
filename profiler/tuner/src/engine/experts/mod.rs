//! A whole mixture-of-experts layer. Its reference is a GEMM's, for each expert's two products.

mod reference;
mod routing;

use std::fmt;

use falchion::{Activation, Choice, DataType, ExpertWeights, Experts, Kind, Layout, Moe, Pairing, ScaledMatrix, Types};
use serde::{Deserialize, Serialize};

use super::gemm::{self, Halves, Role};
use super::gpu::Gpu;
use super::measure::Accuracy;
use super::reference::{Expected, Operands, Reference};
use super::slot::{Contents, Slot};
use super::tensor::{Part, Tensor};
use super::workload::{Baseline, Locate, Verb};
use super::{Bench, Error, Result, Workload};
pub use routing::Routing;

const IDS: Role = Role::Named("Ids");
const WEIGHTS: Role = Role::Named("Weights");
const SAVED: Role = Role::Named("Saved");
/// The library's limit.
const MAX_EXPERTS: u64 = 4096;

/// y = Σ weight · down(gate(x)), over each token's choices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// The first product, as if one expert had all tokens: m counts those, k is the hidden size and n twice the width. It
    /// is gated, and its D has the tokens' type. The second is like it.
    pub product: gemm::Case,
    /// How many there are.
    pub experts: u64,
    /// The choices of each token.
    pub top_k: u64,
    /// How those are drawn.
    pub routing: Routing,
    /// Whether the gates and ups are kept, as in training.
    pub saves: bool,
}

impl Case {
    fn slot_count(&self) -> u64 {
        self.product.m.saturating_mul(self.top_k)
    }

    /// Both of an expert that has `m` rows.
    fn products(&self, m: u64) -> [gemm::Case; 2] {
        let first = gemm::Case { m, ..self.product.clone() };
        let epilogue = gemm::Epilogue { activation: None, gate: None, ..first.epilogue.clone() };
        let second = gemm::Case { n: first.k, k: first.n / 2, epilogue, ..first.clone() };
        [first, second]
    }

    /// Of x and y.
    fn tokens(&self) -> Tensor {
        self.product.d.tensor([1, self.product.m, self.product.k])
    }

    /// What each of an expert's products has of its own, in their own roles.
    fn parameters(&self) -> impl Iterator<Item = (usize, Slot)> {
        let each = self.products(1).into_iter().enumerate();
        let slots = each.flat_map(|(index, product)| product.slots().into_iter().map(move |slot| (index, slot)));
        slots.filter(|(_, slot)| !matches!(slot.role, Role::A | Role::BlockScalesA | Role::D))
    }
}

impl Workload for Case {
    fn signature(&self) -> (Kind, Types) {
        (Kind::GroupedGemm, self.product.signature().1)
    }

    fn check(&self) -> Result<()> {
        let gemm::Case { epilogue, halves, alpha, beta, batch_count, .. } = &self.product;
        let layer = gemm::Epilogue {
            bias: epilogue.bias,
            activation: epilogue.activation,
            gate: epilogue.gate,
            ..Default::default()
        };
        let is_plain = (*halves, *alpha, *beta, *batch_count) == (Halves::Together, 1.0, 0.0, 1);
        if epilogue.gate.is_none() || *epilogue != layer || !is_plain {
            let why = "an expert layer has a gate, and may have biases; use an epilogue such as swiglu or bias_geglu";
            return Err(Error::Invalid(why.into()));
        }
        if self.experts > MAX_EXPERTS || self.slot_count() > i32::MAX as u64 {
            return Err(Error::Invalid(format!(
                "a layer has up to {MAX_EXPERTS} experts, and under 2^31 choices in all"
            )));
        }
        self.products(1).iter().try_for_each(Workload::check)?;
        self.slots().iter().try_for_each(Slot::check)
    }

    fn slots(&self) -> Vec<Slot> {
        let packed = |dtype, rows, columns| Tensor::packed(dtype, Layout::Row, [1, rows, columns]);
        let gemm::Case { m, n, d, .. } = self.product;
        let own = [
            Slot { offset: d.offset, ..Slot::new(Role::A, self.tokens(), Contents::Drawn) },
            Slot { offset: d.offset, ..Slot::new(Role::D, self.tokens(), Contents::Output) },
            Slot::new(IDS, packed(DataType::S32, m, self.top_k), Contents::Prepared),
            Slot::new(WEIGHTS, packed(DataType::F32, m, self.top_k), Contents::Prepared),
        ];
        let saved = self.saves.then(|| Slot::new(SAVED, packed(d.dtype, self.slot_count(), n), Contents::Prepared));
        let parameters = self.parameters().map(|(index, slot)| {
            let tensor = Tensor { count: self.experts, ..slot.tensor };
            Slot { role: slot.role.nth(index), tensor, contents: Contents::Prepared, ..slot }
        });
        own.into_iter().chain(saved).chain(parameters).collect()
    }

    fn flops(&self) -> f64 {
        self.products(self.slot_count()).iter().map(Workload::flops).sum()
    }

    /// With as many experts as a router that favours none would use.
    fn bytes(&self) -> f64 {
        let experts = self.experts as f64;
        let used = experts * (1.0 - (1.0 - 1.0 / experts.max(1.0)).powf(self.slot_count() as f64));
        let of_one: f64 = self.products(0).iter().map(Workload::bytes).sum();
        used * of_one + 2.0 * self.tokens().elements() as f64 * f64::from(self.product.d.dtype.bytes())
    }

    fn is_exact(&self) -> bool {
        false
    }

    /// Weights shrink with the length of their sums, as a model's do, so that f16 has room for the result.
    fn prepare(&self, bench: &Bench) -> Result<()> {
        let (gpu, products) = (bench.gpu(), self.products(1));
        let operand = |role| bench.operand(role, 0).expect("it has a slot");
        for (index, slot) in self.parameters().filter(|(_, slot)| slot.contents == Contents::Drawn) {
            let shrinks = if self.product.scales.is_some() { Role::BlockScalesB } else { Role::B };
            let factor = if slot.role == shrinks { (products[index].k.max(1) as f64).sqrt().recip() } else { 1.0 };
            let data =
                super::data::DataOptions { seed: bench.data().seed.wrapping_add(64 << index), ..bench.data().clone() };
            let recipe = slot.role.recipe(&data, slot.tensor.dtype).times(factor);
            recipe.fill(gpu, operand(slot.role.nth(index)), Part::Whole)?;
        }
        products.iter().zip(0..).try_for_each(|(product, index)| product.prepare_b(bench, |role| role.nth(index)))?;
        if self.product.scales.is_some() {
            gpu.launch_over(c"round_to_blocks", self.tokens().elements(), &operand(Role::A).view())?;
        }
        let recipe = bench.data().scale_recipe(0).times((self.top_k.max(1) as f64).recip());
        recipe.fill(gpu, operand(WEIGHTS), Part::Whole)?;
        gpu.write(operand(IDS).address, &self.ids())
    }

    #[expect(unsafe_code, reason = "views operands by their addresses")]
    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        let find = |role| locate(role).expect("each operand has a slot");
        let gemm::Epilogue { activation, gate, .. } = self.product.epilogue;
        // SAFETY: the caller's promise.
        let layer = unsafe {
            let weights = |(index, product): (usize, gemm::Case)| -> ExpertWeights {
                let b = find(Role::B.nth(index)).matrix().transposed();
                match (product.weights, locate(Role::BlockScalesB.nth(index))) {
                    (Some(weights), _) => product.packed_at(weights, find(product.forms_of_b()[0].nth(index))).into(),
                    (_, Some(scales)) => ScaledMatrix::new(b, scales.matrix()).into(),
                    _ => b.into(),
                }
            };
            let [first, second] = self.products(1);
            let mut experts = Experts::new(weights((0, first)), weights((1, second)))
                .gated(activation.unwrap_or(Activation::Silu), gate.unwrap_or(Pairing::Halves));
            if let [Some(first), Some(second)] = [0, 1].map(|index| locate(Role::Bias.nth(index))) {
                experts = experts.gate_up_bias(first.matrix()).down_bias(second.matrix());
            }
            let [x, ids, weights] = [Role::A, IDS, WEIGHTS].map(|role| find(role).matrix());
            let layer = Moe::new(x, experts, ids, weights, find(Role::D).matrix_mut());
            locate(SAVED).into_iter().fold(layer, |layer, saved| layer.save(saved.matrix_mut()))
        };
        verb(&layer.choice(choice))
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, _: Option<Accuracy>) -> Result<Vec<Reference>> {
        Ok(vec![self.on_device(gpu, locate)?])
    }

    fn host_reference(&self, inputs: &Operands, _: Accuracy) -> Result<Vec<Expected>> {
        Ok(vec![self.on_host(inputs)?])
    }

    fn baselines<'s>(&self, _: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        Err(Error::Unsupported("cuBLAS has no expert layer".into()))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { product, experts, top_k, routing, saves } = self;
        write!(f, "{top_k} of {experts} experts, each {product}{}", if *saves { " saved" } else { "" })?;
        if *routing == Routing::default() { Ok(()) } else { write!(f, " {routing:?}") }
    }
}
