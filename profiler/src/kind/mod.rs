//! The operation kinds. Each says what its arguments mean; sweeping, verifying, timing and reporting are shared.

pub mod gemm;
pub mod launch;
pub mod tile;

use std::fmt;

use anyhow::Result;
use falchion::{Choice, Dispatcher, Instance, Plan};

use crate::cli::argument::{Argument, Value};
use crate::engine;
use crate::engine::data::DataOptions;
use crate::engine::gemm::Session;
use crate::report::record::{Cells, Provider};
use crate::sweep::select::Refusal;
use crate::sweep::space::Problem;
use crate::worker::backend::Bench;

/// One operation kind's profiler.
pub type OperationKind = &'static dyn OperationProfiler;

/// Every kind, in the order that they run.
pub const ALL: &[OperationKind] = &[&gemm::Profiler];

/// The kind that is spelt `name`.
pub fn named(name: &str) -> Option<OperationKind> {
    ALL.iter().copied().find(|kind| kind.name().eq_ignore_ascii_case(name))
}

/// A problem with every type and layout settled. Kernels that do the same work share operands and a peer.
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

/// What the shared machinery needs to know about an operation kind.
pub trait OperationProfiler: Sync + fmt::Debug {
    /// The library's name for it.
    fn kind(&self) -> falchion::Kind;

    /// What `--operation` accepts for it.
    fn spellings(&self) -> &'static [&'static str];

    /// The heading of its arguments in `--help`.
    fn heading(&self) -> &'static str;

    /// `cutlass_profiler`'s arguments for it, in column order, without [`tile::ARGUMENTS`].
    fn arguments(&self) -> &'static [Argument];

    /// The arguments that only falchion has.
    fn own_arguments(&self) -> &'static [Argument];

    /// Refuses a name given to one of its arguments that means nothing for any of `instances`.
    fn check_name(&self, argument: &Argument, name: &str, instances: &[&Instance]) -> Result<()>;

    /// The problems that `--enable-kernel-performance-search` tries in place of `problem`.
    fn search_sizes(&self, problem: &Problem) -> Vec<Problem>;

    /// What `instance` would compute for `problem`, or with none, what a provider without kernels would.
    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal>;

    /// The library's plan for `work`.
    fn plan(&self, work: &Work, dispatcher: &Dispatcher, choice: Choice) -> Result<Plan, falchion::Error>;

    /// What another provider's rows have in place of a kernel's name.
    fn routine(&self, peer: Provider) -> &'static str;

    /// Operands for [`Work::case`] on a GPU.
    fn on_gpu<'a>(
        &self,
        case: &serde_json::Value,
        session: &'a Session,
        data: &DataOptions,
    ) -> engine::Result<Box<dyn Bench + 'a>>;

    /// Operands for [`Work::case`] in the host's memory.
    fn on_host(&self, case: &serde_json::Value, data: &DataOptions) -> engine::Result<Box<dyn Bench>>;
}

impl dyn OperationProfiler {
    /// The spelling in reports and file names.
    pub fn name(&self) -> &'static str {
        self.kind().name()
    }

    /// All its arguments in column order, which is also the order from the fastest varying to the slowest.
    pub fn columns(&self) -> impl Iterator<Item = &'static Argument> + use<> {
        self.arguments().iter().chain(tile::ARGUMENTS).chain(self.own_arguments())
    }
}

/// Refuses unless `problem` leaves the argument `name` open or gives it the value `actual`.
fn require(problem: &Problem, name: &str, actual: &Value) -> Result<(), String> {
    match problem.get(name) {
        Some(wanted) if wanted != actual && wanted.to_string() != "*" => Err(format!("--{name}={wanted}")),
        _ => Ok(()),
    }
}
