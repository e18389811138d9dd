//! An operand that may be in a packed format.

use std::fmt;

use falchion_core::patch::Patch;
use falchion_core::{DataType, Format, SideData};

use super::spgemm;
use crate::error::ensure;
use crate::memory::Memory;
use crate::problem::{FULL_ALIGNMENT, Operand};
use crate::shape::MAX_EXTENT;
use crate::view::MAX_SPAN_BYTES;
use crate::{Matrix, Result, Shape};

#[derive(Clone)]
pub(super) struct Input<'a> {
    pub memory: Memory<'a>,
    /// Of a packed format, only its sizes count.
    pub shape: Shape,
    pub format: Format,
}

impl<'a> From<Matrix<'a>> for Input<'a> {
    fn from(Matrix { memory, dtype, shape }: Matrix<'a>) -> Self {
        Self { memory, shape, format: Format::dense(dtype) }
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
        Matrix { memory: self.memory.clone(), dtype: self.format.multiplied, shape: self.shape }
    }

    /// Checks that it lies in its buffer.
    pub fn operand(&self, argument: &'static str) -> Result<Operand> {
        let Format { multiplied: dtype, side_data, .. } = self.format;
        match side_data {
            None => self.matrix().check(argument)?,
            Some(SideData::Metadata) => spgemm::check_type(dtype, argument)?,
            Some(SideData::Scales(_)) => {
                let is_half = matches!(dtype, DataType::F16 | DataType::Bf16);
                ensure!(is_half, "a", "it is {dtype}, but packed weights multiply f16 or bf16");
            }
        }
        if let Some(side_data) = side_data {
            self.shape.check(argument)?;
            let (columns, rows) = self.shape.lines();
            check_room(&self.memory, Patch::of(side_data), [rows, columns], argument)?;
        }
        Ok(Operand::new(self.shape, self.format, self.memory.address))
    }
}

/// Checks that `memory` holds the patches of a matrix of this size. A safe launch rests on this.
pub fn check_room(
    memory: &Memory<'_>,
    patch: Patch,
    [rows, columns]: [usize; 2],
    argument: &'static str,
) -> Result<()> {
    let (&Memory { address, bytes, .. }, need) = (memory, patch.matrix_bytes(rows, columns) as u64);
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
