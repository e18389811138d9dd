//! The command's jobs, one to a module.

mod compare;
mod devices;
mod draw;
mod enumerate;
mod launch;
mod merge;
mod profile;
mod roofline;
mod suite;
mod tour;
mod tune;

use std::path::Path;

use anyhow::{Result, bail};

use crate::cli::flags::Flags;
use crate::cli::words::Mode;
use crate::cli::{self, CommandLine};
use crate::console::Console;
use crate::report::is_same_file;
use crate::worker::backend::Backend;

/// Flags, in groups that jobs accept or refuse together.
const DATA: &str = "dist seed initialization-enabled initialization-provider workspace-count llc-capacity allocations";
const TIMING: &str = "warmup-iterations profiling-iterations profiling-duration min-iterations sleep-duration \
    use-cuda-graphs sustained rounds";
const NAMES: &str = "kernels operation_names ignore-kernels kernels-file";

/// What every job is given.
pub struct Job<'a> {
    /// What was asked for.
    pub line: &'a CommandLine,
    /// The machine.
    pub backend: &'a dyn Backend,
    /// The terminal.
    pub console: &'a Console,
}

impl Job<'_> {
    /// Prints one result, unless `--verbose=false`.
    fn show(&self, result: impl std::fmt::Display) -> Result<()> {
        if self.line.flags.report.verbose == Some(false) { Ok(()) } else { self.console.line(result) }
    }

    /// Refuses to write over a file that the job reads.
    fn spare_inputs<'p>(&self, outputs: impl IntoIterator<Item = &'p Path>) -> Result<()> {
        let Flags { job, select, .. } = &self.line.flags;
        let inputs = [
            (job.merge.as_slice(), "among the files to merge"),
            (job.from.as_slice(), "the file to draw"),
            (job.suite.as_slice(), "the suite"),
            (job.tuning_file.as_slice(), "the tuning file"),
            (job.winners_spec.as_slice(), "the winners' spec"),
            (job.regions.as_slice(), "among the files of regions"),
            (select.spec.as_slice(), "among the specs"),
            (select.kernels_file.as_slice(), "the list of kernels"),
            (select.testlist_file.as_slice(), "the test list"),
        ];
        // A terminal can be both read and written.
        for output in outputs.into_iter().filter(|output| output.is_file()) {
            if let Some((_, what)) = inputs.iter().find(|(paths, _)| paths.iter().any(|it| is_same_file(it, output))) {
                bail!("this would overwrite {}, which is {what}; write to another file", output.display());
            }
        }
        Ok(())
    }
}

/// Does what the command line asks for. An error makes the exit status non-zero.
pub fn run(job: &Job) -> Result<()> {
    let (flags, console) = (&job.line.flags, job.console);
    if flags.help {
        return console.print(cli::command(&job.line.kinds()).render_help().ansi());
    }
    if flags.version {
        return console.line(format_args!("falchion-profiler {}", env!("CARGO_PKG_VERSION")));
    }
    if let Some(shell) = flags.completions {
        return console.print(cli::completions::script(shell));
    }
    flags.check()?;
    job.line.remarks.iter().for_each(|remark| console.note(remark));
    match flags.mode {
        _ if flags.device.device_info => devices::list(job),
        _ if !flags.job.compare.is_empty() => compare::run(job),
        _ if flags.job.from.is_some() => draw::run(job),
        _ if !flags.job.merge.is_empty() => merge::run(job),
        _ if flags.job.random_shapes.is_some() => suite::print_random(job),
        Mode::Tune => tune::run(job),
        _ if flags.job.suite.is_some() => suite::run(job),
        Mode::Enumerate => enumerate::run(job),
        Mode::Launch => launch::run(job),
        Mode::Roofline => roofline::run(job),
        _ if job.line.words.len() <= 1 => tour::run(job),
        Mode::Profile | Mode::DryRun | Mode::Trace => profile::run(job),
    }
}
