//! Packed weights in a layout that no kernel owns. `docs/weights.md` defines it.

use falchion_core::Weights;
use falchion_core::patch::PATCH_ROWS;
use falchion_core::weights::{RECORD_DEPTH, Record};

use super::PackedShape;
use crate::error::ensure;
use crate::{Error, Result};

const MAGIC: &[u8; 16] = b"falchion weights";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 64;
const DEPTH: usize = RECORD_DEPTH as usize;

/// Where a patch has one row's record, as `templates/loader/weights.cuh.tera` says. Offsets are in bytes.
struct Place {
    code_bits: usize,
    /// Its first lane among a warpgroup's, twice over.
    lane: usize,
}

impl Place {
    fn new(Record { code_bits, .. }: Record, row: usize) -> Self {
        Self { code_bits: code_bits as usize, lane: row / 8 % 2 * 128 + row / 16 * 32 + row % 8 * 4 }
    }

    fn side(&self, word: usize) -> usize {
        1024 * self.code_bits + 256 * word + self.lane
    }

    /// Calls `visit(offset, bit, weight, bit of its code, width)` for each piece of each code.
    fn each_piece(&self, mut visit: impl FnMut(usize, usize, usize, usize, usize)) {
        let low_bits = if self.code_bits == 8 { 8 } else { 4 };
        for (first, width) in [(0, low_bits), (low_bits, self.code_bits - low_bits)] {
            for weight in 0..if width > 0 { DEPTH } else { 0 } {
                let (bit, lane) = (weight / 8 * width, self.lane + weight % 8 / 2);
                let word = first + bit / 16;
                let start =
                    if first == 0 { word / 4 * 4096 + 16 * lane + word % 4 * 4 } else { word * 1024 + 4 * lane };
                visit(start + weight % 2 * 2 + bit % 16 / 8, bit % 8, weight, first, width);
            }
        }
    }

    fn read(&self, patch: &[u8], record: &mut [u8]) {
        let mut codes = [0_u8; DEPTH];
        self.each_piece(|at, bit, weight, first, width| {
            codes[weight] |= (patch[at] >> bit & 0xff >> (8 - width)) << first
        });
        let (stream, side) = record.split_at_mut(16 * self.code_bits);
        for (eight, bytes) in codes.chunks(8).zip(stream.chunks_mut(self.code_bits)) {
            let bits = eight.iter().rfold(0, |bits, &code| bits << self.code_bits | u64::from(code));
            bytes.copy_from_slice(&bits.to_le_bytes()[..self.code_bits]);
        }
        for (word, bytes) in side.chunks_mut(4).enumerate() {
            bytes.copy_from_slice(&patch[self.side(word)..][..4]);
        }
    }

    /// The patch starts as zeros.
    fn write(&self, patch: &mut [u8], record: &[u8]) {
        let (mut codes, (stream, side)) = ([0_u8; DEPTH], record.split_at(16 * self.code_bits));
        for (eight, bytes) in codes.chunks_mut(8).zip(stream.chunks(self.code_bits)) {
            let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            eight.iter_mut().enumerate().for_each(|(i, code)| *code = (bits >> (i * self.code_bits)) as u8);
        }
        self.each_piece(|at, bit, weight, first, width| {
            patch[at] |= (codes[weight] >> first & 0xff >> (8 - width)) << bit
        });
        for (word, bytes) in side.chunks(4).enumerate() {
            patch[self.side(word)..][..4].copy_from_slice(bytes);
        }
    }
}

impl PackedShape {
    fn saved_order_bytes(self) -> usize {
        if self.is_reordered { self.columns.saturating_mul(4) } else { 0 }
    }

    /// The size of what [`save`](Self::save) gives.
    pub fn saved_bytes(self) -> usize {
        let factors = [self.batch_count, self.rows, self.columns.div_ceil(DEPTH)];
        let records = factors.into_iter().fold(Record::of(self.weights).bytes() as usize, usize::saturating_mul);
        records.saturating_add(self.saved_order_bytes()).saturating_add(HEADER_BYTES)
    }

