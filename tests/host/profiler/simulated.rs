//! The profiler command on simulated H100s, so that sweeps can be tested without a GPU.
//!
//! Planning, the worker processes, the reports and the host provider are the real ones. Environment
//! variables, which workers inherit, say what goes wrong; see [`setting`]. Every step on a GPU is
//! added to `steps.jsonl` in the working folder.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::{self, ExitCode};
use std::{env, thread};

use falchion::cudarc::driver::{DriverError, sys};
use falchion::{Device, Dispatcher, Instance, Plan};
use falchion_profiler::cli::words;
use falchion_profiler::engine::Workload;
use falchion_profiler::engine::gemm::Case;
use falchion_profiler::engine::gpu::GpuInfo;
use falchion_profiler::engine::measure::{Method, Timing};
use falchion_profiler::engine::verify::{Check, Verdict, Verification, Verifier, VerifyOptions};
use falchion_profiler::engine::{Error, Result};
use falchion_profiler::kind::{OperationKind, gemm};
use falchion_profiler::worker::backend::{Backend, Bench, Catalog};
use falchion_profiler::worker::on_host;
use falchion_profiler::worker::protocol::{Entrant, Setup};
use serde_json::{Value, json};

const MEMORY_BYTES: u64 = 80 << 30;

/// | Variable | Meaning |
/// |---|---|
/// | `GPUS` | their models, separated by commas; `h100` if unset |
/// | `WITHOUT` | the input type whose kernels the build lacks |
/// | `NO_VENDOR` | the input type that cuBLASLt lacks |
/// | `FAULT`, `ABORT`, `HANG` | the kernel that faults, takes its process down, or never returns |
/// | `FAULT_WHEN_TIMED` | the kernel that passes and then faults |
/// | `WRONG`, `SLOW` | the kernel that the device reference rejects, or that takes twice as long |
/// | `MODEL` | if set, plans take what the cost model says; if `new`, half of that where the kernel is not built in |
/// | `SPOIL` | the damage done to the host provider's last element |
/// | `STATUS` | the file that gets what Linux knows of the process as it ends |
fn setting(name: &str) -> Option<String> {
    env::var(format!("SIMULATED_{name}")).ok()
}

fn main() -> ExitCode {
    let code = falchion_profiler::main(&Machine::default());
    if let Some(path) = setting("STATUS") {
        fs::write(path, fs::read("/proc/self/status").expect("this is Linux")).expect("the folder is writable");
    }
    code
}

#[derive(Default)]
struct Machine {
    /// As with CUDA, a fault spoils every later call in the process.
    faulted: Cell<bool>,
    /// Made with the first operands.
    dispatcher: RefCell<Option<Dispatcher>>,
}

impl Backend for Machine {
    fn catalog(&self) -> Catalog {
        let lacks = |instance: &Instance| setting("WITHOUT").is_some_and(|dtype| instance.types.a.name() == dtype);
        let built: Vec<_> = falchion::kernels().iter().filter(|kernel| !lacks(kernel.instance())).collect();
        let is_built = |instance: &Instance| built.iter().any(|kernel| kernel.instance() == instance);
        let offered = falchion::offers().filter(|(_, instance)| !is_built(instance)).collect();
        Catalog { built, offered, specs: Vec::new(), remarks: Vec::new() }
    }

    fn devices(&self) -> Result<Vec<GpuInfo>> {
        let describe = |ordinal| {
            let Device { name, compute_capability, multiprocessors, l2_bytes, .. } = self.limits(ordinal)?;
            Ok(GpuInfo {
                name,
                ordinal,
                compute_capability,
                multiprocessors,
                l2_bytes,
                memory_bytes: MEMORY_BYTES,
                driver_version: 13000,
                sm_clock_khz: 1_980_000,
                memory_clock_khz: 2_619_000,
                memory_bus_bits: 5120,
                pci_bus_id: format!("0000:{ordinal:02x}:00.0"),
            })
        };
        (0..setting("GPUS").map_or(1, |models| models.split(',').count())).map(describe).collect()
    }

    fn limits(&self, ordinal: usize) -> Result<Device> {
        let model = setting("GPUS").unwrap_or("h100".into()).split(',').nth(ordinal).map(words::gpu_model);
        model.and_then(Result::ok).ok_or_else(|| Error::NoGpu("the simulated machine has no GPU".into()))
    }

    fn on_gpu(&self, setup: &Setup, _: OperationKind, case: &Value) -> Result<Box<dyn Bench + '_>> {
        if self.dispatcher.borrow().is_none() {
            let catalog = Catalog::load(self, &setup.specs).expect("the job has compiled them");
            self.dispatcher.replace(Some(catalog.dispatcher(&self.limits(setup.ordinal.unwrap_or(0))?)));
        }
        let bench = Simulated { machine: self, setup: setup.clone(), case: gemm::case(case) };
        bench.step(json!({ "step": "prepare" }))?;
        match bench.case.bytes() as u64 {
            needed_bytes @ MEMORY_BYTES.. => Err(Error::OutOfMemory { needed_bytes, free_bytes: MEMORY_BYTES }),
            _ => Ok(Box::new(bench)),
        }
    }

    fn on_host(&self, setup: &Setup, kind: OperationKind, case: &Value) -> Result<Box<dyn Bench + '_>> {
        Ok(Box::new(Spoilt(on_host(setup, kind, case)?)))
    }
}

