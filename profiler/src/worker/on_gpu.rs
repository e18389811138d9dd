//! The engine's bench behind the sweep's interface.

use std::path::Path;

use falchion::Dispatcher;

use crate::engine::measure::{Glance, Method, Timing};
use crate::engine::verify::{Verification, VerifyOptions};
use crate::engine::{self, Result};
use crate::roofline::{Arithmetic, Point};
use crate::worker::backend::Bench;
use crate::worker::protocol::Entrant;

pub(super) struct OnGpu<'a>(pub engine::Bench<'a>);

impl Bench for OnGpu<'_> {
    fn change_dispatcher(&self, change: &dyn Fn(&mut Dispatcher) -> Result<()>) -> Result<()> {
        change(self.0.session().handle().dispatcher_mut())
    }

    fn launch(&self, entrant: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>> {
        let contender = entrant.contender(&self.0)?;
        match options {
            Some(options) => self.0.verify(&contender, options).map(Some),
            None => self.0.run_once(&contender).map(|()| None),
        }
    }

    fn time(&self, entrants: &[Entrant], method: &Method) -> Result<Vec<Timing>> {
        Entrant::with_contenders(entrants, &self.0, |contenders| self.0.time(contenders, method))
    }

    fn survey(&self, entrants: &[Entrant], keep: usize) -> Result<Vec<Glance>> {
        Entrant::with_contenders(entrants, &self.0, |contenders| self.0.survey(contenders, keep))
    }

    fn name(&self, entrant: &Entrant) -> Result<String> {
        Ok(entrant.contender(&self.0)?.name)
    }

    fn count(&self, entrant: &Entrant, arithmetic: Arithmetic) -> Result<Point> {
        self.0.session().counters().count(&self.0, &entrant.contender(&self.0)?, arithmetic)
    }

    fn save(&self, prefix: &Path) -> Result<()> {
        self.0.save_workspace(prefix)
    }
}
