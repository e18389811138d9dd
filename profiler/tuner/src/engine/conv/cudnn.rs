//! A case as a graph of cuDNN's, with the same layout and arithmetic as falchion's.
#![expect(unsafe_code, reason = "calls cuDNN")]

use std::ffi::c_int;
use std::rc::Rc;

use falchion::{Activation, ConvKind, ConvMode, DataType};

use super::{Axis, Case};
use crate::engine::slot::Role;
use crate::engine::vendor::cudnn::Value::{Addresses, Boolean, Descriptors, Float, Integers, Word};
use crate::engine::vendor::cudnn::{Descriptor, Handle, Pointer, Type, Value, cudnn};
use crate::engine::workload::Baseline;
use crate::engine::{Bench, Error, Result, Workload};

/// A plan that asks for more is left out.
const MAX_WORKSPACE_BYTES: u64 = 4 << 30;
/// The heuristics' first configurations are all timed, as in PyTorch's benchmark mode. Of the rest, each further engine's first is.
const LEADING_PLANS: usize = 10;
const MAX_CONFIGURATIONS: usize = 128;
const ALIGNMENT: i64 = 32;
/// Its tensors, by their identifiers. Those beyond them are virtual.
const ROLES: [Role; 5] = [Role::A, Role::B, Role::D, Role::C, Role::Bias];

/// From `cudnn_graph.h`: each class of descriptor, and the attributes that are used, in its order.
const POINTWISE: (c_int, [c_int; 2]) = (0, [0, 1]);
const CONVOLUTION: (c_int, [c_int; 7]) = (1, [100, 101, 102, 103, 104, 105, 106]);
const ENGINE: (c_int, [c_int; 2]) = (2, [1301, 1303]);
const CONFIGURATION: (c_int, c_int) = (3, 300);
const HEURISTICS: (c_int, [c_int; 3]) = (4, [200, 201, 202]);
const PLAN: (c_int, [c_int; 3]) = (5, [400, 401, 402]);
const POINTWISE_OPERATION: (c_int, [c_int; 6]) = (13, [750, 751, 752, 753, 754, 755]);
const GRAPH: (c_int, [c_int; 2]) = (15, [800, 801]);
const VARIANT_PACK: (c_int, [c_int; 3]) = (16, [1000, 1001, 1003]);
const TENSOR: (c_int, [c_int; 6]) = (17, [900, 901, 902, 903, 906, 907]);
const FLOAT: c_int = 0;
const ADD: c_int = 0;
const RELU: c_int = 100;
/// The instant mode, and then the one that lists the engines which take anything.
const HEURISTICS_MODES: [c_int; 2] = [0, 2];
const USES_TENSOR_CORES: c_int = 0;
const NARROWS_INPUTS: c_int = 1;

/// A pass's class, and its attributes for alpha, beta, the convolution, A, B and D.
fn operation_of(pass: ConvKind) -> (c_int, [c_int; 6]) {
    match pass {
        ConvKind::Fprop => (10, [700, 701, 702, 704, 703, 705]),
        ConvKind::Dgrad => (12, [706, 707, 708, 711, 709, 710]),
        ConvKind::Wgrad => (11, [712, 713, 714, 717, 716, 715]),
    }
}

