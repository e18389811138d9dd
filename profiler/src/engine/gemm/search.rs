//! Finds the fastest plans for a problem by running them all.

use falchion::{Choice, Kernel, Plan, Raster};

use super::Bench;
use crate::engine::Result;
use crate::engine::measure::Contender;

/// The bands that are tried, in both directions, with the fastest kernel and split.
const BANDS: [u32; 5] = [1, 2, 4, 8, 16];

/// A plan that was among the fastest at a quick look. It has not been verified.
pub struct Finalist<'b> {
    /// Runs it.
    pub contender: Contender<'b>,
    /// What it runs.
    pub plan: Plan,
}

impl Bench<'_> {
    /// Screens every plan of every admitted kernel, then the leader's tile orders, and returns the
    /// `keep` fastest, fastest first. Whatever `choice` pins stays pinned.
    pub fn search(&self, choice: Choice, admits: impl Fn(&Kernel) -> bool, keep: usize) -> Result<Vec<Finalist<'_>>> {
        let candidates = self.session.handle().dispatcher().candidates(&self.gemm(choice, 0))?;
        let admitted = candidates.iter().filter(|candidate| admits(candidate.kernel()));
        let mut leaders =
            self.fastest(admitted.flat_map(|candidate| candidate.plans()).map(Plan::choice).collect(), keep)?;
        if let (Some(&leader), None, None) = (leaders.first(), choice.raster, choice.band) {
            for &raster in Raster::ALL {
                for band in BANDS {
                    // A band that is higher than the problem comes back as one that was seen already.
                    let reordered = self.falchion(leader.raster(raster).band(band))?.1.choice();
                    leaders.extend((!leaders.contains(&reordered)).then_some(reordered));
                }
            }
            leaders = self.fastest(leaders, keep)?;
        }
        let finalist = |choice| self.falchion(choice).map(|(contender, plan)| Finalist { contender, plan });
        leaders.into_iter().map(finalist).collect()
    }

    fn fastest(&self, choices: Vec<Choice>, keep: usize) -> Result<Vec<Choice>> {
        let contenders = choices.iter().map(|&choice| Ok(self.falchion(choice)?.0)).collect::<Result<Vec<_>>>()?;
        let ranked = self.screen(&contenders.iter().collect::<Vec<_>>(), keep)?;
        Ok(ranked.into_iter().map(|(index, _)| choices[index]).collect())
    }
}
