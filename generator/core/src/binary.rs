//! What the generator hands the library for each source.

use std::io::{self, Read, Write};

use lzma_rust2::{LzmaOptions, LzmaReader, LzmaWriter};

/// One compiled source. Its code is compressed.
#[derive(Clone, Copy)]
pub struct Binary<'a> {
    /// The kernel's symbol, which no other source has.
    pub entry: &'a str,
    /// Machine code for the instance's architecture.
    pub cubin: &'a [u8],
    /// For GPUs that the cubin does not serve. Empty if there are none, as for `sm_90a`.
    pub ptx: &'a [u8],
    /// Per thread.
    pub registers: u32,
    /// Per thread.
    pub spill_bytes: u32,
    /// Of the compiler, as 1000 × major + 10 × minor; 0 if there is no code.
    pub nvrtc_version: u32,
}

/// What is compressed.
#[derive(Clone, Copy)]
pub enum Code {
    /// Machine code, whose instructions are 2^4 bytes long.
    Cubin,
    /// PTX that programs carry.
    Ptx,
    /// PTX that only the cache holds, where time counts for more than room.
    CachedPtx,
}

/// Code as it is cached and embedded. LZMA takes a third less room than zlib.
pub fn compress(kind: Code, code: &[u8]) -> Vec<u8> {
    let (preset, lc, lp) = match kind {
        Code::Cubin => (6, 0, 4),
        Code::Ptx => (6, 3, 0),
        Code::CachedPtx => (0, 3, 0),
    };
    let options = LzmaOptions { dict_size: 1 << 18, lc, lp, pb: lp, ..LzmaOptions::with_preset(preset) };
    let write = || {
        let mut writer = LzmaWriter::new_use_header(Vec::new(), &options, Some(code.len() as u64))?;
        writer.write_all(code)?;
        writer.finish()
    };
    write().expect("a vector takes any bytes")
}

/// The reverse.
pub fn decompress(compressed: &[u8]) -> io::Result<Vec<u8>> {
    let mut code = Vec::new();
    LzmaReader::new_mem_limit(compressed, u32::MAX, None)?.read_to_end(&mut code).map(|_| code)
}

crate::words! {
    /// A small kernel that only some instances come with.
    Helper, "helper" {
        /// Puts a matrix into the format of its A.
        Pack = "pack",
        /// Ends its epilogue's reductions.
        Fold = "fold",
        /// Turns 16-bit values into fp8 with block scales.
        Quantise = "quantise",
        /// Sorts the choices of an expert layer's tokens.
        Route = "route",
        /// Sums their rows.
        Combine = "combine",
        /// Gates those rows in training, and gives the gradient of that.
        Gate = "gate",
    }
}

impl Helper {
    /// How many there are.
    pub const COUNT: usize = Self::ALL.len();
}
