//! Joins a plan with one call's addresses, into the launches that carry it out.

use falchion_core::params::{
    self, CpAsyncGemm, LimbsReduction, MatrixTerms, Partials, Repack, SplitKReduction, TmaGemm, TmaTerms,
};
use falchion_core::patch::Patch;
use falchion_core::weights::PACK_THREADS;
use falchion_core::{Arch, Family, Helper, Layout, Pairing, rules};

use super::repack::Sources;
use super::{Arguments, Plan, Repacking, WORKSPACE_ALIGNMENT};
use crate::manifest::Binary;
use crate::problem::{Bindings, Effort, FULL_ALIGNMENT, Form, Operand, scalar_bits};

/// The most blocks of the split-K reduction kernel. Beyond this, each takes several tiles.
const MAX_REDUCTION_BLOCKS: u32 = 1 << 20;

/// How many of a tile's slices one warp of the split-K reduction kernel adds.
pub fn reduction_run(slices: u32) -> u32 {
    let team = slices.div_ceil(params::REDUCTION_IN_FLIGHT).clamp(1, params::REDUCTION_TEAM);
    slices.div_ceil(team).max(1)
}

/// The device memory that a run may scribble on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scratch {
    /// The address of `Plan::workspace_bytes` bytes.
    pub workspace: u64,
    /// The address of the zeroed counters that the plan needs, which a run leaves zeroed.
    pub counters: u64,
}

impl Scratch {
    pub fn aligned_workspace(self) -> u64 {
        self.workspace.next_multiple_of(WORKSPACE_ALIGNMENT)
    }
}

/// One kernel launch.
pub struct Launch {
    pub binary: &'static Binary,
    pub arch: Arch,
    pub blocks: u32,
    pub cluster_blocks: u32,
    pub threads: u32,
    pub smem_bytes: u32,
    /// Whether it may start before the previous kernel in the stream has finished.
    pub dependent: bool,
    pub arguments: Arguments,
}

impl Launch {
    /// That of a helper kernel, which starts once the kernel before it has ended.
    pub fn of_helper((arch, binary): (Arch, &'static Binary), blocks: u32, threads: u32, arguments: Arguments) -> Self {
        Self { binary, arch, blocks, cluster_blocks: 1, threads, smem_bytes: 0, dependent: false, arguments }
    }
}

impl Plan {
    /// Appends the repack, if there is one, into the workspace from `free` on. Gives the bindings in the kernel's terms.
    pub(crate) fn write_repack(&self, bindings: Bindings, free: &mut u64, launches: &mut Vec<Launch>) -> Bindings {
        let mut bindings = if self.fit.swapped { bindings.swapped() } else { bindings };
        if self.fit.repackings.iter().all(Option::is_none) {
            return bindings;
        }
        let (mut repack, Operand { shape, format, .. }) = (Repack::default(), self.fit.problem.a);
        let patches_bytes = format.side_data.map_or(0, |data| Patch::of(data).matrix_bytes(shape.rows, shape.columns));
        let (up, order) = (bindings.up, bindings.a + patches_bytes as u64);
        let alpha_im = &mut bindings.scalars[params::SCALAR_ALPHA_IM as usize];
        let alpha = [bindings.alpha, *alpha_im];
        if self.fit.repackings.iter().flatten().any(Repacking::takes_alpha) {
            (bindings.alpha, *alpha_im) = (scalar_bits(self.fit.problem.types.d, 1.0), 0);
        }
        let addresses = [&mut bindings.a, &mut bindings.b];
        for ((repacking, address), copy) in self.fit.repackings.iter().zip(addresses).zip(&mut repack.copies) {
            let Some(repacking) = repacking else { continue };
            let sources = Sources { own: *address, up, order, alpha };
            *copy = repacking.params(sources, *free);
            if let Some(((params, blocks), packer)) =
                repacking.packer_params(sources, *free).zip(self.kernel.helper(Helper::Pack))
            {
                let helper = (self.kernel.instance().arch, packer);
                launches.push(Launch::of_helper(helper, blocks, PACK_THREADS, Arguments::new(params)));
            }
            *address = *free;
            *free += repacking.bytes;
        }
        let patches = repack.copies.iter().map(|copy| copy.patches).sum();
        if patches > 0 {
            launches.push(self.launch(self.kernel.repack, patches, params::REPACK_THREADS, Arguments::new(repack)));
        }
        bindings
    }

