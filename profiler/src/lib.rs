//! The `falchion-profiler` command, which enumerates, verifies and times falchion's kernels beside cuBLASLt.
//!
//! This crate has no public API. Its modules are visible only for falchion's own tests.

#[doc(hidden)]
pub mod argument;
#[doc(hidden)]
pub mod cells;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod console;
#[doc(hidden)]
pub mod kind;
mod mode;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod roofline;
#[doc(hidden)]
pub mod suite;
#[doc(hidden)]
pub mod sweep;
#[doc(hidden)]
pub mod table;
#[doc(hidden)]
pub mod text;
mod tune;
#[doc(hidden)]
pub mod worker;

use std::env;
use std::process::ExitCode;

#[doc(hidden)]
pub use falchion_tuner::engine;

/// Runs the command, or one of its worker processes, on `backend`.
#[doc(hidden)]
pub fn main(backend: &dyn worker::backend::Backend) -> ExitCode {
    if env::args_os().skip(1).eq([worker::protocol::WORKER_FLAG]) {
        worker::serve(backend);
    }
    let console = &console::Console::default();
    match cli::CommandLine::parse(env::args_os())
        .and_then(|line| mode::run(&mode::Job { line: &line, backend, console }))
    {
        Ok(()) => ExitCode::SUCCESS,
        // What a shell reports for a command that SIGPIPE ended.
        Err(error) if error.is::<console::Closed>() => ExitCode::from(141),
        Err(error) => {
            console.error(format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
