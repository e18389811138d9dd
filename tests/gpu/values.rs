//! Activations, expression functions and conversions, on every class of value.

use std::collections::BTreeMap;

use falchion::Layout::Row;
use falchion::{Activation, Choice, DataType, Gemm, Kernel, Kind, Shape, Split, Types, jit};

use crate::harness::tensor::{Tensor, decode, rounds_from};
use crate::harness::{Result, Rig, Test, kin, selected};

type Function = fn(f64) -> f64;

/// Each function of an expression, and the relative error that it may have in units of the last place.
const FUNCTIONS: [(&str, Function, Function); 18] = [
    ("max(c, -1)", |x| if x < -1.0 { -1.0 } else { x }, |_| 0.0),
    ("min(2, c)", |x| if x > 2.0 { 2.0 } else { x }, |_| 0.0),
    ("abs(c)", f64::abs, |_| 0.0),
    ("relu(c)", relu, |_| 0.0),
    ("sqrt(c)", f64::sqrt, |_| 0.0),
    ("exp(c)", f64::exp, |_| 2.0),
    ("ln(c)", f64::ln, |_| 2.0),
    ("tanh(c)", f64::tanh, |_| 3.0),
    ("sigmoid(c)", sigmoid, step_error),
    ("silu(c)", silu, step_error),
    ("gelu(c)", gelu, |x| step_error(gelu_gate(x))),
    ("gelu_erf(c)", gelu_erf, |x| step_error(-x.min(0.0).powi(2))),
    ("erf(c)", libm::erf, |_| 3.0),
    ("rsqrt(c)", |x| 1.0 / x.sqrt(), |_| 3.0),
    ("floor(c)", f64::floor, |_| 0.0),
    ("clamp(c, -1, 2)", |x| x.clamp(-1.0, 2.0), |_| 0.0),
    ("powi(c, 2)", |x| x * x, |_| 1.0),
    ("if (c < 1) { c } else { 7 }", |x| if x < 1.0 { x } else { 7.0 }, |_| 0.0),
];

