//! A worker as the place where a contest is held.

use falchion::Kernel;
use falchion_tuner::arena::{Arena, Entrant, Trouble};

use super::Worker;
use crate::engine::measure::{Glance, Method, Timing};
use crate::engine::verify::{Verification, VerifyOptions};
use crate::kind::{OperationKind, Work};

struct Remote<'a> {
    worker: &'a mut Worker,
    work: Work,
}

impl Worker {
    /// Starts `work`, which gets operands of its own.
    pub fn arena(&mut self, kind: OperationKind, work: Work) -> Box<dyn Arena + '_> {
        self.begin(kind);
        Box::new(Remote { worker: self, work })
    }
}

impl Arena for Remote<'_> {
    fn admit(&mut self, kernel: &'static Kernel) {
        self.worker.admit(kernel);
    }

    fn verify(&mut self, entrant: &Entrant) -> Result<Verification, Trouble> {
        Ok(self.worker.launch(&self.work, entrant, Some(VerifyOptions::default()))?.unwrap_or_default())
    }

    fn name(&mut self, entrant: &Entrant) -> Result<String, Trouble> {
        self.worker.name(&self.work, entrant)
    }

    fn time(&mut self, entrants: Vec<Entrant>, method: &Method) -> Result<Vec<Timing>, Trouble> {
        self.worker.time(&self.work, entrants, method.clone())
    }

    fn survey(&mut self, entrants: Vec<Entrant>, keep: usize) -> Result<Vec<Glance>, Trouble> {
        self.worker.survey(&self.work, entrants, keep)
    }
}
