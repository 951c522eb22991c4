//! What the manual and the schemas promise, and the runs that every release must open.

use std::path::{Path, PathBuf};

use quotabench::scenario::Builtin;
use serde_json::Value;

use crate::support::Home;

fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn pages() -> Vec<(PathBuf, String)> {
    let docs = std::fs::read_dir(project("docs")).unwrap().map(|file| file.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|ending| ending == "md")).chain([project("README.md")]);
    pages.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

/// A page's files: blocks that start with `# NAME.toml`, and blocks whose fence is followed by a file's name.
fn files_in(page: &str) -> Vec<(String, String)> {
    let blocks = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    let named = blocks.filter_map(|(fence, text)| {
        let in_comment =
            text.lines().next()?.strip_prefix("# ").filter(|name| fence == "toml" && name.ends_with(".toml"));
        Some((in_comment.or(fence.split(' ').nth(1))?.to_owned(), text.to_owned()))
    });
    named.collect()
}

fn validator(of: &str) -> jsonschema::Validator {
    jsonschema::validator_for(&Home::new().run(&format!("schema {of}")).exits(0).json()).unwrap()
}

fn as_json(toml: &str) -> Value {
    toml::from_str(toml).unwrap()
}

#[test]
fn every_documented_scenario_runs_and_fits_the_schema() {
    let (scenarios, summaries, mut count) = (validator("scenario"), validator("summary"), 0);
    for (path, page) in pages() {
        let (home, files) = (Home::new(), files_in(&page));
        files.iter().for_each(|(name, text)| drop(home.write(name, text)));
        for (name, text) in files.iter().filter(|(name, _)| name.ends_with(".toml")) {
            count += 1;
            scenarios.validate(&as_json(text)).unwrap_or_else(|error| panic!("{name} in {}: {error}", path.display()));
            let summary = if text.contains("[jobs.") {
                let summary = home.run(&format!("run {name} --json --cap 2 --set duration=200ms")).json();
                assert!(summary["calls"]["succeeded"].as_u64() > Some(0), "{name} in {}", path.display());
                summary
            } else {
                let _ = std::fs::remove_dir_all(home.path("served"));
                home.mock(name).0.stop(rustix::process::Signal::TERM).json()
            };
            summaries.validate(&summary).unwrap();
        }
    }
    assert!(count >= 5, "only {count} scenarios were found");
}

#[test]
fn the_schemas_take_the_built_in_files_and_refuse_wrong_ones() {
    let scenarios = validator("scenario");
    Builtin::ALL.iter().for_each(|builtin| {
        scenarios.validate(&as_json(builtin.text)).unwrap_or_else(|error| panic!("{}: {error}", builtin.name))
    });
    for wrong in
        ["[jobs.load]\nconcurency = 2", "[api.limits.second]\nalgorithm = \"guess\"", "[expect]\np42 = \"<1s\""]
    {
        assert!(!scenarios.is_valid(&as_json(wrong)), "{wrong}");
    }
    assert!(!validator("summary").is_valid(&serde_json::json!({ "format": 1 })));
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    for (path, page) in pages() {
        let links = page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
        let in_package = links.filter(|link| {
            !link.is_empty()
                && !link.starts_with("http")
                && (!link.starts_with("reports/") || project("reports").exists())
        });
        in_package.for_each(|link| assert!(path.with_file_name(link).exists(), "{link} in {}", path.display()));
    }
}

/// The folders under `tests/data/format-1` were written by a release. They are never to be changed or made again.
#[test]
fn runs_saved_in_format_1_open_whole() {
    let (home, summaries) = (Home::new(), validator("summary"));
    let folders: Vec<_> =
        std::fs::read_dir(project("tests/data/format-1")).unwrap().map(|folder| folder.unwrap().path()).collect();
    assert!(folders.len() >= 6);
    for folder in folders {
        let saved: Value = serde_json::from_slice(&std::fs::read(folder.join("summary.json")).unwrap()).unwrap();
        let redrawn = crate::support::Running::start(home.command(["report", "--json"]).arg(&folder)).wait().json();
        summaries.validate(&saved).unwrap();
        assert_holds_all_of(&redrawn, &saved, &folder.display().to_string());
    }
}

/// A later format may add fields, but loses none and changes no figure.
fn assert_holds_all_of(opened: &Value, saved: &Value, path: &str) {
    match saved {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| !matches!(name.as_str(), "format" | "histogram"));
            kept.for_each(|(name, field)| assert_holds_all_of(&opened[name], field, &format!("{path}/{name}")));
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, item)| assert_holds_all_of(&opened[at], item, &format!("{path}/{at}"))),
        Value::Number(number) if number.is_f64() => {
            let (opened, saved) = (opened.as_f64().unwrap(), number.as_f64().unwrap());
            assert!((opened - saved).abs() <= saved.abs() * 1e-12, "{path}: {opened} for {saved}");
        }
        _ => assert_eq!(opened, saved, "{path}"),
    }
}

#[test]
fn every_command_has_examples_and_completions() {
    let home = Home::new();
    let help = home.run("--help").exits(0).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !matches!(*name, "" | "help"))
        .collect();
    assert!(commands.len() >= 12, "{commands:?}");
    let script = home.run("completions bash").exits(0).stdout;
    for command in commands {
        home.run(&format!("{command} --help")).exits(0).says("Example");
        assert!(script.contains(command), "{command}");
    }
}

#[test]
fn colour_follows_the_terminal_and_no_color() {
    let home = crate::support::one_job("", "work = [{ op = \"op\", calls = 1 }]");
    let has_colour = |variables: &[(&str, &str)]| {
        let mut command = home.command(["run", "scenario.toml"]);
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE").envs(variables.to_vec());
        command.output().unwrap().stdout.contains(&0x1b)
    };
    assert_eq!(
        [&[][..], &[("CLICOLOR_FORCE", "1")], &[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]].map(has_colour),
        [false, true, false]
    );
}
