//! Which kernels a problem selects, and why it selects none.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use falchion::{Extent, Instance, Kernel, Kind, Layout};

use super::names::{self, Names};
use super::space::Space;
use crate::argument::{Problem, Value};
use crate::cli::flags::{Flags, SelectFlags};
use crate::cli::words::Named;
use crate::kind::{OperationKind, Refusal, Work, tile};
use crate::table::read_text;
use crate::text;
use crate::worker::backend::Catalog;

/// A kernel that was built or could be.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its parameters.
    pub instance: &'static Instance,
    /// What it answers to.
    pub names: Names,
    /// Its tile arguments.
    pub cells: Vec<(&'static str, Value)>,
    /// What the name filters make of it.
    by_name: Result<(), Refusal>,
    /// The layout of D in the CUTLASS kernel that it stands in for.
    output: Option<Layout>,
}

impl Entry {
    /// A kernel that no name filter has judged.
    pub fn of(kernel: &'static Kernel) -> Self {
        Self::new(kernel.instance(), Some(kernel.instruction()))
    }

    fn new(instance: &'static Instance, instruction: Option<Extent>) -> Self {
        Self {
            instance,
            names: Names::new(instance, instruction),
            cells: tile::describe(instance, instruction),
            by_name: Ok(()),
            output: None,
        }
    }

    /// The work that it does for `problem`, if every filter lets it through.
    pub fn work(&self, kind: OperationKind, problem: &Problem) -> Result<Work, Refusal> {
        if self.instance.kind != kind.kind() {
            return Err(Refusal::Kind);
        }
        self.by_name.clone()?;
        if problem.kernel.as_ref().is_some_and(|listed| self.names.all().all(|name| !name.eq_ignore_ascii_case(listed)))
        {
            return Err(Refusal::NotListed);
        }
        tile::filter(problem, &self.cells)?;
        let relaid = self.output.map(|layout| problem.clone().with_output_layout(Some(layout)));
        kind.work(relaid.as_ref().unwrap_or(problem), Some(self.instance))
    }
}

