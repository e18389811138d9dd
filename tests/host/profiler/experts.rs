//! Block scales and layers of experts, in sweeps and suites.

use super::Desk;

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("own.yaml", include_str!("../library/experts.yaml"));
    desk
}

#[test]
fn a_kernel_for_square_blocks_leaves_out_other_weights() {
    let kernels = |weights| {
        let rows = desk().plan(&format!("--spec=own.yaml --operation=gemm --weights={weights} --m=3 --n=200 --k=300"));
        let planned = rows.iter().filter(|row| row["Disposition"] == "not_run");
        planned.filter(|row| row["Operation"].contains("_b128x128_")).count()
    };
    assert!(kernels("block_fp8") > 0);
    assert_eq!(kernels("block_fp8_1x128"), 0);
}

#[test]
fn a_layer_counts_both_products_of_each_choice() {
    let (desk, sizes) = (desk(), "--tokens=10 --hidden=64 --width=32 --experts=4 --top_k=3");
    desk.run(&format!("--mode=dry_run --spec=own.yaml --operation=moe {sizes} --output=run"));
    let rows = desk.rows("run.moe.csv");
    assert!(!rows.is_empty());
    for row in rows {
        assert_eq!(["tokens", "top_k", "epilogue"].map(|name| &row[name]), ["10", "3", "swiglu"]);
        assert_eq!(row["Flops"], (2 * 10 * 3 * 3 * 64 * 32).to_string());
    }
}

#[test]
fn a_suite_has_layers_of_every_form() {
    let desk = desk();
    desk.write(
        "s.csv",
        "operation,tokens,hidden,width,experts,top_k,weights\nmoe,5,256,128,4,2,\nmoe,5,256,128,4,2,block_fp8\n",
    );
    let ran = desk.run("--mode=dry_run --spec=own.yaml --suite=s.csv");
    assert!(ran.out.contains("2 pass(es)") && ran.out.contains("4 pass(es)"), "{}", ran.out);
}
