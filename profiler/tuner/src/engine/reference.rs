//! The right answer for one output, with the error that each element is allowed.

use std::collections::BTreeMap;

use falchion::DataType;

use super::Result;
use super::gpu::{Buffer, Gpu};
use super::slot::Role;
use super::tensor::{DeviceTensor, HostTensor, Tensor, View};

/// A problem's inputs in host memory.
pub type Operands = BTreeMap<Role, HostTensor>;

/// Expected values in host memory.
pub struct Expected {
    /// Packed f64, in the output's layout.
    pub values: HostTensor,
    /// The error allowed to each, in storage order.
    pub allowed: Vec<f64>,
}

impl Expected {
    /// Makes each element's value and allowed error from its position in `output`.
    pub fn from_fn(output: Tensor, mut element: impl FnMut([u64; 3]) -> (f64, f64)) -> Self {
        let mut allowed = Vec::new();
        let values = HostTensor::from_fn(output.repacked(DataType::F64), |_, position| {
            let (value, error) = element(position);
            allowed.push(error);
            value
        });
        Self { values, allowed }
    }

    /// An element's value and allowed error.
    pub fn at(&self, position: [u64; 3]) -> (f64, f64) {
        (self.values.at(position), self.allowed[self.values.tensor.offset(position) as usize])
    }
}

/// Expected values in device memory.
pub struct Reference {
    /// In the output's layout.
    pub expected: DeviceTensor,
    /// The address of each element's tolerance as packed f64s, or 0 if none was asked for.
    pub allowed: u64,
    /// What holds them.
    pub buffers: Vec<Buffer>,
}

/// A reference as the profiler's kernels see it: `Estimates` in `cuda/gemm_reference.cu`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Estimates(View, u64);

impl Reference {
    pub(super) fn estimates(&self) -> Estimates {
        Estimates(self.expected.view(), self.allowed)
    }

    /// The part of it that `select` makes of each of its tensors.
    pub(super) fn part(&self, select: impl Fn(DeviceTensor) -> DeviceTensor) -> Self {
        let allowed = select(DeviceTensor { address: self.allowed, ..self.expected }).address;
        Self { expected: select(self.expected), allowed: if self.allowed == 0 { 0 } else { allowed }, buffers: vec![] }
    }

    /// Packed room for a kernel to fill. Without tolerances it has the output's type, to save memory.
    pub fn allocate(gpu: &Gpu, output: Tensor, with_tolerances: bool) -> Result<Self> {
        let widest = if output.dtype.is_complex() { DataType::Cf64 } else { DataType::F64 };
        let tensor = output.repacked(if with_tolerances { widest } else { output.dtype });
        let buffers = (0..=u8::from(with_tolerances)).map(|_| gpu.allocate(tensor.span_bytes()));
        Ok(Self::of(tensor, buffers.collect::<Result<_>>()?))
    }

    /// Puts the host's values where the comparison can read them.
    pub fn upload(gpu: &Gpu, Expected { values, allowed }: &Expected) -> Result<Self> {
        Ok(Self::of(values.tensor, vec![gpu.upload(&values.values)?, gpu.upload(allowed)?]))
    }

    fn of(tensor: Tensor, buffers: Vec<Buffer>) -> Self {
        let address = |index: usize| buffers.get(index).map_or(0, |buffer| buffer.region().address);
        Self { expected: DeviceTensor { tensor, address: address(0) }, allowed: address(1), buffers }
    }
}
