//! The words of `--weights`.

use anyhow::{Result, anyhow};
use falchion::{DataType, Scales, Weights};

use crate::argument::Problem;
use crate::engine::gemm::Case;

/// How falchion gets B.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// As it is.
    Dense,
    /// Quantised and packed.
    Packed(Weights),
    /// As fp8 with block scales, which A then has too.
    Scaled(Scales),
}

impl Format {
    fn all() -> impl Iterator<Item = Self> {
        let scaled = Scales::ALL.iter().rev().copied().map(Self::Scaled);
        [Self::Dense].into_iter().chain(Weights::ALL.iter().copied().map(Self::Packed)).chain(scaled)
    }

    /// Its spelling.
    pub fn word(self) -> &'static str {
        match self {
            Self::Dense => "none",
            Self::Packed(weights) => weights.name(),
            Self::Scaled(Scales::Lines) => "block_fp8_1x128",
            Self::Scaled(_) => "block_fp8",
        }
    }

    /// The one that is spelt so, in any letter case.
    pub fn parse(word: &str) -> Result<Self> {
        Self::all().find(|format| format.word().eq_ignore_ascii_case(word.trim())).ok_or_else(|| {
            let known: Vec<_> = Self::all().skip(1).map(Self::word).collect();
            anyhow!("unknown packing `{}`; use one of {}", word.trim().to_lowercase(), known.join(", "))
        })
    }

    pub(in crate::kind) fn asked(problem: &Problem) -> Self {
        problem.word("weights").and_then(|word| Self::parse(word).ok()).unwrap_or(Self::Dense)
    }

    pub(in crate::kind) fn of(case: &Case) -> Self {
        case.weights.map(Self::Packed).or(case.scales.map(|scales| Self::Scaled(scales.b))).unwrap_or(Self::Dense)
    }

    /// Gives it to `case`. 16-bit operands that get block scales become e4m3.
    pub(in crate::kind) fn apply(self, case: &mut Case) {
        match self {
            Self::Dense => {}
            Self::Packed(weights) => case.weights = Some(weights),
            Self::Scaled(blocks) => {
                case.scales = Some(blocks.into());
                let halves = [&mut case.a, &mut case.b].into_iter().filter(|operand| operand.dtype.bytes() == 2);
                halves.for_each(|operand| operand.dtype = DataType::E4m3);
            }
        }
    }
}
