//! How a problem's tiles and k-tiles are dealt to clusters. A cluster is a cluster, or a lone block.

use falchion_core::params::{self, Divisor};
use falchion_core::{DataType, Extent, Family, Instance, Layout};

use super::Refusal;
use crate::problem::Problem;
use crate::{Device, Kernel, Split};

/// The most arrival counters that a plan may need.
pub const COUNTERS: u32 = 1 << 18;
/// Kernels multiply two numbers of up to this size in 31 bits.
const MAX_SLICES: u64 = 1 << 15;
/// Kernels divide numbers below this, and add a grid's size to them.
const MAX_INDEX: u64 = (1 << 31) - 1;
/// Stream-K gives no cluster fewer k-tiles than this, and cuts no tile into many more parts than this.
/// Beyond either, adding the parts takes longer than sharing saves.
const STREAM_MIN_K_TILES: u64 = 4;
const STREAM_MAX_SLICES: u64 = 4;
/// The GPCs of an H100.
const GROUPS_OF_MULTIPROCESSORS: u32 = 8;
/// With fewer tiles than this along a side, bands run across that side whatever the tile.
const ROOMY_TILES: u32 = 8;
/// A D this many times the size of A and B is written fastest in bands this low, along its lines.
const WRITE_BOUND: f64 = 4.0;
const WRITING_HEIGHT: u32 = 2;
/// With more waves than this, the clusters of a wedge differ by too little to count.
const EVEN_WEDGE_WAVES: u32 = 16;
/// The products of f32 or f64, and of other types, that take a multistage block over a hundred times as long as starting.
const ROUND_PRODUCTS: [f64; 2] = [(1 << 25) as f64, (1 << 29) as f64];
/// A block that streams more than this makes up for starting.
const ROUND_BYTES: f64 = 20_000.0;

/// The order of tiles: bands `height` tiles high, or that wide if `transposed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub transposed: bool,
    pub height: u32,
}

/// The part of a product that is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cover {
    All,
    /// The tiles that touch one triangle of a square D. They are square too.
    Triangle {
        upper: bool,
    },
    /// Every tile, over the k-tiles in which a triangular A or B is not zero.
    Wedge {
        upper: bool,
        is_b: bool,
    },
}

impl Cover {
    pub fn is_wedge(self) -> bool {
        matches!(self, Self::Wedge { .. })
    }

    pub fn is_upper(self) -> bool {
        matches!(self, Self::Triangle { upper: true } | Self::Wedge { upper: true, .. })
    }
}

/// Blocks that take the same tiles, each for channels of its own. They count as one cluster, but need not run together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Team {
    pub blocks: u32,
    /// The sides of a block's part of a tile, as its planner has chosen them.
    pub shape: [u32; 3],
}

impl Team {
    pub const LONE: Self = Self { blocks: 1, shape: [0; 3] };
}

/// The work of one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// What a cluster covers in one k-tile.
    pub tile: Extent,
    pub tiles_m: u32,
    pub tiles_n: u32,
    pub cover: Cover,
    /// The layout of D, if writing it is most of the work.
    pub written: Option<Layout>,
    /// Those that are covered, in the whole batch.
    pub tiles: u32,
    pub k_tiles: u32,
    pub team: Team,
    /// The clusters that the GPU holds at once.
    pub capacity: u32,
    /// Whether the plan is for all of its multiprocessors, and so may launch more than that.
    pub has_whole_gpu: bool,
    /// The tiles at the end of the order whose k-tiles are cut into `slices`.
    pub split_tiles: u32,
    pub slices: u32,
    /// As it turned out: slices are at most the k-tiles, and a split that cuts nothing is none.
    pub split: Split,
}

impl Tiling {
    /// `problem` in whole tiles.
    pub fn new(kernel: &Kernel, problem: &Problem, device: &Device) -> Result<Self, Refusal> {
        let (block, cluster) = (kernel.instance().tile, kernel.instance().cluster);
        let tile = Extent::new(block.m * cluster.m, block.n * cluster.n, block.k * cluster.k);
        Self::with_tile(tile, kernel, problem, device)
    }

    /// The same where the kernel's tile is not one of D.
    pub fn with_tile(tile: Extent, kernel: &Kernel, problem: &Problem, device: &Device) -> Result<Self, Refusal> {
        let (tiles_m, tiles_n) = (problem.m.div_ceil(tile.m), problem.n.div_ceil(tile.n));
        let tiles = (u64::from(tiles_m) * u64::from(tiles_n)).saturating_mul(problem.batch_count.into());
        if tiles > MAX_INDEX {
            return Err(Refusal::Limit("the problem has 2^31 tiles or more; split the batch"));
        }
        let is_write_bound =
            problem.d.bytes() >= WRITE_BOUND * (problem.a.unpruned_bytes() + problem.b.unpruned_bytes());
        Ok(Self {
            tile,
            tiles_m,
            tiles_n,
            cover: Cover::All,
            written: is_write_bound.then_some(kernel.instance().layouts.d),
            tiles: tiles as u32,
            k_tiles: problem.k.div_ceil(tile.k),
            team: Team::LONE,
            capacity: device.resident_clusters(kernel),
            has_whole_gpu: device.is_whole(),
            split_tiles: 0,
            slices: 0,
            split: Split::None,
        })
    }

