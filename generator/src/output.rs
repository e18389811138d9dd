//! Writing a folder of generated files without harming anything else in it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Component, Path};

use crate::Error;

/// Lists the files that are the generator's to replace or remove.
const LEDGER: &str = ".falchion-files";

/// Contents by path inside the folder.
pub(crate) type Files<'a> = BTreeMap<String, Cow<'a, [u8]>>;

/// Makes the generator's files in `folder` exactly `files`. Unchanged files keep their times.
pub(crate) fn sync(folder: &Path, files: &Files<'_>) -> Result<(), Error> {
    let ledger = folder.join(LEDGER);
    let listed = match fs::read_to_string(&ledger) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        listed => listed.map_err(Error::io("read", &ledger))?,
    };
    let is_inside = |name: &&str| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    let owned: BTreeSet<_> = listed.lines().filter(|name| !name.is_empty()).filter(is_inside).collect();
    let wanted: BTreeSet<_> = files.keys().map(String::as_str).collect();

    for name in wanted.difference(&owned) {
        let path = folder.join(name);
        if path.exists() && !holds(&path, &files[*name]) {
            let cause = io::Error::other("the generator did not write it; move it, or choose another folder");
            return Err(Error::io("replace", &path)(cause));
        }
    }
    // New files are listed before they exist and stale ones until they are gone, so that a run which
    // is cut short leaves nothing that the next one disowns.
    let record = |names: &BTreeSet<&str>| {
        write_if_changed(&ledger, names.iter().flat_map(|name| [name, "\n"]).collect::<String>().as_bytes())
    };
    record(&(&owned | &wanted))?;
    for (name, contents) in files {
        write_if_changed(&folder.join(name), contents)?;
    }
    for name in owned.difference(&wanted) {
        let path = folder.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(Error::io("remove", &path)(error)),
            _ => {}
        }
        if let Some(subfolder) = path.parent().filter(|parent| *parent != folder) {
            // This fails, as it should, while anything is left in the subfolder.
            let _ = fs::remove_dir(subfolder);
        }
    }
    record(&wanted)
}

fn holds(path: &Path, contents: &[u8]) -> bool {
    fs::read(path).is_ok_and(|present| present == contents)
}

pub(crate) fn write_if_changed(path: &Path, contents: &[u8]) -> Result<(), Error> {
    if holds(path, contents) { Ok(()) } else { write_atomically(path, contents).map_err(Error::io("write", path)) }
}

/// A reader sees the old file or the new one, never a part.
pub(crate) fn write_atomically(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new(""));
    fs::create_dir_all(folder)?;
    // Unlike tempfile's own files, these get the usual permissions, which a shared cache needs.
    let mut file = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
    file.as_file_mut().write_all(contents)?;
    file.persist(path)?;
    Ok(())
}
