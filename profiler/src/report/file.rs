//! A result file that is whole after every row.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::json::Run;
use super::record::Record;
use super::{csv, json, junit};
use crate::kind::OperationKind;

/// How a file spells its records.
#[derive(Clone, Debug)]
pub enum Format {
    /// One kind's rows, after these tag columns.
    Csv(OperationKind, Vec<String>),
    /// One kind's test cases.
    Junit(OperationKind),
    /// Every kind's results, after the run's description.
    Json(Box<Run>),
}

impl Format {
    /// The file that an output flag's `value` stands for.
    pub fn path(&self, value: &Path) -> PathBuf {
        // Only the file's own name is cut: a folder may be called `runs.csv.d`.
        let (kind, cuts, ending) = match self {
            Self::Csv(kind, _) => (kind, &[".csv"][..], "csv"),
            Self::Junit(kind) => (kind, &[".xml", ".junit"][..], "junit.xml"),
            Self::Json(_) => return value.into(),
        };
        let cut =
            |path: &'_ str, cut: &&str| path.rfind(cut).filter(|&at| !path[at..].contains(std::path::is_separator));
        let mut path = match value.to_str() {
            Some(path) => {
                OsString::from(cuts.iter().fold(path, |path, at| &path[..cut(path, at).unwrap_or(path.len())]))
            }
            None => value.into(),
        };
        path.push(format!(".{}.{ending}", kind.name()));
        path.into()
    }

    /// Whether `record` belongs in a file of this format.
    pub fn takes(&self, record: &Record) -> bool {
        match self {
            Self::Csv(kind, _) | Self::Junit(kind) => kind.name() == record.kind,
            Self::Json(_) => true,
        }
    }

    fn head(&self) -> String {
        match self {
            Self::Csv(kind, tags) => csv::header(*kind, tags),
            Self::Junit(_) => junit::HEAD.into(),
            Self::Json(run) => json::head(run),
        }
    }

    fn row(&self, record: &Record, earlier: u64) -> String {
        match self {
            Self::Csv(kind, tags) => csv::row(*kind, tags, record),
            Self::Junit(_) => junit::row(record),
            Self::Json(_) => json::row(record, earlier),
        }
    }

    fn tail(&self) -> &'static str {
        match self {
            Self::Csv(..) => "",
            Self::Junit(_) => junit::TAIL,
            Self::Json(_) => json::TAIL,
        }
    }

    /// Refuses to add rows to a CSV file that has other columns. True if it only lacks some that later releases added.
    pub fn check_header(&self, path: &Path) -> Result<bool> {
        let Self::Csv(kind, tags) = self else { return Ok(false) };
        let mut first = String::new();
        BufReader::new(File::open(path)?.take(1 << 20))
            .read_line(&mut first)
            .with_context(|| format!("cannot read {}", path.display()))?;
        // A spreadsheet may have added or dropped a byte-order mark, and the marks of text.
        let bare = |header: &str| header.replace(['\u{feff}', '\''], "");
        let starts = |header: &str| bare(header).starts_with(bare(&first).trim_end());
        ensure!(
            starts(&self.head()) || starts(&csv::header_like(*kind, tags, &first)),
            "{} has other columns than this run; give the same --tags as before, or another --output",
            path.display()
        );
        Ok(!starts(&self.head()))
    }
}

/// An open result file.
#[derive(Debug)]
pub struct Output {
    /// Where it is.
    pub path: PathBuf,
    /// How it is spelt.
    pub format: Format,
    file: File,
    /// False for a pipe or a terminal, which gets its tail only at the end.
    seekable: bool,
    rows: u64,
    /// The keys of the rows that an earlier run left.
    resumed: HashSet<u64>,
}

