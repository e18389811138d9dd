//! The bare command: a short ranking of the built kernels, or with no GPU, the manifest and the host's time.

use std::collections::HashSet;

use anyhow::Result;
use falchion::__private::runs_cubin;
use falchion::{Accumulation, Instance, Kernel, Kind};

use super::profile::{self, Tally};
use super::{Job, enumerate};
use crate::argument::Role;
use crate::cli::CommandLine;
use crate::kind::Provider;
use crate::report::block;
use crate::report::record::{Disposition, Record};
use crate::sweep::{Event, Sweep};
use crate::text::counted;

/// Large enough to fill a GPU, in the layouts that every family reads directly.
const ON_GPU: &str = "--m=2048 --n=2048 --k=2048 --A=*:row --B=*:column --D=*:row";
/// An unoptimised build multiplies some hundred times more slowly on the CPU.
const ON_HOST: &str = match cfg!(debug_assertions) {
    true => "--m=128 --n=128 --k=128 --providers=host",
    false => "--m=1024 --n=1024 --k=1024 --providers=host",
};
const SHOWN_PER_FAMILY: usize = 3;

/// Shows what this build can do on this machine.
pub fn run(job: &Job) -> Result<()> {
    let console = job.console;
    let catalog = job.backend.catalog();
    let no_gpu_run = match job.backend.devices() {
        Ok(gpus) if catalog.built.iter().any(|kernel| kernel.instance().arch.runs_on(gpus[0].compute_capability)) => {
            console
                .line(format_args!("Verifying and timing the built kernels on {}, with {ON_GPU}\n", gpus[0].name))?;
            return rank(job, gpus[0].compute_capability);
        }
        Ok(gpus) => {
            format!("this build has none for the {} (compute capability {})", gpus[0].name, gpus[0].compute_capability)
        }
        Err(error) => error.to_string(),
    };
    enumerate::print(console, &catalog.built)?;
    let (records, tally) = sweep(job, ON_HOST, |_| true)?;
    for record in &records {
        let [m, n, k, a] = ["m", "n", "k", "A"].map(|name| record.arguments.get(name));
        console.line(format_args!(
            "\nHost provider (the `gemm` crate on the CPU), {} {m}x{n}x{k}: {:.2} ms, {:.1} GFLOP/s, {}",
            a.split(':').next().unwrap_or(a),
            record.runtime_ms.unwrap_or(f64::NAN),
            record.gflop_per_s.unwrap_or(f64::NAN),
            block::disposition(record.disposition)
        ))?;
    }
    console.line(format_args!("\nNo GPU kernel ran: {no_gpu_run}."))?;
    console.line("--mode=dry_run --gpu-model=h100 plans problems without a GPU; --help lists the rest.")?;
    tally.verdict()
}

fn sweep(job: &Job, flags: &str, admits: impl Fn(&Kernel) -> bool) -> Result<(Vec<Record>, Tally)> {
    let line = CommandLine::parse(["falchion-profiler", "--operation=gemm"].into_iter().chain(flags.split(' ')))?;
    let mut sweep = Sweep::new(&line, job.backend, job.console)?;
    sweep.selection.built.retain(|(kernel, _)| admits(kernel));
    profile::attach(&Job { line: &line, ..*job }, &mut sweep)?;
    let (mut records, mut tally) = (Vec::new(), Tally::default());
    sweep.run(&HashSet::new(), job.console, &mut |event| {
        if let Event::Row(record) = event {
            tally.add(record);
            records.push(Record::clone(record));
        }
        Ok(())
    })?;
    Ok((records, tally))
}

fn rank(job: &Job, capability: u32) -> Result<()> {
    let catalog = job.backend.catalog();
    let runs = |kernel: &Kernel| {
        let instance = kernel.instance();
        instance.kind == Kind::Gemm
            && instance.weights.is_none()
            && instance.scales.is_none()
            && instance.arch.runs_on(capability)
    };
    let is_ready = |kernel: &Kernel| runs(kernel) && runs_cubin(kernel.instance().arch, capability);
    // The driver takes about a second to compile a kernel's PTX, so those run only where there are no others.
    let any_is_ready = catalog.built.iter().any(|kernel| is_ready(kernel));
    if !any_is_ready {
        job.console.note("the driver compiles each kernel from PTX for this GPU, so the first run takes longer");
    }
    let (mut records, tally) = sweep(job, ON_GPU, |kernel| is_ready(kernel) || !any_is_ready)?;
    records.sort_by(|a, b| a.runtime_ms.unwrap_or(f64::INFINITY).total_cmp(&b.runtime_ms.unwrap_or(f64::INFINITY)));
    let mut families: Vec<(String, Vec<&Record>)> = Vec::new();
    let instance = |record: &Record| {
        catalog.built.iter().find(|kernel| kernel.name() == record.name).map(|kernel| kernel.instance())
    };
    for (name, record) in records.iter().filter_map(|record| Some((family(instance(record)?), record))) {
        match families.iter_mut().find(|(known, _)| *known == name) {
            Some((_, members)) => members.push(record),
            None => families.push((name, vec![record])),
        }
    }
    let figure = |value: Option<f64>, digits: usize| value.map_or("-".into(), |value| format!("{value:.digits$}"));
    let mut rows =
        vec![["Family", "Kernel", "Result", "us", "TFLOP/s", "cuBLASLt us", "Speed-up"].map(String::from).to_vec()];
    for (name, members) in &families {
        let best = members.iter().filter(|record| record.disposition == Disposition::Passed).take(SHOWN_PER_FAMILY);
        for (place, record) in
            best.chain(members.iter().filter(|record| record.disposition != Disposition::Passed)).enumerate()
        {
            let same_work = |other: &&Record| other.arguments_in(Role::Problem).eq(record.arguments_in(Role::Problem));
            let vendor = records.iter().filter(|other| other.provider == Provider::Cublas).find(same_work);
            rows.push(vec![
                if place == 0 { name.clone() } else { String::new() },
                record.name.clone(),
                block::disposition(record.disposition),
                figure(record.runtime_ms.map(|ms| ms * 1e3), 1),
                figure(record.gflop_per_s.map(|rate| rate / 1e3), 1),
                figure(vendor.and_then(|vendor| vendor.runtime_ms).map(|ms| ms * 1e3), 1),
                figure(record.speedup, 2),
            ]);
        }
    }
    job.console.table(3, &rows)?;
    if let Some(missing) =
        records.iter().find(|record| record.provider == Provider::Cublas && record.runtime_ms.is_none())
    {
        job.console.note(format_args!("where cuBLASLt has no time: {}", missing.note));
    }
    let ran = families.iter().flat_map(|(_, members)| members);
    let passed = ran.clone().filter(|record| record.disposition == Disposition::Passed).count();
    job.console.line(format_args!(
        "\n{passed} of {} for these layouts passed. --operation=gemm runs all {}; --help lists the options.",
        counted(ran.count(), "kernel"),
        catalog.built.iter().filter(|kernel| runs(kernel)).count()
    ))?;
    tally.verdict()
}

/// The word that selects a kernel's family, or else its input type and instructions.
fn family(instance: &Instance) -> String {
    let name = instance.to_string();
    let fast = if instance.accumulation == Accumulation::Fast { " fast" } else { "" };
    match name.split("_sm").next().filter(|&prefix| prefix != instance.kind.name()) {
        Some(prefix) => prefix.into(),
        None if instance.types.a.is_fp8() => format!("fp8 {}{fast}", instance.family),
        None => format!("{} {}", instance.types.a, instance.family),
    }
}
