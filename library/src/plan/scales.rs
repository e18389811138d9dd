//! Block scales: those that a kernel reads, and those that it writes.

use falchion_core::params::{Divisor, ScaleLoads, ScaledGemm, TmaGemm};
use falchion_core::{Pairing, Scales, rules};

use super::{Plan, Refusal, pairing};
use crate::problem::{Bindings, Problem};
use crate::{Kernel, Split};

/// A kernel for square blocks has one scale for each member of up to this many pairs.
const SPAN_PAIRS: usize = 64;

/// Checks that the blocks of B are as large as `kernel` needs. `problem` is in its terms.
pub fn check_scales(kernel: &Kernel, problem: &Problem) -> Result<(), Refusal> {
    if kernel.instance().scales != Some(Scales::Squares) {
        return Ok(());
    }
    if problem.b.scales == Some(Scales::Lines) {
        return Err(Refusal::Limit("it has one scale for 128 columns of its B; use a kernel with `scales: 1x128`"));
    }
    let apart = pairing(kernel, problem).filter(|&pairing| pairing != Pairing::Adjacent && problem.up.is_none());
    let is_in_b = problem.n > 0 && rules::paired_side(kernel.instance()) == Some(1);
    if apart.is_some_and(|pairing| is_in_b && !pairing.distance(problem.n as usize).is_multiple_of(SPAN_PAIRS)) {
        return Err(Refusal::Limit(
            "its tiles would straddle the second half's blocks; use a kernel with `scales: 1x128`",
        ));
    }
    Ok(())
}

impl Plan {
    /// `base` with its scales, if it has any. `bindings` are in the kernel's terms.
    pub(crate) fn scaled_gemm(&self, base: TmaGemm, bindings: &Bindings) -> ScaledGemm {
        let problem = &self.fit.problem;
        let loads = |side: usize| {
            let Some(scales) = [problem.a, problem.b][side].scales else { return ScaleLoads::default() };
            let pairing = self.pairing().filter(|_| rules::paired_side(self.kernel.instance()) == Some(side));
            let distance = pairing.map_or(1, |pairing| pairing.distance([problem.m, problem.n][side] as usize) as u32);
            let [first, second] = bindings.scales[side];
            ScaleLoads {
                halves: if self.is_reversed(bindings) { [second, first] } else { [first, second] },
                pair_run: Divisor::new(distance),
                pair_gap: if pairing.is_some() && problem.up.is_some() { 0 } else { distance },
                height_log2: scales.height().ilog2(),
                runs: problem.k.div_ceil(Scales::DEPTH),
            }
        };
        ScaledGemm { base, scales: [0, 1].map(loads) }
    }

    /// Whether the kernel that multiplies also stores the result as fp8.
    pub(crate) fn quantises(&self) -> bool {
        let problem = &self.fit.problem;
        problem.quantised.is_some_and(|result| result.is_aligned)
            && rules::quantises(self.kernel.instance(), 1 + u32::from(problem.gate.is_some()))
            && !self.fit.swapped
            && self.multiplies()
            && !matches!(self.tiling.split, Split::Parallel(_))
    }

    /// The room for the 16-bit values of such a result, if a pass has to store it.
    pub(crate) fn staged_bytes(&self) -> u64 {
        self.fit.problem.quantised.filter(|_| !self.quantises()).map_or(0, |result| result.staged_bytes)
    }
}
