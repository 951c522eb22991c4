//! Which of a log's senders become jobs of the scenario, and on which keys.

use toml::{Table, Value};

use super::file::{table, unused, whole};
use super::reader::JobReader;
use super::shape::JobSource;
use super::{LoggedSender, LoggedTraffic, MOST_JOBS};
use crate::model::attempt::{Caller, KeyId, Names};
use crate::model::support::OTHER_JOBS;
use crate::model::words::{counted, listed};

/// Keys times operations, for one job.
const MOST_QUEUES: u64 = 500_000;

impl LoggedTraffic<'_> {
    /// A job on several keys stays one if they take equal turns. Otherwise each key is a job, as far as there is room.
    pub(super) fn sources<'a>(
        &'a self,
        names: &Names,
        keys: &mut Table,
        assumptions: &mut Vec<String>,
    ) -> Vec<JobSource<'a>> {
        let mut users = foldhash::HashMap::<KeyId, u32>::default();
        self.jobs.values().flat_map(|job| job.keys.keys()).for_each(|&key| *users.entry(key).or_default() += 1);
        let (mut sources, mut pooled, mut room) = (Vec::new(), Vec::new(), MOST_JOBS - self.jobs.len());
        let source = |name, key, keys, caller, sender: &'a JobReader| JobSource {
            name,
            key,
            keys,
            caller,
            sender,
            trace: &sender.trace,
        };
        for (id, job) in &self.jobs {
            let name = id.map_or(OTHER_JOBS.to_owned(), |id| plain_name(names.job(id), "traffic"));
            let declared = declared_fleet(keys, job, names);
            let mut key_of =
                |caller: Caller| declare(keys, &plain_name(&names.key(caller.key), "default"), users.len() == 1);
            let count = job.keys.len();
            if count == 1 {
                sources.push(source(name, key_of(job.caller), 1, job.caller, &job.whole));
            } else if job.takes_keys_in_turn() && (job.keys.keys().all(|key| users[key] == 1) || declared.is_some()) {
                let fleet = declared.unwrap_or_else(|| add_fleet(keys, &format!("{name} keys"), count as u64));
                sources.push(source(name, Some(fleet), count as u64, job.caller, &job.whole));
            } else if let Some(by_key) = job.by_key.as_ref().filter(|_| count - 1 <= room) {
                room -= count - 1;
                for &(caller, ref sender) in by_key.values() {
                    let key = key_of(caller);
                    sources.push(source(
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
            sources.extend(
                pooled
                    .into_iter()
                    .map(|(name, job)| source(name, Some(fleet.clone()), count, first.caller, &job.whole)),
            );
        }
        sources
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

/// The label of requests that show no key names the host at most.
fn plain_name(label: &str, otherwise: &str) -> String {
    let host = label.strip_prefix(Names::NO_KEY).map(|rest| rest.trim_matches([',', ' ', ')']));
    host.map_or(label, |host| if host.is_empty() { otherwise } else { host }).to_owned()
}
