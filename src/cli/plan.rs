//! `quotabench plan`.

use std::path::PathBuf;

use super::exit::Exit;
use super::output::{Output, ScenarioArgs};
use crate::analysis::plan::{PlanOptions, Search, SweepValues};
use crate::commands::plan;
use crate::commands::plan::PlanRequest;
use crate::formats::logs;
use crate::model::failure::Failure;
use crate::model::time::{Span, Time};
use crate::net::signals::Interrupt;

/// Simulate a scenario, a log or a checked program offline: does it fit, which limit binds, and what to ask support for
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  quotabench plan partner-nightly-sync
  quotabench plan partner --from night.jsonl --scale 3 --deadline 15m
  quotabench plan sync.toml --set api.limits.writes.rate=120/min
  quotabench plan sync.toml --sweep api.limits.writes.rate=60/min..200/min
  quotabench plan sync.toml --sweep jobs.sync.order=sequence,parallel --seeds 100")]
pub struct PlanArgs {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// Take the jobs from a log, or from the folder of a saved check, mock or pace run. Repeat it for more logs
    #[arg(long, value_name = "LOG|RUN")]
    from: Vec<PathBuf>,
    /// Read this job of the log as a batch, which goes as fast as it is allowed until its work is done
    #[arg(long, value_name = "JOB", requires = "from")]
    batch: Vec<String>,
    /// Read this job of the log as a stream, whose calls arrive whatever happens
    #[arg(long, value_name = "JOB", requires = "from")]
    stream: Vec<String>,
    /// Plan N times the work, such as 3 or 1.5
    #[arg(long, value_name = "N", value_parser = percent)]
    scale: Option<u64>,
    /// How long each batch may take, such as 15m
    #[arg(long, value_name = "TIME")]
    deadline: Option<Span>,
    /// A saved check of the program, to back what the request to support says of it [default: that of --from]
    #[arg(long, value_name = "RUN")]
    evidence: Option<PathBuf>,
    /// Also try one field at several values: PATH=A,B,C or PATH=FROM..TO
    #[arg(long, value_name = "PATH=VALUES")]
    sweep: Option<SweepValues>,
    /// Seeds to try, from the scenario's own [default: 20, fewer for a large workload]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    seeds: Option<u32>,
    /// How hard to look for remedies and room to grow
    #[arg(long, value_enum, default_value_t)]
    search: SearchEffort,
    /// When the run starts, for limits that follow the clock or the calendar [default: as their windows open]
    #[arg(long, value_name = "TIME")]
    start_at: Option<Time>,
    /// Write every attempt to attempts.csv, not only the first million
    #[arg(long)]
    all_attempts: bool,
    #[command(flatten)]
    reading: logs::Options,
    #[command(flatten)]
    output: Output,
}

fn percent(factor: &str) -> Result<u64, &'static str> {
    let factor = factor.trim_end_matches(['x', '×']).parse().ok().filter(|factor| (0.01..=1e5).contains(factor));
    factor
        .map(|factor: f64| (factor * 100.0).round() as u64)
        .ok_or("give a number from 0.01 to 100000, such as 3 or 1.5")
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default)]
enum SearchEffort {
    /// Only say whether it fits
    Off,
    /// For up to a minute or so
    #[default]
    Bounded,
    /// To the end, however large the workload
    Full,
}

pub async fn run(args: PlanArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let search = match args.search {
        SearchEffort::Off => Search::Off,
        SearchEffort::Bounded => Search::Bounded,
        SearchEffort::Full => Search::Full,
    };
    let options = PlanOptions { seeds: args.seeds, start: args.start_at, search };
    let PlanArgs {
        batch: batches, stream: streams, from, reading, scale, deadline, evidence, sweep, all_attempts, ..
    } = args;
    let (scenario, overrides) = (args.scenario.scenario, args.scenario.overrides.set);
    let request = PlanRequest {
        scenario,
        overrides,
        from,
        reading,
        batches,
        streams,
        scale,
        deadline,
        evidence,
        sweep,
        options,
        all_attempts,
    };
    let checked = request.check()?;
    let session = args.output.begin(&checked.name, interrupt)?;
    session.deliver(plan::run(checked, &session.invocation).await?)
}
