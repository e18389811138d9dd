//! Compiling, and the cache.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use super::{Project, assert_mentions, entry};

const COMPILE: &str = "generate spec.yaml --out out --compile";

/// One kernel that is quick to compile, and with it three helpers.
fn small_project() -> Project {
    Project::with_spec(&entry(&["tile: 64x16x64", "stages: 2"]))
}

#[test]
fn only_what_is_new_or_damaged_is_compiled() {
    let project = small_project();
    assert_mentions(&project.succeed(COMPILE).stderr, &["compiled 4, cached 0"]);
    let (files, manifest) = (project.files("out"), project.manifest("out"));
    let (kernel, name) = (&manifest["kernels"][0], manifest["kernels"][0]["name"].as_str().unwrap());
    assert!(kernel["compiled"]["registers"].as_u64().unwrap() > 16);
    assert!(files[Path::new(&format!("{name}.cubin"))].starts_with(b"\x7fELF"));
    assert_mentions(str::from_utf8(&files[Path::new(&format!("{name}.ptx"))]).unwrap(), &["wgmma.mma_async", name]);

    assert_mentions(&project.succeed(COMPILE).stderr, &["compiled 0, cached 4"]);
    assert!(project.files("out") == files);

    let mut entries: Vec<_> = project.files("cache").into_iter().collect();
    entries[0].1.truncate(20);
    entries[1].1[1000] ^= 1;
    entries.iter().for_each(|(path, bytes)| fs::write(project.path("cache").join(path), bytes).unwrap());
    assert_mentions(&project.succeed(COMPILE).stderr, &["compiled 2, cached 2"]);
    assert!(project.files("out") == files);

    project.write("spec.yaml", entry(&["tile: 64x16x64", "stages: [2, 3]"]));
    assert_mentions(&project.succeed(COMPILE).stderr, &["compiled 1, cached 4"]);

    project.succeed("generate spec.yaml --out out");
    assert!(!project.path(&format!("out/{name}.cubin")).exists() && !project.path("out/embedded").exists());
}

#[test]
fn builds_share_a_cache_and_outlive_a_killed_one() {
    let project = small_project();
    let start = |out| {
        let mut command = project.command(&format!("generate spec.yaml --out {out} --compile --jobs 1"));
        command.stderr(Stdio::null()).spawn().unwrap()
    };
    let mut killed = start("first");
    while !project.path("cache").exists() && killed.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    killed.kill().unwrap();
    killed.wait().unwrap();

    for mut build in [start("first"), start("second")] {
        assert!(build.wait().unwrap().success());
    }
    assert!(project.files("first") == project.files("second"));
    assert_mentions(&project.succeed(COMPILE).stderr, &["compiled 0, cached 4"]);
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_a_warning() {
    let project = small_project();
    project.write("cache", "a file where the folder should be");
    assert_mentions(&project.succeed(COMPILE).stderr, &["compiled 4", "cannot write the cache", "FALCHION_CACHE"]);
}

#[test]
#[cfg(unix)]
fn a_full_disk_is_named_and_spoils_nothing() {
    let project = small_project();
    project.succeed("generate spec.yaml --out out");
    let before = project.files("out");
    let run = super::Run::of(&mut crate::disk::with_room(4096, &project.command(COMPILE)));
    assert!(!run.succeeded);
    assert_mentions(&run.stderr, &["cannot write the cache", "error: cannot write out/"]);
    let after = project.files("out");
    assert!(before.iter().all(|(path, bytes)| path.starts_with(".falchion-files") || after[path] == *bytes));
    let files = after.into_keys().chain(project.files("cache").into_keys());
    assert!(!files.into_iter().any(|path| path.to_string_lossy().contains(".tmp")), "a part of a file is left");

    project.succeed(COMPILE);
    project.succeed("generate spec.yaml --out fresh --compile");
    assert!(project.files("out") == project.files("fresh"));
}

#[test]
fn a_compile_error_gives_the_log_and_the_source() {
    let text = "extern \"C\" __global__ void broken() { undeclared(); }";
    let error = falchion_generator::__private::compile_cuda("broken", "sm_80", text).err().unwrap().to_string();
    assert_mentions(&error, &["could not compile broken", "broken.cu(1)", "undeclared"]);
    let saved = error.rsplit_once("saved as ").unwrap().1;
    assert_eq!(fs::read_to_string(saved).unwrap(), text);
    fs::remove_file(saved).unwrap();
}
