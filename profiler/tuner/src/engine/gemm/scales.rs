//! Block scales, on a case's operands and on its result. The references are those of a plain case, with a step before
//! or after.

use falchion::{DataType, Layout, Scales};
use serde::{Deserialize, Serialize};

use super::{Case, Halves, Operand, Role};
use crate::engine::element::{least_positive, unit_roundoff};
use crate::engine::gpu::{Buffer, Gpu};
use crate::engine::reference::{Estimates, Expected, Operands, Reference};
use crate::engine::tensor::{DeviceTensor, HostTensor, Tensor, View};
use crate::engine::workload::Locate;
use crate::engine::{Result, text};

const DEPTH: u64 = Scales::DEPTH as u64;
/// The largest e4m3, and the least magnitude that a block is taken to have.
const LARGEST: f64 = 448.0;
const LEAST: f64 = 1.0 / (1_u128 << 100) as f64;

/// The block scales of a case's operands. A has one for each 128 of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockScales {
    /// The blocks of B.
    #[serde(with = "text")]
    pub b: Scales,
    /// Whether both lie the other way round than cuBLASLt wants them.
    pub are_transposed: bool,
}

impl From<Scales> for BlockScales {
    fn from(b: Scales) -> Self {
        Self { b, are_transposed: false }
    }
}

#[repr(C)]
struct ApplyScales {
    views: [View; 3],
    height: u64,
    half: u64,
}

#[repr(C)]
struct QuantiseReference {
    estimates: [Estimates; 3],
    columns: u64,
    rounding: [f64; 2],
}

/// One operand with scales: its role, theirs, the height of its blocks and the line at which a second half starts.
type Scaled = (Role, Role, u64, u64);

impl Case {
    fn scaled_operands(&self) -> Vec<Scaled> {
        let half = if self.halves == Halves::Together { self.n } else { self.n / 2 };
        let both = |own: BlockScales| {
            [(Role::A, Role::BlockScalesA, 1, u64::MAX), (Role::B, Role::BlockScalesB, own.b.height().into(), half)]
        };
        self.scales.into_iter().flat_map(both).collect()
    }

    /// The blocks along the columns of each of the matrices that B comes as.
    pub(super) fn blocks_of_form(&self) -> u64 {
        self.scaled_operands().last().map_or(0, |&(.., height, half)| half.div_ceil(height))
    }

    /// The scales of A and B. If B comes in two, the second's follow the first's.
    pub(super) fn block_scales(&self) -> Vec<(Role, Operand, Tensor)> {
        let Some(BlockScales { b, are_transposed }) = self.scales else { return Vec::new() };
        let one = |role, codes: Operand, rows, is_square| {
            let (runs, layout) =
                (self.k.div_ceil(DEPTH), if is_square == are_transposed { Layout::Column } else { Layout::Row });
            let operand = Operand {
                leading_dimension: (is_square && !are_transposed).then(|| runs.saturating_add(3) / 4 * 4),
                batch_stride: codes.batch_stride.filter(|&stride| stride == 0),
                ..Operand::packed(DataType::F32, layout)
            };
            (role, operand, operand.tensor([self.batch_count, rows, runs]))
        };
        let rows = self.blocks_of_form().saturating_mul(if self.halves == Halves::Together { 1 } else { 2 });
        vec![
            one(Role::BlockScalesA, self.a, self.m, false),
            one(Role::BlockScalesB, self.b, rows, b == Scales::Squares),
        ]
    }

    /// The same case with the result that would be quantised.
    pub(in crate::engine) fn unquantised(&self) -> Self {
        let mut plain = self.clone();
        plain.epilogue.is_quantised = false;
        plain
    }

