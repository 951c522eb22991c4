use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::analysis::compare::compare;
use crate::model::summary::{Checked, sample};

fn plain_text(summary: &Summary) -> String {
    anstream::adapter::strip_str(&text(summary)).to_string()
}

fn junit(summary: &Summary) -> String {
    String::from_utf8(junit::xml(summary, &document(summary).headline).unwrap()).unwrap()
}

/// The sample's JSON with each of `names` replaced, wherever it occurs.
fn renamed(names: &[&str], name: &str) -> Summary {
    let json = serde_json::to_string(&sample::failing()).unwrap();
    let rename = |json: String, old: &&str| json.replace(&format!("\"{old}\""), &Value::from(name).to_string());
    serde_json::from_str(&names.iter().fold(json, rename)).unwrap()
}

#[test]
fn terminal_text() {
    insta::assert_snapshot!(plain_text(&sample::passing()) + "\n--------\n" + &plain_text(&sample::failing()));
}

#[test]
fn markdown_text() {
    insta::assert_snapshot!(markdown(&sample::failing()));
}

#[test]
fn junit_cases() {
    insta::assert_snapshot!(junit(&sample::failing()));
}

#[test]
fn comparison_markdown() {
    let (base, mut new) = (sample::passing(), sample::failing());
    new.limits["writes"].quota = "60/min".to_owned();
    insta::assert_snapshot!(render::markdown(&compare::document(&compare(&base, &new, 10.0), &base, &new)));
}

#[test]
fn junit_is_red_exactly_when_the_run_is_no_pass() {
    let counts = |plant: fn(&mut Summary)| {
        let mut summary = sample::passing();
        plant(&mut summary);
        let xml = junit(&summary);
        (xml.matches("<failure").count(), xml.matches("<error").count())
    };
    assert_eq!(counts(|_| ()), (0, 0), "a broken advised rule is no failure");
    assert_eq!(counts(|run| run.stopped = Some("the balance is empty".to_owned())), (1, 0));
    assert_eq!(counts(|run| run.complete = false), (0, 1));
    assert_eq!(counts(|run| run.expectations[1].result = Checked::Unknown), (0, 1));
}

#[test]
fn a_doubtful_run_says_so_before_any_section() {
    let top = |plant: fn(&mut Summary)| {
        let mut summary = sample::passing();
        plant(&mut summary);
        plain_text(&summary).split("\n\n").next().unwrap().to_owned()
    };
    assert!(top(|run| run.complete = false).starts_with("INCOMPLETE"));
    assert!(top(|run| run.stopped = Some("the balance is empty".to_owned())).contains("the balance is empty"));
    assert!(top(|run| run.generator_bound = true).contains("could not keep its schedule"));
}

#[test]
fn a_check_that_was_paused_accuses_nobody() {
    let checked = Summary { check: Some(Default::default()), stopped: None, complete: true, ..sample::failing() };
    assert!(plain_text(&checked).starts_with("FAIL  The program broke"));
    let paused = plain_text(&Summary { paused_s: 2.0, ..checked });
    assert!(paused.starts_with("UNDECIDED") && !paused.contains("The program broke"), "{paused}");
}

#[test]
fn calls_that_queued_behind_slow_answers_are_counted_with_their_cause() {
    let mut summary = sample::failing();
    summary.limits.clear();
    summary.jobs["webhook"].tally.attempts.throttled = 0;
    let text = plain_text(&summary);
    assert!(text.contains("9 of 60 calls in webhook") && text.contains("`concurrency`"), "{text}");
}

#[test]
fn use_that_was_not_recorded_is_not_shown_as_none() {
    let mut summary = sample::passing();
    summary.timeline.limits.clear();
    summary.limits["writes"].peak_use = 0;
    assert!(!plain_text(&summary).contains("Peak use"));
}

#[test]
fn calls_that_were_only_inferred_are_not_the_headline() {
    let text = plain_text(&Summary { command: crate::model::summary::Command::Mock, ..sample::passing() });
    assert!(text.starts_with("PASS  620 requests seen.") && text.contains("Calls, inferred"), "{text}");
}

