//! For falchion's own crates, which pin this one's exact version. Anything here may change.

use std::io;
use std::path::Path;

use falchion_core::path::with_added_extension;
use falchion_core::{Binary, Extent, Helper, Instance, Resources};

#[cfg(feature = "cli")]
pub use crate::cli::main;
use crate::compile::{Compiler, inflate};
pub use crate::expression::{Estimate, Expression, ExpressionError, Function, Input, Step};
use crate::family::design;
use crate::kernel_set::KernelSet;
use crate::nvrtc::Nvrtc;
use crate::resolve::{Draft, resolve};
use crate::{Build, Error, Spec, build, output, parallel, register};

/// The library's build script: compiles `<specs>/<feature>.yaml` for each enabled cargo feature into
/// `kernels.rs`, and lists every feature's instances in `offers.rs`.
pub fn build_library(specs: &Path) -> Result<(), Error> {
    println!("cargo::rerun-if-changed={}", specs.display());
    if specs.is_file() {
        let cause = "git made the symbolic link a plain file; clone again with `git -c core.symlinks=true clone`";
        return Err(Error::io("read the folder", specs)(io::Error::other(cause)));
    }
    let files = specs.read_dir().and_then(|files| files.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = files.map_err(Error::io("read the folder", specs))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    paths.sort();

    let enabled = std::env::var("CARGO_CFG_FEATURE").unwrap_or_default();
    let (mut build, mut offered) = (Build::new().spare_rustdoc(), Vec::new());
    for path in paths {
        let feature = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if enabled.split(',').any(|candidate| candidate == feature) {
            build = build.spec(&path);
        }
        offered.push((feature, Spec::read(&path)?));
    }
    let offers =
        offered.iter().flat_map(|(feature, spec)| spec.instances().iter().map(|instance| (&**feature, instance)));
    output::write_if_changed(&build::out_dir()?.join("offers.rs"), register::offers(offers).as_bytes())?;
    build.compile("kernels")
}

/// The kernels with which the profiler measures a GPU's ceilings.
pub mod ceiling {
    pub use falchion_core::Arch;
    pub use falchion_core::params::Repetition;

    pub use crate::ceiling::{Activity, Probe, probes, source};
}

/// Uncompressed code.
pub struct Code {
    /// With no trailing NUL.
    pub ptx: Vec<u8>,
    /// An ELF image.
    pub cubin: Vec<u8>,
}

/// Compiles any CUDA source for a target such as `sm_80`, through the cache.
pub fn compile_cuda(name: &str, target: &str, text: &str) -> Result<Code, Error> {
    let entry = Compiler::new()?.compile(name, target, text)?;
    Ok(Code { ptx: inflate(&entry.ptx_lzma), cubin: inflate(&entry.cubin_lzma) })
}

/// For a build script: writes the compressed code of any CUDA source to `<name>.<target>.ptx` and `.cubin` in `OUT_DIR`.
pub fn build_cuda(name: &str, target: &str, text: &str) -> Result<(), Error> {
    let entry = match std::env::var_os("DOCS_RS") {
        Some(_) => None,
        None => Some(Compiler::new()?.compile(&format!("profiler_{name}"), target, text)?),
    };
    let (ptx, cubin) = entry.map(|entry| (entry.ptx_lzma, entry.cubin_lzma)).unwrap_or_default();
    let stem = build::out_dir()?.join(format!("{name}.{target}"));
    output::write_if_changed(&with_added_extension(&stem, "ptx"), &ptx)?;
    output::write_if_changed(&with_added_extension(&stem, "cubin"), &cubin)
}

/// The legal instance that is `like` but for these warps and stages, with what it needs at launch.
/// `None` chooses them as `auto` does in a spec.
pub fn complete(like: &Instance, warps: Option<Extent>, stages: Option<u32>) -> Option<(Instance, Resources)> {
    let Instance {
        kind,
        conv_kind,
        arch,
        family,
        types,
        weights,
        scales,
        layouts,
        tile,
        cluster,
        schedule,
        accumulation,
        ..
    } = *like;
    let (family, epilogue) = (Some(family), like.epilogue.clone());
    let draft = Draft {
        kind,
        conv_kind,
        arch,
        family,
        types,
        layouts,
        tile,
        warps,
        cluster,
        stages,
        schedule,
        weights,
        scales,
        accumulation,
        epilogue,
    };
    let instance = resolve(&draft).ok()?;
    let resources = design(&instance).resources();
    Some((instance, resources))
}

/// Renders `instance` and its helpers, and gives the length of their sources.
pub fn rendered_bytes(instance: &Instance) -> usize {
    let set = KernelSet::render(std::slice::from_ref(instance), std::num::NonZeroUsize::MIN);
    set.units().map(|unit| unit.source.text.len()).sum()
}

/// The NVRTC in use, as `FALCHION_NVRTC` would name it; `None` if the system's loader found it.
pub fn nvrtc_library() -> Result<Option<&'static Path>, Error> {
    Ok(Some(Nvrtc::shared()?.library()).filter(|path| path.is_absolute()))
}

/// Instances compiled in memory.
pub struct Compiled {
    set: KernelSet,
    /// How many kernels, helpers included, were not in the cache.
    pub compiled_count: usize,
    /// Spills, ptxas's notes, and trouble with the cache.
    pub warnings: Vec<String>,
}

/// What registration code would say about one instance.
pub struct KernelParts<'a> {
    /// The instance.
    pub instance: &'a Instance,
    /// What it needs at launch.
    pub resources: Resources,
    /// Its own code, then that of its split-K reduction and repack helpers.
    pub binaries: [Binary<'a>; 3],
    /// Those that only some instances have.
    pub helpers: [Option<Binary<'a>>; Helper::COUNT],
}

impl Compiled {
    /// Renders and compiles `instances`, through the cache.
    pub fn new(instances: &[Instance]) -> Result<Self, Error> {
        let (compiler, jobs) = (Compiler::new()?, parallel::default_jobs());
        let mut set = KernelSet::render(instances, jobs);
        set.compile(&compiler, jobs, || {})?;
        let warnings = set.warnings().into_iter().chain(compiler.cache_warning()).collect();
        Ok(Self { set, compiled_count: compiler.compiled_count(), warnings })
    }

    /// The kernels, in the order of the instances.
    pub fn kernels(&self) -> impl Iterator<Item = KernelParts<'_>> {
        let binary = |index| {
            let unit = self.set.unit(index);
            let (code, usage) = unit.code.zip(unit.usage()).expect("`new` compiled the set");
            Binary {
                entry: &unit.source.entry,
                cubin: &code.cubin_lzma,
                ptx: unit.embedded_ptx(),
                registers: usage.registers,
                spill_bytes: usage.spill_bytes,
                nvrtc_version: self.set.nvrtc_version,
            }
        };
        self.set.members.iter().map(move |member| KernelParts {
            instance: &member.instance,
            resources: member.resources,
            binaries: [member.main, member.reduction, member.repack].map(binary),
            helpers: member.helpers.map(|helper| helper.map(binary)),
        })
    }
}
