//! Suite files: one problem a row.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::cli::words;
use crate::engine::data::Random;
use crate::kind::gemm::weights::Format;
use crate::kind::{self, OperationKind, Work};
use crate::table::{self, Comma, Table, is_spelt, unmarked};
use crate::text;

const GROUP: &str = "group";
/// The column by which rows name their own kinds, as a result file's do.
const KIND: &str = "OperationKind";
/// The group of a row that names none.
const DEFAULT_GROUP: &str = "ungrouped";
const MAX_PROBLEMS: usize = 10_000_000;

/// A suite file's problems.
#[derive(Clone, Debug, PartialEq)]
pub struct Suite {
    /// The columns. Those that are not a suite's own are carried through to the output.
    pub header: Vec<String>,
    /// The kinds of its rows, in the order that they first appear.
    pub kinds: Vec<OperationKind>,
    /// The rows in file order, once for each variant.
    pub rows: Vec<Row>,
}

/// One problem of a suite.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    /// What its speed-up is averaged with.
    pub group: String,
    /// Its values of the added columns that have several.
    pub variant: String,
    /// Its kind.
    pub kind: OperationKind,
    /// The problem.
    pub work: Work,
    /// One for each column.
    pub cells: Vec<String>,
}

/// A column that the command line adds. Every row is run with each of its values.
pub type Added = (&'static str, Vec<String>);

/// A suite file whose rows have been given their kinds.
#[derive(Debug)]
pub struct SuiteFile<'p> {
    path: &'p Path,
    /// Its own columns have their usual spellings.
    header: Vec<String>,
    kinds: Vec<OperationKind>,
    rows: Vec<(OperationKind, table::Row)>,
    comma: Comma,
}

/// Reads a suite file as it stands. An earlier run's output reads as the suite that it was made from.
pub fn read(path: impl AsRef<Path>) -> Result<Suite> {
    SuiteFile::open(path.as_ref(), None)?.suite(&[])
}

/// Whether the last row is labelled as a spreadsheet's total, and has the sum of some column.
fn ends_with_total(rows: &[table::Row]) -> bool {
    let [others @ .., last] = rows else { return false };
    let number = |row: &table::Row, column: usize| crate::argument::whole(&row.cells[column]).ok();
    let is_sum = |column| {
        let sum: Option<i128> = others.iter().map(|row| number(row, column)).sum();
        sum.is_some_and(|sum| sum > 0 && number(last, column) == Some(sum))
    };
    last.cells.iter().any(|cell| is_spelt(cell, "total")) && (0..last.cells.len()).any(is_sum)
}

impl<'p> SuiteFile<'p> {
    /// Reads the rows of the kind `wanted`, or of those that the file shows.
    pub fn open(path: &'p Path, wanted: Option<OperationKind>) -> Result<Self> {
        let mut table = Table::read(path, &own_columns(wanted.as_ref().map_or(kind::ALL, std::slice::from_ref)))?;
        if ends_with_total(&table.rows) {
            table.rows.pop();
        }
        let (file, usual) = (path.display(), wanted.unwrap_or_else(|| infer(&table)));
        let mut kinds = Vec::new();
        let mut rows = Vec::new();
        let named = table.column(KIND);
        if named.is_none()
            && let Some(typed) = misspelt_kinds(&table, usual)
        {
            bail!("{file}: the column `{typed}` looks like `{KIND}`; rename it");
        }
        for row in table.rows {
            let kind = match named.map(|index| &row.cells[index]).filter(|cell| !cell.is_empty()) {
                Some(word) => words::operation(word).with_context(|| format!("{file}:{}", row.line))?,
                None => usual,
            };
            if wanted.is_none_or(|wanted| wanted == kind) {
                kinds.extend((!kinds.contains(&kind)).then_some(kind));
                rows.push((kind, row));
            }
        }
        let name = wanted.map(|kind| format!("{} ", kind.name())).unwrap_or_default();
        ensure!(!rows.is_empty(), "{file}: there is no {name}problem under the header; add a row");

        let own = own_columns(&kinds);
        let spell = |typed: &str| {
            let arguments = kinds.iter().flat_map(|kind| kind.columns()).filter(|it| own.contains(&it.name));
            let aliases = arguments.flat_map(|argument| argument.aliases.iter().map(|&alias| (alias, argument.name)));
            let mut spellings = own.iter().map(|&name| (name, name)).chain(aliases);
            spellings.find(|(spelling, _)| is_spelt(typed, spelling)).map_or(typed, |it| it.1).to_owned()
        };
        let header: Vec<String> = table.header.iter().map(|typed| unmarked(typed)).map(spell).collect();
        if let Some(name) = own.iter().find(|&name| header.iter().filter(|&typed| typed == name).count() > 1) {
            bail!("{file}: two columns stand for `{name}`; keep one");
        }
        Ok(Self { path, header, kinds, rows, comma: table.comma })
    }

