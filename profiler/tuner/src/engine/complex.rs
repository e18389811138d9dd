//! The references of complex products of every kind. `cuda/complex_reference.cu` is the GPU's.

use falchion::num_complex::Complex64;
use falchion::{DataType, Layout};
use serde::{Deserialize, Serialize};

use super::Result;
use super::gemm::tolerance::ErrorModel;
use super::gemm::{Case, Operand, Role};
use super::gpu::Gpu;
use super::measure::Accuracy;
use super::reference::{Expected, Operands, Reference};
use super::tensor::{DeviceTensor, Part, Tensor, View};
use super::workload::Locate;

/// `SIDE` of the kernel, whose blocks have a thread for each element of a tile.
const SIDE: u64 = 16;
/// Well below a consumer GPU's rate.
const SLOWEST_TERMS_PER_SECOND: f64 = 2e9;

/// The imaginary parts of a case's scalars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Imaginary {
    /// Of alpha.
    pub alpha: f64,
    /// Of beta.
    pub beta: f64,
}

impl Imaginary {
    /// Alpha and beta, with these real parts.
    pub fn scalars(self, alpha: f64, beta: f64) -> [Complex64; 2] {
        [Complex64::new(alpha, self.alpha), Complex64::new(beta, self.beta)]
    }
}

/// A scalar as people write it, with no imaginary part if that is zero.
pub fn spelt(scalar: Complex64) -> String {
    if scalar.im == 0.0 { scalar.re.to_string() } else { scalar.to_string() }
}

/// `Routine` in the kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub(super) enum Routine {
    Gemm,
    RankK,
    Rank2K,
    Trmm,
    Symm,
}

/// What is computed: `Formula` in the kernel.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Formula {
    pub routine: Routine,
    pub stored: Part,
    pub is_left: u64,
    pub is_hermitian: u64,
    pub conjugates: [u64; 2],
    pub k: u64,
    pub scalars: [Complex64; 2],
    pub model: ErrorModel,
}

/// The kernel's parameter.
#[repr(C)]
struct Parameters {
    formula: Formula,
    inputs: [View; 3],
    expected: View,
    allowed: u64,
    size: [u64; 2],
}
const _: () = assert!(size_of::<Parameters>() == 464);

fn conjugated_if(wanted: bool, number: Complex64) -> Complex64 {
    if wanted { number.conj() } else { number }
}

/// A real factor keeps the parts apart.
fn scaled(number: Complex64, factor: Complex64) -> Complex64 {
    if factor.im == 0.0 { number * factor.re } else { number * factor }
}

impl Formula {
    /// That of a GEMM. Each part of a sum has two real terms for each complex one.
    pub fn of(case: &Case, accuracy: Option<Accuracy>) -> Self {
        let [a, b, d] = [case.a, case.b, case.d].map(|operand| Operand { dtype: operand.dtype.real(), ..operand });
        let (scalars, real) = (case.scalars(), Case::new([case.m, case.n, case.k.saturating_mul(2)], a, b, d));
        Self {
            routine: Routine::Gemm,
            stored: Part::Whole,
            is_left: 1,
            is_hermitian: 0,
            conjugates: [case.a, case.b].map(|operand| operand.is_conjugated.into()),
            k: if scalars[0] == Complex64::ZERO { 0 } else { case.k },
            scalars,
            model: ErrorModel::new(&real, accuracy.unwrap_or(Accuracy::Strict)),
        }
    }

    fn roles(&self) -> [Role; 3] {
        [Role::A, if self.routine == Routine::RankK { Role::A } else { Role::B }, Role::C]
    }

    fn products(&self) -> usize {
        1 + usize::from(self.routine == Routine::Rank2K)
    }

    pub fn on_gpu(self, gpu: &Gpu, locate: Locate, output: Tensor, with_tolerances: bool) -> Result<Reference> {
        let reference = Reference::allocate(gpu, output, with_tolerances)?;
        let tiles = output.count * output.rows.div_ceil(SIDE) * output.columns.div_ceil(SIDE);
        let parameters = Parameters {
            formula: self,
            inputs: self.roles().map(|role| locate(role).map(DeviceTensor::view).unwrap_or_default()),
            expected: reference.expected.view(),
            allowed: reference.allowed,
            size: [output.rows, output.columns],
        };
        if tiles > 0 {
            let terms = (tiles * SIDE * SIDE) as f64 * (self.k + SIDE) as f64 * self.products() as f64;
            gpu.expect_seconds(terms / SLOWEST_TERMS_PER_SECOND);
            gpu.launch(c"complex_reference", tiles.min(1 << 16) as u32, (SIDE * SIDE) as u32, &parameters)?;
        }
        Ok(reference)
    }

