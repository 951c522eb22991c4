//! `quotabench run`.

use super::exit::Exit;
use super::output::{Output, ScenarioArgs};
use crate::cli::network::{AllowArgs, ConnectArgs, MetricsArgs, target};
use crate::commands::run::{RunOptions, Shard};
use crate::engine::client::Cap;
use crate::model::failure::Failure;
use crate::model::time::Time;
use crate::net::signals::Interrupt;

/// Send a scenario's traffic, to an embedded mock or a real target, and judge the run
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  quotabench run partner-burst
  quotabench run sync.toml --set api.limits.writes.rate=120/min
  quotabench run sync.toml --target https://api.example.test --allow write --cap write=50
  quotabench run fleet.toml --target https://api.example.test --shard 0/3 --start-at 2027-01-31T02:00:00Z")]
pub struct RunArgs {
    #[command(flatten)]
    scenario: ScenarioArgs,
    #[command(flatten)]
    traffic: TrafficArgs,
    /// Send only this part of the keys, counted from 0; `report` merges the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Start at this time, so that shards line up
    #[arg(long, value_name = "TIME")]
    start_at: Option<Time>,
    /// Threads that send [default: as many as the rate needs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    workers: Option<u32>,
    #[command(flatten)]
    watch: MetricsArgs,
    #[command(flatten)]
    output: Output,
}

/// Where traffic goes, and what it may do there.
#[derive(clap::Args, Debug)]
#[command(mut_arg("http", |flag| flag.requires("target")), mut_arg("ca", |flag| flag.requires("target")))]
pub struct TrafficArgs {
    /// The base URL of a real API, in place of the embedded mock
    #[arg(long, value_name = "URL")]
    pub target: Option<String>,
    #[command(flatten)]
    allow: AllowArgs,
    /// Start at most this many calls, of any kind or of one, as in 500 or write=20; each shard has its own count
    #[arg(long, value_name = "[KIND=]N", value_delimiter = ',')]
    pub cap: Vec<Cap>,
    #[command(flatten)]
    connect: ConnectArgs,
}

impl TrafficArgs {
    pub fn options(&self) -> Result<RunOptions, Failure> {
        let (target, caps) = (self.target.as_deref().map(target).transpose()?, self.cap.clone());
        Ok(RunOptions {
            target,
            consent: self.allow.consent(),
            caps,
            connect: self.connect.options()?,
            ..RunOptions::default()
        })
    }
}

pub async fn run(args: RunArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let (scenario, RunArgs { shard, start_at, workers, .. }) = (args.scenario.load()?, &args);
    scenario.check_sendable().map_err(Failure::bad_input)?;
    let options = RunOptions {
        shard: *shard,
        start_at: *start_at,
        workers: *workers,
        metrics: args.watch.metrics,
        ..args.traffic.options()?
    };
    let session = args.output.begin(&scenario.name, interrupt)?;
    session.deliver(crate::commands::run::run(scenario, options, &session.invocation).await?)
}
