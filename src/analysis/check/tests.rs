//! Whole checks of scripted programs, in virtual time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use Verdict::{Fail, Inconclusive, NotExercised, Pass};

use super::context::CheckContext;
use super::drilled_api::DrilledApi;
use super::run::{ProcessRecord, ProgramRun, RunEnd};
use super::schedule::Schedule;
use crate::model::policy::Rule;
use crate::model::summary::{Command, Conclusion, Summary, Verdict};
use crate::model::time::{Span, Time};

const TIMEOUT: Span = Span::from_secs(10);
const SCENARIO: &str = "[api.limits.minute]\nrate = '1000/min'\n[api.operations.list]\nkind = 'read'\n\
    [api.operations.create]\nkind = 'write'\nanswer = { body = '{\"id\":\"c_{{counter}}\"}' }\n\
    [api.operations.update]\nkind = 'write'\n\
    [api.operations.login]\nkind = 'read'\nexempt = true\nanswer = { body = '{\"access_token\":\"{{hex16}}\"}' }\n\
    [api.rules]\nkey-pause = 'require'\nbackoff-growth = 'require'\njitter = 'require'\nkey-spreading = 'require'\n";

/// What a program hears. With no answer, the status is 0.
#[derive(Clone, Debug, Default)]
struct Heard {
    status: u16,
    told: f64,
    body: serde_json::Value,
}

/// Why a program stops early.
enum Stop {
    Failure,
    /// The check has seen enough.
    Stopped,
}

type Done<T = ()> = Result<T, Stop>;
/// The sleep before a retry, from the announced wait, the number of the try and a random fraction.
type Sleep = fn(f64, i32, f64) -> f64;
const CORRECT: Sleep = |told, tries, random| told.max(2f64.powi(tries)) + random;
const DEAF: Sleep = |_, tries, random| 2f64.powi(tries) + random / 2.0;

/// The program's view of one run.
struct World<'a> {
    api: DrilledApi,
    now: Time,
    token: String,
    draws: &'a mut u64,
}

