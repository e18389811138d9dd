//! Specs, epilogue expressions, the generator's command and its cache.

mod blas3;
mod cache;
mod command;
mod conv;
mod expression;
mod families;
mod grouped;
mod hopper;
mod mistakes;
mod own_spec;
mod packing;
mod sparse;
mod spec;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use falchion_generator::{Error, Spec};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

const FOUR_INSTANCES: &str = "\
kernels:
  - operation: gemm
    arch: sm_90a
    types: {a: bf16, b: bf16, d: bf16, accum: f32}
    layouts: {a: row, b: [row, column], d: row}
    tile: [128x256x64, 128x128x64]
    cluster: 2x1
    stages: 4
";

/// A spec of one entry, with `keys` from line 6 on.
fn entry(keys: &[&str]) -> String {
    let head =
        "kernels:\n  - operation: gemm\n    arch: sm_90a\n    types: {a: bf16}\n    layouts: {a: row, b: column}\n";
    keys.iter().fold(head.to_owned(), |text, key| format!("{text}    {key}\n"))
}

/// A spec with each of `entries` on a line of its own, from line 4 on. They override the `usual` keys.
fn entries(usual: &str, entries: &[&str]) -> String {
    let head =
        format!("anchors:\n  usual: &usual {{operation: gemm, layouts: {{a: row, b: column}}, {usual}}}\nkernels:\n");
    entries.iter().fold(head, |text, keys| format!("{text}  - {{<<: *usual, {keys}}}\n"))
}

fn parse(text: &str) -> Spec {
    Spec::parse("spec.yaml", text).unwrap()
}

fn names(spec: &Spec) -> Vec<String> {
    spec.instances().iter().map(ToString::to_string).collect()
}

fn refusal(text: &str) -> String {
    match Spec::parse("spec.yaml", text) {
        Err(error @ Error::Spec(_)) => error.to_string(),
        other => panic!("expected mistakes, but got {other:?}"),
    }
}

/// The manifest entry and the CUDA source of a spec's first kernel.
fn generated(spec: &str) -> (serde_json::Value, String) {
    let project = Project::with_spec(spec);
    project.succeed("generate spec.yaml --out out");
    let kernel = project.manifest("out")["kernels"][0].take();
    let source = fs::read_to_string(project.path("out").join(kernel["source"].as_str().unwrap())).unwrap();
    (kernel, source)
}

/// The parts of a spec's first kernel whose templates start with one of `parts`.
fn rendered(spec: &str, parts: &[&str]) -> String {
    let (_, source) = generated(spec);
    let wanted = source.split("\n// ---- ").filter(|part| parts.iter().any(|name| part.starts_with(name)));
    wanted.map(|part| format!("// ---- {part}\n")).collect()
}

/// The PTX of a spec's first kernel, through the shared cache.
fn ptx(spec: &str) -> String {
    let (kernel, source) = generated(spec);
    let [name, arch] = ["name", "arch"].map(|key| kernel[key].as_str().unwrap());
    String::from_utf8(falchion_generator::__private::compile_cuda(name, arch, &source).unwrap().ptx).unwrap()
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// A folder to run the command in, with a cache of its own.
struct Project(TempDir);

struct Run {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Project {
    fn with_spec(text: &str) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("spec.yaml", text);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_generator-under-test"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command.env("FALCHION_CACHE", self.path("cache")).env_remove("OUT_DIR");
        if arguments.contains("--compile") {
            // Otherwise a project's empty cache could mean fetching NVRTC again.
            let library = falchion_generator::__private::nvrtc_library().unwrap();
            command.envs(library.map(|library| ("FALCHION_NVRTC", library)));
        }
        command
    }

    fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }

    #[track_caller]
    fn succeed(&self, arguments: &str) -> Run {
        let run = self.run(arguments);
        assert!(run.succeeded, "{}", run.stderr);
        run
    }

    /// Every file under `folder`, by its path from there.
    fn files(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        fn walk(folder: &Path) -> Vec<PathBuf> {
            let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
            paths.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
        }
        let root = self.path(folder);
        let read = |path: PathBuf| (path.strip_prefix(&root).unwrap().into(), fs::read(&path).unwrap());
        walk(&root).into_iter().map(read).collect()
    }

    fn manifest(&self, folder: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(folder).join("manifest.json")).unwrap()).unwrap()
    }
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { succeeded: output.status.success(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}
