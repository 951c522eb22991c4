//! The mock as one run of the program meets it: the script stands between each request and its answer.

use core::net::Ipv4Addr;
use std::rc::Rc;

use http::header::RETRY_AFTER;
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};

use super::context::CheckContext;
use super::drill::{Drill, DrillBounds};
use super::findings::ruled;
use super::keys::{Credential, KeyRing};
use super::projection::Projection;
use super::run::{Observed, RunPlan, RunPurpose};
use super::script::{Instruction, Script};
use crate::analysis::judge::Judge;
use crate::analysis::plan::Neighbours;
use crate::analysis::retries::drilled::{Baseline, Effect, ProgramRequest};
use crate::analysis::retries::{Linker, RequestPrint};
use crate::engine::headers;
use crate::engine::mock::{Api, Forced, Handled, Incoming};
use crate::model::attempt::{Attempt, Caller, Idempotency, Vantage};
use crate::model::content::{Content, FieldHints};
use crate::model::outcome::{Fault, Outcome, Wait};
use crate::model::policy::{Dialect, Kind, Rule};
use crate::model::summary::Verdict;
use crate::model::time::{Span, Time};

/// A value this close to the time of the run is taken for a reading of the clock.
const NEAR_NOW: Span = Span::from_secs(10);

const LOGIN_WORDS: [&str; 8] = ["token", "login", "signin", "auth", "oauth", "authenticate", "session", "sessions"];
/// A longer answer is data, whatever it mentions.
const LONGEST_LOGIN_ANSWER: usize = 8 << 10;

/// A request between its arrival and its answer.
pub struct Visit {
    /// When to decide on it.
    pub decide_at: Time,
    /// Once it is decided: when to answer.
    pub answer_at: Time,
    /// Its place under concurrency limits is taken.
    is_admitted: bool,
    is_login: bool,
    carries_key: bool,
    /// `None` for a request that is outside every limit and drill.
    scripted: Option<(Instruction, ProgramRequest, RequestPrint)>,
    attempt: Attempt,
}

impl Visit {
    fn drill(&self) -> Option<(Drill, u32)> {
        self.scripted.as_ref()?.0.drill
    }
}

pub struct DrilledApi {
    context: Rc<CheckContext>,
    pub api: Api,
    script: Script,
    keys: KeyRing,
    started: Time,
    linker: Linker,
    /// Only in the undisturbed run.
    judge: Option<Judge>,
    projection: Option<Projection>,
    neighbours: Option<Neighbours>,
    /// Their attempts, for the caller to take and record.
    pub neighbours_attempts: Vec<Attempt>,
    /// By key: the first request that did work with it, and that request's operation.
    first_use: [Option<(Time, usize)>; 2],
    /// The first write whose `Idempotency-Key` an earlier one had used.
    reused_key: Option<(Time, usize)>,
}

impl DrilledApi {
    pub(super) fn new(context: &Rc<CheckContext>, plan: &RunPlan, baseline: Rc<Baseline>, started: Time) -> Self {
        let CheckContext { policy, workload, options, .. } = &**context;
        let mut api = Api::new(policy, workload, &[], false);
        api.replays.volatile.clone_from(&options.volatile);
        if matches!(plan.purpose, RunPurpose::Again(_)) {
            // The ids in its answers then differ from the first run's, as they will after any drill.
            api.skip_serials(100_000);
        }
        let is_first = plan.purpose == RunPurpose::Undisturbed;
        Self {
            context: Rc::clone(context),
            api,
            script: Script::new(
                plan.purpose.clone(),
                baseline,
                DrillBounds::new(options, plan.is_virtual),
                options.run_for,
                started,
            ),
            keys: KeyRing::new(context.keys.clone()),
            started,
            linker: Linker::new(Vantage::SERVER),
            judge: is_first.then(|| Judge::new(policy, Vantage::SERVER)),
            projection: options.run_for.filter(|_| is_first).map(|watched| Projection::new(policy, watched)),
            neighbours: (is_first && !context.beside.is_empty()).then(|| context.neighbours(started).ok()).flatten(),
            neighbours_attempts: Vec::new(),
            first_use: [None; 2],
            reused_key: None,
        }
    }

