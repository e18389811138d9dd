//! Plans for the kernels that gather their operands themselves. They take any geometry and alignment.

mod fold;
#[cfg(test)]
mod tests;

use falchion_core::ConvKind;
use falchion_core::params::{Folds, GatherConv, Partials, SplitKReduction};
use fold::Folding;

use super::numbering;
use crate::cost::{Loader, Sink, Work};
use crate::kind::Planner;
use crate::plan::{Arguments, Fit, Refusal, Tiling};
use crate::problem::{Bindings, FULL_ALIGNMENT, Geometry, Operand, Problem};
use crate::{Kernel, Plan, Split};

pub struct Gathering(pub Geometry);

/// Whether an operand's channels come in whole, aligned pieces of 16 bytes.
fn is_wide(operand: Operand) -> bool {
    operand.alignment() == FULL_ALIGNMENT && operand.line_bytes().is_multiple_of(FULL_ALIGNMENT.into())
}

impl Gathering {
    /// How `kernel` folds a dgrad that has something to multiply.
    fn folding(&self, kernel: &Kernel) -> Result<Option<Folding>, Refusal> {
        let Geometry { pass, c, k, .. } = self.0;
        let sizes = [c, k, self.0.taps(), self.0.input_pixels(), self.0.output_pixels()];
        (pass == ConvKind::Dgrad && !sizes.contains(&0))
            .then(|| Folding::new(&self.0, kernel.instance().tile))
            .transpose()
    }
}

impl Planner for Gathering {
    fn fits(&self, kernel: &Kernel, problem: &Problem) -> Result<Vec<Fit>, Refusal> {
        let mut problem = problem.clone();
        let types = kernel.instance().types;
        if problem.types != types {
            return Err(Refusal::Types(types, problem.accumulation));
        }
        if problem.k > 0 && !self.0.has_short_offsets() {
            return Err(Refusal::Limit(
                "the filters, or the rows or planes under one window, have over 4,000,000,000 elements, which only \
                 wgmma kernels read; use f16 or bf16, no groups, and channels and filters in multiples of 8",
            ));
        }
        if problem.k > 0
            && let Some(folding) = self.folding(kernel)?
        {
            [problem.m, problem.n, problem.k] = folding.sizes;
        }
        Ok(vec![Fit { swapped: false, problem, repackings: Default::default() }])
    }

    /// The split-K reduction kernel stores a plain matrix.
    fn check_split(&self, kernel: &Kernel, Tiling { split, .. }: Tiling) -> Result<(), Refusal> {
        if matches!(split, Split::Parallel(_)) && self.folding(kernel)?.is_some_and(|folding| !folding.is_flat()) {
            return Err(Refusal::Limit(
                "it computes several of dx's pixels in a row, which a parallel split cannot store; use a serial one",
            ));
        }
        Ok(())
    }

    fn work(&self, plan: &Plan) -> Work {
        let (mut work, Problem { a, b, .. }, pass) = (Work::of_gemm(plan), &plan.fit.problem, self.0.pass);
        let are_plain = [pass == ConvKind::Wgrad, pass == ConvKind::Fprop];
        for ((load, operand), is_plain) in work.loads.iter_mut().zip([a, b]).zip(are_plain) {
            load.loader = Loader::Gather { is_wide: is_wide(*operand), is_plain };
        }
        Work { sink: if pass == ConvKind::Dgrad { Sink::Elements } else { Sink::Sectors }, ..work }
    }

    fn reduction_arguments(&self, _: &Plan, bindings: &Bindings, params: SplitKReduction) -> Arguments {
        super::reduction_arguments(&self.0, [bindings.a, bindings.b], params)
    }

    fn arguments(&self, plan: &Plan, bindings: &Bindings, partials: Partials) -> Arguments {
        let (base, problem) = (plan.cp_async_gemm(bindings, partials), &plan.fit.problem);
        let Problem { m, n, k, .. } = *problem;
        let mut folds = Folds::default();
        let [mut a_gather, mut b_gather] = match self.folding(plan.kernel) {
            Ok(Some(folding)) => {
                folds = folding.result();
                folding.operands()
            }
            _ if self.0.pass == ConvKind::Wgrad => {
                [numbering::plain((m, 1), (k, self.0.k)), numbering::windows(&self.0, true)]
            }
            _ => [numbering::windows(&self.0, false), numbering::plain((n, k), (k, 1))],
        };
        (a_gather.wide, b_gather.wide) = (is_wide(problem.a).into(), is_wide(problem.b).into());
        Arguments::new(GatherConv { base, a_gather, b_gather, folds, terms: self.0.terms(bindings.a, bindings.b) })
    }
}
