//! A build that meets another GPU, another driver, or a problem that it has no kernel for.

use falchion::{Arch, Candidate, Choice, DataType, Device, Dispatcher, Error, Gemm, Kernel, Matrix, MatrixMut, Plan};

use super::{ada, assert_mentions, bf16_kernel, column, gemm, gemm_for, h100, row};

fn changed(mut device: Device, change: impl FnOnce(&mut Device)) -> Dispatcher {
    change(&mut device);
    Dispatcher::new(device)
}

fn with_driver(device: Device, version: u32) -> Dispatcher {
    changed(device, |device| device.driver_version = Some(version))
}

fn spelt(version: u32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

fn pinned(kernel: &'static Kernel) -> Gemm<'static> {
    gemm_for(kernel, [256; 3], 1).choice(Choice::default().kernel(kernel))
}

#[test]
fn machine_code_needs_a_driver_of_its_major_version() {
    let built = bf16_kernel().nvrtc_version();
    let first_of_major = built / 1000 * 1000;
    assert!(built >= 12_040);
    for version in [first_of_major, built, built + 1000] {
        assert_eq!(with_driver(Device::h100(), version).plan(&gemm(4096, 4096, 4096)).unwrap().kernel(), bf16_kernel());
    }
    let old = first_of_major - 920;
    for problem in [gemm(64, 64, 64), pinned(bf16_kernel())] {
        let error = with_driver(Device::h100(), old).plan(&problem).unwrap_err();
        assert!(matches!(error, Error::Unsupported(_)));
        assert_mentions(&error, &[&format!("NVRTC {}", spelt(built)), &format!("CUDA {}", spelt(old)), "upgrade"]);
        assert!(!error.to_string().contains("feature"), "{error}");
    }
}

#[test]
fn a_gpu_that_nothing_was_built_for_is_named_with_the_target() {
    let turing = changed(Device::a100(), |device| device.compute_capability = 75);
    assert_mentions(&turing.plan(&gemm(64, 64, 64)).unwrap_err(), &["built for sm_", "sm_75", "sm_80 or newer"]);
    for capability in [80, 89, 100, 120] {
        let other = changed(Device::h100(), |device| device.compute_capability = capability);
        assert_mentions(&other.plan(&pinned(bf16_kernel())).unwrap_err(), &["sm_90a", &format!("sm_{capability}")]);
        match other.plan(&gemm(64, 64, 64)) {
            Ok(plan) => assert_eq!(plan.kernel().instance().arch, Arch::Sm80),
            Err(error) => assert_mentions(&error, &["sm_90a", &format!("sm_{capability}"), "feature"]),
        }
    }
}

#[test]
fn too_little_shared_memory_gives_the_need_and_the_limit() {
    let small = changed(Device::h100(), |device| device.smem_bytes_per_block = 1000);
    let error = small.plan(&pinned(bf16_kernel())).unwrap_err();
    assert_mentions(&error, &[&bf16_kernel().smem_bytes().to_string(), "allows 1000"]);
}

#[test]
fn every_shipped_instance_has_its_problem_run_or_its_feature_named() {
    let devices =
        [(Arch::Sm90a, h100()), (Arch::Sm89, Dispatcher::new(ada())), (Arch::Sm80, Dispatcher::new(Device::a100()))];
    let mut seen = Vec::new();
    for (_, instance) in falchion::offers() {
        let (types, layouts) = (instance.types, instance.layouts);
        let class = (instance.arch, types, layouts, instance.accumulation);
        if seen.contains(&class) {
            continue;
        }
        seen.push(class);
        let precision = match (types.a, types.accum, instance.accumulation) {
            (DataType::Tf32, ..) => falchion::Precision::Tf32,
            (DataType::Bf16x6, ..) => falchion::Precision::Bf16x6,
            (_, DataType::F16, _) => falchion::Precision::F16Accumulation,
            (.., falchion::Accumulation::Fast) => falchion::Precision::FastFp8Accumulation,
            _ => falchion::Precision::Full,
        };
        let [a, b, d] = [layouts.a, layouts.b, layouts.d].map(|layout| falchion::Shape::new(64, 64, layout));
        let (a, b) = (Matrix::placeholder(types.a, a), Matrix::placeholder(types.b, b));
        let problem = Gemm::new(a, b, MatrixMut::placeholder(types.d, d)).precision(precision);
        let (_, dispatcher) = devices.iter().find(|(arch, _)| *arch == instance.arch).unwrap();
        if let Err(error) = dispatcher.plan(&problem) {
            let names = |feature| error.to_string().ends_with(&format!("enable falchion's cargo feature `{feature}`"));
            assert!(falchion::offers().any(|(feature, offer)| names(feature) && offer.types == types), "{error}");
        }
    }
    assert!(!seen.is_empty());
}

#[test]
fn the_default_build_serves_every_gpu_from_ampere_on() {
    use DataType::{Bf16, F16, F32, F64};
    for (capability, smem_kib) in [(80, 163), (86, 99), (87, 163), (89, 99), (100, 227), (120, 99)] {
        let other = changed(Device::a100(), |device| {
            (device.compute_capability, device.smem_bytes_per_block) = (capability, smem_kib << 10);
        });
        for (dtype, d_type) in [(F16, F16), (F16, F32), (Bf16, Bf16), (Bf16, F32), (F32, F32), (F64, F64)] {
            for layouts in 0..8 {
                let [a, b, d] = [1, 2, 4].map(|bit| if layouts & bit == 0 { row(99, 99) } else { column(99, 99) });
                let (a, b) = (Matrix::placeholder(dtype, a), Matrix::placeholder(dtype, b));
                let plan = other.plan(&Gemm::new(a, b, MatrixMut::placeholder(d_type, d))).unwrap();
                assert_eq!(plan.kernel().instance().arch, Arch::Sm80);
            }
        }
    }
}

#[test]
fn an_h20_has_a_quarter_of_the_tensor_rate() {
    let time = |name: &str| changed(Device::h100(), |device| device.name = name.into()).plan(&gemm(8192, 8192, 8192));
    let [h100, h200, h20] =
        ["NVIDIA H100", "NVIDIA H200", "NVIDIA H20-3e"].map(|name| time(name).unwrap().predicted_us());
    assert!(h100 == h200 && (3.0..4.5).contains(&(h20 / h100)), "{h100} and {h20}");
}

#[test]
fn a_grid_has_no_more_clusters_than_the_gpu_holds() {
    let kernel = falchion::kernels()
        .iter()
        .find(|kernel| kernel.instance().cluster.volume() == 4 && kernel.smem_bytes() > 120 << 10);
    let problem = gemm_for(kernel.unwrap(), [8192; 3], 1).choice(Choice::default().kernel(kernel.unwrap()));
    assert_eq!(changed(Device::h100(), |device| device.clusters[1] = 8).plan(&problem).unwrap().grid(), 32);
}

#[test]
fn candidates_are_ranked_or_refused() {
    let (dispatcher, problem) = (h100(), gemm(300, 5000, 700));
    let candidates = dispatcher.candidates(&problem).unwrap();
    assert_eq!(candidates.len(), falchion::kernels().len());
    assert_eq!(candidates[0].plans()[0].choice(), dispatcher.plan(&problem).unwrap().choice());
    assert!(candidates.iter().all(|candidate| candidate.plans().is_empty() == candidate.refusal().is_some()));
    // Kernels that the driver would have to compile first follow the GPU's own, and refused ones come last.
    let rank = |candidate: &Candidate| {
        let best_us = candidate.plans().first().map(Plan::predicted_us);
        (best_us.is_none(), candidate.kernel().instance().arch != Arch::Sm90a, best_us)
    };
    assert!(candidates.iter().map(rank).is_sorted());
}
