//! The library with no GPU: placeholders stand for buffers, and limits for devices.

mod advice;
mod arguments;
mod blas3;
mod complex;
mod conv;
mod conv_teams;
mod conv_tma;
mod devices;
mod experts;
mod gates;
mod grouped;
mod limbs;
mod planning;
mod schedule;
mod sparse;
mod tuning;
mod weights;

use falchion::{DataType, Device, Dispatcher, Error, Gemm, Kernel, Layout, Matrix, MatrixMut, Precision, Shape};
use proptest::test_runner::{Config, RngSeed};

fn ada() -> Device {
    let mut device = Device::a100();
    (device.compute_capability, device.smem_bytes_per_block, device.smem_bytes_per_sm) = (89, 99 << 10, 100 << 10);
    device
}

fn h100() -> Dispatcher {
    Dispatcher::new(Device::h100())
}

fn row(rows: usize, columns: usize) -> Shape {
    Shape::new(rows, columns, Layout::Row)
}

fn column(rows: usize, columns: usize) -> Shape {
    Shape::new(rows, columns, Layout::Column)
}

fn input(shape: Shape) -> Matrix<'static> {
    Matrix::placeholder(DataType::Bf16, shape)
}

fn output(shape: Shape) -> MatrixMut<'static> {
    MatrixMut::placeholder(DataType::Bf16, shape)
}

/// bf16 row/column/row, packed.
fn gemm(m: usize, n: usize, k: usize) -> Gemm<'static> {
    Gemm::new(input(row(m, k)), input(column(k, n)), output(row(m, n)))
}

/// A packed batch in the kernel's own types and layouts.
fn gemm_for(kernel: &Kernel, [m, n, k]: [usize; 3], batch_count: usize) -> Gemm<'static> {
    let (types, layouts) = (kernel.instance().types, kernel.instance().layouts);
    let shape = |rows, columns, layout| Shape::new(rows, columns, layout).batched(batch_count, rows * columns);
    Gemm::new(
        Matrix::placeholder(types.a, shape(m, k, layouts.a)),
        Matrix::placeholder(types.b, shape(k, n, layouts.b)),
        MatrixMut::placeholder(types.d, shape(m, n, layouts.d)),
    )
    .precision(kernel.precision())
}

/// A Hopper kernel that takes [`gemm`]'s problems.
fn bf16_kernel() -> &'static Kernel {
    let kernel = h100().plan(&gemm(4096, 4096, 4096)).unwrap().kernel();
    assert_eq!((kernel.instance().arch, kernel.precision()), (falchion::Arch::Sm90a, Precision::Full));
    kernel
}

#[track_caller]
fn assert_mentions(error: &Error, parts: &[&str]) {
    let text = error.to_string();
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}

/// The list of public items does not show these traits, but they are promised too.
const _: () = {
    use falchion::{Blas3, Candidate, Conv, GroupedGemm, Handle, Plan, SparseMatrix, Tuning, Workspace};
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Handle, Dispatcher, Candidate, Plan, Tuning, Error)>();
    crosses_threads::<(Gemm, GroupedGemm, Conv, Blas3, Matrix, MatrixMut, SparseMatrix, Workspace)>();
};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
