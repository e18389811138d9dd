//! The manual's commands, sample files and links. `../manual.rs` makes doctests of its Rust, and the tests of the
//! generator and of the C interface take its YAML and its C.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use falchion_profiler::cli::CommandLine;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
/// How the manual starts the profiler.
const PROFILER: [&str; 3] =
    ["falchion-profiler ", "cargo run --release -- ", "cargo run --release --features full -- "];

/// What a Markdown file holds besides prose.
#[derive(Default)]
struct Page {
    path: PathBuf,
    /// Each fenced block's language and text.
    blocks: Vec<(String, String)>,
    /// Code within a line.
    spans: Vec<String>,
    links: Vec<String>,
    /// The headings, as links spell them.
    anchors: Vec<String>,
}

impl Page {
    fn read(path: impl AsRef<Path>) -> Self {
        let mut page = Self { path: Path::new(ROOT).join(path), ..Self::default() };
        let source = fs::read_to_string(&page.path).unwrap();
        // The text of the heading or the block in hand.
        let mut text = String::new();
        let mut language = String::new();
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) => {
                    (text, language) = (String::new(), info.split(',').next().unwrap().into());
                }
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Text(more) => text += &more,
                Event::Code(code) => {
                    text += &code;
                    page.spans.push(code.to_string());
                }
                Event::End(TagEnd::Heading(_)) => {
                    text.retain(|char| char.is_alphanumeric() || " -_".contains(char));
                    page.anchors.push(text.to_lowercase().replace(' ', "-"));
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push((language.clone(), text.clone())),
                _ => {}
            }
        }
        page
    }

    fn all() -> Vec<Self> {
        let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|file| file.unwrap().path());
        let others = ["README.md", "specs/README.md", "library/examples/sweep/README.md"].map(PathBuf::from);
        docs.filter(|path| path.extension().is_some_and(|it| it == "md")).chain(others).map(Self::read).collect()
    }

    fn blocks_in(&self, language: &str) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(move |(named, _)| named == language).map(|(_, text)| text.as_str())
    }

    /// The options of each use of the profiler, but for those with a placeholder such as `FILE`.
    fn profiler_commands(&self) -> Vec<Vec<String>> {
        let scripts = self.blocks_in("sh").chain(self.blocks_in("console")).collect::<String>().replace("\\\n", " ");
        let lines = scripts.lines().chain(self.spans.iter().map(String::as_str));
        let named =
            lines.filter_map(|line| PROFILER.iter().find_map(|it| line.trim_start_matches("$ ").strip_prefix(it)));
        // The profiler's own page leaves the command's name out. One option alone is seldom a whole command.
        let is_own_page = self.path.ends_with("profiler.md");
        let bare = self.spans.iter().map(String::as_str).filter(|span| is_own_page && span.contains(" --"));
        let has_placeholder = |words: &[String]| {
            words.iter().filter_map(|word| word.split_once('=')).any(|(_, value)| value.chars().all(char::is_uppercase))
        };
        named
            .chain(bare)
            .filter(|options| options.starts_with("--"))
            .map(|options| shlex::split(options.split('|').next().unwrap()).expect(options))
            .filter(|words| !has_placeholder(words))
            .collect()
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').map_or((link.as_str(), None), |(file, it)| (file, Some(it)));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name("").join(file) };
            let has = |anchor: &str| Page::read(&target).anchors.iter().any(|heading| heading == anchor);
            assert!(target.exists() && anchor.is_none_or(has), "{}: {link} leads nowhere", page.path.display());
        }
    }
}

/// Sweeps and suites are planned for an H100. Commands that measure, compile or read results are only parsed.
#[test]
fn the_profiler_takes_every_command() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("shapes.csv"), Page::read("docs/profiler.md").blocks_in("csv").next().unwrap())
        .unwrap();
    let mut commands: Vec<_> = Page::all().iter().flat_map(Page::profiler_commands).collect();
    commands.sort();
    commands.dedup();
    assert!(commands.len() > 30, "{commands:?}");

    for words in &commands {
        let line = CommandLine::parse(["falchion-profiler"].into_iter().chain(words.iter().map(String::as_str)));
        line.unwrap_or_else(|error| panic!("{words:?}: {error:#}"));
        let has = |start: &str| words.iter().any(|word| word.starts_with(start));
        if ["--mode=roofline", "--mode=tune", "--tuning", "--spec", "--from", "--compare", "--merge"]
            .into_iter()
            .any(has)
        {
            continue;
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_profiler-under-test"));
        command.args(words.iter().map(|word| word.replace("=profiler/", &format!("={ROOT}/profiler/"))));
        command.args((!has("--mode") && !has("--random-shapes")).then_some("--mode=dry_run"));
        let output = command.current_dir(&folder).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let lacks_kernels = said.contains("cargo feature") && !cfg!(feature = "full");
        assert!(output.status.success() || lacks_kernels, "{words:?}: {said}");
    }
}

#[test]
fn the_generator_lists_what_the_manual_shows() {
    let (page, folder) = (Page::read("docs/specs.md"), TempDir::new().unwrap());
    fs::write(folder.path().join("four.yaml"), page.blocks_in("yaml").next().unwrap()).unwrap();
    let prompt = "$ falchion-generator list four.yaml\n";
    let shown = page.blocks_in("console").find_map(|text| text.strip_prefix(prompt)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_generator-under-test"));
    let output = command.args(["list", "four.yaml"]).current_dir(&folder).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), shown);
}

#[test]
fn the_sample_tuning_file_is_read() {
    let page = Page::read("docs/library.md");
    let sample = page.blocks_in("text").find(|text| text.starts_with("falchion tuning")).unwrap();
    let tuning: falchion::Tuning = sample.replace("TIME", "19.5").parse().unwrap();
    assert_eq!(tuning.entries().len(), 2);
}

/// A build script cannot be a doctest, so the crate that `packaging/run` builds stands in for it.
#[test]
fn all_rust_is_a_doctest_or_a_part_of_the_packaged_crate() {
    let doctests = concat!(include_str!("../manual.rs"), include_str!("../../library/candle/src/lib.rs"));
    let consumer = [include_str!("../packaging/consumer/build.rs"), include_str!("../packaging/consumer/src/main.rs")];
    for page in Page::all() {
        let name = page.path.file_name().unwrap().to_str().unwrap();
        let lines = page.blocks_in("rust").flat_map(str::lines).filter(|line| !line.starts_with("//"));
        for line in lines.filter(|_| !doctests.contains(&format!("/{name}\""))) {
            assert!(consumer.iter().any(|source| source.contains(line)), "{name}: nothing compiles `{line}`");
        }
    }
}
