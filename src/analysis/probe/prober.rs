//! The probe as a state machine: answers and the time go in, and what to do next comes out. It keeps the caps.

use tiny_sort::stable::sort_by_key;

use super::advertised::Advertisements;
use super::design::Allowance;
use super::experiment::Experiment;
use super::slowdown::slowdown;
use super::strategy::Strategy;
use super::waits;
use crate::analysis::fit::{self, Fitted, Forecast};
use crate::engine::headers::Hint;
use crate::model::attempt::{Attempt, Vantage};
use crate::model::outcome::{Fault, Outcome};
use crate::model::summary::{ExperimentSummary, FitQuality, ProbeEnd, ProbeSummary, Purpose};
use crate::model::time::{Span, Time};

const MOST_FAILURES_IN_A_ROW: u32 = 8;
/// Kept back from the time cap for the last answers and the last fit: this share of it, up to this long.
const TIME_RESERVE: (f64, Span) = (0.05, Span::from_secs(3));

/// What a probe may use. Attempts in flight count as refusals until they are answered.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub requests: u32,
    pub refusals: u32,
    pub time: Span,
}

/// What the driver should do now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbeStep {
    Send,
    /// Until this time or the next answer, whichever comes first.
    Wait(Time),
    /// Call [`Prober::think`], which takes a moment. Nothing is in flight.
    Think,
    Done,
}

/// What a probe found.
#[derive(Clone, Debug)]
pub struct Findings {
    pub fitted: Fitted,
    pub probe: ProbeSummary,
    /// Why it could not go on, if it could not.
    pub stopped: Option<String>,
    /// In the order sent.
    pub attempts: Vec<Attempt>,
}

/// One probe, from its first request to its findings.
#[derive(Clone, Debug)]
pub struct Prober {
    caps: Caps,
    start: Time,
    strategy: Strategy,
    experiment: Experiment,
    /// The candidates that are left, once they have been worked out for the attempts so far.
    forecasts: Option<Vec<Forecast>>,
    attempts: Vec<Attempt>,
    in_flight: u32,
    refusals: u32,
    failures_in_a_row: u32,
    claims: Advertisements,
    log: Vec<ExperimentSummary>,
    ended: Option<ProbeEnd>,
    stopped: Option<String>,
}

impl Prober {
    pub fn new(caps: Caps, start: Time) -> Self {
        Self {
            caps,
            start,
            strategy: Strategy::new(),
            experiment: Experiment::new(Purpose::Greet, [start]),
            forecasts: None,
            attempts: Vec::new(),
            in_flight: 0,
            refusals: 0,
            failures_in_a_row: 0,
            claims: Advertisements::default(),
            log: vec![blank(Purpose::Greet)],
            ended: None,
            stopped: None,
        }
    }

    pub const fn purpose(&self) -> Purpose {
        self.experiment.purpose
    }

    /// The attempts sent and the refusals drawn so far.
    pub fn spent(&self) -> (u32, u32) {
        (self.attempts.len() as u32 + self.in_flight, self.refusals)
    }

    /// When the time cap runs out, even for attempts in flight.
    pub fn deadline(&self) -> Time {
        self.start + self.caps.time
    }

    fn left(&self, now: Time) -> Allowance {
        let until = self.deadline() - self.caps.time.scaled(TIME_RESERVE.0).min(TIME_RESERVE.1);
        Allowance { from: now, until, requests: self.caps.requests.saturating_sub(self.spent().0) as usize }
    }

    /// [`ProbeStep::Send`] counts the attempt as sent at `now`.
    pub fn next(&mut self, now: Time) -> ProbeStep {
        let left = self.left(now);
        let caps = [
            (left.requests == 0, ProbeEnd::RequestCap),
            (self.refusals >= self.caps.refusals, ProbeEnd::RefusalCap),
            (now >= left.until, ProbeEnd::TimeCap),
        ];
        self.ended = self.ended.or(caps.into_iter().find_map(|(is_reached, end)| is_reached.then_some(end)));
        match (self.ended, self.in_flight) {
            (Some(_), 0) => return ProbeStep::Done,
            (None, 0) if self.experiment.is_over() => return self.move_on(left),
            (Some(_), _) => return ProbeStep::Wait(Time::NEVER),
            (None, _) => {}
        }
        let could_be_refused = self.refusals + self.in_flight < self.caps.refusals;
        match self.experiment.next_at(self.in_flight as usize).filter(|_| could_be_refused) {
            Some(at) if at <= now => {
                self.experiment.sent(now);
                self.in_flight += 1;
                ProbeStep::Send
            }
            at => ProbeStep::Wait(at.unwrap_or(Time::NEVER).min(left.until)),
        }
    }

    fn move_on(&mut self, left: Allowance) -> ProbeStep {
        self.sort_attempts();
        let next = match (self.forecasts.take(), self.attempts.last()) {
            (Some(forecasts), _) => self.strategy.choose(&forecasts, left),
            (None, Some(last)) => match self.strategy.follow_up(&self.experiment, last, left) {
                None => return ProbeStep::Think,
                follow_up => follow_up,
            },
            (None, None) => None,
        };
        match next {
            Some(experiment) => {
                self.log.push(blank(experiment.purpose));
                self.experiment = experiment;
            }
            None if self.purpose() == Purpose::Recover && !self.experiment.is_cut_short() => {
                self.ended = Some(ProbeEnd::TimeCap)
            }
            None => self.ended = Some(ProbeEnd::Settled),
        }
        ProbeStep::Wait(left.from)
    }

