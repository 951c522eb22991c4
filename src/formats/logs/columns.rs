//! Settles what each name in a file holds: by `--column`, else by its record's dialect, else by convention.

use indexmap::IndexMap;

use super::Options;
use super::conventions::{Conventions, unwrapped, words};
use super::dialects::{self, Meanings};
use super::entry::MOST_LAYERS;
use super::fields::{Column, LogField, Mapping, Writer};
use super::number::TimeUnit;
use crate::model::policy::Wire;

/// What a name stands for.
struct KnownName {
    usual: Option<Column>,
    meanings: Meanings,
}

/// Recognises the names in one file.
pub struct Columns<'a> {
    mappings: &'a [Mapping],
    /// Which of the mappings have found their column.
    found: Vec<bool>,
    pub conventions: Conventions,
    known: IndexMap<String, KnownName, foldhash::fast::RandomState>,
    /// The place in `known` after that of the last name. Most lines name the same fields in the same order.
    expected: usize,
    /// The dialect that names are read in, and the markers among the names of the present record.
    dialect: usize,
    markers: u128,
    /// The markers and the dialect of the last record, in each layer of envelopes.
    last: [(u128, usize); MOST_LAYERS],
}

impl<'a> Columns<'a> {
    const MOST_REMEMBERED: usize = 10_000;

    pub fn new(options: &'a Options, wire: &Wire, writer: Writer) -> Self {
        Self {
            mappings: &options.columns,
            found: options.columns.iter().map(|mapping| mapping.name.is_empty()).collect(),
            conventions: Conventions::new(wire, writer),
            known: IndexMap::default(),
            expected: 0,
            dialect: 0,
            markers: 0,
            last: [(0, 0); MOST_LAYERS],
        }
    }

    pub fn named(&mut self, name: &str) -> Option<Column> {
        let is_expected = self.known.get_index(self.expected).is_some_and(|(expected, _)| expected == name);
        let place = if is_expected { Some(self.expected) } else { self.known.get_index_of(name) };
        let Some(place) = place else { return self.learn(name) };
        self.expected = place + 1;
        self.markers |= self.known[place].meanings.markers;
        self.known[place].column(self.dialect)
    }

    #[cold]
    fn learn(&mut self, name: &str) -> Option<Column> {
        let known = self.recognise(name);
        let column = known.column(self.dialect);
        self.markers |= known.meanings.markers;
        if self.known.len() < Self::MOST_REMEMBERED && name.len() < 200 {
            self.known.insert(name.to_owned(), known);
        }
        column
    }

    /// Has `fill` name a record's values in the last record's dialect, and again if the names show another.
    pub fn in_dialect<T>(&mut self, layer: usize, mut fill: impl FnMut(&mut Self) -> T) -> T {
        (self.markers, self.dialect) = (0, self.last[layer].1);
        loop {
            let filled = fill(self);
            if self.markers != self.last[layer].0 {
                self.last[layer] = (self.markers, dialects::with_markers(self.markers));
            }
            // Markers only add up, so this ends.
            if std::mem::replace(&mut self.dialect, self.last[layer].1) == self.dialect {
                return filled;
            }
        }
    }

    /// The columns of a table.
    pub fn all_named(&mut self, names: &[String]) -> Vec<Option<Column>> {
        self.in_dialect(0, |columns| names.iter().map(|name| columns.named(name)).collect())
    }

    /// The place in [`dialects::DIALECTS`] of the last record's dialect.
    pub const fn dialect(&self) -> usize {
        self.dialect
    }

    pub const fn use_dialect(&mut self, dialect: usize) {
        self.dialect = dialect;
    }

    /// Whether `--column` has taken this field over.
    pub fn is_mapped(&self, field: LogField) -> bool {
        let is_same = |mapped: LogField| {
            mapped == field || (mapped == LogField::Time && field.is_time() && field != LogField::Date)
        };
        self.mappings.iter().any(|mapping| is_same(mapping.field))
    }

    /// For each `--column`, whether the file has had it.
    pub fn found(&self) -> &[bool] {
        &self.found
    }

    fn recognise(&mut self, name: &str) -> KnownName {
        let mut meanings = dialects::meanings(unwrapped(name));
        let usual = self.conventions.column(name);
        let is_this = |mapping: &Mapping| {
            let wanted = words(&mapping.name).concat();
            !wanted.is_empty() && unwrapped(name).any(|name| words(name).concat() == wanted)
        };
        let Some(index) = self.mappings.iter().position(is_this) else {
            for (_, column) in &mut meanings.columns {
                column.take_if(|column| self.is_mapped(column.field));
            }
            return KnownName { usual: usual.filter(|column| !self.is_mapped(column.field)), meanings };
        };
        self.found[index] = true;
        let field = self.mappings[index].field;
        let chosen = |column: Option<Column>| Some(Column { rank: 0, ..column.filter(|one| one.field == field)? });
        meanings.columns.retain_mut(|(_, column)| {
            *column = chosen(*column);
            column.is_some()
        });
        let unit = words(name).last().and_then(|word| TimeUnit::named(word));
        KnownName { usual: chosen(usual).or(Some(Column { rank: 0, unit, ..Column::of(field) })), meanings }
    }
}

impl KnownName {
    fn column(&self, dialect: usize) -> Option<Column> {
        let own = self.meanings.columns.iter().take_while(|_| dialect > 0).find(|&&(place, _)| place == dialect);
        own.map_or(self.usual, |&(_, column)| column)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(name: &str) -> Option<(LogField, Option<TimeUnit>)> {
        let options = Options::default();
        Columns::new(&options, &Wire::default(), Writer::Unknown).named(name).map(|column| (column.field, column.unit))
    }

    #[test]
    fn common_names_are_recognised_in_any_spelling() {
        for (field, names) in [
            (LogField::Time, &["@timestamp", "TIME ", "Time (UTC)", "TimeGenerated [UTC]"][..]),
            (LogField::Start, &["start_time", "Started At", "request.startTime"]),
            (LogField::Status, &["http.response.status_code", "Status Code", "httpRequest.status", "res.statusCode"]),
            (
                LogField::Path,
                &["http.url", "url.full", "request_uri", "httpRequest.requestUrl", "clientrequesturi", "url.path"],
            ),
            (LogField::Key, &["http_authorization", "req.headers.x-api-key", "API Key"]),
            (LogField::RetryAfter, &["sent_http_retry_after", "Retry-After", "resp_headers.Retry-After"]),
            (LogField::Job, &["service.name", "http_user_agent", "user_agent.original"]),
        ] {
            for name in names {
                assert_eq!(read(name), Some((field, None)), "{name}");
            }
        }
    }

    #[test]
    fn a_name_can_state_its_unit() {
        assert_eq!(read("Response time (s)"), Some((LogField::Latency, Some(TimeUnit::Seconds))));
        assert_eq!(read("durationMs"), Some((LogField::Latency, Some(TimeUnit::Millis))));
        assert_eq!(read("request_time"), Some((LogField::Latency, Some(TimeUnit::Seconds))));
        assert_eq!(read("request_time_ms"), Some((LogField::Latency, Some(TimeUnit::Millis))));
    }

    #[test]
    fn lookalikes_are_left_alone() {
        for name in [
            "limit_req_status",
            "request_body",
            "requestbody",
            "resend",
            "response.headers.date",
            "error_code",
            "ms",
            "",
        ] {
            assert_eq!(read(name), None, "{name}");
        }
    }
}
