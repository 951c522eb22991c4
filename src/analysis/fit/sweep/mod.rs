//! Proposes one limit to add to a candidate, by sweeping every algorithm over the round periods.
//!
//! What a budget holds does not depend on its ceiling once the outcomes are known. So one pass with no
//! ceiling gives the use at every decision, and the best ceiling is the one that best parts the
//! successes from the refusals.

mod costs;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use tiny_sort::stable::{sort_by, sort_by_key};

use super::candidate::{Candidate, Form, Guess};
use super::evidence::{Evidence, Portion};
use super::{replay, round};
use crate::analysis::distinct::{distinct, is_first};
use crate::engine::limiter::Meter;
use crate::model::policy::Anchor;
use crate::model::summary::Sharing;
use crate::model::time::{Rate, Span, Time};

/// Another limit can explain a refusal, but nothing can explain a success that this one forbids.
const CONTRADICTION_WEIGHT: u32 = 3;
const NO_CEILING: u64 = 1 << 30;
const KEPT_PER_FORM: usize = 2;
/// The proposals that are kept without a lock-out, and with one.
const KEPT: [usize; 2] = [20, 6];
/// The factors between a bucket's rates: over the whole range, and then around the best.
const COARSE_STEP: f64 = 1.07;
const FINE_STEP: f64 = 1.01;

/// Costs can bend a limit to fit anything a little, so they must cut its errors to this share,
/// or to twice that for a limit alone.
pub const COSTS_MUST_LEAVE: f64 = 0.3;

/// Which refusals the new limit counts, beside the successes.
#[derive(Clone, Copy, Debug, Default)]
struct CountedRefusals {
    /// Those that the held limits explain.
    others: bool,
    /// The rest, which are its own.
    own: bool,
}

/// A limit worth a full replay. A lower score is better.
#[derive(Clone, Copy, Debug)]
pub struct Proposal {
    pub limit: Guess,
    pub score: f64,
    /// It parts only the first refusal of each run from the successes, as a limit with a lock-out would.
    pub needs_block: bool,
}

impl Proposal {
    /// Whether it gets so much wrong that a further limit or detail could be worth its penalty.
    fn leaves_room(&self) -> bool {
        self.score > Candidate::EXTRA_LIMIT_PENALTY
    }
}

/// How many decisions were made at one level of use.
#[derive(Clone, Copy, Debug, Default)]
struct Decisions {
    successes: u32,
    refusals: u32,
    first_refusals: u32,
}

/// A sample, as one way to share out budgets sees it.
#[derive(Clone, Copy, Debug)]
struct Spend {
    at: Time,
    answered: Time,
    budget: usize,
    class: usize,
    refused: bool,
    /// A refusal that the held limits do not explain.
    is_open: bool,
    is_weighed: bool,
}

/// The sweep for a limit to add to those that are held.
pub struct LimitSweep<'a> {
    evidence: &'a Evidence,
    part: Portion,
    sharings: Vec<Sharing>,
    /// For each sample, whether it is a refusal that the held limits do not explain.
    open: Vec<bool>,
    /// The open refusals that are weighed.
    to_explain: u32,
    holds_any: bool,
    /// The limits that count every request once.
    plain: Vec<Proposal>,
    /// What the limit being swept counts, and in how many budgets.
    spends: Vec<Spend>,
    budgets: usize,
    levels: Vec<Decisions>,
    /// The samples passed over so far.
    steps: usize,
}

fn best_first(mut proposals: Vec<Proposal>) -> Vec<Proposal> {
    sort_by(&mut proposals, |a, b| a.score.total_cmp(&b.score));
    proposals
}

fn best_of(proposals: &[Proposal]) -> Option<Proposal> {
    proposals.iter().filter(|proposal| !proposal.needs_block).copied().min_by(|a, b| a.score.total_cmp(&b.score))
}

