//! Compiles the profiler's own kernels, so that the command needs no NVRTC when it runs.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use falchion_generator::__private::{Code, compile_cuda};

/// Joined in this order into one source.
const SOURCES: [&str; 5] = ["elements", "fill", "compare", "pace", "gemm_reference"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cuda");
    let parts = SOURCES.map(|name| fs::read_to_string(format!("cuda/{name}.cu")));
    let text = parts.into_iter().collect::<Result<Vec<_>, _>>()?.join("\n");
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    for target in ["sm_80", "sm_90"] {
        let Code { ptx, cubin } = match env::var_os("DOCS_RS") {
            Some(_) => Code { ptx: Vec::new(), cubin: Vec::new() },
            None => compile_cuda("profiler_engine", target, &text)?,
        };
        fs::write(out_dir.join(format!("engine.{target}.ptx")), ptx)?;
        fs::write(out_dir.join(format!("engine.{target}.cubin")), cubin)?;
    }
    Ok(())
}
