//! What can go wrong between a spec and its kernels.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

/// Why a spec could not be read, compiled or written out.
///
/// `Debug` prints the same text as `Display`, so that `?` in a build script's `main` reads well.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Every mistake found in the specs, one a line.
    #[error("{}", .0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"))]
    Spec(Vec<Mistake>),
    /// A file or folder could not be used.
    #[error("cannot {action} {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, such as "read".
        action: &'static str,
        /// What it was tried on.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// NVRTC could not be found, fetched or loaded. The text gives the way out.
    #[error("{0}")]
    Nvrtc(String),
    /// NVRTC refused a kernel.
    #[error("NVRTC could not compile {kernel}:\n{log}")]
    #[non_exhaustive]
    Compile {
        /// The kernel's name.
        kernel: String,
        /// The compiler's messages, and where the source was saved.
        log: String,
    },
    /// Warnings were denied, and these kernels have some.
    #[error("warnings are denied; use a smaller tile, more warps or a newer NVRTC:\n{}", .0.join("\n"))]
    Warnings(Vec<String>),
}

impl Error {
    /// For `map_err`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// One mistake in a spec. It displays as `file:line: message`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistake {
    /// The spec's path or name.
    pub file: String,
    /// The line, counted from 1.
    pub line: usize,
    /// What is wrong, and the way out.
    pub message: String,
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}
