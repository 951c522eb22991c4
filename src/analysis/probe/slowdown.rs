//! Whether a server holds requests back under load.

use tiny_sort::stable::sort_by_key;
use tiny_sort::unstable::sort;

use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::summary::HeldAnswers;
use crate::model::time::Span;

/// An answer was held if it took this many times as long as one alone, and this much more.
const HELD: (u64, Span) = (4, Span::from_millis(200));
const FEWEST_HELD: usize = 8;

/// The first of `attempts` went alone.
pub fn slowdown(attempts: &[Attempt]) -> Option<HeldAnswers> {
    let mut successes: Vec<_> = attempts.iter().filter(|attempt| attempt.outcome == Outcome::Success).collect();
    sort_by_key(&mut successes, |attempt| attempt.sent);
    let alone = successes.first()?.latency();
    // A server whose answers vary has slow ones here and there. A queue holds many in a row.
    let is_held = |attempt: &Attempt| attempt.latency() > alone * HELD.0 + HELD.1;
    let runs = successes.chunk_by(|one, next| is_held(one) && is_held(next) && next.sent < one.answered);
    let held = runs.max_by_key(|run| run.len()).filter(|run| run.len() >= FEWEST_HELD)?;
    let (mut latencies, mut answered): (Vec<_>, Vec<_>) = held.iter().map(|one| (one.latency(), one.answered)).unzip();
    sort(&mut latencies);
    sort(&mut answered);
    // A pause of the whole server ends for all at once.
    let lasted = Some(*answered.last()? - answered[0]).filter(|&lasted| lasted > HELD.1)?;
    let (alone_s, held_s) = (alone.secs_f64(), latencies[held.len() / 2].secs_f64());
    Some(HeldAnswers { alone_s, held_s, per_second: (held.len() - 1) as f64 / lasted.secs_f64() })
}
