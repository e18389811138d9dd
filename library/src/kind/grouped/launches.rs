//! The launches of a grouped GEMM: a repack for each product that needs one, and one kernel for all products.

use std::cmp::Reverse;
use std::mem;

use falchion_core::Helper;
use falchion_core::params::{
    self, BOX_HEIGHTS, Divisor, GroupedGemm, INLINE_WINDOWS, PickedLines, ScaledGemm, TmaGemm, WINDOW_GROUPS,
};
use falchion_core::tma::OperandBoxes;

use super::table::Tabled;
use crate::Plan;
use crate::plan::{Arguments, Boxes, Fit, Launch, MapRequest, Needs, Scratch};
use crate::problem::{Bindings, FULL_ALIGNMENT, Groups};

const INLINE_GROUPS: usize = INLINE_WINDOWS * WINDOW_GROUPS;

/// The workspace has the partial sums, then each product's repacked inputs and reductions, then the table. After the counters come the zeros
/// that an empty sum multiplies.
pub fn needs(groups: &Groups, plan: &Plan) -> Needs {
    let (parts, count) = (groups.parts(plan.kernel, &plan.fit), plan.fit.problem.batch_count as usize);
    let has_table = groups.is_listed() || *groups == Groups::HostEnds && count > INLINE_GROUPS;
    let table_bytes = match groups {
        Groups::Listed(_) => parts.len() * size_of::<ScaledGemm>(),
        _ => usize::from(has_table) * count * size_of::<u32>(),
    };
    let repacked: u64 = parts.iter().flat_map(|part| part.repackings).flatten().map(|copy| copy.bytes).sum();
    let reducing = plan.kernel.helper(Helper::Fold).into_iter().flat_map(|_| groups.all_parts(plan.kernel, &plan.fit));
    let folded =
        reducing.map(|fit| Plan { fit, ..plan.clone() }.fold_bytes()).fold(0, u64::saturating_add).min(1 << 62);
    let needs_zeros = parts.iter().any(|part| part.problem.k == 0);
    let counter_bytes = plan.counter_bytes() + usize::from(needs_zeros) * FULL_ALIGNMENT as usize;
    Needs {
        workspace_bytes: (plan.partial_bytes() + repacked + folded) as usize + table_bytes,
        counter_bytes,
        has_table,
    }
}

/// One product's parameters and maps, as a GEMM of its own would have them. `bindings` are in the kernel's terms.
fn product(plan: &Plan, bindings: &Bindings, zeros: u64) -> (ScaledGemm, Vec<Option<MapRequest>>) {
    let problem = &plan.fit.problem;
    // The kernel keeps A in the L2 where a second tile reads it.
    let streams = problem.a.shape.batch_count == problem.batch_count as usize && problem.a.bytes() >= problem.d.bytes();
    let mut product = TmaGemm { epilogue: plan.epilogue(bindings), ..TmaGemm::default() };
    product.a =
        params::OperandLoads { batch_step: plan.batch_step(0), evict_first: streams.into(), ..Default::default() };
    product.schedule.k_tiles = Divisor::new(problem.k.div_ceil(plan.tiling.tile.k).max(1));
    let mut requests = plan.maps(bindings);
    if problem.k == 0 {
        // TMA fills what lies outside a matrix with zeros, so one zero makes a whole k-tile of them.
        for input in requests[..4].iter_mut().flatten() {
            *input = MapRequest { address: zeros, extents: [1; 5], strides: [FULL_ALIGNMENT.into(); 4], ..*input };
        }
    }
    (plan.scaled_gemm(product, bindings), requests)
}

/// Where the copiers find the lines of B that `indices` picks. `whole` is its map.
fn picked_lines(indices: u64, whole: MapRequest, depth: u32) -> PickedLines {
    PickedLines {
        indices,
        source: whole.address,
        pitch_bytes: whole.strides[0] as u32,
        lines: whole.extents[1] as u32,
        depth,
    }
}

pub fn all(groups: &Groups, plan: &Plan, mut bindings: Bindings, scratch: Scratch) -> Vec<Launch> {
    let mut parts: Vec<_> = groups.all_parts(plan.kernel, &plan.fit).into_iter().enumerate().collect();
    // The longest tiles go first, so that short ones fill the gaps at the end.
    parts.sort_by_key(|(_, part)| Reverse(part.problem.k));
    let (others, slots) = (mem::take(&mut bindings.others), scratch.aligned_workspace());
    let (mut launches, mut folds, mut free, mut found_ends) =
        (Vec::new(), Vec::new(), slots + plan.partial_bytes(), bindings.stack.found_ends);
    let mut prepare = |(index, fit): (usize, Fit)| {
        let own = if groups.is_listed() { &bindings.groups[index] } else { &bindings }.clone();
        let plan = Plan { fit, ..plan.clone() };
        let mut own = plan.write_repack(own, &mut free, &mut launches);
        if plan.kernel.helper(Helper::Fold).is_some() {
            found_ends = free;
        }
        folds.extend(plan.fold_launches(&mut own, &mut free));
        (!plan.fit.problem.is_empty()).then(|| product(&plan, &own, scratch.counters + plan.counter_bytes() as u64))
    };
    let (products, maps): (Vec<_>, Vec<_>) = parts.into_iter().filter_map(&mut prepare).unzip();
    let (Some(mut base), Some(mut requests)) = (products.first().copied(), maps.first().cloned()) else {
        return folds;
    };
    base.base.schedule.slices = Divisor::new(plan.tiling.split.slices());
    base.base.partials = plan.partials(slots, scratch);

    let (indices, whole_b) = (bindings.stack.indices, requests[2].filter(|_| !groups.is_listed()));
    let params = GroupedGemm {
        base,
        gather: whole_b.map(|whole| picked_lines(indices, whole, plan.fit.problem.k)).unwrap_or_default(),
        found_ends,
        groups: plan.fit.problem.batch_count,
        is_listed: groups.is_listed().into(),
        has_counts: (*groups == Groups::DeviceCounts).into(),
        band: plan.order.height,
        transposed: plan.order.transposed.into(),
        ..GroupedGemm::default()
    };
    let mut tabled = Tabled { params, ..Tabled::default() };
    let OperandBoxes { line_elements, lines, sharers, .. } = OperandBoxes::b(plan.kernel.instance());
    let (whole_b, grain) = (whole_b.filter(|_| indices == 0), lines / sharers / BOX_HEIGHTS as u32);
    requests.extend((1..=BOX_HEIGHTS as u32).map(|grains| {
        whole_b.map(|b| MapRequest { boxes: Boxes::Tiled([line_elements, grains * grain, 1, 0, 0]), ..b })
    }));

    let ends = others.iter().map(|&end| end as u32);
    match groups {
        Groups::Listed(_) => {
            (tabled.params.table, tabled.params.groups) = (free, products.len() as u32);
            tabled.params.base.base.epilogue.m =
                products.iter().map(|product| product.base.epilogue.m).fold(0, u32::max);
            tabled.products = products;
            requests.extend(maps.into_iter().flatten());
        }
        Groups::HostEnds if others.len() > INLINE_GROUPS => (tabled.params.table, tabled.ends) = (free, ends.collect()),
        Groups::HostEnds => {
            let slots = tabled.params.windows.iter_mut().flat_map(|window| &mut window.ends);
            slots.zip(ends).for_each(|(slot, end)| *slot = end);
        }
        Groups::DeviceCounts | Groups::DeviceEnds => tabled.params.table = others[0],
    }
    launches.push(plan.product(Arguments::of(tabled, requests)));
    launches.extend(folds);
    launches
}
