//! One logged job as the fields of a batch or a stream.

use indexmap::IndexMap;
use toml::{Table, Value};

use super::bursts;
use super::file::{table, text, unused, whole};
use super::shape::{JobShapes, JobSource, Pressure};
use super::stages::{seconds, stretches};
use super::trace::{EVEN_SCATTER, LoggedPhase};
use super::{Called, LoggedTraffic};
use crate::analysis::plan::pacing::whole_rate;
use crate::model::attempt::KeyId;
use crate::model::order::sort_by_value;
use crate::model::summary::JobFigures;
use crate::model::time::{Span, Time};

/// A count of calls that may be further off is given as a range.
const CLOSE_ENOUGH: f64 = 0.02;

pub struct WrittenJob {
    pub fields: Table,
    pub logged: JobFigures,
}

pub struct JobWriter<'a> {
    pub traffic: &'a LoggedTraffic<'a>,
    pub shapes: &'a JobShapes<'a>,
    pub unlisted: IndexMap<u16, String>,
    pub latency: Span,
    /// For one job.
    pub most_lines: usize,
    /// For more jobs than the log has.
    pub room: usize,
    /// The keys on which a batch took all the room there was, and when.
    pub full_budgets: Vec<(KeyId, Time, Time)>,
    pub jobs: IndexMap<String, WrittenJob>,
}

