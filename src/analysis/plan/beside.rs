//! Some of a scenario's jobs, simulated beside a real program on the budgets that it spends.

use super::Observer;
use super::simulation::VirtualClient;
use super::size::WorkSize;
use crate::engine::provider::Provider;
use crate::model::attempt::{Attempt, CallEnd, Caller, Ending};
use crate::model::policy::Policy;
use crate::model::summary::{Distribution, Histogram, Tally, new_histogram};
use crate::model::time::{Span, Time};
use crate::model::words::listed;
use crate::model::workload::{Traffic, Workload};

/// A stream's call that takes this much longer than one answer was kept waiting.
const NOTICEABLE: Span = Span::from_millis(500);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the scenario has no job named `{0}`; it has {1}")]
pub struct UnknownJob(String, String);

/// How one job fared beside the program.
#[derive(Clone, Debug, Default)]
pub struct Harm {
    pub job: String,
    pub tally: Tally,
    /// A stream's calls that succeeded only after a wait.
    pub late: u64,
    /// The longest that one call took, waits included.
    pub longest: Span,
    /// How long a batch took. `None` for a stream.
    pub finish: Option<Span>,
    pub deadline: Option<Span>,
}

impl Harm {
    pub fn missed_deadline(&self) -> bool {
        self.deadline.is_some() && self.finish > self.deadline
    }
}

/// The chosen jobs. Call [`Neighbours::advance`] up to each of the program's requests before deciding on it.
pub struct Neighbours {
    sender: VirtualClient,
    next: Option<Time>,
    /// How long after the program's end the jobs' remaining work is given up.
    patience: Span,
    harms: Harms,
}

struct Harms {
    /// Each with its job's start, and the times that its calls took.
    jobs: Vec<(Harm, Time, Histogram)>,
    latency: Span,
}

/// Counts each record, and passes its attempts on.
struct Passing<'a, F>(&'a mut Harms, F);

impl<F: FnMut(&mut Attempt)> Observer for Passing<'_, F> {
    fn attempt(&mut self, attempt: &mut Attempt) {
        self.0.jobs[attempt.job.index()].0.tally.attempts.count(attempt.outcome);
        (self.1)(attempt);
    }

    fn call_ended(&mut self, end: &CallEnd) {
        let ((harm, start, latency), took) = (&mut self.0.jobs[end.job.index()], end.ended - end.scheduled);
        harm.tally.calls.offered += end.count;
        harm.tally.calls.end(end.ending, end.count);
        if end.ending != Ending::Unsent {
            // A histogram that grows to fit takes any number of microseconds.
            let _ = latency.record(took.micros());
        }
        harm.longest = harm.longest.max(took);
        harm.finish = harm.finish.map(|_| end.ended - *start);
        let was_kept = harm.finish.is_none() && end.ending == Ending::Succeeded && took > self.0.latency + NOTICEABLE;
        harm.late += u64::from(was_kept);
    }
}

impl Neighbours {
    /// A job that names no key calls as `program`. Attempts and harms number the jobs in the order of `names`.
    pub fn new(
        policy: &Policy,
        workload: &Workload,
        names: &[String],
        program: Caller,
        start: Time,
    ) -> Result<Self, UnknownJob> {
        let named = |name: &String| {
            workload.jobs.iter().find(|job| job.name == *name).cloned().ok_or_else(|| {
                let known = listed(workload.jobs.iter().map(|job| format!("`{}`", job.name)), 8);
                UnknownJob(name.clone(), if known.is_empty() { "no [jobs]".to_owned() } else { known })
            })
        };
        let jobs = names.iter().map(named).collect::<Result<_, _>>()?;
        // A call that is waiting to retry when the program ends is not lost yet.
        let mut chosen = Workload { duration: None, grace: policy.backoff.patience, jobs, ..workload.clone() };
        chosen.keys.iter_mut().filter(|key| key.implicit).for_each(|key| key.caller = program);
        let harms = chosen.jobs.iter().map(|job| {
            let harm = Harm { job: job.name.clone(), ..Harm::default() };
            match &job.traffic {
                Traffic::Batch(batch) => (
                    Harm { finish: Some(Span::ZERO), deadline: batch.deadline, ..harm },
                    start + batch.start,
                    new_histogram(),
                ),
                Traffic::Stream(_) => (harm, start, new_histogram()),
            }
        });
        let mut sender = VirtualClient::new(policy, &chosen, start);
        sender.client.await_outsider();
        let patience = WorkSize::of(policy, &chosen).horizon.max(chosen.grace);
        Ok(Self {
            sender,
            next: Some(start),
            patience,
            harms: Harms { jobs: harms.collect(), latency: policy.latency },
        })
    }