    pub(crate) fn launch(&self, binary: &'static Binary, blocks: u32, threads: u32, arguments: Arguments) -> Launch {
        let arch = self.kernel.instance().arch;
        // Only kernels that were compiled to wait for the previous one may start early.
        let dependent = self.dependent_launch && arch >= Arch::Sm90a;
        Launch { dependent, ..Launch::of_helper((arch, binary), blocks, threads, arguments) }
    }

    pub(crate) fn gemm_arguments(&self, bindings: &Bindings, partials: Partials) -> Arguments {
        match self.kernel.instance().family {
            Family::Wgmma if self.kernel.instance().scales.is_some() => {
                let params = self.scaled_gemm(self.tma_gemm(bindings, partials), bindings);
                Arguments::with_maps(params, |params| params.base.maps(), self.maps(bindings))
            }
            Family::Wgmma if rules::rereads_terms(self.kernel.instance()) => {
                let params = TmaTerms { base: self.tma_gemm(bindings, partials), terms: self.terms(bindings) };
                Arguments::with_maps(params, |params| params.base.maps(), self.maps(bindings))
            }
            Family::Wgmma => {
                Arguments::with_maps(self.tma_gemm(bindings, partials), TmaGemm::maps, self.maps(bindings))
            }
            _ => Arguments::new(self.cp_async_gemm(bindings, partials)),
        }
    }

    pub(crate) fn gemm_reduction_arguments(&self, bindings: &Bindings, base: SplitKReduction) -> Arguments {
        match rules::has_limbs(self.kernel.instance()) {
            true => Arguments::new(LimbsReduction { base, terms: self.terms(bindings) }),
            false => Arguments::new(base),
        }
    }

    fn terms(&self, bindings: &Bindings) -> MatrixTerms {
        let problem = &self.fit.problem;
        MatrixTerms { a: problem.a.params(bindings.a), b: problem.b.params(bindings.b), k: problem.k.into() }
    }

    pub(crate) fn tma_gemm(&self, bindings: &Bindings, partials: Partials) -> TmaGemm {
        let (schedule, [a, b]) = (self.schedule_params(), self.operand_loads());
        let (ahead_k_tiles, epilogue) = (self.ahead_k_tiles(), self.epilogue(bindings));
        TmaGemm { schedule, a, b, ahead_k_tiles, epilogue, partials, ..TmaGemm::default() }
    }

    pub(crate) fn cp_async_gemm(&self, bindings: &Bindings, partials: Partials) -> CpAsyncGemm {
        let (problem, schedule) = (&self.fit.problem, self.schedule_params());
        let (a, b) = (problem.a.params(bindings.a), problem.b.params(bindings.b));
        let pair_gap = self.halves(bindings).map_or(0, |[first, second]| second.wrapping_sub(first));
        CpAsyncGemm { a, b, k: problem.k.into(), pair_gap, schedule, epilogue: self.epilogue(bindings), partials }
    }

    /// The launch of the kernel that multiplies.
    pub(crate) fn product(&self, arguments: Arguments) -> Launch {
        Launch {
            cluster_blocks: self.kernel.instance().cluster.volume(),
            smem_bytes: self.kernel.smem_bytes(),
            ..self.launch(self.kernel.main, self.grid(), self.kernel.threads(), arguments)
        }
    }

    /// The launch that adds each tile's `slices`. `wrap` makes its arguments out of a GEMM's.
    pub(crate) fn reduction(
        &self,
        bindings: &Bindings,
        partials: u64,
        slices: u32,
        wrap: impl FnOnce(SplitKReduction) -> Arguments,
    ) -> Launch {
        let (fragments_down, fragments_across) = (self.tiling.tile.m / 16, self.tiling.tile.n / 8);
        let (tiles, raster) = (self.tiling.tiles, self.tiling.params(self.order).raster);
        let run = reduction_run(slices);
        let (threads, block_fragments, smem_bytes) = match 32 * slices.div_ceil(run) {
            0 | 32 => (params::REDUCTION_THREADS, params::REDUCTION_THREADS / 32, 0),
            team => (team, 1, team * 4 * self.fit.problem.types.accum.bytes().max(8)),
        };
        let tile_blocks = (fragments_down * fragments_across).div_ceil(block_fragments);
        let epilogue = self.epilogue(bindings);
        let params =
            SplitKReduction { raster, fragments_across, fragments_down, tiles, slices, run, partials, epilogue };
        let blocks = tile_blocks * tiles.min(MAX_REDUCTION_BLOCKS / tile_blocks);
        Launch { smem_bytes, ..self.launch(self.kernel.reduction, blocks, threads, wrap(params)) }
    }

