//! Weights that are about to be packed.

use falchion_core::params::{PackWeights, Source};
use falchion_core::{DataType, Weights};

use super::{PackedShape, Passes};
use crate::error::ensure;
use crate::shape::MAX_EXTENT;
use crate::{Matrix, Result, Shape};

/// A tensor with its name, turned to have the outputs down its rows.
pub type Named<'a> = (&'static str, Matrix<'a>);

pub const FLOATS: &[DataType] = &[DataType::F16, DataType::Bf16, DataType::F32];

/// The tensors of one layer's weights, each a view of the shape that the checkpoint gives it. For a layer of experts
/// they are batches.
///
/// Every constructor's error is [`Error::InvalidArgument`](crate::Error::InvalidArgument), and names the tensor
/// whose type or size does not fit the others.
#[derive(Clone, Debug)]
pub struct Checkpoint<'a> {
    pub(super) shape: PackedShape,
    pub(super) source: Source,
    /// The codes, or else the values.
    pub(super) first: Named<'a>,
    pub(super) scales: Option<Named<'a>>,
    pub(super) zeros: Option<Named<'a>>,
    pub(super) factor: Option<Named<'a>>,
    /// The inputs that share a scale.
    pub(super) group_size: usize,
    /// The input that each column stands for, padded as the packed matrix has it.
    pub(super) order: Vec<u32>,
    /// What else the kernel has to know of the format.
    pub(super) params: PackWeights,
    pub(super) range_bytes: usize,
}

/// Checks a tensor's type, and the size of each of its matrices.
pub fn checked<'a>(name: &'static str, tensor: Matrix<'a>, types: &[DataType], size: [usize; 2]) -> Result<Named<'a>> {
    tensor.check(name)?;
    let (Shape { rows, columns, .. }, dtype, [down, across]) = (tensor.shape, tensor.dtype, size);
    let names: Vec<_> = types.iter().map(|dtype| dtype.name()).collect();
    ensure!(types.contains(&dtype), name, "it is {dtype}, but it must be {}", names.join(" or "));
    ensure!(
        [rows, columns] == size,
        name,
        "it is {rows} x {columns}, but the other arguments make it {down} x {across}"
    );
    Ok((name, tensor))
}

impl<'a> Checkpoint<'a> {
    /// `others` are the scales, the zero points and the factor.
    pub(super) fn new(
        weights: Weights,
        [rows, columns]: [usize; 2],
        source: Source,
        first: Named<'a>,
        others: [Option<Named<'a>>; 3],
    ) -> Result<Self> {
        let count = first.1.shape.batch_count;
        for (name, tensor) in others.iter().flatten() {
            let own = tensor.shape.batch_count;
            ensure!(own == count || own == 1, name, "its batch has {own} matrices, but {}'s has {count}", first.0);
        }
        let (shape, [scales, zeros, factor]) = (PackedShape::new(weights, rows, columns).batched(count), others);
        let (group_size, order, params) = (usize::MAX, Vec::new(), PackWeights::default());
        Ok(Self { shape, source, first, scales, zeros, factor, group_size, order, params, range_bytes: 0 })
    }

    /// Gives integer weights the group of each input, as GPTQ's `g_idx` and compressed-tensors' `weight_g_idx` do.
    /// Under act-order those are scattered, and every product then starts by putting its activations in their order.
    ///
    /// # Errors
    /// If a group is out of range, or does not have `group_size` inputs. Only the last may have fewer.
    pub fn g_idx(self, g_idx: &[i32]) -> Result<Self> {
        let (inputs, size, count) = (self.shape.columns, self.group_size, g_idx.len());
        ensure!(matches!(self.source, Source::Words | Source::Awq), "g_idx", "only integer weights have one");
        ensure!(count == inputs, "g_idx", "it has {count} entries, but the layer has {inputs} inputs");
        let mut members = vec![Vec::new(); inputs.div_ceil(size)];
        for (input, &group) in (0..).zip(g_idx) {
            let (place, last) = (usize::try_from(group).unwrap_or(usize::MAX), members.len() - 1);
            ensure!(place <= last, "g_idx", "entry {input} is {group}, but the groups are 0 to {last}");
            members[place].push(input);
        }
        for (group, own) in members.iter().enumerate() {
            let (found, wanted) = (own.len(), size.min(inputs - group * size));
            ensure!(found == wanted, "g_idx", "group {group} has {found} inputs, but `group_size` gives it {wanted}");
        }
        let shape = self.shape.reordered(!g_idx.is_sorted());
        shape.check("g_idx")?;
        let mut order = members.concat();
        order.resize(shape.order_bytes() / 4, 0);
        Ok(Self { shape, order, ..self })
    }

    /// What it is once packed.
    pub fn shape(&self) -> PackedShape {
        self.shape
    }

    /// What packs it to the address `patches`. `address` admits each tensor.
    pub(crate) fn passes<'s>(
        &'s self,
        patches: u64,
        mut address: impl FnMut(&'s Matrix<'a>, &'static str) -> Result<u64>,
    ) -> Result<Passes<'s>> {
        let numbers = self.scales.as_ref().unwrap_or(&self.first).1.dtype;
        let passes = Passes::new(self.shape, patches, self.source, Some(numbers));
        let PackWeights { scales, zero_bias, divides, is_symmetric, .. } = self.params;
        let group_size = self.group_size.min(MAX_EXTENT) as u32;
        let mut params = PackWeights { scales, group_size, zero_bias, divides, is_symmetric, ..passes.params };
        let first = if self.source == Source::Dense { &mut params.dense } else { &mut params.codes };
        let tensors = [Some(&self.first), self.scales.as_ref(), self.zeros.as_ref(), self.factor.as_ref()];
        let fields = [first, &mut params.scales, &mut params.zeros, &mut params.factor];
        for ((name, tensor), field) in tensors.into_iter().zip(fields).filter_map(|(it, field)| Some((it?, field))) {
            *field = tensor.operand().params(address(tensor, name)?);
            // A lone row serves all.
            field.row_stride *= u64::from(tensor.shape.rows > 1);
        }
        Ok(Passes { params, order: &self.order, range_bytes: self.range_bytes, ..passes })
    }
}
