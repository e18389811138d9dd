//! The families that compute their own addresses: simt, mma and wmma.

use falchion_generator::__private::Compiled;
use falchion_generator::Spec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{Project, assert_mentions, names, parse, ptx, refusal, seeded};

const ADA_SMEM_BYTES: u64 = 99 << 10;

fn spec(entries: &[&str]) -> String {
    super::entries("arch: sm_80", entries)
}

/// The named parts of the one kernel that `keys` describe.
fn rendered(keys: &str, parts: &[&str]) -> String {
    super::rendered(&spec(&[keys]), parts)
}

#[test]
fn simt_renders() {
    let keys = "types: {a: f32}, layouts: {a: row, b: row}, tile: 64x128x16, warps: 1x2x2, stages: 4";
    insta::assert_snapshot!(rendered(keys, &["loader/", "mainloop/", "kernel/"]));
}

#[test]
fn mma_renders() {
    let keys = "types: {a: f16}, layouts: {a: row, b: row}, tile: 128x128x32, stages: 4";
    insta::assert_snapshot!(rendered(keys, &["loader/stage", "ptx/mma", "mainloop/mma"]));
}

#[test]
fn wmma_renders() {
    let keys = "family: wmma, types: {a: bf16}, layouts: {a: row, b: row}, tile: 128x128x32, stages: 4";
    insta::assert_snapshot!(rendered(keys, &["loader/stage", "ptx/wmma", "mainloop/wmma"]));
}

#[test]
fn refusals_give_the_need_the_limit_and_a_way_out() {
    let text = spec(&[
        "family: simt, types: {a: f16}, tile: 64x64x16",
        "family: mma, types: {a: f32}, tile: 64x64x16",
        "types: {a: e4m3}, tile: 64x64x64",
        "types: {a: s8}, layouts: {a: row, b: row}, tile: 64x64x64",
        "family: wmma, types: {a: tf32}, tile: 64x64x16",
        "family: wmma, types: {a: f16, accum: f16}, tile: 64x64x16",
        "arch: sm_90a, types: {a: f64}, tile: 64x64x16, cluster: 2x1",
        "types: {a: f32}, tile: 64x64x16, schedule: pingpong",
        "types: {a: f32}, tile: 48x40x8",
        "types: {a: f16}, tile: 64x64x24",
        "types: {a: f16}, tile: 64x48x32, warps: 2x4",
        "types: {a: f64}, tile: 128x128x16, warps: 2x2",
        "types: {a: f32}, tile: 128x128x64, layouts: {a: column, b: row}, warps: 2x2",
        "types: {a: f16}, tile: 256x256x64, stages: 4",
    ]);
    insta::assert_snapshot!(refusal(&text));
}

#[test]
fn the_way_out_of_a_refusal_is_accepted() {
    let text = refusal(&spec(&["types: {a: f16}, tile: 64x48x32, warps: 2x4"]));
    assert_mentions(&text, &["spec.yaml:4: ", "use warps 4x1x1, or tile 64x64x32"]);
    let mended = ["types: {a: f16}, tile: 64x48x32, warps: 4x1x1", "types: {a: f16}, tile: 64x64x32, warps: 2x4"];
    assert_eq!(parse(&spec(&mended)).instances().len(), 2);
}

#[test]
fn warp_counts_give_kernels_of_their_own() {
    for (keys, stem) in [
        ("types: {a: f16}", "gemm_sm80_mma_f16_f16_f32_f16"),
        ("types: {a: f32}", "sgemm_sm80_simt_f32_f32_f32_f32"),
        ("types: {a: f16}, family: wmma", "wmma_gemm_sm80_wmma_f16_f16_f32_f16"),
    ] {
        let found = names(&parse(&spec(&[&format!("{keys}, tile: 128x128x32, warps: [4x4x1, 2x2x1], stages: 2")])));
        assert_eq!(found, ["2x2", "4x4"].map(|warps| format!("{stem}_128x128x32_w{warps}_s2_tnt")));
    }
}

#[test]
fn unusual_tiles_compile_without_spills() {
    let entries = ["tile: 32x32x96", "tile: 128x32x32, warps: 2x2x1"];
    let entries = entries.map(|keys| format!("types: {{a: f16}}, stages: 3, {keys}"));
    let compiled = Compiled::new(parse(&spec(&[&entries[0], &entries[1]])).instances()).unwrap();
    assert_eq!(compiled.kernels().map(|kernel| kernel.binaries[0].spill_bytes).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn each_family_multiplies_with_its_own_instruction() {
    let cases: [(&str, &[&str]); 9] = [
        ("types: {a: f32}", &["fma.rn.f32", "ld.volatile.shared.v4.f32"]),
        ("types: {a: f64}", &["mma.sync.aligned.m8n8k4.row.col.f64"]),
        ("types: {a: f64}, arch: sm_90a", &["mma.sync.aligned.m16n8k8.row.col.f64"]),
        ("types: {a: f32}, arch: sm_90a, family: mma", &["cvt.f64.f32", "mma.sync.aligned.m16n8k8.row.col.f64"]),
        ("types: {a: bf16}", &["mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "ldmatrix"]),
        ("types: {a: f16, accum: f16}", &["mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16"]),
        ("types: {a: tf32}", &["mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"]),
        ("types: {a: u8, b: s8}", &["mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"]),
        ("types: {a: f16}, family: wmma", &["wmma.load.a.sync", "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32"]),
    ];
    for (keys, instructions) in cases {
        let ptx = ptx(&spec(&[&format!("{keys}, tile: 32x32x32, stages: 3")]));
        assert_mentions(&ptx, instructions);
        assert_mentions(&ptx, &["cp.async"]);
        assert_eq!(ptx.contains("mma.sync"), keys != "types: {a: f32}", "{keys}");
    }
}

#[test]
fn shipped_ampere_kernels_fit_ada() {
    let project = Project::with_spec(include_str!("../../../specs/sm80.yaml"));
    project.succeed("generate spec.yaml --out out");
    let manifest = project.manifest("out");
    let largest = manifest["kernels"].as_array().unwrap().iter().map(|kernel| kernel["smem_bytes"].as_u64().unwrap());
    assert!(largest.max().unwrap() <= ADA_SMEM_BYTES);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn any_shape_is_a_kernel_or_refused_with_a_way_out(
        family in select(&["simt, types: {a: f32}", "mma, types: {a: f64}", "mma, types: {a: s8}", "wmma, types: {a: f16}"][..]),
        tile in prop::array::uniform3(select(&[1, 7, 8, 16, 32, 48, 64, 96, 128, 256, 1024][..])),
        warps in select(&["auto", "1x1", "2x2", "3x1", "4x8", "1x2x2", "1x1x32"][..]),
    ) {
        let [m, n, k] = tile;
        match Spec::parse("spec.yaml", &spec(&[&format!("family: {family}, tile: {m}x{n}x{k}, warps: {warps}")])) {
            Ok(spec) => {
                let instance = &spec.instances()[0];
                prop_assert_eq!([m % (16 * instance.warps.m), n % (8 * instance.warps.n), k % instance.warps.k], [0; 3]);
            }
            Err(error) => assert_mentions(&error.to_string(), &["spec.yaml:4: ", "; use "]),
        }
    }
}