fn describe<const N: usize>((class, names): (c_int, [c_int; N]), values: [Value<'_>; N]) -> Result<Descriptor> {
    Descriptor::new(class, &Vec::from_iter(names.into_iter().zip(values)))
}

fn lacks<T>(what: &str) -> Result<T> {
    Err(Error::Unsupported(format!("cuDNN has no {what}")))
}

fn data_type(dtype: DataType) -> Result<c_int> {
    match dtype.storage() {
        DataType::F32 => Ok(FLOAT),
        DataType::F16 => Ok(2),
        DataType::Bf16 => Ok(9),
        other => lacks(&format!("convolution in {other} to compare with")),
    }
}

/// A packed tensor with its channels last. Sizes are the images or filters, the channels, and then the axes.
fn tensor(id: usize, dtype: c_int, sizes: &[i64]) -> Result<Descriptor> {
    let (mut strides, mut pitch) = (vec![0; sizes.len()], 1);
    for side in [1].into_iter().chain((2..sizes.len()).rev()).chain([0]) {
        (strides[side], pitch) = (pitch, pitch * sizes[side]);
    }
    let (dtype, is_virtual) = (Word(Type::Element, dtype), Boolean(id >= ROLES.len()));
    describe(
        TENSOR,
        [Integers(&[ALIGNMENT]), dtype, Integers(sizes), Integers(&strides), Integers(&[id as i64]), is_virtual],
    )
}

fn check(case: &Case) -> Result<()> {
    let is_even = |&axis: &Axis| axis.output() == Axis { padding: [axis.padding[0]; 2], forced: None, ..axis }.output();
    let steps = case.axes.iter().flat_map(|axis| [axis.padding[0], axis.stride, axis.dilation]);
    if case.flops() == 0.0 || case.volume(|axis| axis.input) == 0 {
        lacks("work to do on an empty convolution")
    } else if !case.axes.iter().all(is_even) {
        lacks("output size but the one that even padding gives")
    } else if case.offsets != [0; 3] || case.output != case.input.storage() {
        lacks("misaligned tensors, and no result of another type than the inputs'")
    } else if case.slots().iter().map(|slot| slot.tensor.elements()).chain(steps).any(|it| c_int::try_from(it).is_err())
    {
        lacks("tensors or steps of 2^31 elements")
    } else {
        Ok(())
    }
}

/// The steps that follow the convolution, each with the tensor that it adds.
fn fused_steps(case: &Case) -> Result<Vec<Option<Role>>> {
    let (epilogue, is_apart) = (&case.epilogue, case.beta != 0.0 && !case.in_place);
    let has_bias = case.pass == ConvKind::Fprop && epilogue.bias.is_some_and(|bias| bias.dtype == case.output);
    let sums = (case.beta != 0.0).then_some(Role::C).into_iter().chain([Role::Bias]).map(Some);
    match epilogue.activation {
        _ if epilogue.has_expression() => lacks("such epilogue"),
        None if epilogue.bias.is_none() && !is_apart => Ok(Vec::new()),
        None if has_bias => Ok(sums.collect()),
        Some(Activation::Relu) if has_bias && !epilogue.residual => Ok(sums.chain([None]).collect()),
        _ => lacks("such epilogue"),
    }
}

/// A case that has been described to cuDNN.
struct Graph<'s> {
    graph: Descriptor,
    /// What that is made of.
    _parts: Vec<Descriptor>,
    handle: &'s Handle,
    /// The identifier of each tensor in memory, and where it is.
    tensors: Vec<(i64, Role)>,
}

impl<'s> Graph<'s> {
    fn new(case: &Case, handle: &'s Handle) -> Result<Self> {
        check(case)?;
        let (dtype, steps) = (data_type(case.input)?, fused_steps(case)?);
        let along = |size: fn(Axis) -> u64| Vec::from_iter(case.axes.iter().map(|&axis| size(axis) as i64));
        let sizes = |ends: [u64; 2], size| [ends.map(|end| end as i64).into(), along(size)].concat();
        let [a, b, d] = case.arrange([
            sizes([case.n, case.c], |axis| axis.input),
            sizes([case.k, case.group_channels()[0]], |axis| axis.filter),
            sizes([case.n, case.k], Axis::output),
        ]);
        // Only the last result is in memory.
        let result =
            |done| if done == steps.len() { tensor(2, dtype, &d) } else { tensor(ROLES.len() + done, FLOAT, &d) };
        let (mut last, [a, b]) = (result(0)?, [tensor(0, dtype, &a)?, tensor(1, dtype, &b)?]);
        let (padding, rank) = (along(|axis| axis.padding[0]), [case.axes.len() as i64]);
        let convolution = describe(
            CONVOLUTION,
            [
                Word(Type::Element, data_type(case.accum)?),
                Word(Type::ConvolutionMode, (case.mode == ConvMode::Cross).into()),
                Integers(&along(|axis| axis.dilation)),
                Integers(&along(|axis| axis.stride)),
                Integers(&padding),
                Integers(&padding),
                Integers(&rank),
            ],
        )?;
        let [alpha, beta] =
            if steps.is_empty() { [case.alpha, case.beta] } else { [1.0, 0.0] }.map(|it| Float(it as f32));
        let [first, second, third, fourth] = [[&convolution], [&a], [&b], [&last]];
        let values =
            [alpha, beta, Descriptors(&first), Descriptors(&second), Descriptors(&third), Descriptors(&fourth)];
        let (mut operations, mut parts) = (vec![describe(operation_of(case.pass), values)?], vec![convolution, a, b]);
        let mut tensors = Vec::from_iter((0..3).zip(ROLES));
        for (done, &step) in (1..).zip(&steps) {
            let mode = Word(Type::PointwiseMode, if step.is_some() { ADD } else { RELU });
            let (function, next) = (describe(POINTWISE, [mode, Word(Type::Element, FLOAT)])?, result(done)?);
            let (id, shape, factor) = match step {
                Some(Role::C) => (3, d.clone(), case.beta),
                _ => (4, sizes([1, case.k], |_| 1), 1.0),
            };
            let (class, [does, x, other, y, x_scale, other_scale]) = POINTWISE_OPERATION;
            let added = tensor(id, dtype, &shape)?;
            let lists = [[&function], [&last], [&next], [&added]];
            let all = [does, x, y, other].into_iter().zip(lists.iter().map(|list| Descriptors(list)));
            let scales = [(x_scale, if done == 1 { case.alpha } else { 1.0 }), (other_scale, factor)];
            let all =
                all.chain(scales.map(|(name, it)| (name, Float(it as f32)))).take(if step.is_some() { 6 } else { 3 });
            operations.push(Descriptor::new(class, &Vec::from_iter(all))?);
            tensors.extend(step.map(|role| (id as i64, if role == Role::C && case.in_place { Role::D } else { role })));
            parts.extend([function, added, std::mem::replace(&mut last, next)]);
        }
        let graph = describe(GRAPH, [Value::Handle(handle), Descriptors(&Vec::from_iter(&operations))])?;
        Ok(Self { graph, _parts: operations.into_iter().chain([last]).chain(parts).collect(), handle, tensors })
    }

