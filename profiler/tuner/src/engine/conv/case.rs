//! A convolution as plain data.

use std::fmt;

use falchion::{ConvKind, ConvMode, DataType, Layout, Types};
use serde::{Deserialize, Serialize};

use crate::engine::gemm::{self, Along, Epilogue, Operand, Source};
use crate::engine::{Error, Result, text};

/// How a filter moves along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Axis {
    /// The input's size.
    pub input: u64,
    /// The filter's.
    pub filter: u64,
    /// Zeros before the input, and after it.
    pub padding: [u64; 2],
    /// From one output to the next.
    pub stride: u64,
    /// From one tap to the next.
    pub dilation: u64,
    /// The output's size, in place of what follows from the others.
    pub forced: Option<u64>,
}

impl Axis {
    /// Padded alike on both sides, and not dilated.
    pub const fn new(input: u64, filter: u64, padding: u64, stride: u64) -> Self {
        Self { input, filter, padding: [padding; 2], stride, dilation: 1, forced: None }
    }

    /// The output's size; 0 if the filter does not fit.
    pub fn output(self) -> u64 {
        let padded = self.padding.into_iter().fold(self.input, u64::saturating_add);
        let span = self.filter.saturating_sub(1).saturating_mul(self.dilation).saturating_add(1);
        self.forced.unwrap_or(padded.checked_sub(span).map_or(0, |room| room / self.stride.max(1) + 1))
    }
}

/// One pass of y = x ⋆ w, with channels last. Its A, B and D are x, w and y for fprop, dy, w and dx for dgrad,
/// and dy, x and dw for wgrad.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// What is computed.
    #[serde(with = "text")]
    pub pass: ConvKind,
    /// Images.
    pub n: u64,
    /// Channels of x.
    pub c: u64,
    /// Channels of y.
    pub k: u64,
    /// How many groups both are divided into.
    pub groups: u64,
    /// Height and width, after the depth if there is one.
    pub axes: Vec<Axis>,
    /// Whether the filter is flipped.
    #[serde(with = "text")]
    pub mode: ConvMode,
    /// The type of A and B; tf32 asks for TF32 arithmetic.
    #[serde(with = "text")]
    pub input: DataType,
    /// The type that products are summed in.
    #[serde(with = "text")]
    pub accum: DataType,
    /// The type of C and D.
    #[serde(with = "text")]
    pub output: DataType,
    /// From an aligned address to A, to B, and to C and D, in elements.
    pub offsets: [u64; 3],
    /// Multiplies the sum.
    pub alpha: f64,
    /// Multiplies C.
    pub beta: f64,
    /// Whether C is D.
    pub in_place: bool,
    /// A bias for each of D's channels, an activation and a residual; or a spec's own.
    pub epilogue: Epilogue,
}

impl Case {
    /// A bare cross-correlation in one group, with f32 accumulators and a result of the inputs' type.
    pub fn new(pass: ConvKind, input: DataType, [n, c, k]: [u64; 3], axes: &[Axis]) -> Self {
        Self {
            pass,
            n,
            c,
            k,
            groups: 1,
            axes: axes.into(),
            mode: ConvMode::Cross,
            input,
            accum: DataType::F32,
            output: input.storage(),
            offsets: [0; 3],
            alpha: 1.0,
            beta: 0.0,
            in_place: false,
            epilogue: Epilogue::default(),
        }
    }

    /// The same in a kernel's types.
    pub fn with_types(self, Types { a, accum, d, .. }: Types) -> Self {
        Self { input: a, accum, output: d, ..self }
    }

    /// Adds the steps that `words` name, as for a GEMM.
    pub fn with_epilogue(self, words: &str) -> Result<Self> {
        let gemm::Case { beta, epilogue, .. } = self.product().with_epilogue(words)?;
        let refuse = |why| Err(Error::Invalid(format!("epilogue `{}`: {why}", words.trim())));
        let is_scaled = epilogue.scale_a.or(epilogue.scale_b).or(epilogue.scale_d).is_some();
        if is_scaled || epilogue.gate.is_some() || epilogue.bias.is_some_and(|bias| bias.along != Along::Columns) {
            return refuse("a convolution takes only beta, bias, relu, gelu, gelu_erf, silu and residual");
        }
        if epilogue.bias.is_some() && self.pass == ConvKind::Wgrad {
            return refuse("a filter's gradient has no bias; leave it out");
        }
        Ok(Self { beta, epilogue, ..self })
    }

