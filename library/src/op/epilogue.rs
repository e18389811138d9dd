//! What an operation does with its accumulators: the arguments, their checks, and their form at launch.

use falchion_core::params::{self, Vector};
use falchion_core::{CustomEpilogue, DataType, Pairing, Types};
use num_complex::Complex64;

use super::Activation;
use super::custom::Named;
use crate::error::ensure;
use crate::memory::Uses;
use crate::problem::{Bindings, Effort, scalar_bits};
use crate::{Error, Matrix, Result, Shape};

/// The built-in epilogue's vectors, in the order of the `VECTOR_` slots.
const VECTOR_NAMES: [&str; 4] = ["scale_a", "scale_b", "bias", "scale_d"];

#[derive(Debug)]
pub struct Epilogue<'a> {
    pub alpha: Complex64,
    pub beta: Complex64,
    pub residual: bool,
    pub activation: Option<Activation>,
    pub vectors: [Option<Matrix<'a>>; 4],
    pub gate: Option<Pairing>,
    pub custom: Option<&'a str>,
    pub named: Named<'a>,
}

impl Default for Epilogue<'_> {
    fn default() -> Self {
        Self {
            alpha: Complex64::ONE,
            beta: Complex64::ZERO,
            residual: false,
            activation: None,
            vectors: Default::default(),
            gate: None,
            custom: None,
            named: Named::default(),
        }
    }
}

impl Epilogue<'_> {
    /// Whether the product can be skipped. A spec's expression may use it without alpha.
    pub fn ignores_product(&self) -> bool {
        self.alpha == Complex64::ZERO && self.custom.is_none()
    }

    pub fn has_beta(&self) -> bool {
        self.beta != Complex64::ZERO
    }

    pub fn effort(&self) -> Effort {
        match self.activation {
            _ if self.custom.is_some() => Effort::Heavy,
            Some(Activation::Gelu | Activation::Silu | Activation::GeluErf) => Effort::Heavy,
            None if self.alpha == Complex64::ONE && !self.has_beta() && self.vectors.iter().all(Option::is_none) => {
                Effort::Plain
            }
            _ => Effort::Light,
        }
    }

    fn built_in_vectors(&self) -> impl Iterator<Item = (usize, &'static str, &Matrix<'_>)> {
        let named = VECTOR_NAMES.into_iter().zip(&self.vectors).enumerate();
        named.filter_map(|(slot, (name, vector))| Some((slot, name, vector.as_ref()?)))
    }

    /// The first thing that it has beyond alpha and beta.
    fn first_option(&self) -> Option<&'static str> {
        let others = [("custom", self.custom.is_some()), ("activation", self.activation.is_some())];
        let others = others.into_iter().filter_map(|(name, is_given)| is_given.then_some(name));
        others.chain(self.built_in_vectors().map(|(_, name, _)| name)).next()
    }

    /// `d` has all the product's columns.
    pub fn check(&self, d: &Matrix<'_>) -> Result<()> {
        let exact = d.dtype == DataType::S32;
        if let Some(name) = self.first_option().filter(|_| d.dtype.is_complex()) {
            let reason = "a complex product has only alpha and beta; leave it out, and give any bias as c".into();
            return Err(Error::InvalidArgument { argument: name, reason });
        }
        for (slot, name, vector) in self.built_in_vectors() {
            let is_bias = slot == params::VECTOR_BIAS as usize;
            ensure!(is_bias || !exact, name, "an s32 result is exact and cannot be scaled; use a float type for d");
            ensure!(is_bias || vector.dtype == DataType::F32, name, "a scale must be f32, not {}", vector.dtype);
            check_vector(vector, name, d)?;
        }
        for (name, value) in [("alpha", self.alpha), ("beta", self.beta)] {
            ensure!(value.im == 0.0 || d.dtype.is_complex(), name, "it is {value}, but d is {}, and real", d.dtype);
            let value = value.re;
            ensure!(!exact || f64::from(value as i32) == value, name, "an s32 result needs an s32 here, not {value}");
        }
        ensure!(
            !exact || self.custom.is_none(),
            "custom",
            "an expression is computed in floating point, and an s32 result is exact; use a float type for d"
        );
        ensure!(
            !exact || self.effort() != Effort::Heavy,
            "activation",
            "an s32 result is exact, so it can only have ReLU; use a float type for d"
        );
        if let Some(name) = self.custom {
            ensure!(
                self.activation.is_none() && !self.residual && self.built_in_vectors().next().is_none(),
                "custom",
                "the epilogue `{name}` replaces bias, scales, activation and residual; put them in its expression"
            );
        } else {
            ensure!(
                self.named.is_empty(),
                "custom",
                "named vectors, scalars, matrices and outputs belong to a spec's own epilogue; select it with `custom`"
            );
        }
        self.gate.map_or(Ok(()), |pairing| self.check_gate(pairing, exact))?;
        self.named.vectors.iter().try_for_each(|(_, vector)| check_vector(vector, "vector", d))
    }

    fn check_gate(&self, pairing: Pairing, exact: bool) -> Result<()> {
        ensure!(!exact, "gated", "a gate is computed in floating point; use a float type for d");
        ensure!(
            matches!(pairing, Pairing::Adjacent | Pairing::Halves),
            "gated",
            "the built-in gate pairs adjacent columns or the halves; write others as a spec's epilogue"
        );
        ensure!(!self.has_beta(), "c", "the built-in gate adds no C; write it as a spec's epilogue, with `pairs`");
        let scale = self.vectors[params::VECTOR_SCALE_D as usize].as_ref();
        ensure!(
            scale.is_none_or(|scale| scale.shape.columns == 1),
            "scale_d",
            "a gate's result has one scale, or one for each row; put those of its columns in scale_b"
        );
        Ok(())
    }

    /// The scalars and the built-in vectors of a call's bindings. `k` is the problem's.
    pub fn bind<'s>(
        &'s self,
        types: Types,
        k: u32,
        custom: Option<&CustomEpilogue>,
        uses: &mut Uses<'s>,
    ) -> Result<Bindings> {
        let bits = |value: f64| scalar_bits(types.epilogue_type(), value);
        // An empty sum stays zero whatever would multiply it.
        let alpha = if k == 0 && custom.is_none() { Complex64::ZERO } else { self.alpha };
        let mut bindings = Bindings {
            alpha: bits(alpha.re),
            beta: bits(self.beta.re),
            residual: self.residual,
            activation: activation_code(self.activation),
            ..Bindings::default()
        };
        for (slot, name, vector) in self.built_in_vectors() {
            if k > 0 || slot >= params::VECTOR_BIAS as usize {
                bindings.vectors[slot] = bind_vector(vector, name, uses)?;
            }
        }
        bindings.scalars[params::SCALAR_ALPHA_IM as usize] = bits(alpha.im);
        bindings.scalars[params::SCALAR_BETA_IM as usize] = bits(self.beta.im);
        if let Some(custom) = custom {
            bindings.scalars = self.named.scalars(custom)?.map(bits);
        }
        Ok(bindings)
    }
}

