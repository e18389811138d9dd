//! The operators and functions: their values, and their spellings in CUDA.

/// One operation on up to three values. A truth is 1 or 0.
#[derive(Debug)]
pub struct Function {
    /// Its name in a spec, or its sign.
    pub name: &'static str,
    /// How many values it takes.
    pub arity: usize,
    /// With `{}` for each.
    pub(super) cuda: &'static str,
    pub(super) nature: Nature,
    pub(super) value: fn([f64; 3]) -> f64,
}

/// How it treats errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Nature {
    /// It rounds once, so an exact result comes out exactly.
    Rounded,
    /// It is approximated, as if its argument were rounded too.
    Approximated,
    /// The same, with a slope of at most 1.
    Periodic,
    Floor,
    Remainder,
    Comparison,
    Logic,
    Choice,
}

impl Function {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    pub(super) fn is_steady(&self) -> bool {
        matches!(self.nature, Nature::Rounded | Nature::Approximated)
    }

    /// Whether a spec calls it by its name.
    pub(super) fn is_called(&self) -> bool {
        self.cuda.ends_with(')') && self.name.starts_with(char::is_alphabetic)
    }
}

const fn function(
    (name, arity): (&'static str, usize),
    cuda: &'static str,
    nature: Nature,
    value: fn([f64; 3]) -> f64,
) -> Function {
    Function { name, arity, cuda, nature, value }
}

pub(super) const FUNCTIONS: &[Function] = {
    use Nature::*;
    &[
        function(("negate", 1), "-{}", Rounded, |[x, ..]| -x),
        function(("+", 2), "{} + {}", Rounded, |[x, y, _]| x + y),
        function(("-", 2), "{} - {}", Rounded, |[x, y, _]| x - y),
        function(("*", 2), "{} * {}", Rounded, |[x, y, _]| x * y),
        function(("/", 2), "{} / {}", Rounded, |[x, y, _]| x / y),
        function(("%", 2), "fmod({}, {})", Remainder, |[x, y, _]| x % y),
        function(("<", 2), "{} < {}", Comparison, |[x, y, _]| (x < y).into()),
        function(("<=", 2), "{} <= {}", Comparison, |[x, y, _]| (x <= y).into()),
        function((">", 2), "{} > {}", Comparison, |[x, y, _]| (x > y).into()),
        function((">=", 2), "{} >= {}", Comparison, |[x, y, _]| (x >= y).into()),
        function(("==", 2), "{} == {}", Comparison, |[x, y, _]| (x == y).into()),
        function(("!=", 2), "{} != {}", Comparison, |[x, y, _]| (x != y).into()),
        function(("!", 1), "!{}", Logic, |[x, ..]| 1.0 - x),
        function(("&&", 2), "{} && {}", Logic, |[x, y, _]| x.min(y)),
        function(("||", 2), "{} || {}", Logic, |[x, y, _]| x.max(y)),
        function(("if", 3), "{} ? {} : {}", Choice, |[truth, x, y]| if truth == 1.0 { x } else { y }),
        function(("max", 2), "maximum({}, {})", Rounded, |[x, y, _]| maximum(x, y)),
        function(("min", 2), "minimum({}, {})", Rounded, |[x, y, _]| -maximum(-x, -y)),
        function(("abs", 1), "fabs({})", Rounded, |[x, ..]| x.abs()),
        function(("relu", 1), "relu({})", Rounded, |[x, ..]| maximum(x, 0.0)),
        function(("floor", 1), "floor({})", Floor, |[x, ..]| x.floor()),
        function(("exp", 1), "exp({})", Approximated, |[x, ..]| x.exp()),
        function(("ln", 1), "log({})", Approximated, |[x, ..]| x.ln()),
        function(("sqrt", 1), "sqrt({})", Approximated, |[x, ..]| x.sqrt()),
        function(("rsqrt", 1), "rsqrt({})", Approximated, |[x, ..]| 1.0 / x.sqrt()),
        function(("tanh", 1), "tanh({})", Approximated, |[x, ..]| x.tanh()),
        function(("erf", 1), "erf({})", Approximated, |[x, ..]| libm::erf(x)),
        function(("sigmoid", 1), "sigmoid({})", Approximated, |[x, ..]| sigmoid(x)),
        function(("silu", 1), "silu({})", Approximated, |[x, ..]| stepped(x, sigmoid(x))),
        function(("gelu", 1), "gelu({})", Approximated, |[x, ..]| stepped(x, tanh_step(x))),
        function(("gelu_erf", 1), "gelu_erf({})", Approximated, |[x, ..]| stepped(x, normal_step(x))),
        function(("sin", 1), "sine({})", Periodic, |[x, ..]| x.sin()),
        function(("cos", 1), "cosine({})", Periodic, |[x, ..]| x.cos()),
    ]
};

/// Unlike `f64::max`, this keeps a NaN, as the kernels do.
fn maximum(x: f64, y: f64) -> f64 {
    if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) }
}

fn sigmoid(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// (1 + tanh u) / 2 is sigmoid(2u), in which nothing cancels.
fn tanh_step(x: f64) -> f64 {
    sigmoid(2.0 * std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3)))
}

fn normal_step(x: f64) -> f64 {
    libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2) / 2.0
}

/// x · step, and its limit of -0 where x is minus infinity.
fn stepped(x: f64, step: f64) -> f64 {
    maximum(x, f64::MIN) * step
}
