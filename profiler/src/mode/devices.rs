//! `--device-info`, and the GPUs that a job runs on or plans for.

use anyhow::{Context, Result, ensure};
use falchion::Device;

use super::Job;
use crate::engine::gpu::GpuInfo;
use crate::worker::protocol::Overrides;

/// Prints the GPUs as CSV. With none, that is a header and a remark.
pub fn list(job: &Job) -> Result<()> {
    job.console.line("Device Name,SM,CUDA Device ID,Phy Device ID")?;
    let devices = job.backend.devices().inspect_err(|error| job.console.note(error)).unwrap_or_default();
    // The driver numbers only the visible devices; this variable says which of the machine's they are.
    let visible = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
    devices.iter().try_for_each(|GpuInfo { name, compute_capability, ordinal, .. }| {
        let physical = visible.split(',').nth(*ordinal).and_then(|id| id.trim().parse().ok()).unwrap_or(*ordinal);
        job.console.line(format_args!("{name},{compute_capability},{ordinal},{physical}"))
    })
}

/// The GPUs that `--devices` names.
pub fn chosen(job: &Job) -> Result<Vec<GpuInfo>> {
    let advice = "Without one, --mode=dry_run plans the problems and --providers=host times them on the CPU";
    let present =
        job.backend.devices().map_err(|error| anyhow::anyhow!("this run needs a GPU, but {error}. {advice}"))?;
    let mut chosen: Vec<GpuInfo> = Vec::new();
    let ordinals = &job.line.flags.device.devices;
    for &ordinal in if ordinals.is_empty() { &[0][..] } else { ordinals } {
        let missing =
            || format!("--devices: there is no GPU {ordinal}; --device-info lists the {} here", present.len());
        let device = present.get(ordinal).with_context(missing)?;
        ensure!(chosen.iter().all(|other| other.ordinal != ordinal), "--devices: GPU {ordinal} is named twice");
        if let Some(first) = chosen.first() {
            ensure!(
                (&first.name, first.multiprocessors) == (&device.name, device.multiprocessors),
                "--devices: GPU {} ({}) and GPU {ordinal} ({}) are not alike, so their rows would not compare; run them apart",
                first.ordinal,
                first.name,
                device.name
            );
        }
        chosen.push(device.clone());
    }
    Ok(chosen)
}

/// The limits of `gpu`, after the options that override them.
pub fn limits(job: &Job, gpu: &GpuInfo) -> Result<Device> {
    Ok(Overrides::new(&job.line.flags).apply(job.backend.limits(gpu.ordinal)?))
}

/// What a dry run plans for: `--gpu-model`, or else the GPU present, or else an H100.
pub fn planned(job: &Job) -> Result<Device> {
    let model = match &job.line.flags.device.gpu_model {
        Some(model) => model.clone(),
        None if job.backend.devices().is_ok() => return limits(job, &chosen(job)?[0]),
        None => {
            job.console.note("there is no GPU here, so this plans for an H100; --gpu-model names another");
            Device::h100()
        }
    };
    Ok(Overrides::new(&job.line.flags).apply(model))
}

/// The one GPU of a job that is not spread.
pub fn single(job: &Job, name: &str) -> Result<GpuInfo> {
    ensure!(job.line.flags.device.devices.len() <= 1, "{name} runs on one GPU; give --devices one id");
    Ok(chosen(job)?.remove(0))
}
