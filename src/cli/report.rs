//! `quotabench report`.

use std::io;
use std::path::PathBuf;

use super::exit::Exit;
use super::output::{Output, note, print};
use crate::formats::report;
use crate::formats::results::{read_summary, summaries_in};
use crate::model::failure::{Blame, Failure};
use crate::model::summary::{Summary, merge};
use crate::net::signals::Interrupt;

/// Draw a saved run again, or merge the shards of one
#[derive(clap::Args, Debug)]
#[command(after_help = "The exit code is the run's own: 0 if all held, 1 if not, 3 if it is partial.

Examples:
  quotabench report reports/nightly-sync-20270131-020000 --png
  quotabench report shard-0 shard-1/summary.json --out whole
  kubectl logs -l job-name=fleet --tail=-1 --prefix | quotabench report -
  quotabench report results --markdown >> \"$GITHUB_STEP_SUMMARY\"")]
pub struct ReportArgs {
    /// A run's folder, its summary.json, or - for summaries among other lines on standard input
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    /// Print the summary as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

fn read(runs: &[PathBuf]) -> anyhow::Result<Summary> {
    let mut parts = Vec::new();
    for run in runs {
        if run.as_os_str() == "-" {
            let found = summaries_in(io::stdin().lock())?;
            found.skipped.iter().for_each(|why| note(format_args!("warning: {why}")));
            parts.extend(found.summaries);
        } else {
            parts.push(read_summary(run)?);
        }
    }
    Ok(merge(parts)?)
}

pub fn run(args: ReportArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let summary = read(&args.runs).or_bad_input()?;
    let session = args.output.begin(&summary.name, interrupt)?;
    if !args.markdown {
        return session.deliver_whole(summary.into());
    }
    print(report::markdown(&summary).trim_end())?;
    report::write_all(&summary, &session.invocation.folder, args.output.png).or_blocked()?;
    Ok(summary.conclusion().into())
}
