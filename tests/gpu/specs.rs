//! Kernels of a user's own spec, held to the same checks as the built ones.

use std::collections::BTreeSet;

use falchion::{Choice, Kernel, jit};
use falchion_profiler::engine::gemm::Case;

use crate::harness::{Result, Rig, Setup, Test};
use crate::kernels::check_kernel;

/// Their epilogue calls every function that an expression may.
static OWN_KERNELS: &[Kernel] = include!(concat!(env!("OUT_DIR"), "/own_spec.rs"));

const CUSTOM_EPILOGUE: &str = "epilogue: {name: soft_cap, per_row: [gain], per_column: [shift], scalars: [limit], \
                               expression: 'limit * tanh((alpha * gain * acc / 64 + shift) / limit) + beta * c'}";

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("spec::from_a_build_script", |rig| check_all(rig, OWN_KERNELS)),
        Test::new("spec::warps_tell_kernels_apart", warps_tell_kernels_apart),
    ];
    for (arch, tile) in [("sm_80", "128x64x32"), ("sm_90a", "128x64x64")] {
        tests.push(Test::new(format!("spec::custom_epilogue_{arch}"), move |rig| custom_epilogue(rig, arch, tile)));
        tests.push(Test::new(format!("spec::odd_tiles_{arch}"), move |rig| odd_tiles(rig, arch)));
    }
    tests
}

/// Compiles one bf16 entry with these further keys.
fn compile(rig: &Rig, arch: &str, keys: &str) -> Result<&'static [Kernel], String> {
    let entry = format!("operation: gemm, arch: {arch}, types: {{a: bf16}}, layouts: {{a: row, b: column}}, {keys}");
    rig.doing(format_args!("compiling {entry}"));
    let compiled = jit::compile_text(&format!("kernels:\n  - {{{entry}}}\n"));
    compiled.map(|compiled| compiled.kernels()).map_err(|error| error.to_string())
}

fn check_all(rig: &Rig, kernels: &'static [Kernel]) -> Result<()> {
    kernels.iter().filter(|kernel| rig.runs_here(kernel)).try_for_each(|kernel| check_kernel(rig, kernel))
}

fn must_compile(rig: &Rig, arch: &str, keys: &str) -> &'static [Kernel] {
    compile(rig, arch, keys).inspect_err(|error| rig.ensure(false, error)).unwrap_or_default()
}

fn custom_epilogue(rig: &Rig, arch: &str, tile: &str) -> Result<()> {
    let kernels = must_compile(rig, arch, &format!("tile: {tile}, {CUSTOM_EPILOGUE}"));
    let Some(kernel) = kernels.iter().find(|kernel| rig.runs_here(kernel)) else { return Ok(()) };
    // The dispatcher finds it by the epilogue's name.
    rig.session.handle().dispatcher_mut().add_kernels(kernels);
    let case = Case { beta: 0.5, ..Case::of_instance(kernel.instance(), [200, 136, 264]) };
    rig.require(&Setup::normal(case), Choice::default())?;
    check_kernel(rig, kernel)
}

/// Each is correct, or is refused with its line and its rule.
fn odd_tiles(rig: &Rig, arch: &str) -> Result<()> {
    let too_large = compile(rig, arch, "tile: 256x256x64, stages: 4").err().unwrap_or_default();
    let says_why = [":2:", "262144", "shared memory"].iter().all(|part| too_large.contains(part));
    rig.ensure(says_why, format_args!("the refusal lacks the line or the need: `{too_large}`"));
    for keys in ["tile: 32x32x96", "tile: 128x32x32, warps: 2x2x1", "tile: 192x24x64, cluster: 1x1x4"] {
        match compile(rig, arch, keys) {
            Ok(kernels) => check_all(rig, kernels)?,
            Err(refusal) => rig.ensure(refusal.contains(":2: kernels[0]: "), &refusal),
        }
    }
    Ok(())
}

fn warps_tell_kernels_apart(rig: &Rig) -> Result<()> {
    let kernels = must_compile(rig, "sm_80", "tile: 128x128x32, warps: [4x4x1, 2x2x1]");
    let names: BTreeSet<_> = kernels.iter().map(Kernel::name).collect();
    rig.ensure(names.len() == 2, format_args!("two kernels were expected, not {names:?}"));
    check_all(rig, kernels)
}
