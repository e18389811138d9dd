//! Kernels with a 2:4-sparse A.

use std::collections::BTreeSet;

use super::{assert_mentions, parse, ptx, refusal};

fn spec(keys: &str) -> String {
    super::entries("arch: sm_90a, types: {a: bf16}, tile: 64x32x64", &[&format!("operation: spgemm, {keys}")])
}

#[test]
fn each_rule_refuses_by_name_and_its_way_out_is_accepted() {
    for (rule, broken, mended) in [
        ("sparse types", "types: {a: s8}", "types: {a: f16}"),
        ("sparse family", "arch: sm_80", "arch: sm_90a"),
        ("sparse family", "warps: 2x2", "warps: auto"),
        ("packed layouts", "layouts: {a: column, b: row}", "layouts: {a: row, b: row}"),
        ("tile depth", "tile: 64x32x96", "tile: 64x32x128"),
        ("tile depth", "tile: 64x8x960", "tile: 64x8x896"),
        ("multicast share", "cluster: 1x4", "cluster: 1x2"),
        ("shared memory", "tile: 128x256x64, stages: 6", "tile: 128x256x64, stages: 5"),
    ] {
        assert_mentions(&refusal(&spec(broken)), &[&format!(": kernels[0]: {rule}: ")]);
        assert_eq!(parse(&spec(mended)).instances().len(), 1, "{mended}");
    }
}

/// An MMA reads its metadata while the next k-tile loads its own, and nothing but the kernel keeps the two apart.
#[test]
fn consecutive_steps_keep_their_metadata_apart() {
    let ptx = ptx(&spec("stages: 2"));
    let mmas = ptx.split("wgmma.mma_async.sp.sync.aligned.m64n32k32.f32.bf16.bf16").skip(1);
    // After the accumulators come two descriptors, the metadata and its selector.
    let operands: Vec<Vec<_>> =
        mmas.map(|mma| mma.split_once("}, ").unwrap().1.split(", ").take(4).collect()).collect();
    assert_eq!(operands.iter().map(|operands| operands[3]).collect::<Vec<_>>(), ["0", "1", "0", "1"]);
    assert_eq!(operands.iter().map(|operands| operands[2]).collect::<BTreeSet<_>>().len(), 2);
}