    pub fn on_host(self, operands: &Operands, output: Tensor) -> Expected {
        Expected::from_fn(output.repacked(DataType::Cf64).parts(), |[batch, row, column]| {
            let (position, part) = match output.layout {
                Layout::Row => ([batch, row, column / 2], column % 2),
                Layout::Column => ([batch, row / 2, column], row % 2),
            };
            match (self.element(operands, position), part) {
                ((value, error), 0) => (value.re, error),
                _ if self.is_real(position) => (0.0, 0.0),
                ((value, error), _) => (value.im, error),
            }
        })
    }

    fn is_real(&self, [_, row, column]: [u64; 3]) -> bool {
        row == column && self.is_hermitian > 0 && self.routine != Routine::Symm
    }

    fn input(&self, operands: &Operands, which: usize, position: [u64; 3]) -> Complex64 {
        conjugated_if(self.conjugates.get(which) == Some(&1), operands[&self.roles()[which]].number(position))
    }

    /// An element of a triangular or symmetric A, unless it lies beyond a triangular one.
    fn whole_a(&self, operands: &Operands, [batch, row, column]: [u64; 3]) -> Option<Complex64> {
        let (is_hermitian, a) = (self.is_hermitian > 0, |row, column| self.input(operands, 0, [batch, row, column]));
        let is_lower = matches!(self.stored, Part::Lower | Part::StrictlyLower);
        match row == column {
            true if matches!(self.stored, Part::StrictlyLower | Part::StrictlyUpper) => Some(Complex64::ONE),
            true if is_hermitian => Some(a(row, column).re.into()),
            false if is_lower != (row > column) => {
                (self.routine == Routine::Symm).then(|| conjugated_if(is_hermitian, a(column, row)))
            }
            _ => Some(a(row, column)),
        }
    }

    /// A rank-2k update's second `product` has A and B exchanged.
    fn term(
        &self,
        operands: &Operands,
        product: usize,
        [batch, row, column]: [u64; 3],
        depth: u64,
    ) -> Option<Complex64> {
        let input = |which, row, column| self.input(operands, which, [batch, row, column]);
        Some(match self.routine {
            Routine::Gemm => input(0, row, depth) * input(1, depth, column),
            Routine::RankK | Routine::Rank2K => {
                input(product, row, depth) * conjugated_if(self.is_hermitian > 0, input(1 - product, column, depth))
            }
            _ if self.is_left > 0 => self.whole_a(operands, [batch, row, depth])? * input(1, depth, column),
            _ => input(1, row, depth) * self.whole_a(operands, [batch, depth, column])?,
        })
    }

    /// Its value, and the error allowed to each part.
    fn element(&self, operands: &Operands, position: [u64; 3]) -> (Complex64, f64) {
        let ([alpha, beta], mut value, mut error) = (self.scalars, Complex64::ZERO, 0.0);
        for product in 0..self.products() {
            let (mut total, mut squares, mut peak) = (Complex64::ZERO, 0.0, 0.0_f64);
            for first in (0..self.k).step_by(SIDE as usize) {
                let terms = (first..self.k.min(first + SIDE)).filter_map(|k| self.term(operands, product, position, k));
                total += terms.inspect(|term| squares += term.norm_sqr()).sum::<Complex64>();
                peak = peak.max(total.re.abs()).max(total.im.abs());
            }
            let bound = self.model.bound(total.norm(), peak, squares);
            value += scaled(total, conjugated_if(product == 1 && self.is_hermitian > 0, alpha));
            error += alpha.norm() * (std::f64::consts::SQRT_2 * bound + self.model.epilogue * total.norm());
        }
        if beta == Complex64::ZERO {
            return (value, error);
        }
        let c = self.input(operands, 2, position);
        let c = scaled(if self.is_real(position) { c.re.into() } else { c }, beta);
        (value + c, error + self.model.epilogue * c.norm())
    }
}
