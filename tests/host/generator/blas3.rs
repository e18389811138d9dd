//! Kernels of the BLAS-3 kinds.

use super::{assert_mentions, entries, parse, refusal};

#[test]
fn each_rule_refuses_by_name_and_its_way_out_is_accepted() {
    let spec = |keys: &str| entries("arch: sm_90a, types: {a: tf32}, tile: 64x64x32", &[&format!("operation: {keys}")]);
    for (rule, broken, mended) in [
        ("BLAS-3 types", "symm, types: {a: bf16}", "symm, types: {a: f64}"),
        ("BLAS-3 types", "trmm, types: {a: f32, d: f16}", "trmm, types: {a: f32, d: f32}"),
        ("linear epilogue", "trmm, epilogue: {name: twice, expression: 2 * acc}", "trmm, epilogue: none"),
        ("square tile", "rank_k, tile: 64x128x32", "rank_k, tile: 64x128x32, cluster: 2x1"),
        ("rank update layouts", "rank_2k, layouts: {a: row, b: row}", "rank_2k, layouts: {a: row, b: column}"),
    ] {
        assert_mentions(&refusal(&spec(broken)), &[&format!(": kernels[0]: {rule}: ")]);
        assert_eq!(parse(&spec(mended)).instances().len(), 1, "{mended}");
    }
}
