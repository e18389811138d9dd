//! Convolutions and their gradients, in two and three dimensions.

mod arguments;

use anyhow::Result;
use falchion::{ConvKind, DataType, Instance, Kind};

use super::gemm::{custom_epilogue, is_custom_epilogue};
use super::{Facts, OperationProfiler, Refusal, Vendor, Work, product, require};
use crate::argument::{Argument, Element, Problem, Value, type_name};
use crate::cells::Cells;
use crate::engine::Workload;
use crate::engine::conv::{Axis, Case};
use crate::engine::gemm::Custom;
use crate::text::lossless;

/// x, w and y.
const TENSORS: [&str; 3] = ["Activation", "Filter", "Output"];
/// For depth, height and width, the names of the input, filter, output, padding, stride and dilation.
const AXES: [[&str; 6]; 3] = [
    ["d", "t", "z", "pad_d", "stride_d", "dilation_d"],
    ["h", "r", "p", "pad_h", "stride_h", "dilation_h"],
    ["w", "s", "q", "pad_w", "stride_w", "dilation_w"],
];

/// What differs between the two ranks.
#[derive(Debug)]
pub(super) struct Profiler {
    facts: Facts,
    layout: &'static str,
    /// The input's default size along each axis.
    input: &'static [u64],
    /// The default of c and k.
    channels: u64,
}

pub(super) const CONV_2D: Profiler = Profiler {
    facts: Facts {
        kind: Kind::Conv2d,
        spellings: &["conv2d"],
        heading: "Arguments of conv2d, in NHWC",
        arguments: arguments::IN_2D,
        own_arguments: arguments::OWN_IN_2D,
        suite_keys: &["n", "h", "w", "c", "k", "r", "s"],
        vendor: Vendor::CUDNN,
        routines: ["cudnnConvolution", "none"],
        decode: super::decode::<Case>,
    },
    layout: "nhwc",
    input: &[16, 16],
    channels: 64,
};

pub(super) const CONV_3D: Profiler = Profiler {
    facts: Facts {
        kind: Kind::Conv3d,
        spellings: &["conv3d"],
        heading: "Arguments of conv3d, in NDHWC",
        arguments: arguments::IN_3D,
        own_arguments: arguments::OWN_IN_3D,
        suite_keys: &["n", "d", "h", "w", "c", "k", "t", "r", "s"],
        ..CONV_2D.facts
    },
    layout: "ndhwc",
    input: &[8, 14, 14],
    channels: 32,
};

impl OperationProfiler for Profiler {
    fn facts(&self) -> Facts {
        self.facts
    }

    fn check_name(&self, argument: &Argument, name: &str, instances: &[&Instance]) -> Result<()> {
        if argument.name == "epilogue" && !is_custom_epilogue(name, instances) {
            self.case(&Problem::default()).with_epilogue(name)?;
        }
        Ok(())
    }

    fn work(&self, problem: &Problem, instance: Option<&Instance>) -> Result<Work, Refusal> {
        let mut case = self.case(problem);
        if let Some(instance) = instance {
            case = Case { pass: instance.conv_kind.unwrap_or(case.pass), ..case.with_types(instance.types) };
        }
        require(problem, "conv_kind", &Value::Word(case.pass.to_string())).map_err(|flag| Refusal::Operand(0, flag))?;
        super::gemm::check_real(problem, DataType::F32).map_err(|flag| Refusal::Operand(0, flag))?;
        let types = [case.input, case.input, case.output];
        for (place, (name, dtype)) in (1..).zip(case.arrange(TENSORS).into_iter().zip(types)) {
            let tensor = problem.tensor(name);
            // The result of tf32 arithmetic is f32, and answers to both.
            let alike = if dtype == case.input.storage() { case.input } else { dtype };
            if ![Element::Any, Element::Of(dtype), Element::Of(alike)].contains(&tensor.element) {
                return Err(Refusal::Operand(place, format!("--{name}={tensor}")));
            }
        }
        let custom = instance.and_then(custom_epilogue);
        let (epilogue, pass) = (custom.as_deref().or(problem.word("epilogue")).unwrap_or("none"), case.pass);
        if custom.is_some() {
            require(problem, "epilogue", &Value::Word(epilogue.into())).map_err(|flag| Refusal::Operand(4, flag))?;
            case.epilogue.custom = instance.and_then(Custom::of_instance);
            return Ok(self.describe(&case, epilogue));
        }
        let mut case = (case.with_epilogue(epilogue))
            .map_err(|_| Refusal::Operand(4, format!("--epilogue={epilogue}, which {pass} does not take")))?;
        // That is the only way in which cuDNN adds to a bare convolution.
        case.in_place = case.beta != 0.0 && case.epilogue.bias.is_none();
        Ok(self.describe(&case, epilogue))
    }
}