    /// Those that it has for the case's arithmetic, the likeliest first.
    fn plans(&self, case: &Case) -> Result<Vec<Plan>> {
        let (mut plans, mut refusal) = (Vec::<Plan>::new(), None);
        for mode in HEURISTICS_MODES {
            let (class, [how, graph, results]) = HEURISTICS;
            let heuristics =
                describe((class, [how, graph]), [Word(Type::HeuristicsMode, mode), Descriptors(&[&self.graph])]);
            let found = heuristics.and_then(|it| it.descriptors(results, CONFIGURATION.0, MAX_CONFIGURATIONS));
            for configuration in found.map_err(|error| refusal = Some(error)).unwrap_or_default() {
                let (class, [index, notes]) = ENGINE;
                let Some(engine) = configuration.descriptors(CONFIGURATION.1, class, 1)?.pop() else { continue };
                let (engine, notes) = (engine.integer(index)?, engine.notes(notes)?);
                let rounds = notes.contains(&NARROWS_INPUTS)
                    || case.input == DataType::F32 && notes.contains(&USES_TENSOR_CORES);
                if rounds || plans.len() >= LEADING_PLANS && plans.iter().any(|plan| plan.engine == engine) {
                    continue;
                }
                match Plan::new(self.handle, configuration, engine) {
                    Ok(plan) => plans.extend((plan.workspace_bytes <= MAX_WORKSPACE_BYTES).then_some(plan)),
                    Err(error) => refusal = Some(error),
                }
            }
        }
        if plans.is_empty() { refusal.map_or_else(|| lacks("engine for this problem"), Err) } else { Ok(plans) }
    }

    fn enqueue(&self, plan: &Plan, workspace: u64, address: impl Fn(Role) -> u64) -> Result<()> {
        let (ids, addresses): (Vec<_>, Vec<_>) = self.tensors.iter().map(|&(id, role)| (id, address(role))).unzip();
        let pack = describe(VARIANT_PACK, [Integers(&ids), Addresses(&addresses), Addresses(&[workspace])])?;
        // SAFETY: the signature is that of `cudnn_graph.h`, and the addresses are of the described tensors.
        unsafe { cudnn!("cudnnBackendExecute", self.handle.0 => Pointer, plan.plan.0 => Pointer, pack.0 => Pointer) }
    }
}

struct Plan {
    plan: Descriptor,
    _configuration: Descriptor,
    engine: i64,
    workspace_bytes: u64,
}

impl Plan {
    fn new(handle: &Handle, configuration: Descriptor, engine: i64) -> Result<Self> {
        let (class, [on, of, workspace]) = PLAN;
        let plan = describe((class, [on, of]), [Value::Handle(handle), Descriptors(&[&configuration])])?;
        Ok(Self { workspace_bytes: plan.integer(workspace)? as u64, plan, _configuration: configuration, engine })
    }
}

/// Each plan that takes the case.
pub(super) fn baselines<'s>(case: &Case, bench: &Bench<'s>) -> Result<Vec<Baseline<'s>>> {
    let graph = Graph::new(case, bench.session().cudnn()?)?;
    let plans = graph.plans(case)?;
    let workspace = bench.gpu().allocate(plans.iter().map(|plan| plan.workspace_bytes).fold(0, u64::max))?;
    let shared = Rc::new((plans, graph, workspace));
    let baseline = |(index, plan): (usize, &Plan)| {
        let shared = shared.clone();
        Baseline::new(format!("engine {}, plan {index}", plan.engine), move |bench, copy| {
            let ((plans, graph, workspace), address) =
                (&*shared, |role| bench.operand(role, copy).expect("the case has it").address);
            graph.enqueue(&plans[index], workspace.region().address, address).map_err(|error| bench.gpu().blame(error))
        })
    };
    Ok(shared.0.iter().enumerate().map(baseline).collect())
}
