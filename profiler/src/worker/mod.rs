//! Kernels run in a worker process. A CUDA fault spoils a process for good and a hung kernel cannot
//! be cancelled, so a sweep, a suite or a tuning run replaces the worker and loses one row.

mod arena;
pub mod backend;
mod on_gpu;
mod on_host;
pub mod protocol;
mod serve;

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use falchion::{Dispatcher, Kernel, Tuning};
use falchion_generator::Spec;
use serde::de::DeserializeOwned;

pub use self::on_host::on_host;
use self::protocol::{Cause, Entrant, REPLY, Request, Setup, Step, Trouble, WORKER_FLAG};
pub use self::serve::serve;
use crate::engine::measure::{Glance, Method, Timing};
use crate::engine::verify::{Verification, Verifier, VerifyOptions};
use crate::kind::{OperationKind, Work};
use crate::roofline::{Arithmetic, Point};

/// The watchdog counts waits of this length, so that time spent suspended does not count.
const TICK: Duration = Duration::from_millis(100);
/// What any step is given, beyond its work. A worker notices a hung kernel sooner by itself.
const GRACE_SECONDS: f64 = 120.0;
/// Far below what any provider or reference reaches, in flops or bytes a second.
const SLOWEST_ON_HOST: f64 = 2e7;
const SLOWEST_ON_GPU: f64 = 2e10;

/// The sweep's end of a worker. The process is started when needed, and again after a fault.
pub struct Worker {
    kind: OperationKind,
    setup: Setup,
    timeout: Option<Duration>,
    /// Kernels that are neither built nor in the setup's specs.
    admitted: BTreeMap<&'static str, &'static Kernel>,
    tuning: Option<Tuning>,
    process: Option<Process>,
}

struct Process {
    child: Child,
    replies: Receiver<String>,
    /// The case that it holds operands for, and whether those are on the host.
    prepared: Option<(serde_json::Value, bool)>,
    /// The admitted kernels that it has been told of.
    learnt: HashSet<&'static str>,
    is_tuned: bool,
}

impl Worker {
    /// `timeout` bounds each launch and timing, in place of a bound worked out from the work.
    pub fn new(kind: OperationKind, setup: Setup, timeout: Option<Duration>) -> Self {
        Self { kind, setup, timeout, admitted: BTreeMap::new(), tuning: None, process: None }
    }

    /// Lets entrants name `kernel`, which this process has compiled, so that the worker finds it in the cache.
    pub fn admit(&mut self, kernel: &'static Kernel) {
        if !falchion::kernels().contains(kernel) {
            self.admitted.insert(kernel.name(), kernel);
        }
    }

    /// Has its picks follow the tuning of `dispatcher`.
    pub fn follow(&mut self, dispatcher: &Dispatcher) {
        self.tuning = dispatcher.tuning().cloned();
        let names = dispatcher.tuning().into_iter().flat_map(Tuning::entries).flat_map(|entry| entry.kernel_names());
        names.filter_map(|name| dispatcher.kernel(name)).for_each(|kernel| self.admit(kernel));
    }

    /// What `process` must be told before `entrants` can run: all that is admitted, if a tuning is new to it.
    fn lesson(&self, process: &mut Process, entrants: &[Entrant]) -> Option<Step> {
        let tuning = self.tuning.as_ref().filter(|_| !std::mem::replace(&mut process.is_tuned, true));
        let mut kernels: Vec<_> = match tuning {
            Some(_) => self.admitted.values().collect(),
            None => entrants.iter().filter_map(|entrant| self.admitted.get(entrant.kernel_name()?)).collect(),
        };
        kernels.retain(|kernel| process.learnt.insert(kernel.name()));
        let spec = (!kernels.is_empty()).then(|| Spec::yaml_for(kernels.iter().map(|kernel| kernel.instance())));
        (spec.is_some() || tuning.is_some()).then(|| Step::Learn(spec, tuning.map(Tuning::to_string)))
    }

    /// Starts a problem of `kind`, which gets operands of its own.
    pub fn begin(&mut self, kind: OperationKind) {
        self.kind = kind;
        self.process.iter_mut().for_each(|process| process.prepared = None);
    }

    /// Its GPU.
    pub fn ordinal(&self) -> Option<usize> {
        self.setup.ordinal
    }

    /// See [`backend::Bench::launch`].
    pub fn launch(
        &mut self,
        work: &Work,
        entrant: &Entrant,
        options: Option<VerifyOptions>,
    ) -> Result<Option<Verification>, Trouble> {
        self.take(work, vec![entrant.clone()], Step::Launch(options))
    }

    /// See [`backend::Bench::time`].
    pub fn time(&mut self, work: &Work, entrants: Vec<Entrant>, method: Method) -> Result<Vec<Timing>, Trouble> {
        self.take(work, entrants, Step::Time(method))
    }

    /// See [`backend::Bench::survey`].
    pub fn survey(&mut self, work: &Work, entrants: Vec<Entrant>, keep: usize) -> Result<Vec<Glance>, Trouble> {
        self.take(work, entrants, Step::Survey(keep))
    }

    /// See [`backend::Bench::name`].
    pub fn name(&mut self, work: &Work, entrant: &Entrant) -> Result<String, Trouble> {
        self.take(work, vec![entrant.clone()], Step::Name)
    }

    /// See [`backend::Bench::count`].
    pub fn count(&mut self, work: &Work, entrant: &Entrant, arithmetic: Arithmetic) -> Result<Point, Trouble> {
        self.take(work, vec![entrant.clone()], Step::Count(arithmetic))
    }

