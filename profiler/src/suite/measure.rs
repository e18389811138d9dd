//! Verifies and times one row of a suite.

use falchion::{Choice, Plan};
use falchion_tuner::contest::{Contest, Search};

use super::{Outcome, SuiteOptions};
use crate::engine::verify::Verdict;
use crate::kind::launch::Launch;
use crate::report::record::Disposition;
use crate::worker::protocol::{Cause, Entrant, Trouble};

/// The plans of an exhaustive search that are verified and timed in full.
const FINALISTS: usize = 3;

/// Fills in the outcome of `pick`, which is what the dispatcher makes of `choice`, as far as it gets.
pub fn row(
    contest: &mut Contest,
    options: &SuiteOptions,
    choice: Choice,
    pick: Plan,
    outcome: &mut Outcome,
) -> Result<(), Trouble> {
    let ours = Entrant::Pick { name: pick.kernel().name().into(), launch: Launch::of(choice) };
    let first = contest.verify(&ours)?;
    outcome.falchion_error = first.rms_error();
    if first.verdict() != Verdict::Passed {
        outcome.incorrect(first.to_string());
        return Ok(());
    }
    outcome.disposition = Disposition::Passed;

    let baseline = (options.with_baseline && has_baseline(contest, outcome)?).then_some(Entrant::Vendor);
    let Search { finalists, glances } = match options.search_limit {
        0 => Search::default(),
        limit => contest.search(choice, limit, FINALISTS)?,
    };
    outcome.glances = glances;
    let mut rivals = contest.sound(finalists.into_iter().filter(|rival| rival.choice() != pick.choice()))?;

    let leaders: Vec<_> = [ours.clone()].into_iter().chain(baseline.clone()).collect();
    let mut times_us = contest.time(&leaders, &mut rivals, &[], &options.method)?.into_iter();
    outcome.falchion_us = times_us.next();
    outcome.baseline_us = baseline.and_then(|_| times_us.next());
    if options.search_limit > 0 {
        let timed = outcome.falchion_us.map(|us| (pick, us)).into_iter().chain(rivals.into_iter().zip(times_us));
        outcome.best = timed.min_by(|a, b| a.1.total_cmp(&b.1));
    }

    if contest.verify(&ours)?.fingerprint != first.fingerprint {
        outcome.incorrect("a repeat of the call gave other bits".into());
    }
    Ok(())
}

/// Whether the vendor's library solves the problem. Its error is measured on the way.
fn has_baseline(contest: &mut Contest, outcome: &mut Outcome) -> Result<bool, Trouble> {
    match contest.find_baseline().and_then(|name| Ok((contest.verify(&Entrant::Vendor)?, name))) {
        Ok((found, name)) if found.verdict() == Verdict::Passed => {
            (outcome.baseline_name, outcome.baseline_error) = (Some(name), found.rms_error());
            return Ok(true);
        }
        Ok((found, name)) => outcome.notes.push(format!("{name} is not timed, as its result is wrong: {found}")),
        Err(stop @ Trouble { cause: Cause::Stop, .. }) => return Err(stop),
        Err(Trouble { cause: Cause::Unable, message }) => outcome.notes.push(message),
        Err(broken) => {
            outcome.notes.push(format!("{} is not timed: {}", outcome.kind.facts().vendor.name, broken.message))
        }
    }
    Ok(false)
}
