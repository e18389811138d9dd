//! Planning rank updates, and triangular and symmetric products.

use std::collections::BTreeSet;

use falchion::__private::params::Raster;
use falchion::DataType::{F16, F32, F64};
use falchion::{
    Blas3, Choice, Device, Diagonal, Dispatcher, Fill, Kernel, Kind, Layout, Matrix, MatrixMut, Plan, Shape, Side,
    Split, Tuning,
};
use proptest::prelude::*;
use proptest::sample::select;

use super::{assert_mentions, column, h100, row, seeded};

const KINDS: [Kind; 4] = [Kind::RankK, Kind::Rank2K, Kind::Trmm, Kind::Symm];
/// The side of the tiles in `blas3.yaml`.
const SIDE: usize = 32;

/// With a kernel of each kind, pinned by [`pinned`].
fn dispatcher() -> (Dispatcher, &'static [Kernel]) {
    let (mut dispatcher, kernels) =
        (h100(), falchion::jit::compile_text(include_str!("blas3.yaml")).unwrap().kernels());
    dispatcher.add_kernels(kernels);
    (dispatcher, kernels)
}

fn pinned(kernels: &'static [Kernel], kind: Kind) -> Choice {
    Choice::default().kernel(kernels.iter().find(|kernel| kernel.instance().kind == kind).unwrap())
}

fn input(shape: Shape) -> Matrix<'static> {
    Matrix::placeholder(F64, shape)
}

fn output(shape: Shape) -> MatrixMut<'static> {
    MatrixMut::placeholder(F64, shape)
}

/// With general operands of `rows` x `columns`, and the layouts of A, B and D.
fn operation(
    kind: Kind,
    side: Side,
    fill: Fill,
    [rows, columns]: [usize; 2],
    layouts: [Layout; 3],
    count: usize,
) -> Blas3<'static> {
    let shape = |rows, columns, index: usize| Shape::new(rows, columns, layouts[index]).batched(count, rows * columns);
    let order = if side == Side::Left { rows } else { columns };
    let (special, b) = (input(shape(order, order, 0)), input(shape(rows, columns, 1)));
    match kind {
        Kind::RankK => Blas3::rank_k(fill, input(shape(rows, columns, 0)), output(shape(rows, rows, 2))),
        Kind::Rank2K => Blas3::rank_2k(fill, input(shape(rows, columns, 0)), b, output(shape(rows, rows, 2))),
        Kind::Trmm => Blas3::trmm(side, fill, Diagonal::Unit, special, b, output(shape(rows, columns, 2))),
        _ => Blas3::symm(side, fill, special, b, output(shape(rows, columns, 2))),
    }
}

#[test]
fn bad_arguments_are_named_in_the_callers_terms() {
    let refuses = |operation: Blas3<'_>, parts: &[&str]| assert_mentions(&h100().plan(&operation).unwrap_err(), parts);
    let (fill, wide, square) = (Fill::Lower, row(5, 7), row(5, 5));
    refuses(Blas3::rank_k(fill, input(wide), output(wide)), &["`d`", "5 x 7", "square"]);
    refuses(Blas3::rank_k(fill, input(row(7, 5)), output(square)), &["`a`", "7 x 5", "5 x 5"]);
    refuses(Blas3::rank_2k(fill, input(wide), input(row(5, 6)), output(square)), &["`b`", "5 x 6", "5 x 7"]);
    refuses(Blas3::symm(Side::Right, fill, input(square), input(wide), output(wide)), &["`a`", "7 x 7"]);
    refuses(Blas3::symm(Side::Right, fill, input(row(7, 7)), input(square), output(wide)), &["`b`", "5 x 7"]);
    refuses(Blas3::rank_k(fill, Matrix::placeholder(F32, wide), output(square)), &["`a`", "f32", "d's type, f64"]);
    refuses(Blas3::rank_k(fill, input(wide), output(square)).add(1.0, input(wide)), &["`c`", "5 x 5"]);
    let overlapping = output(wide.leading_dimension(6));
    refuses(Blas3::trmm_in_place(Side::Left, fill, Diagonal::Unit, input(square), overlapping), &["`b`", "leading"]);
    let halves = Blas3::rank_k(fill, Matrix::placeholder(F16, wide), MatrixMut::placeholder(F16, square));
    refuses(halves, &["rank_k with A f16", "no kernel can", "use a: f32"]);
}

#[test]
fn the_feature_is_named_and_has_every_kind_in_every_type() {
    let offered = falchion::offers().filter(|(feature, _)| *feature == "blas3");
    assert_eq!(offered.map(|(_, instance)| (instance.kind, instance.types.a)).collect::<BTreeSet<_>>().len(), 16);
    match h100().plan(&Blas3::rank_k(Fill::Upper, input(column(64, 8)), output(row(64, 64)))) {
        Ok(plan) => assert_eq!(plan.kernel().instance().kind, Kind::RankK),
        Err(error) => assert_mentions(&error, &["cargo feature `blas3`"]),
    }
}

#[test]
fn only_the_work_that_is_done_is_counted() {
    let (dispatcher, kernels) = dispatcher();
    let [rank_k, rank_2k, trmm, symm] = KINDS.map(|kind| {
        let large = operation(kind, Side::Left, Fill::Lower, [8192; 2], [Layout::Row, Layout::Row, Layout::Column], 1);
        dispatcher.plan(&large.choice(pinned(kernels, kind))).unwrap().predicted_us()
    });
    for (time, share) in [(rank_k, 0.5), (rank_2k, 1.0), (trmm, 0.5)] {
        assert!((time / symm / share - 1.0).abs() < 0.1, "{time} against {symm}");
    }
}

