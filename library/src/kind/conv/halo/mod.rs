//! Plans for the halo kernels. A team's shape is a tile's width, its height and its images.

mod units;

use falchion_core::ConvKind;
use falchion_core::halo::{self, PIECE_CHANNELS, WarpShare};
use falchion_core::params::{Divisor, HALO_NO_PIECE, HaloConv, HaloPhase, Region, TeamConv};
use units::{Unit, Units};

use super::teams::Sharing;
use crate::cost::fitted::{Constants, FITTED};
use crate::cost::teams::{self, HaloWork, TileWork};
use crate::plan::{Arguments, Refusal, Team};
use crate::problem::{FULL_ALIGNMENT, Geometry, Problem};
use crate::{Device, Kernel};

const PIECE_BYTES: u32 = 16;
/// The bytes that lie in different banks.
const BANK_BYTES: u32 = 128;
/// wgrad's tiles have at most this many pixels.
const MAX_PIXELS: u32 = 512;
/// A tile is about one of these wide, or as wide as the image.
const WIDTHS: [u32; 7] = [8, 16, 32, 64, 128, 256, 512];

pub struct Halo(pub Geometry);

/// One kernel on one convolution.
struct Regions<'a> {
    geometry: &'a Geometry,
    kernel: &'a Kernel,
    share: WarpShare,
    units: Units,
}

/// Where a tile of one shape lies in shared memory.
#[derive(Clone, Copy)]
struct SmemMap {
    /// The width and the height of its windows together.
    reach: [u32; 2],
    column_pitch: u32,
    row_pitch: u32,
    stage_offset: u32,
    source_bytes: u32,
    table_offset: u32,
    stage_bytes: u32,
}

/// An odd number of pieces puts eight neighbours in different banks.
fn pixel_pitch(pieces: u32) -> u32 {
    PIECE_BYTES * (pieces | 1)
}

impl<'a> Regions<'a> {
    fn new(geometry: &'a Geometry, kernel: &'a Kernel) -> Result<Self, Refusal> {
        let share = WarpShare::of(kernel.instance());
        Ok(Self { geometry, kernel, share, units: Units::new(geometry, share)? })
    }

    fn is_wgrad(&self) -> bool {
        self.geometry.pass == ConvKind::Wgrad
    }

    fn target_pieces(&self) -> u32 {
        self.share.slab_channels / PIECE_CHANNELS
    }

    fn filter_bytes(&self) -> u32 {
        if self.is_wgrad() { 0 } else { 2 * self.units.steps * self.share.slab_channels * PIECE_BYTES }
    }

    fn slabs(&self) -> u32 {
        self.geometry.sources_and_targets()[1].div_ceil(self.share.slab_channels)
    }

    /// The blocks that share out a slab's units.
    fn bands(&self) -> u32 {
        if self.is_wgrad() { self.units.steps.div_ceil(self.kernel.instance().tile.n / 16) } else { 1 }
    }

    /// Across an image, down it, and through the batch.
    fn tiles(&self, shape: [u32; 3]) -> [u32; 3] {
        let [across, down] = &self.units.axes;
        let all = [across.windows(), down.windows(), self.geometry.n];
        [0, 1, 2].map(|axis| all[axis].div_ceil(shape[axis]))
    }

