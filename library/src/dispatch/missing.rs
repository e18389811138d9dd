//! Says what to do about a problem that no kernel takes.

use std::cmp::Reverse;
use std::fmt;

use falchion_core::{Arch, ConvKind, DataType, Family, Instance, Kind, Layout, Types, rules};

use super::Candidate;
use crate::Device;
use crate::device::OldDriver;
use crate::plan::{Refusal, check_arithmetic};
use crate::problem::Form;
use crate::problem::{Operand, Problem};

/// What keeps a kernel from running a problem.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    Plan(Refusal),
    /// It has a plan, but its code would not load.
    Driver(OldDriver),
}

impl From<Refusal> for Obstacle {
    fn from(refusal: Refusal) -> Self {
        Self::Plan(refusal)
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plan(refusal) => refusal.fmt(f),
            Self::Driver(driver) => driver.fmt(f),
        }
    }
}

impl Obstacle {
    /// How far a kernel with the right arithmetic got. The furthest has the most telling reason.
    fn progress(&self) -> Option<u32> {
        match self {
            Self::Plan(
                Refusal::Kind(..)
                | Refusal::Types(..)
                | Refusal::Weights(_)
                | Refusal::Scales(_)
                | Refusal::Epilogue(_),
            ) => None,
            Self::Plan(Refusal::Architecture { .. }) => Some(0),
            Self::Plan(Refusal::SharedMemory { .. }) => Some(1),
            Self::Plan(Refusal::Layout { .. }) => Some(2),
            Self::Plan(Refusal::Limit(_)) => Some(3),
            Self::Driver(_) => Some(4),
        }
    }
}

/// Whether `instance` takes the problem's layouts without transposing anything.
fn has_layouts(instance: &Instance, problem: &Problem) -> bool {
    let fits = |operand: Operand, layout: Layout| operand.shape.as_layout(layout).is_some();
    let wanted = instance.layouts;
    [problem, &problem.swapped()]
        .iter()
        .any(|way| fits(way.a, wanted.a) && fits(way.b, wanted.b) && fits(way.d, wanted.d))
}

/// The other families are only for some layers, so their refusals and their features are no way out.
fn is_general(instance: &Instance) -> bool {
    !matches!(instance.family, Family::Direct | Family::Halo)
}

/// An entry of a spec whose kernel would run `problem`, or why there is none.
fn spec_entry(problem: &Problem, arch: Arch) -> Result<String, String> {
    use Layout::{Column, Row};
    let (kind, is_narrow) = (problem.kind(), problem.types.a.bytes() == 1);
    let pass = problem.conv_kind();
    rules::check_types(kind, pass, arch, problem.types, problem.accumulation).map_err(|refusal| refusal.message)?;
    if problem.weights().is_some() {
        rules::check_weights(kind, problem.types).map_err(|refusal| refusal.message)?;
    }
    if problem.scales().is_some() {
        rules::check_scales(kind, problem.types, problem.accumulation).map_err(|refusal| refusal.message)?;
    }
    let needs_wgmma = matches!(kind, Kind::GroupedGemm | Kind::GroupedKGemm | Kind::SparseGemm)
        || problem.scales().is_some()
        || pass.is_some() && is_narrow;
    if needs_wgmma && arch != Arch::Sm90a {
        return Err(format!(
            "{kind} of {} needs Hopper's instructions; use a dense product of f16 or bf16",
            problem.types.a
        ));
    }
    if problem.types.a.is_fp8() && arch < Arch::Sm89 {
        return Err(format!("{} needs the tensor cores of Ada or a later GPU; use f16 or bf16", problem.types.a));
    }
    if let Some(weights) = problem.weights() {
        let Types { a, d, .. } = problem.types;
        return Ok(format!(
            "{{operation: {kind}, arch: {arch}, types: {{a: {a}, d: {d}}}, weights: {weights}, \
             layouts: {{a: row, b: column, d: column}}, tile: 64x32x128, stages: 4}}"
        ));
    }
    let is_gemm = matches!(kind, Kind::Gemm | Kind::ArrayGemm);
    let swaps = matches!(problem.form, Form::Grouped(_)) || is_gemm && problem.d.shape.layout == Column;
    let Problem { types, accumulation, a, b, d, .. } = if swaps { problem.swapped() } else { problem.clone() };
    let [a_layout, b_layout, d_layout] = match (kind, pass) {
        _ if is_gemm && !is_narrow && types.a != DataType::Tf32 => [a.shape.layout, b.shape.layout, Row],
        (Kind::SparseGemm, _) => [Row, Column, d.shape.layout],
        (Kind::GroupedGemm, _) => [Row, Column, Column],
        (_, Some(ConvKind::Dgrad)) => [Row; 3],
        (Kind::GroupedKGemm, _) | (_, Some(ConvKind::Wgrad)) => [Column, Row, Row],
        _ => [Row, Column, Row],
    };
    let mut entry = format!("{{operation: {kind}, arch: {arch}, ");
    if problem.scales().is_some() {
        entry += "scales: 1x128, ";
    }
    if let Some(pass) = pass {
        // A grid of warps asks for the kernels that take any geometry.
        entry += &format!("conv_kind: {pass}, {}", if needs_wgmma { "" } else { "warps: 2x2, " });
    }
    let (Types { a, b, accum, d }, depth) = (types, 128 / types.a.bytes());
    Ok(format!(
        "{entry}types: {{a: {a}, b: {b}, d: {d}, accum: {accum}}}, accumulation: {accumulation}, \
         layouts: {{a: {a_layout}, b: {b_layout}, d: {d_layout}}}, tile: 64x64x{depth}, stages: 4}}"
    ))
}

