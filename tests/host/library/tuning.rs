//! Tuning files: their text, their effect on plans, and their replacement.

use std::fs;

use falchion::{Activation, Choice, Device, Dispatcher, Error, Gemm, Raster, Split, Tuning};
use proptest::prelude::*;

use super::{assert_mentions, bf16_kernel, column, gemm, h100, input, output, row, seeded};

/// Every later release must read this.
const VERSION_1: &str = include_str!("version-1.tuning");

fn winner() -> Choice {
    Choice::default().kernel(bf16_kernel()).split(Split::Serial(3)).raster(Raster::AlongM).band(2)
}

fn problem() -> Gemm<'static> {
    gemm(4096, 4096, 4096)
}

fn tuning_of(problem: &Gemm<'_>, choice: Choice) -> Tuning {
    let mut tuning = Tuning::new(&Device::h100());
    tuning.record(problem, choice, 12.34567).unwrap();
    tuning
}

fn following(tuning: Tuning) -> Dispatcher {
    let mut dispatcher = h100();
    dispatcher.set_tuning(tuning).unwrap();
    dispatcher
}

fn refusal(text: &str) -> Error {
    let error = text.parse::<Tuning>().unwrap_err();
    assert!(matches!(error, Error::Tuning(_)));
    error
}

#[test]
fn a_recorded_winner_is_written_read_and_followed() {
    let text = tuning_of(&problem(), winner()).to_string();
    let expected = format!(
        "falchion tuning 2\ngpu NVIDIA H100 80GB HBM3\n\n\
         gemm m=4096 n=4096 k=4096 a=bf16:row b=bf16:column d=bf16:row accum=f32 -> \
         kernel={} split=serial:3 raster=along_m band=2 time_us=12.346\n",
        bf16_kernel().name()
    );
    assert_eq!(text, expected);
    let dispatcher = following(text.parse().unwrap());
    assert_eq!(dispatcher.plan(&problem()).unwrap().choice(), winner());
    assert_eq!(dispatcher.tuning().unwrap().get(&problem()).unwrap().time_us(), Some(12.346));
    let untuned = gemm(777, 4096, 4096);
    assert_eq!(dispatcher.plan(&untuned).unwrap().choice(), h100().plan(&untuned).unwrap().choice());
}

#[test]
fn an_entry_serves_padded_strides_and_built_in_epilogues() {
    let mut tuning = tuning_of(&problem(), winner());
    let padded = |elements| {
        let a = input(row(4096, 4096).leading_dimension(elements));
        Gemm::new(a, input(column(4096, 4096)), output(row(4096, 4096)))
    };
    assert!(tuning.get(&padded(4104)).is_some());
    assert!(tuning.get(&padded(4097)).is_none());
    assert!(tuning.get(&problem().custom("mine")).is_none());
    let fused = problem().accumulate(1.0).activation(Activation::Gelu);
    assert_eq!(tuning.get(&fused).unwrap().time_us(), Some(12.346));
    for (other, time_us) in [(&fused, 20.0), (&padded(4097), 30.0), (&problem().custom("Mine"), 40.0)] {
        tuning.record(other, winner(), time_us).unwrap();
        assert_eq!(tuning.get(other).unwrap().time_us(), Some(time_us));
    }
    assert_eq!(tuning.get(&problem()).unwrap().time_us(), Some(12.346));
    assert_eq!(tuning.to_string().parse(), Ok(tuning));
}

#[test]
fn the_narrowest_range_that_holds_m_serves() {
    let (mut tuning, layer) = (Tuning::new(&Device::h100()), |m| gemm(m, 4096, 4096));
    for (m, time_us) in [(1..=512, 1.0), (17..=32, 2.0), (20..=20, 3.0), (25..=40, 4.0)] {
        tuning.record_range(&layer(*m.end()), m, winner(), time_us).unwrap();
    }
    let text = tuning.to_string();
    assert!(text.starts_with("falchion tuning 2\n") && text.contains("gemm m=17-32 n=4096"), "{text}");
    assert_eq!(text.replace("17-32", " 17 – 32").parse(), Ok(tuning.clone()));
    let served = |tuning: &Tuning, m| tuning.get(&layer(m)).and_then(|entry| entry.time_us()).unwrap_or(0.0);
    assert_eq!([1, 16, 17, 20, 24, 25, 41, 512, 513].map(|m| served(&tuning, m)), [1., 1., 2., 3., 2., 4., 1., 1., 0.]);
    assert_eq!(tuning.get(&layer(18).activation(Activation::Relu)).unwrap().m(), 17..=32);
    assert!(tuning.get(&gemm(18, 4096, 2048)).is_none());
    assert_eq!(following(tuning.clone()).plan(&layer(300)).unwrap().choice().split, winner().split);
    assert_mentions(&tuning.record_range(&layer(8), 9..=16, winner(), 1.0).unwrap_err(), &["`m`", "9..=16", "8"]);
    tuning.retain(|entry| entry.m() != (1..=512));
    assert_eq!([1, 17, 40].map(|m| served(&tuning, m)), [0.0, 2.0, 4.0]);
}

