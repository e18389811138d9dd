//! The terminal. Results go to standard output; remarks and the progress bar go to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::time::Duration;

use anstyle::AnsiColor;
use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// Whoever read standard output has stopped, as `head` does. That needs no message.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub struct Closed;

/// Prints around a progress bar. Colour follows the terminal and `NO_COLOR`.
#[derive(Debug)]
pub struct Console {
    bar: ProgressBar,
}

impl Default for Console {
    fn default() -> Self {
        Self { bar: ProgressBar::hidden() }
    }
}

impl Console {
    /// Writes `text` to standard output as it is.
    pub fn print(&self, text: impl Display) -> Result<()> {
        let text = text.to_string();
        let write = || anstream::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush());
        self.bar.suspend(write).map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => Closed.into(),
            _ => anyhow::Error::new(error).context("cannot write to standard output"),
        })
    }

    /// Writes a line to standard output.
    pub fn line(&self, text: impl Display) -> Result<()> {
        self.print(format_args!("{text}\n"))
    }

    /// Writes rows as columns, the first `left` of them aligned left and the others right.
    pub fn table(&self, left: usize, rows: &[Vec<String>]) -> Result<()> {
        let shown = |cell: &str| anstream::adapter::strip_str(cell).map(|text| text.chars().count()).sum::<usize>();
        let width =
            |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| shown(cell)).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
        rows.iter().try_for_each(|row| {
            let pad = |(column, cell): (usize, &String)| {
                let space = " ".repeat(widths[column] - shown(cell));
                if column < left { format!("{cell}{space}") } else { format!("{space}{cell}") }
            };
            self.line(row.iter().enumerate().map(pad).collect::<Vec<_>>().join("  ").trim_end())
        })
    }

    /// Remarks on something that does not stop the run.
    pub fn note(&self, text: impl Display) {
        self.remark(AnsiColor::Yellow, "note", &text);
    }

    /// Says why the exit status is not 0.
    pub fn error(&self, text: impl Display) {
        self.remark(AnsiColor::Red, "error", &text);
    }

    fn remark(&self, colour: AnsiColor, label: &str, text: &dyn Display) {
        let style = colour.on_default().bold();
        // If standard error is gone, there is nobody left to tell.
        let _ = self.bar.suspend(|| writeln!(anstream::stderr(), "{style}{label}:{style:#} {text}"));
    }

    /// Shows a bar of `steps` steps, if standard error is a terminal, until the guard is dropped.
    pub fn progress(&self, steps: u64) -> Progress<'_> {
        let style = ProgressStyle::with_template("{bar:30} {percent:>3}%  {eta} left  {wide_msg}");
        self.bar.set_style(style.expect("the template is well formed"));
        self.bar.reset();
        self.bar.set_length(steps);
        self.bar.set_draw_target(ProgressDrawTarget::stderr());
        if !self.bar.is_hidden() {
            self.bar.enable_steady_tick(Duration::from_millis(500));
        }
        Progress(&self.bar)
    }
}

/// A progress bar on show.
#[derive(Debug)]
pub struct Progress<'a>(&'a ProgressBar);

impl std::ops::Deref for Progress<'_> {
    type Target = ProgressBar;

    fn deref(&self) -> &ProgressBar {
        self.0
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.0.disable_steady_tick();
        self.0.finish_and_clear();
        self.0.set_draw_target(ProgressDrawTarget::hidden());
    }
}
