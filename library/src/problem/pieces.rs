//! Problems that are too long for a kernel's 31-bit indices, as pieces that run one after another.

use std::ops::Range;
use std::sync::Arc;

use falchion_core::params::{ALONG_COLUMNS, ALONG_ROWS};

use super::{Bindings, Operand, Problem};
use crate::error::ensure;
use crate::shape::MAX_EXTENT;
use crate::{Result, Shape};

/// Pieces are no longer than this, and start at multiples of the grain, which keeps every alignment.
const PIECE_EXTENT: usize = 1 << 30;
const GRAIN: usize = 1 << 10;

/// Where a piece lies in the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Bytes into A, B, C and D.
    pub offsets: [u64; 4],
    /// The first row, column and matrix of D, for the epilogue's vectors.
    pub corner: [u64; 3],
}

impl Origin {
    /// The whole's `bindings`, moved here. D's elements have `element_bytes`.
    pub fn bind(self, bindings: &Bindings, element_bytes: u32) -> Bindings {
        let (mut own, [row, column, matrix]) = (bindings.clone(), self.corner);
        for (address, offset) in [&mut own.a, &mut own.b, &mut own.c, &mut own.d].into_iter().zip(self.offsets) {
            *address = address.wrapping_add(offset);
        }
        for vector in own.vectors.iter_mut().filter(|vector| vector.address != 0) {
            let along = [(ALONG_ROWS, row), (ALONG_COLUMNS, column)].into_iter().find(|side| side.0 == vector.along);
            let skipped = matrix * vector.batch_stride + along.map_or(0, |side| side.1);
            vector.address += skipped * if vector.is_f32 == 1 { 4 } else { u64::from(element_bytes) };
        }
        own
    }
}

/// All the pieces of a problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pieces {
    pub each: Arc<[(Origin, Problem)]>,
    /// Whether each has some of the terms of all of D. Otherwise each has all the terms of some of it.
    pub are_summed: bool,
}

/// The part of `operand` with these rows, columns and matrices, and its offset in bytes.
fn part(operand: Operand, [rows, columns, matrices]: [&Range<usize>; 3]) -> (Operand, u64) {
    let (whole, (row_stride, column_stride)) = (operand.shape, operand.shape.strides());
    let batch_count = if whole.batch_count == 1 { 1 } else { matrices.len() };
    let shape = Shape { rows: rows.len(), columns: columns.len(), batch_count, ..whole };
    let skipped = || rows.start * row_stride + columns.start * column_stride + matrices.start * whole.batch_stride;
    (
        Operand { shape, ..operand },
        if whole.is_empty() { 0 } else { skipped() as u64 * u64::from(operand.element_bytes()) },
    )
}

/// Gives a product its pieces, if it needs any. Its operands have the true sizes.
pub fn cut(whole: Problem) -> Result<Problem> {
    let Shape { rows, columns, batch_count, .. } = whole.d.shape;
    let is_halved = columns != whole.b.shape.columns;
    let sizes = [rows, whole.b.shape.columns, batch_count, if whole.k == 0 { 0 } else { whole.a.shape.columns }];
    let mut long = (0..4).filter(|&axis| sizes[axis] > MAX_EXTENT && !whole.is_empty());
    let Some(axis) = long.next() else { return Ok(whole) };
    ensure!(
        long.next().is_none(),
        "a",
        "two of m, n, k and the batch are past {MAX_EXTENT}, which no GPU would finish; check the sizes"
    );
    ensure!(
        !is_halved && whole.up.is_none(),
        "b",
        "pairs of columns allow sizes up to {MAX_EXTENT}; make several calls"
    );
    ensure!(
        whole.scales().is_none() && whole.quantised.is_none(),
        "a",
        "block scales allow sizes up to {MAX_EXTENT}; make several calls"
    );

    let length = sizes[axis].div_ceil(sizes[axis].div_ceil(PIECE_EXTENT)).next_multiple_of(GRAIN);
    let piece = |start: usize| {
        let mut ranges = sizes.map(|size| 0..size);
        ranges[axis] = start..sizes[axis].min(start + length);
        let [m, n, batch, k] = &ranges;
        let [(a, a_offset), (b, b_offset), (d, d_offset)] =
            [part(whole.a, [m, k, batch]), part(whole.b, [k, n, batch]), part(whole.d, [m, n, batch])];
        let (c, c_offset) = whole.c.map(|c| part(c, [m, n, batch])).unzip();
        let corner = [m, n, batch].map(|range| range.start as u64);
        let [m, n, batch_count, k] = ranges.map(|range| range.len() as u32);
        let origin = Origin { offsets: [a_offset, b_offset, c_offset.unwrap_or(0), d_offset], corner };
        (origin, Problem { m, n, k, batch_count, a, b, c, d, ..whole.clone() })
    };
    let each = (0..sizes[axis]).step_by(length).map(piece).collect();
    Ok(Problem { pieces: Some(Pieces { each, are_summed: axis == 3 }), ..whole })
}