    /// Follow with [`DrilledApi::decide`], and in any case with [`DrilledApi::leave`].
    pub fn arrive(&mut self, head: &Parts, body: &[u8], now: Time) -> Visit {
        let CheckContext { policy, options, mask, operations, unmatched, .. } = &*self.context;
        let (route, credential) = (self.api.route(head, body), self.keys.find(head, body));
        let listed = route.operation.map(|id| policy.operation(id));
        let path = head.uri.path().to_lowercase();
        let is_exempt = listed.is_some_and(|operation| operation.exempt);
        let sounds_like_login =
            path.split(|letter: char| !letter.is_ascii_alphabetic()).any(|word| LOGIN_WORDS.contains(&word));
        let carries_key = matches!(credential, Credential::Key(_));
        let is_login = carries_key && (is_exempt || sounds_like_login || listed.is_some_and(|one| one.login.is_some()));
        let idempotency = Idempotency::in_headers(&head.headers);
        let attempt = Attempt {
            operation: route.operation,
            idempotency,
            has_payload: Some(!body.is_empty()),
            ..Attempt::new(now, Caller::alone(credential.key()), Outcome::Error(Fault::Cancelled))
        };
        let mut visit = Visit {
            decide_at: now,
            answer_at: now,
            is_admitted: false,
            is_login,
            carries_key,
            scripted: None,
            attempt,
        };
        if is_exempt {
            return visit;
        }

        let clock = self.started - NEAR_NOW..now + NEAR_NOW;
        let content =
            Content::read(head, body, &FieldHints { identity: &options.identity, volatile: &options.volatile, clock });
        let operation = match route.operation {
            Some(id) => operations.borrow_mut().listed(id, policy),
            None => operations.borrow_mut().unlisted(head, content.route, mask),
        };
        if listed.is_none() && !route.is_catalog {
            unmatched.borrow_mut().note(|| self.context.operation_name(operation));
        }
        if credential != Credential::Unknown && !is_login {
            self.first_use[credential.key().index()].get_or_insert((now, operation));
        }
        let effect = effect(&head.method, listed.map(|listed| listed.kind), idempotency, sounds_like_login);
        let request = ProgramRequest { content, operation, effect, idempotency };
        let instruction = self.script.arrived(&request, attempt);
        visit.answer_at = instruction.not_before;
        // A late answer's call is applied at once.
        visit.decide_at =
            if matches!(instruction.drill, Some((Drill::LateAnswer, _))) { now } else { instruction.not_before };
        let target = head.uri.path_and_query().map_or("", |target| target.as_str());
        visit.scripted = Some((instruction, request, RequestPrint::of(head.method.as_str(), target, Some(body))));
        visit
    }

    /// The mock's own answer. Pass it, or the upstream's in its place, to [`DrilledApi::settle`].
    pub fn decide(&mut self, visit: &mut Visit, head: &Parts, body: &[u8], now: Time) -> Handled {
        // During a drill only the drill refuses, so that timing cannot change its course.
        let forced = match visit.drill() {
            None => (self.script.has_drills() && !self.context.has_upstream).then_some(Forced::Admit),
            Some((Drill::Balance, _)) => Some(Forced::Exhaust),
            Some((Drill::ServerError(_), _)) => Some(Forced::ServerError),
            Some((Drill::LateAnswer | Drill::Dropped, _)) => Some(Forced::Admit),
            Some((drill, earlier)) => Some(Forced::Refuse(drill.wait(earlier).max(Span::SECOND))),
        };
        if let Some(neighbours) = &mut self.neighbours {
            neighbours.advance(now, &mut self.api.provider, |attempt| self.neighbours_attempts.push(*attempt));
        }
        let incoming = Incoming { head, body, peer: Ipv4Addr::LOCALHOST.into() };
        let mut handled = self.api.handle_for(incoming, visit.attempt.caller, now, forced);
        visit.is_admitted =
            forced.is_none() && handled.attempt.is_some_and(|attempt| attempt.outcome != Outcome::Refused);
        if let Some((drill, _)) = visit.drill() {
            self.respell(drill, &mut handled, now);
        }
        handled
    }

    /// Takes the answer that the program is to get at `visit.answer_at`.
    pub fn settle(&mut self, visit: &mut Visit, handled: &mut Handled) {
        let Some(mut attempt) = handled.attempt else { return };
        let gives_token =
            |body: &[u8]| body.len() <= LONGEST_LOGIN_ANSWER && memchr::memmem::find(body, b"oken\"").is_some();
        if let Some(answer) = handled.response.as_ref().filter(|_| attempt.outcome == Outcome::Success)
            && (visit.is_login || (visit.carries_key && gives_token(answer.body())))
        {
            self.keys.logged_in(attempt.caller.key, answer);
        }
        if let Some((_, request, _)) = visit.scripted.as_ref().filter(|_| attempt.reuses_key) {
            self.reused_key.get_or_insert((visit.attempt.sent, request.operation));
        }
        if matches!(visit.drill(), Some((Drill::Dropped, _))) {
            (handled.response, attempt.status, attempt.outcome) = (None, None, Outcome::Error(Fault::Dropped));
        }
        visit.answer_at = visit.answer_at.max(attempt.answered);
        let Attempt { sent, idempotency, .. } = visit.attempt;
        visit.attempt =
            Attempt { sent, answered: visit.answer_at, drilled: visit.drill().is_some(), idempotency, ..attempt };
    }

