//! Convolutions with few channels in a group, by `mma.sync` on a region of the image in shared memory. The tile is its
//! pixels by its channels, or in wgrad its filters by their elements. Its k is the channels of a bundle.

use std::ops::RangeInclusive;

use falchion_core::halo::{self, PIECE_CHANNELS, WarpShare};
use falchion_core::params::{HALO_NO_PIECE, HaloConv, Param};
use falchion_core::rules::Refusal;
use falchion_core::{Arch, ArchLimits, ConvKind, DataType, Extent, Instance, Kind, Resources, require};
use itertools::iproduct;
use serde_json::json;

use super::{Design, mma, registers_among, teams};
use crate::description::{Addressing, Epilogue, Scheduler, Sink, Terms, Transform};
use crate::expression::Expression;
use crate::parts::epilogue::{self, Room};
use crate::parts::{self, WarpTile, transform};
use crate::render::{Part, Source};

/// Registers that a thread needs beside its accumulators, from ptxas's logs.
const OVERHEAD: u32 = 64;
/// With more warps than this on a multiprocessor, each block's regions are too small.
const MAX_RESIDENT_WARPS: u32 = 16;
/// What a block may have on the smallest of the GPUs that run `sm_80`'s code.
const SM80_SMEM_BYTES: u32 = ArchLimits::of(Arch::Sm89).smem_bytes_per_block;
/// The most blocks of rows that a warp's table holds.
const MAX_BLOCKS: u32 = 8;

pub struct Halo<'a>(pub &'a Instance);

/// Whether the warps get whole blocks and whole bundles.
fn divides_evenly(instance @ &Instance { tile, warps, .. }: &Instance) -> bool {
    let [rows, columns] = if teams::is_wgrad(instance) { [tile.k, 16] } else { [16, tile.k] };
    warps.k == 1 && tile.m.is_multiple_of(warps.m * rows) && tile.n.is_multiple_of(warps.n * columns)
}

fn registers(instance: &Instance) -> u32 {
    let WarpShare { blocks, fragments, .. } = WarpShare::of(instance);
    4 * blocks * fragments + 16 * transform::held_subtiles(instance) + OVERHEAD
}

impl Design for Halo<'_> {
    /// About eight, with parts that leave room for two blocks, and as wide as that allows.
    fn default_warps(&self) -> Extent {
        let grids = iproduct!(1..=16, 1..=16).map(|(m, n)| {
            let mut instance = self.0.clone();
            instance.warps = Extent::new(m, n, 1);
            instance
        });
        let demerit = |instance: &Instance| {
            let WarpShare { blocks, fragments, .. } = WarpShare::of(instance);
            (registers(instance).max(128), instance.warps.volume().abs_diff(8), blocks.abs_diff(fragments))
        };
        let even = grids.filter(|instance| instance.warps.volume() <= 16 && divides_evenly(instance));
        even.min_by_key(demerit).map_or(Extent::ONE, |instance| instance.warps)
    }

    fn stages(&self) -> RangeInclusive<u32> {
        2..=3
    }

    fn check(&self) -> Result<(), Refusal> {
        let instance @ &Instance { tile, warps, .. } = self.0;
        teams::check(instance, &[Kind::Conv2d], &[DataType::F16, DataType::Bf16])?;
        let (channels, others) = if teams::is_wgrad(instance) { ("m", "n") } else { ("n", "m") };
        require!(
            tile.k.is_multiple_of(PIECE_CHANNELS) && divides_evenly(instance),
            "warp tile",
            "tile",
            "a halo tile's k is a bundle of channels, a multiple of 8, and each warp takes whole bundles along \
             {channels} and multiples of 16 along {others}, which warps {warps} do not of {tile}; try 128x64x32"
        );
        let (need, limit) = (registers(instance), registers_among(warps.volume()));
        require!(
            need <= limit && WarpShare::of(instance).blocks <= MAX_BLOCKS,
            "registers",
            "tile",
            "warps {warps} each have more of tile {tile} than their registers hold; use a smaller tile"
        );
        Ok(())
    }

    /// It takes its share of all shared memory, and the planner fits the regions to that.
    fn resources(&self) -> Resources {
        let (instance, warps) = (self.0, self.0.warps.volume());
        let fits = |blocks: &u32| registers(instance) <= registers_among(blocks * warps);
        let resident_blocks = (1..=(MAX_RESIDENT_WARPS / warps).min(4)).rfind(fits).unwrap_or(1);
        let share = ArchLimits::of(instance.arch).smem_bytes_per_sm / resident_blocks / 1024 * 1024;
        let most = if instance.arch < Arch::Sm90a { SM80_SMEM_BYTES } else { u32::MAX };
        Resources {
            threads: 32 * warps,
            smem_bytes: most.min(share - ArchLimits::RESERVED_SMEM_BYTES),
            resident_blocks,
            instruction: Extent::new(16, 8, 16),
            operand_alignment_bytes: 16,
            k_major_only: false,
            needs_c: super::expression_is(instance, Expression::needs_c),
            reads_indices: super::expression_is(instance, Expression::reads_indices),
        }
    }

    fn sources(&self) -> (Source, Source) {
        let (instance, resources, staging) = (self.0, self.resources(), halo::staging(self.0));
        let WarpShare { blocks, fragments, bundle_fragments, slab_channels } = WarpShare::of(instance);
        let subtile_fragments = staging.subtile_columns / PIECE_CHANNELS;
        let accumulators =
            WarpTile { blocks, block_pitch: 16, fragments, subtile_fragments, warps: instance.warps.volume() };
        let is_dgrad = instance.conv_kind == Some(ConvKind::Dgrad);
        let values = json!({
            "name": instance.to_string(),
            "resident_blocks": resources.resident_blocks,
            "is_dgrad": is_dgrad,
            "stages": instance.stages,
            "slab_channels": slab_channels,
            "bundle_fragments": bundle_fragments,
            "no_piece": HALO_NO_PIECE,
            "zeros_offset": resources.smem_bytes - 16,
        });
        let mut all = teams::prelude(instance, HaloConv::LAYOUT);
        all.push(Part::fixed("loader/region.cuh.tera"));
        all.extend(accumulators.constants(instance));
        all.extend([mma::instruction(instance), Part::new("mainloop/halo/bundles.cuh.tera", values.clone())]);
        if teams::is_wgrad(instance) {
            all.push(Part::new("kernel/halo_wgrad.cu.tera", values));
            return teams::sources(instance, &all);
        }
        let terms = Some(if is_dgrad { Terms::Dgrad } else { Terms::Fprop });
        let own =
            Epilogue { transform: Transform::Unscaled, addressing: Addressing::Region, sink: Sink::Vector, terms };
        all.push(parts::work(Scheduler::Rectangle));
        all.extend(epilogue::parts(instance, &own, Room { staging, ..Room::default() }));
        all.extend(accumulators.store_tile(instance, &own, true));
        all.push(Part::new("kernel/halo_conv.cu.tera", values));
        teams::sources(instance, &all)
    }
}
