//! Rank updates, and triangular and symmetric products: their problems, references and baseline.

mod cublas;
mod reference;
mod workload;

use std::fmt;

use falchion::num_complex::Complex64;
use falchion::{DataType, Diagonal, Fill, Kind, Layout, Side};
use serde::{Deserialize, Serialize};

use super::complex::{Imaginary, spelt};
use super::gemm::{Operand, Source};
use super::text;

/// One problem of any of the four kinds, for each matrix of a batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// `RankK`, `Rank2K`, `Trmm` or `Symm`.
    #[serde(with = "text")]
    pub kind: Kind,
    /// The rows and columns of the general operands: n x k in a rank update, and otherwise m x n.
    pub size: [u64; 2],
    /// How many there are of each matrix.
    pub batch_count: u64,
    /// Where A stands, unless this is a rank update.
    #[serde(with = "text")]
    pub side: Side,
    /// The triangle of D in a rank update, and otherwise of A.
    #[serde(with = "text")]
    pub fill: Fill,
    /// Of a triangular A.
    #[serde(with = "text")]
    pub diagonal: Diagonal,
    /// A.
    pub a: Operand,
    /// B, which a rank-k update lacks.
    pub b: Operand,
    /// C. In a trmm, [`Source::InPlace`] says instead that B is D.
    pub c: Source,
    /// D.
    pub d: Operand,
    /// Multiplies the product.
    pub alpha: f64,
    /// Multiplies C.
    pub beta: f64,
    /// The rest of those two, if D is complex.
    #[serde(default)]
    pub imaginary: Imaginary,
    /// Whether each transpose, and the mirror image, is conjugated.
    #[serde(default)]
    pub is_hermitian: bool,
}

impl Case {
    /// A bare product of column-major matrices, with a lower triangle on the left. tf32 and bf16x6 are stored as f32.
    pub fn new(kind: Kind, dtype: DataType, size: [u64; 2]) -> Self {
        let [a, b, d] = [dtype, dtype, dtype.storage()].map(|dtype| Operand::packed(dtype, Layout::Column));
        let (side, fill, diagonal) = (Side::Left, Fill::Lower, Diagonal::NonUnit);
        let (c, alpha, (beta, imaginary, is_hermitian)) = (Source::Absent, 1.0, Default::default());
        Self { kind, size, batch_count: 1, side, fill, diagonal, a, b, c, d, alpha, beta, imaginary, is_hermitian }
    }

    /// Alpha and beta.
    pub fn scalars(&self) -> [Complex64; 2] {
        self.imaginary.scalars(self.alpha, self.beta)
    }

    /// Whether the result depends on C.
    pub fn reads_c(&self) -> bool {
        self.scalars()[1] != Complex64::ZERO
    }

    /// Whether D is a triangle, and A is not.
    pub fn is_update(&self) -> bool {
        matches!(self.kind, Kind::RankK | Kind::Rank2K)
    }

    /// The rows of the triangle.
    pub fn order(&self) -> u64 {
        self.size[usize::from(!self.is_update() && self.side == Side::Right)]
    }

    /// Whether this is a trmm whose B is D.
    pub fn overwrites_b(&self) -> bool {
        (self.kind, self.c) == (Kind::Trmm, Source::InPlace)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, size: [rows, columns], batch_count, side, fill, diagonal, a, b, c, d, .. } = self;
        let [alpha, beta] = self.scalars();
        let parts = [
            (*batch_count != 1).then(|| format!("batch={batch_count}")),
            (!self.is_update()).then(|| side.to_string()),
            Some(fill.to_string()),
            self.is_hermitian.then(|| "hermitian".into()),
            (*diagonal == Diagonal::Unit).then(|| diagonal.to_string()),
            Some(format!("A={a}")),
            (*kind != Kind::RankK && !self.overwrites_b()).then(|| format!("B={b}")),
            Some(format!("D={d}")),
            match c {
                Source::Absent => None,
                Source::Separate(c) => Some(format!("C={c}")),
                Source::InPlace => Some("in place".into()),
            },
            (alpha != Complex64::ONE).then(|| format!("alpha={}", spelt(alpha))),
            (beta != Complex64::ZERO).then(|| format!("beta={}", spelt(beta))),
        ];
        write!(f, "{kind} {rows}x{columns}")?;
        parts.iter().flatten().try_for_each(|part| write!(f, " {part}"))
    }
}
