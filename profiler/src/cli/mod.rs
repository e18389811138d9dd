//! The command line: `cutlass_profiler`'s grammar, with nothing ignored in silence.

pub mod completions;
mod cutlass;
#[expect(missing_docs, reason = "a doc comment here would show in --help")]
pub mod flags;
pub mod settings;
pub mod words;

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{PathBuf, is_separator};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};

use self::flags::Flags;
use self::words::Mode;
use crate::argument::{self, Argument, Role, Syntax, Values};
use crate::console::Console;
use crate::kind::{self, OperationKind};
use crate::text;

const USAGE: &str = "Usage: falchion-profiler [--OPTION[=VALUE]]...\nSee `falchion-profiler --help` for the options.";

/// A command line that has been read.
#[derive(Debug)]
pub struct CommandLine {
    /// The words, from the command's name on.
    pub words: Vec<String>,
    /// The general options.
    pub flags: Flags,
    /// What was made of words that only `cutlass_profiler` has a use for.
    pub remarks: Vec<String>,
    matches: ArgMatches,
    command: Command,
}

impl CommandLine {
    /// Reads `words`, the first of which names the command.
    pub fn parse(words: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        let raw: Vec<OsString> = words.into_iter().map(Into::into).collect();
        let words: Vec<String> = raw.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let mut command = command(kind::ALL);
        let (raw, remarks) = cutlass::respell(raw);
        check_grammar(
            &command,
            &raw.iter().skip(1).map(|word| word.to_string_lossy().into_owned()).collect::<Vec<_>>(),
        )?;
        let matches = command.try_get_matches_from_mut(raw).map_err(|error| {
            let message = error.render().to_string();
            anyhow!("{}", message.trim_start_matches("error: ").split("\n\nFor more").next().unwrap_or_default().trim())
        })?;
        Ok(Self { words, flags: Flags::from_arg_matches(&matches)?, remarks, matches, command })
    }

    /// The kind that was asked for, if one was.
    pub fn operation(&self) -> Option<OperationKind> {
        self.flags.operation.or(self.flags.function)
    }

    /// That kind, or else all that have kernels of their own.
    pub fn kinds(&self) -> Vec<OperationKind> {
        let own_kernels = || kind::ALL.iter().copied().filter(|kind| kind.name() == kind.kind().name()).collect();
        self.operation().map_or_else(own_kernels, |kind| vec![kind])
    }

    /// Those of `kinds` that have every argument that was typed. One of `cutlass_profiler`'s that would leave
    /// none is ignored, as it is there.
    pub fn fitting_kinds(&self, mut kinds: Vec<OperationKind>, console: &Console) -> Result<Vec<OperationKind>> {
        for flag in self.given() {
            let is_spelt = |argument: &&Argument| argument.spellings().any(|name| name == flag);
            let argument = |kind: &OperationKind| kind.columns().find(is_spelt);
            if kind::ALL.iter().filter_map(argument).all(|it| matches!(it.role, Role::Inert { .. })) {
                continue;
            }
            if kinds.iter().any(|kind| argument(kind).is_some()) {
                kinds.retain(|kind| argument(kind).is_some());
                continue;
            }
            let first = kinds[0].name();
            let is_theirs = kind::ALL.iter().flat_map(|kind| kind.facts().arguments).any(|it| is_spelt(&it));
            ensure!(is_theirs, "--{flag} does not apply to {first}; see --help --operation={first}");
            console.note(format_args!("--{flag} does nothing: {first} has no such argument"));
        }
        Ok(kinds)
    }

    /// The flags that were typed, each without its dashes.
    pub fn given(&self) -> impl Iterator<Item = &str> {
        let typed = |arg: &&Arg| self.matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine);
        self.command.get_arguments().filter(typed).filter_map(Arg::get_long)
    }

    /// Refuses any typed flag that `job` would ignore, which is any that is not in the `accepted` lists.
    pub fn allow_only(&self, job: &str, accepted: &[&str]) -> Result<()> {
        let accepted = |flag: &&str| accepted.iter().flat_map(|list| list.split(' ')).any(|name| name == *flag);
        match self.given().find(|flag| !accepted(flag)) {
            Some(flag) => bail!("--{flag} does not apply to {job}; leave it out"),
            None => Ok(()),
        }
    }

    /// The values typed for `argument`, under the spelling that wins.
    pub fn values(&self, argument: &Argument) -> Result<Option<Values>> {
        let typed = argument.spellings().find_map(|flag| Some((flag, self.matches.get_many::<String>(flag)?)));
        let Some((flag, lists)) = typed else { return Ok(None) };
        Values::parse(argument, lists.map(String::as_str)).map(Some).with_context(|| format!("--{flag}"))
    }
}

