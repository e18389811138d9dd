//! The rows of a GEMM suite.

use anyhow::{Context, Result, bail, ensure};

use super::weights::Format;
use crate::argument::{Element, Syntax, Tensor, Value, whole, within};
use crate::engine::gemm::{Case, Operand};
use crate::kind::{Cell, Work};

pub(super) const COLUMNS: &[&str] = &["m", "n", "k", "batch_count", "A", "B", "D", "accum", "epilogue", "weights"];
pub(super) const KEYS: &[&str] = &["m", "n", "k", "A", "B", "D"];

/// A row names its types and layouts in full, so that it means the same in every build.
pub(super) fn row(cell: Cell) -> Result<Work> {
    let required = |name| cell(name).unwrap_or_default();
    let size = |name| within(whole(required(name)).context(name)?, 0, u64::MAX).context(name);
    let operand = |name| match Syntax::Tensor.parse(required(name)).context(name)? {
        Value::Tensor(Tensor { element: Element::Of(dtype), layout: Some(layout), is_conjugated }) => {
            ensure!(name != "D" || !is_conjugated, "D: only A and B can be conjugated; use row or column");
            Ok(Operand { is_conjugated, ..Operand::packed(dtype, layout) })
        }
        _ => bail!("{name}: give one type and one layout, such as bf16:row"),
    };
    let mut case = Case::new([size("m")?, size("n")?, size("k")?], operand("A")?, operand("B")?, operand("D")?);
    case.d.dtype = case.d.dtype.storage();
    if cell("batch_count").is_some() {
        case.batch_count = size("batch_count")?;
    }
    case.accum = cell("accum").map(str::parse).transpose().context("accum")?.unwrap_or(case.accum);
    if let Some(instead) = Case::accum_instead(case.a.dtype, case.accum) {
        bail!("accum: {} is summed in {instead}, not {}", case.a.dtype, case.accum);
    }
    cell("weights").map_or(Ok(Format::Dense), Format::parse).context("weights")?.apply(&mut case);
    let epilogue = cell("epilogue").unwrap_or("none");
    let case = case.with_epilogue(epilogue)?;
    Ok(super::describe(&case, Element::Of(case.d.dtype), &epilogue.to_lowercase()))
}
