//! Compiles the kernels that fill, check and pace, so that measuring needs no NVRTC.

use std::error::Error;
use std::{fs, io};

use falchion_generator::__private::build_cuda;

/// The files of `cuda/` are joined into one source: these in this order, and then the others by name.
const FIRST: [&str; 5] = ["elements.cu", "fill.cu", "compare.cu", "pace.cu", "gemm_reference.cu"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=cuda");
    let mut paths = fs::read_dir("cuda")?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "cu"));
    paths.sort_by_key(|path| (FIRST.iter().take_while(|name| !path.ends_with(name)).count(), path.clone()));
    let text = paths.iter().map(fs::read_to_string).collect::<io::Result<Vec<_>>>()?.join("\n");
    Ok(["sm_80", "sm_90"].into_iter().try_for_each(|target| build_cuda("engine", target, &text))?)
}
