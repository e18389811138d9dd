//! The BLAS-3 kinds. Side, fill and diagonal are run-time values, so one kernel serves every mode.
//!
//! A triangular or symmetric operand reaches the kernel through the repack helper, which fills in its
//! unused triangle.

use falchion_core::rules::Refusal;
use falchion_core::{Instance, Kind, Layout, require};

use super::Describe;
use crate::description::{Addressing, CpAsyncKernel, CpAsyncLoader, Description, Scheduler, TmaKernel, TmaLoader};

pub struct Blas3;

fn updates_triangle(instance: &Instance) -> bool {
    matches!(instance.kind, Kind::RankK | Kind::Rank2K)
}

/// What is the same in every family.
fn describe<M, S>(instance: &Instance, mut kernel: Description<M, S>) -> Description<M, S> {
    if updates_triangle(instance) {
        (kernel.scheduler, kernel.epilogue.addressing) = (Scheduler::Triangle, Addressing::Triangle);
    } else if instance.kind == Kind::Trmm {
        kernel.scheduler = Scheduler::LongestFirst;
    }
    kernel
}

impl Describe for Blas3 {
    fn check(&self, instance: &Instance) -> Result<(), Refusal> {
        let Instance { kind, layouts, tile, cluster, .. } = *instance;
        if !updates_triangle(instance) {
            return Ok(());
        }
        let (m, n) = (tile.m * cluster.m, tile.n * cluster.n);
        require!(
            m == n,
            "square tile",
            "tile",
            "{kind} cuts its triangle into squares, but the tile times the cluster is {m}x{n}; make those two equal"
        );
        require!(
            layouts.b == layouts.a.transposed() && layouts.d == Layout::Row,
            "rank update layouts",
            "layouts",
            "{kind} multiplies by a transpose, so a: {} needs b: {} and d: row, which serves a column-major D too",
            layouts.a,
            layouts.a.transposed()
        );
        Ok(())
    }

    fn tma_kernel(&self, instance: &Instance) -> TmaKernel {
        let mut kernel = describe(instance, TmaKernel::gemm(instance));
        if instance.kind == Kind::Rank2K {
            kernel.mainloop.loaders = [TmaLoader::Pairs; 2];
        }
        kernel
    }

    fn cp_async_kernel(&self, instance: &Instance) -> CpAsyncKernel {
        let mut kernel = describe(instance, CpAsyncKernel::gemm(instance));
        if instance.kind == Kind::Rank2K {
            kernel.mainloop.loaders = [CpAsyncLoader::Pairs; 2];
        }
        kernel
    }
}
