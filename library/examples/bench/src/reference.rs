//! Products in f64 on the CPU.

use std::num::NonZeroUsize;
use std::thread;

use falchion::half::bf16;

use crate::{Bench, Operands, Result};

/// The exact values of some or all of y's elements.
pub struct Reference {
    /// Each with its index.
    values: Vec<(usize, f64)>,
}

impl Reference {
    /// x · wᵀ + beta · y at `samples` random elements, or at all if there are no more than that.
    pub fn new(bench: &Bench, operands: &Operands, beta: f64, samples: usize) -> Result<Self> {
        let [m, n, k] = operands.sizes;
        let (x, w, y) = (bench.download(&operands.x)?, bench.download(&operands.w)?, bench.download(&operands.y)?);
        let mut values: Vec<_> = match m * n {
            all if all <= samples => (0..all).map(|index| (index, 0.0)).collect(),
            all => (0..samples).map(|_| (fastrand::usize(..all), 0.0)).collect(),
        };
        let widen = |value: &bf16| f64::from(f32::from_bits(u32::from(value.to_bits()) << 16));
        let exact = |index: usize| {
            let terms = x[index / n * k..][..k].iter().zip(&w[index % n * k..][..k]);
            terms.map(|(x, w)| widen(x) * widen(w)).sum::<f64>() + beta * widen(&y[index])
        };
        let share = values.len().div_ceil(thread::available_parallelism().map_or(1, NonZeroUsize::get));
        thread::scope(|scope| {
            for part in values.chunks_mut(share) {
                scope.spawn(|| part.iter_mut().for_each(|(index, value)| *value = exact(*index)));
            }
        });
        Ok(Self { values })
    }

    /// The root mean square of its values.
    pub fn rms(&self) -> f64 {
        self.rms_of(|_, exact| exact)
    }

    /// The RMS error of `y`, as a share of [`rms`](Self::rms).
    pub fn error(&self, y: &[bf16]) -> f64 {
        self.rms_of(|index, exact| y[index].to_f64() - exact) / self.rms()
    }

    /// The same for the exact values rounded to bf16, which no kernel can beat.
    pub fn least_error(&self) -> f64 {
        self.rms_of(|_, exact| bf16::from_f64(exact).to_f64() - exact) / self.rms()
    }

    fn rms_of(&self, term: impl Fn(usize, f64) -> f64) -> f64 {
        let squares = self.values.iter().map(|&(index, exact)| term(index, exact).powi(2));
        (squares.sum::<f64>() / self.values.len() as f64).sqrt()
    }
}
