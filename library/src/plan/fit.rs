//! Whether a kernel can take a problem, and which way round.

use std::fmt;

use falchion_core::{Accumulation, Arch, ConvKind, Helper, Instance, Kind, Layout, Layouts, Types, Weights, rules};

use super::inputs::{adapt, pairing};
use super::repack::Repacking;
use super::scales::check_scales;
use crate::problem::{Operand, Problem, swapped_types};
use crate::shape::MAX_EXTENT;
use crate::{Device, Kernel};

/// Why a kernel cannot run a problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    Kind(Kind, Option<ConvKind>),
    Types(Types, Accumulation),
    Weights(Option<Weights>),
    /// Whether the kernel takes them.
    Scales(bool),
    Epilogue(Option<String>),
    Architecture {
        built: Arch,
        present: u32,
    },
    SharedMemory {
        need: u32,
        limit: u32,
    },
    Layout {
        operand: &'static str,
        built: Layouts,
    },
    Limit(&'static str),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind, None) => write!(f, "it computes {kind}"),
            Self::Kind(kind, Some(pass)) => write!(f, "it computes {kind} {pass}"),
            Self::Types(Types { a, b, accum, d }, accumulation) => {
                write!(f, "it multiplies {a} by {b} into {d}, with {accumulation} accumulation in {accum}")
            }
            Self::Weights(Some(weights)) => write!(f, "it multiplies {weights} weights"),
            Self::Weights(None) => f.write_str("it multiplies no packed weights"),
            Self::Scales(true) => f.write_str("it multiplies operands with block scales"),
            Self::Scales(false) => f.write_str("it takes no block scales"),
            Self::Epilogue(Some(name)) => write!(f, "it has the epilogue `{name}`"),
            Self::Epilogue(None) => f.write_str("it has the built-in epilogue"),
            Self::Architecture { built, present } => write!(f, "it was built for {built}, but the GPU is sm_{present}"),
            Self::SharedMemory { need, limit } => {
                write!(f, "it needs {need} bytes of shared memory, but the GPU allows {limit}")
            }
            Self::Layout { operand, built: Layouts { a, b, d } } => write!(
                f,
                "the layout of {operand} does not fit: it takes A/B/D as {a}/{b}/{d} or {}/{}/{}",
                b.transposed(),
                a.transposed(),
                d.transposed()
            ),
            Self::Limit(limit) => f.write_str(limit),
        }
    }
}

/// Checks what an instance's parameters alone decide.
pub fn check_arithmetic(instance: &Instance, problem: &Problem) -> Result<(), Refusal> {
    if (instance.kind, instance.conv_kind) != (problem.kind(), problem.conv_kind()) {
        return Err(Refusal::Kind(instance.kind, instance.conv_kind));
    }
    let either_way = [problem.types, swapped_types(problem.types)];
    if !either_way.contains(&instance.types) || instance.accumulation != problem.accumulation {
        return Err(Refusal::Types(instance.types, instance.accumulation));
    }
    if instance.weights != problem.weights() {
        return Err(Refusal::Weights(instance.weights));
    }
    if instance.scales.is_some() != problem.scales().is_some() {
        return Err(Refusal::Scales(instance.scales.is_some()));
    }
    let name = instance.epilogue.as_ref().map(|epilogue| &*epilogue.name);
    if name != problem.custom.as_deref() {
        return Err(Refusal::Epilogue(name.map(str::to_owned)));
    }
    Ok(())
}

/// Makes a complex product, whose A and B have become limbs, the real one that gives each part of D a column.
fn take_parts(problem: &mut Problem) -> Result<(), Refusal> {
    let has_rows = problem.c.iter().chain([&problem.d]).all(|matrix| matrix.shape.layout == Layout::Row);
    if !has_rows || problem.n as usize > MAX_EXTENT / 2 {
        return Err(Refusal::Limit("a real kernel cannot lay out this complex c and d; leave the kernel unset"));
    }
    (problem.n, problem.k) = (2 * problem.n, 2 * problem.k);
    (problem.c, problem.d) = (problem.c.map(Operand::as_parts), problem.d.as_parts());
    Ok(())
}

/// A problem as one kernel sees it.
#[derive(Clone, Debug)]
pub struct Fit {
    /// Whether the kernel computes the caller's Dᵀ = Bᵀ · Aᵀ.
    pub swapped: bool,
    /// In the kernel's terms, with A and B as they are after repacking.
    pub problem: Problem,
    /// Of the kernel's A and B.
    pub repackings: [Option<Repacking>; 2],
}

