//! The part of a sweep that finds which routes a limit counts, and at what cost.

use tiny_sort::stable::sort_by;

use super::{COARSE_STEP, COSTS_MUST_LEAVE, CountedRefusals, FINE_STEP, LimitSweep, Proposal, best_first, best_of};
use crate::analysis::distinct::{distinct, is_first};
use crate::analysis::fit::candidate::{Form, Guess};
use crate::analysis::fit::quantiles::Quantiles;
use crate::analysis::fit::round;
use crate::analysis::fit::routes::{ClassSet, RouteCosts, has_class};
use crate::model::policy::Anchor;
use crate::model::time::Span;

/// Routes are tried alone, and at a cost of their own, if they are among this many most refused.
const MOST_SINGLED_OUT: usize = 5;
const MOST_COST_ROUNDS: usize = 3;
const USUAL_COSTS: [u64; 11] = [1, 2, 3, 4, 5, 6, 8, 10, 20, 25, 50];
/// For the three dearest routes together.
const JOINT_COSTS: [u64; 11] = [1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 50];

/// The refusals of one class that the held limits leave open, and those and its successes together.
#[derive(Clone, Copy)]
struct ClassRefusals {
    class: usize,
    open: f64,
    all: f64,
}

impl ClassRefusals {
    fn share(&self) -> f64 {
        self.open / self.all
    }
}

fn greatest_first(counts: &mut [ClassRefusals], by: fn(&ClassRefusals) -> f64) {
    sort_by(counts, |a, b| by(b).total_cmp(&by(a)));
}

