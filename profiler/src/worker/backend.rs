//! The seam between a sweep and the machine. Tests put simulated and faulty machines behind it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use falchion::{Device, Dispatcher, Instance, Kernel, jit};
use once_cell::unsync::OnceCell;

use super::on_gpu::OnGpu;
use super::on_host::on_host;
use super::protocol::{Entrant, Setup};
use crate::engine::gpu::{self, GpuInfo};
use crate::engine::measure::{Glance, Method, Timing};
use crate::engine::verify::{Verification, VerifyOptions};
use crate::engine::{self, Error, Result, Session};
use crate::kind::OperationKind;
use crate::roofline::{Arithmetic, Point};
use crate::text::counted;

/// How many of a spec's dropped combinations are explained.
const MAX_REASONS: usize = 100;

/// One piece of work with its operands made.
pub trait Bench {
    /// Changes what plans the entrants, for the rest of the process.
    fn change_dispatcher(&self, _change: &dyn Fn(&mut Dispatcher) -> Result<()>) -> Result<()> {
        Err(Error::Unsupported("no kernel runs here".into()))
    }

    /// Runs `entrant` once, and compares its result with the references if there are `options`.
    fn launch(&self, entrant: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>>;

    /// Times `entrants` in alternation.
    fn time(&self, entrants: &[Entrant], method: &Method) -> Result<Vec<Timing>>;

    /// A quick look at each of `entrants`, fastest first. At least `keep` of them run in bursts.
    fn survey(&self, entrants: &[Entrant], _keep: usize) -> Result<Vec<Glance>> {
        let timings = self.time(entrants, &Method::Bursts { rounds: 1 })?.into_iter().enumerate();
        let mut glances: Vec<_> =
            timings.map(|(index, timing)| Glance { index, runtime_us: timing.runtime_us, is_lone: false }).collect();
        glances.sort_by(|a, b| a.runtime_us.total_cmp(&b.runtime_us));
        Ok(glances)
    }

    /// What `entrant` runs here: a kernel, or the fastest of the vendor's algorithms.
    fn name(&self, entrant: &Entrant) -> Result<String> {
        self.launch(entrant, None).map(|_| entrant.kernel_name().unwrap_or("its only algorithm").into())
    }

    /// What the hardware counts in one call of `entrant`: its operations of `arithmetic`, and its traffic.
    fn count(&self, _entrant: &Entrant, _arithmetic: Arithmetic) -> Result<Point> {
        Err(Error::Unsupported("this machine has none".into()))
    }

    /// Writes the tensors of the last launch as `<prefix>_<tensor>.mat`.
    fn save(&self, prefix: &Path) -> Result<()>;
}

/// The kernels and devices that the command sees.
pub trait Backend {
    /// What was built into the command.
    fn catalog(&self) -> Catalog {
        let built: Vec<_> = falchion::kernels().iter().collect();
        let offered =
            falchion::offers().filter(|(_, instance)| built.iter().all(|kernel| kernel.instance() != *instance));
        Catalog { offered: offered.collect(), built, specs: Vec::new(), remarks: Vec::new() }
    }

    /// Every GPU.
    fn devices(&self) -> Result<Vec<GpuInfo>>;

    /// One GPU's limits.
    fn limits(&self, ordinal: usize) -> Result<Device>;

    /// Makes operands on the GPU. Only a worker process calls this, always with the same `setup`.
    fn on_gpu(&self, setup: &Setup, kind: OperationKind, case: &serde_json::Value) -> Result<Box<dyn Bench + '_>>;

    /// Makes operands in the host's memory.
    fn on_host(&self, setup: &Setup, kind: OperationKind, case: &serde_json::Value) -> Result<Box<dyn Bench + '_>> {
        on_host(setup, kind, case)
    }
}

