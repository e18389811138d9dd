//! CUDA source to compressed code, through the cache.

use std::io::Write;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use falchion_core::{Code, compress, decompress};

use crate::cache::{self, Cache, Entry, Key};
use crate::nvrtc::Nvrtc;
use crate::render::Source;
use crate::{Error, parallel};

pub(crate) struct Compiler {
    nvrtc: &'static Nvrtc,
    cache: Cache,
    compiled: AtomicUsize,
    /// Why the cache first refused an entry.
    cache_refusal: OnceLock<String>,
}

impl Compiler {
    pub(crate) fn new() -> Result<Self, Error> {
        Ok(Self { nvrtc: Nvrtc::shared()?, cache: Cache::open(), compiled: 0.into(), cache_refusal: OnceLock::new() })
    }

    /// `target` is an architecture as NVRTC spells it.
    pub(crate) fn compile(&self, name: &str, target: &str, text: &str) -> Result<Entry, Error> {
        let options = self.nvrtc.options(target);
        let key = Key::of([self.nvrtc.identity(), name, text].into_iter().chain(options.iter().map(String::as_str)));
        if let Some(entry) = self.cache.get(&key) {
            return Ok(entry);
        }
        let output = self.nvrtc.compile(name, text, &options).map_err(|log| failure(name, text, log))?;
        // PTX for an architecture's own instructions runs on no later GPU.
        let ptx_lzma = compress(if target.ends_with('a') { Code::CachedPtx } else { Code::Ptx }, &output.ptx);
        let entry = Entry { cubin_lzma: compress(Code::Cubin, &output.cubin), ptx_lzma, log: output.log };
        self.compiled.fetch_add(1, Ordering::Relaxed);
        if let Err(why) = self.cache.put(&key, &entry) {
            self.cache_refusal.get_or_init(|| why);
        }
        Ok(entry)
    }

    /// Calls `done` after each source.
    pub(crate) fn compile_all(
        &self,
        sources: &[Source],
        jobs: NonZeroUsize,
        done: impl Fn() + Sync,
    ) -> Result<Vec<Entry>, Error> {
        let compile = |source: &Source| self.compile(&source.entry, source.arch.name(), &source.text);
        parallel::try_map(sources, jobs, |source| compile(source).inspect(|_| done()))
    }

    pub(crate) fn nvrtc_version(&self) -> u32 {
        self.nvrtc.version()
    }

    /// How many sources were not in the cache.
    pub(crate) fn compiled_count(&self) -> usize {
        self.compiled.load(Ordering::Relaxed)
    }

    /// What to tell the user if code could not be stored.
    pub(crate) fn cache_warning(&self) -> Option<String> {
        let why = self.cache_refusal.get()?;
        Some(format!("cannot write the cache ({why}), so kernels will compile again; move it with {}", cache::VARIABLE))
    }
}

impl Drop for Compiler {
    fn drop(&mut self) {
        if self.compiled_count() > 0 {
            self.cache.trim(cache::LIMIT_BYTES);
        }
    }
}

/// The log's line numbers are of no use without the source, so that is kept.
fn failure(name: &str, text: &str, log: String) -> Error {
    let save = || {
        let mut file = tempfile::Builder::new().prefix("falchion-").suffix(".cu").tempfile()?;
        file.write_all(text.as_bytes())?;
        std::io::Result::Ok(file.keep()?.1)
    };
    let log = match save() {
        Ok(path) => format!("{log}\nthe source is saved as {}", path.display()),
        Err(error) => format!("{log}\nthe source could not be saved: {error}"),
    };
    Error::Compile { kernel: name.into(), log }
}

pub(crate) fn inflate(compressed: &[u8]) -> Vec<u8> {
    decompress(compressed).expect("code is freshly compressed, or has passed the cache's checksum")
}
