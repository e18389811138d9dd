//! A convolution's checked sizes. A 2-D one is 3-D with a depth of one.

use falchion_core::params::{ConvAxis, ConvTerms};
use falchion_core::{ConvKind, Kind};

/// One spatial axis. Output `o` and tap `t` meet input `o · stride − padding + t · dilation`, and
/// whatever lies outside the input is zero. So the output's size implies the far padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Side<T = u32> {
    pub input: T,
    pub filter: T,
    pub output: T,
    pub stride: T,
    pub padding: T,
    pub dilation: T,
}

impl<T> Side<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Side<U> {
        let Self { input, filter, output, stride, padding, dilation } = self;
        let [input, filter, output, stride, padding, dilation] =
            [input, filter, output, stride, padding, dilation].map(convert);
        Side { input, filter, output, stride, padding, dilation }
    }
}

pub fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Side {
    /// The depth of a 2-D convolution.
    pub const POINT: Self = Self { input: 1, filter: 1, output: 1, stride: 1, padding: 0, dilation: 1 };
}

/// In `u32`, it suits one launch: each side of its product is below 2^31, and no coordinate that a window touches
/// reaches 2^28.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry<T = u32> {
    pub pass: ConvKind,
    /// 2 or 3.
    pub rank: u32,
    pub n: T,
    /// Of all groups together, like `k`.
    pub c: u32,
    pub k: u32,
    pub groups: u32,
    /// Depth, height and width.
    pub sides: [Side<T>; 3],
    /// Whether the filter's element `r` is tap `filter − 1 − r`, and not tap `r`.
    pub flipped: bool,
}

impl Geometry {
    pub fn kind(&self) -> Kind {
        if self.rank == 2 { Kind::Conv2d } else { Kind::Conv3d }
    }

    /// The sides that its rank has, from the outermost.
    pub fn own_sides(&self) -> &[Side] {
        &self.sides[3 - self.rank as usize..]
    }

    fn volume(&self, first: u32, size: fn(&Side) -> u32) -> u32 {
        self.sides.iter().map(size).product::<u32>() * first
    }

    pub fn taps(&self) -> u32 {
        self.volume(1, |side| side.filter)
    }

    pub fn input_pixels(&self) -> u32 {
        self.volume(self.n, |side| side.input)
    }

    pub fn output_pixels(&self) -> u32 {
        self.volume(self.n, |side| side.output)
    }

    /// Whether 32 bits count the elements of each tensor.
    pub fn has_short_offsets(&self) -> bool {
        let filter = self.taps() * (self.c / self.groups);
        let tensors = [(self.input_pixels(), self.c), (filter, self.k), (self.output_pixels(), self.k)];
        tensors.iter().all(|&(rows, columns)| u64::from(rows) * u64::from(columns) <= 4_000_000_000)
    }

    /// Its definition, with A and B at these addresses.
    pub fn terms(&self, a: u64, b: u64) -> ConvTerms {
        let axis = |Side { input, filter, output, stride, padding, dilation }| ConvAxis {
            input,
            filter,
            output,
            stride,
            padding,
            dilation,
        };
        let (&Self { c, k, groups, flipped, .. }, axes) = (self, [2, 1, 0].map(|side| axis(self.sides[side])));
        ConvTerms { a, b, axes, taps: self.taps(), c: c / groups, k: k / groups, groups, flipped: flipped.into() }
    }

    /// The channels of the tensor that the filter slides over, which is dy in dgrad and otherwise x, and those of the other.
    pub fn sources_and_targets(&self) -> [u32; 2] {
        if self.pass == ConvKind::Dgrad { [self.k, self.c] } else { [self.c, self.k] }
    }

    /// Whether each output pixel comes from the input pixel in its place alone, which makes it a GEMM.
    pub fn is_pointwise(&self) -> bool {
        self.sides.iter().all(|side| (side.filter, side.stride, side.padding, side.output) == (1, 1, 0, side.input))
    }
}
