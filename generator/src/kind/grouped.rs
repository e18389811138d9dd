//! Grouped GEMM, on wgmma. Groups divide the rows or k.

use falchion_core::params::{GroupedGemm, GroupedKGemm, Param, WIDTH_STEP};
use falchion_core::rules::{self, Refusal};
use falchion_core::{Family, Instance, Layout, Scales, require};

use super::Describe;
use crate::description::{Addressing, Copies, Epilogue, Scheduler, Sink, TmaKernel, TmaLoader, WarpSpecialized};

fn check_family(&Instance { kind, family, .. }: &Instance) -> Result<(), Refusal> {
    require!(
        family == Family::Wgmma,
        "grouped family",
        "family",
        "{kind} is built on wgmma, not {family}; use `arch: sm_90a` and leave `family` out"
    );
    Ok(())
}

/// Its kernels compute Dᵀ, so that each group's rows lie on the instruction's flexible side.
pub struct Grouped;

impl Describe for Grouped {
    fn check(&self, instance: &Instance) -> Result<(), Refusal> {
        let Instance { layouts, tile, cluster, scales, .. } = *instance;
        check_family(instance)?;
        require!(
            scales != Some(Scales::Squares),
            "grouped scales",
            "scales",
            "a grouped_gemm kernel's B is a group's rows, which each have their own scales; use `scales: 1x128`, which \
             takes weights of either kind"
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
                copies: Copies { lines: true, ..gemm.mainloop.copies },
                narrows: rules::narrows(instance),
                ..gemm.mainloop
            },
            epilogue: Epilogue { addressing: Addressing::Group, sink: Sink::Vector, ..gemm.epilogue },
        }
    }
}

pub struct GroupedK;

impl Describe for GroupedK {
    fn check(&self, instance @ &Instance { layouts, cluster, .. }: &Instance) -> Result<(), Refusal> {
        check_family(instance)?;
        require!(
            (layouts.a, layouts.b) == (Layout::Column, Layout::Row),
            "grouped layouts",
            "layouts",
            "a grouped_k_gemm kernel divides whole lines among its groups; use a: column and b: row, which serves the \
             other layouts too"
        );
        require!(
            cluster.k == 1,
            "grouped cluster",
            "cluster",
            "the blocks of a grouped_k_gemm cluster share all of a group's k; use {}x{}, not {cluster}",
            cluster.m,
            cluster.n
        );
        Ok(())
    }

    fn tma_kernel(&self, instance: &Instance) -> TmaKernel {
        let gemm = TmaKernel::gemm(instance);
        let mainloop = WarpSpecialized { loaders: [TmaLoader::KGroup; 2], ..gemm.mainloop };
        TmaKernel { params: GroupedKGemm::LAYOUT, scheduler: Scheduler::KGroups, mainloop, ..gemm }
    }
}
