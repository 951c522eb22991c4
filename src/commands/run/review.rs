//! Turns what a worker kept into its summary, with all that should make a reader doubt it.

use super::generator::Generator;
use crate::engine::client::{Client, Halt};
use crate::formats::results::Finished;
use crate::model::outcome::Fault;
use crate::model::summary::{Command, Summary};
use crate::model::time::{Span, Time};
use crate::model::words::listed;
use crate::model::workload::Workload;

/// A generator that is this late for one attempt in twenty is measuring itself.
const TOO_LATE_MS: f64 = 50.0;
/// So is one that leaves its core no rest.
const TOO_BUSY: f64 = 0.92;

/// `busy` is the CPU time that the worker's thread took.
pub fn review(mut generator: Generator, workload: &Workload, end: Time, busy: Span) -> Finished {
    generator.post(Time::NEVER);
    for (job, operation, calls) in generator.client.offered() {
        generator.recording.stats.offered(job, Some(operation), calls);
    }
    let Finished { mut summary, lost } = generator.recording.finish(Command::Run, end);
    explain_client(&mut summary, &generator.client, workload);
    summary.warnings.extend(generator.reader.problems);
    if !generator.odd_waits.is_empty() {
        summary.warnings.push(format!(
            "The server sent odd values of Retry-After: {}. An unreadable one counts as absent; a huge one is still a wait.",
            listed(generator.odd_waits, 5)
        ));
    }
    let is_late = summary.total.latency_ms.lag.as_ref().is_some_and(|lag| lag.at(0.95) > TOO_LATE_MS);
    let is_busy = summary.duration_s > 1.0 && busy.secs_f64() > TOO_BUSY * summary.duration_s;
    summary.paused_s = generator.pauses.longest.secs_f64();
    let rate = summary.total.calls.offered as f64 / summary.duration_s;
    summary.refused_after_pause =
        generator.pauses.explain(summary.total.attempts.throttled.max(summary.total.calls.lost()), rate);
    summary.generator_bound = summary.was_paused() || is_late || is_busy || summary.faults.contains_key(&Fault::Local);
    Finished { summary, lost }
}

/// Says why the client stopped early or kept calls back, if it did.
pub fn explain_client(summary: &mut Summary, client: &Client, workload: &Workload) {
    summary.stopped = client.halt().map(|halt| match halt {
        Halt::EmptyBalance => {
            "the API answered that the balance or quota is spent, which waiting does not clear".to_owned()
        }
        Halt::LoginFailed { key, status } => {
            let answer = status.map_or("no answer".to_owned(), |status| format!("a {status} and no token"));
            format!(
                "the login of key {} got {answer}; check its secret and its `login`",
                workload.keys[key.index()].name
            )
        }
        Halt::KeyRejected { key, status } => {
            format!(
                "the API rejected key {} with {status}; check its secret and its permissions",
                workload.keys[key.index()].name
            )
        }
    });
    let withheld = client.withheld();
    let reasons = [
        (withheld.by_cap, "--cap was reached"),
        (withheld.for_lack_of_ids, "the ids to delete ran out, and a delete never invents one"),
        (withheld.by_full_queue, "100,000 calls were already waiting their turn"),
        (withheld.by_long_wait, "the API asked for a longer wait than `api.client.patience`"),
        (withheld.by_failed_step, "an earlier step of their flow failed"),
        (withheld.by_cost, "they cost more than a whole budget holds, and so can never fit"),
    ];
    let given = reasons.into_iter().filter(|&(calls, _)| calls > 0);
    summary.withheld = given.map(|(_, reason)| reason.to_owned()).collect();
}