impl Fit {
    /// Checks that `kernel` has `problem`'s arithmetic, and runs on `device`.
    pub fn check(kernel: &Kernel, problem: &Problem, device: &Device) -> Result<(), Refusal> {
        let instance = kernel.instance();
        check_arithmetic(instance, problem)?;
        if !instance.arch.runs_on(device.compute_capability) {
            return Err(Refusal::Architecture { built: instance.arch, present: device.compute_capability });
        }
        if kernel.smem_bytes() > device.smem_bytes_per_block {
            return Err(Refusal::SharedMemory { need: kernel.smem_bytes(), limit: device.smem_bytes_per_block });
        }
        if problem.gate.is_some() && !rules::suits_layers(instance) {
            return Err(Refusal::Limit("it has no gate; use a kernel whose A and D are row-major"));
        }
        if problem.quantised.is_some() && kernel.helper(Helper::Quantise).is_none() {
            return Err(Refusal::Limit("only Hopper's kernels store block-scaled fp8; use a 16-bit d"));
        }
        if instance.cluster.volume() > device.multiprocessors.max(1) {
            return Err(Refusal::Limit("its clusters need more multiprocessors than it may use; raise max_sms"));
        }
        Ok(())
    }

    /// With the operands as they are or swapped: one way, or both when D is a vector.
    pub fn both_ways(kernel: &Kernel, problem: &Problem) -> Result<Vec<Self>, Refusal> {
        // That way comes first, since its refusal is the one to explain.
        let natural = Self::natural_way(kernel, problem);
        let mut ways = Vec::new();
        let first = Self::new(kernel, problem, natural).map(|fit| ways.push(fit));
        if Self::has_layouts(kernel, problem, !natural) {
            ways.extend(Self::new(kernel, problem, !natural));
        }
        if ways.is_empty() { first.map(|()| ways) } else { Ok(ways) }
    }

    /// A kernel has pairs along its D's lines, and a caller along the rows of its own.
    fn is_way_round(kernel: &Kernel, problem: &Problem, swapped: bool) -> bool {
        pairing(kernel, problem).is_none() || rules::paired_side(kernel.instance()) == Some(usize::from(!swapped))
    }

    /// A kernel that cannot choose which way round it goes stores the other layout by the element.
    fn takes_any_d(kernel: &Kernel, problem: &Problem) -> bool {
        kernel.instance().weights.is_some() || pairing(kernel, problem).is_some()
    }

    /// Whether it may read copies of A and B in its own layouts. Not every layout has kernels with gates.
    fn takes_any_inputs(kernel: &Kernel, problem: &Problem) -> bool {
        kernel.resources.k_major_only || problem.gate.is_some()
    }

    /// The way that keeps D's layout, or the only one that has pairs.
    pub fn natural_way(kernel: &Kernel, problem: &Problem) -> bool {
        let layout = if pairing(kernel, problem).is_some() { Layout::Row } else { problem.d.shape.layout };
        layout != kernel.instance().layouts.d
    }

    /// Whether the layouts allow a fit, which is much quicker to tell than to make one.
    pub fn has_layouts(kernel: &Kernel, problem: &Problem, swapped: bool) -> bool {
        let Layouts { a, b, d } = kernel.instance().layouts;
        let [a, b, d] = if swapped { [b, a, d].map(Layout::transposed) } else { [a, b, d] };
        let fits = |operand: &Operand, layout| operand.shape.as_layout(layout).is_some();
        Self::is_way_round(kernel, problem, swapped)
            && (Self::takes_any_d(kernel, problem) || fits(&problem.d, d))
            && (Self::takes_any_inputs(kernel, problem) || fits(&problem.a, a) && fits(&problem.b, b))
    }

    pub fn new(kernel: &Kernel, problem: &Problem, swapped: bool) -> Result<Self, Refusal> {
        let Instance { types, layouts, accumulation, .. } = *kernel.instance();
        // Only a kernel's A may be sparse or packed.
        if !(if swapped { &problem.a } else { &problem.b }).format.is_dense() {
            return Err(Refusal::Limit("it writes d in the other layout, and sparse or packed operands cannot swap"));
        }
        let mut problem = if swapped { problem.swapped() } else { problem.clone() };
        if problem.types != types {
            return Err(Refusal::Types(types, accumulation));
        }
        let misfit = |operand| Refusal::Layout { operand, built: layouts };
        if !Self::is_way_round(kernel, &problem, swapped) {
            return Err(misfit("d"));
        }
        let by_elements = Self::takes_any_d(kernel, &problem).then_some(problem.d.shape);
        problem.d.shape = problem.d.shape.as_layout(layouts.d).or(by_elements).ok_or(misfit("d"))?;
        if let Some(c) = &mut problem.c {
            c.shape = c.shape.as_layout(layouts.d).unwrap_or(c.shape);
        }

        let names = if swapped { ["b", "a"] } else { ["a", "b"] };
        for ((operand, layout), name) in [(problem.a, layouts.a), (problem.b, layouts.b)].into_iter().zip(names) {
            if operand.shape.as_layout(layout).is_none() && !Self::takes_any_inputs(kernel, &problem) {
                return Err(misfit(name));
            }
        }
        check_scales(kernel, &problem)?;
        let repackings = adapt(kernel, &mut problem)?;
        if problem.d.format.multiplied.is_complex() && !types.d.is_complex() {
            take_parts(&mut problem)?;
        }
        Ok(Self { swapped, problem, repackings })
    }
}
