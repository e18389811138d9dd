//! The engine's GEMM benches behind the sweep's interface.

use std::path::Path;

use crate::engine::data::DataOptions;
use crate::engine::gemm::{self, Case, Session, host};
use crate::engine::measure::{Contender, Method, Timing};
use crate::engine::verify::{Verification, VerifyOptions};
use crate::engine::{Error, Result};
use crate::roofline::{Arithmetic, Point, count_on_host};
use crate::worker::backend::Bench;
use crate::worker::protocol::Entrant;

pub(super) struct OnGpu<'a> {
    pub session: &'a Session,
    pub bench: gemm::Bench<'a>,
}

impl OnGpu<'_> {
    fn contender(&self, entrant: &Entrant) -> Result<Contender<'_>> {
        let Entrant::Kernel { name, launch } = entrant else { return self.bench.cublaslt() };
        let kernel = self.session.handle().dispatcher().kernel(name);
        let kernel =
            kernel.ok_or_else(|| Error::Invalid(format!("{name} is gone; was its spec edited during the run?")))?;
        Ok(self.bench.falchion(launch.choice().kernel(kernel))?.0)
    }

    fn with_contenders<T>(&self, entrants: &[Entrant], run: impl FnOnce(&[&Contender]) -> Result<T>) -> Result<T> {
        let contenders = entrants.iter().map(|entrant| self.contender(entrant)).collect::<Result<Vec<_>>>()?;
        run(&contenders.iter().collect::<Vec<_>>())
    }
}

impl Bench for OnGpu<'_> {
    fn launch(&self, entrant: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>> {
        let contender = self.contender(entrant)?;
        match options {
            Some(options) => self.bench.verify(&contender, options).map(Some),
            None => self.bench.run_once(&contender).map(|()| None),
        }
    }

    fn time(&self, entrants: &[Entrant], method: &Method) -> Result<Vec<Timing>> {
        self.with_contenders(entrants, |contenders| self.bench.time(contenders, method))
    }

    fn screen(&self, entrants: &[Entrant]) -> Result<(usize, f64)> {
        let fastest = self.with_contenders(entrants, |contenders| self.bench.screen(contenders, 1))?;
        Ok(fastest.first().copied().unwrap_or((0, f64::INFINITY)))
    }

    fn count(&self, entrant: &Entrant, arithmetic: Arithmetic) -> Result<Point> {
        self.session.counters().count(self.session.gpu(), &self.contender(entrant)?, arithmetic)
    }

    fn save(&self, prefix: &Path) -> Result<()> {
        self.bench.save_workspace(prefix)
    }
}

pub(super) struct OnHost {
    pub case: Case,
    pub data: DataOptions,
}

impl Bench for OnHost {
    fn launch(&self, _host: &Entrant, options: Option<&VerifyOptions>) -> Result<Option<Verification>> {
        let options = options.filter(|options| !options.verifiers.is_empty());
        Ok(host::profile(&self.case, &self.data, options, None)?.verification)
    }

    fn time(&self, _host: &[Entrant], method: &Method) -> Result<Vec<Timing>> {
        Ok(host::profile(&self.case, &self.data, None, Some(method))?.timing.into_iter().collect())
    }

    fn count(&self, _host: &Entrant, arithmetic: Arithmetic) -> Result<Point> {
        host::observe(&self.case, &self.data, |call| count_on_host(call, arithmetic))
    }

    fn save(&self, prefix: &Path) -> Result<()> {
        host::save_workspace(&self.case, &self.data, prefix)
    }
}