    /// The kinds of its rows, in the order that they first appear.
    pub fn kinds(&self) -> &[OperationKind] {
        &self.kinds
    }

    /// The columns that its kinds read and that it lacks.
    pub fn absent(&self) -> Vec<&'static str> {
        own_columns(&self.kinds).into_iter().filter(|name| self.header.iter().all(|typed| typed != name)).collect()
    }

    /// Keeps the rows that have one of `values` under `column`. An empty cell stands for `none`.
    pub fn select(&mut self, column: &str, values: &[String]) -> Result<()> {
        let place = self.header.iter().position(|name| name == column).expect("the column is not absent");
        let is_wanted =
            |cell: &str| values.iter().any(|it| it.eq_ignore_ascii_case(if cell.is_empty() { "none" } else { cell }));
        self.rows.retain(|(_, row)| is_wanted(unmarked(&row.cells[place])));
        ensure!(
            !self.rows.is_empty(),
            "{}: no row has {} under `{column}`; give another --{column}",
            self.path.display(),
            values.join(" or ")
        );
        Ok(())
    }

    /// The columns that `added` and the file's own imply, after those.
    fn with_implied(&self, added: &[Added]) -> Vec<Added> {
        let lacks = |name: &str| self.absent().contains(&name) && added.iter().all(|(column, _)| *column != name);
        let selectors = self.kinds.iter().filter_map(|kind| kind.suite_selector());
        let implied = selectors.filter(|(argument, _)| !lacks(argument.name)).flat_map(|(_, cells)| cells);
        let implied = implied.filter(|[name, _]| lacks(name)).map(|&[name, cell]| (name, vec![cell.into()]));
        added.iter().cloned().chain(implied).collect()
    }

    /// The problems, with some of the absent columns added.
    pub fn suite(self, added: &[Added]) -> Result<Suite> {
        let added = &self.with_implied(added);
        let (file, own) = (self.path.display(), own_columns(&self.kinds));
        let mut absent = self.absent();
        absent.retain(|name| added.iter().all(|(column, _)| column != name));
        for keys in self.kinds.iter().map(|kind| kind.facts().suite_keys) {
            if let Some(missing) = keys.iter().find(|key| absent.contains(key)) {
                bail!("{file}: there is no column `{missing}`; a suite needs {}", keys.join(", "));
            }
        }
        let is_own = |typed: &str| own.contains(&typed);
        // Names of groups and of files are the user's own, and keep their case.
        let is_word = |column: &str| is_own(column) && column != GROUP && !column.ends_with("-file");
        let kept: Vec<_> =
            self.header.iter().enumerate().filter(|(_, typed)| !super::output::is_result(typed)).collect();
        // A misspelt optional column would silently change the problems.
        absent.retain(|&name| name != KIND);
        let is_known = |typed: &str| is_own(typed) || super::output::PLAN_COLUMNS.contains(&typed);
        let unknown = kept.iter().map(|(_, typed)| typed).filter(|typed| !is_known(typed));
        // People weight their rows, so a column near `weights` is theirs unless the file names a packing.
        let misspells_weights = unknown.clone().any(|typed| text::nearest(typed, ["weights"]).is_some())
            && self
                .rows
                .iter()
                .flat_map(|(_, row)| &row.cells)
                .any(|cell| Format::parse(cell).is_ok_and(|it| it != Format::Dense));
        absent.retain(|&name| name != "weights" || misspells_weights);
        for typed in unknown {
            let is_stem = |name: &&str| name.split_once('_').is_some_and(|(stem, _)| stem.eq_ignore_ascii_case(typed));
            let near = || text::nearest(typed, absent.iter().copied()).filter(|_| typed.len() > 3);
            if let Some(name) = absent.iter().copied().find(is_stem).or_else(near) {
                bail!("{file}: the column `{typed}` looks like `{name}`; rename it, or add that column too");
            }
        }
        let variants = added.iter().map(|(_, values)| values.len()).fold(1, usize::saturating_mul);
        let count = variants.saturating_mul(self.rows.len());
        ensure!(count <= MAX_PROBLEMS, "the suite has more than 10 million problems; use fewer rows or values");

        let header = kept.iter().map(|(_, typed)| typed.as_str()).chain(added.iter().map(|&(name, _)| name));
        let header: Vec<String> = header.map(String::from).collect();
        let row = |index: usize| {
            let (kind, row) = &self.rows[index % self.rows.len()];
            let place = || format!("{file}:{}", row.line);
            let read = |&(index, column): &(usize, &String)| {
                let cell = unmarked(&row.cells[index]);
                match kind.columns().find(|argument| argument.name == column && is_own(column)) {
                    Some(argument) => argument.syntax.respell(cell, self.comma).context(argument.name),
                    None => Ok(cell.into()),
                }
            };
            let mut cells = kept.iter().map(read).collect::<Result<Vec<_>>>().with_context(place)?;
            let (mut rest, mut variant) = (index / self.rows.len(), Vec::new());
            for (name, values) in added {
                let value = &values[rest % values.len()];
                rest /= values.len();
                variant.extend((values.len() > 1).then(|| format!("{name}={value}")));
                cells.push(value.clone());
            }
            let cell =
                |name: &str| header.iter().zip(&cells).find(|(column, cell)| *column == name && !cell.is_empty());
            let cell = |name: &str| cell(name).map(|(_, cell)| cell.as_str());
            let work = parse(*kind, &cell).with_context(place)?;
            let group = cell(GROUP).unwrap_or(DEFAULT_GROUP).to_owned();
            let spell = |(column, cell): (&String, String)| if is_word(column) { cell.to_lowercase() } else { cell };
            let cells = header.iter().zip(cells).map(spell).collect();
            Ok(Row { group, variant: variant.join(" "), kind: *kind, work, cells })
        };
        Ok(Suite { rows: (0..count).map(row).collect::<Result<_>>()?, header, kinds: self.kinds })
    }
}