#[test]
fn a_program_that_lacks_a_winner_follows_its_fallback() {
    let own: &[falchion::Kernel] = include!(concat!(env!("OUT_DIR"), "/own_spec.rs"));
    let runs = |kernel| h100().plan(&problem().choice(Choice::default().kernel(kernel))).is_ok();
    let new = own.iter().find(|kernel| h100().kernel(kernel.name()).is_none() && runs(kernel)).unwrap();
    let mut tuning = tuning_of(&problem(), Choice::default().kernel(new));
    tuning.fall_back_on(&tuning_of(&problem(), winner()));
    let text = tuning.to_string();
    assert!(text.starts_with("falchion tuning 2\n") && text.contains("time_us=12.346 else kernel="), "{text}");
    let mut dispatcher = following(text.parse().unwrap());
    assert_eq!(dispatcher.plan(&problem()).unwrap().choice(), winner());
    dispatcher.add_kernels(own);
    assert_eq!(dispatcher.plan(&problem()).unwrap().kernel(), new);
    let neither = text.replace(bf16_kernel().name(), "gemm_gone").parse().unwrap();
    assert_mentions(&h100().set_tuning(neither).unwrap_err(), &[new.name(), "add_kernels"]);
}

#[test]
fn the_spec_beside_a_file_has_its_winners_and_no_others() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.tuning");
    let spec = Tuning::spec_beside(&path);
    assert_eq!(
        [&spec, &Tuning::spec_beside("v1.2")],
        [&folder.path().join("app.winners.yaml"), &"v1.2.winners.yaml".into()]
    );
    let own: &[falchion::Kernel] = include!(concat!(env!("OUT_DIR"), "/own_spec.rs"));
    let new = own.iter().find(|kernel| h100().kernel(kernel.name()).is_none()).unwrap();
    let add = |m, kernel, known: &[_]| {
        tuning_of(&gemm(m, 64, 64), Choice::default().kernel(kernel)).add_to_files(&path, &spec, known).unwrap();
        falchion_generator::Spec::read(&spec).unwrap().instances().to_vec()
    };
    assert_eq!(add(1, new, &[new]), [new.instance().clone()]);
    assert!(add(2, bf16_kernel(), &[]).contains(new.instance()), "only the spec still describes it");
    let compiled = Tuning::load(&path).unwrap().compile_winners(&spec, |name| h100().kernel(name).is_some());
    assert_eq!(compiled.unwrap(), std::slice::from_ref(new));
    assert_eq!(add(1, bf16_kernel(), &[]), [bf16_kernel().instance().clone()]);

    let (before, other) = (fs::read(&path).unwrap(), tuning_of(&problem(), winner()));
    fs::write(&spec, "my notes").unwrap();
    assert_mentions(&other.add_to_files(&path, &spec, &[]).unwrap_err(), &["app.winners.yaml:1"]);
    assert_mentions(&other.add_to_files(&path, &path, &[]).unwrap_err(), &["two files"]);
    assert_eq!((fs::read(&path).unwrap(), fs::read(&spec).unwrap()), (before, b"my notes".into()));
}

#[test]
fn the_callers_pins_win() {
    let dispatcher = following(tuning_of(&problem(), winner()));
    let planned = |choice| dispatcher.plan(&problem().choice(choice)).unwrap().choice();
    assert_eq!(planned(Choice::default().split(Split::None)), winner().split(Split::None));
    assert_eq!(planned(Choice::default().dependent_launch(false)), winner().dependent_launch(false));
    assert_eq!(planned(Choice::default().kernel(bf16_kernel())), winner());

    let mut dispatcher = dispatcher.clone();
    dispatcher.add_kernels(include!(concat!(env!("OUT_DIR"), "/own_spec.rs")));
    let mut others = dispatcher.candidates(&problem()).unwrap().into_iter();
    let other = others.find(|other| other.kernel() != bf16_kernel()).unwrap();
    let pinned = problem().choice(Choice::default().kernel(other.kernel()));
    assert_eq!(dispatcher.plan(&pinned).unwrap().choice(), other.plans()[0].choice());
}

