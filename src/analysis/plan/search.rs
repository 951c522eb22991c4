//! Finds the least that makes a scenario fit. Every answer is one that was simulated in every seed.

use tiny_sort::stable::sort;

use super::change::{Change, Variant};
use super::needs::whole_need;
use super::trials::{Halted, Trials};
use crate::model::summary::{Lever, Outlook};

/// A boundary is found to one part in this many.
const PRECISION: u64 = 200;
/// The times to start again when a seed that the screen passed over turns out to fail.
const MOST_ROUNDS: usize = 4;
/// The most changes of one sort that are looked at one by one, so that many jobs or limits cost few more runs.
const MOST_APART: usize = 6;

/// The roundest figure from 5% to 20% above `least`, or `least` itself if there is none.
pub fn round_up(least: u64) -> u64 {
    // The true least can be a little under the one that was found.
    let (low, high) = ((least * 21).div_ceil(20), (least - least / PRECISION) * 6 / 5);
    round_steps().map(|step| low.next_multiple_of(step)).find(|&figure| figure <= high).unwrap_or(least)
}

/// ... 50, 20, 10, 5, 2, 1.
pub fn round_steps() -> impl Iterator<Item = u64> {
    (0..13).rev().flat_map(|power| [5, 2, 1].map(|digit| digit * 10_u64.pow(power)))
}

/// The figure nearest to `failing` that fits in every seed. `fitting` is taken to, and is the answer if no other does.
pub fn boundary(
    trials: &mut Trials<'_>,
    fitting: u64,
    mut failing: u64,
    variant: impl Fn(u64) -> Variant,
) -> Result<u64, Halted> {
    loop {
        let mut found = fitting;
        while found.abs_diff(failing) > (found.min(failing) / PRECISION).max(1) {
            // The far end can be enormous and the boundary is seldom far from the near one.
            let (low, high) = (found.min(failing), found.max(failing));
            let middle = low.midpoint(high).min(low + low / 2 + 1);
            *(if trials.screen(variant(middle))? { &mut found } else { &mut failing }) = middle;
        }
        if found == fitting || trials.fits(variant(found))? {
            return Ok(found);
        }
        failing = found;
    }
}

/// Changes that fit in every seed, with how they fare.
pub struct Found {
    pub changes: Vec<Change>,
    pub outlook: Outlook,
}

/// The least of `open` that fits beside `fixed`, if all of it does. The dearest changes are dropped or eased
/// first; among changes that cost alike, the earliest.
pub fn least(
    trials: &mut Trials<'_>,
    base: &Variant,
    fixed: &[Change],
    open: &[Change],
) -> Result<Option<Found>, Halted> {
    let mut levers: Vec<_> = open.iter().map(|change| change.lever()).collect();
    sort(&mut levers);
    levers.dedup();
    for _ in 0..MOST_ROUNDS {
        let mut changes = [fixed, open].concat();
        if changes.is_empty() || !trials.screen(base.with(&changes))? {
            break;
        }
        for &lever in levers.iter().rev() {
            let mut alike: Vec<_> = open.iter().copied().filter(|change| change.lever() == lever).collect();
            // A limit that is not needed must never be asked for, however many there are.
            let smallest = if lever == Lever::Limits { 1 } else { alike.len().div_ceil(MOST_APART * 2) };
            drop_needless(trials, base, &mut changes, &alike, smallest)?;
            alike.retain(|change| changes.contains(change) && change.degrees(base).is_some());
            if alike.len() > MOST_APART {
                ease_together(trials, base, &mut changes, &alike)?;
            } else {
                alike.into_iter().try_for_each(|change| ease(trials, base, &mut changes, change))?;
            }
        }
        let outlook = trials.forecast(base.with(&changes))?.at_worst();
        if outlook.fits() {
            sort(&mut changes);
            return Ok(Some(Found { changes, outlook }));
        }
    }
    Ok(None)
}

/// Drops all of `some` if the rest fit, or else tries each half, down to `smallest` at a time.
fn drop_needless(
    trials: &mut Trials<'_>,
    base: &Variant,
    changes: &mut Vec<Change>,
    some: &[Change],
    smallest: usize,
) -> Result<(), Halted> {
    let without: Vec<_> = changes.iter().copied().filter(|change| !some.contains(change)).collect();
    if !without.is_empty() && trials.screen(base.with(&without))? {
        *changes = without;
    } else if some.len() > smallest {
        for half in some.chunks(some.len().div_ceil(2)) {
            drop_needless(trials, base, changes, half, smallest)?;
        }
    }
    Ok(())
}

/// What a limit must be for the sum in a request to come to no more than its figure.
fn stated_need(change: Change, variant: &Variant) -> u64 {
    let Change::Limit(limit, _) = change else { return 0 };
    whole_need(variant.policy.limit(limit), variant).map_or(0, |need| need.need as u64)
}

/// Brings many changes by degrees down in step, each to the same multiple of what it has or needs.
fn ease_together(
    trials: &mut Trials<'_>,
    base: &Variant,
    changes: &mut Vec<Change>,
    some: &[Change],
) -> Result<(), Halted> {
    const FULLEST: u64 = 1_000_000;
    let ranges = some.iter().filter_map(|&change| Some((change, change.degrees(base)?, stated_need(change, base))));
    let ranges: Vec<_> = ranges.collect();
    changes.retain(|change| !some.contains(change));
    let at = |percent: u64| {
        let eased = ranges.iter().map(|&(change, (present, fullest), need)| {
            let least = present.max(need).saturating_mul(percent).div_ceil(100).max(present + 1);
            change.at(round_up(least.min(fullest)).min(fullest))
        });
        changes.iter().copied().chain(eased).collect::<Vec<_>>()
    };
    *changes = at(boundary(trials, FULLEST, 99, |percent| base.with(&at(percent)))?);
    Ok(())
}

/// Brings a change by degrees down to a round figure that fits with a margin.
fn ease(trials: &mut Trials<'_>, base: &Variant, changes: &mut [Change], change: Change) -> Result<(), Halted> {
    let Some((place, (present, fullest))) = changes.iter().position(|&own| own == change).zip(change.degrees(base))
    else {
        return Ok(());
    };
    let variant = |figure| {
        let mut changes = changes.to_vec();
        changes[place] = change.at(figure);
        base.with(&changes)
    };
    // A figure under the need can fit one run, whose budgets start unspent, but no reader would believe it.
    let floor = stated_need(change, &variant(present)).saturating_sub(1).clamp(present, fullest - 1);
    let first = boundary(trials, fullest, floor, variant)?;
    let mut failed = None;
    for _ in 0..MOST_ROUNDS {
        // A figure that fits below one that fails has done so by luck.
        let least = failed.map_or(Ok(first), |failed| boundary(trials, fullest, failed, variant))?;
        let round = round_up(least).min(fullest);
        if trials.screen(variant(round))? {
            changes[place] = change.at(round);
            return Ok(());
        }
        failed = Some(round);
    }
    // More is not always better: a job that is let go faster can crowd out another.
    changes[place] = change.at(first);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_figure_has_a_margin_of_at_most_a_fifth() {
        assert_eq!([1, 4, 5, 17, 98, 104, 171, 4321].map(round_up), [1, 4, 6, 20, 110, 120, 200, 5000]);
        assert!((1..20_000).all(|least| (least..=least * 6 / 5).contains(&round_up(least))));
    }
}
