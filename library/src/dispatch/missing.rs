//! Says what to do about a problem that no kernel takes.

use super::Candidate;
use crate::Device;
use crate::plan::{Refusal, check_arithmetic};
use crate::problem::Problem;

pub fn explain(problem: &Problem, refused: &[Candidate], device: &Device) -> String {
    let mut message = format!("no kernel in this build runs {problem}");
    // Of the kernels with the right arithmetic, the one that got furthest has the most telling reason.
    let progress = |refusal: &Refusal| match refusal {
        Refusal::Types(..) | Refusal::Epilogue(_) => None,
        Refusal::Architecture { .. } => Some(0),
        Refusal::SharedMemory { .. } => Some(1),
        Refusal::Layout { .. } => Some(2),
        Refusal::Limit(_) => Some(3),
    };
    let reasons = refused.iter().filter_map(|candidate| Some((candidate.kernel, candidate.plans.as_ref().err()?)));
    let nearest =
        reasons.filter(|(_, refusal)| progress(refusal).is_some()).max_by_key(|(_, refusal)| progress(refusal));
    if let Some((kernel, refusal)) = nearest {
        message += &format!(" (the nearest is {}, but {refusal})", kernel.name());
        if matches!(refusal, Refusal::Limit(_)) {
            return message;
        }
    }

    let offered = crate::offers().filter(|(_, instance)| {
        instance.arch.runs_on(device.compute_capability) && check_arithmetic(instance, problem).is_ok()
    });
    let missing = offered.filter(|(_, instance)| crate::kernels().iter().all(|built| built.instance() != *instance));
    // The newest architecture is the fastest, and the shortest name is the basic set.
    match missing.min_by_key(|(feature, instance)| (std::cmp::Reverse(instance.arch), feature.len())) {
        Some((feature, _)) => format!("{message}; enable falchion's cargo feature `{feature}`"),
        None => format!(
            "{message}; no cargo feature has one for sm_{}, so build it from a spec of your own",
            device.compute_capability
        ),
    }
}
