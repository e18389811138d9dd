//! Specs compiled at run time, through the same cache as build scripts use.
//!
//! This needs NVRTC on the machine that runs the program, but no GPU.
//!
//! ```no_run
//! let compiled = falchion::jit::compile_file("sweep.yaml")?;
//! for kernel in compiled.kernels() {
//!     println!("{}: {} registers", kernel.name(), kernel.registers());
//! }
//! for dropped in compiled.dropped() {
//!     println!("{dropped}");
//! }
//! # Ok::<(), falchion::jit::Error>(())
//! ```

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use falchion_generator::__private as generator;
use falchion_generator::Spec;
pub use falchion_generator::{Dropped, Error, Mistake};

use crate::manifest::Binary;
use crate::{Extent, Instance, Kernel};

/// A spec's kernels, and what was left out of its sweeps.
#[derive(Clone, Debug)]
pub struct Compiled {
    kernels: &'static [Kernel],
    dropped: Vec<Dropped>,
    warnings: Vec<String>,
    compiled_count: usize,
}

impl Compiled {
    /// The kernels, which last as long as the process. The same instances again give the same slice.
    pub fn kernels(&self) -> &'static [Kernel] {
        self.kernels
    }

    /// The illegal combinations, each with its reason.
    pub fn dropped(&self) -> &[Dropped] {
        &self.dropped
    }

    /// A line for each kernel that spills or has its MMAs serialised, and for an unwritable cache.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// How many sources were not in the cache, counting the helpers that kernels share.
    pub fn compiled_count(&self) -> usize {
        self.compiled_count
    }
}

/// Compiles the spec at `path`, on one thread a core.
///
/// # Errors
///
/// If the file cannot be read or has mistakes, or NVRTC is missing or refuses a kernel.
pub fn compile_file(path: impl AsRef<Path>) -> Result<Compiled, Error> {
    compile(&Spec::read(path)?)
}

/// Compiles a spec's YAML text.
///
/// # Errors
///
/// If the text has mistakes, or NVRTC is missing or refuses a kernel.
pub fn compile_text(text: &str) -> Result<Compiled, Error> {
    compile(&Spec::parse("<spec>", text)?)
}

fn compile(spec: &Spec) -> Result<Compiled, Error> {
    Ok(Compiled { dropped: spec.dropped().to_vec(), ..compile_instances(spec.instances())? })
}

/// For falchion's own tuner: compiles instances that the generator has found legal.
#[doc(hidden)]
pub fn compile_instances(instances: &[Instance]) -> Result<Compiled, Error> {
    let code = generator::Compiled::new(instances)?;
    Ok(Compiled {
        kernels: Interned::lock().kernels(instances, &code),
        dropped: Vec::new(),
        warnings: code.warnings,
        compiled_count: code.compiled_count,
    })
}

/// For falchion's own tuner: a kernel with no code, which can be planned but not loaded. It is `like` but for these
/// warps and stages, which `None` chooses as `auto` does in a spec. There is none if that breaks a rule.
#[doc(hidden)]
pub fn sketch(like: &Instance, warps: Option<Extent>, stages: Option<u32>) -> Option<&'static Kernel> {
    let (instance, resources) = generator::complete(like, warps, stages)?;
    let mut interned = Interned::lock();
    let kernel = interned.sketches.entry(instance).or_insert_with_key(|instance| {
        let entry = instance.to_string().leak();
        let none = Binary { entry, cubin: &[], ptx: &[], registers: 0, spill_bytes: 0, nvrtc_version: 0 };
        let none = &*Box::leak(Box::new(none));
        #[expect(unsafe_code)]
        // SAFETY: the resources are the instance's own, and there is no code to run.
        Box::leak(Box::new(unsafe {
            Kernel::new(instance.clone(), resources, none, none, none, [Some(none); falchion_core::Helper::COUNT])
        }))
    });
    Some(kernel)
}

/// Kernels are `'static`, so they are leaked, but each only once. A process has one NVRTC and one set
/// of templates, so a symbol always stands for the same code.
struct Interned {
    binaries: BTreeMap<&'static str, &'static Binary>,
    sets: BTreeMap<Vec<Instance>, &'static [Kernel]>,
    sketches: BTreeMap<Instance, &'static Kernel>,
}

impl Interned {
    fn lock() -> MutexGuard<'static, Self> {
        static INTERNED: Mutex<Interned> =
            Mutex::new(Interned { binaries: BTreeMap::new(), sets: BTreeMap::new(), sketches: BTreeMap::new() });
        INTERNED.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn kernels(&mut self, instances: &[Instance], code: &generator::Compiled) -> &'static [Kernel] {
        if let Some(kernels) = self.sets.get(instances) {
            return kernels;
        }
        let kernels = code.kernels().map(|parts| {
            let [main, reduction, repack] = parts.binaries.map(|binary| self.binary(&binary));
            let helpers = parts.helpers.map(|helper| helper.map(|binary| self.binary(&binary)));
            #[expect(unsafe_code)]
            // SAFETY: the generator has just made these of the instance.
            unsafe {
                Kernel::new(parts.instance.clone(), parts.resources, main, reduction, repack, helpers)
            }
        });
        let kernels = &*Box::leak(kernels.collect());
        self.sets.insert(instances.to_vec(), kernels);
        kernels
    }

    fn binary(&mut self, parts: &falchion_core::Binary<'_>) -> &'static Binary {
        if let Some(binary) = self.binaries.get(parts.entry) {
            return binary;
        }
        let binary = &*Box::leak(Box::new(Binary {
            entry: Box::leak(parts.entry.into()),
            cubin: Box::leak(parts.cubin.into()),
            ptx: Box::leak(parts.ptx.into()),
            ..*parts
        }));
        self.binaries.insert(binary.entry, binary);
        binary
    }
}
