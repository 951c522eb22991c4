//! A stream's calls over time, in as few stages as chance allows.

use std::collections::BTreeSet;

use super::trace::Trace;

/// Some seconds, and the calls that began in them.
pub type StageCount = (u64, u64);

/// How unlikely it is that two stretches have one rate: about the square of the standard deviations between them.
fn contrast(one: StageCount, other: StageCount) -> f64 {
    let rate = (one.1 + other.1) as f64 / (one.0 + other.0) as f64;
    let term = |(seconds, calls): StageCount| {
        if calls == 0 { 0.0 } else { 2.0 * calls as f64 * (calls as f64 / seconds as f64 / rate).ln() }
    };
    term(one) + term(other)
}

/// The seconds that its calls take up, the last one's share included.
pub fn seconds(trace: &Trace) -> u64 {
    (trace.last - trace.first + trace.mean_gap().scaled(0.5)).ceil_secs().max(1)
}

/// Joins the most alike neighbours first, until all differ by more than chance and at most `most` are left.
/// Chance is kept out of the stages because scaling them up would scale it too.
pub fn stretches(trace: &Trace, bins: &[u32], is_even: bool, most: usize) -> Vec<StageCount> {
    let mut all: Vec<StageCount> = bins.iter().map(|&calls| (trace.bin_s, calls.into())).collect();
    let before_last = trace.bin_s * (all.len() as u64 - 1);
    if let Some(last) = all.last_mut() {
        last.0 = seconds(trace).saturating_sub(before_last).max(1);
    }
    let chance = if is_even { 8.0 } else { 24.0 };
    // Each stretch is kept at its first bin, with its neighbours and its contrast to the next, whose bits sort as it does.
    let (end, mut left) = (all.len(), all.len());
    let unlike = |one, other| contrast(one, other).max(0.0).abs().to_bits();
    let mut links: Vec<_> = (0..end).map(|at| (at.checked_sub(1), at + 1)).collect();
    let mut contrasts: Vec<_> = all.windows(2).map(|pair| unlike(pair[0], pair[1])).chain([0]).collect();
    let mut edges = BTreeSet::new();
    edges.extend(contrasts.iter().copied().zip(0..end - 1));
    while let Some((_, at)) = edges.pop_first().filter(|&(least, _)| f64::from_bits(least) <= chance || left > most) {
        let gone = links[at].1;
        let ((seconds, calls), next) = (std::mem::take(&mut all[gone]), links[gone].1);
        (all[at], links[at].1, left) = ((all[at].0 + seconds, all[at].1 + calls), next, left - 1);
        edges.remove(&(contrasts[gone], gone));
        links.get_mut(next).into_iter().for_each(|link| link.0 = Some(at));
        for edge in links[at].0.into_iter().chain((next < end).then_some(at)) {
            edges.remove(&(contrasts[edge], edge));
            contrasts[edge] = unlike(all[edge], all[links[edge].1]);
            edges.insert((contrasts[edge], edge));
        }
    }
    all.retain(|&(seconds, _)| seconds > 0);
    all
}