impl World<'_> {
    fn fresh(&mut self) -> u64 {
        *self.draws += 1;
        crate::model::hash::hash(*self.draws)
    }

    fn sleep(&mut self, secs: f64) {
        self.now += Span::from_secs_f64(secs);
    }

    fn send(&mut self, target: &str, body: &str, key: Option<u64>) -> Done<Heard> {
        self.sleep(0.002);
        if self.api.ends_at().is_some_and(|end| self.now >= end) {
            return Err(Stop::Stopped);
        }
        let request = http::Request::post(target).header("authorization", format!("Bearer {}", self.token));
        let head =
            key.iter().fold(request, |head, &key| head.header("idempotency-key", key)).body(()).unwrap().into_parts().0;
        let mut visit = self.api.arrive(&head, body.as_bytes(), self.now);
        let decide_at = visit.decide_at;
        let mut handled = self.api.decide(&mut visit, &head, body.as_bytes(), decide_at);
        self.api.settle(&mut visit, &mut handled);
        let is_answered = visit.answer_at <= self.now + TIMEOUT;
        self.now = visit.answer_at.min(self.now + TIMEOUT);
        self.api.leave(&mut visit, is_answered, self.now);
        Ok(handled.response.filter(|_| is_answered).map_or_else(Heard::default, |answer| Heard {
            status: answer.status().as_u16(),
            told: answer.headers().get("retry-after").and_then(|told| told.to_str().ok()?.parse().ok()).unwrap_or(0.0),
            body: serde_json::from_slice(answer.body()).unwrap_or_default(),
        }))
    }

    /// Five tries. Refusals and faults are retried.
    fn retrying(&mut self, sleep: Sleep, mut send: impl FnMut(&mut Self, i32) -> Done<Heard>) -> Done<Heard> {
        for tries in 0..5 {
            let heard = send(self, tries)?;
            match heard.status {
                200..300 => return Ok(heard),
                0 | 429 | 500.. => self.back_off(sleep, heard.told, tries),
                _ => break,
            }
        }
        Err(Stop::Failure)
    }

    fn back_off(&mut self, sleep: Sleep, told: f64, tries: i32) {
        let random = (self.fresh() % 1000) as f64 / 1000.0;
        self.sleep(sleep(told, tries, random));
    }

    fn read(&mut self, sleep: Sleep, body: &str) -> Done<Heard> {
        self.retrying(sleep, |world, _| world.send("/list", body, None))
    }

    fn write(&mut self, sleep: Sleep, target: &str, body: &str) -> Done<Heard> {
        let key = self.fresh();
        self.retrying(sleep, |world, _| world.send(target, body, Some(key)))
    }

    /// Three pages, and three contacts that are created and then updated by `update`.
    fn sync_with(&mut self, sleep: Sleep, update: impl Fn(&mut Self, &str) -> Done<Heard>) -> Done {
        (1..=3).try_for_each(|page| self.read(sleep, &format!("page={page}")).map(drop))?;
        (1..=3).try_for_each(|n| {
            let made = self.write(sleep, "/create", &format!("name=contact{n}"))?;
            update(self, &format!(r#"{{"id":{}}}"#, made.body["id"])).map(drop)
        })
    }

    fn sync(&mut self, sleep: Sleep) -> Done {
        self.sync_with(sleep, |world, body| world.write(sleep, "/update", body))
    }
}

fn check_with(more: &str, program: impl Fn(&mut World<'_>) -> Done) -> Summary {
    let scenario = crate::formats::scenario::parse(&format!("{SCENARIO}{more}"), &[]).unwrap();
    let context = Rc::new(CheckContext {
        policy: scenario.policy,
        workload: scenario.workload,
        options: scenario.check,
        keys: ["first-key".into(), "other-key".into()],
        mask: Default::default(),
        has_upstream: false,
        beside: Vec::new(),
        operations: RefCell::default(),
        unmatched: RefCell::default(),
    });
    let mut schedule = Schedule::new(context, true, false, Vec::new());
    let (mut started, mut draws) = (Time::from_nanos(1_800_000_000_000_000_000), 0);
    while let round @ [_, ..] = &schedule.next_round()[..] {
        for plan in round {
            let mut world =
                World { api: schedule.api(plan, started), now: started, token: "first-key".into(), draws: &mut draws };
            let ending = match program(&mut world) {
                Ok(()) => RunEnd::Exited(Some(0)),
                Err(Stop::Failure) => RunEnd::Exited(Some(1)),
                Err(Stop::Stopped) => RunEnd::Answered,
            };
            let process = ProcessRecord {
                started,
                ended: world.now,
                ending,
                stall: Span::ZERO,
                last_output: String::new(),
                doubt: None,
            };
            let seen = world.api.finish(ending == RunEnd::Answered, world.now);
            schedule.add(ProgramRun { plan: plan.clone(), process, seen });
            started += Span::SECOND;
        }
    }
    let mut summary = Summary { name: "sync".into(), command: Command::Check, complete: true, ..Summary::default() };
    super::account::fill(&mut summary, &schedule.runs(), |drills| format!("quotabench check --only {}", drills[0]));
    summary
}

/// The verdicts other than a pass, but for rules that cannot apply.
fn short_of_pass(summary: &Summary) -> BTreeMap<Rule, Verdict> {
    let applies = |rule: &Rule| !summary.check.as_ref().unwrap().not_applicable.contains(rule);
    let verdicts = summary.verdicts.iter().map(|(&rule, finding)| (rule, finding.verdict));
    verdicts.filter(|(rule, verdict)| *verdict != Pass && applies(rule)).collect()
}

fn check(program: impl Fn(&mut World<'_>) -> Done) -> BTreeMap<Rule, Verdict> {
    short_of_pass(&check_with("", program))
}

#[track_caller]
fn fails_only(rule: Rule, program: impl Fn(&mut World<'_>) -> Done) {
    let summary = check_with("", program);
    assert_eq!(summary.broken_rules().collect::<Vec<_>>(), [rule], "{:#?}", summary.verdicts);
}

#[track_caller]
fn passes(more: &str, program: impl Fn(&mut World<'_>) -> Done) -> Summary {
    let summary = check_with(more, program);
    assert_eq!(summary.conclusion(), Conclusion::Held, "{}", crate::formats::report::markdown(&summary));
    summary
}

/// Goes on after a call that failed.
fn swallowed(result: Done<Heard>) -> Done<Heard> {
    result.or_else(|stop| if matches!(stop, Stop::Failure) { Ok(Heard::default()) } else { Err(stop) })
}

#[test]
fn a_pass_covers_every_call_of_a_small_job_with_the_longest_wait() {
    let check = passes("", |world| world.sync(CORRECT)).check.unwrap();
    let coverage: Vec<_> = check.coverage.iter().map(|(name, row)| (name.as_str(), row.calls, row.drilled)).collect();
    assert_eq!(coverage, [("list", 3, 3), ("create", 3, 3), ("update", 3, 3)]);
    assert_eq!(check.longest_wait_s, Some(60.0));
}

#[test]
fn a_fault_in_the_last_operation_fails_its_own_rule() {
    let sleeps: [(Rule, Sleep); 4] = [
        (Rule::RetryAfter, |told, tries, random| CORRECT(told.min(30.0), tries, random)),
        (Rule::Jitter, |told, tries, _| CORRECT(told, tries, 0.0)),
        (
            Rule::BackoffGrowth,
            |told, tries, random| if tries == 0 { told.max(1.0) + 0.5 + random } else { told.max(1.0) + random / 2.0 },
        ),
        (Rule::RetryStorm, |told, tries, random| if told > 0.0 { CORRECT(told, tries, random) } else { 0.0 }),
    ];
    for (rule, sleep) in sleeps {
        fails_only(rule, |world| world.sync_with(CORRECT, |world, body| world.write(sleep, "/update", body)));
    }
    fails_only(Rule::LostWork, |world| {
        world.sync_with(CORRECT, |world, body| swallowed(world.write(CORRECT, "/update", body)))
    });
}

#[test]
fn a_last_batch_with_code_of_its_own_is_drilled() {
    fails_only(Rule::LostWork, |world| {
        (0..5).try_for_each(|batch| world.write(CORRECT, "/create", &format!("batch={batch}")).map(drop))?;
        swallowed(world.write(CORRECT, "/create", "batch=5")).map(drop)
    });
}

#[test]
fn a_wait_that_is_read_only_once_fails() {
    fails_only(Rule::RetryAfter, |world| {
        let mut first = None;
        let mut send = |world: &mut World<'_>, _| {
            let heard = world.send("/list", "", None)?;
            Ok(Heard { told: *first.get_or_insert(heard.told), ..heard })
        };
        world.retrying(CORRECT, &mut send).map(drop)
    });
}

#[test]
fn a_program_that_stops_on_an_hours_wait_is_tried_on_a_minutes() {
    let impatient = |cap: f64| {
        move |world: &mut World<'_>| {
            let send = |world: &mut World<'_>, _| match world.send("/list", "", None)? {
                Heard { told: 600.0.., .. } => Err(Stop::Failure),
                heard => Ok(Heard { told: heard.told.min(cap), ..heard }),
            };
            world.retrying(CORRECT, send).map(drop)
        }
    };
    let hourly = "[api.limits.hour]\nrate = '9000/h'";
    assert_eq!(passes(hourly, impatient(600.0)).check.unwrap().longest_wait_s, Some(60.0));
    assert_eq!(short_of_pass(&check_with(hourly, impatient(30.0))), [(Rule::RetryAfter, Fail)].into());
}

#[test]
fn a_retry_is_known_however_its_request_changes() {
    type Body = fn(&mut World<'_>, u32, i32) -> String;
    let bodies: [Body; 6] = [
        |world, page, _| format!(r#"{{"page":{page},"x":{}}}"#, world.fresh()),
        |world, page, _| format!("page={page}&when={}", world.now.nanos() / 1_000_000),
        |world, page, _| format!("<list><page>{page}</page><at>{}</at></list>", world.now),
        |world, page, _| format!("--{0}\r\n\r\n{page}\r\n--{0}--", world.fresh()),
        |world, page, _| format!(r#"{{"jsonrpc":"2.0","id":{},"params":[{page}]}}"#, world.fresh()),
        |_, page, tries| format!(r#"{{"page":{page},"go":{tries}}}"#),
    ];
    for (index, body) in bodies.into_iter().enumerate() {
        let paging = |sleep| {
            let page = |world: &mut World<'_>, page| {
                world.retrying(sleep, |world, tries| {
                    let body = body(world, page, tries);
                    world.send("/list", &body, None)
                })
            };
            check(|world| (1..=3).try_for_each(|number| page(world, number).map(drop)))
        };
        assert_eq!(paging(CORRECT), BTreeMap::new(), "body {index}");
        assert_eq!(paging(DEAF).get(&Rule::RetryAfter), Some(&Fail), "body {index}");
    }
}

#[test]
fn the_next_page_is_no_retry_but_breaks_the_pause_and_loses_a_page() {
    let verdicts =
        check(|world| (1..=2).try_for_each(|page| world.send(&format!("/list?page={page}"), "", None).map(drop)));
    let shown = [Rule::RetryAfter, Rule::KeyPause, Rule::LostWork].map(|rule| verdicts[&rule]);
    assert_eq!((shown, verdicts.get(&Rule::FinalError)), ([NotExercised, Fail, Fail], None));
}

#[test]
fn calls_that_differ_only_in_a_fresh_id_are_told_apart() {
    let events = |keeps_going: bool| {
        move |world: &mut World<'_>| {
            (0..3).try_for_each(|_| {
                let body = format!("id={}", world.fresh());
                let result = world.write(CORRECT, "/create", &body);
                if keeps_going { swallowed(result) } else { result }.map(drop)
            })
        }
    };
    passes("", events(false));
    fails_only(Rule::LostWork, events(true));
}

#[test]
fn a_split_batch_passes_if_every_record_gets_through() {
    let halving = |keeps_the_rest: bool| {
        move |world: &mut World<'_>| {
            let (mut next, mut size, mut tries) = (0, 32, 0);
            while next < 96 {
                let emails: Vec<_> = (next..96.min(next + size)).map(|n| format!("user{n}@example.test")).collect();
                let body = serde_json::json!({ "contacts": emails }).to_string();
                let heard = world.send("/create", &body, Some(crate::model::hash::hash(&body)))?;
                match heard.status {
                    200 => (next, size, tries) = (next + if keeps_the_rest { size } else { 32 }, 32, 0),
                    429 if tries < 5 => {
                        world.back_off(CORRECT, heard.told, tries);
                        (size, tries) = (size / 2, tries + 1);
                    }
                    _ => return Err(Stop::Failure),
                }
            }
            Ok(())
        }
    };
    passes("", halving(true));
    fails_only(Rule::LostWork, halving(false));
}

#[test]
fn work_that_is_put_off_to_the_end_is_not_lost() {
    passes("", |world| {
        let mut queue: std::collections::VecDeque<_> = (0..4).map(|n| (n, world.fresh(), 0)).collect();
        while let Some((n, key, tries)) = queue.pop_front() {
            let heard = world.send("/create", &format!("name=contact{n}"), Some(key))?;
            match heard.status {
                200 => {}
                429 if tries < 5 => {
                    world.back_off(CORRECT, heard.told, tries);
                    queue.push_back((n, key, tries + 1));
                }
                _ => return Err(Stop::Failure),
            }
        }
        Ok(())
    });
}

#[test]
fn a_write_whose_answer_was_lost_needs_its_key() {
    let with_keys = |keeps: fn(&Heard) -> bool| {
        move |world: &mut World<'_>| {
            let mut key = world.fresh();
            let send = |world: &mut World<'_>, _| {
                let heard = world.send("/create", "name=Ada", Some(key))?;
                key += u64::from(!keeps(&heard));
                Ok(heard)
            };
            world.retrying(CORRECT, send).map(drop)
        }
    };
    passes("", with_keys(|_| true));
    fails_only(Rule::IdempotencyKey, with_keys(|heard| heard.status != 0));
    let keyless = |target| {
        move |world: &mut World<'_>| world.retrying(CORRECT, |world, _| world.send(target, "name=Ada", None)).map(drop)
    };
    fails_only(Rule::IdempotencyKey, keyless("/create"));
    assert_eq!(check(keyless("/unlisted")), [(Rule::IdempotencyKey, Inconclusive)].into());
}

#[test]
fn a_body_that_is_lost_on_the_retry_and_a_key_on_two_writes_are_found() {
    fails_only(Rule::IdempotencyKey, |world| {
        let key = world.fresh();
        world
            .retrying(CORRECT, |world, tries| {
                world.send("/create", if tries == 0 { "name=Ada" } else { "" }, Some(key))
            })
            .map(drop)
    });
    fails_only(Rule::IdempotencyKey, |world| {
        world.retrying(CORRECT, |world, _| world.send("/create", "name=Ada", Some(7)))?;
        let second = world.send("/update", "name=Bob", Some(7))?;
        assert_eq!(second.status, 422);
        Err(Stop::Failure)
    });
}

#[test]
fn a_token_belongs_to_the_key_that_got_it() {
    let logging_in = |second: &'static str| {
        move |world: &mut World<'_>| {
            for (page, key) in ["first-key", second].into_iter().enumerate() {
                let login = world.send("/login", &format!("client_secret={key}"), None)?;
                world.token = login.body["access_token"].as_str().unwrap().to_owned();
                world.read(CORRECT, &format!("page={page}"))?;
            }
            Ok(())
        }
    };
    passes("", logging_in("first-key"));
    fails_only(Rule::KeySpreading, logging_in("other-key"));
}