#[test]
fn users_text_stays_text_in_every_file() {
    let name = "=1<script>a()</script>\"'&\u{1b}[2J\u{0}\u{202e}\u{ffff}\n# [x](http://e.test) | @all ../../up";
    let summary = renamed(&["Nightly sync", "Partner API", "sync", "writes", "main", "contacts.update"], name);
    let folder = tempfile::tempdir().unwrap();
    write_all(&summary, folder.path(), false).unwrap();
    for file in fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().path()) {
        let (name, content) = (file.file_name().unwrap().to_str().unwrap(), fs::read_to_string(&file).unwrap());
        assert!(name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter)), "{name}");
        if name.ends_with(".svg") || name.ends_with(".xml") {
            roxmltree::Document::parse(&content).unwrap();
        }
        if !name.ends_with(".json") && !name.ends_with(".csv") {
            assert!(!content.contains("<script>a") && !content.contains(['\u{1b}', '\0', '\u{202e}']), "{name}");
        }
    }
    assert!(!text(&summary).contains("\u{1b}[2J") && !text(&summary).contains(['\0', '\u{202e}']));
    let markdown = markdown(&summary);
    for markup in ["<script>", "[x](", "http://", "\n# ", "@all", ") | "] {
        assert!(!markdown.contains(markup), "{markup} in {markdown}");
    }
}

#[test]
fn limits_whose_names_look_alike_get_a_plot_each() {
    let mut summary = sample::passing();
    for name in ["Writes", "writes!"] {
        summary.limits.insert(name.to_owned(), summary.limits["writes"].clone());
        summary.timeline.limits.insert(name.to_owned(), summary.timeline.limits["writes"].clone());
    }
    let plots = render::page(&document(&summary)).unwrap().plots;
    let limits: Vec<_> = plots.keys().filter(|name| name.starts_with("limit")).collect();
    assert_eq!(limits, ["limit-writes", "limit-writes-2", "limit-writes-3"]);
}

#[test]
fn a_tiny_share_in_a_tooltip_is_no_markup() {
    use super::chart::{Axis, Chart, Series, Shape, Unit};
    use super::document::{Document, Section};
    let chart = Chart::new("lost", "Lost", Axis::new("Limit", Unit::Number), Axis::new("Lost", Unit::Percent));
    let chart = chart.with([Series::new("sync", Shape::Line, [(1.0, 0.01), (2.0, 5.0)])]);
    let document = Document { sections: vec![Section::new("Plot").chart(chart)], ..document(&sample::passing()) };
    assert!(render::page(&document).unwrap().plots["lost"].1.contains("sync: &lt;0.1%"));
}

#[test]
fn a_limits_tooltip_gives_each_jobs_use_and_the_refusals() {
    let plots = render::page(&document(&sample::passing())).unwrap().plots;
    assert!(plots["limit-writes"].1.contains("<title>50 s to 51 s\nsync: 250\nwebhook: 50\nRefused: 4</title>"));
}

#[test]
fn the_timeline_has_a_row_for_each_bin() {
    let csv = String::from_utf8(timeline::csv(&sample::passing()).unwrap()).unwrap();
    let rows: Vec<_> = csv.lines().collect();
    assert_eq!(rows.len(), 61);
    assert_eq!(rows[51], "2027-01-31T02:00:50.000000Z,50,1,11,11,4,0,300,4,10,1");
}

#[test]
fn the_summary_survives_a_page_that_cannot_be_written() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("report.html")).unwrap();
    let error = write_all(&sample::passing(), folder.path(), false).unwrap_err();
    assert!(error.to_string().contains("report.html"));
    serde_json::from_slice::<Summary>(&fs::read(folder.path().join("summary.json")).unwrap()).unwrap();
    assert!(!folder.path().join("report.html.part").exists());
}

#[test]
fn a_png_has_its_text_without_a_system_font() {
    let image =
        |text| render::png(&chart::Chart::new("plot", text, chart::Axis::elapsed(), chart::Axis::elapsed())).unwrap();
    assert_ne!(image("429"), image(""));
}

fn numbers<'a>(value: &'a mut Value, found: &mut Vec<&'a mut Value>) {
    match value {
        Value::Number(_) => found.push(value),
        Value::Array(items) => items.iter_mut().take(2).for_each(|item| numbers(item, found)),
        Value::Object(fields) => fields.values_mut().for_each(|field| numbers(field, found)),
        _ => {}
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn absurd_figures_are_drawn_without_a_panic(picks in prop::collection::vec(0..8_usize, 400)) {
        let mut json = serde_json::to_value(sample::failing()).unwrap();
        let mut found = Vec::new();
        numbers(&mut json, &mut found);
        for (number, pick) in found.into_iter().skip(1).zip(picks) {
            let absurd = match number.is_f64() {
                true => [0.0, -1e308, 1e308, 1e-300].map(Value::from),
                false => [0, 1, u64::MAX, u64::MAX / 2].map(Value::from),
            };
            *number = absurd.get(pick).unwrap_or(number).clone();
        }
        let (summary, base) = (serde_json::from_value(json).unwrap(), sample::passing());
        timeline::csv(&summary).unwrap();
        junit(&summary);
        for document in [document(&summary), compare::document(&compare(&base, &summary, 10.0), &base, &summary)] {
            render::terminal(&document);
            prop_assert!(!render::page(&document).unwrap().html.contains("NaN"));
        }
    }
}
