//! The HTML report in a headless Chromium. Without one on `PATH`, these tests show as ignored.

mod chromium;

use std::fs;
use std::process::{Command, ExitCode};

use libtest_mimic::{Arguments, Trial};
use quick_xml::events::Event;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::chromium::Tab;

/// Would run, or hide the rest of the page, if it were ever read as HTML.
const MARKUP: &str = "</script><img src=x onerror=console.error(1)><!--<script>&amp;\"'";
const NAMES: &str = "tbody td:nth-child(1) code";
const TIMES: &str = "tbody td:nth-child(4)";

fn main() -> ExitCode {
    let tests: [(&str, fn()); 3] = [
        ("a_sweep_s_page_shows_filters_and_exports", a_sweep),
        ("ten_thousand_rows_sort_filter_and_hover", ten_thousand_rows),
        ("measured_ceilings_and_regions_are_drawn", ceilings_and_regions),
    ];
    let trial = |(name, test): (&str, fn())| {
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run).with_ignored_flag(chromium::find().is_none())
    };
    libtest_mimic::run(&Arguments::from_args(), tests.map(trial).into()).exit_code()
}

/// Runs the profiler on a simulated H100, where a kernel takes 500 us and cuBLASLt 600.
fn profiler(folder: &TempDir, flags: &[&str]) {
    let output =
        Command::new(env!("CARGO_BIN_EXE_profiler-simulated")).args(flags).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Sweeps two problems into `page.html`, and returns the result file.
fn sweep(folder: &TempDir) -> Value {
    let problems = ["--A=bf16:row", "--B=bf16:column", "--D=bf16:row", "--m=1024,4096", "--n=4096", "--k=4096"];
    let reports = [&format!("--tags=who:{MARKUP}"), "--json-output=run.json", "--html-output=page.html"];
    profiler(folder, &[&problems[..], &reports].concat());
    serde_json::from_slice(&fs::read(folder.path().join("run.json")).unwrap()).unwrap()
}

fn open_from(folder: &TempDir, results: &Value) -> Tab {
    fs::write(folder.path().join("edited.json"), results.to_string()).unwrap();
    profiler(folder, &["--from=edited.json", "--html-output=page.html"]);
    Tab::open(&folder.path().join("page.html"))
}

#[track_caller]
fn assert_shows(tab: &mut Tab, selector: &str, parts: &[&str]) {
    let text = tab.texts(selector).join("\n");
    parts.iter().for_each(|part| assert!(text.contains(part), "`{part}` is not in {selector}: {text}"));
}

/// Exports a section's chart, and returns the number of elements in the file, which must be well-formed XML.
fn export(tab: &mut Tab, folder: &TempDir, section: &str) -> usize {
    tab.click(&format!("#{section} .export"));
    tab.wait_for(|event| event["method"] == "Browser.downloadProgress" && event["params"]["state"] == "completed");
    let svg = fs::read_to_string(folder.path().join(format!("{section}.svg"))).unwrap();
    assert!(svg.starts_with("<svg xmlns=\"http://www.w3.org/2000/svg\"") && !svg.contains("var(--"), "{svg}");
    let mut reader = quick_xml::Reader::from_str(&svg);
    let events = std::iter::from_fn(|| Some(reader.read_event().unwrap()).filter(|event| *event != Event::Eof));
    events.filter(|event| matches!(event, Event::Start(_) | Event::Empty(_))).count()
}

fn a_sweep() {
    let folder = TempDir::new().unwrap();
    let rows = sweep(&folder)["results"].as_array().unwrap().len();
    let tab = &mut Tab::open(&folder.path().join("page.html"));
    assert_shows(tab, "#notes", &["measured no ceilings"]);
    assert_shows(tab, "#roofline svg", &["datasheet ceilings", "tensor bf16 989 TFLOP/s", "DRAM 3.35 TB/s"]);
    assert_shows(tab, "#speedup svg", &["geometric mean 1.20× over 2 problems"]);
    assert_eq!(tab.texts(".point").len(), rows);

    tab.hover(".bar");
    assert_shows(tab, "#tooltip", &["1024×4096×4096", "1.20×", "flops declared", "limited by", MARKUP]);
    assert_shows(tab, "tbody", &[MARKUP]);
    assert_eq!(tab.evaluate("[document.images.length, document.scripts.length]"), json!([0, 2]));
    assert!(export(tab, &folder, "roofline") > rows && export(tab, &folder, "speedup") > 2);

    tab.choose("#provider", "cuBLAS");
    assert_eq!(tab.texts(NAMES), ["cublasLtMatmul"; 2]);
    tab.click(".point");
    assert_eq!(tab.texts("tbody tr").len(), 1, "a click narrows the page to one problem");
    tab.click("#picked");
    assert_eq!(tab.texts("tbody tr").len(), 2);

    let paper = "document.querySelector('#roofline rect').getAttribute('fill')";
    let papers = ["dark", "light"].map(|scheme| {
        tab.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        tab.settle();
        tab.evaluate(paper)
    });
    assert_ne!(papers[0], papers[1]);
    tab.resize(380);
    tab.settle();
    tab.settle();
    assert_eq!(tab.evaluate("document.documentElement.scrollWidth <= 380"), true, "only the table scrolls sideways");
    tab.assert_quiet();
}

fn ten_thousand_rows() {
    let folder = TempDir::new().unwrap();
    let mut results = sweep(&folder);
    let pattern = results["results"][0].clone();
    // Kernel i takes 100 + i us. The file has them out of order, and every thousandth is wrong.
    let row = |place: u32| {
        let (index, mut row) = (place * 7919 % 10_000, pattern.clone());
        (row["name"], row["runtime_ms"]) = (json!(format!("kernel_{index}_")), json!(f64::from(100 + index) / 1e3));
        (row["arguments"]["m"], row["moved_bytes"]) =
            (json!((index / 4 + 1).to_string()), json!(1_000_000 * (1 + place % 97)));
        row["disposition"] = json!(if index % 1000 == 0 { "incorrect" } else { "passed" });
        row
    };
    results["results"] = (0..10_000).map(row).collect();
    let tab = &mut open_from(&folder, &results);
    assert_shows(tab, "#tiles", &["9,990 of 10,000", "10 failed"]);
    assert_eq!(
        tab.evaluate("['.point', '.bar'].map((s) => document.querySelectorAll(s).length)"),
        json!([10_000, 2500])
    );

    tab.click("th:nth-child(4) button");
    assert_eq!(tab.texts(TIMES)[..3], ["100 µs", "101 µs", "102 µs"]);
    tab.click("#next");
    assert_eq!(tab.texts(NAMES)[0], "kernel_50_");
    tab.click("th:nth-child(4) button");
    assert_eq!(tab.texts(NAMES)[..2], ["kernel_9999_", "kernel_9998_"]);
    tab.hover(".point");
    assert_shows(tab, "#tooltip", &["kernel_0_", "incorrect"]);

    tab.click("#best");
    assert_shows(tab, "#count", &["2,500 of 10,000 rows"]);
    tab.click("#best");
    tab.fill("#search", "KERNEL_123 -kernel_1239");
    assert_eq!(tab.texts(NAMES).len(), 10);
    tab.fill("#search", "kernel_4321_");
    tab.hover(".point");
    assert_shows(tab, "#tooltip", &["kernel_4321_", "4.42 ms"]);
    tab.choose("#check", "incorrect");
    assert_shows(tab, "#range", &["No row passes"]);
    tab.fill("#search", "kernel");
    assert_eq!(tab.texts(".pill.bad"), ["incorrect"; 10]);
    tab.assert_quiet();
}

fn ceilings_and_regions() {
    let timed = |value: f64| json!({"value": value, "source": "timed"});
    let counted = |value: f64| json!({"value": value, "source": "perf"});
    let machine = |threads: u32| {
        let scale = f64::from(threads);
        let level =
            |level, rate| json!({"level": level, "gb_per_s": timed(rate * scale), "working_set_bytes": 1 << 20});
        let samples = [(1 << 20, 50.0), (1 << 30, 10.0)]
            .map(|(size, rate)| json!({"working_set_bytes": size, "gb_per_s": rate * scale}));
        json!({
            "processor": "cpu", "name": MARKUP, "threads": threads,
            "compute": [{"arithmetic": "f32", "instruction": "fma", "gflop_per_s": timed(100.0 * scale)}],
            "bandwidth": [level("l2", 50.0), level("dram", 10.0)],
            "sweeps": [{"instruction": "load", "samples": samples}],
        })
    };
    let point = json!({"seconds": timed(1.0), "flops": {"f32": counted(9e9)}, "bytes": {"dram": counted(36e9), "l2": counted(90e9)}});
    let inner = json!({"label": format!("{MARKUP}\u{1}"), "laps": {"count": 3}, "point": point});
    let roofline = json!({
        "machines": [machine(4), machine(1)],
        "regions": [{"label": "outer", "point": {"seconds": timed(2.0)}, "children": [inner]}],
        "unavailable": [{"what": "GPU ceilings", "why": MARKUP}],
    });
    let folder = TempDir::new().unwrap();
    let results = json!({"format": "falchion-profiler results", "version": 1, "roofline": roofline, "results": []});
    let tab = &mut open_from(&folder, &results);
    assert_shows(tab, "#notes", &["No GPU ceilings", MARKUP]);
    assert_shows(
        tab,
        "#roofline svg",
        &["measured ceilings", "f32 400 GFLOP/s", "L2 200 GB/s", "DRAM 40.0 GB/s", MARKUP],
    );
    tab.hover(".point");
    assert_shows(
        tab,
        "#tooltip",
        &[&format!("outer / {MARKUP}"), "90%", "memory-bound", "bytes counted by perf events"],
    );
    tab.choose("#level", "l2");
    tab.choose("#machine", "1");
    assert_shows(tab, "#roofline svg", &["byte of L2 traffic", "f32 100 GFLOP/s"]);
    assert!(export(tab, &folder, "bandwidth") > 2);
    assert_eq!(tab.evaluate("document.images.length"), 0);
    tab.assert_quiet();
}
