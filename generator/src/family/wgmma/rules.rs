//! Which instances the hardware and the templates can serve.

use falchion_core::patch::PatchBoxes;
use falchion_core::rules::{Refusal, has_limbs, pairing};
use falchion_core::tma::{OperandBoxes, Staging};
use falchion_core::{Arch, DataType, Extent, Instance, Layout, Scales, Schedule, limbs, require};

use super::budget::Roles;
use super::{BLOCK_ROWS, INSTRUCTION_K_BYTES, Wgmma};
use crate::family::registers_among;

/// The longest side of a TMA box, and the widest instruction.
const MAX_SIDE: u32 = 256;

pub fn check(design @ &Wgmma { instance, .. }: &Wgmma) -> Result<(), Refusal> {
    check_operands(instance)?;
    PatchBoxes::of(instance).map_or(Ok(()), |boxes| check_patches(instance, boxes))?;
    check_tile(instance)?;
    check_roles(design)?;
    check_boxes(instance)
}

fn check_operands(instance: &Instance) -> Result<(), Refusal> {
    let Instance { arch, types, layouts, .. } = *instance;
    let a = types.a;
    require!(
        arch == Arch::Sm90a,
        "wgmma architecture",
        "arch",
        "wgmma needs sm_90a, not {arch}; use `family: mma` there"
    );
    require!(
        !matches!(a.real(), DataType::F32 | DataType::F64),
        "wgmma types",
        "types",
        "wgmma has no {a} form; leave `family` out"
    );
    let a_is_readable = layouts.a == Layout::Row || a == DataType::Tf32;
    require!(
        a.bytes() == 2 || a_is_readable && layouts.b == Layout::Column,
        "wgmma layouts",
        "layouts",
        "wgmma reads {a} only with k contiguous; use a: row and b: column, which serves the other layouts too, by \
         transposing them first"
    );
    require!(
        !has_limbs(instance) || pairing(instance).is_none(),
        "bf16x6 pairs",
        "epilogue",
        "{a} has no pairs of columns; use a: f32"
    );
    Ok(())
}

fn check_patches(&Instance { layouts, tile, cluster, .. }: &Instance, boxes: PatchBoxes) -> Result<(), Refusal> {
    require!(
        layouts.a == Layout::Row,
        "packed layouts",
        "layouts",
        "a packed A has one layout, whichever the dense one had; use a: row"
    );
    let (step, deepest) = (boxes.patch.depth, MAX_SIDE / boxes.patch.lines() * boxes.patch.depth);
    require!(
        tile.k.is_multiple_of(step) && tile.k <= deepest,
        "tile depth",
        "tile",
        "tile {tile} is {} deep, but its packed A takes multiples of {step} up to {deepest}; use {}",
        tile.k,
        tile.k.next_multiple_of(step).min(deepest)
    );
    require!(
        boxes.lines().is_multiple_of(boxes.sharers),
        "multicast share",
        "cluster",
        "cluster {cluster} shares A among {} blocks, but a tile {} deep loads it in {} lines; use a number of blocks \
         along n that divides those",
        boxes.sharers,
        tile.k,
        boxes.lines()
    );
    Ok(())
}

fn check_tile(instance: &Instance) -> Result<(), Refusal> {
    let Instance { types, layouts, tile, .. } = *instance;
    require!(
        tile.m.is_multiple_of(BLOCK_ROWS),
        "tile height",
        "tile",
        "tile {tile} has {} rows, but a wgmma instruction has {BLOCK_ROWS}; use {}",
        tile.m,
        tile.m.next_multiple_of(BLOCK_ROWS)
    );
    let (step, reason) = if layouts.b == Layout::Row {
        (16, " when B is row-major")
    } else if types.a.is_integer() && tile.n > 32 {
        (16, " for integers past 32")
    } else {
        (8, "")
    };
    require!(
        tile.n.is_multiple_of(step) && tile.n <= MAX_SIDE,
        "tile width",
        "tile",
        "tile {tile} has {} columns, but wgmma takes multiples of {step} up to {MAX_SIDE}{reason}; use {}",
        tile.n,
        tile.n.next_multiple_of(step).min(MAX_SIDE)
    );
    require!(
        instance.scales.is_none() || tile.k.is_multiple_of(Scales::DEPTH),
        "tile depth",
        "tile",
        "tile {tile} is {} deep, but a block of scales is {}; use {}",
        tile.k,
        Scales::DEPTH,
        tile.k.next_multiple_of(Scales::DEPTH)
    );
    let step = if has_limbs(instance) { limbs::RUN } else { INSTRUCTION_K_BYTES / types.a.bytes() };
    require!(
        tile.k.is_multiple_of(step),
        "tile depth",
        "tile",
        "tile {tile} is {} deep, but wgmma consumes {step} of {} at once; use {}",
        tile.k,
        types.a,
        tile.k.next_multiple_of(step)
    );
    Ok(())
}

