//! The experts that a case's tokens choose.

use serde::{Deserialize, Serialize};

use super::Case;
use crate::engine::data::Random;

/// How a router's choices are drawn.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routing {
    /// Of the draws.
    pub seed: u64,
    /// The standard deviation of the logarithm of an expert's popularity.
    pub skew: f64,
    /// Whether a token may choose an expert twice, as it must if there are too few.
    pub repeats: bool,
    /// The share of the ids that name no expert.
    pub strays: f64,
}

impl Default for Routing {
    /// The busiest expert gets several times its share, as in a trained model.
    fn default() -> Self {
        Self { seed: 0, skew: 0.7, repeats: false, strays: 0.0 }
    }
}

/// The choices, sorted by expert.
pub(super) struct Sorted {
    /// The row of each choice, or -1.
    pub places: Vec<i32>,
    /// The token of each row.
    pub tokens: Vec<i32>,
    /// Each expert that has any rows, with its first and their number.
    pub groups: Vec<[u64; 3]>,
}

impl Case {
    /// Of each token's choices.
    pub(super) fn ids(&self) -> Vec<i32> {
        let (Routing { seed, skew, repeats, strays }, count) = (self.routing, self.experts as usize);
        let mut random = Random::new(seed);
        let mut normal =
            || (-2.0 * (1.0 - random.fraction()).ln()).sqrt() * (std::f64::consts::TAU * random.fraction()).cos();
        let popularity: Vec<_> = (0..count).map(|_| (skew * normal()).exp()).collect();
        let mut ids = Vec::new();
        for _ in 0..self.product.m {
            let mut left = popularity.clone();
            for _ in 0..self.top_k {
                let mut draw = random.fraction() * left.iter().sum::<f64>();
                let found = left.iter().position(|share| {
                    draw -= share;
                    draw < 0.0
                });
                let expert = found.unwrap_or(count.saturating_sub(1));
                if !repeats && self.top_k <= self.experts {
                    left[expert] = 0.0;
                }
                let stray = [-1, count as i32, i32::MIN, i32::MAX][ids.len() % 4];
                ids.push(if random.fraction() < strays { stray } else { expert as i32 });
            }
        }
        ids
    }

    pub(super) fn sorted(&self) -> Sorted {
        let ids = self.ids();
        let mut slots: Vec<_> = (0..ids.len()).filter(|&slot| (0..self.experts as i32).contains(&ids[slot])).collect();
        slots.sort_by_key(|&slot| ids[slot]);
        let mut places = vec![-1; ids.len()];
        slots.iter().zip(0..).for_each(|(&slot, row)| places[slot] = row);
        let groups = slots.chunk_by(|&left, &right| ids[left] == ids[right]);
        let groups = groups.map(|own| [ids[own[0]] as u64, places[own[0]] as u64, own.len() as u64]).collect();
        Sorted { tokens: slots.iter().map(|&slot| (slot as u64 / self.top_k) as i32).collect(), places, groups }
    }
}
