//! Turns one combination from a spec into an instance: fills in its defaults, and checks every rule.

use falchion_core::params::FOLD_TYPES;
use falchion_core::rules::{self, Refusal};
use falchion_core::{
    Accumulation, Arch, ArchLimits, ConvKind, CustomEpilogue, DataType, Extent, Family, Format, Instance, Kind,
    Layouts, Scales, Schedule, Types, Weights, require,
};

use crate::family::design;
use crate::kind;

/// No side of a tile, a block or a cluster comes near this, and below it no product overflows.
const MAX_SIDE: u32 = 1024;

/// One combination from a spec, before its defaults are filled in and its rules checked.
#[derive(Clone, Debug)]
pub struct Draft {
    pub kind: Kind,
    pub conv_kind: Option<ConvKind>,
    pub arch: Arch,
    /// `None` is the fastest family for the types and warps on the architecture.
    pub family: Option<Family>,
    pub types: Types,
    pub weights: Option<Weights>,
    pub scales: Option<Scales>,
    pub layouts: Layouts,
    pub tile: Extent,
    /// `None` leaves it to the family.
    pub warps: Option<Extent>,
    pub cluster: Extent,
    /// `None` fills shared memory.
    pub stages: Option<u32>,
    pub schedule: Schedule,
    pub accumulation: Accumulation,
    pub epilogue: Option<CustomEpilogue>,
}

fn default_family(draft: &Draft) -> Family {
    // wgmma stacks its warps along m alone, so any other grid of them asks for mma.sync.
    let is_grid = draft.warps.is_some_and(|warps| warps.n * warps.k > 1);
    match (draft.types.a, draft.arch) {
        (DataType::F32, _) => Family::Simt,
        (a, _) if a.is_complex() || draft.kind == Kind::ArrayGemm => Family::Mma,
        (DataType::F64, _) | (_, Arch::Sm80 | Arch::Sm89) => Family::Mma,
        (a, _) if is_grid && !a.is_fp8() => Family::Mma,
        _ => Family::Wgmma,
    }
}

pub fn resolve(draft: &Draft) -> Result<Instance, Refusal> {
    check_conv_kind(draft)?;
    check_sides(draft)?;
    let mut instance = Instance::from_fields(
        draft.kind,
        draft.conv_kind,
        draft.arch,
        draft.family.unwrap_or_else(|| default_family(draft)),
        draft.types,
        draft.weights,
        draft.scales,
        draft.layouts,
        draft.tile,
        Extent::ONE,
        draft.cluster,
        draft.stages.unwrap_or(2),
        draft.schedule,
        draft.accumulation,
        draft.epilogue.clone(),
    );
    let Instance { arch, tile, stages, .. } = instance;
    let (limit, stage_bytes) = (ArchLimits::of(arch).smem_bytes_per_block, stage_bytes(&instance));
    // Refusing what cannot fit by its stages alone also tells the user first what no other change would mend.
    let need = u64::from(stages) * u64::from(stage_bytes);
    require!(
        need <= u64::from(limit),
        "shared memory",
        "tile",
        "tile {tile} with {stages} stages of {} needs {need} bytes of shared memory, but {arch} allows {limit}; use \
         fewer stages (`stages: auto` finds the most that fit) or a smaller tile",
        draft.types.a
    );
    check_types(draft, instance.family)?;
    instance.warps = draft.warps.unwrap_or_else(|| design(&instance).default_warps());
    let possible = design(&instance).stages();
    instance.stages = draft.stages.unwrap_or(*possible.start());
    require!(
        possible.contains(&instance.stages),
        "stage count",
        "stages",
        "a pipeline has {} to {} stages, not {stages}; use a number in that range, or `auto`",
        possible.start(),
        possible.end()
    );
    kind::of(&instance).check(&instance)?;
    design(&instance).check()?;

    let need = design(&instance).resources().smem_bytes;
    let most = possible.take_while(|&stages| {
        instance.stages = stages;
        design(&instance).check().is_ok() && design(&instance).resources().smem_bytes <= limit
    });
    let most = most.last();
    let way_out = most.map(|most| format!("{most} stages or ")).unwrap_or_default();
    require!(
        need <= limit,
        "shared memory",
        "tile",
        "tile {tile} with {stages} stages of {} needs {need} bytes of shared memory ({} for the stages), but {arch} \
         allows {limit}; use {way_out}a smaller tile",
        draft.types.a,
        stages * stage_bytes
    );
    instance.stages = draft.stages.or(most).unwrap_or(stages);
    Ok(instance)
}

