//! Designs the schedules of experiments from the candidates that are left.

use rand::RngExt;
use rand_pcg::Pcg64;

use crate::analysis::fit::{Forecast, Guess};
use crate::model::time::{Span, Time};

const SCHEDULES_TRIED: usize = 250;
/// The gap within a burst, unless the limit refills so fast that it must be shorter.
const BURST_GAP: Span = Span::from_millis(3);
/// What any experiment costs beside its requests and its time, as a share of the allowance.
const OVERHEAD: f64 = 0.25;
/// Less doubt removed than this is not worth an experiment.
const LEAST_GAIN: f64 = 0.04;
/// More errors than this against a candidate tell no more.
const CONCLUSIVE: usize = 6;

/// What an experiment may use.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub from: Time,
    pub until: Time,
    pub requests: usize,
}

impl Allowance {
    /// These shares of its requests and of its time.
    pub fn share(self, (requests, time): (f64, f64)) -> Self {
        let until = self.from + (self.until - self.from).scaled(time);
        Self { until, requests: (self.requests as f64 * requests) as usize, ..self }
    }
}

/// A schedule in the making, with one candidate following it as a guide.
struct Draft {
    guide: Forecast,
    allowance: Allowance,
    now: Time,
    times: Vec<Time>,
}

impl Draft {
    fn new(guide: &Forecast, allowance: Allowance) -> Self {
        Self { guide: guide.clone(), allowance, now: allowance.from, times: Vec::new() }
    }

    /// Adds an attempt and says whether the guide refuses it. `None` past the allowance.
    fn send(&mut self, gap_after: Span) -> Option<bool> {
        if self.now >= self.allowance.until || self.times.len() >= self.allowance.requests {
            return None;
        }
        self.times.push(self.now);
        let refused = self.guide.refuses(self.now);
        self.now += gap_after;
        Some(refused)
    }

    /// Sends at most `count` attempts, and stops at the guide's `refusals`th refusal.
    fn stream(&mut self, gap: Span, count: u64, mut refusals: u32) -> Option<()> {
        for _ in 0..count {
            refusals -= u32::from(self.send(gap)?);
            if refusals == 0 {
                break;
            }
        }
        Some(())
    }

    fn burst_gap(&self) -> Span {
        self.guide.limits().iter().map(|limit| limit.rate.time_for(1).scaled(0.2)).fold(BURST_GAP, Span::min)
    }

    /// Waits until the guide has room beyond doubt.
    fn await_room(&mut self) {
        let margin = self.guide.doubt * 2;
        self.now = self.guide.room_at(self.now - margin) + margin;
    }

    fn random_move(&mut self, random: &mut Pcg64) -> Option<()> {
        let limit = *self.guide.limits().get(random.random_range(0..self.guide.limits().len().max(1)))?;
        let (window, share) = (limit.window(), random.random::<f64>());
        let some = (limit.capacity as f64 * share) as u64 + 1;
        match random.random_range(0..10) {
            0 | 1 => self.now += window.scaled(share * 1.2),
            2 => self.now += window.max(limit.block.unwrap_or_default()).scaled(1.05 + share * share * 1.2),
            3 => self.await_room(),
            4 => self.stream(self.burst_gap(), some, 2)?,
            5 | 6 => self.stream(self.burst_gap(), u64::MAX, 2)?,
            7 => self.stream(limit.rate.time_for(1).scaled(random.random_range(0.3..1.1)), some * 2 + 4, 8)?,
            8 => self.stream(window.scaled(random.random_range(0.03..0.3)), random.random_range(1..10), 8)?,
            _ => {
                // Just before room returns, and just after.
                let lead = window.scaled(share * share * 0.15) + self.guide.doubt * 3;
                self.now = self.now.max(self.guide.room_at(self.now) - lead);
                self.stream(self.burst_gap(), random.random_range(1..5), 4)?;
                self.await_room();
                self.stream(self.burst_gap(), random.random_range(2..7), 3)?;
            }
        }
        Some(())
    }
}

/// All that `best` admits, as early as it does, with one refusal now and then to show that it is still tight.
pub fn endurance(best: &Forecast, allowance: Allowance) -> Vec<Time> {
    let mut draft = Draft::new(best, allowance);
    let gap = draft.burst_gap();
    let is_safe_to_test = best.limits().iter().all(|limit| limit.block.is_none() && !limit.counts_refused);
    let mut tested_at = 0;
    loop {
        if is_safe_to_test && draft.guide.room_at(draft.now) > draft.now && draft.times.len() >= tested_at + 12 {
            tested_at = draft.times.len();
        } else {
            draft.await_room();
        }
        if draft.send(gap).is_none() {
            return draft.times;
        }
    }
}

/// Of many random schedules, the one that removes most doubt for what it uses. `None` if none removes any.
pub fn separation(forecasts: &[Forecast], allowance: Allowance, random: &mut Pcg64) -> Option<Vec<Time>> {
    let (best, rivals) = forecasts.split_first()?;
    let worth = |times: Vec<Time>| {
        let telling = |errors: usize| 1.0 - 0.55f64.powi(errors as i32);
        let expected = best.predict(&times);
        let parted = |rival: &Forecast| {
            let other = rival.predict(&times);
            let errors = || [rival.errors_on(&expected, CONCLUSIVE), best.errors_on(&other, CONCLUSIVE)];
            if other == expected { 0.0 } else { errors().into_iter().map(telling).sum() }
        };
        let gain: f64 = rivals.iter().map(|rival| rival.weight * parted(rival) / 2.0).sum();
        let time_share = (*times.last()? - allowance.from).secs_f64() / (allowance.until - allowance.from).secs_f64();
        let price = OVERHEAD + time_share + times.len() as f64 / allowance.requests as f64;
        (gain >= LEAST_GAIN).then(|| (gain / price, times))
    };
    let draft = |turn: usize| {
        let guide = if turn.is_multiple_of(2) { best } else { &forecasts[random.random_range(0..forecasts.len())] };
        let mut draft = Draft::new(guide, allowance);
        (0..random.random_range(2..10)).try_for_each(|_| draft.random_move(random));
        draft.times
    };
    (0..SCHEDULES_TRIED).map(draft).filter_map(worth).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, times)| times)
}

/// A schedule of rests, bursts and steady stretches that `best` was not fitted to, and so might fail on.
pub fn validation(best: &Forecast, allowance: Allowance) -> Vec<Time> {
    let mut draft = Draft::new(best, allowance);
    let limit = best.limits().iter().copied().min_by_key(|limit| limit.window());
    let moves = |limit: Guess| {
        let (window, gap) = (limit.window(), draft.burst_gap());
        // After a full rest, a burst shows whether anything was saved up; half a window later, what has come back.
        draft.now += window.scaled(2.3);
        draft.stream(gap, limit.capacity / 3 + 1, 2)?;
        draft.now += window.scaled(0.55);
        draft.stream(gap, u64::MAX, 3)?;
        draft.stream(limit.rate.time_for(1).scaled(0.7).max(window.scaled(0.05)), 30, 30)
    };
    limit.and_then(moves);
    draft.times
}
