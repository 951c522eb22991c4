//! `quotabench check`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;

use anyhow::Context;
use tiny_sort::stable::sort;

use super::exit::Exit;
use super::output::{Output, ScenarioArgs, note};
use crate::analysis::check::drill::NamedDrill;
use crate::cli::network::UpstreamArgs;
use crate::commands::check::CheckRequest;
use crate::formats::report;
use crate::formats::scenario::host_name;
use crate::model::check::{CheckOptions, ClockChoice, ExtraDrill};
use crate::model::failure::Failure;
use crate::model::summary::Summary;
use crate::model::time::Span;
use crate::net::signals::Interrupt;

/// Run a real client against the mock, provoke refusals and judge it
///
/// The command is run several times, each against a fresh mock. It finds the mock's URL in API_URL, and
/// keys in API_KEY and API_KEY_2. Exit code: 0 if every required rule held, 1 if one failed, 3 if that
/// could not be shown.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  quotabench check partner -- python sync.py
  quotabench check api.toml --parallel --drill date,dropped -- node sync.mjs
  quotabench check api.toml --host api.example.test -- ./sync
  quotabench check api.toml --upstream http://127.0.0.1:4010 --allow write -- ./sync")]
pub struct CheckArgs {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// Run drills side by side, if copies of the client do not get in each other's way
    #[arg(long)]
    parallel: bool,
    /// Also run these drills
    #[arg(long, value_name = "DRILLS", value_enum, value_delimiter = ',')]
    drill: Vec<ExtraDrill>,

    /// Run only this drill, as a failure's report names it
    #[arg(long, value_name = "DRILL:CALL:OPERATION")]
    only: Vec<NamedDrill>,
    /// Simulate this job of the scenario on the same budgets while the program runs
    #[arg(long, value_name = "JOB")]
    beside: Vec<String>,
    /// The most real time that an undisturbed run may take [default: 45s]
    #[arg(long, value_name = "DURATION", value_parser = length)]
    time_limit: Option<Span>,
    /// For a client that never ends by itself: watch it for this much of its own time, then stop it
    #[arg(long, value_name = "DURATION", value_parser = length)]
    run_for: Option<Span>,
    /// Send connections to this host to the mock, for a client that cannot be given a URL
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = host_name)]
    host: Vec<String>,
    /// Let the client reach this other name or address, such as its database
    #[arg(long, value_name = "HOST", value_delimiter = ',', value_parser = host_name)]
    pass_host: Vec<String>,
    /// Let the client reach every host, the real API included
    #[arg(long)]
    no_fence: bool,
    /// The client's clock [default: auto]
    #[arg(long, value_enum)]
    clock: Option<ClockChoice>,
    /// The client's program and arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    upstream: UpstreamArgs,
    #[command(flatten)]
    output: Output,
}

fn length(text: &str) -> Result<Span, String> {
    let length = text.parse::<Span>().map_err(|error| error.to_string())?;
    (Span::ZERO < length && length <= Span::DAY)
        .then_some(length)
        .ok_or("give a time above zero, and a day at most".to_owned())
}

impl CheckArgs {
    fn amend(&self, options: &mut CheckOptions) {
        options.drills.extend(&self.drill);
        sort(&mut options.drills);
        options.drills.dedup();
        options.time_limit = self.time_limit.unwrap_or(options.time_limit);
        options.run_for = self.run_for.or(options.run_for);
        options.hosts.extend_from_slice(&self.host);
        options.pass_hosts.extend_from_slice(&self.pass_host);
        options.clock = self.clock.unwrap_or(options.clock);
        options.fence &= !self.no_fence;
    }
}

pub async fn run(args: CheckArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let mut scenario = args.scenario.load_endless()?;
    args.amend(&mut scenario.check);
    let request = CheckRequest {
        command: args.command,
        is_parallel: args.parallel,
        only: args.only,
        beside: args.beside,
        arguments: std::env::args_os().skip(1).collect(),
        upstream: args.upstream.options()?,
    };
    let session = args.output.begin(&scenario.name, interrupt)?;
    let finished = crate::commands::check::run(scenario, request, &session.invocation).await?;
    if let Err(error) = add_to_step_summary(&finished.summary) {
        note(format!("warning: {error:#}"));
    }
    session.deliver(finished)
}

/// GitHub Actions shows this file on the job's page.
fn add_to_step_summary(summary: &Summary) -> anyhow::Result<()> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) else { return Ok(()) };
    let file = File::options().create(true).append(true).open(path);
    file.and_then(|mut file| writeln!(file, "{}", report::markdown(summary)))
        .context("cannot add to GITHUB_STEP_SUMMARY")
}
