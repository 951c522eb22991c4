//! `quotabench probe`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use http::{HeaderName, Method};

use super::exit::Exit;
use super::output::{Output, note};
use crate::analysis::probe::Caps;
use crate::cli::network::{AllowArgs, ConnectArgs, target};
use crate::commands::probe::ProbeRequest;
use crate::model::failure::{Blame, Failure};
use crate::model::policy::{Auth, Signature, Wire};
use crate::model::time::Span;
use crate::model::words::counted;
use crate::net::client::Connector;
use crate::net::signals::Interrupt;
use crate::net::target::Target;

/// Find an unknown API's limits by experiment
///
/// It repeats one request in bursts and pauses until it is refused, fits limits to the answers, and
/// writes them to api.toml. Some vendors ban keys for repeated refusals: probe only where you may.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  quotabench probe https://api.example.test/v1/me --key-env API_KEY
  quotabench probe https://api.example.test/search --body '{\"q\":\"a\"}' --key-env API_KEY --key-header X-Api-Key
  quotabench probe https://api.example.test/v1/me --max-requests 2000 --max-refusals 200 --max-time 10m --yes")]
pub struct ProbeArgs {
    /// What to request. Choose something cheap that changes nothing
    url: String,
    /// Probe without asking first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    allow: AllowArgs,
    #[command(flatten)]
    request: RequestArgs,
    #[command(flatten)]
    caps: CapArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Request")]
struct RequestArgs {
    /// [default: GET, or POST with a body]
    #[arg(long, short = 'X', value_name = "M", value_parser = |text: &str| text.to_uppercase().parse::<Method>())]
    method: Option<Method>,
    /// The environment variable that holds the key, which is sent as a bearer token
    #[arg(long, value_name = "VAR")]
    key_env: Option<String>,
    /// Send the key as this header's whole value instead
    #[arg(long, value_name = "NAME", requires = "key_env")]
    key_header: Option<String>,
    /// Another header, as in "Accept: application/json"; repeat for more
    #[arg(long, short = 'H', value_name = "LINE")]
    header: Vec<String>,
    /// The body; JSON is sent as application/json
    #[arg(long, value_name = "TEXT")]
    body: Option<String>,
    /// A file that holds the body
    #[arg(long, value_name = "FILE", conflicts_with = "body")]
    body_file: Option<PathBuf>,
    /// The statuses that mean a refusal
    #[arg(long, value_name = "CODES", value_delimiter = ',', default_value = "429,503")]
    #[arg(value_parser = clap::value_parser!(u16).range(300..600))]
    status: Vec<u16>,
    #[command(flatten)]
    connect: ConnectArgs,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Caps")]
struct CapArgs {
    /// Send at most this many requests; about four times a limit's count is needed to find it
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    max_requests: u32,
    /// Draw at most this many refusals [default: --max-requests]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_refusals: Option<u32>,
    /// End within this time; a little over two windows are needed to find a limit
    #[arg(long, value_name = "DURATION", default_value = "3m")]
    max_time: Span,
}

impl RequestArgs {
    fn wire(&self) -> anyhow::Result<Wire> {
        let header = self.key_header.as_deref().map(str::parse::<HeaderName>).transpose();
        let header = header.map_err(|_| anyhow!("--key-header must be a header's name alone, such as X-Api-Key"))?;
        Ok(Wire {
            auth: header.map_or(Wire::default().auth, |header| Auth { header, prefix: String::new() }),
            refusals: self.status.iter().copied().map(Signature::status).collect(),
            finals: vec![Signature { body: Some("insufficient_quota".to_owned()), ..Signature::status(429) }],
            ..Wire::default()
        })
    }

    fn probe(&self, target: &Target, caps: Caps) -> anyhow::Result<ProbeRequest> {
        let body = match &self.body_file {
            Some(path) => Some(std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?),
            None => self.body.clone().map(String::into_bytes),
        };
        let method = self.method.clone().unwrap_or(if body.is_some() { Method::POST } else { Method::GET });
        let wire = self.wire()?;
        let key = self.key_env.as_deref().map(|variable| (variable, &wire.auth));
        let request = crate::commands::probe::request(target, method, &self.header, body.unwrap_or_default(), key)?;
        let connector = Connector::new(target, &self.connect.options()?)?;
        Ok(ProbeRequest { connector, request, wire, key_env: self.key_env.clone(), caps })
    }
}

impl CapArgs {
    fn caps(&self) -> anyhow::Result<Caps> {
        anyhow::ensure!((Span::SECOND..=Span::DAY).contains(&self.max_time), "--max-time must be from 1s to 24h");
        let refusals = self.max_refusals.unwrap_or(u32::MAX).min(self.max_requests);
        Ok(Caps { requests: self.max_requests, refusals, time: self.max_time })
    }
}

/// Says what is about to happen and, without `--yes`, asks.
fn confirm(is_given: bool, target: &Target, method: &Method, caps: Caps) -> anyhow::Result<()> {
    let requests = counted(caps.requests.into(), &format!("{method} request"));
    let refusals = counted(caps.refusals.into(), "refusal");
    note(format!("The probe sends up to {requests} to {target} within {}, and draws up to {refusals}.", caps.time));
    if is_given {
        return Ok(());
    }
    let changes = if method.is_safe() { "" } else { " Each request may change data there." };
    note(format!("Other programs on this key will be refused meanwhile, and some vendors ban for it.{changes}"));
    anyhow::ensure!(io::stdin().is_terminal(), "nothing was sent; pass --yes if you may probe this API");
    write!(io::stderr(), "Go on? [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was sent");
    Ok(())
}

pub async fn run(args: ProbeArgs, interrupt: &Interrupt) -> Result<Exit, Failure> {
    let (target, caps) = (target(&args.url)?, args.caps.caps().or_bad_input()?);
    let probe = args.request.probe(&target, caps).or_bad_input()?;
    probe.check_allowed(&args.allow.consent())?;
    confirm(args.yes, &target, probe.request.method(), caps).or_bad_input()?;
    let session = args.output.begin("probe", interrupt)?;
    session.deliver(crate::commands::probe::run(probe, &session.invocation).await?)
}
