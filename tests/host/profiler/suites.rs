//! `--suite` and `--mode=tune`, planned and on a simulated GPU.

use serde_json::json;

use super::{Desk, column, kernel};

const SUITE: &str = "group,m,n,k,A,B,D,epilogue\n\
    decode,16,4096,4096,bf16:row,bf16:column,bf16:row,none\n\
    fused,512,512,512,bf16:row,bf16:column,bf16:row,bias_relu\n";

#[test]
fn a_dry_run_of_a_suite_names_each_pick() {
    let desk = Desk::new();
    desk.write("shapes.csv", SUITE);
    desk.run("--suite=shapes.csv --mode=dry_run --gpu-model=h100 --use_pdl=0 --output=out --json-output=out.json")
        .succeeds()
        .prints(&["decode 16x4096x4096", "2 not_run", "Wrote results to 'out.suite.csv'"]);
    let rows = desk.rows("out.suite.csv");
    assert_eq!([column(&rows, "disposition"), column(&rows, "speedup")], [["not_run"; 2], [""; 2]]);
    assert!(!desk.path("out.gemm.csv").exists());
    let second = desk.json("out.json")["results"][1].take();
    let cells =
        [&second["name"], &second["tags"]["group"], &second["arguments"]["epilogue"], &second["arguments"]["use_pdl"]];
    assert_eq!(cells, [&rows[1]["kernel"], "fused", "bias_relu", "false"]);
}

#[test]
fn a_suite_row_without_a_kernel_fails_the_run() {
    let desk = Desk::new();
    desk.write("shapes.csv", SUITE.replace("512,bf16:row", "512,f64:row"));
    desk.run("--suite=shapes.csv --mode=dry_run --gpu-model=h100 --output=out").fails(&["no kernel"]);
    assert_eq!(desk.rows("out.suite.csv").len(), 2);
}

#[test]
fn random_shapes_are_a_suite() {
    let desk = Desk::new();
    let shapes = desk.run("--random-shapes=5 --seed=7").succeeds().out;
    assert_ne!(shapes, desk.run("--random-shapes=5 --seed=8").succeeds().out);
    desk.write("shapes.csv", shapes);
    desk.run("--suite=shapes.csv --mode=dry_run --gpu-model=h200").succeeds().prints(&["5 not_run"]);
}

#[test]
fn suites_and_tuning_refuse_what_they_would_ignore() {
    let desk = Desk::new();
    desk.write("shapes.csv", SUITE);
    desk.run("--suite=shapes.csv --m=64").fails(&["--m does not apply to --suite"]);
    desk.run("--suite=shapes.csv --mode=trace").fails(&["--suite goes with"]);
    desk.run("--suite=absent.csv").fails(&["absent.csv"]);
    desk.run("--exhaustive").fails(&["add --suite"]);
    desk.run("--tuning-file=x").fails(&["add --mode=tune"]);
    desk.run("--mode=tune --split_k_slices=2").fails(&["--split_k_slices does not apply to --mode=tune"]);
    desk.run("--mode=tune --kernels=nothing").fails(&["--kernels=nothing"]);
    for flags in
        ["--suite=shapes.csv --output=out", "--mode=tune --m=64", "--mode=tune --suite=shapes.csv --kernels=bf16"]
    {
        desk.run(flags).fails(&["needs a GPU"]);
    }
    assert_eq!(std::fs::read_dir(desk.path("")).unwrap().count(), 1);
}

#[test]
fn flags_stand_for_absent_columns_and_shards_take_every_nth_row() {
    let desk = Desk::new();
    desk.write("shapes.csv", SUITE);
    let plan = "--suite=shapes.csv --mode=dry_run --gpu-model=h100 --output=out";
    desk.run(&format!("{plan} --batch-count=2:4 --shard=2/2 --providers=falchion")).succeeds();
    let rows = desk.rows("out.suite.csv");
    assert_eq!([column(&rows, "m"), column(&rows, "batch_count")], [["512"; 3], ["2", "3", "4"]]);
    desk.run(&format!("{plan} --providers=cublas")).fails(&["a suite runs falchion"]);
    desk.run(&format!("{plan} --plans-output=plans.csv")).fails(&["add --exhaustive"]);
    desk.run(&format!("{plan} --operation=conv2d")).fails(&["no column `h`"]);
}

#[test]
fn a_suite_is_not_replaced_by_its_own_results() {
    let desk = Desk::new();
    desk.write("mine.suite.csv", SUITE);
    for output in ["--output=mine --shard=1/2", "--json-output=./mine.suite.csv"] {
        desk.run(&format!("--suite=mine.suite.csv --mode=dry_run {output}")).fails(&["would overwrite", "the suite"]);
    }
    assert_eq!(desk.read("mine.suite.csv"), SUITE);
}

#[test]
fn a_suites_cells_stay_text_and_its_output_is_named_once() {
    let desk = Desk::new();
    desk.write("shapes.csv", SUITE.replace("decode", "=1+1"));
    desk.run("--suite=shapes.csv --mode=dry_run --output=out").succeeds();
    assert_eq!(column(&desk.rows("out.suite.csv"), "group"), ["'=1+1", "fused"]);
    let ran = desk.run("--suite=shapes.csv --mode=dry_run --output=absent/out").fails(&["cannot write absent"]);
    assert_eq!(ran.err.matches("os error").count(), 1, "{}", ran.err);
}

