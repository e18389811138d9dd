//! What is tuned: a caller's problems, and the tasks that they are cut into.

use std::fmt;
use std::ops::RangeInclusive;
use std::rc::Rc;

use falchion::{Accumulation, DataType, Layout, Precision, Scales, Weights};

use crate::Error;
use crate::engine::Workload;
use crate::engine::gemm::{Case, Operand};
use crate::engine::workload::Rows;

/// Past this, the library cuts a product into pieces, and tells no m from another.
const MAX_M: usize = 2_000_000_000;

/// A product to tune, on packed operands. Its entry serves any strides that are as well aligned.
#[derive(Clone, Debug)]
pub struct Problem {
    case: Case,
    precision: Precision,
    epilogue: String,
    m_range: Option<Rows>,
}

impl Problem {
    /// D (m x n) = A (m x k) · B (k x n), where `sizes` is `[m, n, k]`.
    pub fn gemm(sizes: [usize; 3], a: (DataType, Layout), b: (DataType, Layout), d: (DataType, Layout)) -> Self {
        let [a, b, d] = [a, b, d].map(|(dtype, layout)| Operand::packed(dtype, layout));
        let case = Case::new(sizes.map(|size| size as u64), a, b, d);
        Self { case, precision: Precision::Full, epilogue: String::new(), m_range: None }
    }

    /// Makes it a batch of this many products.
    #[must_use]
    pub fn batch_count(mut self, count: usize) -> Self {
        self.case.batch_count = count as u64;
        self
    }

    /// Makes B quantised weights of this packing, as in [`falchion::Gemm::packed`].
    #[must_use]
    pub fn weights(mut self, weights: Weights) -> Self {
        self.case.weights = Some(weights);
        self
    }

    /// Gives A and B block scales, of which B's have these blocks, as in [`falchion::Gemm::scaled`].
    #[must_use]
    pub fn scales(mut self, blocks: Scales) -> Self {
        self.case.scales = Some(blocks.into());
        self
    }

    /// As [`falchion::Gemm::precision`].
    #[must_use]
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Adds an epilogue in the words of the profiler's `--epilogue`, such as `bias_gelu` or `residual`.
    /// A problem with none also serves the epilogues that are not tuned by themselves.
    #[must_use]
    pub fn epilogue(self, words: &str) -> Self {
        Self { epilogue: words.into(), ..self }
    }

    /// Tunes it for every m in this range, in place of its own. The range is cut where tiles end, at 16, 32, 64 and
    /// then at most four times in each doubling, and each piece gets an entry.
    #[must_use]
    pub fn m_range(self, m: RangeInclusive<usize>) -> Self {
        Self { m_range: Some(m), ..self }
    }

    pub(crate) fn tasks(&self, origin: usize) -> Result<Vec<Task>, Error> {
        let invalid = |why: &dyn fmt::Display| Error::Invalid(format!("problem {origin}, {}: {why}", self.case));
        let mut case = self.case.clone().with_epilogue(&self.epilogue).map_err(|error| invalid(&error))?;
        match (self.precision, case.a.dtype) {
            (Precision::Tf32, DataType::F32) => (case.a.dtype, case.b.dtype) = (DataType::Tf32, DataType::Tf32),
            (Precision::Bf16x6, DataType::F32) => (case.a.dtype, case.b.dtype) = (DataType::Bf16x6, DataType::Bf16x6),
            (Precision::Bf16x6, DataType::Cf32) => {
                (case.a.dtype, case.b.dtype) = (DataType::Cbf16x6, DataType::Cbf16x6)
            }
            (Precision::F16Accumulation, DataType::F16) => case.accum = DataType::F16,
            (Precision::FastFp8Accumulation, input) if input.is_fp8() => case.accumulation = Accumulation::Fast,
            _ => {}
        }
        let tasks = match &self.m_range {
            Some(range) => Task::covering(origin, &case, range).map_err(|why| invalid(&why))?,
            None => vec![Task::exact(origin, Rc::new(case))],
        };
        let mut samples = tasks.iter().flat_map(|task| &task.samples);
        samples.try_for_each(|sample| sample.workload.check()).map_err(|error| invalid(&error))?;
        Ok(tasks)
    }
}

/// One problem that is measured.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The problem.
    pub workload: Rc<dyn Workload>,
    /// Its m, if that stands in for the caller's own.
    pub m: Option<u64>,
}

/// What gets one entry of a tuning. It displays as one line.
#[derive(Clone, Debug)]
pub struct Task {
    /// The place of the caller's problem that it comes from.
    pub origin: usize,
    /// The values of m that the entry covers, if not only the sample's.
    pub m_range: Option<Rows>,
    /// The search runs on the first. Its finalists must do well on all.
    pub samples: Vec<Sample>,
}

impl Task {
    /// For this problem alone.
    pub fn exact(origin: usize, workload: Rc<dyn Workload>) -> Self {
        Self { origin, m_range: None, samples: vec![Sample { workload, m: None }] }
    }

    /// One for each of the [`pieces`] of `range`, measured at its last m and its first.
    pub fn covering(origin: usize, case: &Case, range: &Rows) -> Result<Vec<Self>, String> {
        if range.is_empty() || *range.start() == 0 || *range.end() > MAX_M {
            let (first, last) = (range.start(), range.end());
            return Err(format!("m cannot run from {first} to {last}; give a rising range within 1 to {MAX_M}"));
        }
        // Where m is a leading dimension it decides the alignment, and an entry serves only one.
        let step = if [case.a, case.d].iter().any(|operand| operand.layout == Layout::Column) { 16 } else { 1 };
        let task = |piece: Rows| {
            let mut ends = vec![piece.end() / step * step, piece.start().next_multiple_of(step)];
            ends.retain(|m| piece.contains(m));
            ends.dedup();
            ends.extend(ends.is_empty().then_some(*piece.end()));
            let sample = |m| Sample { workload: Rc::new(Case { m, ..case.clone() }), m: Some(m) };
            let samples = ends.into_iter().map(|m| sample(m as u64)).collect();
            Self { origin, m_range: Some(piece).filter(|piece| piece.start() != piece.end()), samples }
        };
        Ok(pieces(range).map(task).collect())
    }

    /// What the search runs on.
    pub fn workload(&self) -> &dyn Workload {
        &*self.samples[0].workload
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.workload())?;
        self.m_range.iter().try_for_each(|m| write!(f, ", for m={}-{}", m.start(), m.end()))
    }
}

/// Cuts a range of m where tiles end, since one plan suits only sizes that have about as many tiles.
pub fn pieces(range: &Rows) -> impl Iterator<Item = Rows> + use<> {
    let (first, last) = (*range.start(), *range.end());
    let piece = move |start: usize| {
        let doubling = start.next_power_of_two().max(16);
        let width = if doubling <= 64 { doubling } else { (doubling / 8).max(64) };
        (start <= last).then(|| start..=start.next_multiple_of(width).min(last))
    };
    std::iter::successors(piece(first), move |before| piece(before.end() + 1))
}