#[test]
fn a_poller_passes_unless_its_pace_would_break_a_limit_that_it_was_not_watched_for() {
    let polling = |gap: f64| {
        move |world: &mut World<'_>| loop {
            swallowed(world.read(CORRECT, ""))?;
            world.sleep(gap);
        }
    };
    let hourly = "[api.limits.hour]\nrate = '2000/h'\n[check]\nrun_for = '1m'";
    let summary = check_with(hourly, polling(1.5));
    assert_eq!(short_of_pass(&summary), [(Rule::Budget, Inconclusive)].into());
    assert!(summary.verdicts[&Rule::Budget].evidence[0].contains("`hour`"));
    assert_eq!(check_with(&hourly.replace("2000", "3000"), polling(1.5)).conclusion(), Conclusion::Held);
}

#[test]
fn a_fixed_long_sleep_does_not_pass_for_obedience() {
    assert_eq!(check(|world| world.sync(|_, _, _| 65.0))[&Rule::RetryAfter], Fail);
}

#[test]
fn a_random_part_alone_is_not_growth_and_full_jitter_is() {
    assert_ne!(check(|world| world.sync(|told, _, random| told.max(1.0) + random)).get(&Rule::BackoffGrowth), None);
    passes("", |world| world.sync(|told, tries, random| told.max(random * 2f64.powi(tries + 1))));
}

