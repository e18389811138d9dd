//! Runs GPU tests in worker processes, which are this same program.

mod ledger;
mod rig;
mod supervisor;
pub mod tensor;
mod walk;
mod worker;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::LazyLock;

use falchion::{Instance, Kernel, Kind, Types};
pub use falchion_profiler::engine::Result;
use serde::{Deserialize, Serialize};

pub use rig::{Rig, Setup};
pub use walk::*;

/// Set in a worker's environment.
const WORKER_VARIABLE: &str = "FALCHION_TEST_WORKER";
/// Starts a line of a worker's output that is a [`Reply`], and not a kernel's `printf`.
const REPLY_MARK: &str = "reply: ";

type Body = dyn Fn(&Rig) -> Result<()>;

/// One test. It reports through the rig, and returns an error only if it cannot go on.
pub struct Test {
    name: String,
    /// The one kernel that it is about, if there is one.
    kernel: Option<&'static Kernel>,
    body: Box<Body>,
}

impl Test {
    pub fn new(name: impl Into<String>, body: impl Fn(&Rig) -> Result<()> + 'static) -> Self {
        Self { name: name.into(), kernel: None, body: Box::new(body) }
    }

    /// A test named `group::kernel`.
    pub fn of_kernel(
        group: &str,
        kernel: &'static Kernel,
        body: impl Fn(&Rig, &'static Kernel) -> Result<()> + 'static,
    ) -> Self {
        Self { kernel: Some(kernel), ..Self::new(format!("{group}::{}", kernel.name()), move |rig| body(rig, kernel)) }
    }

    /// The same under a longer name.
    pub fn suffixed(self, suffix: &str) -> Self {
        Self { name: self.name + suffix, ..self }
    }
}

#[derive(Serialize, Deserialize)]
struct Request {
    test: String,
    /// Kernels that must not be run, since they or their like have faulted or hung.
    shunned: Vec<String>,
    /// How long the GPU may go without finishing a check.
    patience_seconds: u64,
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Passed,
    Skipped(String),
    Failed(String),
    /// A kernel faulted or hung, and the worker is of no more use.
    Lost {
        kernel: Option<String>,
        message: String,
    },
}

/// The built kernels that `FALCHION_TEST_KERNELS` leaves in.
pub fn all_selected() -> impl Iterator<Item = &'static Kernel> {
    static SELECTED: LazyLock<Vec<&Kernel>> = LazyLock::new(|| {
        let parts = std::env::var("FALCHION_TEST_KERNELS").unwrap_or_default();
        falchion::kernels().iter().filter(|kernel| parts.split(',').any(|part| kernel.name().contains(part))).collect()
    });
    SELECTED.iter().copied()
}

/// Those of these kinds that take no quantised weights and no block scales.
pub fn selected(kinds: &[Kind]) -> impl Iterator<Item = &'static Kernel> {
    let is_plain = |own: &Instance| own.weights.is_none() && own.scales.is_none();
    all_selected().filter(move |kernel| kinds.contains(&kernel.instance().kind) && is_plain(kernel.instance()))
}

/// A name for the kernels that share a loader, a mainloop and its instruction, and so tend to fail together.
pub fn kin(kernel: &Kernel) -> String {
    let &Instance { kind, conv_kind, family, types: Types { a, accum, .. }, .. } = kernel.instance();
    let kinds = [(kind != Kind::Gemm).then(|| kind.name()), conv_kind.map(|pass| pass.name())];
    kinds.into_iter().flatten().map(|word| format!("{word}_")).collect::<String>() + &format!("{family}_{a}_{accum}")
}

/// The selected kernels of these kinds, grouped by [`kin`].
pub fn kernels_by_kin(kinds: &[Kind]) -> BTreeMap<String, Vec<&'static Kernel>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for kernel in selected(kinds) {
        groups.entry(kin(kernel)).or_default().push(kernel);
    }
    groups
}

pub fn main(tests: Vec<Test>) -> ExitCode {
    if std::env::var_os(WORKER_VARIABLE).is_some() { worker::serve(&tests) } else { supervisor::run(&tests) }
}
