//! The generated kernel that packs quantised weights, compiled as C++ and run on the host.
#![expect(unsafe_code, reason = "host memory stands for the device's")]

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use falchion::__private::Passes;
use falchion::DataType::{Bf16, F16, F32};
use falchion::{
    Checkpoint, DataType, Grouping, Layout, Matrix, MatrixMut, PackedMatrix, PackedShape, Quantisation, Shape, Weights,
};
use falchion_core::params::PackWeights;
use falchion_core::weights::{PACK_THREADS, Record};
use fastrand::Rng;
use libloading::Library;

use super::Project;
use crate::checkpoints::{Layer, decode, dense_shape, encode, layers};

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

/// Each has its thread's and block's numbers in globals.
static PACKERS: LazyLock<BTreeMap<Weights, Mutex<Library>>> = LazyLock::new(|| {
    let project = Project::with_spec(include_str!("../../../specs/quantised.yaml"));
    project.succeed("generate spec.yaml --out out");
    Weights::ALL.iter().map(|&weights| (weights, Mutex::new(build(&project, weights)))).collect()
});

/// What the kernel writes to a buffer of `bytes` bytes, whose address `passes` is given.
fn launch<'a>(weights: Weights, bytes: usize, passes: impl FnOnce(u64) -> Passes<'a>) -> Vec<u8> {
    let mut target = vec![0xa5_u8; bytes + 64];
    let passes = passes(target.as_mut_ptr() as u64);
    let (packer, mut ranges) = (PACKERS[&weights].lock().unwrap(), vec![0_u32; passes.range_bytes / 4]);
    // SAFETY: that is its signature, and each address is that of a live buffer of the right size.
    unsafe {
        if !passes.order.is_empty() {
            (passes.params.order as *mut u32).copy_from(passes.order.as_ptr(), passes.order.len());
        }
        let kernel = packer.get::<unsafe extern "C" fn(&PackWeights, u32, u32)>(b"launch").unwrap();
        passes.each(ranges.as_mut_ptr() as u64).for_each(|params| kernel(&params, passes.blocks, PACK_THREADS));
    }
    assert_eq!(target.split_off(bytes), [0xa5; 64], "it wrote past the end");
    target
}

fn pack(checkpoint: &Checkpoint<'_>) -> Vec<u8> {
    let shape = checkpoint.shape();
    launch(shape.weights(), shape.bytes(), |patches| Passes::to_pack(checkpoint, patches).unwrap())
}

fn dequantise(shape: PackedShape, packed: &[u8], dtype: DataType) -> Vec<u8> {
    let bytes = shape.batch_count() * shape.rows() * shape.columns() * dtype.bytes() as usize;
    // SAFETY: only the host uses them.
    let passes = |address| unsafe {
        let dense = MatrixMut::from_raw(address, dtype, dense_shape(shape));
        Passes::to_dequantise(&PackedMatrix::from_raw(packed.as_ptr() as u64, shape), &dense).unwrap()
    };
    launch(shape.weights(), bytes, passes)
}

fn view(dtype: DataType, shape: Shape, bytes: &[u8]) -> Matrix<'_> {
    // SAFETY: only the host reads it.
    unsafe { Matrix::from_raw(bytes.as_ptr() as u64, dtype, shape) }
}

fn checkpoint(layer: &Layer) -> Checkpoint<'_> {
    (layer.read)(&layer.tensors.iter().map(|it| view(it.dtype, it.shape, &it.bytes)).collect::<Vec<_>>()).unwrap()
}

#[test]
fn every_checkpoint_format_keeps_its_values_and_is_saved_whole() {
    let layers = layers();
    for layer in &layers {
        let (shape, packed) = (checkpoint(layer).shape(), pack(&checkpoint(layer)));
        for dtype in [F32, F16, Bf16] {
            assert_eq!(layer.mistake(dtype, &dequantise(shape, &packed, dtype)), None);
        }
        let saved = shape.save(&packed).unwrap();
        assert!(PackedShape::load(&saved).unwrap() == (shape, packed), "{} is loaded as other bytes", layer.name);
    }
    for &weights in Weights::ALL {
        assert!(layers.iter().any(|layer| checkpoint(layer).shape().weights() == weights), "none is {weights}");
    }
}

/// What these become, in two matrices of this many columns.
fn quantised(values: &[f32], columns: usize, dtype: DataType, quantisation: Quantisation) -> (PackedShape, Vec<f32>) {
    let (bytes, each): (Vec<_>, _) =
        (values.iter().flat_map(|&value| encode(dtype, value)).collect(), values.len() / 2);
    let shape = Shape::new(each / columns, columns, Layout::Row).batched(2, each);
    let checkpoint = Checkpoint::nearest(view(dtype, shape, &bytes), quantisation).unwrap();
    let found = dequantise(checkpoint.shape(), &pack(&checkpoint), F32);
    (checkpoint.shape(), found.chunks(4).map(|bytes| decode(F32, bytes)).collect())
}

