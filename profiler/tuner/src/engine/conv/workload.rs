//! A convolution as the engine sees it.
#![expect(unsafe_code, reason = "views operands by their addresses")]

use falchion::{Choice, Conv, ConvKind, ConvShape, Kind, Layout, Matrix, MatrixMut, Types};

use super::{Axis, Case, cudnn, reference};
use crate::engine::gpu::Gpu;
use crate::engine::measure::Accuracy;
use crate::engine::reference::{Expected, Operands, Reference};
use crate::engine::slot::{Contents, Role, Slot};
use crate::engine::tensor::{DeviceTensor, Tensor};
use crate::engine::workload::{Baseline, Locate, Verb};
use crate::engine::{Bench, Error, Result, Workload};

impl Case {
    /// The library's form, for a case with this many axes.
    pub fn shape<const RANK: usize>(&self) -> ConvShape<RANK> {
        // A size that saturates is past the library's limits, and it will say so.
        let size = |size: u64| usize::try_from(size).unwrap_or(usize::MAX);
        let sizes = |of: fn(Axis) -> u64| std::array::from_fn(|axis| size(of(self.axes[axis])));
        let [n, c, k, groups] = [self.n, self.c, self.k, self.groups].map(size);
        let shape = ConvShape::new(n, sizes(|axis| axis.input), c, k, sizes(|axis| axis.filter))
            .padding(sizes(|axis| axis.padding[0]))
            .far_padding(sizes(|axis| axis.padding[1]))
            .stride(sizes(|axis| axis.stride))
            .dilation(sizes(|axis| axis.dilation))
            .groups(groups)
            .mode(self.mode);
        if self.axes.iter().any(|axis| axis.forced.is_some()) { shape.output(sizes(Axis::output)) } else { shape }
    }

    fn bare<'a, const RANK: usize>(&self, a: Matrix<'a>, b: Matrix<'a>, d: MatrixMut<'a>) -> Conv<'a> {
        match self.pass {
            ConvKind::Fprop => Conv::fprop(self.shape::<RANK>(), a, b, d),
            ConvKind::Dgrad => Conv::dgrad(self.shape::<RANK>(), a, b, d),
            ConvKind::Wgrad => Conv::wgrad(self.shape::<RANK>(), a, b, d),
        }
    }
}

impl Workload for Case {
    fn signature(&self) -> (Kind, Types) {
        (if self.axes.len() == 2 { Kind::Conv2d } else { Kind::Conv3d }, self.product().signature().1)
    }

    fn check(&self) -> Result<()> {
        let matrices = if self.axes.len() == 2 { self.shape::<2>().matrices() } else { self.shape::<3>().matrices() };
        matrices.map_err(|error| Error::Invalid(error.to_string()))?;
        self.product().check()
    }

    fn slots(&self) -> Vec<Slot> {
        let matrices = self.arrange(self.matrices());
        let factors = [Role::A, Role::B].into_iter().zip(matrices).zip(self.offsets).map(|((role, [m, n]), offset)| {
            Slot { offset, ..Slot::new(role, Tensor::packed(self.input, Layout::Row, [1, m, n]), Contents::Drawn) }
        });
        let others = self.product().slots().into_iter().filter(|slot| !matches!(slot.role, Role::A | Role::B));
        factors.chain(others).collect()
    }

    fn flops(&self) -> f64 {
        let [_, [k, window], [outputs, _]] = self.matrices();
        2.0 * outputs as f64 * k as f64 * window as f64
    }

    fn bytes(&self) -> f64 {
        self.slots().iter().filter(|slot| slot.role != Role::C || self.product().reads_c()).map(Slot::bytes).sum()
    }

    fn is_exact(&self) -> bool {
        self.product().is_exact()
    }

    unsafe fn call(&self, choice: Choice, locate: Locate, verb: Verb) -> falchion::Result<()> {
        // The library takes lone matrices, which have no batch stride.
        let find = |role| {
            let found = locate(role).expect("each operand has a slot");
            DeviceTensor { tensor: Tensor { batch_stride: 0, ..found.tensor }, ..found }
        };
        // SAFETY: the caller's promise.
        let (input, output) = unsafe { (|role| find(role).matrix(), |role| find(role).matrix_mut()) };
        let (product, a, b) = (self.product(), input(Role::A), input(Role::B));
        let d = match locate(Role::D) {
            Some(_) => output(Role::D),
            None => MatrixMut::placeholder(self.output, Tensor { batch_stride: 0, ..product.output() }.shape()),
        };
        let conv = if self.axes.len() == 2 { self.bare::<2>(a, b, d) } else { self.bare::<3>(a, b, d) };
        let mut conv = conv.alpha(self.alpha).precision(product.precision()).choice(choice);
        for (role, ..) in product.operands() {
            conv = match (role, self.epilogue.definition()) {
                (Role::C, _) if self.in_place => conv.accumulate(self.beta),
                (Role::C, _) => conv.add(self.beta, input(role)),
                (Role::Bias, _) => conv.bias(input(role)),
                (Role::Custom(slot), Some(custom)) => conv.vector(&custom.vectors[slot].name, input(role)),
                (Role::Matrix(slot), Some(custom)) => conv.matrix(&custom.matrices[slot].name, input(role)),
                (Role::Output(slot), Some(custom)) => conv.output(&custom.outputs[slot].name, output(role)),
                _ => conv,
            };
        }
        if let Some(custom) = &self.epilogue.custom {
            let scalars = custom.definition().scalars.iter().zip(&custom.scalars);
            conv =
                scalars.fold(conv.custom(&custom.definition().name), |conv, (name, &value)| conv.scalar(name, value));
        }
        conv = self.epilogue.activation.into_iter().fold(conv, Conv::activation);
        verb(&if self.epilogue.residual { conv.residual() } else { conv })
    }

    fn reference(&self, gpu: &Gpu, locate: Locate, accuracy: Option<Accuracy>) -> Result<Vec<Reference>> {
        reference::on_device(gpu, self, locate, accuracy)
    }

    fn host_reference(&self, inputs: &Operands, accuracy: Accuracy) -> Result<Vec<Expected>> {
        reference::on_host(self, inputs, accuracy)
    }

    fn baselines<'s>(&self, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
        cudnn::baselines(self, bench)
    }
}
