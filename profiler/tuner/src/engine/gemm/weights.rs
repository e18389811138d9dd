//! A case's quantised weights. They are drawn as records and packed, and the dense B is what those dequantise to. So
//! GEMM's references and baselines serve, and only falchion reads the packed copy.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::__private::weights::{RECORD_DEPTH, Record};
use falchion::half::f16;
use falchion::{Checkpoint, DataType, Layout, Matrix, PackedMatrix, Shape, Weights};
use fastrand::Rng;

use super::{Case, Role};
use crate::engine::error::During;
use crate::engine::slot::{Contents, Slot};
use crate::engine::tensor::{DeviceTensor, Tensor};
use crate::engine::{Bench, Result};

pub(super) const PACKED: Role = Role::Named("PackedB");

/// A word of side data, with scales that make weights of about 1.
fn side_word(weights: Weights, word: u32, rng: &mut Rng) -> u32 {
    let Record { code_bits, .. } = Record::of(weights);
    let scale = |rng: &mut Rng, range: f32| f16::from_f32((1.0 + rng.f32()) / range);
    let (codes, any) = ((1 << code_bits) as f32, rng.u32(..));
    match (weights, word) {
        (Weights::U4 | Weights::U4G32 | Weights::U8, _) => {
            scale(rng, codes / 2.0).to_f32().to_bits() | any >> (32 - code_bits)
        }
        (Weights::U4Wide, 4) => any & 0x0f0f_0f0f,
        (Weights::U8Wide, 4) => any,
        (Weights::U4Wide | Weights::U8Wide | Weights::E4m3, _) | (Weights::Nvfp4, 2) => {
            ((2.0 + rng.f32()) / codes).to_bits()
        }
        (Weights::Mxfp4, _) => any & 0x0303_0303 | 0x7c7c_7c7c,
        (Weights::Nvfp4, _) => any & 0x0f0f_0f0f | 0x3030_3030,
        (Weights::Q4K | Weights::Q5K, 0) => {
            u32::from(scale(rng, 32.0 * codes).to_bits()) | u32::from(scale(rng, 64.0).to_bits()) << 16
        }
        (Weights::Q4K | Weights::Q5K, _) => any & 0x3f3f_3f3f,
        (_, 0) => scale(rng, 32.0 * codes).to_bits().into(),
        _ => any,
    }
}

/// The records of a matrix of random weights, none of which is a NaN.
fn random_records(weights: Weights, [rows, columns]: [usize; 2], rng: &mut Rng) -> Vec<u8> {
    let (record, mut bytes) = (Record::of(weights), vec![0; PackedMatrix::record_bytes(weights, rows, columns)]);
    rng.fill(&mut bytes);
    for each in bytes.chunks_mut(record.bytes() as usize) {
        let (codes, side) = each.split_at_mut((RECORD_DEPTH * record.code_bits / 8) as usize);
        if weights == Weights::E4m3 {
            codes.iter_mut().filter(|code| **code & 0x7f == 0x7f).for_each(|code| *code -= 1);
        }
        for (word, place) in (0..).zip(side.chunks_mut(4)) {
            place.copy_from_slice(&side_word(weights, word, rng).to_le_bytes());
        }
    }
    bytes
}

impl Case {
    fn weights_size(&self) -> [usize; 2] {
        [self.n, self.k].map(|side| side.try_into().unwrap_or(usize::MAX))
    }

    pub(super) fn packed_slot(&self, weights: Weights) -> Slot {
        let [n, k] = self.weights_size();
        let bytes = Tensor::packed(DataType::U8, Layout::Row, [1, 1, PackedMatrix::bytes(weights, n, k) as u64]);
        Slot::new(PACKED, bytes, Contents::Prepared)
    }

    /// # Safety
    /// As [`PackedMatrix::from_raw`].
    pub(super) unsafe fn packed_at(&self, weights: Weights, address: u64) -> PackedMatrix<'static> {
        let [n, k] = self.weights_size();
        // SAFETY: the caller's promise.
        unsafe { PackedMatrix::from_raw(address, weights, n, k) }
    }

    /// Writes the packed B, and the dense one.
    pub(super) fn draw_weights(&self, weights: Weights, bench: &Bench) -> Result<()> {
        let [batch, packed] = [Role::B, PACKED].map(|role| bench.operand(role, 0).expect("it has a slot"));
        if batch.tensor.elements() == 0 {
            return Ok(());
        }
        let (size @ [n, k], stream) = (self.weights_size(), bench.gpu().stream());
        let records = random_records(weights, size, &mut Rng::with_seed(self.n ^ self.k << 32));
        let (shape, records) =
            (Shape::new(n, records.len() / n, Layout::Row), stream.clone_htod(&records).during("cuMemcpyHtoD")?);
        let (handle, dense) = (bench.session().handle(), DeviceTensor { tensor: batch.tensor.distinct(), ..batch });
        // SAFETY: the two lie apart in the bench's memory, which is used on the handle's stream alone.
        let fill = || unsafe {
            let checkpoint = Checkpoint::records(weights, k, Matrix::new(stream, &records, shape))?;
            handle.on(stream).pack_raw(&checkpoint, packed.address, PackedMatrix::bytes(weights, n, k))?;
            handle.dequantise(&self.packed_at(weights, packed.address), dense.matrix_mut().transposed())
        };
        fill().map_err(|error| bench.gpu().blame(error.into()))
    }
}
