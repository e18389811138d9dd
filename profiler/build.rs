//! Compiles the probes of a GPU's ceilings, so that the command needs no NVRTC when it runs.

use falchion_generator::__private::build_cuda;
use falchion_generator::__private::ceiling::{self, Arch};

fn main() -> Result<(), falchion_generator::Error> {
    println!("cargo::rerun-if-changed=build.rs");
    [Arch::Sm80, Arch::Sm90a]
        .into_iter()
        .try_for_each(|arch| build_cuda("ceilings", arch.name(), &ceiling::source(arch)))
}
