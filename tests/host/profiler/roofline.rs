//! `--mode=roofline`.

use std::fs;

use falchion_profiler::report;
use falchion_profiler::roofline::{Arithmetic, Level, Processor, Quantity, Source};
use falchion_roofline::{Options, Recorder};

use super::Desk;

fn save_region(desk: &Desk, label: &str) {
    let mut recorder = Recorder::cpu(&Options::new().declared_only()).unwrap();
    recorder.start(label).unwrap();
    recorder.declare_flops(Arithmetic::F32, 6);
    recorder.declare_bytes(Level::Dram, 4);
    recorder.stop(label).unwrap();
    recorder.save(desk.path("regions.json")).unwrap();
}

#[test]
fn with_no_gpu_the_host_and_a_users_regions_go_under_the_cpus_ceilings() {
    let (desk, label) = (Desk::new(), "<b>\"mine\"\u{1b}[2J</b>");
    save_region(&desk, label);
    let saved = fs::read_to_string(desk.path("regions.json")).unwrap();
    fs::write(desk.path("regions.json"), format!("\u{feff}{}", saved.replace('\n', "\r\n"))).unwrap();
    let ran = desk.run("--mode=roofline --regions=regions.json --json-output=out.json").succeeds();
    let ran = ran.prints(&["of 2 verified results. The highest is"]);
    ran.remarks(&["no GPU ceilings: "]).prints(&["1 thread", "GFLOP/s", "dram", "1.50", "<b>\"mine\" [2J</b> (1 lap)"]);

    let (run, rows) = report::read(&desk.path("out.json")).unwrap();
    let run = run.unwrap();
    assert_eq!(run.command_line.len(), 4, "the sample's flags are not the user's");
    let roofline = run.roofline.unwrap();
    assert_eq!(roofline.regions[0].label, label);
    assert_eq!(roofline.machines.last().unwrap().threads, Some(1));
    assert_eq!(rows.len(), 2);
    for (row, arithmetic) in rows.iter().zip([Arithmetic::F32, Arithmetic::F64]) {
        let point = row.point.as_ref().unwrap();
        assert_eq!((point.processor, point.main_arithmetic()), (Processor::Cpu, Some(arithmetic)));
        assert_eq!(point.flops[&arithmetic].source == Source::Declared, !roofline.has_counters(Processor::Cpu));
        assert!(roofline.bound(point).is_some());
    }
}

#[test]
fn a_gpu_without_counters_gets_declared_points_and_the_reason() {
    let desk = Desk::simulated();
    desk.run("--mode=roofline --json-output=out.json").succeeds().prints(&["no counters: this machine has none"]);
    let (_, rows) = report::read(&desk.path("out.json")).unwrap();
    let mut kinds = Vec::new();
    for row in &rows {
        let point = row.point.as_ref().unwrap();
        let [m, n, k] = ["m", "n", "k"].map(|name| row.arguments.get(name).parse::<f64>().unwrap());
        let flops: Vec<_> = point.flops.values().collect();
        let products = m * n * k * if row.name.contains("bf16x6") { 6.0 } else { 1.0 };
        assert_eq!((point.processor, flops), (Processor::Gpu, vec![&Quantity::new(2.0 * products, Source::Declared)]));
        kinds.extend(point.main_arithmetic());
    }
    for arithmetic in [Arithmetic::TensorBf16, Arithmetic::TensorF64, Arithmetic::TensorInt8] {
        assert!(kinds.iter().filter(|&&kind| kind == arithmetic).count() >= 2, "{arithmetic} is not in {kinds:?}");
    }
    // f32 is never rounded to tf32 unasked.
    let of_f32 = rows.iter().zip(&kinds).filter(|(row, _)| row.name.starts_with("sgemm")).map(|(_, &kind)| kind);
    assert_eq!(of_f32.filter(|kind| [Arithmetic::F32, Arithmetic::TensorF64].contains(kind)).count(), 2);
}

#[test]
fn mistakes_are_refused_before_anything_is_measured() {
    let desk = Desk::new();
    save_region(&desk, "step");
    fs::write(desk.path("other.json"), r#"{"format": "falchion-profiler results", "version": 1, "results": []}"#)
        .unwrap();
    for (flags, complaint) in [
        ("--regions=regions.json", "add --mode=roofline"),
        ("--mode=roofline --regions=absent.json", "absent.json"),
        ("--mode=roofline --regions=other.json", "other.json has no regions"),
        ("--mode=roofline --providers=falchion", "needs a GPU"),
        ("--mode=roofline --profiling-enabled=false", "a roofline needs times"),
    ] {
        assert_eq!(desk.run(flags).fails(&[complaint]).out, "");
    }
}