    /// For each record in the saved order, the offset of its patch and its place there.
    fn places(self) -> impl Iterator<Item = (usize, Place)> {
        let ([down, across], bytes) = (self.patch().grid(self.rows, self.columns), self.patch().bytes as usize);
        (0..self.batch_count * self.rows * across).map(move |index| {
            let (matrix, row) = (index / across / self.rows, index / across % self.rows);
            let patch = (matrix * down + row / PATCH_ROWS as usize) * across + index % across;
            (patch * bytes, Place::new(Record::of(self.weights), row % PATCH_ROWS as usize))
        })
    }

    /// Turns a host copy of packed weights into bytes to store, which every later release [loads](Self::load).
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if `packed` is shorter than [`bytes`](Self::bytes).
    pub fn save(self, packed: &[u8]) -> Result<Vec<u8>> {
        let (need, bytes) = (self.bytes(), packed.len());
        self.check("shape")?;
        ensure!(need <= bytes, "packed", "it has {bytes} bytes, but weights of this shape take {need}");
        let mut saved = [&MAGIC[..], &VERSION.to_le_bytes(), &u32::from(self.is_reordered).to_le_bytes()].concat();
        saved.extend(self.weights.name().bytes());
        saved.resize(40, 0);
        saved.extend([self.batch_count, self.rows, self.columns].iter().flat_map(|&size| (size as u64).to_le_bytes()));
        saved.extend(&packed[self.patches_bytes()..][..self.saved_order_bytes()]);
        let (start, record_bytes) = (saved.len(), Record::of(self.weights).bytes() as usize);
        saved.resize(self.saved_bytes(), 0);
        for (record, (patch, place)) in saved[start..].chunks_mut(record_bytes).zip(self.places()) {
            place.read(&packed[patch..], record);
        }
        Ok(saved)
    }

    /// The shape of saved weights.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] if they are something else, cut short, or from a later release.
    pub fn of_saved(saved: &[u8]) -> Result<Self> {
        let is_weights = saved.len() >= HEADER_BYTES && saved.starts_with(MAGIC);
        ensure!(is_weights, "saved", "it does not start as falchion's saved weights do; give what `save` wrote");
        let number = |at: usize, size: usize| {
            let value = saved[at..at + size].iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
            usize::try_from(value).unwrap_or(usize::MAX)
        };
        let (version, name) = (number(16, 4), String::from_utf8_lossy(&saved[24..40]));
        ensure!(version == VERSION as usize, "saved", "it has version {version}, not {VERSION}; upgrade falchion");
        let weights: Weights = name.trim_end_matches('\0').parse().map_err(|error| Error::InvalidArgument {
            argument: "saved",
            reason: format!("{error}; upgrade falchion"),
        })?;
        let [batch_count, rows, columns] = [40, 48, 56].map(|at| number(at, 8));
        let shape = Self { weights, rows, columns, batch_count, is_reordered: number(20, 4) != 0 };
        let (need, bytes) = (shape.saved_bytes(), saved.len());
        ensure!(need == bytes, "saved", "it has {bytes} bytes, but its header makes it {need}; give all of it alone");
        shape.check("saved").map(|()| shape)
    }

    /// The shape of saved weights, and the packed bytes to copy to the GPU.
    ///
    /// # Errors
    /// As [`of_saved`](Self::of_saved).
    pub fn load(saved: &[u8]) -> Result<(Self, Vec<u8>)> {
        let shape = Self::of_saved(saved)?;
        let (order, records) = saved[HEADER_BYTES..].split_at(shape.saved_order_bytes());
        let mut inputs: Vec<_> = order.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).collect();
        inputs.sort_unstable();
        let is_order = inputs.into_iter().zip(0..).all(|(input, place)| input == place);
        ensure!(is_order, "saved", "its act-order does not have each input once; it is damaged");
        let mut packed = vec![0; shape.bytes()];
        for (record, (patch, place)) in records.chunks(Record::of(shape.weights).bytes() as usize).zip(shape.places()) {
            place.write(&mut packed[patch..], record);
        }
        packed[shape.patches_bytes()..][..order.len()].copy_from_slice(order);
        Ok((shape, packed))
    }
}
