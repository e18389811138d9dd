//! What operands are filled with.

use std::fmt;

use falchion::DataType;
use serde::{Deserialize, Serialize};

use super::gpu::Gpu;
use super::tensor::{DeviceTensor, HostTensor, Part, Tensor, View};
use super::{Result, element};

/// How an operand's values are drawn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    /// Normal with full mantissas, as production data is. Integer types are scaled to use their range.
    #[default]
    Normal,
    /// Integers small enough that products and their sums are exact.
    SmallIntegers,
    /// Uniform between two values.
    Uniform {
        /// The lower end.
        min: f64,
        /// The upper end.
        max: f64,
        /// Values are rounded to multiples of 2^-scale, unless it is negative.
        scale: i32,
    },
    /// Normal with the given moments.
    Gaussian {
        /// The mean.
        mean: f64,
        /// The standard deviation.
        stddev: f64,
        /// Values are rounded to multiples of 2^-scale, unless it is negative.
        scale: i32,
        /// The share of A, B and C that is not replaced by zero.
        nonzero: [f64; 3],
    },
    /// start + delta · index, in storage order.
    Sequential {
        /// The first value.
        start: f64,
        /// The step.
        delta: f64,
    },
    /// One on the diagonal and zero elsewhere.
    Identity,
}

impl Distribution {
    /// Every element has this value.
    pub const fn constant(value: f64) -> Self {
        Self::Sequential { start: value, delta: 0.0 }
    }
}

impl fmt::Display for Distribution {
    /// As `--dist` takes it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Normal => f.write_str("normal"),
            Self::SmallIntegers => f.write_str("integers"),
            Self::Uniform { min, max, scale } => write!(f, "uniform,min:{min},max:{max},scale:{scale}"),
            Self::Gaussian { mean, stddev, scale, nonzero: [a, b, c] } => {
                write!(f, "gaussian,mean:{mean},stddev:{stddev},pnzA:{a},pnzB:{b},pnzC:{c},scale:{scale}")
            }
            Self::Sequential { start, delta } => write!(f, "sequential,start:{start},delta:{delta}"),
            Self::Identity => f.write_str("identity"),
        }
    }
}

/// How a problem's operands are filled and rotated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataOptions {
    /// Operand number i is drawn with seed + i.
    pub seed: u64,
    /// The values.
    pub distribution: Distribution,
    /// If false, inputs are zero.
    pub enabled: bool,
    /// Copies of the operands that timed calls rotate through; by default enough to keep the L2 cold.
    pub copies: Option<usize>,
    /// The size of the L2, in place of the device's own.
    pub l2_bytes: Option<u64>,
}

impl Default for DataOptions {
    fn default() -> Self {
        Self { seed: 2019, distribution: Distribution::Normal, enabled: true, copies: None, l2_bytes: None }
    }
}

impl DataOptions {
    /// More copies than a burst has calls, so that tiny problems stay cold too.
    const MAX_DERIVED_COPIES: u64 = super::measure::MAX_BURST_CALLS as u64 + 1;
    /// A kernel that streams with `evict_first` pushes out little else, so the few megabytes of each copy that
    /// it reads otherwise outlast any number of bytes. Only as many more copies of those displace them.
    const MIN_COPIES: u64 = 16;
    /// The room for that, in sizes of the L2.
    const MIN_COPIES_L2S: u64 = 80;

    /// How many copies of `operand_bytes` to rotate through: more than three times the L2, and 16 if there is room.
    pub fn copies_for(&self, operand_bytes: u64, device_l2_bytes: u64) -> usize {
        let fitting = |l2s| self.l2_bytes.unwrap_or(device_l2_bytes).saturating_mul(l2s) / operand_bytes.max(1);
        let covering = fitting(3).min(Self::MAX_DERIVED_COPIES - 1) + 1;
        let derived = covering.max(fitting(Self::MIN_COPIES_L2S).min(Self::MIN_COPIES));
        self.copies.filter(|&copies| copies > 0).unwrap_or(derived as usize)
    }

    /// The values of operand number `operand`.
    pub fn recipe(&self, operand: usize, dtype: DataType) -> Recipe {
        let recipe = |pattern, origin, width| self.blank(operand, pattern, origin, width);
        let quantum = |scale: i32| if scale < 0 { 0.0 } else { 0.5_f64.powi(scale.min(64)) };
        match self.distribution {
            _ if !self.enabled => recipe(Pattern::Sequential, 0.0, 0.0),
            Distribution::Normal => match dtype {
                DataType::U8 => recipe(Pattern::Gaussian, 128.0, 32.0),
                _ if dtype.is_integer() => recipe(Pattern::Gaussian, 0.0, 32.0),
                _ => recipe(Pattern::Gaussian, 0.0, 1.0),
            },
            Distribution::SmallIntegers => match dtype {
                DataType::U8 => recipe(Pattern::Integers, 0.0, 5.0),
                DataType::F16 | DataType::S8 => recipe(Pattern::Integers, -3.0, 7.0),
                _ if dtype.is_fp8() => recipe(Pattern::Integers, -1.0, 3.0),
                _ => recipe(Pattern::Integers, -4.0, 9.0),
            },
            Distribution::Uniform { min, max, scale } => {
                Recipe { quantum: quantum(scale), ..recipe(Pattern::Uniform, min, max - min) }
            }
            Distribution::Gaussian { mean, stddev, scale, nonzero } => Recipe {
                quantum: quantum(scale),
                nonzero_share: nonzero.get(operand).copied().unwrap_or(1.0),
                ..recipe(Pattern::Gaussian, mean, stddev)
            },
            Distribution::Sequential { start, delta } => recipe(Pattern::Sequential, start, delta),
            Distribution::Identity => recipe(Pattern::Identity, 0.0, 0.0),
        }
    }

