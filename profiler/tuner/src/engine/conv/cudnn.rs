//! A case in cuDNN's terms, with the same layout and arithmetic as falchion's.
#![expect(unsafe_code, reason = "calls cuDNN")]

use std::ffi::c_int;
use std::rc::Rc;

use falchion::{Activation, ConvKind, ConvMode, DataType};

use super::{Axis, Case};
use crate::engine::gpu::Region;
use crate::engine::slot::Role;
use crate::engine::vendor::cudnn::{Object, Pointer, cudnn};
use crate::engine::workload::Baseline;
use crate::engine::{Bench, Error, Result, Workload};

/// An algorithm that asks for more is left out.
const MAX_WORKSPACE_BYTES: usize = 4 << 30;
const TENSOR_OP_MATH: c_int = 1;
const FMA_MATH: c_int = 3;
const ACTIVATION_RELU: c_int = 1;
const ACTIVATION_IDENTITY: c_int = 5;

/// A pass's routine, the one that sizes its workspace, and its algorithms in the order of their numbers.
fn routines(pass: ConvKind) -> (&'static str, &'static str, &'static [&'static str]) {
    match pass {
        ConvKind::Fprop => (
            "cudnnConvolutionForward",
            "cudnnGetConvolutionForwardWorkspaceSize",
            &[
                "IMPLICIT_GEMM",
                "IMPLICIT_PRECOMP_GEMM",
                "GEMM",
                "DIRECT",
                "FFT",
                "FFT_TILING",
                "WINOGRAD",
                "WINOGRAD_NONFUSED",
            ],
        ),
        ConvKind::Dgrad => (
            "cudnnConvolutionBackwardData",
            "cudnnGetConvolutionBackwardDataWorkspaceSize",
            &["ALGO_0", "ALGO_1", "FFT", "FFT_TILING", "WINOGRAD", "WINOGRAD_NONFUSED"],
        ),
        ConvKind::Wgrad => (
            "cudnnConvolutionBackwardFilter",
            "cudnnGetConvolutionBackwardFilterWorkspaceSize",
            &["ALGO_0", "ALGO_1", "FFT", "ALGO_3", "WINOGRAD", "WINOGRAD_NONFUSED", "FFT_TILING"],
        ),
    }
}

fn lacks<T>(what: &str) -> Result<T> {
    Err(Error::Unsupported(format!("cuDNN has no {what}")))
}

fn data_type(dtype: DataType) -> Result<c_int> {
    match dtype.storage() {
        DataType::F32 => Ok(0),
        DataType::F16 => Ok(2),
        DataType::Bf16 => Ok(9),
        other => lacks(&format!("convolution in {other} to compare with")),
    }
}

/// A case that has been described to cuDNN.
struct Convolution<'s> {
    handle: &'s Object,
    pass: ConvKind,
    /// The factors in the routine's order, and the result.
    operands: [(Role, Object); 3],
    descriptor: Object,
    /// The bias and the activation.
    fused: Option<[Object; 2]>,
    source: Role,
    scalars: [f32; 2],
}

impl<'s> Convolution<'s> {
    fn new(case: &Case, handle: &'s Object) -> Result<Self> {
        if case.flops() == 0.0 || case.volume(|axis| axis.input) == 0 {
            return lacks("work to do on an empty convolution");
        }
        if case
            .axes
            .iter()
            .any(|&axis| axis.output() != Axis { padding: [axis.padding[0]; 2], forced: None, ..axis }.output())
        {
            return lacks("output size but the one that even padding gives");
        }
        if case.offsets != [0; 3] || case.output != case.input.storage() {
            return lacks("misaligned tensors, and no result of another type than the inputs'");
        }
        let steps = case.axes.iter().flat_map(|axis| [axis.padding[0], axis.stride, axis.dilation]);
        if case.slots().iter().map(|slot| slot.tensor.elements()).chain(steps).any(|it| c_int::try_from(it).is_err()) {
            return lacks("tensors or steps of 2^31 elements");
        }
        let dtype = data_type(case.input)?;
        let along = |size: fn(Axis) -> u64| case.axes.iter().map(|&axis| size(axis) as c_int).collect::<Vec<_>>();
        let sizes = |ends: [u64; 2], size| [ends.map(|end| end as c_int).into(), along(size)].concat();
        let [a, b, d] = case.arrange([
            Object::tensor(dtype, &sizes([case.n, case.c], |axis| axis.input))?,
            Object::filter(dtype, &sizes([case.k, case.group_channels()[0]], |axis| axis.filter))?,
            Object::tensor(dtype, &sizes([case.n, case.k], Axis::output))?,
        ]);
        let [a, b, d] = [(Role::A, a), (Role::B, b), (Role::D, d)];
        let steps = [along(|axis| axis.padding[0]), along(|axis| axis.stride), along(|axis| axis.dilation)];
        let math = if case.input == DataType::F32 { FMA_MATH } else { TENSOR_OP_MATH };
        let options = [(case.mode == ConvMode::Cross).into(), data_type(case.accum)?, math, case.groups as c_int];

        let (epilogue, is_apart) = (&case.epilogue, case.beta != 0.0 && !case.in_place);
        let has_bias = case.pass == ConvKind::Fprop && epilogue.bias.is_some_and(|bias| bias.dtype == case.output);
        let activation = match epilogue.activation {
            _ if epilogue.has_expression() => return lacks("such epilogue"),
            None if epilogue.bias.is_none() && !is_apart => None,
            None if has_bias => Some(ACTIVATION_IDENTITY),
            Some(Activation::Relu) if has_bias && !epilogue.residual => Some(ACTIVATION_RELU),
            _ => return lacks("such epilogue"),
        };
        let fuse =
            |mode| Result::<_>::Ok([Object::tensor(dtype, &sizes([1, case.k], |_| 1))?, Object::activation(mode)?]);
        Ok(Self {
            handle,
            pass: case.pass,
            operands: if case.pass == ConvKind::Fprop { [a, b, d] } else { [b, a, d] },
            descriptor: Object::convolution(&steps, options)?,
            fused: activation.map(fuse).transpose()?,
            source: if is_apart { Role::C } else { Role::D },
            scalars: [case.alpha as f32, case.beta as f32],
        })
    }

