//! A user's regions on this CPU. Software events stand for the hardware's, which few test machines have.

use std::hint::black_box;
use std::sync::mpsc;
use std::thread;

use falchion_roofline::{Arithmetic, Error, Level, Options, Processor, Quantity, Recorder, Source};

fn declaring() -> Recorder {
    Recorder::cpu(&Options::new().declared_only()).unwrap()
}

#[test]
fn regions_nest_and_laps_are_averaged() -> Result<(), Error> {
    let mut recorder = declaring();
    for (outer, flops) in [("solve", 10), ("check", 1), ("solve", 30)] {
        recorder.start(outer)?;
        recorder.declare_bytes(Level::Dram, 8);
        recorder.start("dot")?;
        recorder.declare_flops(Arithmetic::F64, flops);
        recorder.stop("dot")?;
        recorder.stop(outer)?;
    }
    let regions = recorder.regions();
    let laps: Vec<_> =
        regions.iter().map(|outer| (&*outer.label, outer.laps.count, outer.children[0].laps.count)).collect();
    assert_eq!(laps, [("solve", 2, 2), ("check", 1, 1)]);
    let (solve, dot) = (&regions[0].point, &regions[0].children[0].point);
    assert_eq!(solve.flops, [(Arithmetic::F64, Quantity::new(20.0, Source::Declared))].into());
    assert_eq!((solve.intensity(Level::Dram), dot.intensity(Level::Dram)), (Some(2.5), None));
    assert_eq!((solve.processor, solve.seconds.source), (Processor::Cpu, Source::Timed));
    assert!(dot.seconds.value <= solve.seconds.value);
    Ok(())
}

#[test]
fn misuse_is_named_and_costs_nothing() -> Result<(), Error> {
    let refusal = |outcome: Result<(), Error>| outcome.unwrap_err().to_string();
    let (mut recorder, folder) = (declaring(), tempfile::tempdir().unwrap());
    assert!(refusal(recorder.stop("a")).contains("no region is open"));
    recorder.start("a")?;
    recorder.start("b")?;
    assert!(refusal(recorder.stop("a")).contains("the innermost open region is `b`"));
    assert!(refusal(recorder.save(folder.path().join("early.json"))).contains("`b` is still open"));
    recorder.stop("b")?;
    recorder.stop("a")?;
    assert_eq!(recorder.regions()[0].children[0].laps.count, 1);
    assert!(refusal(recorder.save(folder.path())).starts_with("cannot write"));
    assert!(refusal(Recorder::cpu(&Options::new().counter("cyles")).map(drop)).contains("`cyles`; use cycles"));
    Ok(())
}

#[test]
fn the_deepest_nesting_can_be_read_back() -> Result<(), Error> {
    let (mut recorder, file) = (declaring(), tempfile::NamedTempFile::new().unwrap());
    let depth = (0..1000).take_while(|_| recorder.start("again").is_ok()).count();
    assert_eq!(depth, 48);
    recorder.declare_flops(Arithmetic::F32, 1);
    (0..depth).try_for_each(|_| recorder.stop("again"))?;
    recorder.save(file.path())?;
    let (run, _) = falchion_profiler::report::read(file.path()).unwrap();
    let outermost = &run.unwrap().roofline.unwrap().regions[0];
    assert_eq!(std::iter::successors(Some(outermost), |region| region.children.first()).count(), depth);
    Ok(())
}

#[test]
fn a_software_event_counts_old_threads_and_new_ones() -> Result<(), Error> {
    // Each block is too large for the allocator to reuse, and faults at least once in a huge page.
    const BLOCKS: usize = 100;
    let fault = || (0..BLOCKS).for_each(|_| black_box(&mut vec![0_u8; 64 << 20])[32 << 20] = black_box(1));
    let (wake, woken) = mpsc::channel();
    let old = thread::spawn(move || woken.recv().map(|()| fault()));
    let mut recorder = Recorder::cpu(&Options::new().declared_only().counter(" Page-Faults").counter("page-faults"))?;

    recorder.start("old")?;
    wake.send(()).unwrap();
    old.join().unwrap().unwrap();
    recorder.stop("old")?;
    recorder.start("new")?;
    thread::spawn(fault).join().unwrap();
    recorder.stop("new")?;

    for region in recorder.regions() {
        match (region.point.counters.get("page-faults"), recorder.unavailable()) {
            // Other tests' threads fault too.
            (Some(faults), []) => assert!(faults.value >= BLOCKS as f64 && faults.source == Source::Perf, "{region:?}"),
            (None, [missing]) => assert!(missing.why.contains("perf"), "{missing}"),
            other => panic!("a counter is neither counted nor missed: {other:?}"),
        }
    }
    Ok(())
}

#[test]
fn hardware_events_count_or_say_why_not() -> Result<(), Error> {
    let mut recorder = Recorder::cpu(&Options::new())?;
    recorder.start("sum")?;
    black_box((0..1_000_000).fold(0.0, |sum, _| black_box(sum) + 1.0));
    recorder.declare_flops(Arithmetic::F64, 1_000_000);
    recorder.stop("sum")?;
    let point = &recorder.regions()[0].point;
    match recorder.unavailable() {
        [] => assert!(point.total_flops() > 0.0 && point.flops.values().all(|flops| flops.source != Source::Declared)),
        missing => {
            assert_eq!((missing.len(), &*missing[0].what), (1, "CPU counters"));
            assert_eq!(point.flops, [(Arithmetic::F64, Quantity::new(1e6, Source::Declared))].into());
        }
    }
    Ok(())
}