impl<'a> LimitSweep<'a> {
    /// Sweeps the limits that count every request once.
    pub fn new(evidence: &'a Evidence, part: Portion, held: &Candidate, sharings: Vec<Sharing>) -> Self {
        let open = replay::left_open(held, evidence);
        let to_explain = evidence.samples.iter().zip(&open).filter(|&(one, &open)| open && part.holds(one)).count();
        let mut sweep = Self {
            evidence,
            part,
            sharings: sharings.clone(),
            open,
            to_explain: to_explain as u32,
            holds_any: !held.limits.is_empty(),
            plain: Vec::new(),
            spends: Vec::new(),
            budgets: 0,
            levels: Vec::new(),
            steps: 0,
        };
        for sharing in sharings {
            let found = sweep.of_forms(plain_base(sharing), CountedRefusals::default(), &Form::USUAL);
            sweep.plain.extend(found);
        }
        sweep
    }

    /// Whether one such limit explains nearly all the refusals, and there are enough for that to be no chance.
    pub fn has_plain_answer(&self) -> bool {
        let near_misses = Candidate::EXTRA_LIMIT_PENALTY + f64::from(self.to_explain) * 0.03;
        self.to_explain >= 50 && best_of(&self.plain).is_some_and(|best| best.score <= near_misses)
    }

    /// The best limits first: on all routes, on some, and with costs by route. Also the steps that the sweep took.
    pub fn finish(mut self) -> (Vec<Proposal>, usize) {
        let mut found = std::mem::take(&mut self.plain);
        if let Some(best) = best_of(&found).filter(|best| best.leaves_room() && self.evidence.classes.count() > 1) {
            self.add_by_route(&mut found, best);
        }
        let countings =
            [(true, true), (true, false), (false, true)].map(|(others, own)| CountedRefusals { others, own });
        let best = best_of(&found).map(|best| as_base(best.limit));
        let plain = best.map(|best| plain_base(best.sharing)).filter(|&plain| !self.holds_any && Some(plain) != best);
        for base in best.into_iter().chain(plain) {
            for &counting in &countings[..if self.holds_any { 3 } else { 1 }] {
                let forms = if counting.own == counting.others { &Form::USUAL } else { &Form::USUAL[..4] };
                found.extend(self.of_forms(base, counting, forms));
            }
        }
        let (mut found, mut seen, mut left) = (best_first(found), Vec::new(), KEPT);
        found.retain(|proposal| {
            let left = &mut left[usize::from(proposal.needs_block)];
            let is_kept = *left > 0 && is_first(&mut seen, (proposal.limit, proposal.needs_block));
            *left -= usize::from(is_kept);
            is_kept
        });
        (found, self.steps)
    }

    /// Takes the samples that `base` counts, each in its budget.
    fn select(&mut self, base: Guess) {
        let mut numbers = HashMap::default();
        let samples = self.evidence.samples.iter().zip(&self.open);
        let spends = samples.filter(|(sample, _)| base.units.of(sample.class()) > 0).map(|(sample, &is_open)| {
            let (class, next) = (sample.class(), numbers.len());
            let budget = (sample.holder(base.sharing), if base.is_per_route { class } else { 0 });
            let (budget, is_weighed) = (*numbers.entry(budget).or_insert(next), self.part.holds(sample));
            let (at, answered, refused) = (sample.at, sample.attempt.answered, sample.refused);
            Spend { at, answered, budget, class, refused, is_open, is_weighed }
        });
        self.spends = spends.collect();
        self.budgets = numbers.len();
    }

