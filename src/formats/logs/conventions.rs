//! What a column or a JSON key usually holds, going by its name.

use super::fields::{Column, LogField, Writer};
use super::number::TimeUnit;
use super::{RequestEdge, dialects};
use crate::model::policy::Wire;

/// Names with their separators removed, the most telling first.
const ALIASES: [(LogField, &str); 17] = [
    (LogField::Start, "start starttime startedat started starteddatetime startutc starttimestamp sentat sendtime"),
    (LogField::End, "end endtime endedat ended finishedat completedat endtimestamp"),
    (
        LogField::Time,
        "msec timestamp time ts datetime timeiso8601 timelocal eventtime timegenerated requesttimeepoch createdat \
         created epoch unixtime t",
    ),
    (LogField::Date, "date day"),
    (
        LogField::Status,
        "statuscode httpstatus responsecode responsestatus resultcode downstreamstatus elbstatuscode scstatus \
         edgeresponsestatus status code originstatus originresponsestatus",
    ),
    (LogField::RpcStatus, "grpcstatus grpcstatuscode rpcgrpcstatuscode grpccode"),
    (LogField::Count, "count doccount"),
    (LogField::Method, "method verb csmethod"),
    (
        LogField::Path,
        "uri url path uripath requesturi requestline rawpath csuristem target endpoint route resource request",
    ),
    (LogField::Query, "querystring query args csuriquery uriquery"),
    (
        LogField::Latency,
        "latency duration requesttime responsetime elapsed elapsedtime timetaken took totaltime responselatency rt",
    ),
    (
        LogField::Key,
        "key apikey xapikey authorization apikeyid keyid keyname apitoken accesstoken token credential clientid \
         consumer remoteuser",
    ),
    (
        LogField::Address,
        "remoteaddr remoteaddress remoteip clientip clientaddress clienthost sourceip cip ip address xforwardedfor",
    ),
    (LogField::Job, "job jobname service servicename scenario application app appname worker useragent csuseragent"),
    (LogField::RetryAfter, "retryafter"),
    (LogField::IdempotencyKey, "idempotencykey xidempotencykey"),
    (LogField::Body, "responsebody respbody body errormessage error"),
];

/// Leading words that say where a value came from, not what it is.
const WRAPPERS: &str = "http request req response resp res header headers sent upstream attributes fields tags data \
                        source json payload properties event context url network client";
/// The objects in which log services keep a record's own fields.
const ENVELOPES: &str = "result event source jsonpayload attributes custom content message log logprocessed fields \
                         resource tags data json properties";
/// The names under which they keep a whole line, the most telling first.
const MESSAGES: &str = "raw message log textpayload content event line msg";
/// The objects in which programs log a failed request.
const ERRORS: &str = "err error exception cause";
/// Trailing words that add nothing.
const TRIMMINGS: &str = "utc gmt iso unix epoch original full in";

/// The lower-case words of `responseTimeMs`, `Response time (ms)` or `response_time_ms`.
pub fn words(name: &str) -> Vec<String> {
    let (mut words, mut last) = (Vec::<String>::new(), ' ');
    for c in name.chars().take(200) {
        let continues = last.is_alphanumeric() && !(c.is_uppercase() && last.is_lowercase());
        match words.last_mut() {
            _ if !c.is_alphanumeric() => {}
            Some(word) if continues => word.extend(c.to_lowercase()),
            _ => words.push(c.to_lowercase().collect()),
        }
        last = c;
    }
    words
}

/// The words of a name that has lost its capitals, as `clientrequesturi` has in Athena.
fn pulled_apart(words: &[String]) -> Option<Vec<String>> {
    let [whole] = words else { return None };
    let (mut words, mut rest) = (Vec::new(), whole.as_str());
    while let Some(word) = ["client", "request", "response", "http"].into_iter().find(|word| rest.starts_with(word)) {
        words.push(word.to_owned());
        rest = &rest[word.len()..];
    }
    words.push(rest.to_owned());
    Some(words)
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

/// The name, and then the name less each envelope that it begins with.
pub fn unwrapped(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| {
        let (outer, inner) = name.split_once('.')?;
        let is_envelope = is_listed(ENVELOPES, dialects::plain(outer).trim_start_matches('@'));
        name.strip_prefix("body.kvlistValue.values.").or(is_envelope.then_some(inner))
    })
    .take(6)
}

/// The usual names, with those of the log's writer and of the API's headers.
pub struct Conventions {
    writer: Writer,
    key_header: String,
    /// The headers of an answer that say what it means.
    pub headers: Vec<http::HeaderName>,
}

impl Conventions {
    pub fn new(wire: &Wire, writer: Writer) -> Self {
        let telling = wire.refusals.iter().chain(&wire.finals).filter_map(|signature| signature.header.clone());
        let headers = telling.map(|(name, _)| name).chain(crate::engine::headers::wait_headers()).collect();
        Self { writer, key_header: words(wire.auth.header.as_str()).concat(), headers }
    }

