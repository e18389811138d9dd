//! The text of a tuning file: a version, a GPU, and a line `problem -> choice` for each entry.
//! Letter case and spacing do not matter, and `#` starts a comment.

use std::fmt::{self, Display};
use std::mem;
use std::num::NonZeroU32;
use std::str::FromStr;

use super::{Key, Pick, Tuning, TuningEntry, tidy};
use crate::{Error, Result};

const HEADING: &str = "falchion tuning";
/// Version 1 has no ranges and no fallbacks.
const VERSION: u32 = 2;
const MAX_LINE_BYTES: usize = 4096;

pub fn word<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|error: T::Err| error.to_string())
}

/// The `name=value` pairs of half a line.
pub struct Fields<'a> {
    unread: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn new(text: &'a str) -> Result<Self, String> {
        let mut unread = Vec::new();
        for field in text.split_whitespace() {
            let (name, value) = field.split_once('=').ok_or_else(|| format!("`{field}` is not name=value"))?;
            if unread.iter().any(|&(earlier, _)| earlier == name) {
                return Err(format!("`{name}` is given twice; keep one"));
            }
            unread.push((name, value));
        }
        Ok(Self { unread, known: Vec::new() })
    }

    pub fn optional<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.known.push(name);
        let Some(position) = self.unread.iter().position(|&(given, _)| given == name) else { return Ok(None) };
        let (_, value) = self.unread.remove(position);
        let parsed = if value.is_empty() { Err("it needs a value".into()) } else { parse(value) };
        parsed.map(Some).map_err(|reason| format!("`{name}={value}`: {reason}"))
    }

    pub fn required<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        self.optional(name, parse)?.ok_or_else(|| format!("`{name}=` is missing; add it"))
    }

    pub fn finish(self) -> Result<(), String> {
        let unknown = |(name, _): &(&str, &str)| format!("unknown field `{name}`; use {}", self.known.join(", "));
        self.unread.first().map(unknown).map_or(Ok(()), Err)
    }
}

fn parse_time(text: &str) -> Result<f64, String> {
    let is_time = |time: &f64| time.is_finite() && *time >= 0.0;
    text.parse().ok().filter(is_time).ok_or_else(|| "write microseconds, such as 12.5".into())
}

/// `line` is tidy.
fn parse_entry(line: &str, comments: Vec<String>) -> Result<TuningEntry, String> {
    let close_up = |line: String, sign: &str| line.split(sign).map(str::trim).collect::<Vec<_>>().join(sign);
    let line = ["=", ":"].into_iter().fold(line.to_ascii_lowercase(), close_up);
    let (problem, choice) = line.split_once("->").ok_or("an entry is a problem, then `->`, then `kernel=NAME`")?;
    let key = Key::parse(&["-", "–"].into_iter().fold(problem.to_owned(), close_up))?;
    let choice = format!("{choice} ");
    let (winner, fallback) =
        choice.split_once(" else ").map_or((&*choice, None), |(winner, rest)| (winner, Some(rest)));
    Ok(TuningEntry { key, winner: parse_pick(winner)?, fallback: fallback.map(parse_pick).transpose()?, comments })
}

fn parse_pick(text: &str) -> Result<Pick, String> {
    let mut fields = Fields::new(text)?;
    let pick = Pick {
        kernel: fields.required("kernel", word)?,
        split: fields.optional("split", word)?,
        raster: fields.optional("raster", word)?,
        band: fields.optional("band", word)?.map(NonZeroU32::get),
        time_us: fields.optional("time_us", parse_time)?,
    };
    fields.finish().map(|()| pick)
}

/// What follows `prefix` and a space in a tidy line.
fn after<'a>(line: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = line.split_at_checked(prefix.len())?;
    rest.strip_prefix(' ').filter(|_| start.eq_ignore_ascii_case(prefix))
}

