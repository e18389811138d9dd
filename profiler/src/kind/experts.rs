//! A whole mixture-of-experts layer, on the grouped kernels.

use anyhow::Result;
use falchion::{Instance, Kind};

use super::gemm::arguments::{B, D, EPILOGUE, WEIGHTS};
use super::{Facts, OperationProfiler, Refusal, Work, gemm, grouped, launch};
use crate::argument::{Argument, Problem, Role, Syntax, Value};
use crate::engine::Workload;
use crate::engine::experts::{Case, Routing};

const SIZES: [(&str, u64); 5] = [("tokens", 256), ("hidden", 1024), ("width", 512), ("experts", 8), ("top_k", 2)];

const fn size(index: usize, help: &'static str) -> Argument {
    Argument::new(SIZES[index].0, Syntax::Integer(0, u32::MAX as u64), Role::Problem, help)
}

const ARGUMENTS: &[Argument] = &[
    size(0, "Rows of x and y [default: 256]"),
    size(1, "Their columns [default: 1024]"),
    size(2, "Columns between an expert's two products [default: 512]"),
    size(3, "Experts in the layer [default: 8]"),
    size(4, "Experts that each token chooses [default: 2]"),
    B,
    D,
    EPILOGUE,
    WEIGHTS,
    Argument::new("training", Syntax::Switch, Role::Problem, "Saves the gates and ups for a backward pass"),
    launch::USE_PDL,
];

#[derive(Debug)]
pub(super) struct Profiler;

impl OperationProfiler for Profiler {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::GroupedGemm,
            spellings: &["moe"],
            heading: "Arguments of moe, a layer of gated experts. B is their weights, and D the tokens",
            arguments: &[],
            own_arguments: ARGUMENTS,
            suite_keys: &["tokens", "hidden", "width", "experts", "top_k"],
            decode: super::decode::<Case>,
            ..grouped::Profiler.facts()
        }
    }

    fn name(&self) -> &'static str {
        "moe"
    }

    fn check_name(&self, argument: &Argument, name: &str, _: &[&Instance]) -> Result<()> {
        gemm::Profiler.check_name(argument, name, &[])
    }

    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let gated = problem.clone().with("epilogue", Value::Word(problem.word("epilogue").unwrap_or("swiglu").into()));
        let gated = gated.with("A", Value::Tensor(crate::argument::Tensor { layout: None, ..problem.tensor("B") }));
        let Work { case, arguments, .. } = grouped::one_product(&gated, instance)?;
        let sizes @ [m, k, width, experts, top_k] = SIZES.map(|(name, usual)| problem.integer(name).unwrap_or(usual));
        let product = crate::engine::gemm::Case { m, n: 2 * width, k, ..gemm::case(&case) };
        if product.a.dtype.is_fp8() && product.scales.is_none() {
            return Err(Refusal::Unable("fp8 experts have block scales; use --weights=block_fp8".into()));
        }
        let saves = problem.get("training").is_some_and(|value| value.to_string() == "true");
        let case = Case { product, experts, top_k, routing: Routing::default(), saves };

        let mut arguments: crate::cells::Cells =
            arguments.iter().filter(|&(name, _)| super::has_argument(&Self, name)).collect();
        SIZES.iter().zip(sizes).for_each(|((name, _), size)| arguments.set(name, size.to_string()));
        arguments.set("training", saves.to_string());
        let (bytes, flops) = (case.bytes() as u64, case.flops() as u64);
        let (summary, case) = (case.to_string(), super::encode(&case));
        Ok(Work { case, summary, arguments, bytes, flops, moved_bytes: bytes, math_flops: flops })
    }
}
