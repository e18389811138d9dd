//! A user's own spec, from a build script and at run time.

use falchion::{Kernel, jit};

use super::{assert_mentions, entry, parse};

const SPEC: &str = include_str!("own_spec.yaml");
static BUILT: &[Kernel] = include!(concat!(env!("OUT_DIR"), "/own_spec.rs"));

#[test]
fn a_build_script_registers_exactly_the_specs_instances() {
    let instances: Vec<_> = BUILT.iter().map(|kernel| kernel.instance().clone()).collect();
    assert_eq!(instances, parse(SPEC).instances());
    assert!(instances[1].epilogue.is_some());
    assert!(BUILT.iter().all(|kernel| kernel.name() == kernel.instance().to_string() && kernel.registers() > 0));
}

#[test]
fn jit_gives_what_a_build_script_gives_and_leaks_it_once() {
    let describe =
        |kernel: &Kernel| (kernel.name(), kernel.instance().clone(), kernel.registers(), kernel.smem_bytes());
    let first = jit::compile_text(SPEC).unwrap();
    assert!(first.kernels().iter().map(describe).eq(BUILT.iter().map(describe)));
    assert_eq!(first.dropped().iter().map(|dropped| dropped.rule).collect::<Vec<_>>(), ["tile height"; 2]);

    let again = jit::compile_text(&format!("# The same instances.\n{SPEC}")).unwrap();
    assert!(std::ptr::eq(first.kernels(), again.kernels()));
    let subset = jit::compile_text(&entry(&["tile: 64x16x64", "stages: 2"])).unwrap();
    assert!(std::ptr::eq(subset.kernels()[0].name(), first.kernels()[0].name()));
}

#[test]
fn jit_reports_mistakes() {
    assert_mentions(&jit::compile_text(&entry(&["tile: 32x16x64"])).unwrap_err().to_string(), &["<spec>:6: "]);
    assert_mentions(&jit::compile_file("absent.yaml").unwrap_err().to_string(), &["cannot read absent.yaml"]);
}

#[test]
fn every_built_kernel_is_offered_by_a_feature() {
    let features = include_str!("../../../library/Cargo.toml");
    assert!(falchion::offers().count() > 0);
    assert!(falchion::offers().all(|(feature, _)| features.contains(&format!("\n{feature} = ["))));
    for kernel in falchion::kernels() {
        assert!(falchion::offers().any(|(_, instance)| instance == kernel.instance()), "{kernel:?}");
    }
}