fn check_roles(design: &Wgmma) -> Result<(), Refusal> {
    let Instance { types, tile, warps, cluster, schedule, .. } = *design.instance;
    let most = if schedule == Schedule::Pingpong { 1 } else { 3 };
    let legal = (1..=most).filter(|groups| tile.m.is_multiple_of(groups * BLOCK_ROWS));
    let legal: Vec<_> = legal.map(|groups| Extent::new(4 * groups, 1, 1)).collect();
    require!(
        legal.contains(&warps),
        "wgmma warps",
        "warps",
        "wgmma stacks groups of 4 warps along m, so a {schedule} tile of {} rows cannot have warps {warps}; use {}",
        tile.m,
        legal.iter().map(Extent::to_string).collect::<Vec<_>>().join(" or ")
    );
    let roles = Roles::of(design);
    let limit = roles.limits.consumer;
    require!(
        roles.need <= limit,
        "registers",
        "tile",
        "a {schedule} tile {tile} needs {} registers a thread, but {} consumer warpgroup(s) can have {limit}; use a \
         smaller tile",
        roles.need,
        roles.consumers
    );
    let (need, limit) = (roles.instruction_need, registers_among(roles.threads() / 32));
    require!(
        need <= limit,
        "registers",
        "tile",
        "one wgmma of tile {tile} needs {need} registers a thread, but a block of {} threads starts with {limit}; use \
         {} columns or fewer",
        roles.threads(),
        (tile.n - 2 * (need - limit)) / 16 * 16
    );
    require!(
        cluster.k == 1 || schedule == Schedule::Cooperative && types.accum != DataType::F16 && cluster.k <= warps.m,
        "cluster depth",
        "cluster",
        "cluster {cluster} splits k, which needs the cooperative schedule, 32-bit accumulators and a warp for each of the {} \
         blocks; use {}x{}",
        cluster.k,
        cluster.m,
        cluster.n
    );
    Ok(())
}

fn check_boxes(instance: &Instance) -> Result<(), Refusal> {
    let Instance { types, tile, cluster, .. } = *instance;
    for (name, boxes) in [("A", OperandBoxes::a(instance)), ("B", OperandBoxes::b(instance))] {
        let OperandBoxes { lines, sharers, .. } = boxes;
        require!(
            lines.is_multiple_of(8 * sharers),
            "multicast share",
            "cluster",
            "cluster {cluster} shares the {lines} lines of {name}'s tile among {sharers} blocks, but each needs a \
             multiple of 8; use a smaller cluster, or a tile with {} lines",
            lines.next_multiple_of(8 * sharers)
        );
        require!(
            boxes.lines_per_load() <= MAX_SIDE,
            "box size",
            "tile",
            "tile {tile} loads {} lines of {name} at once, but TMA allows {MAX_SIDE}; use a smaller tile",
            boxes.lines_per_load()
        );
    }
    let line_bytes = Staging::of(instance).line_bytes;
    require!(
        line_bytes >= 16,
        "store width",
        "tile",
        "tile {tile} stores {} in lines of {line_bytes} bytes, but TMA needs 16; use {} columns",
        types.d,
        tile.n.next_multiple_of(16)
    );
    Ok(())
}
