//! The console block, CSV, JUnit and JSON.

use std::process::Stdio;

use falchion_profiler::text::general;
use quick_xml::Reader;
use quick_xml::events::Event;
use serde_json::json;

use super::{Desk, column, first_kernels, kernel};

/// `cutlass_profiler` 4.7's.
pub const HEADER: &str = "Problem,Provider,OperationKind,Operation,Disposition,Status,gemm_kind,m,n,k,A,B,C,D,alpha,beta,\
    split_k_mode,split_k_slices,batch_count,raster_order,runtime_input_datatype_a,runtime_input_datatype_b,use_pdl,\
    enable_sm90_mixed_dtype_shuffle_test,swizzle_size,op_class,accum,cta_m,cta_n,cta_k,cluster_m,cluster_n,cluster_k,\
    cluster_m_fallback,cluster_n_fallback,cluster_k_fallback,stages,warps_m,warps_n,warps_k,inst_m,inst_n,inst_k,min_cc,max_cc,\
    Bytes,Flops,Flops/Byte,Runtime,GB/s,GFLOPs";
const OWN_COLUMNS: &str = "epilogue,accumulation,weights,Spread,Error,Speedup,MovedBytes,MathFlops,HostVerdict,DeviceVerdict,CublasVerdict,Device,Note";

#[test]
fn the_header_is_cutlass_profilers_then_ours() {
    let desk = Desk::new();
    desk.plan("--kernels=KERNEL --tags=run:7,a:x:y");
    let text = desk.read("out.gemm.csv");
    assert_eq!(text.lines().next().unwrap(), format!("run,a,{HEADER},{OWN_COLUMNS}"));
    assert!(text.lines().nth(1).unwrap().starts_with("7,x:y,1,falchion,gemm,"));
    desk.run("--mode=dry_run --tags=m:1").fails(&["already a column `m`"]);
}

#[test]
fn bytes_and_flops_follow_cutlass_profilers_formulas() {
    let desk = Desk::simulated();
    let tail = |flags: &str| {
        let row = desk.profile(flags).remove(0);
        ["Bytes", "Flops", "Flops/Byte", "MovedBytes", "MathFlops"].map(|name| row[name].clone()).join(",")
    };
    assert_eq!(
        tail("--providers=cublas --A=f16 --C=f32 --m=3456 --n=4096 --k=4096"),
        "118489088,115992428544,978,118489088,115964116992"
    );
    assert_eq!(
        tail("--A=f16 --C=f16 --m=128 --n=256 --k=64 --beta=1 --batch_count=3"),
        "540672,12779520,23,540672,12582912"
    );
    assert_eq!(tail("--kernels=KERNEL --C=void"), "4194304,2149580800,512,6291456,2147483648");
    // As many bytes and flops as the first of those, in 0.5 ms.
    let row = desk.profile("--kernels=KERNEL --m=3456 --n=4096 --k=4096 --beta=1 --swizzle_size=1").remove(0);
    assert_eq!(
        [&row["Bytes"], &row["Runtime"], &row["GB/s"], &row["GFLOPs"]],
        ["118489088", "0.5", "220.703", "231985"]
    );
}

#[test]
fn reals_print_like_percent_g() {
    let cases = [
        (0.0, "0"),
        (1.0, "1"),
        (100.0, "100"),
        (0.01545284, "0.0154528"),
        (999_999.5, "1e+06"),
        (1_234_567.0, "1.23457e+06"),
    ];
    let more =
        [(0.0001, "0.0001"), (0.00001234, "1.234e-05"), (-2.5, "-2.5"), (123_456.4, "123456"), (1e100, "1e+100")];
    cases.into_iter().chain(more).for_each(|(value, text)| assert_eq!(general(value), text));
}

#[test]
fn the_console_block_keeps_its_shape() {
    let ran =
        Desk::simulated().run("--providers=cublas --A=f16 --C=f32 --m=3456 --n=4096 --k=4096 --tags=run:7").succeeds();
    insta::assert_snapshot!(ran.out.trim_start());
}

#[test]
fn printed_arguments_paste_back() {
    let desk = Desk::simulated();
    for flags in
        ["--m=16 --k=14336 --alpha=0.123456789 --epilogue=bias_gelu", "--m=8 --n=8 --k=65536 --batch_count=2 --C=void"]
    {
        let ran = desk.run(&format!("--kernels=KERNEL --providers=falchion --output=first {flags}")).succeeds();
        let printed = ran.out.split("Arguments:").nth(1).unwrap().split("\n\n").next().unwrap().replace('\\', "");
        assert_eq!(
            desk.profile(&format!("--kernels=KERNEL --providers=falchion {printed}")),
            desk.rows("first.gemm.csv")
        );
    }
}

