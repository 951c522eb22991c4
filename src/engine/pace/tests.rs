//! The queue in virtual time, against a provider that may differ from its documents.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::engine::headers::{announced_wait, write_headers};
use crate::engine::provider::{Decision, Provider};
use crate::formats::scenario::{self, Scenario};
use crate::model::attempt::{CallRef, KeyId};
use crate::model::workload::Traffic;

const START: Time = Time::from_nanos(1_800_000_012_345_678_901);
const OPERATIONS: &str = "[api.operations.get]\nkind = 'read'\n[api.operations.put]\nkind = 'write'\nmethod = 'PUT'\n";
const TWO_LIMITS: &str = "[api.limits.all]\nrate = '20/s'\n[api.limits.writes]\nrate = '10/2s'\nkinds = ['write']\n";

fn scenario(text: &str) -> Scenario {
    scenario::parse(&format!("duration = '1m'\n{text}\n{OPERATIONS}"), &[])
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn at(millis: u64) -> Time {
    START + Span::from_millis(millis)
}

enum SimulatedEvent {
    Arrives(Request, bool),
    /// A key by its token, which is also its number at the provider.
    Calls(u32),
    /// Somebody else uses the key.
    Bypasses(Request),
    Reaches(PacedCall, Time),
    Answers(PacedCall, Attempt, HeaderMap),
}

struct Rig {
    scheduler: Scheduler,
    truth: Policy,
    provider: Provider,
    one_way: Span,
    events: BTreeMap<(Time, u64), SimulatedEvent>,
    made: u64,
    tries: HashMap<Ticket, u32>,
    tokens: HashMap<Ticket, u32>,
    most_remembered: usize,
    /// Each attempt in the order of sending, and each request that was turned away, with the milliseconds so far.
    sent: Vec<(u64, PacedCall)>,
    turned_away: Vec<(u64, Admission)>,
    refusals: usize,
    succeeded: usize,
}

impl Rig {
    fn new(documented: &str, truth: &str, max_wait: &str) -> Self {
        let (documented, truth) = (scenario(documented), scenario(truth).policy);
        let streams = documented.workload.jobs.iter().filter_map(|job| match &job.traffic {
            Traffic::Stream(stream) => Some((stream, Vec::new())),
            Traffic::Batch(_) => None,
        });
        Self {
            scheduler: Scheduler::new(
                &documented.policy,
                &streams.collect::<Vec<_>>(),
                0,
                max_wait.parse().unwrap(),
                1,
            ),
            provider: Provider::new(&truth, 1),
            truth,
            one_way: Span::from_millis(1),
            events: BTreeMap::new(),
            made: 0,
            tries: HashMap::default(),
            tokens: HashMap::default(),
            most_remembered: 0,
            sent: Vec::new(),
            turned_away: Vec::new(),
            refusals: 0,
            succeeded: 0,
        }
    }

    fn truthful(text: &str) -> Self {
        Self::new(text, text, "24h")
    }

    fn request(&self, key: u32, operation: &str) -> Request {
        Request::new(Caller::alone(KeyId(key)), self.truth.operation_named(operation))
    }

    fn as_served(&self, call: &PacedCall) -> Request {
        self.tokens.get(&call.ticket).map_or(call.request, |&token| self.request(token, "put"))
    }

    /// One request on each of `count` new keys, a hundred a second.
    fn pass_by(&mut self, count: u32) -> &mut Self {
        (0..count).for_each(|token| self.set(at(u64::from(token) * 10), SimulatedEvent::Calls(token + 1)));
        self
    }

    fn set(&mut self, time: Time, event: SimulatedEvent) {
        self.made += 1;
        self.events.insert((time, self.made), event);
    }

    fn offer(&mut self, millis: u64, operation: &str, calls: usize) -> &mut Self {
        (0..calls).for_each(|_| self.set(at(millis), SimulatedEvent::Arrives(self.request(0, operation), true)));
        self
    }

    fn told(&mut self, now: Time, call: PacedCall, admission: Admission) {
        let millis = (now - START).micros() / 1000;
        if admission == Admission::Go {
            self.sent.push((millis, call));
            self.set(now + self.one_way, SimulatedEvent::Reaches(call, now));
        } else {
            self.turned_away.push((millis, admission));
        }
    }

    fn happen(&mut self, now: Time, event: SimulatedEvent) {
        match event {
            SimulatedEvent::Arrives(request, is_batch) => {
                if let (call, Some(admission)) = self.scheduler.arrive(now, request, is_batch) {
                    self.told(now, call, admission);
                }
            }
            SimulatedEvent::Calls(token) => {
                self.scheduler.forget_idle(now);
                self.most_remembered = self.most_remembered.max(self.scheduler.remembered());
                let key = self.scheduler.keys.of(token.into()).unwrap();
                self.tokens.insert(Ticket { is_batch: true, number: self.scheduler.tickets + 1 }, token);
                self.happen(now, SimulatedEvent::Arrives(self.request(key.0, "put"), true));
            }
            SimulatedEvent::Bypasses(request) => drop(self.provider.decide(now, request, false)),
            SimulatedEvent::Reaches(call, sent) => {
                let request = self.as_served(&call);
                let (decision, mut headers) = (self.provider.decide(now, request, false), HeaderMap::new());
                let refused = if let Decision::Refused(refused) = decision { Some(refused) } else { None };
                write_headers(&mut headers, &self.truth, self.provider.limiter(), now, request, refused);
                let tries = self.tries.entry(call.ticket).or_default();
                *tries += 1;
                let attempt = Attempt {
                    answered: now + self.one_way,
                    call: Some(CallRef { id: call.ticket.number, attempt: *tries, certain: true }),
                    wait: announced_wait(&headers, now, &self.truth.wire),
                    ..Attempt::new(sent, call.request.caller, decision.outcome())
                };
                self.set(attempt.answered, SimulatedEvent::Answers(call, attempt, headers));
            }
            SimulatedEvent::Answers(call, attempt, headers) => {
                self.scheduler.answered(&call, &attempt, Some(&headers));
                self.scheduler.ended(now, &call, attempt.outcome);
                if attempt.outcome == Outcome::Refused {
                    self.refusals += 1;
                    let _ = self.scheduler.retry(call, &attempt);
                } else {
                    self.succeeded += 1;
                    self.provider.answered(self.as_served(&call));
                }
            }
        }
    }

    fn run_until(&mut self, end: Time) -> &mut Self {
        for _ in 0..5_000_000 {
            let next = self.events.keys().next().map_or(Time::NEVER, |&(time, _)| time);
            let now = next.min(self.scheduler.next_wake());
            if now >= end {
                return self;
            } else if let Some((_, event)) = (next == now).then(|| self.events.pop_first()).flatten() {
                self.happen(now, event);
            }
            while let Some((call, admission)) = self.scheduler.poll(now) {
                self.told(now, call, admission);
            }
        }
        panic!("the queue spins");
    }

    fn run(&mut self) -> &mut Self {
        self.run_until(Time::NEVER);
        let Scheduler { lanes, backlogs, gates, timers, ready, counts, .. } = &self.scheduler;
        assert_eq!([lanes.len(), backlogs.len(), gates.len(), timers.len(), ready.len(), counts[0], counts[1]], [0; 7]);
        self
    }

    fn last_ms(&self, operation: &str) -> u64 {
        let operation = self.truth.operation_named(operation);
        self.sent
            .iter()
            .filter(|(_, call)| call.request.operation == operation)
            .map(|&(millis, _)| millis)
            .max()
            .unwrap()
    }
}

#[test]
fn a_full_budget_of_writes_does_not_hold_reads_up() {
    let mut rig = Rig::truthful(TWO_LIMITS);
    rig.offer(0, "put", 100).offer(500, "get", 10).run();
    assert_eq!((rig.refusals, rig.succeeded, rig.last_ms("get"), rig.last_ms("put") / 100), (0, 110, 500, 180));
}

#[test]
fn cheap_requests_do_not_starve_a_dear_one() {
    let limits = "[api.limits.points]\nrate = '10/s'\nalgorithm = 'token-bucket'\ncost = { read = 1, write = 10, delete = 1 }\n\
                  [api.limits.writes]\nrate = '100/s'\nkinds = ['write']";
    let mut rig = Rig::truthful(limits);
    rig.offer(0, "get", 10).offer(5, "put", 1).offer(10, "get", 100).run();
    assert_eq!(rig.last_ms("put") / 100, 10);
}

#[test]
fn a_stream_never_waits_behind_a_batch_that_takes_the_rest() {
    for algorithm in ["sliding-log", "fixed-window", "token-bucket"] {
        let mut rig = Rig::truthful(&format!(
            "[api.limits.writes]\nrate = '60/min'\nalgorithm = '{algorithm}'\n[jobs.hook]\nrate = '20/min'\nmix = {{ put = 1 }}"
        ));
        (0..200).for_each(|turn| rig.set(at(700 + turn * 3000), SimulatedEvent::Arrives(rig.request(0, "put"), false)));
        rig.offer(0, "put", 400).run();
        let of_stream = rig.sent.iter().filter(|(_, call)| !call.ticket.is_batch);
        let longest = of_stream.map(|&(millis, call)| at(millis) - call.arrived).max().unwrap();
        assert!(longest < Span::from_millis(100) && rig.refusals == 0, "{algorithm}: {longest}");
        assert!(rig.last_ms("put") < 605_000, "{algorithm}: {}", rig.last_ms("put"));
    }
}

#[test]
fn offsets_steps_and_limits_on_some_requests_are_kept() {
    for (fields, last_put_s, last_get_s) in [
        ("algorithm = 'fixed-window'\noffset = '700ms'", 4, 10),
        ("algorithm = 'token-bucket'\nrefill = 'steps'\nburst = 30\noffset = '700ms'", 0, 6),
        ("methods = 'PUT'", 4, 0),
        ("operations = 'get'", 0, 4),
    ] {
        let mut rig = Rig::truthful(&format!("[api.limits.l]\nrate = '10/2s'\n{fields}"));
        rig.offer(0, "put", 30).offer(10, "get", 30).run();
        let ends = ["put", "get"].map(|operation| rig.last_ms(operation) / 1000);
        assert_eq!((rig.refusals, rig.succeeded, ends), (0, 60, [last_put_s, last_get_s]), "{fields}");
    }
}

#[test]
fn what_cannot_go_in_time_is_told_at_once_when_it_could() {
    let mut rig = Rig::new(TWO_LIMITS, TWO_LIMITS, "5s");
    rig.offer(0, "put", 10).offer(100, "put", 21).offer(200, "get", 5).run();
    let [(100, Admission::TooLate(wait))] = rig.turned_away[..] else { panic!("{:?}", rig.turned_away) };
    assert_eq!((wait.ceil_secs(), rig.succeeded), (6, 35));
}

#[test]
fn a_withdrawn_request_is_not_sent_and_its_turn_goes_to_the_next() {
    let mut rig = Rig::truthful("[api.limits.slow]\nrate = '1/s'");
    rig.offer(0, "put", 3).run_until(at(500));
    rig.scheduler.withdraw(Ticket { is_batch: true, number: 2 }).unwrap();
    assert!(rig.scheduler.poll(at(500)).is_none());
    let sent: Vec<_> = rig.run().sent.iter().map(|(millis, call)| (millis / 100, call.ticket.number)).collect();
    assert_eq!(sent, [(0, 1), (10, 3)]);
}

#[test]
fn at_the_close_each_waiting_request_is_told_its_own_wait() {
    let mut rig = Rig::truthful("[api.limits.slow]\nrate = '1/10s'");
    rig.offer(0, "put", 3).run_until(at(500)).scheduler.close();
    let told = std::iter::from_fn(|| rig.scheduler.poll(at(500))).map(|(_, admission)| match admission {
        Admission::NoPlace(wait) => wait.ceil_secs(),
        other => panic!("{other:?}"),
    });
    assert_eq!(told.collect::<Vec<_>>(), [20, 10]);
}

#[test]
fn the_queue_is_bounded_but_not_against_a_stream() {
    let mut rig = Rig::truthful("[api.limits.slow]\nrate = '1/s'");
    rig.offer(0, "put", Scheduler::MOST_WAITING + 3).run_until(at(10));
    assert!(matches!(rig.turned_away[..], [(0, Admission::NoPlace(_)), (0, Admission::NoPlace(_))]));
    assert_eq!(rig.scheduler.arrive(at(10), rig.request(0, "put"), false).1, None);
}

#[test]
fn a_refusal_pauses_its_key_alone_and_goes_first_afterwards() {
    let mut rig = Rig::new("[api.client]\njitter = '0s'", "[api.limits.hidden]\nrate = '2/3s'", "1m");
    rig.set(at(600), SimulatedEvent::Arrives(rig.request(1, "get"), true));
    rig.offer(0, "put", 2).offer(100, "put", 1).offer(500, "get", 1).run();
    let sent: Vec<_> = rig.sent.iter().map(|(millis, call)| (millis / 100, call.ticket.number)).collect();
    assert_eq!(sent, [(0, 1), (0, 2), (1, 3), (6, 5), (31, 3), (31, 4)]);
}

#[test]
fn after_a_restart_the_servers_count_is_followed() {
    for algorithm in ["sliding-log", "fixed-window", "token-bucket"] {
        for dialect in ["ratelimit", "draft-7", "draft-10", "x-ratelimit", "openai"] {
            let mut rig = Rig::truthful(&format!(
                "[api]\ndialect = '{dialect}'\n[api.limits.l]\nrate = '30/10s'\nalgorithm = '{algorithm}'"
            ));
            (0..25).for_each(|_| rig.set(at(0), SimulatedEvent::Bypasses(rig.request(0, "get"))));
            rig.offer(2000, "get", 60).run();
            assert_eq!((rig.refusals, rig.succeeded), (0, 60), "{algorithm}, {dialect}");
            assert!(rig.last_ms("get") < 23_500, "{algorithm}, {dialect}: {}", rig.last_ms("get"));
        }
    }
}

#[test]
fn a_steady_user_of_the_same_key_causes_few_refusals() {
    for algorithm in ["sliding-log", "fixed-window", "token-bucket"] {
        let mut rig = Rig::truthful(&format!(
            "[api]\ndialect = 'ratelimit'\n[api.limits.l]\nrate = '30/5s'\nalgorithm = '{algorithm}'"
        ));
        (10..400).for_each(|turn| rig.set(at(turn * 510), SimulatedEvent::Bypasses(rig.request(0, "get"))));
        rig.offer(0, "get", 600).run();
        assert!(rig.refusals <= 18 && rig.succeeded == 600, "{algorithm}: {} refusals", rig.refusals);
        assert!(rig.last_ms("get") < 165_000, "{algorithm}: {}", rig.last_ms("get"));
    }
}

#[test]
fn a_limit_that_only_the_headers_name_is_kept() {
    let truth = "[api]\ndialect = 'draft-7'\n[api.limits.l]\nrate = '10/2s'\nalgorithm = 'fixed-window'";
    let mut rig = Rig::new("[api.limits.l]\nrate = '50/s'", truth, "1h");
    rig.offer(0, "get", 100).run();
    assert_eq!((rig.refusals, rig.succeeded, rig.last_ms("get") / 1000), (0, 100, 18));
}

#[test]
fn a_server_that_runs_slow_is_followed_and_so_is_its_recovery() {
    for (algorithm, true_count, most_refusals) in
        [("token-bucket", 99, 12), ("token-bucket", 70, 80), ("fixed-window", 50, 150)]
    {
        let limit =
            |count| format!("[api]\ndialect = 'none'\n[api.limits.l]\nrate = '{count}/5s'\nalgorithm = '{algorithm}'");
        let mut rig = Rig::new(&limit(100), &limit(true_count), "1h");
        rig.offer(0, "get", 10_000).run_until(at(300_000));
        let (name, possible) = (format!("{algorithm} at {true_count}%"), true_count * 60);
        assert!(rig.refusals <= most_refusals, "{name}: {} refusals", rig.refusals);
        assert!(rig.succeeded * 100 >= possible * 85, "{name}: {} of {possible}", rig.succeeded);
        rig.provider = Provider::new(&scenario(&limit(100)).policy, 1);
        let before = rig.run_until(at(380_000)).succeeded;
        assert!(rig.run_until(at(400_000)).succeeded - before >= 395, "{name} did not recover");
    }
}

#[test]
fn keys_that_come_and_go_cost_nothing_once_their_budgets_are_whole() {
    let mut rig = Rig::truthful(TWO_LIMITS);
    assert_eq!(rig.pass_by(30_000).run().succeeded, 30_000);
    // The lasting numbers, and the keys and budgets of the last few seconds.
    assert!(rig.most_remembered < 2000, "{}", rig.most_remembered);
    rig.scheduler.forget_idle(at(400_000));
    assert_eq!((rig.scheduler.keys.len(), rig.scheduler.pacer.budget_count()), (1000, 0));
}

#[test]
fn a_key_is_not_forgotten_while_anything_holds_it_back() {
    let limit = |fields: &str| format!("[api.limits.l]\n{fields}");
    let (says_nothing, announces) = ("[api]\ndialect = 'retry-after'\n", "[api]\ndialect = 'draft-7'\n");
    let rates = ["sliding-log", "fixed-window", "token-bucket", "sliding-counter"]
        .map(|algorithm| limit(&format!("rate = '1/30s'\nalgorithm = '{algorithm}'")));
    let mut cases = rates.clone().map(|rate| (rate.clone(), rate, 1, 0)).to_vec();
    cases.extend([
        (limit("concurrent = 1"), limit("concurrent = 1"), 20_000, 0),
        // Only the headers tell of the limit, or only a refusal does.
        (String::new(), format!("{announces}{}", rates[0]), 1, 0),
        (says_nothing.to_owned(), format!("{says_nothing}{}", rates[0]), 1, 1),
    ]);
    for (documented, truth, one_way, refusals) in cases {
        let mut rig = Rig::new(&documented, &truth, "1h");
        rig.one_way = Span::from_millis(one_way);
        rig.set(at(15_000), SimulatedEvent::Calls(0));
        rig.set(at(22_000), SimulatedEvent::Calls(0));
        // The second gives up waiting, so that only what was spent or announced holds the key.
        rig.pass_by(4000).run_until(at(23_000));
        let waiting: Vec<_> = rig.scheduler.waiting.values().map(|queued| queued.call.ticket).collect();
        assert_eq!(waiting.into_iter().filter_map(|ticket| rig.scheduler.withdraw(ticket)).count(), 1, "{truth}");
        rig.set(at(39_000), SimulatedEvent::Calls(0));
        assert_eq!((rig.run().refusals, rig.succeeded), (refusals, 4002), "{truth}");
    }
}

#[test]
fn a_key_with_no_budget_of_its_own_keeps_its_number_while_it_waits_or_is_in_flight() {
    let mut rig = Rig::truthful("[api.limits.one]\nconcurrent = 1\nscope = 'everyone'");
    let numbers = |rig: &mut Rig| [2000, 2001, 2002].map(|token| rig.scheduler.keys.of(token).unwrap().0);
    assert!((0..2000).all(|token| rig.scheduler.keys.of(token).is_some()));
    for key in &numbers(&mut rig)[..2] {
        rig.scheduler.arrive(at(0), rig.request(*key, "put"), true);
    }
    rig.scheduler.forget_idle(at(1));
    assert_eq!(numbers(&mut rig), [2000, 2001, 2003]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn nothing_is_refused_or_lost_or_sent_out_of_order(
        algorithms in prop::array::uniform2(prop::sample::select(&["sliding-log", "fixed-window", "token-bucket", "sliding-counter"][..])),
        scope in prop::sample::select(&["key", "everyone"][..]),
        dialect in prop::sample::select(&["none", "ratelimit", "draft-10"][..]),
        (count, concurrent, one_way) in (3..20, 1..6, 0..400u64),
        calls in prop::collection::vec((0..8000u64, 0..3u32, any::<bool>(), any::<bool>()), 1..120),
    ) {
        let mut rig = Rig::truthful(&format!(
            "[api]\ndialect = '{dialect}'\n[api.limits.a]\nrate = '{count}/s'\nalgorithm = '{}'\nscope = '{scope}'\ncost = {{ read = 1, write = 3, delete = 1 }}\n\
             [api.limits.b]\nrate = '7/3s'\nalgorithm = '{}'\nkinds = ['write']\n[api.limits.c]\nconcurrent = {concurrent}\n\
             [jobs.hook]\nrate = '1/s'\nmix = {{ put = 1 }}", algorithms[0], algorithms[1]));
        rig.one_way = Span::from_millis(one_way);
        for &(millis, key, is_write, is_batch) in &calls {
            rig.set(at(millis), SimulatedEvent::Arrives(rig.request(key, if is_write { "put" } else { "get" }), is_batch));
        }
        rig.run();
        prop_assert_eq!((rig.refusals, rig.succeeded), (0, calls.len()));
        prop_assert!(rig.sent.iter().all(|&(millis, _)| millis < 3_600_000), "a request waited for its deadline");
        let mut last = HashMap::default();
        for (_, PacedCall { ticket, request, .. }) in &rig.sent {
            prop_assert!(last.insert((ticket.is_batch, request.caller, request.operation), *ticket) < Some(*ticket));
        }
    }
}
