//! The argument `weights`, in sweeps, suites and result files.

use super::Desk;

const SUITE: &str = "group,m,n,k,weights\na,1,64,256,U4\nb,1,128,256,u2\nc,8,256,256,\n";

#[test]
fn a_packed_kernel_has_its_packing_in_its_row() {
    let desk = Desk::new();
    desk.write("own.yaml", include_str!("../library/weights.yaml"));
    let rows = desk.plan("--spec=own.yaml --operation=gemm --weights=u4 --m=3 --n=200 --k=300 --D=bf16:row");
    assert!(!rows.is_empty());
    for row in rows {
        assert!(row["Operation"].contains("_u4_"));
        assert_eq!(
            ["m", "n", "A", "B", "weights"].map(|name| &row[name]),
            ["3", "200", "bf16:row", "bf16:column", "u4"]
        );
    }
    desk.run("--mode=dry_run --weights=u2").fails(&["u2", "q4_k"]);
}

#[test]
fn a_b_of_a_named_type_is_dense() {
    let desk = Desk::new();
    desk.write("own.yaml", include_str!("../library/weights.yaml"));
    desk.run("--mode=dry_run --spec=own.yaml --B=bf16").fails(&["without --weights"]);
    assert!(!desk.plan("--spec=own.yaml --operation=gemm --B=bf16 --weights=u4").is_empty());
}

#[test]
fn the_flag_selects_rows_of_a_suite() {
    let desk = Desk::new();
    desk.write("s.csv", SUITE);
    desk.run("--mode=dry_run --suite=s.csv").fails(&["s.csv:3", "weights", "u2"]);
    desk.run("--mode=dry_run --suite=s.csv --weights=q4_k").fails(&["no row has q4_k"]);
    let ran = desk.run("--mode=dry_run --suite=s.csv --weights=none");
    assert!(ran.out.contains("8x256x256") && !ran.out.contains("1x64x256"), "{}", ran.out);
}

#[test]
fn a_suite_may_weight_its_rows() {
    let desk = Desk::new();
    desk.write("s.csv", "m,n,k,A,B,D,weight\n8,256,256,bf16:row,bf16:column,bf16:row,3\n");
    assert!(desk.run("--mode=dry_run --suite=s.csv").out.contains("8x256x256"));
    desk.write("s.csv", "m,n,k,A,B,D,weight\n8,256,256,bf16:row,bf16:column,bf16:row,u4\n");
    desk.run("--mode=dry_run --suite=s.csv").fails(&["`weight` looks like `weights`"]);
}

#[test]
fn a_result_file_without_the_column_is_continued() {
    let desk = Desk::simulated();
    let first = desk.profile("--kernels=KERNEL --m=64");
    let text = desk.read("out.gemm.csv");
    let place = text.split(',').position(|name| name == "weights").unwrap();
    let without = |line: &str| {
        let mut cells: Vec<_> = line.split(',').collect();
        cells.remove(place);
        cells.join(",") + "\n"
    };
    for flags in ["--m=128 --append", "--m=64,128 --resume"] {
        desk.write("out.gemm.csv", text.lines().map(without).collect::<String>());
        let rows = desk.profile(&format!("--kernels=KERNEL {flags}"));
        assert_eq!((rows.len(), &rows[..first.len()]), (2 * first.len(), &first[..]), "{flags}");
    }
}

#[test]
fn tuning_keeps_the_packing() {
    let desk = Desk::simulated().with("MODEL", "new");
    desk.write("own.yaml", include_str!("../library/weights.yaml"));
    let problem = "--weights=u4 --m=16 --n=4096 --k=4096 --D=bf16:row";
    desk.run(&format!("--mode=tune --tuning-file=app.tuning --spec=own.yaml --new-kernels=1 {problem}")).succeeds();
    let tuning = falchion::Tuning::load(desk.path("app.tuning")).unwrap();
    let [entry] = tuning.entries() else { panic!("{tuning}") };
    assert!(entry.kernel_names().all(|name| name.contains("_u4_")), "{tuning}");
    assert!(desk.read("app.winners.yaml").contains("weights: u4"));
}
