//! NVIDIA's pinned NVRTC wheel, installed by pip into the cache.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;

use crate::cache;

const PACKAGE: &str = "nvidia-cuda-nvrtc";
/// CUDA 13.0: a driver cannot load PTX from an NVRTC newer than itself.
const VERSION: &str = "13.0.88";
/// SHA-256 of the wheels for Linux x86-64, Linux AArch64 and Windows x86-64.
const HASHES: &[&str] = &[
    "ad9b6d2ead2435f11cbb6868809d2adeeee302e9bb94bcf0539c7a40d80e8575",
    "d27f20a0ca67a4bb34268a5e951033496c5b74870b868bacd046b1b8e0c3267b",
    "6bcd4e7f8e205cbe644f5a98f2f799bef9556fefc89dd786e79a16312ce49872",
];
const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

fn folder_name() -> String {
    format!("nvrtc-{VERSION}-{}", std::env::consts::ARCH)
}

/// The folder of the unpacked wheel. One fetched earlier is used even without the feature.
pub(super) fn wheel() -> Result<PathBuf, String> {
    let name = folder_name();
    let roots = cache::roots();
    // Moving the cache is no reason to download again.
    let places = roots.iter().cloned().chain(cache::default_root());
    let fetched_earlier = places.map(|root| root.join(&name)).find(|folder| folder.is_dir());
    if let Some(fetched) = fetched_earlier {
        return Ok(fetched);
    }
    let by_hand = format!(
        "Or run `{PYTHON} -m pip install --target DIR {PACKAGE}=={VERSION}` and set {}=DIR.",
        super::find::VARIABLE
    );
    if !cfg!(feature = "fetch-nvrtc") {
        return Err(format!(
            "To let the build fetch it (90 MB, once), run:\n\n    cargo add falchion --features fetch-nvrtc\n\n{by_hand}"
        ));
    }
    let Some((root, lock)) = roots.iter().find_map(|root| Some((root, lock(root, &name).ok()?))) else {
        return Err(format!("No cache folder to fetch it into is writable: set {} to one. {by_hand}", cache::VARIABLE));
    };
    let folder = root.join(&name);
    // Another build may have fetched it while this one waited for the lock.
    if !folder.is_dir() {
        if lock.is_some() {
            remove_scratch(root);
        }
        install(Command::new(PYTHON), root, &folder)
            .map_err(|why| format!("Fetching it failed: {why}\nMend that and try again. {by_hand}"))?;
    }
    Ok(folder)
}

/// Saves a second build the download. The system releases it when the process ends, however it ends.
/// `None` where the file system has no locks.
fn lock(root: &Path, name: &str) -> io::Result<Option<File>> {
    fs::create_dir_all(root)?;
    let file = File::create(root.join(format!("{name}.lock")))?;
    match fs4::FileExt::lock(&file) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        locked => locked.map(|()| Some(file)),
    }
}

/// Starts the name of a folder that pip is filling.
fn scratch_prefix() -> String {
    format!(".{}-", folder_name())
}

/// Removes what interrupted fetches left. Only the lock's holder knows that none is under way.
fn remove_scratch(root: &Path) {
    for entry in root.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(&scratch_prefix()) {
            // What stays, such as another user's, only takes room.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

/// Holds each file's length against pip's record. Loading a library that was cut short kills the process.
pub(super) fn check(folder: &Path) -> Result<(), String> {
    let record = folder.join(format!("{}-{VERSION}.dist-info/RECORD", PACKAGE.replace('-', "_")));
    let record = fs::read_to_string(&record).map_err(|error| format!("cannot read {}: {error}", record.display()))?;
    for (file, _hash, bytes) in record.lines().filter_map(|line| line.split(',').collect_tuple()) {
        let found = folder.join(file).metadata().map_or(0, |metadata| metadata.len());
        if bytes.parse().is_ok_and(|bytes: u64| bytes != found) {
            return Err(format!("{file} has {found} bytes, not {bytes}"));
        }
    }
    Ok(())
}

/// `folder` appears by a rename, so it is never there in part.
fn install(mut python: Command, root: &Path, folder: &Path) -> io::Result<()> {
    eprintln!("fetching NVRTC {VERSION} (90 MB) into {}", folder.display());
    let scratch = tempfile::TempDir::with_prefix_in(scratch_prefix(), root)?;
    let (requirements, unpacked) = (scratch.path().join("requirements.txt"), scratch.path().join("wheel"));
    let hashes: String = HASHES.iter().map(|hash| format!(" --hash=sha256:{hash}")).collect();
    fs::write(&requirements, format!("{PACKAGE}=={VERSION}{hashes}\n"))?;
    let pip = python
        .args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input", "--no-cache-dir"])
        .args(["--no-user", "--no-deps", "--only-binary=:all:", "--require-hashes", "--requirement"])
        .arg(&requirements)
        .arg("--target")
        .arg(&unpacked)
        .env("PIP_REQUIRE_VIRTUALENV", "false")
        .stdin(Stdio::null())
        .output()
        .map_err(|error| io::Error::other(format!("cannot run {PYTHON}: {error}")))?;
    if !pip.status.success() {
        return Err(io::Error::other(format!("pip said: {}", String::from_utf8_lossy(&pip.stderr).trim())));
    }
    fs::rename(unpacked, folder).or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn only_an_interrupted_fetch_is_removed() {
        let root = tempfile::tempdir().unwrap();
        let folders = [scratch_prefix() + "abc", folder_name(), "kernels-v2".into()].map(|name| root.path().join(name));
        folders.iter().for_each(|folder| fs::create_dir_all(folder.join("inner")).unwrap());
        remove_scratch(root.path());
        assert_eq!(folders.map(|folder| folder.exists()), [false, true, true]);
    }

    #[test]
    fn a_file_that_was_cut_short_is_named() {
        let wheel = tempfile::tempdir().unwrap();
        let about = wheel.path().join(format!("nvidia_cuda_nvrtc-{VERSION}.dist-info"));
        fs::create_dir(&about).unwrap();
        fs::write(about.join("RECORD"), "library.so,sha256=x,5\r\nRECORD,,\r\n").unwrap();
        fs::write(wheel.path().join("library.so"), "whole").unwrap();
        assert_eq!(check(wheel.path()), Ok(()));
        fs::write(wheel.path().join("library.so"), "who").unwrap();
        assert_eq!(check(wheel.path()), Err("library.so has 3 bytes, not 5".into()));
    }

    #[test]
    fn a_wheel_with_another_hash_leaves_nothing() {
        let (index, root) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(index.path().join(format!("nvidia_cuda_nvrtc-{VERSION}-py3-none-any.whl")), "not NVIDIA's").unwrap();
        let mut python = Command::new(PYTHON);
        python.env("PIP_NO_INDEX", "1").env("PIP_FIND_LINKS", index.path());
        let error = install(python, root.path(), &root.path().join("nvrtc")).unwrap_err().to_string();
        assert!(error.contains(HASHES[0]), "{error}");
        assert_eq!(root.path().read_dir().unwrap().count(), 0);
    }
}