impl Flags {
    /// Whether kernels of other shapes stand in for one of CUTLASS's. In a listing or among a spec's own kernels,
    /// the shape is what is being asked about.
    pub fn takes_other_shapes(&self) -> bool {
        let lists = matches!(self.mode, Mode::Enumerate | Mode::Launch);
        !lists && self.select.spec.is_empty() && self.select.error_on_no_match.is_none()
    }

    /// Refuses an option that means something only beside another, and an output that has no name.
    pub fn check(&self) -> Result<()> {
        let Self { mode, device, report, job, .. } = self;
        let planning = matches!(mode, Mode::DryRun | Mode::Enumerate | Mode::Launch);
        ensure!(planning || device.gpu_model.is_none(), "--gpu-model plans without a GPU; add --mode=dry_run");
        ensure!(job.suite.is_some() || !job.exhaustive, "--exhaustive applies to a suite; add --suite=FILE");
        let surveying = job.plan_limit.is_some() || job.plans_output.is_some();
        ensure!(job.exhaustive || !surveying, "--plan-limit and --plans-output apply to a search; add --exhaustive");
        let tuning = job.tuning_file.is_some() || job.winners_spec.is_some();
        ensure!(
            *mode == Mode::Tune || !tuning || job.suite.is_some() && job.tuning_file.is_some(),
            "--tuning-file and --winners-spec are written by tuning; add --mode=tune, or give a --suite the tuning file"
        );
        let searching = job.new_kernels.is_some() || job.time_budget.is_some() || !job.m_range.is_empty();
        ensure!(
            *mode == Mode::Tune || !searching,
            "--new-kernels, --time-budget and --m-range apply to tuning; add --mode=tune"
        );
        ensure!(*mode == Mode::Roofline || job.regions.is_empty(), "--regions need ceilings; add --mode=roofline");
        ensure!(
            !job.compare.is_empty() || job.compare_threshold.is_none(),
            "--compare-threshold applies to a comparison; add --compare=OLD,NEW"
        );
        for (flag, stem) in [("output", &report.output), ("junit-output", &report.junit_output)] {
            let is_folder =
                |stem: &&PathBuf| stem.file_name().is_none() || stem.to_string_lossy().ends_with(is_separator);
            if let Some(folder) = stem.as_ref().filter(is_folder) {
                bail!(
                    "--{flag} begins a file's name, so a folder is not enough; write {}",
                    folder.join("run").display()
                );
            }
        }
        Ok(())
    }
}

/// The whole command, with the arguments of `kinds`.
pub fn command(kinds: &[OperationKind]) -> Command {
    let mut command = Flags::command().mut_args(|arg| {
        let arg = arg.require_equals(true);
        if arg.get_value_parser().type_id() != TypeId::of::<bool>() {
            return arg;
        }
        let on_by_default = arg.get_default_values().first().is_some_and(|value| value == "true");
        let parser = |word: &str| Ok::<_, std::convert::Infallible>(argument::switch(word));
        as_switch(arg).value_name("BOOL").value_parser(parser).hide_default_value(!on_by_default)
    });
    for (kind, argument) in kinds.iter().flat_map(|kind| kind.columns().map(move |argument| (kind, argument))) {
        for flag in argument.spellings() {
            if command.get_arguments().any(|arg| arg.get_id() == flag) {
                continue;
            }
            let arg = Arg::new(flag).long(flag).action(ArgAction::Append).require_equals(true);
            let arg =
                arg.value_name(argument.syntax.placeholder()).help(argument.help).help_heading(kind.facts().heading);
            let arg = arg.hide(flag != argument.name || matches!(argument.role, Role::Inert { .. }));
            command = command.arg(if matches!(argument.syntax, Syntax::Switch) { as_switch(arg) } else { arg });
        }
    }
    command
}

fn as_switch(arg: Arg) -> Arg {
    arg.num_args(0..=1).default_missing_value("true")
}

/// Refuses stray words and unknown flags.
fn check_grammar(command: &Command, words: &[String]) -> Result<()> {
    let flags = command
        .get_arguments()
        .flat_map(|arg| arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default()));
    let flags: Vec<_> = flags.collect();
    if let Some(word) = words.iter().find(|word| !word.starts_with("--") || *word == "--") {
        bail!("unexpected word `{word}`; every word is --key=value or --key\n\n{USAGE}");
    }
    // A kind that falchion lacks comes with flags that it lacks. The kind is the one to name.
    for kind in words.iter().filter_map(|word| word.strip_prefix("--operation=")) {
        words::operation(kind).context("--operation")?;
    }
    if let Some(key) = words.iter().filter_map(|word| word[2..].split('=').next()).find(|key| !flags.contains(key)) {
        match text::nearest(key, flags.iter().copied()) {
            Some(flag) => bail!("unknown flag --{key}; did you mean --{flag}?"),
            None => bail!("unknown flag --{key}\n\n{USAGE}"),
        }
    }
    Ok(())
}
