//! The files that describe a kernel set: sources, code, registration and `manifest.json`.

use serde_json::{Value, json};

use crate::kernel_set::{KernelSet, Member, Unit};
use crate::output::Files;
use crate::{Dropped, register};

/// The registration code's name in the output folder.
pub(crate) const REGISTRATION: &str = "kernels.rs";
const MANIFEST_VERSION: u32 = 1;

/// Everything that registration needs, with the sources and the manifest.
pub(crate) fn files<'a>(set: &'a KernelSet, dropped: &[Dropped]) -> Files<'a> {
    let mut files = Files::new();
    for unit in set.units() {
        files.insert(unit.path("cu"), unit.source.text.as_bytes().into());
        if let Some(code) = unit.code {
            files.insert(unit.embedded_path("cubin"), code.cubin_lzma.as_slice().into());
            files.insert(unit.embedded_path("ptx"), unit.embedded_ptx().into());
        }
    }
    files.insert(REGISTRATION.into(), register::kernels(set).into_bytes().into());
    files.insert("manifest.json".into(), format!("{:#}\n", manifest(set, dropped)).into_bytes().into());
    files
}

/// The code as other tools read it.
#[cfg(feature = "cli")]
pub(crate) fn plain_code(set: &KernelSet) -> Files<'static> {
    use crate::compile::inflate;

    let mut files = Files::new();
    for (code, unit) in set.units().filter_map(|unit| Some((unit.code?, unit))) {
        files.insert(unit.path("cubin"), inflate(&code.cubin_lzma).into());
        files.insert(unit.path("ptx"), inflate(&code.ptx_lzma).into());
    }
    files
}

fn manifest(set: &KernelSet, dropped: &[Dropped]) -> Value {
    let dropped = dropped.iter().map(|Dropped { combination, rule, reason, .. }| {
        json!({ "combination": combination, "rule": rule, "reason": reason })
    });
    json!({
        "version": MANIFEST_VERSION,
        "kernels": set.members.iter().map(|member| kernel(set, member)).collect::<Value>(),
        "helpers": set.units().filter(|unit| unit.is_helper).map(|helper| unit(&helper)).collect::<Value>(),
        "dropped": dropped.collect::<Value>(),
    })
}

fn unit(unit: &Unit<'_>) -> Value {
    json!({
        "name": unit.source.entry,
        "arch": unit.source.arch.name(),
        "source": unit.path("cu"),
        "compiled": unit.usage(),
    })
}

fn kernel(set: &KernelSet, member: &Member) -> Value {
    let Member { instance, resources, .. } = member;
    let (types, layouts) = (instance.types, instance.layouts);
    let epilogue =
        instance.epilogue.as_ref().map(|custom| json!({ "name": custom.name, "expression": custom.expression }));
    let fields = [
        ("operation", json!(instance.kind.name())),
        ("conv_kind", json!(instance.conv_kind.map(|pass| pass.name()))),
        ("family", json!(instance.family.name())),
        (
            "types",
            json!({ "a": types.a.name(), "b": types.b.name(), "d": types.d.name(), "accum": types.accum.name() }),
        ),
        ("layouts", json!({ "a": layouts.a.name(), "b": layouts.b.name(), "d": layouts.d.name() })),
        ("tile", json!(instance.tile.to_string())),
        ("warps", json!(instance.warps.to_string())),
        ("cluster", json!(instance.cluster.to_string())),
        ("stages", json!(instance.stages)),
        ("schedule", json!(instance.schedule.name())),
        ("weights", json!(instance.weights.map(|weights| weights.name()))),
        ("scales", json!(instance.scales.map(|scales| scales.name()))),
        ("accumulation", json!(instance.accumulation.name())),
        ("epilogue", json!(epilogue)),
        ("threads", json!(resources.threads)),
        ("smem_bytes", json!(resources.smem_bytes)),
    ];
    let mut kernel = unit(&set.unit(member.main));
    for (key, value) in fields {
        kernel[key] = value;
    }
    kernel
}
