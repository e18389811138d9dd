//! The C interface: its header, and C programs that use the shared library on a stand-in driver.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

#[track_caller]
fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

fn cc(language: &str, standard: &str) -> Command {
    let mut command = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    command.args(["-Wall", "-Wextra", "-pedantic", "-Werror", &format!("-std={standard}"), "-x", language]);
    command
}

const HEADER: &str = "../library/capi/include";
/// The first release's, which is never edited.
const FIRST_HEADER: &str = "host/c_api/version-1";

/// Runs a program that was built against the first release's header, and against today's.
fn run(program: &Path, arguments: &[PathBuf]) {
    for header in [FIRST_HEADER, HEADER] {
        run_with(header, program, arguments);
    }
}

/// Builds `program` against the shared library and the stand-in driver, and runs it.
fn run_with(header: &str, program: &Path, arguments: &[PathBuf]) {
    let folder = tempfile::tempdir().unwrap();
    let (driver, executable) = (folder.path().join("libcuda.so"), folder.path().join("program"));
    // Cargo leaves the shared library beside the test.
    let libraries = [folder.path().to_owned(), env::current_exe().unwrap().parent().unwrap().to_owned()];
    let shared = ["-shared", "-fPIC", "-Wno-unused", "-Wno-unused-parameter", "-o"];
    succeed(cc("c", "c11").args(shared).arg(driver).arg(source("host/c_api/driver.c")));
    let search = libraries.iter().map(|folder| format!("-L{}", folder.display()));
    succeed(
        cc("c", "c11")
            .arg("-I")
            .arg(source(header))
            .arg(program)
            .args(search)
            .args(["-lfalchion_c", "-lcuda", "-o"])
            .arg(&executable),
    );
    succeed(Command::new(executable).args(arguments).env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap()));
}

#[test]
fn the_header_is_fresh() {
    let config = cbindgen::Config::from_file(source("../library/capi/cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new().with_config(config).with_src(source("../library/capi/src/lib.rs"));
    let mut fresh = Vec::new();
    bindings.generate().unwrap().write(&mut fresh);
    let path = source("../library/capi/include/falchion.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &fresh).unwrap();
    }
    assert!(fs::read(&path).unwrap() == fresh, "run this test with UPDATE_HEADER=1, and review the change");
}

#[test]
fn the_header_is_c99_with_no_hidden_padding() {
    succeed(cc("c", "c99").args(["-Wpadded", "-fsyntax-only"]).arg(source("../library/capi/include/falchion.h")));
}

#[test]
fn a_c_program_uses_every_function() {
    let arguments = [
        "host/generator/own_spec.yaml",
        "host/library/version-1.tuning",
        "host/library/sparse.yaml",
        "host/library/grouped.yaml",
    ];
    run(&source("host/c_api/program.c"), &arguments.map(source));
}

#[test]
fn a_c_program_uses_many_streams_and_graphs() {
    run_with(HEADER, &source("host/c_api/streams.c"), &[source("host/library/grouped.yaml")]);
}

#[test]
fn a_c_program_convolves() {
    run(&source("host/c_api/conv.c"), &[source("host/library/conv.yaml")]);
}

#[test]
fn a_c_program_uses_the_blas3_functions() {
    run(&source("host/c_api/blas3.c"), &[source("host/library/blas3.yaml")]);
}

#[test]
fn a_c_program_uses_complex_types_and_arrays() {
    run_with(HEADER, &source("host/c_api/complex.c"), &[source("host/library/complex.yaml")]);
}

#[test]
fn a_c_program_uses_quantised_weights() {
    run_with(HEADER, &source("host/c_api/weights.c"), &[source("host/library/weights.yaml")]);
}

#[test]
fn a_c_program_gates_and_reduces() {
    run_with(HEADER, &source("host/c_api/fusion.c"), &[source("host/c_api/fusion.yaml")]);
}

#[test]
fn a_c_program_uses_block_scales_and_experts() {
    run_with(HEADER, &source("host/c_api/experts.c"), &[source("host/library/experts.yaml")]);
}

#[test]
fn the_manuals_example_runs() {
    let manual = fs::read_to_string(source("../docs/c-api.md")).unwrap().replace("\r\n", "\n");
    let (example, _) = manual.split_once("```c\n").unwrap().1.split_once("```").unwrap();
    let main =
        "int main(void) { return linear(NULL, (void*)0x1000, (void*)0x2000, (void*)0x3000, (void*)0x4000, 8, 8, 8); }";
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("example.c");
    fs::write(&program, format!("{example}{main}\n")).unwrap();
    run_with(HEADER, &program, &[]);
}
