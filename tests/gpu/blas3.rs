//! Rank updates, and triangular and symmetric products. The unused triangle of an input is NaN, and that
//! of the result must keep its bits.

use falchion::{Choice, DataType, Diagonal, Fill, Kernel, Kind, Layout, Side, Split};
use falchion_profiler::engine::Workload;
use falchion_profiler::engine::blas3::Case;
use falchion_profiler::engine::gemm::{Operand, Role, Source};
use fastrand::Rng;

use crate::harness::{self, Result, Rig, Setup, Test, pick, size};

const KINDS: &[Kind] = &[Kind::RankK, Kind::Rank2K, Kind::Trmm, Kind::Symm];

pub fn tests() -> Vec<Test> {
    let random = KINDS
        .chunks(1)
        .flat_map(|kind| harness::random_problems(&format!("blas3::random::{}", kind[0]), kind, 500, random_case));
    let others = [Test::new("blas3::many_waves", many_waves)];
    harness::each_kernel("blas3::kernel", KINDS, edges).into_iter().chain(others).chain(random).collect()
}

pub fn sanitizer_tests() -> Vec<Test> {
    harness::each_kernel_exactly(KINDS, |rig, kernel| {
        let side = cluster_side(kernel);
        for (number, size) in [(0, [side + 3, 37]), (13, [20, side + 4]), (31, [side + 1, 67])] {
            let case = in_mode(case_for(kernel, size), number);
            for split in [Split::None, Split::Parallel(2)] {
                rig.offer(&case.clone().into(), Choice::default().kernel(kernel).split(split))?;
            }
        }
        Ok(())
    })
}

fn case_for(kernel: &Kernel, size: [u64; 2]) -> Case {
    Case::new(kernel.instance().kind, kernel.instance().types.a, size)
}

/// The longer side of the tile that a cluster covers.
fn cluster_side(kernel: &Kernel) -> u64 {
    let (tile, cluster) = (kernel.instance().tile, kernel.instance().cluster);
    (tile.m * cluster.m).max(tile.n * cluster.n).into()
}

/// The bits of `number`, which is below 64, choose the fill, the layouts of D and A, the side or whether B
/// lies like A, whether it works in place, and B's layout or a unit diagonal. It also seeds what is conjugated.
fn in_mode(mut case: Case, number: u32) -> Case {
    let bit = |place: u32| number >> place & 1 == 1;
    let layout = |is_row| if is_row { Layout::Row } else { Layout::Column };
    case.fill = if bit(0) { Fill::Upper } else { Fill::Lower };
    (case.d.layout, case.a.layout) = (layout(bit(1)), layout(bit(2)));
    case.b.layout = layout(if case.is_update() { bit(2) != bit(3) } else { bit(1) != (bit(5) && !bit(4)) });
    case.side = if bit(3) { Side::Right } else { Side::Left };
    if bit(4) {
        (case.alpha, case.c) = (-2.0, Source::InPlace);
    }
    match case.kind {
        Kind::Trmm if bit(5) => case.diagonal = Diagonal::Unit,
        Kind::Trmm => {}
        _ if bit(4) => case.beta = 0.5,
        _ => {}
    }
    if case.d.dtype.is_complex() {
        let rng = &mut Rng::with_seed(u64::from(number) + case.size[0]);
        case.is_hermitian = case.kind != Kind::Trmm && rng.bool();
        [case.a.is_conjugated, case.b.is_conjugated] = [rng.bool(), rng.bool() && !case.overwrites_b()];
        let [alpha_is_real, beta_is_real] =
            [case.kind == Kind::RankK, case.is_update()].map(|it| it && case.is_hermitian);
        case.imaginary.alpha = if alpha_is_real { 0.0 } else { pick(rng, [0.0, 0.75]) };
        case.imaginary.beta = if beta_is_real { 0.0 } else { -3.0 * case.beta };
    }
    case
}

fn edges(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (pinned, side, depth) =
        (Choice::default().kernel(kernel), cluster_side(kernel), kernel.instance().tile.k.into());
    // Kernels of one size share operands and references.
    for number in 0..64 {
        let size = if number % 3 == 0 { [272, 336] } else { [263, 301] };
        rig.require(&in_mode(case_for(kernel, size), number).into(), pinned)?;
    }
    let sizes = [[0, 5], [5, 0], [1, 1], [1, 70], [70, 1], [side - 1, depth + 1], [side, depth], [side + 1, 2 * side]];
    for (size, number) in sizes.into_iter().flat_map(|size| [0, 16, 27].map(|number| (size, number))) {
        rig.require(&in_mode(case_for(kernel, size), number).into(), pinned)?;
    }
    for number in [0, 17, 22] {
        let case = in_mode(case_for(kernel, [300, 500]), number);
        rig.require(&Case { alpha: 0.0, ..case.clone() }.into(), pinned)?;
        let setup = Setup::normal(Case { batch_count: 2, ..case.clone() });
        let splits: &[_] = match case.kind {
            Kind::Trmm => &[Split::None],
            _ => &[Split::None, Split::Serial(2), Split::Serial(3), Split::Parallel(5), Split::Stream],
        };
        for &split in splits {
            let tickets = [rig.require(&setup, pinned.split(split))?, rig.require(&setup, pinned.split(split))?];
            rig.ensure_same_bits(tickets, "two runs differ")?;
        }
    }
    Ok(())
}

/// Each persistent CTA takes several tiles, and stream-K slices the last.
fn many_waves(rig: &Rig) -> Result<()> {
    for (&kind, number) in KINDS.iter().zip([17, 2, 56, 7]) {
        for dtype in [DataType::F32, DataType::Tf32, DataType::Bf16x6, DataType::F64, DataType::Cf32, DataType::Cf64] {
            let size = if matches!(kind, Kind::RankK | Kind::Rank2K) { [3201, 150] } else { [2400, 2052] };
            rig.everywhere(&in_mode(Case::new(kind, dtype, size), number).into())?;
        }
    }
    Ok(())
}

fn random_case(rng: &mut Rng, kernel: &'static Kernel) -> Case {
    let limits = pick(rng, [[300, 300], [700, 150], [150, 700], [100, 1200]]);
    let mut case = in_mode(case_for(kernel, limits.map(|limit| size(rng, limit))), rng.u32(..64));
    case.batch_count = pick(rng, [1, 1, 1, 1, 2, 5]);
    case.alpha = pick(rng, [case.alpha, case.alpha, 1.0, 0.25, 0.0]);
    if !case.overwrites_b() && rng.u8(..4) == 0 {
        case.c = Source::Separate(Operand { layout: pick(rng, [Layout::Row, Layout::Column]), ..case.d });
        case.beta = pick(rng, [0.0, 1.0, -1.5]);
    }
    let is_padded = rng.bool();
    for slot in case.slots() {
        let operand = match (slot.role, &mut case.c) {
            (Role::A, _) => &mut case.a,
            (Role::B, _) => &mut case.b,
            (Role::C, Source::Separate(c)) => c,
            (Role::D, _) => &mut case.d,
            _ => continue,
        };
        if is_padded {
            let (length, any) = (slot.tensor.line_length(), rng.u64(1..20));
            operand.leading_dimension = Some(pick(rng, [length + any, length.next_multiple_of(4)]));
            operand.offset = pick(rng, [0, 0, 1, 2, 4]);
        }
        if !slot.is_output() && rng.u8(..8) == 0 {
            operand.batch_stride = Some(0);
        }
    }
    case
}
