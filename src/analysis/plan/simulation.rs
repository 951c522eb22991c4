//! The virtual-time driver: the client of `run` against the provider of the mock, with no sockets and no waiting.

use std::collections::VecDeque;

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

use crate::engine::client::{Client, Dispatch};
use crate::engine::provider::{Decision, Provider};
use crate::engine::share::Share;
use crate::model::attempt::{Attempt, CallEnd};
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::{Dialect, Policy};
use crate::model::time::{Span, Time};
use crate::model::workload::Workload;

/// What is done with a simulation's records.
pub trait Observer {
    /// Attempts come in the order that they were sent.
    fn attempt(&mut self, attempt: &mut Attempt);
    fn call_ended(&mut self, end: &CallEnd);
}

#[derive(Clone, Copy, Debug)]
struct Flight {
    dispatch: Dispatch,
    decision: Decision,
    answered: Time,
}

/// The statuses and waits of the mock's answers.
#[derive(Clone, Debug)]
struct Answering {
    /// By limit.
    refusal_statuses: Vec<u16>,
    exhausted_status: u16,
    /// What a client takes a refusal to ask when no header says.
    unannounced: Option<Wait>,
    times_out: bool,
}

impl Answering {
    fn new(policy: &Policy, workload: &Workload) -> Self {
        let answers = &policy.answers;
        let status = |name: &String| {
            let own = answers.by_limit.iter().find(|(limit, _)| limit == name).and_then(|(_, answer)| answer.status);
            own.or(answers.refusal.status).unwrap_or(policy.wire.status)
        };
        Self {
            refusal_statuses: policy.limits.iter().map(|limit| status(&limit.name)).collect(),
            exhausted_status: answers.exhausted.status.unwrap_or(402),
            unannounced: (policy.wire.dialect == Dialect::None)
                .then(|| policy.wire.default_wait.map_or(Wait::Absent, Wait::Implied)),
            times_out: policy.latency >= workload.timeout,
        }
    }

    fn attempt(&self, flight: &Flight) -> Attempt {
        let mut attempt = flight.dispatch.attempt(flight.answered, flight.decision.outcome());
        match flight.decision {
            Decision::Refused(refused) => {
                attempt.status = Some(self.refusal_statuses[refused.limit.index()]);
                attempt.limit = Some(refused.limit);
                attempt.wait = self.unannounced.unwrap_or(Wait::Standard(Span::from_secs(refused.wait.ceil_secs())));
            }
            _ if self.times_out => attempt.outcome = Outcome::Error(Fault::Timeout),
            Decision::Success => attempt.status = Some(200),
            Decision::Exhausted => attempt.status = Some(self.exhausted_status),
            Decision::ServerError => attempt.status = Some(500),
            Decision::Dropped => {}
        }
        attempt
    }
}

/// The client and its attempts in flight. Refusals are answered at once, and all else after the policy's latency.
#[derive(Clone, Debug)]
pub struct VirtualClient {
    pub client: Client,
    answering: Answering,
    answer_time: Span,
    /// Answers take up to this much longer, as the mock's do. If all took exactly as long, a client could fall into
    /// step with a sliding window and take each place in the very instant that it frees.
    unevenness: Span,
    /// The same for every seed, since it stands for no chance that matters.
    random: Pcg64Mcg,
    last_answer: Time,
    /// In the order sent, which is also that of the answers to come. A refusal waits here only to be recorded.
    flights: VecDeque<Flight>,
    pub now: Time,
    calls_ended: u64,
}

impl VirtualClient {
    pub fn new(policy: &Policy, workload: &Workload, start: Time) -> Self {
        Self {
            client: Client::new(policy, workload, &Share::default(), start),
            answering: Answering::new(policy, workload),
            answer_time: policy.latency.min(workload.timeout),
            unevenness: policy.latency.scaled(0.01).min(Span::from_millis(1)),
            random: Pcg64Mcg::new(1),
            last_answer: start,
            flights: VecDeque::new(),
            now: start,
            calls_ended: 0,
        }
    }

