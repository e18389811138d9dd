//! The spec of a tuning's winners, which is kept beside its file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use falchion_core::path::with_added_extension;
use falchion_generator::Spec;

use super::Tuning;
use super::file::{failed, replace, target_of};
use crate::{Error, Instance, Kernel, Result, jit};

impl Tuning {
    /// Where the winners' spec of a tuning file is kept: `app.winners.yaml` for `app.tuning`. It needs the feature `jit`.
    pub fn spec_beside(path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match path.extension().is_some_and(|extension| extension == "tuning") {
            true => path.with_extension("winners.yaml"),
            false => with_added_extension(path, "winners.yaml"),
        }
    }

    /// As [`add_to_file`](Self::add_to_file), and makes `spec` a spec of the winners that the file then names: those
    /// that are among `kernels`, in that spec already, or shipped with falchion. It needs the feature `jit`.
    ///
    /// A run that is killed at any moment leaves a spec that has the file's kernels.
    ///
    /// # Errors
    /// As `add_to_file`, or if `spec` exists but is no spec, or cannot be written.
    pub fn add_to_files(&self, path: impl AsRef<Path>, spec: impl AsRef<Path>, kernels: &[&Kernel]) -> Result<Self> {
        let (path, spec) = (path.as_ref(), spec.as_ref());
        let target = target_of(spec).map_err(failed("write", spec))?;
        if target_of(path).is_ok_and(|other| other == target) {
            return Err(Error::Tuning(format!(
                "{} cannot be both the tuning and its spec; name two files",
                path.display()
            )));
        }
        self.add_in_turn(path, |before, after, write_tuning| {
            let earlier = read(spec)?;
            let known = kernels.iter().map(|kernel| kernel.instance()).chain(earlier.instances());
            let known = by_name(known.chain(crate::offers().map(|(_, instance)| instance)));
            let mut written = std::fs::read_to_string(spec).ok();
            let mut write_spec = |tunings: &[&Self]| {
                let entries = tunings.iter().flat_map(|tuning| &tuning.entries);
                let winners: Vec<_> = entries.filter_map(|entry| known.get(entry.kernel_name()).copied()).collect();
                let text = (!winners.is_empty()).then(|| Spec::yaml_for(winners));
                if let Some(text) = text.filter(|text| written.as_ref() != Some(text)) {
                    replace(&target, written.insert(text)).map_err(failed("write", spec))?;
                }
                Ok(())
            };
            write_spec(&[before, after])?;
            write_tuning()?;
            write_spec(&[after])
        })
    }

    /// Compiles those of its winners that are in `spec`, which need not exist, and that `is_present` denies.
    /// NVRTC is needed only if there are any. It needs the feature `jit`.
    ///
    /// # Errors
    /// [`Error::Tuning`] if the spec has a mistake, or NVRTC is missing.
    pub fn compile_winners(
        &self,
        spec: impl AsRef<Path>,
        is_present: impl Fn(&str) -> bool,
    ) -> Result<&'static [Kernel]> {
        let (path, spec) = (spec.as_ref(), read(spec.as_ref())?);
        let is_wanted = |instance: &&Instance| {
            let name = instance.to_string();
            self.entries.iter().any(|entry| entry.kernel_name() == name) && !is_present(&name)
        };
        let wanted: Vec<_> = spec.instances().iter().filter(is_wanted).cloned().collect();
        if wanted.is_empty() {
            return Ok(&[]);
        }
        let cannot = |error| Error::Tuning(format!("cannot compile the kernels of {}: {error}", path.display()));
        Ok(jit::compile_instances(&wanted).map_err(cannot)?.kernels())
    }
}

/// One that does not exist is empty.
fn read(path: &Path) -> Result<Spec> {
    let spec = path.exists().then(|| Spec::read(path)).transpose();
    Ok(spec.map_err(|error| Error::Tuning(format!("the winners' spec cannot be used: {error}")))?.unwrap_or_default())
}

fn by_name<'a>(instances: impl Iterator<Item = &'a Instance>) -> BTreeMap<String, &'a Instance> {
    instances.map(|instance| (instance.to_string(), instance)).collect()
}
