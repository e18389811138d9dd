//! Makes the manual's Rust examples doctests.

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Library;

#[cfg(doctest)]
#[doc = include_str!("../docs/tuning.md")]
struct Tuning;

#[cfg(doctest)]
#[doc = include_str!("../docs/conv.md")]
struct Conv;

#[cfg(doctest)]
#[doc = include_str!("../docs/launch.md")]
struct Launch;

#[cfg(doctest)]
#[doc = include_str!("../docs/spgemm.md")]
struct Spgemm;

#[cfg(doctest)]
#[doc = include_str!("../docs/weights.md")]
struct Weights;

#[cfg(doctest)]
#[doc = include_str!("../docs/grouped.md")]
struct Grouped;

#[cfg(doctest)]
#[doc = include_str!("../docs/experts.md")]
struct Experts;

#[cfg(doctest)]
#[doc = include_str!("../docs/block-fp8.md")]
struct BlockFp8;

#[cfg(doctest)]
#[doc = include_str!("../docs/blas3.md")]
struct Blas3;

#[cfg(doctest)]
#[doc = include_str!("../docs/complex.md")]
struct Complex;

#[cfg(doctest)]
#[doc = include_str!("../docs/arrays.md")]
struct Arrays;

#[cfg(doctest)]
#[doc = include_str!("../docs/rooflines.md")]
struct Rooflines;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
