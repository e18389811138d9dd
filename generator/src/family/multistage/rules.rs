//! Which instances the shared templates can serve.

use falchion_core::patch::{PATCH_ROWS, Patch};
use falchion_core::rules::Refusal;
use falchion_core::{ArchLimits, Extent, Instance, Schedule, require};

use super::budget::{Registers, SmemMap};
use super::{Multistage, Operand, warp_tile};
use crate::family::{Design, registers_among};

/// The most multiply instructions in a k-tile, which is unrolled. More would take long to compile, and
/// overflow the instruction cache.
const MAX_K_TILE_INSTRUCTIONS: u32 = 4096;

pub fn check(design: &Multistage) -> Result<(), Refusal> {
    check_options(design.instance)?;
    check_tile(design)?;
    Operand::both(design.instance)[0].patch.map_or(Ok(()), |patch| check_patches(design.instance, patch))?;
    check_budget(design)
}

fn check_options(&Instance { family, cluster, schedule, .. }: &Instance) -> Result<(), Refusal> {
    require!(
        cluster == Extent::ONE,
        "cluster family",
        "cluster",
        "cluster {cluster} needs wgmma, since {family} blocks work alone; leave `cluster` out"
    );
    require!(
        schedule == Schedule::Cooperative,
        "schedule family",
        "schedule",
        "the {schedule} schedule needs wgmma, since {family} warps all share one tile; leave `schedule` out"
    );
    Ok(())
}

fn check_tile(design @ &Multistage { instance, multiply, .. }: &Multistage) -> Result<(), Refusal> {
    let Instance { family, types, tile, warps, .. } = *instance;
    let grain =
        Extent::new(multiply.limits().warp_grain.0, multiply.limits().warp_grain.1, multiply.instruction(instance).k);
    let rounded = |warps: Extent| {
        let [m, n, k] = [(tile.m, warps.m * grain.m), (tile.n, warps.n * grain.n), (tile.k, warps.k * grain.k)]
            .map(|(side, step)| side.next_multiple_of(step));
        Extent::new(m, n, k)
    };
    require!(
        tile == rounded(Extent::ONE),
        "tile grain",
        "tile",
        "{family} multiplies {} in multiples of {grain}, which tile {tile} is not; use {}",
        types.a,
        rounded(Extent::ONE)
    );
    require!(
        tile == rounded(warps),
        "warp tile",
        "warps",
        "warps {warps} do not divide tile {tile} into multiples of {grain}, which each {family} warp needs for {}; use \
         warps {}, or tile {}",
        types.a,
        design.default_warps(),
        rounded(warps)
    );
    Ok(())
}

fn check_patches(&Instance { tile, warps, .. }: &Instance, Patch { depth, .. }: Patch) -> Result<(), Refusal> {
    let whole = Extent::new(tile.m.next_multiple_of(PATCH_ROWS), tile.n, tile.k.next_multiple_of(depth * warps.k));
    require!(
        tile == whole,
        "tile grain",
        "tile",
        "a packed A comes in patches of {PATCH_ROWS} rows, and each warp takes {depth} of k at a time, which tile {tile} \
         with warps {warps} does not allow; use {whole}"
    );
    Ok(())
}

fn check_budget(design @ &Multistage { instance, multiply, .. }: &Multistage) -> Result<(), Refusal> {
    let Instance { arch, tile, warps, .. } = *instance;
    let (need, limit) = (Registers::of(design).need, registers_among(warps.volume()));
    require!(
        need <= limit,
        "registers",
        "tile",
        "tile {tile} with warps {warps} needs {need} registers a thread, but a block of {} warp(s) can have {limit}; \
         use a smaller tile{}",
        warps.volume(),
        if warps.volume() < 8 { " or more warps" } else { "" }
    );
    let instruction = multiply.instruction(instance);
    let count = warp_tile(instance).volume() / instruction.volume();
    require!(
        count <= MAX_K_TILE_INSTRUCTIONS,
        "tile depth",
        "tile",
        "tile {tile} with warps {warps} unrolls to {count} multiply instructions a k-tile, but the limit is \
         {MAX_K_TILE_INSTRUCTIONS}; use a depth of {} or less",
        MAX_K_TILE_INSTRUCTIONS / (count / (warp_tile(instance).k / instruction.k)) * instruction.k * warps.k
    );
    let (need, limit) = (SmemMap::of(design).sent_bytes, ArchLimits::of(arch).smem_bytes_per_block);
    require!(
        need <= limit,
        "shared memory",
        "warps",
        "warps {warps} add up tile {tile} through {need} bytes of shared memory, but {arch} allows {limit}; use fewer \
         warps along k"
    );
    Ok(())
}
