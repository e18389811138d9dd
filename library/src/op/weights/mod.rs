//! Quantised weights: where they come from, how kernels read them, and how they are saved.

mod checkpoint;
mod formats;
mod nearest;
mod packed;
mod saved;

use falchion_core::DataType;
use falchion_core::params::{self, PackWeights, Source};

pub use checkpoint::Checkpoint;
pub use formats::{GgufType, GptqVersion, Integers};
pub use nearest::{Grouping, Quantisation};
pub use packed::{PackedMatrix, PackedShape};

use crate::{MatrixMut, Result};

/// The launches of the packing kernel for one call. Every view in them has been checked.
pub struct Passes<'a> {
    /// Of each launch.
    pub blocks: u32,
    /// Those of the last, but for the address of the ranges.
    pub params: PackWeights,
    /// What is first written to `params.order`.
    pub order: &'a [u32],
    /// The size of the zeroed ranges that a launch before the last widens, if there is one.
    pub range_bytes: usize,
}

impl Passes<'_> {
    /// One launch, between the matrix at `patches` and `source`. `dtype` is that of the scales, or of the values.
    fn new(shape: PackedShape, patches: u64, source: Source, dtype: Option<DataType>) -> Self {
        let params = PackWeights {
            patches,
            order: if shape.is_reordered { patches + shape.patches_bytes() as u64 } else { 0 },
            rows: shape.rows as u32,
            columns: shape.columns as u32,
            source: source as u32,
            element_bytes: dtype.map_or(0, DataType::bytes),
            is_bf16: (dtype == Some(DataType::Bf16)).into(),
            ..PackWeights::default()
        };
        let blocks = (shape.patches_bytes() / shape.patch().bytes as usize) as u32;
        Self { blocks, params, order: &[], range_bytes: 0 }
    }

    /// The parameters of each, with the ranges at `address`.
    pub fn each(&self, address: u64) -> impl Iterator<Item = PackWeights> {
        let ranged = PackWeights { scales: params::Matrix { address, ..self.params.scales }, ..self.params };
        match self.range_bytes {
            0 => vec![self.params],
            _ => vec![PackWeights { source: Source::Ranges as u32, ..ranged }, ranged],
        }
        .into_iter()
    }

    /// For falchion's own tests, which run the kernel on the host: those that pack `checkpoint` to `patches`.
    pub fn to_pack<'a>(checkpoint: &'a Checkpoint<'_>, patches: u64) -> Result<Passes<'a>> {
        checkpoint.passes(patches, |tensor, _| Ok(tensor.memory.address))
    }

    /// Likewise those that write the values of `packed`.
    pub fn to_dequantise(packed: &PackedMatrix<'_>, dense: &MatrixMut<'_>) -> Result<Passes<'static>> {
        packed.passes(dense, |memory, _| Ok(memory.address))
    }
}
