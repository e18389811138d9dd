//! The generated kernel that packs quantised weights, compiled as C++ and run on the host.
#![expect(unsafe_code, reason = "host memory stands for the device's")]

use std::process::Command;
use std::{env, fs};

use falchion::__private::pack_params;
use falchion::{Checkpoint, DataType, Layout, Matrix, PackedMatrix, Shape, Weights};
use falchion_core::params::{self, PackWeights, Source};
use falchion_core::weights::PACK_THREADS;
use libloading::Library;

use super::Project;
use crate::checkpoints::{Layer, layers};

fn build(project: &Project, weights: Weights) -> Library {
    let name = format!("pack_sm90_{weights}");
    let cuda = fs::read_to_string(project.path(&format!("out/helpers/{name}.cu"))).unwrap();
    let is_portable = |part: &&str| !part.starts_with("ptx/base") && !part.starts_with("ptx/half");
    let parts: Vec<_> = cuda.split("// ---- ").filter(is_portable).collect();
    project.write("pack.cpp", format!("{}{}\nLAUNCHER({name})\n", include_str!("packing.hpp"), parts.join("// ")));
    let (mut compiler, library) =
        (Command::new(env::var_os("CXX").unwrap_or("c++".into())), project.path(&format!("{name}.so")));
    compiler.args(["-std=c++17", "-shared", "-fPIC", "-fvisibility-inlines-hidden", "-Og", "-w", "-o"]);
    assert!(
        compiler.arg(&library).arg(project.path("pack.cpp")).status().expect("a C++ compiler is installed").success()
    );
    // SAFETY: it has no initialisers.
    unsafe { Library::new(library) }.unwrap()
}

/// What the kernel writes to a buffer of `bytes` bytes, whose address `params` is given.
fn launch(packer: &Library, bytes: usize, params: impl FnOnce(u64) -> PackWeights) -> Vec<u8> {
    let mut target = vec![0xa5_u8; bytes + 64];
    let params = params(target.as_mut_ptr() as u64);
    let blocks = params.rows.div_ceil(64) * params.columns.div_ceil(128);
    // SAFETY: that is its signature, and each address is that of a live buffer of the right size.
    unsafe {
        packer.get::<unsafe extern "C" fn(&PackWeights, u32, u32)>(b"launch").unwrap()(&params, blocks, PACK_THREADS)
    };
    assert_eq!(target.split_off(bytes), [0xa5; 64], "it wrote past the end");
    target
}

fn view(dtype: DataType, shape: Shape, bytes: &[u8]) -> Matrix<'_> {
    // SAFETY: only the host reads it.
    unsafe { Matrix::from_raw(bytes.as_ptr() as u64, dtype, shape) }
}

fn checkpoint(layer: &Layer) -> Checkpoint<'_> {
    (layer.read)(&layer.tensors.iter().map(|it| view(it.dtype, it.shape, &it.bytes)).collect::<Vec<_>>()).unwrap()
}

fn check(packer: &Library, layer: &Layer) {
    let checkpoint = checkpoint(layer);
    let (weights, [rows, columns]) = (checkpoint.weights(), checkpoint.size());
    let pack = |checkpoint: &Checkpoint| {
        launch(packer, PackedMatrix::bytes(weights, rows, columns), |patches| PackWeights {
            patches,
            ..pack_params(checkpoint).unwrap()
        })
    };
    let packed = pack(&checkpoint);
    let back = PackWeights {
        patches: packed.as_ptr() as u64,
        source: Source::Patches as u32,
        ..pack_params(&checkpoint).unwrap()
    };
    for dtype in [DataType::F32, DataType::F16, DataType::Bf16] {
        let values = launch(packer, rows * columns * dtype.bytes() as usize, |address| PackWeights {
            dense: params::Matrix {
                address,
                row_stride: columns as u64,
                column_stride: 1,
                ..params::Matrix::default()
            },
            element_bytes: dtype.bytes(),
            is_bf16: (dtype == DataType::Bf16).into(),
            ..back
        });
        assert_eq!(layer.mistake(dtype, &values), None);
    }
    let records =
        launch(packer, PackedMatrix::record_bytes(weights, rows, columns), |records| PackWeights { records, ..back });
    let records = view(DataType::U8, Shape::new(rows, records.len() / rows, Layout::Row), &records);
    assert!(
        pack(&Checkpoint::records(weights, columns, records).unwrap()) == packed,
        "{}: its records differ",
        layer.name
    );
}

#[test]
fn every_checkpoint_format_keeps_its_values() {
    let project = Project::with_spec(include_str!("../../../specs/quantised.yaml"));
    project.succeed("generate spec.yaml --out out");
    let layers = layers();
    for &weights in Weights::ALL {
        let packer = build(&project, weights);
        let own: Vec<_> = layers.iter().filter(|layer| checkpoint(layer).weights() == weights).collect();
        assert!(!own.is_empty(), "no layer is packed as {weights}");
        for layer in own {
            check(&packer, layer);
        }
    }
}
