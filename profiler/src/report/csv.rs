//! The CSV format: `cutlass_profiler`'s columns, then falchion's own.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::de::value::{self, StrDeserializer};

use super::record::{Record, Verdicts};
use crate::argument::{Syntax, real, whole, within};
use crate::cells::NamePool;
use crate::kind::{self, OperationKind, Provider, tile};
use crate::table::{Row, Table, TableError, as_text, unmarked};
use crate::text::{general, lossless};

const HEAD: [&str; 6] = ["Problem", "Provider", "OperationKind", "Operation", "Disposition", "Status"];
const TAIL: [&str; 6] = ["Bytes", "Flops", "Flops/Byte", "Runtime", "GB/s", "GFLOPs"];
const OWN: [&str; 10] = [
    "Spread",
    "Error",
    "Speedup",
    "MovedBytes",
    "MathFlops",
    "HostVerdict",
    "DeviceVerdict",
    "CublasVerdict",
    "Device",
    "Note",
];

/// The columns of `kind`'s file, after the tags.
pub fn columns(kind: OperationKind) -> Vec<&'static str> {
    let theirs = kind.facts().arguments.iter().chain(tile::ARGUMENTS).map(|argument| argument.name);
    let ours = kind.facts().own_arguments.iter().map(|argument| argument.name);
    let is_cudnn = kind.facts().vendor.provider == Provider::Cudnn;
    let own = OWN.map(|column| if is_cudnn && column == "CublasVerdict" { "CudnnVerdict" } else { column });
    HEAD.into_iter().chain(theirs).chain(TAIL).chain(ours).chain(own).collect()
}

/// The header line.
pub fn header(kind: OperationKind, tags: &[String]) -> String {
    line(tags.iter().map(|tag| as_text(tag)).chain(columns(kind).into_iter().map(String::from)))
}

/// The same without those of falchion's own arguments that `other` lacks, as an earlier release wrote it.
pub fn header_like(kind: OperationKind, tags: &[String], other: &str) -> String {
    let is_later = |column: &str| {
        kind.facts().own_arguments.iter().any(|it| it.name == column) && other.split(',').all(|name| name != column)
    };
    let columns = columns(kind).into_iter().filter(|column| !is_later(column));
    line(tags.iter().map(|tag| as_text(tag)).chain(columns.map(String::from)))
}

/// The line of one record.
pub fn row(kind: OperationKind, tags: &[String], record: &Record) -> String {
    let figure = |value: Option<f64>| value.map(general).unwrap_or_default();
    let count = |value: Option<u64>| value.map(|value| value.to_string()).unwrap_or_default();
    let cell = |column| match column {
        "Problem" => record.problem.to_string(),
        "Provider" => record.provider.to_string(),
        "OperationKind" => record.kind.clone(),
        "Operation" => as_text(&record.name),
        "Disposition" => record.disposition.to_string(),
        "Status" => record.status.to_string(),
        "Bytes" => record.bytes.to_string(),
        "Flops" => record.flops.to_string(),
        "Flops/Byte" => record.flops_per_byte().to_string(),
        "Runtime" => general(record.runtime_ms.unwrap_or(0.0)),
        "GB/s" => figure(record.gib_per_s),
        "GFLOPs" => figure(record.gflop_per_s),
        "Spread" => figure(record.spread),
        "Error" => figure(record.error),
        "Speedup" => figure(record.speedup),
        "MovedBytes" => count(record.moved_bytes),
        "MathFlops" => count(record.math_flops),
        "HostVerdict" => record.verdicts.host.to_string(),
        "DeviceVerdict" => record.verdicts.device.to_string(),
        "CublasVerdict" => record.verdicts.cublas.to_string(),
        "CudnnVerdict" => record.verdicts.cudnn.to_string(),
        "Device" => count(record.device.map(|ordinal| ordinal as u64)),
        // Scripts split rows at commas and line ends, so the one free-text cell has neither.
        "Note" => as_text(&record.note.replace(',', ";").replace('"', "'").replace(char::is_control, " ")),
        argument => as_text(record.arguments.get(argument)),
    };
    line(tags.iter().map(|tag| as_text(record.tags.get(tag))).chain(columns(kind).into_iter().map(cell)))
}

fn line(cells: impl Iterator<Item = String>) -> String {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells).expect("memory takes any record");
    String::from_utf8(writer.into_inner().expect("memory takes any record")).expect("the cells are text")
}

