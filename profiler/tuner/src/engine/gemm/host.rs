//! The host provider: the `gemm` crate on every core. It needs no GPU.
#![expect(unsafe_code, reason = "the gemm crate takes pointers")]

use std::path::Path;

use falchion::DataType;

use super::tolerance::ErrorModel;
use super::{Case, Role};
use crate::engine::data::DataOptions;
use crate::engine::element::round_to;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Expected, Operands};
use crate::engine::tensor::{HostTensor, Tensor};
use crate::engine::verify::{Tolerance, Verification, VerifyOptions};
use crate::engine::{Error, Result, Workload};

/// Elements of all operands together. Each is held several times over, as an f64.
const MAX_ELEMENTS: u64 = 1 << 27;

/// Runs the case, and holds its first output against the host's reference.
pub fn check(case: &Case, data: &DataOptions, options: &VerifyOptions) -> Result<Verification> {
    let operands = generate(case, data)?;
    let mut got = output(case, &operands)?;
    if let (Some(spoil), Some(last)) = (options.spoil, got.values.len().checked_sub(1)) {
        got.values[last] = spoil.apply(got.tensor.dtype, got.values[last], &got);
    }
    verify(case, &operands, &got, options.tolerance)
}

/// Runs the case once, and lets `observer` run its product again as often as it likes. Widening the
/// inputs and the epilogue lie outside that call.
pub fn observe<R>(case: &Case, data: &DataOptions, observer: impl FnOnce(&mut dyn FnMut()) -> Result<R>) -> Result<R> {
    Ok(multiply(case, &generate(case, data)?, observer)?.1)
}

/// Runs the case, and writes each operand and the reference as text in `<prefix>_<name>.mat`.
pub fn save_workspace(case: &Case, data: &DataOptions, prefix: &Path) -> Result<()> {
    let operands = generate(case, data)?;
    operands.iter().try_for_each(|(role, input)| input.save(prefix, &role.to_string()))?;
    output(case, &operands)?.save(prefix, "D")?;
    Expected::compute((case, 0), &operands, ErrorModel::default())?[0].values.save(prefix, "Reference")
}

/// The case's inputs, with the values that a GPU would be given.
pub fn generate(case: &Case, data: &DataOptions) -> Result<Operands> {
    case.check()?;
    if case.d.dtype.is_complex() {
        return Err(Error::Unsupported("the host provider multiplies only real numbers".into()));
    }
    let elements: u64 = case.operands().iter().map(|(.., tensor)| tensor.distinct().elements()).sum();
    if elements > MAX_ELEMENTS {
        let limit = format!("the host provider takes {MAX_ELEMENTS} elements in all, and this problem has {elements}");
        return Err(Error::Unsupported(limit));
    }
    let inputs = case.operands().into_iter().filter(|&(role, ..)| !role.is_output());
    Ok(inputs.map(|(role, _, tensor)| (role, role.recipe(data, tensor.dtype).generate(tensor))).collect())
}

/// The bare accumulators, and what their observer found. They are f64 for f64 and integers, and otherwise f32.
fn multiply<R>(
    case: &Case,
    operands: &Operands,
    observer: impl FnOnce(&mut dyn FnMut()) -> Result<R>,
) -> Result<(HostTensor, R)> {
    match case.accum {
        DataType::F64 | DataType::S32 => multiply_in(case, operands, observer, |x| x),
        _ => multiply_in(case, operands, observer, |x| x as f32),
    }
}

fn multiply_in<T: Copy + Into<f64> + 'static, R>(
    case: &Case,
    operands: &Operands,
    observer: impl FnOnce(&mut dyn FnMut()) -> Result<R>,
    narrow: fn(f64) -> T,
) -> Result<(HostTensor, R)> {
    let [a, b] = [Role::A, Role::B].map(|role| &operands[&role]);
    let d = case.product();
    let [left, right] = [a, b].map(|input| input.values.iter().copied().map(narrow).collect::<Vec<T>>());
    let mut accumulators = vec![narrow(0.0); d.elements() as usize];
    let strides = |tensor: Tensor| [[0, 0, 1], [0, 1, 0]].map(|step| tensor.offset(step) as isize);
    let ([d_cs, d_rs], [a_cs, a_rs], [b_cs, b_rs]) = (strides(d), strides(a.tensor), strides(b.tensor));
    let [m, n, k] = [case.m, case.n, case.k].map(|size| size as usize);
    let (zero, one, threads) = (narrow(0.0), narrow(1.0), gemm::Parallelism::Rayon(0));
    let batches = if accumulators.is_empty() { 0 } else { case.batch_count };
    let mut call = || {
        for batch in 0..batches {
            let start = |tensor: Tensor| tensor.offset([batch, 0, 0]) as usize;
            let d = accumulators[start(d)..].as_mut_ptr();
            let (a, b) = (left[start(a.tensor)..].as_ptr(), right[start(b.tensor)..].as_ptr());
            // SAFETY: each vector holds every element of its packed tensor, and T is f32 or f64.
            unsafe {
                gemm::gemm(
                    m, n, k, d, d_cs, d_rs, false, a, a_cs, a_rs, b, b_cs, b_rs, zero, one, false, false, false,
                    threads,
                );
            }
        }
    };
    call();
    let found = observer(&mut call)?;
    Ok((HostTensor { tensor: d, values: accumulators.into_iter().map(T::into).collect() }, found))
}

/// The first output as it would be stored.
fn output(case: &Case, operands: &Operands) -> Result<HostTensor> {
    let (accumulators, ()) = multiply(case, operands, |_| Ok(()))?;
    let wrap = |sum: f64| if case.accum == DataType::S32 { (sum as i64 as i32).into() } else { sum };
    let accumulators = Expected::from_fn(case.product(), |position| (wrap(accumulators.at(position)), 0.0));
    let finished = &accumulators.finish((case, 0), operands, ErrorModel::default())?[0].values;
    let dtype = case.outputs()[0].dtype;
    Ok(HostTensor::from_fn(finished.tensor.repacked(dtype), |_, at| round_to(dtype, finished.at(at))))
}

/// Holds the first output against the host's reference, as falchion's own results are held.
pub fn verify(case: &Case, operands: &Operands, got: &HostTensor, tolerance: Tolerance) -> Result<Verification> {
    let Expected { values, allowed } =
        &Expected::compute((case, 0), operands, ErrorModel::new(case, Accuracy::Strict))?[0];
    Ok(Verification::on_host(got, values, allowed, tolerance))
}
