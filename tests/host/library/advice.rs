//! The way out that an error names is followed, and leads out.

use falchion::{
    Blas3, Conv, ConvShape, DataType, Device, Diagonal, Dispatcher, Fill, Gemm, GroupRows, GroupedGemm, Matrix,
    MatrixMut, Plan, Precision, Result, Side, SparseMatrix, Types, jit,
};
use falchion_generator::Spec;

use super::{ada, assert_mentions, column, h100, row};

const OPERATIONS: usize = 9;

/// Plans one of each operation, with a column-major D where there is a choice.
fn plan(dispatcher: &Dispatcher, operation: usize, [a, b, d]: [DataType; 3], precision: Precision) -> Result<Plan> {
    let (sparse, [a, b]) =
        (SparseMatrix::placeholder(a, 64, 64), [a, b].map(|dtype| move |shape| Matrix::placeholder(dtype, shape)));
    let (square, d) = (row(64, 64), |shape| MatrixMut::placeholder(d, shape));
    let gemm = Gemm::new(a(square), b(square), d(column(64, 64))).precision(precision);
    let shape = ConvShape::new(1, [9, 9], 16, 32, [3, 3]);
    let [x, w, y] = shape.matrices()?;
    match operation {
        0 => dispatcher.plan(&gemm),
        1 => dispatcher.plan(&GroupedGemm::stacked(gemm, GroupRows::Counts(&[64]))),
        2 => dispatcher.plan(&GroupedGemm::listed([gemm])),
        3 => dispatcher.plan(&Gemm::sparse(sparse, b(square), d(column(64, 64))).precision(precision)),
        4 => dispatcher.plan(&Conv::fprop(shape, a(x), b(w), d(y)).precision(precision)),
        5 => dispatcher.plan(&Conv::dgrad(shape, a(y), b(w), d(x)).precision(precision)),
        6 => dispatcher.plan(&Conv::wgrad(shape, a(y), b(x), d(w)).precision(precision)),
        7 => dispatcher.plan(&Blas3::rank_2k(Fill::Lower, a(square), b(square), d(square)).precision(precision)),
        _ => dispatcher.plan(
            &Blas3::trmm(Side::Left, Fill::Lower, Diagonal::Unit, a(square), b(square), d(square)).precision(precision),
        ),
    }
}

/// The spec that an error asks for, if it asks for one.
fn advised_spec(error: &falchion::Error) -> Option<String> {
    let message = error.to_string();
    let entry = message.split_once("build `")?.1.split_once('`')?.0;
    Some(format!("kernels: [{entry}]"))
}

#[test]
fn every_spec_that_an_error_advises_is_legal() {
    let stored: Vec<_> = DataType::ALL.iter().copied().filter(|&dtype| dtype == dtype.storage()).collect();
    let mut advised = 0;
    for dispatcher in [Device::h100(), Device::a100(), ada()].map(Dispatcher::new) {
        for (operation, &a) in (0..OPERATIONS).flat_map(|operation| stored.iter().map(move |a| (operation, a))) {
            let precision = match a {
                DataType::F32 => Precision::Tf32,
                DataType::F16 => Precision::F16Accumulation,
                _ => Precision::FastFp8Accumulation,
            };
            let others = stored.iter().flat_map(|&b| stored.iter().map(move |&d| [a, b, d]));
            for (types, precision) in others
                .filter(|[a, b, _]| a.bytes() >= b.bytes())
                .flat_map(|types| [(types, precision), (types, Precision::Full)])
            {
                let Some(spec) = plan(&dispatcher, operation, types, precision).err().as_ref().and_then(advised_spec)
                else {
                    continue;
                };
                let parsed = Spec::parse("advice", &spec).unwrap_or_else(|error| panic!("{spec}: {error}"));
                let Types { d, .. } = parsed.instances()[0].types;
                assert_eq!(d, types[2], "{spec}");
                advised += 1;
            }
        }
    }
    assert!(advised > 100, "{advised}");
}

#[test]
fn an_advised_spec_runs_the_problem() {
    use DataType::{Bf16, E4m3, E5m2, F16, F32, F64};
    let (hopper, ampere) = (Device::h100(), Device::a100());
    for (device, operation, types) in [
        (&hopper, 0, [Bf16, Bf16, E4m3]),
        (&hopper, 1, [E4m3, E5m2, E5m2]),
        (&hopper, 3, [F16, F16, Bf16]),
        (&ampere, 5, [Bf16, Bf16, F32]),
        (&hopper, 6, [F64; 3]),
        (&ampere, 4, [F16, F16, F32]),
        (&ada(), 0, [E4m3, E4m3, E5m2]),
    ] {
        let mut dispatcher = Dispatcher::new(device.clone());
        let error = plan(&dispatcher, operation, types, Precision::Full).unwrap_err();
        let spec = advised_spec(&error).unwrap_or_else(|| panic!("{error}"));
        dispatcher.add_kernels(jit::compile_text(&spec).unwrap().kernels());
        assert_eq!(plan(&dispatcher, operation, types, Precision::Full).unwrap().kernel().instance().types.d, types[2]);
    }
}

#[test]
fn types_that_no_kernel_can_have_name_some_that_do() {
    use DataType::{Bf16, E4m3};
    let error = plan(&h100(), 0, [Bf16, E4m3, Bf16], Precision::Full).unwrap_err();
    assert_mentions(&error, &["A bf16:row", "B e4m3:row", "no kernel can", "use b: bf16"]);
    assert!(!error.to_string().contains("spec"), "{error}");
    plan(&h100(), 0, [Bf16; 3], Precision::Full).unwrap();
}