struct Simulated<'a> {
    machine: &'a Machine,
    setup: Setup,
    case: Case,
}

fn is(entrant: &Entrant, trait_name: &str) -> bool {
    entrant.kernel_name().is_some_and(|name| setting(trait_name).as_deref() == Some(name))
}

impl Simulated<'_> {
    fn step(&self, mut entry: Value) -> Result<()> {
        (entry["setup"], entry["case"], entry["process"]) = (json!(self.setup), json!(self.case), json!(process::id()));
        let log = File::options().create(true).append(true).open("steps.jsonl");
        log.and_then(|mut log| log.write_all(format!("{entry}\n").as_bytes())).expect("the folder is writable");
        let source = DriverError(sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
        if self.machine.faulted.get() { Err(Error::Driver { call: "cuStreamQuery", source }) } else { Ok(()) }
    }

    /// What this process would run for `entrant`, if that is falchion.
    fn plan(&self, entrant: &Entrant) -> Result<Option<Plan>> {
        let dispatcher = self.machine.dispatcher.borrow();
        let dispatcher = dispatcher.as_ref().expect("there are operands");
        let choice = match entrant {
            Entrant::Kernel { name, launch } => launch
                .choice()
                .kernel(dispatcher.kernel(name).ok_or_else(|| Error::Invalid(format!("{name} is gone")))?),
            Entrant::Pick { launch, .. } => launch.choice(),
            _ => return Ok(None),
        };
        Ok(Some(self.case.plan(dispatcher, choice)?))
    }

    fn has_vendor(&self) -> bool {
        setting("NO_VENDOR").is_none_or(|dtype| self.case.a.dtype.name() != dtype)
    }
}

impl Bench for Simulated<'_> {
    fn change_dispatcher(&self, change: &dyn Fn(&mut Dispatcher) -> Result<()>) -> Result<()> {
        change(self.machine.dispatcher.borrow_mut().as_mut().expect("there are operands"))
    }

    fn launch(&self, entrant: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>> {
        self.machine.faulted.update(|faulted| faulted || is(entrant, "FAULT"));
        self.step(json!({ "step": "launch", "entrant": entrant, "verify": options }))?;
        // Kernels and cuBLASLt's log do write to standard output.
        print!("chatter");
        if is(entrant, "ABORT") {
            process::abort();
        }
        while is(entrant, "HANG") {
            thread::park();
        }
        if *entrant == Entrant::Vendor && !self.has_vendor() {
            return Err(Error::Unsupported("cuBLASLt has no algorithm for these types".into()));
        }
        let check = |&verifier: &Verifier| {
            let verdict = match verifier {
                Verifier::Cublas if !self.has_vendor() => Verdict::NotSupported,
                Verifier::Device if is(entrant, "WRONG") => Verdict::Incorrect,
                _ => Verdict::Passed,
            };
            let wrong = u64::from(verdict == Verdict::Incorrect);
            Check { verifier, verdict, wrong, mismatches: Vec::new(), bounds: None, rms_error: Some(1e-3), note: None }
        };
        let checks = options.map(|options| options.verifiers.iter().map(check).collect());
        Ok(checks.map(|checks| Verification { checks, ..Verification::default() }))
    }

    /// A kernel takes 500 us, or 400 in bands of 4 along m; cuBLASLt takes 600.
    fn time(&self, entrants: &[Entrant], method: &Method) -> Result<Vec<Timing>> {
        let faults = |entrant| is(entrant, "FAULT") || is(entrant, "FAULT_WHEN_TIMED");
        self.machine.faulted.update(|faulted| faulted || entrants.iter().any(faults));
        self.step(json!({ "step": "time", "entrants": entrants, "method": method }))?;
        let runtime_us = |entrant: &Entrant| match entrant {
            _ if is(entrant, "SLOW") => 1000.0,
            Entrant::Kernel { launch, .. } | Entrant::Pick { launch, .. } => match launch.choice() {
                falchion::Choice { band: Some(4), raster: Some(falchion::Raster::AlongM), .. } => 400.0,
                _ => 500.0,
            },
            _ => 600.0,
        };
        let timing = |entrant| {
            let modelled = setting("MODEL").map(|_| self.plan(entrant)).transpose()?.flatten().map(|plan| {
                let is_favoured =
                    setting("MODEL").is_some_and(|it| it == "new") && !falchion::kernels().contains(plan.kernel());
                plan.predicted_us() / if is_favoured { 2.0 } else { 1.0 }
            });
            let us = modelled.unwrap_or_else(|| runtime_us(entrant));
            Ok(Timing::of(vec![us - 1.0, us, us + 1.0], 1))
        };
        entrants.iter().map(timing).collect()
    }

    fn save(&self, prefix: &Path) -> Result<()> {
        self.step(json!({ "step": "save", "prefix": prefix }))
    }
}

struct Spoilt(Box<dyn Bench>);

impl Bench for Spoilt {
    fn launch(&self, entrant: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>> {
        let spoil =
            setting("SPOIL").map(|name| serde_json::from_value(name.into()).expect("it names a kind of damage"));
        self.0.launch(entrant, options.map(|options| VerifyOptions { spoil, ..options.clone() }).as_ref())
    }

    fn time(&self, entrants: &[Entrant], method: &Method) -> Result<Vec<Timing>> {
        self.0.time(entrants, method)
    }

    fn save(&self, prefix: &Path) -> Result<()> {
        self.0.save(prefix)
    }
}
