//! The operation kinds. Each says what its arguments mean; sweeping, verifying, timing and reporting are shared.

mod array;
mod blas3;
mod conv;
mod experts;
pub mod gemm;
mod grouped;
pub mod launch;
mod provider;
mod spgemm;
pub mod tile;

use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow};
use falchion::Instance;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::provider::{Provider, Vendor};
use crate::argument::{Argument, Problem, Role, Syntax, Value};
use crate::cells::Cells;
use crate::engine::Workload;

/// One operation kind's profiler.
pub type OperationKind = &'static dyn OperationProfiler;

/// Every kind, in the order that they run.
pub const ALL: &[OperationKind] = &[
    &gemm::Profiler,
    &spgemm::Profiler,
    &conv::CONV_2D,
    &conv::CONV_3D,
    &blas3::RANK_K,
    &blas3::RANK_2K,
    &blas3::TRMM,
    &blas3::SYMM,
    &grouped::Profiler,
    &grouped::AlongK,
    &array::Profiler,
    &experts::Profiler,
];

/// The kind that is spelt `name`.
pub fn named(name: &str) -> Option<OperationKind> {
    ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
}

/// A problem with every type and layout settled. Kernels that do the same work share operands and a baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    /// The kind's own description, in the form that crosses to a worker process.
    pub case: serde_json::Value,
    /// One line for people.
    pub summary: String,
    /// The resolved arguments that it decides.
    pub arguments: Cells,
    /// Bytes by `cutlass_profiler`'s formula.
    pub bytes: u64,
    /// Flops by `cutlass_profiler`'s formula.
    pub flops: u64,
    /// The bytes that any kernel has to read and write.
    pub moved_bytes: u64,
    /// The flops of the product alone.
    pub math_flops: u64,
}

/// Why a kernel does not run a problem. A later variant, or a later place within one, got further.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    /// It is of another operation kind.
    Kind,
    /// No pattern matches its name.
    Name,
    /// `--ignore-kernels` matches its name.
    Ignored,
    /// A test list names another kernel.
    NotListed,
    /// The tile filter at this place, spelt as a flag, leaves it out.
    Tile(usize, String),
    /// The kind's filter at this place, spelt as a flag, leaves it out.
    Operand(usize, String),
    /// It was selected, but the device or the planner cannot do it, for this reason.
    Unable(String),
}

/// Finds a cell of a suite's row by its column, unless it is empty.
pub type Cell<'a> = &'a dyn Fn(&str) -> Option<&'a str>;

/// A kind's names, arguments and baseline.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// The library's name for it.
    pub kind: falchion::Kind,
    /// What `--operation` accepts for it.
    pub spellings: &'static [&'static str],
    /// The heading of its arguments in `--help`.
    pub heading: &'static str,
    /// `cutlass_profiler`'s arguments for it, in column order, without [`tile::ARGUMENTS`].
    pub arguments: &'static [Argument],
    /// The arguments that only falchion has.
    pub own_arguments: &'static [Argument],
    /// The columns that a suite must have.
    pub suite_keys: &'static [&'static str],
    /// Whose library its baselines call.
    pub vendor: Vendor,
    /// What the vendor's rows, and the host's, have in place of a kernel's name.
    pub routines: [&'static str; 2],
    decode: fn(&serde_json::Value) -> Rc<dyn Workload>,
}

/// What the shared machinery needs to know about an operation kind.
pub trait OperationProfiler: Sync + fmt::Debug {
    /// What it is called, and what it takes.
    fn facts(&self) -> Facts;

    /// The library's name for it.
    fn kind(&self) -> falchion::Kind {
        self.facts().kind
    }

    /// The spelling in reports and file names. It differs from the library's for a layer, which runs another kind's
    /// kernels, and only when it is asked for.
    fn name(&self) -> &'static str {
        self.kind().name()
    }

    /// Refuses a name given to one of its arguments that means nothing for any of `instances`.
    fn check_name(&self, _argument: &Argument, _name: &str, _instances: &[&Instance]) -> Result<()> {
        Ok(())
    }

    /// The problems that `--enable-kernel-performance-search` tries in place of `problem`.
    fn search_sizes(&self, problem: &Problem) -> Vec<Problem> {
        vec![problem.clone()]
    }

    /// What `instance` would compute for `problem`, or with none, what a provider without kernels would.
    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal>;

    /// The columns that a suite may have.
    fn suite_columns(&self) -> Vec<&'static str> {
        suite_arguments(self).map(|argument| argument.name).collect()
    }

    /// A column of suites whose flag selects rows, with the cells that a file which has it may leave out.
    fn suite_selector(&self) -> Option<(&'static Argument, &'static [[&'static str; 2]])> {
        None
    }

    /// A suite's row, whose keys are not empty.
    fn suite_row(&self, cell: Cell) -> Result<Work> {
        let mut problem = Problem::default();
        for (argument, text) in suite_arguments(self).filter_map(|argument| Some((argument, cell(argument.name)?))) {
            let value = argument.syntax.parse(text).context(argument.name)?;
            if matches!(argument.syntax, Syntax::Name) {
                self.check_name(argument, &value.to_string(), &[]).context(argument.name)?;
            }
            problem = problem.with(argument.name, value);
        }
        self.work(&problem, None).map_err(|refusal| match refusal {
            Refusal::Unable(why) => anyhow!(why),
            Refusal::Tile(_, flag) | Refusal::Operand(_, flag) => anyhow!("the row's other cells rule out {flag}"),
            _ => anyhow!("this is no {} problem", self.name()),
        })
    }
}

impl PartialEq for dyn OperationProfiler {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

/// The product of sizes, or `u64::MAX` if it is larger.
fn product(factors: &[u64]) -> u64 {
    factors.iter().copied().fold(1, u64::saturating_mul)
}

/// A workload as a [`Work::case`].
fn encode(case: &(impl Workload + Serialize)) -> serde_json::Value {
    serde_json::to_value(case).expect("a case is plain data")
}

/// The workload in a [`Work::case`] that was made from a `W`.
fn decode<W: Workload + DeserializeOwned + 'static>(case: &serde_json::Value) -> Rc<dyn Workload> {
    Rc::new(W::deserialize(case).expect("the kind's `work` made it from a case"))
}

fn has_argument(kind: &'static dyn OperationProfiler, name: &str) -> bool {
    kind.columns().any(|argument| argument.name == name)
}

/// The arguments that say what is computed.
fn suite_arguments(kind: &(impl OperationProfiler + ?Sized)) -> impl Iterator<Item = &'static Argument> {
    let all = kind.facts().arguments.iter().chain(tile::ARGUMENTS).chain(kind.facts().own_arguments);
    all.filter(|argument| argument.role == Role::Problem || matches!(argument.syntax, Syntax::Tensor))
}

impl dyn OperationProfiler {
    /// [`Work::case`] as the engine takes it.
    pub fn workload(&self, case: &serde_json::Value) -> Rc<dyn Workload> {
        (self.facts().decode)(case)
    }

    /// All its arguments in column order, which is also the order from the fastest varying to the slowest.
    pub fn columns(&self) -> impl Iterator<Item = &'static Argument> + use<> {
        self.facts().arguments.iter().chain(tile::ARGUMENTS).chain(self.facts().own_arguments)
    }
}

/// Refuses unless `problem` leaves the argument `name` open or gives it the value `actual`.
fn require(problem: &Problem, name: &str, actual: &Value) -> Result<(), String> {
    match problem.get(name) {
        Some(wanted) if wanted != actual && wanted.to_string() != "*" => Err(format!("--{name}={wanted}")),
        _ => Ok(()),
    }
}
