//! Plans of `Precision::Bf16x6`.

use falchion::Layout::{Column, Row};
use falchion::{Choice, DataType, Device, Dispatcher, Gemm, Layout, Matrix, MatrixMut, Plan, Precision, Shape, Split};

fn plan(device: Device, [m, n, k]: [usize; 3], layout: Layout, choice: Choice) -> falchion::Result<Plan> {
    let [a, b, d] = [(m, k), (k, n), (m, n)].map(|(rows, columns)| Shape::new(rows, columns, layout));
    let [a, b] = [a, b].map(|shape| Matrix::placeholder(DataType::F32, shape));
    let gemm = Gemm::new(a, b, MatrixMut::placeholder(DataType::F32, d));
    Dispatcher::new(device).plan(&gemm.precision(Precision::Bf16x6).choice(choice))
}

#[test]
fn a_large_product_has_room_for_three_limbs_of_each_operand() {
    for layout in [Row, Column] {
        let plan = plan(Device::h100(), [3001, 2003, 5005], layout, Choice::default().split(Split::None)).unwrap();
        assert!(plan.to_string().contains("A in limbs") && plan.to_string().contains("B in limbs"), "{plan}");
        let limb_bytes = (3001 + 2003) * 5024 * 6;
        assert!((limb_bytes..limb_bytes + limb_bytes / 100).contains(&plan.workspace_bytes()), "{plan}");
    }
}

#[test]
fn the_plain_kernel_runs_where_limbs_would_be_slower_or_are_lacking() {
    let large = [4096; 3];
    for (device, size) in [(Device::h100(), [64; 3]), (Device::h100(), [8, 4096, 4096]), (Device::a100(), large)] {
        let plan = plan(device, size, Row, Choice::default()).unwrap();
        assert_eq!((plan.kernel().precision(), plan.kernel().instance().types.a), (Precision::Full, DataType::F32));
    }
}
