//! Custom epilogues. Their text becomes a syntax tree, and that a list of steps, which yields the CUDA and the
//! reference values alike.

mod cuda;
mod function;
mod lower;
mod names;
mod parse;
mod steps;
mod syntax;

use falchion_core::{CustomEpilogue, EpilogueMatrix, Stores};

pub use function::Function;
pub(crate) use names::TYPES;
pub use steps::{Estimate, Input, Step};

/// The checked expression of a [`CustomEpilogue`].
#[derive(Clone, Debug)]
pub struct Expression {
    epilogue: CustomEpilogue,
    steps: Vec<Step>,
    /// The steps that give D, and then each output: two for a pair, and none for a D that is not stored.
    results: Vec<Vec<usize>>,
}

/// Why an epilogue's expression or names were refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ExpressionError(String);

impl Expression {
    /// Checks what `epilogue` declares, and parses its expression.
    ///
    /// # Errors
    ///
    /// If a name is malformed or taken, there are too many inputs, or the expression is too long or not of the language.
    pub fn parse(epilogue: &CustomEpilogue) -> Result<Self, ExpressionError> {
        let read = || parse::block(&epilogue.expression).and_then(|block| lower::expression(epilogue, &block));
        names::check(epilogue).and_then(|()| parse::with_room(read)).map_err(ExpressionError)
    }

    /// The epilogue with what its expression implies, and in the one spelling that kernel names are derived from.
    pub fn epilogue(&self) -> &CustomEpilogue {
        &self.epilogue
    }

    /// Its steps, each after those that it reads.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// D, if it is stored, and each output, with their steps. D has no name.
    pub fn results(&self) -> impl Iterator<Item = (EpilogueMatrix, &[usize])> {
        let d = EpilogueMatrix::from_fields("".into(), None, self.epilogue.stores == Stores::Half, None);
        let all = [d].into_iter().chain(self.epilogue.outputs.iter().cloned()).zip(&self.results);
        all.map(|(matrix, steps)| (matrix, &steps[..])).filter(|(_, steps)| !steps.is_empty())
    }

    /// Each step's value in double precision, and how far from it arithmetic can end that starts from the errors of
    /// what it `read`, and errs by `rounding(x)` in each x that need not be exact.
    pub fn estimate(&self, read: impl Fn(Input) -> Estimate, rounding: impl Fn(f64) -> f64) -> Vec<Estimate> {
        steps::estimate(&self.steps, read, rounding)
    }

    /// Whether a small error stays small: nothing in it jumps or repeats.
    pub fn is_steady(&self) -> bool {
        self.steps.iter().all(|step| !matches!(step, Step::Apply(function, _) if !function.is_steady()))
    }

    /// Whether it reads C whatever beta is. A `c` that is multiplied by `beta` is not read when that is 0, as in BLAS.
    pub fn needs_c(&self) -> bool {
        let is_c = |input| match input {
            Input::Matrix(index, _) => self.epilogue.matrices[index].name == "c",
            other => other == Input::C,
        };
        let needs = steps::needs_c(&self.steps, is_c);
        self.results.iter().flatten().any(|&step| needs[step])
    }

    /// Whether it reads a row's or a column's index.
    pub(crate) fn reads_indices(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Read(Input::Row | Input::Column(_))))
    }

    /// The statements of `epilogue/transform/custom.cuh.tera` for one element.
    pub(crate) fn to_cuda(&self) -> Vec<String> {
        cuda::statements(self)
    }
}
