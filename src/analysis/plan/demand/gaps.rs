//! The gaps between a job's requests, which show a pace or a timer that it keeps to.

use tiny_sort::unstable::sort;

use crate::model::time::Span;

const MOST_KEPT: usize = 256;

/// Gaps from all through a job: every one at first, then every second, and so on.
#[derive(Clone, Debug, Default)]
pub struct GapSample {
    kept: Vec<Span>,
    seen: u64,
    halvings: u32,
}

impl GapSample {
    #[inline]
    pub fn add(&mut self, gap: Span) {
        self.seen += 1;
        if self.seen.trailing_zeros() >= self.halvings {
            self.kept.push(gap);
            if self.kept.len() == MOST_KEPT {
                self.kept = self.kept.chunks(2).map(|pair| pair[1]).collect();
                self.halvings += 1;
            }
        }
    }

    /// The gap of a pace, which can be held up but not outrun.
    pub fn pace(&self) -> Option<Span> {
        pace_of(self.kept.clone())
    }

    /// The middle gap and the range of the middle half, once there are enough to tell.
    pub fn middle(&self) -> Option<(Span, Span)> {
        let mut gaps = self.kept.clone();
        sort(&mut gaps);
        let quartile = |place: usize| gaps[gaps.len() * place / 4];
        (gaps.len() >= 10).then(|| (quartile(2), quartile(3) - quartile(1)))
    }

    /// The gap of a timer: more than half have that length, whatever the rest have.
    pub fn tick(&self) -> Option<Span> {
        let mut gaps = self.kept.clone();
        sort(&mut gaps);
        let middle = *gaps.get(gaps.len() / 2).filter(|&&middle| middle > Span::ZERO)?;
        gaps.retain(|&gap| gap.apart(middle) * 50 <= middle);
        let mean = || Span::from_secs_f64(gaps.iter().map(|gap| gap.secs_f64()).sum::<f64>() / gaps.len() as f64);
        (gaps.len() >= 10 && gaps.len() * 2 > self.kept.len()).then(mean)
    }
}

/// The length of most of the gaps, if hardly any is shorter.
pub fn pace_of(mut gaps: Vec<Span>) -> Option<Span> {
    sort(&mut gaps);
    (gaps.len() >= 3 && gaps[gaps.len() / 50] > gaps[gaps.len() * 2 / 3].scaled(0.9)).then(|| gaps[gaps.len() / 3])
}
