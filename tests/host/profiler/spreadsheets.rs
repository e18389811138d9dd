//! Numbers as spreadsheets save them, and text that they must leave alone.

use falchion_profiler::argument::whole;
use serde_json::json;

use super::{Desk, column, kernel};

#[test]
fn whole_numbers_may_have_a_point_or_an_exponent() {
    let read = [("1.6E+01", 16), ("4.096e3", 4096), ("1E3", 1000), ("16.00", 16), ("160e-1", 16), ("-2.0", -2)];
    for (word, number) in read.into_iter().chain([("1.8446744073709551615E+19", u64::MAX.into())]) {
        assert_eq!(whole(word).unwrap(), number, "{word}");
    }
    for word in ["1.65E+01", "1.000", "4.096", "1,024", "1e20", "1e99999", "e3", "1e", ".", "1.-0", "inf"] {
        assert!(whole(word).is_err(), "{word}");
    }
}

#[test]
fn a_test_list_takes_decimal_commas_and_exponents() {
    let desk = Desk::new();
    let list = |text: &str| desk.write("tests.csv", text.replace("NAME", kernel().name()));
    for text in [
        "kernel;m;alpha;beta;use_pdl\nNAME;1,6E+01;1,5;\u{2212}0,125;no\n",
        "kernel,m,alpha,beta,use_pdl\nNAME,1.6E+01,\"1,5\",-1.25E-01,FALSE\n",
        "kernel\tm\talpha\tbeta\tuse_pdl\nNAME\t16,00\t1,5\t-0,125\t0\n",
    ] {
        list(text);
        let row = desk.plan("--testlist-file=tests.csv").remove(0);
        assert_eq!(["m", "alpha", "beta", "use_pdl"].map(|name| &row[name]), ["16", "1.5", "-0.125", "false"]);
    }
    list("Kernel Name;Alpha;Batch Count\nNAME;1,125;4\u{a0}096\n");
    let rows = desk.plan("--testlist-file=tests.csv");
    assert_eq!([column(&rows, "alpha"), column(&rows, "batch_count")], [["1.125"], ["4096"]]);
    list("kernel,alpha\nNAME,\"1,125\"\n");
    desk.run("--mode=dry_run --testlist-file=tests.csv").fails(&["tests.csv:2", "`1,125`"]);
    list("kernel,use_pdl\nNAME,FALSCH\n");
    desk.run("--mode=dry_run --testlist-file=tests.csv").fails(&["tests.csv:2", "use_pdl", "`FALSCH`"]);
}

#[test]
fn a_total_is_no_problem() {
    let desk = Desk::new();
    let runs = |last: &str| {
        desk.write("s.csv", format!("group,m,n,k\na,8,64,64\nb,16,64,128\n{last}\n"));
        desk.run("--mode=dry_run --suite=s.csv --A=bf16:row --B=bf16:column --D=bf16:row")
            .succeeds()
            .out
            .matches(": not_run\n")
            .count()
    };
    assert_eq!(["Total,24,128,192", "TOTAL,24,,", "total,8,64,64", "c,24,128,192"].map(runs), [2, 2, 3, 3]);
}

#[test]
fn a_suite_keeps_its_names_and_reads_its_own_output() {
    let desk = Desk::simulated();
    let rows = ["QKV", "+A1", "qkv"].map(|group| format!("{group};1,6E+01;64;6.4e1;BF16:row;bf16:column;bf16:row\n"));
    desk.write("shapes.csv", format!("group;m;n;k;A;B;D\n{}", rows.concat()));
    let ran = desk.run("--suite=shapes.csv --output=out --json-output=out.json").succeeds();
    assert!(ran.out.lines().any(|line| line.split_whitespace().take(2).eq(["QKV", "2/2"])), "{}", ran.out);
    let rows = desk.rows("out.suite.csv");
    assert_eq!([column(&rows, "group"), column(&rows, "m")], [["QKV", "'+A1", "qkv"], ["16"; 3]]);
    assert_eq!(desk.json("out.json")["results"][0]["tags"]["group"], "QKV");
    desk.run("--suite=out.suite.csv --output=again").succeeds();
    assert_eq!(desk.read("again.suite.csv"), desk.read("out.suite.csv"));

    desk.write("layers.csv", "n;h;w;c;k;r;s;alpha\n1;8;8;8;8;3;3;1,5\n");
    let layers = falchion_profiler::suite::read(desk.path("layers.csv")).unwrap();
    assert_eq!(layers.rows[0].work.arguments.get("alpha"), "1.5");
}

#[test]
fn tags_stay_text_and_are_resumed() {
    let desk = Desk::simulated();
    let flags = "--kernels=KERNEL --alpha=-1.5 --tags=a:+A1,b:-1+2,c:'=x,d:-3,e:'quoted',-f:@x --resume";
    let rows = desk.profile(flags);
    let cells = ["a", "b", "c", "d", "e", "'-f", "alpha"].map(|name| &rows[0][name]);
    assert_eq!(cells, ["'+A1", "'-1+2", "''=x", "-3", "'quoted'", "'@x", "-1.5"]);
    desk.steps();
    assert_eq!((desk.profile(flags), desk.steps().len()), (rows, 0));
    desk.run("--merge=out.gemm.csv --json-output=out.json").succeeds();
    let tags = json!({ "a": "+A1", "b": "-1+2", "c": "'=x", "d": "-3", "e": "'quoted'", "-f": "@x" });
    assert_eq!(desk.json("out.json")["results"][0]["tags"], tags);
}

#[test]
fn a_result_file_reads_the_same_with_decimal_commas() {
    let desk = Desk::simulated();
    desk.profile("--kernels=KERNEL --m=16 --alpha=1.5");
    let text = desk.read("out.gemm.csv");
    desk.write("saved.csv", text.replace(',', ";").replace('.', ",").replace(";16;1024;", ";1,6E+01;1024;"));
    desk.run("--merge=saved.csv --output=back").succeeds();
    assert_eq!(desk.read("back.gemm.csv"), text);
}
