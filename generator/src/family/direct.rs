//! Depthwise convolutions on the CUDA cores. The tile is one thread's: its pixels, its channels and its taps.

use std::ops::RangeInclusive;

use falchion_core::params::{DIRECT_THREAD_FLOATS, DirectConv, Param};
use falchion_core::rules::Refusal;
use falchion_core::{ArchLimits, ConvKind, DataType, Extent, Instance, Kind, Resources, require};
use itertools::Itertools;
use serde_json::json;

use super::{Design, registers_among, teams};
use crate::description::{Addressing, Scheduler, Terms};
use crate::expression::Expression;
use crate::kind::conv::rank;
use crate::parts::epilogue::{self, Room};
use crate::parts::{self, transform};
use crate::render::{Part, Source};

/// Registers that a thread needs beside its sums and its window, from ptxas's logs.
const OVERHEAD: u32 = 32;
/// More warps than this on a multiprocessor hide no more latency.
const MAX_RESIDENT_WARPS: u32 = 32;

pub struct Direct<'a>(pub &'a Instance);

impl Direct<'_> {
    /// Its sums and what it loads. With one stage it widens a few places at a time, and with two all at once.
    fn registers(&self) -> u32 {
        let Instance { tile, types, stages, .. } = *self.0;
        let window = tile.m + tile.k - 1;
        let (sums, places) = if teams::is_wgrad(self.0) { (tile.k, window + tile.m) } else { (tile.m, window) };
        let widened = if stages > 1 { places } else { sums + 1 };
        let loaded = places * (tile.n * types.a.bytes()).div_ceil(4);
        (sums + widened) * tile.n + loaded + 8 * (rank(self.0) - 2 + u32::from(tile.n == 1)) + OVERHEAD
    }

    /// `Channels` for this type.
    fn channels(&self, dtype: DataType) -> Part {
        let (channels, bytes) = (self.0.tile.n, self.0.tile.n * dtype.bytes());
        let words = bytes.div_ceil(4);
        let list = |item: fn(u32) -> String| (0..words).map(item).join(", ");
        let values = json!({
            "dtype": dtype.name(),
            "is_narrow": dtype.bytes() == 2,
            "channels": channels,
            "words": words,
            "access": if words > 1 { format!("v{words}.u32") } else { format!("u{}", 8 * bytes) },
            "operands": list(|i| format!("%{i}")),
            "outputs": list(|i| format!("\"+r\"(words[{i}])")),
            "inputs": list(|i| format!("\"r\"(own.words[{i}])")),
        });
        Part::new("mainloop/direct/channels.cuh.tera", values)
    }
}

impl Design for Direct<'_> {
    fn default_warps(&self) -> Extent {
        Extent::new(8, 1, 1)
    }

    fn stages(&self) -> RangeInclusive<u32> {
        1..=2
    }

    fn check(&self) -> Result<(), Refusal> {
        let instance @ &Instance { tile, types, warps, .. } = self.0;
        teams::check(instance, &[Kind::Conv2d, Kind::Conv3d], &[DataType::F16, DataType::Bf16, DataType::F32])?;
        let most = 16 / types.a.bytes().max(types.d.bytes());
        require!(
            tile.n.is_power_of_two() && tile.n <= most,
            "tile width",
            "tile",
            "a direct tile is one thread's pixels, channels and taps, and its channels are a power of two up to \
             {most}, not {}; try 8x4x3",
            tile.n
        );
        let (need, limit) = (self.registers(), registers_among(warps.volume()));
        require!(
            need <= limit && tile.m.max(tile.k) <= 16 && tile.n * tile.k <= DIRECT_THREAD_FLOATS,
            "registers",
            "tile",
            "a direct tile is one thread's pixels, channels and taps, and {tile} is more than its registers hold; try \
             8x4x3"
        );
        require!(
            instance.epilogue.is_none() || teams::is_wgrad(instance),
            "direct epilogue",
            "epilogue",
            "direct has only the built-in epilogue; use `family: halo`, which takes depthwise layers too"
        );
        Ok(())
    }

    fn resources(&self) -> Resources {
        let instance @ &Instance { arch, tile, types, warps, .. } = self.0;
        let (warps, threads) = (warps.volume(), 32 * warps.volume());
        let smem_bytes = 4 * DIRECT_THREAD_FLOATS * threads;
        let most = ArchLimits::of(arch).blocks_by_smem(smem_bytes).min(MAX_RESIDENT_WARPS / warps);
        Resources {
            threads,
            smem_bytes,
            resident_blocks: (1..=most)
                .rfind(|blocks| self.registers() <= registers_among(blocks * warps))
                .unwrap_or(1),
            instruction: Extent::ONE,
            operand_alignment_bytes: tile.n * types.a.bytes(),
            k_major_only: false,
            needs_c: super::expression_is(instance, Expression::needs_c),
            reads_indices: super::expression_is(instance, Expression::reads_indices),
        }
    }

    fn sources(&self) -> (Source, Source) {
        let instance @ &Instance { tile, types, conv_kind, .. } = self.0;
        let mut all = teams::prelude(instance, DirectConv::LAYOUT);
        all.extend([transform::convert(types.a), self.channels(types.a)].map(|part| part.within("input")));
        let sizes = json!({ "rank": rank(instance), "tile": parts::extent(tile), "stages": instance.stages });
        all.push(Part::new("mainloop/direct/correlate.cuh.tera", sizes));
        let (is_dgrad, resident_blocks) = (conv_kind == Some(ConvKind::Dgrad), self.resources().resident_blocks);
        let values = json!({ "name": instance.to_string(), "resident_blocks": resident_blocks, "is_dgrad": is_dgrad });
        if teams::is_wgrad(instance) {
            all.push(Part::new("kernel/direct_wgrad.cu.tera", values));
            return teams::sources(instance, &all);
        }
        all.extend(transform::result_type(types.d));
        all.extend([self.channels(types.d), transform::functions(DataType::F32, types.d)]);
        all.extend([parts::work(Scheduler::Rectangle), parts::fragment(instance, 1)]);
        all.extend(epilogue::addressing(Addressing::Matrix, Room::default()));
        all.extend(epilogue::true_sum(instance, if is_dgrad { Terms::Dgrad } else { Terms::Fprop }));
        all.extend([Part::fixed("epilogue/run.cuh.tera"), Part::new("kernel/direct_conv.cu.tera", values)]);
        teams::sources(instance, &all)
    }
}