    fn sort_attempts(&mut self) {
        sort_by_key(&mut self.attempts, |attempt| attempt.sent);
    }

    /// Fits the attempts so far.
    pub fn think(&mut self) {
        self.forecasts = Some(fit::forecasts(self.evidence(), &self.claims.seeds()));
    }

    /// Refusals before the first success were earned by traffic that the probe did not see.
    fn evidence(&self) -> &[Attempt] {
        &self.attempts[self.attempts.iter().position(|attempt| attempt.outcome == Outcome::Success).unwrap_or(0)..]
    }

    pub fn answered(&mut self, attempt: Attempt, hints: &[Hint]) {
        let refused = attempt.outcome == Outcome::Refused;
        // The end of a long queue is never reached in time, which is no fault of the request.
        let timed_out_in_queue =
            attempt.outcome == Outcome::Error(Fault::Timeout) && slowdown(&self.attempts).is_some();
        if timed_out_in_queue {
            self.ended.get_or_insert(ProbeEnd::Settled);
        }
        let failed = matches!(attempt.outcome, Outcome::Failed | Outcome::Error(_)) && !timed_out_in_queue;
        self.in_flight -= 1;
        self.refusals += u32::from(refused);
        self.failures_in_a_row = if failed { self.failures_in_a_row + 1 } else { 0 };
        self.claims.note(hints);
        if let Some(entry) = self.log.last_mut().filter(|_| refused || attempt.outcome == Outcome::Success) {
            self.experiment.answered(refused);
            let times = if refused { &mut entry.refused_s } else { &mut entry.admitted_s };
            times.push((attempt.sent - self.start).micros() as f64 / 1e6);
        }
        if let Some(why) = self
            .reason_to_stop(&attempt)
            .filter(|_| self.stopped.is_none() && self.ended != Some(ProbeEnd::Interrupted))
        {
            (self.ended, self.stopped) = (Some(ProbeEnd::Stopped), Some(why));
        }
        self.attempts.push(attempt);
    }

    fn reason_to_stop(&self, attempt: &Attempt) -> Option<String> {
        let (status, is_first) = (attempt.status.unwrap_or_default(), self.attempts.is_empty());
        let failure = match attempt.outcome {
            Outcome::Success | Outcome::Refused => return None,
            Outcome::Exhausted => {
                return Some(format!("the API says that the balance or quota is used up (status {status})"));
            }
            Outcome::Failed if status == 403 && !is_first => {
                return Some(
                    "the API began to answer 403, which may be a ban; if it refuses with 403, pass `--status 403`"
                        .to_owned(),
                );
            }
            Outcome::Failed if matches!(status, 401 | 403) => {
                return Some(format!(
                    "the API rejected the key with status {status}; check `--key-env` and `--key-header`"
                ));
            }
            Outcome::Failed => format!("status {status}; check the URL, `--method` and `--body`"),
            Outcome::Error(fault) => format!("no answer: {}", fault.explanation()),
        };
        let gave_up = self.failures_in_a_row >= MOST_FAILURES_IN_A_ROW;
        (is_first.then(|| format!("the first request got {failure}"))).or_else(|| {
            gave_up.then(|| format!("{MOST_FAILURES_IN_A_ROW} requests in a row failed, the last with {failure}"))
        })
    }

    /// Sends nothing more.
    pub fn interrupt(&mut self) {
        self.ended = Some(ProbeEnd::Interrupted);
    }

    /// The best fit so far, and the checks of what the API claimed.
    pub fn finish(mut self) -> Findings {
        self.sort_attempts();
        self.log.retain(|entry| !entry.admitted_s.is_empty() || !entry.refused_s.is_empty());
        let fitted = fit::fit(self.evidence(), &[], Vantage::CLIENT, &self.claims.seeds());
        let limits = fitted.summary.best.as_ref().map_or(&[][..], |best| &best.limits);
        let successes = self.evidence().iter().filter(|attempt| attempt.outcome == Outcome::Success).count() as u64;
        let probe = ProbeSummary {
            ended: self.ended.unwrap_or(ProbeEnd::Interrupted),
            at_least: (fitted.summary.quality == FitQuality::NoLimitSeen && successes > 0).then_some(successes),
            slowdown: slowdown(&self.attempts),
            advertised: self.claims.checked(limits, &self.attempts),
            retry_after: waits::check(
                &self.attempts,
                limits.len() != 1
                    || limits[0].concurrent.is_some()
                    || limits[0].counts_refused
                    || limits[0].block.is_some(),
            ),
            experiments: self.log,
        };
        Findings { fitted, probe, stopped: self.stopped, attempts: self.attempts }
    }
}

const fn blank(purpose: Purpose) -> ExperimentSummary {
    ExperimentSummary { purpose, admitted_s: Vec::new(), refused_s: Vec::new() }
}
