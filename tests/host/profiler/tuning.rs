//! `--mode=tune` making kernels and covering ranges on a simulated GPU, and suites that follow its files.

use falchion::{DataType, Device, Dispatcher, Gemm, Layout, Matrix, MatrixMut, Shape, Tuning, jit};

use super::{Desk, column};

const TUNE: &str = "--mode=tune --A=bf16:row --B=bf16:column --D=bf16:row --n=5376 --k=2880 --tuning-file=app.tuning";
const SUITE: &str = "m,n,k,A,B,D\n384,5376,2880,bf16:row,bf16:column,bf16:row\n";

fn layer(m: usize) -> Gemm<'static> {
    Gemm::new(
        Matrix::placeholder(DataType::Bf16, Shape::new(m, 2880, Layout::Row)),
        Matrix::placeholder(DataType::Bf16, Shape::new(2880, 5376, Layout::Column)),
        MatrixMut::placeholder(DataType::Bf16, Shape::new(m, 5376, Layout::Row)),
    )
}

fn tuning(desk: &Desk) -> Tuning {
    Tuning::load(desk.path("app.tuning")).unwrap()
}

#[test]
fn a_new_kernel_wins_and_is_loaded_with_its_tuning() {
    let desk = Desk::simulated().with("MODEL", "new");
    desk.run(&format!("{TUNE} --m=384 --new-kernels=2")).succeeds().prints(&[
        "Tuned 1 of 1 problem, with 2 new kernels",
        "'app.winners.yaml' is a spec of 1 kernel",
        "won 1",
    ]);
    let tuning = tuning(&desk);
    let [new, built] = tuning.entries()[0].kernel_names().collect::<Vec<_>>()[..] else { panic!("{tuning}") };

    let mut dispatcher = Dispatcher::new(Device::h100());
    assert!(dispatcher.kernel(new).is_none());
    dispatcher.set_tuning(tuning.clone()).unwrap();
    assert_eq!(dispatcher.plan(&layer(384)).unwrap().kernel().name(), built);
    dispatcher.add_kernels(jit::compile_file(desk.path("app.winners.yaml")).unwrap().kernels());
    assert_eq!(dispatcher.plan(&layer(384)).unwrap().kernel().name(), new);

    // The simulated worker times what its own dispatcher picks.
    desk.write("shapes.csv", SUITE);
    let suite = "--suite=shapes.csv --tuning-file=app.tuning --output=run";
    desk.run(suite).succeeds();
    let rows = desk.rows("run.suite.csv");
    assert_eq!(column(&rows, "kernel"), [new]);
    assert!((rows[0]["falchion_us"].parse::<f64>().unwrap() - tuning.entries()[0].time_us().unwrap()).abs() < 0.01);

    // The winner defends its entry against a run that proposes less.
    desk.run(&format!("{TUNE} --m=384 --new-kernels=1")).succeeds();
    assert!(self::tuning(&desk).entries()[0].time_us() <= tuning.entries()[0].time_us());

    std::fs::rename(desk.path("app.winners.yaml"), desk.path("moved.yaml")).unwrap();
    desk.run(suite).succeeds().remarks(&["built kernels stand in", "app.winners.yaml"]);
    assert_eq!(column(&desk.rows("run.suite.csv"), "kernel"), [built]);
    desk.run(&format!("{suite} --winners-spec=moved.yaml")).succeeds();
    assert!(Dispatcher::new(Device::h100()).kernel(&desk.rows("run.suite.csv")[0]["kernel"]).is_none());

    // A new kernel that is wrong never wins.
    let wrong = Desk::simulated().with("MODEL", "new").with("WRONG", new);
    wrong.run(&format!("{TUNE} --m=384 --new-kernels=2")).fails(&["wrong result"]).prints(&[new, "Tuned 1 of 1"]);
    assert_ne!(self::tuning(&wrong).entries()[0].kernel_name(), new);
}

#[test]
fn without_nvrtc_it_tunes_among_the_built_kernels_and_says_so() {
    let desk = Desk::simulated();
    Desk::finish(desk.command(&format!("{TUNE} --m=384")).env("FALCHION_NVRTC", desk.path("absent")))
        .succeeds()
        .remarks(&["tunes among the built ones", "FALCHION_NVRTC"])
        .prints(&["Tuned 1 of 1 problem\n"]);
    assert!(desk.read("app.tuning").starts_with("falchion tuning 2\n"));
    Dispatcher::new(Device::h100()).set_tuning(tuning(&desk)).unwrap();
}