    /// The best few limits of each form that count what `base` does.
    fn of_forms(&mut self, base: Guess, counting: CountedRefusals, forms: &[Form]) -> Vec<Proposal> {
        let base = as_base(base);
        self.select(base);
        let span = self.evidence.span().max(Span::SECOND);
        let (reopenings, fastest) = (self.reopenings(), self.peak_rate(base) * 3.0);
        let periods: Vec<_> = round::periods(span).into_iter().map(|one| (one, offset(&reopenings, one))).collect();
        let is_cap_tried = self.evidence.shows_overlap && !counting.own && !counting.others;
        let mut kept = Vec::from_iter(is_cap_tried.then(|| self.pass(base, counting)[0]));
        let mut keep = |found: Vec<Proposal>| {
            let found = best_first(found);
            for needs_block in [false, true] {
                kept.extend(found.iter().filter(|one| one.needs_block == needs_block).take(KEPT_PER_FORM));
            }
        };
        let mut pass = |form, rate, offset| self.pass(Guess { form, rate, offset, ..base }, counting);
        for &form in forms.iter().filter(|&&form| form != Form::Bucket) {
            let offsets =
                |offset: Option<Span>| [Some(Span::ZERO), offset.filter(|_| form == Form::Fixed(Anchor::Clock))];
            let windows =
                periods.iter().flat_map(|&(period, own)| offsets(own).map(|one| Rate::new(1, period).zip(one)));
            keep(windows.flatten().flat_map(|(rate, offset)| pass(form, rate, offset)).collect());
        }
        let coarse = round::rates(0.5 / span.secs_f64(), fastest, COARSE_STEP);
        let mut buckets: Vec<_> = coarse.flat_map(|rate| pass(Form::Bucket, rate, Span::ZERO)).collect();
        let Some(pace) = best_of(&buckets).map(|best| best.limit.rate.per_second()) else { return kept };
        let fine = round::rates(pace / COARSE_STEP, pace * COARSE_STEP, FINE_STEP);
        buckets.extend(fine.flat_map(|rate| pass(Form::Bucket, rate, Span::ZERO)));
        keep(buckets);
        // Steps bring room back at the same point of every period, and about as fast as the best steady refill.
        let mut steps = Vec::new();
        for &(period, offset) in periods.iter().filter(|&&(period, _)| period * 2 <= span && !counting.own) {
            let count = pace * period.secs_f64();
            let counts = [(0.7, 0.9), (0.9, 1.1), (1.1, 1.4)].map(|(low, high)| (count * low, count * high));
            let counts = counts.iter().filter_map(|&(low, high)| round::roundest_count(low, high));
            let counts = distinct(counts.chain([count.floor() as u64, count.ceil() as u64]));
            for rate in counts.into_iter().filter_map(|count| Rate::new(count, period)) {
                steps.push(pass(Form::Steps(Anchor::FirstRequest), rate, Span::ZERO)[0]);
                steps.extend(offset.map(|offset| pass(Form::Steps(Anchor::Clock), rate, offset)[0]));
            }
        }
        steps.retain(|step| step.limit.is_testable(Span::ZERO, false));
        keep(steps);
        kept
    }

    /// The most units that one budget admitted in a second: no bucket that refused refills much faster.
    fn peak_rate(&self, base: Guess) -> f64 {
        let mut counts = vec![(None, 0); self.budgets];
        let so_far = self.spends.iter().filter(|spend| !spend.refused).map(|spend| {
            let (second, count) = (Some(spend.at.floor(Span::SECOND)), &mut counts[spend.budget]);
            *count = (second, base.units.of(spend.class) + if count.0 == second { count.1 } else { 0 });
            count.1
        });
        so_far.max().unwrap_or(1) as f64
    }

    /// The shortest stretches from a refusal to the next success: room came back within each.
    fn reopenings(&self) -> Vec<(Time, Span)> {
        let mut refused_at = vec![None; self.budgets];
        let reopening = |spend: &Spend| {
            let last = std::mem::replace(&mut refused_at[spend.budget], spend.is_open.then_some(spend.at))?;
            (!spend.refused).then(|| (last, spend.at - last + self.evidence.doubt))
        };
        let mut reopenings: Vec<_> = self.spends.iter().filter_map(reopening).collect();
        sort_by_key(&mut reopenings, |&(_, length)| length);
        reopenings.truncate(24);
        reopenings
    }

