//! The flags, columns and formulas of conv2d and conv3d. The rows are cuDNN's, which need no kernel.

use super::{Desk, Row, column};

/// A dry run's rows.
#[track_caller]
fn rows(desk: &Desk, kind: &str, flags: &str) -> Vec<Row> {
    desk.run(&format!("--operation={kind} --mode=dry_run --gpu-model=h100 --providers=cudnn --output=out {flags}"))
        .succeeds();
    desk.rows(&format!("out.{kind}.csv"))
}

#[test]
fn the_headers_are_cutlass_profilers() {
    let tail = "Activation,Filter,Output,conv_mode,iterator_algorithm,alpha,beta,split_k_mode,split_k_slices,\
                eq_gemm_provider,op_class,accum,cta_m,";
    let sizes = [
        ("conv2d", "n,h,w,c,k,r,s,p,q,g,pad_h,pad_w,stride_h,stride_w,dilation_h,dilation_w"),
        (
            "conv3d",
            "n,d,h,w,c,k,t,r,s,z,p,q,pad_d,pad_h,pad_w,stride_d,stride_h,stride_w,dilation_d,dilation_h,dilation_w",
        ),
    ];
    for (kind, sizes) in sizes {
        let desk = Desk::new();
        assert_eq!(column(&rows(&desk, kind, ""), "Provider"), ["cuDNN"]);
        let text = desk.read(&format!("out.{kind}.csv"));
        let head = format!("Problem,Provider,OperationKind,Operation,Disposition,Status,conv_kind,{sizes},{tail}");
        assert!(text.starts_with(&head) && text.contains(",DeviceVerdict,CudnnVerdict,"), "{text}");
    }
}

#[test]
fn bytes_and_flops_follow_its_formulas() {
    let examples = [
        ("conv2d", "--Filter=f16 --Output=f32 --n=8 --h=224 --w=224 --c=128 --k=128", "1130659840", "118482796544"),
        ("conv2d", "--conv_kind=dgrad --stride_h=2 --stride_w=2", "401408", "4751360"),
        ("conv3d", "--Activation=f16:ndhwc --Output=f32", "2965504", "86804480"),
        // (M, N, K) is (64, 576, 256), and the result counts twice.
        ("conv2d", "--conv_kind=wgrad --beta=1", "475136", "18948096"),
    ];
    for (kind, flags, bytes, flops) in examples {
        let row = &rows(&Desk::new(), kind, flags)[0];
        assert_eq!([&row["Bytes"], &row["Flops"]], [bytes, flops], "{flags}");
    }
    let grouped = &rows(&Desk::new(), "conv2d", "--groups=4")[0];
    assert_eq!([&grouped["MovedBytes"], &grouped["MathFlops"]], ["83968", "4718592"]);
}

#[test]
fn rows_show_resolved_values_that_paste_back() {
    let desk = Desk::new();
    let first =
        rows(&desk, "conv2d", "--conv_kind=dgrad --Activation=tf32 --input_h=17 --stride_h=2 --dilation_w=3 --q=5");
    let names = ["conv_kind", "h", "p", "q", "Activation", "Filter", "Output", "conv_mode", "stride_h", "dilation_w"];
    let cells = names.map(|name| first[0][name].as_str());
    assert_eq!(cells, ["dgrad", "17", "9", "5", "f32:nhwc", "tf32:nhwc", "tf32:nhwc", "cross", "2", "3"]);
    let flags: Vec<_> = names.iter().zip(cells).map(|(name, cell)| format!("--{name}={cell}")).collect();
    assert_eq!(rows(&desk, "conv2d", &flags.join(" ")), first);
}

#[test]
fn mistakes_are_named() {
    let desk = Desk::new();
    let run = |flags| desk.run(&format!("--mode=dry_run --gpu-model=h100 {flags}"));
    run("--operation=conv2d --Activation=f16:nchw").fails(&["--Activation", "`nchw`", "nhwc"]);
    run("--operation=conv2d --stride_h=0").fails(&["--stride_h", "the least is 1"]);
    run("--operation=conv2d --epilogue=scale").fails(&["a convolution takes only"]);
    run("--operation=conv2d --m=64").remarks(&["--m does nothing: conv2d has no such argument"]);
    run("--operation=conv2d --d=2").remarks(&["--d does nothing: conv2d has no such argument"]);
    run("--operation=conv2d --accumulation=fast").fails(&["--accumulation does not apply to conv2d"]);
    run("--operation=conv2d --providers=cublas").fails(&["name falchion, cudnn or host"]);
}

#[test]
fn a_flag_that_only_convolutions_have_selects_them() {
    let desk = Desk::new();
    desk.run("--mode=dry_run --gpu-model=h100 --providers=cudnn --pad_d=0 --output=out").succeeds();
    assert_eq!(column(&desk.rows("out.conv3d.csv"), "z"), ["6"]);
}

#[test]
fn results_read_back_and_are_drawn() {
    let desk = Desk::new();
    rows(&desk, "conv2d", "--conv_kind=wgrad --n=2 --stride_w=2 --Activation=bf16");
    desk.run("--from=out.conv2d.csv --html-output=page.html").succeeds();
    let page = desk.read("page.html");
    let parts = ["n2 h16 w16 c64 k64 r3 s3 p16 q8", "conv2d bf16 nhwc wgrad pad_h=1 pad_w=1 stride_w=2"];
    parts.iter().for_each(|part| assert!(page.contains(part), "{part}"));
}