#[test]
fn colour_follows_the_terminal_and_no_color() {
    let desk = Desk::simulated();
    let coloured = |variables: &[(&str, &str)]| {
        let mut command = desk.command("--kernels=KERNEL --junit-output=out");
        Desk::finish(command.env_remove("NO_COLOR").envs(variables.iter().copied())).succeeds().out.contains('\u{1b}')
    };
    assert!(
        !coloured(&[])
            && !coloured(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")])
            && coloured(&[("CLICOLOR_FORCE", "1")])
    );
    assert!(!desk.read("out.gemm.junit.xml").contains("[32m"));
}

#[test]
fn file_names_are_cut_as_cutlass_profiler_cuts_them() {
    let desk = Desk::new();
    std::fs::create_dir(desk.path("runs.csv.d")).unwrap();
    let cases = [
        ("--output=a", "a.gemm.csv"),
        ("--output=b.csv", "b.gemm.csv"),
        ("--output=c.csv.csv.old", "c.csv.gemm.csv"),
        ("--output=runs.csv.d/d", "runs.csv.d/d.gemm.csv"),
        ("--junit-output=e", "e.gemm.junit.xml"),
        ("--junit-output=f.junit.xml", "f.gemm.junit.xml"),
    ];
    for (flag, name) in cases {
        let ran = desk
            .run(&format!("--mode=dry_run --kernels=KERNEL {flag}"))
            .succeeds()
            .prints(&[&format!("Wrote results to '{name}'")]);
        assert!(desk.path(name).exists());
        assert_eq!(ran.out.contains("CSV Results:"), !flag.starts_with("--output"));
    }
}

#[test]
fn appending_keeps_one_header() {
    let desk = Desk::new();
    desk.plan("--kernels=KERNEL --m=1 --append --tags=run:a");
    desk.write("out.gemm.csv", desk.read("out.gemm.csv").trim_end());
    assert_eq!(column(&desk.plan("--kernels=KERNEL --m=2 --append --tags=run:b"), "run"), ["a", "b"]);
    let before = desk.read("out.gemm.csv");
    desk.run("--mode=dry_run --output=out --append").fails(&["other columns"]);
    assert_eq!(desk.read("out.gemm.csv"), before);
    assert_eq!(desk.plan("--kernels=KERNEL").len(), 1);
}

#[test]
fn an_unwritable_output_fails_before_anything_is_lost() {
    let desk = Desk::simulated();
    desk.write("out.gemm.csv", "precious");
    desk.run("--kernels=KERNEL --output=out --json-output=absent/out.json").fails(&["cannot write absent/out.json"]);
    assert_eq!((desk.read("out.gemm.csv"), desk.steps().len()), ("precious".into(), 0));
    if cfg!(target_os = "linux") {
        desk.run("--kernels=KERNEL --json-output=/dev/full").fails(&["cannot write /dev/full", "No space"]);
    }
}

#[test]
#[cfg(unix)]
fn a_full_disk_leaves_whole_files_that_can_be_resumed() {
    let whole = Desk::simulated();
    for (flag, file) in [("--output=out", "out.gemm.csv"), ("--json-output=out.json", "out.json")] {
        let (desk, flags) = (Desk::simulated(), format!("--kernels=KERNEL --m=64:2048:64 --verbose=false {flag}"));
        let count = |desk: &Desk| match file {
            "out.json" => desk.json(file)["results"].as_array().unwrap().len(),
            _ => desk.rows(file).len(),
        };
        // The simulation's own log is not to fill up.
        std::os::unix::fs::symlink("/dev/null", desk.path("steps.jsonl")).unwrap();
        Desk::finish(&mut crate::disk::with_room(8192, &desk.command(&flags))).fails(&["cannot write", file]);
        whole.run(&flags).succeeds();
        assert!((1..count(&whole)).contains(&count(&desk)));
        desk.run(&format!("{flags} --resume")).succeeds();
        assert_eq!(count(&desk), count(&whole));
    }
    whole.write("page.html", "earlier");
    let draw = whole.command("--from=out.json --html-output=page.html");
    Desk::finish(&mut crate::disk::with_room(8192, &draw)).fails(&["cannot write page.html"]);
    assert_eq!(whole.read("page.html"), "earlier");
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let desk = Desk::new();
    let mut command = desk.command("--mode=dry_run --gpu-model=h100 --m=1:100000");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(141), Vec::new()));
}

#[test]
fn sorting_applies_everywhere() {
    let desk = Desk::simulated();
    let flags = "--kernels=KERNEL --providers=falchion --m=512,2048,64 --swizzle_size=1 --json-output=out.json --junit-output=out";
    let by_speed = ["2048", "512", "64"];
    for (sort, order) in
        [("-flops-per-sec", by_speed), ("-flops-per-byte", ["64", "512", "2048"]), ("", ["64", "512", "2048"])]
    {
        let flags = format!("{flags} --sort-results{sort}");
        assert_eq!(column(&desk.profile(&flags), "m"), order);
        assert_eq!([0, 1, 2].map(|row| desk.json("out.json")["results"][row]["arguments"]["m"].take()), order);
        let console = desk.run(&flags).succeeds().out.split("CSV Results:").nth(1).unwrap().to_owned();
        for (text, separator) in [(console, ','), (desk.read("out.gemm.junit.xml"), '_')] {
            assert!(order.map(|m| text.find(&format!("universal{separator}{m}{separator}")).unwrap()).is_sorted());
        }
    }
}

