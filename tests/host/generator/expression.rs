//! Custom epilogues.

use falchion::CustomEpilogue;
use falchion_generator::__private::{Expression, Input};
use falchion_generator::Spec;
use proptest::prelude::*;

use super::{Project, assert_mentions, entries, entry, names, parse, refusal, seeded};
use crate::epilogues::{CONV_DESIGNS, DESIGNS, ELEMENT_WISE, WRITTEN, random, spec};

fn spec_with(expression: &str) -> String {
    let inputs = "per_column: [shift], per_row: [gain], scalars: [limit]";
    entry(&["tile: 64x64x64", &format!("epilogue: {{name: mine, expression: {expression:?}, {inputs}}}")])
}

fn epilogue(expression: &str) -> CustomEpilogue {
    parse(&spec_with(expression)).instances()[0].epilogue.clone().unwrap()
}

fn value(expression: &str) -> f64 {
    let expression = Expression::parse(&epilogue(expression)).unwrap();
    let read = |input| match input {
        Input::Acc(_) => 2.0,
        Input::C => 3.0,
        Input::Alpha => 5.0,
        Input::Beta => 7.0,
        Input::Vector(index, _) => [11.0, 13.0][index],
        Input::Scalar(_) => 17.0,
        Input::Row => 19.0,
        _ => 23.0,
    };
    expression.estimate(|input| [read(input), 0.0], |_| 0.0)[expression.results().next().unwrap().1[0]][0]
}

#[test]
fn evaluates_as_rust_would() {
    assert_eq!(value("alpha * acc + beta * c"), 31.0);
    assert_eq!(value("gain - (shift - limit) / -acc"), 9.0);
    assert_eq!(value("1 / 2 + 1_000 + 2.5e-1"), 1000.75);
    assert_eq!(value("(gain * acc).min(limit).max(0)"), 17.0);
    assert_eq!(value("relu(-acc) + abs(-c) + sqrt(16)"), 7.0);
    assert_eq!(value("let acc = acc + 1; let (x, y) = (acc, row); x * y % column"), 11.0);
    assert_eq!(value("if acc > c || !(row <= column) { 1 } else if c == 3 && acc != 3 { 2 } else { 3 }"), 2.0);
    assert_eq!(value("clamp(gain, 0, c) + acc.powi(5) + powi(acc, -2) + floor(-0.5) + rsqrt(4)"), 34.75);
    let known = [
        ("erf(1)", 0.842_700_793),
        ("gelu_erf(1)", 0.841_344_746),
        ("sin(1) - cos(1)", 0.301_168_679),
        ("exp(1)", std::f64::consts::E),
        ("ln(acc)", std::f64::consts::LN_2),
        ("tanh(1)", 0.761_594_156),
        ("sigmoid(1)", 0.731_058_579),
        ("silu(acc)", 1.761_594_156),
        ("gelu(1)", 0.841_191_991),
    ];
    for (expression, expected) in known {
        assert!((value(expression) - expected).abs() < 1e-9, "{expression}");
    }
}

#[test]
fn nan_is_not_swallowed() {
    for expression in ["max(sqrt(-1), 0)", "min(0, sqrt(-1))", "relu(sqrt(-1))"] {
        assert!(value(expression).is_nan(), "{expression}");
    }
}

#[test]
fn c_is_needed_unless_beta_multiplies_it() {
    let needs_c = |expression| Expression::parse(&epilogue(expression)).unwrap().needs_c();
    for needing in
        ["c", "silu(c) * acc", "acc + max(0, -c)", "beta * c + c", "beta * exp(c)", "acc / beta * c", "beta / c"]
    {
        assert!(needs_c(needing), "{needing}");
    }
    for other in ["acc * beta", "acc + beta * c", "relu(acc - c * beta)", "acc + -beta * 0.5 * c"] {
        assert!(!needs_c(other), "{other}");
    }
}

#[test]
fn the_kernels_name_follows_the_meaning_and_not_the_spelling() {
    let name = |expression| names(&parse(&spec_with(expression)));
    assert_eq!(name("max(gain * acc, 0.0)"), name(" ((gain*acc)) . max(0)\n"));
    assert_ne!(name("acc - (c - gain)"), name("acc - c - gain"));
}

#[test]
fn a_name_cannot_pass_for_an_option() {
    let usual = "arch: sm_90a, types: {a: e4m3}, tile: 64x64x128";
    let both =
        ["epilogue: {name: fast_tanh, expression: acc}", "accumulation: fast, epilogue: {name: tanh, expression: acc}"];
    let names = names(&parse(&entries(usual, &both)));
    assert_ne!(names[0], names[1]);
}

#[test]
fn a_name_has_one_meaning_in_a_build() {
    let usual = "arch: sm_90a, types: {a: f16}, tile: 64x64x64";
    let [sum, same, other] =
        ["acc + c", "(acc+c)", "acc - c"].map(|text| format!("epilogue: {{name: x, expression: {text}}}"));
    assert_eq!(parse(&entries(usual, &[&sum, &same])).instances().len(), 1);
    assert_mentions(&refusal(&entries(usual, &[&sum, &other])), &["spec.yaml:5: ", "named `x` at spec.yaml:4"]);

    let project = Project::with_spec(&entries(usual, &[&sum]));
    project.write("other.yaml", entries(usual, &[&other]));
    assert_mentions(&project.run("list spec.yaml other.yaml").stderr, &["other.yaml:4: ", "named `x` at spec.yaml:4"]);
}

