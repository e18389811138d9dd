//! The `falchion-profiler` command.

use std::process::ExitCode;

use falchion_profiler::worker::backend::Cuda;

fn main() -> ExitCode {
    falchion_profiler::main(&Cuda::default())
}
