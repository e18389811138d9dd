//! Seeded random problems, each on a random kernel and plan and on the dispatcher's pick.

use falchion::{Activation, DataType, Kernel, Kind, Layout};
use falchion_profiler::engine::gemm::{Along, Bias, Case, Operand, Source};
use fastrand::Rng;

use crate::harness::{Rig, Test, pick, run_random, seeded, size};
use crate::kernels::{conjugated, padded, to_alignment, transposed, with_scalars};

const SEEDS: u64 = 25;
const PROBLEMS_PER_SEED: usize = 200;

pub fn tests() -> Vec<Test> {
    seeded("random", SEEDS, |rig, seed| run_random(rig, &[Kind::Gemm], seed, PROBLEMS_PER_SEED, problem, Rig::require))
}

pub fn problem(rng: &mut Rng, kernel: &Kernel) -> Case {
    let [m, n, k] = pick(rng, [[300, 300, 300], [700, 700, 200], [100, 100, 2500], [2500, 100, 300]]);
    let mut case = Case::of_instance(kernel.instance(), [size(rng, m), size(rng, n), size(rng, k)]);
    case.batch_count = pick(rng, [1, 1, 1, 1, 2, 3, 7]);
    if rng.bool() {
        case = transposed(&case);
    }
    vary(rng, case)
}

/// The case with other scalars, epilogue and padding.
pub fn vary(rng: &mut Rng, mut case: Case) -> Case {
    if rng.bool() {
        case = with_scalars(case);
        case.alpha = pick(rng, [case.alpha, case.alpha, 1.0, 1.0, -1.0, 0.0]);
        case.beta = pick(rng, [case.beta, 1.0, 0.0]);
        let layout = pick(rng, [case.d.layout, Layout::Row, Layout::Column]);
        case.c = pick(rng, [Source::InPlace, Source::Separate(Operand { layout, ..case.d })]);
    }
    if case.d.dtype.is_complex() {
        case = conjugated(case, [rng.bool(), rng.bool()]);
        case.imaginary = pick(rng, [case.imaginary, Default::default()]);
    } else if rng.bool() && case.epilogue.custom.is_none() {
        fuse(rng, &mut case);
    }
    case = match rng.u8(..3) {
        0 => case,
        1 => padded(&case, to_alignment),
        _ => padded(&case, |dtype, length| {
            let any = rng.u64(1..20);
            pick(rng, [0, any, to_alignment(dtype, length)])
        }),
    };
    for operand in [&mut case.a, &mut case.b] {
        operand.batch_stride = if rng.u8(..8) == 0 { Some(0) } else { operand.batch_stride };
    }
    case
}

fn fuse(rng: &mut Rng, case: &mut Case) {
    let (epilogue, dtype) = (&mut case.epilogue, case.d.dtype);
    let vector = |rng: &mut Rng, along| pick(rng, [None, None, Some(Along::Whole), Some(along)]);
    epilogue.bias = pick(rng, [None, Some(Along::Rows), Some(Along::Columns)]).map(|along| Bias { along, dtype });
    epilogue.activation = pick(rng, [None, Some(Activation::Relu)]);
    epilogue.residual = rng.bool();
    if dtype != DataType::S32 {
        epilogue.bias = epilogue.bias.map(|bias| Bias { dtype: pick(rng, [dtype, DataType::F32]), ..bias });
        epilogue.activation =
            Some(pick(rng, [Activation::Relu, Activation::Gelu, Activation::Silu, Activation::GeluErf]))
                .filter(|_| rng.u8(..4) > 0);
        epilogue.scale_a = vector(rng, Along::Rows);
        epilogue.scale_b = vector(rng, Along::Columns);
        epilogue.scale_d = vector(rng, Along::Columns);
    }
}
