//! A document as one HTML file that loads nothing, and that reads the same with scripts off.

use std::fmt::Write;

use indexmap::IndexMap;

use super::plot::{self, PlotSize};
use super::{escape, with_code};
use crate::formats::report::chart::Chart;
use crate::formats::report::document::{Block, Cell, Document, Entry, Medium, Table, Tone};
use crate::model::words::count;

/// A longer table folds the rest of its rows away.
const OPEN_ROWS: usize = 20;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:";

#[derive(Default)]
pub struct HtmlPage {
    pub html: String,
    /// Each chart and its SVG, under a name that is safe for a file.
    pub plots: IndexMap<String, (Chart, String)>,
}

pub fn page(document: &Document) -> anyhow::Result<HtmlPage> {
    let mut page = HtmlPage::default();
    page.head(document)?;
    page.top(document)?;
    let sections: Vec<_> = document.sections.iter().filter(|section| section.shows_in(Medium::Page)).collect();
    page.html.push_str("<nav aria-label=\"Contents\">");
    for (index, section) in sections.iter().enumerate() {
        writeln!(page.html, "<a href=\"#section-{index}\">{}</a>", escape(&section.title))?;
    }
    page.html.push_str("</nav>\n");
    for (index, section) in sections.iter().enumerate() {
        writeln!(page.html, "<section id=\"section-{index}\"><h2>{}</h2>", escape(&section.title))?;
        section.blocks(Medium::Page).try_for_each(|block| page.block(block))?;
        page.html.push_str("</section>\n");
    }
    writeln!(
        page.html,
        "<footer>A <b>call</b> is one thing that a job wants done, and an <b>attempt</b> is one HTTP request for it. \
         A <b>limit</b> is a rule of the API, and a <b>budget</b> is one counter under it, such as one key's. \
         <b>p99</b> is the time that 99% stayed within. Drawn by quotabench {}.</footer>\n</main>\n\
         <script>\n{}</script>\n</body>\n</html>",
        env!("CARGO_PKG_VERSION"),
        include_str!("page.js")
    )?;
    Ok(page)
}

const fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Good => "good",
        Tone::Warn => "warn",
        Tone::Bad => "bad",
        Tone::Muted => "muted",
    }
}

fn sentence(text: &str) -> String {
    with_code(text, escape, |code| format!("<code>{}</code>", escape(code)))
}

fn list(items: &[String]) -> String {
    format!("<ul>{}</ul>", items.iter().map(|item| format!("<li>{}</li>", sentence(item))).collect::<String>())
}

fn entry(entry: &Entry) -> String {
    format!(
        "<div class=\"entry\"><span class=\"badge {}\">{}</span><div><b>{}</b> <span>{}</span>{}</div></div>\n",
        class(entry.tone),
        escape(&entry.badge),
        escape(&entry.subject),
        sentence(&entry.remark),
        if entry.details.is_empty() { String::new() } else { list(&entry.details) }
    )
}

/// Some of a table's rows, under its header.
fn grid(table: &Table, rows: &[Vec<Cell>]) -> String {
    let sides: Vec<_> =
        (0..table.columns.len()).map(|column| if table.is_numeric(column) { "figure" } else { "words" }).collect();
    let heading = |(column, side): (&String, _)| format!("<th scope=\"col\" class=\"{side}\">{}</th>", escape(column));
    let cell = |(cell, side): (&Cell, _)| {
        let long = if cell.text.len() > 30 { " long" } else { "" };
        format!("<td class=\"{side} {}{long}\">{}</td>", class(cell.tone), escape(&cell.text))
    };
    let row = |row: &Vec<Cell>| format!("<tr>{}</tr>\n", row.iter().zip(&sides).map(cell).collect::<String>());
    format!(
        "<div class=\"scroll\" tabindex=\"0\"><table><thead><tr>{}</tr></thead><tbody>\n{}</tbody></table></div>",
        table.columns.iter().zip(&sides).map(heading).collect::<String>(),
        rows.iter().map(row).collect::<String>()
    )
}

