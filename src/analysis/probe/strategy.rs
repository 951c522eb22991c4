//! Chooses each experiment from what the earlier ones showed.
//!
//! It bursts until refused and waits for room. From then on it fits after every experiment: it tests
//! the best fit, looks for a longer limit, and separates the candidates that are left.

use rand::SeedableRng;
use rand_pcg::Pcg64;

use super::design::{self, Allowance};
use super::experiment::Experiment;
use crate::analysis::fit::Forecast;
use crate::model::attempt::Attempt;
use crate::model::outcome::Outcome;
use crate::model::summary::Purpose;
use crate::model::time::{Span, Time};

/// The least pause before an experiment, so that the server and the last answers settle.
const REST: Span = Span::from_millis(300);
const WAITS_TO_TEST: u32 = 3;
const MOST_ENDURANCES: u32 = 3;
const MOST_SEPARATIONS: u32 = 14;
/// The shares of the requests and the time that are left which a search for a longer limit may use.
const ENDURANCE_SHARES: (f64, f64) = (0.55, 0.35);

#[derive(Clone, Debug)]
pub struct Strategy {
    has_burst: bool,
    has_validated: bool,
    has_overlapped: bool,
    waits_tested: u32,
    endurances: u32,
    separations: u32,
    random: Pcg64,
}

impl Strategy {
    pub fn new() -> Self {
        let random = Pcg64::seed_from_u64(0);
        Self {
            has_burst: false,
            has_validated: false,
            has_overlapped: false,
            waits_tested: 0,
            endurances: 0,
            separations: 0,
            random,
        }
    }

    /// The experiment that must follow `last` at once, if any must. It needs no fit.
    pub fn follow_up(&mut self, last: &Experiment, attempt: &Attempt, left: Allowance) -> Option<Experiment> {
        let is_refused = attempt.outcome == Outcome::Refused;
        let announced = attempt.wait.span().filter(|_| is_refused).map(|wait| attempt.answered + wait);
        if last.purpose == Purpose::Endure && !last.is_cut_short() {
            self.endurances = MOST_ENDURANCES;
        }
        if last.purpose == Purpose::Recover && is_refused {
            None
        } else if is_refused && (last.is_cut_short() || last.purpose == Purpose::Greet) {
            Some(Experiment::recovery(left.from, announced, left.until))
        } else if !std::mem::replace(&mut self.has_burst, true) {
            Some(Experiment::new(Purpose::Burst, [left.from + REST]))
        } else {
            let is_affordable = |&at: &Time| (at - left.from) * 12 < left.until - left.from;
            let at = announced.filter(is_affordable).filter(|_| self.waits_tested < WAITS_TO_TEST)?;
            self.waits_tested += 1;
            Some(Experiment::new(Purpose::Obey, [at]))
        }
    }

    /// The next experiment, or `None` when no other would show more.
    pub fn choose(&mut self, forecasts: &[Forecast], left: Allowance) -> Option<Experiment> {
        let left = Allowance { from: left.from + REST, ..left };
        let best = forecasts.first().filter(|_| left.from < left.until)?;
        if let Some(cap) = forecasts.iter().find_map(|forecast| forecast.cap)
            && !std::mem::replace(&mut self.has_overlapped, true)
        {
            let allowance = left.share(ENDURANCE_SHARES);
            // The rates that may explain the refusals as well are left to refill first.
            let from = best.room_at(left.from).min(allowance.until);
            return Some(Experiment::overlap(cap, Allowance { from, ..allowance }));
        }
        let rates = !best.limits().is_empty();
        rates.then(|| self.test_rates(best, forecasts, left))?.map(|experiment| experiment.under(best.cap))
    }

    fn test_rates(&mut self, best: &Forecast, forecasts: &[Forecast], left: Allowance) -> Option<Experiment> {
        if self.separations < 2
            && let Some(first) = self.separate(forecasts, left)
        {
            return Some(first);
        }
        (self.validate(best, left).or_else(|| self.endure(best, left))).or_else(|| self.separate(forecasts, left))
    }

    fn separate(&mut self, forecasts: &[Forecast], left: Allowance) -> Option<Experiment> {
        let times =
            (self.separations < MOST_SEPARATIONS).then(|| design::separation(forecasts, left, &mut self.random))??;
        self.separations += 1;
        Some(Experiment::new(Purpose::Separate, times))
    }

    fn validate(&mut self, best: &Forecast, left: Allowance) -> Option<Experiment> {
        let times = design::validation(best, left);
        let is_affordable =
            times.len() * 3 < left.requests && (*times.last()? - left.from) * 4 < left.until - left.from;
        (is_affordable && !std::mem::replace(&mut self.has_validated, true))
            .then(|| Experiment::new(Purpose::Separate, times))
    }

    fn endure(&mut self, best: &Forecast, left: Allowance) -> Option<Experiment> {
        let [limit] = best.limits() else { return None };
        let times = design::endurance(best, left.share(ENDURANCE_SHARES));
        let is_worthwhile = self.endurances < MOST_ENDURANCES && times.len() as u64 > limit.capacity * 2;
        self.endurances += u32::from(is_worthwhile);
        is_worthwhile.then(|| Experiment::new(Purpose::Endure, times))
    }
}