    /// Ends a visit, as it is answered or its sender leaves. Gives its record, if it is one to keep.
    pub fn leave(&mut self, visit: &mut Visit, is_answered: bool, now: Time) -> Option<Attempt> {
        let mut attempt = visit.attempt;
        if visit.is_admitted {
            self.api.answered((&attempt).into());
        }
        if !is_answered {
            let (outcome, drilled) = (Outcome::Error(Fault::Timeout), visit.drill().is_some());
            attempt = Attempt { answered: now, outcome, status: None, wait: Wait::Absent, drilled, ..attempt };
        }
        let (instruction, request, look) = visit.scripted.take()?;
        self.linker.link(&mut attempt, look);
        self.script.answered(instruction, &request, attempt);
        self.judge.iter_mut().for_each(|judge| judge.observe(&attempt));
        self.projection.iter_mut().for_each(|projection| projection.observe(&attempt));
        Some(attempt)
    }

    /// Spells a forced answer as its drill has it.
    fn respell(&self, drill: Drill, handled: &mut Handled, now: Time) {
        let (Some(response), Some(attempt)) = (&mut handled.response, &mut handled.attempt) else { return };
        let (wire, wait) = (&self.context.policy.wire, drill.wait(0));
        let (text, announced) = match drill {
            Drill::ServerError(status) => {
                *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
                return attempt.status = Some(status);
            }
            Drill::Date(form) => {
                let until = Time::EPOCH + Span::from_secs((now + wait - Time::EPOCH).ceil_secs());
                (until.timestamp().strftime(form.pattern()).to_string(), Wait::Standard(until - now))
            }
            Drill::Fraction => (wait.secs_f64().to_string(), Wait::Nonstandard(wait)),
            Drill::Missing => {
                remove_waits(response.headers_mut());
                return attempt.wait = wire.default_wait.map_or(Wait::Absent, Wait::Implied);
            }
            // With no wait to obey, what the program waits is all its own backoff.
            _ if drill.refuses() && wire.dialect == Dialect::None => {
                return attempt.wait = Wait::Implied(wire.default_wait.unwrap_or_default());
            }
            _ => return,
        };
        // No other header may tell the wait in a form that the program can read.
        remove_waits(response.headers_mut());
        headers::replace(response.headers_mut(), RETRY_AFTER, &text);
        attempt.wait = announced;
    }

    pub fn ends_at(&self) -> Option<Time> {
        self.script.ends_at()
    }

    pub fn time_added(&self) -> Span {
        self.script.time_added()
    }

    /// `was_stopped` says that the program did not end by itself.
    pub fn finish(&mut self, was_stopped: bool, ended: Time) -> Observed {
        let (mut seen, policy, names) = (self.script.finish(), &self.context.policy, self.context.names());
        if let Some(neighbours) = self.neighbours.take() {
            seen.beside =
                neighbours.finish(ended, &mut self.api.provider, |attempt| self.neighbours_attempts.push(*attempt));
        }
        let judged = self.judge.take().map(|judge| judge.finish(&names, self.started)).unwrap_or_default();
        seen.findings.extend(judged.into_iter().filter(|(rule, finding)| match rule {
            Rule::Budget | Rule::ResumePace => true,
            Rule::RetryAfter | Rule::IdempotencyKey => finding.verdict == Verdict::Fail,
            _ => false,
        }));
        let is_within_budget = seen.findings.get(&Rule::Budget).is_some_and(|found| found.verdict == Verdict::Pass);
        let projected = self.projection.as_ref().filter(|_| was_stopped && is_within_budget);
        let mut rule = |rule, verdict, why: String| seen.findings.extend(ruled(policy, rule, verdict, &why));
        if let Some(why) = projected.and_then(|pace| pace.doubt(policy)) {
            rule(Rule::Budget, Verdict::Inconclusive, why);
        }
        if let [Some(_), Some((time, operation))] = self.first_use {
            let what = format!("used {} as well as {}", names.keys[1], names.keys[0]);
            rule(Rule::KeySpreading, Verdict::Fail, self.context.evidence(operation, time - self.started, &what));
        }
        if let Some((time, operation)) = self.reused_key {
            let what = "its Idempotency-Key had already been used for another write";
            rule(Rule::IdempotencyKey, Verdict::Fail, self.context.evidence(operation, time - self.started, what));
        }
        seen
    }
}

fn effect(method: &Method, listed: Option<Kind>, idempotency: Idempotency, sounds_like_login: bool) -> Effect {
    let is_unsafe_to_repeat = [Method::POST, Method::PATCH].contains(method);
    match listed.unwrap_or_else(|| Kind::implied_by(method)) {
        Kind::Write if is_unsafe_to_repeat => Effect::Once,
        Kind::Write | Kind::Delete => Effect::Repeatable,
        Kind::Read if listed.is_some() || !is_unsafe_to_repeat => Effect::Read,
        Kind::Read if idempotency.key().is_some() => Effect::Once,
        Kind::Read if sounds_like_login => Effect::Read,
        Kind::Read => Effect::Unknown,
    }
}

/// Leaves the headers that only count, since some APIs mark a refusal by those.
fn remove_waits(headers: &mut HeaderMap) {
    let tells_wait = |name: &&http::HeaderName| {
        let name = name.as_str();
        name.contains("retry") || name.contains("reset") || name == "ratelimit"
    };
    for name in headers.keys().filter(tells_wait).cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}
