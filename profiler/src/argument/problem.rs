//! One point of a sweep.

use falchion::Layout;

use super::{Tensor, Value};
use crate::engine::complex::Imaginary;

/// One value for each argument that was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Problem {
    /// Its place in the sweep.
    pub index: u64,
    /// The exact name of the kernel that a test list asks for.
    pub kernel: Option<String>,
    /// Each argument's name and value.
    pub(crate) values: Vec<(&'static str, Value)>,
}

impl Problem {
    /// A problem with no arguments.
    pub fn numbered(index: u64) -> Self {
        Self { index, ..Self::default() }
    }

    /// The same with the argument `name` set.
    pub fn with(mut self, name: &'static str, value: Value) -> Self {
        self.values.retain(|(other, _)| *other != name);
        self.values.push((name, value));
        self
    }

    /// The same with this layout for D, unless C or D has been given one.
    pub fn with_output_layout(self, layout: Option<Layout>) -> Self {
        let [c, d] = ["C", "D"].map(|name| self.tensor(name));
        match (layout, c.layout.or(d.layout)) {
            (Some(_), None) => self.with("D", Value::Tensor(Tensor { layout, ..d })),
            _ => self,
        }
    }

    /// The value of `name`, if it was given.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    /// The whole number `name`, if it was given.
    pub fn integer(&self, name: &str) -> Option<u64> {
        if let Some(&Value::Integer(number)) = self.get(name) { Some(number) } else { None }
    }

    /// Alpha and beta, which are 1 and 0 unless they were given.
    pub fn scalars(&self) -> (f64, f64, Imaginary) {
        let [alpha, beta] = [("alpha", 1.0), ("beta", 0.0)].map(|(name, usual)| match self.get(name) {
            Some(&Value::Scalar(number)) => number,
            _ => usual.into(),
        });
        (alpha.re, beta.re, Imaginary { alpha: alpha.im, beta: beta.im })
    }

    /// The word `name`, if it was given.
    pub fn word(&self, name: &str) -> Option<&str> {
        if let Some(Value::Word(word)) = self.get(name) { Some(word) } else { None }
    }

    /// The tensor `name`, which matches anything if it was not given.
    pub fn tensor(&self, name: &str) -> Tensor {
        if let Some(&Value::Tensor(tensor)) = self.get(name) { tensor } else { Tensor::default() }
    }
}
