//! The seam between choosing what to measure and measuring it, which the profiler does in another process.

use falchion::{Choice, Kernel, Plan, Raster, Split};
use serde::{Deserialize, Serialize};

use crate::engine::measure::{Contender, Glance, Method, Timing};
use crate::engine::verify::Verification;
use crate::engine::{self, Bench, Error, text};

/// One problem's operands on a GPU.
pub trait Arena {
    /// Lets entrants name `kernel`, which may have been compiled just now.
    fn admit(&mut self, kernel: &'static Kernel);

    /// Runs `entrant` once, and compares its result with the device's reference.
    fn verify(&mut self, entrant: &Entrant) -> Result<Verification, Trouble>;

    /// What `entrant` runs here: a kernel, or the fastest of the vendor's algorithms.
    fn name(&mut self, entrant: &Entrant) -> Result<String, Trouble>;

    /// Times `entrants` in alternation.
    fn time(&mut self, entrants: Vec<Entrant>, method: &Method) -> Result<Vec<Timing>, Trouble>;

    /// A quick look at each of `entrants`, fastest first. At least `keep` of them run in bursts.
    fn survey(&mut self, entrants: Vec<Entrant>, keep: usize) -> Result<Vec<Glance>, Trouble>;
}

/// A [`Choice`] without its kernel, in the form that crosses to a worker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// How k is shared out.
    #[serde(with = "text::optional")]
    pub split: Option<Split>,
    /// The order of tiles.
    #[serde(with = "text::optional")]
    pub raster: Option<Raster>,
    /// The tiles across a band.
    pub band: Option<u32>,
    /// Whether dependent launch is allowed.
    pub dependent: bool,
}

impl Launch {
    /// What `choice` pins, besides any kernel.
    pub fn of(choice: Choice) -> Self {
        Self { split: choice.split, raster: choice.raster, band: choice.band, dependent: choice.dependent_launch }
    }

    /// The library's form.
    pub fn choice(self) -> Choice {
        let mut choice = Choice::default().dependent_launch(self.dependent);
        (choice.split, choice.raster, choice.band) = (self.split, self.raster, self.band);
        choice
    }
}

/// Who does a piece of work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entrant {
    /// One of falchion's kernels.
    Kernel {
        /// Its name.
        name: String,
        /// What is pinned besides.
        launch: Launch,
    },
    /// falchion as a user calls it, with the dispatcher choosing the kernel.
    Pick {
        /// The kernel that it will choose.
        name: String,
        /// What is pinned.
        launch: Launch,
    },
    /// The vendor's library.
    Vendor,
    /// A library on the CPU.
    Host,
}

impl Entrant {
    /// The kernel of `plan`, with all of that pinned.
    pub fn of(plan: &Plan) -> Self {
        Self::Kernel { name: plan.kernel().name().into(), launch: Launch::of(plan.choice()) }
    }

    /// Its kernel, if it is falchion.
    pub fn kernel_name(&self) -> Option<&str> {
        match self {
            Self::Kernel { name, .. } | Self::Pick { name, .. } => Some(name),
            Self::Vendor | Self::Host => None,
        }
    }

    /// Its call on the operands of `bench`.
    pub fn contender<'b>(&self, bench: &'b Bench) -> engine::Result<Contender<'b>> {
        let (name, launch) = match self {
            Self::Kernel { name, launch } => (name, launch),
            Self::Pick { launch, .. } => return Ok(bench.falchion(launch.choice())?.0),
            Self::Vendor | Self::Host => return bench.baseline(),
        };
        let kernel = bench.session().handle().dispatcher().kernel(name);
        let kernel =
            kernel.ok_or_else(|| Error::Invalid(format!("{name} is gone; was its spec edited during the run?")))?;
        Ok(bench.falchion(launch.choice().kernel(kernel))?.0)
    }

    /// Lends `run` the calls of `entrants`, in their order.
    pub fn with_contenders<T>(
        entrants: &[Self],
        bench: &Bench,
        run: impl FnOnce(&[&Contender]) -> engine::Result<T>,
    ) -> engine::Result<T> {
        let contenders = entrants.iter().map(|entrant| entrant.contender(bench)).collect::<engine::Result<Vec<_>>>()?;
        run(&contenders.iter().collect::<Vec<_>>())
    }
}

/// Why a step gave no result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    /// What follows from it.
    pub cause: Cause,
    /// For the row's note.
    pub message: String,
}

/// What follows from a [`Trouble`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The provider or the memory cannot take the work. Nothing is wrong.
    Unable,
    /// The work makes no sense.
    Invalid,
    /// Something broke, and the worker is replaced before the next step.
    Fault,
    /// The sweep cannot go on.
    Stop,
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        let cause = match &error {
            Error::NoGpu(_) | Error::Library(falchion::Error::NoGpu(_)) => Cause::Stop,
            Error::Unsupported(_) | Error::OutOfMemory { .. } | Error::Library(falchion::Error::Unsupported(_)) => {
                Cause::Unable
            }
            Error::Invalid(_) | Error::Library(falchion::Error::InvalidArgument { .. }) => Cause::Invalid,
            _ => Cause::Fault,
        };
        Self { cause, message: error.to_string() }
    }
}
