//! The reference in plain loops, with the formulas of `cuda/gemm_reference.cu`.

use std::num::NonZero;

use falchion::DataType;

use super::program::Program;
use super::{Function, GAP};
use crate::engine::Result;
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::gemm::{Case, Role};
use crate::engine::reference::{Expected, Operands};
use crate::engine::tensor::HostTensor;

/// Terms that are summed alone before they join the total.
const K_TILE: usize = 16;
/// Columns that are summed side by side, so that their totals stay in the L1.
const PANEL: usize = 256;

impl Expected {
    /// A GEMM's whole formula, for each of its outputs. `first_row` is the index of its first.
    pub(in crate::engine) fn compute(
        (case, first_row): (&Case, u64),
        operands: &Operands,
        model: ErrorModel,
    ) -> Result<Vec<Self>> {
        if case.epilogue.is_quantised {
            return Ok(case.quantised(&Self::compute((&case.unquantised(), first_row), operands, model)?[0]));
        }
        let values = case.values_on_host(operands);
        let rows = sum_rows(case, [Role::A, Role::B].map(|role| values.get(&role).unwrap_or(&operands[&role])), model);
        let sums = Self::from_fn(case.product(), |[batch, row, column]| {
            rows[((batch * case.m + row) * case.n + column) as usize]
        });
        sums.finish((case, first_row), operands, model)
    }

    /// Applies the case's epilogue to bare accumulators.
    pub(in crate::engine) fn finish(
        &self,
        (case, first_row): (&Case, u64),
        operands: &Operands,
        model: ErrorModel,
    ) -> Result<Vec<Self>> {
        let Some(program) = Program::of(case) else { return Ok(vec![self.built_in(case, operands, model)?]) };
        let sums = self.built_in(&program.before, operands, model)?;
        Ok(program.on_host(operands, (&sums, first_row), &case.outputs(), model))
    }

    fn built_in(&self, case: &Case, operands: &Operands, model: ErrorModel) -> Result<Self> {
        let activation = Function::of(case.epilogue.activation)?;
        let distance = case.epilogue.gate.map_or(u64::MAX, |pairing| pairing.distance(case.n as usize) as u64);
        Ok(Self::from_fn(case.product(), |position| {
            let function = if (position[2] / distance).is_multiple_of(2) { activation } else { Function::None };
            let vector = |role, absent| operands.get(&role).map_or(absent, |vector| vector.broadcast(position));
            let (total, error) = self.at(position);
            let c = if case.beta == 0.0 { 0.0 } else { operands[&Role::C].at(position) };
            let bias = vector(Role::Bias, 0.0);
            if case.d.dtype == DataType::S32 {
                return (finish_integer(case, function, [total, c, bias]).into(), 0.0);
            }

            let scale = case.alpha * vector(Role::ScaleA, 1.0) * vector(Role::ScaleB, 1.0);
            let source = case.beta * c;
            // Adding -0 changes nothing, while 0 would take the sign from an activation's -0.
            let (before, after) = if case.epilogue.residual { (0.0, source) } else { (source, -0.0) };
            let error = scale.abs() * error + model.epilogue * ((scale * total).abs() + source.abs() + bias.abs());
            let x = scale * total + bias + before;
            let scale_d = case.epilogue.scale_d.map_or(1.0, |_| vector(Role::ScaleD, 1.0));
            (scale_d * (function.apply(x) + after), scale_d.abs() * model.activated(function, x, error, after))
        }))
    }
}

fn wrapped(whole: f64) -> i32 {
    whole as i64 as i32
}

fn finish_integer(case: &Case, function: Function, terms: [f64; 3]) -> i32 {
    let [total, c, bias] = terms.map(wrapped);
    let source = wrapped(case.beta).wrapping_mul(c);
    let (before, after) = if case.epilogue.residual { (0, source) } else { (source, 0) };
    let x = wrapped(case.alpha).wrapping_mul(total).wrapping_add(bias).wrapping_add(before);
    (if function == Function::Relu { x.max(0) } else { x }).wrapping_add(after)
}

/// Each sum and its allowed error, row by row, on every core.
fn sum_rows(case: &Case, [a, b]: [&HostTensor; 2], model: ErrorModel) -> Vec<(f64, f64)> {
    let mut sums = vec![(0.0, 0.0); case.product().elements() as usize];
    let skips_product = case.alpha == 0.0 && case.epilogue.custom.is_none();
    if sums.is_empty() || skips_product {
        return sums;
    }
    let by_row = crate::engine::tensor::Tensor { layout: falchion::Layout::Row, ..b.tensor };
    let b = &HostTensor::from_fn(by_row, |_, position| b.at(position));
    let n = case.n as usize;
    let rows_each = (sums.len() / n).div_ceil(std::thread::available_parallelism().map_or(1, NonZero::get));
    std::thread::scope(|scope| {
        for (slice, first_row) in sums.chunks_mut(rows_each * n).zip((0_u64..).step_by(rows_each)) {
            scope.spawn(move || {
                for (sums, row) in slice.chunks_mut(n).zip(first_row..) {
                    let (batch, row) = (row / case.m, row % case.m);
                    let a_row: Vec<f64> = (0..case.k).map(|depth| a.at([batch, row, depth])).collect();
                    for (sums, left) in sums.chunks_mut(PANEL).zip((0..).step_by(PANEL)) {
                        let b_row = |depth: usize| &b.values[b.tensor.offset([batch, depth as u64, left]) as usize..];
                        sum_panel(case, model, &a_row, b_row, sums);
                    }
                }
            });
        }
    });
    sums
}

fn sum_panel<'b>(
    case: &Case,
    model: ErrorModel,
    a: &[f64],
    b_row: impl Fn(usize) -> &'b [f64],
    sums: &mut [(f64, f64)],
) {
    let width = sums.len();
    let [mut totals, mut squares, mut peaks, mut k_tile] = [[0.0_f64; PANEL]; 4];
    for (factors, first) in a.chunks(K_TILE).zip((0..).step_by(K_TILE)) {
        for (&left, depth) in factors.iter().zip(first..) {
            let right = &b_row(depth)[..width];
            for column in 0..width {
                let is_gap = left.to_bits() == GAP.to_bits() || right[column].to_bits() == GAP.to_bits();
                let product = if is_gap { 0.0 } else { left * right[column] };
                k_tile[column] += product;
                squares[column] += product * product;
            }
        }
        for column in 0..width {
            totals[column] += std::mem::take(&mut k_tile[column]);
            peaks[column] = peaks[column].max(totals[column].abs());
        }
    }
    for (column, sum) in sums.iter_mut().enumerate() {
        let total = if case.accum == DataType::S32 { wrapped(totals[column]).into() } else { totals[column] };
        *sum = (total, model.bound(total, peaks[column], squares[column]));
    }
}
