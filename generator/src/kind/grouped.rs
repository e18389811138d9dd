//! Grouped GEMM: wgmma kernels that compute Dᵀ, so that each group's rows lie on the instruction's flexible side.

use falchion_core::params::{GroupedGemm, Param, WIDTH_STEP};
use falchion_core::rules::{self, Refusal};
use falchion_core::{Family, Instance, Layout, require};

use super::Describe;
use crate::description::{Addressing, Epilogue, Scheduler, Sink, TmaKernel, TmaLoader, WarpSpecialized};

pub struct Grouped;

impl Describe for Grouped {
    fn check(&self, instance: &Instance) -> Result<(), Refusal> {
        let Instance { family, layouts, tile, cluster, .. } = *instance;
        require!(
            family == Family::Wgmma,
            "grouped family",
            "family",
            "grouped_gemm is built on wgmma, not {family}; use `arch: sm_90a` and leave `family` out"
        );
        require!(
            (layouts.b, layouts.d) == (Layout::Column, Layout::Column),
            "grouped layouts",
            "layouts",
            "a grouped_gemm kernel has the weights as its A and a group's rows as its columns; use b: column and \
             d: column, which serves the other layouts too"
        );
        require!(
            tile.n.is_multiple_of(WIDTH_STEP),
            "grouped width",
            "tile",
            "tile {tile} has {} columns, but grouped_gemm narrows a tile by {WIDTH_STEP} at a time; use {}",
            tile.n,
            tile.n.next_multiple_of(WIDTH_STEP)
        );
        require!(
            cluster.volume() == cluster.m,
            "grouped cluster",
            "cluster",
            "the blocks of a grouped_gemm cluster share one tile's columns and all of k; use {}x1, not {cluster}",
            cluster.m
        );
        Ok(())
    }

    fn tma_kernel(&self, instance: &Instance) -> TmaKernel {
        let gemm = TmaKernel::gemm(instance);
        TmaKernel {
            params: GroupedGemm::LAYOUT,
            scheduler: Scheduler::Groups,
            mainloop: WarpSpecialized {
                loaders: [TmaLoader::Group; 2],
                narrows: rules::narrows(instance),
                ..gemm.mainloop
            },
            epilogue: Epilogue { addressing: Addressing::Group, sink: Sink::Vector, ..gemm.epilogue },
        }
    }
}
