//! Instances and combinations in the words of a spec.

use falchion_core::{Accumulation, Axis, CustomEpilogue, DataType, EpilogueMatrix, Instance, Layouts, Schedule, Types};
use itertools::Itertools;

use super::VERSION;
use crate::resolve::Draft;

pub(super) fn spec<'a>(instances: impl Iterator<Item = &'a Instance>) -> String {
    let entries: String = instances.map(entry).collect();
    format!("version: {VERSION}\nkernels:{}", if entries.is_empty() { " []\n" } else { &entries })
}

fn entry(instance: &Instance) -> String {
    let Instance { kind, arch, family, tile, warps, cluster, stages, schedule, accumulation, .. } = instance;
    let Types { a, b, accum, d } = instance.types;
    let Layouts { a: a_layout, b: b_layout, d: d_layout } = instance.layouts;
    let epilogue = instance.epilogue.as_ref().map(epilogue).unwrap_or_default();
    let conv_kind = instance.conv_kind.map(|pass| format!("\n    conv_kind: {pass}")).unwrap_or_default();
    let weights = instance.weights.map(|weights| format!("\n    weights: {weights}")).unwrap_or_default();
    let scales = instance.scales.map(|scales| format!("\n    scales: {scales}")).unwrap_or_default();
    format!(
        "
  # {instance}
  - operation: {kind}{conv_kind}
    arch: {arch}
    family: {family}
    types: {{a: {a}, b: {b}, d: {d}, accum: {accum}}}{weights}{scales}
    layouts: {{a: {a_layout}, b: {b_layout}, d: {d_layout}}}
    tile: {tile}
    warps: {warps}
    cluster: {cluster}
    stages: {stages}
    schedule: {schedule}
    accumulation: {accumulation}
{epilogue}"
    )
}

/// JSON is YAML too, and its quotes keep a name such as `null` a name.
fn epilogue(epilogue: &CustomEpilogue) -> String {
    use serde_json::json;
    let along = |axis| epilogue.vectors.iter().filter(|vector| vector.axis == axis).map(|v| &v.name).collect_vec();
    let fields = [("name", json!(epilogue.name)), ("expression", json!(epilogue.expression))]
        .into_iter()
        .chain(Axis::ALL.iter().map(|axis| (axis.name(), json!(along(*axis)))))
        .chain([("scalars", json!(epilogue.scalars))])
        .filter(|(_, value)| *value != json!([]));
    // A JSON map would sort them.
    let typed = |all: &[EpilogueMatrix]| {
        let each =
            all.iter().map(|matrix| format!("{}: {}", json!(matrix.name), matrix.dtype.map_or("d", DataType::name)));
        (!all.is_empty()).then(|| format!("{{{}}}", each.format(", ")))
    };
    let pairs = epilogue.pairing.map(|pairing| pairing.to_string());
    let more = [("matrices", typed(&epilogue.matrices)), ("outputs", typed(&epilogue.outputs)), ("pairs", pairs)];
    let fields = fields.map(|(key, value)| (key, Some(value.to_string()))).chain(more);
    format!("    epilogue:\n{}", fields.filter_map(|(key, value)| Some(format!("      {key}: {}\n", value?))).join(""))
}

/// A combination on one line. Having been refused, it has no kernel name.
pub(super) fn combination(draft: &Draft) -> String {
    let Draft { kind, arch, types, layouts, .. } = draft;
    let words = [
        Some(format!("{kind} {arch}")),
        draft.conv_kind.map(|pass| pass.to_string()),
        draft.family.map(|family| family.to_string()),
        Some(format!("{}:{} x {}:{} -> {}:{}", types.a, layouts.a, types.b, layouts.b, types.d, layouts.d)),
        draft.weights.map(|weights| format!("weights {weights}")),
        draft.scales.map(|scales| format!("scales {scales}")),
        Some(format!("accum {} tile {}", types.accum, draft.tile)),
        draft.warps.map(|warps| format!("warps {warps}")),
        Some(format!("cluster {}", draft.cluster)),
        draft.stages.map(|stages| format!("stages {stages}")),
        (draft.schedule != Schedule::Cooperative).then(|| draft.schedule.to_string()),
        (draft.accumulation != Accumulation::Full).then(|| draft.accumulation.to_string()),
        draft.epilogue.as_ref().map(|epilogue| format!("epilogue {}", epilogue.name)),
    ];
    words.into_iter().flatten().join(" ")
}
