//! Reads the implicit matrices as kernels do, and compares their products with a convolution's definition.

use falchion_core::params::{Gather, Numbering};
use falchion_core::{ConvKind, Extent};

use super::fold::Folding;
use crate::kind::conv::numbering;
use crate::problem::{Geometry, Side};

/// The offsets in x, w and y of one product.
type Term = [u32; 3];

/// An offset, and then the coordinates. The spatial axes are the digits from `first_axis` on.
fn spot(numbering: &Numbering, first_axis: usize, mut index: u32) -> [u32; 3] {
    let mut spot = [numbering.offset, numbering.origin[0], numbering.origin[1]];
    for position in 0..3_usize {
        let higher = if position < 2 { numbering.radices[position].divide(index) } else { 0 };
        let digit = index - higher * numbering.radices[position].value;
        spot[0] = spot[0].wrapping_add(digit.wrapping_mul(numbering.strides[position]));
        if let Some(axis @ 0..2) = position.checked_sub(first_axis) {
            spot[1 + axis] = spot[1 + axis].wrapping_add(digit.wrapping_mul(numbering.steps[axis]));
        }
        index = higher;
    }
    spot
}

fn element(spots: &[[u32; 3]], extents: [u32; 3]) -> Option<u32> {
    let [offset, w, h] = [0, 1, 2].map(|i| spots.iter().fold(0_u32, |sum, spot| sum.wrapping_add(spot[i])));
    (w < extents[0] && h < extents[1]).then_some(offset)
}

fn gathered(gather: &Gather, side_axis: usize, side: u32, depth: u32) -> Option<u32> {
    element(&[spot(&gather.side, side_axis, side), spot(&gather.depth, 1, depth)], gather.extents)
}

fn defined(&Geometry { n, c, k, sides: [_, h, w], flipped, .. }: &Geometry) -> Vec<Term> {
    let meetings = |side: Side| {
        let pairs = (0..side.output).flat_map(move |output| (0..side.filter).map(move |filter| (output, filter)));
        pairs.filter_map(move |(output, filter)| {
            let tap = if flipped { side.filter - 1 - filter } else { filter };
            let input = (output * side.stride + tap * side.dilation).checked_sub(side.padding)?;
            (input < side.input).then_some([input, filter, output])
        })
    };
    let mut terms = Vec::new();
    for (down, across) in meetings(h).flat_map(|down| meetings(w).map(move |across| (down, across))) {
        for [image, channel, filter] in (0..n * c * k).map(|i| [i / k / c, i / k % c, i % k]) {
            terms.push([
                ((image * h.input + down[0]) * w.input + across[0]) * c + channel,
                ((filter * h.filter + down[1]) * w.filter + across[1]) * c + channel,
                ((image * h.output + down[2]) * w.output + across[2]) * k + filter,
            ]);
        }
    }
    terms.sort_unstable();
    terms
}

/// Every combination along the width, beside a few along the height.
fn geometries() -> impl Iterator<Item = Geometry> {
    let side = |i: u32| Side {
        stride: 1 + i % 4,
        dilation: [1, 2, 3, 6][i as usize / 4 % 4],
        filter: [1, 2, 5][i as usize / 16 % 3],
        padding: [0, 1, 7][i as usize / 48 % 3],
        output: [1, 4][i as usize / 144 % 2],
        input: [2, 7][i as usize / 288 % 2],
    };
    (0..576).map(move |i| {
        let sides = [Side::POINT, side(i * 101 + 17), side(i)];
        Geometry { pass: ConvKind::Dgrad, rank: 2, n: 2, c: 1 + i % 5 % 2, k: 2, groups: 1, sides, flipped: i % 7 < 3 }
    })
}

#[test]
fn windows_hold_each_product_once() {
    for geometry in geometries() {
        let windows = numbering::windows(&geometry, false);
        let (pixels, depth, k) = (windows.side.count, windows.depth.count, geometry.k);
        let all = (0..pixels * depth * k).map(|i| (i / k / depth, i / k % depth, i % k));
        let found = all.filter_map(|(pixel, tap, filter)| {
            Some([gathered(&windows, 0, pixel, tap)?, filter * depth + tap, pixel * k + filter])
        });
        let mut found: Vec<_> = found.collect();
        found.sort_unstable();
        assert_eq!(found, defined(&geometry), "{geometry:?}");
    }
}

#[test]
fn a_folding_stores_each_element_once_with_all_its_products() {
    for geometry in geometries() {
        let folding = Folding::with(&geometry, [3, 2, 1]).or_else(|| Folding::with(&geometry, [1; 3])).unwrap();
        let ([a, b], folds, [m, n, k]) = (folding.operands(), folding.result(), folding.sizes);
        let (mut stored, mut found) = (Vec::new(), Vec::new());
        for (row, column) in (0..m * n).map(|i| (i / n, i % n)) {
            let (gap, phase) = (column / folds.reached.value, column % folds.reached.value);
            let spots = [spot(&folds.blocks, 0, row), spot(&folds.phases, 1, phase), spot(&folds.gaps, 0, gap)];
            let Some(x) = element(&spots, folds.extents) else { continue };
            stored.push(x);
            let depths = (0..k).filter(|_| column < b.side.count);
            found.extend(depths.filter_map(|i| Some([x, gathered(&b, 1, column, i)?, gathered(&a, 0, row, i)?])));
        }
        stored.sort_unstable();
        found.sort_unstable();
        assert!(stored.into_iter().eq(0..geometry.input_pixels() * geometry.c), "{folding:?}");
        assert_eq!(found, defined(&geometry), "{folding:?}");
    }
}

#[test]
fn a_folded_stride_shortens_the_sum() {
    let side = Side { input: 64, filter: 4, output: 32, stride: 2, padding: 1, dilation: 1 };
    let geometry = Geometry { c: 64, k: 64, sides: [Side::POINT, side, side], ..geometries().next().unwrap() };
    assert_eq!(Folding::new(&geometry, Extent::new(128, 64, 32)).unwrap().sizes, [2 * 33 * 33, 4 * 64, 2 * 2 * 64]);
}
