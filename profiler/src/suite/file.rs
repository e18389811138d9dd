//! Suite files: one problem a row.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, bail};
use falchion::DataType;

use crate::cli::argument::{Element, Syntax, Tensor, Value, whole, within};
use crate::engine::data::Random;
use crate::engine::gemm::{Case, Operand};
use crate::engine::{Error, Result};
use crate::table::Table;
use crate::text;

const COLUMNS: [&str; 10] = ["group", "m", "n", "k", "batch_count", "A", "B", "D", "accum", "epilogue"];
const REQUIRED: [&str; 6] = ["m", "n", "k", "A", "B", "D"];
/// The group of a row that names none.
const DEFAULT_GROUP: &str = "ungrouped";

/// A suite file's problems.
#[derive(Clone, Debug, PartialEq)]
pub struct Suite {
    /// The columns. Those that are not a suite's own are carried through to the output.
    pub header: Vec<String>,
    /// The rows in file order.
    pub rows: Vec<Row>,
}

/// One problem of a suite.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// What its speed-up is averaged with.
    pub group: String,
    /// The problem.
    pub case: Case,
    /// One for each column.
    pub cells: Vec<String>,
}

impl Suite {
    /// The problems in file order.
    pub fn cases(&self) -> Vec<Case> {
        self.rows.iter().map(|row| row.case.clone()).collect()
    }
}

/// Reads a suite file. An earlier run's output reads as the suite that it was made from.
pub fn read(path: impl AsRef<Path>) -> Result<Suite> {
    let path = path.as_ref();
    let table = Table::read(path, &COLUMNS).map_err(|error| Error::Invalid(error.to_string()))?;
    let refuse = |why: String| Err(Error::Invalid(format!("{}: {why}", path.display())));
    if let Some(missing) = REQUIRED.iter().find(|name| table.column(name).is_none()) {
        return refuse(format!("there is no column `{missing}`; a suite needs {}", REQUIRED.join(", ")));
    }
    let own_name = |typed: &str| COLUMNS.into_iter().find(|name| name.eq_ignore_ascii_case(typed));
    // A misspelt optional column would silently change the problems.
    let absent = || COLUMNS.into_iter().filter(|name| table.column(name).is_none());
    for typed in table.header.iter().filter(|typed| typed.len() > 3 && own_name(typed).is_none()) {
        if let Some(name) = text::nearest(typed, absent()) {
            return refuse(format!("the column `{typed}` looks like `{name}`; rename it, or add that column too"));
        }
    }
    if table.rows.is_empty() {
        return refuse("there is no problem under the header; add a row".into());
    }

    let is_result = |typed: &str| super::RESULT_COLUMNS.iter().any(|name| name.eq_ignore_ascii_case(typed));
    let kept: Vec<_> = table.header.iter().enumerate().filter(|(_, typed)| !is_result(typed)).collect();
    let row = |row: &crate::table::Row| {
        let cell = |name: &str| table.column(name).map(|index| &*row.cells[index]).filter(|cell| !cell.is_empty());
        let case =
            parse_case(cell).map_err(|why| Error::Invalid(format!("{}:{}: {why:#}", path.display(), row.line)))?;
        let spell = |&(index, typed): &(usize, &String)| match own_name(typed) {
            Some(_) => row.cells[index].to_lowercase(),
            None => row.cells[index].clone(),
        };
        Ok(Row {
            group: cell("group").unwrap_or(DEFAULT_GROUP).to_lowercase(),
            case,
            cells: kept.iter().map(spell).collect(),
        })
    };
    Ok(Suite {
        header: kept.iter().map(|(_, typed)| own_name(typed).unwrap_or(typed).to_owned()).collect(),
        rows: table.rows.iter().map(row).collect::<Result<_>>()?,
    })
}

fn parse_case<'a>(cell: impl Fn(&str) -> Option<&'a str>) -> anyhow::Result<Case> {
    let required = |name| cell(name).with_context(|| format!("the cell under `{name}` is empty"));
    let size = |name| within(whole(required(name)?).context(name)?, 0, u64::MAX).context(name);
    let operand = |name| match Syntax::Tensor.parse(required(name)?).context(name)? {
        Value::Tensor(Tensor { element: Element::Of(dtype), layout: Some(layout) }) => {
            Ok(Operand::packed(dtype, layout))
        }
        _ => bail!("{name}: give one type and one layout, such as bf16:row"),
    };
    let mut case = Case::new([size("m")?, size("n")?, size("k")?], operand("A")?, operand("B")?, operand("D")?);
    case.d.dtype = case.d.dtype.storage();
    if cell("batch_count").is_some() {
        case.batch_count = size("batch_count")?;
    }
    match cell("accum").map(str::parse).transpose().context("accum")? {
        Some(DataType::F16) if case.a.dtype == DataType::F16 => case.accum = DataType::F16,
        Some(accum) if accum != case.accum => bail!("accum: {} is summed in {}, not {accum}", case.a.dtype, case.accum),
        _ => {}
    }
    let case = case.with_epilogue(cell("epilogue").unwrap_or("none"))?;
    case.check()?;
    Ok(case)
}

/// The text of a suite of bf16 problems whose sides are multiples of 8, log-uniform from 8 to 16,384.
pub fn random_shapes(seed: u64, count: usize) -> String {
    let mut random = Random::new(seed);
    let mut text = COLUMNS.join(",") + "\n";
    for _ in 0..count {
        let [m, n, k] = [(); 3].map(|()| 8 * random.log_uniform(1.0, 2048.0).round() as u64);
        writeln!(text, "random,{m},{n},{k},1,bf16:row,bf16:column,bf16:row,f32,none").expect("a string takes any text");
    }
    text
}
