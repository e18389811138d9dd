//! `--compare`.

use super::reports::HEADER;
use super::{Desk, first_kernels, kernel};

/// A file as `cutlass_profiler` writes it, with a kernel for each runtime.
fn theirs(runtimes_ms: &[f64]) -> String {
    let row = |(index, runtime): (usize, &f64)| {
        format!(
            "1,CUTLASS,gemm,cutlass3x_kernel_{index},not_verified,success,universal,1024,1024,1024,bf16:row,bf16:column,\
             void:column,bf16:column,1,0,serial,1,1,heuristic,invalid,invalid,false,false,1,tensorop,f32,256,128,64,2,1,1,1,1,1,\
             4,4,2,1,64,128,16,90,90,4194304,2149580800,512,{runtime},252.786,139106\n"
        )
    };
    format!("{HEADER}\n") + &runtimes_ms.iter().enumerate().map(row).collect::<String>()
}

#[test]
fn a_slower_or_broken_kernel_is_a_regression() {
    let names = first_kernels(3);
    let flags = format!("--kernels={} --providers=falchion --swizzle_size=1", names.join(","));
    let desk = Desk::simulated();
    desk.run(&format!("{flags} --output=old --json-output=old.json")).succeeds();
    desk.run("--compare=old.gemm.csv,old.json").succeeds().prints(&["3 rows compared", "3 within noise", "1.000"]);

    let desk = desk.with("SLOW", names[0]).with("WRONG", names[2]);
    desk.run(&format!("{flags} --output=new")).fails(&[]);
    let ran = desk.run("--compare=old.json,new.gemm.csv").fails(&["2 regressions"]).prints(&["1 slower, 1 broken"]);
    let line = |name| ran.out.lines().find(|line| line.contains(name));
    assert!(line(names[0]).is_some_and(|line| line.starts_with("slower") && line.ends_with("0.500")), "{}", ran.out);
    assert!(line(names[1]).is_none() && line(names[2]).unwrap().starts_with("broken"));
    desk.run("--compare=new.gemm.csv,old.json").succeeds().prints(&["1 faster", "1 mended"]);
}

#[test]
fn changes_within_noise_are_not_reported() {
    let desk = Desk::new();
    desk.write("old.csv", theirs(&[1.0, 1.0]));
    desk.write("new.csv", theirs(&[1.02, 1.1]));
    desk.run("--compare=old.csv,new.csv").fails(&["1 regression"]).prints(&["cutlass3x_kernel_1", "1 within noise"]);
    desk.run("--compare=old.csv,new.csv --compare-threshold=1").fails(&["2 regressions"]);
    desk.run("--compare=old.csv,new.csv --compare-threshold=15").succeeds();
    desk.write("noisy.csv", theirs(&[1.02, 1.1]).replace("GFLOPs", "GFLOPs,Spread").replace("139106", "139106,0.2"));
    desk.run("--compare=old.csv,noisy.csv").succeeds();
    desk.write(
        "excel.csv",
        format!("\u{feff}Results\r\n{}", theirs(&[1.0, 1.0]).replace(',', " ;").replace('\n', "\r\n")),
    );
    desk.run("--compare=old.csv,excel.csv").succeeds().prints(&["2 within noise"]);
}

#[test]
fn files_with_no_kernel_in_common_compare_their_fastest() {
    let desk = Desk::simulated();
    desk.profile("--kernels=KERNEL --D=bf16:column --m=1024,64 --swizzle_size=1");
    desk.write("theirs.csv", theirs(&[2.0, 1.0, 3.0]));
    let expected = format!("{} (was cutlass3x_kernel_1)", kernel().name());
    desk.run("--compare=theirs.csv,out.gemm.csv").succeeds().prints(&[
        &expected,
        "2.000",
        "3 rows of out.gemm.csv had no partner",
    ]);
    desk.run("--compare=out.gemm.csv,theirs.csv").fails(&["1 regression"]);
}

#[test]
fn a_kernel_is_its_own_partner_under_another_launch() {
    let desk = Desk::simulated();
    desk.run("--kernels=KERNEL --raster_order=M --swizzle_size=4 --output=old").succeeds();
    desk.run("--kernels=KERNEL --raster_order=M --swizzle_size=2 --output=new").succeeds();
    desk.run("--compare=old.gemm.csv,new.gemm.csv").fails(&["1 regression"]).prints(&["0.800"]);
}

#[test]
fn files_that_cannot_be_compared_are_refused() {
    let desk = Desk::simulated();
    desk.run("--kernels=KERNEL --m=64 --json-output=ours.json").succeeds();
    desk.write("theirs.csv", theirs(&[1.0]));
    desk.write("cut.csv", &theirs(&[1.0])[..HEADER.len() + 90]);
    desk.write("other.csv", "a,b\n1,2\n");
    desk.write("future.json", desk.read("ours.json").replace("\"version\": 1", "\"version\": 2"));
    desk.run("--compare=theirs.csv").fails(&["OLD,NEW"]);
    desk.run("--compare=theirs.csv,ours.json").fails(&["no timed problem in common"]);
    desk.run("--compare=theirs.csv,absent.csv").fails(&["cannot read absent.csv"]);
    desk.run("--compare=theirs.csv,cut.csv").fails(&["cut.csv:2", "cells"]);
    desk.run("--compare=theirs.csv,other.csv").fails(&["other.csv", "no header"]);
    desk.run("--compare=ours.json,future.json").fails(&["format version 2"]);
    desk.run("--compare=ours.json,ours.json --m=64").fails(&["--m does not apply to --compare"]);
}
