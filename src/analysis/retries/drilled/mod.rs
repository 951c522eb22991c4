//! Recognises the retries of the calls that `check` drills.
//!
//! Two undisturbed runs give a [`Baseline`], against which each request has a [`Likeness`] to a drilled one. That steers
//! the drill as requests arrive. After the run, [`link`] settles the pairs that verdicts rest on.

mod baseline;
mod exchange;
mod likeness;
mod search;

use baseline::Twins;
pub use baseline::{Baseline, Prints, RunFacts, Sameness, calls};
pub use exchange::{Effect, Exchange, ProgramRequest};
pub use likeness::{Likeness, Return, is_regrouped, likeness};
pub use search::{UsualLikeness, link};

use crate::model::time::Span;

/// How long a forced answer is held back, so that calls that are about to start have started.
pub const HOLD: Span = Span::from_millis(250);
/// Longer, and the program's own timeout might end the request.
const LONGEST_HOLD: Span = Span::from_millis(2500);
/// How long after a held refusal a busy program's request may still have been under way.
pub const UNDER_WAY: Span = Span::from_millis(200);

/// How long to hold an answer so that a twin that does not wait for it shows itself, if that can be done.
pub fn hold_for(twins: Option<Twins>) -> Option<Span> {
    Some(twins.map_or(HOLD, |twins| twins.gap.scaled(1.5) + HOLD)).filter(|&hold| hold <= LONGEST_HOLD)
}
