//! Judges an output against a reference, element by element.

mod device;

use std::fmt;

use falchion::DataType;
use serde::{Deserialize, Serialize};

pub use device::Ticket;
pub(crate) use device::{Comparison, Inspector};

use super::data::scramble;
use super::element::round_to;
use super::tensor::HostTensor;
use super::text;

/// How many wrong elements a check lists: `SAMPLES` in `cuda/compare.cu`.
const SAMPLES: usize = 4;

/// Who computes the reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verifier {
    /// Plain loops in f64 on the CPU.
    Host,
    /// A plain kernel in f64.
    Device,
    /// cuBLAS or cuBLASLt, in the problem's own types.
    Cublas,
    /// cuDNN, likewise.
    Cudnn,
}

impl Verifier {
    /// Whether its reference is the result of the workload's first baseline.
    pub fn is_vendor(self) -> bool {
        matches!(self, Self::Cublas | Self::Cudnn)
    }
}

/// How far an element may lie from the reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Tolerance {
    /// As far as the arithmetic can honestly stray on that element, given the types and k.
    #[default]
    Derived,
    /// It must be the reference, rounded once to the output's type.
    Exact,
    /// |a - b| < epsilon · (|a| + |b|), with `floor` in place of that sum when it is smaller or a
    /// value is zero. An epsilon of 0, or an integer output, means equality.
    Relative {
        /// The share.
        epsilon: f64,
        /// The smallest scale.
        floor: f64,
    },
}

impl Tolerance {
    /// The rule as it applies to an output of this type.
    pub(crate) fn for_output(self, dtype: DataType) -> Self {
        match self {
            Self::Relative { epsilon, floor } if round_to(dtype, epsilon) > 0.0 && !dtype.is_integer() => {
                Self::Relative { epsilon: round_to(dtype, epsilon), floor: round_to(dtype, floor) }
            }
            Self::Relative { .. } => Self::Exact,
            other => other,
        }
    }

    /// `agrees` in `cuda/compare.cu`, which explains it.
    fn admits(self, dtype: DataType, Mismatch { got, expected, allowed, .. }: &Mismatch) -> bool {
        let rounded = round_to(dtype, *expected);
        *got == rounded
            || (got.is_nan() && expected.is_nan())
            || match self {
                Self::Derived => {
                    (round_to(dtype, expected - allowed)..=round_to(dtype, expected + allowed)).contains(got)
                }
                Self::Exact => false,
                Self::Relative { epsilon, floor } => {
                    let size = got.abs() + rounded.abs();
                    let scale = if *got == 0.0 || rounded == 0.0 || size < floor { floor } else { size };
                    (got - rounded).abs() < epsilon * scale
                }
            }
    }
}

/// Damage done on purpose to an output's last element, to show that verification sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spoil {
    /// It becomes NaN.
    Nan,
    /// It is off by the RMS of the outputs.
    Error,
    /// It is as it was before the call.
    Unwritten,
}

impl Spoil {
    /// What an element of `dtype` that held `value` becomes.
    pub(crate) fn apply(self, dtype: DataType, value: f64, outputs: &HostTensor) -> f64 {
        let rms = (outputs.values.iter().map(|x| x * x).sum::<f64>() / outputs.values.len() as f64).sqrt();
        match self {
            // Towards zero and past it, where no type saturates.
            Self::Error => round_to(dtype, value - rms.max(1.0).copysign(value)),
            Self::Nan | Self::Unwritten => super::element::decode(dtype, &[super::element::poison(dtype); 8]),
        }
    }
}

/// How a result is verified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerifyOptions {
    /// Each gives a verdict of its own.
    pub verifiers: Vec<Verifier>,
    /// What counts as agreement.
    pub tolerance: Tolerance,
    /// What to spoil between the call and the comparison.
    pub spoil: Option<Spoil>,
}

impl Default for VerifyOptions {
    fn default() -> Self {
        Self { verifiers: vec![Verifier::Device], tolerance: Tolerance::Derived, spoil: None }
    }
}

/// What a verifier found. Of two verdicts, the greater is the one to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    /// The verifier is missing or cannot take the problem.
    NotSupported,
    /// Nothing was compared.
    NotVerified,
    /// Every element agrees.
    Passed,
    /// Some element does not, or memory outside the output was written.
    Incorrect,
    /// The verifier broke.
    Failed,
}

/// One wrong element.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[repr(C)]
pub struct Mismatch {
    /// Its matrix.
    pub batch: u64,
    /// Its row.
    pub row: u64,
    /// Its column.
    pub column: u64,
    /// What the output holds.
    #[serde(with = "text")]
    pub got: f64,
    /// What the reference holds.
    #[serde(with = "text")]
    pub expected: f64,
    /// The error allowed before rounding to the output's type.
    #[serde(with = "text")]
    pub allowed: f64,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, row, column, got, expected, allowed } = *self;
        // Enough digits to show the difference, and no more.
        let alike = got as f32 == expected as f32;
        let show = |x: f64| if alike { format!("{x:?}") } else { format!("{:?}", x as f32) };
        write!(f, "[{batch}, {row}, {column}] is {}, not {}", show(got), show(expected))?;
        if allowed > 0.0 { write!(f, " ± {allowed:.1e}") } else { Ok(()) }
    }
}