    /// Does what is due now, and says when more is. `None` once the run is over.
    pub fn step(&mut self, provider: &mut Provider, observer: &mut impl Observer) -> Option<Time> {
        self.deliver_answers(provider, observer);
        let was_refused = self.send(provider);
        self.report_ends(observer);
        let next_answer = self.flights.front().map_or(Time::NEVER, |flight| flight.answered);
        if was_refused || next_answer <= self.now {
            return Some(self.now);
        }
        let is_over = self.client.is_done() || self.client.is_out_of_time(self.now);
        (!is_over).then(|| next_answer.min(self.client.next_wake()))
    }

    /// Ends the run now, with no grace.
    pub fn stop(&mut self, observer: &mut impl Observer) {
        self.client.stop(self.now);
        for flight in self.flights.drain(..) {
            let mut attempt = self.answering.attempt(&flight);
            if attempt.outcome != Outcome::Refused {
                attempt = flight.dispatch.attempt(self.now, Outcome::Error(Fault::Cancelled));
                self.client.answered(&flight.dispatch, &attempt);
            }
            observer.attempt(&mut attempt);
        }
        self.report_ends(observer);
    }

    fn report_ends(&mut self, observer: &mut impl Observer) {
        for end in self.client.take_ended() {
            self.calls_ended += end.count;
            observer.call_ended(&end);
        }
    }

    fn deliver_answers(&mut self, provider: &mut Provider, observer: &mut impl Observer) {
        while let Some(flight) = self.flights.front().filter(|flight| flight.answered <= self.now) {
            let mut attempt = self.answering.attempt(flight);
            if attempt.outcome != Outcome::Refused {
                provider.answered(flight.dispatch.request());
                self.client.answered(&flight.dispatch, &attempt);
            }
            observer.attempt(&mut attempt);
            self.flights.pop_front();
        }
    }

    /// Sends all that is due, and says whether any of it was refused.
    /// As on a network, a burst is out before its first refusal is back.
    fn send(&mut self, provider: &mut Provider) -> bool {
        let (now, mut first_refusal) = (self.now, None);
        while let Some(dispatch) = self.client.poll(now) {
            let decision = provider.decide(now, dispatch.request(), false);
            let answered = if matches!(decision, Decision::Refused(_)) {
                first_refusal.get_or_insert(self.flights.len());
                now
            } else {
                let extra = Span::from_nanos(self.random.random_range(0..=self.unevenness.nanos()));
                self.last_answer = self.last_answer.max(now + self.answer_time + extra);
                self.last_answer
            };
            self.flights.push_back(Flight { dispatch, decision, answered });
        }
        let Some(first) = first_refusal else { return false };
        for flight in self.flights.range(first..).filter(|flight| matches!(flight.decision, Decision::Refused(_))) {
            self.client.answered(&flight.dispatch, &self.answering.attempt(flight));
        }
        true
    }
}

/// One run of a workload, against an API of its own.
#[derive(Clone, Debug)]
pub struct Simulation {
    sender: VirtualClient,
    provider: Provider,
    horizon: Time,
    was_cut_off: bool,
}

impl Simulation {
    /// Work that is left at `horizon` is cut off.
    pub fn new(policy: &Policy, workload: &Workload, start: Time, horizon: Time) -> Self {
        let (sender, provider) = (VirtualClient::new(policy, workload, start), Provider::new(policy, workload.seed));
        Self { sender, provider, horizon, was_cut_off: false }
    }

    pub const fn client(&self) -> &Client {
        &self.sender.client
    }

    pub const fn now(&self) -> Time {
        self.sender.now
    }

    pub const fn calls_ended(&self) -> u64 {
        self.sender.calls_ended
    }

    pub const fn credits_spent(&self) -> u64 {
        self.provider.credits_spent()
    }

    /// Whether it reached its horizon with work left.
    pub const fn was_cut_off(&self) -> bool {
        self.was_cut_off
    }

    /// Goes through at most `instants` more instants, and says whether the run is over.
    pub fn advance(&mut self, instants: u32, observer: &mut impl Observer) -> bool {
        for _ in 0..instants {
            match self.sender.step(&mut self.provider, observer) {
                Some(next) if next < self.horizon => self.sender.now = next,
                next => {
                    self.was_cut_off = next.is_some();
                    self.stop(observer);
                    return true;
                }
            }
        }
        false
    }

    /// Ends the run now, with no grace.
    pub fn stop(&mut self, observer: &mut impl Observer) {
        self.sender.stop(observer);
    }
}