fn check_version(version: &str) -> Result<(), String> {
    match version.parse() {
        Ok(1..=VERSION) => Ok(()),
        Ok(newer) if newer > VERSION => Err(format!(
            "the file has format version {newer}, but this falchion reads up to version {VERSION}; \
             upgrade falchion, or tune again into a new file"
        )),
        _ => Err(format!("`{version}` is not a format version; this falchion reads up to version {VERSION}")),
    }
}

/// A file that is being read. The heading and the GPU may come again, as in files joined end to end.
#[derive(Default)]
struct Reader {
    has_heading: bool,
    tuning: Option<Tuning>,
    comments: Vec<String>,
}

impl Reader {
    fn read(&mut self, line: &str) -> Result<(), String> {
        if line.len() > MAX_LINE_BYTES {
            return Err(format!("the line is longer than the limit of {MAX_LINE_BYTES} bytes"));
        }
        let line = line.trim_start_matches('\u{feff}');
        let (line, comment) = line.split_at(line.find('#').unwrap_or(line.len()));
        self.comments.extend((!comment.is_empty()).then(|| comment.trim_end().to_owned()));
        let line = tidy(line);
        if line.is_empty() {
            return Ok(());
        }
        if let Some(version) = after(&line, HEADING) {
            self.has_heading = true;
            return check_version(version);
        }
        if !self.has_heading {
            return Err(Self::no_heading());
        }
        if let Some(gpu) = after(&line, "gpu") {
            let tuning = self.tuning.get_or_insert_with(|| Tuning::for_gpu(gpu));
            let mixed = || format!("the file is for `{}` already; keep a file for each GPU model", tuning.gpu);
            return tuning.is_for(gpu).then_some(()).ok_or_else(mixed);
        }
        let tuning = self.tuning.as_mut().ok_or_else(Self::no_gpu)?;
        let entry = parse_entry(&line, mem::take(&mut self.comments))?;
        // Otherwise adding to the file could make it unreadable.
        if entry.to_string().len() > MAX_LINE_BYTES {
            return Err(format!("written out in full, the entry is longer than the limit of {MAX_LINE_BYTES} bytes"));
        }
        if tuning.positions.get(&entry.key).is_some_and(|&at| tuning.entries[at].to_string() != entry.to_string()) {
            return Err(format!("`{}` has another entry above; keep one", entry.key));
        }
        tuning.insert(entry);
        Ok(())
    }

    fn no_heading() -> String {
        format!("a tuning file is UTF-8 text that starts with `{HEADING} 1`; make one with --mode=tune")
    }

    fn no_gpu() -> String {
        "the GPU is not named; add a line such as `gpu NVIDIA H200` under the first".into()
    }
}

/// `origin` names the text in errors.
pub fn parse(text: &str, origin: impl Display) -> Result<Tuning> {
    let mistake = |line: usize, reason| Error::Tuning(format!("{origin}:{line}: {reason}"));
    let mut reader = Reader::default();
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        reader.read(line).map_err(|reason| mistake(number, reason))?;
    }
    match reader.tuning {
        Some(tuning) => Ok(Tuning { comments: reader.comments, ..tuning }),
        None => Err(mistake(1, if reader.has_heading { Reader::no_gpu() } else { Reader::no_heading() })),
    }
}

impl FromStr for Tuning {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text, "tuning file")
    }
}

impl Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADING} {VERSION}\ngpu {}\n", self.gpu)?;
        for entry in &self.entries {
            entry.comments.iter().try_for_each(|comment| writeln!(f, "{comment}"))?;
            writeln!(f, "{entry}")?;
        }
        self.comments.iter().try_for_each(|comment| writeln!(f, "{comment}"))
    }
}

impl Display for TuningEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.key, self.winner)?;
        self.fallback.iter().try_for_each(|fallback| write!(f, " else {fallback}"))
    }
}

impl Display for Pick {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel={}", self.kernel)?;
        self.split.iter().try_for_each(|split| write!(f, " split={split}"))?;
        self.raster.iter().try_for_each(|raster| write!(f, " raster={raster}"))?;
        self.band.iter().try_for_each(|band| write!(f, " band={band}"))?;
        self.time_us.iter().try_for_each(|time| write!(f, " time_us={time}"))
    }
}
