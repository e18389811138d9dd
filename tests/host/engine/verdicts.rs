//! The reference and its tolerance: honest arithmetic passes, and faults do not.

use falchion::CustomEpilogue;
use falchion::DataType::{self, *};
use falchion::{Accumulation, Layout};
use falchion_profiler::engine::data::{DataOptions, Distribution};
use falchion_profiler::engine::element::round_to;
use falchion_profiler::engine::gemm::{Case, Custom, Operand, Role, host};
use falchion_profiler::engine::tensor::{HostTensor, Tensor};
use falchion_profiler::engine::verify::{Spoil, Tolerance, Verdict, Verification, VerifyOptions};

use super::case;

fn on_host(case: &Case, options: &VerifyOptions) -> Verification {
    host::check(case, &DataOptions::default(), options).unwrap()
}

/// The verdict on a D whose elements `sum` makes from their pairs of factors.
fn verdict(case: &Case, distribution: Distribution, sum: impl Fn(&[[f64; 2]]) -> f64) -> Verdict {
    let operands = host::generate(case, &DataOptions { distribution, ..DataOptions::default() }).unwrap();
    let got = HostTensor::from_fn(case.output(), |_, [_, row, column]| {
        let pair = |depth| [operands[&Role::A].at([0, row, depth]), operands[&Role::B].at([0, depth, column])];
        round_to(case.d.dtype, sum(&(0..case.k).map(pair).collect::<Vec<_>>()))
    });
    host::verify(case, &operands, &got, Tolerance::Derived).unwrap().verdict()
}

fn exact(pairs: &[[f64; 2]]) -> f64 {
    pairs.iter().map(|[a, b]| a * b).sum()
}

/// Cuts x to the place that lies `bits` below the leading bit of `largest`.
fn cut(x: f64, largest: f64, bits: i32) -> f64 {
    let place = (largest.abs().log2().floor() - f64::from(bits)).exp2();
    if place > 0.0 { (x / place).trunc() * place } else { x }
}

/// A tensor core: it cuts a group's products and the total to `bits` below the largest, and then the sum.
fn truncating(pairs: &[[f64; 2]], group: usize, bits: i32) -> f64 {
    pairs.chunks(group).fold(0.0, |total, group| {
        let terms = || group.iter().map(|[a, b]| a * b).chain([total]);
        let largest = terms().map(f64::abs).fold(0.0, f64::max);
        let sum = terms().map(|term| cut(term, largest, bits)).sum();
        cut(sum, sum, bits.min(23))
    })
}

fn rounding(pairs: &[[f64; 2]], group: usize, accum: DataType) -> f64 {
    pairs.chunks(group).fold(0.0, |total, group| round_to(accum, total + exact(group)))
}

/// Each kind of arithmetic, the terms in one of its instructions, and a model of how it sums.
#[expect(clippy::type_complexity)]
fn arithmetics(k: u64) -> [(Case, usize, fn(&[[f64; 2]]) -> f64); 8] {
    let case = |input, output| case(input, output, [4, 6, k]);
    [
        (case(Bf16, F32), 16, |pairs| truncating(pairs, 8, 24)),
        (case(Tf32, F32), 8, |pairs| {
            truncating(&pairs.iter().map(|pair| pair.map(|x| cut(x, x, 10))).collect::<Vec<_>>(), 4, 24)
        }),
        (case(E4m3, F32), 32, |pairs| pairs.chunks(128).map(|run| truncating(run, 32, 13)).sum()),
        (Case { accumulation: Accumulation::Fast, ..case(E4m3, F32) }, 32, |pairs| truncating(pairs, 32, 13)),
        (Case { accum: F16, ..case(F16, F16) }, 16, |pairs| rounding(pairs, 16, F16)),
        (case(F32, F32), 1, |pairs| rounding(pairs, 1, F32)),
        (case(F64, F64), 1, exact),
        (case(S8, S32), 1, exact),
    ]
}

#[test]
fn honest_arithmetic_passes_and_a_missing_k_tile_does_not() {
    for (case, step, sum) in [3, 64, 4096].into_iter().flat_map(arithmetics) {
        assert_eq!(verdict(&case, Distribution::Normal, sum), Verdict::Passed, "{case}");
        let positive = Distribution::Uniform { min: 0.0, max: 2.0, scale: -1 };
        assert_eq!(verdict(&case, positive, sum), Verdict::Passed, "{case}, with errors that all lean one way");
        let short = |pairs: &[[f64; 2]]| exact(&pairs[step.min(pairs.len())..]);
        let case = Case { m: 8, n: 16, ..case };
        assert_eq!(verdict(&case, Distribution::Normal, short), Verdict::Incorrect, "{case}");
    }
}