fn stage_bytes(instance @ Instance { tile, .. }: &Instance) -> u32 {
    let [a, b] = Format::of(instance);
    a.tile_bytes(tile.m * tile.k) + b.tile_bytes(tile.n * tile.k)
}

fn check_conv_kind(&Draft { kind, conv_kind, .. }: &Draft) -> Result<(), Refusal> {
    let convolves = matches!(kind, Kind::Conv2d | Kind::Conv3d);
    let way_out = if convolves { "add `conv_kind: fprop`, `dgrad` or `wgrad`" } else { "leave it out" };
    require!(
        convolves == conv_kind.is_some(),
        "convolution kind",
        "conv_kind",
        "conv2d and conv3d have a `conv_kind`, and no other operation has; for {kind}, {way_out}"
    );
    Ok(())
}

fn check_sides(draft: &Draft) -> Result<(), Refusal> {
    let Draft { arch, tile, cluster, .. } = *draft;
    let sane = |Extent { m, n, k }: Extent| [m, n, k].iter().all(|side| (1..=MAX_SIDE).contains(side));
    require!(sane(tile), "tile size", "tile", "each side of tile {tile} must be 1 to {MAX_SIDE}; try 128x128x64");
    let warps = draft.warps.unwrap_or(Extent::ONE);
    require!(
        (1..=32).contains(&warps.volume()),
        "warp count",
        "warps",
        "a block has 1 to 32 warps, not {warps}; leave `warps` out to have them chosen"
    );
    let limit = ArchLimits::of(arch).cluster_blocks;
    require!(
        (1..=limit).contains(&cluster.volume()),
        "cluster size",
        "cluster",
        "cluster {cluster} has {} blocks, but {arch} allows 1 to {limit}; use a smaller cluster, such as 1x1",
        cluster.volume()
    );
    Ok(())
}

fn check_types(draft: &Draft, family: Family) -> Result<(), Refusal> {
    rules::check_types(draft.kind, draft.conv_kind, draft.arch, draft.types, draft.accumulation)?;
    require!(
        draft.types.a != DataType::Bf16x6 || family == Family::Wgmma,
        "bf16x6",
        "family",
        "bf16x6 is multiplied with wgmma, not {family}; leave `family` and `warps` out"
    );
    require!(
        draft.epilogue.is_none() || !rules::is_linear(draft.kind, draft.types),
        "linear epilogue",
        "epilogue",
        "{} of {} has only alpha and beta; leave `epilogue` out",
        draft.kind,
        draft.types.a
    );
    draft.weights.map_or(Ok(()), |_| rules::check_weights(draft.kind, draft.types))?;
    draft.scales.map_or(Ok(()), |_| rules::check_scales(draft.kind, draft.types, draft.accumulation))?;
    require!(
        draft.epilogue.is_none() || draft.types.d != DataType::S32,
        "integer epilogue",
        "epilogue",
        "an expression is computed in floating point, so it cannot give exact s32; use d: f32, or leave `epilogue` out"
    );
    for matrix in draft.epilogue.iter().flat_map(CustomEpilogue::all_matrices) {
        let (name, dtype) = (&matrix.name, matrix.dtype.unwrap_or(draft.types.d));
        require!(
            !dtype.is_complex(),
            "epilogue's types",
            "epilogue",
            "`{name}` is {dtype}, but an expression's values are real; make it {}",
            dtype.real().storage()
        );
        require!(
            !(dtype.is_fp8() && draft.arch == Arch::Sm80),
            "epilogue's types",
            "epilogue",
            "`{name}` is {dtype}, which sm_80 cannot convert; use `arch: sm_90a`, or another type"
        );
        require!(
            matrix.reduction.is_none() || FOLD_TYPES.contains(&dtype),
            "epilogue's types",
            "epilogue",
            "a reduction cannot give {dtype}; make `{name}` f32"
        );
    }
    Ok(())
}