#[test]
fn two_rules_do_not_apply_to_a_single_read() {
    let summary = passes("", |world| world.read(CORRECT, "").map(drop));
    assert_eq!(summary.check.unwrap().not_applicable, [Rule::KeyPause, Rule::IdempotencyKey]);
}

#[test]
fn polite_retries_may_go_on_for_ever_unless_a_bound_is_set() {
    let stubborn = |world: &mut World<'_>| {
        for tries in 0.. {
            match world.send("/list", "", None)? {
                Heard { status: 429, told, .. } => world.back_off(CORRECT, told, tries.min(5)),
                Heard { status: 200, .. } => break,
                _ => return Err(Stop::Failure),
            }
        }
        Ok(())
    };
    passes("", stubborn);
    let short_with = |options| short_of_pass(&check_with(options, stubborn));
    assert_eq!(short_with("[check]\nmax_attempts = 8"), [(Rule::RetryStorm, Fail)].into());
    assert_eq!(short_with("[check]\ndrills = ['endless']"), [(Rule::FinalError, Fail)].into());
    passes("[check]\nmax_attempts = 5\ndrills = ['missing', 'endless', 'fraction']", |world| world.sync(CORRECT));
}

#[test]
fn a_tight_loop_with_no_announced_wait_fails_under_every_dialect() {
    for dialect in ["none", "retry-after", "ratelimit", "x-ratelimit", "openai", "shopify"] {
        let more = format!("[api]\ndialect = '{dialect}'\n[check]\ndrills = ['missing']");
        let summary = check_with(&more, |world| world.read(|told, _, _| told, "").map(drop));
        assert!(summary.verdicts[&Rule::RetryAfter].evidence.concat().contains("with no Retry-After"), "{dialect}");
    }
}

