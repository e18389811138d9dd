//! Walks the windows as the kernels and TMA do, and compares what meets with a convolution's definition.

use std::array;

use falchion_core::ConvKind;
use falchion_core::params::Radix;

use super::windows::Windows;
use crate::problem::{Geometry, Side};

const BLOCK_CHANNELS: u32 = 2;

/// An element of the tensor that is gathered, the element of a filter's row that it meets, and the pixel that gets
/// their product.
type Meeting = [i64; 3];

fn digits(number: u32, radix: &Radix) -> [u32; 4] {
    let [rows, planes, images] = radix.spans.map(|span| span.divide(number));
    [number - rows * radix.bases[0], rows - planes * radix.bases[1], planes - images * radix.bases[2], images]
}

/// The number of the pixel at `at`, from w to d, if that lies in a tensor of these sides.
fn pixel(image: u32, at: [i64; 3], sides: [u32; 3]) -> Option<i64> {
    (0..3).rev().try_fold(i64::from(image), |number, i| {
        (0..sides[i].into()).contains(&at[i]).then(|| number * i64::from(sides[i]) + at[i])
    })
}

fn grid([w, h, d]: [u32; 3]) -> impl Iterator<Item = [i64; 3]> {
    (0..w * h * d).map(move |number| [number % w, number / w % h, number / w / h].map(i64::from))
}

fn sides(geometry: &Geometry, of: fn(&Side) -> u32) -> [u32; 3] {
    array::from_fn(|i| of(&geometry.sides[2 - i]))
}

fn defined(geometry: &Geometry) -> Vec<Meeting> {
    let (inputs, outputs) = (sides(geometry, |side| side.input), sides(geometry, |side| side.output));
    let (channels, mut meetings) = (i64::from(geometry.c), Vec::new());
    for (y, (image, output)) in (0..).zip((0..geometry.n).flat_map(|image| grid(outputs).map(move |at| (image, at)))) {
        for (tap, taps) in (0..).zip(grid(sides(geometry, |side| side.filter))) {
            let at = array::from_fn(|i| {
                let Side { filter, stride, padding, dilation, .. } = geometry.sides[2 - i];
                let tap = if geometry.flipped { i64::from(filter) - 1 - taps[i] } else { taps[i] };
                output[i] * i64::from(stride) - i64::from(padding) + tap * i64::from(dilation)
            });
            let Some(x) = pixel(image, at, inputs) else { continue };
            let (from, to) = if geometry.pass == ConvKind::Dgrad { (y, x) } else { (x, y) };
            meetings.extend((0..channels).map(|channel| [from * channels + channel, tap * channels + channel, to]));
        }
    }
    meetings
}

fn walked(geometry: &Geometry, windows: &Windows) -> Vec<Meeting> {
    let Windows { window, scatter, extents, upper, .. } = *windows;
    let is_dgrad = geometry.pass == ConvKind::Dgrad;
    let in_memory = if is_dgrad { sides(geometry, |side| side.output) } else { sides(geometry, |side| side.input) };
    for i in 0..3 {
        let corners = (window.lower[i]..extents[i] as i32 + upper[i]).step_by(window.steps[i] as usize);
        assert_eq!(corners.count(), window.radix.bases[i] as usize, "TMA's rows of windows in {geometry:?}");
    }
    let mut meetings = Vec::new();
    for phase in &windows.phases[..scatter.multiplied as usize] {
        for (number, block) in (0..windows.count).flat_map(|number| (0..phase.blocks).map(move |at| (number, at))) {
            let (place, mut own) = (digits(number, &window.radix), digits(block, &phase.radix));
            own.rotate_left((geometry.pass == ConvKind::Wgrad).into());
            let [taps @ .., channel_block] = own;
            let at = array::from_fn(|i| {
                let offset = phase.first_offsets[i] + taps[i] as i32 * window.offset_steps[i];
                assert!((0..1 << (16 / geometry.rank)).contains(&offset), "an offset of {offset} in {geometry:?}");
                i64::from(window.lower[i] + offset) + i64::from(place[i] * window.steps[i])
            });
            let tap = phase.first_tap as i32 + (0..3).map(|i| taps[i] as i32 * window.tap_steps[i]).sum::<i32>();
            // wgrad's columns are its blocks, in their order.
            let tap = if geometry.pass == ConvKind::Wgrad { (block / phase.radix.bases[0]) as i32 } else { tap };
            let scattered = array::from_fn(|i| (phase.origin[i] + place[i] * scatter.strides[i]).into());
            let to = if is_dgrad { pixel(place[3], scattered, scatter.sides) } else { Some(number.into()) };
            let from = pixel(place[3], at, extents).and(pixel(place[3], at, in_memory));
            let (Some(from), Some(to)) = (from, to) else { continue };
            let channels = (channel_block * BLOCK_CHANNELS..window.channels).take(BLOCK_CHANNELS as usize);
            let (from, tap) = (from * i64::from(geometry.c), i64::from(tap) * i64::from(window.channels));
            meetings.extend(channels.map(i64::from).map(|channel| [from + channel, tap + channel, to]));
        }
    }
    meetings
}

#[test]
fn windows_meet_the_taps_that_the_definition_names() {
    let mut state = 2026_u64;
    let mut draw = |low: u32, high: u32| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        low + (state >> 33) as u32 % (high - low + 1)
    };
    let (mut walks, mut wide_pixels, mut tapless) = (0, 0, 0);
    for round in 0..600 {
        let (pass, rank) = ([ConvKind::Fprop, ConvKind::Dgrad, ConvKind::Wgrad][round % 3], draw(2, 3));
        let sides = array::from_fn(|axis| match axis == 0 && rank == 2 {
            true => Side::POINT,
            false => Side {
                input: draw(1, 9),
                filter: draw(1, 4),
                output: draw(1, 3),
                stride: draw(1, 4),
                padding: draw(0, 4).saturating_sub(1),
                dilation: draw(0, 3).max(1),
            },
        });
        let c = draw(1, 3);
        let geometry = Geometry { pass, rank, n: draw(1, 2), c, k: c, groups: 1, sides, flipped: draw(0, 2) == 0 };
        let Ok(windows) = Windows::new(&geometry, BLOCK_CHANNELS, 1) else { continue };
        let [mut got, mut expected] = [walked(&geometry, &windows), defined(&geometry)];
        got.sort_unstable();
        expected.sort_unstable();
        assert_eq!(got, expected, "{geometry:?}");
        walks += 1;
        wide_pixels += u32::from(windows.window.channels > c);
        tapless += u32::from(windows.scatter.multiplied < windows.scatter.phases);
    }
    assert!(walks > 400 && wide_pixels > 4 && tapless > 40, "{walks}, {wide_pixels}, {tapless}");
}
