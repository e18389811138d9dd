//! Reading and replacing tuning files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::{Tuning, text};
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 64 << 20;

impl Tuning {
    /// Reads a tuning file.
    ///
    /// # Errors
    /// [`Error::Tuning`] if it cannot be read, is over 64 MiB, has a mistake, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        text::parse(&read(path).map_err(failed("read", path))?, path.display())
    }

    /// Adds its entries to a file, which need not exist, and returns all that the file then holds.
    /// They replace the file's entries for the same problems; its others and its comments stay.
    ///
    /// The file is replaced atomically. Runs that add to it at once take turns, where folders can be locked.
    ///
    /// # Errors
    /// As [`load`](Self::load), or if the file is for another GPU or cannot be written. It is then unchanged.
    pub fn add_to_file(&self, path: impl AsRef<Path>) -> Result<Self> {
        self.add_in_turn(path.as_ref(), |_, _, write| write())
    }

    /// `around` is given the file's entries before and after, and what replaces the file. No other run
    /// adds to it meanwhile.
    pub(super) fn add_in_turn(
        &self,
        path: &Path,
        around: impl FnOnce(&Self, &Self, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<Self> {
        let target = target_of(path).map_err(failed("write", path))?;
        let folder = target.parent().unwrap_or(&target);
        fs::create_dir_all(folder).map_err(failed("write", path))?;
        // The file itself cannot hold the lock, since it is replaced.
        let _turn = File::open(folder).and_then(|folder| fs4::FileExt::lock(&folder).map(|()| folder));

        let present = match read(&target) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(failed("read", path))?,
        };
        let before = if present.trim().is_empty() { self.clone() } else { text::parse(&present, path.display())? };
        let mut all = before.clone();
        all.add_as(path.display(), self)?;
        around(&before, &all, &|| replace(&target, &all.to_string()).map_err(failed("write", path)))?;
        Ok(all)
    }
}

/// The file to replace, so that a link stays a link.
pub(super) fn target_of(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

pub(super) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Tuning(format!("cannot {verb} {}: {cause}", path.display()))
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    check_size(File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn check_size(bytes: usize) -> io::Result<()> {
    let too_large = || io::Error::other(format!("it is past the limit of {} MiB", MAX_FILE_BYTES >> 20));
    (bytes as u64 <= MAX_FILE_BYTES).then_some(()).ok_or_else(too_large)
}

/// A reader sees the old file or the new one, never a part.
pub(super) fn replace(path: &Path, text: &str) -> io::Result<()> {
    check_size(text.len())?;
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (folder, create) = (path.parent().unwrap_or(path), |temporary: &Path| File::create_new(temporary));
    let mut temporary = tempfile::Builder::new().prefix(".tuning-").make_in(folder, create)?;
    temporary.write_all(text.as_bytes())?;
    old.map_or(Ok(()), |old| temporary.as_file().set_permissions(old.permissions()))?;
    temporary.as_file().sync_all()?;
    Ok(temporary.persist(path).map(drop)?)
}
