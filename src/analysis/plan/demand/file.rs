//! The recovered jobs as the text of a scenario.

use indexmap::{IndexMap, IndexSet};
use toml::{Table, Value};

use super::retries::RetryReader;
use super::shape::{Pressure, Scene, Strand};
use super::stages::{seconds, stretches};
use super::trace::LoggedPhase;
use super::{Called, LoggedSender, LoggedTraffic, MOST_JOBS};
use crate::analysis::audit::Route;
use crate::analysis::plan::pacing::whole_rate;
use crate::model::attempt::{Caller, KeyId, Names};
use crate::model::order::sort_by_value;
use crate::model::policy::Kind;
use crate::model::summary::JobFigures;
use crate::model::time::{Span, Time};
use crate::model::words::{count, counted, listed, printable};

/// The steps, stages or operations of all jobs together, which keeps the file under a scenario's largest size.
const MOST_LINES: usize = 4000;
/// Keys times operations, for one job.
const MOST_QUEUES: u64 = 500_000;
/// A count of calls that may be further off is given as a range.
const CLOSE_ENOUGH: f64 = 0.02;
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
}

fn table(fields: impl IntoIterator<Item = (&'static str, Option<Value>)>) -> Table {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn text(value: impl ToString) -> Option<Value> {
    Some(value.to_string().into())
}

fn whole(number: u64) -> Option<Value> {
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
    /// `base` has the fields to build on: `api`, `keys` and the like. With `has_batch`, some job is known to be one.
    pub fn scenario(mut self, base: &Table, names: &Names, routes: &[Route], has_batch: bool) -> Recovered {
        self.catch_up();
        let part = |name| base.get(name).and_then(Value::as_table).cloned().unwrap_or_default();
        let (mut api, mut keys, mut assumptions) = (part("api"), part("keys"), Vec::new());
        let strands = self.strands(names, &mut keys, &mut assumptions);
        let scene = Scene::new(&strands, &self.setting, self.start, self.end);
        let batches = scene.batches(has_batch);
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

        let guessed: u64 = strands.iter().map(|strand| strand.sender.guessed).sum();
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
        Recovered { text, jobs, length: staged, assumptions, doubts }
    }

    /// A job on several keys stays one if they take equal turns. Otherwise each key is a job, as far as there is room.
    fn strands<'a>(&'a self, names: &Names, keys: &mut Table, assumptions: &mut Vec<String>) -> Vec<Strand<'a>> {
        let mut users = foldhash::HashMap::<KeyId, u32>::default();
        self.jobs.values().flat_map(|job| job.keys.keys()).for_each(|&key| *users.entry(key).or_default() += 1);
        let (mut strands, mut pooled, mut room) = (Vec::new(), Vec::new(), MOST_JOBS - self.jobs.len());
        let strand = |name, key, keys, caller, sender: &'a RetryReader| Strand {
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
            |(_, own): &(Caller, RetryReader)| own.trace.end - own.trace.first >= (whole.end - whole.first).scaled(0.7);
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

fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name} ({number})")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

struct WrittenJob {
    fields: Table,
    logged: JobFigures,
}

struct JobWriter<'a> {
    traffic: &'a LoggedTraffic<'a>,
    scene: &'a Scene<'a>,
    unlisted: IndexMap<u16, String>,
    latency: Span,
    /// For one job.
    most_lines: usize,
    /// For more jobs than there are strands.
    room: usize,
    /// The keys on which a batch took all the room there was, and when.
    full_budgets: Vec<(KeyId, Time, Time)>,
    jobs: IndexMap<String, WrittenJob>,
}