#[test]
fn an_entry_that_no_longer_plans_is_passed_over() {
    let unfit = falchion::kernels().iter().find(|kernel| kernel.instance().types.a != falchion::DataType::Bf16);
    let dispatcher = following(tuning_of(&problem(), winner().kernel(unfit.unwrap())));
    assert_eq!(dispatcher.plan(&problem()).unwrap().choice(), h100().plan(&problem()).unwrap().choice());
}

#[test]
fn another_gpu_is_reported() {
    let mut dispatcher = Dispatcher::new(Device::h200());
    let error = dispatcher.set_tuning(tuning_of(&problem(), winner())).unwrap_err();
    assert_mentions(&error, &["NVIDIA H100 80GB HBM3", "NVIDIA H200"]);
    assert!(dispatcher.tuning().is_none());
}

#[test]
fn a_kernel_that_was_not_built_is_reported() {
    let mut dispatcher = h100();
    let naming = |name: &str| -> Tuning {
        tuning_of(&problem(), winner()).to_string().replace(bf16_kernel().name(), name).parse().unwrap()
    };
    assert_mentions(&dispatcher.set_tuning(naming("gemm_gone")).unwrap_err(), &["gemm_gone", "add_kernels"]);
    if let Some((_, offer)) = falchion::offers().find(|(_, offer)| h100().kernel(&offer.to_string()).is_none()) {
        assert_mentions(&dispatcher.set_tuning(naming(&offer.to_string())).unwrap_err(), &["cargo feature `"]);
    }
    let mut tuning = naming("gemm_gone");
    tuning.record(&gemm(64, 64, 64), winner(), 1.0).unwrap();
    tuning.retain(|entry| dispatcher.kernel(entry.kernel_name()).is_some());
    assert_eq!((tuning.get(&problem()), tuning.get(&gemm(64, 64, 64)).is_some()), (None, true));
    dispatcher.set_tuning(tuning).unwrap();
}

#[test]
fn only_a_timed_kernel_is_recorded() {
    let mut tuning = Tuning::new(&Device::h100());
    assert_mentions(&tuning.record(&problem(), Choice::default(), 1.0).unwrap_err(), &["`choice`"]);
    assert_mentions(&tuning.record(&problem(), winner(), f64::NAN).unwrap_err(), &["`time_us`"]);
    assert_mentions(&tuning.record(&problem(), winner().band(0), 1.0).unwrap_err(), &["`band`"]);
    assert_mentions(&tuning.record(&problem().custom("my own"), winner(), 1.0).unwrap_err(), &["`custom`"]);
    assert!(tuning.entries().is_empty());
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let lines = |text: &str| text.parse::<Tuning>().unwrap().entries().iter().map(ToString::to_string).collect();
    assert_eq!(VERSION_1.parse::<Tuning>().unwrap().to_string(), VERSION_1.replace("tuning 1", "tuning 2"));
    let clean: Vec<_> = lines(VERSION_1);
    assert_eq!(clean.len(), 4);
    for variant in [
        VERSION_1.replace('\n', "\r\n"),
        VERSION_1.replace('\n', "\r"),
        format!("\u{feff}{VERSION_1}"),
        format!("\n \n{}", VERSION_1.replace('\n', " \t\n\n  ")),
        VERSION_1.trim_end().into(),
        VERSION_1.to_uppercase(),
        VERSION_1.replace(' ', "\u{a0}\t"),
        VERSION_1.replace('=', " = ").replace(':', ": "),
        VERSION_1.replace(" -> ", "->").replace('\n', " # why\n"),
        VERSION_1.repeat(2),
    ] {
        assert_eq!(lines(&variant), clean, "{variant}");
    }
}

