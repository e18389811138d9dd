//! A tuning together with the kernels that it names.

use std::path::Path;

use falchion::{Dispatcher, Kernel, Tuning};

use crate::Error;

/// What tuning found: the entries, and those of their kernels that a build may lack.
#[derive(Clone, Debug)]
pub struct Winners {
    pub(crate) tuning: Tuning,
    pub(crate) kernels: Vec<&'static Kernel>,
}

impl Winners {
    /// Reads a tuning file, and compiles from [the spec beside it](Tuning::spec_beside) the winners that
    /// `dispatcher` lacks. That needs NVRTC, if there are any, and is quick once they are in the cache.
    ///
    /// # Errors
    /// If a file cannot be read or has a mistake, or NVRTC is needed and missing.
    pub fn load(path: impl AsRef<Path>, dispatcher: &Dispatcher) -> Result<Self, Error> {
        Self::load_with_spec(&path, Tuning::spec_beside(&path), dispatcher)
    }

    /// The same with a spec that is kept elsewhere.
    ///
    /// # Errors
    /// As [`load`](Self::load).
    pub fn load_with_spec(
        path: impl AsRef<Path>,
        spec: impl AsRef<Path>,
        dispatcher: &Dispatcher,
    ) -> Result<Self, Error> {
        let tuning = Tuning::load(path)?;
        let kernels = tuning.compile_winners(spec, |name| dispatcher.kernel(name).is_some())?.iter().collect();
        Ok(Self { tuning, kernels })
    }

    /// The entries.
    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// The winners' kernels that are not built in.
    pub fn kernels(&self) -> &[&'static Kernel] {
        &self.kernels
    }

    /// Gives `dispatcher` the kernels, and adds the entries to any tuning that it follows.
    ///
    /// # Errors
    /// As [`Dispatcher::set_tuning`]. Nothing then changes.
    pub fn apply(&self, dispatcher: &mut Dispatcher) -> Result<(), Error> {
        let mut tuning = dispatcher.tuning().unwrap_or(&self.tuning).clone();
        tuning.add(&self.tuning)?;
        let mut changed = dispatcher.clone();
        self.kernels.iter().for_each(|kernel| changed.add_kernels(std::slice::from_ref(kernel)));
        changed.set_tuning(tuning)?;
        *dispatcher = changed;
        Ok(())
    }

    /// Adds the entries to a tuning file, which need not exist, and brings the spec beside it up to date.
    /// It returns all that the file then holds.
    ///
    /// # Errors
    /// As [`Tuning::add_to_files`].
    pub fn add_to_files(&self, path: impl AsRef<Path>) -> Result<Tuning, Error> {
        Ok(self.tuning.add_to_files(&path, Tuning::spec_beside(&path), &self.kernels)?)
    }
}
