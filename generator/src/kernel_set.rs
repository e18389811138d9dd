//! A spec's instances with their sources and, once compiled, their code.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use falchion_core::{Helper, Instance, Resources};

use crate::cache::Entry;
use crate::compile::Compiler;
use crate::ptxas::Usage;
use crate::render::Source;
use crate::{Error, family, helper, parallel};

pub(crate) struct KernelSet {
    pub(crate) members: Vec<Member>,
    /// One for each member, in their order, and then the helpers that they share.
    sources: Vec<Source>,
    /// One for each source, or none before `compile`.
    code: Vec<Entry>,
    /// 1000 × major + 10 × minor, or 0 before `compile`.
    pub(crate) nvrtc_version: u32,
}

/// An instance, and the indices among [`KernelSet::units`] of what it launches.
pub(crate) struct Member {
    pub(crate) instance: Instance,
    pub(crate) resources: Resources,
    pub(crate) main: usize,
    pub(crate) reduction: usize,
    pub(crate) repack: usize,
    pub(crate) helpers: [Option<usize>; Helper::COUNT],
}

/// One CUDA source with one kernel in it.
pub(crate) struct Unit<'a> {
    pub(crate) source: &'a Source,
    pub(crate) code: Option<&'a Entry>,
    pub(crate) is_helper: bool,
}

impl KernelSet {
    pub(crate) fn render(instances: &[Instance], jobs: NonZeroUsize) -> Self {
        let render = |instance: &Instance| Ok(family::design(instance).sources());
        let Ok::<_, std::convert::Infallible>(rendered) = parallel::try_map(instances, jobs, render);
        let (mut sources, reductions): (Vec<_>, Vec<_>) = rendered.into_iter().unzip();

        let mut helpers = BTreeMap::new();
        let mut share = |helper: Source| {
            *helpers.entry(helper.entry.clone()).or_insert_with(|| {
                sources.push(helper);
                sources.len() - 1
            })
        };
        let mut repacks = BTreeMap::new();
        let members = instances.iter().zip(reductions).enumerate().map(|(main, (instance, reduction))| Member {
            instance: instance.clone(),
            resources: family::design(instance).resources(),
            main,
            reduction: share(reduction),
            repack: *repacks.entry(instance.arch).or_insert_with(|| share(helper::repack(instance.arch))),
            helpers: std::array::from_fn(|index| helper::optional(instance, Helper::ALL[index]).map(&mut share)),
        });
        Self { members: members.collect(), sources, code: Vec::new(), nvrtc_version: 0 }
    }

    /// Calls `done` after each unit.
    pub(crate) fn compile(
        &mut self,
        compiler: &Compiler,
        jobs: NonZeroUsize,
        done: impl Fn() + Sync,
    ) -> Result<(), Error> {
        self.code = compiler.compile_all(&self.sources, jobs, done)?;
        self.nvrtc_version = compiler.nvrtc_version();
        Ok(())
    }

    pub(crate) fn unit(&self, index: usize) -> Unit<'_> {
        Unit { source: &self.sources[index], code: self.code.get(index), is_helper: index >= self.members.len() }
    }

    pub(crate) fn units(&self) -> impl ExactSizeIterator<Item = Unit<'_>> {
        (0..self.sources.len()).map(|index| self.unit(index))
    }

    /// Each spill and ptxas note, after its kernel's name.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let warnings = self.units().flat_map(|unit| {
            let warnings = unit.usage().unwrap_or_default().warnings;
            warnings.into_iter().map(move |warning| format!("{}: {warning}", unit.source.entry))
        });
        warnings.collect()
    }
}

impl<'a> Unit<'a> {
    /// The compressed PTX that a program carries: none where the cubin serves every GPU that can run the kernel.
    pub(crate) fn embedded_ptx(&self) -> &'a [u8] {
        let arch = self.source.arch;
        let runs_on_later_gpus = arch.runs_on(arch.compute_capability() + 10);
        self.code.filter(|_| runs_on_later_gpus).map_or(&[], |code| &code.ptx_lzma)
    }

    pub(crate) fn usage(&self) -> Option<Usage> {
        self.code.map(|code| Usage::from_log(&code.log))
    }

    /// The file's path inside the output folder.
    pub(crate) fn path(&self, extension: &str) -> String {
        format!("{}{}.{extension}", if self.is_helper { "helpers/" } else { "" }, self.source.entry)
    }

    /// The path of the compressed code that registration embeds.
    pub(crate) fn embedded_path(&self, extension: &str) -> String {
        format!("embedded/{}.{extension}.lzma", self.source.entry)
    }
}