/// The kernels to select from.
#[derive(Clone, Debug)]
pub struct Catalog {
    /// Those that can run, in manifest order.
    pub built: Vec<&'static Kernel>,
    /// Those that a cargo feature would add, each with that feature.
    pub offered: Vec<(&'static str, &'static Instance)>,
    /// The kernels of each `--spec`.
    pub specs: Vec<&'static [Kernel]>,
    /// What became of the specs' combinations.
    pub remarks: Vec<String>,
}

impl Catalog {
    /// The kernels of `specs`, compiled now, or the built ones if there are none.
    pub fn load(backend: &dyn Backend, specs: &[PathBuf]) -> anyhow::Result<Self> {
        if specs.is_empty() {
            return Ok(backend.catalog());
        }
        let compiled = specs.iter().map(jit::compile_file).collect::<Result<Vec<_>, _>>().context("--spec")?;
        let remarks = specs.iter().zip(&compiled).flat_map(|(path, compiled)| remarks(path, compiled)).collect();
        let specs: Vec<_> = compiled.iter().map(jit::Compiled::kernels).collect();
        let mut built = Vec::new();
        for kernel in specs.iter().copied().flatten() {
            if !built.contains(&kernel) {
                built.push(kernel);
            }
        }
        Ok(Self { built, offered: Vec::new(), specs, remarks })
    }

    /// The library's dispatcher for `device`, with the kernels of the specs added.
    pub fn dispatcher(&self, device: &Device) -> Dispatcher {
        let mut dispatcher = Dispatcher::new(device.clone());
        self.specs.iter().for_each(|kernels| dispatcher.add_kernels(kernels));
        dispatcher
    }
}

fn remarks(path: &Path, compiled: &jit::Compiled) -> Vec<String> {
    let (kernels, fresh, dropped) =
        (counted(compiled.kernels().len(), "kernel"), compiled.compiled_count(), compiled.dropped());
    let summary = format!(
        "{}: {kernels} ({fresh} compiled now), {} dropped",
        path.display(),
        counted(dropped.len(), "combination")
    );
    let reasons = dropped.iter().take(MAX_REASONS).map(|dropped| format!("dropped {dropped}"));
    let rest =
        (dropped.len() > MAX_REASONS).then(|| "`falchion-generator list --explain` gives the other reasons".into());
    reasons.chain(rest).chain(compiled.warnings().iter().cloned()).chain([summary]).collect()
}

/// The real machine.
#[derive(Default)]
pub struct Cuda {
    session: OnceCell<Session>,
}

impl Cuda {
    /// The worker's session, opened on first use.
    pub fn session(&self, setup: &Setup) -> Result<&Session> {
        self.session.get_or_try_init(|| self.open(setup))
    }

    fn open(&self, setup: &Setup) -> Result<Session> {
        // Every kernel would fail alike without a session, so that stops the sweep.
        let ordinal = setup.ordinal.unwrap_or(0);
        let session =
            Session::open(ordinal).map_err(|error| Error::NoGpu(format!("cannot open GPU {ordinal}: {error}")))?;
        let catalog = Catalog::load(self, &setup.specs).map_err(|error| Error::NoGpu(format!("{error:#}")))?;
        let device = setup.overrides.apply(session.handle().dispatcher().device().clone());
        *session.handle().dispatcher_mut() = catalog.dispatcher(&device);
        Ok(session)
    }
}

impl Backend for Cuda {
    fn devices(&self) -> Result<Vec<GpuInfo>> {
        gpu::devices()
    }

    fn limits(&self, ordinal: usize) -> Result<Device> {
        // The context is released at once, so a GPU in exclusive mode is free for the worker.
        Ok(Device::query(&*falchion::context(ordinal)?)?)
    }

    fn on_gpu(&self, setup: &Setup, kind: OperationKind, case: &serde_json::Value) -> Result<Box<dyn Bench + '_>> {
        Ok(Box::new(OnGpu(engine::Bench::new(self.session(setup)?, kind.workload(case), &setup.data)?)))
    }
}
