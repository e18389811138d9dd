//! Keeps the tree of regions, and hands each measured stretch to those that are open.

use std::path::Path;

use serde_json::json;

use crate::error::{Error, Result};
use crate::meter::Meter;
use crate::point::Target;
use crate::{Arithmetic, Laps, Level, Options, Point, Processor, Quantity, Region, Source, Unavailable, cpu};

/// What a result file calls itself.
pub const FORMAT: &str = "falchion-profiler results";
/// Raised only when a key changes its meaning or goes. Readers pass over keys that they do not know.
pub const VERSION: u32 = 1;
/// JSON readers refuse documents that nest much deeper.
const MAX_DEPTH: usize = 48;

/// Measures labelled regions on one processor. Regions nest, and each repeat of a label in the same
/// parent is another lap. The recorder's own work is not in any region's time.
pub struct Recorder {
    processor: Processor,
    meter: Box<dyn Meter>,
    unavailable: Vec<Unavailable>,
    /// Its children are the outermost regions.
    root: Node,
    /// From the outermost in.
    open: Vec<Lap>,
}

/// A lap that has not ended.
#[derive(Default)]
struct Lap {
    label: String,
    counted: Point,
    declared: Point,
}

/// The sums over a region's finished laps.
#[derive(Default)]
struct Node {
    label: String,
    laps: Laps,
    /// Of the laps' times from their mean, as in Welford's method.
    squared_deviations: f64,
    counted: Point,
    declared: Point,
    children: Vec<Node>,
    kernels: Vec<Node>,
}

impl Recorder {
    /// Records the CPU. Counters cover every thread of the process, and those that it starts later.
    ///
    /// # Errors
    /// If a counter in `options` is unknown.
    pub fn cpu(options: &Options) -> Result<Self> {
        let mut unavailable = Vec::new();
        let meter = cpu::meter(options, &mut unavailable)?;
        Ok(Self::new(Processor::Cpu, meter, unavailable))
    }

    /// Records every kernel that runs in `context`. Starts and stops wait for the context, and a
    /// region's time is the sum of its kernels' times. Counting runs each kernel several times, with
    /// memory restored in between. A process can have one such recorder at a time.
    ///
    /// # Errors
    /// If a counter in `options` is unknown, or another GPU recorder exists.
    #[cfg(feature = "gpu")]
    pub fn gpu(context: &std::sync::Arc<cudarc::driver::CudaContext>, options: &Options) -> Result<Self> {
        let mut unavailable = Vec::new();
        let meter = crate::gpu::meter(context, options, &mut unavailable)?;
        Ok(Self::new(Processor::Gpu, meter, unavailable))
    }

    fn new(processor: Processor, meter: Box<dyn Meter>, unavailable: Vec<Unavailable>) -> Self {
        Self { processor, meter, unavailable, root: Node::default(), open: Vec::new() }
    }

    /// Starts a lap of `label`, inside the region that is open.
    ///
    /// # Errors
    /// If 48 regions are open already. If the counters fail, in which case the open laps are dropped.
    pub fn start(&mut self, label: &str) -> Result<()> {
        if self.open.len() == MAX_DEPTH {
            return Err(Error::Nesting(format!(
                "cannot start `{label}` inside {MAX_DEPTH} regions; is a stop missing?"
            )));
        }
        self.between_stretches(|recorder| recorder.open.push(Lap { label: label.into(), ..Lap::default() }))
    }

    /// Ends the lap of `label`.
    ///
    /// # Errors
    /// If `label` is not the innermost open region. If the counters fail, in which case the open laps are dropped.
    pub fn stop(&mut self, label: &str) -> Result<()> {
        match self.open.last() {
            None => Err(Error::Nesting(format!("cannot stop `{label}`, as no region is open"))),
            Some(Lap { label: inner, .. }) if inner != label => {
                Err(Error::Nesting(format!("cannot stop `{label}`, as the innermost open region is `{inner}`")))
            }
            Some(_) => self.between_stretches(|recorder| {
                let node = recorder.root.descendant(&recorder.open);
                node.add_lap(&recorder.open.pop().expect("one is open"));
            }),
        }
    }

    /// States operations done in the open regions, for use where they cannot be counted.
    pub fn declare_flops(&mut self, arithmetic: Arithmetic, count: u64) {
        self.declare(&Target::Flops(arithmetic), count);
    }

    /// States traffic of the open regions, for use where it cannot be counted.
    pub fn declare_bytes(&mut self, level: Level, count: u64) {
        self.declare(&Target::Bytes(level), count);
    }

    fn declare(&mut self, target: &Target, count: u64) {
        self.open.iter_mut().for_each(|lap| lap.declared.count(target, count as f64, Source::Declared));
    }

    /// The outermost regions, with their finished laps, in the order that they first ran.
    pub fn regions(&self) -> Vec<Region> {
        self.root.region(self.processor).children
    }

    /// What this recorder cannot count, and why.
    pub fn unavailable(&self) -> &[Unavailable] {
        &self.unavailable
    }

