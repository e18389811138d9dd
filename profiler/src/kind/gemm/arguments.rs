//! The arguments of `--operation=gemm`.

use crate::argument::{Argument, Role, Syntax};
use crate::kind::launch;

const SIZE: Syntax = Syntax::Integer(0, u64::MAX);
const GEMM_KINDS: &[(&str, &str)] = &[
    ("universal", "universal"),
    ("gemm", "universal"),
    ("batched", "universal"),
    ("array", "universal"),
    ("spgemm", "spgemm"),
    ("sparse", "spgemm"),
    ("grouped", "grouped"),
    ("planar_complex", "planar_complex"),
    ("planar_complex_array", "planar_complex_array"),
];
const RUNTIME_TYPES: &[(&str, &str)] =
    &[("invalid", "invalid"), ("e4m3", "e4m3"), ("e5m2", "e5m2"), ("e3m2", "e3m2"), ("e2m3", "e2m3"), ("e2m1", "e2m1")];
const RUNTIME_TYPE: Argument = Argument::new("", Syntax::Word(RUNTIME_TYPES), Role::Inert { default: "invalid" }, "");

// Other kinds have these too.
pub const M: Argument =
    Argument::new("m", SIZE, Role::Problem, "Rows of A and D [default: 1024]").alias(&["problem-size::m"]);
pub const N: Argument =
    Argument::new("n", SIZE, Role::Problem, "Columns of B and D [default: 1024]").alias(&["problem-size::n"]);
pub const K: Argument =
    Argument::new("k", SIZE, Role::Problem, "Columns of A and rows of B [default: 1024]").alias(&["problem-size::k"]);
pub const A: Argument = Argument::new(
    "A",
    Syntax::Tensor,
    Role::Problem,
    "A's type and layout, such as bf16:row [default: each kernel's own]",
);
pub const B: Argument = Argument::new("B", Syntax::Tensor, Role::Problem, "B's type and layout");
pub const C: Argument = Argument::new("C", Syntax::Tensor, Role::Kernel, "C's type and layout: like D, or void");
pub const D: Argument = Argument::new("D", Syntax::Tensor, Role::Problem, "D's type and layout");
pub const ALPHA: Argument = Argument::new("alpha", Syntax::Scalar, Role::Problem, "Scales the product [default: 1]")
    .alias(&["epilogue::alpha"]);
pub const BETA: Argument =
    Argument::new("beta", Syntax::Scalar, Role::Problem, "Scales C [default: 0]").alias(&["epilogue::beta"]);
pub const BATCH_COUNT: Argument =
    Argument::new("batch_count", SIZE, Role::Problem, "Products in a strided batch [default: 1]")
        .alias(&["batch-count"]);
pub const GEMM_KIND: Argument = Argument::new(
    "gemm_kind",
    Syntax::Word(GEMM_KINDS),
    Role::Kernel,
    "Only kernels of this kind: universal, spgemm or grouped",
);
pub const RUNTIME_TYPE_A: Argument =
    Argument { name: "runtime_input_datatype_a", aliases: &["runtime-input-datatype::a"], ..RUNTIME_TYPE };
pub const RUNTIME_TYPE_B: Argument =
    Argument { name: "runtime_input_datatype_b", aliases: &["runtime-input-datatype::b"], ..RUNTIME_TYPE };
pub const EPILOGUE: Argument = Argument::new(
    "epilogue",
    Syntax::Name,
    Role::Problem,
    "Fused steps joined by _, such as bias_relu, or a spec's own epilogue [default: none]",
);
pub const ACCUMULATION: Argument = Argument::new(
    "accumulation",
    Syntax::Word(&[("full", "full"), ("fast", "fast")]),
    Role::Problem,
    "Only kernels with full or fast fp8 accumulation",
);
pub const WEIGHTS: Argument = Argument::new(
    "weights",
    Syntax::Name,
    Role::Problem,
    "Only kernels whose B is quantised so, such as u4 or block_fp8, or none for dense ones",
);

pub(super) const THEIRS: &[Argument] = &[
    GEMM_KIND,
    M,
    N,
    K,
    A,
    B,
    C,
    D,
    ALPHA,
    BETA,
    launch::SPLIT_K_MODE,
    launch::SPLIT_K_SLICES,
    BATCH_COUNT,
    launch::RASTER_ORDER,
    RUNTIME_TYPE_A,
    RUNTIME_TYPE_B,
    launch::USE_PDL,
    Argument::new("enable_sm90_mixed_dtype_shuffle_test", Syntax::Switch, Role::Inert { default: "false" }, "")
        .alias(&["enable-sm90-mixed-dtype-shuffle-test"]),
    launch::SWIZZLE_SIZE,
];

pub(super) const OWN: &[Argument] = &[EPILOGUE, ACCUMULATION, WEIGHTS];
