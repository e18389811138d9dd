//! The references' activations and expressions, on every class of value.

use falchion::DataType::{Bf16, F32};
use falchion::{CustomEpilogue, DataType};
use falchion_profiler::engine::Workload;
use falchion_profiler::engine::data::{DataOptions, Distribution};
use falchion_profiler::engine::element::round_to;
use falchion_profiler::engine::gemm::{Case, Custom, Role, host};
use falchion_profiler::engine::measure::Accuracy;
use falchion_profiler::engine::reference::Operands;
use falchion_profiler::engine::tensor::HostTensor;
use falchion_profiler::engine::verify::{Tolerance, Verdict};

use super::case;

const INFINITY: f64 = f64::INFINITY;

fn custom(expression: &str, mut case: Case) -> Case {
    case.epilogue.custom = Some(Custom::new(&CustomEpilogue::bare("own", expression)).unwrap());
    case
}

/// A sum of one term, through the built-in `function` and through an expression that calls it.
fn both_ways(function: &str, input: DataType) -> [Case; 2] {
    let bare = case(input, F32, [1; 3]);
    [bare.clone().with_epilogue(function).unwrap(), custom(&format!("{function}(acc)"), bare)]
}

/// A holds `x`, and every other input 1.
fn operands(case: &Case, x: f64) -> Operands {
    let ones = DataOptions { distribution: Distribution::constant(1.0), ..DataOptions::default() };
    let mut operands = host::generate(case, &ones).unwrap();
    operands.get_mut(&Role::A).unwrap().values.fill(x);
    operands
}

fn reference(case: &Case, x: f64) -> f64 {
    case.host_reference(&operands(case, x), Accuracy::Strict).unwrap()[0].values.values[0]
}

fn passes(case: &Case, x: f64, got: f64) -> bool {
    let got = HostTensor::from_fn(case.output(), |_, _| round_to(case.d.dtype, got));
    host::verify(case, &operands(case, x), &got, Tolerance::Derived).unwrap().verdict() == Verdict::Passed
}

#[test]
fn activations_have_their_limits_and_keep_a_nan() {
    for (function, floor) in [("relu", 0.0_f64), ("gelu", -0.0), ("silu", -0.0), ("gelu_erf", -0.0)] {
        for case in both_ways(function, F32) {
            for x in [-INFINITY, -3.39e38, -2_f64.powi(64), -1e4] {
                assert_eq!(reference(&case, x).to_bits(), floor.to_bits(), "{case} of {x}");
                assert!(passes(&case, x, floor) && !passes(&case, x, f64::NAN), "{case} of {x}");
                assert!(!passes(&case, x, -1e-6), "{case} of {x}");
                assert_eq!(reference(&case, -x), -x, "{case}");
            }
            assert!(reference(&case, f64::NAN).is_nan() && !passes(&case, f64::NAN, 0.0), "{case}");
        }
    }
}

#[test]
fn expression_functions_have_their_limits_and_keep_a_nan() {
    for (expression, limits) in [
        ("sigmoid(acc)", [0.0, 1.0]),
        ("tanh(acc)", [-1.0, 1.0]),
        ("exp(acc)", [0.0, INFINITY]),
        ("max(acc, 2)", [2.0, INFINITY]),
        ("min(2, acc)", [-INFINITY, 2.0]),
    ] {
        let case = custom(expression, case(F32, F32, [1; 3]));
        assert_eq!([-INFINITY, INFINITY].map(|x| reference(&case, x)), limits, "{expression}");
        assert!(reference(&case, f64::NAN).is_nan(), "{expression}");
    }
}

#[test]
fn an_activation_in_f32_passes_and_the_hardwares_tanh_does_not() {
    for function in ["silu", "gelu"] {
        let gate = |x: f32| if function == "gelu" { 1.595_769 * (x + 0.044_715 * x * x * x) } else { x };
        for case in both_ways(function, Bf16) {
            for x in (-480..480).map(|step| f64::from(step) / 4.0) {
                let in_f32 = x as f32 / (1.0 + (-gate(x as f32)).exp());
                assert!(passes(&case, x, in_f32.into()), "{case} of {x}");
                // x (1 + tanh) / 2, with a tanh that is off by 2^-11.
                let coarse = reference(&case, x) + x * 2_f64.powi(-12);
                assert_eq!(passes(&case, x, coarse), x == 0.0, "{case} of {x}");
            }
        }
    }
}

