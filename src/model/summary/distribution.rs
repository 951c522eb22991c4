//! Latencies as percentiles, with the histogram that they came from so that they can be merged.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::ZlibDecoder;
use hdrhistogram::serialization::{self, Serializer as _, V2DeflateSerializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use tiny_sort::stable::sort;

/// Counts microseconds, to three significant figures.
pub type Histogram = hdrhistogram::Histogram<u64>;

/// An empty histogram that grows to fit what it records.
pub fn new_histogram() -> Histogram {
    Histogram::new(3).expect("three significant figures are within the library's range")
}

/// The buckets of a histogram that are in use, in order: each one's highest value, and the samples up to there.
#[derive(Clone, Debug)]
pub struct UsedBuckets(Box<[(u64, u64)]>);

impl UsedBuckets {
    /// From counts of the buckets' highest values, in any order.
    fn new(mut counts: Vec<(u64, u64)>) -> Self {
        sort(&mut counts);
        let totals = counts.chunk_by(|a, b| a.0 == b.0).scan(0, |total: &mut u64, alike| {
            *total = alike.iter().fold(*total, |total, &(_, count)| total.saturating_add(count));
            Some((alike[0].0, *total))
        });
        Self(totals.collect())
    }

    fn of(histogram: &Histogram) -> Self {
        Self::new(
            histogram.iter_recorded().map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect(),
        )
    }

    fn counts(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().scan(0, |before, &(value, total)| Some((value, total - std::mem::replace(before, total))))
    }

    pub fn len(&self) -> u64 {
        self.0.last().map_or(0, |&(_, total)| total)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The share of the samples that are no longer than this.
    pub fn quantile_below(&self, micros: u64) -> f64 {
        let within = self.0.partition_point(|&(value, _)| value <= highest_equivalent(micros));
        within.checked_sub(1).map_or(0.0, |last| self.0[last].1 as f64 / self.len() as f64)
    }

    fn millis_at(&self, quantile: f64) -> f64 {
        let rank = ((quantile * self.len() as f64).ceil() as u64).min(self.len());
        self.0.get(self.0.partition_point(|&(_, total)| total < rank)).map_or(0.0, |&(value, _)| value as f64 / 1000.0)
    }
}

/// Three significant figures take eleven bits.
const fn highest_equivalent(micros: u64) -> u64 {
    micros | ((1 << (u64::BITS - micros.leading_zeros()).saturating_sub(11)) - 1)
}

/// Percentiles in milliseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Distribution {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
    /// In microseconds: HdrHistogram's compressed V2 encoding, as base64.
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub histogram: UsedBuckets,
}

impl Distribution {
    /// `None` with no sample.
    pub fn of(histogram: Histogram) -> Option<Self> {
        Self::of_buckets(UsedBuckets::of(&histogram))
    }

    pub fn of_values(micros: Vec<u64>) -> Option<Self> {
        Self::of_buckets(UsedBuckets::new(micros.into_iter().map(|micros| (highest_equivalent(micros), 1)).collect()))
    }

    fn of_buckets(histogram: UsedBuckets) -> Option<Self> {
        let [p50, p90, p99, p999, max] = [0.5, 0.9, 0.99, 0.999, 1.0].map(|quantile| histogram.millis_at(quantile));
        (!histogram.is_empty()).then_some(Self { p50, p90, p99, p999, max, histogram })
    }

    /// The latency, in milliseconds, that this share of the samples did not pass.
    pub fn at(&self, quantile: f64) -> f64 {
        self.histogram.millis_at(quantile)
    }

    fn merged(own: Option<Self>, other: Option<&Self>) -> Option<Self> {
        let Some(other) = other else { return own };
        Self::of_buckets(UsedBuckets::new(own.iter().chain([other]).flat_map(|one| one.histogram.counts()).collect()))
    }
}

fn encode<S: Serializer>(buckets: &UsedBuckets, out: S) -> Result<S::Ok, S::Error> {
    let (mut histogram, mut bytes) = (new_histogram(), Vec::new());
    // The largest goes first, so that the histogram grows only once.
    let mut counts = buckets.0.last().map(|&(value, _)| (value, 0)).into_iter().chain(buckets.counts());
    counts.try_for_each(|(value, count)| histogram.record_n(value, count)).map_err(ser::Error::custom)?;
    V2DeflateSerializer::new().serialize(&histogram, &mut bytes).map_err(ser::Error::custom)?;
    out.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn decode<'de, D: Deserializer<'de>>(input: D) -> Result<UsedBuckets, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(input)?).ok();
    bytes
        .and_then(|bytes| inflate(&bytes))
        .map(|histogram| UsedBuckets::of(&histogram))
        .ok_or_else(|| de::Error::custom("a latency histogram cannot be read"))
}

/// The library allocates whatever a header asks for, so the header is looked at first.
fn inflate(bytes: &[u8]) -> Option<Histogram> {
    /// Nine bytes for each bucket that three significant figures can have.
    const LONGEST_PAYLOAD: u32 = 9 * 55 * 1024;
    const MOST_SAMPLES: u64 = 1 << 50;
    let mut header = [[0; 4]; 6];
    ZlibDecoder::new(bytes.get(8..)?).read_exact(header.as_flattened_mut()).ok()?;
    // A cookie, the length of the payload, an offset, the significant figures and, in two words, the least value.
    let [_, 0..=LONGEST_PAYLOAD, _, 3, 0, 1] = header.map(u32::from_be_bytes) else { return None };
    let histogram: Histogram = serialization::Deserializer::new().deserialize(&mut &*bytes).ok()?;
    (histogram.len() <= MOST_SAMPLES).then_some(histogram)
}

/// The clocks of a run. Each is `None` with no sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Latencies {
    /// From the scheduled time to the final answer: queueing and retries included.
    pub call: Option<Distribution>,
    /// From send to answer, refusals left out.
    pub service: Option<Distribution>,
    /// From send to answer, refusals only.
    pub throttled: Option<Distribution>,
    /// How late the generator itself was.
    pub lag: Option<Distribution>,
    /// From send to the first server-sent event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_event: Option<Distribution>,
}

impl Latencies {
    pub fn add(&mut self, other: &Self) {
        for (own, other) in [
            (&mut self.call, &other.call),
            (&mut self.service, &other.service),
            (&mut self.throttled, &other.throttled),
            (&mut self.lag, &other.lag),
            (&mut self.first_event, &other.first_event),
        ] {
            *own = Distribution::merged(own.take(), other.as_ref());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loose_values_give_the_figures_of_their_histogram_and_read_back_the_same() {
        let values: Vec<u64> = (0..700_u64).map(|turn| turn.pow(3) % 9_999_991).chain([2047, 2048, 2049]).collect();
        let mut histogram = new_histogram();
        values.iter().for_each(|&value| histogram.record(value).unwrap());
        let loose = Distribution::of_values(values).unwrap();
        let read: Distribution = serde_json::from_str(&serde_json::to_string(&loose).unwrap()).unwrap();
        for quantile in [0.01, 0.5, 0.9, 0.999, 1.0] {
            let expected = histogram.value_at_quantile(quantile);
            assert_eq!([loose.at(quantile), read.at(quantile)], [expected as f64 / 1000.0; 2]);
            assert_eq!(read.histogram.quantile_below(expected - 1), histogram.quantile_below(expected - 1));
        }
    }
}
