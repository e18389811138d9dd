//! The tuner as a library: its proposals, its ranges, and its runs on a venue where plans take what the model says.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::rc::Rc;

use falchion::DataType::Bf16;
use falchion::Layout::{Column, Row};
use falchion::{Choice, Device, Dispatcher, Kernel, Plan};
use falchion_generator::Spec;
use falchion_tuner::__private::{Proposer, Sample, Task, Venue, pieces};
use falchion_tuner::arena::{Arena, Entrant, Trouble};
use falchion_tuner::engine::Workload;
use falchion_tuner::engine::gemm::{Case, Operand};
use falchion_tuner::engine::measure::{Glance, Method, Timing};
use falchion_tuner::engine::verify::{Check, Verdict, Verification, Verifier};
use falchion_tuner::{Error, Problem, Tuner, Winners};
use proptest::prelude::*;

use crate::library::seeded;

fn h100() -> Dispatcher {
    Dispatcher::new(Device::h100())
}

fn case(sizes: [u64; 3]) -> Case {
    Case::new(sizes, Operand::packed(Bf16, Row), Operand::packed(Bf16, Column), Operand::packed(Bf16, Row))
}

/// Every plan passes, and takes the cost model's time.
struct Modelled(Dispatcher);

struct ModelledArena<'a>(&'a mut Dispatcher, Rc<dyn Workload>);

impl Venue for Modelled {
    fn open<'a>(&'a mut self, _: &Task, sample: &Sample) -> Result<Box<dyn Arena + 'a>, Trouble> {
        Ok(Box::new(ModelledArena(&mut self.0, sample.workload.clone())))
    }
}

impl ModelledArena<'_> {
    fn time_us(&self, entrant: &Entrant) -> f64 {
        let Entrant::Kernel { name, launch } = entrant else { panic!("{entrant:?} is not pinned") };
        self.1.plan(self.0, launch.choice().kernel(self.0.kernel(name).unwrap())).unwrap().predicted_us()
    }
}

impl Arena for ModelledArena<'_> {
    fn admit(&mut self, kernel: &'static Kernel) {
        self.0.add_kernels(std::slice::from_ref(kernel));
    }

    fn verify(&mut self, _: &Entrant) -> Result<Verification, Trouble> {
        let (verifier, verdict) = (Verifier::Device, Verdict::Passed);
        let check =
            Check { verifier, verdict, wrong: 0, mismatches: vec![], bounds: None, rms_error: None, note: None };
        Ok(Verification { checks: vec![check], ..Verification::default() })
    }

    fn name(&mut self, _: &Entrant) -> Result<String, Trouble> {
        panic!("this venue has no vendor")
    }

    fn time(&mut self, entrants: Vec<Entrant>, _: &Method) -> Result<Vec<Timing>, Trouble> {
        Ok(entrants.iter().map(|entrant| Timing::of(vec![self.time_us(entrant)], 1)).collect())
    }

    fn survey(&mut self, entrants: Vec<Entrant>, _: usize) -> Result<Vec<Glance>, Trouble> {
        let glance = |(index, entrant)| Glance { index, runtime_us: self.time_us(entrant), is_lone: false };
        let mut glances: Vec<_> = entrants.iter().enumerate().map(glance).collect();
        glances.sort_by(|a, b| a.runtime_us.total_cmp(&b.runtime_us));
        Ok(glances)
    }
}

#[test]
fn proposals_are_legal_varied_and_promising() {
    let (dispatcher, mut proposer) = (h100(), Proposer::default());
    let (mut ways, mut gains) = (HashSet::new(), 0);
    for case in [[160, 5376, 18944], [448, 3584, 9216], [826, 3072, 27648], [1316, 5632, 1024]].map(case) {
        let plan = |choice| case.plan(&dispatcher, choice).unwrap();
        let pick = plan(Choice::default());
        let sketches = proposer.explore(&case, &dispatcher, &pick);
        let instances: Vec<_> = sketches.iter().map(|sketch| sketch.instance()).collect();
        let spec = Spec::parse("proposed", &Spec::yaml_for(instances.iter().copied())).unwrap();
        assert_eq!((spec.instances().len(), spec.dropped()), (sketches.len(), &[][..]));
        let classes: HashSet<_> = instances.iter().map(|it| (it.layouts, it.tile.m, it.cluster, it.schedule)).collect();
        assert!(classes.len() == sketches.len() && classes.len() > 1, "{sketches:?}");
        ways.extend(instances.iter().map(|instance| instance.layouts.d));

        let plans: Vec<_> = sketches.iter().map(|sketch| plan(Choice::default().kernel(sketch))).collect();
        assert!(plans.iter().map(Plan::predicted_us).is_sorted());
        gains += usize::from(plans[0].predicted_us() < pick.predicted_us());

        let near = Proposer::refine(&case, &dispatcher, &plans[0], |sketch| sketch != sketches[0]);
        let differs = |key: fn(&Kernel) -> u32| near.iter().any(|sketch| key(sketch) != key(sketches[0]));
        assert!(differs(|it| it.instance().stages) && differs(|it| it.instance().tile.n), "{near:?}");
    }
    assert!(ways.len() == 2 && gains > 0, "{ways:?}, {gains}");
}