fn table(table: &Table) -> String {
    match table.rows.split_at_checked(OPEN_ROWS) {
        Some((open, folded)) if folded.len() > 4 => format!(
            "{}<details><summary>{} more rows</summary>{}</details>",
            grid(table, open),
            count(folded.len() as u64),
            grid(table, folded)
        ),
        _ => grid(table, &table.rows),
    }
}

impl HtmlPage {
    fn head(&mut self, document: &Document) -> std::fmt::Result {
        writeln!(
            self.html,
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">\n<link rel=\"icon\" href=\"data:,\">\n\
             <title>{}: {}</title>\n<style>\n{}</style>\n</head>\n<body>\n<main>",
            escape(&document.headline.verdict),
            escape(&document.title),
            include_str!("page.css")
        )
    }

    fn top(&mut self, document: &Document) -> std::fmt::Result {
        let (out, headline) = (&mut self.html, &document.headline);
        let facts: Vec<_> = document.facts.iter().map(|fact| format!("<span>{}</span>", escape(fact))).collect();
        writeln!(out, "<header><h1>{}</h1><p>{}</p></header>", escape(&document.title), facts.join(" · "))?;
        for notice in &document.notices {
            writeln!(out, "<p class=\"notice\" role=\"note\">{}</p>", sentence(notice))?;
        }
        writeln!(
            out,
            "<div class=\"answer {tone}\"><span class=\"badge {tone}\">{}</span><p class=\"sentence\">{}</p>{}</div>",
            escape(&headline.verdict),
            sentence(&headline.sentence),
            headline.remarks().map(|remark| format!("<p>{}</p>", sentence(&remark))).collect::<String>(),
            tone = class(headline.tone),
        )?;
        out.push_str("<dl class=\"figures\">");
        for figure in &document.figures {
            let [label, value, note] = [&figure.label, &figure.value, &figure.note].map(|text| escape(text));
            writeln!(out, "<div><dt>{label}</dt><dd><b>{value}</b>{note}</dd></div>")?;
        }
        writeln!(out, "</dl>")
    }

    fn block(&mut self, block: &Block) -> anyhow::Result<()> {
        let html = match block {
            Block::Paragraph(text) => format!("<p>{}</p>", sentence(text)),
            Block::List(items) => list(items),
            Block::Preformatted(text) => {
                format!("<pre>{}</pre>", text.lines().map(escape).collect::<Vec<_>>().join("\n"))
            }
            Block::Table(rows) => table(rows),
            Block::Entries(entries) => entries.iter().map(entry).collect(),
            Block::Chart(chart) => self.figure(chart)?,
        };
        Ok(writeln!(self.html, "{html}")?)
    }

    /// A plot is drawn twice, since a wide one's text would be too small on a phone.
    fn figure(&mut self, chart: &Chart) -> anyhow::Result<String> {
        let (wide, narrow) = (plot::svg(chart, PlotSize::Wide)?, plot::svg(chart, PlotSize::Narrow)?);
        let caption = match chart.caption.as_str() {
            "" => String::new(),
            caption => format!("<figcaption>{}</figcaption>", sentence(caption)),
        };
        let html =
            format!("<figure><div class=\"wide\">{wide}</div><div class=\"narrow\">{narrow}</div>{caption}</figure>");
        self.plots.insert(self.unused_name(&chart.name), (chart.clone(), wide));
        Ok(html)
    }

    /// Lower case only, for file systems that ignore case.
    fn unused_name(&self, name: &str) -> String {
        let stem = crate::model::words::slug(name, |letter| letter.is_ascii_alphanumeric(), 60);
        let stem = if stem.is_empty() { "plot".to_owned() } else { stem };
        let mut unused = stem.clone();
        for number in 2.. {
            if !self.plots.contains_key(&unused) {
                break;
            }
            unused = format!("{stem}-{number}");
        }
        unused
    }
}
