//! Convolutions. A failure's row is a pixel, counted through the images, or for wgrad a filter.

mod kernels;
mod random;
mod sizes;
mod teams;
mod unfolded;

use falchion::DataType::{Bf16, F16, F32, Tf32};
use falchion::{Choice, ConvKind, ConvMode, Family, Kernel, Kind};
use falchion_profiler::engine::Error;
use falchion_profiler::engine::conv::{Axis, Case};
use falchion_profiler::engine::data::DataOptions;
use falchion_profiler::engine::verify::{Verdict, Verifier, VerifyOptions};

use crate::harness::{Result, Rig, Setup, Test, each_kernel, each_kernel_exactly, random_problems};

const KINDS: &[Kind] = &[Kind::Conv2d, Kind::Conv3d];

pub fn tests() -> Vec<Test> {
    let cases = vec![
        Test::new("conv::case::awkward", awkward),
        Test::new("conv::case::empty", empty),
        Test::new("conv::judge::both_references_pass_falchion", references_pass_falchion),
        Test::new("conv::judge::both_references_pass_cudnn", references_pass_cudnn),
    ];
    let groups =
        [
            each_kernel("conv::kernel", KINDS, |rig, it| {
                if has_teams(it) { teams::check(rig, it) } else { kernels::check(rig, it) }
            }),
            cases,
            sizes::tests(),
            random_problems("conv::random::conv2d", &KINDS[..1], 500, random::problem),
            random_problems("conv::random::conv3d", &KINDS[1..], 500, random::problem),
            teams::tests(),
            unfolded::tests(),
            each_kernel_exactly(KINDS, |rig, it| {
                if has_teams(it) { teams::sanitize(rig, it) } else { kernels::sanitize(rig, it) }
            }),
        ];
    groups.into_iter().flatten().collect()
}

fn has_teams(kernel: &Kernel) -> bool {
    matches!(kernel.instance().family, Family::Direct | Family::Halo)
}

/// A case of the kernel's own pass, types and rank. A 2-D kernel takes the last two axes.
fn case_for(kernel: &Kernel, sizes: [u64; 3], axes: [Axis; 3]) -> Case {
    let instance = kernel.instance();
    let axes = &axes[usize::from(instance.kind == Kind::Conv2d)..];
    let pass = instance.conv_kind.expect("a convolution has a pass");
    Case::new(pass, instance.types.a, sizes, axes).with_types(instance.types)
}

/// The case with all that its pass can fuse, and that stays exact.
fn fused(case: Case) -> Result<Case> {
    let words = if case.pass == ConvKind::Wgrad { "relu" } else { "bias_relu" };
    Case { alpha: 1.25, beta: -0.5, ..case }.with_epilogue(words)
}

/// One channel under a long filter, and the three channels of a network's first layer.
fn awkward(rig: &Rig) -> Result<()> {
    let row = Case::new(ConvKind::Fprop, F32, [1, 1, 1], &[Axis::new(512, 1, 0, 1), Axis::new(512, 40, 20, 1)]);
    let stem = Case::new(ConvKind::Fprop, F16, [2, 3, 64], &[Axis::new(224, 7, 3, 2); 2]);
    for (case, size) in [(row, [512, 513]), (stem, [112, 112])] {
        rig.doing(&case);
        let found = case.shape::<2>().output_size()?;
        rig.ensure(found == size, format_args!("the output is {found:?}"));
        rig.everywhere(&Setup::normal(case.clone()))?;
        ConvKind::ALL.iter().try_for_each(|&pass| rig.everywhere(&Case { pass, ..case.clone() }.into()))?;
    }
    Ok(())
}

/// An empty sum leaves the epilogue, and an empty result nothing.
fn empty(rig: &Rig) -> Result<()> {
    let usual = Axis::new(5, 3, 1, 1);
    let blind = [Axis { input: 0, padding: [2, 2], ..usual }, Axis { forced: Some(0), ..usual }];
    let sizes = [[0, 8, 8], [2, 0, 8], [2, 8, 0]].map(|sizes| (sizes, usual));
    for (sizes, axis) in sizes.into_iter().chain(blind.map(|axis| ([2, 8, 8], axis))) {
        for (&pass, rank) in ConvKind::ALL.iter().flat_map(|pass| [(pass, 2), (pass, 3)]) {
            let case = Case::new(pass, F16, sizes, &[usual, axis, usual][..rank]);
            rig.everywhere(&fused(case.clone())?.into())?;
            rig.everywhere(&case.into())?;
        }
    }
    Ok(())
}

/// Cases that take each of the device reference's paths: tiles, slices and narrow groups.
fn samples() -> Result<Vec<Case>> {
    let axes = [Axis::new(5, 2, 1, 1), Axis::new(21, 3, 1, 2), Axis { dilation: 2, ..Axis::new(30, 3, 2, 1) }];
    let mut cases = Vec::new();
    for &pass in ConvKind::ALL {
        cases.extend([Bf16, Tf32, F32].map(|dtype| Case::new(pass, dtype, [2, 8, 16], &axes[1..])));
        let plain = Case::new(pass, F16, [2, 16, 16], &axes[1..]);
        cases.extend([
            Case { mode: ConvMode::Conv, alpha: 0.5, beta: 2.0, in_place: true, ..plain.clone() },
            Case { groups: 2, ..plain.clone() },
            Case { groups: 8, ..plain },
            Case::new(pass, F16, [1, 8, 8], &axes),
        ]);
    }
    let layer = Case::new(ConvKind::Fprop, F16, [2, 16, 16], &[Axis::new(21, 3, 1, 1); 2]);
    cases.extend([layer.clone().with_epilogue("bias_relu")?, fused(layer)?]);
    Ok(cases)
}

fn both_references() -> VerifyOptions {
    VerifyOptions { verifiers: vec![Verifier::Host, Verifier::Device], ..VerifyOptions::default() }
}

fn references_pass_falchion(rig: &Rig) -> Result<()> {
    for case in samples()? {
        if rig.plan(&case, Choice::default()).is_ok_and(|plan| rig.announce(&case, &plan)) {
            let bench = rig.session.prepare(&case, &DataOptions { copies: Some(1), ..DataOptions::default() })?;
            let found = bench.verify(&bench.falchion(Choice::default())?.0, &both_references())?;
            rig.ensure(found.verdict() == Verdict::Passed, format_args!("{:?}", found.checks));
        }
    }
    Ok(())
}

fn references_pass_cudnn(rig: &Rig) -> Result<()> {
    for case in samples()? {
        rig.doing(&case);
        let bench = rig.session.prepare(&case, &DataOptions { copies: Some(2), ..DataOptions::default() })?;
        match bench.baseline().and_then(|baseline| Ok((bench.verify(&baseline, &both_references())?, baseline))) {
            Ok((found, baseline)) => {
                rig.ensure(found.verdict() == Verdict::Passed, format_args!("{}: {:?}", baseline.name, found.checks));
            }
            Err(Error::Unsupported(why)) if why.contains("was not found") => return Ok(()),
            Err(refusal @ Error::Unsupported(_)) => rig.ensure(false, refusal),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
