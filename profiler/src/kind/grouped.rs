//! Several GEMMs in one call. Groups that share n and k are stacked, as a mixture-of-experts layer has them.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use falchion::{DataType, Instance, Kind, Layout};

use super::gemm::arguments::{
    A, ACCUMULATION, ALPHA, B, BETA, C, D, EPILOGUE, GEMM_KIND, K, M, N, RUNTIME_TYPE_A, RUNTIME_TYPE_B, WEIGHTS,
};
use super::{Facts, OperationProfiler, Refusal, Vendor, Work, gemm, launch};
use crate::argument::{Argument, Element, Problem, Role, Syntax, Tensor, Value, whole, within};
use crate::cells::Cells;
use crate::engine::grouped::{Case, Given};
use crate::table::read_text;

/// The library's limit.
const MAX_GROUPS: usize = 1 << 16;
const SIZES: &str = "problem-sizes";
const SIZES_FILE: &str = "problem-sizes-file";

const THEIRS: &[Argument] = &[
    GEMM_KIND,
    M,
    N,
    K,
    Argument::new(
        "num_groups",
        Syntax::Integer(1, MAX_GROUPS as u64),
        Role::Problem,
        "Groups of m x n x k [default: 8]",
    ),
    A,
    B,
    C,
    D,
    ALPHA,
    BETA,
    RUNTIME_TYPE_A,
    RUNTIME_TYPE_B,
    launch::RASTER_ORDER,
    launch::SWIZZLE_SIZE,
    launch::USE_PDL,
    Argument::new(SIZES, Syntax::Parsed("[MxNxK][..],..", read_sizes), Role::Problem, "Each group's sizes"),
    Argument::new(SIZES_FILE, Syntax::Parsed("FILE,..", read_sizes_file), Role::Problem, "The same, one MxNxK a line"),
];

const COUNTS: &[(&str, &str)] = &[("device", "device"), ("host", "host"), ("listed", "listed")];

const OWN: &[Argument] = &[
    Argument::new(
        "rows",
        Syntax::Parsed("'M M ..',..", read_rows),
        Role::Problem,
        "Each group's m, beside --n and --k",
    ),
    Argument::new(
        "counts",
        Syntax::Word(COUNTS),
        Role::Problem,
        "Where stacked groups' row counts are: device or host; listed does not stack them [default: device]",
    ),
    EPILOGUE,
    ACCUMULATION,
    WEIGHTS,
    Argument::new("gather", Syntax::Integer(0, u64::MAX), Role::Problem, "Indices pick a stack's rows from this many"),
];

const OF_DEPTHS: &[Argument] = &[
    M,
    N,
    Argument::new(
        "depths",
        Syntax::Parsed("'K K ..',..", read_rows),
        Role::Problem,
        "Each group's k [default: 8 of 1024]",
    ),
    A,
    B,
    C,
    D,
    ALPHA,
    BETA,
    EPILOGUE,
    launch::RASTER_ORDER,
    launch::SWIZZLE_SIZE,
    launch::USE_PDL,
];

fn size(word: &str) -> Result<u64> {
    within(whole(word)?, 0, u64::MAX)
}

fn check_count(groups: usize) -> Result<()> {
    ensure!((1..=MAX_GROUPS).contains(&groups), "there are {groups} groups; give 1 to {MAX_GROUPS}");
    Ok(())
}

fn one_group(text: &str) -> Result<[u64; 3]> {
    let sides = text.split(['x', 'X']).map(size).collect::<Result<Vec<_>>>();
    sides.ok().and_then(|sides| sides.try_into().ok()).with_context(|| {
        format!("`{}` is not a group's sizes; write three whole numbers, such as 16x32x64", text.escape_debug())
    })
}

/// Reads `[MxNxK][MxNxK]`, with or without the quotes that a row prints round it.
fn groups(text: &str) -> Result<Vec<[u64; 3]>> {
    let inner = text.trim_matches('\'').trim().strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let inner = inner.context("put each group's sizes in brackets, such as [16x32x64][8x32x64]")?;
    check_count(inner.split(']').count())?;
    inner.split(']').map(|group| one_group(group.trim_start().strip_prefix('[').unwrap_or(group))).collect()
}

