//! The recovered jobs as the text of a scenario.

use indexmap::IndexMap;
use toml::{Table, Value};

use super::jobs::JobWriter;
use super::shape::{JobShapes, JobSource, KnownShapes};
use super::stages::seconds;
use super::{Called, LoggedTraffic, MOST_JOBS};
use crate::analysis::audit::Route;
use crate::model::attempt::Names;
use crate::model::policy::Kind;
use crate::model::summary::JobFigures;
use crate::model::time::Span;
use crate::model::words::{count, counted, printable};

/// The steps, stages or operations of all jobs together, which keeps the file under a scenario's largest size.
const MOST_LINES: usize = 4000;
const USUAL_LATENCY: Span = Span::from_millis(100);

/// A log's workload.
pub struct Recovered {
    /// A scenario.
    pub text: String,
    /// What each of its jobs did in the log.
    pub jobs: IndexMap<String, JobFigures>,
    /// When its streams stopped.
    pub length: Span,
    pub assumptions: Vec<String>,
    /// What the log cannot decide.
    pub doubts: Vec<String>,
    /// The jobs that are read as streams, and could as well be batches that pace themselves.
    pub undecided: Vec<String>,
}

pub fn table(fields: impl IntoIterator<Item = (&'static str, Option<Value>)>) -> Table {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

pub fn text(value: impl ToString) -> Option<Value> {
    Some(value.to_string().into())
}

pub fn whole(number: u64) -> Option<Value> {
    Some((number as i64).into())
}

fn doubt(job: &str, logged: JobFigures) -> Option<String> {
    let ([least, most], job) = (logged.calls_between?.map(count), printable(job));
    Some(format!(
        "The log cannot tell retries of \"{job}\" from new calls: it made from {least} to {most} calls, and the plan takes {}. \
         Log each request's full URL or its Idempotency-Key to settle that.",
        count(logged.calls)
    ))
}

impl LoggedTraffic<'_> {
    /// `base` has the fields to build on: `api`, `keys` and the like.
    pub fn scenario(mut self, base: &Table, names: &Names, routes: &[Route], known: &KnownShapes) -> Recovered {
        self.catch_up();
        let part = |name| base.get(name).and_then(Value::as_table).cloned().unwrap_or_default();
        let (mut api, mut keys, mut assumptions) = (part("api"), part("keys"), Vec::new());
        let sources = self.sources(names, &mut keys, &mut assumptions);
        let shapes = JobShapes::new(&sources, &self.terms, self.start, self.end);
        let batches = shapes.batches(known);
        let micros = self.answers.1 * 1e6 / self.answers.0.max(1) as f64;
        let step = if micros < 1e4 { 100.0 } else { 1e3 };
        let logged = Span::from_micros(((micros / step).round() * step) as u64);
        let sorted = |wanted| {
            sources.iter().zip(&batches).filter(move |&(_, &is_batch)| is_batch == wanted).map(|(source, _)| source)
        };
        let end_of =
            |source: &JobSource<'_>| (source.trace.first - self.start).secs_f64() as u64 + seconds(source.trace);
        let streams_end = sorted(false).map(end_of).fold(1, u64::max);
        // Answers that took no time would let a batch snatch every place that frees.
        let is_unknown = logged == Span::ZERO && self.terms.policy.latency == Span::ZERO && batches.contains(&true);
        assumptions.extend(
            is_unknown.then(|| "The log does not say how long answers took; `api.latency` is a guess.".to_owned()),
        );
        let logged = if is_unknown { USUAL_LATENCY } else { logged };
        api.extend(table([("latency", text(logged).filter(|_| logged > Span::ZERO))]));
        let mut writer = JobWriter {
            traffic: &self,
            shapes: &shapes,
            unlisted: self.list_operations(&mut api, routes),
            latency: if logged > Span::ZERO { logged } else { self.terms.policy.latency },
            most_lines: MOST_LINES / sources.len().max(1),
            room: MOST_JOBS.saturating_sub(sources.len()),
            full_budgets: Vec::new(),
            jobs: IndexMap::new(),
        };
        sorted(true).for_each(|source| writer.batch(source));
        sorted(false).for_each(|source| writer.stream(source, streams_end));

        let guessed: u64 = sources.iter().map(|source| source.sender.retries.guessed).sum();
        assumptions.extend((guessed > 0).then(|| {
            format!("Going by their timing alone, {} of the log repeated a call.", counted(guessed, "attempt"))
        }));
        assumptions.extend((!writer.unlisted.is_empty()).then(|| {
            "Operations that the scenario does not list have their `kind` guessed from the method.".to_owned()
        }));
        let staged = Span::from_secs(streams_end);
        let stated = part("jobs");
        let jobs = writer.jobs.iter().map(|(name, job)| {
            let mut fields = job.fields.clone();
            let is_kept = |field: &str| field == "expect" || (field == "deadline" && job.logged.finish_s.is_some());
            let own = stated.get(name).and_then(Value::as_table).into_iter().flatten();
            fields.extend(own.filter(|(field, _)| is_kept(field)).map(|(field, value)| (field.clone(), value.clone())));
            (name.clone(), Value::from(fields))
        });
        let file = table([
            ("name", text("Logged traffic")),
            ("duration", text(staged).filter(|_| !batches.contains(&true))),
            // A call that is waiting to retry when the log ends is not lost yet.
            ("grace", text("5m").filter(|_| batches.contains(&false))),
            ("timeout", text(writer.latency * 4).filter(|_| writer.latency > Span::from_secs(10))),
            ("api", Some(api.into())),
            ("keys", (!keys.is_empty()).then(|| keys.into())),
            ("jobs", Some(jobs.collect::<Table>().into())),
            ("expect", base.get("expect").cloned()),
            ("support", base.get("support").cloned()),
        ]);
        let doubts: Vec<_> = writer.jobs.iter().filter_map(|(name, job)| doubt(name, job.logged)).take(5).collect();
        let notes: String = assumptions.iter().chain(&doubts).map(|note| format!("# {note}\n")).collect();
        let text = format!(
            "# The calls of a log without their retries, for `quotabench plan`.\n\
             # A job with `work` goes as fast as it is allowed; one with `stages` arrives whatever happens.\n{notes}\n{}",
            compact(&file)
        );
        let jobs = writer.jobs.into_iter().map(|(name, job)| (name, job.logged)).collect();
        let undecided =
            sorted(false).filter(|source| !known.streams.contains(&source.name) && shapes.may_be_paced(source));
        let undecided = undecided.map(|source| source.name.clone()).collect();
        Recovered { text, jobs, length: staged, assumptions, doubts, undecided }
    }

    /// Adds an operation for each unlisted route that was called, and gives its name.
    fn list_operations(&self, api: &mut Table, routes: &[Route]) -> IndexMap<u16, String> {
        let runs = self.jobs.values().flat_map(|job| &job.whole.trace.runs);
        let mut unlisted = IndexMap::new();
        for run in runs {
            let Called::Unlisted(number) = run.called else { continue };
            if unlisted.contains_key(&number) {
                continue;
            }
            let route @ Route { method, path } = &routes[usize::from(number)];
            let kind = match method.as_str() {
                "GET" | "HEAD" | "OPTIONS" => Kind::Read,
                "DELETE" => Kind::Delete,
                _ => Kind::Write,
            };
            let mut name = route.to_string();
            if self.terms.policy.operation_named(&name).is_some() {
                name += " (logged)";
            }
            let fields = table([
                ("kind", text(kind)),
                ("path", text(path)),
                ("method", text(method).filter(|_| !method.is_empty())),
            ]);
            if let Value::Table(operations) = api.entry("operations").or_insert_with(|| Table::new().into()) {
                operations.insert(name.clone(), fields.into());
            }
            unlisted.insert(number, name);
        }
        unlisted
    }
}

pub fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name} ({number})")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

/// The file's text, with a job's mix on one line and its stages and steps on one each.
fn compact(file: &Table) -> String {
    let text = toml::to_string(file).unwrap_or_default();
    let Ok(mut document) = text.parse::<toml_edit::DocumentMut>() else { return text };
    let jobs = document["jobs"].as_table_mut().into_iter().flat_map(|jobs| jobs.iter_mut());
    for (mut name, field) in jobs.filter_map(|(_, job)| job.as_table_mut()).flat_map(|job| job.iter_mut()) {
        field.make_value();
        name.fmt();
        if let Some(lines) = field.as_array_mut() {
            lines.iter_mut().for_each(|line| line.decor_mut().set_prefix("\n  "));
            lines.set_trailing("\n");
            lines.set_trailing_comma(true);
        }
    }
    document.to_string()
}
