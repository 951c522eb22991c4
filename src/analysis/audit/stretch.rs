//! A bounded part of a log, on which to try the readings that the policy and the log leave open.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use indexmap::IndexMap;

use super::Row;
use crate::engine::limiter::Replay;
use crate::model::attempt::{Attempt, Vantage};
use crate::model::outcome::Outcome;
use crate::model::policy::{Algorithm, Anchor, Policy, Quota};

const BEFORE_FIRST_REFUSAL: usize = 1 << 15;
const LONGEST: usize = 1 << 16;
/// With more limits of unknown algorithm than this, all are taken to have the same one.
const MOST_TRIED_APART: usize = 8;

/// What an unknown algorithm is tried as. The first wins a tie.
const GUESSES: [(Algorithm, Option<Anchor>); 3] =
    [(Algorithm::SlidingLog, None), (Algorithm::FixedWindow, None), (Algorithm::FixedWindow, Some(Anchor::Clock))];

/// The rows around a log's first refusal, in the order that they were sent.
#[derive(Default)]
pub struct Stretch {
    rows: VecDeque<Row>,
    has_refusal: bool,
}

impl Stretch {
    /// Breaks once it has enough.
    pub fn push(&mut self, row: Row) -> ControlFlow<()> {
        self.has_refusal |= row.attempt.outcome == Outcome::Refused;
        if !self.has_refusal && self.rows.len() >= BEFORE_FIRST_REFUSAL {
            self.rows.pop_front();
        }
        self.rows.push_back(row);
        if self.rows.len() < LONGEST { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    pub fn finish(self) -> Vec<Row> {
        self.rows.into()
    }
}

/// The attempt, if its recorded start is really its end.
pub fn stamped_at_end(attempt: &Attempt) -> Attempt {
    Attempt { sent: attempt.sent - attempt.latency(), answered: attempt.sent, ..*attempt }
}

/// The outcomes that a policy cannot account for.
pub fn misfits(policy: &Policy, attempts: &[Attempt], vantage: Vantage) -> u64 {
    let (unexplained, contradicted) = Replay::misfits(policy, attempts, vantage);
    unexplained + contradicted
}

/// The policy with each unknown algorithm as it fits the attempts best, and its misfits.
pub fn with_best_algorithms(policy: &Policy, attempts: &[Attempt], vantage: Vantage) -> (Policy, u64) {
    let is_unknown = |&at: &usize| matches!(policy.limits[at].quota, Quota::Rate { algorithm: None, .. });
    let unknown: Vec<usize> = (0..policy.limits.len()).filter(is_unknown).collect();
    let guessing = |base: &Policy, limits: &[usize], (guess, own_anchor): (Algorithm, Option<Anchor>)| {
        let mut guessed = base.clone();
        for &at in limits {
            guessed.limits[at].quota = policy.limits[at].quota.clone();
            if let Quota::Rate { algorithm, anchor, .. } = &mut guessed.limits[at].quota {
                (*algorithm, *anchor) = (Some(guess), own_anchor.unwrap_or(*anchor));
            }
        }
        guessed
    };
    let mut best = policy.assuming(Algorithm::SlidingLog);
    let mut fewest = misfits(&best, attempts, vantage);
    let apart = unknown.chunks(1).filter(|_| (2..=MOST_TRIED_APART).contains(&unknown.len()));
    for limits in std::iter::once(unknown.as_slice()).chain(apart) {
        for guess in GUESSES {
            let rival = guessing(&best, limits, guess);
            if fewest > 0 && rival.limits != best.limits {
                let own = misfits(&rival, attempts, vantage);
                if own < fewest {
                    (best, fewest) = (rival, own);
                }
            }
        }
    }
    (best, fewest)
}

/// A sentence on the algorithms that [`with_best_algorithms`] filled in, if it filled in any.
pub fn guessed_algorithms(stated: &Policy, guessed: &Policy) -> Option<String> {
    let mut by_guess = IndexMap::<_, Vec<&str>>::new();
    for (stated, guessed) in stated.limits.iter().zip(&guessed.limits) {
        if let (Quota::Rate { algorithm: None, .. }, Quota::Rate { algorithm, anchor, .. }) =
            (&stated.quota, &guessed.quota)
        {
            let guess = match (algorithm, anchor) {
                (Some(Algorithm::FixedWindow), Anchor::Clock) => "a fixed window on the clock",
                (Some(Algorithm::FixedWindow), Anchor::FirstRequest) => "a fixed window",
                _ => "a sliding log",
            };
            by_guess.entry(guess).or_default().push(&stated.name);
        }
    }
    let guesses: Vec<_> = by_guess.iter().map(|(guess, names)| format!("{guess} for {}", names.join(", "))).collect();
    let tried = "Sliding logs and fixed windows were tried where no algorithm is stated";
    (!guesses.is_empty()).then(|| format!("{tried}, and nothing fits better than {}.", guesses.join("; ")))
}