    /// `None` if it does not fit.
    fn smem(&self, [width, height, images]: [u32; 3]) -> Option<SmemMap> {
        let (instance, [across, down], pitch) =
            (self.kernel.instance(), &self.units.axes, pixel_pitch(self.units.slab_pieces));
        let room = self.kernel.smem_bytes() - PIECE_BYTES;
        let reach = [across.reach(width), down.reach(height)];
        if (reach[0] * reach[1]).saturating_mul((images * pitch).into()) > room.into() {
            return None;
        }
        let reach = reach.map(|sources| sources as u32);
        // A row has a run of pixels for each remainder of the stride. Its first window follows on from the last of the
        // row before, as far as banks are concerned.
        let run_bytes = reach[0].div_ceil(across.step) * pitch;
        let row_bytes = run_bytes * across.step.min(reach[0]);
        let follows = |gap: &u32| {
            (row_bytes + gap).wrapping_mul(down.step).wrapping_sub(width * pitch).is_multiple_of(BANK_BYTES)
        };
        let row_pitch = row_bytes + (0..BANK_BYTES).step_by(PIECE_BYTES as usize).find(follows).unwrap_or(0);
        let (source_bytes, stage_offset) =
            (row_pitch * reach[1] * images, halo::epilogue_bytes(instance) + self.filter_bytes());
        let column_pitch = if across.step == 1 { pitch } else { run_bytes };
        let map = SmemMap {
            reach,
            column_pitch,
            row_pitch,
            stage_offset,
            table_offset: 0,
            source_bytes,
            stage_bytes: source_bytes,
        };
        let map @ SmemMap { stage_offset, stage_bytes, .. } = if self.is_wgrad() {
            let pixels = (width * height * images).next_multiple_of(16);
            let table_offset = source_bytes + pixels.next_multiple_of(width) * pixel_pitch(self.target_pieces());
            SmemMap { table_offset, stage_bytes: table_offset + 4 * pixels, ..map }
        } else {
            let table_bytes = (8 * self.units.steps + 8).next_multiple_of(BANK_BYTES);
            SmemMap { table_offset: stage_offset, stage_offset: stage_offset + table_bytes, ..map }
        };
        (stage_offset + instance.stages * stage_bytes <= room).then_some(map)
    }

    fn work(&self, shape: [u32; 3], SmemMap { reach, .. }: SmemMap, c: &Constants) -> TileWork {
        let (units, pixels) = (&self.units, shape.iter().product());
        let work = HaloWork {
            pixels,
            pieces: reach[0] * reach[1] * shape[2] * units.slab_pieces,
            pixel_pieces: units.slab_pieces,
            steps: units.steps.div_ceil(self.bands()),
            phases: units.phase_count(),
            filter_pieces: self.filter_bytes() / PIECE_BYTES,
            has_narrow_filters: !(self.geometry.c / self.geometry.groups).is_multiple_of(PIECE_CHANNELS),
        };
        teams::halo(self.kernel, work, c)
    }

    /// For each width, the largest shape that fits in `most` pixels, with sides that share out the tensor evenly.
    fn shapes(&self, most: u32) -> impl Iterator<Item = ([u32; 3], SmemMap)> {
        let [across, down] = &self.units.axes;
        let even = |all: u32, most: u32| all.div_ceil(all.div_ceil(most));
        let widths = WIDTHS.into_iter().take_while(move |&width| width <= most && width / 2 < across.windows().max(8));
        widths.filter_map(move |width| {
            let width = even(across.windows(), width);
            let mut rows = most / width;
            while rows > 0 {
                let height = even(down.windows(), rows);
                let shape = [width, height, even(self.geometry.n, (rows / down.windows()).max(1))];
                if let Some(smem) = self.smem(shape) {
                    return Some((shape, smem));
                }
                rows = (height * shape[2] * 7 / 8).min(height * shape[2] - 1);
            }
            None
        })
    }
}

impl Sharing for Halo {
    fn geometry(&self) -> &Geometry {
        &self.0
    }

    fn team(&self, kernel: &Kernel, &Problem { a, b, .. }: &Problem, device: &Device) -> Result<(Team, u32), Refusal> {
        let (is_wgrad, [sources, targets]) = (self.0.pass == ConvKind::Wgrad, self.0.sources_and_targets());
        let is_aligned =
            |alignment, channels: u32| alignment == FULL_ALIGNMENT && channels.is_multiple_of(PIECE_CHANNELS);
        if !is_aligned(a.base_alignment, sources) || is_wgrad && !is_aligned(b.base_alignment, targets) {
            return Err(Refusal::Limit("a halo kernel needs every pixel's channels to start on 16 bytes"));
        }
        let regions = Regions::new(&self.0, kernel)?;
        let blocks = regions.slabs() * regions.bands();
        let teams = (device.resident_clusters(kernel) / blocks).max(1);
        let tiles = |shape| regions.tiles(shape).iter().product::<u32>();
        // The first tile's loads hide behind nothing.
        let demerit = |&(shape, smem): &([u32; 3], SmemMap)| {
            (f64::from(tiles(shape).div_ceil(teams)) + 0.5) * regions.work(shape, smem, &FITTED).clocks(&FITTED)
        };
        let most = if is_wgrad { MAX_PIXELS } else { kernel.instance().tile.m };
        let shapes = [most, most / 2].into_iter().flat_map(|most| regions.shapes(most));
        let best = shapes.map(|it| (demerit(&it), it.0)).min_by(|left, right| left.0.total_cmp(&right.0));
        let (_, shape) =
            best.ok_or(Refusal::Limit("its filters and windows do not fit a halo kernel's shared memory"))?;
        Ok((Team { blocks, shape }, tiles(shape)))
    }

