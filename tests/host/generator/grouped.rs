//! Grouped kernels.

use super::{assert_mentions, parse, ptx, refusal};

fn spec(keys: &str) -> String {
    let layouts = if keys.contains("layouts") { "" } else { "layouts: {a: row, b: column, d: column}, " };
    let keys = format!("operation: grouped_gemm, {layouts}{keys}");
    super::entries("arch: sm_90a, types: {a: bf16}, tile: 64x48x64", &[&keys])
}

#[test]
fn each_rule_refuses_by_name_and_its_way_out_is_accepted() {
    for (rule, broken, mended) in [
        ("grouped family", "arch: sm_80", "arch: sm_90a"),
        ("grouped types", "types: {a: s8}", "types: {a: e5m2}"),
        ("grouped types", "types: {a: f16, accum: f16}", "types: {a: f16, accum: f32}"),
        ("grouped layouts", "layouts: {a: row, b: column, d: row}", "layouts: {a: column, b: column, d: column}"),
        ("grouped width", "tile: 64x24x64", "tile: 64x32x64"),
        ("grouped cluster", "cluster: 1x2", "cluster: 2x1"),
        (
            "grouped scales",
            "types: {a: e4m3}, tile: 64x48x128, scales: 128x128",
            "types: {a: e4m3}, tile: 64x48x128, scales: 1x128",
        ),
        ("tile depth", "types: {a: e4m3}, scales: 1x128", "types: {a: e4m3}, tile: 64x48x128, scales: 1x128"),
    ] {
        assert_mentions(&refusal(&spec(broken)), &[&format!(": kernels[0]: {rule}: ")]);
        assert_eq!(parse(&spec(mended)).instances().len(), 1, "{mended}");
    }
}

#[test]
fn groups_along_k_have_rules_of_their_own() {
    let spec = |keys| {
        super::entries(
            "arch: sm_90a, types: {a: bf16}, tile: 64x64x64",
            &[&format!("operation: grouped_k_gemm, {keys}")],
        )
    };
    assert_mentions(&refusal(&spec("layouts: {a: row, b: row}")), &["grouped layouts", "a: column and b: row"]);
    assert_mentions(&refusal(&spec("layouts: {a: column, b: row}, cluster: 2x1x2")), &["grouped cluster", "use 2x1"]);
    assert_eq!(parse(&spec("layouts: {a: column, b: row}, cluster: 2x1")).instances().len(), 1);
}

#[test]
fn a_kernel_has_an_instruction_of_each_width() {
    let ptx = ptx(&spec("stages: 2"));
    let has = |width: u32| ptx.contains(&format!("wgmma.mma_async.sync.aligned.m64n{width}k16.f32.bf16.bf16"));
    assert_eq!((8..=64).filter(|&width| has(width)).collect::<Vec<_>>(), [16, 32, 48]);
}