/// The kernels in manifest order, with the name filters applied.
#[derive(Debug)]
pub struct Selection {
    /// Those that can run.
    pub built: Vec<(&'static Kernel, Entry)>,
    /// A sentence on each pattern that was loosened.
    pub remarks: Vec<String>,
    /// Those that a cargo feature would add.
    offered: Vec<(&'static str, Entry)>,
    takes_other_shapes: bool,
    /// The name filters as flags.
    included: String,
    ignored: String,
}

impl Selection {
    /// Applies the name filters to `catalog`.
    pub fn new(all: &Flags, catalog: &Catalog) -> Result<Self> {
        let flags = &all.select;
        let (flag, typed) = match &flags.operation_names[..] {
            [] => ("kernels", &flags.kernels),
            _ => ("operation_names", &flags.operation_names),
        };
        let clean = |patterns: &[String]| -> Vec<String> {
            patterns.iter().map(|pattern| pattern.trim().to_owned()).filter(|pattern| !pattern.is_empty()).collect()
        };
        let (typed, ignored) = (clean(typed), clean(&flags.ignore_kernels));
        let listed = flags.kernels_file.as_deref().map(read_patterns).transpose()?.unwrap_or_default();
        let built: Vec<_> = catalog.built.iter().map(|&kernel| (kernel, Entry::of(kernel))).collect();
        // falchion's kernels have shapes of their own, so a name that was copied from CUTLASS seldom has a match.
        let is_unmatched = |pattern: &&String| built.iter().all(|(_, entry)| !entry.names.matches(pattern));
        let copied = typed.iter().chain(&listed).filter(|_| all.takes_other_shapes()).filter(is_unmatched);
        let loose: Vec<_> = copied.filter_map(|pattern| Some((pattern, names::without_shape(pattern)?))).collect();
        let is_like = |entry: &Entry, loose: &str| names::is_like(entry.instance, loose);
        let remarks = loose.iter().filter(|(_, loose)| built.iter().any(|(_, entry)| is_like(entry, loose)));
        let remarks = remarks.map(|(pattern, _)| {
            format!("no kernel is named like {pattern}, so this takes those of its types and layouts, in any shape")
        });
        let remarks = remarks.collect();
        let judge = |entry: Entry| {
            let names = &entry.names;
            let lower = Names { own: names.own.to_lowercase(), ..names.clone() };
            let like = loose.iter().find(|(_, loose)| is_like(&entry, loose));
            let output = like.and_then(|(_, loose)| names::output_layout(loose));
            let included = typed.iter().any(|pattern| names.matches(pattern))
                || listed.iter().any(|pattern| lower.matches(pattern))
                || like.is_some();
            let by_name = match included || (typed.is_empty() && listed.is_empty()) {
                false => Err(Refusal::Name),
                true if ignored.iter().any(|pattern| names.matches(pattern)) => Err(Refusal::Ignored),
                true => Ok(()),
            };
            Entry { by_name, output: output.filter(|_| entry.instance.kind == Kind::Gemm), ..entry }
        };
        let typed_flag = (!typed.is_empty()).then(|| format!("--{flag}={}", typed.join(",")));
        let file_flag = flags.kernels_file.as_ref().map(|path| format!("--kernels-file={}", path.display()));
        Ok(Self {
            built: built.into_iter().map(|(kernel, entry)| (kernel, judge(entry))).collect(),
            remarks,
            takes_other_shapes: all.takes_other_shapes(),
            offered: catalog
                .offered
                .iter()
                .map(|&(feature, instance)| (feature, judge(Entry::new(instance, None))))
                .collect(),
            included: typed_flag.into_iter().chain(file_flag).collect::<Vec<_>>().join(" "),
            ignored: format!("--ignore-kernels={}", ignored.join(",")),
        })
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.built.iter().map(|(_, entry)| entry).chain(self.offered.iter().map(|(_, entry)| entry))
    }

    /// The built kernels that the name filters let through.
    pub fn named(&self) -> impl Iterator<Item = &'static Kernel> {
        self.built.iter().filter(|(_, entry)| entry.by_name.is_ok()).map(|&(kernel, _)| kernel)
    }

    /// Those of `kinds` that the name filters speak of, or else all of them.
    pub fn named_kinds(&self, kinds: Vec<OperationKind>) -> Vec<OperationKind> {
        let is_named = |kind: &OperationKind| {
            self.entries().any(|entry| entry.instance.kind == kind.kind() && entry.by_name != Err(Refusal::Name))
        };
        let named: Vec<_> = kinds.iter().copied().filter(is_named).collect();
        if self.included.is_empty() || named.is_empty() { kinds } else { named }
    }

    /// Those of `kinds` that have a kernel whose name is selected. If none has, or if no kernel or only those of
    /// a test list will run, one kind alone.
    pub fn kinds(&self, kinds: &[OperationKind], flags: &SelectFlags) -> Vec<OperationKind> {
        let is_built = |kind: &OperationKind| self.named().any(|kernel| kernel.instance().kind == kind.kind());
        let built: Vec<_> = kinds.iter().copied().filter(is_built).collect();
        let has_kernels = flags.providers.is_empty() || flags.providers.contains(&Named::Falchion);
        if !built.is_empty() && has_kernels && flags.testlist_file.is_none() {
            return built;
        }
        let named = || self.entries().filter(|entry| entry.by_name != Err(Refusal::Name));
        let offered = || kinds.iter().find(|kind| named().any(|entry| entry.instance.kind == kind.kind()));
        vec![*built.first().or_else(offered).unwrap_or(&kinds[0])]
    }

    /// Whether any problem of `space` selects a built kernel.
    pub fn serves(&self, kind: OperationKind, space: &Space) -> bool {
        let is_served = |problem| self.built.iter().any(|(_, entry)| entry.work(kind, &problem).is_ok());
        space.without_sizes().problems().any(is_served)
    }

    /// Every instance that was built or could be.
    pub fn instances(&self) -> Vec<&'static Instance> {
        self.entries().map(|entry| entry.instance).collect()
    }

