//! Reports, drawn from a [`Summary`] alone.
//!
//! A summary becomes one [`Document`], which [`render`] turns into terminal text, Markdown or a page with plots.

mod audit;
pub mod chart;
mod check;
mod checks;
pub mod compare;
pub mod document;
mod files;
mod fit;
mod junit;
mod overview;
mod pace;
mod plan;
mod plots;
mod probe;
pub mod render;
mod tables;
#[cfg(test)]
mod tests;
mod timeline;

use std::path::Path;

use document::{Document, Section};
pub use files::{write_file, write_page};

use crate::model::summary::{Command, Summary};

/// What every command reports, led by the command's own answer.
fn document(summary: &Summary) -> Document {
    let mut document = overview::top(summary);
    document.sections.extend([checks::section(summary), overview::trouble(summary)]);
    // Most of a check's traffic is the drills' doing, and a probe is refused on purpose.
    document.sections.extend((summary.check.is_none() && summary.probe.is_none()).then(|| tables::in_brief(summary)));
    document.sections.push(Section::new("Warnings").list(&summary.warnings));
    document.sections.extend(plots::sections(summary));
    document.sections.extend(tables::sections(summary));
    document.sections.push(Section::new("Assumptions").page_only().list(&summary.assumptions));

    if summary.command == Command::Pace {
        pace::lead(&mut document, summary);
    }
    if let Some(plan) = &summary.plan {
        plan::lead(&mut document, summary, plan);
    }
    match (&summary.probe, &summary.fit) {
        (Some(probe), Some(fit)) => probe::lead(&mut document, summary, probe, fit),
        (None, Some(fit)) => document.sections.insert(0, fit::section(fit, false)),
        (_, None) => {}
    }
    if let Some(audit) = &summary.audit {
        audit::lead(&mut document, summary, audit);
    }
    if let Some(check) = &summary.check {
        check::lead(&mut document, summary, check);
    }
    document
}

/// Writes `summary.json`, `timeline.csv`, `junit.xml`, the plots and `report.html`.
///
/// `summary.json` comes first, since the rest can be drawn again from it. No file is left half written.
pub fn write_all(summary: &Summary, folder: &Path, png: bool) -> anyhow::Result<()> {
    write_file(&folder.join("summary.json"), serde_json::to_string_pretty(summary)? + "\n")?;
    let document = document(summary);
    write_file(&folder.join("timeline.csv"), timeline::csv(summary)?)?;
    write_file(&folder.join("junit.xml"), junit::xml(summary, &document.headline)?)?;
    if let Some(plan) = &summary.plan {
        plan::write_files(summary, plan, folder)?;
    }
    write_page(&document, folder, "report.html", png)
}

/// The short summary for a terminal, with ANSI styles: print it through `anstream`.
pub fn text(summary: &Summary) -> String {
    render::terminal(&document(summary))
}

/// The short summary as GitHub-flavoured Markdown.
pub fn markdown(summary: &Summary) -> String {
    render::markdown(&document(summary))
}