fn spell(groups: &[[u64; 3]]) -> String {
    format!("'{}'", groups.iter().map(|[m, n, k]| format!("[{m}x{n}x{k}]")).collect::<String>())
}

fn read_sizes(text: &str) -> Result<String> {
    Ok(spell(&groups(text)?))
}

fn read_sizes_file(path: &str) -> Result<String> {
    let text = read_text(Path::new(path))?;
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
    check_count(lines.clone().count()).with_context(|| path.to_owned())?;
    let groups = lines.map(|(line, number)| one_group(line).with_context(|| format!("{path}:{number}")));
    Ok(spell(&groups.collect::<Result<Vec<_>>>()?))
}

fn rows(text: &str) -> Result<Vec<u64>> {
    check_count(text.split_whitespace().count())?;
    text.split_whitespace().map(size).collect()
}

fn read_rows(text: &str) -> Result<String> {
    Ok(rows(text)?.iter().map(u64::to_string).collect::<Vec<_>>().join(" "))
}

/// Each group's sizes, from whichever arguments give them.
fn sizes(problem: &Problem) -> Result<Vec<[u64; 3]>> {
    let ways: [&[&str]; 4] = [&[SIZES], &[SIZES_FILE], &["rows", "n", "k"], &["m", "n", "k", "num_groups"]];
    let given: Vec<_> = ["m", "n", "k", "num_groups", "rows", SIZES, SIZES_FILE]
        .into_iter()
        .filter(|name| problem.get(name).is_some())
        .collect();
    ensure!(
        ways.iter().any(|way| given.iter().all(|name| way.contains(name))),
        "--{} do not go together; give --{SIZES}, --{SIZES_FILE}, --rows with --n and --k, or --m, --n, --k and --num_groups",
        given.join(" and --")
    );
    let [m, n, k] = ["m", "n", "k"].map(|name| problem.integer(name).unwrap_or(1024));
    Ok(match (problem.word(SIZES).or(problem.word(SIZES_FILE)), problem.word("rows")) {
        (Some(text), _) => groups(text)?,
        (_, Some(text)) => rows(text)?.into_iter().map(|m| [m, n, k]).collect(),
        _ if given.is_empty() => (1..=8).map(|i| [16 * i, 32 * i, 64 * i]).collect(),
        _ => vec![[m, n, k]; problem.integer("num_groups").unwrap_or(8) as usize],
    })
}

/// The GEMM whose types, layouts and epilogue the groups have. D is row-major unless the flags say otherwise.
pub(super) fn one_product(problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
    let [c, mut d] = ["C", "D"].map(|name| problem.tensor(name));
    d.layout = d.layout.or(c.layout).or(Some(Layout::Row));
    let problem = &problem.clone().with("D", Value::Tensor(d));
    let unbound = || gemm::unbound_case(problem, [1; 3], DataType::Bf16);
    let case = instance.map_or_else(unbound, |instance| gemm::kernel_case(problem, instance, [1; 3]));
    gemm::settled(problem, instance, case, "grouped")
}

#[derive(Debug)]
pub(super) struct Profiler;