/// What is made of each record in a file of falchion's or `cutlass_profiler`'s.
pub fn parse<T: From<Record>>(text: &str, path: &Path) -> Result<Vec<T>> {
    let (table, rows) = Table::scan(text, path, &HEAD)?;
    if let Some(missing) = HEAD.into_iter().chain(["Runtime"]).find(|column| table.column(column).is_none()) {
        bail!("{} has no column `{missing}`; give a file that --output or --json-output wrote", path.display());
    }
    let (places, mut pool) = (Places::new(&table), NamePool::default());
    let read = |row: Result<Row, TableError>| {
        let row = row?;
        let record = record(&table, &places, &row).with_context(|| format!("{}:{}", path.display(), row.line))?;
        Ok(record.packed(&mut pool).into())
    };
    rows.map(read).collect()
}

/// Where a file's columns are.
struct Places {
    columns: HashMap<&'static str, usize>,
    /// For each kind, those that are tags.
    tags: HashMap<&'static str, Vec<usize>>,
}

impl Places {
    fn new(table: &Table) -> Self {
        // A tag may differ from a column in case alone, so the exact spelling is tried first.
        let place = |column: &str| table.header.iter().position(|name| name == column).or_else(|| table.column(column));
        let tags = |&kind: &OperationKind| {
            let own: Vec<_> = columns(kind).into_iter().filter_map(place).collect();
            (kind.name(), (0..place("Problem").unwrap_or(0)).filter(|index| !own.contains(index)).collect())
        };
        let names = kind::ALL.iter().flat_map(|&kind| columns(kind));
        Self {
            columns: names.filter_map(|name| Some((name, place(name)?))).collect(),
            tags: kind::ALL.iter().map(tags).collect(),
        }
    }
}

fn record(table: &Table, places: &Places, row: &Row) -> Result<Record> {
    let cell =
        |column: &str| places.columns.get(column).map(|&index| row.cells[index].as_str()).filter(|it| !it.is_empty());
    let number = |column| cell(column).map(|cell| table.comma.plain(cell));
    let figure = |column: &'static str| number(column).map(|cell| real(&cell)).transpose().context(column);
    let count = |column: &'static str| {
        number(column).map(|cell| within(whole(&cell)?, 0, u64::MAX)).transpose().context(column)
    };
    let kind_name = cell("OperationKind").unwrap_or_default();
    let kind = kind::named(kind_name).with_context(|| format!("falchion has no operation kind `{kind_name}`"))?;
    let tags = places.tags[kind.name()].iter().map(|&at| (unmarked(&table.header[at]), unmarked(&row.cells[at])));
    // Rows are paired by these cells, so a spreadsheet's spelling of a number gives way to the profiler's.
    let arguments = kind.columns().filter_map(|argument| {
        let cell = unmarked(cell(argument.name)?);
        let respelt = match argument.syntax {
            Syntax::Integer(..) => argument.syntax.respell(cell, table.comma).ok(),
            Syntax::Scalar => real(&table.comma.plain(cell)).ok().map(lossless),
            _ => None,
        };
        Some((argument.name, respelt.unwrap_or_else(|| cell.to_lowercase())))
    });
    Ok(Record {
        point: None,
        launch: None,
        problem: count("Problem")?.unwrap_or(0),
        provider: word(cell("Provider"))?,
        kind: kind.name().into(),
        name: unmarked(cell("Operation").unwrap_or_default()).into(),
        status: word(cell("Status"))?,
        disposition: word(cell("Disposition"))?,
        verdicts: Verdicts {
            host: word(cell("HostVerdict"))?,
            device: word(cell("DeviceVerdict"))?,
            cublas: word(cell("CublasVerdict"))?,
            cudnn: word(cell("CudnnVerdict"))?,
        },
        tags: tags.collect(),
        arguments: arguments.collect(),
        bytes: count("Bytes")?.unwrap_or(0),
        flops: count("Flops")?.unwrap_or(0),
        runtime_ms: figure("Runtime")?.filter(|&runtime| runtime > 0.0),
        gib_per_s: figure("GB/s")?,
        gflop_per_s: figure("GFLOPs")?,
        spread: figure("Spread")?,
        error: figure("Error")?,
        speedup: figure("Speedup")?,
        moved_bytes: count("MovedBytes")?,
        math_flops: count("MathFlops")?,
        device: count("Device")?.map(|ordinal| ordinal as usize),
        note: unmarked(cell("Note").unwrap_or_default()).into(),
    })
}

fn word<T: DeserializeOwned + Default>(cell: Option<&str>) -> Result<T> {
    let read = |word: &str| T::deserialize(StrDeserializer::<value::Error>::new(word));
    Ok(cell.map(|cell| read(cell).or_else(|_| read(&cell.to_lowercase()))).transpose()?.unwrap_or_default())
}