/// Its `ACTIVATION_` constant.
pub fn activation_code(activation: Option<Activation>) -> u32 {
    match activation {
        None => params::ACTIVATION_NONE,
        Some(Activation::Relu) => params::ACTIVATION_RELU,
        Some(Activation::Gelu) => params::ACTIVATION_GELU,
        Some(Activation::Silu) => params::ACTIVATION_SILU,
        Some(Activation::GeluErf) => params::ACTIVATION_GELU_ERF,
    }
}

fn check_vector(vector: &Matrix<'_>, argument: &'static str, d: &Matrix<'_>) -> Result<()> {
    vector.check(argument)?;
    let (Shape { rows, columns, .. }, Shape { rows: m, columns: n, .. }) = (vector.shape, d.shape);
    ensure!(
        [(1, 1), (m, 1), (1, n)].contains(&(rows, columns)),
        argument,
        "it is {rows} x {columns}, but it must be {m} x 1, 1 x {n} or 1 x 1"
    );
    ensure!(step(vector.shape) <= 1, argument, "its elements must be adjacent; leave its leading dimension unset");
    ensure!(
        vector.dtype == d.dtype || vector.dtype == DataType::F32 && d.dtype != DataType::S32,
        argument,
        "it is {}, but it must have d's type ({}), or f32 unless d is s32",
        vector.dtype,
        d.dtype
    );
    vector.shape.check_batch(d.shape, argument)
}

/// From one of a vector's values to the next.
fn step(vector: Shape) -> usize {
    let (row_stride, column_stride) = vector.strides();
    match (vector.rows, vector.columns) {
        (0 | 1, 0 | 1) => 0,
        (_, 0 | 1) => row_stride,
        _ => column_stride,
    }
}

pub fn bind_vector<'s>(vector: &'s Matrix<'_>, argument: &'static str, uses: &mut Uses<'s>) -> Result<Vector> {
    let Shape { rows, batch_count, batch_stride, .. } = vector.shape;
    Ok(Vector {
        address: uses.admit(&vector.memory, argument)?,
        batch_stride: if batch_count > 1 { batch_stride as u64 } else { 0 },
        along: match (step(vector.shape), rows) {
            (0, _) => params::ALONG_NOTHING,
            (_, 1) => params::ALONG_COLUMNS,
            _ => params::ALONG_ROWS,
        },
        is_f32: (vector.dtype == DataType::F32).into(),
    })
}