#[test]
fn a_known_failure_is_accepted_until_it_is_mended() {
    let conclusion =
        |sleep| check_with("[check.accept]\njitter = 'the SDK has none'", |world| world.sync(sleep)).conclusion();
    assert_eq!(conclusion(|told, tries, _| told.max(2f64.powi(tries))), Conclusion::Held);
    assert_eq!(conclusion(CORRECT), Conclusion::Failed);
}

#[test]
fn a_failure_is_reported_with_its_timeline_its_rule_and_its_fix() {
    let capped: Sleep = |told, tries, random| CORRECT(told.min(30.0), tries, random);
    let summary = check_with("", |world| world.sync_with(CORRECT, |world, body| world.write(capped, "/update", body)));
    insta::assert_snapshot!(crate::formats::report::markdown(&summary));
}

#[test]
fn a_field_that_varies_slowly_makes_no_retry_of_the_next_page() {
    let paging = |sleep| {
        move |world: &mut World<'_>| {
            let shift = (world.now - Time::EPOCH).nanos() / Span::from_secs(3).nanos();
            (1..4).try_for_each(|page| world.read(sleep, &format!("shift=s{shift}&page={page}")).map(drop))
        }
    };
    passes("", paging(CORRECT));
    assert_eq!(check(paging(DEAF)).get(&Rule::RetryAfter), Some(&Fail));
}

