//! Which events count operations and traffic on each CPU. The same code counts something else on
//! another model, so a model that is not listed gets none.

use crate::Arithmetic::{self, F32, F32OrF64, F64};
use crate::Level::{self, Dram, L2, L3};
use crate::error::{Error, Result};
use crate::point::Target;

const LINE_BYTES: f64 = 64.0;

/// `FP_ARITH_INST_RETIRED` by vector width, with the lanes of each. It counts a fused multiply-add twice.
const INTEL_FLOPS: &[(Arithmetic, u64, f64)] = &[
    (F64, 0x01c7, 1.0),
    (F64, 0x04c7, 2.0),
    (F64, 0x10c7, 4.0),
    (F64, 0x40c7, 8.0),
    (F32, 0x02c7, 1.0),
    (F32, 0x08c7, 4.0),
    (F32, 0x20c7, 8.0),
    (F32, 0x80c7, 16.0),
];
/// `RETIRED_SSE_AVX_FLOPS` counts operations, and knows their precision only from Zen 5.
const ZEN_FLOPS: &[(Arithmetic, u64, f64)] = &[(F32OrF64, 0x0f03, 1.0)];
const ZEN_5_FLOPS: &[(Arithmetic, u64, f64)] =
    &[(F32, 0x4f03, 1.0), (F32, 0x6f03, 1.0), (F64, 0x8f03, 1.0), (F64, 0xaf03, 1.0)];

/// The events that perf names alike on every CPU, with their numbers in `linux/perf_event.h`.
const NAMED: &[(&str, Event)] = &[
    ("cycles", Event::Hardware(0)),
    ("instructions", Event::Hardware(1)),
    ("cache-references", Event::Hardware(2)),
    ("cache-misses", Event::Hardware(3)),
    ("branches", Event::Hardware(4)),
    ("branch-misses", Event::Hardware(5)),
    ("task-clock", Event::Software(1)),
    ("page-faults", Event::Software(2)),
];

/// A perf event, by its type and its `config`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// One that the kernel maps to each CPU's own.
    Hardware(u64),
    /// One that the kernel counts itself.
    Software(u64),
    /// `umask << 8 | event`.
    Raw(u64),
}

impl Event {
    /// The event that `perf stat -e` would take `name` for.
    pub fn named(name: &str) -> Result<Self> {
        let known = NAMED.iter().find(|(known, _)| *known == name).map(|&(_, event)| event);
        let raw = || u64::from_str_radix(name.strip_prefix('r')?, 16).ok().map(Self::Raw);
        known.or_else(raw).ok_or_else(|| {
            let names: Vec<_> = NAMED.iter().map(|&(name, _)| name).collect();
            let names = names.join(", ");
            Error::UnknownCounter(format!("unknown CPU counter `{name}`; use {names}, or a raw event such as r81d0"))
        })
    }
}

/// An event, and what each of its counts is worth.
#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// What it adds to.
    pub target: Target,
    /// What is counted.
    pub event: Event,
    /// Operations or bytes a count.
    pub weight: f64,
}

/// An x86 CPU, as CPUID describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Model {
    /// Such as `GenuineIntel`.
    pub vendor: String,
    /// With the extended family added.
    pub family: u8,
    /// With the extended model in its high bits.
    pub model: u8,
}

impl Model {
    /// `None` on another architecture.
    pub fn of_this_cpu() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        {
            let cpuid = raw_cpuid::CpuId::new();
            let (vendor, info) = (cpuid.get_vendor_info()?, cpuid.get_feature_info()?);
            Some(Self { vendor: vendor.as_str().into(), family: info.family_id(), model: info.model_id() })
        }
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    /// What to count for `precisions` and for traffic; `None` if this model is not known.
    ///
    /// Traffic is the lines that each level hands up. Write-backs are not in it.
    pub fn terms(&self, precisions: &[Arithmetic]) -> Option<Vec<Term>> {
        let (flops, lines): (_, &[(Level, u64)]) = match (&*self.vendor, self.family, self.model) {
            // Skylake to Rocket Lake. CPUs with two kinds of core are left out: each kind has its own events.
            ("GenuineIntel", 6, 0x4e | 0x55 | 0x5e | 0x6a | 0x6c | 0x7d | 0x7e | 0x8c..=0x8e | 0x9e | 0xa5..=0xa7) => {
                (INTEL_FLOPS, &[(L2, 0x0151), (L3, 0x1ff1), (Dram, 0x412e)])
            }
            // Sapphire, Granite and Emerald Rapids.
            ("GenuineIntel", 6, 0x8f | 0xad | 0xae | 0xcf) => {
                (INTEL_FLOPS, &[(L2, 0x0151), (L3, 0x1f25), (Dram, 0x412e)])
            }
            // Zen 2 and 3, then 4, then 5.
            ("AuthenticAMD", 0x17, 0x30..) | ("AuthenticAMD", 0x19, 0x00..=0x0f | 0x20..=0x5f) => {
                (ZEN_FLOPS, &[(Dram, 0x4843)])
            }
            ("AuthenticAMD", 0x19, _) => (ZEN_FLOPS, &[(Dram, 0x4844)]),
            ("AuthenticAMD", 0x1a, _) => (ZEN_5_FLOPS, &[]),
            _ => return None,
        };
        let wanted = |arithmetic| match arithmetic {
            F32OrF64 => [F32, F64, F32OrF64].iter().any(|either| precisions.contains(either)),
            one => precisions.contains(&one) || precisions.contains(&F32OrF64),
        };
        let term = |target, config, weight| Term { target, event: Event::Raw(config), weight };
        let flops = flops.iter().filter(|(arithmetic, ..)| wanted(*arithmetic));
        let flops = flops.map(|&(arithmetic, config, lanes)| term(Target::Flops(arithmetic), config, lanes));
        Some(flops.chain(lines.iter().map(|&(level, config)| term(Target::Bytes(level), config, LINE_BYTES))).collect())
    }
}
