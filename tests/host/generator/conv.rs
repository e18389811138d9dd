//! The convolution kernels.

use super::{assert_mentions, parse, ptx, refusal};

fn spec(keys: &str) -> String {
    let usual = "arch: sm_80, types: {a: f16}, tile: 32x32x32, stages: 2";
    super::entries(usual, &[&format!("operation: conv3d, {keys}")])
}

#[test]
fn each_rule_refuses_by_name_and_its_way_out_is_accepted() {
    for (rule, broken, mended) in [
        ("convolution kind", "stages: 3", "conv_kind: fprop"),
        ("convolution types", "conv_kind: fprop, types: {a: s8}", "conv_kind: fprop, types: {a: f64}"),
        ("convolution layouts", "conv_kind: dgrad", "conv_kind: dgrad, layouts: {a: row, b: row, d: row}"),
        ("convolution layouts", "conv_kind: wgrad", "conv_kind: wgrad, layouts: {a: column, b: row, d: row}"),
        ("family's operation", "conv_kind: fprop, family: halo", "conv_kind: fprop, family: direct, tile: 4x4x3"),
        ("tile width", "conv_kind: fprop, family: direct", "conv_kind: fprop, family: direct, tile: 8x4x3, stages: 1"),
        (
            "family's types",
            "conv_kind: fprop, family: direct, tile: 4x1x3, types: {a: f64}",
            "conv_kind: fprop, family: direct, tile: 4x1x3, types: {a: f32}",
        ),
        (
            "registers",
            "conv_kind: fprop, family: direct, tile: 16x8x9",
            "conv_kind: fprop, family: direct, tile: 8x4x3",
        ),
        (
            "convolution layouts",
            "conv_kind: wgrad, arch: sm_90a, types: {a: tf32}, tile: 64x32x32",
            "conv_kind: wgrad, arch: sm_90a, types: {a: tf32}, tile: 64x32x32, layouts: {a: column, b: column, d: column}",
        ),
        (
            "registers",
            "conv_kind: fprop, tile: 128x160x32, warps: 2x2",
            "conv_kind: fprop, tile: 128x160x32, warps: 4x2",
        ),
    ] {
        assert_mentions(&refusal(&spec(broken)), &[&format!(": kernels[0]: {rule}: ")]);
        assert_eq!(parse(&spec(mended)).instances().len(), 1, "{mended}");
    }
}

#[test]
fn a_halo_kernel_takes_whole_bundles_and_a_custom_epilogue() {
    let keys = "operation: conv2d, conv_kind: fprop, epilogue: {name: twice, expression: 2.0 * acc}";
    let spec = |own| super::entries("arch: sm_80, types: {a: f16}", &[&format!("{keys}, {own}")]);
    assert_mentions(&refusal(&spec("family: direct, tile: 8x4x3")), &["direct epilogue", "family: halo"]);
    assert_mentions(&refusal(&spec("family: halo, tile: 128x64x24")), &["warp tile", "128x64x32"]);
    assert_mentions(&ptx(&spec("family: halo, tile: 128x64x32")), &["cp.async.cg", "ldmatrix", "mma.sync"]);
}

#[test]
fn a_kernel_copies_pieces_and_single_elements() {
    assert_mentions(&ptx(&spec("conv_kind: fprop")), &["cp.async.cg", "ld.global.u16", "mma.sync", "st.global.v2.u32"]);
}

#[test]
fn a_wgmma_dgrad_gathers_by_tma_and_refuses_what_its_boxes_cannot_hold() {
    let dgrad =
        |keys: &str| spec(&format!("conv_kind: dgrad, arch: sm_90a, layouts: {{a: row, b: row, d: row}}, {keys}"));
    assert_mentions(
        &ptx(&dgrad("tile: 64x32x48, cluster: 2x1")),
        &["tensor.5d.shared::cluster.global.im2col", "wgmma"],
    );
    assert_mentions(&refusal(&dgrad("tile: 64x32x96, cluster: 8x1")), &["multicast share", "32 channels"]);
    assert_mentions(&refusal(&dgrad("tile: 64x32x64, types: {a: f16, d: e4m3}")), &["cannot store e4m3"]);
}
