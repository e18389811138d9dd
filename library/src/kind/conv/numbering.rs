//! How the rows and columns of implicit matrices count through a convolution's tensors.

use falchion_core::params::{Divisor, Gather, Numbering};

use crate::problem::{Geometry, Side};

/// One spatial axis of an index: its digit `i` stands for the coordinate `origin + i · step`.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub count: u32,
    pub step: i64,
    pub origin: i64,
}

impl Run {
    pub fn new(count: u32, step: impl Into<i64>, origin: impl Into<i64>) -> Self {
        Self { count, step: step.into(), origin: origin.into() }
    }
}

/// A packed tensor: images or filters, of pixels or taps, of channels.
#[derive(Clone, Debug)]
pub struct Tensor {
    /// The size of each spatial axis, and the elements from one of its places to the next. The innermost is first.
    axes: Vec<(u32, i64)>,
    /// Of an image or a filter.
    pub elements: i64,
}

impl Tensor {
    pub fn new(geometry: &Geometry, size: fn(&Side) -> u32, channels: u32) -> Self {
        let mut tensor = Self { axes: Vec::new(), elements: channels.into() };
        for size in geometry.own_sides().iter().rev().map(size) {
            tensor.axes.push((size, tensor.elements));
            tensor.elements *= i64::from(size);
        }
        tensor
    }

    pub fn extents(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.axes.get(axis).map_or(0, |&(size, _)| size))
    }

    /// An index that counts along `runs`, the innermost first, and then through `images`.
    pub fn pixels(&self, runs: impl IntoIterator<Item = Run>, images: u32) -> Numbering {
        self.numbering(runs, (self.axes.len(), images, self.elements))
    }

    /// An index that counts `channels`, which lie `stride` apart, and then along `runs`.
    pub fn channels(&self, channels: u32, stride: i64, runs: impl IntoIterator<Item = Run>) -> Numbering {
        self.numbering(runs, (0, channels, stride))
    }

    /// `other` is the position, count and stride of the digit that is not spatial.
    fn numbering(
        &self,
        runs: impl IntoIterator<Item = Run>,
        (position, count, stride): (usize, u32, i64),
    ) -> Numbering {
        let (mut numbering, mut digits) = (Numbering { count: 1, ..Numbering::default() }, Vec::new());
        // Kernels compute modulo 2^32, so that is all that matters of each number.
        for (axis, (run, &(_, stride))) in runs.into_iter().zip(&self.axes).enumerate() {
            digits.push((run.count, run.step.wrapping_mul(stride)));
            numbering.offset = numbering.offset.wrapping_add(run.origin.wrapping_mul(stride) as u32);
            (numbering.steps[axis], numbering.origin[axis]) = (run.step as u32, run.origin as u32);
        }
        digits.insert(position, (count, stride));
        for (digit, (count, stride)) in digits.into_iter().enumerate() {
            numbering.count *= count;
            numbering.strides[digit] = stride as u32;
            if let Some(radix) = numbering.radices.get_mut(digit) {
                *radix = Divisor::new(count);
            }
        }
        numbering
    }
}

/// The input as a matrix with a row for each output pixel, and a column for each tap and channel. fprop
/// sums along its rows, and wgrad along its columns.
pub fn windows(geometry: &Geometry, sums_pixels: bool) -> Gather {
    let (x, sides) = (Tensor::new(geometry, |side| side.input, geometry.c), geometry.own_sides().iter().rev());
    let corners = sides.clone().map(|side| Run::new(side.output, side.stride, -i64::from(side.padding)));
    let taps = sides.map(|&Side { filter, dilation, .. }| match geometry.flipped {
        false => Run::new(filter, dilation, 0),
        true => Run::new(filter, -i64::from(dilation), (filter - 1) * dilation),
    });
    let (pixels, taps) = (x.pixels(corners, geometry.n), x.channels(geometry.c / geometry.groups, 1, taps));
    let (side, depth) = if sums_pixels { (taps, pixels) } else { (pixels, taps) };
    Gather { side, depth, extents: x.extents(), wide: 0 }
}

/// A plain matrix, from the count and the stride along m or n, and those along k.
pub fn plain(side: (u32, u32), depth: (u32, u32)) -> Gather {
    let line = |(count, stride)| Numbering { count, strides: [stride, 0, 0, 0], ..Numbering::default() };
    Gather { side: line(side), depth: line(depth), extents: [depth.0, 0, 0], wide: 0 }
}
