//! Compiles proposed kernels on other threads, in the order that they were asked for, while the GPU measures.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use falchion::{Kernel, jit};

/// A sketch's name, and its kernel. There is none if it spills or its MMAs are serialised.
type Delivery = (&'static str, Result<Option<&'static Kernel>, jit::Error>);

pub struct Foundry {
    /// Present until it is dropped.
    orders: Option<Sender<&'static Kernel>>,
    waiting: Arc<Mutex<Receiver<&'static Kernel>>>,
    deliveries: Receiver<Delivery>,
    threads: Vec<JoinHandle<()>>,
    /// Whether each sketch that was asked for has been dealt with.
    is_done: HashMap<&'static str, bool>,
    /// The kernels that are ready and have done nothing wrong.
    pub stock: Vec<&'static Kernel>,
}

impl Foundry {
    /// It leaves one core to the thread that feeds the GPU.
    pub fn open() -> Result<Self, String> {
        falchion_generator::__private::nvrtc_library().map_err(|error| error.to_string())?;
        let ((orders, waiting), (deliver, deliveries)) = (mpsc::channel(), mpsc::channel());
        let waiting = Arc::new(Mutex::new(waiting));
        let spawn = |_| {
            let (waiting, deliver): (Arc<Mutex<Receiver<_>>>, Sender<Delivery>) = (waiting.clone(), deliver.clone());
            let next = move || waiting.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
            let work = move || {
                let mut delivered = std::iter::from_fn(next).map(|sketch| deliver.send(compile(sketch)).ok());
                delivered.try_for_each(|sent| sent);
            };
            thread::Builder::new().name("falchion-compile".into()).spawn(work).ok()
        };
        let jobs = thread::available_parallelism().map_or(1, NonZero::get).max(2) - 1;
        let threads: Vec<_> = (0..jobs).map_while(spawn).collect();
        if threads.is_empty() {
            return Err("no thread could be started to compile on".into());
        }
        Ok(Self { orders: Some(orders), waiting, deliveries, threads, is_done: HashMap::new(), stock: Vec::new() })
    }

    /// Has `sketch` compiled, unless it was asked for before.
    pub fn order(&mut self, sketch: &'static Kernel) {
        let send = || self.orders.as_ref().is_none_or(|orders| orders.send(sketch).is_err());
        self.is_done.entry(sketch.name()).or_insert_with(send);
    }

    pub fn is_done(&self, sketch: &Kernel) -> bool {
        self.is_done.get(sketch.name()).is_none_or(|&is_done| is_done)
    }

    /// Takes in what is ready, waiting up to `patience` for the first, and says which kernels did not compile.
    pub fn collect(&mut self, patience: Duration) -> Vec<String> {
        let mut failures = Vec::new();
        for (name, compiled) in self.deliveries.recv_timeout(patience).into_iter().chain(self.deliveries.try_iter()) {
            self.is_done.insert(name, true);
            match compiled {
                Ok(kernel) => self.stock.extend(kernel),
                Err(error) => failures.push(format!("a proposed kernel is left out: {error}")),
            }
        }
        failures
    }
}

fn compile(sketch: &'static Kernel) -> Delivery {
    let is_clean = |compiled: &jit::Compiled| !compiled.warnings().iter().any(|line| line.starts_with(sketch.name()));
    let compiled = jit::compile_instances(std::slice::from_ref(sketch.instance()));
    (sketch.name(), compiled.map(|compiled| compiled.kernels().first().filter(|_| is_clean(&compiled))))
}

impl Drop for Foundry {
    /// Waits only for the kernels that are being compiled, since NVRTC must not be running when the process ends.
    fn drop(&mut self) {
        self.orders = None;
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner).try_iter().for_each(drop);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
