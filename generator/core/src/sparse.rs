//! How a 2:4-sparse matrix is stored. The compressor, the kernels and the tensor maps all take it from here.
//!
//! The matrix is padded with zeros and cut into square *patches*, which follow each other along k and then
//! down the rows. A patch is the very image that the tensor cores read from shared memory:
//!
//! - Its values, as one line for each row with the 64-byte swizzle applied.
//! - Its metadata, as one word for each thread of a warpgroup. Thread `32 w + 4 g + q` has columns `16 q` to
//!   `16 q + 15` of row `16 w + g` in its low half, and of the row 8 below in its high half. A nibble holds
//!   the two positions that are kept among four columns.

/// The rows of a patch, and its columns.
pub const PATCH_SIDE: u32 = 64;
/// The kept values of one row of a patch.
pub const ROW_BYTES: u32 = PATCH_SIDE;
/// Where a patch's metadata starts.
pub const VALUE_BYTES: u32 = PATCH_SIDE * ROW_BYTES;
/// The words of metadata in a patch.
pub const PATCH_THREADS: u32 = 128;
/// The size of a patch. It is a multiple of the 512 bytes after which the swizzle repeats.
pub const PATCH_BYTES: u32 = VALUE_BYTES + 4 * PATCH_THREADS;
/// The metadata that keeps the first two of every four columns. Words are stored exclusive-ored with it,
/// so that the zeros which TMA fills in are a valid patch.
pub const FIRST_TWO: u32 = 0x4444_4444;
