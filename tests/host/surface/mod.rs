//! What is public, and so a promise. A snapshot may gain lines in any release, but loses or changes one only in a
//! breaking release. The files of version 1 are never edited: every later version must open them.

mod generator;
mod items;
mod profiler;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use falchion::DataType::{F16, F32};
use falchion::{
    Blas3, Choice, Conv, ConvShape, Device, Diagonal, Fill, Gemm, GroupRows, GroupedGemm, Kind, Layout, Matrix,
    MatrixMut, Operation, Shape, Side, SparseMatrix, Tuning,
};
use falchion_generator::Spec;
use serde_json::Value;

fn joined(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| line + "\n").collect()
}

fn json(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn list(folder: &str, module: &str) -> String {
    joined(items::list(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder).join("src"), module))
}

#[test]
fn rust_items() {
    insta::assert_snapshot!("library", list("library", "lib"));
    insta::assert_snapshot!("library_jit", list("library", "jit"));
    insta::assert_snapshot!("generator", list("generator", "lib"));
    insta::assert_snapshot!("roofline", list("profiler/roofline", "lib"));
    insta::assert_snapshot!("tuner", list("profiler/tuner", "lib"));
    assert_eq!(list("profiler", "lib"), "", "the profiler is a command");
}

#[test]
fn cargo_features() {
    let metadata = json(Command::new(env!("CARGO")).args(["metadata", "--format-version=1", "--no-deps", "--offline"]));
    let published = metadata["packages"].as_array().unwrap().iter().filter(|package| package["publish"].is_null());
    let features = published.flat_map(|package| {
        package["features"].as_object().unwrap().iter().map(|(feature, enables)| {
            let enables = if feature == "default" { format!(" = {enables}") } else { String::new() };
            format!("{}/{feature}{enables}", package["name"].as_str().unwrap())
        })
    });
    insta::assert_snapshot!("features", joined(features.collect::<BTreeSet<_>>()));
}

/// Every key in `schema`, and every word that one may have.
fn keys(schema: &Value, path: &str, found: &mut BTreeSet<String>) {
    let members: Vec<_> = match schema {
        Value::Object(members) => members.iter().map(|(name, member)| (name.as_str(), member)).collect(),
        Value::Array(members) => members.iter().map(|member| ("", member)).collect(),
        _ => return,
    };
    for (name, member) in members {
        match (name, member) {
            ("properties", Value::Object(properties)) => properties.iter().for_each(|(key, schema)| {
                found.insert(format!("{path}/{key}"));
                keys(schema, &format!("{path}/{key}"), found);
            }),
            ("enum", Value::Array(words)) => found.extend(words.iter().map(|word| format!("{path} = {word}"))),
            ("const", word) => found.extend([format!("{path} = {word}")]),
            _ => keys(member, path, found),
        }
    }
}

#[test]
fn spec_keys() {
    let mut found = BTreeSet::new();
    keys(&json(Command::new(env!("CARGO_BIN_EXE_generator-under-test")).arg("schema")), "", &mut found);
    insta::assert_snapshot!("spec_keys", joined(found));
}

#[test]
fn a_version_1_spec_still_names_the_same_kernels() {
    let spec = Spec::parse("version-1.yaml", include_str!("version-1.yaml")).unwrap();
    assert_eq!(spec.dropped(), []);
    insta::assert_snapshot!("kernel_names", joined(spec.instances().iter().map(ToString::to_string)));
    let kinds: BTreeSet<Kind> = spec.instances().iter().map(|instance| instance.kind).collect();
    assert_eq!(kinds.len(), 9);
}

/// Programs and tuning files name kernels, so a set may gain them but not lose them.
#[test]
fn each_feature_keeps_its_kernels() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).join("../specs").read_dir().unwrap();
    let paths = files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("yaml".as_ref()));
    let mut kernels = BTreeSet::new();
    for path in paths {
        let (feature, spec) = (path.file_stem().unwrap().display(), Spec::read(&path).unwrap());
        kernels.extend(spec.instances().iter().map(|instance| format!("{feature}: {instance}")));
    }
    insta::assert_snapshot!("shipped_kernels", joined(kernels));
}

#[test]
fn a_version_1_tuning_still_knows_each_kind_of_operation() {
    let tuning: Tuning = include_str!("version-1.tuning").parse().unwrap();
    let row = |rows, columns| Shape::new(rows, columns, Layout::Row);
    let (input, output) = (|shape| Matrix::placeholder(F32, shape), |shape| MatrixMut::placeholder(F32, shape));
    let (square, wide) = (|| input(row(64, 64)), || input(row(64, 96)));
    let product = || Gemm::new(square(), wide(), output(row(64, 96)));
    let stack = || Gemm::new(square(), input(row(64, 96).batched(2, 64 * 96)), output(row(64, 96)));
    let half = |shape| Matrix::placeholder(F16, shape);
    let sparse = SparseMatrix::placeholder(F16, 64, 64);
    let image = ConvShape::new(2, [9, 11], 6, 4, [3, 2]).stride([2, 1]).padding([1, 0]).dilation([1, 2]).groups(2);
    let volume = ConvShape::new(1, [4, 5, 6], 8, 16, [1, 2, 3]);
    let ([x, w, y], [x3, w3, y3]) = (image.matrices().unwrap(), volume.matrices().unwrap());

    #[track_caller]
    fn check(tuning: &Tuning, kernel: &str, operation: &impl Operation) {
        let mut today = Tuning::new(&Device::h100());
        today.record(operation, Choice::default().kernel(&falchion::kernels()[0]), 1.0).unwrap();
        assert_eq!(
            tuning.get(operation).map(|entry| entry.kernel_name()),
            Some(kernel),
            "it is now written as\n{today}"
        );
    }
    check(&tuning, "gemm", &product());
    check(&tuning, "spgemm", &Gemm::sparse(sparse, half(row(64, 96)), output(row(64, 96))));
    check(&tuning, "fprop", &Conv::fprop(image, input(x), input(w), output(y)));
    check(&tuning, "dgrad", &Conv::dgrad(image, input(y), input(w), output(x)));
    check(&tuning, "wgrad", &Conv::wgrad(volume, input(y3), input(x3), output(w3)));
    check(&tuning, "rank_k", &Blas3::rank_k(Fill::Lower, wide(), output(row(64, 64))));
    check(&tuning, "rank_2k", &Blas3::rank_2k(Fill::Upper, wide(), wide(), output(row(64, 64))));
    check(
        &tuning,
        "trmm",
        &Blas3::trmm(Side::Left, Fill::Lower, Diagonal::Unit, square(), wide(), output(row(64, 96))),
    );
    check(&tuning, "symm", &Blas3::symm(Side::Right, Fill::Upper, square(), square(), output(row(64, 64))));
    check(&tuning, "listed", &GroupedGemm::listed([product(), product()]));
    check(&tuning, "stacked", &GroupedGemm::stacked(stack(), GroupRows::Counts(&[24, 40])));
}