#[test]
fn an_expression_gets_c_unless_a_beta_of_zero_multiplies_it() {
    let has_c = |case: &Case| case.slots().iter().any(|slot| slot.role == Role::C);
    let gated = custom("silu(c) * acc", case(F32, F32, [1; 3]));
    assert!(has_c(&gated) && gated.beta == 0.0);
    assert!(passes(&gated, 2.0, 2.0 * 0.731_058_579) && !passes(&gated, 2.0, 0.0));
    let scaled = custom("acc + beta * c", case(F32, F32, [1; 3]));
    assert!(!has_c(&scaled) && passes(&scaled, 2.0, 2.0));
    assert!(passes(&Case { beta: 3.0, ..scaled }, 2.0, 5.0));
}

/// A is 1, and B counts from 1 to 4 along its one row.
fn outputs_of_four_columns(case: &Case) -> Vec<Vec<f64>> {
    let mut operands = operands(case, 1.0);
    operands.get_mut(&Role::B).unwrap().values = vec![1.0, 2.0, 3.0, 4.0];
    case.host_reference(&operands, Accuracy::Strict).unwrap().into_iter().map(|it| it.values.values).collect()
}

#[test]
fn a_gate_activates_the_first_of_each_pair() {
    let silu = |x: f64| x / (1.0 + (-x).exp());
    for (words, expected) in [
        ("swiglu", [silu(1.0) * 3.0, silu(2.0) * 4.0]),
        ("bias_swiglu_interleaved", [silu(2.0) * 3.0, silu(4.0) * 5.0]),
        ("geglu_erf_apart", [0.841_344_746 * 3.0, 1.954_499_736 * 4.0]),
    ] {
        let found = outputs_of_four_columns(&case(F32, F32, [1, 4, 1]).with_epilogue(words).unwrap()).concat();
        assert!(
            found.len() == 2 && found.iter().zip(expected).all(|(x, y)| (x - y).abs() < 1e-8),
            "{words}: {found:?}"
        );
    }
    for words in ["apart", "swiglu_relu", "swiglu_interleaved_apart", "silu_erf"] {
        assert!(case(F32, F32, [1, 4, 1]).with_epilogue(words).is_err(), "{words}");
    }
    let odd = case(F32, F32, [1, 3, 1]).with_epilogue("swiglu").unwrap();
    assert!(odd.check().unwrap_err().to_string().contains("a multiple of 2"));
}

#[test]
fn each_output_has_its_reference_after_a_trip_to_a_worker() {
    let keys = "name: own, pairs: halves, outputs: {both: f32, sums: f32, most: f32, total: f32}, expression: \
                'both = (acc.1, column.0); sums = sum_per_column(acc.0); most = absmax_of_all(-acc.1); \
                total = logsumexp_per_row((ln(acc.0), ln(acc.1))); acc.1 - acc.0 + 10 * row'";
    let spec = falchion_generator::Spec::parse("spec", &crate::epilogues::spec("tile: 64x64x64", &[keys])).unwrap();
    let sent = Case::of_instance(&spec.instances()[0], [2, 4, 1]);
    let case: Case = serde_json::from_value(serde_json::to_value(&sent).unwrap()).unwrap();
    assert_eq!(case, sent);
    let found = outputs_of_four_columns(&case);
    assert_eq!(found[..4], [vec![2.0, 2.0, 12.0, 12.0], [3.0, 4.0, 0.0, 1.0].repeat(2), vec![2.0, 4.0], vec![4.0]]);
    assert!(found[4].len() == 2 && (found[4][1] - 10_f64.ln()).abs() < 1e-12);
}
