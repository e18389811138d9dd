//! Measures in the caller's own process.

use falchion::{Dispatcher, Kernel};

use crate::Error;
use crate::arena::{Arena, Cause, Entrant, Trouble};
use crate::engine::data::DataOptions;
use crate::engine::measure::{Glance, Method, Timing};
use crate::engine::verify::{Verification, VerifyOptions};
use crate::engine::{self, Bench, Session};
use crate::problem::{Sample, Task};
use crate::round::Venue;

/// A stream of the tuner's own.
pub struct Local(Session);

impl Local {
    /// `dispatcher` is for the model of the GPU of this number.
    pub fn open(ordinal: usize, dispatcher: &Dispatcher) -> Result<Self, Error> {
        let session =
            Session::open(ordinal).map_err(|error| Error::Gpu(format!("cannot open GPU {ordinal}: {error}")))?;
        let (present, planned) = (session.handle().dispatcher().device().name.clone(), &dispatcher.device().name);
        if present != *planned {
            Self(session).close();
            let why = format!("GPU {ordinal} is `{present}`, but the dispatcher plans for `{planned}`");
            return Err(Error::Gpu(format!("{why}; give the tuner the dispatcher of a handle on that GPU")));
        }
        *session.handle().dispatcher_mut() = dispatcher.clone();
        Ok(Self(session))
    }

    /// Gives its memory back to the device.
    pub fn close(self) {
        let gpu = self.0.gpu();
        let stream = gpu.stream().clone();
        match gpu.finish().and_then(|()| gpu.restore_pool()) {
            Ok(()) => {
                drop(self);
                // Freed memory leaves the pool at a wait. If that fails, so will the caller's next call.
                let _ = stream.synchronize();
            }
            // Dropping it would wait for a kernel that may have hung.
            Err(_) => std::mem::forget(self),
        }
    }
}

impl Venue for Local {
    fn open<'a>(&'a mut self, _: &Task, sample: &Sample) -> Result<Box<dyn Arena + 'a>, Trouble> {
        let bench = Bench::new(&self.0, sample.workload.clone(), &DataOptions::default());
        Ok(Box::new(bench.map_err(|error| trouble(&self.0, error))?))
    }
}

/// A process cannot use its GPU again after a fault, so that ends the run.
fn trouble(session: &Session, error: engine::Error) -> Trouble {
    match error.poisons_context() {
        true => Trouble { cause: Cause::Stop, message: session.gpu().describe(&error) },
        false => error.into(),
    }
}

impl Arena for Bench<'_> {
    fn admit(&mut self, kernel: &'static Kernel) {
        let mut handle = self.session().handle();
        if handle.dispatcher().kernel(kernel.name()).is_none() {
            handle.dispatcher_mut().add_kernels(std::slice::from_ref(kernel));
        }
    }

    fn verify(&mut self, entrant: &Entrant) -> Result<Verification, Trouble> {
        let found = entrant.contender(self).and_then(|it| Bench::verify(self, &it, &VerifyOptions::default()));
        found.map_err(|error| trouble(self.session(), error))
    }

    fn name(&mut self, entrant: &Entrant) -> Result<String, Trouble> {
        entrant.contender(self).map(|contender| contender.name).map_err(|error| trouble(self.session(), error))
    }

    fn time(&mut self, entrants: Vec<Entrant>, method: &Method) -> Result<Vec<Timing>, Trouble> {
        let timings = Entrant::with_contenders(&entrants, self, |all| Bench::time(self, all, method));
        timings.map_err(|error| trouble(self.session(), error))
    }

    fn survey(&mut self, entrants: Vec<Entrant>, keep: usize) -> Result<Vec<Glance>, Trouble> {
        let glances = Entrant::with_contenders(&entrants, self, |all| Bench::survey(self, all, keep));
        glances.map_err(|error| trouble(self.session(), error))
    }
}
