//! Names of files.

use std::path::{Path, PathBuf};

/// What Rust 1.91 has as `Path::with_added_extension`.
pub fn with_added_extension(path: &Path, extension: &str) -> PathBuf {
    let Some(mut name) = path.file_name().map(ToOwned::to_owned) else { return path.to_owned() };
    name.push(format!(".{extension}"));
    path.with_file_name(name)
}
