//! A model of `templates/scheduler/{persistent,raster,parts}.cuh.tera`, run on the planner's schedules.
//! Its arithmetic is 32-bit like theirs, and panics where theirs would wrap.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use falchion::__private::params::{Divisor, Raster, Schedule};
use falchion::{Choice, Device, Dispatcher, Extent, Kernel, Plan, Split};
use proptest::prelude::*;

use super::planning::{choice, kernel};
use super::{gemm_for, h100, seeded};

fn divide(dividend: u32, divisor: Divisor) -> u32 {
    assert!(dividend < 1 << 31);
    divisor.divide(dividend)
}

/// Batch, row and column.
fn locate(raster: &Raster, mut tile: u32) -> [u32; 3] {
    let batch = divide(tile, raster.matrix_tiles);
    tile -= batch * raster.matrix_tiles.value;
    let band = divide(tile, raster.band_tiles);
    tile -= band * raster.band_tiles.value;
    let height = if band < raster.full_bands { raster.band_height } else { raster.last_height };
    let across = divide(tile, height);
    let down = band * raster.band_height.value + tile - across * height.value;
    if raster.transposed == 1 { [batch, across, down] } else { [batch, down, across] }
}

fn slice_start(schedule: &Schedule, slice: u32) -> u32 {
    slice * schedule.slice_k_tiles + divide(slice * schedule.extra_k_tiles, schedule.slices)
}

#[derive(Clone, Debug)]
struct Work {
    place: [u32; 3],
    k_tiles: Range<u32>,
    split_tile: u32,
    slice: u32,
}

/// `Scheduler::next`, until it has nothing left.
fn work_of(schedule: &Schedule, cluster: u32, clusters: u32) -> impl Iterator<Item = Work> {
    let (mut item, mut done) = (cluster, 0);
    std::iter::from_fn(move || {
        if item >= schedule.items {
            return None;
        }
        let k_tiles = schedule.k_tiles.value;
        let (mut tile, mut first_k_tile, mut own_k_tiles, mut split_tile, mut slice) = (item, 0, k_tiles, 0, 0);
        if item >= schedule.whole_tiles {
            slice = item - schedule.whole_tiles;
            let k_tile = slice_start(schedule, slice) + done;
            let left = slice_start(schedule, slice + 1) - k_tile;
            split_tile = divide(k_tile, schedule.k_tiles);
            first_k_tile = k_tile - split_tile * k_tiles;
            own_k_tiles = left.min(k_tiles - first_k_tile);
            done = if own_k_tiles == left { 0 } else { done + own_k_tiles };
            tile = schedule.whole_tiles + split_tile;
        }
        if done == 0 {
            item += clusters;
        }
        Some(Work {
            place: locate(&schedule.raster, tile),
            k_tiles: first_k_tile..first_k_tile + own_k_tiles,
            split_tile,
            slice,
        })
    })
}

/// `Scheduler::slices_of`: the slices that a work believes its tile to have.
fn slices_of(schedule: &Schedule, work: &Work) -> RangeInclusive<u32> {
    let start = work.split_tile * schedule.k_tiles.value;
    let (mut first, mut last) = (work.slice, work.slice);
    while slice_start(schedule, first) > start {
        first -= 1;
    }
    while slice_start(schedule, last + 1) < start + schedule.k_tiles.value {
        last += 1;
    }
    first..=last
}

/// What a cluster covers in one k-tile.
fn reach(kernel: &Kernel) -> Extent {
    let (tile, cluster) = (kernel.instance().tile, kernel.instance().cluster);
    Extent::new(tile.m * cluster.m, tile.n * cluster.n, tile.k * cluster.k)
}