    /// The values of a vector of scales: near 1, and exact where the other operands are.
    pub fn scale_recipe(&self, operand: usize) -> Recipe {
        match self.distribution {
            Distribution::Normal => self.blank(operand, Pattern::Uniform, 0.5, 1.0),
            _ => self.blank(operand, Pattern::PowersOfTwo, -1.0, 3.0),
        }
    }

    fn blank(&self, operand: usize, pattern: Pattern, origin: f64, width: f64) -> Recipe {
        let seed = scramble(self.seed.wrapping_add(operand as u64));
        Recipe { pattern, seed, origin, width, quantum: 0.0, nonzero_share: 1.0 }
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(u64)]
enum Pattern {
    /// From `origin` to `origin + width`.
    Uniform,
    /// `width` integers, from `origin` up.
    Integers,
    /// Two to the power of those.
    PowersOfTwo,
    /// Mean `origin` and standard deviation `width`.
    Gaussian,
    /// `origin + width * index`.
    Sequential,
    Identity,
}

/// One operand's values, as a function of an element's index: `Recipe` in `cuda/fill.cu`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Recipe {
    pattern: Pattern,
    seed: u64,
    origin: f64,
    width: f64,
    /// Random values are rounded to multiples of this, unless it is 0.
    quantum: f64,
    nonzero_share: f64,
}

#[repr(C)]
struct Fill {
    view: View,
    recipe: Recipe,
    part: Part,
}
const _: () = assert!(size_of::<Fill>() == 128);

impl Recipe {
    /// Every element has this value.
    pub fn constant(value: f64) -> Self {
        DataOptions::default().blank(0, Pattern::Sequential, value, 0.0)
    }

    /// The same values times `factor`, if they are normal or uniform.
    #[must_use]
    pub fn times(self, factor: f64) -> Self {
        let is_real = matches!(self.pattern, Pattern::Uniform | Pattern::Gaussian) && self.quantum == 0.0;
        if is_real { Self { origin: factor * self.origin, width: factor * self.width, ..self } } else { self }
    }

    /// Enqueues the fill of a part of a tensor that lies in memory of this GPU.
    pub(crate) fn fill(self, gpu: &Gpu, target: DeviceTensor, part: Part) -> Result<()> {
        let part = if target.tensor.overlaps() { Part::Whole } else { part };
        let target = DeviceTensor { tensor: target.tensor.stored(), ..target };
        gpu.launch_over(c"fill", target.tensor.elements(), &Fill { view: target.view(), recipe: self, part })
    }

    /// The same values on the host.
    pub fn generate(self, tensor: Tensor) -> HostTensor {
        HostTensor::from_fn(tensor, |index, position| element::round_to(tensor.dtype, self.value(index, position)))
    }

    fn value(self, index: u64, [_, row, column]: [u64; 3]) -> f64 {
        let draw = |which: u64| Random(self.seed.wrapping_add((3 * index + which).wrapping_mul(GOLDEN))).fraction();
        let value = match self.pattern {
            Pattern::Uniform => self.origin + self.width * draw(0),
            Pattern::Integers => return self.origin + (self.width * draw(0)).floor(),
            Pattern::PowersOfTwo => return (self.origin + (self.width * draw(0)).floor()).exp2(),
            Pattern::Gaussian => {
                let normal = (-2.0 * (1.0 - draw(0)).ln()).sqrt() * (std::f64::consts::TAU * draw(1)).cos();
                self.origin + self.width * normal
            }
            Pattern::Sequential => return self.origin + self.width * index as f64,
            Pattern::Identity => return (row == column).into(),
        };
        if draw(2) >= self.nonzero_share {
            0.0
        } else if self.quantum > 0.0 {
            (value / self.quantum).round_ties_even() * self.quantum
        } else {
            value
        }
    }
}

const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's finaliser.
pub(crate) fn scramble(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

/// SplitMix64, the generator that the fill kernel runs. A seed's numbers never change.
#[derive(Clone, Debug)]
pub struct Random(u64);

impl Random {
    /// The sequence of this seed.
    pub fn new(seed: u64) -> Self {
        Self(scramble(seed))
    }

    /// The next draw from [0, 1).
    pub fn fraction(&mut self) -> f64 {
        let bits = scramble(self.0);
        self.0 = self.0.wrapping_add(GOLDEN);
        (bits >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// The next draw between `low` and `high` whose logarithm is uniform.
    pub fn log_uniform(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.fraction())
    }
}