/// One verifier's findings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Whose reference it was.
    pub verifier: Verifier,
    /// The outcome.
    pub verdict: Verdict,
    /// How many elements are wrong.
    pub wrong: u64,
    /// The first few, in storage order.
    pub mismatches: Vec<Mismatch>,
    /// The lowest and the highest `[batch, row, column]` among all of them, axis by axis.
    pub bounds: Option<[[u64; 3]; 2]>,
    /// The RMS of the errors over the RMS of the reference, if that is a number.
    pub rms_error: Option<f64>,
    /// Why nothing was compared.
    pub note: Option<String>,
}

impl Check {
    /// A check that compared nothing.
    pub(crate) fn skipped(verifier: Verifier, verdict: Verdict, note: String) -> Self {
        Self { verifier, verdict, wrong: 0, mismatches: Vec::new(), bounds: None, rms_error: None, note: Some(note) }
    }

    fn new(
        verifier: Verifier,
        wrong: u64,
        mismatches: Vec<Mismatch>,
        bounds: [[u64; 3]; 2],
        squares: [f64; 2],
    ) -> Self {
        let [errors, reference] = squares;
        let rms_error = if errors == 0.0 { 0.0 } else { (errors / reference).sqrt() };
        Self {
            verifier,
            verdict: if wrong == 0 { Verdict::Passed } else { Verdict::Incorrect },
            wrong,
            mismatches,
            bounds: (wrong > 0).then_some(bounds),
            rms_error: rms_error.is_finite().then_some(rms_error),
            note: None,
        }
    }
}

/// Everything that was found about one call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Verification {
    /// One for each verifier.
    pub checks: Vec<Check>,
    /// How many elements of the output's padding and guard bands were written.
    pub stray_writes: u64,
    /// The distance from the output's first element to the first of them.
    pub first_stray_byte: Option<i64>,
    /// A hash of the output's bits.
    pub fingerprint: u64,
}

impl Verification {
    /// Compares two tensors of one shape and layout in host memory. `allowed` is in storage order.
    pub fn on_host(got: &HostTensor, expected: &HostTensor, allowed: &[f64], tolerance: Tolerance) -> Self {
        let dtype = got.tensor.dtype;
        let tolerance = tolerance.for_output(dtype);
        let (mut wrong, mut mismatches, mut fingerprint) = (0, Vec::new(), 0_u64);
        let (mut bounds, mut squares) = ([[u64::MAX; 3], [0; 3]], [0.0; 2]);
        for (index, position @ [batch, row, column]) in got.tensor.positions().enumerate() {
            let (got, expected) = (got.values[index], expected.values[index]);
            let allowed = if tolerance == Tolerance::Derived { allowed[index] } else { 0.0 };
            let element = Mismatch { batch, row, column, got, expected, allowed };
            squares = [squares[0] + (got - expected).powi(2), squares[1] + expected.powi(2)];
            fingerprint = scramble(fingerprint ^ got.to_bits());
            if !tolerance.admits(dtype, &element) {
                wrong += 1;
                mismatches.extend((mismatches.len() < SAMPLES).then_some(element));
                bounds[0] = std::array::from_fn(|axis| bounds[0][axis].min(position[axis]));
                bounds[1] = std::array::from_fn(|axis| bounds[1][axis].max(position[axis]));
            }
        }
        let check = Check::new(Verifier::Host, wrong, mismatches, bounds, squares);
        Self { checks: vec![check], fingerprint, ..Self::default() }
    }

    /// The worst that was found. One verifier's pass outweighs another's absence.
    pub fn verdict(&self) -> Verdict {
        let floor = if self.stray_writes > 0 { Verdict::Incorrect } else { Verdict::NotVerified };
        self.checks.iter().map(|check| check.verdict).fold(floor, Verdict::max)
    }

    /// The relative RMS error against f64, if an f64 reference was among the verifiers.
    pub fn rms_error(&self) -> Option<f64> {
        self.checks.iter().filter(|check| !check.verifier.is_vendor()).find_map(|check| check.rms_error)
    }
}

impl fmt::Display for Verification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut findings = Vec::new();
        if let Some((check, [low, high])) = self.checks.iter().find_map(|check| Some((check, check.bounds?))) {
            let range = |axis: usize| format!("{}..={}", low[axis], high[axis]);
            let samples: Vec<_> = check.mismatches.iter().map(ToString::to_string).collect();
            let place = format!("[batch {}, row {}, column {}]", range(0), range(1), range(2));
            findings.push(format!("{} wrong within {place}: {}", check.wrong, samples.join("; ")));
        }
        if let Some(byte) = self.first_stray_byte {
            findings.push(format!("{} written outside the output, from byte {byte}", self.stray_writes));
        }
        findings.extend(self.checks.iter().filter_map(|check| check.note.clone()));
        match self.verdict() {
            Verdict::Passed => f.write_str("every element agrees"),
            _ if findings.is_empty() => f.write_str("nothing was compared"),
            _ => f.write_str(&findings.join("; ")),
        }
    }
}
