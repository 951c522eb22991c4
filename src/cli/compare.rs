//! `quotabench compare`.

use std::path::{Path, PathBuf};

use super::exit::Exit;
use super::output::Output;
use crate::analysis::compare::{CompareResult, RunComparison, compare};
use crate::formats::report::document::Document;
use crate::formats::report::{self, render, write_file, write_page};
use crate::formats::results::read_summary;
use crate::model::failure::{Blame, Failure};
use crate::net::signals::Interrupt;

/// Show what changed between two runs, and fail on a regression
#[derive(clap::Args, Debug)]
#[command(
    mut_arg("json", |json| json.help("Print compare.json, and nothing else, on standard output")),
    after_help = "The exit code is 0 with no regression, 1 with one, and 3 if the runs cannot tell.

Examples:
  quotabench compare reports/before reports/after
  quotabench compare baseline/summary.json results --tolerance 25%
  quotabench compare baseline/summary.json results --markdown > comment.md"
)]
pub struct CompareArgs {
    /// The run to compare against: its folder or its summary.json
    base: PathBuf,
    /// The run to judge
    new: PathBuf,
    /// How much worse a figure may get, even where noise cannot explain it
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = percent)]
    tolerance: f64,
    #[command(flatten)]
    output: Output,
    /// Print the comparison as Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

/// The sign is needed, since 0.5 could mean half or half a percent.
fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().strip_suffix('%').and_then(|number| number.trim().parse().ok());
    number.filter(|number| (0.0..=1e6).contains(number)).ok_or("write a percentage with its sign, as in 10%")
}

pub fn run(args: CompareArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let (base, new) = (read_summary(&args.base).or_bad_input()?, read_summary(&args.new).or_bad_input()?);
    let comparison = compare(&base, &new, args.tolerance);
    let document = report::compare::document(&comparison, &base, &new);
    let session = args.output.begin(&format!("compare {}", new.name), interrupt)?;
    let folder = &session.invocation.folder;
    let written = write(&comparison, &document, folder, args.output.png);
    let text = match &written {
        _ if args.markdown => render::markdown(&document),
        Ok(()) => format!("{}\nReport: {}", render::terminal(&document), folder.join("report.html").display()),
        Err(_) => render::terminal(&document),
    };
    args.output.show(&text, &comparison)?;
    written.or_blocked()?;
    Ok(match comparison.result {
        CompareResult::NoRegression => Exit::Held,
        CompareResult::Regression => Exit::Failed,
        CompareResult::Undecided => Exit::Undecided,
    })
}

fn write(comparison: &RunComparison, document: &Document, folder: &Path, png: bool) -> anyhow::Result<()> {
    write_file(&folder.join("compare.json"), serde_json::to_string_pretty(comparison)? + "\n")?;
    write_file(&folder.join("compare.md"), render::markdown(document))?;
    write_page(document, folder, "report.html", png)
}