impl OperationProfiler for Profiler {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::GroupedGemm,
            spellings: &["grouped_gemm", "GroupedGemm"],
            heading: "Arguments of grouped_gemm, a gemm for each group",
            arguments: THEIRS,
            own_arguments: OWN,
            suite_keys: &["n", "k", "rows"],
            vendor: Vendor::CUBLAS,
            routines: ["cublasGemmGroupedBatchedEx"; 2],
            decode: super::decode::<Case>,
        }
    }

    fn check_name(&self, epilogue: &Argument, name: &str, instances: &[&Instance]) -> Result<()> {
        gemm::Profiler.check_name(epilogue, name, instances)
    }

    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let Work { case, mut arguments, .. } = one_product(problem, instance)?;
        let sizes = sizes(problem).map_err(|error| Refusal::Unable(error.to_string()))?;
        let product = gemm::case(&case);
        let products: Vec<_> =
            sizes.iter().map(|&[m, n, k]| crate::engine::gemm::Case { m, n, k, ..product.clone() }).collect();

        let figures = figures(problem, &products);
        let is_stack = sizes.iter().all(|own| own[1..] == sizes[0][1..]);
        let counts = if is_stack { problem.word("counts").unwrap_or("device") } else { "listed" };
        let gather = problem.integer("gather");
        if gather.is_some() && counts == "listed" {
            return Err(Refusal::Unable("only stacked groups gather their rows; leave --gather out".into()));
        }
        let stack = |given| {
            Case::stacked(products[0].clone(), sizes.iter().map(|own| own[0]).collect(), given).gathering(gather)
        };
        let case = match counts {
            "device" => stack(Given::DeviceCounts),
            "host" => stack(Given::Counts),
            _ => Case::Listed(products),
        };
        for name in ["m", "n", "k", "num_groups", "rows", SIZES_FILE] {
            arguments.set(name, "");
        }
        arguments = arguments.iter().filter(|&(name, _)| name != "batch_count").collect();
        arguments.set("gemm_kind", "grouped");
        arguments.set(SIZES, spell(&sizes));
        arguments.set("counts", counts);
        arguments.set("gather", gather.map(|height| height.to_string()).unwrap_or_default());
        Ok(work_of(&case, arguments, figures))
    }
}

/// The bytes, flops, moved bytes and flops of the products alone.
fn figures(problem: &Problem, products: &[crate::engine::gemm::Case]) -> [u64; 4] {
    let source = |dtype| if problem.tensor("C").element == Element::Void { Element::Void } else { Element::Of(dtype) };
    let each = products.iter().filter(|it| it.m > 0 && it.n > 0).map(|it| gemm::describe(it, source(it.d.dtype), ""));
    each.fold([0_u64; 4], |sums, it| {
        let own = [it.bytes, it.flops, it.moved_bytes, it.math_flops];
        std::array::from_fn(|figure| sums[figure].saturating_add(own[figure]))
    })
}

fn work_of(case: &Case, arguments: Cells, [bytes, flops, moved_bytes, math_flops]: [u64; 4]) -> Work {
    Work { case: super::encode(case), summary: case.to_string(), arguments, bytes, flops, moved_bytes, math_flops }
}

#[derive(Debug)]
pub(super) struct AlongK;

impl OperationProfiler for AlongK {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::GroupedKGemm,
            spellings: &["grouped_k_gemm"],
            heading: "Arguments of grouped_k_gemm, a gemm for each part of k",
            arguments: &[],
            own_arguments: OF_DEPTHS,
            suite_keys: &["m", "n", "depths"],
            ..Profiler.facts()
        }
    }

    fn check_name(&self, epilogue: &Argument, name: &str, instances: &[&Instance]) -> Result<()> {
        gemm::Profiler.check_name(epilogue, name, instances)
    }

    /// A and B have k along their lines unless the flags say otherwise, as a gradient's do.
    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let problem =
            &[("A", Layout::Column), ("B", Layout::Row)].into_iter().fold(problem.clone(), |own, (name, layout)| {
                let tensor = own.tensor(name);
                own.with(name, Value::Tensor(Tensor { layout: tensor.layout.or(Some(layout)), ..tensor }))
            });
        let (Work { case, mut arguments, .. }, [m, n, _]) = (one_product(problem, instance)?, gemm::sizes(problem));
        let depths =
            problem.word("depths").map_or(Ok(vec![1024; 8]), rows).map_err(|why| Refusal::Unable(why.to_string()))?;
        let product = crate::engine::gemm::Case { m, n, ..gemm::case(&case) };
        let products: Vec<_> = depths.iter().map(|&k| crate::engine::gemm::Case { k, ..product.clone() }).collect();
        arguments = arguments.iter().filter(|&(name, _)| super::has_argument(&Self, name)).collect();
        arguments.set("m", m.to_string());
        arguments.set("n", n.to_string());
        arguments.set("depths", depths.iter().map(u64::to_string).collect::<Vec<_>>().join(" "));
        Ok(work_of(&Case::along_k(product, depths, Given::DeviceCounts), arguments, figures(problem, &products)))
    }
}