pub fn tests() -> Vec<Test> {
    // The largest and the smallest tile of each sort, which have different epilogues.
    let mut sorts = BTreeMap::<_, Vec<_>>::new();
    let activates = |d: DataType| d != DataType::S32 && !d.is_complex();
    for kernel in selected(&[Kind::Gemm]).filter(|kernel| activates(kernel.instance().types.d)) {
        let instance = kernel.instance();
        sorts.entry((kin(kernel), instance.arch, instance.types.d, instance.layouts.a)).or_default().push(kernel);
    }
    let mut tests = Vec::new();
    for mut sort in sorts.into_values() {
        sort.sort_by_key(|kernel| kernel.instance().tile.m * kernel.instance().tile.n);
        sort.drain(1..(sort.len() - 1).max(1));
        tests.extend(sort.into_iter().map(|kernel| Test::of_kernel("values", kernel, built_in)));
    }
    let name = |expression: &'static str| expression.split(['(', ' ']).next().unwrap_or_default();
    tests.extend(
        FUNCTIONS.map(|function| Test::new(format!("values::{}", name(function.0)), move |rig| custom(rig, function))),
    );
    tests
}

fn relu(x: f64) -> f64 {
    if x < 0.0 { 0.0 } else { x }
}

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn silu(x: f64) -> f64 {
    if x == f64::NEG_INFINITY { -0.0 } else { x * sigmoid(x) }
}

fn gelu_gate(x: f64) -> f64 {
    (8.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x * x * x)
}

fn gelu(x: f64) -> f64 {
    if x == f64::NEG_INFINITY { -0.0 } else { x * sigmoid(gelu_gate(x)) }
}

fn gelu_erf(x: f64) -> f64 {
    x.max(f64::MIN) * (libm::erfc(-x / std::f64::consts::SQRT_2) / 2.0)
}

/// A sigmoid's argument is rounded too, which counts where the result is small.
fn step_error(argument: f64) -> f64 {
    6.0 + 3.0 * (-argument).clamp(0.0, 800.0)
}

/// Every pattern of a narrow type. Of a wide one, every pattern of the top 16 bits, and of the rest: none, the lowest
/// and all. That takes in subnormals, extremes, and NaNs whose payload any rounding would lose.
fn patterns(dtype: DataType) -> Vec<u64> {
    let Some(rest @ 1..) = (8 * dtype.bytes()).checked_sub(16) else { return (0..1 << (8 * dtype.bytes())).collect() };
    (0..1 << 16).flat_map(|top: u64| [0, 1, (1 << rest) - 1].map(|low| top << rest | low)).collect()
}

/// Checks that `d` holds `function` of each input, computed to within `error` and then rounded.
fn ensure_values(
    rig: &Rig,
    d: &Tensor,
    dtype: DataType,
    inputs: &[f64],
    (function, error): (Function, Function),
) -> Result<()> {
    let (unit, least) =
        if dtype == DataType::F64 { (f64::EPSILON, 5e-324) } else { (f32::EPSILON.into(), 2_f64.powi(-149)) };
    let wrong = inputs.iter().zip(d.read(0..inputs.len())?).find(|&(&x, found)| {
        let (exact, error) = (function(x), error(x));
        let keeps_sign =
            dtype.is_integer() || x >= 0.0 || exact.is_nan() || found.is_sign_negative() == exact.is_sign_negative();
        !(rounds_from(dtype, found, exact, error * (unit * exact.abs()) + error * least) && keeps_sign)
    });
    let complaint = wrong.map(|(&x, found)| format!("{x:e} gave {found:e}, not {:e}", function(x)));
    rig.ensure(complaint.is_none(), complaint.unwrap_or_default());
    Ok(())
}

fn built_in(rig: &Rig, kernel: &'static Kernel) -> Result<()> {
    let (Types { a: a_type, b: b_type, d: d_type, .. }, layouts) = (kernel.instance().types, kernel.instance().layouts);
    let pinned = |split| Choice::default().kernel(kernel).split(split);
    let activations: [(_, (Function, Function)); 5] = [
        (None, (|x| x, |_| 0.0)),
        (Some(Activation::Relu), (relu, |_| 0.0)),
        (Some(Activation::Silu), (silu, step_error)),
        (Some(Activation::Gelu), (gelu, |x| step_error(gelu_gate(x)))),
        (
            Some(Activation::GeluErf),
            (
                gelu_erf,
                if d_type.bytes() > 2 {
                    |x| step_error(-x.min(0.0).powi(2))
                } else {
                    |x| 22.0 * (1.0 + x.abs().min(15.0)).powi(2)
                },
            ),
        ),
    ];
    // A bias takes the unrolled epilogue or the split-K reduction's, and C the general one.
    for (dtype, is_c, split) in
        [(DataType::F32, false, Split::None), (d_type, true, Split::None), (d_type, false, Split::Parallel(2))]
    {
        let bits = patterns(dtype);
        let inputs: Vec<_> = bits.iter().map(|&bits| decode(dtype, bits)).collect();
        let (n, k) = (bits.len(), 2 * (kernel.instance().tile.k * kernel.instance().cluster.k) as usize);
        let (a, b) = (Tensor::periodic(rig, a_type, &[0.0], k)?, Tensor::periodic(rig, b_type, &[0.0], k * n)?);
        let (values, line) = (Tensor::of_bits(rig, dtype, bits)?, Shape::new(1, n, Row));
        for (activation, function) in activations {
            let mut d = Tensor::blank(rig, d_type, n)?;
            let gemm =
                Gemm::new(a.view(Shape::new(1, k, layouts.a)), b.view(Shape::new(k, n, layouts.b)), d.view_mut(line));
            let gemm = if is_c { gemm.add(1.0, values.view(line)) } else { gemm.bias(values.view(line)) };
            let gemm = activation.into_iter().fold(gemm, Gemm::activation).precision(kernel.precision());
            if rig
                .run(format_args!("{activation:?} of every {dtype}, in C: {is_c}"), &gemm.choice(pinned(split)))?
                .is_some()
            {
                ensure_values(rig, &d, d_type, &inputs, function)?;
            }
        }
    }

    // Every pattern as A, times one, and then as B.
    for is_b in [false, true] {
        let (dtype, other) = if is_b { (b_type, a_type) } else { (a_type, b_type) };
        let (bits, one) = (patterns(dtype), Tensor::new(rig, other, &[1.0])?);
        let (values, mut d) =
            (Tensor::of_bits(rig, dtype, bits.iter().copied())?, Tensor::blank(rig, d_type, bits.len())?);
        let ([a, b], m, n) = if is_b { ([&one, &values], 1, bits.len()) } else { ([&values, &one], bits.len(), 1) };
        let (a, b) = (a.view(Shape::new(m, 1, layouts.a)), b.view(Shape::new(1, n, layouts.b)));
        let gemm = Gemm::new(a, b, d.view_mut(Shape::new(m, n, layouts.d))).precision(kernel.precision());
        if rig.run(format_args!("every {dtype} times one, as B: {is_b}"), &gemm.choice(pinned(Split::None)))?.is_some()
        {
            let rounded = if dtype == DataType::Tf32 { dtype } else { d_type };
            let pairs = bits.iter().map(|&bits| decode(dtype, bits)).zip(d.read(0..bits.len())?);
            let wrong = pairs.into_iter().find(|&(x, found)| !rounds_from(rounded, found, x, 0.0));
            rig.ensure(wrong.is_none(), format_args!("the value and the result are {wrong:?}"));
        }
    }
    Ok(())
}

/// Beta stays 0, and the expression gets C all the same.
fn custom(rig: &Rig, (expression, function, error): (&str, Function, Function)) -> Result<()> {
    let spec = format!(
        "kernels: [{{operation: gemm, arch: sm_90a, types: [{{a: bf16, d: [bf16, f32]}}, {{a: f64}}], tile: 64x64x16,
           layouts: {{a: row, b: column}}, stages: 3, epilogue: {{name: function, expression: '{expression}'}}}}]"
    );
    rig.doing(format_args!("compiling {spec}"));
    for kernel in jit::compile_text(&spec).expect("the spec is valid").kernels() {
        let Types { a: a_type, d: dtype, .. } = kernel.instance().types;
        let bits = patterns(dtype);
        let (inputs, line): (Vec<_>, _) =
            (bits.iter().map(|&bits| decode(dtype, bits)).collect(), Shape::new(bits.len(), 1, Row));
        let (zeros, mut d) =
            (Tensor::periodic(rig, a_type, &[0.0], bits.len())?, Tensor::blank(rig, dtype, bits.len())?);
        let c = Tensor::of_bits(rig, dtype, bits)?;
        let gemm = Gemm::new(zeros.view(line), zeros.view(Shape::new(1, 1, Row)), d.view_mut(line));
        let gemm = gemm.custom("function").choice(Choice::default().kernel(kernel));
        if rig.runs_here(kernel) {
            let lacking = rig.session.handle().run(&gemm);
            rig.ensure(
                matches!(lacking, Err(falchion::Error::InvalidArgument { argument: "c", .. })),
                "it ran with no C",
            );
            rig.run(expression, &gemm.add(0.0, c.view(line)))?;
            ensure_values(rig, &d, dtype, &inputs, (function, error))?;
        }
    }
    Ok(())
}
