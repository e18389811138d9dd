//! D = epilogue(alpha A B + beta C).

pub(super) mod arguments;
mod suite;
pub mod weights;

use anyhow::Result;
use falchion::{Accumulation, DataType, Instance, Kind, Layout};
use serde::Deserialize;

use self::weights::Format;
use super::{Cell, Facts, OperationProfiler, Refusal, Vendor, Work, product, require};
use crate::argument::{Argument, Element, Problem, Tensor, Value, scalar_text, type_name};
use crate::cells::Cells;
use crate::engine::Workload;
use crate::engine::gemm::{Case, Operand};

#[derive(Debug)]
pub(super) struct Profiler;

impl OperationProfiler for Profiler {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::Gemm,
            spellings: &["gemm"],
            heading: "Arguments of gemm, D = alpha A B + beta C",
            arguments: arguments::THEIRS,
            own_arguments: arguments::OWN,
            suite_keys: suite::KEYS,
            vendor: Vendor::CUBLASLT,
            routines: ["cublasLtMatmul", "cpu_gemm_crate"],
            decode: super::decode::<Case>,
        }
    }

    fn check_name(&self, argument: &Argument, name: &str, instances: &[&Instance]) -> Result<()> {
        if argument.name == arguments::WEIGHTS.name {
            Format::parse(name)?;
        } else if !is_custom_epilogue(name, instances) {
            unbound_case(&Problem::default(), [1; 3], DataType::F32).with_epilogue(name)?;
        }
        Ok(())
    }

    fn search_sizes(&self, problem: &Problem) -> Vec<Problem> {
        let cube = |side| {
            ["m", "n", "k"].into_iter().fold(problem.clone(), |cube, name| cube.with(name, Value::Integer(side)))
        };
        (1024..=8192).step_by(1024).map(cube).collect()
    }

    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let sizes = sizes(problem);
        let unbound = || unbound_case(problem, sizes, DataType::F32);
        let case = instance.map_or_else(unbound, |instance| kernel_case(problem, instance, sizes));
        settled(problem, instance, case, "universal")
    }

    fn suite_columns(&self) -> Vec<&'static str> {
        suite::COLUMNS.into()
    }

    fn suite_selector(&self) -> Option<(&'static Argument, &'static [[&'static str; 2]])> {
        Some((&arguments::WEIGHTS, &[["A", "bf16:row"], ["B", "bf16:column"], ["D", "bf16:row"]]))
    }

    fn suite_row(&self, cell: Cell) -> Result<Work> {
        suite::row(cell)
    }
}

pub(super) fn sizes(problem: &Problem) -> [u64; 3] {
    ["m", "n", "k"].map(|name| problem.integer(name).unwrap_or(1024))
}

/// The work of `case` once the flags have filtered it and filled it in.
pub(super) fn settled(
    problem: &Problem,
    instance: Option<&Instance>,
    mut case: Case,
    gemm_kind: &str,
) -> Result<Work, Refusal> {
    let custom = instance.and_then(custom_epilogue);
    let has_source = problem.tensor("C").element != Element::Void;
    let word = |word: &str| Value::Word(word.into());
    let mut c = Operand { dtype: case.c_type(), ..case.d };
    let filters = [
        require(problem, "gemm_kind", &word(gemm_kind)),
        settle(problem, "A", &mut case.a),
        settle(problem, "B", &mut case.b).and_then(|()| require_dense(problem, &case)),
        if has_source { settle(problem, "C", &mut c).map(|()| case.d.layout = c.layout) } else { Ok(()) },
        settle(problem, "D", &mut case.d),
        require(problem, "accumulation", &word(case.accumulation.name()))
            .and_then(|()| require(problem, "weights", &word(Format::of(&case).word()))),
        custom.as_ref().map_or(Ok(()), |name| require(problem, "epilogue", &word(name))),
    ];
    filters
        .into_iter()
        .enumerate()
        .try_for_each(|(place, passed)| passed.map_err(|flag| Refusal::Operand(place, flag)))?;

    case.batch_count = problem.integer("batch_count").unwrap_or(1);
    (case.alpha, case.beta, case.imaginary) = problem.scalars();
    check_real(problem, case.d.dtype).map_err(|flag| Refusal::Operand(7, flag))?;
    let epilogue = custom.as_deref().or(problem.word("epilogue")).unwrap_or("none");
    if custom.is_none() {
        case = case.with_epilogue(epilogue).map_err(|_| Refusal::Operand(7, format!("--epilogue={epilogue}")))?;
    }
    if !has_source && case.reads_c() {
        let beta = scalar_text(case.scalars()[1]);
        let reader = if beta == "0" { format!("the epilogue {epilogue}") } else { format!("beta = {beta}") };
        return Err(Refusal::Operand(8, format!("--C=void, which cannot go with {reader}")));
    }
    if has_source && problem.tensor("C").layout.is_some_and(|layout| layout != case.d.layout) {
        return Err(Refusal::Operand(9, format!("--C={}, since C is laid out like D", problem.tensor("C"))));
    }
    let source = if has_source { Element::Of(case.c_type()) } else { Element::Void };
    Ok(describe(&case, source, epilogue))
}

/// Refuses a complex scalar for a real result.
pub(super) fn check_real(problem: &Problem, d: DataType) -> Result<(), String> {
    let complex = ["alpha", "beta"].into_iter().find_map(|name| match problem.get(name)? {
        value @ Value::Scalar(number) if number.im != 0.0 => {
            Some(format!("--{name}={value}, which needs cf32 or cf64"))
        }
        _ => None,
    });
    complex.filter(|_| !d.is_complex()).map_or(Ok(()), Err)
}

/// A B of a named type is dense, unless `--weights` says otherwise.
fn require_dense(problem: &Problem, case: &Case) -> Result<(), String> {
    let (b, is_unasked) = (problem.tensor("B"), Format::of(case) != Format::Dense && problem.get("weights").is_none());
    if is_unasked && b.dtype().is_some() { Err(format!("--B={b} without --weights")) } else { Ok(()) }
}

/// The case inside one of this kind's [`Work`]s.
pub fn case(work: &serde_json::Value) -> Case {
    Case::deserialize(work).expect("`describe` made it from a case")
}

pub(super) fn is_custom_epilogue(name: &str, instances: &[&Instance]) -> bool {
    instances.iter().any(|instance| custom_epilogue(instance).is_some_and(|custom| custom == name))
}

pub(super) fn custom_epilogue(instance: &Instance) -> Option<String> {
    instance.epilogue.as_ref().map(|epilogue| epilogue.name.to_lowercase())
}

/// A kernel's own types and layouts. Asked for D's other layout, a dense one computes Dᵀ = Bᵀ Aᵀ.
pub(super) fn kernel_case(problem: &Problem, instance: &Instance, sizes: [u64; 3]) -> Case {
    let case = Case::of_instance(instance, sizes);
    let asked = problem.tensor("D").layout.or(problem.tensor("C").layout);
    let swaps =
        case.weights.is_none() && case.pairing().is_none() && asked.is_some_and(|layout| layout != case.d.layout);
    let mut case = if swaps { case.with_operands_swapped() } else { case };
    // The planner says whether a kernel takes other blocks than its own.
    if let (Some(_), format @ Format::Scaled(_)) = (case.scales, Format::asked(problem)) {
        format.apply(&mut case);
    }
    case
}

/// The types that the flags name, with `usual` and row/column/row for what they leave open.
pub(super) fn unbound_case(problem: &Problem, sizes: [u64; 3], usual: DataType) -> Case {
    let named = |name| problem.tensor(name).dtype();
    let format = Format::asked(problem);
    let a = named("A").or(named("B")).unwrap_or(if format == Format::Dense { usual } else { DataType::Bf16 });
    let natural = match a {
        _ if a.is_integer() => DataType::S32,
        _ if a.is_fp8() => DataType::Bf16,
        _ => a.storage(),
    };
    let (b, d) = (named("B").unwrap_or(a), named("D").or(named("C")).unwrap_or(natural));
    let mut case = Case::new(
        sizes,
        Operand::packed(a, Layout::Row),
        Operand::packed(b, Layout::Column),
        Operand::packed(d, Layout::Row),
    );
    format.apply(&mut case);
    case.accum = problem.word("accum").and_then(|word| word.parse().ok()).unwrap_or(case.accum);
    case.accumulation = problem.word("accumulation").and_then(|word| word.parse().ok()).unwrap_or(Accumulation::Full);
    case
}

/// Refuses an operand of another type than the flag's, and gives it the flag's layout for the planner to judge.
pub(super) fn settle(problem: &Problem, name: &str, operand: &mut Operand) -> Result<(), String> {
    let tensor = problem.tensor(name);
    operand.layout = tensor.layout.unwrap_or(operand.layout);
    operand.is_conjugated = tensor.is_conjugated;
    let matches = tensor.element == Element::Any || tensor.element == Element::Of(operand.dtype);
    let may_conjugate = operand.dtype.is_complex() && ["A", "B"].contains(&name);
    if matches && (may_conjugate || !tensor.is_conjugated) { Ok(()) } else { Err(format!("--{name}={tensor}")) }
}

/// The work of `case`, whose C is of the type `source` and whose epilogue is spelt `epilogue`.
pub fn describe(case: &Case, source: Element, epilogue: &str) -> Work {
    let &Case { m, n, k, batch_count, .. } = case;
    let tensor = |element, operand: &Operand| Tensor::of(element, *operand).to_string();
    let own = |operand: &Operand| tensor(Element::Of(operand.dtype), operand);
    let arguments = [
        ("gemm_kind", "universal".into()),
        ("m", m.to_string()),
        ("n", n.to_string()),
        ("k", k.to_string()),
        ("A", own(&case.a)),
        ("B", own(&case.b)),
        ("C", tensor(source, &case.d)),
        ("D", own(&case.d)),
        ("alpha", scalar_text(case.scalars()[0])),
        ("beta", scalar_text(case.scalars()[1])),
        ("batch_count", batch_count.to_string()),
        ("accum", type_name(case.accum).into()),
        ("epilogue", epilogue.into()),
        ("accumulation", case.accumulation.to_string()),
        ("weights", Some(Format::of(case)).filter(|&format| format != Format::Dense).map_or("", Format::word).into()),
    ];
    let total = |terms: &[&[u64]]| {
        terms.iter().map(|factors| product(factors)).fold(0, u64::saturating_add).saturating_mul(batch_count)
    };
    let width = |operand: &Operand| u64::from(operand.dtype.bytes());
    // cutlass_profiler counts the output at C's width: twice if C is read, and not at all if it is void.
    let passes = if source == Element::Void { 0 } else { 1 + u64::from(case.reads_c()) };
    let per_term = 2 * u64::from(case.a.dtype.parts().pow(2));
    Work {
        case: super::encode(case),
        summary: case.to_string(),
        arguments: Cells::from_iter(arguments),
        bytes: total(&[
            &[width(&case.a), m, k],
            &[width(&case.b), n, k],
            &[passes, width(&case.d), m, case.output().columns],
        ]),
        flops: total(&[&[per_term, m, n, k], &[per_term, m, n]]),
        moved_bytes: case.bytes() as u64,
        math_flops: total(&[&[per_term, m, n, k]]),
    }
}