fn parse(kind: OperationKind, cell: kind::Cell) -> Result<Work> {
    if let Some(name) = kind.facts().suite_keys.iter().find(|name| cell(name).is_none()) {
        bail!("the cell under `{name}` is empty");
    }
    let work = kind.suite_row(cell)?;
    kind.workload(&work.case).check()?;
    Ok(work)
}

fn own_columns(kinds: &[OperationKind]) -> Vec<&'static str> {
    let mut columns = vec![GROUP];
    for name in kinds.iter().flat_map(|kind| kind.suite_columns()).chain([KIND]) {
        columns.extend((!columns.contains(&name)).then_some(name));
    }
    columns
}

/// A column that seems to give rows another kind than the one that they would run as.
fn misspelt_kinds(table: &Table, usual: OperationKind) -> Option<&String> {
    let gives_kinds = |&(index, name): &(usize, &String)| {
        ["operation", "kind"].iter().any(|word| name.to_lowercase().contains(word))
            && table.rows.iter().any(|row| words::operation(&row.cells[index]).is_ok_and(|kind| kind != usual))
    };
    table.header.iter().enumerate().find(gives_kinds).map(|(_, name)| name)
}

/// GEMM, unless a column that it needs is missing and another kind's own is there; then the kind that reads most.
fn infer(table: &Table) -> OperationKind {
    let (gemm, has) = (kind::ALL[0], |name: &&str| table.column(name).is_some());
    let is_distinct = |name: &&str| gemm.columns().all(|argument| !argument.name.eq_ignore_ascii_case(name));
    let others =
        kind::ALL.iter().filter(|kind| kind.suite_columns().into_iter().filter(has).any(|it| is_distinct(&it)));
    let best = others.rev().max_by_key(|kind| kind.suite_columns().into_iter().filter(has).count());
    best.filter(|_| !gemm.facts().suite_keys.iter().all(has)).map_or(gemm, |&kind| kind)
}

/// The text of a suite of bf16 GEMMs whose sides are multiples of 8, log-uniform from 8 to 16,384.
pub fn random_shapes(seed: u64, count: usize) -> String {
    let mut random = Random::new(seed);
    let mut text = String::from("group,m,n,k,batch_count,A,B,D,accum,epilogue\n");
    for _ in 0..count {
        let [m, n, k] = [(); 3].map(|()| 8 * random.log_uniform(1.0, 2048.0).round() as u64);
        writeln!(text, "random,{m},{n},{k},1,bf16:row,bf16:column,bf16:row,f32,none").expect("a string takes any text");
    }
    text
}
