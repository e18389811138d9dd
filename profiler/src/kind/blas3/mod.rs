//! Rank updates, and triangular and symmetric products. As in BLAS, C is added in place.

mod arguments;

use std::str::FromStr;

use falchion::{DataType, Instance, Kind, Layout};

use super::gemm::{check_real, settle};
use super::{Facts, OperationProfiler, Refusal, Vendor, Work, product};
use crate::argument::{Element, Problem, Tensor, scalar_text, type_name};
use crate::cells::Cells;
use crate::engine::Workload;
use crate::engine::blas3::Case;
use crate::engine::gemm::{Operand, Source};

/// Its suite keys are the general operands' rows and columns, and A.
#[derive(Debug)]
pub(super) struct Profiler(Facts);

pub(super) const RANK_K: Profiler = Profiler(Facts {
    kind: Kind::RankK,
    spellings: &["rank_k", "RankK"],
    heading: "Arguments of rank_k, a triangle of C = alpha A Aᵀ + beta C",
    arguments: arguments::RANK_K,
    own_arguments: &[],
    suite_keys: &["n", "k", "A"],
    vendor: Vendor::CUBLAS,
    routines: ["cublas_syrk"; 2],
    decode: super::decode::<Case>,
});
pub(super) const RANK_2K: Profiler = Profiler(Facts {
    kind: Kind::Rank2K,
    spellings: &["rank_2k", "Rank2K"],
    heading: "Arguments of rank_2k, a triangle of C = alpha (A Bᵀ + B Aᵀ) + beta C",
    arguments: arguments::RANK_2K,
    routines: ["cublas_syr2k"; 2],
    ..RANK_K.0
});
pub(super) const TRMM: Profiler = Profiler(Facts {
    kind: Kind::Trmm,
    spellings: &["trmm"],
    heading: "Arguments of trmm, D = alpha A B or alpha B A, with a triangular A",
    arguments: arguments::TRMM,
    own_arguments: arguments::TRMM_OWN,
    routines: ["cublas_trmm"; 2],
    ..SYMM.0
});
pub(super) const SYMM: Profiler = Profiler(Facts {
    kind: Kind::Symm,
    spellings: &["symm"],
    heading: "Arguments of symm, C = alpha A B + beta C or alpha B A + beta C, with a symmetric A",
    arguments: arguments::SYMM,
    suite_keys: &["m", "n", "A"],
    routines: ["cublas_symm"; 2],
    ..RANK_K.0
});

impl Profiler {
    fn has(&self, name: &str) -> bool {
        self.0.arguments.iter().any(|argument| argument.name == name)
    }

    /// The argument that stands for the result.
    fn output(&self) -> &'static str {
        if self.0.kind == Kind::Trmm { "D" } else { "C" }
    }

    fn describe(&self, case: &Case, blas_mode: &str) -> Work {
        let tensor = |operand: Operand| Tensor::of(Element::Of(operand.dtype), operand);
        let cells = [
            (self.0.arguments[0].name, "universal".into()),
            (self.0.suite_keys[0], case.size[0].to_string()),
            (self.0.suite_keys[1], case.size[1].to_string()),
            ("A", tensor(case.a).to_string()),
            ("B", tensor(case.b).to_string()),
            (self.output(), tensor(case.d).to_string()),
            ("side_mode", case.side.to_string()),
            ("fill_mode", case.fill.to_string()),
            ("diag_type", case.diagonal.to_string()),
            ("blas_mode", blas_mode.into()),
            ("alpha", scalar_text(case.scalars()[0])),
            ("beta", scalar_text(case.scalars()[1])),
            ("batch_count", case.batch_count.to_string()),
        ];
        let in_place = (self.0.kind == Kind::Trmm).then(|| ("in_place", case.overwrites_b().to_string()));
        let cells = cells.into_iter().filter(|(name, _)| self.has(name)).chain(in_place);
        let blanks =
            ["cluster_m_fallback", "cluster_n_fallback", "cluster_k_fallback"].map(|name| (name, String::new()));
        let cells = cells.chain([("accum", type_name(case.d.dtype).into())]).chain(blanks);
        let (bytes, flops) = counts(case);
        Work {
            case: super::encode(case),
            summary: case.to_string(),
            arguments: Cells::from_iter(cells),
            bytes,
            flops,
            moved_bytes: case.bytes() as u64,
            math_flops: case.flops() as u64,
        }
    }
}

