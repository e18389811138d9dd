//! The parameters with which the reference BLAS tests its level 3, against plain loops that share nothing with the profiler.
//!
//! Values are small integers, so results are exact. Padding, unused triangles and the imaginary parts of Hermitian
//! diagonals hold such values too, so a result shows any that was read or written.

use falchion::Layout::Column;
use falchion::num_complex::{Complex64, c64};
use falchion::{Blas3, DataType, Diagonal, Fill, Gemm, Kind, Matrix, MatrixMut, Shape, Side};
use itertools::{Itertools, iproduct};

use crate::harness::tensor::Tensor;
use crate::harness::{Result, Rig, Test};

const SIZES: [usize; 7] = [0, 1, 2, 3, 5, 9, 35];
/// Room for any matrix, whose leading dimension is one more than its rows.
const ROOM: usize = 36 * 36;
/// The calls whose results are read back together.
const CALLS: usize = 512;
const ROUTINES: [(&str, Kind, bool); 8] = [
    ("gemm", Kind::Gemm, false),
    ("symm", Kind::Symm, false),
    ("trmm", Kind::Trmm, false),
    ("syrk", Kind::RankK, false),
    ("syr2k", Kind::Rank2K, false),
    ("hemm", Kind::Symm, true),
    ("herk", Kind::RankK, true),
    ("her2k", Kind::Rank2K, true),
];

pub fn tests() -> Vec<Test> {
    let types = [('s', DataType::F32), ('d', DataType::F64), ('c', DataType::Cf32), ('z', DataType::Cf64)];
    let pairs =
        iproduct!(types, ROUTINES).filter(|((_, dtype), (.., is_hermitian))| dtype.is_complex() || !is_hermitian);
    let test = |((letter, dtype), (name, kind, is_hermitian))| {
        Test::new(format!("blas_grid::{letter}{name}"), move |rig| {
            calls(dtype, kind, is_hermitian).chunks(CALLS).try_for_each(|calls| check(rig, dtype, calls))
        })
    };
    pairs.map(test).collect()
}

#[derive(Clone, Copy, Debug)]
struct Call {
    kind: Kind,
    is_hermitian: bool,
    size: [usize; 3],
    /// Of A and B: `N`, `T` or `C`.
    transposes: [char; 2],
    side: Side,
    fill: Fill,
    diagonal: Diagonal,
    scalars: [Complex64; 2],
}

fn calls(dtype: DataType, kind: Kind, is_hermitian: bool) -> Vec<Call> {
    let is_update = matches!(kind, Kind::RankK | Kind::Rank2K);
    let all = || iproduct!(SIZES, SIZES, SIZES);
    let sizes = |side| match kind {
        Kind::Gemm => all().map(<[_; 3]>::from).collect_vec(),
        _ if is_update => all().map(|(_, n, k)| [n, n, k]).unique().collect(),
        _ => all().map(|(m, n, _)| [m, n, if side == Side::Left { m } else { n }]).unique().collect(),
    };
    let transposes = match kind {
        Kind::Gemm => iproduct!("NTC".chars(), "NTC".chars()).map(<[_; 2]>::from).collect(),
        Kind::Trmm => vec![['N', 'N'], ['T', 'N'], ['C', 'N']],
        Kind::Symm => vec![['N'; 2]],
        _ if !dtype.is_complex() => vec![['N'; 2], ['T'; 2], ['C'; 2]],
        _ => vec![['N'; 2], [if is_hermitian { 'C' } else { 'T' }; 2]],
    };
    let scalars = |other: Complex64, is_real: bool| {
        [c64(0, 0), c64(1, 0), if is_real || !dtype.is_complex() { other.re.into() } else { other }]
    };
    let alphas = scalars(c64(0.75, -0.875), is_hermitian && kind == Kind::RankK);
    let betas = &scalars(c64(1.25, -1.125), is_hermitian && is_update)[..if kind == Kind::Trmm { 1 } else { 3 }];
    let count = |varies| 1 + usize::from(varies);
    let (sides, fills) =
        (&Side::ALL[..count(kind != Kind::Gemm && !is_update)], &Fill::ALL[..count(kind != Kind::Gemm)]);
    let modes = iproduct!(sides, fills, &Diagonal::ALL[..count(kind == Kind::Trmm)], transposes);
    let each = modes.flat_map(|(&side, &fill, &diagonal, transposes)| {
        iproduct!(sizes(side), alphas, betas).map(move |(size, alpha, &beta)| Call {
            kind,
            is_hermitian,
            size,
            transposes,
            side,
            fill,
            diagonal,
            scalars: [alpha, beta],
        })
    });
    each.collect()
}

/// A column-major matrix as it is stored, if it is `rows` x `columns` once it is transposed.
fn stored(transpose: char, [rows, columns]: [usize; 2]) -> Shape {
    let [rows, columns] = if transpose == 'N' { [rows, columns] } else { [columns, rows] };
    Shape::new(rows, columns, Column).leading_dimension(rows + 1)
}

impl Call {
    /// The sizes of A and B once they are transposed.
    fn sizes(self) -> [[usize; 2]; 2] {
        let [m, n, k] = self.size;
        match self.kind {
            Kind::Gemm => [[m, k], [k, n]],
            Kind::RankK | Kind::Rank2K => [[n, k]; 2],
            _ => [[k, k], [m, n]],
        }
    }

    fn is_in_triangle(self, row: usize, column: usize) -> bool {
        if self.fill == Fill::Lower { row >= column } else { row <= column }
    }