#[test]
fn selecting_kernels_makes_none() {
    let desk = Desk::simulated().with("MODEL", "new");
    for selection in ["--kernels=KERNEL", "--cta_m=128"] {
        desk.run(&format!("{TUNE} --m=384 {selection}")).succeeds().prints(&["Tuned 1 of 1 problem\n"]);
    }
}

#[test]
fn a_range_gets_an_entry_for_each_piece() {
    let desk = Desk::simulated();
    desk.run(&format!("{TUNE} --m-range=1-70,200 --kernels=KERNEL"))
        .succeeds()
        .prints(&["for m=17-32", "Tuned 5 of 5"]);
    let tuning = tuning(&desk);
    let covered: Vec<_> = tuning.entries().iter().map(|entry| entry.m()).collect();
    assert_eq!(covered, [1..=16, 17..=32, 33..=64, 65..=70, 200..=200]);
    assert!((1..=70).all(|m| tuning.get(&layer(m)).is_some()) && tuning.get(&layer(71)).is_none());
    assert!(!tuning.entries()[0].to_string().contains("band="), "the order of tiles is left to the library");
    let verified = desk.steps().into_iter().filter(|step| step["step"] == "launch" && !step["verify"].is_null());
    let mut sizes: Vec<_> = verified.map(|step| step["case"]["m"].as_u64().unwrap()).collect();
    sizes.dedup();
    assert_eq!(sizes, [16, 1, 32, 17, 64, 33, 70, 65, 200]);

    // Rows that differ only in m are one problem.
    desk.write("shapes.csv", format!("{SUITE}{}", SUITE.lines().nth(1).unwrap().replace("384", "9")));
    desk.run("--mode=tune --suite=shapes.csv --m-range=1-32 --kernels=KERNEL").succeeds().prints(&["Tuned 2 of 2"]);
}

#[test]
fn a_spent_budget_leaves_the_files_as_they_were() {
    let desk = Desk::simulated();
    desk.run(&format!("{TUNE} --m=384 --kernels=KERNEL")).succeeds();
    let before = [desk.read("app.tuning"), desk.read("app.winners.yaml")];
    desk.run(&format!("{TUNE} --m=64,128 --time-budget=1e-12"))
        .succeeds()
        .remarks(&["budget is spent, with 2 of 2 problems not reached"])
        .prints(&["Tuned 0 of 2"]);
    assert_eq!([desk.read("app.tuning"), desk.read("app.winners.yaml")], before);
}

#[test]
fn bad_options_name_their_way_out() {
    let desk = Desk::simulated();
    desk.write("shapes.csv", SUITE);
    for (flags, said) in [
        ("--mode=tune --m-range=64-1", "such as 1-256"),
        ("--mode=tune --m-range=0-8", "such as 1-256"),
        ("--mode=tune --m-range=1-9000000000", "within 1 to 2000000000"),
        ("--mode=tune --m-range=1-8 --m=16", "takes the place of --m"),
        ("--mode=tune --time-budget=0", "above 0"),
        ("--mode=tune --new-kernels=-1", "--new-kernels"),
        ("--m-range=1-8", "add --mode=tune"),
        ("--suite=shapes.csv --time-budget=5", "add --mode=tune"),
        ("--suite=shapes.csv --tuning-file=absent", "cannot read absent"),
        ("--suite=shapes.csv --tuning-file=shapes.csv", "make one with --mode=tune"),
        ("--suite=shapes.csv --tuning-file=app --winners-spec=absent", "no file absent"),
        ("--mode=tune --suite=shapes.csv --winners-spec=shapes.csv", "shapes.csv:1"),
    ] {
        desk.run(flags).fails(&[said]);
    }
    assert_eq!((desk.read("shapes.csv"), std::fs::read_dir(desk.path("")).unwrap().count()), (SUITE.into(), 1));
}

#[test]
fn the_winners_spec_is_beside_the_tuning_and_is_no_input() {
    let (desk, tune) = (Desk::simulated(), "--mode=tune --kernels=KERNEL --m=64 --n=64 --k=64");
    desk.run(&format!("{tune} --output=shared --tuning-file=app.tuning")).succeeds();
    assert!(!desk.path("shared.winners.yaml").exists());
    let spec = desk.read("app.winners.yaml");
    desk.run(&format!("{tune} --spec=app.winners.yaml --winners-spec=app.winners.yaml")).fails(&["among the specs"]);
    assert_eq!(desk.read("app.winners.yaml"), spec);
}