    pub fn column(&self, name: &str) -> Option<Column> {
        unwrapped(name).zip(0..).find_map(|(inner, depth)| self.within(name, inner, depth))
    }

    /// What convention makes of `inner`, which is `name` less `depth` envelopes.
    fn within(&self, name: &str, inner: &str, depth: u16) -> Option<Column> {
        let words = words(inner);
        let whole = words.concat();
        if let Some(place) = MESSAGES.split(' ').position(|one| one == whole) {
            return Some(Column { rank: 10 + place as u16, ..Column::of(LogField::Message) });
        }
        let Some(column) = self.by_convention(&words).or_else(|| self.by_convention(&pulled_apart(&words)?)) else {
            let (_, quoted) = words.split_first().filter(|(first, _)| is_listed(ERRORS, first))?;
            let column =
                self.by_convention(quoted).filter(|column| column.field == LogField::Status && quoted != ["code"]);
            return column.map(|column| Column { rank: Column::QUOTED + column.rank, ..column });
        };
        let is_own_line = ["message.", "log."].iter().any(|line| name.trim_start_matches('@').starts_with(line));
        let rank = match column.field {
            LogField::Header => column.rank,
            // A record's own time is better than the time at which a service received it.
            LogField::Time if is_own_line => 5 + column.rank / 20,
            // What lies within may also be an answer's body.
            _ => column.rank + depth * 200,
        };
        Some(Column { rank, ..column })
    }

    /// Tries the whole name, then the name less its unit, then less each wrapper in turn.
    fn by_convention(&self, words: &[String]) -> Option<Column> {
        let (mut end, mut unit) = (words.len(), None);
        while end > 1 && (is_listed(TRIMMINGS, &words[end - 1]) || TimeUnit::named(&words[end - 1]).is_some()) {
            end -= 1;
            unit = unit.or(TimeUnit::named(&words[end]));
        }
        let wrappers = words.iter().take_while(|word| is_listed(WRAPPERS, word)).count();
        let column = (0..=wrappers.min(end.checked_sub(1)?)).find_map(|start| {
            let mut column = self.exactly(&words[start..].concat()).or_else(|| {
                let bare = self.exactly(&words[start..end].concat())?;
                Some(Column { unit: unit.or(bare.unit), ..bare })
            })?;
            if column.field != LogField::Header {
                column.rank += start as u16;
            }
            Some(column)
        })?;
        // A request's body says nothing of the answer, and a header's date or key is not the row's.
        let has = |list| words.iter().any(|word| is_listed(list, word));
        let is_other = match column.field {
            LogField::Body => has("request req payload"),
            LogField::Date => has("header headers sent upstream"),
            _ => false,
        };
        (!is_other).then_some(column)
    }

    fn exactly(&self, name: &str) -> Option<Column> {
        let of = Column::of;
        Some(match (self.writer, name) {
            (Writer::Quotabench, "time") => of(LogField::Time).stamped_at(RequestEdge::Start),
            (Writer::Quotabench, "operation") => of(LogField::Operation),
            (Writer::Quotabench, "outcome") => of(LogField::Outcome),
            (Writer::Quotabench, "call") => of(LogField::Call),
            (Writer::Quotabench, "attempt") => of(LogField::Attempt),
            (Writer::Quotabench, "lag") => of(LogField::Lag),
            (Writer::K6, "metric" | "metricname") => of(LogField::Metric),
            (Writer::K6, "value" | "metricvalue") => {
                of(LogField::Latency).counted_in(TimeUnit::Millis).stamped_at(RequestEdge::End)
            }
            (Writer::K6, "extratags") => of(LogField::ExtraTags),
            (Writer::K6, "ip") | (Writer::K6 | Writer::Vegeta, "error") => return None,
            (Writer::Vegeta, "latency") => {
                of(LogField::Latency).counted_in(TimeUnit::Nanos).stamped_at(RequestEdge::Start)
            }
            (Writer::Vegeta, "attack") => of(LogField::Job),
            _ if name == self.key_header && name != "authorization" => of(LogField::Key),
            _ => return self.header(name).or_else(|| alias(name)),
        })
    }

    fn header(&self, name: &str) -> Option<Column> {
        let place = self.headers.iter().position(|header| header.as_str().replace(['-', '_'], "") == name)?;
        Some(Column { rank: place as u16, ..Column::of(LogField::Header) })
    }
}

fn alias(name: &str) -> Option<Column> {
    let column = ALIASES.iter().find_map(|&(field, names)| {
        let place = names.split_whitespace().position(|alias| alias == name)?;
        Some(Column { rank: 10 * (place as u16 + 1), ..Column::of(field) })
    })?;
    // nginx writes a line when the request ends.
    Some(match name {
        "msec" | "timeiso8601" | "timelocal" => column.stamped_at(RequestEdge::End),
        "requesttime" | "rt" => column.counted_in(TimeUnit::Seconds).stamped_at(RequestEdge::End),
        _ => column,
    })
}
