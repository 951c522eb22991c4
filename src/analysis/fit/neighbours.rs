//! The candidates that are one small change from another.

use super::candidate::{Candidate, Form, Guess};
use super::evidence::Evidence;
use super::round;
use super::routes::has_class;
use crate::model::policy::{Anchor, Stacking};
use crate::model::summary::Sharing;
use crate::model::time::{Rate, Span};

/// The edges of the stretches, as multiples of a figure, from each of which its roundest neighbour is taken.
const EDGES: [f64; 18] =
    [0.45, 0.6, 0.72, 0.82, 0.89, 0.94, 0.97, 0.99, 0.999, 1.001, 1.01, 1.03, 1.06, 1.12, 1.22, 1.4, 1.65, 2.2];
/// The offsets to try for periods that follow a clock other than the log's.
const OFFSETS: u32 = 12;

fn stretches() -> impl Iterator<Item = (f64, f64)> {
    EDGES.windows(2).map(|pair| (pair[0], pair[1]))
}

/// The values that one body of evidence makes worth trying.
pub struct Neighbourhood<'a> {
    evidence: &'a Evidence,
    periods: Vec<Span>,
    pub blocks: Vec<Span>,
    pub sharings: Vec<Sharing>,
}

impl<'a> Neighbourhood<'a> {
    pub fn new(evidence: &'a Evidence, sharings: Vec<Sharing>) -> Self {
        let periods = round::periods(evidence.span().max(Span::SECOND));
        // A lock-out ends before the next success, so it is a little shorter than the shorter outages.
        let outages = evidence.outages(sharings[0]);
        let longest = [0.1, 0.5, 0.9].into_iter().filter_map(|share| outages.at(share));
        let under =
            |longest: Span| periods.iter().rev().filter(move |&&block| block <= longest + evidence.doubt).take(2);
        let mut blocks: Vec<Span> = longest.flat_map(under).copied().collect();
        tiny_sort::unstable::sort(&mut blocks);
        blocks.dedup();
        Self { evidence, periods, blocks, sharings }
    }

    pub fn around(&self, candidate: &Candidate) -> Vec<Candidate> {
        let limits = || candidate.limits.iter().copied();
        let is_stacked = candidate.limits.len() > 1;
        let mut near: Vec<_> =
            (0..candidate.limits.len()).filter(|_| is_stacked).map(|index| candidate.without(index)).collect();
        for (index, limit) in limits().enumerate() {
            let timing = self.rates(limit).into_iter().chain(forms(limit)).chain(self.offsets(limit));
            let changed = (capacities(limit).chain(timing.chain(self.lock_outs(limit)).filter(|_| !limit.is_cap())))
                .chain(self.costs(limit))
                .chain([Guess { is_per_route: false, ..limit }])
                .chain(self.sharings.iter().map(|&sharing| Guess { sharing, ..limit }));
            near.extend(changed.map(|changed| candidate.replacing(index, changed)));
        }
        for counting in 0..1u8 << candidate.limits.len() {
            let limits = || {
                limits().enumerate().map(|(index, limit)| Guess { counts_refused: counting >> index & 1 == 1, ..limit })
            };
            let stackings = [Stacking::Atomic, Stacking::Chain, Stacking::Independent];
            near.extend(stackings.map(|stacking| Candidate::new(limits(), stacking)));
            near.push(Candidate::new(limits().rev(), Stacking::Chain));
        }
        near
    }

    fn rates(&self, limit: Guess) -> Vec<Guess> {
        let (rate, period) = (limit.rate.per_second(), limit.rate.period());
        if limit.form == Form::Bucket {
            let rates = stretches().filter_map(|(low, high)| round::roundest_rate(rate * low, rate * high));
            let capacities = [limit.capacity, limit.capacity - 1, limit.capacity + 1];
            return rates.flat_map(|rate| capacities.map(|size| Guess { rate, ..limit }.with_capacity(size))).collect();
        }
        let close = stretches().filter_map(|(low, high)| round::roundest_period(period, low, high));
        let with = |(count, period)| {
            let capacity = if limit.is_bucket() { limit.capacity } else { count };
            Some(Guess { rate: Rate::new(count, period)?, capacity, ..limit })
        };
        let count = limit.rate.count();
        let same_count_or_pace = |period: Span| [(count, period), ((rate * period.secs_f64()).round() as u64, period)];
        let others = close.chain(self.periods.iter().copied()).flat_map(same_count_or_pace);
        others.chain([(count + 1, period), (count - 1, period)]).filter_map(with).collect()
    }

