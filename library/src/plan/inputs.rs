//! Which of its inputs a kernel reads where they lie, and which from a copy.

use falchion_core::patch::PATCH_ROWS;
use falchion_core::{Family, Format, Layout, Pairing, rules};

use super::{Refusal, Repacking};
use crate::Kernel;
use crate::problem::{Operand, Problem};
use crate::shape::MAX_EXTENT;

/// Whether `kernel` can read `operand` where it lies. A `cp.async` that is cut short reads no further
/// than asked, but compute-sanitizer stops the kernel if the whole would pass the buffer's end. So lines
/// that end inside a copy are repacked too.
fn is_readable(kernel: &Kernel, operand: Operand, layout: Layout) -> bool {
    let unit = kernel.resources.operand_alignment_bytes;
    let ends_cleanly = kernel.instance().family == Family::Wgmma || operand.line_bytes().is_multiple_of(unit.into());
    let has_type = !rules::has_limbs(kernel.instance()) || operand.format == Format::of(kernel.instance())[0];
    operand.shape.layout == layout && operand.alignment() >= unit && ends_cleanly && has_type
}

/// The pairs that `kernel` takes of `problem`.
pub fn pairing(kernel: &Kernel, problem: &Problem) -> Option<Pairing> {
    problem.gate.or(rules::pairing(kernel.instance()))
}

/// Whether the loader of this side can bring together pairs that lie `distance` apart.
fn can_interleave(kernel: &Kernel, problem: &Problem, side: usize, distance: usize) -> bool {
    let (instance, operand) = (kernel.instance(), [problem.a, problem.b][side]);
    if rules::interleaved_side(instance) != Some(side) {
        return false;
    }
    if !operand.format.is_dense() {
        return problem.up.is_some() || distance.is_multiple_of(PATCH_ROWS as usize);
    }
    let (layout, by_tma) = ([instance.layouts.a, instance.layouts.b][side], instance.family == Family::Wgmma);
    let lies_alike = problem.up.is_none_or(|up| {
        let steps = |operand: Operand| (operand.shape.layout, operand.pitch_bytes(), operand.batch_stride_bytes());
        let own = Operand { shape: up.operand.shape.as_layout(layout).unwrap_or(up.operand.shape), ..up.operand };
        distance > 1
            && steps(own) == steps(operand)
            && own.alignment() >= operand.alignment()
            && (up.is_near || !by_tma)
    });
    // A map then has one axis for the lines of all matrices.
    let (pitch, batch_stride) = (operand.pitch_bytes(), operand.batch_stride_bytes());
    let has_one_axis = || {
        pitch > 0
            && batch_stride.is_multiple_of(pitch)
            && operand.shape.span() * u128::from(operand.element_bytes()) < u128::from(pitch) * MAX_EXTENT as u128
    };
    is_readable(kernel, operand, layout) && lies_alike && (!by_tma || has_one_axis())
}

/// Plans the copies of A and B that `kernel` needs, and puts them in their places. `problem` is in the kernel's terms.
pub fn adapt(kernel: &Kernel, problem: &mut Problem) -> Result<[Option<Repacking>; 2], Refusal> {
    let (instance, mut repackings) = (kernel.instance(), [None; 2]);
    let layouts = [instance.layouts.a, instance.layouts.b];
    for (operand, layout) in [&mut problem.a, &mut problem.b].into_iter().zip(layouts) {
        operand.shape = operand.shape.as_layout(layout).unwrap_or(operand.shape);
    }
    if problem.k == 0 || problem.is_empty() {
        return Ok(repackings);
    }
    let apart = pairing(kernel, problem).filter(|&pairing| pairing != Pairing::Adjacent);
    for (side, repacking) in repackings.iter_mut().enumerate() {
        let (operand, layout) = ([problem.a, problem.b][side], layouts[side]);
        *repacking = match apart.filter(|_| rules::paired_side(instance) == Some(side)) {
            Some(pairing) => {
                let distance = pairing.distance([problem.m, problem.n][side] as usize);
                let up = problem.up.map(|up| up.operand);
                (!can_interleave(kernel, problem, side, distance))
                    .then(|| Repacking::interleaved(operand, up, layout, side, distance))
            }
            None if !operand.format.is_dense() => None,
            None if problem.a.is_reordered => Some(Repacking::reordered(operand)),
            None => (!is_readable(kernel, operand, layout))
                .then(|| Repacking::for_type(operand, instance.types.a, layout, None)),
        }
        .transpose()?;
    }
    for (operand, repacking) in [&mut problem.a, &mut problem.b].into_iter().zip(repackings) {
        *operand = repacking.map_or(*operand, |repacking| repacking.target);
    }
    Ok(repackings)
}
