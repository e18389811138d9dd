//! Kernel lists and test lists, as people really save them.

use super::{Desk, column, first_kernels};

/// The same text with other line ends, marks, blank lines, padding and letter case.
fn variants(text: &str) -> Vec<Vec<u8>> {
    let texts = [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        format!("\n\n{}", text.replace('\n', "\n\n \n")),
        text.replace(',', " ,\t").replace('\n', "  \n "),
        text.to_uppercase(),
        text.trim_end().into(),
    ];
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    texts.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

#[test]
fn a_kernel_list_reads_the_same_however_it_was_saved() {
    let (desk, names) = (Desk::new(), first_kernels(2));
    for content in variants(&format!("{}\n{}\n", names[1], names[0])) {
        desk.write("list.txt", content);
        assert_eq!(column(&desk.plan("--kernels-file=list.txt"), "Operation"), names);
    }
    desk.write("list.txt", "\n \n");
    desk.run("--mode=dry_run --kernels-file=list.txt").fails(&["list.txt is blank"]);
    desk.run("--mode=dry_run --kernels-file=absent.txt").fails(&["cannot read absent.txt"]);
}

#[test]
fn a_test_list_reads_the_same_however_it_was_saved() {
    let (desk, names) = (Desk::new(), first_kernels(2));
    let text = format!(
        "operation_name,m,problem-size::n,beta,raster_order\n{},64,128,0.5,M\n{},256,,0,\n",
        names[1], names[0]
    );
    desk.write("tests.csv", &text);
    let rows = desk.plan("--testlist-file=tests.csv");
    let cells = ["Operation", "m", "n", "beta", "raster_order"].map(|name| column(&rows, name));
    assert_eq!(cells, [[names[1], names[0]], ["64", "256"], ["128", "1024"], ["0.5", "0"], ["along_m", "heuristic"]]);
    let tables = [
        text.replace(',', ";"),
        text.replace(',', "\t"),
        format!("Kernels to try, by name\n\n{text}"),
        format!("Kernels to try;;;;\n;;;;\n{}", text.replace(',', ";")),
        text.replace('\n', ",,\n"),
        text.replace(",256,", ",256.0,"),
        text.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect(),
        text.replace("64,128", "\"64\",\"128\""),
    ];
    for content in variants(&text).into_iter().chain(tables.map(String::into_bytes)) {
        desk.write("tests.csv", &content);
        assert_eq!(desk.plan("--testlist-file=tests.csv"), rows, "{}", String::from_utf8_lossy(&content));
    }
}

#[test]
fn a_test_list_replaces_the_sweep_unless_there_is_a_kernel_list() {
    let (desk, names) = (Desk::new(), first_kernels(2));
    desk.write("tests.csv", format!("operation_name,m,estimated_runtime\n{},64,0.1\n", names[0]));
    desk.write("list.txt", names[1]);
    let run =
        |flags| desk.run(&format!("--mode=dry_run --output=out --testlist-file=tests.csv --m=1,2 {flags}")).succeeds();
    run("").remarks(&["--m does nothing", "`estimated_runtime` does nothing"]);
    assert_eq!(column(&desk.rows("out.gemm.csv"), "m"), ["64"]);
    run("--kernels-file=list.txt").remarks(&["--testlist-file does nothing"]);
    assert_eq!(column(&desk.rows("out.gemm.csv"), "Operation"), [names[1]; 2]);
}

#[test]
fn an_ambiguous_test_list_is_refused_with_its_cause() {
    let (desk, name) = (Desk::new(), first_kernels(1)[0]);
    let cases: [(&str, &[&str]); 9] = [
        ("NAME,64\n", &["found no header"]),
        ("m,n\n64,64\n", &["no column names the kernel"]),
        ("kernel,m\n", &["no rows"]),
        ("kernel,m,M\nNAME,1,2\n", &["tests.csv:1", "two columns are named `M`"]),
        ("kernel,m\n\n\nNAME,1,024\n", &["tests.csv:4", "3 cells", "header has 2"]),
        ("kernel;m\nNAME;1,024\n", &["tests.csv:2", "column `m`", "`1,024` is not a whole number"]),
        ("kernel;alpha\nNAME;1.000,5\n", &["tests.csv:2", "write it like 0.5"]),
        ("kernel,batch_cuont\nNAME,2\n", &["did you mean `batch_count`?"]),
        ("kernel,m\nNAMEx,64\n", &["tests.csv:2", "no kernel is named", "did you mean"]),
    ];
    for (text, parts) in cases {
        desk.write("tests.csv", text.replace("NAME", name));
        desk.run("--mode=dry_run --testlist-file=tests.csv").fails(parts);
    }
}

#[test]
fn appending_spares_a_json_file_with_results() {
    let (desk, flags) = (Desk::simulated(), "--kernels=KERNEL --append --output=out --json-output=out.json");
    desk.run(flags).succeeds();
    let before = desk.read("out.json");
    desk.run(flags).fails(&["would replace the JSON"]);
    assert_eq!(desk.read("out.json"), before);
}