#[test]
fn precision_that_was_not_given_up_is_missed() {
    let as_tf32 = |pairs: &[[f64; 2]]| pairs.iter().map(|&[a, b]| round_to(F16, a) * round_to(F16, b)).sum();
    assert_eq!(verdict(&case(F32, F32, [6, 6, 1024]), Distribution::Normal, as_tf32), Verdict::Incorrect);
    let in_f16 = |pairs: &[[f64; 2]]| rounding(pairs, 16, F16);
    assert_eq!(verdict(&case(F16, F16, [6, 6, 1024]), Distribution::Normal, in_f16), Verdict::Incorrect);
    let unpromoted = |pairs: &[[f64; 2]]| truncating(pairs, 32, 13);
    assert_eq!(verdict(&case(E4m3, Bf16, [1, 1, 32768]), Distribution::constant(1.0), unpromoted), Verdict::Incorrect);
}

#[test]
fn the_reference_follows_the_formula() {
    // Every input is 2, so the sum is 12.
    let value = |case: Case, expected: f64| {
        let data = DataOptions { distribution: Distribution::constant(2.0), ..DataOptions::default() };
        let got = HostTensor::from_fn(case.output(), |_, _| round_to(case.d.dtype, expected));
        let found = host::verify(&case, &host::generate(&case, &data).unwrap(), &got, Tolerance::Derived).unwrap();
        assert_eq!(found.verdict(), Verdict::Passed, "{case}: {found}");
    };
    let single = |alpha, words| Case { alpha, beta: 0.5, ..case(F32, F32, [2, 2, 3]) }.with_epilogue(words).unwrap();
    value(single(0.5, "bias"), 9.0);
    value(single(-0.5, "bias_relu"), 0.0);
    value(single(-0.5, "bias_relu_residual"), 1.0);
    value(single(-0.25, "bias_gelu_residual"), 1.0 - 0.158_808_009);
    value(single(-0.25, "bias_silu_residual"), 1.0 - 0.268_941_421);
    value(Case { alpha: f64::from(1 << 30) + 1.0, beta: 3.0, ..case(S8, S32, [2, 2, 3]) }, 18.0);

    let mut custom = single(1.0, "none");
    custom.epilogue.custom = Custom::new(&CustomEpilogue::bare("x", "min(acc, 7) + beta * c")).ok();
    value(custom, 8.0);
}

#[test]
fn the_host_provider_passes_in_every_layout() {
    for (input, output) in [(Bf16, Bf16), (E4m3, E4m3), (F64, F64), (S8, S32)] {
        for bits in 0..8 {
            let operand = |dtype, bit: u32| Operand::packed(dtype, Layout::ALL[bits >> bit & 1]);
            let mut case = Case::new([7, 5, 33], operand(input, 0), operand(input, 1), operand(output, 2));
            (case.batch_count, case.b.batch_stride) = (2, (bits % 3 == 0).then_some(0));
            let case = case.with_epilogue("beta_biasrow_relu").unwrap();
            assert_eq!(on_host(&case, &VerifyOptions::default()).verdict(), Verdict::Passed, "{case}");
        }
    }
    for size in [[0, 4, 4], [4, 4, 0]] {
        assert_eq!(on_host(&case(F32, F32, size), &VerifyOptions::default()).verdict(), Verdict::Passed);
    }
}

#[test]
fn one_spoiled_element_is_found_and_placed() {
    for spoil in [Spoil::Nan, Spoil::Error, Spoil::Unwritten] {
        let options = VerifyOptions { spoil: Some(spoil), ..VerifyOptions::default() };
        let found = on_host(&Case { batch_count: 7, ..case(Bf16, Bf16, [16; 3]) }, &options);
        assert_eq!((found.verdict(), found.checks[0].wrong), (Verdict::Incorrect, 1));
        let read_back: Verification = serde_json::from_str(&serde_json::to_string(&found).unwrap()).unwrap();
        assert!(read_back.to_string().contains("[6, 15, 15] is "), "{read_back}");
    }
}

#[test]
fn the_relative_rule_has_a_floor_and_is_exact_for_integers() {
    let agrees = |dtype, got: f64, expected: f64, epsilon| {
        let [got, expected] =
            [got, expected].map(|x| HostTensor::from_fn(Tensor::packed(dtype, Layout::Row, [1; 3]), |_, _| x));
        Verification::on_host(&got, &expected, &[0.0], Tolerance::Relative { epsilon, floor: 0.5 }).verdict()
            == Verdict::Passed
    };
    assert!(agrees(F32, 110.0, 100.0, 0.05) && !agrees(F32, 111.0, 100.0, 0.05));
    assert!(agrees(F32, 0.02, 0.0, 0.05) && !agrees(F32, 0.03, 0.0, 0.05));
    assert!(!agrees(F32, 100.5, 100.0, 0.0) && !agrees(S32, 101.0, 100.0, 0.6));
}

#[test]
fn nothing_checked_is_not_a_pass_and_a_stray_write_is_a_failure() {
    assert_eq!(Verification::default().verdict(), Verdict::NotVerified);
    let passed = on_host(&case(F32, F32, [2; 3]), &VerifyOptions::default());
    assert_eq!(Verification { stray_writes: 1, ..passed }.verdict(), Verdict::Incorrect);
}