#[test]
fn trmm_copies_b_only_in_place_and_never_splits() {
    let (dispatcher, kernels) = dispatcher();
    let (a, b, choice) = (input(column(96, 96)), row(64, 96), pinned(kernels, Kind::Trmm));
    let apart = || Blas3::trmm(Side::Right, Fill::Upper, Diagonal::NonUnit, a.clone(), input(b), output(b));
    let in_place = Blas3::trmm_in_place(Side::Right, Fill::Upper, Diagonal::NonUnit, a.clone(), output(b));
    let [apart_bytes, in_place_bytes] =
        [apart(), in_place].map(|trmm| dispatcher.plan(&trmm.choice(choice)).unwrap().workspace_bytes());
    assert_eq!(in_place_bytes - apart_bytes, 64 * 96 * size_of::<f64>());
    assert_mentions(&dispatcher.plan(&apart().choice(choice.split(Split::Serial(2)))).unwrap_err(), &["split"]);
}

#[test]
fn a_tuning_entry_serves_both_fills_of_its_own_side() {
    let (mut dispatcher, kernels) = dispatcher();
    let symm = |side, fill| operation(Kind::Symm, side, fill, [512; 2], [Layout::Row; 3], 1);
    let mut tuning = Tuning::new(&Device::h100());
    tuning
        .record(&symm(Side::Right, Fill::Lower), pinned(kernels, Kind::Symm).split(Split::Parallel(11)), 1.0)
        .unwrap();
    assert!(tuning.to_string().contains("\nsymm form=right m=512 n=512 k=512 "), "{tuning}");
    dispatcher.set_tuning(tuning.to_string().parse().unwrap()).unwrap();
    let is_tuned =
        |side| dispatcher.plan(&symm(side, Fill::Upper)).unwrap().choice().split == Some(Split::Parallel(11));
    assert_eq!([is_tuned(Side::Left), is_tuned(Side::Right)], [false, true]);
}

/// `locate` of `templates/scheduler/triangle.cuh.tera`: batch, row and column.
fn locate(raster: &Raster, tile: u32) -> [usize; 3] {
    let tiles_above = |row: u32| row * (row + 1) / 2;
    let row_of = |tile: u32| {
        let estimate = (2.0 * tile as f32).sqrt() as u32;
        estimate - u32::from(tiles_above(estimate) > tile)
    };
    let (batch, tile) = (raster.matrix_tiles.divide(tile), tile % raster.matrix_tiles.value);
    let band = raster.band_height.divide(row_of(tile));
    let first = band * raster.band_height.value;
    let height = if band < raster.full_bands { raster.band_height } else { raster.last_height }.value;
    let tile = tile - tiles_above(first);
    let [down, across] = match tile.checked_sub(first * height) {
        None => [tile % height, tile / height],
        Some(tile) => [row_of(tile), first + tile - tiles_above(row_of(tile))],
    };
    if raster.transposed == 1 { [batch, across, first + down] } else { [batch, first + down, across] }
        .map(|at| at as usize)
}

fn check_triangle(plan: &Plan, upper: bool, order: usize, count: usize) {
    let Some((_, schedule)) = plan.schedule() else { return };
    let mut found: Vec<_> = (0..schedule.items).map(|tile| locate(&schedule.raster, tile)).collect();
    found.sort_unstable();
    let side = order.div_ceil(SIDE);
    let all = (0..count * side * side).map(|index| [index / (side * side), index / side % side, index % side]);
    let wanted = all.filter(|&[_, row, column]| if upper { row <= column } else { column <= row });
    assert!(found.into_iter().eq(wanted), "{plan}");
}

#[test]
fn every_mode_plans_and_an_update_has_each_tile_of_its_triangle_once() {
    let (dispatcher, kernels) = dispatcher();
    let modes = (select(&KINDS[..]), select(Side::ALL), select(Fill::ALL));
    let size = proptest::array::uniform2(prop_oneof![0..3_usize, 0..1500_usize]);
    let layouts = proptest::array::uniform3(select(Layout::ALL));
    proptest!(seeded(300), |((kind, side, fill) in modes, size in size, layouts in layouts, count in 0..4_usize, band in 1..20_u32)| {
        let operation = || operation(kind, side, fill, size, layouts, count);
        let best = dispatcher.plan(&operation()).unwrap();
        prop_assert!(best.kernel().instance().kind == kind && best.predicted_us().is_finite());
        prop_assert_eq!(dispatcher.plan(&operation().choice(best.choice())).unwrap().to_string(), best.to_string());
        let whole = dispatcher.plan(&operation().choice(pinned(kernels, kind).split(Split::None).band(band))).unwrap();
        if matches!(kind, Kind::RankK | Kind::Rank2K) {
            // The kernel stores rows, and so sees a column-major D transposed.
            check_triangle(&whole, (fill == Fill::Upper) == (layouts[2] == Layout::Row), size[0], count);
        }
    });
}

#[test]
fn the_largest_sizes_plan_or_are_refused() {
    let (dispatcher, _) = dispatcher();
    for kind in KINDS {
        for (size, count) in [([300_000, 1], 1), ([1, 300_000], 1), ([300_000; 2], 1), ([1, 1], 2_000_000_000)] {
            match dispatcher.plan(&operation(kind, Side::Left, Fill::Lower, size, [Layout::Row; 3], count)) {
                Ok(plan) => assert!(plan.predicted_us() > 0.0, "{plan}"),
                Err(error) => assert_mentions(&error, &["too large"]),
            }
        }
    }
    let deep =
        Blas3::rank_2k(Fill::Lower, input(row(2, 2_000_000_000)), input(row(2, 2_000_000_000)), output(row(2, 2)));
    assert!(dispatcher.plan(&deep).unwrap().predicted_us().is_finite());
}
