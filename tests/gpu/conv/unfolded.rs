//! Convolutions on GEMM's kernels, whose windows are unfolded or are whole images.

use falchion::DataType::{Bf16, F16, F32, F64, Tf32};
use falchion::{Choice, ConvKind, ConvMode, Kind};
use falchion_profiler::engine::conv::{Axis, Case};
use fastrand::Rng;

use super::fused;
use crate::harness::{Result, Rig, Test, pick, seeded};

const PROBLEMS_PER_SEED: usize = 100;

pub fn tests() -> Vec<Test> {
    let random = seeded("conv::random::unfolded", 5, |rig, seed| run(rig, seed, PROBLEMS_PER_SEED));
    let exact = Test::new("sanitizer::unfolded", |rig| {
        rig.place_exactly();
        run(rig, 0, 30).map(|()| rig.forget_operands())
    });
    random.into_iter().chain([exact]).collect()
}

fn axis(rng: &mut Rng, style: u8) -> Axis {
    let (filter, windows) = (pick(rng, [1, 2, 3, 4, 7, 8]), rng.u64(1..=5));
    let (padding, stride) = (rng.u64(..filter), filter + rng.u64(..3));
    match style {
        0 => Axis::new(filter, filter, 0, stride),
        1 | 2 => Axis::new(windows * filter, filter, 0, filter),
        3 => Axis { padding: [padding, filter], ..Axis::new(windows * filter, filter, 0, filter) },
        _ => Axis { dilation: rng.u64(1..=2), ..Axis::new((windows + 2) * filter, filter, padding, stride.max(3) - 1) },
    }
}

/// Only the problems that a GEMM's kernel takes are counted.
fn run(rig: &Rig, seed: u64, problems: usize) -> Result<()> {
    let (rng, mut left) = (&mut Rng::with_seed(seed), problems);
    for _ in 0..10 * problems {
        let (style, pass) = (rng.u8(..6), ConvKind::ALL[rng.usize(..3)]);
        let axes = Vec::from_iter((0..pick(rng, [2, 2, 3])).map(|_| axis(rng, style)));
        let sizes = [rng.u64(1..=9), pick(rng, [1, 3, 3, 4, 8, 13]), rng.u64(1..=90)];
        let mut case = Case::new(pass, pick(rng, [F16, Bf16, Bf16, Tf32, F32, F64]), sizes, &axes);
        case.accum = if case.input == F64 { F64 } else { F32 };
        case.mode = pick(rng, [ConvMode::Cross, ConvMode::Cross, ConvMode::Conv]);
        case.offsets = [(); 3].map(|()| pick(rng, [0, 0, 0, 0, 1, 2]));
        let case = if pass != ConvKind::Dgrad && rng.bool() { fused(case)? } else { case };
        let is_gemm = |choice: &Choice| choice.kernel.is_some_and(|kernel| kernel.instance().kind == Kind::Gemm);
        let mut choices: Vec<_> = rig.choices(&case).into_iter().filter(is_gemm).collect();
        // The driver would compile each of an older architecture's.
        let arch = |choice: &Choice| choice.kernel.map(|kernel| kernel.instance().arch);
        let newest = choices.iter().filter_map(arch).max();
        choices.retain(|choice| arch(choice) == newest);
        if let Some(&choice) = rng.choice(&choices) {
            rig.require(&case.into(), choice)?;
            left -= 1;
        }
        if left == 0 {
            break;
        }
    }
    Ok(())
}
