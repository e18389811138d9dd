//! An expression in plain loops, with the formulas of `cuda/expression.cu`.

use falchion::{Axis, DataType, Layout, Reduction};
use falchion_generator::__private::Estimate;

use super::program::{Origin, Program};
use crate::engine::gemm::tolerance::ErrorModel;
use crate::engine::reference::{Expected, Operands};
use crate::engine::tensor::Tensor;

impl Program<'_> {
    /// Turns `sums` into each of `outputs`. `first_row` is the index of the first.
    pub fn on_host(
        &self,
        operands: &Operands,
        (sums, first_row): (&Expected, u64),
        outputs: &[Tensor],
        model: ErrorModel,
    ) -> Vec<Expected> {
        let (expression, product) = (self.custom.expression(), sums.values.tensor);
        let results: Vec<_> = expression.results().collect();
        let by_row = |size| Tensor::packed(DataType::F64, Layout::Row, size);
        let shapes: Vec<_> = results.iter().map(|(result, _)| by_row(self.terms(result))).collect();
        let mut all: Vec<Vec<Estimate>> =
            shapes.iter().map(|shape| vec![[0.0; 2]; shape.elements() as usize]).collect();

        for [batch, row, unit] in by_row([product.count, product.rows, self.units()]).positions() {
            let pair = self.pairing().map(|pairing| pairing.columns(product.columns as usize, unit as usize));
            let at = |member: Option<usize>| [batch, row, pair.zip(member).map_or(unit, |(pair, it)| pair[it] as u64)];
            let inputs = std::cell::Cell::new(0.0);
            let counted = |estimate: Estimate| {
                inputs.set(inputs.get() + estimate[0].abs());
                estimate
            };
            let read = |input| match self.origin(input) {
                Origin::Number(number) => [number, 0.0],
                Origin::Sum(member) => counted(sums.at(at(Some(member))).into()),
                Origin::Operand(role, member) => counted([operands[&role].broadcast(at(member)), 0.0]),
                Origin::Row => [(first_row + row) as f64, 0.0],
                Origin::Column(member) => [at(Some(member))[2] as f64, 0.0],
            };
            let rounded = expression.estimate(read, |x| model.activation * x.abs() + model.underflow);
            let inputs = inputs.get();
            let unrounded = expression.is_steady().then(|| expression.estimate(read, |_| 0.0));
            for (((result, steps), shape), terms) in results.iter().zip(&shapes).zip(&mut all) {
                for (member, &step) in steps.iter().enumerate() {
                    let [value, error] = rounded[step];
                    let most = unrounded.as_ref().map(|it| it[step][1] + model.expression * (inputs + value.abs()));
                    let position = at((!result.is_halved).then_some(member));
                    terms[shape.offset(position) as usize] = [value, most.map_or(error, |most| error.min(most))];
                }
            }
        }

        let each = results.iter().zip(shapes).zip(all).zip(outputs);
        each.map(|((((result, _), shape), terms), &output)| {
            let term = |position| terms[shape.offset(position) as usize];
            Expected::from_fn(output, |position @ [batch, row, column]| {
                let Some((reduction, axis)) = result.reduction else { return term(position).into() };
                let rows = if axis == Some(Axis::PerRow) { 1 } else { shape.rows };
                let columns = if axis == Some(Axis::PerColumn) { 1 } else { shape.columns };
                let own = by_row([1, rows, columns]).positions().map(|[_, i, j]| term([batch, row + i, column + j]));
                reduce(reduction, &own.collect::<Vec<_>>(), model.activation)
            })
        })
        .collect()
    }
}

/// Each reduction rises with its terms, so it strays furthest when all of them lean one way.
fn reduce(reduction: Reduction, terms: &[Estimate], rounding: f64) -> (f64, f64) {
    let leaning = |side: f64| {
        let moved = terms.iter().map(move |&[x, error]| {
            (if reduction == Reduction::AbsMax { x.abs() } else { x }) + if side == 0.0 { 0.0 } else { side * error }
        });
        let least = if reduction == Reduction::AbsMax { 0.0 } else { f64::NEG_INFINITY };
        let most = moved.clone().fold(least, |x: f64, y| if x.is_nan() || x > y { x } else { y });
        match reduction {
            Reduction::Sum => moved.fold(0.0, |sum, x| sum + x),
            Reduction::LogSumExp if most.is_finite() => most + moved.map(|x| (x - most).exp()).sum::<f64>().ln(),
            _ => most,
        }
    };
    let value = leaning(0.0);
    let size = match reduction {
        Reduction::Sum => terms.iter().map(|term| term[0].abs()).sum(),
        Reduction::LogSumExp => value.abs() + 2.0,
        _ => 0.0,
    };
    let error = (value - leaning(-1.0)).max(leaning(1.0) - value) + rounding * size;
    (value, if value.is_finite() { error } else { 0.0 })
}
