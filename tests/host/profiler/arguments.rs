//! The command line's grammar, and the sweeps that problem arguments give.

use falchion_profiler::cli::CommandLine;
use falchion_profiler::kind;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Desk, column};

/// The values of an argument, as rows print them.
fn values(flags: &str, name: &str) -> Result<Vec<String>, String> {
    let line =
        CommandLine::parse(["profiler"].into_iter().chain(flags.split(' '))).map_err(|error| format!("{error:#}"))?;
    let argument = kind::ALL[0].columns().find(|argument| argument.name == name).unwrap();
    let values = line.values(argument).map_err(|error| format!("{error:#}"))?;
    Ok(values.iter().flat_map(|values| values.iter().take(1000)).map(|value| value.to_string()).collect())
}

#[track_caller]
fn gives(flags: &str, name: &str, expected: &str) {
    assert_eq!(values(flags, name).unwrap().join(" "), expected, "{flags}");
}

#[track_caller]
fn refuses(flags: &str, name: &str, part: &str) {
    let message = values(flags, name).unwrap_err();
    assert!(message.contains(part) && message.contains(&format!("--{name}")), "{flags}: {message}");
}

#[test]
fn a_stray_word_prints_the_usage() {
    for flags in ["-h", "--m 64", "gemm", "--"] {
        Desk::new().run(flags).fails(&["unexpected word", "Usage:"]);
    }
}

#[test]
fn unknown_words_suggest_the_nearest() {
    let desk = Desk::new();
    desk.run("--kernals=sgemm").fails(&["unknown flag --kernals", "did you mean --kernels?"]);
    desk.run("--M=64").fails(&["did you mean --m?"]);
    desk.run("--operation=gem").fails(&["did you mean `gemm`?"]);
    desk.run("--mode=profil").fails(&["did you mean `profile`?"]);
    desk.run("--A=bf61").fails(&["--A", "did you mean `bf16`?"]);
    desk.run("--A=f16:colum").fails(&["did you mean `column`?"]);
    desk.run("--providers=cublass").fails(&["did you mean `cublas`?"]);
    desk.run("--epilogue=bias_rleu").fails(&["--epilogue", "rleu", "relu"]);
}

#[test]
fn what_falchion_lacks_is_refused_by_name() {
    let desk = Desk::new();
    desk.run("--scale_vec_size_m=1 --operation=blockwiseGemm").fails(&["falchion has no `blockwiseGemm` kernels"]);
    for dtype in ["fe2m1", "s4", "b1", "CF16", "cs8", "u16"] {
        refuses(&format!("--A={dtype}"), "A", &format!("no kernels for the type `{dtype}`"));
    }
    for layout in ["nk32", "tk2", "nhwc", "c64rsk64"] {
        refuses(&format!("--B=f16:{layout}"), "B", &format!("no kernels for the layout `{layout}`"));
    }
}

#[test]
fn complex_scalars_and_conjugates_have_several_spellings() {
    gives("--alpha=(1,2),1+i2,1+2i,-0.5-1e-3j,2i,(3,0),4+i0", "alpha", "1+2i 1+2i 1+2i -0.5-0.001i 0+2i 3 4");
    gives("--A=cf32:h,CF64:c,cf32:conj_row", "A", "cf32:conj_row cf64:conj_column cf32:conj_row");
    refuses("--A=f32:h", "A", "has no conjugate");
    refuses("--alpha=(1,x)", "alpha", "`x` is not a finite number");
}

#[test]
fn a_boolean_is_false_only_for_0_and_false() {
    for (flag, expected) in [("", true), ("=true", true), ("=1", true), ("=no", true), ("=0", false), ("=false", false)]
    {
        let line = CommandLine::parse(["profiler", &format!("--append{flag}")]).unwrap();
        assert_eq!(line.flags.report.append, expected, "{flag}");
    }
    gives("--use_pdl=0,1,false,true --use_pdl", "use_pdl", "false true false true true");
}

#[test]
fn repeats_keep_the_last_value_or_join_lists() {
    let line = CommandLine::parse(["profiler", "--seed=1", "--kernels=a,b", "--seed=2", "--kernels=c"]).unwrap();
    assert_eq!((line.flags.data.seed, line.flags.select.kernels.join(" ")), (2, "a b c".into()));
    gives("--m=1,2 --m=3", "m", "1 2 3");
}

#[test]
fn every_alias_works_and_loses_to_the_column_name() {
    let aliases = "problem-size::m=m problem-size::n=n problem-size::k=k epilogue::alpha=alpha epilogue::beta=beta \
        split-k-slices=split_k_slices batch-count=batch_count swizzle-size=swizzle_size threadblock-stages=stages \
        threadblock-shape::m=cta_m threadblock-shape::n=cta_n threadblock-shape::k=cta_k cluster-shape::m=cluster_m \
        cluster-shape::n=cluster_n cluster-shape::k=cluster_k cluster-shape-fallback::m=cluster_m_fallback \
        cluster-shape-fallback::n=cluster_n_fallback cluster-shape-fallback::k=cluster_k_fallback warp-count::m=warps_m \
        warp-count::n=warps_n warp-count::k=warps_k instruction-shape::m=inst_m instruction-shape::n=inst_n \
        instruction-shape::k=inst_k minimum-compute-capability=min_cc maximum-compute-capability=max_cc";
    for (alias, name) in aliases.split(' ').map(|pair| pair.split_once('=').unwrap()) {
        gives(&format!("--{alias}=7"), name, "7");
        gives(&format!("--{name}=8 --{alias}=7"), name, "8");
    }
    gives("--split-k-mode=parallel", "split_k_mode", "parallel");
    gives("--raster-order=H,M,N,along_n", "raster_order", "heuristic along_m along_n along_n");
    gives("--use-pdl=0", "use_pdl", "false");
    gives("--enable-sm90-mixed-dtype-shuffle-test=true", "enable_sm90_mixed_dtype_shuffle_test", "true");
    gives("--runtime-input-datatype::a=e4m3", "runtime_input_datatype_a", "e4m3");
    gives("--runtime-input-datatype::b=invalid", "runtime_input_datatype_b", "invalid");
    gives("--opcode-class=wmma,simt", "op_class", "wmmatensorop simt");
    gives("--accumulator-type=F32", "accum", "f32");
}