#[test]
fn cuda_sees_indices_instead_of_names() {
    let project = Project::with_spec(&spec_with("min(gain * acc - -shift, limit) / --2"));
    project.succeed("generate spec.yaml --out out");
    let source = project.path("out").join(project.manifest("out")["kernels"][0]["source"].as_str().unwrap());
    let expected =
        "minimum((vectors[0][i] * sums[i]) - (-vectors[1][i]), scalar_from(epilogue.scalars[0])) / (-(-Compute(2.0)))";
    assert_mentions(&std::fs::read_to_string(source).unwrap(), &[expected]);
}

#[test]
fn everything_else_is_refused() {
    let cases = [
        ("acc; asm(\"trap\")", "is not allowed"),
        ("acc // 2", "`//` is not allowed"),
        ("acc /* c */", "`/*` is not allowed"),
        ("acc as i32", "is not allowed"),
        ("*acc", "is not allowed"),
        ("acc.0", "`pairs` makes acc a pair"),
        ("acc > 0", "choose by it"),
        ("if acc { 1 } else { 0 }", "compare it"),
        ("if acc > 0 { 1 }", "else"),
        ("let x = acc;", "stores nothing"),
        ("x = acc; acc", "declare it under `outputs`"),
        ("sum_per_row(acc)", "goes straight to an output"),
        ("powi(acc, c)", "a whole number"),
        ("1u8", "is not allowed"),
        ("acc +", "is not an expression"),
        ("gian * acc", "did you mean `gain`?"),
        ("tan(acc)", "did you mean `tanh`?"),
        ("max(acc)", "takes 2 arguments"),
        ("1e39", "too large for f32"),
        (&"acc + ".repeat(400), "the limit is 2000"),
        (&format!("{}c", "-".repeat(999)), "64 operations deep"),
        (&format!("{}c", "*".repeat(999)), "is not allowed"),
    ];
    for (expression, reason) in cases {
        assert_mentions(&refusal(&spec_with(expression)), &["spec.yaml:7: kernels[0].epilogue: ", reason]);
    }
    assert_eq!(value(&format!("{}c{}", "(".repeat(499), ")".repeat(499))), 3.0);
}

#[test]
fn every_design_takes_written_and_drawn_epilogues() {
    let drawn = (0..200).map(|seed| spec(DESIGNS[seed % DESIGNS.len()].1, &[&random(seed as u64)]));
    let written = DESIGNS.iter().map(|(_, design)| spec(design, WRITTEN));
    let convolutions = CONV_DESIGNS.iter().map(|(_, design)| spec(design, &[ELEMENT_WISE]));
    for text in drawn.chain(written).chain(convolutions) {
        let spec = Spec::parse("spec.yaml", &text).unwrap_or_else(|error| panic!("{error} in {text}"));
        assert_eq!(spec.instances().len(), text.matches("name:").count(), "{text}");
        assert_eq!(parse(&Spec::yaml_for(spec.instances())).instances(), spec.instances());
    }
}

#[test]
fn a_convolution_refuses_pairs_and_reductions_with_the_line() {
    for (epilogue, reason) in [(WRITTEN[1], "reduction"), (WRITTEN[6], "pairs")] {
        assert_mentions(&refusal(&spec(CONV_DESIGNS[0].1, &[epilogue])), &["spec.yaml:2: ", reason]);
    }
}

#[test]
fn names_are_checked() {
    let cases = [
        ("name: 'a b'", "is not a name"),
        ("name: bias_relu", "built-in"),
        ("name: x, scalars: [alpha]", "is taken"),
        ("name: x, per_row: v, per_column: v", "is taken"),
        ("name: x, scalars: [fn]", "keyword"),
        ("name: x, per_row: [p, q, r], per_column: [s, t]", "5 vectors"),
        ("name: x, scalars: [p, q, r, s, t]", "5 scalars"),
        ("name: x, outputs: {y: f32}", "`y` gets no value"),
        ("name: x, matrices: {y: s32}", "s32"),
        ("name: x, pairs: 6", "a multiple of 4"),
    ];
    for (keys, reason) in cases {
        let text = entry(&["tile: 64x64x64", &format!("epilogue: {{expression: acc, {keys}}}")]);
        assert_mentions(&refusal(&text), &[reason]);
    }
}

/// Fully parenthesised text, with the value that it has.
fn arithmetic() -> impl Strategy<Value = (String, f64)> {
    let leaves = prop::sample::select(vec![("acc", 2.0), ("c", 3.0), ("shift", 13.0), ("0.1", 0.1), ("7e-9", 7e-9)]);
    leaves.prop_map(|(text, value)| (text.to_owned(), value)).prop_recursive(4, 16, 2, |operand| {
        (operand.clone(), operand, 0..5).prop_map(|((left, x), (right, y), operator)| match operator {
            0 => (format!("({left}+{right})"), x + y),
            1 => (format!("({left}-{right})"), x - y),
            2 => (format!("({left}*{right})"), x * y),
            3 => (format!("({left}/{right})"), x / y),
            _ => (format!("(-{left})"), -x),
        })
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn canonical_text_keeps_the_order_of_evaluation((text, expected) in arithmetic()) {
        let actual = value(&text);
        prop_assert!(actual == expected || actual.is_nan() && expected.is_nan());
    }

    #[test]
    fn what_is_accepted_survives_the_way_back_to_yaml(text in r"(acc|c|max|relu|if|1|0x1|2e|[-+*/().,_ ]){1,7}") {
        if let Ok(spec) = Spec::parse("spec.yaml", &spec_with(&text)) {
            prop_assert_eq!(parse(&Spec::yaml_for(spec.instances())), spec);
        }
    }
}
