//! Attempts with the likely times of their decisions, and the smaller views through which a long log is searched.

use std::cmp::Reverse;

use foldhash::HashMap;
use tiny_sort::stable::sort_by_key;

use super::quantiles::Quantiles;
use super::routes::Classes;
use crate::engine::limiter::Instants;
use crate::model::attempt::{Attempt, Side, Vantage};
use crate::model::outcome::{Fault, Outcome};
use crate::model::policy::{Operation, OperationId};
use crate::model::summary::Sharing;
use crate::model::time::{Span, Time};

/// Refusals and successes are each cut into blocks of at most this many, and every third block is held out.
const LONGEST_BLOCK: usize = 8;

/// Which samples count for or against a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Portion {
    Training,
    HeldOut,
    All,
}

impl Portion {
    pub const fn holds(self, sample: &Sample) -> bool {
        match self {
            Self::Training => !sample.is_held_out,
            Self::HeldOut => sample.is_held_out,
            Self::All => true,
        }
    }
}

/// One decision of the limiter.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Its operation is the number of its class.
    pub attempt: Attempt,
    /// The best guess at when it was made.
    pub at: Time,
    /// How long after the attempt's recorded start it can have been made.
    pub doubt: Span,
    pub refused: bool,
    /// A refusal that follows a success of its key.
    pub starts_run: bool,
    is_held_out: bool,
    /// Its key's and its address's numbers, counted from 0 with no gaps.
    holders: [u32; 2],
}

impl Sample {
    /// Whose budget it spends.
    pub const fn holder(&self, sharing: Sharing) -> usize {
        match sharing {
            Sharing::Key => self.holders[0] as usize,
            Sharing::Address => self.holders[1] as usize,
            Sharing::Everyone => 0,
        }
    }

    pub fn class(&self) -> usize {
        self.attempt.operation.map_or(0, OperationId::index)
    }

    pub fn instants(&self) -> Instants {
        Instants { first: self.attempt.sent - Instants::TICK, last: self.at.max(self.attempt.sent + self.doubt) }
    }
}

/// Samples in order of time.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub samples: Vec<Sample>,
    /// The doubt of an ordinary sample.
    pub doubt: Span,
    /// How much the way to the server and back varies.
    pub jitter: Span,
    /// Whether times are in whole seconds, or worse.
    pub is_coarse: bool,
    pub classes: Classes,
    /// Whether answers take so long, beside the doubt, that the number in flight is known.
    pub shows_overlap: bool,
    /// Whether a request is answered far sooner when it is alone, as it is when a rate limiter queues requests.
    pub has_queue: bool,
    /// The time that nearly every success takes, if there is one.
    pub steady_latency: Option<Span>,
    holders: [usize; 2],
}