#[test]
fn a_run_that_is_cancelled_keeps_its_winners_and_they_load_again() {
    let tasks = [64, 128, 256].map(|m| Task::exact(0, Rc::new(case([m, 4096, 4096]))));
    let (mut tuner, mut fractions) = (Tuner::new(&h100()).new_kernels(0), Vec::new());
    let tuned = tuner.run_in(&mut Modelled(h100()), &tasks, &mut |progress, _| {
        fractions.push(progress.fraction());
        if fractions.len() == 2 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert_eq!((tuned.unwrap(), fractions), (2, vec![1.0 / 3.0, 2.0 / 3.0]));

    let folder = tempfile::tempdir().unwrap();
    let (path, mut dispatcher) = (folder.path().join("app.tuning"), h100());
    tuner.winners().add_to_files(&path).unwrap();
    Winners::load(&path, &dispatcher).unwrap().apply(&mut dispatcher).unwrap();
    assert_eq!(dispatcher.tuning(), Some(tuner.winners().tuning()));

    // A later run starts with what is missing, and adds to what a dispatcher follows.
    let mut later = Tuner::new(&dispatcher).new_kernels(0);
    later.run_in(&mut Modelled(h100()), &tasks, &mut |_, _| ControlFlow::Break(())).unwrap();
    later.winners().apply(&mut dispatcher).unwrap();
    assert_eq!(dispatcher.tuning().unwrap().entries().len(), 3);
    let mut other = Dispatcher::new(Device::h200());
    assert!(later.winners().apply(&mut other).is_err() && other.tuning().is_none());
}

#[test]
fn no_entry_for_a_range_loses_to_the_cost_model_at_its_ends() {
    let tasks = Task::covering(0, &case([1, 6144, 4096]), &(1..=4096)).unwrap();
    let (mut tuner, mut tuned) = (Tuner::new(&h100()).new_kernels(0), h100());
    tuner.run_in(&mut Modelled(h100()), &tasks, &mut |_, _| ControlFlow::Continue(())).unwrap();
    tuner.winners().apply(&mut tuned).unwrap();
    assert!((1..tasks.len()).contains(&tuner.winners().tuning().entries().len()), "{}", tuner.winners().tuning());
    for task in &tasks {
        let total = |dispatcher: &Dispatcher| -> f64 {
            task.samples
                .iter()
                .map(|it| it.workload.plan(dispatcher, Choice::default()).unwrap().predicted_us())
                .product()
        };
        assert!(total(&tuned) <= total(&h100()) * 1.000_001, "{task}");
    }
}

#[test]
fn later_rounds_vary_the_winner_and_never_lose_it() {
    let tasks = [Task::exact(0, Rc::new(case([448, 3584, 9216])))];
    let (mut tuner, mut times_us, mut compiled) = (Tuner::new(&h100()).new_kernels(10), Vec::new(), 0);
    let tuned = tuner.run_in(&mut Modelled(h100()), &tasks, &mut |progress, _| {
        assert_eq!(progress.remark(), None);
        times_us.extend(progress.outcome().and_then(|outcome| outcome.winner()).map(|(_, time_us)| time_us));
        compiled = progress.compiled_count();
        ControlFlow::Continue(())
    });
    assert!(tuned.unwrap() == 1 && (9..=10).contains(&compiled), "{compiled}");
    assert!(times_us.is_sorted_by(|a, b| a > b), "{times_us:?}");
    let mut dispatcher = h100();
    tuner.winners().apply(&mut dispatcher).unwrap();
    let followed = tasks[0].workload().plan(&dispatcher, Choice::default()).unwrap();
    assert_eq!(Some(&followed.predicted_us()), times_us.last());
}

#[test]
fn a_problem_that_makes_no_sense_is_refused_before_the_gpu_is_opened() {
    let layer = || Problem::gemm([16, 64, 64], (Bf16, Row), (Bf16, Column), (Bf16, Row));
    for (problem, said) in [(layer().epilogue("bias_rleu"), "`rleu`"), (layer().m_range(0..=8), "from 0 to 8")] {
        let error =
            Tuner::new(&h100()).run(usize::MAX, &[layer(), problem], |_| ControlFlow::Continue(())).unwrap_err();
        assert!(matches!(&error, Error::Invalid(why) if why.contains("problem 1") && why.contains(said)), "{error}");
    }
    let error = Tuner::new(&h100()).run(usize::MAX, &[layer()], |_| ControlFlow::Continue(())).unwrap_err();
    assert!(matches!(error, Error::Gpu(_)), "{error}");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn pieces_cover_a_range_once_and_are_narrow(first in 1..5000_usize, more in 0..5000_usize) {
        let all: Vec<_> = pieces(&(first..=first + more)).collect();
        prop_assert!(all.iter().cloned().flatten().eq(first..=first + more));
        prop_assert!(all.iter().all(|piece| piece.end() - piece.start() < (piece.start() / 4).max(64)));
    }
}
