//! Latency histograms for one part of the traffic: those of the open interval, and the totals.

use std::borrow::Cow;

use crate::model::summary::{Distribution, Histogram, Latencies, new_histogram};
use crate::model::time::Span;

/// What a latency measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatencyKind {
    Call,
    Service,
    Throttled,
    Lag,
    FirstEvent,
}

impl LatencyKind {
    pub const ALL: [(Self, &str); 5] = [
        (Self::Call, "call"),
        (Self::Service, "service"),
        (Self::Throttled, "throttled"),
        (Self::Lag, "lag"),
        (Self::FirstEvent, "first_event"),
    ];
}

/// A histogram takes up to 100 kB however few its samples, and a scenario can have thousands of operations.
const MOST_LOOSE: usize = 1024;

/// Microseconds: loose while they are few.
#[derive(Clone, Debug, Default)]
struct Micros {
    loose: Vec<u64>,
    counted: Option<Histogram>,
}

impl Micros {
    fn record(&mut self, micros: u64) {
        if self.counted.is_none() && self.loose.len() < MOST_LOOSE {
            self.loose.push(micros);
        } else {
            // A histogram that grows to fit refuses no 64-bit count of nanoseconds once they are microseconds.
            let _ = self.counted().record(micros);
        }
    }

    fn counted(&mut self) -> &mut Histogram {
        self.counted.get_or_insert_with(|| histogram_of(&std::mem::take(&mut self.loose)))
    }
}

fn histogram_of(micros: &[u64]) -> Histogram {
    let mut histogram = new_histogram();
    for &micros in micros {
        let _ = histogram.record(micros);
    }
    histogram
}

/// The latencies of each kind.
#[derive(Clone, Debug, Default)]
pub struct LatencySet([Micros; 5]);

impl LatencySet {
    pub fn record(&mut self, kind: LatencyKind, latency: Span) {
        self.0[kind as usize].record(latency.micros());
    }

    /// `None` with no sample.
    pub fn get(&self, kind: LatencyKind) -> Option<Cow<'_, Histogram>> {
        match &self.0[kind as usize] {
            Micros { counted: Some(histogram), .. } => (!histogram.is_empty()).then_some(Cow::Borrowed(histogram)),
            Micros { loose, .. } => (!loose.is_empty()).then(|| Cow::Owned(histogram_of(loose))),
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            other.loose.iter().for_each(|&micros| own.record(micros));
            if let Some(other) = other.counted.as_ref().filter(|other| !other.is_empty()) {
                let _ = own.counted().add(other);
            }
        }
    }

    pub fn reset(&mut self) {
        for Micros { loose, counted } in &mut self.0 {
            loose.clear();
            counted.iter_mut().filter(|histogram| !histogram.is_empty()).for_each(Histogram::reset);
        }
    }

    pub fn into_latencies(self) -> Latencies {
        let [call, service, throttled, lag, first_event] = self.0.map(|Micros { loose, counted }| match counted {
            Some(histogram) => Distribution::of(histogram),
            None => Distribution::of_values(loose),
        });
        Latencies { call, service, throttled, lag, first_event }
    }
}
