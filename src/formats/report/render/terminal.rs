//! A document as a few lines of styled text.

use anstyle::{AnsiColor, Style};
use comfy_table::{CellAlignment, ColumnConstraint, ContentArrangement, presets};

use super::first;
use crate::formats::report::document::{Block, Document, Entry, Medium, Table, Tone};
use crate::model::words::{clipped, printable};

const WIDTH: usize = 100;
const MOST_ROWS: usize = 12;
const MOST_ITEMS: usize = 20;
const INDENT: &str = "  ";

pub fn terminal(document: &Document) -> String {
    let headline = &document.headline;
    let verdict = printable(&headline.verdict);
    let hang = " ".repeat(verdict.chars().count() + 2);
    let mut lines = vec![wrap(&headline.sentence, &format!("{}  ", paint(style(headline.tone), &verdict)), &hang)];
    lines.extend(headline.remarks().map(|remark| wrap(&remark, &hang, &hang)));
    let alert = format!("{} ", paint(style(Tone::Warn), "!"));
    lines.extend(document.notices.iter().map(|notice| wrap(notice, &alert, INDENT)));

    for section in document.sections.iter().filter(|section| section.shows_in(Medium::Terminal)) {
        lines.push(format!("\n{}", paint(Style::new().bold(), &printable(&section.title))));
        let blocks: Vec<_> = section.blocks(Medium::Terminal).map(|shown| block(shown).join("\n")).collect();
        lines.push(blocks.join("\n\n"));
    }
    lines.join("\n") + "\n"
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new().bold(),
        Tone::Good => AnsiColor::Green.on_default().bold(),
        Tone::Warn => AnsiColor::Yellow.on_default().bold(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
        Tone::Muted => Style::new().dimmed(),
    }
}

fn paint(style: Style, text: &str) -> String {
    format!("{style}{text}{style:#}")
}

/// Breaks only at spaces, so that a path, a flag or a URL can be copied whole.
fn wrap(text: &str, first_indent: &str, indent: &str) -> String {
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(first_indent)
        .subsequent_indent(indent)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit)
        .break_words(false);
    textwrap::fill(&printable(text), options)
}

fn block(block: &Block) -> Vec<String> {
    let (mut lines, rest): (Vec<String>, _) = match block {
        Block::Paragraph(text) => (vec![wrap(text, INDENT, INDENT)], None),
        Block::Preformatted(text) => (text.lines().map(|line| format!("{INDENT}{}", printable(line))).collect(), None),
        Block::List(items) => {
            let (shown, rest) = first(items, MOST_ITEMS);
            (shown.iter().map(|item| wrap(item, "  - ", "    ")).collect(), rest)
        }
        Block::Entries(all) => {
            let (shown, rest) = first(all, MOST_ITEMS);
            (entries(shown), rest)
        }
        Block::Table(whole) => (table(whole), first(&whole.rows, MOST_ROWS).1),
        Block::Chart(_) => (Vec::new(), None),
    };
    lines.extend(rest.map(|rest| format!("{INDENT}{}", paint(style(Tone::Muted), &rest))));
    lines
}

fn entries(entries: &[Entry]) -> Vec<String> {
    let width = entries.iter().map(|entry| entry.badge.chars().count()).max().unwrap_or(0);
    let hang = " ".repeat(INDENT.len() + width + 2);
    let mut lines = Vec::new();
    for entry in entries {
        let badge = paint(style(entry.tone), &format!("{:width$}", printable(&entry.badge)));
        let text = match entry.remark.as_str() {
            "" => entry.subject.clone(),
            remark => format!("{}: {remark}", entry.subject),
        };
        lines.push(wrap(&text, &format!("{INDENT}{badge}  "), &hang));
        lines.extend(entry.details.iter().map(|detail| wrap(detail, &format!("{hang}- "), &format!("{hang}  "))));
    }
    lines
}

fn table(table: &Table) -> Vec<String> {
    let mut grid = comfy_table::Table::new();
    grid.load_style(presets::NOTHING).set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH as u16);
    grid.set_header(table.columns.iter().map(|column| printable(column)));
    for row in first(&table.rows, MOST_ROWS).0 {
        let cells = row.iter().enumerate();
        grid.add_row(cells.map(|(column, cell)| clipped(&printable(&cell.text), if column == 0 { 48 } else { 240 })));
    }
    for column in grid.column_iter_mut() {
        column.set_padding((INDENT.len() as u16, 0));
        if table.is_numeric(column.index) {
            column.set_constraint(ColumnConstraint::ContentWidth).set_cell_alignment(CellAlignment::Right);
        }
    }
    let mut lines: Vec<_> = grid.lines().map(|line| line.trim_end().to_owned()).collect();
    if let Some(header) = lines.first_mut() {
        *header = paint(style(Tone::Muted), header);
    }
    lines
}