    fn tile_work(&self, kernel: &Kernel, Team { shape, .. }: Team, c: &Constants) -> TileWork {
        let regions = Regions::new(&self.0, kernel).expect("a plan's units were checked when it was made");
        regions.work(shape, regions.smem(shape).expect("and so was its shape"), c)
    }

    fn arguments(&self, kernel: &Kernel, Team { shape, .. }: Team, base: TeamConv) -> Arguments {
        let regions = Regions::new(&self.0, kernel).expect("a plan's units were checked when it was made");
        let (smem, units) = (regions.smem(shape).expect("and so was its shape"), &regions.units);
        let ([across, down], [width, height, images], pitch) = (&units.axes, shape, pixel_pitch(units.slab_pieces));
        let (pixels, target_pieces) = (width * height * images, regions.target_pieces());
        let lanes_for = |row_pieces: u32| {
            let lanes = row_pieces.min(kernel.threads());
            Region {
                row_pieces,
                lanes: Divisor::new(lanes),
                rows_at_once: kernel.threads() / lanes,
                ..Region::default()
            }
        };
        let source = Region {
            address: if regions.is_wgrad() { base.terms.b } else { base.terms.a },
            extents: [across.sources, down.sources, self.0.n],
            channels: base.sources,
            steps: [width * across.step, height * down.step, images],
            origin: [across.origin as u32, down.origin as u32, 0],
            radix: [units.slab_pieces, smem.reach[0], smem.reach[1]].map(Divisor::new),
            images,
            rows: smem.reach[1] * images,
            stride: Divisor::new(across.step),
            column_pitch: smem.column_pitch,
            stride_pitch: pitch.wrapping_sub(across.step.wrapping_mul(smem.column_pitch)),
            row_pitch: smem.row_pitch,
            ..lanes_for(smem.reach[0] * units.slab_pieces)
        };
        let target = Region {
            address: base.terms.a,
            extents: [across.targets, down.targets, self.0.n],
            channels: base.targets,
            steps: shape,
            origin: [0; 3],
            radix: [target_pieces, width, height].map(Divisor::new),
            images,
            rows: pixels.next_multiple_of(16).div_ceil(width),
            stride: Divisor::new(1),
            column_pitch: pixel_pitch(target_pieces),
            stride_pitch: 0,
            row_pitch: width * pixel_pitch(target_pieces),
            ..lanes_for(width * target_pieces)
        };
        let mut params = HaloConv {
            base,
            source,
            target,
            tile_radix: [0, 1].map(|axis| Divisor::new(regions.tiles(shape)[axis])),
            pixels,
            window_steps: [pitch, down.step.wrapping_mul(smem.row_pitch), smem.reach[1] * smem.row_pitch],
            strides: [across, down].map(|axis| axis.phases.len() as u32),
            slabs: Divisor::new(regions.slabs()),
            filter_offset: halo::epilogue_bytes(kernel.instance()),
            stage_offset: smem.stage_offset,
            stage_bytes: smem.stage_bytes,
            target_offset: smem.source_bytes,
            table_offset: smem.table_offset,
            phase_count: units.phase_count(),
            ..HaloConv::default()
        };
        for number in 0..params.phase_count {
            let ((origin, own), first_step) = (units.phase(number), params.steps);
            let mut next = 2 * first_step as usize;
            for Unit { tap, at: [x, y], piece } in own {
                let offset = x % across.step * smem.column_pitch + x / across.step * pitch + y * smem.row_pitch;
                params.units[next] = (offset / PIECE_BYTES + piece) | tap << 16 | piece << 24;
                next += 1;
            }
            if next % 2 == 1 {
                params.units[next] = params.units[next - 1] | HALO_NO_PIECE << 24;
            }
            params.steps = next.div_ceil(2) as u32;
            params.phases[number as usize] = HaloPhase { first_step, end_step: params.steps, origin };
        }
        Arguments::new(params)
    }
}
