//! Designs of every family, and epilogues to give them: some written out, and some drawn at random.

use fastrand::Rng;

/// A name, and the keys of an entry that differ from a bf16 linear layer's on Hopper.
pub const DESIGNS: &[(&str, &str)] = &[
    ("cooperative", "tile: 128x256x64, cluster: 2x1"),
    ("pingpong", "tile: 128x128x64, cluster: 1x2, schedule: pingpong"),
    ("cluster_k", "tile: 64x64x128, cluster: 1x1x2"),
    ("swapped", "layouts: {a: row, b: column, d: column}, tile: 64x16x256, cluster: 1x1x2"),
    ("swapped_wide", "layouts: {a: row, b: column, d: column}, tile: 256x72x64, cluster: 1x2"),
    ("transposed", "types: {a: f16, d: f32}, layouts: {a: column, b: row}, tile: 128x64x64"),
    ("fp8", "types: {a: e4m3, d: bf16}, tile: 128x128x128"),
    ("into_fp8", "types: {a: e4m3, d: e4m3}, tile: 64x64x128"),
    ("integers", "types: {a: s8, d: f32}, tile: 64x64x128"),
    ("sparse", "operation: spgemm, tile: 128x64x64"),
    ("packed", "layouts: {a: row, b: column, d: column}, weights: u4, tile: 128x16x128, cluster: 1x1x2, stages: 6"),
    ("packed_wide", "layouts: {a: row, b: column, d: column}, weights: nvfp4, tile: 128x128x128, cluster: 2x1"),
    ("packed_short", "layouts: {a: row, b: column, d: column}, weights: q6_k, tile: 64x16x256, stages: 4"),
    ("grouped", "operation: grouped_gemm, layouts: {a: row, b: column, d: column}, tile: 128x128x64"),
    (
        "grouped_packed",
        "operation: grouped_gemm, layouts: {a: row, b: column, d: column}, weights: u4, tile: 128x64x128",
    ),
    ("mma", "arch: sm_80, tile: 128x128x32, warps: 2x2, stages: 4"),
    ("mma_swapped", "arch: sm_80, layouts: {a: row, b: column, d: column}, tile: 64x32x64, warps: 2x1x2, stages: 3"),
    (
        "mma_packed",
        "arch: sm_80, layouts: {a: row, b: column, d: column}, weights: u8, tile: 128x16x128, warps: 8x1, stages: 4",
    ),
    ("one_warp", "family: mma, layouts: {a: row, b: row}, tile: 16x16x16, warps: 1x1, stages: 2"),
    ("wmma", "family: wmma, types: {a: f16}, tile: 64x64x32, warps: 2x2, stages: 3"),
    ("simt", "arch: sm_80, family: simt, types: {a: f32}, tile: 64x64x16, warps: 2x2, stages: 3"),
    ("f64", "arch: sm_80, types: {a: f64}, tile: 64x64x16, warps: 2x2, stages: 3"),
];

/// The same for convolutions.
pub const CONV_DESIGNS: &[(&str, &str)] = &[
    ("fprop", "operation: conv2d, conv_kind: fprop, tile: 128x64x64"),
    ("dgrad", "operation: conv2d, conv_kind: dgrad, layouts: {a: row, b: row}, tile: 128x64x64"),
    ("wgrad", "operation: conv2d, conv_kind: wgrad, layouts: {a: column, b: row}, tile: 64x64x128"),
    ("fprop_mma", "operation: conv3d, conv_kind: fprop, arch: sm_80, tile: 128x32x32, warps: 4x1, stages: 3"),
    (
        "dgrad_mma",
        "operation: conv2d, conv_kind: dgrad, arch: sm_80, layouts: {a: row, b: row}, tile: 128x64x32, warps: 4x1, stages: 4",
    ),
    (
        "wgrad_mma",
        "operation: conv2d, conv_kind: wgrad, arch: sm_80, layouts: {a: column, b: row}, tile: 32x32x64, warps: 2x2, stages: 4",
    ),
];

/// An epilogue's keys. This one has all that a convolution may.
pub const ELEMENT_WISE: &str = "name: masked, per_row: [gain], per_column: [shift], matrices: {c: f32, other: f16}, \
    outputs: {before: f32, small: e4m3}, expression: 'let x = alpha * acc * gain + shift; before = x; small = x / 8; \
    if column <= row + 3 || row % 5 == 0 { x * other + beta * c } else { -1 }'";

