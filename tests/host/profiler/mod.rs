//! The `falchion-profiler` command, run as a process: as shipped with its GPUs hidden, or on simulated ones.

mod arguments;
mod blas3;
mod compare;
mod conv;
mod dry_runs;
mod experts;
mod files;
mod gpus;
mod grouped;
mod launch;
#[cfg(target_os = "linux")]
mod memory;
mod migration;
mod options;
mod page;
mod reports;
mod roofline;
mod scale;
mod selection;
mod spgemm;
mod spreadsheets;
mod suites;
mod survival;
mod tuning;
mod ways_out;
mod weights;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use falchion::{DataType, Family, Kernel, Layout};
use serde_json::Value;
use tempfile::TempDir;

const SHIPPED: &str = env!("CARGO_BIN_EXE_profiler-under-test");
const SIMULATED: &str = env!("CARGO_BIN_EXE_profiler-simulated");

/// A CSV row by column name.
type Row = BTreeMap<String, String>;

/// A Hopper kernel for bf16 row/column/row, which every default build has.
fn kernel() -> &'static Kernel {
    let wanted = |kernel: &&Kernel| {
        let falchion::Instance { family, types, layouts, cluster, .. } = kernel.instance();
        (*family, types.a, types.d, cluster.k) == (Family::Wgmma, DataType::Bf16, DataType::Bf16, 1)
            && [layouts.a, layouts.b, layouts.d] == [Layout::Row, Layout::Column, Layout::Row]
    };
    falchion::kernels().iter().find(wanted).expect("the default build has one")
}

/// The names of the manifest's first kernels.
fn first_kernels(count: usize) -> Vec<&'static str> {
    falchion::kernels()[..count].iter().map(Kernel::name).collect()
}

/// The cells of one column.
fn column<'a>(rows: &'a [Row], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| row[name].as_str()).collect()
}

/// A folder to run the command in.
struct Desk {
    folder: TempDir,
    program: &'static str,
    variables: Vec<(String, String)>,
}

/// How a run ended.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    #[track_caller]
    fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    /// Exits with 1 and a message that holds each of `parts`.
    #[track_caller]
    fn fails(self, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(1), "{}", self.err);
        self.remarks(parts)
    }

    #[track_caller]
    fn remarks(self, parts: &[&str]) -> Self {
        parts.iter().for_each(|part| assert!(self.err.contains(part), "`{part}` is not in: {}", self.err));
        self
    }

    #[track_caller]
    fn prints(self, parts: &[&str]) -> Self {
        parts.iter().for_each(|part| assert!(self.out.contains(part), "`{part}` is not in: {}", self.out));
        self
    }
}

impl Desk {
    /// The shipped command on a machine without a GPU.
    fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), program: SHIPPED, variables: Vec::new() }
    }

    /// The command on a simulated H100.
    fn simulated() -> Self {
        Self { program: SIMULATED, ..Self::new() }
    }

    /// Sets one of the simulation's variables.
    fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((format!("SIMULATED_{name}"), value.into()));
        self
    }

    /// The same folder on a machine where nothing goes wrong.
    fn mended(self) -> Self {
        Self { variables: Vec::new(), ..self }
    }

    /// `KERNEL` in `flags` stands for the name of [`kernel`].
    fn command(&self, flags: &str) -> Command {
        let mut command = Command::new(self.program);
        command.args(flags.replace("KERNEL", kernel().name()).split_whitespace()).current_dir(self.folder.path());
        command.envs(self.variables.clone()).env("CUDA_VISIBLE_DEVICES", "").env_remove("CLICOLOR_FORCE");
        command
    }

    fn run(&self, flags: &str) -> Ran {
        Self::finish(&mut self.command(flags))
    }

    fn finish(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }

    /// The rows of a run that succeeds.
    #[track_caller]
    fn profile(&self, flags: &str) -> Vec<Row> {
        self.run(&format!("--output=out {flags}")).succeeds();
        self.rows("out.gemm.csv")
    }

    /// The rows that a dry run for an H100 gives.
    #[track_caller]
    fn plan(&self, flags: &str) -> Vec<Row> {
        self.profile(&format!("--mode=dry_run --gpu-model=h100 {flags}"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Splits at commas, as users' scripts do.
    #[track_caller]
    fn rows(&self, name: &str) -> Vec<Row> {
        let text = self.read(name);
        let mut lines = text.lines().map(|line| line.split(',').map(String::from).collect::<Vec<_>>());
        let header = lines.next().unwrap();
        let fitting = lines.inspect(|cells| assert_eq!(cells.len(), header.len()));
        fitting.map(|cells| header.iter().cloned().zip(cells).collect()).collect()
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// What the simulated GPUs were asked to do since the last call.
    fn steps(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("steps.jsonl")).unwrap_or_default();
        self.write("steps.jsonl", "");
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The first step of a kind in a run of [`kernel`].
    #[track_caller]
    fn step(&self, step: &str, flags: &str) -> Value {
        self.run(&format!("--kernels=KERNEL {flags}")).succeeds();
        self.steps().into_iter().find(|entry| entry["step"] == step).expect("the step was taken")
    }
}