pub fn explain(problem: &Problem, refused: &[Candidate], device: &Device) -> String {
    let mut message = format!("no kernel in this build runs {problem}");
    let general = refused.iter().filter(|candidate| is_general(candidate.kernel.instance()));
    let obstacles = general.filter_map(|candidate| Some((candidate.kernel, candidate.plans.as_ref().err()?)));
    let nearest = obstacles
        .filter(|(_, obstacle)| obstacle.progress().is_some())
        .max_by_key(|(kernel, obstacle)| (obstacle.progress(), Reverse(kernel.instance().arch)));
    if let Some((kernel, obstacle)) = nearest {
        message += &format!(" (the nearest is {}: {obstacle})", kernel.name());
        if matches!(obstacle, Obstacle::Plan(Refusal::Limit(_)) | Obstacle::Driver(_)) {
            return message;
        }
    }
    let present = device.compute_capability;
    let Some(&arch) = Arch::ALL.iter().rfind(|arch| arch.runs_on(present)) else {
        return format!("{message}; falchion needs a GPU of {} or newer, and this is sm_{present}", Arch::ALL[0]);
    };
    let entry = match spec_entry(problem, arch) {
        Ok(entry) => entry,
        Err(reason) => return format!("{message}; no kernel can, since {reason}"),
    };
    if let Some(name) = &problem.custom {
        return format!("{message}; build `{entry}` with the epilogue `{name}` from a spec, and call `add_kernels`");
    }

    let only_layouts_differ = matches!(nearest, Some((_, Obstacle::Plan(Refusal::Layout { .. }))));
    let helpful = crate::offers().filter(|(_, instance)| {
        instance.arch.runs_on(present)
            && is_general(instance)
            && check_arithmetic(instance, problem).is_ok()
            && (!only_layouts_differ || has_layouts(instance, problem))
            && refused.iter().all(|built| built.kernel.instance() != *instance)
    });
    // `extra` and `thin` only add to the basic sets. The newest architecture is the fastest.
    let best = helpful.min_by_key(|&(feature, instance)| {
        (!has_layouts(instance, problem), ["extra", "thin"].contains(&feature), Reverse(instance.arch), feature.len())
    });
    match best {
        Some((feature, _)) => format!("{message}; enable falchion's cargo feature `{feature}`"),
        None => format!(
            "{message}; no cargo feature has one for sm_{present}, so build `{entry}` from a spec of your own, and call `add_kernels`"
        ),
    }
}

#[cfg(test)]
mod tests {
    use crate::{DataType, Device, Dispatcher, Gemm, Layout, Matrix, MatrixMut, Shape};

    #[test]
    fn a_build_with_no_kernels_names_the_feature() {
        use DataType::{Bf16, E4m3, F16, S8, S32};
        let empty = Dispatcher {
            kernels: Vec::new(),
            index: crate::dispatch::Index::of(&[]),
            ..Dispatcher::new(Device::h100())
        };
        let [row, column] = [Layout::Row, Layout::Column].map(|layout| Shape::new(64, 64, layout));
        for (input, output, feature) in
            [(Bf16, Bf16, "bf16"), (F16, F16, "f16"), (S8, S32, "igemm"), (E4m3, Bf16, "fp8")]
        {
            let (a, b) = (Matrix::placeholder(input, row), Matrix::placeholder(input, column));
            let message = empty.plan(&Gemm::new(a, b, MatrixMut::placeholder(output, row))).unwrap_err().to_string();
            assert!(message.ends_with(&format!("enable falchion's cargo feature `{feature}`")), "{message}");
        }
    }
}
