//! A stack whose rows are picked by indices. Only falchion reads the matrix that they pick from. A is made of it, so
//! that the references and baselines of a plain stack serve.

use falchion::{DataType, Layout};

use crate::engine::data::Random;
use crate::engine::gemm::{Case, Role};
use crate::engine::gpu::Gpu;
use crate::engine::slot::{Contents, Slot};
use crate::engine::tensor::{DeviceTensor, Part, Tensor, View};
use crate::engine::{Bench, Result, Workload};

pub(super) const INDICES: Role = Role::Named("Indices");
/// The operands that are picked, and those that they are picked from.
const SOURCES: [(Role, Role); 2] =
    [(Role::A, Role::Named("Source")), (Role::BlockScalesA, Role::Named("SourceScales"))];
/// The share of the indices that lie outside the source.
const STRAYS: f64 = 1.0 / 64.0;

#[repr(C)]
struct PickRows {
    views: [View; 2],
    indices: u64,
    source_rows: u64,
}

/// Enqueues the copy to `target` of the rows that the s32 at `indices` pick.
pub(in crate::engine) fn pick_rows(gpu: &Gpu, source: DeviceTensor, indices: u64, target: DeviceTensor) -> Result<()> {
    let parameter = PickRows { views: [source.view(), target.view()], indices, source_rows: source.tensor.rows };
    gpu.launch_over(c"pick_rows", target.tensor.elements(), &parameter)
}

/// What falchion gets in place of `role`.
pub(super) fn source_of(role: Role) -> Role {
    SOURCES.iter().find(|pair| pair.0 == role).map_or(role, |pair| pair.1)
}

pub(super) fn slots(stack: &Case, height: u64) -> impl Iterator<Item = Slot> {
    let own = Case { m: height, ..stack.clone() }.slots().into_iter().filter(|slot| source_of(slot.role) != slot.role);
    let indices = Slot::new(INDICES, Tensor::packed(DataType::S32, Layout::Row, [1, 1, stack.m]), Contents::Prepared);
    own.map(|slot| Slot { role: source_of(slot.role), contents: Contents::Prepared, ..slot }).chain([indices])
}

/// Draws the indices and the sources, and picks A's rows.
pub(super) fn prepare(bench: &Bench, stack: &Case, height: u64) -> Result<()> {
    let (gpu, mut random) = (bench.gpu(), Random::new(bench.data().seed));
    let index = |_| match random.fraction() {
        draw if draw < STRAYS => [-1, height as i32, i32::MIN, i32::MAX][(4.0 * draw / STRAYS) as usize],
        _ => (random.fraction() * height as f64) as i32,
    };
    let indices = bench.operand(INDICES, 0).expect("it has a slot").address;
    gpu.write(indices, &(0..stack.m).map(index).collect::<Vec<_>>())?;
    for (role, own) in SOURCES {
        let Some((target, source)) = bench.operand(role, 0).zip(bench.operand(own, 0)) else { continue };
        role.recipe(bench.data(), source.tensor.dtype).fill(gpu, source, Part::Whole)?;
        pick_rows(gpu, source, indices, target)?;
    }
    Ok(())
}
