//! What can go wrong while recording.

use std::path::PathBuf;

/// Why a recorder could not do what it was asked. A missing counter is no error: see
/// [`Recorder::unavailable`](crate::Recorder::unavailable).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Starts and stops do not pair up.
    #[error("{0}")]
    Nesting(String),
    /// No counter has a name that was given to [`Options::counter`](crate::Options::counter).
    #[error("{0}")]
    UnknownCounter(String),
    /// The system, the CUDA driver or CUPTI refused a call.
    #[error("{0}")]
    Refused(String),
    /// The file could not be written.
    #[error("cannot write {}: {source}", .path.display())]
    #[non_exhaustive]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's answer.
        source: std::io::Error,
    },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