    /// The best ceiling for a limit of this form and period, without a lock-out and with one.
    fn pass(&mut self, limit: Guess, counting: CountedRefusals) -> [Proposal; 2] {
        let mut budgets = vec![(Meter::new(&limit.with_capacity(NO_CEILING).quota()), false); self.budgets];
        let (grace, is_cap, by_class) = (self.evidence.doubt.scaled(0.25), limit.is_cap(), limit.units.by_class);
        let mut in_flight = BinaryHeap::<Reverse<(Time, usize, u64)>>::new();
        self.levels.clear();
        for spend in &self.spends {
            let (units, at) = (by_class[spend.class] as u64, if spend.refused { spend.at } else { spend.at + grace });
            while is_cap
                && let Some(&Reverse((answered, budget, units))) = in_flight.peek()
                && answered <= at
            {
                in_flight.pop();
                budgets[budget].0.release(units);
            }
            let (meter, was_refused) = &mut budgets[spend.budget];
            if spend.is_open || !spend.refused {
                if spend.is_weighed {
                    let level = (meter.used(at) + units - 1) as usize;
                    if self.levels.len() <= level {
                        self.levels.resize(level + 1, Decisions::default());
                    }
                    let level = &mut self.levels[level];
                    if spend.refused {
                        level.refusals += 1;
                        level.first_refusals += u32::from(!*was_refused);
                    } else {
                        level.successes += 1;
                    }
                }
                *was_refused = spend.is_open;
            }
            if !spend.refused || if spend.is_open { counting.own } else { counting.others } {
                meter.charge(spend.at, units);
                if is_cap {
                    in_flight.push(Reverse((spend.answered, spend.budget, units)));
                }
            }
        }
        self.steps += self.spends.len() + self.levels.len();
        let [plain, blocking] = self.best_ceilings();
        [(false, plain), (true, blocking)].map(|(needs_block, (ceiling, errors))| {
            let limit = Guess { counts_refused: counting.own, ..limit.with_capacity(ceiling) };
            Proposal { limit, score: f64::from(errors) + limit.penalty(), needs_block }
        })
    }

    /// The ceiling with the fewest errors and their number, without a lock-out and with one.
    fn best_ceilings(&self) -> [(u64, u32); 2] {
        // From a ceiling that nothing reaches, downwards. Refusals that this limit does not count stay errors.
        let (mut uncounted, mut first_refusals) = (self.to_explain, 0);
        for level in &self.levels {
            (uncounted, first_refusals) = (uncounted - level.refusals, first_refusals + level.first_refusals);
        }
        let (mut plain, mut blocking, mut best) = (self.to_explain, uncounted + first_refusals, [(1, u32::MAX); 2]);
        let mut ceiling = self.levels.len() as u64;
        for level in self.levels.iter().rev() {
            if plain <= best[0].1 {
                best[0] = (ceiling, plain);
            }
            if blocking <= best[1].1 {
                best[1] = (ceiling, blocking);
            }
            plain = plain + level.successes * CONTRADICTION_WEIGHT - level.refusals;
            blocking = blocking + level.successes - level.first_refusals;
            ceiling -= 1;
        }
        best
    }
}

/// A limit that counts every request once. The sweep gives it its form and figures.
fn plain_base(sharing: Sharing) -> Guess {
    Guess::new(Form::InFlight, Rate::new(1, Span::SECOND).expect("neither part is zero"), sharing)
}

/// Keeps only what a limit counts, and whose budget that spends.
fn as_base(limit: Guess) -> Guess {
    Guess { units: limit.units, is_per_route: limit.is_per_route, ..plain_base(limit.sharing) }
}

/// The roundest point of the period that lies within most of the reopenings, if one lies within half.
fn offset(reopenings: &[(Time, Span)], period: Span) -> Option<Span> {
    let into = |(from, _): (Time, Span), point: Time| {
        (point.nanos() % period.nanos() + period.nanos() - from.nanos() % period.nanos()) % period.nanos()
    };
    let short: Vec<_> = reopenings.iter().copied().filter(|&(_, length)| length < period).collect();
    let around = |point: Time| short.iter().copied().filter(move |&gap| into(gap, point) <= gap.1.nanos());
    let (start, _) = *short.iter().max_by_key(|gap| around(gap.0).count())?;
    let room = Span::from_nanos(around(start).map(|gap| gap.1.nanos() - into(gap, start)).min()?);
    let earliest = start - start.floor(period);
    let millis = round::roundest_count(earliest.millis_f64(), (earliest + room).millis_f64());
    let offset = millis.map_or(earliest, Span::from_millis);
    (around(start).count() * 2 >= short.len()).then(|| Span::from_nanos(offset.nanos() % period.nanos()))
}