impl JobWriter<'_> {
    fn name(&self, called: Called) -> String {
        match called {
            Called::Listed(id) => self.traffic.setting.policy.operation(id).name.clone(),
            Called::Unlisted(route) => self.unlisted[&route].clone(),
        }
    }

    /// Whether a call could bring others with it, which the log has already.
    fn has_flows(&self) -> bool {
        let operations = &self.traffic.setting.policy.operations;
        operations.iter().any(|one| one.follow.is_some() || one.login.is_some() || !one.captures.is_empty())
    }

    /// The phases as one. Past the most lines, the rarest operations count as the commonest.
    fn as_one(&self, phases: &[LoggedPhase]) -> LoggedPhase {
        let mut all = phases[0].clone();
        phases[1..].iter().for_each(|phase| all.absorb(phase));
        if all.calls.len() > self.most_lines {
            sort_by_value(&mut all.calls, |a, b| b.cmp(a));
            let rare: u64 = all.calls.drain(self.most_lines..).map(|(_, (calls, _))| calls).sum();
            all.calls[0].0 += rare;
        }
        all
    }

    fn add(&mut self, strand: &Strand<'_>, own: Table, mut logged: JobFigures) {
        let ([fewer, more], calls) = (strand.sender.doubt(), logged.calls as f64);
        logged.calls_between = (fewer.max(more) > CLOSE_ENOUGH)
            .then(|| [1.0 - fewer, 1.0 + more].map(|part| (calls * part).round() as u64));
        let client = text("single-shot").filter(|_| strand.sender.never_retries());
        let mut fields = table([
            ("key", strand.key.as_ref().and_then(text)),
            ("client", client),
            ("logged", self.has_flows().then(|| true.into())),
        ]);
        fields.extend(own);
        self.jobs.insert(unused(&strand.name, |name| self.jobs.contains_key(name)), WrittenJob { fields, logged });
    }

    /// Each time that it ran is a job, as far as there is room.
    fn batch(&mut self, strand: &Strand<'_>) {
        let mut phases = strand.trace.phases();
        phases.dedup_by(|after, before| {
            let goes_on = before.episode != after.episode && self.scene.was_starved(strand, before, after);
            if goes_on {
                before.absorb(after);
            }
            goes_on
        });
        if phases.iter().map(|phase| phase.calls.len()).sum::<usize>() > self.most_lines {
            phases = vec![self.as_one(&phases)];
        }
        let mut episodes: Vec<_> = phases.chunk_by(|a, b| a.episode == b.episode).collect();
        if episodes.len() - 1 > self.room {
            episodes = vec![&phases];
        }
        self.room -= episodes.len() - 1;
        episodes.into_iter().for_each(|phases| self.episode(strand, phases));
    }

    fn episode(&mut self, strand: &Strand<'_>, phases: &[LoggedPhase]) {
        let all = self.as_one(phases);
        let (length, latency) = ((all.end - all.first).secs_f64(), self.latency.secs_f64());
        // Its own answers may have been quicker than the log's mean, which the plan gives to all.
        let places_for = |phase: &LoggedPhase| {
            phase.total() as f64 * latency / (phase.end - phase.first).secs_f64().max(latency).max(1e-3)
        };
        let large = phases.iter().filter(|phase| phase.total() * 10 >= all.total());
        // A retry that is only guessed can seem to wait while it is under way.
        let is_blurred = strand.sender.guessed * 20 > strand.trace.calls && strand.trace.stalls_when_refused();
        let open = if is_blurred && !strand.sender.is_paced {
            strand.trace.open_for(0.45)
        } else {
            strand.trace.concurrency()
        };
        let places = large.map(places_for).fold(open as f64, |most, own| most.max((own - 0.1).ceil()));
        // A client that slows down after one refusal, on the whole key, is seldom refused again.
        let slows_down = self.traffic.setting.policy.backoff.steady_after_refusal
            && self.scene.strands.iter().any(|other| other.caller.key == strand.caller.key && other.trace.refused > 0);
        let heeds_refusals =
            all.waited.secs_f64() / places > length * 0.05 || all.refused * 20 > all.total() || slows_down;
        // The simulation will hold it up on that key again, so its own pace is the one that it keeps when nothing does.
        let beat = strand
            .trace
            .shortest_gap
            .filter(|&gap| slows_down && gap * 2 > strand.trace.mean_gap() && gap > self.latency * 2);
        let beat = beat.filter(|_| phases.iter().all(|phase| self.scene.pressure(strand, phase).part < 0.5));
        // Refused attempts take turns at a pace too, so calls alone would make it look slower.
        let is_own = |beat: &Span| {
            let is_free = |pressure: Pressure| !pressure.is_held_back || pressure.part < 0.5;
            *beat > self.latency * 2 && phases.iter().all(|phase| is_free(self.scene.pressure(strand, phase)))
        };
        let beat = beat.or_else(|| strand.trace.attempt_gaps.pace().filter(is_own));
        let (mut steps, mut by_budget) = (Vec::new(), false);
        for (index, phase) in phases.iter().enumerate() {
            let Pressure { is_held_back, part, .. } = self.scene.pressure(strand, phase);
            if is_held_back && !heeds_refusals {
                by_budget = true;
                self.full_budgets.push((strand.caller.key, phase.first, phase.end));
            }
            let pause = phases.get(index + 1).map_or(Span::ZERO, |next| next.first - phase.end);
            let (taken, stalled) = ((phase.end - phase.first + pause).secs_f64(), phase.waited.secs_f64() / places);
            let unpaced = phase.total() as f64 * latency / places;
            // Waiting for a budget without being refused looks like a pace of its own.
            let waits_unseen = is_held_back && ((slows_down && part > 0.4) || !heeds_refusals);
            let has_own_pace = !waits_unseen
                && beat.is_none()
                && stalled < taken / 2.0
                && taken - stalled > (unpaced * 1.05 + length * 0.005).min(unpaced * 4.0);
            for (place, (&called, &(calls, last))) in phase.calls.iter().enumerate() {
                let seconds = (last - phase.first + pause).secs_f64() * (1.0 - stalled / taken);
                let pace = (has_own_pace && calls > 1 && seconds > 0.0)
                    .then(|| whole_rate((calls - 1) as f64 / seconds, 25.0, f64::round));
                steps.push(Value::from(table([
                    ("op", text(self.name(called))),
                    ("calls", whole(calls)),
                    ("pace", pace.and_then(text)),
                    ("alongside", (place > 0 && phases.len() > 1).then(|| true.into())),
                ])));
            }
        }
        let pace = beat.and_then(|beat| text(whole_rate(1.0 / beat.secs_f64(), 25.0, f64::round)));
        let start = Span::from_secs((all.first - self.traffic.start).secs_f64() as u64);
        let fields = table([
            ("start", text(start).filter(|_| start > Span::ZERO)),
            ("concurrency", whole(places.min(100_000.0) as u64)),
            ("pace", pace.or(text("budget").filter(|_| by_budget))),
            ("order", text(if phases.len() > 1 { "sequence" } else { "parallel" }).filter(|_| steps.len() > 1)),
            ("work", Some(steps.into())),
        ]);
        self.add(
            strand,
            fields,
            JobFigures { calls: all.total(), refused: all.refused, finish_s: Some(length), calls_between: None },
        );
    }

    /// One that outlasts the log has stages up to `end_s`, where the last stream's end.
    fn stream(&mut self, strand: &Strand<'_>, end_s: u64) {
        let (trace, by_timer) = (strand.trace, strand.sender.calls_by_timer());
        let (calls, is_even) = (by_timer.unwrap_or(trace.calls), by_timer.is_some() || self.scene.is_even(trace));
        let mut stretches = by_timer
            .map_or_else(|| stretches(trace, is_even, self.most_lines.min(400)), |calls| vec![(seconds(trace), calls)]);
        let lead = trace.first - self.traffic.start;
        let (lead_s, own_s) = (lead.secs_f64() as u64, stretches.iter().map(|&(seconds, _)| seconds).sum::<u64>());
        if lead > trace.mean_gap() * 4 || is_even {
            stretches.insert(0, (lead_s, 0));
        } else {
            stretches[0].0 += lead_s;
        }
        let goes_on = self.scene.outlasts_the_log(trace);
        let rest = if goes_on { end_s.saturating_sub(lead_s + own_s) } else { 0 };
        match stretches.last_mut() {
            Some(last) if !is_even => last.0 += rest,
            _ => stretches.push((rest, 0)),
        }
        let stage = |&(seconds, calls): &(u64, u64)| {
            let length = Span::from_secs(seconds);
            table([("duration", text(length)), ("rate", text(format!("{calls}/{length}")).filter(|_| calls > 0))])
        };
        let after = whole_rate(calls as f64 / own_s as f64, 25.0, f64::round);
        let after = goes_on.then(|| table([("rate", text(after))]));
        let stages: Vec<_> = stretches.iter().filter(|&&(seconds, _)| seconds > 0).map(stage).chain(after).collect();
        let all = self.as_one(&trace.phases());
        let mix: Table =
            all.calls.iter().filter_map(|(&called, &(calls, _))| Some((self.name(called), whole(calls)?))).collect();
        // Only one pacer for both keeps a stream from being refused beside a batch that leaves no room.
        let is_crowded =
            |&(key, from, to): &(KeyId, Time, Time)| key == strand.caller.key && from < trace.last && trace.first < to;
        let is_paced = trace.refused == 0 && self.full_budgets.iter().any(is_crowded);
        let fields = table([
            ("arrivals", text(if is_even { "even" } else { "scattered" })),
            ("concurrency", whole(trace.concurrency() as u64 * 4).filter(|_| trace.concurrency() > 64)),
            ("pace", text("budget").filter(|_| is_paced)),
            ("mix", Some(mix.into())),
            ("stages", Some(stages.into())),
        ]);
        let logged = JobFigures { calls, refused: trace.refused, ..JobFigures::default() };
        self.add(strand, fields, logged);
    }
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
