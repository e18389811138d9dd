//! The JUnit format, as `cutlass_profiler` writes it.

use quick_xml::escape::escape;

use super::block;
use super::record::{Disposition, Record};

/// What precedes the first result. Test dashboards keep their history by the suite's name.
pub const HEAD: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"cutlass_profiler\">\n";
/// What follows the last result.
pub const TAIL: &str = "</testsuite>\n";

/// One test case.
pub fn row(record: &Record) -> String {
    let tags = record.tags.iter().map(|(_, value)| value);
    let arguments = record.arguments.iter().map(|(_, value)| value);
    let name = tags.chain([record.kind.as_str(), &record.name]).chain(arguments).collect::<Vec<_>>().join("_");
    let disposition = record.disposition;
    let status = if matches!(disposition, Disposition::NotRun | Disposition::NotSupported) { "notrun" } else { "run" };
    let verdict = match disposition {
        Disposition::InvalidProblem | Disposition::Invalid => format!("    <error message=\"{disposition}\" />\n"),
        _ if record.is_failure() => format!("    <failure message=\"{disposition}\" />\n"),
        _ => String::new(),
    };
    let (name, block) = (xml(&name), xml(&anstream::adapter::strip_str(&block::render(record)).to_string()));
    format!(
        "  <testcase name=\"{name}\" status=\"{status}\">\n{verdict}    <system-out><![CDATA[\n{block}]]></system-out>\n  </testcase>\n"
    )
}

/// Escapes `text`, and drops the characters that XML cannot hold at all.
fn xml(text: &str) -> String {
    escape(text).replace(|c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}'), "")
}