impl Evidence {
    pub fn new(attempts: &[Attempt], operations: &[Operation], vantage: Vantage) -> Self {
        let classes = Classes::new(operations, attempts);
        // An attempt that was given up may have been admitted or refused.
        let was_decided = |attempt: &&Attempt| match attempt.outcome {
            Outcome::Error(Fault::Cancelled) => false,
            outcome => outcome == Outcome::Refused || outcome.was_admitted(),
        };
        let mut attempts: Vec<&Attempt> = attempts.iter().filter(was_decided).filter(|one| !one.drilled).collect();
        sort_by_key(&mut attempts, |attempt| attempt.sent);
        let [refusals, successes] = [Outcome::Refused, Outcome::Success].map(|outcome| {
            Quantiles::of(attempts.iter().filter(|one| one.outcome == outcome).map(|one| one.latency()).collect())
        });
        // A refusal is answered as soon as it is decided, so its latency bounds how late decisions come.
        let [fastest, delay, slowest] = [0.0, 0.6, 1.0].map(|share| refusals.at(share).unwrap_or_default());
        let [quick, usual, slow] = [0.1, 0.5, 0.9].map(|share| successes.at(share).unwrap_or_default());
        let way_there = if vantage.side == Side::Client { fastest.scaled(0.5) } else { Span::ZERO };
        // What the server spends on every success, it spends after deciding.
        let service = quick - delay;
        let slack = vantage.precision + Instants::TICK;
        let is_slow = usual > delay.scaled(1.25) + Instants::TICK * 5;
        let sample = |&attempt: &&Attempt| {
            let refused = attempt.outcome == Outcome::Refused;
            let late = attempt.latency() - if refused { Span::ZERO } else { service };
            let doubt = if is_slow { late.min(slowest) } else { late }.max(delay) + slack;
            let class = classes.of(attempt.operation.map_or(0, OperationId::index));
            let attempt = Attempt { operation: Some(OperationId::new(class)), ..*attempt };
            let holders = [attempt.caller.key.0, attempt.caller.address];
            Sample { attempt, at: attempt.sent, doubt, refused, starts_run: false, is_held_out: false, holders }
        };
        let mut samples: Vec<Sample> = attempts.iter().map(sample).collect();
        if let [first, second, ..] = attempts[..]
            && first.answered <= second.sent
            && first.latency() > second.latency() * 2
        {
            samples[0].doubt = first.latency() + slack;
            // A cold start is slow before the limiter, not after it.
            samples[0].at = if is_slow { first.sent } else { first.answered - second.latency() };
        }
        spread_within_ticks(&mut samples, vantage.precision);
        let refusals = samples.iter().filter(|sample| sample.refused).count();
        let blocks = [samples.len() - refusals, refusals].map(|count| (count / 24).clamp(1, LONGEST_BLOCK));
        let (mut seen, mut was_refused) = ([0; 2], HashMap::default());
        let (mut busy_until, mut alone) = (Time::EPOCH, Vec::new());
        for sample in &mut samples {
            let side = usize::from(sample.refused);
            sample.at += way_there;
            sample.attempt.answered = sample.attempt.sent.max(sample.attempt.answered - way_there);
            sample.is_held_out = seen[side] / blocks[side] % 3 == 1;
            sample.starts_run = was_refused.insert(sample.holders[0], sample.refused) != Some(true) && sample.refused;
            seen[side] += 1;
            alone.extend((!sample.refused && sample.attempt.sent > busy_until).then(|| sample.attempt.latency()));
            busy_until = busy_until.max(sample.attempt.answered);
        }
        let has_queue = Quantiles::of(alone).at(0.5).is_some_and(|alone| alone * 4 < usual);
        let steady_latency = ((slow - quick) * 10 < usual).then_some(usual - fastest);
        let (doubt, shows_overlap) = (delay + slack, is_slow && usual > vantage.precision * 2);
        let is_coarse = vantage.precision >= Span::SECOND;
        Self {
            samples: Vec::new(),
            doubt,
            jitter: delay - fastest,
            is_coarse,
            classes,
            shows_overlap,
            has_queue,
            steady_latency,
            holders: [0; 2],
        }
        .with(samples)
    }

    /// Other samples of the same traffic.
    fn with(&self, mut samples: Vec<Sample>) -> Self {
        let holders = [0, 1].map(|part| {
            let mut numbers = HashMap::default();
            for sample in &mut samples {
                let next = numbers.len() as u32;
                sample.holders[part] = *numbers.entry(sample.holders[part]).or_insert(next);
            }
            numbers.len().max(1)
        });
        Self { samples, holders, classes: self.classes.clone(), ..*self }
    }

    pub fn keeping(&self, mut is_kept: impl FnMut(usize, &Sample) -> bool) -> Self {
        self.with((0..).zip(&self.samples).filter(|&(at, sample)| is_kept(at, sample)).map(|(_, one)| *one).collect())
    }

    pub const fn holders(&self, sharing: Sharing) -> usize {
        match sharing {
            Sharing::Key => self.holders[0],
            Sharing::Address => self.holders[1],
            Sharing::Everyone => 1,
        }
    }

    /// The ways to share budgets that this traffic can tell apart.
    pub fn sharings(&self) -> Vec<Sharing> {
        let by_address =
            self.holders(Sharing::Address) > 1 && self.samples.iter().any(|one| one.holders[0] != one.holders[1]);
        let shared = self.holders(Sharing::Key) > 1;
        [(Sharing::Key, true), (Sharing::Address, by_address), (Sharing::Everyone, shared)]
            .into_iter()
            .filter_map(|(sharing, differs)| differs.then_some(sharing))
            .collect()
    }

    pub fn count(&self, is_counted: impl Fn(&Sample) -> bool) -> usize {
        self.samples.iter().filter(|sample| is_counted(sample)).count()
    }

    pub fn refusals(&self) -> usize {
        self.count(|sample| sample.refused)
    }

    pub fn span(&self) -> Span {
        self.samples.first().zip(self.samples.last()).map_or(Span::ZERO, |(first, last)| last.at - first.at)
    }

