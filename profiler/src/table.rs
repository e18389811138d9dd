//! Reads the lists and tables that people type, or save from a spreadsheet.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 1 << 30;
/// How many rows of titles may stand above a header.
const MAX_TITLE_ROWS: usize = 20;

/// Why a file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum TableError {
    /// The system refused.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// It is no table, or an ambiguous one.
    #[error("{}:{line}: {reason}", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: u64,
        /// What is wrong, and the way out.
        reason: String,
    },
}

/// The text of a file, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String, TableError> {
    let failed = |cause| TableError::Io { path: path.into(), cause };
    let too_large = || failed(io::Error::other("it is larger than the limit of 1 GiB"));
    let file = File::open(path).map_err(failed)?;
    if file.metadata().map_err(failed)?.len() > MAX_BYTES {
        return Err(too_large());
    }
    let mut bytes = Vec::new();
    if file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(failed)? as u64 > MAX_BYTES {
        return Err(too_large());
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n"))
}

/// One line of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Its line in the file, from 1.
    pub line: u64,
    /// One cell for each column, without padding.
    pub cells: Vec<String>,
}

/// A header and the rows under it. Titles above it, blank rows and repeats of it are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    /// The column names as typed, without padding.
    pub header: Vec<String>,
    /// The rows in file order.
    pub rows: Vec<Row>,
    header_line: u64,
}

impl Table {
    /// Reads a table whose cells are separated by commas, semicolons or tabs.
    ///
    /// The header is the first row that holds the most of the `known` names, and at least one.
    pub fn read(path: &Path, known: &[&str]) -> Result<Self, TableError> {
        let table = Self::parse(&read_text(path)?, path, known)?;
        let repeats = |(index, name): &(usize, &String)| !name.is_empty() && table.column(name) != Some(*index);
        if let Some((_, name)) = table.header.iter().enumerate().find(repeats) {
            let reason = format!("two columns are named `{name}`; keep one");
            return Err(TableError::Malformed { path: path.into(), line: table.header_line, reason });
        }
        Ok(table)
    }

    /// Like [`Table::read`], for text that came from `path`, and whose columns may share a name.
    pub fn parse(text: &str, path: &Path, known: &[&str]) -> Result<Self, TableError> {
        let malformed = |line, reason| TableError::Malformed { path: path.into(), line, reason };
        let Some((delimiter, titles)) = find_header(text, known) else {
            let names = known[..known.len().min(6)].join(", ");
            return Err(malformed(1, format!("found no header; add a row that names the columns, such as {names}")));
        };
        let mut rows = split(text, delimiter).skip(titles);
        let Row { line, cells: mut header } = rows.next().expect("the header was found in these rows");
        while header.last().is_some_and(String::is_empty) {
            header.pop();
        }
        let fit = |mut row: Row| {
            while row.cells.len() > header.len() && row.cells.last().is_some_and(String::is_empty) {
                row.cells.pop();
            }
            if row.cells.len() == header.len() {
                return Ok(row);
            }
            let (cells, columns, separator) = (row.cells.len(), header.len(), char::from(delimiter));
            let advice = format!("give one cell for each column, separated by {separator:?}");
            Err(malformed(row.line, format!("this row has {cells} cells but the header has {columns}; {advice}")))
        };
        let rows = rows.map(fit).filter(|row| !row.as_ref().is_ok_and(|row| row.cells == header));
        Ok(Self { rows: rows.collect::<Result<_, _>>()?, header, header_line: line })
    }

    /// The index of the column `name`, in any letter case.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.header.iter().position(|column| column.eq_ignore_ascii_case(name))
    }
}

/// The delimiter, and the number of rows above the header.
fn find_header(text: &str, known: &[&str]) -> Option<(u8, usize)> {
    let mut best = (0, None);
    for delimiter in *b",;\t" {
        for (index, row) in split(text, delimiter).take(MAX_TITLE_ROWS + 1).enumerate() {
            let named = |name: &&&str| row.cells.iter().any(|cell| cell.eq_ignore_ascii_case(name));
            let score = known.iter().filter(named).count();
            if score > best.0 {
                best = (score, Some((delimiter, index)));
            }
        }
    }
    best.1
}

/// The rows that are not blank.
fn split(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = csv::ReaderBuilder::new();
    let reader = builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes());
    // Reading cannot fail: the source is text in memory, and rows may have any length.
    let rows = reader.into_records().flatten().map(|record| {
        // A record's position is where the previous one ended, before any empty lines.
        let line = record.position().map_or(1, |position| {
            position.line()
                + text.as_bytes()[position.byte() as usize..].iter().take_while(|&&b| b == b'\n').count() as u64
        });
        Row { line, cells: record.iter().map(|cell| cell.trim().to_owned()).collect() }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}
