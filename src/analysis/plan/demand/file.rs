//! The recovered jobs as the text of a scenario.

use indexmap::{IndexMap, IndexSet};
use toml::{Table, Value};

use super::jobs::JobWriter;
use super::reader::JobReader;
use super::shape::{KnownShapes, Scene, Strand};
use super::stages::seconds;
use super::{Called, LoggedSender, LoggedTraffic, MOST_JOBS};
use crate::analysis::audit::Route;
use crate::model::attempt::{Caller, KeyId, Names};
use crate::model::policy::Kind;
use crate::model::summary::JobFigures;
use crate::model::time::Span;
use crate::model::words::{count, counted, listed, printable};

/// The steps, stages or operations of all jobs together, which keeps the file under a scenario's largest size.
const MOST_LINES: usize = 4000;
/// Keys times operations, for one job.
const MOST_QUEUES: u64 = 500_000;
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

/// The label of requests that show no key names the host at most.
fn plain_name(label: &str, otherwise: &str) -> String {
    let host = label.strip_prefix(Names::NO_KEY).map(|rest| rest.trim_matches([',', ' ', ')']));
    host.map_or(label, |host| if host.is_empty() { otherwise } else { host }).to_owned()
}

impl LoggedTraffic<'_> {
    /// `base` has the fields to build on: `api`, `keys` and the like.
    pub fn scenario(mut self, base: &Table, names: &Names, routes: &[Route], known: &KnownShapes) -> Recovered {
        self.catch_up();
        let part = |name| base.get(name).and_then(Value::as_table).cloned().unwrap_or_default();
        let (mut api, mut keys, mut assumptions) = (part("api"), part("keys"), Vec::new());
        let strands = self.strands(names, &mut keys, &mut assumptions);
        let scene = Scene::new(&strands, &self.setting, self.start, self.end);
        let batches = scene.batches(known);
        let micros = self.answers.1 * 1e6 / self.answers.0.max(1) as f64;
        let step = if micros < 1e4 { 100.0 } else { 1e3 };
        let logged = Span::from_micros(((micros / step).round() * step) as u64);
        let sorted = |wanted| {
            strands.iter().zip(&batches).filter(move |&(_, &is_batch)| is_batch == wanted).map(|(strand, _)| strand)
        };
        let end_of = |strand: &Strand<'_>| (strand.trace.first - self.start).secs_f64() as u64 + seconds(strand.trace);
        let streams_end = sorted(false).map(end_of).fold(1, u64::max);
        // Answers that took no time would let a batch snatch every place that frees.
        let is_unknown = logged == Span::ZERO && self.setting.policy.latency == Span::ZERO && batches.contains(&true);
        assumptions.extend(
            is_unknown.then(|| "The log does not say how long answers took; `api.latency` is a guess.".to_owned()),
        );
        let logged = if is_unknown { USUAL_LATENCY } else { logged };
        api.extend(table([("latency", text(logged).filter(|_| logged > Span::ZERO))]));
        let mut writer = JobWriter {
            traffic: &self,
            scene: &scene,
            unlisted: self.list_operations(&mut api, routes),
            latency: if logged > Span::ZERO { logged } else { self.setting.policy.latency },
            most_lines: MOST_LINES / strands.len().max(1),
            room: MOST_JOBS.saturating_sub(strands.len()),
            full_budgets: Vec::new(),
            jobs: IndexMap::new(),
        };
        sorted(true).for_each(|strand| writer.batch(strand));
        sorted(false).for_each(|strand| writer.stream(strand, streams_end));

        let guessed: u64 = strands.iter().map(|strand| strand.sender.retries.guessed).sum();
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
            sorted(false).filter(|strand| !known.streams.contains(&strand.name) && scene.may_be_paced(strand));
        let undecided = undecided.map(|strand| strand.name.clone()).collect();
        Recovered { text, jobs, length: staged, assumptions, doubts, undecided }
    }

    /// A job on several keys stays one if they take equal turns. Otherwise each key is a job, as far as there is room.
    fn strands<'a>(&'a self, names: &Names, keys: &mut Table, assumptions: &mut Vec<String>) -> Vec<Strand<'a>> {
        let mut users = foldhash::HashMap::<KeyId, u32>::default();
        self.jobs.values().flat_map(|job| job.keys.keys()).for_each(|&key| *users.entry(key).or_default() += 1);
        let (mut strands, mut pooled, mut room) = (Vec::new(), Vec::new(), MOST_JOBS - self.jobs.len());
        let strand = |name, key, keys, caller, sender: &'a JobReader| Strand {
            name,
            key,
            keys,
            caller,
            sender,
            trace: &sender.trace,
        };
        for (id, job) in &self.jobs {
            let name = id.map_or("(other jobs)".to_owned(), |id| plain_name(names.job(id), "traffic"));
            let declared = declared_fleet(keys, job, names);
            let mut key_of =
                |caller: Caller| declare(keys, &plain_name(&names.key(caller.key), "default"), users.len() == 1);
            let count = job.keys.len();
            if count == 1 {
                strands.push(strand(name, key_of(job.caller), 1, job.caller, &job.whole));
            } else if job.takes_keys_in_turn() && (job.keys.keys().all(|key| users[key] == 1) || declared.is_some()) {
                let fleet = declared.unwrap_or_else(|| add_fleet(keys, &format!("{name} keys"), count as u64));
                strands.push(strand(name, Some(fleet), count as u64, job.caller, &job.whole));
            } else if let Some(by_key) = job.by_key.as_ref().filter(|_| count - 1 <= room) {
                room -= count - 1;
                for &(caller, ref sender) in by_key.values() {
                    let key = key_of(caller);
                    strands.push(strand(
                        format!("{name} on {}", key.as_deref().unwrap_or_default()),
                        key,
                        1,
                        caller,
                        sender,
                    ));
                }
            } else {
                pooled.push((name, job));
            }
        }
        if let Some(&(_, first)) = pooled.first() {
            let mut loads = foldhash::HashMap::<KeyId, u64>::default();
            pooled
                .iter()
                .flat_map(|(_, job)| &job.keys)
                .for_each(|(&key, attempts)| *loads.entry(key).or_default() += attempts);
            let queues: usize = pooled.iter().map(|(_, job)| job.whole.trace.runs.len()).sum();
            let count = loads.values().sum::<u64>() / loads.values().copied().fold(1, u64::max);
            let count = count.min(MOST_QUEUES / queues as u64).max(1);
            let fleet = add_fleet(keys, "logged keys", count);
            assumptions.push(format!(
                "The log has too many keys to plan each: {} take turns on {}, each as busy as the busiest in the log.",
                listed(pooled.iter().map(|(name, _)| format!("\"{name}\"")), 3),
                counted(count, "key")
            ));
            strands.extend(
                pooled
                    .into_iter()
                    .map(|(name, job)| strand(name, Some(fleet.clone()), count, first.caller, &job.whole)),
            );
        }
        strands
    }

    /// Adds an operation for each unlisted route that was called, and gives its name.
    fn list_operations(&self, api: &mut Table, routes: &[Route]) -> IndexMap<u16, String> {
        let runs = self.jobs.values().flat_map(|job| &job.whole.trace.runs);
        let mut unlisted = IndexMap::new();
        for called in runs.map(|run| run.called).collect::<IndexSet<_>>() {
            let Called::Unlisted(number) = called else { continue };
            let route @ Route { method, path } = &routes[usize::from(number)];
            let kind = match method.as_str() {
                "GET" | "HEAD" | "OPTIONS" => Kind::Read,
                "DELETE" => Kind::Delete,
                _ => Kind::Write,
            };
            let mut name = route.to_string();
            if self.setting.policy.operation_named(&name).is_some() {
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

impl LoggedSender {
    /// Whether its keys had equal shares, all through the same time.
    fn takes_keys_in_turn(&self) -> bool {
        let mean = self.keys.values().sum::<u64>() as f64 / self.keys.len() as f64;
        let whole = &self.whole.trace;
        let lasts =
            |(_, own): &(Caller, JobReader)| own.trace.end - own.trace.first >= (whole.end - whole.first).scaled(0.7);
        self.keys.values().all(|&attempts| (attempts as f64 - mean).abs() <= mean * 0.1 + 2.0 * mean.sqrt())
            && self.by_key.as_ref().is_some_and(|by_key| by_key.values().all(lasts))
    }
}

/// The name for a job's `key`. A log's only key needs none, unless the scenario has one for it.
fn declare(keys: &mut Table, name: &str, is_only: bool) -> Option<String> {
    let place =
        name.rsplit_once('-').and_then(|(fleet, place)| Some((keys.get(fleet)?.get("count")?, place.parse().ok()?)));
    if !keys.contains_key(name) && place.is_none_or(|(count, place): (&Value, i64)| count.as_integer() <= Some(place)) {
        if is_only {
            return None;
        }
        keys.insert(name.to_owned(), Table::new().into());
    }
    Some(name.to_owned())
}

/// The scenario's keys with a `count`, if those are exactly the job's.
fn declared_fleet(keys: &Table, job: &LoggedSender, names: &Names) -> Option<String> {
    let fleet_of = |&key: &KeyId| Some(names.key(key).rsplit_once('-')?.0.to_owned());
    let fleet = fleet_of(&job.caller.key)?;
    let is_whole = keys.get(&fleet)?.get("count")?.as_integer() == Some(job.keys.len() as i64);
    (is_whole && job.keys.keys().all(|key| fleet_of(key).as_ref() == Some(&fleet))).then_some(fleet)
}

fn add_fleet(keys: &mut Table, name: &str, count: u64) -> String {
    let name = unused(name, |name| keys.contains_key(name));
    keys.insert(name.clone(), table([("count", whole(count))]).into());
    name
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