/// Each quantisation, the weights that share a range, and its largest error over the largest of those.
fn quantisations([rows, columns]: [usize; 2]) -> Vec<(Quantisation, usize, f32)> {
    let mut all = vec![
        (Quantisation::new(Weights::E4m3), columns, 16.0 / 448.0),
        (Quantisation::new(Weights::E4m3).grouping(Grouping::Tensor), rows * columns, 16.0 / 448.0),
        (Quantisation::new(Weights::Mxfp4), 32, 0.25),
        (Quantisation::new(Weights::Nvfp4), 16, 1.07 / 6.0),
        (Quantisation::new(Weights::Q4K), 128, 1.05 / 15.0),
        (Quantisation::new(Weights::Q5K), 128, 1.05 / 31.0),
        (Quantisation::new(Weights::Q6K), 128, 1.01 / 63.0),
        ("q4_0".parse().unwrap(), 32, 1.01 / 15.0),
        ("q8_0".parse().unwrap(), 32, 1.01 / 255.0),
    ];
    for weights in [Weights::U4, Weights::U4Wide, Weights::U8] {
        let half_step = 1.01 / ((1 << Record::of(weights).code_bits) - 1) as f32;
        let sizes = [32, 64, 96, 128, 288].map(|size| (Grouping::Inputs(size), size));
        for (grouping, size) in
            sizes.into_iter().chain([(Grouping::Channel, columns), (Grouping::Tensor, rows * columns)])
        {
            let own = Quantisation::new(weights).grouping(grouping);
            all.extend([own, own.symmetric()].map(|quantisation| (quantisation, size, half_step)));
        }
    }
    all
}

#[test]
fn dense_weights_take_the_nearest_value() {
    let (rng, size @ [rows, columns]) = (&mut Rng::with_seed(1), [5, 331]);
    for ((quantisation, shared, bound), dtype) in
        quantisations(size).into_iter().zip([Bf16, F16, F32].into_iter().cycle())
    {
        // Runs of 32 differ in size and in their mean, and the first row is zeros.
        let draw = |index: usize| (rng.f32() - [0.5, 0.0, 0.9][index / 32 % 3]) * (1 + index / 32 % 7) as f32 / 50.0;
        let mut values: Vec<_> =
            (0..2 * rows * columns).map(draw).map(|it| decode(dtype, &encode(dtype, it))).collect();
        values[..columns].fill(0.0);
        let (_, found) = quantised(&values, columns, dtype, quantisation);
        assert!(found[..columns].iter().all(|&value| value == 0.0), "{quantisation:?} changes zeros");
        let line = columns.max(shared);
        let groups =
            |all: &'_ [f32]| all.chunks(line).flat_map(|row| row.chunks(shared)).map(Vec::from).collect::<Vec<_>>();
        for (wanted, found) in groups(&values).iter().zip(groups(&found)) {
            let allowed = bound * wanted.iter().fold(0.0_f32, |most, value| most.max(value.abs()));
            let wrong =
                wanted.iter().zip(&found).find(|&(wanted, found)| (wanted - found).abs() > allowed || found.is_nan());
            assert_eq!(wrong, None, "{quantisation:?} from {dtype} may be off by {allowed}");
        }
    }
}

#[test]
fn a_weight_that_is_not_finite_stays_so() {
    for (quantisation, ..) in quantisations([1, 300]) {
        for (bad, dtype) in [(f32::NAN, Bf16), (f32::NEG_INFINITY, F16), (f32::INFINITY, F32)] {
            let mut values = vec![0.25; 600];
            values[7] = bad;
            let (_, found) = quantised(&values, 300, dtype, quantisation);
            assert!(!found[7].is_finite(), "{quantisation:?} makes {bad} {}", found[7]);
            assert!(found[300..].iter().all(|value| (value - 0.25).abs() < 0.05), "{quantisation:?} spreads {bad}");
        }
    }
}

/// Each file of saved weights is followed by one of their f32 values.
#[test]
fn weights_that_version_1_saved_keep_their_values() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("host/generator/version-1");
    for name in Weights::ALL.iter().map(|weights| weights.name()).chain(["act_order"]) {
        let [saved, values] =
            ["weights", "f32"].map(|ending| fs::read(folder.join(format!("{name}.{ending}"))).unwrap());
        let (shape, packed) = PackedShape::load(&saved).unwrap();
        assert!(dequantise(shape, &packed, F32) == values, "{name} has other values");
    }
}

#[test]
fn saved_weights_are_as_the_manual_says() {
    let mut saved = [&b"falchion weights"[..], &1_u32.to_le_bytes(), &[0; 4], b"u4", &[0; 14]].concat();
    saved.extend([1_u64, 1, 128].map(u64::to_le_bytes).concat());
    saved.extend(0..64_u8);
    saved.extend((0.5_f32.to_bits() | 3).to_le_bytes());
    let (shape, packed) = PackedShape::load(&saved).unwrap();
    let code = |input: u8| [input / 2 % 16, input / 32][usize::from(input % 2)];
    let wanted: Vec<_> = (0..128).flat_map(|input| encode(F32, 0.5 * (f32::from(code(input)) - 3.0))).collect();
    assert!(dequantise(shape, &packed, F32) == wanted);
}
