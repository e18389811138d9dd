//! `--mode=roofline`: the machine's ceilings, then a sweep whose rows are held against them.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use falchion::{Choice, Layout};
use falchion_roofline::{Options, Recorder};
use tempfile::NamedTempFile;

use super::{Job, NAMES, devices, profile};
use crate::cli::CommandLine;
use crate::cli::words::Named;
use crate::engine::Workload;
use crate::engine::gemm::Case;
use crate::engine::gpu::{Gpu, GpuInfo};
use crate::report::{self, roofs};
use crate::roofline::{Machine, Processor, Roofline, Unavailable, cpu, gpu};

/// With no selection, the dispatcher's picks run a problem on each side of the ridge.
const SAMPLE_SIZES: [[u64; 3]; 2] = [[4096, 4096, 4096], [16, 8192, 4096]];
/// An unoptimised build multiplies some hundred times more slowly on the CPU.
const SAMPLE_ON_HOST: &str = match cfg!(debug_assertions) {
    true => "--m=64 --n=64 --k=64 --A=f32,f64",
    false => "--m=1024 --n=1024 --k=1024 --A=f32,f64",
};

/// Measures the ceilings, and runs the sweep that the command line describes, or else a sample.
pub fn run(job: &Job) -> Result<()> {
    ensure!(job.line.flags.timing.profiling_enabled, "a roofline needs times; leave out --profiling-enabled=false");
    let mut roofline = Roofline::default();
    for path in &job.line.flags.job.regions {
        add_regions(path, &mut roofline).context("--regions")?;
    }
    // The list of sample problems has to last until the sweep has read it.
    let mut list = None;
    let line = completed(job, &mut list, &mut roofline.unavailable)?;
    let job = &Job { line: &line, ..*job };
    let mut sweep = profile::prepare(job)?;

    let has_regions_on = |processor| roofline.regions.iter().any(|region| region.point.processor == processor);
    let other_gpu = || devices::chosen(job).ok().filter(|_| has_regions_on(Processor::Gpu))?.into_iter().next();
    if let Some(info) = sweep.gpus.first().cloned().or_else(other_gpu) {
        roofline.machines.extend(on_gpu(&info, &mut roofline.unavailable));
    }
    let providers = &line.flags.select.providers;
    if providers.is_empty() || providers.contains(&Named::Host) || has_regions_on(Processor::Cpu) {
        roofline.machines.extend(cpu::measure(&mut roofline.unavailable));
        roofline.unavailable.extend_from_slice(Recorder::cpu(&Options::new())?.unavailable());
    }

    if line.flags.report.verbose != Some(false) {
        roofs::print(job.console, &roofline, line.flags.report.verbose == Some(true))?;
    }
    roofline.unavailable.iter().for_each(|missing| job.console.note(missing));
    sweep.roofline = Some(roofline);
    profile::complete(job, &sweep)
}

fn add_regions(path: &Path, roofline: &mut Roofline) -> Result<()> {
    let Roofline { regions, unavailable, .. } = report::read(path)?.0.and_then(|run| run.roofline).unwrap_or_default();
    ensure!(!regions.is_empty(), "{} has no regions; falchion-roofline's Recorder::save writes them", path.display());
    roofline.regions.extend(regions);
    let in_file =
        |missing: Unavailable| Unavailable::new(format!("{} in {}", missing.what, path.display()), missing.why);
    roofline.unavailable.extend(unavailable.into_iter().map(in_file));
    Ok(())
}

/// The command line with the host in place of a missing GPU, and with sample problems if it selects nothing.
fn completed(job: &Job, list: &mut Option<NamedTempFile>, unavailable: &mut Vec<Unavailable>) -> Result<CommandLine> {
    let (line, mut words) = (job.line, job.line.words.clone());
    let arguments: Vec<_> = line.kinds().iter().flat_map(|kind| kind.columns()).flat_map(|it| it.spellings()).collect();
    let selects = |flag: &str| {
        arguments.contains(&flag) || NAMES.split(' ').chain(["testlist-file", "spec"]).any(|name| name == flag)
    };
    let mut on_host = line.flags.select.providers == [Named::Host];
    if let ([], Err(why)) = (&line.flags.select.providers[..], job.backend.devices()) {
        unavailable.push(Unavailable::new("GPU ceilings", why));
        words.push("--providers=host".into());
        on_host = true;
    }
    // The samples are GEMMs. Another kind runs its default problem.
    let is_other_kind = line.operation().is_some_and(|kind| kind.kind() != falchion::Kind::Gemm);
    match (is_other_kind || line.given().any(selects), on_host) {
        (true, _) => {}
        (false, true) => words.extend(SAMPLE_ON_HOST.split(' ').map(String::from)),
        (false, false) => {
            let (table, file) =
                (sample(job)?, list.insert(NamedTempFile::new().context("cannot make a temporary file")?));
            file.write_all(table.as_bytes()).context("cannot write a temporary file")?;
            words.push(format!("--testlist-file={}", file.path().display()));
        }
    }
    let mut completed = CommandLine::parse(words)?;
    completed.words.clone_from(&line.words);
    Ok(completed)
}

/// A test list of the dispatcher's pick for each input type, accumulator and sample size.
fn sample(job: &Job) -> Result<String> {
    let catalog = job.backend.catalog();
    let dispatcher = catalog.dispatcher(&devices::limits(job, &devices::chosen(job)?[0])?);
    let (mut table, mut seen) = (String::from("kernel,m,n,k,A,B,D"), Vec::new());
    for instance in catalog
        .built
        .iter()
        .map(|kernel| kernel.instance())
        .filter(|it| it.kind == falchion::Kind::Gemm && it.weights.is_none() && it.scales.is_none())
    {
        let types = (instance.types.a, instance.types.accum);
        for sizes @ [m, n, k] in SAMPLE_SIZES {
            let mut case = Case::of_instance(instance, sizes);
            (case.a.layout, case.b.layout, case.d.layout) = (Layout::Row, Layout::Column, Layout::Row);
            if let (false, Ok(plan)) = (seen.contains(&(types, sizes)), case.plan(&dispatcher, Choice::default())) {
                // A thin product of bf16x6 has f32's kernel.
                let row = format!("\n{},{m},{n},{k},*:row,*:column,*:row", plan.kernel().name());
                table += if table.contains(&row) { "" } else { &row };
                seen.push((types, sizes));
            }
        }
    }
    ensure!(!seen.is_empty(), "this build has no kernels for this GPU; --providers=host measures the CPU alone");
    Ok(table)
}

/// The GPU's ceilings. Its context is closed again, so that a GPU in exclusive mode is free for the worker.
fn on_gpu(info: &GpuInfo, unavailable: &mut Vec<Unavailable>) -> Option<Machine> {
    let measured = Gpu::open(info.ordinal).and_then(|device| {
        let machine = gpu::measure(&device, unavailable);
        if device.is_idle().unwrap_or(false) {
            // One cheap counter shows whether there are any.
            let options = Options::new().declared_only().counter("sm__cycles_elapsed.sum").max_launches(1);
            match Recorder::gpu(device.stream().context(), &options) {
                Ok(recorder) => unavailable.extend(recorder.unavailable().first().cloned()),
                Err(why) => unavailable.push(Unavailable::counters(Processor::Gpu, why)),
            }
        } else {
            // Closing would wait for a hung kernel.
            std::mem::forget(device);
        }
        machine
    });
    measured.inspect_err(|why| unavailable.push(Unavailable::new("GPU ceilings", why))).ok()
}