/// `plan` is for `batch_count` products of `sizes`, with nothing repacked.
fn check(plan: &Plan, sizes: [u32; 3], batch_count: u32) {
    let (clusters, schedule) = plan.schedule().unwrap();
    let reach = reach(plan.kernel());
    let [rows, columns, k_tiles] = [sizes[0].div_ceil(reach.m), sizes[1].div_ceil(reach.n), sizes[2].div_ceil(reach.k)];
    let mut tiles: BTreeMap<_, Vec<Work>> = BTreeMap::new();
    for cluster in 0..clusters {
        // Only the last of several rounds of blocks may have idle ones.
        let round = cluster - cluster % schedule.wave_items.value;
        assert!(if round == 0 { cluster } else { round } < schedule.items, "cluster {cluster} is idle: {plan}");
        work_of(&schedule, cluster, clusters).for_each(|work| tiles.entry(work.place).or_default().push(work));
    }
    let places = (0..batch_count * rows * columns).map(|i| [i / (rows * columns), i / columns % rows, i % columns]);
    assert!(tiles.keys().copied().eq(places), "{plan}");

    let mut slots = BTreeSet::new();
    for parts in tiles.values_mut() {
        parts.sort_by_key(|part| part.k_tiles.start);
        let follow =
            |at, part: &Work| (part.k_tiles.start == at && !part.k_tiles.is_empty()).then_some(part.k_tiles.end);
        assert_eq!(parts.iter().try_fold(0, follow), Some(k_tiles), "{parts:?}: {plan}");
        if let Some(Split::Parallel(slices)) = plan.choice().split {
            // The split-K reduction kernel finds a tile's slots from its number alone.
            let tile = parts[0].split_tile;
            assert_eq!(locate(&schedule.raster, tile), parts[0].place, "{plan}");
            assert!(parts.iter().map(|part| part.slice).eq(tile * slices..(tile + 1) * slices), "{plan}");
            assert!(slices > 1, "a whole tile writes no slot: {plan}");
        }
        for part in parts.iter().filter(|_| parts.len() > 1) {
            assert!(slices_of(&schedule, part).eq(parts.iter().map(|part| part.slice)), "{parts:?}: {plan}");
            assert!(slots.insert(part.slice + part.split_tile), "two parts have one slot: {plan}");
        }
    }
    let sum_bytes = plan.kernel().instance().types.accum.bytes().max(4);
    let used = slots.last().map_or(0, |last| (*last as usize + 1) * (reach.m * reach.n * sum_bytes) as usize);
    // A caller's workspace may start anywhere, and is rounded up to 256 bytes.
    assert!(used == 0 || used + 255 <= plan.workspace_bytes(), "{used} bytes are used: {plan}");
}

fn plan(dispatcher: &Dispatcher, choice: Choice, sizes: [u32; 3], batch_count: u32) -> falchion::Result<Plan> {
    let problem = gemm_for(choice.kernel.unwrap(), sizes.map(|size| size as usize), batch_count as usize);
    dispatcher.plan(&problem.choice(choice))
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn every_k_tile_of_every_tile_is_covered_once(
        kernel in kernel(),
        tiles in (1..14_u32, 1..14_u32, prop_oneof![1..10_u32, 1..300_u32]),
        trimmed in prop::bool::ANY,
        batch_count in prop_oneof![Just(1), 1..4_u32],
        choice in choice((1..12_u32).boxed()),
        multiprocessors in prop_oneof![Just(132), 1..200_u32],
    ) {
        let mut device = Device::h100();
        device.multiprocessors = multiprocessors;
        let reach = reach(kernel);
        // Multiples of 16 need no repacking, so the workspace is all slots.
        let side = |tiles: u32, reach: u32| ((tiles * reach - u32::from(trimmed)) / 16 * 16).max(16);
        let sizes = [side(tiles.0, reach.m), side(tiles.1, reach.n), side(tiles.2, reach.k)];
        check(&plan(&Dispatcher::new(device), choice.kernel(kernel), sizes, batch_count).unwrap(), sizes, batch_count);
    }

    #[test]
    fn a_divisor_divides(log in 0..31_u32, noise in any::<u32>(), dividend in 0..1_u32 << 31) {
        for value in [1 << log, (1 << log) + 1, (2 << log) - 1, 2 << log, (noise >> (31 - log)).max(1)] {
            let (divisor, top) = (Divisor::new(value), (1 << 31) - 1);
            // An error in the multiplier shows first just below a multiple.
            for dividend in [0, value - 1, dividend, top, top / value * value, (top / value * value).saturating_sub(1)] {
                prop_assert_eq!(divisor.divide(dividend), dividend / value, "{} / {}", dividend, value);
            }
        }
    }
}

#[test]
fn the_largest_splits_stay_within_32_bits() {
    let kernel = super::bf16_kernel();
    let pinned = |split| Choice::default().kernel(kernel).split(split);
    let sizes = [16, 16, 2_000_000_000];
    for split in [Split::Stream, Split::Serial(500), Split::Parallel(3)] {
        check(&plan(&h100(), pinned(split), sizes, 3).unwrap(), sizes, 3);
    }
    let (_, schedule) = plan(&h100(), pinned(Split::Parallel(1 << 15)), sizes, 1).unwrap().schedule().unwrap();
    assert_eq!(slice_start(&schedule, 1 << 15), schedule.k_tiles.value);
    super::assert_mentions(&plan(&h100(), pinned(Split::Serial(u32::MAX)), sizes, 1).unwrap_err(), &["fewer slices"]);
}
