//! Launches `cuda/expression.cu`.

use falchion::{DataType, Reduction};
use falchion_generator::__private::Step;

use super::program::{Origin, Program};
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gpu::Gpu;
use crate::engine::reference::{Estimates, Reference};
use crate::engine::tensor::{Tensor, View};
use crate::engine::workload::Locate;
use crate::engine::{Error, Result};

/// In the order of the kernel's `Code`.
const WORDS: &str = "number sum operand row column negate + - * / max min abs relu floor exp ln sqrt rsqrt tanh erf \
                     sigmoid silu gelu gelu_erf sin cos % < <= > >= == != ! && || if";
/// The kernel's `WHOLE_PAIR`.
const WHOLE_PAIR: u64 = 2;
/// `BLOCK_THREADS` of the kernels.
const THREADS: u64 = 256;
/// Steps that all threads hold together.
const MAX_HELD: u64 = 1 << 24;
/// A step is evaluated up to ten times. Far above what that takes at the f64 rate of a small GPU.
const SLOWEST_STEP_SECONDS: f64 = 4e-8;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Instruction {
    code: u64,
    /// Earlier steps, or a member and nothing.
    operands: [u64; 3],
    number: f64,
    source: View,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Outcome {
    target: Estimates,
    members: u64,
    steps: [u64; 2],
}

#[repr(C)]
struct Parameters {
    sums: Estimates,
    /// The address and the number of each.
    instructions: [u64; 2],
    outcomes: [u64; 2],
    held: u64,
    distance: u64,
    first_row: u64,
    is_steady: u64,
    model: ErrorModel,
}
const _: () = assert!(size_of::<Parameters>() == 208 && size_of::<Instruction>() == 112);

#[repr(C)]
struct Reducing {
    terms: Estimates,
    target: Estimates,
    reduction: u64,
    rounding: f64,
}

impl Program<'_> {
    fn instruction(&self, step: &Step, locate: Locate) -> Result<Instruction> {
        let of_member = |member: u64| Instruction { operands: [member, 0, 0], ..Instruction::default() };
        let origin = |origin| match origin {
            Origin::Number(number) => ("number", Instruction { number, ..Instruction::default() }),
            Origin::Sum(member) => ("sum", of_member(member as u64)),
            Origin::Operand(role, member) => {
                let source = locate(role).expect("each operand has a slot").view();
                ("operand", Instruction { source, ..of_member(member.map_or(WHOLE_PAIR, |member| member as u64)) })
            }
            Origin::Row => ("row", Instruction::default()),
            Origin::Column(member) => ("column", of_member(member as u64)),
        };
        let (word, instruction) = match step {
            Step::Number(number) => origin(Origin::Number(*number)),
            Step::Read(input) => origin(self.origin(*input)),
            Step::Apply(function, steps) => {
                let operands = [0, 1, 2].map(|index| steps.get(index).map_or(u64::MAX, |&step| step as u64));
                (function.name, Instruction { operands, ..Instruction::default() })
            }
        };
        match WORDS.split_whitespace().position(|known| known == word) {
            Some(code) => Ok(Instruction { code: code as u64, ..instruction }),
            None => Err(Error::Unsupported(format!("the device's reference has no `{word}`"))),
        }
    }

    /// Enqueues turning `sums` into each of `targets`. All have tolerances. `first_row` is the index of the first.
    pub fn on_device(
        &self,
        gpu: &Gpu,
        locate: Locate,
        (sums, first_row): (&Reference, u64),
        targets: &[Reference],
        model: ErrorModel,
    ) -> Result<()> {
        let (expression, product) = (self.custom.expression(), sums.expected.tensor);
        let instructions = expression.steps().iter().map(|step| self.instruction(step, locate));
        let instructions = instructions.collect::<Result<Vec<_>>>()?;
        let (mut outcomes, mut reductions) = (Vec::new(), Vec::new());
        for ((result, steps), target) in expression.results().zip(targets) {
            let mut unreduced = target.estimates();
            if let Some((reduction, _)) = result.reduction {
                let terms = Tensor::packed(DataType::F64, product.layout, self.terms(&result));
                let terms = Reference::allocate(gpu, terms, true)?;
                unreduced = terms.estimates();
                reductions.push((reduction, terms, target));
            }
            let both = [0, steps.len() - 1].map(|member| steps[member] as u64);
            outcomes.push(Outcome { target: unreduced, members: steps.len() as u64, steps: both });
        }

        let (units, steps) = (product.count * product.rows * self.units(), instructions.len() as u64);
        let blocks = units.min(MAX_HELD / steps).div_ceil(THREADS).min(8 * u64::from(gpu.info().multiprocessors));
        let held = gpu.allocate(blocks * THREADS * steps * size_of::<[f64; 2]>() as u64)?;
        let tables = [gpu.upload(&instructions)?, gpu.upload(&outcomes)?];
        let parameters = Parameters {
            sums: sums.estimates(),
            instructions: [tables[0].region().address, steps],
            outcomes: [tables[1].region().address, outcomes.len() as u64],
            held: held.region().address,
            distance: self.pairing().map_or(0, |pairing| pairing.distance(product.columns as usize) as u64),
            first_row,
            is_steady: expression.is_steady().into(),
            model,
        };
        if units > 0 {
            gpu.expect_seconds(units as f64 * steps as f64 * SLOWEST_STEP_SECONDS);
            gpu.launch(c"evaluate", blocks as u32, THREADS as u32, &parameters)?;
        }
        for (reduction, terms, target) in reductions {
            let reduction = Reduction::ALL.iter().take_while(|&&other| other != reduction).count() as u64;
            let reducing = Reducing {
                terms: terms.estimates(),
                target: target.estimates(),
                reduction,
                rounding: model.activation,
            };
            gpu.expect_seconds(terms.expected.tensor.elements() as f64 * SLOWEST_STEP_SECONDS);
            gpu.launch_over(c"reduce", target.expected.tensor.elements() * THREADS, &reducing)?;
        }
        Ok(())
    }
}