/// Between them, these have every kind of pair and of reduction.
pub const WRITTEN: &[&str] = &[
    ELEMENT_WISE,
    "name: statistics, outputs: {squares: f32, sums: bf16, peak: f32, most: f32}, expression: 'let y = acc + beta * c; \
     squares = sum_per_row(y * y / 64); sums = sum_per_column(y / 8); peak = absmax_of_all(y); most = max_per_column(y); y'",
    "name: softened, outputs: {rows: f32, columns: f32, all: f32}, expression: 'rows = logsumexp_per_row(acc * 100); \
     columns = logsumexp_per_column(acc); all = sum_of_all(acc + 1);'",
    "name: clamped_gate, pairs: adjacent, per_column: [bias], scalars: [limit], outputs: {before: d, peak: f32}, \
     expression: 'let (g, u) = (acc.0 + bias.0, acc.1 + bias.1); before = (g, u); peak = absmax_per_row(u); \
     let g = min(g, limit); g * sigmoid(1.702 * g) * (clamp(u, -limit, limit) + 1) + beta * c'",
    "name: halves, pairs: halves, matrices: {slope: bf16, both: f32}, outputs: {sums: f32, wide: f32}, \
     expression: 'sums = sum_per_column(acc.0 * slope); wide = sum_per_column((acc.1, both.0)); \
     silu(acc.0) * acc.1 * slope + both.1 + column.1'",
    "name: rotary, pairs: 64, matrices: {angle: f32}, expression: 'let (x, y) = acc; \
     (x * cos(angle) - y * sin(angle) + beta * c.0, y * cos(angle) + x * sin(angle) + beta * c.1)'",
    "name: near, pairs: 4, expression: '(acc.1 - column.0, acc.0 + row)'",
];

/// The spec of one design with each of these epilogues.
pub fn spec(design: &str, epilogues: &[&str]) -> String {
    let usual = "{operation: gemm, arch: sm_90a, types: {a: bf16}, layouts: {a: row, b: column}}";
    // Ampere cannot convert to fp8.
    let epilogues = epilogues.join("}, {").replace("e4m3", if design.contains("sm_80") { "s8" } else { "e4m3" });
    format!("kernels:\n  - {{<<: {usual}, {design}, epilogue: [{{{epilogues}}}]}}\n")
}

/// Each `#` is a number. Every argument stays in its function's domain.
const OPERATIONS: &[&str] = &[
    "(# + #)",
    "(# - #)",
    "(# * #)",
    "(# * #)",
    "(# / (1 + powi(#, 2)))",
    "(-#)",
    "max(#, #)",
    "#.min(#)",
    "abs(#)",
    "relu(#)",
    "clamp(#, -1, 2)",
    "floor(#)",
    "(# % 3)",
    "exp(min(#, 2))",
    "ln(1 + abs(#))",
    "sqrt(0.5 + abs(#))",
    "rsqrt(1 + abs(#))",
    "tanh(#)",
    "erf(#)",
    "sigmoid(#)",
    "silu(#)",
    "gelu(#)",
    "gelu_erf(#)",
    "sin(#)",
    "cos(#)",
    "powi(tanh(#), 5)",
    "powi(2 + abs(#), -2)",
    "(if # < # { # } else { # })",
    "(if # >= 0 && !(# > 1) { # } else { 1 })",
    "(if row % 2 == 0 || # != # { let inner = #; inner * inner } else { # })",
];

fn number(rng: &mut Rng, leaves: &[String], depth: u32) -> String {
    if depth == 0 {
        return leaves[rng.usize(..leaves.len())].clone();
    }
    let mut parts = OPERATIONS[rng.usize(..OPERATIONS.len())].split('#');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| {
        let depth = rng.u32(..depth);
        text + &number(rng, leaves, depth) + part
    })
}

/// The keys of a seeded epilogue.
pub fn random(seed: u64) -> String {
    let rng = &mut Rng::with_seed(seed);
    let pairs = ["", "", "", "pairs: adjacent, ", "pairs: halves, ", "pairs: 8, "][rng.usize(..6)];
    let members: &[_] = if pairs.is_empty() { &[""] } else { &[".0", ".1"] };
    let paired = ["(acc# / 8)", "(acc# / 8)", "(alpha * acc# / 16)", "shift#", "wide#", "(column# / 64)"];
    let mut leaves: Vec<_> = members.iter().flat_map(|member| paired.map(|leaf| leaf.replace('#', member))).collect();
    leaves.extend(["gain", "other", "limit", "(row / 64)", "(0.3)"].map(String::from));

    let mut text = String::new();
    for index in 0..rng.usize(..3) {
        text += &format!("let v{index} = {}; ", number(rng, &leaves, 2));
        leaves.extend(vec![format!("v{index}"); 3]);
    }
    let value = |rng: &mut Rng| match members.len() == 2 && rng.bool() {
        true => format!("({}, {})", number(rng, &leaves, 2), number(rng, &leaves, 2)),
        false => number(rng, &leaves, 3),
    };
    let mut outputs = Vec::new();
    for index in 0..rng.usize(..3) {
        let reduction = ["sum", "max", "absmax", "logsumexp"][rng.usize(..4)];
        let function = ["", "#_per_row", "#_per_column", "#_of_all"][rng.usize(..4)].replace('#', reduction);
        text += &format!("out{index} = {function}({}); ", value(rng));
        outputs.push(format!(
            "out{index}: {}",
            ["f32", "f32", "bf16", "d", "e4m3"][rng.usize(..if function.is_empty() { 5 } else { 3 })]
        ));
    }
    if outputs.is_empty() || rng.u8(..5) > 0 {
        text += &value(rng);
    }
    let declared = "per_row: [gain], per_column: [shift], scalars: [limit], matrices: {wide: f32, other: d}";
    format!("name: drawn, {pairs}{declared}, outputs: {{{}}}, expression: '{text}'", outputs.join(", "))
}