    /// The clusters that keep every multiprocessor busy. One warp-specialised block does, alone.
    pub fn enough_clusters(self, kernel: &Kernel, device: &Device) -> u32 {
        match kernel.instance().family {
            Family::Wgmma => (device.multiprocessors / kernel.instance().cluster.volume()).clamp(1, self.capacity),
            _ => self.capacity,
        }
    }

    /// The same work with k shared out.
    pub fn split(self, split: Split, kernel: &Kernel, device: &Device) -> Result<Self, Refusal> {
        let (tiles, k_tiles) = (u64::from(self.tiles), u64::from(self.k_tiles));
        let slices = |wanted: u32| wanted.min(self.k_tiles);
        let (split, split_tiles, slices) = match split {
            Split::None => return Ok(self),
            Split::Serial(wanted) => (Split::Serial(slices(wanted)), tiles, tiles * u64::from(slices(wanted))),
            Split::Parallel(wanted) => (Split::Parallel(slices(wanted)), tiles, tiles * u64::from(slices(wanted))),
            Split::Stream => {
                let clusters = u64::from(self.enough_clusters(kernel, device));
                let left = tiles % clusters;
                let most = clusters.min(left * STREAM_MAX_SLICES).min(left * k_tiles / STREAM_MIN_K_TILES);
                // Slices that stay inside one tile have half the parts to add, which is worth a few idle clusters.
                let aligned = most.checked_div(left).unwrap_or(0) * left;
                (split, left, if 8 * aligned >= 7 * most { aligned } else { most })
            }
        };
        if slices <= split_tiles {
            return Ok(self);
        }
        let capacity = if split == Split::Stream { self.enough_clusters(kernel, device) } else { self.capacity };
        let shared = Self { capacity, split_tiles: split_tiles as u32, slices: slices as u32, split, ..self };
        if slices > MAX_SLICES || split_tiles * k_tiles > MAX_INDEX || shared.counters(kernel) > COUNTERS.into() {
            return Err(Refusal::Limit("the problem has too many tiles for this split; use fewer slices, or none"));
        }
        Ok(shared)
    }

    /// The warps that count themselves in: one for each part of a shared tile that a warp holds.
    pub fn counters(self, kernel: &Kernel) -> u64 {
        let Instance { cluster, warps, .. } = kernel.instance();
        u64::from(self.split_tiles) * u64::from(cluster.m * cluster.n * warps.volume())
    }

    /// Whole tiles and slices.
    pub fn items(self) -> u32 {
        self.tiles - self.split_tiles + self.slices
    }

    /// The items of the busiest cluster.
    pub fn waves(self) -> u32 {
        self.items().div_ceil(self.capacity)
    }

    /// As few as need no more waves, so that they all finish together. Stream-K's whole tiles
    /// fill its waves exactly, and its slices must each go to a different cluster. A wedge's last tiles
    /// are its shortest, so its last wave need not be full. Nor need a team's, whose blocks speed up as others end.
    pub fn clusters(self) -> u32 {
        match (self.split, self.cover) {
            (Split::Stream, _) | (_, Cover::Wedge { .. }) => self.capacity.min(self.items()),
            _ if self.team != Team::LONE => self.capacity.min(self.items()),
            _ => self.items().div_ceil(self.waves().max(1)),
        }
    }

    /// The items of the busiest cluster, and their k-tiles, if all tiles are equally deep.
    pub fn busiest(self) -> (f64, f64) {
        let clusters = self.clusters().max(1);
        let [whole, slices] =
            [self.tiles - self.split_tiles, self.slices].map(|items| f64::from(items.div_ceil(clusters)));
        let slice_k_tiles = (self.split_tiles * self.k_tiles).div_ceil(self.slices.max(1));
        (whole + slices, whole * f64::from(self.k_tiles) + slices * f64::from(slice_k_tiles))
    }

    /// How many times as many blocks are launched. A multistage kernel steals no items, so a long launch is cut into
    /// blocks that the GPU itself deals to whichever multiprocessors are free. That also keeps the blocks of a
    /// launch with `streamed_bytes` close together in memory, which is up to 6% faster.
    pub fn rounds(self, kernel: &Kernel, streamed_bytes: f64) -> u32 {
        let Instance { family, types, .. } = *kernel.instance();
        if family == Family::Wgmma || !self.has_whole_gpu || self.waves() < 2 {
            return 1;
        }
        if streamed_bytes > 0.0 && kernel.resources.resident_blocks > 1 {
            return self.waves().div_ceil((ROUND_BYTES * f64::from(self.items()) / streamed_bytes) as u32 + 1);
        }
        let products = f64::from(self.tiles) * f64::from(self.k_tiles) * f64::from(self.tile.volume());
        let round = ROUND_PRODUCTS[usize::from(!matches!(types.a.real(), DataType::F32 | DataType::F64))];
        let products = products * f64::from(types.a.parts().pow(2));
        ((products / f64::from(self.clusters()) / round) as u32).clamp(1, self.waves())
    }