    /// Sends all that is due by `until`. `record` gets each attempt once it is answered, in the order sent.
    pub fn advance(&mut self, until: Time, provider: &mut Provider, record: impl FnMut(&mut Attempt)) {
        let mut observer = Passing(&mut self.harms, record);
        while let Some(now) = self.next.filter(|&next| next <= until && next < Time::NEVER) {
            self.sender.now = now;
            self.next = self.sender.step(provider, &mut observer);
        }
    }

    /// The program has ended. Steady streams stop with it or the last batch, and the calls that are left run their course.
    pub fn finish(mut self, now: Time, provider: &mut Provider, mut record: impl FnMut(&mut Attempt)) -> Vec<Harm> {
        self.advance(now, provider, &mut record);
        self.sender.client.outsider_ended(now);
        self.next = self.next.map(|_| now.max(self.sender.now));
        self.advance(now + self.patience, provider, &mut record);
        self.sender.stop(&mut Passing(&mut self.harms, record));
        let finished = |(mut harm, _, latency): (Harm, Time, Histogram)| {
            harm.tally.latency_ms.call = Distribution::of(latency);
            harm
        };
        self.harms.jobs.into_iter().map(finished).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::limiter::Request;
    use crate::formats::scenario::{self, Scenario};
    use crate::model::attempt::KeyId;

    const TEXT: &str = "duration = '1s'\n[api]\npreset = 'partner'\n[jobs.other]\nrate = '9/s'\nmix.'contacts.get' = 1\n\
                        [jobs.webhook]\nrate = '18/min'\nmix.'contacts.update' = 1";

    /// Beside a program that writes at this gap for five minutes.
    fn webhook(gap: Span) -> Harm {
        let Scenario { policy, workload, .. } = scenario::parse(TEXT, &[]).unwrap();
        let (caller, mut now, mut provider) =
            (Caller::alone(KeyId(7)), Time::EPOCH + Span::DAY, Provider::new(&policy, 1));
        let (end, mut recorded) = (now + Span::MINUTE * 5, 0);
        let mut beside = Neighbours::new(&policy, &workload, &["webhook".to_owned()], caller, now).unwrap();
        while now < end {
            beside.advance(now, &mut provider, |_| recorded += 1);
            provider.decide(now, Request::new(caller, policy.operation_named("contacts.create")), false);
            now += gap;
        }
        let harm = beside.finish(end - Span::SECOND, &mut provider, |_| recorded += 1).remove(0);
        assert_eq!(
            (harm.tally.calls.offered, harm.tally.calls.unfinished, harm.tally.attempts.sent),
            (90, 0, recorded)
        );
        harm
    }

    #[test]
    fn a_job_is_hurt_only_by_a_program_that_leaves_it_too_little() {
        let spared = webhook(Span::from_secs(2));
        assert_eq!((spared.tally.attempts.throttled, spared.late, spared.tally.calls.lost()), (0, 0, 0));
        let crowded = webhook(Span::SECOND);
        assert!(crowded.tally.attempts.throttled > 0 && crowded.late > 0, "{crowded:?}");
    }
}