impl LimitSweep<'_> {
    /// Adds limits on some routes, and with costs by route, to the plain ones in `found`, of which `best` is the best.
    pub(super) fn add_by_route(&mut self, found: &mut Vec<Proposal>, best: Proposal) {
        let (classes, groups, plain) = (&self.evidence.classes, self.groups(), found.clone());
        let selected = groups.iter().filter_map(|&set| classes.units(|class| has_class(set, class).into()));
        let per_route = (!classes.is_pooled).then_some(Guess { is_per_route: true, ..best.limit });
        for base in selected.map(|units| Guess { units, ..best.limit }).chain(per_route) {
            found.extend(self.of_forms(base, CountedRefusals::default(), &Form::USUAL[..4]));
        }
        let to_beat = best_of(found).map_or(0.0, |best| best.score * COSTS_MUST_LEAVE);
        let (mut starts, mut forms) = (best_first(plain), Vec::new());
        starts.retain(|one| {
            !one.needs_block && one.limit.sharing == best.limit.sharing && is_first(&mut forms, one.limit.form)
        });
        if self.holds_any {
            let costed = starts.first().map(|&start| self.with_best_costs(start, &groups));
            found.extend(costed.filter(|one| one.score < to_beat));
        } else {
            starts.truncate(4);
            let is_far_off = to_beat > f64::from(self.to_explain) * COSTS_MUST_LEAVE.powi(2);
            starts.extend(is_far_off.then(|| self.bucket_with_costs(best.limit)).flatten());
            found.extend(
                self.alone_with_costs(starts, best, &groups).into_iter().filter(|one| one.score < to_beat * 2.0),
            );
        }
        if let Some(base) = best_of(found).map(|best| best.limit).filter(|base| base.extras() > 0) {
            for sharing in self.sharings.clone() {
                found.extend(self.of_forms(Guess { sharing, ..base }, CountedRefusals::default(), &Form::USUAL));
            }
        }
    }

    /// The longer search for costs that a limit gets when no other is held. `plain` is the best without costs.
    fn alone_with_costs(&mut self, mut starts: Vec<Proposal>, plain: Proposal, groups: &[ClassSet]) -> Vec<Proposal> {
        // Better costs can show a better period, and that better costs again.
        let mut costed = Vec::new();
        for _ in 0..MOST_COST_ROUNDS {
            let before = best_of(&costed).map_or(f64::MAX, |best| best.score);
            costed.extend(starts.iter().map(|&start| self.with_best_costs(start, groups)));
            let Some(best) = best_of(&costed).filter(|best| best.limit.has_costs() && best.score < before) else {
                break;
            };
            starts = best_first(self.of_forms(best.limit, CountedRefusals::default(), &Form::USUAL));
            starts.retain(|start| !start.needs_block);
            starts.truncate(3);
        }
        // Most fixed windows add a request's cost before they look, and so count refusals.
        let counting = CountedRefusals { others: true, own: true };
        let start = best_of(&self.of_forms(plain.limit, counting, &[Form::FIXED, Form::Fixed(Anchor::Clock)]));
        let start = start.filter(|start| start.score < plain.score && start.leaves_room());
        costed.extend(start.map(|start| self.with_best_costs(start, groups)));
        costed
    }

    fn refusals_by_class(&self) -> Vec<ClassRefusals> {
        let mut counts: Vec<_> =
            (0..self.evidence.classes.count()).map(|class| ClassRefusals { class, open: 0.0, all: 1.0 }).collect();
        for (sample, &is_open) in self.evidence.samples.iter().zip(&self.open) {
            let ClassRefusals { open, all, .. } = &mut counts[sample.class()];
            (*open, *all) = (*open + f64::from(is_open), *all + f64::from(is_open || !sample.refused));
        }
        counts
    }

    /// The sets of routes that the open refusals make worth trying.
    fn groups(&self) -> Vec<ClassSet> {
        let mut counts = self.refusals_by_class();
        greatest_first(&mut counts, |count| count.open);
        let mut groups = self.evidence.classes.groups(counts.iter().take(MOST_SINGLED_OUT).map(|count| count.class));
        // The routes that are refused far more often than the rest.
        greatest_first(&mut counts, ClassRefusals::share);
        let share = |place: usize| counts[place].share() + 0.01;
        let drop = |&place: &usize| share(place - 1) / share(place);
        let split = (1..counts.len()).max_by(|a, b| drop(a).total_cmp(&drop(b)));
        groups.extend(split.map(|split| counts[..split].iter().map(|count| 1 << count.class).sum::<ClassSet>()));
        distinct(groups)
    }

    /// One cost at a time can inflate them all, so it starts once more from the same proportions in small numbers.
    fn with_best_costs(&mut self, start: Proposal, groups: &[ClassSet]) -> Proposal {
        let best = self.with_better_costs(start, groups);
        let Some(units) = self.evidence.classes.reduced(best.limit.units).filter(|_| !best.limit.is_bucket()) else {
            return best;
        };
        let again = self.best_among(Proposal { score: f64::MAX, ..best }, vec![units]);
        Some(self.with_better_costs(again, groups)).filter(|again| again.score < best.score).unwrap_or(best)
    }

    /// Changes the costs of one group of routes at a time, and then of all the dear ones, for as long as that helps.
    fn with_better_costs(&mut self, mut best: Proposal, groups: &[ClassSet]) -> Proposal {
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
                best = self.best_among(
                    best,
                    USUAL_COSTS.map(|cost| with(cost, 1)).into_iter().chain(halves).flatten().collect(),
                );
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
            best = self.best_among(best, changed.chain(reduced.into_iter().flatten()).collect());
            if best.limit == before {
                break;
            }
        }
        best
    }

    /// The best of `from`, and of the same limit with each of these costs.
    fn best_among(&mut self, from: Proposal, costs: Vec<RouteCosts>) -> Proposal {
        let mut admitted = vec![0; self.evidence.classes.count()];
        self.spends.iter().for_each(|spend| admitted[spend.class] += u64::from(!spend.refused));
        let (mut best, limit) = (from, from.limit);
        for units in costs.into_iter().filter(|&units| units != limit.units) {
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
    fn bucket_with_costs(&mut self, base: Guess) -> Option<Proposal> {
        let base = Guess::new(Form::Bucket, base.rate, base.sharing);
        self.select(base);
        let (classes, (admitted, time)) = (&self.evidence.classes, self.while_empty()?);
        let mut counts = self.refusals_by_class();
        greatest_first(&mut counts, ClassRefusals::share);
        let dear: Vec<_> = counts[..counts.len() - 1].iter().take(3).map(|count| count.class).collect();
        let up_to = |most: u64| JOINT_COSTS.into_iter().filter(move |&cost| cost <= most);
        let falling = up_to(u64::MAX).flat_map(|a| up_to(a).flat_map(move |b| up_to(b).map(move |c| [a, b, c])));
        let units = |costs: [u64; 3]| {
            classes.units(|class| dear.iter().position(|&own| own == class).map_or(1, |place| costs[place]))
        };
        let mut best_with = |costs: Vec<RouteCosts>, step| {
            let rates = |units: RouteCosts| {
                let pace = units.total(&admitted) / time.secs_f64();
                round::rates(pace * 0.96, pace * 1.04, step).map(move |rate| Guess { rate, units, ..base })
            };
            let tried = costs.into_iter().flat_map(rates).map(|limit| self.pass(limit, CountedRefusals::default())[0]);
            best_of(&tried.collect::<Vec<_>>())
        };
        let mut best = best_with(distinct(falling.filter_map(units)), 1.03)?;
        for _ in 0..MOST_SINGLED_OUT {
            let own = [0, 1, 2].map(|place| dear.get(place).map_or(1, |&class| best.limit.units.of(class)));
            let near = |place: usize| own[place].saturating_sub(2).max(1)..=own[place] + 2;
            let near = near(0).flat_map(|a| near(1).flat_map(move |b| near(2).map(move |c| [a, b, c])));
            match best_with(distinct(near.filter_map(units)), FINE_STEP) {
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
        let longest = Quantiles::of(stretches.iter().map(|&(length, _)| length).collect()).at(0.9)? * 3;
        let (mut admitted, mut time) = (vec![0; self.evidence.classes.count()], Span::ZERO);
        for (length, classes) in stretches.into_iter().filter(|&(length, _)| length <= longest) {
            classes.into_iter().for_each(|class| admitted[class] += 1);
            time += length;
        }
        (time > Span::ZERO && admitted.iter().any(|&count| count > 0)).then_some((admitted, time))
    }
}