    /// Checks that some kernel answers to all of `name`, in any letter case.
    pub fn exact_name(&self, name: &str) -> Result<String> {
        ensure!(!name.is_empty(), "the first cell is empty; give a kernel's name");
        let all = || self.entries().flat_map(|entry| entry.names.all());
        if let Some(found) = all().find(|known| known.eq_ignore_ascii_case(name)) {
            return Ok(found.into());
        }
        match text::nearest(name, all()) {
            Some(near) => bail!("no kernel is named `{name}`; did you mean `{near}`?"),
            None => bail!("no kernel is named `{name}`; give a whole name from --mode=enumerate"),
        }
    }

    /// The first built kernel with the types and layouts of CUTLASS's kernel `name`, and that one's layout of D.
    pub fn stand_in(&self, name: &str) -> Option<(&'static str, Option<Layout>)> {
        let loose = names::without_shape(&name.to_lowercase()).filter(|_| self.takes_other_shapes)?;
        let kernel = self.named().find(|kernel| names::is_like(kernel.instance(), &loose))?;
        Some((kernel.name(), names::output_layout(&loose).filter(|_| kernel.instance().kind == Kind::Gemm)))
    }

    /// Says which filter left nothing for `problem`, and how to get a kernel that passes.
    ///
    /// `furthest` is the greatest of the built kernels' refusals.
    pub fn explain(
        &self,
        kind: OperationKind,
        problem: &Problem,
        furthest: &Refusal,
        capability: Option<u32>,
    ) -> String {
        let cause = match furthest {
            Refusal::Kind => format!("this build has no {} kernels", kind.name()),
            Refusal::Name => format!("no kernel's name matches {}", self.included),
            Refusal::Ignored => format!("no kernel is left after {}", self.ignored),
            Refusal::NotListed => {
                format!("no selected kernel is named `{}`", problem.kernel.as_deref().unwrap_or_default())
            }
            Refusal::Tile(_, flag) | Refusal::Operand(_, flag) => format!("no kernel is left after {flag}"),
            Refusal::Unable(reason) => format!("none of the selected kernels can run it: {reason}"),
        };
        let runs = |entry: &Entry| capability.is_none_or(|capability| entry.instance.arch.runs_on(capability));
        let suits = |entry: &Entry| runs(entry) && entry.work(kind, problem).is_ok();
        // Where a kernel suits the problem and the GPU and is still refused, more of its like would be too.
        let is_lacking = !self.built.iter().any(|(_, entry)| suits(entry));
        let useful = self.offered.iter().filter(|(_, entry)| is_lacking && suits(entry));
        let features: Vec<_> = useful.map(|(feature, _)| *feature).collect::<BTreeSet<_>>().into_iter().collect();
        let find = || super::obstacle::find(kind, problem, capability, &self.instances());
        let advice = match (&features[..], furthest) {
            ([], Refusal::Unable(_)) => find().unwrap_or("--report-not-run gives each kernel's reason".into()),
            ([], _) => find()
                .unwrap_or("No cargo feature adds one: see --mode=enumerate, or compile your own with --spec".into()),
            ([first, ..], _) => format!(
                "Enable the cargo feature `{}`: build or install with --features {first}",
                features.join("` or `")
            ),
        };
        format!("{cause}. {advice}")
    }
}

/// One pattern a line, in lower case.
fn read_patterns(path: &Path) -> Result<Vec<String>> {
    let text = read_text(path).context("--kernels-file")?.to_lowercase();
    // A spreadsheet pads and quotes cells, and no name holds any of these.
    let patterns = text.split(['\n', ',', ';']).map(|line| line.trim().trim_matches('"').trim());
    let patterns: Vec<_> = patterns.filter(|pattern| !pattern.is_empty()).map(String::from).collect();
    ensure!(!patterns.is_empty(), "--kernels-file: {} is blank; give one pattern a line", path.display());
    Ok(patterns)
}
