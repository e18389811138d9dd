//! The arguments of `--operation=conv2d` and `conv3d`.

use crate::argument::{Argument, Role, Syntax};
use crate::kind::launch;

const ITERATORS: &[(&str, &str)] = &[
    ("none", "none"),
    ("analytic", "analytic"),
    ("optimized", "optimized"),
    ("fixed_channels", "fixed_channels"),
    ("few_channels", "few_channels"),
];

const fn size(name: &'static str, aliases: &'static [&'static str], help: &'static str) -> Argument {
    Argument::new(name, Syntax::Integer(0, u64::MAX), Role::Problem, help).alias(aliases)
}

const fn step(name: &'static str, help: &'static str) -> Argument {
    Argument::new(name, Syntax::Integer(1, u64::MAX), Role::Problem, help)
}

const fn tensor(name: &'static str, layout: &'static str, help: &'static str) -> Argument {
    Argument::new(name, Syntax::Image(layout), Role::Problem, help)
}

const PASS: Argument = Argument::new(
    "conv_kind",
    Syntax::Word(&[("fprop", "fprop"), ("dgrad", "dgrad"), ("wgrad", "wgrad")]),
    Role::Problem,
    "fprop, dgrad or wgrad [default: each kernel's own; fprop in a suite]",
);
const N: Argument = size("n", &["input_n"], "Images [default: 1]");
const D: Argument = size("d", &["input_d"], "The input's depth [default: 8]");
const H: Argument = size("h", &["input_h"], "The input's height [default: 16; 14 in 3-D]");
const W: Argument = size("w", &["input_w"], "Its width [default: 16; 14 in 3-D]");
const C: Argument = size("c", &["input_c"], "Its channels [default: 64; 32 in 3-D]");
const K: Argument = size("k", &["filter_k"], "Filters [default: 64; 32 in 3-D]");
const T: Argument = size("t", &["filter_t"], "A filter's depth [default: 3]");
const R: Argument = size("r", &["filter_r"], "A filter's height [default: 3]");
const S: Argument = size("s", &["filter_s"], "Its width [default: 3]");
const Z: Argument = size("z", &["output_z"], "The output's depth [default: what follows from the others]");
const P: Argument = size("p", &["output_p"], "The output's height [default: what follows from the others]");
const Q: Argument = size("q", &["output_q"], "Its width");
const G: Argument = step("g", "Groups of channels and filters [default: 1]").alias(&["groups"]);
const PAD_D: Argument = size("pad_d", &["pad::d"], "Zeros before and behind the input [default: 1]");
const PAD_H: Argument = size("pad_h", &["pad::h"], "Zeros above and below the input [default: 1]");
const PAD_W: Argument = size("pad_w", &["pad::w"], "The same left and right");
const STRIDE_D: Argument =
    step("stride_d", "Input planes from one output to the next [default: 1]").alias(&["stride::d"]);
const STRIDE_H: Argument =
    step("stride_h", "Input rows from one output to the next [default: 1]").alias(&["stride::h"]);
const STRIDE_W: Argument = step("stride_w", "The same in columns").alias(&["stride::w"]);
const DILATION_D: Argument =
    step("dilation_d", "Input planes from one tap to the next [default: 1]").alias(&["dilation::d"]);
const DILATION_H: Argument =
    step("dilation_h", "Input rows from one tap to the next [default: 1]").alias(&["dilation::h"]);
const DILATION_W: Argument = step("dilation_w", "The same in columns").alias(&["dilation::w"]);
const MODE: Argument = Argument::new(
    "conv_mode",
    Syntax::Word(&[("cross", "cross"), ("conv", "conv")]),
    Role::Problem,
    "cross, or conv to flip the filters [default: cross]",
);
const ITERATOR: Argument =
    Argument::new("iterator_algorithm", Syntax::Word(ITERATORS), Role::Inert { default: "optimized" }, "")
        .alias(&["iterator_algo"]);
const ALPHA: Argument = Argument::new("alpha", Syntax::Scalar, Role::Problem, "Scales the accumulators [default: 1]")
    .alias(&["epilogue::alpha"]);
const BETA: Argument = Argument::new("beta", Syntax::Scalar, Role::Problem, "Scales what is added [default: 0]")
    .alias(&["epilogue::beta"]);
const EQUIVALENT: Argument = Argument::new("eq_gemm_provider", Syntax::Name, Role::Inert { default: "none" }, "");

/// A rank's sizes, and around them the arguments that both ranks have.
macro_rules! columns {
    ($layout:literal: $($size:expr),*) => {
        &[
            PASS,
            $($size,)*
            tensor("Activation", $layout, "The type of the input or its gradient [default: a kernel's own, or f16]"),
            tensor("Filter", $layout, "The same for the filters"),
            tensor("Output", $layout, "The same for the output"),
            MODE,
            ITERATOR,
            ALPHA,
            BETA,
            launch::SPLIT_K_MODE,
            launch::SPLIT_K_SLICES,
            EQUIVALENT,
        ]
    };
}

pub(super) const IN_2D: &[Argument] =
    columns!("nhwc": N, H, W, C, K, R, S, P, Q, G, PAD_H, PAD_W, STRIDE_H, STRIDE_W, DILATION_H, DILATION_W);
pub(super) const IN_3D: &[Argument] = columns!(
    "ndhwc": N, D, H, W, C, K, T, R, S, Z, P, Q, PAD_D, PAD_H, PAD_W, STRIDE_D, STRIDE_H, STRIDE_W,
    DILATION_D, DILATION_H, DILATION_W
);

const EPILOGUE: Argument = Argument::new(
    "epilogue",
    Syntax::Name,
    Role::Problem,
    "Fused steps joined by _, such as bias_relu [default: none]",
);

pub(super) const OWN_IN_2D: &[Argument] = &[EPILOGUE, launch::RASTER_ORDER, launch::SWIZZLE_SIZE, launch::USE_PDL];
/// cutlass_profiler has groups only in two dimensions.
pub(super) const OWN_IN_3D: &[Argument] = &[EPILOGUE, launch::RASTER_ORDER, launch::SWIZZLE_SIZE, launch::USE_PDL, G];
