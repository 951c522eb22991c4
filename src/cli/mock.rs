//! `quotabench mock`.

use std::net::SocketAddr;

use super::exit::Exit;
use super::output::{Output, ScenarioArgs};
use crate::cli::network::{MetricsArgs, TlsArgs, UpstreamArgs, address};
use crate::commands::mock::MockOptions;
use crate::model::failure::Failure;
use crate::net::signals::Interrupt;

/// Serve a scenario's API until interrupted, then judge the clients that called it
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  quotabench mock partner
  quotabench mock compudime --listen 127.0.0.1:8080 --set api.latency=200ms
  quotabench mock partner --set api.credits=100 --set api.faults.errors=2%
  quotabench mock api.toml --upstream http://127.0.0.1:4010 --allow write")]
pub struct MockArgs {
    #[command(flatten)]
    scenario: ScenarioArgs,
    /// The address to serve on; port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    watch: MetricsArgs,
    #[command(flatten)]
    upstream: UpstreamArgs,
    #[command(flatten)]
    output: Output,
}

pub async fn run(args: MockArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let (scenario, upstream) = (args.scenario.load_endless()?, args.upstream.options()?);
    let options = MockOptions { listen: args.listen, tls: args.tls.choice()?, metrics: args.watch.metrics, upstream };
    let session = args.output.begin(&scenario.name, interrupt)?;
    session.deliver_whole(crate::commands::mock::run(&scenario, options, &session.invocation).await?)
}
