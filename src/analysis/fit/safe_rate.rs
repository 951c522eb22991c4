//! A rate under which the traffic was never refused, for when no policy accounts for it.

use std::collections::VecDeque;

use super::evidence::{Evidence, Sample};
use crate::model::summary::Sharing;
use crate::model::time::{Rate, Span};

const PERIODS_S: [u64; 10] = [1, 2, 5, 10, 20, 30, 60, 300, 900, 3600];

/// What was kept up under pressure is the very edge.
const MARGIN: f64 = 0.9;

/// The fastest rate such that every refused key had already been admitted that much, in the period before.
/// A period shorter than the outages would only show a burst, and so would a rate that no key kept up.
pub fn safe_rate(evidence: &Evidence) -> Option<Rate> {
    // Until its first refusal, a key lives on an allowance that may never come back, and with several servers for longer.
    let first = evidence.samples.iter().position(|sample| sample.refused)?;
    let later = &evidence.samples[first..];
    let span = Some(later.last()?.at - later[0].at).filter(|&span| span * 5 >= evidence.span())?;
    let parts = [later, &later[later.len() / 2..]].into_iter().filter_map(|part| kept_up(evidence, part));
    let kept_up = parts.reduce(f64::min)? * MARGIN;
    let outage = evidence.outages(Sharing::Key).at(0.9)?;

    let periods = PERIODS_S.map(Span::from_secs).into_iter().filter(|&period| outage <= period && period * 3 <= span);
    let rate = |period: Span| {
        Rate::new(least_before_a_refusal(evidence, period)?.min((kept_up * period.secs_f64()) as u64), period)
    };
    periods.rev().filter_map(rate).max_by(|a, b| a.per_second().total_cmp(&b.per_second()))
}

/// The successes a second of the busiest key that was refused among `samples`.
fn kept_up(evidence: &Evidence, samples: &[Sample]) -> Option<f64> {
    let mut keys = vec![(false, 0u32); evidence.holders(Sharing::Key)];
    for sample in samples {
        let (was_refused, admitted) = &mut keys[sample.holder(Sharing::Key)];
        (*was_refused, *admitted) = (*was_refused || sample.refused, *admitted + u32::from(!sample.refused));
    }
    let (_, most) = keys.into_iter().max().filter(|&(was_refused, _)| was_refused)?;
    Some(f64::from(most) * share_of_the_mix(evidence, samples) / (samples.last()?.at - samples[0].at).secs_f64())
}

/// Where dear routes are refused and cheap ones pass, fewer requests of the usual mix would: about this share.
fn share_of_the_mix(evidence: &Evidence, samples: &[Sample]) -> f64 {
    let mut classes = vec![(0.0, 0.0); evidence.classes.count()];
    for sample in samples {
        let (admitted, sent) = &mut classes[sample.class()];
        (*admitted, *sent) = (*admitted + f64::from(!sample.refused), *sent + 1.0);
    }
    let usual = classes.iter().map(|&(admitted, _)| admitted).sum::<f64>() / samples.len() as f64;
    let common = classes.into_iter().filter(|&(_, sent)| sent >= 30.0);
    common.map(|(admitted, sent)| admitted / sent / usual).fold(1.0, f64::min)
}

fn least_before_a_refusal(evidence: &Evidence, period: Span) -> Option<u64> {
    let mut recent = vec![VecDeque::new(); evidence.holders(Sharing::Key)];
    let counts = evidence.samples.iter().filter_map(|sample| {
        let recent = &mut recent[sample.holder(Sharing::Key)];
        while recent.pop_front_if(|&mut at| at + period <= sample.at).is_some() {}
        recent.extend((!sample.refused).then_some(sample.at));
        sample.refused.then_some(recent.len() as u64)
    });
    counts.min()
}
