//! What turning codes into values adds to a warp-specialised kernel.

use falchion_core::weights::RECORD_DEPTH;
use falchion_core::{DataType, Weights, rules};

use super::{Model, norm, when};

impl Model<'_> {
    /// Roughly a warp's instructions for turning one k-block of 16 rows, with the usual scales. Some are estimates.
    fn turning_instructions(&self, weights: Weights) -> f64 {
        let [of_bf16, of_f16] = match weights {
            Weights::U4 => [150, 160],
            Weights::U4G32 => [195, 220],
            Weights::U8 => [290, 140],
            Weights::Mxfp4 => [190, 340],
            Weights::Q4K => [295; 2],
            Weights::U4Wide | Weights::U8Wide | Weights::E4m3 => [310; 2],
            Weights::Q5K => [360; 2],
            _ => [390; 2],
        };
        f64::from(if self.instance.types.a == DataType::Bf16 { of_bf16 } else { of_f16 }) / f64::from(RECORD_DEPTH / 16)
    }

    /// A block's clocks for one k-block. A scheduler with few warps to choose among often has none that is ready.
    pub(super) fn quantised_clocks(&self, weights: Weights) -> f64 {
        let (c, [m, n, _]) = (self.c, self.tile);
        let multiplying = match rules::multiplies_by_warps(self.instance) {
            true => c.warp_mma_clocks * n / 8.0,
            false => c.register_operand_clocks + c.accumulator_clocks * n,
        };
        let warps = self.crowd * f64::from(self.instance.warps.m / 4);
        let issuing = (c.turning_clocks * self.turning_instructions(weights) + multiplying)
            * (1.0 + c.lone_warp / (warps * warps));
        // A launch that starts beside the last one fills some multiprocessors twice, the more so in clusters.
        let has_room = f64::from(self.plan.kernel.resources.resident_blocks) > self.crowd;
        let doubling_up = if self.instance.cluster.volume() > 1 { c.turning_in_clusters } else { c.turning_twice };
        let issuing = issuing * (1.0 + when(has_room, doubling_up * (1.0 - self.idle).powi(16)));
        self.multiplied_rows.min(m) / 64.0 * norm(c.turning_norm, [n / 2.0 / self.arithmetic, issuing])
    }

    /// Its power over a dense kernel's. The weights are multiplied whole, and turned again for each tile of tokens.
    pub(super) fn quantised_power(&self, weights: Weights) -> f64 {
        self.density.max(self.c.quantised_power)
            + self.c.turning_power * self.turning_instructions(weights) / self.tile[1]
    }
}
