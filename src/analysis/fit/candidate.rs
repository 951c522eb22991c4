//! A policy under trial, small enough to copy and compare by the thousand.

use smallvec::SmallVec;
use tiny_sort::stable::sort_by_key;

use super::round::{count_penalty, period_penalty, rate_penalty};
use super::routes::RouteCosts;
use crate::model::policy::{Algorithm, Anchor, Limit, Quota, Scope, Stacking};
use crate::model::summary::Sharing;
use crate::model::time::{Rate, Span};

/// How a limit counts, and where its periods start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Bucket,
    /// A bucket that refills in steps.
    Steps(Anchor),
    Fixed(Anchor),
    SlidingLog,
    SlidingCounter(Anchor),
    InFlight,
}

impl Form {
    pub const FIXED: Self = Self::Fixed(Anchor::FirstRequest);
    /// Those that a count and a period describe.
    pub const USUAL: [Self; 6] = [
        Self::FIXED,
        Self::Bucket,
        Self::SlidingLog,
        Self::Fixed(Anchor::Clock),
        Self::SlidingCounter(Anchor::FirstRequest),
        Self::SlidingCounter(Anchor::Clock),
    ];

    pub const fn algorithm(self) -> Option<Algorithm> {
        match self {
            Self::Bucket | Self::Steps(_) => Some(Algorithm::TokenBucket),
            Self::Fixed(_) => Some(Algorithm::FixedWindow),
            Self::SlidingLog => Some(Algorithm::SlidingLog),
            Self::SlidingCounter(_) => Some(Algorithm::SlidingCounter),
            Self::InFlight => None,
        }
    }

    pub const fn anchor(self) -> Option<Anchor> {
        match self {
            Self::Steps(anchor) | Self::Fixed(anchor) | Self::SlidingCounter(anchor) => Some(anchor),
            _ => None,
        }
    }
}

/// One limit of a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guess {
    pub form: Form,
    /// It means nothing for [`Form::InFlight`].
    pub rate: Rate,
    /// A bucket's size, or the most in flight. For a window, the rate's count.
    pub capacity: u64,
    pub sharing: Sharing,
    /// Each route has a budget of its own.
    pub is_per_route: bool,
    pub units: RouteCosts,
    pub counts_refused: bool,
    pub block: Option<Span>,
    /// How long after the clock's its periods start.
    pub offset: Span,
}

impl Guess {
    pub const fn new(form: Form, rate: Rate, sharing: Sharing) -> Self {
        let (capacity, units, offset) = (rate.count(), RouteCosts::ONE_EACH, Span::ZERO);
        Self { form, rate, capacity, sharing, is_per_route: false, units, counts_refused: false, block: None, offset }
    }

    pub const fn is_bucket(self) -> bool {
        matches!(self.form, Form::Bucket | Form::Steps(_))
    }

    pub const fn is_cap(self) -> bool {
        matches!(self.form, Form::InFlight)
    }

    pub fn with_capacity(self, capacity: u64) -> Self {
        let capacity = capacity.max(1);
        let rate = Rate::new(capacity, self.rate.period()).filter(|_| !self.is_bucket()).unwrap_or(self.rate);
        Self { rate, capacity, ..self }
    }

    /// How long an emptied budget takes to fill.
    pub fn window(self) -> Span {
        if self.is_cap() { Span::ZERO } else { self.rate.time_for(self.capacity) }
    }

    /// Whether it is a limit of its own kind, which times with this much doubt could tell against.
    pub fn is_testable(self, doubt: Span, is_coarse: bool) -> bool {
        let has_real_steps = match self.form {
            Form::Steps(_) if self.counts_refused || (is_coarse && self.rate.period() < doubt * 2) => false,
            Form::Steps(anchor) => self.capacity >= self.rate.count() + u64::from(anchor == Anchor::Clock),
            _ => true,
        };
        let shortest_wait = if self.is_bucket() { self.rate.time_for(1) } else { self.window() };
        has_real_steps
            && self.units.most() <= self.capacity
            && (!self.counts_refused || shortest_wait > doubt * if is_coarse { 10 } else { 1 })
            && self.block.is_none_or(|block| block > doubt && !self.is_cap())
    }

    pub fn quota(self) -> Quota {
        let Self { form, rate, capacity, offset, .. } = self;
        let (algorithm, anchor) = (form.algorithm(), form.anchor().unwrap_or_default());
        let (burst, is_stepped) = (self.is_bucket().then_some(capacity), matches!(form, Form::Steps(_)));
        match form {
            Form::InFlight => Quota::Concurrent { most: capacity },
            _ => Quota::Rate { rate, algorithm, burst, anchor, offset, is_stepped },
        }
    }

    /// As a limit with no name that counts every attempt once.
    pub fn limit(self) -> Limit {
        let holder = match self.sharing {
            Sharing::Key => Scope::Key,
            Sharing::Address => Scope::Address,
            Sharing::Everyone => Scope::Everyone,
        };
        let scope = [holder].into_iter().chain(self.is_per_route.then_some(Scope::Operation)).collect();
        Limit { scope, counts_refused: self.counts_refused, block: self.block, ..Limit::new("", self.quota()) }
    }

    pub fn has_costs(self) -> bool {
        self.units.most() > 1
    }

    /// Whether its figures are such as people choose.
    pub fn is_round(self) -> bool {
        self.oddness() <= 0.5 && self.offset == Span::ZERO
    }

    pub fn oddness(self) -> f64 {
        self.rate_penalty() + count_penalty(self.capacity)
    }

