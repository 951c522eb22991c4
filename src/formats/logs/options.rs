//! What a user can say about a log that cannot be told from the log itself.

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use super::clock::{self, DateOrder};
use super::fields::Mapping;
use super::layout::Layout;
use super::number::TimeUnit;
use crate::model::time::Span;

/// The moment of a request that a row's time stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum RequestEdge {
    Start,
    End,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "reading")]
#[command(next_help_heading = "Reading the log")]
pub struct Options {
    /// Read FIELD from the column, JSON key or header NAME, or not at all if NAME is empty. Fields: time, start,
    /// end, date, status, method, path, query, latency, key, address, job, retry_after, idempotency_key, body, message,
    /// count
    #[arg(long = "column", value_name = "FIELD=NAME")]
    pub columns: Vec<Mapping>,
    /// Whether a row's time is its request's start or its end [default: by the format, else whichever fits]
    #[arg(long, value_name = "EDGE")]
    pub time_at: Option<RequestEdge>,
    /// The zone of times that name none, such as Europe/Berlin or +05:30 [default: UTC]
    #[arg(long, value_parser = zone, allow_hyphen_values = true)]
    pub zone: Option<TimeZone>,
    /// How to read a date such as 01/02/2027: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER")]
    pub date_order: Option<DateOrder>,
    /// A strptime pattern, for times that are not recognised
    #[arg(long, value_name = "PATTERN")]
    pub time_format: Option<String>,
    /// The unit of the latencies: s, ms, us or ns [default: by the column's name, else ms]
    #[arg(long, value_name = "UNIT")]
    pub latency_unit: Option<TimeUnit>,
    /// How far a time can be off, such as 50ms for a log from several machines [default: its last digit]
    #[arg(long, value_name = "DURATION")]
    pub precision: Option<Span>,
    /// The log_format of nginx or the LogFormat of Apache that wrote the lines, or an application's lines in
    /// nginx's notation, as in '$time $level $method $url -> $status'
    #[arg(long, value_name = "FORMAT")]
    pub log_format: Option<Layout>,
    /// The encoding of a file with no byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,
}

fn zone(name: &str) -> Result<TimeZone, &'static str> {
    let fixed = clock::offset(name).map(TimeZone::fixed);
    fixed.or_else(|| TimeZone::get(name).ok()).ok_or("write a zone such as Europe/Berlin, or an offset such as +05:30")
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label(label.as_bytes()).ok_or("write a name such as windows-1252, shift_jis or utf-16le")
}
