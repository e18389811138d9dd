//! What specs expand to.

use std::collections::BTreeSet;

use falchion_generator::Spec;
use proptest::prelude::*;

use super::{FOUR_INSTANCES, Project, assert_mentions, entry, names, parse, seeded};

const SWEEP: &[&str] =
    &["tile: {m: [64, 128, 256], n: [64, 128, 192, 256], k: [64, 128]}", "stages: [3, 4, 5]", "cluster: [1x1, 2x1]"];

#[test]
fn lists_multiply() {
    let expected = [
        "gemm_sm90_wgmma_bf16_bf16_f32_bf16_128x128x64_w8x1_c2x1_s4_ttt",
        "gemm_sm90_wgmma_bf16_bf16_f32_bf16_128x256x64_w8x1_c2x1_s4_ttt",
        "gemm_sm90_wgmma_bf16_bf16_f32_bf16_128x128x64_w8x1_c2x1_s4_tnt",
        "gemm_sm90_wgmma_bf16_bf16_f32_bf16_128x256x64_w8x1_c2x1_s4_tnt",
    ];
    assert_eq!(names(&parse(FOUR_INSTANCES)), expected);
}

#[test]
fn a_sweep_accounts_for_every_combination() {
    let spec = parse(&entry(SWEEP));
    let kept: BTreeSet<_> = names(&spec).into_iter().collect();
    let dropped: BTreeSet<_> = spec.dropped().iter().map(|dropped| &dropped.combination).collect();
    assert!(!kept.is_empty() && !dropped.is_empty());
    assert_eq!(kept.len() + dropped.len(), 144);
    let largest = spec.dropped().last().unwrap();
    assert_eq!((largest.line, largest.rule), (6, "shared memory"));
    assert_mentions(&largest.to_string(), &["spec.yaml:6: ", "tile 256x256x128", "stages 5", "655360", "232448"]);
}

#[test]
fn omitted_types_follow_a() {
    let types = |types: &str| {
        let spec = parse(&entry(&["tile: 64x64x64"]).replace("{a: bf16}", types));
        let all = spec.instances().iter().map(|instance| instance.types);
        all.map(|types| format!("{} {} {} {}", types.a, types.b, types.accum, types.d)).collect::<Vec<_>>()
    };
    assert_eq!(types("{a: [f16, bf16]}"), ["f16 f16 f32 f16", "bf16 bf16 f32 bf16"]);
    assert_eq!(types("{a: f16, d: [auto, f32]}"), ["f16 f16 f32 f16", "f16 f16 f32 f32"]);
    assert_eq!(types("[{a: tf32}, {a: e4m3}, {a: u8}]"), ["tf32 tf32 f32 f32", "e4m3 e4m3 f32 bf16", "u8 u8 s32 s32"]);
}

#[test]
fn auto_stages_fill_shared_memory() {
    let stages = parse(&entry(&["tile: 128x128x64", "stages: auto"])).instances()[0].stages;
    let spec = parse(&entry(&["tile: 128x128x64", &format!("stages: [{stages}, {}]", stages + 1)]));
    assert_eq!(spec.instances(), parse(&entry(&["tile: 128x128x64"])).instances());
    assert_eq!(spec.dropped()[0].rule, "shared memory");
}

#[test]
fn repeats_are_merged_and_order_does_not_matter() {
    let repeated = parse(&entry(&["tile: [128x128x64, 64x64x64, 128x128x64]", "cluster: [1x1, 1x1x1]"]));
    assert_eq!(repeated, parse(&entry(&["tile: [64x64x64, 128x128x64]"])));
}

#[test]
fn anchors_and_merge_keys_work() {
    let spec = parse(
        "anchors:
  - &hopper {operation: gemm, arch: sm_90a, stages: 2}
  - &deep {stages: 4, cluster: 1x1}
  - &tiles [128x256x64, 128x128x64]
kernels:
  - &first
    <<: [*deep, *hopper]
    cluster: 2x1
    types: {a: bf16}
    layouts: {a: row, b: row}
    tile: *tiles
  - <<: *first
    layouts: {a: row, b: column}
",
    );
    assert_eq!(spec, parse(FOUR_INSTANCES));
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = format!("{FOUR_INSTANCES}    epilogue: {{name: twice, expression: gain * acc, per_row: gain}}\n");
    let utf16 = [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let variants = [
        clean.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{clean}").into_bytes(),
        format!("\n\n---\n{}", clean.replace('\n', "  \n\n")).into_bytes(),
        clean.replace(' ', "\u{a0}").into_bytes(),
        clean.to_uppercase().into_bytes(),
        clean.replace("128x256x64", "128 x 256 × 64").replace("sm_90a", "' sm_90a '").replace(": 4", ": '4'").into(),
        [b"# Gr\xf6\xdfe\n", clean.trim_end().as_bytes()].concat(),
        utf16,
    ];
    let project = Project::with_spec("");
    for (index, variant) in variants.into_iter().enumerate() {
        project.write("spec.yaml", variant);
        assert_eq!(Spec::read(project.path("spec.yaml")).unwrap(), parse(&clean), "variant {index}");
    }
}

#[test]
fn instances_survive_the_way_back_to_yaml() {
    let epilogue = "epilogue: [none, {name: 'null', expression: 'x*-y+z', per_column: y, per_row: x, scalars: [z]}]";
    let spec = parse(&entry(&[SWEEP, &["schedule: [cooperative, pingpong]", epilogue]].concat()));
    let again = parse(&Spec::yaml_for(spec.instances().iter().rev()));
    assert_eq!(again.instances(), spec.instances());
    assert!(again.dropped().is_empty());
    assert_eq!(parse(&Spec::yaml_for([])), Spec::default());
}

#[test]
fn the_manuals_examples_are_accepted() {
    let manual = concat!(include_str!("../../../README.md"), include_str!("../../../docs/specs.md"));
    let examples = manual.split("```yaml").skip(1);
    let counts: Vec<_> = examples.map(|rest| parse(rest.split("```").next().unwrap()).instances().len()).collect();
    assert!(counts.len() >= 4 && counts[0] == 4 && !counts.contains(&0), "{counts:?}");
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn damaged_specs_never_panic(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, "[ -~\n\t\ré]{0,2}|<<: |[0-9]{1,12}"), 1..4),
    ) {
        let mut text: Vec<char> = FOUR_INSTANCES.chars().collect();
        for (place, cut, insert) in edits {
            let start = place.index(text.len());
            text.splice(start..(start + cut).min(text.len()), insert.chars());
        }
        match Spec::parse("spec.yaml", &String::from_iter(text)) {
            Ok(spec) => prop_assert!(!spec.instances().is_empty()),
            Err(error) => prop_assert!(error.to_string().starts_with("spec.yaml:")),
        }
    }
}
