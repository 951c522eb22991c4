//! Runs a [`Prober`] against a real API, in real time.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use crate::analysis::probe::{ProbeStep, Prober};
use crate::engine::headers::{self, Hint};
use crate::formats::results::Recording;
use crate::model::attempt::{Attempt, Caller};
use crate::model::outcome::{Fault, Outcome};
use crate::model::policy::Wire;
use crate::model::time::{Span, Time};
use crate::net::client::{BodyLimits, HttpClient, Outgoing};
use crate::net::clock;

/// As a scenario's defaults.
const BODY: BodyLimits = BodyLimits { most: 16 << 20, keep: Wire::TELLING_BYTES };
const TIMEOUT: Span = Span::from_secs(30);
/// The loop turns at least this often, so a longer gap shows that the process stood still.
const HEARTBEAT: Span = Span::from_millis(100);

/// The one request that a probe repeats, and how to read its answers.
pub struct Driver {
    pub client: HttpClient,
    pub request: Outgoing,
    pub wire: Wire,
    /// Once cancelled, nothing more is sent and the attempts in flight are given up.
    pub interrupt: CancellationToken,
}

impl Driver {
    /// Probes to the end. Each attempt goes to `recording`, and `progress` sees the prober now and then.
    /// Gives the longest that this process stood still with an attempt in flight.
    pub async fn run(&self, prober: &mut Prober, recording: &mut Recording, progress: impl Fn(&Prober)) -> Span {
        let mut longest_pause = Span::ZERO;
        let (mut in_flight, mut flushed) = (FuturesUnordered::new(), clock::now());
        loop {
            if self.interrupt.is_cancelled() || recording.has_lost_results() {
                prober.interrupt();
            }
            let now = clock::now();
            let until = match prober.next(now) {
                ProbeStep::Done => return longest_pause,
                ProbeStep::Wait(until) => until.min(now + HEARTBEAT),
                ProbeStep::Send => {
                    in_flight.push(self.attempt(prober.deadline()));
                    now
                }
                ProbeStep::Think => {
                    recording.flush();
                    prober.think();
                    continue;
                }
            };
            if now >= flushed + Span::from_millis(250) {
                recording.flush();
                progress(prober);
                flushed = now;
            }
            let is_measuring = !in_flight.is_empty();
            tokio::select! {
                biased;
                Some((mut attempt, hints)) = in_flight.next() => {
                    prober.answered(attempt, &hints);
                    recording.observed(&mut attempt);
                }
                () = tokio::time::sleep_until(clock::instant(until)) => {}
                () = self.interrupt.cancelled(), if in_flight.is_empty() => {}
            }
            if is_measuring {
                longest_pause = longest_pause.max(clock::now() - now);
            }
        }
    }

    async fn attempt(&self, deadline: Time) -> (Attempt, Vec<Hint>) {
        let sent = clock::now();
        let answer = tokio::select! {
            biased;
            answer = self.client.exchange(&self.request, BODY, TIMEOUT) => answer,
            () = self.interrupt.cancelled() => Err(Fault::Cancelled),
            () = tokio::time::sleep_until(clock::instant(deadline)) => Err(Fault::Cancelled),
        };
        let answered = clock::now();
        let ended = |outcome| Attempt { answered, ..Attempt::new(sent, Caller::default(), outcome) };
        let answer = match answer {
            Ok(answer) => answer,
            Err(fault) => return (ended(Outcome::Error(fault)), Vec::new()),
        };
        let mut attempt = ended(Outcome::Success);
        headers::read_answer(&mut attempt, answer.status, &answer.headers, &answer.body, &self.wire);
        (attempt, headers::hints(&answer.headers, answered))
    }
}
