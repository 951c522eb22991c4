//! The text of `latency.hlog`, in HdrHistogram's interval log format.

use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};

use super::latencies::{LatencyKind, LatencySet};
use crate::model::time::{Span, Time};

/// Text that has not been taken yet. Writing to memory cannot fail, so its results are dropped.
#[derive(Clone, Debug)]
pub struct IntervalLog {
    text: Vec<u8>,
}

impl IntervalLog {
    pub fn new(start: Time) -> Self {
        let (mut text, start) = (Vec::new(), UNIX_EPOCH + Duration::from(start - Time::EPOCH));
        // Java's reader misplaces intervals unless it has both the start and the base time.
        let mut builder = IntervalLogWriterBuilder::new();
        builder.add_comment("Latencies in microseconds. Rows with no tag are the whole run's calls.");
        let _ = builder
            .with_start_time(start)
            .with_base_time(start)
            .begin_log_with(&mut text, &mut V2DeflateSerializer::new());
        text.extend(b"\"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n");
        Self { text }
    }

    /// A row for each kind of latency with samples, tagged `SORT:NAME:KIND`, or just `KIND` for the whole run.
    pub fn write(&mut self, part: Option<(&str, &str)>, latencies: &LatencySet, starts: Span, length: Span) {
        let mut serializer = V2DeflateSerializer::new();
        let mut builder = IntervalLogWriterBuilder::new();
        let Ok(mut writer) = builder.with_max_value_divisor(1000.0).begin_log_with(&mut self.text, &mut serializer)
        else {
            return;
        };
        for (kind, name) in LatencyKind::ALL {
            let Some(histogram) = latencies.get(kind).filter(|_| kind != LatencyKind::Lag || part.is_none()) else {
                continue;
            };
            let tag = match part {
                Some((sort, part)) => format!(
                    "{sort}:{}:{name}",
                    part.replace(|c: char| c == ',' || c.is_whitespace() || c.is_control(), "_")
                ),
                None if kind == LatencyKind::Call => String::new(),
                None => name.to_owned(),
            };
            let _ = writer.write_histogram(
                &histogram,
                starts.into(),
                length.into(),
                Tag::new(&tag).filter(|_| !tag.is_empty()),
            );
        }
    }

    pub fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.text)
    }
}
