//! Scenarios as people write them, rightly and wrongly.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::attempt::JobId;
use crate::model::policy::{Algorithm, CalendarUnit, PauseScope, Quota};
use crate::model::time::Span;
use crate::model::workload::{CallValues, Measure, Numbering, Paging, Profile, Traffic};

const PARTNER: &str = "[api]\npreset = \"partner\"\n";

fn partner(rest: &str, overrides: &[&str]) -> Result<Scenario, ScenarioError> {
    parse(&format!("{PARTNER}{rest}"), &overrides.iter().map(ToString::to_string).collect::<Vec<_>>())
}

fn quota(scenario: &Scenario, name: &str) -> Option<Quota> {
    scenario.policy.limits.iter().find(|limit| limit.name == name).map(|limit| limit.quota.clone())
}

/// Loads `scenario.toml` from a folder of these files.
fn from_files(files: &[(&str, &[u8])]) -> Result<Scenario, ScenarioError> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    load(folder.path().join("scenario.toml").to_str().unwrap(), &[])
}

#[test]
fn every_file_under_scenarios_is_built_in_and_sound() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios")).unwrap();
    let names: Vec<_> =
        files.map(|file| file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned()).collect();
    assert_eq!(names.len(), Builtin::ALL.len());
    for name in names {
        load(&name, &[]).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn a_file_overrides_its_preset_and_set_overrides_both() {
    let overrides = [
        "api.limits.writes.rate=90 / minute",
        "api.limits.second.rate=off",
        "api.operations.contacts.get.kind=WRITE",
        "name=2027",
    ];
    let scenario =
        partner("[api.limits.writes]\nrate = \"120/min\"\nalgorithm = \"Fixed Window\"", &overrides).unwrap();
    assert_eq!(quota(&scenario, "writes"), Some(Quota::rate("90/min".parse().unwrap(), Some(Algorithm::FixedWindow))));
    assert_eq!(
        scenario.policy.limits.iter().map(|limit| limit.name.as_str()).collect::<Vec<_>>(),
        ["minute", "writes", "deletes"]
    );
    assert_eq!(scenario.policy.limits[1].kinds, Some(vec![Kind::Write]));
    assert_eq!((scenario.policy.operations[1].kind, scenario.name.as_str()), (Kind::Write, "2027"));
}

#[test]
fn set_reaches_into_steps_and_can_swap_the_preset() {
    let job = "[jobs.sync]\nwork = [{ op = \"products.list\", calls = 2 }]";
    let scenario = partner(job, &["jobs.sync.work.0.calls=9", "api.preset=compudime"]).unwrap();
    assert!(matches!(&scenario.workload.jobs[0].traffic, Traffic::Batch(batch) if batch.steps[0].calls == 9));
    assert_eq!(scenario.policy.backoff.attempts, 6);
}

#[test]
fn a_limit_that_is_off_can_become_a_concurrency_limit() {
    let scenario = load("stripe", &["api.limits.concurrency.concurrent=30".to_owned()]).unwrap();
    assert_eq!(quota(&scenario, "concurrency"), Some(Quota::Concurrent { most: 30 }));
}

#[test]
fn a_monthly_rate_is_a_calendar_quota() {
    let scenario = partner("[api.limits.plan]\nrate = \"10000/month\"\nzone = \"Europe/Paris\"", &[]).unwrap();
    assert!(matches!(quota(&scenario, "plan"), Some(Quota::Calendar { count: 10_000, unit: CalendarUnit::Month, .. })));
}

#[test]
fn the_compliant_client_keeps_a_rule_that_the_scenario_requires() {
    let backoff = partner("[api.rules]\nkey-pause = \"require\"\njitter = \"require\"", &[]).unwrap().policy.backoff;
    assert_eq!((backoff.pause, backoff.jitter), (PauseScope::Key, Span::SECOND));
}

#[test]
fn keys_share_by_group_and_mode() {
    let keys = "[keys.old]\ngroup = \"shop\"\n[keys.fleet]\ncount = 2\ngroup = \"shop\"\n[keys.sandbox]\ngroup = \"shop\"\nmode = \"test\"\n[keys.other]";
    let keys = partner(keys, &[]).unwrap().workload.keys;
    let sharing: Vec<_> = keys.iter().map(|key| (key.name.as_str(), key.caller.group, key.caller.store)).collect();
    assert_eq!(sharing, [("old", 0, 0), ("fleet-0", 0, 0), ("fleet-1", 0, 0), ("sandbox", 3, 0), ("other", 4, 4)]);
}

#[test]
fn a_ramp_starts_where_the_stage_before_left_off() {
    let stages =
        "[{ rate = \"30/min\", duration = \"1m\" }, { burst = 5 }, { ramp_to = \"0/s\", duration = \"1h30m\" }]";
    let scenario = partner(&format!("[jobs.load]\nmix = {{ \"contacts.get\" = 1 }}\nstages = {stages}"), &[]).unwrap();
    let Traffic::Stream(stream) = &scenario.workload.jobs[0].traffic else { panic!("not a stream") };
    assert!(matches!(&stream.profile, Profile::Staged(stages) if (stages[2].from, stages[2].to) == (0.5, 0.0)));
    assert_eq!(stream.expected_calls(scenario.workload.length_of(stream).unwrap()), 30.0 + 5.0 + 1350.0);
}

#[test]
fn one_jobs_bound_on_lost_leaves_the_others_at_none() {
    let job = |name| format!("[jobs.{name}]\nwork = [{{ op = \"contacts.get\", calls = 1 }}]\n");
    let scenario = partner(&format!("{}expect = {{ lost = \"<5%\" }}\n{}", job("a"), job("b")), &[]).unwrap();
    let bounds: Vec<_> = scenario
        .workload
        .expectations
        .iter()
        .map(|bound| (bound.job, bound.measure, bound.bound.to_string()))
        .collect();
    assert_eq!(
        bounds,
        [(Some(JobId(0)), Measure::Lost, "5%".to_owned()), (Some(JobId(1)), Measure::Lost, "0%".to_owned())]
    );
}

#[test]
fn values_are_escaped_for_their_places_and_files_are_found_beside_their_preset() {
    let api = br#"[api.operations.find]
kind = "read"
path = "/people/{{row.name}}"
query = { q = "{{row.name}}", limit = "{{page_size}}", from = "{{offset}}", n = 5 }
headers = { X-Trace = "{{uuid}}/{{counter}}" }
body_file = "data\\body.json"
rows_file = "data/people.csv""#;
    let scenario = from_files(&[
        ("scenario.toml", b"[api]\npreset = \"apis/own.toml\""),
        ("apis/own.toml", api),
        ("apis/data/body.json", br#"{"name":"{{row.name}}"}"#),
        ("apis/data/people.csv", b"Name\nfirst\n\"a/b & \"\"c\"\"\"\n"),
    ]);
    let call = CallValues {
        number: 3,
        row: 3,
        ordinal: 3,
        paging: Some(Paging { rows: 1000, page: 200 }),
        ..CallValues::default()
    };
    let request = scenario.unwrap().requests[0].fill(&call, |_| "");
    assert_eq!(request.path_and_query, "/people/a%2Fb%20%26%20%22c%22?q=a%2Fb%20%26%20%22c%22&limit=200&from=600&n=5");
    assert_eq!(request.headers[0].1, "00000000-0000-0000-0000-000000000000/4");
    assert_eq!(request.body.unwrap(), r#"{"name":"a/b & \"c\""}"#);
}

#[test]
fn no_two_calls_of_an_operation_get_the_same_number() {
    let stream = |name| format!("[jobs.{name}]\nrate = \"1/s\"\nmix = {{ \"contacts.get\" = 1 }}\n");
    let batch = "[jobs.batch]\nwork = [{ op = \"contacts.get\", calls = 3 }]\n";
    let numbering =
        Numbering::new(&partner(&[stream("a"), batch.to_owned(), stream("b")].concat(), &[]).unwrap().workload);
    let numbers = [1, 0, 2].map(|job| [0, 1, 2].map(|ordinal| numbering.number(JobId(job), 0, ordinal)));
    assert_eq!(numbers, [[0, 1, 2], [3, 5, 7], [4, 6, 8]]);
    assert_eq!([0, 2].map(|job| numbering.calls_below(JobId(job), 0, 6)), [2, 1]);
}

#[test]
fn a_file_from_a_windows_editor_reads_the_same() {
    let text = Builtin::named("partner-paced-sync").unwrap().text;
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &utf16] {
        assert_eq!(
            from_files(&[("scenario.toml", bytes)]).unwrap().fingerprint(),
            parse(text, &[]).unwrap().fingerprint()
        );
    }
}

#[test]
fn an_error_names_the_line_the_field_and_the_fix() {
    let stream = "[jobs.load]\nrate = \"1/s\"\nmix = { \"contacts.get\" = 1 }\n";
    let faulty: [(&str, &[&str]); 24] = [
        ("[jobs.load]\nconcurency = 2", &[]),
        ("[jobs.load]\nconcurrency = -2", &[]),
        ("[jobs.load]\nrate = 10", &[]),
        ("[jobs.load]\nrate = \"1,500/min\"", &[]),
        ("[jobs.load]\nrate = \"1/s\"\nmix = { contacts.get = 1 }", &[]),
        ("[jobs.load]\nrate = \"1/s\"\nmix = { \"contact.get\" = 1 }", &[]),
        (stream, &[]),
        (
            "[jobs.sync]\nwork = [\n  { op = \"contacts.get\", calls = 1 },\n  { op = \"contacts.get\", rows = 9 },\n]\norder = \"parallel\"",
            &[],
        ),
        ("[jobs.sync]\nwork = [{ op = \"contacts.get\", calls = 1 }, { op = \"contacts.get\", calls = 1 }]", &[]),
        ("[api.limits.write]\nrate = \"120/min\"", &[]),
        ("[api.limits.writes]\nalgorithm = \"sliding-window\"", &[]),
        ("[api.limits.writes]\nkinds = [\"wrte\"]", &[]),
        ("[api.limits.writes]\nburst = 5", &[]),
        ("[api.limits.writes]\nrate = \"2.5/s\"", &[]),
        ("[api.rules]\nretry_after = \"off\"", &[]),
        ("[api.operations.\"contacts.delete\"]\npath = \"/contacts/{{counter}}\"", &[]),
        ("[api.operations.\"contacts.get\"]\nbody = \"{{countr}}\"", &[]),
        ("[keys.main]\nenv = \"sk-live-pasted-by-mistake\"", &[]),
        ("[keys.many]\ncount = 99999999999", &[]),
        ("[expect]\np99 = \"<2\"", &[]),
        ("[expect]\nthrotled = \"<2%\"", &[]),
        ("name = = 1", &[]),
        ("", &["api.limits.writes.rate=fast"]),
        ("", &["api.limits.writes.rat=1/s"]),
    ];
    let messages = faulty.map(|(text, overrides)| partner(text, overrides).unwrap_err().to_string());
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn a_list_does_not_stand_for_a_table() {
    let error = partner("refused_when = [[403]]", &[]).unwrap_err();
    assert_eq!(format!("{}: {}", error.field, error.message), "api.refused_when.0: found sequence, expected a table");
}

#[test]
fn a_misplaced_secret_is_not_quoted_even_if_it_is_all_digits() {
    for assignment in ["keys.k=85017342", "keys.k.env=85017342", "keys.k.login=8501.7342", "api.headers=\"85017342\""] {
        let error = partner("", &[assignment]).unwrap_err().to_string();
        assert!(error.contains("expected") && !error.contains("7342"), "{error}");
    }
}

#[test]
fn a_preset_that_names_itself_is_refused() {
    let error = from_files(&[("scenario.toml", b"[api]\npreset = \"scenario.toml\"")]).unwrap_err();
    assert!(error.message.contains("does one name itself?"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_scenario_is_read_or_gets_a_short_error(
        builtin in proptest::sample::select(Builtin::ALL),
        place in any::<proptest::sample::Index>(),
        value in r#""[0-9./ ,%<a-z{}é]{0,9}"|-?[0-9]{1,19}|nan|inf|true|\[\]|\{\}"#,
    ) {
        let mut lines: Vec<String> = builtin.text.lines().map(str::to_owned).collect();
        let assignments: Vec<_> = (0..lines.len()).filter(|&line| lines[line].contains(" = ")).collect();
        let line = &mut lines[*place.get(&assignments)];
        *line = format!("{} = {value}", line.split(" = ").next().unwrap());
        if let Err(error) = parse(&lines.join("\n"), &[]) {
            prop_assert!(error.line.is_some() && error.to_string().len() < 2000, "{}", error);
        }
    }

    #[test]
    fn any_override_is_taken_or_refused_by_name(assignment in r#"(api|jobs|limits|sync|work|0|rate|\.|\[|\]|"|é){1,7}=.{0,6}"#) {
        if let Err(error) = load("partner-paced-sync", &[assignment]) {
            prop_assert!(!error.message.is_empty() && error.to_string().len() < 2000, "{}", error);
        }
    }
}