/// `cutlass_profiler`'s bytes and flops. It counts a batch in no kind's flops, nor in trmm's bytes, and
/// trmm's flops as if A stood on the left. Its factor of 4 for complex types comes twice in rank_k's.
fn counts(case: &Case) -> (u64, u64) {
    let (width, x, [rows, columns]) = (u64::from(case.d.dtype.bytes()), case.order(), case.size);
    let (general, triangle) = (product(&[width, rows, columns]), product(&[width, x, x.saturating_add(1)]) / 2);
    let passes = 1 + u64::from(case.reads_c());
    let [next_row, next_column] = case.size.map(|size| size.saturating_add(1));
    let (batch, generals, triangles, flops) = match case.kind {
        Kind::RankK => (case.batch_count, 2, passes, [rows, next_row, next_column, 1]),
        Kind::Rank2K => (case.batch_count, 4, passes, [rows, next_row, next_column.saturating_add(columns), 1]),
        Kind::Trmm => (1, 2, 1, [rows, next_row, columns, 1]),
        _ => (case.batch_count, 1 + passes, 1, [2, rows, columns, x.saturating_add(1)]),
    };
    let factor = u64::from(case.d.dtype.parts()).pow(if case.kind == Kind::RankK { 4 } else { 2 });
    let bytes = product(&[batch, generals, general]).saturating_add(product(&[batch, triangles, triangle]));
    (bytes, product(&flops).saturating_mul(factor))
}

/// The mode `name`, if it was given.
fn mode<T: FromStr>(problem: &Problem, name: &str) -> Option<T> {
    problem.word(name)?.parse().ok()
}

impl OperationProfiler for Profiler {
    fn facts(&self) -> Facts {
        self.0
    }

    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let named = |name| problem.tensor(name).dtype();
        let dtype = instance.map(|instance| instance.types.a).or(["A", "B", self.output()].into_iter().find_map(named));
        let size = [0, 1].map(|axis| problem.integer(self.0.suite_keys[axis]).unwrap_or(1024));
        let mut case = Case::new(self.0.kind, dtype.unwrap_or(DataType::F32), size);

        // BLAS lays B out like A in a rank update, and otherwise like the result. What the flags leave open is
        // column-major, except that a rank update's kernel has the layout that it reads without a copy.
        let is_update = case.is_update();
        let (partner, layout) = (if is_update { "A" } else { self.output() }, |name| problem.tensor(name).layout);
        let own = instance.filter(|_| is_update).map_or(Layout::Column, |instance| instance.layouts.a);
        case.b.layout = layout(partner).or(layout("B")).unwrap_or(own);
        if is_update { &mut case.a } else { &mut case.d }.layout = case.b.layout;
        let operands = [("A", &mut case.a), ("B", &mut case.b), (self.output(), &mut case.d)];
        for (place, (name, operand)) in operands.into_iter().enumerate() {
            settle(problem, name, operand).map_err(|flag| Refusal::Operand(place, flag))?;
        }

        case.side = mode(problem, "side_mode").unwrap_or(case.side);
        case.fill = mode(problem, "fill_mode").unwrap_or(case.fill);
        case.diagonal = mode(problem, "diag_type").unwrap_or(case.diagonal);
        case.batch_count = problem.integer("batch_count").unwrap_or(1);
        case.is_hermitian = problem.word("blas_mode") == Some("hermitian") && case.d.dtype.is_complex();
        (case.alpha, case.beta, case.imaginary) = problem.scalars();
        check_real(problem, case.d.dtype).map_err(|flag| Refusal::Operand(3, flag))?;
        if self.0.kind == Kind::Trmm {
            (case.beta, case.imaginary.beta) = (0.0, 0.0);
        }
        if case.reads_c() || mode(problem, "in_place") == Some(true) {
            case.c = Source::InPlace;
        }
        if case.overwrites_b() && (case.b.layout != case.d.layout || case.b.is_conjugated) {
            return Err(Refusal::Operand(3, "--in_place, since B is then laid out like D".into()));
        }
        case.check().map_err(|error| Refusal::Unable(error.to_string()))?;
        Ok(self.describe(&case, problem.word("blas_mode").unwrap_or("symmetric")))
    }
}