    fn offsets(&self, limit: Guess) -> Vec<Guess> {
        if limit.form.anchor() != Some(Anchor::Clock) {
            return Vec::new();
        }
        let period = limit.rate.period();
        let spread = (0..OFFSETS).map(|place| period.scaled(f64::from(place) / f64::from(OFFSETS)));
        let steps = std::iter::successors(Some(period.scaled(0.5 / f64::from(OFFSETS))), |step| Some(step.scaled(0.5)));
        let nudges = (steps.take_while(|&step| step * 8 > self.evidence.doubt).take(12))
            .flat_map(|step| [limit.offset + step, limit.offset + period - step]);
        spread
            .chain(nudges)
            .map(|offset| Guess { offset: Span::from_millis(offset.micros() / 1000), ..limit })
            .collect()
    }

    fn lock_outs(&self, limit: Guess) -> impl Iterator<Item = Guess> {
        let close = (limit.block.into_iter())
            .flat_map(|block| stretches().filter_map(move |(low, high)| round::roundest_period(block, low, high)));
        let blocks = close.chain(self.blocks.iter().copied()).map(Some).chain([None]);
        blocks.map(move |block| Guess { block, ..limit })
    }

    /// One route, or one method, at another cost or none.
    fn costs(&self, limit: Guess) -> Vec<Guess> {
        let classes = &self.evidence.classes;
        let change = |set: u32| {
            let own = limit.units.of(set.trailing_zeros() as usize);
            let with = |cost| classes.units(|class| if has_class(set, class) { cost } else { limit.units.of(class) });
            let others = [own + 1, own + 2, own.saturating_sub(1), own * 2].into_iter().filter(|_| limit.has_costs());
            [0, 1].into_iter().chain(others).map(with).collect::<Vec<_>>()
        };
        let changed = classes.groups(0..classes.count()).into_iter().flat_map(change).chain([classes.units(|_| 1)]);
        // Wrong costs pull the capacity with them.
        let size = limit.capacity as f64;
        let round = round::roundest_count(size * 0.88, size * 1.12).filter(|_| limit.has_costs());
        let sizes = [Some(limit), round.map(|round| limit.with_capacity(round))];
        let reduced = classes.reduced(limit.units).filter(|_| !limit.is_bucket()).and_then(|units| {
            let size = size / limit.units.of(0) as f64;
            Some(Guess { units, ..limit.with_capacity(round::roundest_count(size * 0.92, size * 1.08)?) })
        });
        let changed =
            changed.flatten().flat_map(|units| sizes.into_iter().flatten().map(move |one| Guess { units, ..one }));
        reduced.into_iter().chain(changed).collect()
    }
}

fn capacities(limit: Guess) -> impl Iterator<Item = Guess> {
    let size = limit.capacity;
    let round = stretches().filter_map(move |(low, high)| round::roundest_count(size as f64 * low, size as f64 * high));
    let close = [size + 1, size + 2, size - 1, size.saturating_sub(2)];
    round.chain(close).map(move |capacity| limit.with_capacity(capacity))
}

/// The same allowance under each other algorithm.
fn forms(limit: Guess) -> impl Iterator<Item = Guess> {
    let period = round::roundest_period(limit.window(), 0.93, 1.07).filter(|_| limit.is_bucket());
    let same_size = period.and_then(|period| Rate::new(limit.capacity, period)).unwrap_or(limit.rate);
    let pace = limit.rate.per_second();
    let respelled = round::roundest_rate(pace * 0.9999, pace * 1.0001).unwrap_or(limit.rate);
    let steps = [Anchor::FirstRequest, Anchor::Clock].map(|anchor| Guess { form: Form::Steps(anchor), ..limit });
    let usual = Form::USUAL.into_iter().flat_map(move |form| {
        let windows = [same_size, limit.rate].map(|rate| Guess { form, rate, capacity: rate.count(), ..limit });
        if form == Form::Bucket { [limit.rate, respelled].map(|rate| Guess { form, rate, ..limit }) } else { windows }
    });
    usual.chain(steps)
}
