//! Wrong results, faults, hangs, kills and resuming.

use std::collections::BTreeSet;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use super::{Desk, Row, column, first_kernels, kernel};

/// Waits for something that is bound to happen.
#[track_caller]
fn until(mut happened: impl FnMut() -> bool) {
    let mut attempts = 0..6000;
    while !happened() {
        assert!(attempts.next().is_some(), "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

fn launched(desk: &Desk) -> Vec<String> {
    let launches = desk.steps().into_iter().filter(|entry| entry["step"] == "launch");
    launches.filter_map(|entry| entry["entrant"]["Kernel"]["name"].as_str().map(String::from)).collect()
}

/// The host provider's result is spoilt on purpose.
#[test]
fn one_spoilt_element_fails_the_run_and_is_located() {
    let flags =
        "--providers=host --A=bf16 --m=128 --n=128 --k=8 --batch_count=7 --profiling-enabled=false --output=out";
    for damage in ["Nan", "Error", "Unwritten"] {
        let desk = Desk::simulated().with("SPOIL", damage);
        desk.run(flags).prints(&["Disposition: Incorrect"]).fails(&["1 incorrect", "1 wrong", "[6, 127, 127]"]);
        let row = desk.rows("out.gemm.csv").remove(0);
        assert_eq!([&row["Disposition"], &row["HostVerdict"]], ["incorrect", "incorrect"]);
    }
}

#[test]
fn a_wrong_kernel_keeps_each_verdict_and_its_time_but_no_speedup() {
    let desk = Desk::simulated().with("WRONG", kernel().name());
    desk.run("--kernels=KERNEL --swizzle_size=1 --output=out").fails(&["1 incorrect", kernel().name()]);
    let row = desk.rows("out.gemm.csv").remove(0);
    let cells = ["Disposition", "DeviceVerdict", "CublasVerdict", "Runtime", "Speedup"].map(|name| &row[name]);
    assert_eq!(cells, ["incorrect", "incorrect", "passed", "0.5", ""]);
}

#[test]
fn a_kernel_that_faults_costs_one_row() {
    let names = first_kernels(10);
    let fifths_type = falchion::kernels()[4].instance().types.a.name();
    for (mishap, note) in
        [("FAULT", "ILLEGAL_ADDRESS"), ("FAULT_WHEN_TIMED", "ILLEGAL_ADDRESS"), ("ABORT", "process died")]
    {
        let desk = Desk::simulated().with(mishap, names[2]).with("NO_VENDOR", fifths_type);
        desk.run(&format!("--kernels={} --m=4096 --n=4096 --k=4096 --output=out", names.join(",")))
            .fails(&["1 failed", names[2], note]);
        let (rows, baselines): (Vec<Row>, Vec<Row>) =
            desk.rows("out.gemm.csv").into_iter().partition(|row| row["Provider"] == "falchion");
        let mut expected = ["passed"; 10];
        expected[2] = "failed";
        assert_eq!([column(&rows, "Operation"), column(&rows, "Disposition")], [&names[..], &expected]);
        assert_eq!(
            [&rows[2]["Status"], &rows[2]["Runtime"], &rows[4]["CublasVerdict"]],
            ["internal", "0", "not_supported"]
        );
        assert!(
            baselines.iter().any(|row| row["Disposition"] == "not_supported" && row["Note"].contains("no algorithm"))
        );
        assert_eq!(desk.steps().iter().map(|entry| entry["process"].as_u64()).collect::<BTreeSet<_>>().len(), 2);
    }
}

#[test]
fn a_kernel_that_hangs_costs_one_row() {
    let names = first_kernels(3);
    let desk = Desk::simulated().with("HANG", names[1]);
    desk.run(&format!("--kernels={} --providers=falchion --kernel-timeout=3 --output=out", names.join(",")))
        .fails(&["hung"]);
    assert_eq!(column(&desk.rows("out.gemm.csv"), "Disposition"), ["passed", "failed", "passed"]);
}

#[test]
fn a_problem_too_large_for_memory_is_a_row_with_its_reason() {
    let desk = Desk::simulated();
    let rows = desk.profile("--kernels=KERNEL --providers=falchion --n=65536 --m=1048576,1099511627776,64");
    assert_eq!(column(&rows, "Disposition"), ["not_supported", "not_supported", "passed"]);
    assert!(rows[..2].iter().all(|row| row["Note"].contains("memory") && row["Runtime"] == "0"));
    desk.run("--kernels=KERNEL --n=65536 --m=1048576").fails(&["nothing was run", "memory"]);
    let rows = Desk::new().profile(
        "--providers=host --m=1000000,8 --n=1000 --k=1000 --profiling-enabled=0 --verification-enabled=0 --shard=1/2",
    );
    assert!(rows[0]["Disposition"] == "not_supported" && rows[0]["Note"].contains("the host provider takes"));
}

/// Starts a sweep in a process group of its own, as a shell would, and returns it and its worker once that hangs.
#[cfg(unix)]
#[expect(unsafe_code, reason = "sets a signal's action")]
fn stuck(desk: &Desk, flags: &str, name: &str) -> (Child, u64) {
    use std::os::unix::process::CommandExt;
    unsafe extern "C" {
        safe fn signal(number: i32, action: usize) -> usize;
    }
    let mut command = desk.command(flags);
    // A script's background jobs ignore SIGINT, and their children inherit that. A terminal's jobs do not.
    // SAFETY: `signal` may be called between fork and exec. 2 is SIGINT, and 0 its default action.
    unsafe { command.pre_exec(|| Ok(_ = signal(2, 0))) };
    let child = command.process_group(0).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until(|| fs::read_to_string(desk.path("steps.jsonl")).is_ok_and(|log| log.contains(name) && log.ends_with('\n')));
    (child, desk.steps().last().unwrap()["process"].as_u64().unwrap())
}

#[test]
#[cfg(unix)]
fn finished_rows_outlast_a_signal_and_resume_does_the_rest() {
    let names = first_kernels(5);
    let flags =
        format!("--kernels={} --m=64,128 --output=out --json-output=out.json --junit-output=out", names.join(","));
    let files = ["out.gemm.csv", "out.gemm.junit.xml", "out.json"];
    let results = |desk: &Desk| (desk.read(files[0]), desk.read(files[1]), desk.json(files[2])["results"].take());
    let whole = Desk::simulated();
    whole.run(&flags).succeeds();
    for signal in ["-INT -GROUP", "-KILL GROUP", "-TERM WORKER"] {
        let desk = Desk::simulated().with("HANG", names[3]);
        let (mut child, worker) = stuck(&desk, &flags, names[3]);
        let targets = signal.replace("GROUP", &child.id().to_string()).replace("WORKER", &worker.to_string());
        assert!(Command::new("sh").args(["-c", &format!("kill {targets}")]).status().unwrap().success());
        until(|| child.try_wait().unwrap().is_some());
        assert!(!child.wait().unwrap().success());
        // A zombie has no program.
        until(|| fs::read_link(format!("/proc/{worker}/exe")).is_err());
        assert_eq!(column(&desk.rows(files[0]), "Operation"), names[..3]);
        assert_eq!(desk.json(files[2])["results"].as_array().unwrap().len(), 3);
        assert!(desk.read(files[1]).ends_with("</testcase>\n</testsuite>\n"));

        let desk = desk.mended();
        desk.run(&format!("{flags} --resume")).succeeds().remarks(&["after 3 finished rows"]);
        assert_eq!(launched(&desk), [&names[3..], &names].concat());
        assert_eq!(results(&desk), results(&whole), "{signal}");
    }
}

#[cfg(unix)]
#[test]
fn the_winners_before_an_interrupt_are_kept() {
    let half = falchion::kernels().iter().find(|kernel| kernel.name().contains("wgmma_f16_f16_f32_f16")).unwrap();
    let desk = Desk::simulated().with("HANG", half.name());
    let falchion::Layouts { a, b, d } = half.instance().layouts;
    desk.write(
        "two.csv",
        format!("m,n,k,A,B,D\n64,64,64,bf16:row,bf16:column,bf16:row\n64,64,64,f16:{a},f16:{b},f16:{d}\n"),
    );
    let flags = format!("--mode=tune --suite=two.csv --kernels=KERNEL,{}", half.name());
    let (mut child, _) = stuck(&desk, &flags, half.name());
    assert!(Command::new("sh").args(["-c", &format!("kill -INT -{}", child.id())]).status().unwrap().success());
    assert!(!child.wait().unwrap().success());
    assert_eq!(falchion::Tuning::load(desk.path("falchion.tuning")).unwrap().entries().len(), 1);
    assert!(desk.read("falchion.winners.yaml").contains(super::kernel().name()));
}

#[test]
fn resume_mends_files_that_were_cut_anywhere() {
    let desk = Desk::simulated();
    let flags = "--kernels=KERNEL --m=64,128,256 --output=out --json-output=out.json --resume";
    desk.run(flags).succeeds();
    let (csv, json, results) =
        (desk.read("out.gemm.csv"), desk.read("out.json"), desk.json("out.json")["results"].take());
    for (csv_loss, json_loss) in
        [(0, 0), (1, 0), (0, 2), (30, 1500), (700, 40), (csv.len() - 20, 0), (csv.len(), json.len())]
    {
        desk.write("out.gemm.csv", &csv[..csv.len() - csv_loss]);
        desk.write("out.json", &json[..json.len() - json_loss]);
        desk.steps();
        desk.run(flags).succeeds();
        assert_eq!(
            (desk.read("out.gemm.csv"), desk.json("out.json")["results"].take()),
            (csv.clone(), results.clone())
        );
        assert_eq!(desk.steps().is_empty(), csv_loss == 0 && json_loss <= 2, "{csv_loss} {json_loss}");
    }
}

#[test]
fn resume_remembers_failures_and_does_not_retry_them() {
    let desk = Desk::simulated().with("FAULT", kernel().name());
    desk.run("--kernels=KERNEL --json-output=out.json").fails(&["1 failed"]);
    desk.steps();
    desk.run("--kernels=KERNEL --json-output=out.json --resume").fails(&["1 failed"]);
    assert!(desk.steps().is_empty());
}

#[test]
fn resume_leaves_another_sweeps_file_alone() {
    let desk = Desk::simulated();
    desk.profile("--kernels=KERNEL --m=64");
    let before = desk.read("out.gemm.csv");
    desk.run("--kernels=KERNEL --m=128 --output=out --resume").fails(&["not part of this sweep"]);
    desk.run("--kernels=KERNEL --m=64 --output=out --resume --tags=a:b").fails(&["other columns"]);
    desk.run("--kernels=KERNEL --m=64 --resume").fails(&["--output"]);
    desk.write("notes.json", "{}");
    desk.run("--kernels=KERNEL --json-output=notes.json --resume").fails(&["cannot resume", "notes.json"]);
    assert_eq!([desk.read("out.gemm.csv"), desk.read("notes.json")], [before, "{}".into()]);
    assert_eq!(column(&desk.profile("--kernels=KERNEL --m=128 --resume --append"), "m"), ["64", "64", "128", "128"]);
}
