//! Compiles the profiler's own kernels, so that the command needs no NVRTC when it runs.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use falchion_generator::__private::ceiling::{self, Arch};
use falchion_generator::__private::{Code, compile_cuda};

/// Joined in this order into one source.
const SOURCES: [&str; 5] = ["elements", "fill", "compare", "pace", "gemm_reference"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cuda");
    let parts = SOURCES.map(|name| fs::read_to_string(format!("cuda/{name}.cu")));
    let text = parts.into_iter().collect::<Result<Vec<_>, _>>()?.join("\n");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let engine = ["sm_80", "sm_90"].map(|target| ("engine", target, text.clone()));
    let ceilings = [Arch::Sm80, Arch::Sm90a].map(|arch| ("ceilings", arch.name(), ceiling::source(arch)));
    for (name, target, text) in engine.into_iter().chain(ceilings) {
        let Code { ptx, cubin } = match env::var_os("DOCS_RS") {
            Some(_) => Code { ptx: Vec::new(), cubin: Vec::new() },
            None => compile_cuda(&format!("profiler_{name}"), target, &text)?,
        };
        fs::write(out_dir.join(format!("{name}.{target}.ptx")), ptx)?;
        fs::write(out_dir.join(format!("{name}.{target}.cubin")), cubin)?;
    }
    Ok(())
}
