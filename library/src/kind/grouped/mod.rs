//! Grouped GEMM. A stack is one product to the planner, whose batch is its groups, and a list is several.
//!
//! A stack's plan never depends on how its rows are divided, so new counts need no new plan.

mod along_k;
mod launches;
mod table;
mod work;

use falchion_core::{Extent, Layout};

pub use self::along_k::AlongK;
use super::Planner;
use crate::cost::Work;
use crate::plan::{Cover, Fit, Launch, Needs, Order, Refusal, Scratch, Team, Tiling, adapt, pairing};
use crate::problem::{Bindings, Groups, Problem};
use crate::{Device, Kernel, Plan, Split};

/// Kernels add a grid's size to a tile's number.
const MAX_TILES: u64 = 1 << 31;
/// Enough for most groups to be one band, so that all readers of some weights run together.
const BAND_TILES: u32 = 16;

impl Groups {
    /// How `kernel` takes one product. A stack's rows must become the kernel's columns. Any layout serves:
    /// inputs are transposed first, and a D that lies the other way is stored by the element.
    fn fit(&self, kernel: &Kernel, product: &Problem) -> Result<Fit, Refusal> {
        let instance = kernel.instance();
        let has_pairs = pairing(kernel, product).is_some();
        let must_swap =
            !self.is_listed() || product.types != instance.types || product.weights().is_some() || has_pairs;
        let may_swap = product.types.a == instance.types.b;
        let swapped = must_swap || may_swap && product.d.shape.layout == Layout::Row;
        let mut problem = if swapped { product.swapped() } else { product.clone() };
        if problem.types != instance.types {
            return Err(Refusal::Types(instance.types, instance.accumulation));
        }
        for output in problem.c.iter_mut().chain([&mut problem.d]) {
            output.shape = output.shape.as_layout(instance.layouts.d).unwrap_or(output.shape);
        }
        let repackings = adapt(kernel, &mut problem)?;
        // The lines of an input that is not read still decide the boxes that are filled with zeros.
        (problem.a.shape.layout, problem.b.shape.layout) = (instance.layouts.a, instance.layouts.b);
        Ok(Fit { swapped, problem, repackings })
    }

    /// The fit of each product. `whole` is from `fits`.
    fn all_parts(&self, kernel: &Kernel, whole: &Fit) -> Vec<Fit> {
        match self {
            Self::Listed(products) => products.iter().flat_map(|product| self.fit(kernel, product)).collect(),
            _ => vec![whole.clone()],
        }
    }

    /// Those that are not empty.
    fn parts(&self, kernel: &Kernel, whole: &Fit) -> Vec<Fit> {
        self.all_parts(kernel, whole).into_iter().filter(|fit| !fit.problem.is_empty()).collect()
    }
}

/// What a cluster covers in one k-tile.
fn cluster_tile(kernel: &Kernel) -> Extent {
    let tile = kernel.instance().tile;
    Extent::new(tile.m * kernel.instance().cluster.m, tile.n, tile.k)
}

impl Planner for Groups {
    /// A list's fit only has its problem the way round that most lists are.
    fn fits(&self, kernel: &Kernel, problem: &Problem) -> Result<Vec<Fit>, Refusal> {
        let Self::Listed(products) = self else { return Ok(vec![self.fit(kernel, problem)?]) };
        products.iter().try_for_each(|product| self.fit(kernel, product).map(drop))?;
        Ok(vec![Fit { swapped: true, problem: problem.swapped(), repackings: [None; 2] }])
    }

    /// A stack has the most tiles that its rows could need, or whole waves if those are more than one.
    fn tiling(&self, kernel: &Kernel, fit: &Fit, device: &Device) -> Result<Tiling, Refusal> {
        let (tile, capacity) = (cluster_tile(kernel), device.resident_clusters(kernel));
        let most_tiles = |Problem { m, n, batch_count, .. }: Problem| {
            let with_rows = batch_count.min(n);
            u64::from(m.div_ceil(tile.m)) * u64::from(with_rows + (n - with_rows) / tile.n)
        };
        let parts = self.parts(kernel, fit).into_iter();
        let most = parts.map(|part| most_tiles(part.problem)).fold(0, u64::saturating_add);
        let tiles = if most > capacity.into() { most.min(MAX_TILES).next_multiple_of(capacity.into()) } else { most };
        if tiles >= MAX_TILES {
            return Err(Refusal::Limit("the groups have 2^31 tiles or more; make several calls"));
        }
        let Problem { m, n, k, .. } = fit.problem;
        Ok(Tiling {
            team: Team::LONE,
            tile,
            tiles_m: m.div_ceil(tile.m),
            tiles_n: n.div_ceil(tile.n),
            cover: Cover::All,
            written: None,
            tiles: tiles as u32,
            // An empty sum is one k-tile of zeros.
            k_tiles: k.div_ceil(tile.k).max(1),
            capacity,
            has_whole_gpu: device.is_whole(),
            split_tiles: 0,
            slices: 0,
            split: Split::None,
        })
    }

    fn order(&self, _: Tiling, transposed: Option<bool>, height: Option<u32>) -> Order {
        Order { transposed: transposed.unwrap_or(true), height: height.unwrap_or(BAND_TILES) }
    }

    /// The tiles are known only on the device, so no second kernel could find them, nor could stream-K deal them out.
    fn check_split(&self, _: &Kernel, Tiling { split, k_tiles, .. }: Tiling) -> Result<(), Refusal> {
        match split {
            Split::None => Ok(()),
            Split::Serial(slices) if u64::from(slices) * u64::from(k_tiles) < MAX_TILES => Ok(()),
            _ => Err(Refusal::Limit("a grouped product takes only a serial split; use that with few slices, or none")),
        }
    }

    fn work(&self, plan: &Plan) -> Work {
        work::expected(plan, &self.parts(plan.kernel, &plan.fit))
    }

    fn needs(&self, plan: &Plan) -> Needs {
        launches::needs(self, plan)
    }

    fn launches(&self, plan: &Plan, bindings: Bindings, scratch: Scratch) -> Vec<Launch> {
        launches::all(self, plan, bindings, scratch)
    }
}
