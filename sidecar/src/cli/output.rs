//! Printing. Nothing is coloured, users' text is escaped, and a closed pipe is no error.

use std::io::{self, IsTerminal, Write};

use comfy_table::{Table, presets};
use helmrelease::text::{clipped, printable, printable_json};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use super::args::{Format, PreviewFormat};
use guard_model::record::Record;

/// Longer than any message of ours, so only a user's text is ever cut.
const LONGEST_LINE: usize = 2500;

pub fn print(text: &str) -> anyhow::Result<()> {
    print_while_read(text).map(drop)
}

/// The line that a command ends well with.
pub fn done(line: &str) -> anyhow::Result<u8> {
    print(&format!("{}\n", printable(line))).map(|()| 0)
}

/// False once nothing reads the output.
pub fn print_while_read(text: &str) -> anyhow::Result<bool> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            anyhow::bail!("cannot write the output: {error}")
        }
        written => Ok(written.is_ok()),
    }
}

/// A line on standard error.
pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// The log of a command that has none. True if there is such a record.
pub fn unwritten(record: Option<Record>) -> bool {
    let said = record.map(|it| {
        format!(
            "The outcome record of HelmRelease {} could not be written: {}",
            it.release,
            serde_json::json!(it)
        )
    });
    said.inspect(|line| note(&printable(line))).is_some()
}

pub fn warn(text: &str) {
    note(&format!("warning: {}", one_line(text)));
}

pub fn error(error: &anyhow::Error) {
    note(&format!("error: {}", one_line(&format!("{error:#}"))));
}

fn one_line(text: &str) -> String {
    printable(&clipped(&text.replace('\n', " "), LONGEST_LINE))
}

/// A clause, made to begin a sentence.
pub fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// An owner or a reason, which may be of any length, for a sentence.
pub fn brief(text: &str) -> String {
    clipped(text, 200)
}

/// A count on a terminal, which goes when it is dropped.
pub fn progress(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg}: {pos}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    ProgressBar::new_spinner().with_style(style).with_message(doing).with_finish(ProgressFinish::AndClear)
}

/// Asks on the terminal, and says so when the answer is no.
pub fn confirm(question: &str) -> anyhow::Result<bool> {
    anyhow::ensure!(io::stdin().is_terminal(), "there is no terminal to ask on: add --yes to go ahead");
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let is_yes = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    if !is_yes {
        note("Nothing was deleted.");
    }
    Ok(is_yes)
}

pub fn emit(format: Format, data: &impl Serialize, text: impl FnOnce() -> String) -> anyhow::Result<()> {
    print(&render(format, data, text)?)
}

impl PreviewFormat {
    pub fn emit(
        self,
        data: &impl Serialize,
        plain: impl FnOnce() -> String,
        markdown: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        match self {
            Self::Table => print(&plain()),
            Self::Json => emit(Format::Json, data, plain),
            Self::Yaml => emit(Format::Yaml, data, plain),
            Self::Markdown => print(&markdown()),
        }
    }
}

pub fn render(
    format: Format,
    data: &impl Serialize,
    text: impl FnOnce() -> String,
) -> anyhow::Result<String> {
    let json = || serde_json::to_string_pretty(data).map(|json| printable_json(&json) + "\n");
    Ok(match format {
        Format::Table => text(),
        Format::Json => json()?,
        Format::Yaml => match yaml_serde::to_string(data)? {
            yaml if printable_json(&yaml) == yaml => yaml,
            // The YAML writer lets marks that reorder text through. JSON is YAML too.
            _ => json()?,
        },
    })
}

/// An enum's variant, as JSON spells it.
pub fn word(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

/// Columns as kubectl lays them out. No rows give no text.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| if cell.is_empty() { "-".to_owned() } else { printable(&cell) }));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    if table.is_empty() { String::new() } else { table.trim_fmt() + "\n" }
}
