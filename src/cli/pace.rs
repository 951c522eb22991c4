//! `quotabench pace`.

use super::exit::Exit;
use super::network::{ConnectArgs, MetricsArgs, TlsArgs, address, target};
use super::output::{Output, ScenarioArgs};
use crate::commands::pace::{Listen, PaceOptions};
use crate::model::failure::Failure;
use crate::model::time::Span;
use crate::net::signals::Interrupt;

/// Keep unchanged programs within an API's limits, as a proxy that holds each request until it fits
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  quotabench pace partner --upstream https://api.example.test --listen 127.0.0.1:8080
  quotabench pace jobs.toml --upstream https://api.example.test --listen webhook=8081 --listen sync=8082")]
pub struct PaceArgs {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// The API to pass requests on to
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// An address to serve on, once for each job; a job with a `rate` goes first, and its share is kept free
    #[arg(long, value_name = "[JOB=]ADDR", default_value = "127.0.0.1:0", value_parser = listen)]
    listen: Vec<Listen>,
    /// A request that cannot be sent within this time gets 429 and Retry-After
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = |text: &str| text.parse::<Span>().map_err(|error| error.to_string()))]
    max_wait: Span,
    #[command(flatten)]
    connect: ConnectArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    watch: MetricsArgs,
    #[command(flatten)]
    output: Output,
}

fn listen(text: &str) -> Result<Listen, &'static str> {
    let (job, place) = text.rsplit_once('=').map_or((None, text), |(job, place)| (Some(job.to_owned()), place));
    Ok(Listen { job, address: address(place)? })
}

pub async fn run(args: PaceArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let scenario = args.scenario.load_endless()?;
    let options = PaceOptions {
        upstream: target(&args.upstream)?,
        connect: args.connect.options()?,
        listen: args.listen,
        max_wait: args.max_wait,
        tls: args.tls.choice()?,
        metrics: args.watch.metrics,
    };
    let session = args.output.begin(&scenario.name, interrupt)?;
    session.deliver_whole(crate::commands::pace::run(&scenario, options, &session.invocation).await?)
}
