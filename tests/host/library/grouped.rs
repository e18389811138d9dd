//! Checking and planning grouped products.

use falchion::DataType::{F16, F32, S32};
use falchion::{Choice, Dispatcher, Gemm, GroupRows, GroupedGemm, Layout, Matrix, MatrixMut, Shape, Split};
use proptest::prelude::*;

use super::{assert_mentions, column, gemm, h100, input, output, row, seeded};

fn dispatcher() -> Dispatcher {
    let mut dispatcher = h100();
    dispatcher.add_kernels(falchion::jit::compile_text(include_str!("grouped.yaml")).unwrap().kernels());
    dispatcher
}

fn stack(m: usize, n: usize, k: usize, groups: usize) -> Gemm<'static> {
    Gemm::new(input(row(m, k)), input(column(k, n).batched(groups, n * k)), output(row(m, n)))
}

fn on_device(groups: usize) -> GroupRows<'static> {
    GroupRows::DeviceCounts(Matrix::placeholder(S32, row(1, groups)))
}

#[test]
fn bad_arguments_are_named() {
    let refuses = |call: GroupedGemm, parts: &[&str]| assert_mentions(&h100().plan(&call).unwrap_err(), parts);
    let stacked = |rows| GroupedGemm::stacked(stack(10, 64, 64, 3), rows);
    refuses(stacked(GroupRows::Counts(&[5, 5, 1])), &["`rows`", "11 rows", "has 10"]);
    refuses(stacked(GroupRows::Counts(&[usize::MAX, 1, 1])), &["`rows`", "has 10"]);
    refuses(stacked(GroupRows::Ends(&[2, 7, 6])), &["`rows`", "group 1 ends after"]);
    refuses(stacked(GroupRows::Ends(&[2, 7])), &["`b`", "3 matrices for 2 group"]);
    refuses(stacked(GroupRows::DeviceEnds(Matrix::placeholder(F32, row(1, 3)))), &["`rows`", "s32"]);
    let strided = Matrix::placeholder(S32, row(3, 1).leading_dimension(2));
    refuses(stacked(GroupRows::DeviceEnds(strided)), &["`rows`", "adjacent"]);
    refuses(stacked(on_device(65537)), &["`rows`", "limit of 65536"]);
    let biases = input(row(1, 64).batched(2, 64));
    refuses(GroupedGemm::stacked(stack(10, 64, 64, 3).bias(biases), on_device(3)), &["`bias`", "2 matrices"]);
    let batch = Gemm::new(input(row(8, 8)), input(row(8, 8)), output(row(8, 8).batched(3, 64)));
    refuses(GroupedGemm::stacked(batch, on_device(3)), &["`d`", "one matrix"]);

    refuses(GroupedGemm::listed([]), &["`products`", "none"]);
    let short = Gemm::new(input(row(8, 8)), input(row(7, 8)), output(row(8, 8)));
    refuses(GroupedGemm::listed([gemm(8, 8, 8), short]), &["`b`", "in group 1", "7 x 8"]);
    let halves = Gemm::new(input(row(8, 8)), input(row(8, 8)), MatrixMut::placeholder(F16, row(8, 8)));
    refuses(GroupedGemm::listed([gemm(8, 8, 8), halves]), &["`products`", "group 1", "f16"]);
    refuses(GroupedGemm::listed([gemm(8, 8, 8).choice(Choice::default().band(2))]), &["`choice`", "`GroupedGemm`"]);
}

#[test]
fn what_cannot_run_says_the_way_out() {
    let call =
        |split| GroupedGemm::stacked(stack(10, 64, 4096, 3), on_device(3)).choice(Choice::default().split(split));
    assert_mentions(&dispatcher().plan(&call(Split::Parallel(2))).unwrap_err(), &["only a serial split"]);
    assert_eq!(dispatcher().plan(&call(Split::Serial(2))).unwrap().choice().split, Some(Split::Serial(2)));
    let vast = GroupedGemm::listed((0..5000).map(|_| gemm(1 << 18, 1 << 20, 0)));
    assert_mentions(&dispatcher().plan(&vast).unwrap_err(), &["2^31 tiles", "several calls"]);
    if !cfg!(feature = "full") {
        assert_mentions(&h100().plan(&call(Split::None)).unwrap_err(), &["`grouped`"]);
    }
}

#[test]
fn only_tables_and_repacks_take_workspace() {
    let dispatcher = dispatcher();
    let bytes = |call: GroupedGemm| dispatcher.plan(&call).unwrap().workspace_bytes();
    let counts = |groups| bytes(GroupedGemm::stacked(stack(900, 64, 64, groups), GroupRows::Counts(&vec![1; groups])));
    assert_eq!([counts(256), bytes(GroupedGemm::stacked(stack(900, 64, 64, 700), on_device(700)))], [0, 0]);
    assert!(counts(257) >= 4 * 257);
    let list = |last| bytes(GroupedGemm::listed([gemm(8, 64, 64), last]));
    assert_eq!(list(gemm(8, 64, 64)) - list(gemm(0, 64, 64)), 1664);
    assert!(list(gemm(8, 64, 63)) >= list(gemm(8, 64, 64)) + 2 * (8 + 64) * 64);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_stack_has_one_plan_however_its_rows_are_given(
        counts in prop::collection::vec(prop_oneof![0..3_usize, 0..900_usize], 0..40),
        (spare, n, k) in (0..50_usize, 0..3000_usize, 0..300_usize),
    ) {
        let (dispatcher, m) = (dispatcher(), counts.iter().sum::<usize>() + spare);
        let plan = |rows| dispatcher.plan(&GroupedGemm::stacked(stack(m, n, k, counts.len()), rows)).unwrap();
        let (host, device) = (plan(GroupRows::Counts(&counts)), plan(on_device(counts.len())));
        prop_assert_eq!(host.to_string(), device.to_string());
        prop_assert_eq!(host.grid() == 0, m == 0 || n == 0 || counts.is_empty());
        prop_assert!(host.predicted_us().is_finite());
    }

    #[test]
    fn any_list_has_a_plan(
        groups in prop::collection::vec(([0..200_usize, 0..200_usize, 0..200_usize], any::<[bool; 3]>()), 1..9),
    ) {
        let shape = |rows, columns, is_row| Shape::new(rows, columns, if is_row { Layout::Row } else { Layout::Column });
        let products = groups.iter().map(|&([m, n, k], [a, b, d])| {
            Gemm::new(input(shape(m, k, a)), input(shape(k, n, b)), output(shape(m, n, d)))
        });
        let plan = dispatcher().plan(&GroupedGemm::listed(products)).unwrap();
        prop_assert_eq!(plan.grid() == 0, groups.iter().all(|([m, n, _], _)| m * n == 0));
        prop_assert!(plan.predicted_us().is_finite());
    }
}
