//! Joins a plan with one call's addresses, into the launches that carry it out.

use falchion_core::params::{self, Finish, PointerGemm, Reduction, Repack, Stream, TmaGemm};
use falchion_core::tma::{OperandBoxes, Staging};
use falchion_core::{Arch, DataType, Family, Layout};

use super::{Plan, WORKSPACE_ALIGNMENT};
use crate::Split;
use crate::manifest::Binary;
use crate::problem::{Bindings, Effort, FULL_ALIGNMENT, Operand};

/// The most blocks of the finish kernel. Beyond this, each takes several tiles.
const MAX_FINISH_BLOCKS: u32 = 1 << 20;

/// The device memory that a run may scribble on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scratch {
    /// The address of `Plan::workspace_bytes` bytes.
    pub workspace: u64,
    /// The address of `COUNTERS` zeroed counters, which a run leaves zeroed.
    pub counters: u64,
}

/// A tensor map that the driver has yet to encode.
#[derive(Clone, Copy, Debug)]
pub struct MapRequest {
    pub address: u64,
    pub operand: Operand,
    pub dtype: DataType,
    /// The box's elements along a line, and its lines. A line's length is also the swizzle's width.
    pub box_size: [u32; 2],
}

#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every launch is the large one")]
pub enum Arguments {
    Repack(Repack),
    /// With its maps still to fill in, in their order.
    Tma(TmaGemm, [Option<MapRequest>; 6]),
    Pointer(PointerGemm),
    Finish(Finish),
}

/// One kernel launch.
#[derive(Clone, Copy)]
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

impl Plan {
    /// Replaces `launches` with those of a call. `bindings` belong to the problem that was planned.
    pub(crate) fn write_launches(&self, bindings: Bindings, scratch: Scratch, launches: &mut Vec<Launch>) {
        launches.clear();
        if self.tiling.tiles == 0 {
            return;
        }
        let mut bindings = if self.fit.swapped { bindings.swapped() } else { bindings };
        let mut free = scratch.workspace.next_multiple_of(WORKSPACE_ALIGNMENT);
        let mut repack = Repack::default();
        let addresses = [&mut bindings.a, &mut bindings.b];
        for ((repacking, address), copy) in self.fit.repackings.iter().zip(addresses).zip(&mut repack.copies) {
            if let Some(repacking) = repacking {
                *copy = repacking.params(*address, free);
                *address = free;
                free += repacking.bytes;
            }
        }
        let patches = repack.copies.iter().map(|copy| copy.patches).sum();
        if patches > 0 {
            launches.push(self.launch(self.kernel.repack, patches, params::REPACK_THREADS, Arguments::Repack(repack)));
        }

        let parts = match self.tiling.split {
            Split::Parallel(slices) => Some(slices),
            _ => (!self.multiplies()).then_some(0),
        };
        if self.multiplies() {
            let reduction = Reduction { partials: free, counters: if parts.is_some() { 0 } else { scratch.counters } };
            launches.push(self.product(&bindings, reduction));
        }
        launches.extend(parts.map(|parts| self.finish(&bindings, free, parts)));
    }

    fn launch(&self, binary: &'static Binary, blocks: u32, threads: u32, arguments: Arguments) -> Launch {
        let arch = self.kernel.instance().arch;
        // Only kernels that were compiled to wait for the previous one may start early.
        let dependent = self.dependent_launch && arch >= Arch::Sm90a;
        Launch { binary, arch, blocks, cluster_blocks: 1, threads, smem_bytes: 0, dependent, arguments }
    }

    fn product(&self, bindings: &Bindings, reduction: Reduction) -> Launch {
        let (problem, instance) = (&self.fit.problem, self.kernel.instance());
        let (schedule, epilogue) = (self.tiling.params(self.order), self.epilogue(bindings));
        let arguments = if instance.family == Family::Wgmma {
            let (a, b) = (self.stream(problem.a, self.tiling.tiles_n), self.stream(problem.b, self.tiling.tiles_m));
            Arguments::Tma(TmaGemm { schedule, a, b, epilogue, reduction, ..TmaGemm::default() }, self.maps(bindings))
        } else {
            let (a, b) = (problem.a.params(bindings.a), problem.b.params(bindings.b));
            Arguments::Pointer(PointerGemm { a, b, k: problem.k.into(), schedule, epilogue, reduction })
        };
        let cluster_blocks = instance.cluster.volume();
        Launch {
            cluster_blocks,
            smem_bytes: self.kernel.smem_bytes(),
            ..self.launch(self.kernel.main, self.tiling.workers() * cluster_blocks, self.kernel.threads(), arguments)
        }
    }

