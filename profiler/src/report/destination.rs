//! The files of a run before any is touched: their names, and the rows that `--resume` keeps.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::SpooledTempFile;

use super::file::{Format, Output};
use super::json::{self, Run};
use super::record::Record;
use super::{Report, csv, is_same_file};
use crate::cells::NamePool;
use crate::cli::flags::ReportFlags;
use crate::console::Console;
use crate::kind::OperationKind;
use crate::table::read_text;

/// The files that a run will write, and what it keeps of them. Nothing has been written yet.
#[derive(Debug)]
pub struct Destination<'a> {
    flags: &'a ReportFlags,
    kinds: Vec<OperationKind>,
    tags: Vec<String>,
    files: Vec<(PathBuf, Format)>,
    /// For each file, the rows that `--resume` found in it.
    kept: Vec<Vec<Record>>,
    run: Run,
}

impl<'a> Destination<'a> {
    /// Works out the files, and reads those that are resumed.
    pub fn new(flags: &'a ReportFlags, kinds: &[OperationKind], tags: Vec<String>, run: Run) -> Result<Self> {
        let resumable = flags.output.is_some() || flags.json_output.is_some();
        ensure!(
            !flags.resume || resumable,
            "--resume continues a file; give the earlier run's --output or --json-output"
        );
        let csvs = kinds.iter().map(|&kind| (&flags.output, Format::Csv(kind, tags.clone())));
        let junits = kinds.iter().map(|&kind| (&flags.junit_output, Format::Junit(kind)));
        let formats = csvs.chain([(&flags.json_output, Format::Json(run.clone().into()))]).chain(junits);
        let files: Vec<_> = formats.filter_map(|(flag, format)| Some((format.path(flag.as_ref()?), format))).collect();
        for &kind in kinds {
            let mut columns = csv::columns(kind);
            for tag in &tags {
                let taken = columns.contains(&tag.as_str());
                ensure!(!taken, "--tags: there is already a column `{tag}`; choose another name");
                columns.push(tag);
            }
        }
        let mut kept: Vec<Vec<Record>> = Vec::new();
        for (index, (path, format)) in files.iter().enumerate() {
            ensure!(files[..index].iter().all(|(other, _)| other != path), "two outputs are both {}", path.display());
            let is_page = flags.html_output.as_ref().is_some_and(|page| is_same_file(page, path));
            ensure!(!is_page, "two outputs are both {}", path.display());
            let has_nowhere_to_add = flags.output.is_none() || !flags.resume && has_content(path);
            ensure!(
                !(flags.append && matches!(format, Format::Json(_)) && has_nowhere_to_add),
                "--append adds to a CSV file, and would replace the JSON; write another, and join them with --merge"
            );
            if (flags.append || flags.resume) && has_content(path) {
                format.check_header(path)?;
            }
            let is_resumed = flags.resume && has_content(path) && !matches!(format, Format::Junit(_));
            kept.push(if is_resumed { whole_rows(path, format).context("cannot resume")? } else { Vec::new() });
        }
        Ok(Self { flags, kinds: kinds.into(), tags, files, kept, run })
    }