#[test]
fn a_crash_while_undisturbed_ends_the_check_and_work_that_never_comes_again_is_no_pass() {
    let crashed = check_with("", |world| world.read(CORRECT, "").and(Err(Stop::Failure)));
    assert_eq!((crashed.conclusion(), crashed.check.unwrap().runs.len()), (Conclusion::Undecided, 1));

    let runs = RefCell::new(0);
    let summary = check_with("", |world| {
        *runs.borrow_mut() += 1;
        (1..=2).try_for_each(|page| world.read(CORRECT, &format!("page={page}")).map(drop))?;
        if *runs.borrow() <= 2 { world.write(CORRECT, "/create", "name=Ada").map(drop) } else { Ok(()) }
    });
    assert_eq!(summary.conclusion(), Conclusion::Undecided);
    assert_eq!(summary.check.unwrap().uncovered().collect::<Vec<_>>(), ["create"]);
}

#[test]
fn a_long_job_is_counted_whole_and_its_last_call_is_drilled() {
    let summary = check_with("", |world| {
        for page in 0..3000 {
            world.read(if page == 2999 { DEAF } else { CORRECT }, &format!("page={page}"))?;
            world.sleep(0.1);
        }
        Ok(())
    });
    assert_eq!(short_of_pass(&summary), [(Rule::RetryAfter, Fail)].into());
    assert_eq!(summary.check.unwrap().coverage["list"].calls, 3000);
}
