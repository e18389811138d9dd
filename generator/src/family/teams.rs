//! What the direct and halo families share. Both have only convolutions, whose tiles are pixels that a team of blocks shares.

use falchion_core::params::StructLayout;
use falchion_core::rules::Refusal;
use falchion_core::{ConvKind, DataType, Extent, Instance, Kind, Schedule, require};
use serde_json::json;

use crate::description::{Addressing, Epilogue, Transform};
use crate::render::{self, Part, Source};
use crate::{helper, parts};

pub fn is_wgrad(instance: &Instance) -> bool {
    instance.conv_kind == Some(ConvKind::Wgrad)
}

/// Checks that it is one of these kinds, with operands of one of these types.
pub fn check(instance: &Instance, kinds: &[Kind], inputs: &[DataType]) -> Result<(), Refusal> {
    let Instance { kind, family, types, cluster, schedule, .. } = *instance;
    require!(kinds.contains(&kind), "family's operation", "family", "{family} has no {kind}; leave `family` out");
    require!(
        inputs.contains(&types.a) && types.accum == DataType::F32 && types.d.bytes() > 1,
        "family's types",
        "types",
        "{family} cannot sum {} in {} and store {}; use f16 or bf16 with accum: f32, or leave `family` out",
        types.a,
        types.accum,
        types.d
    );
    require!(cluster == Extent::ONE, "cluster", "cluster", "{family} has no clusters; leave `cluster` out");
    require!(
        schedule == Schedule::Cooperative,
        "schedule",
        "schedule",
        "{family} has no {schedule} schedule; leave `schedule` out"
    );
    Ok(())
}

/// Basic types, the parameters and the scheduler.
pub fn prelude(instance: &Instance, params: &'static StructLayout) -> Vec<Part> {
    let values = json!({ "threads": 32 * instance.warps.volume(), "is_wgrad": is_wgrad(instance) });
    let mut all = parts::prelude(instance.arch, params);
    all.extend([Part::fixed("ptx/cp_async.cuh.tera"), Part::new("scheduler/teams.cuh.tera", values)]);
    all
}

/// The kernel of these parts, and its split-K reduction, which has all of wgrad's epilogue.
pub fn sources(instance: &Instance, parts: &[Part]) -> (Source, Source) {
    let epilogue = Epilogue { transform: Transform::Unscaled, addressing: Addressing::Matrix, sink: (), terms: None };
    (render::join(instance.to_string(), instance.arch, parts), helper::reduction(instance, &epilogue))
}