    /// One size multiplied over the axes.
    pub fn volume(&self, size: fn(Axis) -> u64) -> u64 {
        self.axes.iter().copied().map(size).fold(1, u64::saturating_mul)
    }

    /// The channels of x and of y in one group.
    pub fn group_channels(&self) -> [u64; 2] {
        [self.c, self.k].map(|channels| channels / self.groups.max(1))
    }

    /// Puts x, w and y in the order of A, B and D.
    pub fn arrange<T>(&self, [x, w, y]: [T; 3]) -> [T; 3] {
        match self.pass {
            ConvKind::Fprop => [x, w, y],
            ConvKind::Dgrad => [y, w, x],
            ConvKind::Wgrad => [y, x, w],
        }
    }

    /// The rows and columns of x, w and y as row-major matrices.
    pub fn matrices(&self) -> [[u64; 2]; 3] {
        let [inputs, outputs] = [self.volume(|axis| axis.input), self.volume(Axis::output)];
        let window = self.volume(|axis| axis.filter).saturating_mul(self.group_channels()[0]);
        [[self.n.saturating_mul(inputs), self.c], [self.k, window], [self.n.saturating_mul(outputs), self.k]]
    }

    /// A GEMM with the same D, the same epilogue and sums as long.
    pub(super) fn product(&self) -> gemm::Case {
        let matrices @ [_, [_, window], [outputs, _]] = self.matrices();
        let [.., [m, n]] = self.arrange(matrices);
        let k = match self.pass {
            ConvKind::Fprop => window,
            ConvKind::Dgrad => self.volume(|axis| axis.filter).saturating_mul(self.group_channels()[1]),
            ConvKind::Wgrad => outputs,
        };
        let input = Operand::packed(self.input, Layout::Row);
        let output = Operand { dtype: self.output, offset: self.offsets[2], ..input };
        gemm::Case {
            c: if self.in_place { Source::InPlace } else { Source::Absent },
            accum: self.accum,
            alpha: self.alpha,
            beta: self.beta,
            epilogue: self.epilogue.clone(),
            ..gemm::Case::new([m, n, k], input, input, output)
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pass, n, c, k, groups, mode, input, accum, output, offsets, alpha, beta, epilogue, .. } = self;
        let sizes =
            |size: fn(Axis) -> u64| self.axes.iter().map(|&axis| size(axis).to_string()).collect::<Vec<_>>().join("x");
        let unless = |usual: fn(Axis) -> u64, name, size: fn(Axis) -> u64| {
            (sizes(size) != sizes(usual)).then(|| format!("{name}={}", sizes(size)))
        };
        let parts = [
            unless(|_| 0, "pad", |axis| axis.padding[0]),
            unless(|axis| axis.padding[0], "far_pad", |axis| axis.padding[1]),
            unless(|_| 1, "stride", |axis| axis.stride),
            unless(|_| 1, "dilation", |axis| axis.dilation),
            (*groups != 1).then(|| format!("groups={groups}")),
            (*mode != ConvMode::Cross).then(|| format!("mode={mode}")),
            (*accum != DataType::F32).then(|| format!("accum={accum}")),
            (*output != input.storage()).then(|| format!("D={output}")),
            (*offsets != [0; 3]).then(|| format!("offsets={offsets:?}")),
            (*alpha != 1.0).then(|| format!("alpha={alpha}")),
            (*beta != 0.0).then(|| format!("beta={beta}")),
            self.in_place.then(|| "C=D".into()),
            epilogue.bias.map(|bias| format!("bias={}", bias.dtype)),
            epilogue.activation.map(|activation| activation.to_string()),
            epilogue.residual.then(|| "residual".into()),
            epilogue.definition().map(|custom| custom.name.to_string()),
        ];
        let [x, w, y] = [sizes(|axis| axis.input), sizes(|axis| axis.filter), sizes(Axis::output)];
        write!(f, "{pass} {input} x={n}x{x}x{c} w={k}x{w}x{} y={n}x{y}x{k}", self.group_channels()[0])?;
        parts.iter().flatten().try_for_each(|part| write!(f, " {part}"))
    }
}