#[test]
fn ranges_include_an_end_that_they_hit() {
    gives("--m=1:4", "m", "1 2 3 4");
    gives("--m=8:32:8,5,8:30:8", "m", "8 16 24 32 5 8 16 24");
    gives("--m=64:0:-32,7:7:-1", "m", "64 32 0 7");
    gives("--alpha=0.5:2:1,-1.25,1.23456789", "alpha", "0.5 -1.25 1.23456789");
}

#[test]
fn random_ranges_keep_their_bounds_and_ignore_the_seed() {
    for (spacing, below_256) in [("rand", 0..40), ("randlg2", 160..260)] {
        let drawn = values(&format!("--m={spacing}:5:8192:400:8"), "m").unwrap();
        assert_eq!(drawn, values(&format!("--seed=1 --m={spacing}:5:8192:400:8"), "m").unwrap());
        assert_ne!(drawn, values(&format!("--n={spacing}:5:8192:400:8"), "n").unwrap());
        let drawn: Vec<u64> = drawn.iter().map(|value| value.parse().unwrap()).collect();
        assert!(drawn.len() == 400 && drawn.iter().all(|m| m % 8 == 0 && (8..=8192).contains(m)));
        assert!(below_256.contains(&drawn.iter().filter(|&&m| m < 256).count()), "{spacing}: {drawn:?}");
    }
}

#[test]
fn senseless_values_name_their_flag() {
    refuses("--m=1:8:0", "m", "step of `1:8:0` is zero");
    refuses("--n=8:1", "n", "write 8:1:-1");
    refuses("--k=1:8:-1", "k", "write 1:8:1");
    refuses("--split_k_slices=0", "split_k_slices", "the least is 1");
    refuses("--swizzle_size=0:4", "swizzle_size", "the least is 1");
    refuses("--m=-1", "m", "the least is 0");
    refuses("--m=1.5", "m", "not a whole number");
    refuses("--m=99999999999999999999", "m", "below 2^64");
    refuses("--m=1,,2", "m", "missing");
    refuses("--m=rand:9:15:3:8", "m", "no multiple of 8");
    refuses("--m=rand:1:8:0", "m", "count");
    refuses("--beta=nan", "beta", "finite");
}

#[test]
fn tensors_take_every_spelling() {
    gives(
        "--A=F16:t,bf16:col,fe4m3:n,E5M2:row:128:1,*:column,s8:*,void",
        "A",
        "f16:row bf16:column fe4m3:column fe5m2:row *:column s8 void",
    );
}

#[test]
fn the_earlier_column_varies_faster() {
    let rows = Desk::new().plan("--kernels=KERNEL --beta=0,1 --n=1,2 --m=3,4");
    assert_eq!(column(&rows, "m").concat(), "34343434");
    assert_eq!(column(&rows, "n").concat(), "11221122");
    assert_eq!(column(&rows, "beta").concat(), "00001111");
    assert_eq!(column(&rows, "Problem").concat(), "12345678");
}

#[test]
fn problems_without_a_kernel_keep_their_number() {
    let desk = Desk::new();
    desk.run("--mode=dry --gpu-model=h100 --kernels=KERNEL --A=f64,bf16 --m=8,16 --output=out")
        .succeeds()
        .remarks(&["2 problems had no kernel", "--A=f64"]);
    assert_eq!(column(&desk.rows("out.gemm.csv"), "Problem"), ["3", "4"]);
}

#[test]
fn kernels_run_in_manifest_order_within_a_problem() {
    let gemms = falchion::kernels().iter().filter(|kernel| kernel.instance().kind == falchion::Kind::Gemm);
    let names: Vec<_> = gemms.map(|kernel| kernel.name()).collect();
    assert_eq!(column(&Desk::new().plan("--m=256,512"), "Operation"), [&names[..], &names].concat());
}

#[test]
fn a_sweep_past_ten_million_problems_is_refused_at_once() {
    let desk = Desk::new();
    desk.run("--mode=dry_run --m=1:10000 --n=1:1001").fails(&["10 million", "10000 of --m x 1001 of --n"]);
    desk.run("--mode=dry_run --m=0:18446744073709551615 --n=rand:1:9:9999999999999").fails(&["10 million"]);
    assert_eq!(column(&desk.plan("--kernels=KERNEL --m=1:10000 --n=1:1000 --shard=0/10000000"), "n"), ["1000"]);
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_value_makes_a_parser_panic(
        flag in "m|alpha|A|split_k_slices|dist|shard|tags|sustained",
        value in "(rand:|randlg2:|uniform,|f16:|min:|scale:|[-:,/*.e]|[0-9]{1,3}|18446744073709551615|\\PC){0,7}",
    ) {
        for name in ["m", "alpha", "A", "split_k_slices"] {
            if let Err(message) = values(&format!("--{flag}={}", value.replace(' ', "")), name) {
                prop_assert!(message.contains(&flag), "{}", message);
            }
        }
    }
}