#[test]
fn mistakes_give_the_line_and_the_way_out() {
    assert_mentions(&refusal("falchion tuning 3\nsomething else"), &[":1:", "version 3", "version 2", "upgrade"]);
    assert_mentions(&refusal(""), &["falchion tuning 1"]);
    assert_mentions(&refusal("kernels:\n"), &["falchion tuning 1"]);
    assert_mentions(&refusal("falchion tuning 1\n"), &["GPU is not named"]);
    assert_mentions(&refusal(&format!("{VERSION_1}gpu NVIDIA L4")), &["NVIDIA H200", "each GPU"]);
    assert_mentions(&refusal(&format!("{VERSION_1}{}", "x".repeat(5000))), &["4096 bytes"]);
    let with = |old, new| refusal(&VERSION_1.replacen(old, new, 1));
    assert_mentions(&with("m=16", "m=-16"), &[":5:", "`m=-16`"]);
    assert_mentions(&with("m=16", "m=1..16"), &[":5:", "such as 17-32"]);
    assert_mentions(&with("m=16", "m=32-17"), &[":5:", "write 17-32"]);
    assert_mentions(&with("n=6144", "n=1-6144"), &[":5:", "`n=1-6144`"]);
    assert_mentions(&with("band=1", "band=1 else"), &[":5:", "`kernel=` is missing"]);
    assert_mentions(&with("m=16", "m=16 m=17"), &[":5:", "twice"]);
    assert_mentions(&with("m=16", "m=512"), &[":6:", "another entry"]);
    assert_mentions(&with(" n=6144", ""), &["`n=` is missing"]);
    assert_mentions(&with("bf16:row", "bf17:row"), &["bf17", "bf16"]);
    assert_mentions(&with("band=1", "bands=1"), &["`bands`", "band,"]);
    assert_mentions(&with("band=1", "band=0"), &["`band=0`"]);
    assert_mentions(&with("time_us=19.5", "time_us=19,5"), &["12.5"]);
    assert_mentions(&with("gemm m", "conv9d m"), &["conv9d", "gemm"]);
    assert_mentions(&with(" -> ", " "), &["`->`"]);
}

#[test]
fn a_second_run_adds_to_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("new/app.tuning");
    let first = tuning_of(&problem(), winner()).add_to_file(&path).unwrap();
    fs::write(&path, first.to_string().replacen("gemm m", "# The square one.\ngemm m", 1)).unwrap();
    let mut second = tuning_of(&gemm(64, 64, 64), winner());
    second.record(&problem(), winner().band(4), 9.0).unwrap();
    let all = second.add_to_file(&path).unwrap();
    assert_eq!(Tuning::load(&path).unwrap(), all);
    assert_eq!((all.entries().len(), all.get(&problem()).unwrap().time_us()), (2, Some(9.0)));
    assert!(fs::read_to_string(&path).unwrap().contains("# The square one.\ngemm m=4096"));
    assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 1);
}

#[test]
fn a_file_that_cannot_be_added_to_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, tuning) = (folder.path().join("app.tuning"), tuning_of(&problem(), winner()));
    assert_mentions(&Tuning::load(&path).unwrap_err(), &["cannot read", "app.tuning"]);
    for (text, reason) in [(VERSION_1, "NVIDIA H200"), ("falchion tuning 3", "version 3"), ("notes", "app.tuning:1")] {
        fs::write(&path, text).unwrap();
        assert_mentions(&tuning.add_to_file(&path).unwrap_err(), &[reason]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
    assert_mentions(&tuning.add_to_file(path.join("inside")).unwrap_err(), &["cannot write"]);
    fs::File::create(&path).unwrap().set_len(65 << 20).unwrap();
    assert_mentions(&Tuning::load(&path).unwrap_err(), &["64 MiB"]);
}

#[cfg(unix)]
#[test]
fn runs_at_the_same_time_lose_nothing_and_readers_see_whole_files() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("app.tuning"), folder.path().join("link"));
    Tuning::new(&Device::h100()).add_to_file(&path).unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    std::thread::scope(|scope| {
        for m in 1..=8 {
            let (path, link) = (&path, &link);
            scope.spawn(move || {
                tuning_of(&gemm(m, 64, 64), winner()).add_to_file(link).unwrap();
                assert!(Tuning::load(path).unwrap().get(&gemm(m, 64, 64)).is_some());
            });
        }
    });
    assert_eq!((Tuning::load(&path).unwrap().entries().len(), link.is_symlink()), (8, true));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_damaged_file_is_refused_or_reads_back_the_same(
        edits in prop::collection::vec((0..VERSION_1.len(), 0..4_usize, "[-=:>#0-9a-e \n\r\u{feff}é]{0,3}"), 1..4),
    ) {
        let mut text: Vec<_> = VERSION_1.chars().collect();
        for (at, length, new) in edits {
            text.splice(at.min(text.len())..(at + length).min(text.len()), new.chars());
        }
        if let Ok(tuning) = String::from_iter(text).parse::<Tuning>() {
            prop_assert_eq!(tuning.to_string().parse(), Ok(tuning));
        }
    }
}