impl Profiler {
    fn axes(&self) -> &'static [[&'static str; 6]] {
        &AXES[AXES.len() - self.input.len()..]
    }

    /// What the flags name, with fprop and f16 for what they leave open.
    fn case(&self, problem: &Problem) -> Case {
        let size = |name, default| problem.integer(name).unwrap_or(default);
        let axis = |(&[input, filter, output, padding, stride, dilation], &default): (&[&'static str; 6], _)| Axis {
            dilation: size(dilation, 1),
            forced: problem.integer(output),
            ..Axis::new(size(input, default), size(filter, 3), size(padding, 1), size(stride, 1))
        };
        let axes: Vec<_> = self.axes().iter().zip(self.input).map(axis).collect();
        let pass = problem.word("conv_kind").and_then(|word| word.parse().ok()).unwrap_or(ConvKind::Fprop);
        let sizes = [size("n", 1), size("c", self.channels), size("k", self.channels)];
        let mut case = Case { groups: size("g", 1), ..Case::new(pass, DataType::F16, sizes, &axes) };
        let named = |name| problem.tensor(name).dtype();
        let [a, b, d] = case.arrange(TENSORS).map(named);
        case.input = a.or(b).or(d).unwrap_or(case.input);
        case.output = d.unwrap_or(case.input).storage();
        case.accum = problem.word("accum").and_then(|word| word.parse().ok()).unwrap_or(case.accum);
        case.mode = problem.word("conv_mode").and_then(|word| word.parse().ok()).unwrap_or(case.mode);
        (case.alpha, case.beta, _) = problem.scalars();
        case
    }

    fn describe(&self, case: &Case, epilogue: &str) -> Work {
        let mut cells = Cells::default();
        for (names, axis) in self.axes().iter().zip(&case.axes) {
            let sizes = [axis.input, axis.filter, axis.output(), axis.padding[0], axis.stride, axis.dilation];
            names.iter().zip(sizes).for_each(|(name, size)| cells.set(name, size));
        }
        for (name, dtype) in case.arrange(TENSORS).into_iter().zip([case.input, case.input, case.output]) {
            cells.set(name, format!("{}:{}", type_name(dtype), self.layout));
        }
        for (name, size) in [("n", case.n), ("c", case.c), ("k", case.k), ("g", case.groups)] {
            cells.set(name, size);
        }
        cells.set("conv_kind", case.pass);
        cells.set("conv_mode", case.mode);
        cells.set("alpha", lossless(case.alpha));
        cells.set("beta", lossless(case.beta));
        cells.set("accum", type_name(case.accum));
        cells.set("epilogue", epilogue);
        // cutlass_profiler leaves a convolution's cluster out. A kernel's name has it.
        let clusters = super::tile::ARGUMENTS.iter().filter(|argument| argument.name.starts_with("cluster"));
        clusters.for_each(|argument| cells.set(argument.name, ""));

        // It counts the unrolled product, and in a gradient pays no heed to groups.
        let [[inputs, c], [k, window], [outputs, _]] = case.matrices();
        let taps = case.volume(|axis| axis.filter);
        let (m, n, k, skipped) = match case.pass {
            ConvKind::Fprop => (outputs, k, window, 1),
            ConvKind::Dgrad => (inputs, c, k.saturating_mul(taps), case.volume(|axis| axis.stride)),
            ConvKind::Wgrad => (k, c.saturating_mul(taps), outputs, 1),
        };
        let [input, output] = [case.input, case.output].map(|dtype| u64::from(dtype.bytes()));
        let passes = 1 + u64::from(case.beta != 0.0);
        let bytes = [product(&[input, m, k]), product(&[input, n, k]), product(&[passes, output, m, n])];
        Work {
            case: super::encode(case),
            summary: case.to_string(),
            arguments: cells,
            bytes: bytes.into_iter().fold(0, u64::saturating_add),
            flops: (product(&[2, m, n, k]) / skipped).saturating_add(product(&[2, m, n])),
            moved_bytes: case.bytes() as u64,
            math_flops: case.flops() as u64,
        }
    }
}
