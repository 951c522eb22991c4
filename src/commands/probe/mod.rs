//! `probe`: finds a real API's limits by experiment.

mod driver;
mod request;

use driver::Driver;
pub use request::request;

use crate::analysis::probe::{Caps, Findings, Prober, api_toml};
use crate::analysis::stats::Recorder;
use crate::commands::Invocation;
use crate::formats::report::write_file;
use crate::formats::results::{Finished, Recording};
use crate::model::attempt::{Names, Vantage};
use crate::model::failure::{Blame, Failure};
use crate::model::policy::{Policy, Wire};
use crate::model::summary::{Command, Summary};
use crate::model::time::Span;
use crate::net::client::{Connector, HttpClient, Outgoing};
use crate::net::clock;
use crate::net::consent::{Consent, PossibleMethods};
use crate::net::target::Target;

/// A probe that is ready to be sent.
pub struct ProbeRequest {
    pub connector: Connector,
    pub request: Outgoing,
    pub wire: Wire,
    /// The variable that held the key.
    pub key_env: Option<String>,
    pub caps: Caps,
}

impl ProbeRequest {
    pub fn check_allowed(&self, consent: &Consent) -> Result<(), Failure> {
        consent.check([PossibleMethods::of(&self.request).effect()]).map_err(|needed| {
            Failure::bad_input(format!("a probe repeats its request, and this one changes data; choose a read or, if you mean it, pass --allow {needed}"))
        })
    }
}

pub async fn run(probe: ProbeRequest, invocation: &Invocation) -> Result<Finished, Failure> {
    let (ProbeRequest { connector, request, wire, key_env, caps }, start) = (probe, clock::now());
    let driver =
        Driver { client: HttpClient::new(connector), request, wire, interrupt: invocation.interrupt.stop.clone() };
    let recording = Recording::new(Some(&invocation.folder), &Policy::default(), names(), start, Vantage::CLIENT);
    let (mut recording, mut prober) = (recording.or_blocked()?, Prober::new(caps, start));
    let progress = |prober: &Prober| {
        let (sent, refused) = prober.spent();
        invocation.progress(format!("{sent} sent   {refused} refused   {}", prober.purpose().in_words()));
    };
    let longest_pause = driver.run(&mut prober, &mut recording, progress).await;

    let Finished { summary: recorded, lost } = recording.finish(Command::Probe, clock::now());
    let findings = prober.finish();
    let key = key_env.as_deref().map(|variable| (variable, &driver.wire.auth));
    let api_toml = api_toml(&findings, driver.request.method(), key);
    let written = api_toml.map_or(Ok(()), |text| write_file(&invocation.folder.join("api.toml"), text));
    let mut summary = summarise(recorded, findings, driver.client.target());
    summary.complete &= written.is_ok();
    if longest_pause >= Summary::TELLING_PAUSE {
        summary.paused_s = longest_pause.secs_f64();
    }
    Ok(Finished { summary, lost: lost.or(written.err()) })
}

fn names() -> Names {
    Names { jobs: vec!["probe".to_owned()], keys: vec!["main".to_owned()] }
}

/// The limits were not known while the attempts were recorded, so their use is counted now.
fn summarise(recorded: Summary, findings: Findings, target: &Target) -> Summary {
    let Findings { fitted, probe, stopped, mut attempts } = findings;
    let mut recount = Recorder::new(&fitted.policy.unwrap_or_default(), names(), recorded.started, Vantage::CLIENT);
    attempts.iter_mut().for_each(|attempt| recount.observed(attempt));
    let (recounted, _) = recount.finish(Command::Probe, recorded.started + Span::from_secs_f64(recorded.duration_s));
    Summary {
        name: format!("Limits of {}", target.authority()),
        target: Some(target.to_string()),
        stopped,
        // Drawing refusals is a probe's purpose, so its conduct is not judged.
        verdicts: Default::default(),
        limits: recounted.limits,
        timeline: recounted.timeline,
        fit: Some(fitted.summary),
        probe: Some(probe),
        ..recorded
    }
}