    /// Writes the regions as a result file of `falchion-profiler`.
    ///
    /// # Errors
    /// If a region is still open, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        if let Some(Lap { label, .. }) = self.open.last() {
            return Err(Error::Nesting(format!("`{label}` is still open; stop it before saving")));
        }
        let document = json!({
            "format": FORMAT,
            "version": VERSION,
            "falchion": env!("CARGO_PKG_VERSION"),
            "roofline": { "regions": self.regions(), "unavailable": self.unavailable },
            "results": [],
        });
        let path = path.as_ref();
        std::fs::write(path, format!("{document:#}\n")).map_err(|source| Error::Write { path: path.into(), source })
    }

    /// Ends the running stretch, lets `change` open or close a lap, and begins the next stretch.
    fn between_stretches(&mut self, change: impl FnOnce(&mut Self)) -> Result<()> {
        let outcome = self.end_stretch().and_then(|()| {
            change(self);
            if self.open.is_empty() { Ok(()) } else { self.meter.begin() }
        });
        outcome.inspect_err(|_| self.open.clear())
    }

    fn end_stretch(&mut self) -> Result<()> {
        if self.open.is_empty() {
            return Ok(());
        }
        let stretch = self.meter.end()?;
        self.open.iter_mut().for_each(|lap| lap.counted.add(&stretch.total, 1.0));
        let kernels = &mut self.root.descendant(&self.open).kernels;
        for (name, counted) in stretch.launches {
            labelled(kernels, &name).add_lap(&Lap { counted, ..Lap::default() });
        }
        Ok(())
    }
}

impl std::fmt::Debug for Recorder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Recorder").field("regions", &self.regions()).finish_non_exhaustive()
    }
}

/// The one of `nodes` that has `label`, added if there is none.
fn labelled<'a>(nodes: &'a mut Vec<Node>, label: &str) -> &'a mut Node {
    let index = nodes.iter().position(|node| node.label == label).unwrap_or(nodes.len());
    if index == nodes.len() {
        nodes.push(Node { label: label.into(), ..Node::default() });
    }
    &mut nodes[index]
}

impl Node {
    fn descendant(&mut self, path: &[Lap]) -> &mut Self {
        path.iter().fold(self, |node, lap| labelled(&mut node.children, &lap.label))
    }

    fn add_lap(&mut self, lap: &Lap) {
        self.counted.add(&lap.counted, 1.0);
        self.declared.add(&lap.declared, 1.0);
        let (laps, seconds) = (&mut self.laps, lap.counted.seconds.value);
        laps.count += 1;
        let deviation = seconds - laps.mean_seconds;
        laps.mean_seconds += deviation / laps.count as f64;
        self.squared_deviations += deviation * (seconds - laps.mean_seconds);
        laps.stddev_seconds = (self.squared_deviations / (laps.count - 1).max(1) as f64).sqrt();
        laps.min_seconds = if laps.count == 1 { seconds } else { laps.min_seconds.min(seconds) };
        laps.max_seconds = laps.max_seconds.max(seconds);
    }

    fn region(&self, processor: Processor) -> Region {
        let mut point = Point::new(processor, Quantity::default());
        point.add(&self.counted.clone().or_declared(&self.declared), 1.0);
        let regions = |nodes: &[Self]| nodes.iter().map(|node| node.region(processor)).collect();
        Region {
            label: self.label.clone(),
            laps: self.laps,
            point: point.mean(self.laps.count.max(1)),
            children: regions(&self.children),
            kernels: regions(&self.kernels),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::Stretch;

    /// Each stretch is one launch of `kernel`, of the next of these seconds; a negative one fails.
    struct Scripted(std::vec::IntoIter<f64>);

    impl Meter for Scripted {
        fn begin(&mut self) -> Result<()> {
            Ok(())
        }

        fn end(&mut self) -> Result<Stretch> {
            let seconds = self.0.next().filter(|&seconds| seconds >= 0.0).ok_or(Error::Refused("broken".into()))?;
            let mut total = Point::new(Processor::Gpu, Quantity::new(seconds, Source::Cupti));
            total.count(&Target::Flops(Arithmetic::F32), 10.0 * seconds, Source::Cupti);
            Ok(Stretch { launches: vec![("kernel".into(), total.clone())], total })
        }
    }

    fn scripted(seconds: &[f64]) -> Recorder {
        Recorder::new(Processor::Gpu, Box::new(Scripted(Vec::from(seconds).into_iter())), Vec::new())
    }

    #[test]
    fn a_parent_holds_its_childs_laps_and_lists_only_its_own_kernels() -> Result<()> {
        let mut recorder = scripted(&[1.0, 2.0, 0.0, 4.0, 0.0, 9.0, 3.0]);
        recorder.start("outer")?;
        for _ in 0..3 {
            recorder.start("inner")?;
            recorder.declare_flops(Arithmetic::F64, 7);
            recorder.declare_bytes(Level::Dram, 8);
            recorder.stop("inner")?;
        }
        recorder.stop("outer")?;

        let outer = &recorder.regions()[0];
        let inner = &outer.children[0];
        let stddev_seconds = 13_f64.sqrt();
        assert_eq!(
            inner.laps,
            Laps { count: 3, mean_seconds: 5.0, min_seconds: 2.0, max_seconds: 9.0, stddev_seconds }
        );
        assert_eq!(outer.point.seconds, Quantity::new(19.0, Source::Cupti));
        assert_eq!(outer.point.flops, [(Arithmetic::F32, Quantity::new(190.0, Source::Cupti))].into());
        assert_eq!(outer.point.bytes, [(Level::Dram, Quantity::new(24.0, Source::Declared))].into());
        assert_eq!([outer, inner].map(|region| region.kernels[0].laps.count), [4, 3]);
        assert_eq!(outer.kernels[0].point.seconds.value, 1.0);
        Ok(())
    }

    #[test]
    fn a_failed_lap_is_dropped_and_the_others_are_kept() -> Result<()> {
        let mut recorder = scripted(&[1.0, -1.0, 3.0]);
        let outcomes = [(); 3].map(|()| recorder.start("step").and_then(|()| recorder.stop("step")).is_ok());
        assert_eq!(outcomes, [true, false, true]);
        assert_eq!(recorder.regions()[0].laps.mean_seconds, 2.0);
        Ok(())
    }
}
