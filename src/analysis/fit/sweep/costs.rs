//! The part of a sweep that finds which routes a limit counts, and at what cost.

use indexmap::IndexSet;
use tiny_sort::stable::sort_by;

use super::{COARSE_STEP, CountedRefusals, FINE_STEP, LimitSweep, Proposal, best_of};
use crate::analysis::fit::candidate::{Form, Guess};
use crate::analysis::fit::evidence::quantile;
use crate::analysis::fit::round;
use crate::analysis::fit::routes::{ClassSet, RouteCosts, has_class};
use crate::model::time::Span;

/// Routes are tried alone, and at a cost of their own, if they are among this many most refused.
const MOST_SINGLED_OUT: usize = 5;
const USUAL_COSTS: [u64; 11] = [1, 2, 3, 4, 5, 6, 8, 10, 20, 25, 50];
/// For the three dearest routes together.
const JOINT_COSTS: [u64; 11] = [1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 50];

impl LimitSweep<'_> {
    /// Each class, with its open refusals and those and its successes together.
    fn refusals_by_class(&self) -> Vec<(usize, f64, f64)> {
        let mut counts: Vec<_> = (0..self.evidence.classes.count()).map(|class| (class, 0.0, 1.0)).collect();
        for (sample, &is_open) in self.evidence.samples.iter().zip(&self.open) {
            let (_, open, all) = &mut counts[sample.class()];
            (*open, *all) = (*open + f64::from(is_open), *all + f64::from(is_open || !sample.refused));
        }
        counts
    }

    /// The sets of routes that the open refusals make worth trying.
    pub(super) fn groups(&self) -> IndexSet<ClassSet> {
        let mut counts = self.refusals_by_class();
        sort_by(&mut counts, |a, b| b.1.total_cmp(&a.1));
        let mut groups = self.evidence.classes.groups(counts.iter().take(MOST_SINGLED_OUT).map(|count| count.0));
        // The routes that are refused far more often than the rest.
        sort_by(&mut counts, |a, b| (b.1 / b.2).total_cmp(&(a.1 / a.2)));
        let share = |place: usize| counts[place].1 / counts[place].2 + 0.01;
        let drop = |&place: &usize| share(place - 1) / share(place);
        let split = (1..counts.len()).max_by(|a, b| drop(a).total_cmp(&drop(b)));
        groups.extend(split.map(|split| counts[..split].iter().map(|count| 1 << count.0).sum::<ClassSet>()));
        groups
    }

    /// One cost at a time can inflate them all, so it starts once more from the same proportions in small numbers.
    pub(super) fn with_best_costs(&mut self, start: Proposal, groups: &IndexSet<ClassSet>) -> Proposal {
        let best = self.with_better_costs(start, groups);
        let Some(units) = self.evidence.classes.reduced(best.limit.units).filter(|_| !best.limit.is_bucket()) else {
            return best;
        };
        let again = self.best_among(Proposal { score: f64::MAX, ..best }, [units].into_iter());
        Some(self.with_better_costs(again, groups)).filter(|again| again.score < best.score).unwrap_or(best)
    }

    /// Changes the costs of one group of routes at a time, and then of all the dear ones, for as long as that helps.
    fn with_better_costs(&mut self, mut best: Proposal, groups: &IndexSet<ClassSet>) -> Proposal {
        self.select(best.limit);
        let classes = &self.evidence.classes;
        for _ in 0..MOST_SINGLED_OUT {
            let before = best.limit;
            for &set in groups {
                let own = best.limit.units;
                let with = |cost, factor| {
                    classes.units(|class| if has_class(set, class) { cost } else { own.of(class) * factor })
                };
                // Half a unit more or less, which takes doubling the rest.
                let twice = own.of(set.trailing_zeros() as usize) * 2;
                let halves = [twice + 1, twice.saturating_sub(1)].map(|cost| with(cost, 2));
                best = self.best_among(best, USUAL_COSTS.map(|cost| with(cost, 1)).into_iter().chain(halves).flatten());
            }
            let own = best.limit.units;
            let all = [(1.0, 1.0), (1.0, -1.0), (1.0, 2.0), (0.75, 0.0), (1.25, 0.0), (1.5, 0.0), (2.0, 0.0)];
            let changed = all.into_iter().filter_map(|(factor, more): (f64, f64)| {
                let dearer = |cost: u64| if cost > 1 { (cost as f64 * factor + more).round() as u64 } else { cost };
                classes.units(|class| dearer(own.of(class)))
            });
            // The same proportions in smaller numbers.
            let least = (0..classes.count()).map(|class| own.of(class)).min().unwrap_or(1).max(1);
            let reduced = [1, 2].map(|base| classes.units(|class| (own.of(class) * base + least / 2) / least));
            best = self.best_among(best, changed.chain(reduced.into_iter().flatten()));
            if best.limit == before {
                break;
            }
        }
        best
    }

    /// The best of `from`, and of the same limit with each of these costs.
    fn best_among(&mut self, from: Proposal, costs: impl Iterator<Item = RouteCosts>) -> Proposal {
        let mut admitted = vec![0; self.evidence.classes.count()];
        self.spends.iter().for_each(|spend| admitted[spend.class] += u64::from(!spend.refused));
        let (mut best, limit) = (from, from.limit);
        for units in costs.filter(|&units| units != limit.units) {
            // Dearer routes need a faster refill.
            let pace = limit.rate.per_second() * units.total(&admitted) / limit.units.total(&admitted);
            let refills = limit.is_bucket().then(|| round::rates(pace * 0.75, pace * 1.15, COARSE_STEP));
            for rate in refills.into_iter().flatten().chain([limit.rate]) {
                let counting = CountedRefusals { others: limit.counts_refused, own: limit.counts_refused };
                let [tried, _] = self.pass(Guess { rate, units, ..limit }, counting);
                best = if tried.score < best.score { tried } else { best };
            }
        }
        best
    }

    /// Where several routes are dear, no one cost helps by itself. A bucket refuses the dearest most often.
    pub(super) fn bucket_with_costs(&mut self, base: Guess) -> Option<Proposal> {
        let base = Guess::new(Form::Bucket, base.rate, base.sharing);
        self.select(base);
        let (classes, (admitted, time)) = (&self.evidence.classes, self.while_empty()?);
        let mut counts = self.refusals_by_class();
        sort_by(&mut counts, |a, b| (b.1 / b.2).total_cmp(&(a.1 / a.2)));
        let dear: Vec<_> = counts[..counts.len() - 1].iter().take(3).map(|count| count.0).collect();
        let up_to = |most: u64| JOINT_COSTS.into_iter().filter(move |&cost| cost <= most);
        let falling = up_to(u64::MAX).flat_map(|a| up_to(a).flat_map(move |b| up_to(b).map(move |c| [a, b, c])));
        let units = |costs: [u64; 3]| {
            classes.units(|class| dear.iter().position(|&own| own == class).map_or(1, |place| costs[place]))
        };
        let mut best_with = |costs: &mut dyn Iterator<Item = RouteCosts>, step| {
            let rates = |units: RouteCosts| {
                let pace = units.total(&admitted) / time.secs_f64();
                round::rates(pace * 0.96, pace * 1.04, step).map(move |rate| Guess { rate, units, ..base })
            };
            let tried = costs.flat_map(rates).map(|limit| self.pass(limit, CountedRefusals::default())[0]);
            best_of(&tried.collect::<Vec<_>>())
        };
        let mut best = best_with(&mut falling.filter_map(units).collect::<IndexSet<_>>().into_iter(), 1.03)?;
        for _ in 0..MOST_SINGLED_OUT {
            let own = [0, 1, 2].map(|place| dear.get(place).map_or(1, |&class| best.limit.units.of(class)));
            let near = |place: usize| own[place].saturating_sub(2).max(1)..=own[place] + 2;
            let near = near(0).flat_map(|a| near(1).flat_map(move |b| near(2).map(move |c| [a, b, c])));
            match best_with(&mut near.filter_map(units).collect::<IndexSet<_>>().into_iter(), FINE_STEP) {
                Some(better) if better.score < best.score => best = better,
                _ => break,
            }
        }
        Some(best)
    }

    /// The successes of each class between refusals that come close together, and the time that takes.
    /// A bucket is nearly empty at both ends, so they spent what it refilled.
    fn while_empty(&self) -> Option<(Vec<u64>, Span)> {
        let (mut open, mut stretches) = (vec![None; self.budgets], Vec::new());
        for spend in &self.spends {
            let own = &mut open[spend.budget];
            if spend.refused {
                let ended = own.replace((spend.at, Vec::new()));
                stretches.extend(ended.map(|(began, classes)| (spend.at - began, classes)));
            } else if let Some((_, classes)) = own {
                classes.push(spend.class);
            }
        }
        let longest = quantile(stretches.iter().map(|&(length, _)| length).collect(), 0.9)? * 3;
        let (mut admitted, mut time) = (vec![0; self.evidence.classes.count()], Span::ZERO);
        for (length, classes) in stretches.into_iter().filter(|&(length, _)| length <= longest) {
            classes.into_iter().for_each(|class| admitted[class] += 1);
            time += length;
        }
        (time > Span::ZERO && admitted.iter().any(|&count| count > 0)).then_some((admitted, time))
    }
}
