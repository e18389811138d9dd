//! What tuning can fail with.

/// Why tuning stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A problem makes no sense. Nothing was measured.
    #[error("{0}")]
    Invalid(String),
    /// There is no such GPU, it is not the dispatcher's model, or a kernel faulted or hung on it.
    #[error("{0}")]
    Gpu(String),
    /// A tuning or its spec cannot be read, written or used.
    #[error(transparent)]
    Library(#[from] falchion::Error),
}
