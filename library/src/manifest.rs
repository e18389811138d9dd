//! The kernels in this build.

use std::fmt;
use std::hash::{Hash, Hasher};

use falchion_core::{Extent, Helper, Instance, Resources};

use crate::Precision;

/// One compiled source, which lasts as long as the process.
pub type Binary = falchion_core::Binary<'static>;

/// An instance that a cargo feature builds.
pub struct Offer {
    /// The feature.
    pub feature: &'static str,
    /// The instance.
    pub instance: Instance,
}

/// A compiled instance. Kernels are equal when their names are.
pub struct Kernel {
    instance: Instance,
    pub(crate) resources: Resources,
    pub(crate) main: &'static Binary,
    /// Adds partial sums and applies the epilogue.
    pub(crate) reduction: &'static Binary,
    /// Aligns and transposes operands.
    pub(crate) repack: &'static Binary,
    helpers: [Option<&'static Binary>; Helper::COUNT],
}

impl Kernel {
    /// # Safety
    /// The binaries are what this version's generator made of `instance`, and `resources` are its own.
    #[doc(hidden)]
    #[expect(unsafe_code)]
    pub const unsafe fn new(
        instance: Instance,
        resources: Resources,
        main: &'static Binary,
        reduction: &'static Binary,
        repack: &'static Binary,
        helpers: [Option<&'static Binary>; Helper::COUNT],
    ) -> Self {
        Self { instance, resources, main, reduction, repack, helpers }
    }

    pub(crate) fn helper(&self, helper: Helper) -> Option<&'static Binary> {
        self.helpers[helper as usize]
    }

    /// For falchion's own tests: the code that multiplies.
    #[doc(hidden)]
    pub fn binary(&self) -> &'static Binary {
        self.main
    }

    /// Its name, which tells every parameter apart and is the same in every release.
    pub fn name(&self) -> &'static str {
        self.main.entry
    }

    /// Its compile-time parameters.
    pub fn instance(&self) -> &Instance {
        &self.instance
    }

    /// What a call must ask for to run on this kernel.
    pub fn precision(&self) -> Precision {
        crate::precision::precision_of(self.instance.types.a, self.instance.types.accum, self.instance.accumulation)
    }

    /// The shape of the instruction that it multiplies with.
    pub fn instruction(&self) -> Extent {
        self.resources.instruction
    }

    /// Threads in a block.
    pub fn threads(&self) -> u32 {
        self.resources.threads
    }

    /// Shared memory of a block.
    pub fn smem_bytes(&self) -> u32 {
        self.resources.smem_bytes
    }

    /// Registers of a thread at launch.
    pub fn registers(&self) -> u32 {
        self.main.registers
    }

    /// Bytes of registers that a thread spills to local memory.
    pub fn spill_bytes(&self) -> u32 {
        self.main.spill_bytes
    }

    /// The NVRTC that compiled it, as 1000 × major + 10 × minor.
    pub fn nvrtc_version(&self) -> u32 {
        self.main.nvrtc_version
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

/// [`Kernel::new`], for registration code in a crate that may forbid unsafe code of its own.
#[doc(hidden)]
#[macro_export]
#[allow(clippy::macro_metavars_in_unsafe, reason = "the caller writes `unsafe` too")]
macro_rules! __generated_kernel {
    (unsafe { $($argument:expr),* $(,)? }) => {
        // SAFETY: whoever wrote `unsafe` vouches for the arguments, as the generator does for its own.
        unsafe { $crate::Kernel::new($($argument),*) }
    };
}

/// The kernels that the enabled cargo features built. Listing them needs no GPU.
#[allow(unsafe_code, reason = "registration code, if there is any")]
pub fn kernels() -> &'static [Kernel] {
    include!(concat!(env!("OUT_DIR"), "/kernels.rs"))
}

/// Every instance that falchion ships, built or not, with the cargo feature that builds it.
#[doc(hidden)]
pub fn offers() -> impl Iterator<Item = (&'static str, &'static Instance)> {
    let offers: &[Offer] = include!(concat!(env!("OUT_DIR"), "/offers.rs"));
    offers.iter().map(|offer| (offer.feature, &offer.instance))
}