impl Output {
    /// Starts the file with `records`. If there are any, the old file stays until the new one is whole.
    pub fn create(path: &Path, format: Format, records: &[&Record]) -> Result<Self> {
        let create = || {
            let replace = !records.is_empty() && path.is_file();
            let target = if replace { path.canonicalize()? } else { path.into() };
            let staged = replace.then(|| tempfile::NamedTempFile::new_in(target.with_file_name(""))).transpose()?;
            let file = staged.as_ref().map_or_else(|| File::create(path), |staged| staged.as_file().try_clone())?;
            let mut output = Self::new(path, format, file)?;
            output.write(&output.format.head())?;
            records.iter().try_for_each(|record| output.write_row(record))?;
            if let Some(staged) = staged {
                output.file.set_permissions(fs::metadata(&target)?.permissions())?;
                output.file.sync_all()?;
                staged.persist(target)?;
            }
            std::io::Result::Ok(output)
        };
        create().with_context(|| cannot_write(path))
    }

    /// Opens a CSV file that has a header, to add rows.
    pub fn append(path: &Path, format: Format) -> Result<Self> {
        let open = || {
            let mut file = File::options().read(true).append(true).open(path)?;
            let mut last = [0];
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
            Self::new(path, format, file)
        };
        open().with_context(|| cannot_write(path))
    }

    fn new(path: &Path, format: Format, file: File) -> std::io::Result<Self> {
        Ok(Self {
            path: path.into(),
            format,
            seekable: file.metadata()?.is_file(),
            file,
            rows: 0,
            resumed: HashSet::new(),
        })
    }

    /// Notes the rows that are not to be written again.
    pub fn resuming(self, records: &[&Record]) -> Self {
        Self { resumed: records.iter().map(|record| record.key()).collect(), ..self }
    }

    /// Adds a row, unless it belongs elsewhere or was there already.
    pub fn push(&mut self, record: &Record) -> Result<()> {
        if !self.format.takes(record) || self.resumed.contains(&record.key()) {
            return Ok(());
        }
        self.write_row(record).with_context(|| cannot_write(&self.path))
    }

    /// Ends the file.
    pub fn close(mut self) -> Result<()> {
        let ended =
            if self.seekable { self.file.sync_all() } else { self.file.write_all(self.format.tail().as_bytes()) };
        ended.with_context(|| cannot_write(&self.path))
    }

    fn write_row(&mut self, record: &Record) -> std::io::Result<()> {
        self.rows += 1;
        self.write(&self.format.row(record, self.rows - 1))
    }

    /// Writes `text` and the tail in one call, and steps back so that the next row overwrites the tail.
    fn write(&mut self, text: &str) -> std::io::Result<()> {
        let tail = if self.seekable { self.format.tail() } else { "" };
        let end = self.seekable.then(|| self.file.stream_position()).transpose()?;
        if let Err(error) = self.file.write_all([text, tail].concat().as_bytes()) {
            // A full disk takes part of a row. The file had room for its tail before, so it has again.
            if let Some(end) = end {
                let _ = self.file.seek(SeekFrom::Start(end)).and_then(|_| self.file.write_all(tail.as_bytes()));
                let _ = self.file.set_len(if end == 0 { 0 } else { end + tail.len() as u64 });
            }
            return Err(error);
        }
        if !tail.is_empty() {
            self.file.seek_relative(-(tail.len() as i64))?;
        }
        Ok(())
    }
}

/// Writes a whole file, so that a reader sees the old text or the new, and never a part.
pub fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    replace_with(path, |file| file.write_all(text.as_bytes()))
}

/// The same for a text that `write` makes as it goes.
pub fn replace_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> std::io::Result<()> {
    let fill = |file: &File| {
        let mut buffered = BufWriter::new(file);
        write(&mut buffered).and_then(|()| buffered.flush())
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return fill(&File::create(path)?);
    }
    // A link stays a link, and the mode is not a temporary file's private one.
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let file = tempfile::Builder::new().make_in(target.with_file_name(""), |path| File::create_new(path))?;
    fill(file.as_file())?;
    old.map_or(Ok(()), |old| file.as_file().set_permissions(old.permissions()))?;
    file.as_file().sync_all()?;
    Ok(file.persist(target).map(drop)?)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
