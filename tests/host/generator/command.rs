//! `falchion-generator`, short of compiling.

use std::fs;
use std::path::Path;

use super::{FOUR_INSTANCES, Project, Run, assert_mentions, entry, names, parse};

#[test]
fn list_prints_names_alone_and_counts_drops_beside_them() {
    let sweep = entry(&["tile: [64x64x64, 32x64x64, 16x64x64]"]);
    let project = Project::with_spec(&sweep);
    let run = project.succeed("list spec.yaml spec.yaml");
    assert_eq!(run.stdout.lines().collect::<Vec<_>>(), names(&parse(&sweep)));
    assert_mentions(&run.stderr, &["dropped 2 for tile height", "spec.yaml:6", "1 kept, 2 dropped"]);
    let explained = project.succeed("list spec.yaml --explain").stderr;
    assert_eq!(explained.lines().count(), 2);
    assert_mentions(&explained, &["tile 32x64x64", "tile 16x64x64"]);
}

#[test]
fn mistakes_in_every_file_are_reported_and_nothing_is_written() {
    let project = Project::with_spec(&entry(&["tiles: 64x64x64"]));
    project.write("other.yaml", entry(&["tile: 32x64x64"]));
    let run = project.run("generate spec.yaml other.yaml --out out");
    assert!(!run.succeeded && !project.path("out").exists());
    assert_mentions(&run.stderr, &["spec.yaml:6: ", "did you mean `tile`?", "other.yaml:6: "]);
    assert_mentions(&project.run("list absent.yaml").stderr, &["cannot read absent.yaml"]);
}

#[test]
fn output_is_the_same_from_anywhere_at_any_job_count() {
    let (first, second) = (Project::with_spec(FOUR_INSTANCES), Project::with_spec(FOUR_INSTANCES));
    first.succeed("generate spec.yaml --out out --jobs 1");
    second.succeed("generate ./spec.yaml --out deeper/elsewhere --jobs 4");
    let files = first.files("out");
    assert!(files == second.files("deeper/elsewhere"));

    let (manifest, registration) = (first.manifest("out"), String::from_utf8_lossy(&files[Path::new("kernels.rs")]));
    assert_eq!(manifest["version"], 1);
    for (index, name) in names(&parse(FOUR_INSTANCES)).iter().enumerate() {
        assert_eq!(manifest["kernels"][index]["name"], **name);
        assert_mentions(&String::from_utf8_lossy(&files[Path::new(&format!("{name}.cu"))]), &["__global__", name]);
        assert_mentions(&registration, &[&format!("{name:?}")]);
    }
    assert_eq!(files.keys().filter(|path| path.starts_with("helpers")).count(), 3);
}

#[test]
fn regenerating_removes_only_the_generators_stale_files() {
    let project = Project::with_spec(FOUR_INSTANCES);
    project.succeed("generate spec.yaml --out out");
    let (kept, stale) = (&names(&parse(FOUR_INSTANCES))[0], &names(&parse(FOUR_INSTANCES))[1]);
    let modified = || project.path(&format!("out/{kept}.cu")).metadata().unwrap().modified().unwrap();
    let before = modified();
    let copy = fs::read(project.path(&format!("out/{stale}.cu"))).unwrap();
    let mine = ["out/gemm_mine.cu", "out/helpers/mine.cu", "outside.cu"];
    mine.iter().for_each(|name| project.write(name, &copy));
    let ledger = fs::read_to_string(project.path("out/.falchion-files")).unwrap();
    project.write("out/.falchion-files", ledger + "../outside.cu\n");

    project.write("spec.yaml", FOUR_INSTANCES.replace("128x256x64, ", ""));
    project.succeed("generate spec.yaml --out out");
    assert!(!project.path(&format!("out/{stale}.cu")).exists());
    assert!(mine.iter().all(|name| project.path(name).exists()));
    assert_eq!(modified(), before);
}

#[test]
fn a_file_of_the_users_is_never_replaced() {
    let project = Project::with_spec(FOUR_INSTANCES);
    project.write("out/manifest.json", "mine");
    let run = project.run("generate spec.yaml --out out");
    assert!(!run.succeeded);
    assert_mentions(&run.stderr, &["manifest.json", "the generator did not write it"]);
    assert_eq!(project.files("out").into_values().collect::<Vec<_>>(), [b"mine"]);
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let run = Project::with_spec(FOUR_INSTANCES).run("generate spec.yaml --out spec.yaml/out");
    assert!(!run.succeeded);
    assert_mentions(&run.stderr, &["cannot create spec.yaml/out"]);
}

#[test]
fn nvrtc_is_needed_only_to_compile() {
    let project = Project::with_spec(FOUR_INSTANCES);
    let run = |arguments, nvrtc| Run::of(project.command(arguments).env("FALCHION_NVRTC", nvrtc));
    assert!(run("generate spec.yaml --out out", "absent").succeeded);
    for nvrtc in ["absent", "spec.yaml"] {
        let run = run("generate spec.yaml --out out --compile", nvrtc);
        assert!(!run.succeeded);
        assert_mentions(&run.stderr, &[&format!("FALCHION_NVRTC is {nvrtc}, but"), "or unset it"]);
    }
}

#[test]
fn schema_and_completions_are_printed() {
    let project = Project::with_spec("");
    let schema: serde_json::Value = serde_json::from_str(&project.succeed("schema").stdout).unwrap();
    let arch = &schema["properties"]["kernels"]["items"]["properties"]["arch"];
    assert_mentions(&arch.to_string(), &["sm_80", "sm_90a"]);
    assert_mentions(&project.succeed("completions bash").stdout, &["--deny-warnings"]);
}
