//! The CPU's data caches, as Linux lists them.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use falchion_roofline::Level;

/// One level of data cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    /// Which it is.
    pub level: Level,
    /// The size of one of them.
    pub bytes: u64,
    /// How many the machine has.
    pub count: usize,
    /// How many hardware threads share one.
    pub sharers: usize,
}

impl Cache {
    /// What it holds for `threads` that crowd into as few as they can.
    pub fn least_bytes(&self, threads: usize) -> u64 {
        self.bytes * threads.div_ceil(self.sharers).min(self.count) as u64
    }

    /// What it holds for `threads` that spread out.
    pub fn most_bytes(&self, threads: usize) -> u64 {
        self.bytes * threads.min(self.count) as u64
    }
}

/// The levels under a folder like `/sys/devices/system/cpu`, from the first. Unequal caches count as the smallest.
pub fn read(folder: &Path) -> Vec<Cache> {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let describe = |index: std::path::PathBuf| {
        let fact = |name| Some(fs::read_to_string(index.join(name)).ok()?.trim().to_owned());
        let kib: u64 = fact("size")?.strip_suffix('K')?.parse().ok()?;
        (fact("type")? != "Instruction").then_some((fact("level")?, kib << 10, fact("shared_cpu_list")?))
    };
    // One for each hardware thread and each level.
    let views: Vec<_> = entries(folder).flat_map(|cpu| entries(&cpu.join("cache"))).filter_map(describe).collect();
    let cache = |(number, level)| {
        let views: Vec<_> = views.iter().filter(|(level, ..)| level == number).collect();
        let bytes = views.iter().map(|(_, bytes, _)| *bytes).min()?;
        let count = views.iter().map(|(.., sharers)| sharers).collect::<BTreeSet<_>>().len();
        Some(Cache { level, bytes, count, sharers: views.len().div_ceil(count) })
    };
    [("1", Level::L1), ("2", Level::L2), ("3", Level::L3)].into_iter().filter_map(cache).collect()
}