    fn workspace_bytes(&self, algorithm: c_int) -> Result<usize> {
        let ([first, second, result], mut bytes) = (self.operands.each_ref().map(|(_, it)| it.pointer), 0);
        // SAFETY: the three passes' routines have this signature in `cudnn_cnn.h`.
        unsafe {
            cudnn!(routines(self.pass).1, self.handle.pointer => Pointer, first => Pointer, second => Pointer,
                self.descriptor.pointer => Pointer, result => Pointer, algorithm => c_int, &raw mut bytes => *mut usize)
        }?;
        Ok(bytes)
    }

    fn enqueue(&self, algorithm: c_int, workspace: Region, address: impl Fn(Role) -> u64) -> Result<()> {
        let [(first, x), (second, w), (result, y)] =
            self.operands.each_ref().map(|(role, descriptor)| (descriptor.pointer, address(*role)));
        let (handle, descriptor, [alpha, beta]) = (self.handle.pointer, self.descriptor.pointer, &self.scalars);
        // SAFETY: the signatures are those of `cudnn_cnn.h`, and the addresses are of the described tensors.
        unsafe {
            match &self.fused {
                None => cudnn!(routines(self.pass).0, handle => Pointer, alpha => *const f32,
                    first => Pointer, x => u64, second => Pointer, w => u64, descriptor => Pointer, algorithm => c_int,
                    workspace.address => u64, workspace.bytes as usize => usize,
                    beta => *const f32, result => Pointer, y => u64),
                Some([bias, activation]) => cudnn!("cudnnConvolutionBiasActivationForward", handle => Pointer,
                    alpha => *const f32, first => Pointer, x => u64, second => Pointer, w => u64, descriptor => Pointer,
                    algorithm => c_int, workspace.address => u64, workspace.bytes as usize => usize,
                    beta => *const f32, result => Pointer, address(self.source) => u64, bias.pointer => Pointer,
                    address(Role::Bias) => u64, activation.pointer => Pointer, result => Pointer, y => u64),
            }
        }
    }
}

/// Each algorithm that takes the case.
pub(super) fn baselines<'s>(case: &Case, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
    let convolution = Convolution::new(case, bench.session().cudnn()?)?;
    let (mut offered, mut refusal) = (Vec::new(), None);
    for (algorithm, &name) in (0..).zip(routines(case.pass).2) {
        match convolution.workspace_bytes(algorithm) {
            Ok(bytes) => offered.extend((bytes <= MAX_WORKSPACE_BYTES).then_some((algorithm, name, bytes))),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    if let (Some(refusal), []) = (refusal, &offered[..]) {
        return Err(refusal);
    }
    // In every pass, algorithm 1 is the one for tensor cores.
    offered.sort_by_key(|&(algorithm, ..)| algorithm != 1);
    let workspace = bench.gpu().allocate(offered.iter().map(|&(.., bytes)| bytes as u64).max().unwrap_or(0))?;
    let shared = Rc::new((convolution, workspace));
    let baseline = |(algorithm, name, bytes): (c_int, &str, usize)| {
        let shared = shared.clone();
        Baseline::new(name, move |bench, copy| {
            let workspace = Region { bytes: bytes as u64, ..shared.1.region() };
            let address = |role| bench.operand(role, copy).expect("the case has it").address;
            shared.0.enqueue(algorithm, workspace, address).map_err(|error| bench.gpu().blame(error))
        })
    };
    Ok(offered.into_iter().map(baseline).collect())
}