    /// The values that its scaled operands stand for, in f64. One whose scales `locate` lacks is left out.
    pub(super) fn values_on_device(&self, gpu: &Gpu, locate: Locate) -> Result<Vec<(Role, DeviceTensor, Buffer)>> {
        let one = |((role, _, height, half), codes, scales): (Scaled, DeviceTensor, DeviceTensor)| {
            let tensor = codes.tensor.repacked(DataType::F64);
            let buffer = gpu.allocate(tensor.span_bytes())?;
            let values = DeviceTensor { tensor, address: buffer.region().address };
            let along_k = |own: DeviceTensor| if role == Role::A { own } else { own.transposed() };
            let views = [along_k(codes), scales, along_k(values)].map(DeviceTensor::view);
            gpu.launch_over(c"apply_scales", tensor.elements(), &ApplyScales { views, height, half })?;
            Ok((role, values, buffer))
        };
        self.scaled_operands()
            .into_iter()
            .filter_map(|own| Some((own, locate(own.0)?, locate(own.1)?)))
            .map(one)
            .collect()
    }

    /// The same on the host.
    pub(super) fn values_on_host(&self, operands: &Operands) -> Operands {
        let one = |(role, own, height, half): Scaled| {
            let (codes, scales) = (&operands[&role], operands.get(&own)?);
            let value = |_, at @ [batch, row, column]: [u64; 3]| {
                let (line, depth) = if role == Role::A { (row, column) } else { (column, row) };
                let block = if line < half { line / height } else { half.div_ceil(height) + (line - half) / height };
                codes.at(at) * scales.at([batch, block, depth / DEPTH])
            };
            Some((role, HostTensor::from_fn(Tensor { dtype: DataType::F64, ..codes.tensor }, value)))
        };
        self.scaled_operands().into_iter().filter_map(one).collect()
    }

    /// The relative and the absolute error of rounding a result to D's type, and of the arithmetic that follows in f32.
    pub(in crate::engine) fn rounding(&self) -> [f64; 2] {
        [unit_roundoff(self.d.dtype) + 8.0 * unit_roundoff(DataType::F32), least_positive(self.d.dtype)]
    }

    /// Enqueues what quantising makes of `result`, into the references of the codes and the scales.
    pub(super) fn quantise_on_device(&self, gpu: &Gpu, result: &Reference, targets: &[Reference]) -> Result<()> {
        let estimates = [result, &targets[0], &targets[1]].map(Reference::estimates);
        let parameter = QuantiseReference { estimates, columns: self.output().columns, rounding: self.rounding() };
        gpu.launch_over(c"quantise_reference", targets[1].expected.tensor.elements(), &parameter)
    }

    /// The same on the host. A block's largest magnitude lies between the largest that its values are sure to reach, and
    /// the largest that they may. A code is off by its value's error and by that of the divisor.
    pub(super) fn quantised(&self, result: &Expected) -> Vec<Expected> {
        let ([codes, scales], [relative, absolute]) =
            (<[_; 2]>::try_from(self.outputs()).expect("it has two"), self.rounding());
        let rounded = |at| {
            let (value, error) = result.at(at);
            (value, error + relative * (value.abs() + error) + absolute)
        };
        let range = |[batch, row, block]: [u64; 3]| {
            let block =
                (block * DEPTH..codes.columns.min((block + 1) * DEPTH)).map(|column| rounded([batch, row, column]));
            let [most, least, highest] = block.fold([LEAST; 3], |[most, least, highest], (value, error)| {
                let most = if value.is_nan() || most < value.abs() { value.abs() } else { most };
                [most, least.max(value.abs() - error), highest.max(value.abs() + error)]
            });
            [most, least, (highest - most).max(most - least)]
        };
        let code = |at @ [batch, row, column]: [u64; 3]| {
            let ((value, error), [most, least, spread]) = (rounded(at), range([batch, row, column / DEPTH]));
            (LARGEST * value / most, LARGEST * (error + value.abs() * spread / most) / least)
        };
        let scale = |at| (range(at)[0] / LARGEST, range(at)[2] / LARGEST);
        vec![Expected::from_fn(codes, code), Expected::from_fn(scales, scale)]
    }
}