#[test]
fn a_file_of_plans_reads_as_a_suite() {
    let desk = Desk::new();
    desk.write("plans.csv", "n,h,w,c,k,r,s,kernel,split,raster,band\n1,8,8,8,8,3,3,any,none,along_m,1\n");
    let suite = falchion_profiler::suite::read(desk.path("plans.csv")).unwrap();
    assert_eq!(suite.rows.len(), 1);
}

#[test]
fn a_misspelt_column_of_kinds_is_refused() {
    let desk = Desk::new();
    for name in ["Operation Kind", "operation", "kind"] {
        desk.write("shapes.csv", format!("{name},m,n,k,A,B,D\nspgemm,64,64,64,f16:row,f16:column,f16:row\n"));
        desk.run("--suite=shapes.csv --mode=dry_run").fails(&[&format!("`{name}` looks like `OperationKind`")]);
    }
}

#[cfg(unix)]
#[test]
fn a_suite_can_come_through_a_pipe() {
    use std::io::Write;
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(SUITE.as_bytes()).unwrap();
    drop(writer);
    let desk = Desk::new();
    let mut command = desk.command("--suite=/dev/stdin --mode=dry_run --gpu-model=h100");
    Desk::finish(command.stdin(reader)).succeeds().prints(&["2 not_run"]);
}

#[test]
fn a_kernel_that_faults_costs_a_suite_one_row() {
    let suite = format!("{SUITE}half,64,64,64,f16:row,f16:column,f16:row,none\n");
    let planner = Desk::simulated();
    planner.write("shapes.csv", &suite);
    planner.run("--suite=shapes.csv --mode=dry_run --output=out").succeeds();
    let second = planner.rows("out.suite.csv").remove(1)["kernel"].clone();
    let mishaps =
        [("FAULT", "ILLEGAL_ADDRESS"), ("FAULT_WHEN_TIMED", "ILLEGAL_ADDRESS"), ("ABORT", "died"), ("HANG", "hung")];
    for (mishap, note) in mishaps {
        let desk = Desk::simulated().with(mishap, &second);
        desk.write("shapes.csv", &suite);
        desk.run("--suite=shapes.csv --output=out --kernel-timeout=3").fails(&["did not pass"]).prints(&[note]);
        let rows = desk.rows("out.suite.csv");
        assert_eq!(column(&rows, "disposition"), ["passed", "failed", "passed"], "{mishap}");
        assert_eq!(column(&rows, "speedup"), ["1.2", "", "1.2"]);
    }
}

#[test]
fn a_suite_times_the_dispatchers_pick_in_turns_with_the_baseline() {
    let desk = Desk::simulated();
    desk.write("shapes.csv", SUITE);
    desk.run("--suite=shapes.csv --shard=1/2").succeeds();
    let steps = desk.steps();
    let timings: Vec<_> = steps.iter().filter(|step| step["step"] == "time").collect();
    let [timing] = timings[..] else { panic!("{timings:?}") };
    assert_eq!(timing["method"], json!({ "Bursts": { "rounds": 7 } }));
    let unpinned = json!({ "split": null, "raster": null, "band": null, "dependent": true });
    assert_eq!([&timing["entrants"][0]["Pick"]["launch"], &timing["entrants"][1]], [&unpinned, &json!("Vendor")]);
}

#[test]
fn tuning_goes_on_without_a_kernel_that_faults() {
    let tune =
        "--mode=tune --A=bf16:row --B=bf16:column --D=bf16:row --m=2048,4096 --k=64 --new-kernels=0 --output=out";
    let winners = |desk: &Desk| {
        let tuning = falchion::Tuning::load(desk.path("out.tuning")).unwrap();
        tuning.entries().iter().map(|entry| entry.kernel_name().to_owned()).collect::<Vec<_>>()
    };
    let sound = Desk::simulated();
    sound.run(tune).succeeds().prints(&["400.00 us, 1.500x", "Tuned 2 of 2"]);
    let best = winners(&sound).remove(0);
    for mishap in ["FAULT", "FAULT_WHEN_TIMED"] {
        let desk = Desk::simulated().with(mishap, &best);
        desk.run(tune).fails(&["faulted"]).prints(&["ILLEGAL_ADDRESS", &best, "Tuned 2 of 2"]);
        assert!(winners(&desk).len() == 2 && !winners(&desk).contains(&best), "{mishap}");
    }
}

#[test]
fn a_problem_whose_only_kernel_faults_costs_tuning_one_row() {
    let desk = Desk::simulated().with("ABORT", kernel().name());
    desk.write("shapes.csv", format!("{SUITE}half,64,64,64,f16:row,f16:column,f16:row,none\n"));
    desk.run("--mode=tune --suite=shapes.csv --kernels=KERNEL,_f16_f16_f32_f16_")
        .fails(&["not tuned"])
        .prints(&["process died", "Tuned 1 of 3"]);
}