    /// Every file that will be written.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|(path, _)| path.as_path()).chain(self.flags.html_output.as_deref())
    }

    /// Whether any of them holds something already.
    pub fn has_earlier_results(&self) -> bool {
        self.paths().any(has_content)
    }

    /// Each resumed file and its rows.
    pub fn kept(&self) -> impl Iterator<Item = (&Path, &[Record])> {
        self.files.iter().map(|(path, _)| path.as_path()).zip(self.kept.iter().map(Vec::as_slice))
    }

    /// Refuses to replace a file that holds measurements. Rows may be appended to one.
    pub fn spare_measurements(&self) -> Result<()> {
        let is_appended = |path: &Path| {
            let is_csv = |(other, format): &(PathBuf, Format)| other == path && matches!(format, Format::Csv(..));
            self.flags.append && self.files.iter().any(is_csv)
        };
        super::spare_measurements(self.paths().filter(|path| !is_appended(path)))
    }

    /// Drops the resumed rows that are to be made again.
    pub fn forget(&mut self, is_unfinished: impl Fn(&Record) -> bool) {
        self.kept.iter_mut().for_each(|records| records.retain(|record| !is_unfinished(record)));
    }

    /// The rows that the file at `index` starts with. JUnit cannot be read back, so it takes another file's.
    fn start_of(&self, index: usize) -> Vec<&Record> {
        let format = &self.files[index].1;
        if !matches!(format, Format::Junit(_)) {
            return self.kept[index].iter().collect();
        }
        let source = self.kept.iter().find(|records| records.iter().any(|record| format.takes(record)));
        source.into_iter().flatten().filter(|record| format.takes(record)).collect()
    }

    /// The rows that every file has already.
    pub fn finished(&self) -> impl Iterator<Item = &Record> {
        let keys = |index| self.start_of(index).into_iter().map(Record::key).collect();
        let keys: Vec<HashSet<_>> = (0..self.files.len()).map(keys).collect();
        let mut seen = HashSet::new();
        self.kept.iter().flatten().filter(move |record| {
            let key = record.key();
            let has = |((_, format), keys): (&(_, Format), &HashSet<_>)| !format.takes(record) || keys.contains(&key);
            self.files.iter().zip(&keys).all(has) && seen.insert(key)
        })
    }

    /// Opens the files.
    pub fn open(self, console: &'a Console) -> Result<Report<'a>> {
        self.resume(console, HashSet::new())
    }

    /// Opens the files, and counts the resumed rows that have these keys as the run's own.
    pub fn resume(self, console: &'a Console, mut finished: HashSet<u64>) -> Result<Report<'a>> {
        // Finding that one file cannot be written must not cost another its old rows.
        for path in self.paths().filter(|path| path.is_file() || path.is_dir() || !path.exists()) {
            std::fs::File::options()
                .create(true)
                .append(true)
                .open(path)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let open = |(index, (path, format)): (usize, &(PathBuf, Format))| {
            let (kept, appends) = (self.start_of(index), self.flags.append && !self.flags.resume);
            let output = match format {
                // Its rows are written again, with the columns that they lack.
                Format::Csv(..) if appends && has_content(path) && format.check_header(path)? => {
                    Output::create(path, format.clone(), &super::read(path)?.1.iter().collect::<Vec<_>>())
                }
                Format::Csv(..) if appends && has_content(path) => Output::append(path, format.clone()),
                _ => Output::create(path, format.clone(), &kept),
            };
            Ok(output?.resuming(&kept))
        };
        let outputs = self.files.iter().enumerate().map(open).collect::<Result<_>>()?;
        let Self { flags, kinds, tags, kept, run, .. } = self;
        let spool = SpooledTempFile::new(1 << 20);
        let held = (flags.sorts() || flags.html_output.is_some()).then(Vec::new);
        let mut report = Report { flags, console, kinds, tags, outputs, spool, held, pool: NamePool::default(), run };
        for mut records in kept {
            records.retain(|record| finished.remove(&record.key()));
            report.hold(records)?;
        }
        Ok(report)
    }
}

fn has_content(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
}

/// The rows of a file whose last one may have been cut short.
fn whole_rows(path: &Path, format: &Format) -> Result<Vec<Record>> {
    if matches!(format, Format::Json(_)) {
        let is_cut = |error: &anyhow::Error| error.downcast_ref().is_some_and(|it: &serde_json::Error| !it.is_data());
        return match super::read(path) {
            Ok((Some(_), records)) => Ok(records),
            Ok((None, _)) => bail!("{} is a CSV file; give it to --output", path.display()),
            Err(error) if is_cut(&error) => json::salvage(path).map_err(|_| error),
            Err(error) => Err(error),
        };
    }
    let text = read_text(path)?;
    text.rfind('\n').map_or(Ok(Vec::new()), |end| csv::parse(&text[..end], path))
}
