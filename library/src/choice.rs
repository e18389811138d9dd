//! The decisions that make a plan, for callers who want to make some themselves.

use std::fmt;
use std::str::FromStr;

use falchion_core::{UnknownWord, words};

use crate::error::ensure;
use crate::{Kernel, Result};

/// How the sum along k is shared out. However it is, partial sums keep the accumulator's precision
/// and are added in a fixed order, so the same plan always gives the same bits.
///
/// It is spelt `none`, `serial:4`, `parallel:4` or `stream`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Split {
    /// Each tile is summed by one block or cluster.
    None,
    /// Each tile is cut into this many slices, or as many as it has k-tiles, and the last to finish adds them.
    #[doc(alias("split_k", "DecompositionMode::SplitK", "CUBLASLT_ALGO_CONFIG_SPLITK_NUM"))]
    Serial(u32),
    /// The same slices, added by a second kernel. Faster when they are many.
    #[doc(alias("SplitKMode::kParallel", "CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE"))]
    Parallel(u32),
    /// Stream-K: the tiles that would leave the last wave partly empty are shared out evenly.
    #[doc(alias = "stream_k")]
    Stream,
}

impl Split {
    /// Those of every tile, if all are cut alike.
    pub(crate) fn slices(self) -> u32 {
        if let Self::Serial(slices) | Self::Parallel(slices) = self { slices } else { 1 }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("none"),
            Self::Serial(slices) => write!(f, "serial:{slices}"),
            Self::Parallel(slices) => write!(f, "parallel:{slices}"),
            Self::Stream => f.write_str("stream"),
        }
    }
}

impl FromStr for Split {
    type Err = UnknownWord;

    fn from_str(text: &str) -> Result<Self, UnknownWord> {
        let lower = text.trim().to_ascii_lowercase();
        match lower.split_once(':').map_or((&*lower, None), |(mode, slices)| (mode, Some(slices.parse()))) {
            ("none", None) => Ok(Self::None),
            ("stream", None) => Ok(Self::Stream),
            ("serial", Some(Ok(slices @ 1..))) => Ok(Self::Serial(slices)),
            ("parallel", Some(Ok(slices @ 1..))) => Ok(Self::Parallel(slices)),
            _ => Err(UnknownWord::new(text, "split", &["none", "serial:SLICES", "parallel:SLICES", "stream"])),
        }
    }
}

words! {
    /// The direction in which a band of tiles is walked before the next band starts.
    #[non_exhaustive]
    Raster, "raster order" {
        /// Down D; a band is a few tiles wide.
        AlongM = "along_m",
        /// Across D; a band is a few tiles high.
        AlongN = "along_n",
    }
}

/// Pins parts of a plan. The dispatcher decides whatever is left unset.
///
/// ```
/// use falchion::{Choice, Split};
///
/// let choice = Choice::default().split(Split::Serial(4)).dependent_launch(false);
/// assert_eq!((choice.kernel, choice.split), (None, Some(Split::Serial(4))));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias("algorithm", "cublasLtMatmulAlgo_t", "GemmPreferenceKey"))]
pub struct Choice {
    /// The kernel.
    pub kernel: Option<&'static Kernel>,
    /// How k is shared out.
    pub split: Option<Split>,
    /// The order of tiles.
    pub raster: Option<Raster>,
    /// The tiles, or clusters of them, across a band.
    pub band: Option<u32>,
    /// Whether a kernel may set itself up while the one before it in the stream finishes. On by default.
    pub dependent_launch: bool,
    /// The most multiprocessors that it multiplies on.
    pub max_sms: Option<u32>,
}

impl Default for Choice {
    fn default() -> Self {
        Self { kernel: None, split: None, raster: None, band: None, dependent_launch: true, max_sms: None }
    }
}

impl Choice {
    /// Pins the kernel.
    #[must_use]
    pub fn kernel(self, kernel: &'static Kernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    /// Pins how k is shared out.
    #[must_use]
    pub fn split(self, split: Split) -> Self {
        Self { split: Some(split), ..self }
    }

    /// Pins the order of tiles.
    #[must_use]
    #[doc(alias = "raster_order")]
    pub fn raster(self, raster: Raster) -> Self {
        Self { raster: Some(raster), ..self }
    }

    /// Pins the size of a band.
    #[must_use]
    #[doc(alias("swizzle_size", "max_swizzle_size", "cta_swizzling"))]
    pub fn band(self, tiles: u32) -> Self {
        Self { band: Some(tiles), ..self }
    }

    /// Allows or forbids dependent launch.
    #[must_use]
    #[doc(alias = "pdl")]
    pub fn dependent_launch(self, allowed: bool) -> Self {
        Self { dependent_launch: allowed, ..self }
    }

    /// Multiplies on at most this many multiprocessors, with one block on each, and leaves the rest to other streams.
    /// The short kernels that repack operands and add partial sums still run wherever there is room.
    #[must_use]
    #[doc(alias("sm_count", "sm_margin", "CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET"))]
    pub fn max_sms(self, multiprocessors: u32) -> Self {
        Self { max_sms: Some(multiprocessors), ..self }
    }

    pub(crate) fn check(self) -> Result<()> {
        ensure!(
            !matches!(self.split, Some(Split::Serial(0) | Split::Parallel(0))),
            "split",
            "it needs at least one slice"
        );
        ensure!(self.band != Some(0), "band", "it needs at least one tile");
        ensure!(self.max_sms != Some(0), "max_sms", "it needs at least one multiprocessor; leave it unset for all");
        Ok(())
    }
}
