//! Spans in order, so that each quantile is a look-up.

use crate::model::time::Span;

pub struct Quantiles(Vec<Span>);

impl Quantiles {
    pub fn of(mut spans: Vec<Span>) -> Self {
        tiny_sort::unstable::sort(&mut spans);
        Self(spans)
    }

    /// The span that `share` of the others do not pass. `None` if there are none.
    pub fn at(&self, share: f64) -> Option<Span> {
        Some(self.0[(self.0.len().checked_sub(1)? as f64 * share) as usize])
    }
}