    /// Whether a kernel took it.
    fn run(self, rig: &Rig, inputs: [impl Fn(Shape) -> Matrix<'static>; 2], d: MatrixMut<'_>) -> Result<bool> {
        let Self { side, fill, diagonal, scalars: [alpha, beta], .. } = self;
        let [a, b] = [0, 1].map(|which| {
            let matrix = inputs[which](stored(self.transposes[which], self.sizes()[which]));
            match self.transposes[which] {
                'N' => matrix,
                'T' => matrix.transposed(),
                _ => matrix.adjoint(),
            }
        });
        let turned = if (self.transposes[0] == 'N') == (fill == Fill::Lower) { Fill::Lower } else { Fill::Upper };
        let routine = match self.kind {
            Kind::Gemm => {
                let gemm = Gemm::new(a, b, d).complex_alpha(alpha).complex_accumulate(beta);
                return Ok(rig.run(format_args!("{self:?}"), &gemm)?.is_some());
            }
            Kind::RankK => Blas3::rank_k(fill, a, d),
            Kind::Rank2K => Blas3::rank_2k(fill, a, b, d),
            Kind::Symm => Blas3::symm(side, fill, a, b, d),
            _ => Blas3::trmm_in_place(side, turned, diagonal, a, d),
        };
        let routine = if self.is_hermitian { routine.hermitian() } else { routine };
        Ok(rig.run(format_args!("{self:?}"), &routine.complex_alpha(alpha).complex_accumulate(beta))?.is_some())
    }

    /// What becomes of the memory `c`.
    fn result(self, [a, b, c]: &[Vec<Complex64>; 3]) -> Vec<Complex64> {
        let (Self { kind, is_hermitian, size: [m, n, k], scalars: [alpha, beta], .. }, mut d) = (self, c.clone());
        let mirrored = |value: Complex64| if is_hermitian { value.conj() } else { value };
        let at = |which: usize, row: usize, column: usize| {
            let (memory, [rows, columns]) = ([a, if kind == Kind::Trmm { c } else { b }][which], self.sizes()[which]);
            match self.transposes[which] {
                'N' => memory[column * (rows + 1) + row],
                'T' => memory[row * (columns + 1) + column],
                _ => memory[row * (columns + 1) + column].conj(),
            }
        };
        let square = |row: usize, column: usize| {
            let is_stored = if self.transposes[0] == 'N' {
                self.is_in_triangle(row, column)
            } else {
                self.is_in_triangle(column, row)
            };
            match (row == column, is_stored) {
                (true, _) if self.diagonal == Diagonal::Unit => c64(1, 0),
                (true, _) if is_hermitian => at(0, row, column).re.into(),
                (_, true) => at(0, row, column),
                _ if kind == Kind::Symm => mirrored(at(0, column, row)),
                _ => c64(0, 0),
            }
        };
        let is_update = matches!(kind, Kind::RankK | Kind::Rank2K);
        for (i, j) in iproduct!(0..m, 0..n).filter(|&(i, j)| !is_update || self.is_in_triangle(i, j)) {
            let term = |l| match kind {
                Kind::Gemm => alpha * at(0, i, l) * at(1, l, j),
                Kind::RankK => alpha * at(0, i, l) * mirrored(at(0, j, l)),
                Kind::Rank2K => {
                    alpha * at(0, i, l) * mirrored(at(1, j, l)) + mirrored(alpha * at(0, j, l)) * at(1, i, l)
                }
                _ if self.side == Side::Left => alpha * square(i, l) * at(1, l, j),
                _ => alpha * at(1, i, l) * square(l, j),
            };
            let value = (0..k).map(term).sum::<Complex64>() + beta * c[j * (m + 1) + i];
            d[j * (m + 1) + i] = if is_update && is_hermitian && i == j { value.re.into() } else { value };
        }
        d
    }
}

#[expect(unsafe_code, reason = "many views of one buffer")]
fn check(rig: &Rig, dtype: DataType, calls: &[Call]) -> Result<()> {
    let (mut rng, parts) = (fastrand::Rng::with_seed(1), dtype.parts() as usize);
    let mut draw = |_| c64(rng.i32(-4..=4), if dtype.is_complex() { rng.i32(-4..=4) } else { 0 });
    let host: [Vec<_>; 3] = std::array::from_fn(|_| (0..ROOM).map(&mut draw).collect());
    let flat =
        |numbers: &[Complex64]| numbers.iter().flat_map(|it| [it.re, it.im].into_iter().take(parts)).collect_vec();
    let (a, b) = (Tensor::new(rig, dtype.real(), &flat(&host[0]))?, Tensor::new(rig, dtype.real(), &flat(&host[1]))?);
    let d = Tensor::periodic(rig, dtype.real(), &flat(&host[2]), calls.len() * ROOM * parts)?;
    for (index, call) in calls.iter().enumerate() {
        let own = d.address() + (index * ROOM) as u64 * u64::from(dtype.bytes());
        // SAFETY: each matrix fits its own room, in buffers that outlive the wait below.
        let (inputs, own) = unsafe {
            let inputs = [a.address(), b.address()].map(|address| move |shape| Matrix::from_raw(address, dtype, shape));
            (inputs, MatrixMut::from_raw(own, dtype, stored('N', [call.size[0], call.size[1]])))
        };
        if !call.run(rig, inputs, own)? {
            let is_built =
                falchion::kernels().iter().any(|it| (it.instance().kind, it.instance().types.a) == (call.kind, dtype));
            rig.ensure(!is_built || std::env::var_os("FALCHION_TEST_KERNELS").is_some(), "it was refused");
            return Ok(());
        }
    }
    for (call, found) in calls.iter().zip(d.read(0..calls.len() * ROOM * parts)?.chunks(ROOM * parts)) {
        rig.ensure(found == flat(&call.result(&host)), format_args!("{call:?} is wrong"));
    }
    Ok(())
}