    /// The k-tiles of the busiest cluster, when tiles are dealt from the longest down, to and fro.
    pub fn busiest_wedge_k_tiles(self, is_b: bool) -> u64 {
        let (lines, across, side) =
            if is_b { (self.tiles_n, self.tiles_m, self.tile.n) } else { (self.tiles_m, self.tiles_n, self.tile.m) };
        let k_tiles =
            |tile: u32| u64::from(((lines - tile / across % lines) * side).div_ceil(self.tile.k).min(self.k_tiles));
        let (clusters, waves) = (self.clusters(), self.waves());
        if waves > EVEN_WEDGE_WAVES {
            return u64::from(waves) * (k_tiles(0) + k_tiles((lines - 1) * across)) / 2;
        }
        let load = |cluster: u32| {
            let tiles =
                (0..waves).map(|wave| wave * clusters + if wave % 2 == 0 { cluster } else { clusters - 1 - cluster });
            tiles.filter(|&tile| tile < self.tiles).map(k_tiles).sum()
        };
        (0..clusters).map(load).max().unwrap_or(0)
    }

    /// The slots for partial sums: slices and tiles only ever step forward, so their sum numbers them.
    pub fn slots(self) -> u64 {
        u64::from(self.slices) + u64::from(self.split_tiles).saturating_sub(1)
    }

    /// Bands across the shorter side, of a height that makes one wave's tiles about square, so that
    /// the wave reads the fewest operand bytes, unless writing counts for more. A triangle fixes their direction,
    /// and a wedge their height too.
    pub fn order(self, transposed: Option<bool>, height: Option<u32>) -> Order {
        let (transposed, height) = match (self.cover, self.written, transposed) {
            (Cover::All, Some(layout), None) => (Some(layout == Layout::Column), height.or(Some(WRITING_HEIGHT))),
            // One wave is up to 6% faster in lines along the side with more tiles.
            (Cover::All, _, None) if self.waves() == 1 && height.is_none() => {
                (Some(self.tiles_m > self.tiles_n), Some(1))
            }
            (Cover::All, ..) => (transposed, height),
            (Cover::Triangle { upper }, ..) => (Some(upper), height),
            (Cover::Wedge { is_b, .. }, ..) => return Order { transposed: is_b, height: 1 },
        };
        let extent = |tiles: u32, side: u32| u64::from(tiles) * u64::from(side);
        // The requests of one group of multiprocessors for the same line are merged, and clusters are dealt to the
        // groups in turn. So where a tile is far from square and there is room, a band gives each group a few of
        // its rows: about 12% faster than a height that the groups do not divide.
        let Extent { m, n, .. } = self.tile;
        let is_oblong =
            m.max(n) >= 2 * m.min(n) && self.tiles_m.min(self.tiles_n) >= ROOMY_TILES && self.clusters() < self.tiles;
        let is_across = if is_oblong { n < m } else { extent(self.tiles_n, n) < extent(self.tiles_m, m) };
        let transposed = transposed.unwrap_or(is_across);
        let (down, aspect) = match transposed {
            false => (self.tiles_m, f64::from(self.tile.n) / f64::from(self.tile.m)),
            true => (self.tiles_n, f64::from(self.tile.m) / f64::from(self.tile.n)),
        };
        let square = (f64::from(self.clusters().max(1)) * aspect).sqrt();
        let best = if is_oblong {
            down.div_ceil((down / (4 * GROUPS_OF_MULTIPROCESSORS)).max(1)).next_multiple_of(GROUPS_OF_MULTIPROCESSORS)
        } else {
            down.div_ceil((f64::from(down) / square).round().max(1.0) as u32)
        };
        Order { transposed, height: height.unwrap_or(best).clamp(1, down.max(1)) }
    }

    /// The schedule of work that is not empty.
    pub fn params(self, order: Order) -> params::Schedule {
        let (down, across) = if order.transposed { (self.tiles_n, self.tiles_m) } else { (self.tiles_m, self.tiles_n) };
        let (k_tiles, slices) = (self.split_tiles * self.k_tiles, self.slices.max(1));
        let is_triangle = matches!(self.cover, Cover::Triangle { .. });
        params::Schedule {
            raster: params::Raster {
                matrix_tiles: Divisor::new(if is_triangle { down * (down + 1) / 2 } else { down * across }),
                band_tiles: Divisor::new(order.height * across),
                band_height: Divisor::new(order.height),
                last_height: Divisor::new((down % order.height).max(1)),
                full_bands: down / order.height,
                transposed: order.transposed.into(),
            },
            k_tiles: Divisor::new(self.k_tiles.max(1)),
            slices: Divisor::new(slices),
            slice_k_tiles: k_tiles / slices,
            extra_k_tiles: k_tiles % slices,
            whole_tiles: self.tiles - self.split_tiles,
            items: self.items(),
            wave_items: Divisor::new(self.clusters().max(1)),
            steals: 0,
        }
    }
}
