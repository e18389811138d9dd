//! The nominal limits of GPUs that a dry run can plan for, besides those that the library knows.

use falchion::Device;

/// A Jetson AGX Orin with 64 GB.
pub fn orin() -> Device {
    device("Orin", 87, [16, 1300], [4, 64, 204])
}

/// A GeForce RTX 4090.
pub fn rtx4090() -> Device {
    device("NVIDIA GeForce RTX 4090", 89, [128, 2520], [72, 24, 1008])
}

/// A B200 with 180 GB.
pub fn b200() -> Device {
    device("NVIDIA B200", 100, [148, 1965], [126, 180, 7700])
}

/// A GeForce RTX 5090.
pub fn rtx5090() -> Device {
    device("NVIDIA GeForce RTX 5090", 120, [170, 2407], [96, 32, 1792])
}

/// A GPU of this size, whose other limits follow from its compute capability.
fn device(name: &str, capability: u32, [sms, clock_mhz]: [u32; 2], [l2_mib, gib, gb_per_s]: [u32; 3]) -> Device {
    let mut device = Device::a100();
    let smem_kib;
    (device.threads_per_sm, device.blocks_per_sm, smem_kib) = match capability {
        87 => (1536, 16, 164),
        100 => (2048, 32, 228),
        _ => (1536, 24, 100),
    };
    // The driver keeps 1 KiB for each block.
    (device.smem_bytes_per_sm, device.smem_bytes_per_block) = (smem_kib << 10, (smem_kib - 1) << 10);
    (device.name, device.compute_capability) = (name.into(), capability);
    (device.multiprocessors, device.clock_mhz, device.memory_gb_per_s) = (sms, clock_mhz, gb_per_s);
    (device.l2_bytes, device.memory_bytes) = (u64::from(l2_mib) << 20, u64::from(gib) << 30);
    device
}