impl JobWriter<'_> {
    fn name(&self, called: Called) -> String {
        match called {
            Called::Listed(id) => self.traffic.terms.policy.operation(id).name.clone(),
            Called::Unlisted(route) => self.unlisted[&route].clone(),
        }
    }

    /// Whether a call could bring others with it, which the log has already.
    fn has_flows(&self) -> bool {
        let operations = &self.traffic.terms.policy.operations;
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

    fn add(&mut self, source: &JobSource<'_>, own: Table, mut logged: JobFigures) {
        let ([fewer, more], calls) = (source.sender.doubt(), logged.calls as f64);
        logged.calls_between = (fewer.max(more) > CLOSE_ENOUGH)
            .then(|| [1.0 - fewer, 1.0 + more].map(|part| (calls * part).round() as u64));
        let client = text("single-shot").filter(|_| source.sender.never_retries());
        let mut fields = table([
            ("key", source.key.as_ref().and_then(text)),
            ("client", client),
            ("logged", self.has_flows().then(|| true.into())),
        ]);
        fields.extend(own);
        self.jobs.insert(unused(&source.name, |name| self.jobs.contains_key(name)), WrittenJob { fields, logged });
    }

    /// Each time that it ran is a job, as far as there is room.
    pub fn batch(&mut self, source: &JobSource<'_>) {
        let mut phases = source.trace.phases();
        phases.dedup_by(|after, before| {
            let goes_on = before.episode != after.episode && self.shapes.was_starved(source, before, after);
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
        episodes.into_iter().for_each(|phases| self.episode(source, phases));
    }

    fn episode(&mut self, source: &JobSource<'_>, phases: &[LoggedPhase]) {
        let all = self.as_one(phases);
        let (length, latency) = ((all.end - all.first).secs_f64(), self.latency.secs_f64());
        // Its own answers may have been quicker than the log's mean, which the plan gives to all.
        let places_for = |phase: &LoggedPhase| {
            phase.total() as f64 * latency / (phase.end - phase.first).secs_f64().max(latency).max(1e-3)
        };
        let large = phases.iter().filter(|phase| phase.total() * 10 >= all.total());
        // A retry that is only guessed can seem to wait while it is under way.
        let is_blurred = source.sender.retries.guessed * 20 > source.trace.calls && source.trace.stalls_when_refused();
        let open = if is_blurred && !source.sender.retries.is_paced {
            source.trace.open_for(0.45)
        } else {
            source.trace.concurrency()
        };
        let places = large.map(places_for).fold(open as f64, |most, own| most.max((own - 0.1).ceil()));
        // A client that slows down after one refusal, on the whole key, is seldom refused again.
        let slows_down = self.traffic.terms.policy.backoff.steady_after_refusal
            && self.shapes.sources.iter().any(|other| other.caller.key == source.caller.key && other.trace.refused > 0);
        let heeds_refusals =
            all.waited.secs_f64() / places > length * 0.05 || all.refused * 20 > all.total() || slows_down;
        let pressures: Vec<_> = phases.iter().map(|phase| self.shapes.pressure(source, phase)).collect();
        // The simulation will hold it up on that key again, so its own pace is the one that it keeps when nothing does.
        let own_gap = source
            .trace
            .shortest_gap
            .filter(|&gap| slows_down && gap * 2 > source.trace.mean_gap() && gap > self.latency * 2);
        let own_gap = own_gap.filter(|_| pressures.iter().all(|pressure| pressure.part < 0.5));
        // Refused attempts take turns at a pace too, so calls alone would make it look slower.
        let is_free = pressures.iter().all(|pressure| !pressure.is_held_back || pressure.part < 0.5);
        let own_gap = own_gap
            .or_else(|| source.trace.attempt_gaps.pace().filter(|&own_gap| is_free && own_gap > self.latency * 2));
        let (mut steps, mut by_budget, mut own_limiter) = (Vec::new(), false, None);
        for (index, phase) in phases.iter().enumerate() {
            let Pressure { is_held_back, part, .. } = pressures[index];
            if is_held_back && !heeds_refusals {
                by_budget = true;
                self.full_budgets.push((source.caller.key, phase.first, phase.end));
            }
            let pause = phases.get(index + 1).map_or(Span::ZERO, |next| next.first - phase.end);
            let (taken, stalled) = ((phase.end - phase.first + pause).secs_f64(), phase.waited.secs_f64() / places);
            let unpaced = phase.total() as f64 * latency / places;
            // Waiting for a budget without being refused looks like a pace of its own.
            let waits_unseen = is_held_back && ((slows_down && part > 0.4) || !heeds_refusals);
            let has_own_pace = !waits_unseen
                && own_gap.is_none()
                && stalled < taken / 2.0
                && taken - stalled > (unpaced * 1.05 + length * 0.005).min(unpaced * 4.0);
            let is_plain = has_own_pace && phases.len() == 1 && stalled < taken * 0.05;
            own_limiter = is_plain.then(|| source.trace.pace_after_a_burst()).flatten();
            let has_own_pace = has_own_pace && own_limiter.is_none();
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
        let pace = own_limiter.map(|(rate, _)| rate).or(own_gap.map(|own_gap| 1.0 / own_gap.secs_f64()));
        let pace = pace.and_then(|rate| text(whole_rate(rate, 25.0, f64::round)));
        let start = Span::from_secs((all.first - self.traffic.start).secs_f64() as u64);
        let fields = table([
            ("start", text(start).filter(|_| start > Span::ZERO)),
            ("concurrency", whole(places.min(100_000.0) as u64)),
            ("pace", pace.or(text("budget").filter(|_| by_budget))),
            ("pace_burst", own_limiter.and_then(|(_, burst)| whole(burst))),
            ("order", text(if phases.len() > 1 { "sequence" } else { "parallel" }).filter(|_| steps.len() > 1)),
            ("work", Some(steps.into())),
        ]);
        self.add(
            source,
            fields,
            JobFigures { calls: all.total(), refused: all.refused, finish_s: Some(length), calls_between: None },
        );
    }

    /// One that outlasts the log has stages up to `end_s`, where the last stream's end.
    pub fn stream(&mut self, source: &JobSource<'_>, end_s: u64) {
        let (trace, by_timer, precision) = (source.trace, source.sender.calls_by_timer(), self.traffic.terms.precision);
        // Pauses on its key upset a timer's gaps, but hardly its counts.
        let is_steady = trace.is_steady(EVEN_SCATTER, precision);
        let is_even = by_timer.is_some() || self.shapes.is_even(trace) || (is_steady && trace.calls >= 100);
        let calls = by_timer.unwrap_or(trace.calls);
        let (bursts, bins) = bursts::taken_from(trace, precision, if is_even { 0 } else { self.most_lines / 3 });
        let most = (self.most_lines - bursts.len() * 2).min(400);
        let mut stretches =
            by_timer.map_or_else(|| stretches(trace, &bins, is_even, most), |calls| vec![(seconds(trace), calls)]);
        let lead = trace.first - self.traffic.start;
        let (lead_s, own_s) = (lead.secs_f64() as u64, stretches.iter().map(|&(seconds, _)| seconds).sum::<u64>());
        if lead > trace.mean_gap() * 4 || is_even {
            stretches.insert(0, (lead_s, 0));
        } else {
            stretches[0].0 += lead_s;
        }
        let goes_on = self.shapes.outlasts_the_log(trace);
        let rest = if goes_on { end_s.saturating_sub(lead_s + own_s) } else { 0 };
        match stretches.last_mut() {
            Some(last) if !is_even => last.0 += rest,
            _ => stretches.push((rest, 0)),
        }
        let stage = |(length, calls): (Span, u64)| match length {
            Span::ZERO => table([("burst", whole(calls))]),
            _ => table([("duration", text(length)), ("rate", text(format!("{calls}/{length}")).filter(|_| calls > 0))]),
        };
        let after = whole_rate(calls as f64 / own_s as f64, 25.0, f64::round);
        let after = goes_on.then(|| table([("rate", text(after))]));
        let stages = bursts::with_bursts(&stretches, trace.first - Span::from_secs(lead_s), &bursts, precision);
        let stages: Vec<_> = stages.into_iter().map(stage).chain(after).collect();
        let all = self.as_one(&trace.phases());
        let mix: Table =
            all.calls.iter().filter_map(|(&called, &(calls, _))| Some((self.name(called), whole(calls)?))).collect();
        // Only one pacer for both keeps a stream from being refused beside a batch that leaves no room.
        let is_crowded =
            |&(key, from, to): &(KeyId, Time, Time)| key == source.caller.key && from < trace.last && trace.first < to;
        let is_paced = trace.refused == 0 && self.full_budgets.iter().any(is_crowded);
        let fields = table([
            ("arrivals", text(if is_even { "even" } else { "scattered" })),
            ("concurrency", whole(trace.concurrency() as u64 * 4).filter(|_| trace.concurrency() > 64)),
            ("pace", text("budget").filter(|_| is_paced)),
            ("mix", Some(mix.into())),
            ("stages", Some(stages.into())),
        ]);
        let logged = JobFigures { calls, refused: trace.refused, ..JobFigures::default() };
        self.add(source, fields, logged);
    }
}
