//! Several GPUs, shards, merging and the Slurm script.

use std::process::Command;

use super::{Desk, SHIPPED, column, kernel};

#[test]
fn devices_share_the_problems() {
    let desk = Desk::simulated().with("GPUS", "h100,h100,h100");
    let rows = desk.profile("--kernels=KERNEL --m=1:40 --devices=2,1");
    for problem in (1..=40).map(|index: u32| index.to_string()) {
        let own: Vec<_> = rows.iter().filter(|row| row["Problem"] == problem).cloned().collect();
        assert_eq!(column(&own, "Provider"), ["falchion", "cuBLAS"]);
        assert_eq!(own[0]["Device"], own[1]["Device"], "a speed-up is measured on one GPU");
    }
    let mut used = column(&rows, "Device");
    used.sort_unstable();
    used.dedup();
    assert_eq!(used, ["1", "2"]);
    desk.steps();
    assert_eq!(desk.step("launch", "--device=2")["setup"]["ordinal"], 2);
}

#[test]
fn devices_must_be_present_distinct_and_alike() {
    let desk = Desk::simulated().with("GPUS", "h100,a100");
    desk.run("--devices=2").fails(&["no GPU 2"]);
    desk.run("--devices=0,0").fails(&["named twice"]);
    desk.run("--devices=0,1").fails(&["not alike"]);
}

#[test]
fn merged_shards_are_the_whole_sweep() {
    let desk = Desk::simulated();
    let flags = "--kernels=KERNEL --m=rand:8:512:4:8 --n=64,128 --tags=run:7";
    desk.run(&format!("{flags} --output=whole --json-output=whole.json --junit-output=whole")).succeeds();
    for shard in 0..3 {
        desk.run(&format!("{flags} --shard={shard}/3 --output=part{shard} --json-output=part{shard}.json")).succeeds();
    }
    assert_eq!(column(&desk.rows("part0.gemm.csv"), "Problem"), ["3", "3", "6", "6"]);
    assert_eq!(desk.profile(&format!("{flags} --shard=3/3")), desk.rows("part0.gemm.csv"));

    desk.run("--merge=part0.gemm.csv,part2.json,part1.gemm.csv --output=out --junit-output=out").succeeds();
    assert_eq!(desk.read("out.gemm.csv"), desk.read("whole.gemm.csv"));
    assert_eq!(desk.read("out.gemm.junit.xml"), desk.read("whole.gemm.junit.xml"));
    desk.run("--merge=part0.json,part1.json --merge=part2.json --json-output=out.json").succeeds();
    let merged = desk.json("out.json");
    assert_eq!(merged["results"], desk.json("whole.json")["results"]);
    assert_eq!(merged["merged"][2]["devices"], desk.json("part2.json")["devices"]);
}

#[test]
fn a_shard_must_be_one_of_its_number() {
    let desk = Desk::simulated();
    for shard in ["4/3", "1/0", "-1/3", "2"] {
        desk.run(&format!("--shard={shard}")).fails(&["--shard"]);
    }
    assert!(desk.profile("--kernels=KERNEL --shard=2/3").is_empty());
    desk.run("--kernels=nothing --shard=1/3").fails(&["--kernels=nothing"]);
}

#[test]
fn merging_notices_gaps_repeats_and_wrong_results() {
    let desk = Desk::simulated();
    let shard =
        |desk: &Desk, index, name| desk.run(&format!("--kernels=KERNEL --m=1:4 --shard={index}/2 --output={name}"));
    shard(&desk, 1, "odd").succeeds();
    desk.run("--merge=odd.gemm.csv,odd.gemm.csv --output=out")
        .succeeds()
        .remarks(&["left out 4 rows", "problem 2; is a shard missing?"]);
    assert_eq!(desk.read("out.gemm.csv"), desk.read("odd.gemm.csv"));
    desk.run("--merge=odd.gemm.csv --output=odd").fails(&["among the files to merge"]);

    let desk = desk.with("WRONG", kernel().name());
    shard(&desk, 2, "even").fails(&[]);
    shard(&desk, 1, "again").fails(&[]);
    desk.run("--merge=odd.gemm.csv,again.gemm.csv").fails(&["both ran problem 1"]);
    desk.run("--merge=odd.gemm.csv,even.gemm.csv --output=out").fails(&["2 incorrect"]);
    assert_eq!(desk.rows("out.gemm.csv").len(), 8);
}

/// Slurm's part is played by the variables that it sets.
#[test]
#[cfg(unix)]
fn the_slurm_script_runs_a_shard_for_each_task_then_merges() {
    let desk = Desk::new();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../profiler/sweep.sbatch");
    let job = |task: Option<u32>| {
        let mut command = Command::new("bash");
        command.args([script, "run 1", "--providers=host", "--m=1:5", "--n=8", "--k=8"]).current_dir(desk.path(""));
        command.env("FALCHION_PROFILER", SHIPPED).env_remove("SLURM_ARRAY_TASK_ID");
        if let Some(task) = task {
            let array = [("ID", task), ("MIN", 4), ("MAX", 6), ("COUNT", 3), ("STEP", 1)];
            command.envs(array.map(|(name, value)| (format!("SLURM_ARRAY_TASK_{name}"), value.to_string())));
        }
        Desk::finish(&mut command)
    };
    job(Some(4)).succeeds();
    job(Some(6)).succeeds();
    job(None).fails(&["shard 2 of 3"]);
    job(Some(5)).succeeds();
    job(Some(5)).succeeds().remarks(&["resuming"]);
    job(None).succeeds();
    assert_eq!(column(&desk.rows("run 1/results.gemm.csv"), "m"), ["1", "2", "3", "4", "5"]);
}
