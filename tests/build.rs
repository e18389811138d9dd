//! Builds a spec as a user's crate does, and embeds the fuzzers' samples so that their binary works alone.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// A parser, and a file or a folder of what it reads, besides its folder in `fuzz/corpus`.
const SHIPPED: &[(&str, &str)] = &[
    ("spec", "../specs"),
    ("suite", "../profiler/suites"),
    ("tuning", "host/library/version-1.tuning"),
    ("tuning", "host/surface/version-1.tuning"),
    ("spec", "host/surface/version-1.yaml"),
];

fn files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(listing) => listing.flatten().flat_map(|entry| files(&entry.path())).collect(),
        Err(_) => vec![path.into()],
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let corpus: Vec<_> = fs::read_dir("fuzz/corpus")?.flatten().map(|folder| folder.path()).collect();
    let corpus = corpus.iter().filter_map(|folder| Some((folder.file_name()?.to_str()?, folder.to_str()?)));
    let mut samples = Vec::new();
    for (parser, path) in corpus.chain(SHIPPED.iter().copied()) {
        println!("cargo::rerun-if-changed={path}");
        for file in files(path.as_ref()) {
            samples.push(format!("({parser:?}, include_bytes!({:?})),\n", std::path::absolute(file)?));
        }
    }
    samples.sort();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("samples.rs"), format!("&[\n{}]", samples.concat()))?;
    Ok(falchion_generator::Build::new().spec("host/generator/own_spec.yaml").deny_warnings().compile("own_spec")?)
}
