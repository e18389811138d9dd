//! Occupancy and launch formats. The expected blocks are those of NVIDIA's `cuda_occupancy.h`.

use falchion::{Device, Error, LaunchBounds, Limiter};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Compute capabilities 8.0, 8.6, 8.9, 9.0, 10.0 and 12.0.
fn architectures() -> [Device; 6] {
    let limits = [
        (80, 64, 32, 164),
        (86, 48, 16, 100),
        (89, 48, 24, 100),
        (90, 64, 32, 228),
        (100, 64, 32, 228),
        (120, 48, 24, 100),
    ];
    limits.map(|(capability, warps, blocks, smem_kib)| {
        let mut device = Device::h100();
        (device.compute_capability, device.threads_per_sm, device.blocks_per_sm) = (capability, 32 * warps, blocks);
        (device.smem_bytes_per_sm, device.smem_bytes_per_block) = (smem_kib << 10, (smem_kib - 1) << 10);
        device
    })
}

#[test]
fn blocks_that_fit_each_architecture() {
    let examples = [
        ((96, 41, 0), [13; 6]),
        ((1024, 65, 0), [0; 6]),
        ((128, 32, 32_768), [4, 3, 3, 6, 6, 3]),
        ((256, 128, 115_712), [1, 0, 0, 2, 2, 0]),
        ((256, 128, 115_713), [1, 0, 0, 1, 1, 0]),
        ((32, 16, 0), [32, 16, 24, 32, 32, 24]),
    ];
    for ((threads, registers, smem_bytes), expected) in examples {
        let blocks = architectures().map(|device| device.occupancy(threads, registers, smem_bytes).blocks);
        assert_eq!(blocks, expected, "{threads} threads, {registers} registers, {smem_bytes} bytes");
    }
}

#[test]
fn occupancy_names_what_limits_it() {
    let of = |threads, registers, smem_bytes| {
        let occupancy = Device::h100().occupancy(threads, registers, smem_bytes);
        (occupancy.fraction * 64.0, occupancy.limiter)
    };
    assert_eq!(of(96, 41, 0), (39.0, Limiter::Registers));
    assert_eq!(of(128, 32, 32_768), (24.0, Limiter::SharedMemory));
    assert_eq!(of(32, 16, 0), (32.0, Limiter::Blocks));
    assert_eq!(of(1024, 16, 0), (64.0, Limiter::Threads));
    let small_blocks = architectures().map(|device| device.occupancy(32, 16, 0).fraction);
    assert_eq!(small_blocks, [0.5, 1.0 / 3.0, 0.5, 0.5, 0.5, 0.5]);
}

#[test]
fn the_fullest_block_size() {
    for (registers, expected) in [(32, (264, 1024)), (41, (264, 640)), (72, (132, 896))] {
        let format = LaunchBounds::new(1024, 1).registers(registers).fullest_format(&Device::h100()).unwrap();
        assert_eq!((format.grid, format.block, format.waves), (expected.0, expected.1, 1.0));
    }
}

#[test]
fn subdivision_cuts_blocks_into_whole_warps() {
    let format = LaunchBounds::new(1024, 1).subdivision(3).dynamic_smem_bytes(4096).format(&Device::h100()).unwrap();
    let config = format.config();
    assert_eq!((config.grid_dim, config.block_dim, config.shared_mem_bytes), ((396, 1, 1), (320, 1, 1), 4096));
    assert_eq!(format.block_limit, 1024);
}

#[test]
fn bounds_that_registers_defeat_take_more_than_a_wave() {
    let format = LaunchBounds::new(256, 5).registers(56).format(&Device::a100()).unwrap();
    assert_eq!((format.grid, format.block, format.occupancy.blocks, format.waves), (540, 256, 4, 1.25));
    assert_eq!((format.registers, format.warps_by_registers), (56, 36));
}

#[test]
fn impossible_launches_are_refused() {
    let refusal = |bounds: LaunchBounds| bounds.format(&Device::h100()).unwrap_err();
    let named = [
        (LaunchBounds::new(64, 1).subdivision(4), "subdivision"),
        (LaunchBounds::new(64, 1).subdivision(0), "subdivision"),
        (LaunchBounds::new(2048, 1), "block_limit"),
        (LaunchBounds::new(64, 0), "blocks_per_sm"),
        (LaunchBounds::new(64, u32::MAX), "blocks_per_sm"),
    ];
    for (bounds, name) in named {
        assert!(matches!(refusal(bounds), Error::InvalidArgument { argument, .. } if argument == name), "{bounds:?}");
    }
    assert!(refusal(LaunchBounds::new(1024, 1).registers(65)).to_string().contains("want of registers"));
    assert!(
        refusal(LaunchBounds::new(32, 1).dynamic_smem_bytes(1 << 20)).to_string().contains("want of shared memory")
    );
}

#[test]
fn every_kernel_s_grid_is_resident_at_once() {
    for kernel in falchion::kernels() {
        let format = kernel.launch_format(&Device::h100()).unwrap();
        assert!(format.waves > 0.0 && format.waves <= 1.0, "{kernel:?}: {format:?}");
        assert!(format.grid.is_multiple_of(kernel.instance().cluster.volume()), "{kernel:?}");
        assert_eq!(kernel.launch_format(&Device::a100()).is_ok(), kernel.instance().arch.runs_on(80), "{kernel:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn any_bounds_give_a_launch_that_fits_or_an_error(
        [limit, blocks, parts, registers, smem_bytes] in proptest::array::uniform5(prop_oneof![0..5u32, 0..1100u32, any::<u32>()]),
    ) {
        let bounds = LaunchBounds::new(limit, blocks).subdivision(parts).registers(registers).dynamic_smem_bytes(smem_bytes);
        prop_assert!(Device::h100().occupancy(limit, registers, smem_bytes).fraction <= 1.0);
        for format in [bounds.format(&Device::h100()), bounds.fullest_format(&Device::h100())].into_iter().flatten() {
            prop_assert!(format.block % 32 == 0 && (32..=limit).contains(&format.block) && format.occupancy.blocks > 0);
        }
    }
}