    /// The samples of the most refused holders: as many holders as fit in `most` samples, and at least one.
    pub fn most_refused(&self, sharing: Sharing, most: usize) -> Self {
        let mut tallies = vec![(0usize, 0usize); self.holders(sharing)];
        for sample in &self.samples {
            let (refused, sent) = &mut tallies[sample.holder(sharing)];
            (*refused, *sent) = (*refused + usize::from(sample.refused), *sent + 1);
        }
        // A holder that is always refused shows as little of the limit as one that never is.
        let telling = |holder: usize| tallies[holder].0.min(tallies[holder].1 - tallies[holder].0);
        let mut order: Vec<usize> = (0..tallies.len()).collect();
        sort_by_key(&mut order, |&holder| Reverse(telling(holder)));
        let (mut kept, mut size) = (vec![false; tallies.len()], 0);
        for holder in order {
            if size == 0 || size + tallies[holder].1 <= most {
                (kept[holder], size) = (true, size + tallies[holder].1);
            }
        }
        self.keeping(|_, sample| kept[sample.holder(sharing)])
    }

    /// The `most` samples in a row that show most changes between success and refusal.
    pub fn excerpt(&self, most: usize) -> Self {
        let changes = |samples: &[Sample]| samples.iter().filter(|sample| sample.starts_run).count();
        let stretches = self.samples.windows(most.min(self.samples.len()).max(1)).step_by(most / 2);
        self.with(stretches.rev().max_by_key(|stretch| changes(stretch)).unwrap_or_default().to_vec())
    }

    /// Every `factor`th success and refusal of each holder and class: the traffic of a limit `factor` times smaller.
    pub fn thinned(&self, sharing: Sharing, factor: usize) -> Self {
        let mut seen = HashMap::default();
        let thinned = self.keeping(|_, sample| {
            let seen = seen.entry((sample.holder(sharing), sample.class(), sample.refused)).or_insert(0usize);
            *seen += 1;
            (*seen - 1).is_multiple_of(factor)
        });
        Self { shows_overlap: false, ..thinned }
    }

    /// How long each run of refusals lasted, from its first refusal to the next success.
    pub fn outages(&self, sharing: Sharing) -> Quantiles {
        let mut began = vec![None; self.holders(sharing)];
        let ended = |sample: &Sample| {
            let began = &mut began[sample.holder(sharing)];
            if sample.refused {
                began.get_or_insert(sample.at);
                return None;
            }
            began.take().map(|began| sample.at - began)
        };
        Quantiles::of(self.samples.iter().filter_map(ended).collect())
    }
}

/// The attempts with each success sent when it was let through, if the limiter seems to hold a request briefly
/// where it is about to have room, as Traefik's does: a success then takes far longer straight after a refusal.
pub fn as_released(attempts: &[Attempt]) -> Option<Vec<Attempt>> {
    let (mut was_refused, mut latencies) = (HashMap::default(), [Vec::new(), Vec::new()]);
    for attempt in attempts {
        let recent: &mut u8 = was_refused.entry(attempt.caller.key).or_default();
        if attempt.outcome == Outcome::Success && (*recent & 1 == 1 || *recent & 0b111 == 0) {
            latencies[usize::from(*recent & 1)].push(attempt.latency());
        }
        *recent = *recent << 1 | u8::from(attempt.outcome == Outcome::Refused);
    }
    let [usual, held] = latencies.map(|latencies| Quantiles::of(latencies).at(0.5));
    let usual = usual.filter(|&usual| held > Some(usual * 3 + Instants::TICK * 2))?;
    let released = |one: &Attempt| Attempt {
        sent: if one.outcome == Outcome::Success { one.sent.max(one.answered - usual) } else { one.sent },
        ..*one
    };
    Some(attempts.iter().map(released).collect())
}

/// A coarse clock stamps many attempts alike. Their order is kept, and they are spaced evenly over the tick.
fn spread_within_ticks(samples: &mut [Sample], tick: Span) {
    if tick == Span::ZERO {
        return;
    }
    for alike in samples.chunk_by_mut(|a, b| a.at.floor(tick) == b.at.floor(tick)) {
        let (start, count) = (alike[0].at.floor(tick), alike.len() as f64);
        for (place, sample) in alike.iter_mut().enumerate() {
            sample.at = start + tick.scaled((place as f64 + 0.5) / count);
        }
    }
}