#[test]
fn junit_marks_each_outcome_and_keeps_text_as_text() {
    let names = first_kernels(3);
    let desk = Desk::simulated().with("WRONG", names[1]).with("FAULT", names[2]);
    let flags = format!("--kernels={} --providers=falchion --m=64,1099511627776 --junit-output=out", names.join(","));
    desk.run(&format!("{flags} --tags=t:<b>&\"]]>")).fails(&[]);
    let text = desk.read("out.gemm.junit.xml");
    let (mut reader, mut elements) = (Reader::from_str(&text), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => {
                let values =
                    tag.attributes().map(|attribute| attribute.unwrap().unescape_value().unwrap().into_owned());
                let name = String::from_utf8_lossy(tag.name().0).into_owned();
                elements.push([name].into_iter().chain(values).collect::<Vec<_>>());
            }
            Event::Eof => break,
            _ => {}
        }
    }
    assert!(
        elements[1][1].starts_with(&format!("<b>&\"]]>_gemm_{}_universal_64_1024_1024_", names[0])),
        "{elements:?}"
    );
    let outline: Vec<_> =
        elements.iter().filter(|element| element[0] != "system-out").map(|element| element.last().unwrap()).collect();
    assert_eq!(outline, ["cutlass_profiler", "run", "run", "incorrect", "run", "failed", "notrun", "notrun", "notrun"]);
    assert!(text.starts_with("<?xml") && text.contains("Disposition: Incorrect"));
}

#[test]
fn a_tag_cannot_become_a_formula() {
    let desk = Desk::new();
    let row = desk.plan("--kernels=KERNEL --tags=f:=1+1,g:-O3").remove(0);
    assert_eq!([&row["f"], &row["g"]], ["'=1+1", "'-O3"]);
    desk.run("--merge=out.gemm.csv --json-output=out.json").succeeds();
    assert_eq!(desk.json("out.json")["results"][0]["tags"], json!({ "f": "=1+1", "g": "-O3" }));
}

#[test]
fn json_holds_the_run_and_every_field() {
    let desk = Desk::simulated();
    desk.run("--kernels=KERNEL --swizzle_size=1 --json-output=out.json").succeeds();
    let mut document = desk.json("out.json");
    assert_eq!([&document["version"], &document["command_line"][2]], [&json!(1), &json!("--swizzle_size=1")]);
    let gpu = &document["devices"][0];
    assert_eq!([&gpu["driver_version"], &gpu["sm_clock_khz"], &gpu["memory_clock_khz"]], [13000, 1_980_000, 2_619_000]);
    let result = document["results"][0].as_object_mut().unwrap();
    assert_eq!(result.remove("arguments").unwrap()["A"], "bf16:row");
    assert_eq!(result.remove("launch").unwrap()["block"], kernel().threads());
    let expected = json!({
        "problem": 1, "provider": "falchion", "kind": "gemm", "name": kernel().name(), "status": "success",
        "disposition": "passed", "verdicts": { "host": "not_run", "device": "passed", "cublas": "passed" }, "tags": {},
        "bytes": 6291456, "flops": 2149580800u64, "runtime_ms": 0.5, "gib_per_s": 11.71875, "gflop_per_s": 4299.1616,
        "spread": 0.002, "error": 0.001, "speedup": 1.2, "moved_bytes": 6291456, "math_flops": 2147483648u64,
        "device": 0, "note": "",
    });
    assert_eq!(document["results"][0], expected);
}

#[test]
fn a_mistake_costs_no_earlier_file() {
    let desk = Desk::new();
    desk.plan("--kernels=KERNEL");
    let earlier = desk.read("out.gemm.csv");
    let again = |flags| desk.run(&format!("--mode=dry_run --output=out {flags}"));
    again("--kernels=nonesuch").fails(&["nothing was run", "--kernels=nonesuch"]);
    again("--kernels=sgemm --m=4000000000").fails(&["nothing was run", "past the limit", "--report-not-run"]);
    desk.write("list.gemm.csv", format!("kernel,m\n{},64\n", super::kernel().name()));
    again("--testlist-file=list.gemm.csv --output=list").fails(&["would overwrite", "the test list"]);
    assert_eq!([desk.read("out.gemm.csv"), desk.rows("list.gemm.csv").remove(0)["m"].clone()], [earlier, "64".into()]);
}

#[test]
fn an_output_needs_more_than_a_folder() {
    for flag in ["--output=./", "--output=..", "--junit-output=results/"] {
        Desk::new().run(&format!("--mode=dry_run {flag}")).fails(&["a folder is not enough", "run"]);
    }
}