    /// Whether the transform stores D itself, or there is none.
    pub(crate) fn bypasses_sink(&self) -> bool {
        self.fit.problem.gate.is_some()
            || self.quantises()
            || self.kernel.instance().epilogue.as_ref().is_some_and(|own| own.bypasses_sink())
    }

    /// Whether TMA can store D. It rounds each line's end up to 16 bytes, so that must be where it ends.
    pub(crate) fn stores_by_tma(&self) -> bool {
        let d = self.fit.problem.d;
        let is_aligned = d.alignment() == FULL_ALIGNMENT && d.line_bytes().is_multiple_of(FULL_ALIGNMENT.into());
        is_aligned && d.shape.layout == self.kernel.instance().layouts.d && !self.bypasses_sink()
    }

    /// C, if the kernel reads it, and not among a spec's matrices.
    fn source(&self) -> Option<Operand> {
        let is_apart =
            self.pairing().is_some() || self.kernel.instance().epilogue.as_ref().is_some_and(|own| own.loads_c());
        self.fit.problem.c.filter(|_| !is_apart && (!self.fit.problem.is_c_optional || self.kernel.resources.needs_c))
    }

    /// C, if TMA can load it into the buffers that D leaves from.
    pub(super) fn c_by_tma(&self) -> Option<Operand> {
        let d = self.fit.problem.d.shape;
        self.source().filter(|c| {
            let alike = (c.shape.layout, c.shape.batch_count) == (d.layout, d.batch_count);
            alike && c.alignment() == FULL_ALIGNMENT && self.stores_by_tma()
        })
    }

    pub(crate) fn epilogue(&self, bindings: &Bindings) -> params::Epilogue {
        let Bindings { alpha, beta, scalars, vectors, activation, residual, index_steps, .. } = *bindings;
        let problem = &self.fit.problem;
        let in_pairs = problem.d.shape.layout == Layout::Row
            && problem.d.alignment() >= FULL_ALIGNMENT.min(2 * problem.d.element_bytes());
        let is_hermitian = matches!(problem.form, Form::Blas3(mode) if mode.is_hermitian && mode.side.is_none());
        let scales = &vectors[..params::VECTOR_BIAS as usize];
        let is_light = problem.c.is_none()
            && scales.iter().all(|scale| scale.along == params::ALONG_NOTHING)
            && vectors[params::VECTOR_SCALE_D as usize].address == 0
            && (activation != params::ACTIVATION_GELU_ERF || problem.d.element_bytes() <= 2);
        let is_bare = alpha == u64::from(1_f32.to_bits())
            && vectors.iter().all(|vector| vector.address == 0)
            && [params::ACTIVATION_GELU, params::ACTIVATION_SILU].contains(&activation);
        let flags = [
            (params::FLAG_SWAPPED, self.fit.swapped),
            (params::FLAG_GATED, problem.gate.is_some()),
            (params::FLAG_BARE_GATE, problem.gate.is_some() && is_bare && !self.quantises()),
            (params::FLAG_HALVES, problem.gate == Some(Pairing::Halves)),
            (params::FLAG_INTERLEAVES, self.interleaved().is_some()),
            (params::FLAG_REVERSED, self.is_reversed(bindings)),
            (params::FLAG_LIGHT, is_light),
            (params::FLAG_D_EVICT_FIRST, self.d_exceeds_l2),
            (params::FLAG_PLAIN, problem.effort == Effort::Plain && !self.quantises() && !is_hermitian),
            (params::FLAG_QUANTISES, self.quantises()),
            (params::FLAG_READS_C, self.source().is_some()),
            (params::FLAG_RESIDUAL, residual),
            (params::FLAG_SCALED, scales.iter().any(|scale| scale.address != 0)),
            (params::FLAG_C_ALIGNED, self.c_by_tma().is_some()),
            (params::FLAG_D_ALIGNED, self.stores_by_tma()),
            (params::FLAG_D_IN_PAIRS, in_pairs),
            (params::FLAG_CONJUGATES_A, problem.a.is_conjugated),
            (params::FLAG_CONJUGATES_B, problem.b.is_conjugated),
            (params::FLAG_HERMITIAN, is_hermitian),
            (params::FLAG_UPPER, self.tiling.cover.is_upper()),
        ];
        params::Epilogue {
            m: problem.m,
            n: problem.n,
            flags: flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag)).sum(),
            d: problem.d.params(bindings.d),
            c: problem.c.map(|c| c.params(bindings.c)).unwrap_or_default(),
            activation,
            alpha,
            beta,
            vectors,
            scalars,
            matrices: std::array::from_fn(|slot| bindings.matrices.get(slot).copied().unwrap_or_default()),
            index_steps,
        }
    }
}
