//! A document as GitHub-flavoured Markdown, short enough for a pull request.

use super::{first, with_code};
use crate::formats::report::document::{Block, Cell, Document, Entry, Medium, Table, Tone};
use crate::model::words::{clipped, printable};

const MOST_ROWS: usize = 40;

pub fn markdown(document: &Document) -> String {
    let headline = &document.headline;
    let mut parts = vec![format!("## {}: {}", escape(&headline.verdict), escape(&document.title))];
    parts.extend([headline.sentence.clone()].into_iter().chain(headline.remarks()).map(|text| sentence(&text)));
    parts.extend(document.notices.iter().map(|notice| format!("> {}", sentence(notice))));
    for section in document.sections.iter().filter(|section| section.shows_in(Medium::Terminal)) {
        parts.push(format!("### {}", escape(&section.title)));
        parts.extend(section.blocks(Medium::Terminal).map(block));
    }
    parts.push(format!("<sub>{}</sub>", escape(&document.facts.join(" · "))));
    parts.join("\n\n") + "\n"
}

/// Text that makes no markup, link or mention within a line.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text).chars() {
        match letter {
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => escaped.extend(['\\', letter]),
            // A backslash does not stop GitHub from notifying `@name` or linking `#12`; a word joiner does.
            '@' | '#' => escaped.extend(['\\', letter, '\u{2060}']),
            _ => escaped.push(letter),
        }
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

/// Text for the start of a line, where a dash or a number could begin a list.
fn sentence(text: &str) -> String {
    let line = with_code(printable(text).trim(), escape, |code| format!("`{code}`"));
    let (digits, rest) = line.split_at(line.bytes().take_while(u8::is_ascii_digit).count());
    let is_marker = match digits {
        "" => rest.starts_with(['-', '+', '=']),
        _ => matches!(rest.split(' ').next(), Some("." | ")")),
    };
    if is_marker { format!("{digits}\\{rest}") } else { line }
}

fn block(block: &Block) -> String {
    let (lines, rest): (Vec<String>, _) = match block {
        Block::Paragraph(text) => (vec![sentence(text)], None),
        Block::Preformatted(text) => {
            let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
            let fence = "`".repeat(longest_run.max(2) + 1);
            ([format!("{fence}text")].into_iter().chain(text.lines().map(printable)).chain([fence]).collect(), None)
        }
        Block::List(items) => {
            let (shown, rest) = first(items, MOST_ROWS);
            (shown.iter().map(|item| format!("- {}", sentence(item))).collect(), rest)
        }
        Block::Entries(entries) => {
            let (shown, rest) = first(entries, MOST_ROWS);
            (shown.iter().map(entry).collect(), rest)
        }
        Block::Table(whole) => (table(whole), first(&whole.rows, MOST_ROWS).1),
        Block::Chart(_) => (Vec::new(), None),
    };
    lines.join("\n") + &rest.map(|rest| format!("\n\n{rest}")).unwrap_or_default()
}

fn entry(entry: &Entry) -> String {
    let remark = if entry.remark.is_empty() { String::new() } else { format!(": {}", sentence(&entry.remark)) };
    let details: String = entry.details.iter().map(|detail| format!("\n  - {}", sentence(detail))).collect();
    format!("- **{}** {}{remark}{details}", escape(&entry.badge), escape(&entry.subject))
}

fn table(table: &Table) -> Vec<String> {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let cell = |cell: &Cell| match escape(clipped(&cell.text, 240).trim()) {
        text if cell.tone == Tone::Bad && !text.is_empty() => format!("**{text}**"),
        text => text,
    };
    let rule = (0..table.columns.len()).map(|column| if table.is_numeric(column) { "--:" } else { "---" }.to_owned());
    let head = [table.columns.iter().map(|column| escape(column)).collect(), rule.collect()];
    let rows = first(&table.rows, MOST_ROWS).0.iter().map(|row| row.iter().map(cell).collect());
    head.into_iter().chain(rows).map(line).collect()
}
