//! The tuner in this process, and the kernels that it proposes.

use std::ops::ControlFlow;

use falchion::DataType::Bf16;
use falchion::Layout::{Column, Row};
use falchion::{Choice, Dispatcher, jit};
use falchion_profiler::engine::gemm::{Case, Operand};
use falchion_tuner::__private::Proposer;
use falchion_tuner::{Problem, Tuner, Winners};

use crate::harness::{Result, Rig, Setup, Test};

const SIZES: [usize; 3] = [384, 5376, 2880];

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("tuner::winners_are_saved_loaded_and_right", winners),
        Test::new("tuner::proposed_kernels_are_right", proposals),
    ]
}

fn case(sizes: [usize; 3]) -> Case {
    let [a, b, d] = [Row, Column, Row].map(|layout| Operand::packed(Bf16, layout));
    Case::new(sizes.map(|size| size as u64), a, b, d)
}

fn winners(rig: &Rig) -> Result<()> {
    let mut dispatcher = Dispatcher::new(rig.session.handle().dispatcher().device().clone());
    let layer = Problem::gemm(SIZES, (Bf16, Row), (Bf16, Column), (Bf16, Row));
    let (mut tuner, mut compiled) = (Tuner::new(&dispatcher).new_kernels(4), 0);
    let ran = tuner.run(rig.session.info().ordinal, &[layer.clone(), layer.m_range(17..=32)], |progress| {
        rig.doing("tuning");
        let troubles = progress.outcome().map_or(&[][..], |outcome| outcome.troubles());
        rig.ensure(troubles.is_empty() && progress.remark().is_none(), format_args!("{progress:?}"));
        compiled = progress.compiled_count();
        ControlFlow::Continue(())
    });
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    let path = folder.path().join("app.tuning");
    let loaded = ran
        .and_then(|()| tuner.winners().add_to_files(&path))
        .and_then(|_| Winners::load(&path, &dispatcher)?.apply(&mut dispatcher));
    rig.ensure(loaded.is_ok() && compiled > 0, format_args!("{loaded:?}, with {compiled} new kernels"));
    let entries = tuner.winners().tuning().entries();
    rig.ensure(entries.iter().any(|entry| entry.m() == (384..=384)), "the exact problem has no entry");
    for entry in entries {
        let case = case([entry.m().start().midpoint(*entry.m().end()), SIZES[1], SIZES[2]]);
        let plan = falchion_profiler::engine::Workload::plan(&case, &dispatcher, Choice::default())?;
        rig.ensure(plan.kernel().name() == entry.kernel_name(), format_args!("{plan} does not follow {entry}"));
        rig.require(&Setup::normal(case), plan.choice())?;
    }
    Ok(())
}

/// The first few of a broad search, and the best variation of the dispatcher's pick in each respect.
fn proposals(rig: &Rig) -> Result<()> {
    let (case, dispatcher) = (case(SIZES), rig.session.handle().dispatcher().clone());
    let pick = rig.plan(&case, Choice::default())?;
    let broad = Proposer::default().explore(&case, &dispatcher, &pick);
    let near = Proposer::refine(&case, &dispatcher, &pick, |sketch| sketch != pick.kernel());
    let instances: Vec<_> = broad.iter().take(6).chain(near.iter().take(6)).map(|it| it.instance().clone()).collect();
    rig.doing("compiling proposals");
    let compiled = jit::compile_instances(&instances).map(|compiled| compiled.kernels());
    rig.ensure(compiled.as_ref().is_ok_and(|kernels| !kernels.is_empty()), format_args!("{compiled:?}"));
    for kernel in compiled.unwrap_or_default() {
        rig.require(&case.clone().into(), Choice::default().kernel(kernel))?;
    }
    Ok(())
}
