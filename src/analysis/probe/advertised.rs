//! The limits that an API's headers advertise, and whether it keeps to them.

use indexmap::IndexMap;

use crate::analysis::fit::{Candidate, Form, Guess};
use crate::engine::headers::Hint;
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::policy::Stacking;
use crate::model::summary::{Advertised, ClaimCheck, FittedLimit, Sharing};
use crate::model::time::{Rate, Span, Time};

/// A server whose advertised limit changes with every answer must not fill the memory.
const MOST_CLAIMS: usize = 16;
const SAME_WITHIN: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Advertisement {
    limit: u64,
    window: Option<Span>,
    other_unit: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    longest_reset: Option<Span>,
    ran_out: bool,
}

/// Every limit that some answer advertised.
#[derive(Clone, Debug, Default)]
pub struct Advertisements(IndexMap<Advertisement, Seen>);

impl Advertisements {
    pub fn note(&mut self, hints: &[Hint]) {
        for hint in hints {
            let Some(limit) = hint.limit else { continue };
            let claim = Advertisement { limit, window: hint.window, other_unit: hint.other_unit };
            if self.0.len() < MOST_CLAIMS || self.0.contains_key(&claim) {
                let seen = self.0.entry(claim).or_default();
                seen.longest_reset = seen.longest_reset.max(hint.reset);
                seen.ran_out |= hint.remaining == Some(0);
            }
        }
    }

    /// The advertised limits under each algorithm, alone and in pairs, for the fit to try.
    pub fn seeds(&self) -> Vec<Candidate> {
        let rate = |(claim, seen): (&Advertisement, &Seen)| {
            let window = claim.window.or(seen.longest_reset.map(|reset| Span::from_secs(reset.ceil_secs())))?;
            Rate::new(claim.limit, window)
                .filter(|_| !claim.other_unit && window <= Span::DAY && claim.limit <= u32::MAX.into())
        };
        let rates: Vec<Rate> = self.0.iter().filter_map(rate).collect();
        let mut seeds = Vec::new();
        for form in Form::USUAL {
            let guess = |&rate: &Rate| Guess::new(form, rate, Sharing::Key);
            for (index, rate) in rates.iter().enumerate() {
                let alone = Candidate::new([guess(rate)], Stacking::Atomic);
                seeds.extend(rates[..index].iter().flat_map(|other| alone.adding(guess(other))));
                seeds.push(alone);
            }
        }
        seeds
    }

    pub fn checked(&self, fitted: &[FittedLimit], attempts: &[Attempt]) -> Vec<Advertised> {
        let successes = attempts.iter().filter(|attempt| attempt.outcome == Outcome::Success);
        let mut admitted: Vec<Time> = successes.map(|attempt| attempt.sent).collect();
        tiny_sort::unstable::sort(&mut admitted);
        let advertised = |(claim, seen): (&Advertisement, &Seen)| {
            let most_admitted = claim.window.map(|window| most_within(&admitted, window));
            let confirming = fitted.iter().find(|fitted| !claim.other_unit && confirms(fitted, claim));
            let check = match confirming {
                _ if claim.other_unit => ClaimCheck::OtherUnit,
                Some(_) => ClaimCheck::Confirmed,
                None if seen.ran_out || most_admitted > Some(claim.limit) => ClaimCheck::Differs,
                None => ClaimCheck::NotReached,
            };
            let fitted = confirming.map(|fitted| fitted.name.clone());
            Advertised { limit: claim.limit, window: claim.window, check, fitted, most_admitted }
        };
        self.0.iter().map(advertised).collect()
    }
}

/// A bucket may be advertised by its size or by its rate.
fn confirms(fitted: &FittedLimit, claim: &Advertisement) -> bool {
    let is_same = |a: f64, b: f64| (a / b - 1.0).abs() <= SAME_WITHIN;
    match (claim.window, fitted.rate) {
        (None, rate) => fitted.capacity() == claim.limit || rate.map(Rate::count) == Some(claim.limit),
        (Some(_), None) => false,
        (Some(window), Some(rate)) => {
            is_same(rate.per_second(), claim.limit as f64 / window.secs_f64())
                && (fitted.burst.is_some() || fitted.capacity() == claim.limit)
        }
    }
}

/// The most of these ordered instants that any one window holds.
fn most_within(times: &[Time], window: Span) -> u64 {
    let from = |(index, &start): (usize, &Time)| times[index..].partition_point(|&time| time < start + window);
    times.iter().enumerate().map(from).max().unwrap_or(0) as u64
}
