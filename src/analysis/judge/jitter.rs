//! `jitter`: the client does not wait exactly the same each time.
//!
//! Waits are compared only with their like: the same job, announcement and number of refusals. A busy
//! machine only ever adds to a wait, so each is measured from the shortest of its like.

use std::collections::BTreeMap;

use super::backoff_growth::documented_step;
use super::calls::Retry;
use super::ledger::{EvidenceNames, Grounds, Subject};
use crate::model::attempt::{Attempt, JobId};
use crate::model::policy::Backoff;
use crate::model::summary::Verdict;
use crate::model::time::Span;

/// Timers and scheduling alone keep waits within the first of these. Many waits past the second, or a few past the
/// third, take a random part.
const SAME: Span = Span::from_millis(20);
const APART: Span = Span::from_millis(50);
const FAR_APART: Span = Span::from_millis(200);
/// With a coarser clock than this, a usual random part would not show.
pub const COARSEST: Span = Span::from_millis(250);
const MOST_GROUPS: usize = 24;
const MOST_WAITS: usize = 32;

/// Waits that would be equal with no random part.
struct LikeWaits {
    refusals: u32,
    told: Span,
    subject: Subject,
    waits: Vec<Span>,
    /// Whether a pacer or a pause of our own generator may have set them.
    may_be_held: bool,
}

impl LikeWaits {
    fn shortest(&self) -> Span {
        self.waits.iter().copied().min().unwrap_or_default()
    }

    /// How many waits pass the shortest by at least `margin`.
    fn beyond(&self, margin: Span) -> usize {
        let bound = self.shortest() + margin;
        self.waits.iter().filter(|&&wait| wait >= bound).count()
    }

    /// Equal waits that the client was held to say nothing of the waits that it chose.
    fn is_telling(&self) -> bool {
        self.waits.len() > 1 && !(self.may_be_held && self.beyond(SAME) * 2 < self.waits.len())
    }
}

pub struct Jitter {
    backoff: Backoff,
    precision: Span,
    jobs: BTreeMap<JobId, Vec<LikeWaits>>,
}

impl Jitter {
    pub fn new(backoff: &Backoff, precision: Span) -> Self {
        Self { backoff: backoff.clone(), precision, jobs: BTreeMap::new() }
    }

    pub fn retried(&mut self, retry: &Retry, attempt: &Attempt) {
        let Some(told) = retry.shows_backoff(attempt) else { return };
        let refusals = retry.earlier.refusals;
        let groups = self.jobs.entry(attempt.job).or_default();
        let place =
            groups.iter().position(|group| (group.refusals, group.told) == (refusals, told)).unwrap_or(groups.len());
        if place == groups.len() && place < MOST_GROUPS {
            groups.push(LikeWaits { refusals, told, subject: attempt.into(), waits: Vec::new(), may_be_held: false });
        }
        let Some(group) = groups.get_mut(place) else { return };
        if group.waits.len() < MOST_WAITS {
            let bare = told.max(documented_step(&self.backoff, refusals));
            group.may_be_held |= attempt.lag.is_some_and(|lag| retry.waited > bare + lag + SAME);
            group.waits.push(retry.waited);
        }
    }

    pub fn grounds(&self, labels: &EvidenceNames<'_>) -> Grounds {
        if self.jobs.is_empty() {
            return Grounds::without_test(Verdict::NotExercised, "no call was seen to wait after a Retry-After");
        } else if self.precision > COARSEST {
            return Grounds::without_test(Verdict::Inconclusive, "the log's clock is too coarse to compare waits");
        }
        let having =
            |wanted| self.jobs.values().filter(move |groups| verdict(groups, self.precision) == wanted).flatten();
        let waits = |wanted| having(wanted).map(|group| group.waits.len() as u64).sum::<u64>();
        let (broken, held) = (waits(Verdict::Fail), waits(Verdict::Pass));
        let describe = |group: &LikeWaits| {
            let (alike, all) = (group.waits.len() - group.beyond(SAME), group.waits.len());
            let (nth, wait) = (group.refusals, group.shortest().in_words());
            labels.line(
                group.subject,
                format!("after refusal {nth}, {alike} of {all} waits were {wait}, to within {}", SAME.in_words()),
            )
        };
        let (verdict, evidence) = if broken > 0 {
            (Verdict::Fail, having(Verdict::Fail).filter(|group| group.is_telling()).map(describe).collect())
        } else if held > 0 {
            (Verdict::Pass, Vec::new())
        } else {
            (
                Verdict::Inconclusive,
                vec!["the waits were too few, or too close, to tell a random part from timing noise".to_owned()],
            )
        };
        Grounds { verdict, tested: broken + held, broken, evidence }
    }
}

fn verdict(groups: &[LikeWaits], precision: Span) -> Verdict {
    let telling = || groups.iter().filter(|group| group.is_telling());
    let compared: usize = telling().map(|group| group.waits.len() - 1).sum();
    let beyond = |margin| telling().map(|group| group.beyond(margin)).sum::<usize>();
    let (same, apart, far_apart) = (compared - beyond(SAME), beyond(APART + precision), beyond(FAR_APART + precision));
    let is_fixed = (same >= 4 && same * 4 >= compared * 3) || (same >= 8 && same * 2 > compared);
    if is_fixed && far_apart * 7 <= compared {
        Verdict::Fail
    } else if (far_apart >= 3 && far_apart * 4 >= compared) || (apart >= 8 && apart * 5 >= compared * 3) {
        Verdict::Pass
    } else {
        Verdict::Inconclusive
    }
}