    /// How to read an operand whose every tile `readers` workers load. One that is read once and
    /// dwarfs D should not push anything else out of the L2.
    fn stream(&self, operand: Operand, readers: u32) -> Stream {
        let problem = &self.fit.problem;
        let is_read_once = readers == 1 && operand.shape.batch_count == problem.batch_count as usize;
        let evict_first = is_read_once && operand.bytes() >= 4.0 * problem.d.bytes();
        Stream { batch_step: (operand.shape.batch_count > 1).into(), evict_first: evict_first.into() }
    }

    fn finish(&self, bindings: &Bindings, partials: u64, parts: u32) -> Launch {
        let (fragments_down, fragments_across) = (self.tiling.tile.m / 16, self.tiling.tile.n / 8);
        let (tiles, raster) = (self.tiling.tiles, self.tiling.params(self.order).raster);
        let tile_blocks = (fragments_down * fragments_across).div_ceil(params::FINISH_THREADS / 32);
        let epilogue = self.epilogue(bindings);
        let finish = Finish { raster, fragments_across, fragments_down, tiles, parts, partials, epilogue };
        let blocks = tile_blocks * tiles.min(MAX_FINISH_BLOCKS / tile_blocks);
        self.launch(self.kernel.finish, blocks, params::FINISH_THREADS, Arguments::Finish(finish))
    }

    /// Whether TMA can store D. It rounds each line's end up to 16 bytes, so that must be where it ends.
    pub(crate) fn stores_by_tma(&self) -> bool {
        let d = self.fit.problem.d;
        d.alignment() == FULL_ALIGNMENT && d.line_bytes().is_multiple_of(FULL_ALIGNMENT.into())
    }

    /// C, if TMA can load it into the buffers that D leaves from.
    fn c_by_tma(&self) -> Option<Operand> {
        let d = self.fit.problem.d.shape;
        self.fit.problem.c.filter(|c| {
            let alike = (c.shape.layout, c.shape.batch_count) == (d.layout, d.batch_count);
            alike && c.alignment() == FULL_ALIGNMENT && self.stores_by_tma()
        })
    }

    fn maps(&self, bindings: &Bindings) -> [Option<MapRequest>; 6] {
        let (problem, instance) = (&self.fit.problem, self.kernel.instance());
        let input = |address, operand: Operand, dtype, boxes: OperandBoxes| {
            let request = |lines| MapRequest { address, operand, dtype, box_size: [boxes.line_elements, lines] };
            let left_over = if boxes.k_major { operand.shape.lines().1 as u32 % boxes.lines_per_load() } else { 0 };
            [Some(request(boxes.lines_per_load())), (left_over > 0).then(|| request(left_over))]
        };
        let [a, a_edge] = input(bindings.a, problem.a, problem.types.a, OperandBoxes::a(instance));
        let [b, b_edge] = input(bindings.b, problem.b, problem.types.b, OperandBoxes::b(instance));
        let Staging { line_elements, lines, .. } = Staging::of(instance);
        let staged = |address, operand| MapRequest {
            address,
            operand,
            dtype: problem.types.d,
            box_size: [line_elements, lines],
        };
        let c = self.c_by_tma().map(|c| staged(bindings.c, c));
        [a, a_edge, b, b_edge, c, self.stores_by_tma().then(|| staged(bindings.d, problem.d))]
    }

    fn epilogue(&self, bindings: &Bindings) -> params::Epilogue {
        let Bindings { alpha, beta, scalars, vectors, activation, residual, .. } = *bindings;
        let problem = &self.fit.problem;
        let in_pairs = problem.d.shape.layout == Layout::Row && problem.d.alignment() >= 2 * problem.d.element_bytes;
        let scales = &vectors[..params::VECTOR_BIAS as usize];
        let is_light = problem.c.is_none()
            && scales.iter().all(|scale| scale.along == params::ALONG_NOTHING)
            && vectors[params::VECTOR_SCALE_D as usize].address == 0;
        let flags = [
            (params::FLAG_LIGHT, is_light),
            (params::FLAG_D_EVICT_FIRST, self.d_exceeds_l2),
            (params::FLAG_PLAIN, problem.effort == Effort::Plain),
            (params::FLAG_READS_C, problem.c.is_some()),
            (params::FLAG_RESIDUAL, residual),
            (params::FLAG_SCALED, scales.iter().any(|scale| scale.address != 0)),
            (params::FLAG_C_BY_TMA, self.c_by_tma().is_some()),
            (params::FLAG_D_BY_TMA, self.stores_by_tma()),
            (params::FLAG_D_IN_PAIRS, in_pairs),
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
        }
    }
}