    /// Over a day or an hour, nearly any pace has a round count. Nobody states a small bucket so.
    fn rate_penalty(self) -> f64 {
        let is_far_fetched = self.rate.period() > Span::MINUTE && self.rate.count() > self.capacity * 150;
        rate_penalty(self.rate) + if is_far_fetched && !self.is_cap() { 1.0 } else { 0.0 }
    }

    /// How many things it states beyond a plain limit.
    pub fn extras(self) -> usize {
        let flags =
            [self.block.is_some(), self.offset > Span::ZERO, self.is_per_route, matches!(self.form, Form::Steps(_))];
        flags.into_iter().filter(|&is_set| is_set).count() + usize::from(self.units.choices)
    }

    /// How much better than a plain, round limit this one must fit.
    pub fn penalty(self) -> f64 {
        let form = match self.form {
            Form::InFlight => -rate_penalty(self.rate),
            // nginx's `burst=N` holds one more than N.
            _ if self.is_bucket() && self.capacity > 1 => {
                0.08 + count_penalty(self.capacity).min(0.1 + count_penalty(self.capacity - 1))
            }
            Form::Bucket => 0.0,
            // With room for one request the algorithms are alike, and a bucket is the usual way to say so.
            _ if self.capacity == 1 => 0.6,
            // Where both fit, the sliding log leads: a plan that fits it fits the fixed window too.
            Form::SlidingLog => 0.0,
            Form::Fixed(_) | Form::Steps(_) => 0.04,
            Form::SlidingCounter(_) => 0.2,
        };
        let details = [
            (self.form.anchor() == Some(Anchor::Clock), 0.06),
            (self.sharing == Sharing::Everyone, 0.1),
            (self.sharing == Sharing::Address, 0.15),
            (self.counts_refused, 0.2),
        ];
        let details: f64 = details.into_iter().filter_map(|(applies, penalty)| applies.then_some(penalty)).sum();
        let block = self.block.map_or(0.0, |block| 0.5 + period_penalty(block));
        // Among equals, the shortest window claims least about what was not seen.
        let length = 0.001 * self.window().millis_f64().ln_1p();
        self.rate_penalty() + form + details + block + length + 1.5 * self.extras() as f64
    }
}

type Guesses = SmallVec<[Guess; 2]>;

/// Up to [`Candidate::MOST_LIMITS`] limits and how they stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Candidate {
    pub limits: Guesses,
    pub stacking: Stacking,
}

impl Candidate {
    pub const MOST_LIMITS: usize = 4;
    pub const EXTRA_LIMIT_PENALTY: f64 = 2.5;

    /// Candidates that differ only in what has no effect come out equal.
    pub fn new(limits: impl IntoIterator<Item = Guess>, stacking: Stacking) -> Self {
        let mut limits: Guesses = limits.into_iter().collect();
        limits.iter_mut().for_each(|limit| limit.counts_refused &= !limit.is_cap());
        let stacking = match limits[..] {
            [only] if only.counts_refused => Stacking::Independent,
            [_] => Stacking::Atomic,
            _ => stacking,
        };
        if stacking != Stacking::Chain {
            sort_by_key(&mut limits, |limit| (limit.window(), limit.units));
        }
        for limit in &mut limits {
            limit.counts_refused &= stacking != Stacking::Atomic;
            let follows_clock = limit.form.anchor() == Some(Anchor::Clock);
            let offset = if follows_clock { limit.offset.nanos() % limit.rate.period().nanos() } else { 0 };
            limit.offset = Span::from_micros(offset / 1000);
        }
        Self { limits, stacking }
    }

    pub fn replacing(&self, index: usize, limit: Guess) -> Self {
        let mut limits = self.limits.clone();
        limits[index] = limit;
        Self::new(limits, self.stacking)
    }

    pub fn without(&self, index: usize) -> Self {
        let mut limits = self.limits.clone();
        limits.remove(index);
        Self::new(limits, self.stacking)
    }

    /// Every way to stack one more limit with these.
    pub fn adding(&self, limit: Guess) -> impl Iterator<Item = Self> + use<> {
        let own = || self.limits.iter().copied();
        let last = |stacking| Self::new(own().chain([limit]), stacking);
        let first = Self::new([limit].into_iter().chain(own()), Stacking::Chain);
        let ways = if self.limits.is_empty() { 1 } else { 4 };
        [last(Stacking::Atomic), last(Stacking::Chain), first, last(Stacking::Independent)].into_iter().take(ways)
    }

    /// The limits, shortest window first.
    pub fn by_window(&self) -> Guesses {
        let mut limits = self.limits.clone();
        sort_by_key(&mut limits, |limit| (limit.window(), limit.units));
        limits
    }

    /// Candidates of one family differ only in their figures and details.
    pub fn family(&self) -> Vec<(Form, RouteCosts)> {
        let form = |limit: &Guess| if limit.capacity == 1 && !limit.is_cap() { Form::Bucket } else { limit.form };
        self.by_window().iter().map(|limit| (form(limit), limit.units)).collect()
    }

    pub fn penalty(&self) -> f64 {
        let extra_limits = self.limits.len().saturating_sub(1) as f64;
        let stacking = if self.stacking == Stacking::Atomic { 0.0 } else { 0.05 };
        // With odd figures, a second limit can be cut to fit any one stretch of noise.
        let oddities: f64 = self.limits.iter().map(|limit| (rate_penalty(limit.rate) - 0.45).max(0.0)).sum();
        // A dear route can stand in for a limit on that route alone.
        let costed = self.limits.iter().filter(|limit| limit.has_costs()).count() as f64;
        self.limits.iter().map(|limit| limit.penalty()).sum::<f64>()
            + 3.0 * extra_limits * costed
            + 3.0 * extra_limits * oddities
            + extra_limits * Self::EXTRA_LIMIT_PENALTY
            + stacking
    }
}
