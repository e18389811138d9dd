//! An expression as a list of steps, and their values.

use super::function::{Function, Nature};

/// What an expression reads. A last field says which member of a pair, and is 0 where there is no pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    /// The sum of products, not scaled by alpha.
    Acc(usize),
    /// The element of a C that has D's type, without pairs.
    C,
    /// The call's alpha.
    Alpha,
    /// The call's beta.
    Beta,
    /// One of the epilogue's scalars.
    Scalar(usize),
    /// One of its vectors.
    Vector(usize, usize),
    /// One of its matrices.
    Matrix(usize, usize),
    /// The row's index.
    Row,
    /// The column's.
    Column(usize),
}

/// One value of an expression.
#[derive(Clone, Debug)]
pub enum Step {
    /// A constant.
    Number(f64),
    /// An input.
    Read(Input),
    /// A function of earlier steps.
    Apply(&'static Function, Vec<usize>),
}

/// A value and a bound on its error.
pub type Estimate = [f64; 2];

/// The most that the value moves with each operand's error in turn. `max` passes over a side that leaves the domain.
fn swing(function: &Function, values: [f64; 3], errors: [f64; 3]) -> f64 {
    let moved = |index: usize, side: f64| {
        let mut moved = values;
        moved[index] += side * errors[index];
        ((function.value)(moved) - (function.value)(values)).abs()
    };
    (0..3).filter(|&index| errors[index] > 0.0).map(|index| moved(index, -1.0).max(moved(index, 1.0)).max(0.0)).sum()
}

/// What `function` makes of its operands' errors. A truth whose error is 1 may be either.
fn carried(function: &Function, values @ [x, y, z]: [f64; 3], errors @ [dx, dy, dz]: [f64; 3]) -> f64 {
    match function.nature {
        Nature::Rounded | Nature::Approximated | Nature::Floor => swing(function, values, errors),
        Nature::Periodic => dx.min(2.0),
        Nature::Remainder => {
            let (error, rest) = (dx + if dy > 0.0 { (x / y).abs() * dy } else { 0.0 }, (x % y).abs());
            error + if error > 0.0 && rest.min(y.abs() - rest) <= error + dy { y.abs() + dy } else { 0.0 }
        }
        Nature::Comparison => (dx + dy > 0.0 && (x - y).abs() <= dx + dy).into(),
        Nature::Logic => dx.max(dy),
        Nature::Choice if dx > 0.0 => (y - z).abs() + dy.max(dz),
        Nature::Choice => [dz, dy][x as usize],
    }
}

/// `cuda/expression.cu`, in the tuner, does the same on a GPU.
pub(super) fn estimate(
    steps: &[Step],
    read: impl Fn(Input) -> Estimate,
    rounding: impl Fn(f64) -> f64,
) -> Vec<Estimate> {
    let mut all: Vec<Estimate> = Vec::with_capacity(steps.len());
    for step in steps {
        let ([value, error], nature) = match step {
            Step::Number(number) => ([*number, 0.0], Nature::Rounded),
            Step::Read(input) => (read(*input), Nature::Rounded),
            Step::Apply(function, operands) => {
                let [values, mut errors] =
                    [0, 1].map(|part| [0, 1, 2].map(|index| operands.get(index).map_or(0.0, |&step| all[step][part])));
                if matches!(function.nature, Nature::Approximated | Nature::Periodic) && values[0].is_finite() {
                    errors[0] = errors[0].max(rounding(values[0]));
                }
                ([(function.value)(values), carried(function, values, errors)], function.nature)
            }
        };
        let is_exact = match nature {
            Nature::Comparison | Nature::Logic | Nature::Choice => true,
            Nature::Approximated | Nature::Periodic => false,
            _ => error == 0.0 && f64::from(value as f32) == value,
        };
        all.push([
            value,
            if is_exact {
                error
            } else if value.is_finite() {
                error + rounding(value)
            } else {
                0.0
            },
        ]);
    }
    all
}

/// For each step, whether it has a `c` that is not a factor of a product that also has `beta`.
pub(super) fn needs_c(steps: &[Step], is_c: impl Fn(Input) -> bool) -> Vec<bool> {
    // Whether `c` is among a step's factors, whether `beta` is, and whether another factor needs C.
    let mut factors: Vec<[bool; 3]> = Vec::new();
    let needs = |[has_c, has_beta, other]: [bool; 3]| other || has_c && !has_beta;
    for step in steps {
        factors.push(match step {
            Step::Number(_) => [false; 3],
            Step::Read(input) => [is_c(*input), *input == Input::Beta, false],
            Step::Apply(Function { name: "*" | "negate", .. }, operands) => {
                [0, 1, 2].map(|fact| operands.iter().any(|&step| factors[step][fact]))
            }
            Step::Apply(_, operands) => [false, false, operands.iter().any(|&step| needs(factors[step]))],
        });
    }
    factors.into_iter().map(needs).collect()
}
