//! What specs are refused for, and in which words.

use super::{FOUR_INSTANCES, assert_mentions, entry, refusal};

#[test]
fn every_mistake_is_reported_with_its_line() {
    let text = "\
kernels:
  - operation: gemm
    arch: sm_90
    types: {a: bf61}
    layouts:
      a: row
      b:
        - row
        - diagonal
    tile: [128x128, 0x64x64]
    stage: 4

  - operation: gemm
    arch: sm_90a
    types: {b: bf16}
    layouts: {a: row, b: []}
    cluster: 1x1, 2x1
    stages: 2.5
    stages: 3
";
    insta::assert_snapshot!(refusal(text));
}

#[test]
fn a_tile_too_large_gives_the_line_the_need_and_the_limit() {
    let message = refusal(&entry(&["tile: 256x256x64", "stages: 4"]));
    assert_mentions(&message, &["spec.yaml:6: kernels[0]: shared memory: ", "262144", "232448", "a smaller tile"]);
}

#[test]
fn an_odd_tile_is_refused_with_the_rule_it_breaks() {
    assert_mentions(&refusal(&entry(&["tile: 32x32x96"])), &["spec.yaml:6: ", "tile height"]);
    let keys = ["tile: 128x32x32", "warps: 2x2x1", "family: wgmma"];
    assert_mentions(&refusal(&entry(&keys)), &["spec.yaml:7: ", "wgmma warps"]);
}

#[test]
fn a_grid_of_warps_on_hopper_gets_the_family_that_has_one() {
    let spec = falchion_generator::Spec::parse("spec.yaml", &entry(&["tile: 128x128x32", "warps: [4x4x1, 2x2x1]"]));
    let names: Vec<_> = spec.unwrap().instances().iter().map(ToString::to_string).collect();
    assert!(names.len() == 2 && names.iter().all(|name| name.starts_with("gemm_sm90_mma_")), "{names:?}");
}

#[test]
fn a_sweep_that_leaves_nothing_is_an_error() {
    let message = refusal(&entry(&["tile: [32x64x64, 256x256x64]", "stages: [4, 5]"]));
    assert_mentions(&message, &["shared memory: ", "tile height: ", "nothing is left: 2 of 4"]);
}

#[test]
fn a_merged_key_is_blamed_where_it_is_written() {
    let text = format!("anchors:\n  - &shared\n    tile: 32x64x64\n{}", entry(&["<<: *shared"]));
    assert_mentions(&refusal(&text), &["spec.yaml:3: kernels[0]: tile height"]);
}

#[test]
fn lines_are_counted_past_a_byte_order_mark_and_crlf() {
    let text = format!("\u{feff}# é\n\n{}", entry(&["tile: 64x64x64", "stages: 0"])).replace('\n', "\r\n");
    assert_mentions(&refusal(&text), &["spec.yaml:9: kernels[0].stages: "]);
}

#[test]
fn what_is_not_a_spec_is_named() {
    assert_mentions(&refusal(""), &["spec.yaml:1: ", "found nothing"]);
    assert_mentions(&refusal("kernel: []"), &["did you mean `kernels`?"]);
    assert_mentions(&refusal("kernels:\n\t- operation: gemm"), &["spec.yaml:2: ", "indent with spaces"]);
    assert_mentions(&refusal("kernels:\n  - *missing"), &["spec.yaml:2: ", "unknown anchor"]);
    assert_mentions(&refusal(&format!("{FOUR_INSTANCES}---\n{FOUR_INSTANCES}")), &["more than one document"]);
    assert_mentions(&refusal("version: 2\nnew_key: 1"), &["version 2", "upgrade"]);
}

#[test]
fn too_many_combinations_are_refused_before_expanding() {
    let numbers = |count: u32| format!("{:?}", (1..=count).collect::<Vec<_>>());
    let all = numbers(4000);
    let in_one_key = entry(&[&format!("tile: {{m: {all}, n: {all}, k: {all}}}")]);
    assert_mentions(&refusal(&in_one_key), &["64000000000", "100000"]);

    let tiles = format!("tile: {{m: {0}, n: {0}, k: 64}}", numbers(250));
    assert_mentions(&refusal(&entry(&[&tiles, "stages: [2, 3]"])), &["125000", "100000"]);
    let two_entries = entry(&[&tiles]) + &entry(&[&tiles]).replace("kernels:\n", "");
    assert_mentions(&refusal(&two_entries), &["spec.yaml:7: ", "125000", "100000"]);
}

#[test]
fn input_that_would_run_away_is_refused() {
    let level = |level: u32| format!("  - &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(10));
    let aliases = format!("anchors:\n  - &a0 [x]\n{}", (1..30).map(level).collect::<String>());
    assert_mentions(&refusal(&aliases), &["limit"]);
    assert_mentions(&refusal("kernels: &a [*a]"), &["limit"]);
    assert_mentions(&refusal(&"[".repeat(1 << 20)), &["brackets are open"]);
    assert_mentions(&refusal(&" ".repeat(9 << 20)), &["8 MiB"]);
    assert_eq!(refusal(&format!("kernels:\n{}", "  - x\n".repeat(5000))).lines().count(), 101);
}
