//! An operand that may be in a packed format.

use std::fmt;

use falchion_core::{DataType, Format, SideData, params};

use super::{scaled, spgemm};
use crate::error::ensure;
use crate::memory::{Memory, Uses};
use crate::problem::{FULL_ALIGNMENT, Operand};
use crate::shape::MAX_EXTENT;
use crate::view::MAX_SPAN_BYTES;
use crate::{Matrix, PackedShape, Result, Shape};

#[derive(Clone)]
pub(super) struct Input<'a> {
    pub memory: Memory<'a>,
    /// Of a packed format, only its sizes count.
    pub shape: Shape,
    pub format: Format,
    /// As [`Operand::is_reordered`].
    pub is_reordered: bool,
    pub is_conjugated: bool,
    /// Its block scales, with a row for each block of its rows if it is A, and of its columns if it is B.
    pub scales: Option<Matrix<'a>>,
}

impl<'a> From<Matrix<'a>> for Input<'a> {
    fn from(Matrix { memory, dtype, shape, is_conjugated }: Matrix<'a>) -> Self {
        Self { memory, shape, format: Format::dense(dtype), is_reordered: false, is_conjugated, scales: None }
    }
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?} at {:#x}", self.format, self.shape, self.memory.address)
    }
}

impl<'a> Input<'a> {
    /// The view that a dense one was made from.
    pub fn matrix(&self) -> Matrix<'a> {
        let Self { shape, format, is_conjugated, .. } = *self;
        Matrix { memory: self.memory.clone(), dtype: format.multiplied, shape, is_conjugated }
    }

    /// All the memory that it reads.
    pub fn memories(&self) -> impl Iterator<Item = &Memory<'a>> {
        [&self.memory].into_iter().chain(self.scales.iter().map(|scales| &scales.memory))
    }

    /// Its block scales at launch.
    pub fn bind_scales<'s>(&'s self, argument: &'static str, uses: &mut Uses<'s>) -> Result<params::Matrix> {
        let bind = |scales: &'s Matrix<'_>| Ok(scales.operand().params(uses.admit(&scales.memory, argument)?));
        self.scales.as_ref().map_or(Ok(params::Matrix::default()), bind)
    }

    /// Checks that it lies in its buffer.
    pub fn operand(&self, argument: &'static str) -> Result<Operand> {
        let Format { multiplied: dtype, side_data, .. } = self.format;
        let (columns, rows) = self.shape.lines();
        match side_data {
            None => self.matrix().check(argument)?,
            Some(SideData::Metadata) => {
                spgemm::check_type(dtype, argument)?;
                self.shape.check(argument)?;
                check_room(&self.memory, spgemm::PATCH.matrix_bytes(rows, columns), [rows, columns], argument)?;
            }
            Some(SideData::Scales(weights)) => {
                let is_half = matches!(dtype, DataType::F16 | DataType::Bf16);
                ensure!(is_half, "a", "it is {dtype}, but packed weights multiply f16 or bf16");
                let shape = PackedShape::new(weights, rows, columns).batched(self.shape.batch_count);
                shape.reordered(self.is_reordered).check_room(&self.memory, argument)?;
            }
        }
        // A has its blocks' lines as rows, and the others as columns.
        let lines = if argument == "a" { self.shape } else { self.shape.transposed() };
        let scales = self.scales.as_ref().map(|scales| scaled::blocks(lines, dtype, scales, argument)).transpose()?;
        Ok(Operand {
            is_reordered: self.is_reordered,
            is_conjugated: self.is_conjugated,
            scales,
            ..Operand::new(self.shape, self.format, self.memory.address)
        })
    }
}

/// Checks that `memory` holds a packed matrix of this size, which takes `need` bytes. A safe launch rests on this.
pub fn check_room(memory: &Memory<'_>, need: usize, [rows, columns]: [usize; 2], argument: &'static str) -> Result<()> {
    let (&Memory { address, bytes, .. }, need) = (memory, need as u64);
    ensure!(
        rows.max(columns) <= MAX_EXTENT,
        argument,
        "{rows} x {columns} has a side past {MAX_EXTENT}; check its sizes"
    );
    ensure!(
        u128::from(need) < MAX_SPAN_BYTES && address.checked_add(need).is_some(),
        argument,
        "{rows} x {columns} compresses to {need} bytes, past the limit of {MAX_SPAN_BYTES}; check its sizes"
    );
    ensure!(
        need <= bytes,
        argument,
        "{rows} x {columns} compresses to {need} bytes, but its buffer holds {bytes}; pass a longer buffer"
    );
    ensure!(
        address.is_multiple_of(FULL_ALIGNMENT.into()) || need == 0,
        argument,
        "its address {address:#x} is not a multiple of {FULL_ALIGNMENT}, as a compressed matrix's must be"
    );
    Ok(())
}