    /// See [`backend::Bench::save`].
    pub fn save(&mut self, work: &Work, entrant: &Entrant, prefix: PathBuf) -> Result<(), Trouble> {
        self.take(work, vec![entrant.clone()], Step::Save(prefix))
    }

    fn take<T: DeserializeOwned>(&mut self, work: &Work, entrants: Vec<Entrant>, step: Step) -> Result<T, Trouble> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::start().map_err(|error| stop(format!("cannot start a worker process: {error}")))?,
        };
        let operands = Some((work.case.clone(), entrants[0] == Entrant::Host));
        let request = Request {
            setup: self.setup.clone(),
            kind: self.kind.name().into(),
            case: work.case.clone(),
            entrants,
            step,
        };
        let mut steps = || {
            if process.prepared != operands {
                let prepare = Request { step: Step::Prepare, ..request.clone() };
                process.prepared = None;
                process.ask::<()>(&prepare, patience(work, &prepare))?;
                process.prepared = operands.clone();
            }
            if let Some(step) = self.lesson(&mut process, &request.entrants) {
                // Without a cache that can be written, the worker compiles the kernels again.
                process.ask::<()>(&Request { step, ..request.clone() }, Duration::MAX)?;
            }
            let timeout = self.timeout.and_then(|each| match request.step {
                Step::Save(_) => None,
                Step::Survey(_) => Some(each.saturating_mul(request.entrants.len() as u32)),
                _ => Some(each),
            });
            process.ask(&request, timeout.unwrap_or_else(|| patience(work, &request)))
        };
        let outcome = steps();
        if !matches!(outcome, Err(Trouble { cause: Cause::Fault | Cause::Stop, .. })) {
            self.process = Some(process);
        }
        outcome
    }
}

/// The longest that a step could take without having hung.
fn patience(work: &Work, request: &Request) -> Duration {
    let (calls, seconds) = match request.step {
        Step::Time(Method::Iterations { warmup, iterations, min_iterations, duration_ms, sleep_ms, .. }) => {
            ([warmup, iterations, min_iterations, 10].map(f64::from).iter().sum(), 4e-3 * (duration_ms + sleep_ms))
        }
        Step::Time(Method::Sustained { seconds }) => (10.0, 4.0 * seconds),
        Step::Time(_) | Step::Survey(_) | Step::Name => (100.0, 0.0),
        _ => (4.0, 0.0),
    };
    let on_host = match &request.step {
        Step::Launch(Some(options)) => options.verifiers.contains(&Verifier::Host),
        step => matches!(step, Step::Save(_)),
    };
    let rate = if on_host || request.entrants[0] == Entrant::Host { SLOWEST_ON_HOST } else { SLOWEST_ON_GPU };
    let call = 1e-4 + (work.flops as f64 + work.moved_bytes as f64) / rate;
    Duration::try_from_secs_f64(GRACE_SECONDS + request.entrants.len() as f64 * (calls * call + seconds))
        .unwrap_or(Duration::MAX)
}

fn stop(message: String) -> Trouble {
    Trouble { cause: Cause::Stop, message }
}

fn fault(message: String) -> Trouble {
    Trouble { cause: Cause::Fault, message }
}

impl Process {
    fn start() -> io::Result<Self> {
        // This link still leads to the running program after a rebuild has replaced its file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { env::current_exe()? };
        let mut child = Command::new(program).arg(WORKER_FLAG).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it was piped"));
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            for line in output.split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let (chatter, reply) =
                    line.split_once(REPLY).map_or((&*line, None), |(before, reply)| (before, Some(reply)));
                if !chatter.is_empty() {
                    let _ = writeln!(io::stderr(), "{chatter}");
                }
                if reply.is_some_and(|reply| sender.send(reply.to_owned()).is_err()) {
                    break;
                }
            }
        });
        Ok(Self { child, replies, prepared: None, learnt: HashSet::new(), is_tuned: false })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request, patience: Duration) -> Result<T, Trouble> {
        let line = serde_json::to_string(request).map_err(|error| stop(error.to_string()))? + "\n";
        // If the worker is gone, the wait below says how it went.
        let _ = self.child.stdin.as_ref().expect("it was piped").write_all(line.as_bytes());
        let mut waited = Duration::ZERO;
        while waited < patience {
            match self.replies.recv_timeout(TICK) {
                Ok(reply) => {
                    return serde_json::from_str(&reply)
                        .map_err(|error| fault(format!("the worker's reply is damaged: {error}")))?;
                }
                Err(RecvTimeoutError::Timeout) => waited += TICK,
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(self.child.wait().map_or_else(|error| stop(error.to_string()), death));
                }
            }
        }
        Err(fault(format!("hung: no answer in {:.1} s; --kernel-timeout sets the limit", patience.as_secs_f64())))
    }
}

fn death(status: ExitStatus) -> Trouble {
    #[cfg(unix)]
    {
        // SIGHUP, SIGINT and SIGTERM are meant for the whole run. The kernel is not to blame, and gets no row.
        if matches!(std::os::unix::process::ExitStatusExt::signal(&status), Some(1 | 2 | 15)) {
            return stop("interrupted; the finished rows are kept, and a sweep goes on with --resume".into());
        }
    }
    fault(format!("the worker process died ({status})"))
}

impl Drop for Process {
    fn drop(&mut self) {
        // An idle worker leaves when its input ends, which lets tools that watch it write their reports.
        drop(self.child.stdin.take());
        let _ = self.replies.recv_timeout(Duration::from_secs(2));
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
